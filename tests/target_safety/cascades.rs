//! No delete reaches a table that the run doesn't load.

use super::{copy, drop_slots};
use crate::harness::{
    database::{Database, Kind},
    *,
};

on_every_database!(
    replacing_a_parent_spares_a_child_that_is_not_replaced_too,
    no_strategy_cascades_out_of_the_run,
    a_cascade_is_followed_through_the_tables_that_are_loaded
);
on_servers!(a_snapshot_spares_the_tables_that_are_left_out);

/// A name for a table in another schema, where the database has schemas.
fn elsewhere(db: &Database, table: &str) -> String {
    if db.kind == Kind::Sqlite {
        return table.into();
    }
    let schema = unique_name();
    db.execute(&format!("CREATE SCHEMA {schema}"));
    if db.kind == Kind::MySql {
        db.grant(&format!("GRANT SELECT, REFERENCES ON {schema}.* TO {{user}}"));
    }
    format!("{schema}.{table}")
}

/// The table as a foreign key in another schema must name it.
fn qualified(db: &Database, table: &str) -> String {
    per_database!(db, Sqlite | Postgres => table.to_owned(), MySql => format!("{}.{table}", db.name()))
}

fn no_strategy_cascades_out_of_the_run(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    let parent = qualified(&db, "t");
    for action in ["CASCADE", "SET NULL"] {
        let child = elsewhere(&db, "invoices");
        db.run_csv_load(numbered_csv(1..=40), &json!({"strategy": "upsert"}));
        db.execute(&format!(
            "CREATE TABLE {child} (person integer, FOREIGN KEY (person) REFERENCES {parent} (id) ON DELETE {action});
             INSERT INTO {child} VALUES (2), (NULL)"
        ));
        let changes = json!({"strategy": "changes", "operation": "${record:value('/op')}"});
        for (input, settings, cause) in [
            (numbered_csv(1..=40), json!({"strategy": "replace"}), "cannot be replaced while"),
            (numbered_csv(3..=40), json!({"strategy": "diff", "delete_missing": true}), "soft_delete"),
            ("op,id\ntruncate,\n".into(), changes.clone(), "cannot be replaced while"),
        ] {
            db.prepare_csv_load(input, settings).run(&[]).fails(&[cause, "invoices"]);
            assert_eq!(db.count("t"), 40);
        }
        // A single delete is a bad record, as under RESTRICT. Many keys are looked up in another way than few.
        let by_rule = json!({"strategy": "data_driven", "rules": [{"action": "delete"}]});
        for (input, settings, left) in [
            ("op,id\nd,1\nd,2\n".to_owned(), changes, 39),
            ("id\n3\n2\n".into(), by_rule, 38),
            (numbered_csv([4, 2].into_iter().chain(5..40).chain([4000])), json!({"strategy": "delete"}), 2),
        ] {
            db.run_csv_load(input, &settings);
            assert_eq!(db.rejects(), ["3 foreign_key -"]);
            assert_eq!(db.count("t"), left);
        }
        assert_eq!([db.count(&child), db.count(&format!("{child} WHERE person = 2"))], [2, 1]);
        db.execute(&format!("DELETE FROM {child} WHERE person = 2"));
        db.run_csv_load(numbered_csv(1..=3), &json!({"strategy": "replace"}));
        db.execute(&format!("DROP TABLE {child}"));
    }
}

fn a_cascade_is_followed_through_the_tables_that_are_loaded(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, boss integer, FOREIGN KEY (boss) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE orders (code varchar(9) PRIMARY KEY, person integer, FOREIGN KEY (person) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE refunds (code varchar(9), FOREIGN KEY (code) REFERENCES orders (code) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, NULL), (3, NULL); INSERT INTO t VALUES (2, 1); UPDATE t SET boss = 2 WHERE id = 1;
         INSERT INTO orders VALUES ('a', 2), ('b', 3); INSERT INTO refunds VALUES ('a')",
    );
    let stages = json!([
        {"name": "read", "type": "file_origin", "path": "in.csv"},
        {"name": "route", "type": "stream_selector", "lanes": {"orders": "${false}"}},
        db.stage("sql_destination", json!({"name": "people", "input": "route.default", "strategy": "delete"})),
        db.stage("sql_destination", json!({"name": "orders", "input": "route.orders", "table": "orders", "strategy": "upsert"})),
    ]);
    db.sandbox
        .write("in.csv", "id\n1\n3\n")
        .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
        .run(&[])
        .succeeds();
    assert_eq!(db.rejects(), ["2 foreign_key -"]);
    assert_eq!(db.rows("SELECT code FROM orders"), ["a"]);
    assert_eq!([db.count("t"), db.count("refunds")], [2, 1]);
}

