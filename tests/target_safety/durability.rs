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
    let options = ["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-log-at-timeout=100"];
    let pair = ServerPair::start(Kind::MySql, &options);
    let db = &pair.primary;
    db.execute("CREATE TABLE t (id integer)");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| load_and_delete(db));
        let asked = || {
            db.rows("SHOW GLOBAL STATUS LIKE 'Com_show_status'")[0]
                .split('|')
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        // Each of our own questions counts once, so a greater step shows that the run is asking too.
        wait_until("the run waits for the flush", || {
            let before = asked();
            std::thread::sleep(std::time::Duration::from_millis(200));
            run.is_finished() || asked() > before + 1
        });
        assert_eq!([db.count("t"), db.sandbox.files("in").len()], [1, 1]);
        db.execute("SET GLOBAL innodb_flush_log_at_timeout = 1");
        run.join().unwrap().succeeds();
    });
    assert!(db.sandbox.files("in").is_empty());
}
