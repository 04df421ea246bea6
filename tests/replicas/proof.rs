//! `verify`, `status` and `reset` for a copy that has no file.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_live_replica_is_verified_and_repaired() {
    let copy = Copy::new(Database::postgres(), CHANGES);
    let create = "CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t SELECT id, 0 FROM generate_series(1, 50) id";
    copy.follows(create, &["t"]);
    let mut run = copy.spawn("", &["--follow"]);
    run.wait_for("delivered commit");
    let (mut writer, is_done) = (copy.source.session(), &AtomicBool::new(false));
    copy.target.execute(
        "UPDATE t SET n = -1 WHERE id = 41; DELETE FROM t WHERE id = 42; INSERT INTO t VALUES (99, 0)",
    );
    let untouched = "SELECT xmin FROM t WHERE id = 43";
    let before = copy.target.rows(untouched);
    let repair = std::thread::scope(|scope| {
        scope.spawn(move || {
            while !is_done.load(SeqCst) {
                writer("UPDATE t SET n = n + 1 WHERE id < 10");
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        let repair = copy.ask("verify", &["--repair"]);
        is_done.store(true, SeqCst);
        repair
    });
    let mut listed: Vec<&str> = repair.stdout.lines().collect();
    listed.sort_unstable();
    assert_eq!(
        listed,
        ["different\tpublic.t\tid=41", "extra\tpublic.t\tid=99", "missing\tpublic.t\tid=42"],
        "{}",
        repair.stderr
    );
    repair.succeeds().says(&["Repaired 3 rows"]);
    wait_until("the replica catches up", || copy.agrees_on("t"));
    assert_eq!(copy.target.rows(untouched), before);

    // A follower takes a migration too, and this one would not fit the old column.
    copy.source.execute("ALTER TABLE t ALTER n TYPE bigint; UPDATE t SET n = 5000000000 WHERE id = 1");
    wait_until("the migration arrives", || {
        assert!(run.child.try_wait().unwrap().is_none(), "{}", run.log());
        copy.agrees_on("t")
    });
    drop(run);
    let status = copy.ask("status", &[]).succeeds().stdout;
    assert!(status.contains("public.t: following the log"), "{status}");
    copy.ask("reset", &[]).succeeds();
    assert_eq!(
        copy.source.count("pg_replication_slots WHERE database = current_database() AND NOT temporary"),
        0
    );
}

#[test]
fn a_repair_never_writes_to_the_source_of_a_replica() {
    let copy = Copy::new(Database::sqlite(), WATERMARK);
    copy.follows(&format!("CREATE TABLE t (id integer PRIMARY KEY, n integer, {AT}); INSERT INTO t (id, n) VALUES (1, 1), (2, 2)"), &["t"]);
    copy.target.execute("DELETE FROM t WHERE id = 2");
    let swapped = ["verify", &copy.target.url, &copy.source.url, "--repair"];
    copy.sandbox().subcommand(&swapped).fails(&["nothing was repaired", "swapped"]);
    assert_eq!(copy.source.count("t"), 2);
    copy.ask("verify", &[]).fails(&["differ from the input in 1 rows"]);
    copy.ask("verify", &["--repair"]).succeeds();
    assert!(copy.agrees_on("t"));
}

#[test]
fn a_copy_has_flags_for_the_settings_that_its_messages_name() {
    let copy = Copy::new(Database::sqlite(), WATERMARK);
    copy.source.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY, n integer, {AT}); INSERT INTO t (id, n) VALUES (1, 1), (2, 2)"));
    copy.target.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n < 2), {AT}, gone boolean)"
    ));
    copy.run(&[]).fails(&["--errors DIR"]);
    let flags = ["--errors", "bad", "--soft-delete", "gone", "--deletes", "1ms"];
    copy.run(&flags).succeeds();
    assert_eq!(copy.sandbox().records("bad").len(), 1);
    copy.source.execute("DELETE FROM t");
    copy.run(&flags).succeeds();
    assert_eq!(copy.target.rows("SELECT id, gone FROM t"), ["1|1"]);
}
