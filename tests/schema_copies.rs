//! A copy within one kind of database brings the whole schema.

mod refreshing;
mod translated;

use crate::harness::{
    clinic::{self, PATIENTS, all_rows, copy, schema_dump},
    database::{Database, Kind},
    *,
};

on_native_databases!(
    the_copy_is_the_same_database_and_takes_an_insert,
    a_schema_that_is_there_already_fires_no_trigger,
    some_tables_come_with_what_they_need,
);

#[track_caller]
fn assert_alike(source: &Database, target: &Database) {
    assert_eq!(schema_dump(target), schema_dump(source));
    assert_eq!(all_rows(target), all_rows(source));
}

/// The defaults, the numbering, the trigger, the views and each kind of constraint are in force.
#[track_caller]
fn assert_works(target: &Database) {
    let insert =
        |email| format!("INSERT INTO patients (vorname, nachname, email) VALUES ('A', 'B', '{email}')");
    target.execute(&insert("new@clinic.example"));
    let newest = "SELECT id, shown, tier FROM patients WHERE id = (SELECT max(patient) FROM trail)";
    assert_eq!(target.rows(newest), [format!("{}|A B|basic", PATIENTS + 1)]);
    assert_eq!(target.count("keen"), PATIENTS / 4);
    for refused in
        [insert("NEW@clinic.example"), insert("no address"), "UPDATE visits SET patient = 999".into()]
    {
        assert!(target.try_rows(&refused).is_err(), "{refused}");
    }
}

fn the_copy_is_the_same_database_and_takes_an_insert(db: Database) {
    clinic::make(&db);
    let target = db.sibling();
    let log = copy(&db, &target, &[]).succeeds().stderr;
    assert!(!log.contains("left out ("), "{log}");
    assert_alike(&db, &target);
    db.sandbox.subcommand(&["verify", &db.url, &target.url]).succeeds().says(&["40 equal"]);
    assert_works(&target);
    let verified = db.sandbox.subcommand(&["verify", &db.url, &target.url]).fails(&["in 2 rows"]);
    assert!(verified.stdout.contains("patients\tid=41"), "{}", verified.stdout);
    match db.kind {
        Kind::Postgres => {
            assert_eq!(target.count("mailing"), PATIENTS);
            assert_eq!(target.rows("INSERT INTO billing.bills (patient) VALUES (3) RETURNING id"), ["520"]);
        }
        Kind::Sqlite => assert_eq!(target.count("patients_names('Zarnowitzba')"), 1),
        Kind::MySql => assert_eq!(target.count("patients WHERE match(nachname) against ('Zarnowitzba')"), 1),
    }
}

fn a_schema_that_is_there_already_fires_no_trigger(db: Database) {
    let target = db.sibling();
    clinic::make(&db);
    clinic::make_schema(&target);
    for _ in 0..2 {
        copy(&db, &target, &[]).succeeds().says(&["keep their own definitions"]);
        assert_alike(&db, &target);
    }
    assert_works(&target);
}

