//! A masked copy looks for the values that it masks in everything else that it writes.

use crate::harness::{
    clinic::copy,
    database::{Database, Kind},
    *,
};

const POLICY: [&str; 2] = ["--policy", "policy.json"];

on_native_databases!(
    a_value_that_is_repeated_elsewhere_stops_the_copy,
    masking_after_a_forgotten_policy_leaves_no_real_value
);

fn with_people(db: &Database, more: Json) {
    let rules = json!({
        "people.name": {"method": "fake", "kind": "name"}, "people.email": {"method": "fake", "kind": "email"},
        "people.ssn": {"method": "fpe"}, "*.*": "safe",
    });
    db.sandbox.write("policy.json", with(&json!({"columns": rules}), more).to_string());
}

const PEOPLE: &str =
    "CREATE TABLE people (id integer PRIMARY KEY, name varchar(60), email varchar(60), ssn varchar(11));
    INSERT INTO people VALUES (1, 'Quillon Zarnowitz', 'canary@real.example', '901-55-1234')";

fn a_value_that_is_repeated_elsewhere_stops_the_copy(db: Database) {
    db.execute(PEOPLE).execute(
        "CREATE TABLE audit (id integer PRIMARY KEY, slug text, body text, doc text, number bigint)",
    );
    db.execute("INSERT INTO audit VALUES (1, 'a-page', 'nothing to see', '{}', 5)");
    with_people(&db, json!({}));
    let (fresh, refreshed) = (db.sibling(), db.sibling());
    copy(&db, &refreshed, &POLICY).succeeds();

    db.execute(
        r#"INSERT INTO audit VALUES (2, 'quillon-zarnowitz', 'her number is 901 55 1234, she says', '{"to": ["Canary@Real.example"]}', 6)"#,
    );
    for target in [&fresh, &refreshed] {
        let log = copy(&db, target, &POLICY)
            .fails(&["audit.slug has", "audit.body has", "audit.doc has", "people.ssn"])
            .stderr;
        let log = log.to_lowercase();
        assert!(
            ["zarnowitz", "canary", "901 55", "audit.number"].iter().all(|word| !log.contains(word)),
            "{log}"
        );
    }
    assert_eq!([fresh.count_if_exists("audit"), refreshed.count_if_exists("audit")], [None, Some(1)]);

    with_people(&db, json!({"may_repeat": ["audit.slug", "audit.body"]}));
    assert!(!copy(&db, &fresh, &POLICY).fails(&["audit.doc has"]).stderr.contains("audit.slug"));
    with_people(&db, json!({"may_repeat": ["audit.*"]}));
    copy(&db, &fresh, &POLICY).succeeds();
}

#[test]
fn a_value_in_a_definition_stops_the_copy() {
    let (db, target) = (Database::sqlite(), Database::sqlite());
    db.execute(PEOPLE)
        .execute("CREATE VIEW others AS SELECT * FROM people WHERE email <> 'canary@real.example'");
    with_people(&db, json!({}));
    copy(&db, &target, &POLICY).fails(&["view others has values of people.email"]);
    assert!(!target.has_table("others"));
}

#[test]
fn a_generated_column_cannot_be_masked_without_its_inputs() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE people (id integer PRIMARY KEY, name text, email text, digits text, ssn text AS (digits || ''))");
    with_people(db.execute("INSERT INTO people (digits) VALUES ('901551234')"), json!({}));
    copy(&db, &db.sibling(), &POLICY).fails(&["`ssn`", "`digits`"]);
}

#[test]
fn a_safe_column_that_has_come_to_hold_personal_data_stops_the_copy() {
    let db = Database::sqlite();
    db.execute(PEOPLE)
        .execute("CREATE TABLE t (ref text); INSERT INTO t VALUES ('logo@2x.png'), ('react@18.2.0')");
    with_people(&db, json!({}));
    copy(&db, &db.sibling(), &POLICY).succeeds();
    for (value, form) in
        [("ask other@real.example", "e-mail"), ("902-11-2222", "SSN"), ("DE89370400440532013000", "IBAN")]
    {
        db.execute(&format!("UPDATE t SET ref = '{value}'"));
        copy(&db, &db.sibling(), &POLICY).fails(&["t.ref has", form]);
    }
}

fn masking_after_a_forgotten_policy_leaves_no_real_value(db: Database) {
    let target = db.execute(PEOPLE).sibling();
    let many: Vec<String> = (2..500).map(|n| format!("({n}, 'canary{n}@real.example')")).collect();
    db.execute(&format!(
        "INSERT INTO people (id, email) VALUES {}; CREATE TABLE log AS SELECT id FROM people",
        many.join(", ")
    ));
    let is_mariadb = db.kind == Kind::MySql && db.rows("SELECT version()")[0].contains("MariaDB");
    if is_mariadb {
        db.execute("CREATE UNIQUE INDEX once ON people (ssn); ALTER TABLE people ADD SYSTEM VERSIONING");
    }
    with_people(&db, json!({}));
    copy(&db, &target, &[]).succeeds();
    copy(&db, &target, &[&POLICY[..], &["--exclude", "log"]].concat()).fails(&["left real rows in", "log"]);
    copy(&db, &target, &[&POLICY[..], &["--where", "people: id = 1"]].concat()).succeeds();
    let history = if is_mariadb { "FOR SYSTEM_TIME ALL" } else { "" };
    assert_eq!(target.count(&format!("people {history} WHERE email LIKE 'canary%'")), 0);
    if let Some(file) = target.url.strip_prefix("sqlite:") {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("canary"));
    }
}
