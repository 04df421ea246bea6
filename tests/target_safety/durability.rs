//! A source file goes only once its rows would outlast a crash of the database.

use crate::harness::{
    database::{Database, Kind},
    servers::ServerPair,
    *,
};

fn load_and_delete(db: &Database) -> Finished {
    let origin = json!({"type": "file_origin", "path": "in/", "incremental": true, "after": "delete"});
    let stages = [origin, db.stage("sql_destination", json!({}))];
    db.sandbox.write("in/a.csv", "id\n1\n").pipeline(json!({"stages": stages})).run(&[])
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_commits_synchronously_into_a_logged_table() {
    let db = Database::postgres();
    db.execute(&format!("ALTER DATABASE {} SET synchronous_commit = off", db.name()));
    db.execute(
        "CREATE UNLOGGED TABLE t (id integer, mode text DEFAULT current_setting('synchronous_commit'))",
    );
    load_and_delete(&db).fails(&["is unlogged", "SET LOGGED"]);
    assert_eq!([db.count("t"), db.sandbox.files("in").len()], [0, 1]);
    db.execute("ALTER TABLE t SET LOGGED");
    load_and_delete(&db).succeeds();
    assert_eq!(db.rows("SELECT mode FROM t"), ["local"]);
    assert!(db.sandbox.files("in").is_empty());
}

#[test]
#[ignore = "needs MariaDB's programs"]
fn mariadb_has_flushed_its_log_before_a_file_is_deleted() {
    let options = ["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-log-at-timeout=5"];
    let pair = ServerPair::start(Kind::MySql, &options);
    let db = &pair.primary;
    let lsn = |name| {
        format!(
            "(SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'INNODB_LSN_{name}')"
        )
    };
    // The row notes how long the log was when the row was written.
    db.execute("CREATE TABLE t (id integer, lsn bigint)");
    db.execute(&format!(
        "CREATE TRIGGER noted BEFORE INSERT ON t FOR EACH ROW SET NEW.lsn = {}",
        lsn("CURRENT")
    ));
    load_and_delete(db).succeeds();
    assert!(db.sandbox.files("in").is_empty());
    assert_eq!(db.rows(&format!("SELECT {} > lsn FROM t", lsn("FLUSHED"))), ["1"]);
}