fn some_tables_come_with_what_they_need(db: Database) {
    clinic::make(&db);
    let target = db.sibling();
    copy(&db, &target, &["--exclude", "pateints"]).fails(&["did you mean `patients`"]);
    copy(&db, &target, &["--exclude", "patients,trail"])
        .succeeds()
        .says(&["left out", "patients", "regulars"]);
    assert!(!target.has_table("patients"));
    assert_eq!(target.count("visits"), db.count("visits"));
    copy(&db, &target, &[]).succeeds();
    assert_eq!(all_rows(&target), all_rows(&db));
    assert_works(&target);
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn extra_a_newer_server_needs_its_own_pg_dump() {
    let mut db = Database::postgres18();
    clinic::make(&db);
    db.execute("ALTER TABLE staff ADD yearly numeric GENERATED ALWAYS AS (12 * salary) VIRTUAL");
    let mut target = db.sibling();
    (db.sandbox, target.sandbox) = (Sandbox::new(), Sandbox::new());
    copy(&db, &target, &[]).fails(&["pg_dump 18 or later", "too old", "--portable-schema"]);
    let program = server_setting("PIPELINE_TEST_PG_DUMP18");
    db.sandbox = db.sandbox.with_variable("PIPELINE_PG_DUMP", &program);
    target.sandbox = target.sandbox.with_variable("PIPELINE_PG_DUMP", &program);
    for _ in 0..2 {
        copy(&db, &target, &[]).succeeds();
        assert_alike(&db, &target);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_pg_dump_a_portable_schema_is_offered() {
    let (mut db, target) = (Database::postgres(), Database::postgres());
    db.execute("CREATE TABLE t (id serial PRIMARY KEY, code text UNIQUE); INSERT INTO t (code) VALUES ('a'); CREATE VIEW v AS TABLE t");
    db.sandbox = db.sandbox.with_variable("PATH", "nowhere");
    copy(&db, &target, &[]).fails(&["needs pg_dump", "--portable-schema"]);
    assert!(!target.has_table("t"));
    copy(&db, &target, &["--portable-schema"]).succeeds().says(&["left out", "view public.v"]);
    assert_eq!(target.rows("INSERT INTO t (code) VALUES ('b') RETURNING id"), ["2"]);
    assert!(target.try_rows("INSERT INTO t (code) VALUES ('a')").is_err());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_its_credentials_and_its_calls() {
    let (db, target) = (Database::postgres(), Database::postgres());
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY); CREATE EXTENSION postgres_fdw;
         CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '1');
         CREATE USER MAPPING FOR CURRENT_USER SERVER far OPTIONS (password 'CANARY');
         CREATE FOREIGN TABLE remote (id integer) SERVER far; CREATE VIEW near AS TABLE remote;
         CREATE FUNCTION login() RETURNS text LANGUAGE sql AS $$SELECT 'postgres://app:CANARY@127.0.0.1/app'$$;
         CREATE PUBLICATION everything FOR ALL TABLES",
    );
    let log = copy(&db, &target, &[])
        .succeeds()
        .says(&["user mapping", "remote", "near", "function public.login", "everything"])
        .stderr;
    let dump = schema_dump(&target);
    assert!(dump.contains("CREATE TABLE public.t"), "{dump}");
    for word in ["CANARY", "CREATE SERVER", "PUBLICATION"] {
        assert!(!dump.contains(word) && !log.contains(word), "{word}:\n{dump}\n{log}");
    }
}

on_servers!(a_view_shows_the_targets_rows);

/// MySQL writes the database's name into each view, and both databases are on one server.
fn a_view_shows_the_targets_rows(db: Database) {
    let target = db.sibling();
    let schema = per_database!(db, Postgres => "public", MySql => db.name());
    db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE VIEW v AS SELECT id FROM {schema}.t"));
    let event = "CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY DISABLE DO DELETE FROM t";
    db.execute(per_database!(db, Postgres => "", MySql => event));
    let finished = copy(&db, &target, &["--where", "t: id = 2"]).succeeds();
    assert_eq!(target.rows("SELECT id FROM v"), ["2"]);
    if db.kind == Kind::MySql {
        finished.says(&["event nightly"]);
        assert_eq!(target.count("information_schema.events WHERE event_schema = database()"), 0);
    }
}

#[test]
fn sqlite_values_stay_as_they_are_stored() {
    let (db, target) = (Database::sqlite(), Database::sqlite());
    db.execute(
        "CREATE TABLE t (at datetime PRIMARY KEY, n integer, price decimal(4, 2), flag boolean, day date, note varchar(3), doc json);
         INSERT INTO t VALUES ('2024-01-02', 'many', 3.14159, 't', 20240102, x'ff00', 'no JSON'),
            ('2024-01-02T03:04:05.000Z', 1.5, 1e20, 2, '2024-01-02 03:04', 'longer', '{ }'), (1704164645000, 1, 2, 0, NULL, 4, 5)",
    );
    let stored = "SELECT quote(at), quote(n), quote(price), quote(flag), quote(day), quote(note), quote(doc) FROM t ORDER BY 1";
    for flags in [&[][..], &["--where", "t: 100%"]] {
        copy(&db, &target, flags).succeeds();
        assert_eq!(target.rows(stored), db.rows(stored));
    }
    let verify = || db.sandbox.subcommand(&["verify", &db.url, &target.url]);
    verify().succeeds();
    target.execute("UPDATE t SET day = '2024-01-02 03:04:00' WHERE flag = 2");
    verify().fails(&["1 different"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_inheriting_tables_rows_are_copied_and_verified_once() {
    let (db, target) = (Database::postgres(), Database::postgres());
    db.execute("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b () INHERITS (a); INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)");
    for _ in 0..2 {
        copy(&db, &target, &[]).succeeds();
    }
    assert_eq!(target.rows("SELECT tableoid::regclass, id FROM a ORDER BY id"), ["a|1", "b|2"]);
    db.sandbox.subcommand(&["verify", &db.url, &target.url]).succeeds();
}
