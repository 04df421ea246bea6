//! `sql_origin`, on every database.

use crate::harness::{database::Database, *};

fn reading(db: &Database, settings: Json) -> &Sandbox {
    let stages =
        json!([db.stage("sql_origin", settings), {"type": "file_destination", "path": "out/all.jsonl"}]);
    db.sandbox.pipeline(json!({"parameters": {"NAME": "", "TABLE": "t"}, "stages": stages}))
}

on_every_database!(
    a_table_is_read_with_its_types_and_tags,
    a_querys_values_are_bound_never_pasted,
    a_table_can_be_copied_within_its_database
);

fn a_table_is_read_with_its_types_and_tags(db: Database) {
    db.execute("CREATE TABLE t (id integer, price decimal(12,6), day date, ssn text)");
    db.execute("INSERT INTO t VALUES (1, 5, '2024-01-31', 'a'), (2, 0.000731, NULL, '')");
    reading(&db, json!({})).run(&["--batch-rows", "1"]).succeeds();
    let expected = r#"[{"id": 1, "price": 5.000000, "day": "2024-01-31", "ssn": "a"}, {"id": 2, "price": 0.000731, "day": null, "ssn": ""}]"#;
    assert_eq!(Json::from(db.sandbox.records("out")), exact(expected));
    reading(&db, json!({"sensitive": ["t.ssn"]})).run(&[]).fails(&["unmasked in DEV: `ssn`"]);
    reading(&db, json!({"sensitive": ["other.ssn"]})).run(&[]).fails(&["no such field"]);
    reading(&db, json!({"table": "gone"})).run(&[]).fails(&["there is no table gone"]);
}

fn a_querys_values_are_bound_never_pasted(db: Database) {
    db.execute("CREATE TABLE t (name text); INSERT INTO t VALUES ('O''Neil'), ('it''s O''Neil'), ('other')");
    let query = "SELECT name FROM ${TABLE} -- isn't ${NAME}\nWHERE name = '${NAME}' OR name = 'it''s ${NAME}' ORDER BY length(name);";
    let sandbox = reading(&db, json!({"query": query}));
    sandbox.run(&["-p", "NAME=O'Neil"]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"name": "O'Neil"}), json!({"name": "it's O'Neil"})]);
    assert_eq!(sandbox.run(&["-p", "NAME=' OR ''='"]).succeeds().report["read"], 0);
    // The value is bound, and no database accepts a placeholder as the name of a table.
    sandbox.run(&["-p", "TABLE=t; DROP TABLE t"]).fails(&["stage `sql_origin`", "syntax"]);
    assert_eq!(db.count("t"), 3);
}

fn a_table_can_be_copied_within_its_database(db: Database) {
    db.prepare_csv_load(numbered_csv(1..=500), json!({"create": true})).run(&[]).succeeds();
    let stages = json!([
        db.stage("sql_origin", json!({})),
        db.stage("sql_destination", json!({"table": "u", "create": true}))
    ]);
    db.sandbox.pipeline(json!({"stages": stages})).run(&["--commit-rows", "10"]).succeeds();
    assert_eq!(db.rows("SELECT * FROM u ORDER BY id"), db.rows("SELECT * FROM t ORDER BY id"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_values_that_we_have_no_type_for_come_as_exact_text() {
    let db = Database::postgres();
    let wide = "12345678901234567890.00000000000000000001";
    let query = format!(
        "SELECT {wide} AS wide, 'NaN'::numeric AS nan, -120000::numeric AS round, 'infinity'::date AS never, 0.1::real AS single, ARRAY[1, 2] AS list, '1 day'::interval AS span"
    );
    reading(&db, json!({"query": query})).run(&[]).succeeds();
    assert_eq!(
        db.sandbox.records("out"),
        [
            json!({"wide": wide, "nan": "NaN", "round": -120000, "never": "infinity", "single": 0.1, "list": [1, 2], "span": "1 day"})
        ]
    );
}

#[test]
#[ignore = "needs MySQL or MariaDB"]
fn mysql_values_keep_their_range_and_their_zone() {
    let db = Database::mysql();
    db.execute("CREATE TABLE t (tiny tinyint(1), huge bigint unsigned, zero date, at timestamp NULL, span time, bits bit(4))");
    db.execute("SET time_zone = '+02:00'; INSERT INTO t VALUES (5, 18446744073709551614, '0000-00-00', '2024-01-10 12:00', '100:00:01', 9)");
    reading(&db, json!({})).run(&[]).succeeds();
    let expected = r#"{"tiny": 5, "huge": 18446744073709551614, "zero": "0000-00-00", "at": "2024-01-10 10:00:00+00:00", "span": "100:00:01", "bits": 9}"#;
    assert_eq!(db.sandbox.records("out"), [exact(expected)]);
}
