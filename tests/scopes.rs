//! `replace` with a `scope`, on every database.

use crate::harness::{database::Database, *};

on_every_database!(
    a_corrected_file_replaces_only_its_own_rows,
    a_month_is_replaced_and_a_stray_record_stops_the_run,
    a_month_in_several_files_never_loses_a_row,
    a_slice_of_instants_is_the_same_for_the_records_and_the_database,
    a_delete_never_cascades_out_of_its_slice,
);

const IDS: &str = "SELECT id FROM t ORDER BY id";

fn by_file() -> Json {
    json!({"strategy": "replace", "create": true, "scope": {"file": "source"}})
}

fn by_month(month: &str) -> Json {
    json!({"strategy": "replace", "create": true, "scope": {"where": {"sold": {"month": month}}}})
}

/// A pipeline that loads the new files below `in/` through these stages.
fn feed(db: &Database, stages: Json, settings: Json) -> &Sandbox {
    let mut all = vec![json!({"type": "file_origin", "path": "in/**", "incremental": true})];
    all.extend(stages.as_array().unwrap().iter().cloned());
    all.push(db.stage("sql_destination", settings));
    db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": all}))
}

fn a_corrected_file_replaces_only_its_own_rows(db: Database) {
    let sandbox = feed(&db, json!([]), by_file());
    sandbox
        .write("in/eu/a.csv", "id\n1\n2\n")
        .write("in/us/a.csv", "id\n3\n")
        .write("in/us/A.csv", "id\n4\n");
    sandbox.run(&["--commit-rows", "1"]).succeeds();
    let rows = || db.rows("SELECT id, source FROM t ORDER BY id").join(" ");
    assert_eq!(rows(), "1|in/eu/a.csv 2|in/eu/a.csv 3|in/us/a.csv 4|in/us/A.csv");
    sandbox.write("in/eu/a.csv", "id\n2\n").write("in/us/a.csv", "id\n5\n6\n");
    let run = sandbox.run(&["--commit-rows", "1"]).succeeds();
    assert_eq!(run.stage("sql_destination")["details"], json!({"inserted": 3, "rows replaced": 3}));
    for flags in [&[][..], &["--full"]] {
        sandbox.run(flags).succeeds();
        assert_eq!(rows(), "2|in/eu/a.csv 4|in/us/A.csv 5|in/us/a.csv 6|in/us/a.csv");
    }
}

fn a_month_is_replaced_and_a_stray_record_stops_the_run(db: Database) {
    db.execute("CREATE TABLE t (id integer, sold date, shop varchar(9))");
    db.run_csv_load("id,sold,shop\n1,2024-01-01,a\n2,2024-01-31,b'\n", &by_month("2024-01"));
    db.run_csv_load("id,sold,shop\n3,2024-02-01,a\n4,,a\n", &by_month("2024-02"));
    assert_eq!(db.rejects(), ["3 scope sold"]);
    let shops = json!({"scope": {"where": {"sold": {"month": "${'2024-01'}"}, "shop": ["b'", "c"], "id": {"from": 1, "before": "9"}}}});
    db.run_csv_load("id,sold,shop\n5,2024-01-15,c\n", &with(&by_month(""), shops));
    assert_eq!(db.rows(IDS), ["1", "3", "5"]);
    db.run_csv_load("id,sold,shop\n6,2024-01-15,a\n", &by_month("2024-01"));
    let run = |rows: &str| db.prepare_csv_load(format!("id,sold,shop\n{rows}"), by_month("2024-01")).run(&[]);
    run("7,2024-01-15,a\n8,2024-02-01,a\n").fails(&["in.csv, line 3", "`sold` is outside the `scope`"]);
    run("").fails(&["all 1 rows of the `scope` of", "allow_empty"]);
    assert_eq!(db.rows(IDS), ["3", "6"]);
}

