//! The progress that targets keep: runs with no state folder, under a new name, in a moved folder, or with an added
//! destination go on from what each target has, and no run gives a target its records again.

use std::{fs, ops::RangeInclusive};

use crate::harness::{
    Json, MASK_KEY, Sandbox,
    bucket::Bucket,
    database::{Database, Kind},
    json, numbered_csv, with,
};

on_every_database!(each_run_may_have_a_container_of_its_own);
on_servers!(
    a_kill_and_a_lost_state_folder_double_nothing,
    of_two_containers_at_once_only_one_loads,
    a_large_state_is_kept_whole
);

const SMALL_COMMITS: [&str; 2] = ["--commit-rows", "10"];

fn origin() -> Json {
    json!({"type": "file_origin", "path": "in/*.csv", "incremental": true})
}

fn table(db: &Database) -> Json {
    db.stage("sql_destination", json!({"input": "file_origin", "create": true}))
}

fn folder(path: &str) -> Json {
    json!({"name": path.trim_end_matches('/'), "type": "file_destination", "input": "file_origin", "path": path, "format": "jsonl"})
}

fn with_stages(sandbox: &Sandbox, stages: Json) -> &Sandbox {
    sandbox.pipeline(json!({"name": "feed", "errors": {"path": "bad/"}, "stages": stages}))
}

fn lose_state(sandbox: &Sandbox) -> &Sandbox {
    fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
    sandbox
}

fn sorted(ids: impl Iterator<Item = String>) -> Vec<usize> {
    let mut ids: Vec<usize> = ids.map(|id| id.parse().unwrap()).collect();
    ids.sort();
    ids
}

#[track_caller]
fn assert_table(db: &Database, name: &str, ids: RangeInclusive<usize>) {
    assert_eq!(sorted(db.rows(&format!("SELECT id FROM {name}")).into_iter()), Vec::from_iter(ids));
}

#[track_caller]
fn assert_folder(sandbox: &Sandbox, name: &str, ids: RangeInclusive<usize>) {
    let found = sandbox.records(name).into_iter().map(|record| record["id"].as_str().unwrap().to_owned());
    assert_eq!(sorted(found), Vec::from_iter(ids));
}

fn each_run_may_have_a_container_of_its_own(db: Database) {
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db), folder("lake/")]));
    for day in 1..=3 {
        sandbox.write(&format!("in/d{day}.csv"), numbered_csv([day]));
        assert_eq!(sandbox.run(&[]).succeeds().stage("file_origin")["in"], 1);
        lose_state(sandbox);
    }
    assert_eq!(sandbox.run(&[]).succeeds().stage("file_origin")["in"], 0);
    assert_table(&db, "t", 1..=3);
    assert_folder(sandbox, "lake", 1..=3);
}

#[test]
fn two_hosts_may_take_turns() {
    let db = Database::sqlite();
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db)]));
    for day in 1..=5 {
        sandbox.write(&format!("in/d{day}.csv"), numbered_csv([day]));
        sandbox.run(&["--state", ["even", "odd"][day % 2]]).succeeds();
    }
    assert_table(&db, "t", 1..=5);
}

fn a_kill_and_a_lost_state_folder_double_nothing(db: Database) {
    let points = [
        "sealed:2",
        "written:2",
        "delivered:1",
        "delivered:3",
        "file_published:2",
        "released:2",
        "rejects_published:4",
    ];
    for point in points {
        db.execute("DROP TABLE IF EXISTS t");
        let sandbox = Sandbox::new();
        with_stages(&sandbox, json!([origin(), table(&db), folder("lake/")]))
            .write("in/a.csv", numbered_csv(1..=35));
        assert_eq!(sandbox.spawn_run_crashing_at(point, &SMALL_COMMITS).exit_status(), None, "{point}");
        lose_state(&sandbox).write("in/b.csv", numbered_csv(36..=40)).run(&[]).succeeds();
        assert_table(&db, "t", 1..=40);
        assert_folder(&sandbox, "lake", 1..=40);
    }
}

#[test]
fn restart_gives_no_destination_a_commit_twice() {
    let db = Database::sqlite();
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db), folder("lake/")]));
    sandbox.write("in/a.csv", numbered_csv(1..=35));
    assert_eq!(sandbox.spawn_run_crashing_at("receipted:3", &SMALL_COMMITS).exit_status(), None);
    sandbox.run(&["--restart"]).succeeds();
    assert_table(&db, "t", 1..=35);
    assert_folder(sandbox, "lake", 1..=35);
}

