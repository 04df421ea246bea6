//! The delivery guarantee: whatever befalls a run, going on with it gives the result of an undisturbed one.

use std::{collections::BTreeMap, process::Command};

use crate::harness::{
    bucket::Bucket,
    database::{Database, Kind},
    proxy::{Fault, Proxy},
    servers::OwnServers,
    *,
};

/// Three commits.
const FLAGS: [&str; 2] = ["--commit-rows", "24"];
const POINTS: [&str; 15] = [
    "claimed",
    "delivered",
    "delivering",
    "file_published",
    "followed",
    "input_released",
    "receipted",
    "rejects_collected",
    "rejects_published",
    "released",
    "sealed",
    "spooled",
    "synced",
    "tables_made",
    "written",
];

fn settings_of(strategy: &str) -> Json {
    let when = |op: &str, action: &str| json!({"when": format!("${{record:value('/op') == '{op}'}}"), "action": action});
    let more = match strategy {
        "changes" => json!({"operation": "${record:value('/op')}"}),
        "data_driven" => json!({"rules": [when("I", "insert"), when("U", "update"), when("D", "delete")]}),
        "diff" => json!({"delete_missing": true}),
        "scd" => json!({"key": "id", "roles": {"v": "version", "now": "current"}}),
        _ => json!({}),
    };
    with(&json!({"strategy": strategy}), more)
}

/// Two databases and a bucket, which take one trial after another.
struct World {
    databases: [Database; 2],
    bucket: Bucket,
    state: Home,
}

/// Where progress and the spool are.
enum Home {
    Folder,
    Server(Database),
    /// Each run is as if on another host.
    ServerAndBucket(Database),
}

/// One pipeline that writes to both databases, to a folder and to S3, and logs what the first table did.
struct Trial<'a> {
    world: &'a World,
    sandbox: Sandbox,
    /// Of its tables, and of its prefix in the bucket.
    name: String,
}

impl World {
    fn new() -> Self {
        Self {
            databases: [Database::postgres(), Database::mysql()],
            bucket: Bucket::new(),
            state: Home::Folder,
        }
    }

    fn with_state(home: fn(Database) -> Home) -> Self {
        Self { state: home(Database::postgres()), ..Self::new() }
    }

    fn trial(&self, strategy: &str) -> Trial<'_> {
        self.trial_through(strategy, self.databases.each_ref().map(|db| db.url.clone()))
    }

    fn trial_through(&self, strategy: &str, urls: [String; 2]) -> Trial<'_> {
        let (sandbox, name) = (Bucket::sandbox(&self.bucket.endpoint), unique_name());
        let sandbox = match &self.state {
            Home::Folder => sandbox,
            Home::Server(db) => sandbox.with_variable("PIPELINE_STATE", &db.url),
            Home::ServerAndBucket(db) => sandbox
                .with_variable("PIPELINE_STATE", &db.url)
                .with_variable("PIPELINE_SPOOL", &self.bucket.url("spool")),
        };
        // Without a key, a row that is inserted twice shows.
        let key = if matches!(strategy, "insert" | "replace" | "scd") { "" } else { "PRIMARY KEY" };
        let old: Vec<String> = (1..=30).map(|id| format!("({id}, 'old', 1, true)")).collect();
        for db in &self.databases {
            db.execute(&format!(
                "CREATE TABLE {name} (id integer {key}, name text, v integer, now boolean, op text, CHECK (name <> 'refused'));
                 INSERT INTO {name} (id, name, v, now) VALUES {}",
                old.join(", ")
            ));
        }
        // A rejected record would keep `diff` from deleting.
        let is_dirty = strategy != "diff";
        let row = |line: usize| match (line * 7 % 45 + 5, ["I", "U", "D", "U"][line % 4]) {
            (_, op) if is_dirty && line % 20 == 3 => format!("x,unfit,{op}\n"),
            (_, _) if is_dirty && line % 20 == 9 => "too,many,cells,here\n".to_owned(),
            (id, op) if is_dirty && line % 20 == 13 => format!("{},refused,{op}\n", id + 100),
            (id, op) => format!("{id},name {line},{op}\n"),
        };
        let table = |stage: &str, url: &str| {
            let common = json!({"name": stage, "type": "sql_destination", "input": "read", "connection": url, "table": name});
            with(&common, settings_of(strategy))
        };
        let files = |stage: &str, input: Json, path: &str| json!({"name": stage, "type": "file_destination", "input": input, "path": path, "format": "jsonl"});
        let stages = json!([
            {"name": "read", "type": "file_origin", "path": "in/*.csv", "after": "delete"},
            table("first", &urls[0]),
            table("second", &urls[1]),
            files("folder", json!("read"), "parts/"),
            files("whole", json!("read"), "whole/all.jsonl"),
            files("s3", json!("read"), &self.bucket.url(&format!("{name}/"))),
            {"name": "note", "type": "expression_evaluator", "input": ["first.insert", "first.update", "first.delete", "first.skip"], "set": {"action": "${record:attribute('action')}"}},
            files("log", json!("note"), "log/"),
        ]);
        sandbox.write("in/1.csv", format!("id,name,op\n{}", (0..60).map(row).collect::<String>()));
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "network": {"retries": 10}, "stages": stages}));
        Trial { world: self, sandbox, name }
    }

    /// The result of an undisturbed run, and how often it passed each crash point.
    fn undisturbed(&self, strategy: &str) -> (Vec<String>, BTreeMap<String, usize>) {
        let trial = self.trial(strategy);
        let mut run = trial.sandbox.spawn_run(&FLAGS);
        assert_eq!(run.exit_status(), Some(0), "{}", run.log());
        let mut passes = BTreeMap::new();
        for (_, point) in run.log().lines().filter_map(|line| line.split_once("passing the crash point ")) {
            *passes.entry(point.to_owned()).or_default() += 1;
        }
        (trial.result(), passes)
    }
}

