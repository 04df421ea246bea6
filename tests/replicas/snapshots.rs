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
