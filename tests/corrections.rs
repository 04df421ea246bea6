//! Rejects that are corrected: by a new version of their file, in their source, or in their error records.

mod deduplicated;
mod order;

use crate::{
    harness::{database::Database, *},
    replay::{errors, owed},
};

const TABLE: &str = "CREATE TABLE t (id integer, amt integer)";
const KEYED_TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, amt integer CHECK (amt < 1000))";

fn read(more: Json) -> Json {
    with(&json!({"name": "read", "type": "file_origin", "path": "in/", "incremental": true}), more)
}

fn load(db: &Database, strategy: &str) -> Json {
    db.stage("sql_destination", json!({"name": "load", "strategy": strategy}))
}

fn define(db: &Database, stages: Json) -> &Sandbox {
    db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
}

/// Writes a file of `id,amt` with these rows, which are given between spaces.
fn write<'a>(sandbox: &'a Sandbox, name: &str, rows: &str) -> &'a Sandbox {
    sandbox.write(&format!("in/{name}.csv"), format!("id,amt\n{}\n", rows.replace(' ', "\n")))
}

#[track_caller]
fn deliver(sandbox: &Sandbox, name: &str, rows: &str) -> Finished {
    write(sandbox, name, rows).run(&[]).succeeds()
}

fn table(db: &Database) -> String {
    db.rows("SELECT id, amt FROM t ORDER BY id, amt").join(" ").replace('|', ",")
}

/// Replays a copy of the error records that hold `old`, with `new` in its place.
fn replay_corrected(sandbox: &Sandbox, old: &str, new: &str, flags: &[&str]) -> Finished {
    let all = sandbox.read_all("bad");
    let lines = all.lines().filter(|line| line.contains(old)).map(|line| line.replace(old, new) + "\n");
    sandbox.write("fixed.jsonl", lines.collect::<String>());
    errors(sandbox, &[&["--replay", "--from", "fixed.jsonl"], flags].concat())
}

fn edit(path: &std::path::Path, old: &str, new: &str) {
    std::fs::write(path, std::fs::read_to_string(path).unwrap().replace(old, new)).unwrap();
}

#[test]
fn a_reloaded_file_settles_its_rejects() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), load(&db, "upsert")]));
    deliver(sandbox, "a", "1,10 2,9999 3,oops");
    deliver(sandbox, "a", "1,10 2,99 3,oops").says(&["settles the rejects of the last", "--superseded"]);
    assert_eq!(owed(sandbox), 1);
    db.execute("DROP TABLE t").execute("CREATE TABLE t (id integer PRIMARY KEY, amt integer)");
    db.execute("INSERT INTO t VALUES (1, 10), (2, 99)");
    errors(sandbox, &["--replay"]).fails(&["Replayed 1: 0 delivered"]);
    assert_eq!(table(&db), "1,10 2,99");
}

#[test]
fn the_rejects_of_an_overwritten_file_can_still_be_had() {
    for incremental in [true, false] {
        let db = Database::sqlite();
        let origin = read(json!({"incremental": incremental}));
        let sandbox = define(db.execute(KEYED_TABLE), json!([origin, load(&db, "upsert")]));
        deliver(sandbox, "today", "1,oops 2,2");
        deliver(sandbox, "today", "3,30");
        let list = errors(sandbox, &[]).succeeds().stdout;
        assert!(list.contains("no outstanding") && list.contains("settled 1 more"), "{list}");
        assert!(errors(sandbox, &["--superseded"]).succeeds().stdout.contains("today.csv, line 2"));
        replay_corrected(sandbox, "oops", "10", &[]).fails(&["add --superseded"]);
        replay_corrected(sandbox, "oops", "10", &["--superseded"]).fails(&["--as-newest"]);
        replay_corrected(sandbox, "oops", "10", &["--superseded", "--as-newest"]).succeeds();
        assert_eq!(table(&db), "1,10 2,2 3,30");
        assert!(!errors(sandbox, &[]).succeeds().stdout.contains("more"));
    }
}