impl Trial<'_> {
    fn result(&self) -> Vec<String> {
        let query = format!("SELECT * FROM {} ORDER BY id, v, name", self.name);
        let mut lines: Vec<String> = self.world.databases.iter().flat_map(|db| db.rows(&query)).collect();
        for folder in ["parts", "whole", "log", "bad"] {
            let place = self.sandbox.path("").display().to_string();
            let records = if folder == "bad" {
                self.sandbox.rejects_without_ids()
            } else {
                self.sandbox.records(folder)
            };
            lines.extend(
                records
                    .iter()
                    .map(|record| format!("{folder} {record}").replace(&place, "").replace(&self.name, "t")),
            );
        }
        lines.extend(self.world.bucket.read(&self.name).concat().lines().map(str::to_owned));
        lines.push(format!("{} input files", self.sandbox.files("in").len()));
        lines
    }

    /// Goes on with the run, unless it had finished.
    #[track_caller]
    fn finish(&self) {
        if let Home::ServerAndBucket(_) = self.world.state {
            std::fs::remove_dir_all(self.sandbox.path(".pipeline")).unwrap();
        }
        if !self.sandbox.subcommand(&["status", "p.json"]).stdout.contains("succeeded") {
            self.sandbox.run(&FLAGS).succeeds();
        } else if let Home::ServerAndBucket(_) = self.world.state {
            // What it had no time to remove waits for the next run, or for this.
            self.sandbox.subcommand(&["reset", "p.json"]).succeeds();
        }
    }
}

/// `pick` chooses among the times that a point is passed.
fn survives_a_kill_at_each_point(world: &World, strategy: &str, mut pick: impl FnMut(usize) -> Vec<usize>) {
    let (expected, passes) = world.undisturbed(strategy);
    assert!(passes.keys().eq(POINTS), "{passes:?}");
    assert!(
        expected.iter().any(|line| line.starts_with("log"))
            && (strategy == "diff" || expected.iter().any(|line| line.starts_with("bad")))
    );
    for (point, count) in passes {
        for pass in pick(count) {
            let (trial, at) = (world.trial(strategy), format!("{point}:{pass}"));
            let mut run = trial.sandbox.spawn_run_crashing_at(&at, &FLAGS);
            assert_eq!(run.exit_status(), None, "no kill at {at}: {}", run.log());
            trial.finish();
            assert_eq!(trial.result(), expected, "after a kill at {at}");
        }
    }
}

macro_rules! a_kill_at_each_point_changes_nothing {
    ($($strategy:ident),*) => {
        mod a_kill_at_each_point_changes_nothing {$(
            #[test]
            #[ignore = "needs PostgreSQL, MySQL and S3"]
            fn $strategy() {
                let strategy = stringify!($strategy);
                let mut roll = crate::harness::dice(strategy.bytes().map(u64::from).sum());
                super::survives_a_kill_at_each_point(&super::World::new(), strategy, |count| vec![1 + roll(count)]);
            }
        )*}
    };
}
a_kill_at_each_point_changes_nothing!(
    replace,
    update,
    upsert,
    insert_missing,
    delete,
    changes,
    cdc_hash,
    data_driven,
    diff,
    scd
);