#[test]
fn a_full_read_that_failed_half_way_resumes_in_a_fresh_container() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text)");
    let stages = json!([{"type": "file_origin", "path": "in/*.csv"}, table(&db)]);
    let sandbox = db.sandbox.pipeline(json!({"stages": stages}));
    sandbox
        .write("in/a.csv", numbered_csv(1..=50).replace("35,", "x,"))
        .run(&SMALL_COMMITS)
        .fails(&["line 36"]);
    assert!(db.count("t") > 0);
    sandbox.write("in/a.csv", numbered_csv(1..=50)).run(&["--restart"]).fails(&["written twice", "--append"]);
    lose_state(sandbox).run(&[]).succeeds();
    assert_table(&db, "t", 1..=50);
}

#[test]
fn a_full_read_inserts_no_unchanged_file_again() {
    let db = Database::sqlite();
    let sandbox = with_stages(&db.sandbox, json!([{"type": "file_origin", "path": "in/*.csv"}, table(&db)]));
    sandbox.write("in/a.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    sandbox.run(&[]).fails(&["in/a.csv", "written twice", "\"incremental\": true"]);
    sandbox.write("in/a.csv", numbered_csv(3..=4)).run(&[]).succeeds();
    sandbox.write("in/b.csv", numbered_csv(5..=6));
    lose_state(sandbox).run(&[]).fails(&["in/a.csv", "written twice"]);
    with_stages(sandbox, json!([origin(), table(&db)])).run(&[]).succeeds();
    assert_table(&db, "t", 1..=6);
}

#[test]
fn full_and_reset_double_nothing_unless_told_to() {
    let db = Database::sqlite();
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db), folder("lake/")]));
    sandbox.write("in/a.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    sandbox.run(&["--full"]).fails(&["sql_destination", "written twice"]);
    db.execute("DELETE FROM t");
    sandbox.run(&["--full"]).fails(&["`lake`", "written twice", "--restart without --full"]);
    sandbox.run(&["--restart"]).succeeds();
    sandbox.subcommand(&["reset", "p.json"]).succeeds();
    sandbox.run(&[]).fails(&["pipeline reset", "written twice"]);
    lose_state(sandbox).run(&[]).fails(&["pipeline reset", "written twice"]);
    assert_table(&db, "t", 1..=2);
    assert_folder(sandbox, "lake", 1..=2);
    sandbox.run(&["--append"]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!([db.count("t"), sandbox.records("lake").len()], [4, 4]);
}

#[test]
fn a_renamed_pipeline_goes_on_and_may_get_its_name_back() {
    let db = Database::sqlite();
    let stages = json!([origin(), table(&db), folder("lake/")]);
    for (day, name) in [(1, "old"), (2, "new"), (3, "old"), (4, "new")] {
        let sandbox = db.sandbox.pipeline(json!({"name": name, "stages": stages}));
        sandbox.write(&format!("in/d{day}.csv"), numbered_csv([day])).run(&[]).succeeds();
    }
    assert_table(&db, "t", 1..=4);
    assert_folder(&db.sandbox, "lake", 1..=4);
}

#[test]
fn another_pipeline_of_the_same_input_and_table_must_say_that_it_is_another() {
    let db = Database::sqlite();
    let half = |name: &str, remainder: usize| {
        let filter =
            json!({"type": "filter", "when": format!("${{record:value('/id') % 2 == {remainder}}}")});
        let stages = json!([origin(), filter, with(&table(&db), json!({"input": "filter"}))]);
        db.sandbox.pipeline(json!({"name": name, "stages": stages}))
    };
    half("odd", 1).write("in/a.csv", numbered_csv(1..=4)).run(&[]).succeeds();
    half("even", 0).run(&[]).fails(&["the pipeline `odd`", "\"name\": \"odd\"", "--append"]);
    half("even", 0).run(&["--append"]).succeeds();
    lose_state(&db.sandbox).write("in/b.csv", numbered_csv(5..=8));
    half("odd", 1).run(&[]).succeeds();
    half("even", 0).run(&[]).succeeds();
    assert_table(&db, "t", 1..=8);
}

#[test]
fn an_added_destination_is_filled_and_then_shares_one_read() {
    let db = Database::sqlite();
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db)]));
    sandbox.write("in/a.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    let second = with(&table(&db), json!({"name": "second", "table": "u"}));
    with_stages(sandbox, json!([origin(), table(&db), folder("lake/"), second]));
    sandbox.write("in/b.csv", numbered_csv(3..=4)).run(&[]).succeeds();
    lose_state(sandbox).write("in/c.csv", numbered_csv(5..=6));
    assert_eq!(sandbox.run(&[]).succeeds().stage("file_origin")["in"], 2);
    assert_table(&db, "t", 1..=6);
    assert_table(&db, "u", 1..=6);
    assert_folder(sandbox, "lake", 1..=6);
}