fn a_month_in_several_files_never_loses_a_row(db: Database) {
    let sandbox = feed(&db, json!([]), by_month("2024-01"));
    sandbox.write("in/a.csv", "id,sold\n1,2024-01-05\n2,2024-01-05\n").run(&[]).succeeds();
    sandbox.write("in/a.csv", "id,sold\n1,2024-01-05\n").run(&[]).succeeds();
    sandbox.write("in/b.csv", "id,sold\n3,2024-01-20\n").run(&[]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!(db.rows(IDS), ["1", "3"]);
    sandbox.write("in/b.csv", "id,sold\n4,2024-01-20\n5,2024-01-21\n");
    sandbox.run(&[]).fails(&["from in/a.csv, which this run has not read", "--restart --full"]);
    assert_eq!(db.rows(IDS), ["1", "3"]);
    sandbox.run(&["--restart", "--full"]).succeeds();
    assert_eq!(db.rows(IDS), ["1", "4", "5"]);
}

fn a_slice_of_instants_is_the_same_for_the_records_and_the_database(db: Database) {
    let at = per_database!(db, Sqlite | Postgres => "timestamptz", MySql => "timestamp NULL");
    db.execute(&format!("CREATE TABLE t (id integer, sold {at})"));
    db.run_csv_load("id,sold\n1,2024-02-01T00:00:00Z\n", &by_month("2024-02"));
    for _ in 0..2 {
        db.run_csv_load(
            "id,sold\n2,2024-02-01T01:00:00+02:00\n3,2024-01-01 00:00:00Z\n",
            &by_month("2024-01"),
        );
        assert_eq!(db.rows(IDS), ["1", "2", "3"]);
    }
}

fn a_delete_never_cascades_out_of_its_slice(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, up integer, source varchar(40), FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE child (t_id integer, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE)",
    );
    let sandbox = feed(&db, json!([]), by_file());
    sandbox.write("in/a.csv", "id,up\n1,\n").write("in/b.csv", "id,up\n2,\n3,1\n").run(&[]).succeeds();
    db.execute("INSERT INTO child VALUES (1)");
    sandbox.write("in/b.csv", "id,up\n4,1\n").run(&[]).succeeds();
    sandbox.write("in/a.csv", "id,up\n1,\n5,\n").run(&[]).fails(&["cannot be replaced while rows of"]);
    db.execute("DELETE FROM child");
    sandbox.run(&[]).fails(&["cannot be replaced while rows of", "t refer to its rows"]);
    assert_eq!(db.rows(IDS), ["1", "4"]);
}

#[test]
fn a_file_whose_records_are_all_filtered_out_loses_its_rows() {
    let filter = json!({"type": "filter", "when": "${record:value('/keep') == 'y'}"});
    for stages in [json!([filter]), json!([filter, {"type": "sort", "by": ["id"]}])] {
        let db = Database::sqlite();
        let sandbox = feed(&db, stages, by_file());
        sandbox.write("in/a.csv", "id,keep\n3,y\n").write("in/b.jsonl", "{\"id\": \"2\", \"keep\": \"y\"}\n");
        sandbox.write("in/c.csv", "id,keep\n1,y\n").run(&[]).succeeds();
        assert_eq!(db.rows("SELECT source FROM t ORDER BY id"), ["in/c.csv", "in/b.jsonl", "in/a.csv"]);
        sandbox
            .write("in/a.csv", "id,keep\n3,no\n")
            .write("in/b.jsonl", "{\"id\": \"2\", \"keep\": \"no\"}\n");
        sandbox.run(&[]).succeeds();
        assert_eq!(db.rows(IDS), ["1"]);
    }
}