fn a_snapshot_spares_the_tables_that_are_left_out(db: Database) {
    let target = db.sibling();
    for side in [&db, &target] {
        side.execute(
            "CREATE TABLE people (id integer PRIMARY KEY);
             CREATE TABLE orders (id integer PRIMARY KEY, person integer, FOREIGN KEY (person) REFERENCES people (id) ON DELETE CASCADE)",
        );
    }
    db.execute("INSERT INTO people VALUES (1), (2), (3); INSERT INTO orders VALUES (1, 1), (2, 2)");
    copy(&db, &target, &["--changes"]).succeeds();
    // A cascade into a table that the run loads is the source's own, logged or not.
    db.execute("DELETE FROM people WHERE id = 1");
    copy(&db, &target, &["--changes"]).succeeds();
    copy(&db, &target, &["--changes", "--restart", "--full"]).succeeds();
    assert_eq!(target.rows("SELECT id FROM orders"), ["2"]);

    let only_people =
        |flags: &[&str]| copy(&db, &target, &[flags, &["--restart", "--tables", "people"]].concat());
    only_people(&["--changes", "--full"]).succeeds();
    target.execute("INSERT INTO people VALUES (9); INSERT INTO orders VALUES (9, 9)");
    only_people(&["--changes", "--full"]).fails(&["cannot be deleted", "orders"]);
    target.execute("DELETE FROM people WHERE id = 9");
    only_people(&["--rows-only"]).fails(&["cannot be replaced while", "orders"]);
    assert_eq!([target.count("people"), target.count("orders")], [2, 1]);

    // A table that our own cascade has emptied has lost nothing.
    copy(&db, &target, &["--changes", "--restart", "--full"]).succeeds();
    db.execute("DELETE FROM people WHERE id = 2");
    for _ in 0..2 {
        copy(&db, &target, &["--changes"]).succeeds();
    }
    assert_eq!([target.count("people"), target.count("orders")], [1, 0]);
    drop_slots(&db);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn heirs_and_partitions_are_seen() {
    let (db, replace) = (Database::postgres(), json!({"strategy": "replace"}));
    db.execute("CREATE TABLE t (id integer, name text); CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (1, 'a')");
    db.prepare_csv_load(numbered_csv(1..=2), replace.clone()).run(&[]).fails(&["heir inherit from it"]);
    db.execute("ALTER TABLE t ADD PRIMARY KEY (id)");
    db.prepare_csv_load(numbered_csv(2..=3), json!({"strategy": "diff", "delete_missing": true}))
        .run(&[])
        .fails(&["heir"]);
    assert_eq!(db.count("heir"), 1);
    db.execute(
        "DROP TABLE t CASCADE; CREATE TABLE t (id integer PRIMARY KEY, name text) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a');
         CREATE TABLE notes (id integer REFERENCES part ON DELETE CASCADE); INSERT INTO notes VALUES (1)",
    );
    db.prepare_csv_load(numbered_csv(1..=2), replace.clone()).run(&[]).fails(&["notes refer to it"]);
    db.execute("DELETE FROM notes");
    db.run_csv_load(numbered_csv(1..=2), &replace);
}

fn replacing_a_parent_spares_a_child_that_is_not_replaced_too(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY);
         CREATE TABLE orders (id integer PRIMARY KEY, person integer, FOREIGN KEY (person) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1); INSERT INTO orders VALUES (1, 1), (2, 1)",
    );
    db.sandbox.write("people.csv", "id\n1\n").write("orders.csv", "id,person\n3,1\n");
    let run = |strategy: &str| {
        let stages = json!([
            {"name": "people", "type": "file_origin", "path": "people.csv"},
            db.stage("sql_destination", json!({"name": "parent", "strategy": "replace"})),
            {"name": "orders", "type": "file_origin", "path": "orders.csv"},
            db.stage("sql_destination", json!({"name": "child", "table": "orders", "strategy": strategy})),
        ]);
        db.sandbox.pipeline(json!({"stages": stages})).run(&[])
    };
    for strategy in ["insert", "upsert", "diff"] {
        run(strategy).fails(&["cannot be replaced while", "orders in the same run"]);
    }
    assert_eq!(db.count("orders"), 2);
    run("replace").succeeds();
    assert_eq!(db.rows("SELECT id FROM orders"), ["3"]);
}
