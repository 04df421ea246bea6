//! What people do to a replica's target, and the flags that they forget.

use super::*;

on_servers!(
    a_repair_never_unmasks,
    a_follower_notices_that_its_table_has_been_emptied,
    a_column_that_the_target_loses_is_filled_again,
    a_watermark_between_two_runs_of_a_log_doubles_no_row,
    a_whole_copy_that_becomes_a_replica_takes_generated_values_from_its_source,
    a_masked_copy_that_becomes_a_replica_goes_on_computing_from_its_masks,
    a_table_that_is_emptied_in_the_middle_of_its_snapshot_is_noticed,
    a_watermark_that_reads_everything_leaves_no_other_row,
    a_table_of_the_users_own_is_asked_to_keep_finer_times,
);

const AGAIN: &[&str] = &["--restart", "--full"];

fn a_repair_never_unmasks(db: Database) {
    const POLICY: [&str; 2] = ["--policy", "policy.json"];
    for flags in [CHANGES, WATERMARK] {
        let copy = Copy::new(db.sibling(), flags);
        let columns =
            json!({"t.email": {"method": "hash"}, "t.id": "safe", "t.nick": "safe", "t.at": "safe"});
        copy.sandbox().write("policy.json", json!({"version": 1, "columns": columns}).to_string());
        copy.source.execute(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, email varchar(80), nick varchar(80), {AT});
             INSERT INTO t (id, email, nick) VALUES (1, 'real', 'n')"
        ));
        copy.run(&POLICY).succeeds();
        let masked = copy.target.rows("SELECT * FROM t");
        copy.ask("verify", &["--repair"]).fails(&["nothing was repaired", "--policy"]);
        copy.source.execute(
            "ALTER TABLE t RENAME COLUMN email TO x; ALTER TABLE t RENAME COLUMN nick TO email; ALTER TABLE t RENAME COLUMN x TO nick",
        );
        copy.ask("verify", &[&POLICY[..], &["--repair"]].concat()).fails(&["may have been renamed"]);
        assert_eq!(copy.target.rows("SELECT * FROM t"), masked);
    }
}

fn a_follower_notices_that_its_table_has_been_emptied(db: Database) {
    let copy = Copy::new(db, CHANGES);
    copy.follows("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)", &["t"]);
    for (id, slip) in [(2, "TRUNCATE t"), (4, "DROP TABLE t")] {
        let mut run = copy.spawn("", &["--follow"]);
        copy.source.execute(&format!("INSERT INTO t VALUES ({id})"));
        wait_until("the follower has begun", || copy.agrees_on("t"));
        copy.target.execute(slip);
        copy.source.execute(&format!("INSERT INTO t VALUES ({id} + 1)"));
        wait_until("the follower stops", || run.child.try_wait().unwrap().is_some());
        assert!(run.log().contains("something else has emptied or replaced"), "{}", run.log());
        copy.run(&[]).fails(&["--restart --full"]);
        copy.run(AGAIN).succeeds();
        assert!(copy.agrees_on("t"));
    }
}

fn a_column_that_the_target_loses_is_filled_again(db: Database) {
    for flags in [CHANGES, WATERMARK] {
        let copy = Copy::new(db.sibling(), flags);
        let create = format!(
            "CREATE TABLE t (id integer PRIMARY KEY, {AT}, b integer); INSERT INTO t (id, b) VALUES (1, 1)"
        );
        copy.follows(&create, &["t"]);
        copy.target.execute("ALTER TABLE t DROP b");
        copy.run(&["--new-fields", "add"]).fails(&["has lost its column `b`", "--restart --full"]);
        copy.run(AGAIN).succeeds();
        assert!(copy.agrees_on("t"));
    }
}

fn a_watermark_between_two_runs_of_a_log_doubles_no_row(db: Database) {
    let copy = Copy::new(db, &[]);
    let identity =
        per_database!(copy.source, Postgres => "ALTER TABLE t REPLICA IDENTITY FULL;", MySql => "");
    copy.source
        .execute(&format!("CREATE TABLE t (n integer, {AT}); {identity} INSERT INTO t (n) VALUES (1)"));
    copy.run(CHANGES).succeeds();
    copy.source.execute("INSERT INTO t (n) VALUES (2)");
    copy.run(WATERMARK).succeeds();
    copy.run(CHANGES).fails(&["--restart --full"]);
    assert!(copy.agrees_on("t"));
    copy.run(&[CHANGES, AGAIN].concat()).succeeds();
    copy.source.execute("INSERT INTO t (n) VALUES (3)");
    copy.run(CHANGES).succeeds();
    assert!(copy.agrees_on("t"));
}