#[test]
fn each_file_is_guarded_against_an_input_that_is_too_small() {
    let shrunk = numbered_csv(0..10);
    for (content, phrase, remedy, rows) in [
        (&*shrunk, "the input lacks 20 of the 30 rows of t from in/a.csv", json!({"max_delete": "70%"}), 10),
        ("id,name\n", "all 30 rows of t from in/a.csv would be deleted", json!({"allow_empty": true}), 0),
        ("", "all 30 rows of t from in/a.csv would be deleted", json!({"allow_empty": true}), 0),
    ] {
        let db = Database::sqlite();
        let sandbox = feed(&db, json!([]), by_file());
        sandbox.write("in/a.csv", numbered_csv(0..30)).write("in/b.csv", numbered_csv(100..200));
        sandbox.write("in/new.csv", "").run(&[]).succeeds();
        sandbox.write("in/a.csv", content).run(&[]).fails(&[phrase]);
        assert_eq!(db.count("t"), 130);
        feed(&db, json!([]), with(&by_file(), remedy)).run(&[]).succeeds();
        assert_eq!(db.count("t"), 100 + rows);
    }
}

#[test]
fn a_file_is_known_after_the_project_has_moved() {
    let db = Database::sqlite();
    let origin = json!({"type": "file_origin", "path": "${pipeline:dir()}/in/*.csv"});
    let file = json!({"version": 1, "stages": [with(&origin, json!({"name": "read"})), with(&db.stage("sql_destination", by_file()), json!({"name": "load"}))]});
    let sandbox = db.sandbox.write("old/p.json", file.to_string()).write("old/in/a.csv", "id\n1\n");
    sandbox.run_file("old/p.json", &[]).succeeds();
    std::fs::rename(sandbox.path("old"), sandbox.path("new")).unwrap();
    sandbox.write("new/in/a.csv", "id\n2\n").run_file("new/p.json", &[]).succeeds();
    assert_eq!(db.rows("SELECT id, source FROM t"), ["2|in/a.csv"]);
}

#[test]
fn a_replay_adds_to_its_slice() {
    for settings in [by_file(), by_month("2024-01")] {
        let db = Database::sqlite();
        db.execute(
            "CREATE TABLE shops (id integer PRIMARY KEY); INSERT INTO shops VALUES (1);
             CREATE TABLE t (id integer REFERENCES shops, sold date, source text)",
        );
        let sandbox = feed(&db, json!([]), settings);
        sandbox.write("in/a.csv", "id,sold\n1,2024-01-05\n2,2024-01-06\n").run(&[]).succeeds();
        db.execute("INSERT INTO shops VALUES (2)");
        sandbox.subcommand(&["errors", "p.json", "--replay"]).succeeds();
        assert_eq!(db.rows(IDS), ["1", "2"]);
        sandbox.write("in/a.csv", "id,sold\n2,2024-01-07\n").run(&[]).succeeds();
        assert_eq!(db.rows(IDS), ["2"]);
    }
}

#[test]
fn an_interrupted_reload_leaves_the_old_rows_and_then_finishes() {
    for (point, flags) in
        [("sealed:2", &[][..]), ("sealed:2", &["--restart"]), ("delivering:1", &["--restart"])]
    {
        let db = Database::sqlite();
        let sandbox = feed(&db, json!([]), by_file());
        sandbox.write("in/a.csv", numbered_csv(0..9)).run(&[]).succeeds();
        sandbox.write("in/a.csv", numbered_csv(10..16));
        let mut killed = sandbox.spawn_run_crashing_at(point, &["--commit-rows", "2", "--batch-rows", "2"]);
        assert_ne!(killed.exit_status(), Some(0));
        assert_eq!(db.count("t WHERE CAST(id AS integer) < 9"), 9);
        sandbox.run(flags).succeeds();
        assert_eq!(db.rows(IDS), ["10", "11", "12", "13", "14", "15"]);
    }
}

#[test]
fn a_file_that_has_only_grown_keeps_its_rows_beside_a_destination_that_adds() {
    let db = Database::sqlite();
    let log = db.stage("sql_destination", json!({"name": "log", "table": "log", "create": true}));
    let sandbox = feed(&db, json!([log]), with(&by_file(), json!({"input": "file_origin"})));
    sandbox.write("in/a.csv", "id\n1\n2\n").run(&[]).succeeds();
    sandbox.write("in/a.csv", "id\n1\n2\n3\n").run(&[]);
    assert_eq!(db.rows(IDS), db.rows("SELECT id FROM log ORDER BY id"));
}

