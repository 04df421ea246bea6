//! Values at and beyond the edge of our types, from one table to another.

use crate::harness::{database::Database, *};

on_servers!(
    outliers_are_copied_alone_or_among_ordinary_values,
    outliers_arrive_from_the_log_and_can_be_changed_again,
    a_wide_number_that_would_be_rounded_is_a_bad_record,
);

/// Each column's type, its outlier, and an ordinary value.
fn cases(db: &Database) -> Vec<[&'static str; 3]> {
    let postgres = vec![
        ["timestamptz", "'infinity'", "'2024-01-31 09:05+02'"],
        ["timestamp(0)", "'-infinity'", "'2024-01-31 09:05'"],
        ["date", "'infinity'", "'2024-01-31'"],
        ["time", "'24:00'", "'09:05'"],
        ["numeric(5,2)", "'NaN'", "1.5"],
        ["numeric(78,0)", "-1e60", "7"],
        ["numeric(60,20)", "1e39 + 0.5", "0.25"],
        ["numeric", "'Infinity'", "1.50"],
        ["timestamptz", "'0001-02-29 23:59:59.5+00 BC'", "'0044-03-15 BC'"],
        ["timestamp", "'4713-01-01 BC'", "'0005-02-29 BC'"],
        ["date", "'0001-02-29 BC'", "'0001-01-01'"],
    ];
    let mysql = vec![
        ["date", "'0000-00-00'", "'2024-01-31'"],
        ["date", "'2020-00-15'", "'2024-01-31'"],
        ["datetime(3)", "'2020-05-00 10:00:00.25'", "'2024-01-31 09:05'"],
        ["timestamp NULL", "0", "'2024-01-31 09:05'"],
        ["time", "'100:00:00'", "'09:05'"],
        ["time(1)", "'-01:00:00.5'", "'09:05'"],
        ["decimal(65,10)", "CAST(concat(repeat('9', 50), '.5') AS decimal(65,10))", "1.5"],
    ];
    per_database!(db, Postgres => postgres, MySql => mysql)
}

const OUTLIER: usize = 1;
const ORDINARY: usize = 2;

fn create(db: &Database) {
    let columns: String =
        cases(db).iter().enumerate().map(|(n, case)| format!(", c{n} {}", case[0])).collect();
    db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY{columns})"));
}

fn change(db: &Database, statement: &str) {
    db.execute(&format!("{}{statement}", per_database!(db, Postgres => "", MySql => "SET sql_mode = ''; ")));
}

fn insert(db: &Database, ids: std::ops::Range<usize>, which: usize) {
    let values: String = cases(db).iter().map(|case| format!(", {}", case[which])).collect();
    let rows: Vec<String> = ids.map(|id| format!("({id}{values})")).collect();
    change(db, &format!("INSERT INTO t VALUES {}", rows.join(", ")));
}

fn update(db: &Database, filter: &str, which: usize) {
    let set: Vec<String> =
        cases(db).iter().enumerate().map(|(n, case)| format!("c{n} = {}", case[which])).collect();
    change(db, &format!("UPDATE t SET {} WHERE {filter}", set.join(", ")));
}

#[track_caller]
fn agree(source: &Database, target: &Database) {
    let names: String = (0..cases(source).len()).map(|n| format!(", c{n}")).collect();
    let types = format!(
        "SELECT data_type FROM information_schema.columns WHERE table_name = 't' AND table_schema = {} ORDER BY ordinal_position",
        per_database!(source, Postgres => "'public'", MySql => "database()")
    );
    for query in [format!("SELECT concat_ws('|', id{names}) FROM t ORDER BY id"), types] {
        assert_eq!(target.rows(&query), source.rows(&query));
    }
}

fn outliers_are_copied_alone_or_among_ordinary_values(db: Database) {
    let target = db.sibling();
    let copy =
        |more: &[&str]| db.sandbox.subcommand(&[&["copy", &db.url, &target.url], more].concat()).succeeds();
    create(&db);
    insert(&db, 0..1, OUTLIER);
    copy(&[]);
    agree(&db, &target);

    insert(&db, 1..50, ORDINARY);
    insert(&db, 50..100, OUTLIER);
    copy(&[]);
    agree(&db, &target);
    copy(&["--save", "p.json"]);
    let (from, to) = (format!("FROM={}", db.url), format!("TO={}", target.url));
    db.sandbox.subcommand(&["verify", "p.json", "-p", &from, "-p", &to]).succeeds().says(&["100 equal"]);

    let sqlite = Database::sqlite();
    let path = format!("sqlite:{}", sqlite.sandbox.path("test.db").display());
    db.sandbox.subcommand(&["copy", &db.url, &path]).succeeds();
    assert_eq!(
        sqlite.rows("SELECT c0, c4 FROM t WHERE id = 99"),
        [per_database!(db, Postgres => "infinity|NaN", MySql => "0000-00-00|100:00:00")]
    );
}

