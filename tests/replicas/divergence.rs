//! What a log or a watermark does not show, and what a stage turns away.

use super::*;

on_servers!(
    cascades_and_generated_columns_arrive,
    tables_without_a_primary_key_are_replicated,
    a_row_that_leaves_a_filter_or_a_lane_is_deleted,
    a_watermark_finds_a_late_stamp_and_deletes,
);

fn cascades_and_generated_columns_arrive(db: Database) {
    let copy = Copy::new(db, &["--changes", "--exclude", "hidden"]);
    let tables = &["p", "c", "d", "n"];
    let create = "CREATE TABLE hidden (id integer PRIMARY KEY); INSERT INTO hidden VALUES (1), (2);
        CREATE TABLE p (id integer PRIMARY KEY, h integer, v integer, twice integer GENERATED ALWAYS AS (v * 2) STORED,
            FOREIGN KEY (h) REFERENCES hidden (id) ON DELETE CASCADE);
        CREATE TABLE c (id integer PRIMARY KEY, p integer, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE d (id integer PRIMARY KEY, c integer, FOREIGN KEY (c) REFERENCES c (id) ON DELETE CASCADE);
        CREATE TABLE n (id integer PRIMARY KEY, c integer, FOREIGN KEY (c) REFERENCES c (id) ON DELETE SET NULL);
        INSERT INTO p (id, h, v) VALUES (1, 1, 1), (2, 1, 2), (3, 2, 3); INSERT INTO c VALUES (1, 1), (2, 2), (3, 3);
        INSERT INTO d VALUES (1, 1), (2, 2), (3, 3); INSERT INTO n VALUES (1, 1), (3, 3)";
    copy.follows(create, tables);
    let run = copy.follows(
        "UPDATE p SET v = 7; INSERT INTO p (id, v) VALUES (4, 4), (5, 5); UPDATE p SET v = 8 WHERE id = 5",
        tables,
    );
    assert!(!run.stderr.contains("foreign key"), "{}", run.stderr);
    copy.follows("DELETE FROM p WHERE id = 1; UPDATE p SET id = 20 WHERE id = 2", tables);
    copy.follows("DELETE FROM hidden WHERE id = 2", tables);
}

fn tables_without_a_primary_key_are_replicated(db: Database) {
    for flags in [CHANGES, WATERMARK] {
        let copy = Copy::new(db.sibling(), flags);
        let mut tables = vec!["pairs", "bare"];
        let mut create = format!(
            "CREATE TABLE pairs (a integer NOT NULL, b integer NOT NULL, n integer, {AT}, UNIQUE (a, b)); INSERT INTO pairs (a, b) VALUES (1, 2);
             CREATE TABLE bare (a integer, n integer); INSERT INTO bare VALUES (1, 1), (1, 1), (2, NULL);"
        );
        let mut changes = "UPDATE pairs SET n = 1, at = now(); UPDATE bare SET n = 5 WHERE a = 2; INSERT INTO bare VALUES (1, 1);".to_owned();
        if db.kind == Kind::Postgres {
            create += &format!(
                "ALTER TABLE pairs REPLICA IDENTITY USING INDEX pairs_a_b_key; ALTER TABLE bare REPLICA IDENTITY FULL;
                 CREATE TABLE parent_of_heirs (id integer PRIMARY KEY, n integer, {AT}); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (parent_of_heirs);
                 INSERT INTO parent_of_heirs (id) VALUES (1); INSERT INTO heir (id) VALUES (1), (2);"
            );
            changes += "UPDATE parent_of_heirs SET n = 3, at = now();";
            tables.extend(["parent_of_heirs", "heir"]);
        }
        for statements in
            [&create, &changes, "INSERT INTO bare VALUES (3, 3)", "DELETE FROM bare WHERE a = 1"]
        {
            copy.follows(statements, &tables);
        }
    }
}

fn a_row_that_leaves_a_filter_or_a_lane_is_deleted(db: Database) {
    let target = db.sibling();
    let table = |name: &str, input: Json| {
        target.stage(
            "sql_destination",
            json!({"name": name, "input": input, "table": name, "create": true, "strategy": "changes"}),
        )
    };
    let stages = json!([
        {"type": "cdc_origin", "connection": db.url, "tables": "t"},
        {"type": "filter", "when": "${record:value('/n') < 100}"},
        {"name": "by", "type": "stream_selector", "lanes": {"small": "${record:value('/n') < 10}"}},
        table("small", json!("by.small")),
        table("large", json!("by.default")),
        table("both_lanes", json!(["by.small", "by.default"])),
        {"input": "by.small", "type": "file_destination", "path": "out/", "format": "jsonl"},
    ]);
    let sandbox = db.sandbox.pipeline(json!({"stages": stages}));
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1, 1), (2, 20), (3, 3), (4, 400)");
    sandbox.run(&[]).succeeds();
    db.execute("UPDATE t SET n = 10 WHERE id = 1; UPDATE t SET n = 2 WHERE id = 2; UPDATE t SET n = 300 WHERE id = 3; UPDATE t SET n = 4 WHERE id = 4");
    sandbox.run(&[]).succeeds();
    let ids = |table: &str| target.rows(&format!("SELECT id FROM {table} ORDER BY 1")).join(" ");
    assert_eq!([ids("small"), ids("large"), ids("both_lanes")], ["2 4", "1", "1 2 4"]);
    assert_eq!(sandbox.records("out").len(), 4);
    drop_slots(&db);
}

