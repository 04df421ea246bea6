//! How the strategies match keys and keep values.

use crate::{
    harness::{
        database::{Database, Kind},
        *,
    },
    strategies::{ALL, by_rules, changes, diff},
};

on_every_database!(
    key_case_overrides_the_collation,
    a_null_key_is_an_error_under_every_strategy,
    many_values_are_split_over_statements,
    a_word_is_no_whole_number,
    hard_values_survive_every_strategy,
);

fn key_case_overrides_the_collation(db: Database) {
    let create = json!({"strategy": "diff", "create": true, "key": "k", "delete_missing": true});
    db.run_csv_load("k,n\nÉté,1\nab,1\nAB,1\n", &create);
    let figures = db.run_csv_load(
        "k,n\nÉTÉ,2\nnew,3\nNEW,4\nAB,5\nAb,6\n",
        &with(&create, json!({"key_case": "insensitive"})),
    );
    assert_eq!(figures["matched a key spelt another way"], 2);
    assert_eq!(
        (db.rows("SELECT * FROM t ORDER BY n").join(" "), db.rejects()),
        ("ab|1 Été|2 new|4 AB|5".into(), vec!["6 ambiguous_key -".into()])
    );

    db.execute(&format!("DROP TABLE t; CREATE TABLE t (k {} PRIMARY KEY, n integer)", db.caseless_text()));
    db.execute("CREATE TABLE u (k char(5) PRIMARY KEY); INSERT INTO u VALUES ('AB')");
    assert_eq!(
        db.run_csv_load("k\nab\n", &json!({"table": "u", "strategy": "upsert", "key_case": "insensitive"}))["updated"],
        1
    );
    let rows = |prefix: &str, n: usize| {
        format!("k,n\n{}", (0..30).map(|id| format!("{prefix}{id},{n}\n")).collect::<String>())
    };
    db.run_csv_load(rows("a", 1), &json!({}));
    let sensitive = |strategy: &str| json!({"strategy": strategy, "key_case": "sensitive"});
    assert_eq!(db.run_csv_load(rows("A", 2), &sensitive("update"))["no row to update"], 30);
    assert_eq!((db.run_csv_load(rows("A", 2), &sensitive("upsert")), db.rejects().len()), (json!({}), 30));
    assert_eq!(db.run_csv_load(rows("a", 2), &sensitive("upsert")), json!({"updated": 30}));
    assert_eq!(db.run_csv_load(rows("A", 2), &diff())["skipped"], 30);
    assert_eq!(
        db.run_csv_load(rows("a", 2), &with(&sensitive("diff"), json!({"delete_missing": true}))),
        json!({"skipped": 30})
    );
    assert_eq!(db.rows("SELECT count(*), min(n) FROM t"), ["30|2"]);
}

fn a_null_key_is_an_error_under_every_strategy(db: Database) {
    db.execute("CREATE TABLE t (a integer, b integer, op text, UNIQUE (a, b))");
    let plain = ["upsert", "update", "insert_missing", "delete", "cdc_hash", "diff"]
        .map(|strategy| json!({"strategy": strategy}));
    for settings in plain.into_iter().chain([changes(), by_rules(), json!({"strategy": "scd", "roles": {}})])
    {
        db.run_csv_load("a,b,op\n4,,I\n", &with(&settings, json!({"key": ["a", "b"]})));
        assert_eq!((db.count("t"), db.rejects()), (0, vec!["2 null_key b".into()]), "{settings}");
    }
}

fn many_values_are_split_over_statements(db: Database) {
    // Bytes keep MySQL from its bulk path.
    let blob = per_database!(db, Sqlite | MySql => "blob", Postgres => "bytea");
    db.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, a {blob}, b text, c text, d text, e text, f text, g text)"
    ));
    let rows: String = (0..9000).map(|id| format!("{id},a,b,c,d,e,f,g\n")).collect();
    for action in ["inserted", "updated"] {
        assert_eq!(
            db.run_csv_load(format!("id,a,b,c,d,e,f,g\n{rows}"), &json!({"strategy": "upsert"})),
            json!({action: 9000})
        );
    }
}

fn a_word_is_no_whole_number(db: Database) {
    db.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, n {})",
        per_database!(db, Sqlite => "integer", Postgres => "smallint", MySql => "tinyint")
    ));
    db.run_csv_load("id,n\ny,7\n2,no\n", &json!({"strategy": "upsert"}));
    assert_eq!(db.rejects(), ["2 conversion id", "3 conversion n"]);
}

