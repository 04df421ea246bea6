//! `sql_destination`, on every database.

use crate::harness::{
    database::{Database, Kind},
    *,
};

on_every_database!(
    null_empty_and_awkward_text_survive_every_path,
    the_last_record_of_a_key_wins_at_any_batch_size,
    update_skips_and_counts_records_with_no_row,
    an_absent_field_leaves_its_column_alone,
    a_refused_row_costs_only_itself,
    refusals_in_any_slice_of_a_large_commit_cost_only_themselves,
    a_refused_row_stops_a_run_that_has_no_error_output,
    values_fit_their_columns_exactly_or_are_rejected,
    a_field_with_no_column_is_an_error_before_any_write,
    a_misspelt_table_is_told_its_nearest_name,
    a_key_that_is_not_unique_in_the_table_is_refused,
    another_unique_index_is_never_matched_on,
    keys_compare_as_the_column_does,
    names_are_quoted_and_collisions_refused,
    a_nul_character_costs_at_most_its_row,
    create_makes_typed_columns_and_the_key,
    destinations_on_one_connection_share_a_transaction,
);

fn null_empty_and_awkward_text_survive_every_path(db: Database) {
    let rows: String = (0..20)
        .map(|n| {
            format!(
                "{},\n{},\"\"\n{},NULL\n{},\"\\N\t\"\"Ω雪😀\\\r\n'\"\n",
                4 * n,
                4 * n + 1,
                4 * n + 2,
                4 * n + 3
            )
        })
        .collect();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, t text)");
    for (strategy, commit_rows) in [("insert", "1000"), ("insert", "9"), ("upsert", "1000"), ("upsert", "9")]
    {
        db.execute("DELETE FROM t")
            .prepare_csv_load(format!("id,t\n{rows}"), json!({"strategy": strategy}))
            .run(&["--commit-rows", commit_rows])
            .succeeds();
        let found = db.rows("SELECT coalesce(t, 'none'), count(*) FROM t GROUP BY id % 4, t ORDER BY id % 4");
        assert_eq!(found, ["none|20", "|20", "NULL|20", "\\N\t\"Ω雪😀\\\r\n'|20"]);
    }
}

fn the_last_record_of_a_key_wins_at_any_batch_size(db: Database) {
    db.execute("CREATE TABLE t (id integer, part varchar(5), name text, PRIMARY KEY (id, part))");
    for commit_rows in ["1", "2", "100"] {
        db.execute("DELETE FROM t").execute("INSERT INTO t VALUES (8, 'x', 'old')");
        let sandbox = db.prepare_csv_load(
            "id,part,name\n7,x,a\n8,x,c\n07,x,b\n7,y,d\n8,x,e\n",
            json!({"strategy": "upsert"}),
        );
        assert_eq!(
            sandbox.run(&["--commit-rows", commit_rows]).succeeds().stage("sql_destination")["details"],
            json!({"inserted": 2, "updated": 3})
        );
        assert_eq!(db.rows("SELECT * FROM t ORDER BY id, part"), ["7|x|b", "7|y|d", "8|x|e"]);
    }
}

fn update_skips_and_counts_records_with_no_row(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text, kept text NOT NULL); INSERT INTO t VALUES (1, 'old', 'k'), (3, 'same', 'k')");
    let run = db
        .prepare_csv_load("id,name\n1,new\n2,none\n2,none\n3,same\n,no key\n", json!({"strategy": "update"}))
        .run(&[])
        .succeeds();
    assert_eq!(
        run.stage("sql_destination")["details"],
        json!({"updated": 2, "skipped": 2, "no row to update": 2})
    );
    assert_eq!(
        (db.rows("SELECT * FROM t ORDER BY id"), db.rejects()),
        (vec!["1|new|k".into(), "3|same|k".into()], vec!["6 null_key id".into()])
    );
}

