//! `copy` replaces only the rows that it copied from the same source.

use super::{copy, people, real_addresses};
use crate::harness::{
    database::{Database, Kind},
    servers::ServerPair,
    *,
};

on_every_database!(
    a_replica_that_something_else_has_emptied_is_noticed,
    swapped_arguments_change_nothing,
    a_source_is_known_behind_another_name_and_another_source_is_not,
    overwriting_an_incremental_copy_replaces_all_its_tables_together,
    an_empty_or_shrunken_source_still_copies,
);
on_servers!(a_copy_spares_the_deleted_rows_that_its_saved_form_keeps, a_change_log_takes_only_its_own_tables);

fn swapped_arguments_change_nothing(prod: Database) {
    let dev = prod.sibling();
    people(&prod, 30);
    prod.execute("CREATE TABLE audit (id integer PRIMARY KEY); CREATE TABLE tags (id integer PRIMARY KEY); INSERT INTO tags VALUES (1)");
    copy(&prod, &dev, &["--where", "people: id <= 2"]).succeeds();
    // These two come first, and would be filled as they are read.
    dev.execute("INSERT INTO audit VALUES (1); CREATE TABLE added (id integer PRIMARY KEY); INSERT INTO added VALUES (1)");
    for flags in [&[][..], &["--incremental", "id"]] {
        let refusal = copy(&dev, &prod, flags).fails(&["people: 30 rows", "tags: 1 row\n", "--overwrite"]);
        assert!(!refusal.stderr.contains("audit"), "{}", refusal.stderr);
        assert_eq!([prod.count("people"), prod.count("audit")], [30, 0]);
        assert!(!prod.has_table("added"));
    }
    // A saved copy has the same guard, and `validate --connect` finds the fault.
    copy(&dev, &prod, &["--save", "p.json"]).succeeds();
    prod.grant(per_database!(prod,
        Postgres | Sqlite => "GRANT CREATE ON DATABASE {db} TO {user}",
        MySql => "GRANT DROP, ALTER, REFERENCES ON {db}.* TO {user}",
    ));
    let (from, to) = (format!("FROM={}", dev.connection()), format!("TO={}", prod.connection()));
    let parameters = ["-p", &from, "-p", &to];
    dev.sandbox
        .subcommand(&[&["validate", "p.json", "--connect"], &parameters[..]].concat())
        .fails(&["people: 30 rows"]);
    dev.sandbox.run(&parameters).fails(&["people: 30 rows"]);

    copy(&dev, &prod, &["--overwrite"]).succeeds();
    assert_eq!([prod.count("people"), prod.count("audit"), prod.count("added")], [2, 1, 1]);
    copy(&dev, &prod, &[]).succeeds();
    // The rows that developers added to a table which the first copy made empty are that copy's to replace.
    prod.execute("DELETE FROM audit");
    copy(&prod, &dev, &["--exclude", "added"]).succeeds();
    assert_eq!(dev.count("audit"), 0);
}

fn a_source_is_known_behind_another_name_and_another_source_is_not(db: Database) {
    let (other, target) = (db.sibling(), db.sibling());
    people(&db, 3);
    people(&other, 5);
    copy(&db, &target, &[]).succeeds();
    db.execute("DELETE FROM people WHERE id = 3");
    let alias = if db.kind == Kind::Sqlite {
        std::os::unix::fs::symlink(db.sandbox.path("test.db"), db.sandbox.path("link.db")).unwrap();
        "sqlite:link.db".to_owned()
    } else {
        db.url.replace("127.0.0.1", "localhost")
    };
    db.sandbox.subcommand(&["copy", &alias, &target.url]).succeeds();
    assert_eq!(target.count("people"), 2);
    copy(&other, &target, &[]).fails(&["people: 2 rows"]);

    // Once another pipeline has replaced the rows, they are no copy any more.
    target.run_csv_load("id\n7\n", &json!({"table": "people", "strategy": "replace"}));
    copy(&db, &target, &[]).fails(&["people: 1 row"]);
    assert_eq!(target.rows("SELECT id FROM people"), ["7"]);
}

fn overwriting_an_incremental_copy_replaces_all_its_tables_together(db: Database) {
    let target = db.sibling();
    for (side, id) in [(&db, 1), (&target, 9)] {
        side.execute(&format!(
            "CREATE TABLE people (id integer PRIMARY KEY, boss integer, FOREIGN KEY (boss) REFERENCES people (id));
             CREATE TABLE orders (id integer PRIMARY KEY, person integer, FOREIGN KEY (person) REFERENCES people (id));
             INSERT INTO people VALUES ({id} + 1, NULL); INSERT INTO people VALUES ({id}, {id} + 1); INSERT INTO orders VALUES ({id}, {id})"
        ));
    }
    let flags = ["--incremental", "id", "--commit-rows", "1"];
    copy(&db, &target, &flags).fails(&["people: 2 rows", "orders: 1 row"]);
    copy(&db, &target, &[&flags[..], &["--overwrite"]].concat()).succeeds();
    db.execute("INSERT INTO orders VALUES (5, 2)");
    copy(&db, &target, &flags).succeeds();
    for query in ["SELECT * FROM people ORDER BY 1", "SELECT * FROM orders ORDER BY 1"] {
        assert_eq!(target.rows(query), db.rows(query));
    }
}

fn an_empty_or_shrunken_source_still_copies(db: Database) {
    let target = db.sibling();
    people(&db, 50);
    for (change, flags, rows) in [
        ("SELECT 1", &[][..], 50),
        ("SELECT 1", &["--where", "people: id < 0"], 0),
        ("SELECT 1", &[], 50),
        ("DELETE FROM people WHERE id > 22", &[], 22),
        ("DELETE FROM people", &[], 0),
    ] {
        db.rows(change);
        copy(&db, &target, flags).succeeds();
        assert_eq!(target.count("people"), rows);
    }
}