#[test]
fn deliveries_under_one_name_keep_their_own_rejects() {
    for settings in [json!({"archive": "done/"}), json!({"after": "delete"})] {
        let db = Database::sqlite();
        let sandbox = define(db.execute(TABLE), json!([read(settings), load(&db, "insert")]));
        deliver(sandbox, "today", "1,oops");
        replay_corrected(sandbox, "oops", "10", &[]).succeeds();
        deliver(sandbox, "today", "22,oops");
        deliver(sandbox, "today", "333,oops");
        // The first day's correction has the same file, line and cause as the others.
        errors(sandbox, &["--replay", "--from", "fixed.jsonl"]).succeeds().says(&["have left the list: 1"]);
        assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,10", 2));
        errors(sandbox, &["--replay"]).fails(&["2 of the records failed again"]);
        replay_corrected(sandbox, "oops", "7", &[]).succeeds();
        assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,10 22,7 333,7", 0));
    }
}

#[test]
fn a_corrected_copy_is_loaded_once() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(TABLE), json!([read(json!({})), load(&db, "insert")]));
    deliver(sandbox, "a", "1,10 2,oops 3,?");
    replay_corrected(sandbox, "oops", "2o", &[]).fails(&["failed again"]);
    edit(&sandbox.path("fixed.jsonl"), "2o", "20");
    for _ in 0..2 {
        errors(sandbox, &["--replay", "--from", "fixed.jsonl"]).succeeds();
        assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,10 2,20", 1));
    }
}

#[test]
fn a_line_that_is_mangled_or_matches_nothing_stops_the_replay() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(TABLE), json!([read(json!({})), load(&db, "insert")]));
    deliver(sandbox, "a", "1,oops 2,oops");
    let fixed = sandbox.read_all("bad").replace("oops", "5");
    let (first, second) = fixed.trim().split_once('\n').unwrap();
    let without_id = format!("{}}}", second.rsplit_once(r#","id":"#).unwrap().0);
    for (line, phrase) in [
        (&second[..40], "line 2 of fixed.jsonl is no error record"),
        (r#"{"id": 2, "amt": 5}"#, "is no error record"),
        (&second.replace(r#""line":3"#, r#""line":2"#), "changed in more than its record"),
        (&without_id, "matches no listed reject"),
        (&first.replace(r#""5""#, r#""6""#), "different corrections of in/a.csv, line 2"),
    ] {
        sandbox.write("fixed.jsonl", format!("{first}\n{line}\n"));
        errors(sandbox, &["--replay", "--from", "fixed.jsonl"]).fails(&[phrase]);
    }
    errors(sandbox, &["--replay", "--from", "missing.jsonl"]).fails(&["missing.jsonl"]);
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("", 2));
}

#[test]
fn an_edit_of_the_error_output_is_used_even_after_a_replay_has_failed() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(TABLE), json!([read(json!({})), load(&db, "insert")]));
    deliver(sandbox, "a", "1,10 2,oops");
    let first = sandbox.files("bad").remove(0);
    errors(sandbox, &["--replay"]).fails(&["failed again"]);
    edit(&first, "oops", "20");
    errors(sandbox, &["--replay"]).succeeds();
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,10 2,20", 0));
}

#[test]
fn a_correction_gets_its_withheld_values_from_the_source_and_leaks_none() {
    let sandbox = Sandbox::new();
    let stages = |is_masked: bool| {
        let rules = json!([{"fields": [if is_masked { "ssn" } else { "other?" }], "method": "keep_last", "count": 4}]);
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
            read(json!({"sensitive": "ssn"})),
            {"type": "type_converter", "fields": {"amt": "long"}},
            {"type": "field_masker", "rules": rules},
            {"type": "file_destination", "path": "out/", "format": "csv"},
        ]}))
    };
    stages(true).write("in/a.csv", "ssn,amt\n900-00-0001,oops\n900-00-0002,?\n").run(&[]).succeeds();
    replay_corrected(&sandbox, "oops", "1", &[]).succeeds();
    assert!(sandbox.read_all("out").contains("ssn,amt\nxxx-xx-0001,1\n"));

    std::fs::remove_file(sandbox.path("in/a.csv")).unwrap();
    replay_corrected(&sandbox, r#""?""#, "2", &[]).fails(&["`ssn` was withheld"]);
    let supplied = r#"2,"SSN":"900-00-0002"}"#;
    replay_corrected(&sandbox, r#""?"},"withheld":["ssn"]"#, supplied, &[])
        .fails(&["leave `withheld` as it is"]);
    replay_corrected(stages(false), r#""?"}"#, supplied, &[]).fails(&["sensitive"]);
    replay_corrected(stages(true), r#""?"}"#, supplied, &[]).succeeds();
    assert!(sandbox.read_all("out").contains("xxx-xx-0002"));
    for folder in ["out", "bad", ".pipeline"] {
        assert!(!sandbox.read_all(folder).contains("900-00"), "{folder}");
    }
}

#[test]
fn rejected_lines_that_are_corrected_in_their_file_are_inserted_once() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(TABLE), json!([read(json!({})), load(&db, "insert")]));
    deliver(sandbox, "a", "1,10 2,oops 3,3,0 4,?");
    write(sandbox, "a", "1,11 2,20 3,30 4,?");
    errors(sandbox, &["--replay"]).fails(&["in/a.csv has changed in more than its rejected records"]);
    write(sandbox, "a", "1,10 2,20 3,30 4,?");
    errors(sandbox, &["--replay"]).fails(&["2 delivered, 1 rejected again"]);
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0);
    // A line that a replay has loaded is no longer free to change.
    write(sandbox, "a", "1,10 2,21 3,30 4,40");
    errors(sandbox, &["--replay"]).fails(&["in more than its rejected records"]);
    write(sandbox, "a", "1,10 2,20 3,30 4,400");
    errors(sandbox, &["--replay"]).succeeds();
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0);
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,10 2,20 3,30 4,400", 0));
}