fn an_absent_field_leaves_its_column_alone(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, note varchar(9) DEFAULT 'default'); INSERT INTO t VALUES (1, 'old'), (2, 'old')");
    let script = json!({"type": "script", "source": "if record.note == \"-\" { record.remove(\"note\"); }"});
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, script, db.stage("sql_destination", json!({"strategy": "upsert"}))]);
    db.sandbox
        .write("in.csv", "id,note\n1,-\n2,\n3,-\n4,first\n4,-\n")
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .succeeds();
    assert_eq!(db.rows("SELECT * FROM t ORDER BY id"), ["1|old", "2|NULL", "3|default", "4|first"]);
}

fn a_refused_row_costs_only_itself(db: Database) {
    db.execute("CREATE TABLE parent (id integer PRIMARY KEY); INSERT INTO parent VALUES (1)");
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name varchar(9) NOT NULL, parent integer, FOREIGN KEY (parent) REFERENCES parent (id))");
    let row = |line: usize| match line {
        50 => "7,twice,1\n".to_owned(),
        120 => "120,,1\n".to_owned(),
        121 => "121,orphan,9\n".to_owned(),
        _ => format!("{line},fine,1\n"),
    };
    db.prepare_csv_load(format!("id,name,parent\n{}", (2..=200).map(row).collect::<String>()), json!({}))
        .run(&[])
        .succeeds();
    assert_eq!(db.rejects(), ["50 duplicate_key -", "120 not_null name", "121 foreign_key -"]);
    assert_eq!(db.rows("SELECT count(*), min(name), max(name) FROM t"), ["196|fine|fine"]);
}

fn refusals_in_any_slice_of_a_large_commit_cost_only_themselves(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, body text); INSERT INTO t VALUES (0, 'old')");
    let body = "x".repeat(20_000);
    let row = |line: usize| match line {
        100 | 500 | 701 => format!("2,{body}\n"),
        _ => format!("{line},{body}\n"),
    };
    let input = format!("id,body\n{}", (2..=701).map(row).collect::<String>());
    db.prepare_csv_load(&input, json!({"strategy": "replace"})).run(&[]).succeeds();
    assert_eq!(db.rejects(), ["100 duplicate_key -", "500 duplicate_key -", "701 duplicate_key -"]);
    let totals = "SELECT count(*), sum(id), min(length(body)) FROM t";
    assert_eq!(db.rows(totals), ["697|244749|20000"]);

    // The run stops while a later slice is being cut.
    db.prepare_csv_load(input, json!({"strategy": "replace", "on_error": "stop"}))
        .run(&[])
        .fails(&["line 100"]);
    assert_eq!(db.rows(totals), ["697|244749|20000"]);
}

fn a_refused_row_stops_a_run_that_has_no_error_output(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    let sandbox = db.prepare_csv_load(numbered_csv([1, 2, 1]), json!({"on_error": "stop"}));
    sandbox.run(&[]).fails(&["in.csv, line 4", "already has a row"]);
    assert_eq!(db.count("t"), 0);
    sandbox.write("in.csv", numbered_csv(1..=3)).run(&[]).succeeds();
    assert_eq!(db.count("t"), 3);
}

fn values_fit_their_columns_exactly_or_are_rejected(db: Database) {
    let moment = per_database!(db, Sqlite | MySql => "datetime", Postgres => "timestamp(0)");
    db.execute(&format!(
        "CREATE TABLE t (n smallint, price decimal(6,2), code varchar(3), at {moment}, flag boolean)"
    ));
    let input = "n,price,code,at,flag\n-7,0.25,été,2024-01-31T10:05:00+01:00,yes\n1.5,,,,\n,1.005,,,\n,10000,,,\n,,,2023-02-30,\n,,,,maybe\n40000,,,,\n,,abc ,,\n,,,2024-01-01 00:00:00.5,\n";
    db.prepare_csv_load(input, json!({})).run(&[]).succeeds();
    assert_eq!(db.rows("SELECT n, price, code, at FROM t WHERE flag"), ["-7|0.25|été|2024-01-31 09:05:00"]);
    let rejected = [
        "3 conversion n",
        "4 conversion price",
        "5 conversion price",
        "6 conversion at",
        "7 conversion flag",
        "8 conversion n",
        "9 conversion code",
        "10 conversion at",
    ];
    // SQLite stores the last three as they are.
    assert_eq!(db.rejects(), rejected[..per_database!(db, Sqlite => 5, Postgres | MySql => 8)]);
}

