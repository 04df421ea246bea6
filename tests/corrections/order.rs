//! A replayed record takes its place before the later records of its key.

use super::*;

/// Turns `oops` into 0.
fn mend() -> Json {
    let amt = "${record:value('/amt') == 'oops' ? '0' : record:value('/amt')}";
    json!({"name": "mend", "type": "expression_evaluator", "set": {"amt": amt}})
}

on_every_database!(a_replay_days_later_overwrites_nothing_newer);

fn a_replay_days_later_overwrites_nothing_newer(db: Database) {
    replay_days_later(db.execute(KEYED_TABLE), "upsert");
}

#[test]
fn no_strategy_lets_a_replay_overwrite_what_is_newer() {
    for strategy in ["cdc_hash", "diff", "update"] {
        let db = Database::sqlite();
        replay_days_later(
            db.execute(KEYED_TABLE).execute("INSERT INTO t (id) VALUES (1), (2), (3), (4)"),
            strategy,
        );
    }
}

fn replay_days_later(db: &Database, strategy: &str) {
    let log = json!({"type": "file_destination", "input": "convert", "path": "log/", "format": "jsonl"});
    let convert = json!({"name": "convert", "type": "type_converter", "fields": {"amt": "long"}});
    let sandbox = define(db, json!([read(json!({})), convert, load(db, strategy), log]));
    deliver(sandbox, "1", "1,oops 2,oops 3,oops 1,11 4,41");
    deliver(sandbox, "2", "2,22 4,42");
    deliver(sandbox, "3", "4,oops 2,23");
    define(db, json!([read(json!({})), mend(), convert, load(db, strategy), log]));
    errors(sandbox, &["--replay"]).succeeds().says(&["written again after them, and are in those counts: 3"]);
    assert_eq!((table(db).as_str(), sandbox.records("log").len()), ("1,11 2,23 3,0 4,0", 9), "{strategy}");
}

#[test]
fn a_later_record_overwrites_only_the_fields_that_it_has() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, amt integer, note text)");
    let sandbox = define(&db, json!([read(json!({"archive": "done/"})), load(&db, "upsert")]));
    sandbox.write("in/today.jsonl", r#"{"id": 1, "amt": "oops", "note": "old"}"#).run(&[]).succeeds();
    sandbox.write("in/today.jsonl", r#"{"id": "01", "note": "new"}"#).run(&[]).succeeds();
    replay_corrected(sandbox, r#""oops""#, "5", &[]).succeeds();
    assert_eq!(db.rows("SELECT * FROM t"), ["1|5|new"]);
}

#[test]
fn a_replayed_change_does_not_bring_a_deleted_row_back() {
    let db = Database::sqlite();
    let changes = with(&load(&db, "changes"), json!({"operation": "${record:value('/op')}"}));
    let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), changes]));
    sandbox.write("in/1.csv", "op,id,amt\ni,1,oops\ni,2,oops\ni,3,3\n").run(&[]).succeeds();
    sandbox.write("in/2.csv", "op,id,amt\nd,1,\nu,3,33\n").run(&[]).succeeds();
    replay_corrected(sandbox, "oops", "5", &[]).succeeds();
    assert_eq!(table(&db), "2,5 3,33");
}

#[test]
fn a_destination_that_cannot_take_an_older_record_holds_back_only_that_key() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), load(&db, "insert_missing")]));
    deliver(sandbox, "a", "1,oops 2,oops");
    deliver(sandbox, "b", "2,22");
    replay_corrected(sandbox, "oops", "5", &[])
        .fails(&["1: a later record may have the same key", "--dismiss"]);
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,5 2,22", 1));
}

