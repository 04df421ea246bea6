//! Each kind of migration, one after another on one replica.

use super::*;

on_servers!(
    a_change_log_follows_migrations_of_columns_and_keys,
    a_watermark_follows_migrations_of_columns_and_keys,
    tables_and_partitions_come_and_go,
    a_whole_copy_gives_up_the_restrictions_that_refuse_its_sources_rows,
    a_table_of_the_users_own_stops_with_its_statements,
    a_history_outlasts_a_migration,
    a_table_is_still_ours_after_a_crash_at_its_creation,
);

fn migrate_columns_and_keys(copy: &Copy) {
    let db = &copy.source;
    let retype = |column: &str, to: &str| {
        per_database!(db,
            Postgres => format!("ALTER TABLE t ALTER {column} TYPE {to} USING {column}::{to}"),
            MySql => format!("ALTER TABLE t MODIFY {column} {to}"),
        )
    };
    let add = |columns: &str, values: &str| format!("INSERT INTO t (at, {columns}) VALUES (now(), {values})");
    let drop_key = per_database!(db, Postgres => "DROP CONSTRAINT t_pkey", MySql => "DROP PRIMARY KEY");
    let allow_nulls =
        per_database!(db, Postgres => "ALTER plan DROP NOT NULL", MySql => "MODIFY plan varchar(9) NULL");
    for changes in [
        format!(
            "CREATE TABLE t (id integer PRIMARY KEY, v varchar(3), must integer NOT NULL, n varchar(9), {AT});
             INSERT INTO t (id, v, must, n) VALUES (1, 'a', 0, '7'), (2, 'b', 0, '8'); {}",
            add("id, v, must", "3, 'c', 0")
        ),
        format!(
            "ALTER TABLE t ADD plan varchar(9) NOT NULL DEFAULT 'free'; {}; {}",
            retype("v", "varchar(50)"),
            add("id, v, must", "4, 'much longer', 0")
        ),
        format!(
            "{}; ALTER TABLE t DROP must; ALTER TABLE t RENAME COLUMN v TO w; {}",
            add("id, v, must", "5, 'e', 0"),
            add("id, w", "6, 'f'")
        ),
        format!(
            "{}; {}; {}",
            retype("id", "bigint"),
            retype("n", "integer"),
            add("id, w, n", "5000000000, 'g', 1")
        ),
        format!("ALTER TABLE t {allow_nulls}; {}", add("id, w, plan", "7, 'h', NULL")),
        // The column has the name and the type that it had, and other values.
        "ALTER TABLE t DROP n; ALTER TABLE t ADD n integer DEFAULT 3".into(),
        format!("ALTER TABLE t {drop_key}, ADD PRIMARY KEY (id, w); {}", add("id, w", "1, 'z'")),
    ] {
        copy.follows(&changes, &["t"]);
    }
}

fn a_change_log_follows_migrations_of_columns_and_keys(db: Database) {
    let copy = Copy::new(db, CHANGES);
    migrate_columns_and_keys(&copy);
    let run = copy.follows("CREATE INDEX by_w ON t (w)", &["t"]);
    assert!(!run.stderr.contains("snapshot"), "{}", run.stderr);
}

