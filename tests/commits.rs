//! No row is lost or written twice: signals, kills, and runs that meet what an earlier one left.

use crate::harness::{database::Database, *};

const ROWS: usize = 3000;
const SMALL_COMMITS: [&str; 2] = ["--commit-rows", "20"];

/// Every hundredth record is bad. The others go to a table without a key, to part files and to one file.
fn everywhere(db: &Database) -> &Sandbox {
    let write = |name: &str, path: &str| json!({"name": name, "type": "file_destination", "input": "type_converter", "path": path, "format": "jsonl"});
    let stages = json!([
        {"type": "file_origin", "path": "in/*.csv"},
        {"type": "expression_evaluator", "set": {"run": "${pipeline:runId()}"}},
        {"type": "type_converter", "fields": {"id": "long"}, "workers": 2},
        db.stage("sql_destination", json!({"create": true})),
        write("parts", "parts/"),
        write("whole", "whole/all.jsonl"),
    ]);
    let spoil = |text: String| text.replace("00,name", "00x,name");
    db.sandbox
        .write("in/1.csv", spoil(numbered_csv(1..=ROWS / 2)))
        .write("in/2.csv", spoil(numbered_csv(ROWS / 2 + 1..=ROWS)));
    db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
}

#[track_caller]
fn assert_each_row_once(db: &Database) {
    let expected: Vec<String> = (1..=ROWS).filter(|id| id % 100 != 0).map(|id| id.to_string()).collect();
    assert!(db.rows("SELECT id FROM t ORDER BY id") == expected, "the table has {} rows", db.count("t"));
    assert_eq!(db.rows("SELECT count(DISTINCT run) FROM t"), ["1"]);
    for folder in ["parts", "whole"] {
        assert!(
            db.sandbox
                .records(folder)
                .iter()
                .map(|record| record["id"].to_string())
                .eq(expected.iter().cloned()),
            "{folder}"
        );
    }
    assert_eq!(db.sandbox.records("bad").len(), ROWS / 100);
    let leftovers: Vec<_> = db
        .sandbox
        .files("")
        .into_iter()
        .filter(|file| file.extension().is_some_and(|found| found == "tmp"))
        .collect();
    assert_eq!(leftovers, [] as [std::path::PathBuf; 0]);
}

/// Starts a run and stops it with a signal after its first delivery.
pub fn interrupt(sandbox: &Sandbox, signal: &str) -> Option<i32> {
    let mut run = sandbox.spawn_run(&SMALL_COMMITS);
    run.wait_for("delivered commit");
    run.signal(signal);
    run.exit_status()
}

on_every_database!(a_signal_commits_and_the_next_run_resumes, kills_at_any_moment_lose_and_double_nothing);

fn a_signal_commits_and_the_next_run_resumes(db: Database) {
    let sandbox = everywhere(&db);
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        assert_eq!(interrupt(sandbox, signal), Some(status));
        assert!((1..ROWS * 99 / 100).contains(&db.count("t")));
        assert_eq!(sandbox.records("parts").len(), db.count("t"), "what was read is delivered everywhere");
        assert!(!sandbox.path("whole/all.jsonl").exists());
    }
    assert!(sandbox.subcommand(&["status", "p.json"]).stdout.contains("next is line"));
    assert_eq!(sandbox.run(&[]).succeeds().says(&["resuming"]).report["read"], ROWS);
    assert_each_row_once(&db);
}

fn kills_at_any_moment_lose_and_double_nothing(db: Database) {
    let sandbox = everywhere(&db);
    for round in 0..25 {
        let mut run = sandbox.spawn_run(&SMALL_COMMITS);
        run.wait_for(if round % 2 == 0 { "running" } else { " commit " });
        std::thread::sleep(std::time::Duration::from_micros(round * 7919 % 9000));
        drop(run);
        // Only a run that is still unfinished may be started again without reading everything anew.
        // An early kill comes before the table is created.
        if db.count_if_exists("t").is_some_and(|rows| rows > ROWS / 2) {
            break;
        }
    }
    assert!(db.count("t") > 0);
    sandbox.run(&[]).succeeds().says(&["resuming"]);
    assert_each_row_once(&db);
}

