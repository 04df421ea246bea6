//! A copy between two kinds of database brings what translates, and lists the rest.

use crate::harness::{
    clinic::{self, PATIENTS, TABLES, copy},
    database::{Database, Kind},
};

on_servers!(keys_defaults_and_numbering_reach_the_other_kinds);

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn sqlites_keys_defaults_and_numbering_reach_the_servers() {
    keys_defaults_and_numbering_reach_the_other_kinds(Database::sqlite());
}

fn keys_defaults_and_numbering_reach_the_other_kinds(db: Database) {
    clinic::make(&db);
    let others = [Database::sqlite(), Database::postgres(), Database::mysql()];
    for target in others.iter().filter(|target| target.kind != db.kind) {
        for _ in 0..2 {
            copy(&db, target, &[]).succeeds().says(&[
                "left out",
                "regulars",
                "record_patient",
                "the expression of patients.shown",
            ]);
        }
        assert_eq!(TABLES.map(|table| target.count(table)), TABLES.map(|table| db.count(table)));
        db.sandbox.subcommand(&["verify", &db.url, &target.url]).succeeds();
        target.execute(
            "INSERT INTO patients (vorname, nachname, email) VALUES ('A', 'B', 'new@clinic.example')",
        );
        let newest = "SELECT id, tier, touched FROM patients WHERE vorname = 'A' AND is_active = '1' AND created_at > '2025-01-01'";
        assert_eq!(target.rows(newest), [format!("{}|basic|0", PATIENTS + 1)]);
        let refused = [
            "UPDATE patients SET email = 'q1@real.example' WHERE id = 2",
            "UPDATE attributes SET patient = 999 WHERE patient = 1",
            "UPDATE teams SET leader = 999",
        ];
        refused.iter().for_each(|sql| assert!(target.try_rows(sql).is_err(), "{:?}: {sql}", target.kind));
        // The test's MySQL session is not strict, and SQLite has no enum.
        if target.kind != Kind::MySql && db.kind != Kind::Sqlite {
            assert!(target.try_rows("UPDATE patients SET tier = 'gold'").is_err());
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn mysqls_own_types_have_rules_that_can_be_overridden() {
    let db = Database::mysql();
    db.execute(
        "CREATE TABLE t (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, uuid binary(16), seen datetime NOT NULL, flag tinyint(1));
         INSERT INTO t VALUES (12, x'00112233445566778899aabbccddeeff', '0000-00-00', 1), (9, NULL, '2024-01-01', 0)",
    );
    let (row, target) =
        ("SELECT uuid, seen, flag FROM t WHERE id = (SELECT max(id) FROM t)", Database::postgres());
    copy(&db, &target, &[]).succeeds().says(&["zero dates replaced: 1", "NOT NULL of t.seen"]);
    assert_eq!(target.rows(row), ["00112233-4455-6677-8899-aabbccddeeff|NULL|1"]);
    assert_eq!(target.rows("INSERT INTO t (seen) VALUES (now()) RETURNING id"), ["13"]);

    let overrides = ["--zero-dates", "1970-01-01", "--type", "tinyint(1)=boolean", "--type", "t.uuid=bytea"];
    copy(&db, &target, &overrides).succeeds();
    assert_eq!(target.rows(row), [r"\x00112233445566778899aabbccddeeff|1970-01-01 00:00:00|t"]);
    copy(&db, &target, &["--type", "t.nothing=text"]).fails(&["`t.nothing` matches no column"]);

    db.execute("INSERT INTO t (id, seen) VALUES (18446744073709551615, '2024-01-01')");
    copy(&db, &target, &[]).fails(&["`id`", "--type"]);
    copy(&db, &target, &["--type", "t.id=numeric(20)"]).succeeds();
    assert_eq!(target.rows("SELECT max(id) FROM t"), ["18446744073709551615"]);
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn wide_rows_long_keys_and_arrays_fit_into_mysql() {
    let (db, target) = (Database::postgres(), Database::mysql());
    let columns = |count, length| (0..count).map(|n| format!("c{n} varchar({length}),")).collect::<String>();
    db.execute(&format!(
        "CREATE TABLE short ({} id integer PRIMARY KEY); CREATE TABLE wide ({} id integer PRIMARY KEY);
         CREATE TABLE four (a text, b text, c text, d text, PRIMARY KEY (a, b, c, d)); CREATE TABLE urls (url text PRIMARY KEY, tags text[]);
         INSERT INTO wide (id, c69) VALUES (1, repeat('é', 255)); INSERT INTO four VALUES ('a', 'b', 'c', 'd'), ('A', 'b', 'c', 'd');
         INSERT INTO urls VALUES (repeat('x', 300), '{{a,\"b c\"}}')",
        columns(45, 50),
        columns(70, 255)
    ));
    copy(&db, &target, &[]).succeeds();
    db.sandbox.subcommand(&["verify", &db.url, &target.url]).succeeds();
    assert_eq!(target.rows("SELECT length(url), json_value(tags, '$[1]') FROM urls"), ["300|b c"]);
}