#[test]
fn a_later_file_that_has_gone_holds_back_the_rejects_before_it() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), load(&db, "upsert")]));
    for (name, rows) in [("a", "1,oops"), ("b", "1,12"), ("c", "3,oops")] {
        deliver(sandbox, name, rows);
    }
    std::fs::remove_file(sandbox.path("in/b.csv")).unwrap();
    replay_corrected(sandbox, "oops", "5", &[])
        .fails(&["1: what was loaded after them", "in/b.csv has gone"]);
    assert_eq!(table(&db), "1,12 3,5");
    replay_corrected(sandbox, "oops", "5", &["--as-newest"]).succeeds();
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,5 3,5", 0));
}

#[test]
fn later_rejects_count_as_they_were_settled() {
    let db = Database::sqlite();
    let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), load(&db, "upsert")]));
    deliver(sandbox, "a", "1,early 2,early 3,early");
    deliver(sandbox, "b", "1,late 2,2000 9,9");
    errors(sandbox, &["--code", "check", "--dismiss"]).succeeds();
    replay_corrected(sandbox, r#""late""#, "12", &[]).succeeds();
    replay_corrected(sandbox, "early", "5", &[])
        .fails(&["1: a later record", "was loaded from a correction"]);
    assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,12 2,5 3,5 9,9", 1));
}

#[test]
fn a_query_s_reject_gives_way_to_its_row_as_it_is_now() {
    let db = Database::sqlite();
    db.execute(KEYED_TABLE)
        .execute("CREATE TABLE s (id integer, amt text); INSERT INTO s VALUES (1, 'oops'), (2, 'oops')");
    let origin = db.stage("sql_origin", json!({"query": "SELECT id, amt FROM s"}));
    let sandbox = define(&db, json!([origin, load(&db, "upsert")]));
    sandbox.run(&[]).succeeds();
    db.execute("UPDATE s SET amt = '11' WHERE id = 1");
    replay_corrected(sandbox, "oops", "5", &[]).succeeds();
    assert_eq!(table(&db), "1,11 2,5");
}

#[test]
fn a_replay_that_is_killed_never_leaves_the_older_value() {
    for point in ["sealed", "written", "delivered", "released"] {
        let db = Database::sqlite();
        let sandbox = define(db.execute(KEYED_TABLE), json!([read(json!({})), load(&db, "upsert")]));
        deliver(sandbox, "a", "1,oops 2,oops 1,11");
        let mut replay = define(&db, json!([read(json!({})), mend(), load(&db, "upsert")]))
            .command(&["errors", "p.json", "--replay"]);
        assert_eq!(
            replay.env("PIPELINE_CRASH_AT", format!("{point}:1")).output().unwrap().status.code(),
            None
        );
        assert!(table(&db).starts_with("1,11"), "{point}");
        errors(sandbox, &["--replay"]).succeeds();
        assert_eq!((table(&db).as_str(), owed(sandbox)), ("1,11 2,0", 0), "{point}");
    }
}

#[test]
fn an_origin_that_is_not_incremental_knows_the_order_too() {
    for settings in [json!({"incremental": false}), json!({"incremental": false, "archive": "done/"})] {
        let db = Database::sqlite();
        let sandbox = define(db.execute(KEYED_TABLE), json!([read(settings), load(&db, "upsert")]));
        deliver(sandbox, "1", "1,oops 2,oops");
        deliver(sandbox, "2", "2,22");
        define(&db, json!([exact(&sandbox.read("p.json"))["stages"][0], mend(), load(&db, "upsert")]));
        errors(sandbox, &["--replay"]).succeeds();
        assert_eq!(table(&db), "1,0 2,22");
    }
}

#[test]
fn a_file_is_kept_from_deletion_for_the_lines_that_follow_its_reject() {
    let db = Database::sqlite();
    let sandbox =
        define(db.execute(KEYED_TABLE), json!([read(json!({"after": "delete"})), load(&db, "upsert")]));
    deliver(sandbox, "1", "1,oops 2,oops 1,11");
    replay_corrected(sandbox, "oops", "5", &[]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!((table(&db).as_str(), sandbox.files("in").len()), ("1,11 2,5", 0));
}
