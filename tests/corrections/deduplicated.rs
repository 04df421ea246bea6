//! A deduplicator forgets a record that was then rejected.

use super::*;

const CHECKED_TABLE: &str = "CREATE TABLE t (id integer, amt integer CHECK (amt < 1000))";

fn once() -> Json {
    json!({"name": "once", "type": "deduplicator", "fields": "id"})
}

on_every_database!(a_correction_passes_whoever_rejected_the_record);

fn a_correction_passes_whoever_rejected_the_record(db: Database) {
    let check =
        json!({"type": "filter", "when": "${true}", "preconditions": "${record:value('/amt') != 'x'}"});
    let sandbox =
        define(db.execute(CHECKED_TABLE), json!([read(json!({})), once(), check, load(&db, "insert")]));
    deliver(sandbox, "a", "1,x 2,oops 3,3000 4,4");
    deliver(sandbox, "b", "1,1 2,2 3,3 4,40");
    deliver(sandbox, "c", "1,10 2,20 3,30");
    // The rejects are duplicates by now, whether they come from their file or from a correction.
    replay_corrected(sandbox, "oops", "7", &[]).succeeds();
    errors(sandbox, &["--replay"]).succeeds();
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,1 2,2 3,3 4,4", 0));
}

#[test]
fn a_replayed_record_is_remembered_once_it_has_loaded() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(CHECKED_TABLE), json!([read(json!({})), once(), load(&db, "insert")]));
    deliver(sandbox, "a", "1,oops 2,?");
    replay_corrected(sandbox, "oops", "1", &[]).succeeds();
    errors(sandbox, &["--replay"]).fails(&["1 rejected again"]);
    deliver(sandbox, "b", "1,10 2,2");
    assert_eq!(table(&db), "1,1 2,2");
}

#[test]
fn a_record_that_another_branch_has_inserted_is_not_forgotten() {
    let db = Database::sqlite();
    let copy = json!({"type": "file_destination", "input": "once", "path": "out/", "format": "jsonl"});
    let sandbox = define(db.execute(TABLE), json!([read(json!({})), once(), load(&db, "insert"), copy]));
    deliver(sandbox, "a", "1,oops");
    deliver(sandbox, "b", "1,1");
    replay_corrected(sandbox, "oops", "5", &[]).succeeds();
    assert_eq!((table(&db).as_str(), sandbox.records("out").len()), ("1,5", 1));
}

#[test]
fn a_forgotten_record_s_place_in_the_memory_passes_without_its_correction() {
    let db = Database::sqlite();
    let small = with(&once(), json!({"size": 3}));
    let sandbox = define(db.execute(TABLE), json!([read(json!({})), small, load(&db, "insert")]));
    deliver(sandbox, "a", "1,oops 2,2");
    deliver(sandbox, "b", "1,1 3,3 1,10");
    deliver(sandbox, "c", "1,100");
    assert_eq!(table(&db), "1,1 2,2 3,3");
}

#[test]
fn neither_a_crash_nor_the_size_of_a_commit_changes_what_is_forgotten() {
    for point in ["sealed:1", "delivered:1", "rejects_published:1", "released:1", "released:2"] {
        let db = Database::sqlite();
        let sandbox =
            define(db.execute(CHECKED_TABLE), json!([read(json!({})), once(), load(&db, "insert")]));
        let mut run = write(sandbox, "a", "1,1000 2,2 3,oops 4,4 5,5 6,6 1,7 2,8").command(&[
            "run",
            "p.json",
            "--batch-rows",
            "1",
            "--commit-rows",
            "2",
        ]);
        assert_eq!(run.env("PIPELINE_CRASH_AT", point).output().unwrap().status.code(), None);
        sandbox.run(&[]).succeeds();
        deliver(sandbox, "b", "1,1 2,20 3,3");
        assert_eq!(table(&db), "1,1 2,2 3,3 4,4 5,5 6,6", "{point}");
    }
}

#[test]
fn a_correction_reaches_every_branch_that_can_take_it_twice_and_outlasts_the_replay() {
    let db = Database::sqlite();
    db.execute(KEYED_TABLE).execute("CREATE TABLE u (id integer PRIMARY KEY, amt text)");
    let other = with(&load(&db, "upsert"), json!({"name": "other", "input": "once", "table": "u"}));
    let sandbox = define(&db, json!([read(json!({})), once(), load(&db, "upsert"), other]));
    deliver(sandbox, "a", "1,oops");
    deliver(sandbox, "b", "1,1");
    replay_corrected(sandbox, "oops", "5", &[]).succeeds();
    assert_eq!((table(&db).as_str(), db.rows("SELECT amt FROM u")), ("1,1", vec!["1".into()]));
}