fn a_whole_copy_that_becomes_a_replica_takes_generated_values_from_its_source(db: Database) {
    for kind in per_database!(db, Postgres => &["STORED"][..], MySql => &["STORED", "VIRTUAL"][..]) {
        let copy = Copy::new(db.sibling(), &[]);
        let total = |factor: u8| format!("total integer GENERATED ALWAYS AS (q * {factor}) {kind}");
        copy.source.execute(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, q integer, {}); INSERT INTO t (id, q) VALUES (1, 5)",
            total(2)
        ));
        copy.run(&[]).succeeds();
        copy.run(CHANGES).succeeds();
        copy.source.execute(&format!("ALTER TABLE t DROP total; ALTER TABLE t ADD {}", total(3)));
        copy.run(CHANGES).succeeds();
        copy.source.execute("INSERT INTO t (id, q) VALUES (2, 1)");
        copy.run(CHANGES).succeeds();
        assert_eq!(copy.target.rows("SELECT id, total FROM t ORDER BY id"), ["1|15", "2|3"], "{kind}");
        copy.source.execute(&format!("ALTER TABLE t DROP total; ALTER TABLE t ADD {}", total(2)));
        copy.run(&[]).succeeds();
        assert!(copy.agrees_on("t"), "a later whole copy, {kind}");
    }
}

fn a_masked_copy_that_becomes_a_replica_goes_on_computing_from_its_masks(db: Database) {
    let copy = Copy::new(db, &["--policy", "policy.json"]);
    let policy = json!({"version": 1, "strict": false, "columns": {"t.ssn": {"method": "fpe"}}});
    copy.sandbox().write("policy.json", policy.to_string());
    let tail = |length: u8| format!("tail varchar(9) GENERATED ALWAYS AS (right(ssn, {length})) STORED");
    let total = |factor: u8| format!("total integer GENERATED ALWAYS AS (id * {factor}) STORED");
    copy.source.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, ssn varchar(11), {}, {}); INSERT INTO t (id, ssn) VALUES (1, '901-22-3333')",
        tail(4),
        total(2)
    ));
    copy.run(&[]).succeeds();
    copy.run(CHANGES).succeeds();
    copy.source.execute(&format!("ALTER TABLE t DROP total; ALTER TABLE t ADD {}", total(3)));
    copy.run(CHANGES).succeeds();
    assert_eq!(copy.target.rows("SELECT tail, total FROM t"), ["7988|3"]);
    let change = format!("ALTER TABLE t DROP tail; ALTER TABLE t ADD {}", tail(3));
    copy.source.execute(&change);
    copy.run(CHANGES).fails(&["`tail`", "another expression"]);
    copy.target.execute(&change);
    copy.run(CHANGES).succeeds();
    assert_eq!(copy.target.rows("SELECT tail, total FROM t"), ["988|3"]);
}

fn a_table_that_is_emptied_in_the_middle_of_its_snapshot_is_noticed(db: Database) {
    for flags in [CHANGES, WATERMARK] {
        let copy = Copy::new(db.sibling(), &[flags, &["--batch-rows", "5", "--commit-rows", "10"]].concat());
        let rows: Vec<String> = (0..100).map(|id| format!("({id})")).collect();
        copy.source.execute(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, {AT}); INSERT INTO t (id) VALUES {}",
            rows.join(", ")
        ));
        let mut run = copy.spawn_with("PIPELINE_PAUSE_AT", "released:4", &[]);
        run.wait_until_paused();
        copy.target.execute("TRUNCATE t");
        run.signal("CONT");
        assert_eq!(run.exit_status(), Some(1), "{}", run.log());
        assert!(run.log().contains("something else has emptied or replaced"), "{}", run.log());
        copy.run(AGAIN).succeeds();
        assert!(copy.agrees_on("t"));
    }
}

fn a_watermark_that_reads_everything_leaves_no_other_row(db: Database) {
    let copy = Copy::new(db, &[]);
    copy.source.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, {AT}); INSERT INTO t (id) VALUES (1), (2), (3), (4), (5)"
    ));
    copy.run(&[]).succeeds();
    let run_without = |id: u8, flags: &[&str]| {
        copy.source.execute(&format!("DELETE FROM t WHERE id = {id}"));
        copy.run(&[WATERMARK, flags].concat()).succeeds();
        copy.agrees_on("t")
    };
    assert!(run_without(1, &[]), "the first run, after a whole copy");
    assert!(run_without(2, AGAIN));
    assert!(run_without(3, &["--restart", "--overwrite"]));
    assert!(!run_without(4, &["--restart", "--full", "--deletes", "never"]));
}

fn a_table_of_the_users_own_is_asked_to_keep_finer_times(db: Database) {
    let copy = Copy::new(db, CHANGES);
    let create = "CREATE TABLE t (id integer PRIMARY KEY, seen timestamp(3) NULL)";
    copy.target.execute(create);
    copy.follows(&format!("{create}; INSERT INTO t (id) VALUES (1)"), &["t"]);
    let change = per_database!(copy.source,
        Postgres => "ALTER TABLE t ALTER seen TYPE timestamp(6)",
        MySql => "ALTER TABLE t MODIFY seen timestamp(6) NULL",
    );
    copy.source.execute(change);
    copy.run(&[]).fails(&["ALTER TABLE", "timestamp(6)"]);
    copy.target.execute(change);
    copy.follows("UPDATE t SET seen = '2024-01-01 00:00:00.123456'", &["t"]);
}