#[test]
fn a_destination_that_was_taken_out_for_a_while_catches_up() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE src (id integer PRIMARY KEY); INSERT INTO src VALUES (1), (2)");
    let read = db.stage(
        "sql_origin",
        json!({"name": "file_origin", "table": "src", "incremental": {"columns": ["id"]}}),
    );
    let second = with(&table(&db), json!({"name": "second", "table": "u"}));
    for (id, stages) in [
        (3, json!([read, table(&db), second])),
        (4, json!([read, table(&db)])),
        (5, json!([read, table(&db), second])),
    ] {
        db.execute(&format!("INSERT INTO src VALUES ({id})"));
        with_stages(&db.sandbox, stages).run(&[]).succeeds();
    }
    assert_table(&db, "t", 1..=5);
    assert_table(&db, "u", 1..=5);
}

#[test]
fn a_reject_of_one_destination_is_not_replayed_into_one_that_was_added_later() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text); CREATE UNIQUE INDEX once ON t (name)");
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db)]));
    sandbox.write("in/a.csv", "id,name\n1,a\n2,a\n").run(&[]).succeeds();
    with_stages(sandbox, json!([origin(), table(&db), folder("lake/")])).run(&[]).succeeds();
    db.execute("DROP INDEX once");
    lose_state(sandbox).subcommand(&["errors", "p.json", "--replay"]).succeeds();
    lose_state(sandbox).subcommand(&["errors", "p.json", "--replay"]).succeeds();
    assert_table(&db, "t", 1..=2);
    assert_folder(sandbox, "lake", 1..=2);
}

#[test]
fn the_list_of_rejects_outlasts_the_state_folder() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text)");
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db)]));
    sandbox.write("in/a.csv", "id,name\n1,a\nx,b\n").run(&[]).succeeds();
    let listed = || lose_state(sandbox).subcommand(&["errors", "p.json"]).succeeds().stdout;
    assert!(listed().contains("in/a.csv, line 3"));
    sandbox.subcommand(&["errors", "p.json", "--dismiss"]).succeeds();
    assert!(!listed().contains("in/a.csv"));
}

#[test]
fn rejects_that_were_lost_with_the_state_folder_are_not_passed_over() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text)");
    let sandbox =
        with_stages(&db.sandbox, json!([origin(), table(&db)])).write("in/a.csv", "id,name\n1,a\nx,b\n");
    assert_eq!(sandbox.spawn_run_crashing_at("delivered:1", &[]).exit_status(), None);
    for flags in [&[][..], &["--restart"]] {
        lose_state(sandbox).run(flags).fails(&["in/a.csv", "1 bad record", "--append"]);
    }
    sandbox.run(&["--append"]).succeeds().says(&["WARN", "1 bad record"]);
    assert_table(&db, "t", 1..=1);
}

#[test]
fn restart_keeps_the_rejects_of_a_commit_that_the_table_has_taken() {
    for point in ["delivered:1", "receipted:1", "rejects_published:1"] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE t (id integer, name text CHECK (name <> 'b'))");
        let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db)]));
        sandbox.write("in/a.csv", "id,name\n1,a\n9,b\n2,c\n");
        assert_eq!(sandbox.spawn_run_crashing_at(point, &["--commit-rows", "2"]).exit_status(), None);
        sandbox.run(&["--restart"]).succeeds();
        assert_table(&db, "t", 1..=2);
        assert_eq!(db.rejects(), ["3 check -"], "{point}");
        assert!(sandbox.subcommand(&["errors", "p.json"]).succeeds().stdout.contains("in/a.csv, line 3"));
    }
}

#[test]
fn a_moved_project_goes_on() {
    let (old, new) = (Sandbox::new(), Sandbox::new());
    let load = json!({"type": "sql_destination", "input": "file_origin", "connection": "sqlite:t.db", "table": "t", "create": true});
    with_stages(&old, json!([origin(), load, folder("lake/")]))
        .write("in/a.csv", numbered_csv(1..=2))
        .run(&[])
        .succeeds();
    for file in old.all_files("") {
        new.write(file.strip_prefix(old.path("")).unwrap().to_str().unwrap(), fs::read(&file).unwrap());
    }
    drop(old);
    new.write("in/b.csv", numbered_csv(3..=4)).run(&[]).succeeds();
    assert_folder(&new, "lake", 1..=4);
    let url = format!("sqlite:{}", new.path("t.db").display());
    assert_table(&Database { kind: Kind::Sqlite, url, own_connection: None, sandbox: new }, "t", 1..=4);
}