#[test]
#[ignore = "needs PostgreSQL, MySQL and S3"]
fn a_kill_at_every_pass_of_every_point_changes_no_insert() {
    survives_a_kill_at_each_point(&World::new(), "insert", |count| (1..=count).collect());
}

#[test]
#[ignore = "needs PostgreSQL, MySQL and S3"]
fn a_kill_at_each_point_changes_nothing_with_the_state_on_postgres() {
    let mut roll = dice(2);
    survives_a_kill_at_each_point(&World::with_state(Home::Server), "insert", |count| vec![1 + roll(count)]);
}

#[test]
#[ignore = "needs PostgreSQL, MySQL and S3"]
fn another_host_finishes_what_a_killed_one_had_spooled_to_s3() {
    let world = World::with_state(Home::ServerAndBucket);
    survives_a_kill_at_each_point(&world, "insert", |count| vec![count.min(2), count]);
    assert_eq!(world.bucket.read("spool"), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL, MySQL and S3"]
fn kills_at_random_times_change_nothing() {
    let (world, mut roll) = (World::new(), dice(1));
    for strategy in ["insert", "data_driven", "cdc_hash", "diff", "scd"] {
        let (expected, trial) = (world.undisturbed(strategy).0, world.trial(strategy));
        for _ in 0..8 {
            let mut run = trial.sandbox.spawn_run(&FLAGS);
            run.wait_for("crash point claimed");
            std::thread::sleep(std::time::Duration::from_micros(roll(250_000) as u64));
            drop(run);
            if trial.sandbox.subcommand(&["status", "p.json"]).stdout.contains("succeeded") {
                break;
            }
        }
        trial.finish();
        assert_eq!(trial.result(), expected, "{strategy}");
    }
}

#[test]
#[ignore = "needs PostgreSQL, MySQL and S3"]
fn a_connection_cut_just_after_commit_changes_nothing() {
    let world = World::new();
    for strategy in ["insert", "replace", "data_driven", "cdc_hash", "diff", "scd"] {
        let proxy = |db: &Database| {
            Proxy::new(
                &format!("{}?sslmode=disable", db.url),
                Fault::LoseAnswerTo(per_database!(db, Postgres => b"COMMIT\0", MySql => b"\x03COMMIT")),
                2,
            )
        };
        let proxies = world.databases.each_ref().map(proxy);
        let trial = world.trial_through(strategy, proxies.each_ref().map(|proxy| proxy.url.clone()));
        trial.sandbox.run(&FLAGS).succeeds();
        assert!(proxies.iter().all(|proxy| proxy.faults_left.load(std::sync::atomic::Ordering::SeqCst) == 0));
        assert_eq!(trial.result(), world.undisturbed(strategy).0, "{strategy}");
    }
}

#[test]
#[ignore = "needs PostgreSQL, MySQL and S3"]
fn a_paused_run_that_wakes_after_another_took_over_changes_nothing() {
    for (world, strategy) in
        [(World::new(), "insert"), (World::new(), "scd"), (World::with_state(Home::Server), "insert")]
    {
        let expected = world.undisturbed(strategy).0;
        for at in [
            "claimed:1",
            "spooled:2",
            "synced:3",
            "delivering:1",
            "delivering:4",
            "delivered:2",
            "rejects_collected:1",
            "released:1",
        ] {
            let trial = world.trial(strategy);
            let mut paused = trial.sandbox.spawn_run_pausing_at(at, &FLAGS);
            paused.wait_until_paused();
            trial.sandbox.run(&FLAGS).fails(&["already running", "--take-over"]);
            let mut successor = trial.sandbox.spawn_run(&[&FLAGS[..], &["--take-over"]].concat());
            // Another thread of the paused run may hold a lock, which the successor then waits for.
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(5);
            wait_until("the successor ends", || {
                successor.child.try_wait().unwrap().is_some() || std::time::Instant::now() > deadline
            });
            paused.signal("CONT");
            let statuses = [paused.exit_status(), successor.exit_status()];
            assert!(statuses.contains(&Some(0)), "{at}: {}\n{}", paused.log(), successor.log());
            assert_eq!(trial.result(), expected, "{strategy} paused at {at}");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and S3"]
fn databases_that_are_restarted_in_the_middle_of_a_load_end_up_the_same() {
    let (servers, databases) = OwnServers::start();
    let world = World { databases, bucket: Bucket::new(), state: Home::Folder };
    // In the second commit, with the transaction of one database open, or of the other.
    for at in ["written:3", "written:4"] {
        let trial = world.trial("insert");
        let mut run = trial.sandbox.spawn_run_pausing_at(at, &FLAGS);
        run.wait_until_paused();
        servers.restart();
        run.signal("CONT");
        assert_eq!(run.exit_status(), Some(0), "{}", run.log());
        assert_eq!(trial.result(), world.undisturbed("insert").0);
    }
}

#[test]
#[ignore = "needs PostgreSQL, MySQL, S3 and user namespaces"]
fn a_full_disk_stops_the_run_and_loses_nothing() {
    // The state folder and the part files share a small disk, which is then made larger.
    let script = r#"mount -t tmpfs -o "size=$1" disk disk && cd disk && cp -r ../in ../p.json . || exit 9
        "$0" run p.json "$2" "$3" 2>../first.log; echo $?
        mount -o remount,size=50m . && { "$0" status p.json | grep -q succeeded || "$0" run p.json "$2" "$3"; } && rm -r ../in && cp -r . .."#;
    let world = World::new();
    let (expected, mut failures) = (world.undisturbed("insert").0, 0);
    for kilobytes in (16..400).step_by(32) {
        let trial = world.trial("insert");
        std::fs::create_dir(trial.sandbox.path("disk")).unwrap();
        let ours = trial.sandbox.command(&[]);
        let mut command = Command::new("unshare");
        command
            .args(["-rm", "sh", "-c", script])
            .arg(ours.get_program())
            .arg(format!("{kilobytes}k"))
            .args(FLAGS);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let first_status =
            Finished::without_report(command.current_dir(trial.sandbox.path("")).output().unwrap())
                .succeeds()
                .stdout;
        let log = trial.sandbox.read("first.log");
        if first_status != "0\n" {
            assert!(
                first_status == "1\n"
                    && ["No space left", "disk is full"].iter().any(|cause| log.contains(cause)),
                "{kilobytes}k: {first_status} {log}"
            );
            failures += 1;
        }
        let result: Vec<String> = trial.result().iter().map(|line| line.replace("disk/in/", "in/")).collect();
        assert_eq!(result, expected, "{kilobytes}k: {log}");
    }
    assert!(failures >= 3, "the disk filled {failures} times");
}

on_every_database!(
    a_lost_state_folder_costs_an_idempotent_load_nothing,
    two_runs_with_separate_state_take_turns
);

fn versioned(db: &Database) -> &Sandbox {
    let settings = json!({"strategy": "scd", "create": true, "key": "id", "roles": {"v": "version"}});
    db.prepare_csv_load(numbered_csv(1..=50), settings)
}

fn a_lost_state_folder_costs_an_idempotent_load_nothing(db: Database) {
    let others = ["replace", "upsert", "cdc_hash", "diff"]
        .map(|strategy| json!({"strategy": strategy, "create": true, "key": "id"}));
    for settings in others.into_iter().map(Some).chain([None]) {
        db.execute("DROP TABLE IF EXISTS t");
        let sandbox = settings
            .map_or_else(|| versioned(&db), |settings| db.prepare_csv_load(numbered_csv(1..=50), settings));
        assert_eq!(sandbox.spawn_run_crashing_at("delivered:1", &FLAGS).exit_status(), None);
        std::fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
        sandbox.run(&[]).succeeds();
        assert_eq!(db.count("t"), 50);
    }
}

fn two_runs_with_separate_state_take_turns(db: Database) {
    versioned(&db).run(&[]).succeeds();
    let sandbox = db.sandbox.write("in.csv", numbered_csv(1..=50).replace("name ", "new "));
    let mut first = sandbox.spawn_run_pausing_at("written:1", &[]);
    first.wait_until_paused();
    let mut second = sandbox.spawn_run(&["--state", "elsewhere"]);
    if db.kind != Kind::Sqlite {
        second.wait_for("crash point tables_made");
    }
    std::thread::sleep(std::time::Duration::from_millis(200));
    first.signal("CONT");
    assert_eq!([first.exit_status(), second.exit_status()], [Some(0); 2]);
    assert_eq!(db.rows("SELECT count(*), max(v) FROM t"), ["100|2"]);
}
