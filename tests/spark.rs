//! `pipeline submit`, on a real Spark.

use std::{fs, path::Path, process::Command};

use crate::harness::{bucket::Bucket, database::Database, *};

const PASSWORD: &str = "correct-horse-battery";

/// Spark gets a home in the sandbox, since its workers keep their logs and files there.
fn submit(sandbox: &Sandbox, master: &str, flags: &[&str]) -> Command {
    let (home, installed) = (sandbox.path("spark"), server_setting("PIPELINE_TEST_SPARK"));
    if fs::create_dir(&home).is_ok() {
        for part in ["bin", "jars", "python"] {
            std::os::unix::fs::symlink(Path::new(&installed).join(part), home.join(part)).unwrap();
        }
        let settings = [
            "spark.ui.enabled false",
            "spark.sql.shuffle.partitions 2",
            // The events are all that the UI shows.
            "spark.eventLog.enabled true",
            "spark.eventLog.compress false",
            &format!("spark.eventLog.dir {}", sandbox.path("spark/events").display()),
        ];
        sandbox.write("spark/conf/spark-defaults.conf", settings.join("\n")).write("spark/events/.keep", "");
    }
    let mut command = sandbox
        .command(&[&["submit", "p.json", "--master", master, "--report", "report.json"], flags].concat());
    command.envs([
        ("PATH", server_setting("PATH").as_str()),
        ("SPARK_LOCAL_IP", "127.0.0.1"),
        ("SPARK_SCALA_VERSION", "2.13"),
    ]);
    command.env("SPARK_HOME", home).env("TMPDIR", sandbox.path("spark"));
    command
}

fn report(sandbox: &Sandbox) -> Json {
    exact(&sandbox.read("report.json"))
}

fn counts(report: &Json) -> Vec<String> {
    let figures = |stage: &Json| {
        ["name", "in", "out", "filtered", "rejected"].map(|key| stage[key].to_string()).join(" ")
    };
    report["stages"].as_array().unwrap().iter().map(figures).collect()
}

/// The processes below one, each with its command line.
fn descendants(process: &str) -> Vec<(String, String)> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    let line =
        |child| fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap_or_default().replace('\0', " ");
    children
        .split_whitespace()
        .flat_map(|child| [(child.to_owned(), line(child))].into_iter().chain(descendants(child)))
        .collect()
}

/// Visits in `events`, and each patient's history in `patients`. A key's changes lie in several files, in order.
fn warehouse(bucket: &Bucket) -> (Database, Sandbox) {
    let (db, sandbox) = (
        Database::postgres(),
        Bucket::sandbox(&bucket.endpoint).with_variable("PIPELINE_MASK_KEY", MASK_KEY),
    );
    db.execute("CREATE TABLE events (id integer, ssn text, city text)");
    db.execute("CREATE TABLE patients (id integer, ssn text, city text, v integer, now boolean)");
    let table = |name: &str| json!({"name": name, "type": "sql_destination", "input": "mask", "connection": "${DB}", "table": name});
    let history =
        json!({"strategy": "scd", "key": "ssn", "roles": {"city": "scd2", "v": "version", "now": "current"}});
    sandbox.write("tidy.rhai", "record.city = record.city.to_upper();");
    sandbox.pipeline(json!({"parameters": {"DB": null, "UNUSED": ""}, "errors": {"path": bucket.url(&format!("{}/", unique_name()))}, "stages": [
        {"type": "file_origin", "path": bucket.url("in/*.csv"), "sensitive": "ssn"},
        {"type": "script", "file": "tidy.rhai"},
        {"name": "mask", "type": "field_masker", "rules": [{"fields": "ssn", "method": "fpe"}]},
        table("events"),
        with(&table("patients"), history),
    ]}));
    let sandbox = sandbox.with_variable("DB", &db.url);
    (db, sandbox)
}