#[test]
fn a_dropped_table_is_filled_again_by_a_fresh_container() {
    let db = Database::sqlite();
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db), folder("lake/")]));
    sandbox.write("in/a.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    db.execute("DROP TABLE t");
    lose_state(sandbox).run(&[]).succeeds();
    assert_table(&db, "t", 1..=2);
    assert_folder(sandbox, "lake", 1..=2);
}

#[test]
fn a_time_in_the_path_does_not_move_the_progress() {
    let sandbox = Sandbox::new();
    let dated = with(
        &folder("lake/"),
        json!({"path": "lake/${pipeline:id()}/${time:extractStringFromDate(pipeline:startTime(), 'yyyy/HHmmss')}/"}),
    );
    with_stages(&sandbox, json!([origin(), dated]))
        .write("in/a.csv", numbered_csv(1..=2))
        .run(&[])
        .succeeds();
    std::thread::sleep(std::time::Duration::from_secs(1));
    lose_state(&sandbox).write("in/b.csv", numbered_csv(3..=4)).run(&[]).succeeds();
    assert_folder(&sandbox, "lake", 1..=4);
}

#[test]
fn a_lane_that_stays_empty_needs_no_server_and_gets_no_copy() {
    let db = Database::sqlite();
    let selector = json!({"type": "stream_selector", "lanes": {"big": "${record:value('/id') > 9}"}});
    let unreachable = json!({"name": "far", "type": "sql_destination", "input": "stream_selector.big", "connection": "postgres://nobody@127.0.0.1:1/none", "table": "t"});
    let near = with(&table(&db), json!({"input": "stream_selector.default"}));
    let sandbox = with_stages(&db.sandbox, json!([origin(), selector, unreachable, near]));
    sandbox.write("in/a.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    lose_state(sandbox).write("in/b.csv", numbered_csv(3..=4));
    assert_eq!(sandbox.run(&[]).succeeds().stage("file_origin")["in"], 2);
    assert_table(&db, "t", 1..=4);
}

fn of_two_containers_at_once_only_one_loads(db: Database) {
    let sandbox = with_stages(&db.sandbox, json!([origin(), table(&db)]));
    sandbox.write("in/a.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    sandbox.write("in/b.csv", numbered_csv(3..=4));
    let mut slow = sandbox.spawn_run_pausing_at("delivering:1", &["--state", "slow"]);
    slow.wait_until_paused();
    sandbox.run(&[]).succeeds();
    slow.signal("CONT");
    assert_eq!(slow.exit_status(), Some(1));
    slow.wait_for("has written here since this one began");
    sandbox.run(&["--state", "slow"]).succeeds();
    assert_table(&db, "t", 1..=4);
}

fn a_large_state_is_kept_whole(db: Database) {
    let stages = json!([origin(), {"type": "deduplicator", "fields": ["id"]}, with(&table(&db), json!({"input": "deduplicator"}))]);
    let sandbox = with_stages(&db.sandbox, stages);
    sandbox.write("in/a.csv", numbered_csv(1..=25_000)).run(&["--commit-rows", "4000"]).succeeds();
    lose_state(sandbox).write("in/b.csv", numbered_csv(1..=25_001)).run(&[]).succeeds();
    assert_eq!(db.count("t"), 25_001);
}

#[test]
fn a_log_of_many_commits_stays_short() {
    let sandbox = Sandbox::new();
    with_stages(&sandbox, json!([origin(), folder("lake/")])).write("in/a.csv", numbered_csv(1..=150));
    sandbox.run(&["--commit-rows", "1"]).succeeds();
    assert!(sandbox.all_files("lake/.pipeline_progress").len() < 5);
    lose_state(&sandbox).run(&[]).succeeds();
    assert_folder(&sandbox, "lake", 1..=150);
}

#[test]
#[ignore = "needs S3"]
fn a_bucket_keeps_the_progress_too() {
    let bucket = Bucket::new();
    let sandbox = Bucket::sandbox(&bucket.endpoint);
    with_stages(&sandbox, json!([origin(), with(&folder("lake/"), json!({"path": bucket.url("lake/")}))]));
    sandbox.write("in/a.csv", numbered_csv(1..=25));
    assert_eq!(sandbox.spawn_run_crashing_at("file_published:2", &SMALL_COMMITS).exit_status(), None);
    lose_state(&sandbox).run(&[]).succeeds();
    lose_state(&sandbox).run(&[]).succeeds();
    assert_eq!(bucket.read("lake/").concat().lines().count(), 25);
}

#[test]
fn an_added_destination_is_filled_from_the_archive() {
    for crash_point in ["", "delivered:2", "released:3"] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE t (id integer, name text)");
        let archiving = with(&origin(), json!({"archive": "done/"}));
        let sandbox = with_stages(&db.sandbox, json!([archiving, table(&db)]));
        sandbox.write("in/today.csv", numbered_csv(1..=5)).run(&[]).succeeds();
        sandbox.write("in/today.csv", numbered_csv(6..=9)).run(&[]).succeeds();
        with_stages(sandbox, json!([archiving, table(&db), folder("lake/")]));
        sandbox.write("in/today.csv", numbered_csv(10..=11));
        sandbox
            .spawn_run_crashing_at(crash_point, &["--commit-rows", "2", "--batch-rows", "2"])
            .exit_status();
        lose_state(sandbox).run(&[]).succeeds();
        assert_table(&db, "t", 1..=11);
        assert_folder(sandbox, "lake", 1..=11);
        assert_eq!((sandbox.files("in").len(), sandbox.files("done").len()), (0, 3));
    }
}

#[test]
fn a_file_that_was_loaded_in_part_and_sent_again_can_fill_an_emptied_table() {
    let db = Database::sqlite();
    let sandbox = with_stages(&db.sandbox, json!([with(&origin(), json!({"archive": "done/"})), table(&db)]));
    sandbox.write("in/a.csv", numbered_csv(1..=50));
    let flags = ["--commit-rows", "2", "--batch-rows", "2"];
    assert_eq!(sandbox.spawn_run_crashing_at("released:1", &flags).exit_status(), None);
    db.execute("DELETE FROM t");
    sandbox.write("in/a.csv", numbered_csv(1..=50)).run(&["--restart", "--full"]).succeeds();
    assert_table(&db, "t", 1..=50);
}

#[test]
fn an_added_destination_goes_without_deleted_files_only_when_told_to() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text)");
    let deleting = with(&origin(), json!({"after": "delete"}));
    let sandbox = with_stages(&db.sandbox, json!([deleting, table(&db)]));
    sandbox.write("in/d1.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    with_stages(sandbox, json!([deleting, table(&db), folder("lake/")]))
        .write("in/d2.csv", numbered_csv(3..=4));
    sandbox.run(&[]).fails(&["in/d1.csv, which has gone", "--append"]);
    sandbox.run(&["--append"]).succeeds();
    sandbox.write("in/d3.csv", numbered_csv(5..=5)).run(&[]).succeeds();
    assert_table(&db, "t", 1..=5);
    assert_folder(sandbox, "lake", 3..=5);
}