#[test]
fn verify_compares_only_the_slice() {
    for settings in [by_file(), by_month("2024-01")] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE t (id integer, sold date, source text); INSERT INTO t VALUES (9, '2023-12-31', 'old')");
        db.run_csv_load("id,sold\n1,2024-01-05\n", &settings);
        db.sandbox.subcommand(&["verify", "p.json"]).succeeds();
        db.execute("INSERT INTO t VALUES (2, '2024-01-06', 'in.csv')");
        db.sandbox.subcommand(&["verify", "p.json"]).fails(&["1 equal, 0 missing, 1 extra"]);
    }
}

#[test]
fn a_changed_mask_is_refused_while_other_slices_keep_the_old() {
    let db = Database::sqlite();
    feed(&db, json!([]), by_file()).write("in/a.csv", "id,name\n1,Ada\n").run(&[]).succeeds();
    let mask = json!([{"type": "field_masker", "rules": [{"fields": "name", "method": "fixed"}]}]);
    feed(&db, mask, by_file()).write("in/b.csv", "id,name\n2,Bo\n").run(&[]).fails(&["the mask of `name`"]);
    db.sandbox.run(&["--restart", "--full", "--overwrite"]).succeeds();
    assert_eq!((db.count("t"), db.count("t WHERE name = 'Ada'")), (2, 0));
}

#[test]
fn what_could_lose_or_double_rows_is_refused() {
    let db = Database::sqlite();
    db.execute(
        "CREATE TABLE t (id integer, sold date, source text); INSERT INTO t VALUES (1, '2024-01-05', NULL)",
    );
    let run = |csv: &str, settings| db.prepare_csv_load(csv, settings).run(&["--restart"]);
    run("id\n1\n", by_file()).fails(&["have no file in `source`"]);
    run("<html>\n", by_file()).fails(&["has none of the columns"]);
    run("id,source\n1,x\n", by_file()).fails(&["`scope` fills that column itself"]);
    run("id\n1\n", by_month("2024-01")).fails(&["a field for each column of `scope`"]);
    db.execute("CREATE TRIGGER shift AFTER INSERT ON t BEGIN UPDATE t SET sold = '2023-01-01' WHERE id = new.id; END");
    run("id,sold\n2,2024-01-05\n", by_month("2024-01")).fails(&["would lie outside the `scope`"]);
    for (settings, phrase) in [
        (by_month("2024-1"), "a month is written as 2024-01"),
        (with(&by_file(), json!({"scope": {}})), "needs `file`, `where` or both"),
        (with(&by_file(), json!({"strategy": "upsert"})), "`scope` is for the strategy `replace`"),
    ] {
        run("id\n1\n", settings).exits(2, &[phrase]);
    }
    let dedupe = json!([{"type": "deduplicator"}]);
    feed(&db, dedupe, by_file()).run(&[]).exits(2, &["would drop the records of a file that is reloaded"]);
    let sandbox = feed(&db, json!([]), by_file()).write("in/a.csv", "id\n1\n");
    sandbox.run(&["--shard", "0/2", "--run-id", "r"]).exits(2, &["it replaces a slice"]);
    assert_eq!(db.rows(IDS), ["1"]);
}

#[test]
fn a_row_that_is_refused_commits_after_it_was_read_is_replayed_into_its_file_s_slice() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE shops (id integer PRIMARY KEY); INSERT INTO shops VALUES (1), (3), (4), (5)");
    db.execute("CREATE TABLE t (id integer REFERENCES shops, source text)");
    let sandbox =
        feed(&db, json!([]), by_file()).write("in/a.csv", "id\n1\n2\n").write("in/b.csv", "id\n3\n4\n5\n");
    sandbox.run(&["--commit-rows", "2", "--batch-rows", "2"]).succeeds();
    db.execute("INSERT INTO shops VALUES (2)");
    sandbox.subcommand(&["errors", "p.json", "--replay"]).succeeds();
    assert_eq!(db.rows("SELECT source FROM t WHERE id = 2"), ["in/a.csv"]);
}