#[test]
fn a_second_run_of_the_same_pipeline_is_refused() {
    let db = Database::sqlite();
    let sandbox = everywhere(&db);
    let mut first = sandbox.spawn_run(&SMALL_COMMITS);
    first.wait_for("delivered commit");
    first.signal("STOP");
    sandbox.run(&[]).fails(&["already running"]);
    first.signal("CONT");
    assert_eq!(first.exit_status(), Some(0));
    assert_each_row_once(&db);
}

#[test]
fn an_interrupted_run_resumes_only_what_is_unchanged() {
    let db = Database::sqlite();
    let sandbox = everywhere(&db);
    interrupt(sandbox, "TERM");
    let (original, loaded) = (sandbox.read("p.json"), db.count("t"));
    sandbox
        .write("p.json", original.replace("\"long\"", "\"integer\""))
        .run(&[])
        .fails(&["`fields` of stage `type_converter` has changed", "--restart"]);
    sandbox
        .write("p.json", original)
        .write("in/1.csv", numbered_csv([1]))
        .run(&[])
        .fails(&["in/1.csv has changed", "--restart"]);
    sandbox.run(&["--restart"]).fails(&["written twice", "--append"]);
    assert_eq!(db.count("t"), loaded);
    assert_eq!(sandbox.run(&["--restart", "--append"]).succeeds().report["read"], 1 + ROWS / 2);
}

#[test]
fn an_interrupted_run_that_delivered_nothing_starts_afresh_when_its_input_changes() {
    let sandbox = Sandbox::new();
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": "out/all.csv"}]);
    interrupt(
        sandbox.write("in.csv", numbered_csv(1..=ROWS * 3)).pipeline(json!({"stages": stages})),
        "TERM",
    );
    sandbox.write("in.csv", numbered_csv([7])).run(&[]).succeeds().says(&["starting afresh"]);
    assert_eq!((sandbox.read("out/all.csv"), sandbox.files("out").len()), (numbered_csv([7]), 1));
}

#[test]
fn sealed_output_is_delivered_as_it_was_decided_once_the_obstacle_is_gone() {
    let (first, second) = (Database::sqlite(), Database::sqlite());
    first.execute("CREATE TABLE t (id integer PRIMARY KEY, name text, known boolean)");
    second.execute("CREATE TABLE t (id integer PRIMARY KEY, name text, known boolean); INSERT INTO t VALUES (2, 'in the way', 1)");
    let pipeline = |strategy: &str| {
        json!({"stages": [
            {"type": "file_origin", "path": "in.csv"},
            first.stage("lookup", json!({"match": {"id": "id"}, "found": "known"})),
            first.stage("sql_destination", json!({"name": "first"})),
            second.stage("sql_destination", json!({"name": "second", "input": "lookup", "strategy": strategy})),
        ]})
    };
    let sandbox = first.sandbox.write("in.csv", numbered_csv(1..=3));
    for _ in 0..2 {
        sandbox.pipeline(pipeline("insert")).run(&[]).fails(&[
            "stage `second`",
            "in.csv, line 3",
            "already has a row",
        ]);
        assert_eq!((first.count("t"), second.count("t")), (3, 1));
    }
    assert!(sandbox.subcommand(&["status", "p.json"]).stdout.contains("wait for delivery"));
    sandbox.pipeline(pipeline("upsert")).run(&[]).succeeds();
    // Reading again would have found the keys in the first database.
    for db in [&first, &second] {
        assert_eq!(db.rows("SELECT * FROM t"), ["1|name 1|0", "2|name 2|0", "3|name 3|0"]);
    }
}

fn incrementally(db: &Database) -> &Sandbox {
    let stages = json!([{"type": "file_origin", "path": "in/*.csv", "incremental": true}, db.stage("sql_destination", json!({"create": true}))]);
    db.sandbox.write("in/1.csv", numbered_csv(1..=2)).pipeline(json!({"stages": stages}))
}