#[test]
#[ignore = "needs S3"]
fn a_copy_confirms_no_guess_at_the_key_or_at_a_short_file() {
    for key in [MASK_KEY, ""] {
        let bucket = Bucket::new();
        let sandbox = Bucket::sandbox(&bucket.endpoint).with_variable("PIPELINE_MASK_KEY", key);
        let upload = json!([{"type": "file_origin", "path": "a.csv"}, {"type": "file_destination", "path": bucket.url("in/a.csv")}]);
        with_stages(sandbox.write("a.csv", "id,ssn\n1,900-00-0001\n"), upload).run(&[]).succeeds();
        let mask = json!({"fields": "ssn", "method": if key.is_empty() { "null" } else { "hash" }});
        with_stages(
            &sandbox,
            json!([
                {"type": "file_origin", "path": bucket.url("in/"), "incremental": true, "sensitive": "ssn"},
                {"type": "field_masker", "rules": [mask]},
                {"type": "file_destination", "path": "lake/", "format": "jsonl"},
            ]),
        );
        sandbox.run(&[]).succeeds();
        assert_eq!(lose_state(&sandbox).run(&[]).succeeds().report["read"], 0);
        // These are the file's MD5, which is its ETag, and the key's id.
        let copy = sandbox.read_all("lake");
        assert!(
            copy.contains("a.csv")
                && !copy.contains("1d6a9e0875c2df0044da4360ef34e08f")
                && !copy.contains("d0fab3f26a161bc3"),
            "{copy}"
        );
    }
}