#[test]
fn a_file_is_corrected_in_the_archive_too() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(TABLE), json!([read(json!({"archive": "done/"})), load(&db, "insert")]));
    deliver(sandbox, "a", "1,10 2,oops");
    edit(&sandbox.path("done/a.csv"), "oops", "20");
    errors(sandbox, &["--replay"]).succeeds();
    assert_eq!(table(&db), "1,10 2,20");
}

#[test]
fn a_changed_file_that_a_run_can_reload_is_left_to_a_run() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), load(&db, "upsert")]));
    deliver(sandbox, "a", "1,10 2,oops");
    errors(write(sandbox, "a", "1,10 2,20"), &["--replay"])
        .fails(&["in/a.csv has changed", "`pipeline run`"]);
    sandbox.run(&[]).succeeds();
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,10 2,20", 0));
}

#[test]
fn going_on_in_the_middle_of_a_file_settles_nothing() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), load(&db, "upsert")]));
    let mut run = write(sandbox, "a", "1,oops 2,2 3,3 4,4 5,5 6,6 7,7 8,8 9,9").command(&[
        "run",
        "p.json",
        "--batch-rows",
        "2",
        "--commit-rows",
        "2",
    ]);
    assert_eq!(run.env("PIPELINE_CRASH_AT", "released:1").output().unwrap().status.code(), None);
    sandbox.run(&["--restart"]).succeeds();
    assert_eq!((db.count("t"), owed(sandbox)), (8, 1));
}

#[test]
fn a_dated_file_that_comes_again_after_its_archiving_is_a_correction() {
    let db = Database::sqlite();
    let sandbox =
        define(db.execute(KEYED_TABLE), json!([read(json!({"archive": "done/"})), load(&db, "upsert")]));
    deliver(sandbox, "2024-01-01", "1,oops");
    deliver(sandbox, "2024-01-02", "1,12 2,oops");
    deliver(sandbox, "2024-01-01", "1,1 3,3");
    // The second file has been read again, to keep the order.
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,12 3,3", 1));
    replay_corrected(sandbox, r#""2","amt":"oops""#, r#""2","amt":"22""#, &[]).succeeds();
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,12 2,22 3,3", 0));
}

#[test]
fn a_file_that_has_grown_keeps_its_rejects_and_can_be_corrected() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(TABLE), json!([read(json!({})), load(&db, "insert")]));
    deliver(sandbox, "a", "1,oops 2,2");
    deliver(sandbox, "a", "1,oops 2,2 3,3");
    assert_eq!(owed(sandbox), 1);
    errors(write(sandbox, "a", "1,1 2,2 3,3"), &["--replay"]).succeeds();
    deliver(sandbox, "a", "1,1 2,2 3,3 4,4");
    assert_eq!(table(&db), "1,1 2,2 3,3 4,4");
}