fn a_field_with_no_column_is_an_error_before_any_write(db: Database) {
    db.prepare_csv_load("id,nmae\n1,a\n", json!({})).run(&[]).fails(&["there is no table t", "\"create\""]);
    db.execute("CREATE TABLE t (id integer, name text)")
        .sandbox
        .run(&[])
        .fails(&["no column for the field `nmae`; did you mean `name`"]);
    assert_eq!(db.count("t"), 0);
}

fn a_misspelt_table_is_told_its_nearest_name(db: Database) {
    db.execute("CREATE TABLE clients (id integer)");
    let hint = ["there is no table cleints; did you mean `clients`?"];
    db.prepare_csv_load("id\n1\n", json!({"table": "cleints"})).run(&[]).fails(&hint);
    db.sandbox.subcommand(&["copy", db.connection(), "sqlite:copy.db", "--tables", "cleints"]).fails(&hint);
}

fn a_key_that_is_not_unique_in_the_table_is_refused(db: Database) {
    db.execute("CREATE TABLE t (id integer, region varchar(2), UNIQUE (id, region))");
    db.prepare_csv_load("id,region\n1,EU\n", json!({"strategy": "upsert", "key": ["id"]}))
        .run(&[])
        .fails(&["the key is (id)", "unique only on (id, region)"]);
    db.prepare_csv_load("id,region\n1,EU\n", json!({"strategy": "upsert"}))
        .run(&[])
        .fails(&["no `key` is given"]);
    db.prepare_csv_load("id,region\n1,EU\n1,EU\n", json!({"strategy": "upsert", "key": ["REGION", "id"]}))
        .run(&[])
        .succeeds();
    assert_eq!(db.count("t"), 1);
}

fn another_unique_index_is_never_matched_on(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, email varchar(9) UNIQUE, name text); INSERT INTO t VALUES (1, 'a', 'first')");
    db.prepare_csv_load("id,email,name\n2,a,second\n", json!({"strategy": "upsert"})).run(&[]).succeeds();
    assert_eq!(
        (db.rows("SELECT * FROM t"), db.rejects()),
        (vec!["1|a|first".into()], vec!["2 duplicate_key -".into()])
    );
}

fn keys_compare_as_the_column_does(db: Database) {
    db.execute(&format!("CREATE TABLE t (k {} PRIMARY KEY, n integer)", db.caseless_text()));
    db.execute("INSERT INTO t VALUES ('old', 0)")
        .prepare_csv_load("k,n\nOLD,1\nOld,2\nnew,3\nNEW,4\n", json!({"strategy": "upsert"}))
        .run(&[])
        .succeeds()
        .says(&["3 records matched rows", "whose keys differ in case"]);
    assert_eq!(db.rows("SELECT * FROM t ORDER BY n"), ["old|2", "new|4"]);
}