fn a_watermark_follows_migrations_of_columns_and_keys(db: Database) {
    migrate_columns_and_keys(&Copy::new(db, WATERMARK));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_in_sqlite_follows_them_too() {
    migrate_columns_and_keys(&Copy::onto(Database::sqlite(), Database::postgres(), CHANGES));
}

fn tables_and_partitions_come_and_go(db: Database) {
    for flags in [CHANGES, WATERMARK] {
        let copy = Copy::new(db.sibling(), flags);
        let columns = format!("id integer NOT NULL, yr integer NOT NULL, {AT}, PRIMARY KEY (id, yr)");
        let partitioned = per_database!(db,
            Postgres => "PARTITION BY LIST (yr); CREATE TABLE p1 PARTITION OF ev FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF ev FOR VALUES IN (2)",
            MySql => "PARTITION BY LIST (yr) (PARTITION p1 VALUES IN (1), PARTITION p2 VALUES IN (2))",
        );
        let create = format!(
            "CREATE TABLE t ({columns}); INSERT INTO t (id, yr) VALUES (1, 1), (2, 2); CREATE TABLE gone ({columns}); INSERT INTO gone (id, yr) VALUES (1, 1);
             CREATE TABLE ev ({columns}) {partitioned}; INSERT INTO ev (id, yr, at) VALUES (1, 1, now()), (2, 2, now())"
        );
        copy.follows(&create, &["t", "gone", "ev"]);
        let swap = format!(
            "CREATE TABLE t_new ({columns}); INSERT INTO t_new (id, yr) VALUES (2, 2), (3, 3);
             ALTER TABLE t RENAME TO t_old; ALTER TABLE t_new RENAME TO t; DROP TABLE gone; {}",
            per_database!(db, Postgres => "DROP TABLE p1", MySql => "ALTER TABLE ev DROP PARTITION p1")
        );
        copy.follows(&swap, &["t", "t_old", "ev"]).says(&["gone has been dropped or renamed"]);
        assert_eq!(copy.target.count("gone"), 1);
        let status = copy.ask("status", &[]).succeeds().stdout;
        assert!(status.contains("gone: dropped or renamed") && status.contains("Lag: "), "{status}");
        let attach = per_database!(db,
            Postgres => "ALTER TABLE ev ATTACH PARTITION p3 FOR VALUES IN (3)",
            MySql => "ALTER TABLE ev ADD PARTITION (PARTITION p3 VALUES IN (3)); ALTER TABLE ev EXCHANGE PARTITION p3 WITH TABLE p3",
        );
        copy.follows(
            &format!("CREATE TABLE p3 ({columns}); INSERT INTO p3 (id, yr) VALUES (3, 3); {attach}"),
            &["ev"],
        );
        copy.follows(
            per_database!(db, Postgres => "TRUNCATE p2", MySql => "ALTER TABLE ev TRUNCATE PARTITION p2"),
            &["ev"],
        );
        if db.kind == Kind::Postgres {
            let partition = "CREATE TABLE p4 PARTITION OF ev FOR VALUES IN (4)";
            copy.follows(
                &format!("{partition}; INSERT INTO ev VALUES (4, 4, now()); DROP TABLE p4"),
                &["ev"],
            );
            let run = copy.follows(partition, &["ev"]);
            assert!(!run.stderr.contains("migrated"), "{}", run.stderr);
        }
    }
}

fn a_table_of_the_users_own_stops_with_its_statements(db: Database) {
    let copy = Copy::new(db, CHANGES);
    let tables = "CREATE TABLE t (id integer PRIMARY KEY, v varchar(3), old integer);
                  CREATE TABLE child (id integer PRIMARY KEY, t integer, FOREIGN KEY (t) REFERENCES t (id))";
    copy.target.execute(tables).execute("INSERT INTO t VALUES (9, 'own', 9)");
    copy.source.execute(tables).execute("INSERT INTO t VALUES (1, 'a', 1)");
    copy.run(&["--overwrite"]).succeeds();
    let widen =
        per_database!(copy.source, Postgres => "ALTER v TYPE varchar(9)", MySql => "MODIFY v varchar(9)");
    copy.source.execute(&format!(
        "ALTER TABLE t ADD more integer DEFAULT 5, DROP old, {widen}; INSERT INTO t VALUES (2, 'longer', 6); INSERT INTO child VALUES (1, 2)"
    ));
    let stopped = copy.run(&[]).fails(&["was not made by a pipeline", "DROP COLUMN"]);
    assert_eq!(copy.target.rows("SELECT * FROM t"), ["1|a|1"]);
    for statement in stopped.stderr.lines().filter(|line| line.trim_start().starts_with("ALTER TABLE")) {
        copy.target.execute(statement);
    }
    copy.follows("SELECT 1", &["t", "child"]);
}

fn a_history_outlasts_a_migration(db: Database) {
    let target = db.sibling();
    let roles = json!({"version": "version", "is_current": "current"});
    let stages = json!([
        {"type": "cdc_origin", "connection": db.url, "tables": "t"},
        target.stage("sql_destination", json!({"create": true, "strategy": "scd", "key": "id", "roles": roles})),
    ]);
    let sandbox = db.sandbox.pipeline(json!({"stages": stages}));
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1, 0), (2, 0)");
    sandbox.run(&[]).succeeds();
    db.execute(
        "UPDATE t SET n = 1 WHERE id = 1; ALTER TABLE t ADD more integer; UPDATE t SET more = 2 WHERE id = 1",
    );
    sandbox.run(&[]).succeeds();
    let versions = "SELECT id, version, n, more FROM t ORDER BY 1, 2";
    assert_eq!(target.rows(versions), ["1|1|0|NULL", "1|2|1|NULL", "1|3|1|2", "2|1|0|NULL"]);
    drop_slots(&db);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stage_that_reads_a_renamed_column_stops_the_run() {
    let (db, target) = (Database::postgres(), Database::sqlite());
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, price integer); INSERT INTO t VALUES (1, 5)");
    db.execute("CREATE TABLE other (id integer PRIMARY KEY, price integer)");
    let stages = json!([
        {"type": "cdc_origin", "connection": db.url, "tables": "*"},
        {"type": "filter", "when": "${record:value('/price') > 0}"},
        target.stage("sql_destination", json!({"table": "${record:attribute('table')}", "create": true, "strategy": "changes"})),
    ]);
    db.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    db.execute("ALTER TABLE t RENAME price TO cost").sandbox.run(&[]).fails(&["`price`"]);
    assert_eq!(target.rows("SELECT * FROM t"), ["1|5"]);
    drop_slots(&db);
}

