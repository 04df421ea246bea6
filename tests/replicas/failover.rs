//! Real standbys are promoted, and the replica goes on without a snapshot.

use super::*;
use crate::harness::servers::ServerPair;

/// `is_ready` says whether the standby could take over, and `promote` makes it do so.
fn fail_over(pair: &ServerPair, is_ready: impl Fn() -> bool, promote: &str) {
    let target = Database::sqlite();
    let run = |source: &Database| {
        let stages = json!([
            {"type": "cdc_origin", "connection": source.url, "tables": "t"},
            target.stage("sql_destination", json!({"create": true})),
        ]);
        target.sandbox.pipeline(json!({"stages": stages})).run(&[])
    };
    let add = |db: &Database, id: u32| _ = db.execute(&format!("INSERT INTO t VALUES ({id})"));
    let rotate = |db: &Database| {
        _ = db.execute(per_database!(db, Postgres => "CHECKPOINT", MySql => "FLUSH LOCAL BINARY LOGS"));
    };
    pair.primary.execute("CREATE TABLE t (id integer PRIMARY KEY)");
    add(&pair.primary, 1);
    run(&pair.primary).succeeds();
    add(&pair.primary, 2);
    wait_until("the standby can take over", || {
        rotate(&pair.primary);
        run(&pair.primary).succeeds();
        pair.catch_up();
        is_ready()
    });
    // The standby has this row from its primary, and we have yet to read it.
    add(&pair.primary, 3);
    pair.catch_up();
    pair.replica.execute(promote);
    add(&pair.replica, 4);
    rotate(&pair.replica);
    add(&pair.replica, 5);
    assert_eq!(run(&pair.replica).succeeds().says(&["failed over"]).report["read"], 3);
    add(&pair.replica, 6);
    run(&pair.replica).succeeds();
    // The target keeps the log, so that a snapshot or a repeat would show.
    assert_eq!(target.rows("SELECT id FROM t ORDER BY 1"), ["1", "2", "3", "4", "5", "6"]);
    // The old primary lacks what we have read since.
    run(&pair.primary).fails(&["a new snapshot is needed"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn mariadb_goes_on_by_its_gtids() {
    fail_over(&ServerPair::of("mariadb", &["--log-slave-updates"]), || true, "STOP SLAVE; RESET SLAVE ALL");
}

#[test]
#[ignore = "needs MySQL 9"]
fn extra_mysql_goes_on_by_its_gtids() {
    fail_over(&ServerPair::of("mysql", &[]), || true, "STOP REPLICA; RESET REPLICA ALL");
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn extra_postgres_goes_on_by_its_failover_slot() {
    let pair = ServerPair::of("postgres18", &["--hot_standby_feedback=on", "--sync_replication_slots=on"]);
    let has_slot = || pair.replica.count("pg_replication_slots WHERE synced AND NOT temporary") == 1;
    fail_over(&pair, has_slot, "SELECT pg_promote()");
}