fn outliers_arrive_from_the_log_and_can_be_changed_again(db: Database) {
    let target = db.sibling();
    create(&db);
    insert(&db, 0..50, ORDINARY);
    let write = json!({"table": "${record:attribute('table')}", "create": true, "strategy": "changes"});
    let sandbox = db.sandbox.pipeline(json!({"stages": [
        {"type": "cdc_origin", "connection": db.url, "tables": "t"},
        target.stage("sql_destination", write),
    ]}));
    let sync = || {
        sandbox.run(&[]).succeeds();
        agree(&db, &target);
    };
    sync();
    for (filter, which) in [("id = 1", OUTLIER), ("id > 5", OUTLIER), ("id < 20", ORDINARY)] {
        update(&db, filter, which);
        sync();
    }
    insert(&db, 50..52, OUTLIER);
    sync();
    sandbox.subcommand(&["reset", "p.json"]).succeeds();
}

fn a_wide_number_that_would_be_rounded_is_a_bad_record(db: Database) {
    let wide = "9".repeat(45);
    db.execute(&format!(
        "CREATE TABLE s (n decimal(60,2)); INSERT INTO s VALUES ({wide}.25), ({wide}.5); CREATE TABLE t (n decimal(60,1))"
    ));
    let stages =
        json!([db.stage("sql_origin", json!({"table": "s"})), db.stage("sql_destination", json!({}))]);
    let run = db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages})).run(&[]).succeeds();
    assert_eq!(run.report["rejected"], 1);
    assert_eq!(db.rows("SELECT n FROM t"), [format!("{wide}.5")]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_negative_scale_rounds_nothing_and_a_file_has_no_outliers() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (n numeric(5,-2))");
    db.run_csv_load("n\n1200\n1234\n-50\n0\n100.5\n300.00\nNaN\n", &json!({}));
    assert_eq!(db.rows("SELECT n FROM t ORDER BY n"), ["0", "300", "1200"]);
    assert_eq!(db.rejects(), ["3 conversion n", "4 conversion n", "6 conversion n", "8 conversion n"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_watermark_may_stand_before_the_year_one() {
    let db = Database::postgres();
    let target = db.sibling();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, at timestamptz)");
    for row in ["1, '0044-01-01 BC'", "2, '0001-02-29 BC'", "3, '2024-01-01'"] {
        db.execute(&format!("INSERT INTO t VALUES ({row})"));
        db.sandbox.subcommand(&["copy", &db.url, &target.url, "--incremental", "at"]).succeeds();
        assert_eq!(target.rows("SELECT * FROM t ORDER BY id"), db.rows("SELECT * FROM t ORDER BY id"));
    }
}

#[test]
#[ignore = "needs MySQL or MariaDB"]
fn mysql_shapes_are_copied() {
    let db = Database::mysql();
    let target = db.sibling();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, p point, g geometry); INSERT INTO t VALUES (1, point(1, 2), ST_GeomFromText('LINESTRING(0 0,1 1)'))");
    db.sandbox.subcommand(&["copy", &db.url, &target.url]).succeeds();
    assert_eq!(target.rows("SELECT ST_AsText(p), ST_AsText(g) FROM t"), ["POINT(1 2)|LINESTRING(0 0,1 1)"]);
}

#[test]
#[ignore = "needs MySQL or MariaDB"]
fn a_row_beyond_mysqls_largest_packet_is_loaded_in_bulk_or_costs_only_itself() {
    let (source, db) = (Database::sqlite(), Database::mysql());
    let length = db.rows("SELECT @@max_allowed_packet")[0].parse::<usize>().unwrap() + 100;
    source.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, body text); INSERT INTO t VALUES (1, 'a'), (2, '{}')",
        "x".repeat(length)
    ));
    let stages = json!([source.stage("sql_origin", json!({})), db.stage("sql_destination", json!({}))]);
    let sandbox = source.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
    // Bytes go by `INSERT`.
    for (kind, longest) in [("longtext", length), ("longblob", 1)] {
        db.execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id integer PRIMARY KEY, body {kind})"));
        sandbox.run(&[]).succeeds();
        assert_eq!(db.rows("SELECT min(id), max(length(body)) FROM t"), [format!("1|{longest}")]);
    }
    let codes: Vec<Json> = sandbox.records("bad").iter().map(|reject| reject["code"].clone()).collect();
    assert_eq!(codes, ["too_large"]);
}
