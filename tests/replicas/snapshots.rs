//! Snapshots and huge transactions are committed in pieces.

use super::*;

on_servers!(an_interrupted_snapshot_goes_on, a_huge_transaction_goes_on_where_it_was_killed);

const SMALL: [&str; 4] = ["--batch-rows", "5", "--commit-rows", "50"];

fn rows(ids: std::ops::Range<usize>) -> String {
    format!("INSERT INTO t VALUES {}", ids.map(|id| format!("({id}, 0)")).collect::<Vec<_>>().join(", "))
}

fn an_interrupted_snapshot_goes_on(db: Database) {
    let copy = Copy::new(db, CHANGES);
    copy.source.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer)").execute(&rows(0..400));
    assert_eq!(copy.spawn("released:4", &SMALL).exit_status(), None);
    let brought = copy.target.count("t");
    assert!((150..400).contains(&brought), "{brought}");
    let status = copy.ask("status", &[]).succeeds().stdout;
    assert!(status.contains("t: in the middle of a snapshot"), "{status}");
    // Rows on both sides of the point that it has reached change, and cross it.
    copy.source.execute("UPDATE t SET n = 1 WHERE id IN (1, 399); DELETE FROM t WHERE id IN (2, 398); UPDATE t SET id = -1 WHERE id = 397");
    copy.run(&["--report", "report.json"]).succeeds();
    assert!(copy.agrees_on("t"));
    let report = exact(&copy.sandbox().read("report.json"));
    assert!(report["read"].as_u64().unwrap() < 420, "{report}");

    // The old rows stay in place while a later snapshot writes them again.
    copy.source.execute("ALTER TABLE t ADD more integer DEFAULT 7");
    assert_eq!(copy.spawn("released:4", &SMALL).exit_status(), None);
    assert_eq!(copy.target.count("t"), 398);
    assert!((1..398).contains(&copy.target.count("t WHERE more = 7")));
    copy.follows("DELETE FROM t WHERE id IN (3, 396)", &["t"]);
}

fn a_huge_transaction_goes_on_where_it_was_killed(db: Database) {
    let target = db.sibling();
    // The target keeps the log, so that a repeat would show.
    let stages = json!([{"type": "cdc_origin", "connection": db.url, "tables": "t"}, target.stage("sql_destination", json!({"create": true}))]);
    let sandbox = db
        .execute("CREATE TABLE t (id integer PRIMARY KEY, n integer)")
        .sandbox
        .pipeline(json!({"stages": stages}));
    sandbox.run(&[]).succeeds();
    db.execute(&rows(0..1000));
    for _ in 0..2 {
        assert_eq!(sandbox.spawn_run_crashing_at("released:2", &SMALL).exit_status(), None);
        assert!((1..1000).contains(&target.count("t")));
    }
    sandbox.run(&[]).succeeds();
    assert_eq!(target.rows("SELECT count(*), count(DISTINCT id) FROM t"), ["1000|1000"]);
    drop_slots(&db);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_waits_for_a_snapshot_is_not_waited_for_in_turn() {
    let db = Database::postgres();
    let target = db.sibling();
    // A history needs every change, so the generated column is fetched while the snapshot is open.
    let roles = json!({"version": "version", "is_current": "current"});
    let history = json!({"create": true, "strategy": "scd", "key": "id", "roles": roles});
    let origin = json!({"type": "cdc_origin", "connection": db.url, "tables": "t"});
    let sandbox = db.sandbox.pipeline(json!({"stages": [origin, target.stage("sql_destination", history)]}));
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer, twice integer GENERATED ALWAYS AS (n * 2) STORED);
         INSERT INTO t VALUES (1, 0)",
    );
    sandbox.run(&[]).succeeds();
    db.execute("ALTER TABLE t ADD more integer");

    let is_running = |condition: &str| {
        db.count(&format!("pg_stat_activity WHERE datname = current_database() AND {condition}")) > 0
    };
    // The snapshot waits for this transaction, whose change is then left to be read while the snapshot is open.
    let mut writer = db.session();
    writer("BEGIN; UPDATE t SET n = 1");
    let mut run = sandbox.spawn_run_pausing_at("snapshot_begun:1", &[]);
    wait_until("the snapshot waits", || {
        is_running("backend_type = 'walsender' AND wait_event = 'transactionid'")
    });
    writer("COMMIT");
    run.wait_until_paused();
    let migration = std::thread::spawn(move || writer("ALTER TABLE t ADD last integer"));
    wait_until("the migration waits", || is_running("wait_event = 'relation'"));
    run.signal("CONT");
    wait_until("the migration ends", || migration.is_finished());
    assert_eq!(run.exit_status(), Some(1), "{}", run.log());
    assert!(run.log().contains("run the pipeline again"), "{}", run.log());
    sandbox.run(&[]).succeeds();
    assert_eq!(target.rows("SELECT n, twice, last FROM t WHERE is_current"), ["1|2|NULL"]);
    drop_slots(&db);
}