fn a_change_log_takes_only_its_own_tables(db: Database) {
    let target = db.sibling();
    people(&db, 3);
    people(&target, 5);
    copy(&db, &target, &["--changes"]).fails(&["people: 5 rows"]);
    if db.kind == Kind::Postgres {
        assert_eq!(db.count("pg_replication_slots WHERE database = current_database()"), 0);
    }
    copy(&db, &target, &["--changes", "--overwrite"]).succeeds();
    db.execute("DELETE FROM people WHERE id = 1");
    copy(&db, &target, &["--changes"]).succeeds();
    assert_eq!(target.rows("SELECT id FROM people ORDER BY 1"), ["2", "3"]);
    super::drop_slots(&db);
}

fn a_standby_is_its_primary(kind: Kind) {
    let (pair, target) = (ServerPair::start(kind, &[]), Database::sqlite());
    let (primary, standby) = (&pair.primary, &pair.replica);
    people(primary, 3);
    copy(primary, &target, &[]).succeeds();
    primary.execute("DELETE FROM people WHERE id = 3");
    pair.catch_up();
    copy(standby, &target, &[]).succeeds();
    assert_eq!(target.count("people"), 2);
    copy(primary, &target, &[]).succeeds();

    standby
        .sandbox
        .write("policy.json", r#"{"strict": false, "columns": {"people.email": {"method": "fixed"}}}"#);
    copy(standby, primary, &["--policy", "policy.json", "--overwrite"])
        .exits(2, &["FROM is a standby of TO"]);
    assert_eq!(real_addresses(primary), 2);
    // Another database of the primary's server is a target like any other.
    copy(standby, &primary.sibling(), &[]).succeeds();
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_postgres_standby_is_its_primary() {
    a_standby_is_its_primary(Kind::Postgres);
}

#[test]
#[ignore = "needs MariaDB's programs"]
fn a_mariadb_replica_is_its_primary() {
    a_standby_is_its_primary(Kind::MySql);
}

fn a_replica_that_something_else_has_emptied_is_noticed(db: Database) {
    let target = db.sibling();
    people(&db, 3);
    db.execute("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE z (id integer PRIMARY KEY); INSERT INTO a VALUES (1)");
    let replicate = |flags: &[&str]| copy(&db, &target, &[&["--incremental", "id"], flags].concat());
    replicate(&[]).succeeds();
    target.execute("DELETE FROM people");
    replicate(&[]).fails(&["has emptied or replaced", "people, and", "--restart --full"]);
    replicate(&["--restart", "--full"]).succeeds();
    // A table that has always been empty may get its first row.
    db.execute("INSERT INTO z VALUES (1)");
    replicate(&[]).succeeds();
    assert_eq!([target.count("people"), target.count("z")], [3, 1]);
    copy(&db, &target, &["--where", "people: id = 1", "--tables", "people", "--state", "other"]).succeeds();
    replicate(&[]).fails(&["people", "--restart --full"]);
    replicate(&["--restart", "--full"]).succeeds();
    assert_eq!(target.count("people"), 3);
}

fn a_copy_spares_the_deleted_rows_that_its_saved_form_keeps(db: Database) {
    let target = db.sibling();
    people(&db, 3);
    copy(&db, &target, &["--changes", "--save", "p.json"]).succeeds();
    let mut saved = exact(&db.sandbox.read("p.json"));
    saved["stages"][1]["soft_delete"] = "gone".into();
    let (from, to) = (format!("FROM={}", db.url), format!("TO={}", target.url));
    let run = || db.sandbox.pipeline(saved.clone()).run(&["-p", &from, "-p", &to]).succeeds();
    run();
    db.execute("DELETE FROM people WHERE id = 1");
    for flags in [&["--changes"][..], &[]] {
        copy(&db, &target, flags).fails(&["keeps the rows that its source deletes"]);
    }
    run();
    assert_eq!([target.count("people"), target.count("people WHERE gone IS NULL")], [3, 2]);
    super::drop_slots(&db);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_spelling_leaves_no_slot_behind() {
    let (db, target) = (Database::postgres(), Database::sqlite());
    people(&db, 3);
    copy(&db, &target, &["--changes"]).succeeds();
    let respelt = || {
        db.sandbox.subcommand(&["copy", &db.url.replace("127.0.0.1", "localhost"), &target.url, "--changes"])
    };
    let refusal = respelt().fails(&["still has the slot"]).stderr;
    db.execute(refusal.split_once("in the source: ").unwrap().1);
    respelt().succeeds();
    let slots = db.count("pg_replication_slots WHERE database = current_database()");
    assert_eq!([slots, db.count("pg_publication"), target.count("people")], [1, 1, 3]);
    super::drop_slots(&db);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_was_made_again_is_no_copy() {
    let (db, target) = (Database::sqlite(), Database::postgres());
    people(&db, 1);
    copy(&db, &target, &[]).succeeds();
    people(target.execute("DROP TABLE people"), 5);
    copy(&db, &target, &[]).fails(&["people: 5 rows"]);
}

#[test]
fn a_hard_link_is_the_same_database() {
    let db = Database::sqlite();
    people(&db, 1);
    std::fs::hard_link(db.sandbox.path("test.db"), db.sandbox.path("link.db")).unwrap();
    db.sandbox
        .subcommand(&["copy", &db.url, "sqlite:link.db", "--overwrite"])
        .exits(2, &["the same database"]);
}