on_every_database!(a_lost_state_folder_does_not_double_inserts, a_dropped_table_is_not_left_without_its_rows);

fn a_lost_state_folder_does_not_double_inserts(db: Database) {
    let sandbox = incrementally(&db);
    sandbox.run(&[]).succeeds();
    std::fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
    // A ledger of format 1 has no copy of the progress.
    db.execute("DELETE FROM _pipeline_ledger WHERE pipeline = '(progress)'");
    sandbox.run(&[]).fails(&["inserted twice", "--state", "--append"]);
    assert_eq!(db.count("t"), 2);
    sandbox.run(&["--append"]).succeeds();
    assert_eq!(db.count("t"), 4);
}

fn a_dropped_table_is_not_left_without_its_rows(db: Database) {
    let sandbox = incrementally(&db);
    sandbox.run(&[]).succeeds();
    db.execute("DROP TABLE t");
    sandbox.write("in/2.csv", numbered_csv([3])).run(&[]).fails(&["lacks rows", "--full"]);
    sandbox.run(&["--restart", "--full"]).succeeds();
    assert_eq!(db.count("t"), 3);
}

#[test]
fn a_bad_record_can_be_corrected_and_the_run_goes_on_from_its_last_commit() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text)");
    let sandbox = db.prepare_csv_load(numbered_csv(1..=12).replace("11,", "x,"), json!({"on_error": "stop"}));
    sandbox.run(&["--commit-rows", "3"]).fails(&["line 12"]);
    sandbox.write("in.csv", numbered_csv(1..=12)).run(&[]).succeeds().says(&["resuming"]);
    assert_eq!(db.rows("SELECT count(*), count(DISTINCT id) FROM t"), ["12|12"]);
}

#[test]
fn a_file_is_replaced_last_and_never_by_a_staged_file_that_has_gone() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer CHECK (id < 2), name text)");
    let to = |path: &str| json!({"name": path.replace('.', ""), "type": "file_destination", "input": "file_origin", "path": path});
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, to("out/all.csv"), to("parts/"), db.stage("sql_destination", json!({"input": "file_origin"}))]);
    let sandbox = db
        .sandbox
        .write("in.csv", numbered_csv(1..=2))
        .write("out/all.csv", "old")
        .pipeline(json!({"stages": stages}));
    sandbox.run(&[]).fails(&["check constraint"]);
    assert_eq!(sandbox.read("out/all.csv"), "old");

    std::fs::remove_file(&sandbox.files("out")[0]).unwrap();
    db.execute("DROP TABLE t; CREATE TABLE t (id integer, name text)");
    sandbox.run(&[]).fails(&["staged file", "--restart"]);
}

#[test]
fn rejects_are_not_doubled_by_a_run_that_is_undone() {
    let sandbox = Sandbox::new();
    let run = |max: u64| {
        let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": "out.csv"}]);
        sandbox
            .write("in.csv", "a,b\nx\nx,y\nx,y\nx\n")
            .pipeline(json!({"errors": {"path": "bad/", "max": max}, "stages": stages}))
            .run(&["--commit-rows", "2"])
    };
    run(1).fails(&["`errors.max`"]);
    run(2).succeeds();
    assert_eq!(sandbox.records("bad").len(), 2);
}

on_servers!(two_urls_for_one_table_each_deliver_their_rows);

fn two_urls_for_one_table_each_deliver_their_rows(db: Database) {
    let second = json!({"name": "second", "input": "file_origin", "connection": format!("{}?sslmode=disable", db.url)});
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, db.stage("sql_destination", json!({"create": true})), db.stage("sql_destination", second)]);
    db.execute("CREATE TABLE t (id integer, name text)")
        .sandbox
        .write("in.csv", numbered_csv(1..=3))
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .succeeds();
    assert_eq!(db.count("t"), 6);
}