fn names_are_quoted_and_collisions_refused(db: Database) {
    let settings =
        json!({"table": "Odd ?; \"table`", "create": true, "key": ["unit price"], "strategy": "upsert"});
    for _ in 0..2 {
        db.prepare_csv_load("Order,unit price,\"a\"\"b\",c`d?\nx,y,z,w\n", settings.clone())
            .run(&[])
            .succeeds();
        assert_eq!(
            db.rows(r#"SELECT "Order", "unit price", "a""b", "c`d?" FROM "Odd ?; ""table`""#),
            ["x|y|z|w"]
        );
    }
    db.prepare_csv_load("Order,order,unit price\nx,y,z\n", settings)
        .run(&[])
        .fails(&["`Order` and `order` would both go to"]);

    let twins = db.prepare_csv_load("Order,order\nx,y\n", json!({"create": true})).run(&[]);
    match db.kind {
        Kind::Postgres => {
            assert_eq!((twins.succeeds().status, db.rows("SELECT * FROM t")), (Some(0), vec!["x|y".into()]))
        }
        _ => drop(twins.fails(&["would be one column"])),
    }
    if db.kind != Kind::Sqlite {
        db.prepare_csv_load(format!("{}\nx\n", "x".repeat(65)), json!({"table": "u", "create": true}))
            .run(&[])
            .fails(&["too long"]);
    }
}

fn a_nul_character_costs_at_most_its_row(db: Database) {
    db.prepare_csv_load("id,t\n1,a\n2,a\0b\n3,c\n", json!({"create": true})).run(&[]).succeeds();
    assert_eq!(db.rejects(), per_database!(db, Sqlite | MySql => vec![], Postgres => vec!["3 conversion t"]));
    assert_eq!(
        db.rows("SELECT t FROM t ORDER BY id"),
        per_database!(db, Sqlite | MySql => vec!["a", "a\0b", "c"], Postgres => vec!["a", "c"])
    );
}

fn create_makes_typed_columns_and_the_key(db: Database) {
    let fields = json!({
        "n": "integer", "big": "long", "real": "double", "price": "decimal(6,2)", "wide": "decimal(38,20)", "flag": "boolean",
        "day": "date", "clock": "time", "at": "datetime", "instant": "zoned_datetime", "raw": "bytes",
    });
    let stages = json!([
        {"type": "file_origin", "path": "in.csv"},
        {"type": "type_converter", "fields": fields},
        db.stage("sql_destination", json!({"create": true, "key": ["k"], "strategy": "upsert"})),
    ]);
    let header = "k,n,big,real,price,wide,flag,day,clock,at,instant,raw\n";
    let sandbox = db.sandbox.write("in.csv", header).pipeline(json!({"stages": stages}));
    sandbox.run(&[]).succeeds();
    assert_eq!(db.rows("SELECT count(*) FROM t"), ["0"]);

    let low = "-2147483648,-9223372036854775808,-1.5e-300,-9999.99,-0.00000000000000000001";
    let high = "2147483647,9223372036854775807,0.1,0.00,123456789012345678.00000000000000000001";
    let times = [
        "0007-03-02,00:00:00,1000-01-01 00:00:00.000001,1969-12-31 23:59:59+00:00",
        "9999-12-31,23:59:59.999999,2024-03-31 02:30:00,9999-12-31 23:59:59+00:00",
    ];
    let rows = |flags: [&str; 2], raw: &str| {
        format!(
            "{header}a,{low},{},{},{raw}\nA,{high},{},{},\na ,,,,,,,,,,,\n",
            flags[0], times[0], flags[1], times[1]
        )
    };
    sandbox.write("in.csv", rows(["false", "true"], "hi")).run(&[]).succeeds();

    let query = "SELECT * FROM t ORDER BY CASE WHEN n IS NULL THEN 1 ELSE 0 END, n";
    let stages = json!([db.stage("sql_origin", json!({"query": query})), {"type": "file_destination", "path": "out.csv"}]);
    sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    // MySQL has neither a boolean nor an instant that reaches past 2038.
    let expected = per_database!(
        db,
        Sqlite | Postgres => rows(["false", "true"], "aGk="),
        MySql => rows(["0", "1"], "aGk=").replace("+00:00", ""),
    );
    assert_eq!(sandbox.read("out.csv"), expected);
}

fn destinations_on_one_connection_share_a_transaction(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer, name text); CREATE TABLE u (id integer CHECK (id < 2), name text)",
    );
    let second = db.stage("sql_destination", json!({"name": "second", "input": "file_origin", "table": "u"}));
    let stages =
        json!([{"type": "file_origin", "path": "in.csv"}, db.stage("sql_destination", json!({})), second]);
    db.sandbox
        .write("in.csv", numbered_csv(1..=2))
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .fails(&["stage `second`", "check constraint"]);
    assert_eq!((db.count("t"), db.count("u")), (0, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_copies_text_of_any_length_and_times_of_any_age_exactly() {
    let source = Database::postgres();
    let target = source.sibling();
    source.execute(
        "CREATE TABLE t (id bigint PRIMARY KEY, body text, doc jsonb, at timestamp, zoned timestamptz, day date);
         INSERT INTO t SELECT n - 700, CASE WHEN n % 7 > 0 THEN left(repeat(md5(n::text) || 'é', 3), n % 71) END,
             to_jsonb(n), at, at AT TIME ZONE 'UTC', at
         FROM generate_series(0, 1400) n, LATERAL (SELECT (ARRAY[
             '4713-01-01 BC', '0001-12-31 23:59:59.999999 BC', '1969-12-31 23:59:59.5', '1999-12-31 23:59:59.999999',
             '2000-01-01', '9999-12-31 23:59:59.999999', NULL]::timestamp[])[n % 8]) one (at)",
    );
    source.sandbox.subcommand(&["copy", source.connection(), target.connection()]).succeeds();
    let all = "SELECT t::text FROM t ORDER BY id";
    assert_eq!(target.rows(all), source.rows(all));
    assert_eq!(target.count("t"), 1401);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_types_without_an_encoder_go_as_text() {
    let db = Database::postgres();
    db.execute("CREATE SCHEMA s; CREATE TYPE size AS ENUM ('s', 'm'); CREATE TABLE s.t (id uuid PRIMARY KEY, size size, tags int[], doc jsonb, raw bytea)");
    let id = "00000000-0000-0000-0000-00000000000";
    let input = format!("id,size,tags,doc,raw\n{id}1,m,\"{{1,2}}\",[1],\\x\n{id}2,xl,,,\nnone,s,,,\n");
    db.prepare_csv_load(input, json!({"table": "S.T", "strategy": "upsert"})).run(&[]).succeeds();
    assert_eq!(
        (db.rows("SELECT * FROM s.t"), db.rejects().len()),
        (vec![format!("{id}1|m|{{1,2}}|[1]|\\x5c78")], 2)
    );
}

#[test]
#[ignore = "needs MySQL or MariaDB"]
fn mysql_never_keeps_what_it_only_warned_about_with_or_without_local_infile() {
    let db = Database::mysql();
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, size enum('s', 'm'), note tinytext CHARACTER SET latin1)",
    );
    let row = |id: usize| match id {
        20 => "20,xl,a\n".to_owned(),
        40 => "40,s,雪\n".to_owned(),
        60 => format!("60,s,{}\n", "a".repeat(300)),
        80 => "80,2,a\n".to_owned(),
        _ => format!("{id},m,é\n"),
    };
    let sandbox =
        db.prepare_csv_load(format!("id,size,note\n{}", (2..=100).map(row).collect::<String>()), json!({}));
    for setting in ["OFF", "ON"] {
        db.execute(&format!("DELETE FROM t; SET GLOBAL local_infile = {setting}"));
        _ = std::fs::remove_dir_all(sandbox.path("bad"));
        sandbox.run(&[]).succeeds();
        assert_eq!(
            db.rejects(),
            ["20 refused size", "40 refused note", "60 refused note", "80 conversion size"]
        );
        assert_eq!(db.rows("SELECT count(*), min(size), max(note) FROM t"), ["95|m|é"]);
    }
}

#[test]
#[ignore = "needs MySQL or MariaDB"]
fn a_table_without_transactions_needs_the_ledger_turned_off() {
    let db = Database::mysql();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text) ENGINE = MyISAM");
    db.prepare_csv_load(numbered_csv([1, 2, 1, 3]), json!({}))
        .run(&[])
        .fails(&["no transactions", "\"ledger\": false"]);
    db.prepare_csv_load(numbered_csv([1, 2, 1, 3]), json!({"ledger": false})).run(&[]).succeeds();
    assert_eq!((db.count("t"), db.rejects().len(), db.rows("SHOW TABLES")), (3, 1, vec!["t".into()]));
}