#[test]
#[ignore = "needs Spark, PostgreSQL and S3"]
fn extra_executors_killed_in_a_delivery_change_neither_an_insert_nor_a_dimension() {
    let (bucket, state, mut roll) = (Bucket::new(), Database::postgres(), dice(7));
    for file in 0..6 {
        let mut row = |_| match (roll(300), roll(4)) {
            (0..3, _) => "x,too,many,cells\n".to_owned(),
            (id, city) => format!("{id},078-05-{id:04},city {city}\n"),
        };
        bucket.put(
            &format!("in/{file}.csv"),
            format!("id,ssn,city\n{}", (0..300 + file * 40).map(&mut row).collect::<String>()),
        );
    }
    let tables = |db: &Database| {
        [db.rows("SELECT * FROM events ORDER BY 1, 2, 3"), db.rows("SELECT * FROM patients ORDER BY id, v")]
    };
    let (alone, sandbox) = warehouse(&bucket);
    let expected = sandbox.run(&[]).succeeds().report;

    // Once a table has some rows, each delivery to it waits, with its own rows written, for a lock that the test holds.
    let (db, sandbox) = warehouse(&bucket);
    let mut gates = db.session();
    gates(
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE n bigint; BEGIN
           EXECUTE format('SELECT count(*) FROM %I', TG_TABLE_NAME) INTO n;
           IF n > 150 THEN PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::bigint); END IF; RETURN NULL; END $$;
         CREATE TRIGGER gate AFTER INSERT ON events EXECUTE FUNCTION gate(0);
         CREATE TRIGGER gate AFTER INSERT ON patients EXECUTE FUNCTION gate(1);
         SELECT pg_advisory_lock(0), pg_advisory_lock(1)",
    );
    let (spool, secret, log) = (bucket.url("spool"), format!("UNUSED={PASSWORD}"), sandbox.path("spark.log"));
    let flags = [
        "--shards",
        "3",
        "--spool",
        &spool,
        "--commit-rows",
        "100",
        "--metrics-file",
        "m.prom",
        "-p",
        &secret,
        "-v",
    ];
    let mut command = submit(&sandbox, "local-cluster[2,1,1024]", &flags);
    let mut run = Running {
        child: command
            .env("PIPELINE_STATE", &state.url)
            .stderr(fs::File::create(&log).unwrap())
            .spawn()
            .unwrap(),
        log,
    };
    let mut shown = String::new();
    for phase in [0, 1] {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        let at_gate = format!(
            "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid = {phase} AND NOT granted"
        );
        wait_until("both executors are held up in a delivery", || {
            assert!(run.child.try_wait().unwrap().is_none(), "{}", run.log());
            std::thread::sleep(std::time::Duration::from_millis(200));
            db.rows(waiting) == ["2"] && !db.rows(&at_gate).is_empty()
        });
        let processes = descendants(&run.child.id().to_string());
        shown.extend(processes.iter().map(|(_, line)| line.as_str()));
        let (executor, _) =
            processes.iter().find(|(_, line)| line.contains("CoarseGrainedExecutorBackend")).unwrap();
        let (task, _) = descendants(executor)
            .into_iter()
            .find(|(_, line)| line.contains(&format!(" task run {phase} ")))
            .unwrap();
        assert!(
            Command::new("sh").args(["-c", r#"kill -s KILL "$0""#, executor]).status().unwrap().success()
        );
        wait_until("its task dies too", || {
            fs::read(format!("/proc/{task}/cmdline")).unwrap_or_default().is_empty()
        });
        gates(&format!("SELECT pg_advisory_unlock({phase})"));
    }
    assert_eq!(run.exit_status(), Some(0), "{}", run.log());

    assert_eq!(tables(&db), tables(&alone));
    assert!(db.count("patients WHERE v > 3") > 100);
    assert_eq!(counts(&report(&sandbox)), counts(&expected));
    let metrics = sandbox.read("m.prom");
    let is_total =
        |line: &str| line.contains("stage=\"events\"") && line.ends_with(&format!(" {}", db.count("events")));
    assert!(metrics.lines().any(is_total), "{metrics}");
    assert_eq!(bucket.read("spool"), [""; 0]);

    let is_log =
        |path: &std::path::PathBuf| path.ends_with("stderr") || path.to_string_lossy().contains("/events_");
    let logs = [sandbox.files("spark/work"), sandbox.files("spark/events")].concat();
    shown.extend(
        logs.into_iter().filter(is_log).map(|path| fs::read_to_string(path).unwrap()).chain([run.log()]),
    );
    assert!(
        ["SparkListenerTaskEnd", "running `p` for DEV", "ExecutorLostFailure"]
            .iter()
            .all(|sign| shown.contains(sign))
    );
    for secret in
        [MASK_KEY, PASSWORD, &db.url, &state.url, &server_setting("AWS_SECRET_ACCESS_KEY"), "078-05-0007"]
    {
        assert!(!shown.contains(secret), "{secret}: {:?}", shown.lines().find(|line| line.contains(secret)));
    }
}

#[test]
#[ignore = "needs Spark"]
fn extra_keyed_stages_agree_with_one_process_after_a_failed_task_is_mended() {
    let (db, mut roll) = (Database::sqlite(), dice(8));
    let sandbox = &db.sandbox;
    for file in 0..4 {
        let order = |n| json!({"n": file * 100 + n, "who": (roll(9) > 0).then(|| roll(40)), "cents": exact(&format!("{}.50", roll(5))), "tags": [n % 2]});
        sandbox.write(
            &format!("orders/{file}.jsonl"),
            (0..100).map(order).map(|line| format!("{line}\n")).collect::<String>(),
        );
    }
    sandbox.write("people.csv", numbered_csv(5..60));
    let of = |function: &str, field: &str| json!({"function": function, "field": field});
    let files = |name: &str, input: &str| json!({"name": name, "type": "file_destination", "input": input, "path": format!("out/{name}/"), "format": "jsonl"});
    sandbox.pipeline(json!({"stages": [
        {"name": "orders", "type": "file_origin", "path": "orders/*.jsonl"},
        {"name": "people", "type": "file_origin", "path": "people.csv"},
        {"type": "join", "input": ["orders", "people"], "on": {"who": "id"}, "kind": "full"},
        files("joined", "join"),
        {"type": "distinct", "input": "orders", "fields": ["who", "cents"]},
        {"type": "aggregate", "by": "cents", "fields": {"first": of("first", "n"), "last": of("last", "n"), "sum": of("sum", "n")}},
        files("sums", "aggregate"),
        {"name": "by_who", "type": "aggregate", "input": "orders", "by": "who", "fields": {"count": {"function": "count"}}},
        {"name": "lowest", "type": "distinct", "fields": "count"},
        files("lowest_of_each_count", "lowest"),
        {"type": "deduplicator", "input": "orders", "fields": "who"},
        files("firsts", "deduplicator"),
        db.stage("sql_destination", json!({"input": "people", "strategy": "upsert"})),
    ]}));
    let result = || {
        let mut lines: Vec<String> =
            sandbox.records("out").iter().map(Json::to_string).chain(db.rows("SELECT * FROM t")).collect();
        lines.sort();
        lines
    };
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    let (alone, expected) = (sandbox.run(&["--state", "alone"]).succeeds().report, result());
    fs::remove_dir_all(sandbox.path("out")).unwrap();

    let call = || {
        Finished::without_report(
            submit(sandbox, "local[2]", &["--shards", "3", "--run-id", "once"]).output().unwrap(),
        )
    };
    db.execute("DROP TABLE t; CREATE TABLE t (id integer PRIMARY KEY)");
    let failed = call().fails(&["error: shard ", "stage `sql_destination`", "`name`"]);
    assert!(!failed.stderr.contains("Traceback"), "{}", failed.stderr);
    assert_eq!(report(sandbox)["status"], "failed");
    db.execute("ALTER TABLE t ADD name text");
    for _ in 0..2 {
        call().succeeds();
        assert_eq!(result(), expected);
        assert_eq!(counts(&report(sandbox)), counts(&alone));
    }
}