/// Each value goes in by one strategy's insert, is changed and changed back by its update, and is read out.
fn hard_values_survive_every_strategy(db: Database) {
    let (wide, unsigned) = per_database!(
        db,
        Sqlite => ("text", "decimal_text(20,0)"),
        Postgres => ("numeric(40,20)", "numeric(20,0)"),
        MySql => ("decimal(40,20)", "bigint unsigned"),
    );
    let at = per_database!(db, Sqlite => "datetime", Postgres => "timestamp", MySql => "datetime(6)");
    let small = per_database!(db, Sqlite | MySql => "tinyint(1)", Postgres => "smallint");
    let columns = format!(
        "id integer PRIMARY KEY, scaled decimal(12,6), wide {wide}, day date NOT NULL, small {small}, big {unsigned}, at {at}"
    );
    let header = "id,scaled,wide,day,small,big,at\n";
    let row = |id: usize| {
        format!(
            "{id},0.000731,123456789012345678.00000000000000000001,0007-03-02,{},18446744073709551614,2024-03-31 02:30:00\n",
            ["0", "1", "5", "-3", ""][id % 5]
        )
    };
    let (good, other) = (
        (0..20).map(row).collect::<String>(),
        (0..20).map(|id| format!("{id},5,1,2020-05-01,,1,\n")).collect::<String>(),
    );
    let bad = "20,,,0000-00-00,,,\n21,,,2020-00-15,,,\n22,,12345678901234567890.00000000000000000001,2020-05-01,,,\n";
    let read = json!([db.stage("sql_origin", json!({"query": "SELECT * FROM t WHERE id < 20 ORDER BY id"})), {"type": "file_destination", "path": "out.csv"}]);
    for strategy in ["upsert", "cdc_hash", "diff", "scd"] {
        let settings = with(
            &json!({"strategy": strategy, "key": "id"}),
            if strategy == "scd" { json!({"roles": {}}) } else { json!({}) },
        );
        db.execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"));
        db.run_csv_load(format!("{header}{other}"), &settings);
        assert_eq!(db.run_csv_load(format!("{header}{good}{bad}"), &settings)["updated"], 20);
        let rejected = per_database!(db, Sqlite => 2, Postgres | MySql => 3);
        assert_eq!(
            db.rejects(),
            ["22 conversion day", "23 conversion day", "24 conversion wide"][..rejected]
        );
        let sandbox = db.sandbox.pipeline(json!({"stages": read}));
        sandbox.run_command(sandbox.command(&["run", "p.json"]).env("TZ", "Asia/Tokyo")).succeeds();
        assert_eq!(db.sandbox.read("out.csv"), format!("{header}{good}"), "{strategy}");
    }
}

#[test]
fn a_time_is_one_key_in_sqlite_however_it_is_spelt() {
    let (db, upsert) = (Database::sqlite(), json!({"strategy": "upsert"}));
    db.execute("CREATE TABLE t (k timestamptz PRIMARY KEY, n integer)");
    for input in ["k,n\n2024-01-01T12:00:00+02:00,1\n", "k,n\n2024-01-01T10:00:00Z,2\n"] {
        db.run_csv_load(input, &upsert);
    }
    assert_eq!(db.rows(ALL), ["2024-01-01 10:00:00+00:00|2"]);
    db.execute("UPDATE t SET k = '2024-01-01T10:00:00Z'")
        .sandbox
        .run(&[])
        .fails(&["a spelling that no record would match"]);
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn an_instant_is_the_same_whatever_zone_the_server_prefers() {
    for db in [Database::postgres(), Database::mysql()] {
        if db.kind == Kind::Postgres {
            db.execute(&format!("ALTER DATABASE {} SET timezone = 'America/Chicago'", db.name()));
        }
        db.execute(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, wall {}, instant {})",
            per_database!(db, Postgres => "timestamp", MySql => "datetime"),
            per_database!(db, Postgres => "timestamptz", MySql => "timestamp NULL")
        ));
        let sandbox = db.prepare_csv_load(
            "id,wall,instant\n1,2024-07-01 09:00:00,2024-01-10 12:00:00+02:00\n",
            json!({"strategy": "diff"}),
        );
        sandbox.run_command(sandbox.command(&["run", "p.json"]).env("TZ", "Asia/Tokyo")).succeeds();
        let in_utc = per_database!(db, Postgres => "AT TIME ZONE 'UTC'", MySql => "");
        assert_eq!(
            db.rows(&format!("SELECT wall, instant {in_utc} FROM t")),
            ["2024-07-01 09:00:00|2024-01-10 10:00:00"]
        );
    }
}