fn a_watermark_finds_a_late_stamp_and_deletes(db: Database) {
    let copy = Copy::new(db, WATERMARK);
    let add = |id: u32, time: &str| format!("INSERT INTO t VALUES ({id}, '2024-01-01 {time}')");
    copy.follows(
        &format!(
            "CREATE TABLE t (id integer PRIMARY KEY, {AT}); {}; {}",
            add(1, "08:00:00"),
            add(2, "09:00:00")
        ),
        &["t"],
    );
    copy.follows(&add(3, "08:56:00"), &["t"]);
    copy.source.execute("DELETE FROM t WHERE id = 1");
    copy.run(&[]).succeeds();
    assert_eq!(copy.target.count("t"), 3);
    copy.run(&["--deletes", "1h"]).succeeds();
    assert!(copy.agrees_on("t"));
    copy.source.execute("DELETE FROM t");
    copy.run(&["--deletes", "1h"]).succeeds();
    assert_eq!(copy.target.count("t"), 2);
    copy.run(&["--deletes", "1ms"]).succeeds();
    assert_eq!(copy.target.count("t"), 0);
    copy.source.execute(&add(4, "09:00:00"));
    copy.run(&["--full", "--overlap", "2h"]).succeeds();
    copy.follows(&add(5, "07:30:00"), &["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_column_that_is_computed_from_a_large_value_stays_right() {
    let (db, target) = (Database::postgres(), Database::sqlite());
    let stages = json!([
        {"type": "cdc_origin", "connection": db.url, "tables": "t"},
        {"type": "expression_evaluator", "set": {"total": "${str:length(record:value('/body')) + record:value('/n')}"}},
        target.stage("sql_destination", json!({"create": true, "strategy": "changes"})),
    ]);
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer, body text);
         INSERT INTO t SELECT id, 0, string_agg(md5(g::text), '') FROM generate_series(1, 500) g, generate_series(1, 2) id GROUP BY id",
    );
    db.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    db.execute("UPDATE t SET n = 1; UPDATE t SET id = 3, n = 2 WHERE id = 2").sandbox.run(&[]).succeeds();
    assert_eq!(target.rows("SELECT id, total FROM t ORDER BY 1"), ["1|16001", "3|16002"]);
    drop_slots(&db);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_first_snapshot_removes_other_rows_unless_another_pipeline_has_loaded_them() {
    let (db, target) = (Database::mysql(), Database::sqlite());
    let table = "CREATE TABLE t (id integer PRIMARY KEY)";
    db.execute(table).execute("INSERT INTO t VALUES (1)");
    target.execute(table).execute("INSERT INTO t VALUES (9)");
    let run = |name: &str, source: &Database, origin: Json| {
        let origin = with(&json!({"type": "cdc_origin", "connection": source.url, "tables": "t"}), origin);
        let stages = json!([origin, target.stage("sql_destination", json!({"strategy": "changes"}))]);
        source.sandbox.pipeline(json!({"name": name, "stages": stages})).run(&["--restart"])
    };
    run("first", &db, json!({})).succeeds();
    assert_eq!(target.rows("SELECT id FROM t"), ["1"]);
    let other = db.sibling();
    other.execute(table).execute("INSERT INTO t VALUES (2)");
    run("second", &other, json!({})).fails(&["`first` has loaded", "`truncate_first`"]);
    run("second", &other, json!({"truncate_first": false})).succeeds();
    assert_eq!(target.rows("SELECT id FROM t ORDER BY 1"), ["1", "2"]);
}