fn a_table_is_still_ours_after_a_crash_at_its_creation(db: Database) {
    let copy = Copy::new(db, WATERMARK);
    copy.source.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, old integer, {AT}); INSERT INTO t (id) VALUES (1)"
    ));
    assert_eq!(copy.spawn("table_created:1", &[]).child.wait().unwrap().code(), None);
    copy.follows("SELECT 1", &["t"]);
    copy.follows("ALTER TABLE t DROP old", &["t"]);
}

fn a_whole_copy_gives_up_the_restrictions_that_refuse_its_sources_rows(db: Database) {
    let (create, migrate) = per_database!(db,
        Postgres => (
            "CREATE TYPE mood AS ENUM ('a'); ALTER TABLE t ADD mood mood DEFAULT 'a';
             CREATE TABLE p (id integer PRIMARY KEY, at timestamp) PARTITION BY RANGE (id);
             CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10)",
            "ALTER TYPE mood ADD VALUE 'b'; CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20)",
        ),
        MySql => (
            "ALTER TABLE t ADD mood enum('a') DEFAULT 'a';
             CREATE TABLE p (id integer PRIMARY KEY, at datetime) PARTITION BY RANGE (id) (PARTITION p1 VALUES LESS THAN (10))",
            "ALTER TABLE t MODIFY mood enum('a', 'b') DEFAULT 'a'; ALTER TABLE p ADD PARTITION (PARTITION p2 VALUES LESS THAN (20))",
        ),
    );
    for flags in [CHANGES, WATERMARK] {
        let mut copy = Copy::new(db.sibling(), &[]);
        let table = format!(
            "CREATE TABLE t (id integer PRIMARY KEY, email varchar(9), n integer, twice integer GENERATED ALWAYS AS (n * 2) STORED, {AT},
                CONSTRAINT one UNIQUE (email), CONSTRAINT small CHECK (n < 5));
             INSERT INTO t (id, email, n) VALUES (1, 'a', 1), (2, 'b', 1); {create}"
        );
        copy.follows(&table, &["t", "p"]);
        copy.flags = flags.iter().map(|flag| (*flag).to_owned()).collect();
        copy.follows(migrate, &["t", "p"]);
        let swap = "UPDATE t SET email = 'x' WHERE id = 1; UPDATE t SET email = 'a' WHERE id = 2; UPDATE t SET email = 'b' WHERE id = 1";
        let changes = "ALTER TABLE t DROP CONSTRAINT small; UPDATE t SET n = 9, mood = 'b', at = now(); INSERT INTO p VALUES (15, now())";
        let run = copy.follows(&format!("{swap}; {changes}"), &["t", "p"]);
        assert!(run.stderr.contains("has refused a row that its source has"), "{}", run.stderr);

        copy.flags.clear();
        copy.follows("SELECT 1", &["t", "p"]);
        assert!(
            copy.target.try_rows("INSERT INTO t (id, email) VALUES (3, 'a')").is_err(),
            "a whole copy restores them"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_composite_type_that_gains_a_field_is_read_again() {
    let copy = Copy::new(Database::postgres(), CHANGES);
    copy.follows("CREATE TYPE spot AS (x integer); CREATE TABLE t (id integer PRIMARY KEY, s spot); INSERT INTO t VALUES (1, '(1)')", &["t"]);
    copy.follows("ALTER TYPE spot ADD ATTRIBUTE y integer", &["t"]);
}
