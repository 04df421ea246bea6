//! `cdc_origin`, from each server into a table.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::{
    database::{Database, Kind},
    *,
};

struct Replica {
    source: Database,
    target: Database,
}

impl Replica {
    fn new(source: Database, target: Database, middle: Json, destination: Json) -> Self {
        let this = Self { source, target };
        this.write(json!({}), middle, destination);
        this
    }

    fn write(&self, origin: Json, middle: Json, destination: Json) {
        let origin =
            with(&json!({"type": "cdc_origin", "connection": self.source.url, "tables": "*"}), origin);
        let own = json!({"table": "${record:attribute('table')}", "create": true, "strategy": "changes"});
        let mut stages = vec![origin];
        stages.extend(middle.as_array().cloned().unwrap());
        stages.push(self.target.stage("sql_destination", with(&own, destination)));
        self.source.sandbox.pipeline(json!({"stages": stages}));
    }

    fn run(&self, flags: &[&str]) -> Finished {
        self.source.sandbox.run(flags)
    }

    #[track_caller]
    fn agrees_on(&self, query: &str) {
        assert_eq!(self.target.rows(query), self.source.rows(query));
    }

    #[track_caller]
    fn syncs(&self, changes: &str, query: &str) -> Finished {
        self.source.execute(changes);
        let run = self.run(&[]).succeeds();
        self.agrees_on(query);
        run
    }
}

impl Drop for Replica {
    /// A server has only so many slots.
    fn drop(&mut self) {
        self.source.sandbox.subcommand(&["reset", "p.json"]);
    }
}

fn plain(db: Database) -> Replica {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, note varchar(20))")
        .execute("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (10, 'c')");
    let target = db.sibling();
    Replica::new(db, target, json!([]), json!({}))
}

const ALL: &str = "SELECT * FROM t ORDER BY 1";

on_servers!(
    each_kind_of_change_arrives,
    a_snapshot_and_a_change_give_the_same_value_for_every_type,
    a_large_value_is_kept_and_masked_once_whatever_happens_to_its_row,
    a_crash_at_any_step_loses_and_repeats_nothing,
    foreign_keys_hold_in_the_target,
    old_changes_are_read_with_the_columns_that_they_had,
    a_dropped_column_stays_sensitive_in_the_log,
    a_copy_keeps_no_row_that_was_deleted_while_it_looked_away,
    a_table_that_cannot_be_followed_is_refused_or_read_again,
    a_snapshot_begins_although_some_transaction_is_always_open,
    random_writers_and_kills_leave_the_target_equal_to_the_source,
);

fn each_kind_of_change_arrives(db: Database) {
    let replica = plain(db);
    assert_eq!(replica.syncs("CREATE TABLE empty_one (id integer PRIMARY KEY)", ALL).report["read"], 3);
    replica.agrees_on("SELECT * FROM empty_one");
    replica.syncs("INSERT INTO t VALUES (3, NULL); UPDATE t SET note = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET id = 11 WHERE id = 10", ALL);
    replica.syncs("INSERT INTO t VALUES (4, 'a'); TRUNCATE t; INSERT INTO t VALUES (5, 'b')", ALL);
    // With a temporary table about, MySQL and MariaDB log what they roll back.
    replica.syncs(
        "BEGIN; INSERT INTO t VALUES (6, 'a'); SAVEPOINT s; CREATE TEMPORARY TABLE x (a integer); INSERT INTO t VALUES (7, 'undone');
         ROLLBACK TO SAVEPOINT s; INSERT INTO t VALUES (8, 'a'); COMMIT",
        ALL,
    );
    replica.syncs("CREATE TABLE later (id integer PRIMARY KEY); INSERT INTO later VALUES (1); INSERT INTO t VALUES (9, 'a')", "SELECT * FROM later, t ORDER BY 2");
    assert_eq!(replica.run(&[]).succeeds().report["read"], 0);
    replica.source.sandbox.subcommand(&["verify", "p.json"]).succeeds();
    replica.target.execute("INSERT INTO t VALUES (99, 'stray')");
    replica.run(&["--full"]).succeeds();
    replica.agrees_on(ALL);
    replica.write(json!({}), json!([]), json!({"strategy": "upsert"}));
    replica.run(&["--full"]).fails(&["deletes for rows"]);
}

fn a_snapshot_and_a_change_give_the_same_value_for_every_type(db: Database) {
    let postgres = r#"boolean=true|smallint=-32768|bigint=9223372036854775807|real=0.1|float8='NaN'|float8='-Infinity'|float8=1e300|numeric(12,2)=-1.50|numeric=1e40|numeric='NaN'
        |text='雪"\'|char(4)='a'|bytea='\x00ff'|date='0044-03-15 BC'|date='infinity'|time='24:00'|time='01:02:03.5'|timestamp='9999-12-31 23:59:59.999999'
        |timestamptz='2024-01-01 15:00+05'|timetz='10:00+02'|interval='1 mon 2 days 3s'|uuid='a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'|json='{"a":  1}'|jsonb='{"a":1.0}'
        |int[]='{1,NULL}'|inet='10.0.0.1'|cidr='10.0.0.0/8'|money=1.5|bit(3)='101'|size='m'|amount=1.5|xml='<a/>'|int4range='[1,5)'|point='(1,2)'"#;
    let mysql = r#"year=2024|tinyint(1)=-5|tinyint unsigned=255|year=0|smallint=-32768|mediumint=-8388608|mediumint unsigned=16777215|int unsigned=4294967295
        |bit(10)=513|bigint unsigned=18446744073709551615|bigint=-9223372036854775808|bit(64)=18446744073709551615|float=0.1|double=-1e300|decimal(12,2)=-1.50|decimal(4,4)=0.0001
        |decimal(65,30)=-12345678901234567890.5|geometry=point(1, 2)|char(4)='a '|char(100)='雪'|varchar(300)='😀 '|varchar(9) CHARACTER SET latin1='é€'|text='x'|binary(4)=0x6100
        |varbinary(9)=0xff00|blob=0x00|enum('s','m','l')='m'|set('a','é','c') CHARACTER SET latin1='é,c'|date='0000-00-00'|date='9999-12-31'|time(3)='-838:59:58.5'|time(6)='01:02:03.000004'
        |time(1)='-00:00:00.5'|datetime='2024-01-31 09:05:00'|datetime(4)='1000-01-01 00:00:00.1234'|timestamp(6) NULL='2038-01-01 00:00:00.5'|timestamp NULL=0
        |json='{"bb": [1, 1.0, 1e20, 1e15, 0.00001, -5, "é\\n", null], "c": {"a": true}}'|json=json_object('d', 1.50, 't', CAST('2024-01-31' AS DATE), 'u', CAST('2024-01-31 09:05:00' AS DATETIME))"#;
    let mariadb = "|uuid='123e4567-e89b-12d3-a456-426655440000'|uuid='a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'|inet6='2001:db8::'|inet4='10.0.0.0'|varchar(9) COLLATE utf8mb4_uca1400_ai_ci='é'";
    let mut cases = per_database!(db, Postgres => postgres, MySql => mysql).to_owned();
    cases += if db.rows("SELECT version()")[0].contains("MariaDB") { mariadb } else { "" };
    if db.kind == Kind::Postgres {
        db.execute("CREATE TYPE size AS ENUM ('s', 'm'); CREATE DOMAIN amount AS numeric(6,3)");
    }
    let (types, values): (Vec<_>, Vec<_>) =
        cases.split('|').map(|case| case.trim_end().split_once('=').unwrap()).unzip();
    let columns: String =
        types.iter().enumerate().map(|(index, kind)| format!(", c{index} {kind}")).collect();
    db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY, n integer{columns})"));
    db.execute(&format!(
        "INSERT INTO t VALUES (1, 0, {}); INSERT INTO t (id, n) VALUES (2, 0)",
        values.join(", ")
    ));
    let replica = Replica { source: db, target: Database::sqlite() };
    let stages = json!([
        {"type": "cdc_origin", "connection": replica.source.url, "tables": "t"},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]);
    let sandbox = replica.source.sandbox.pipeline(json!({"stages": stages}));
    replica.run(&[]).succeeds();
    replica.source.execute("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2");
    replica.run(&[]).succeeds();
    let records = sandbox.records("out");
    assert_eq!(records.len(), 4);
    let mut differences = Vec::new();
    for (snapshot, change) in records.iter().zip(&records[2..]) {
        let pairs = types
            .iter()
            .enumerate()
            .map(|(index, kind)| (kind, &snapshot[format!("c{index}")], &change[format!("c{index}")]));
        differences
            .extend(pairs.filter(|(_, before, after)| before != after).map(|pair| format!("{pair:?}")));
    }
    assert_eq!(differences, [""; 0]);
}

fn a_large_value_is_kept_and_masked_once_whatever_happens_to_its_row(db: Database) {
    let mut roll = dice(1);
    let body: String = (0..50_000).map(|_| char::from(b'a' + roll(26) as u8)).collect();
    let middle = json!([
        {"type": "expression_evaluator", "set": {"body": "<${record:value('/body')}>"}},
        {"type": "filter", "when": "${record:value('/n') < 100}"},
        {"type": "field_masker", "rules": [{"fields": "ssn", "method": "fpe"}]},
    ]);
    for destination in
        [json!({}), json!({"strategy": "scd", "key": "ssn", "roles": {"is_current": "current"}})]
    {
        let source =
            Database { sandbox: Sandbox::new().with_variable("PIPELINE_MASK_KEY", MASK_KEY), ..db.sibling() };
        let replica = Replica { source, target: Database::sqlite() };
        replica.source.execute("CREATE TABLE t (ssn varchar(11) PRIMARY KEY, n integer, body text)");
        replica.write(json!({"sensitive": "t.ssn"}), middle.clone(), destination.clone());
        replica.run(&[]).succeeds();
        for changes in [
            format!(
                "INSERT INTO t VALUES ('901-00-0001', 1, '{body}'), ('901-00-0009', 1, ''); UPDATE t SET n = 2"
            ),
            "UPDATE t SET n = 3; DELETE FROM t WHERE ssn = '901-00-0009'".into(),
            "UPDATE t SET ssn = '901-00-0002'; UPDATE t SET ssn = '901-22-3333'".into(),
        ] {
            replica.source.execute(&changes);
            replica.run(&[]).succeeds();
        }
        let current = if destination == json!({}) { "" } else { "WHERE is_current" };
        assert_eq!(
            replica.target.rows(&format!("SELECT ssn, n, body = '<{body}>' FROM t {current}")),
            ["110-26-7988|3|1"]
        );
        assert_eq!(
            replica
                .target
                .rows("SELECT count(*) FROM t WHERE length(body) NOT IN (2, 50002) OR body IS NULL"),
            ["0"]
        );
    }
}

fn a_crash_at_any_step_loses_and_repeats_nothing(db: Database) {
    let replica = plain(db);
    let (sandbox, flags) = (&replica.source.sandbox, ["--batch-rows", "2", "--commit-rows", "2"]);
    // As a log of changes, in which a repeat would show.
    replica.write(json!({}), json!([]), json!({"strategy": "insert", "table": "log"}));
    for (round, point) in ["spooled:1", "sealed:1", "delivered:1", "released:2", "spooled:1", "written:1"]
        .into_iter()
        .enumerate()
    {
        assert_ne!(sandbox.spawn_run_crashing_at(point, &flags).exit_status(), Some(0));
        let rows: Vec<_> = (0..5).map(|row| format!("({}, 'a')", 100 + 10 * round + row)).collect();
        replica.source.execute(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
    }
    replica.run(&flags).succeeds();
    assert_eq!(replica.target.rows("SELECT * FROM log ORDER BY 1"), replica.source.rows(ALL));
}

fn foreign_keys_hold_in_the_target(db: Database) {
    let target = db.sibling();
    for side in [&db, &target] {
        side.execute(
            "CREATE TABLE z_parent (id integer PRIMARY KEY);
             CREATE TABLE child (id integer PRIMARY KEY, parent integer, FOREIGN KEY (parent) REFERENCES z_parent (id) ON UPDATE CASCADE)",
        );
    }
    let replica = Replica::new(db, target, json!([]), json!({}));
    let both = "SELECT * FROM z_parent p LEFT JOIN child c ON c.parent = p.id ORDER BY 1, 2";
    replica.write(json!({"exclude": "child"}), json!([]), json!({}));
    replica.run(&[]).succeeds();
    replica.write(json!({}), json!([]), json!({}));
    replica.syncs("INSERT INTO z_parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2)", both);
    replica.syncs(
        "INSERT INTO child VALUES (3, 1); INSERT INTO z_parent VALUES (3); INSERT INTO child VALUES (4, 3); DELETE FROM child WHERE parent = 2;
         DELETE FROM z_parent WHERE id = 2; INSERT INTO z_parent VALUES (2); INSERT INTO child VALUES (5, 2)",
        both,
    );
    replica.syncs("UPDATE z_parent SET id = 7 WHERE id = 1", both);
    replica.syncs("UPDATE z_parent SET id = id + 10", both);
}

/// A destination that needs every change, so that no snapshot can stand in for those around a migration.
fn keeps_the_log() -> Json {
    json!({"strategy": "insert"})
}

fn old_changes_are_read_with_the_columns_that_they_had(db: Database) {
    let replica = plain(db);
    replica.write(json!({}), json!([]), keeps_the_log());
    replica.run(&[]).succeeds();
    let add = per_database!(
        replica.source,
        Postgres => "ALTER TABLE t ADD extra integer",
        MySql => "ALTER TABLE t ADD extra integer AFTER id",
    );
    replica.source.execute(&format!(
        "INSERT INTO t VALUES (3, 'old'); {add}; INSERT INTO t (id, note, extra) VALUES (4, 'new', 7)"
    ));
    replica.run(&[]).fails(&["no column for the field `extra`"]);
    replica.write(json!({}), json!([]), json!({"strategy": "insert", "new_fields": "add"}));
    replica.run(&[]).succeeds();
    replica.agrees_on("SELECT id, note, extra FROM t ORDER BY 1");

    // A sensitive column stays so under the name that it had.
    replica
        .source
        .execute("INSERT INTO t (id, note) VALUES (5, 'CANARY'); ALTER TABLE t RENAME COLUMN note TO secret");
    let mask = json!([{"type": "field_masker", "rules": [{"fields": "secret", "method": "null"}]}]);
    replica.write(json!({"sensitive": "secret"}), mask, keeps_the_log());
    replica.run(&[]).fails(&["unmasked", "`note`"]);
}

fn a_dropped_column_stays_sensitive_in_the_log(db: Database) {
    let replica = plain(db);
    let mask = json!([{"type": "field_masker", "rules": [{"fields": "note", "method": "null"}]}]);
    replica.write(json!({"sensitive": "note"}), mask, keeps_the_log());
    replica.run(&[]).succeeds();
    replica.source.execute("INSERT INTO t VALUES (5, 'CANARY'); ALTER TABLE t DROP COLUMN note");
    replica.write(json!({}), json!([]), keeps_the_log());
    replica.run(&[]).fails(&["unmasked", "`note`"]);
    replica.write(json!({}), json!([{"type": "field_remover", "fields": "note?"}]), keeps_the_log());
    replica.run(&[]).succeeds();
    assert_eq!(replica.target.rows("SELECT * FROM t WHERE id = 5"), ["5|NULL"]);
}

fn a_copy_keeps_no_row_that_was_deleted_while_it_looked_away(db: Database) {
    let replica = plain(db);
    let (source, target) = (&replica.source, &replica.target);
    let copy = |flags: &[&str]| {
        source.sandbox.subcommand(&[&["copy", &source.url, &target.url], flags].concat()).succeeds()
    };
    copy(&[]);
    source.execute("CREATE TABLE other (id integer PRIMARY KEY)");
    for id in [1, 2] {
        source.execute(&format!("DELETE FROM t WHERE id = {id}"));
        copy(&["--changes", "--tables", "t"]);
        replica.agrees_on(ALL);
        copy(&["--changes", "--tables", "other"]);
    }
    if source.kind == Kind::Postgres {
        source.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()");
    }
}

fn a_table_that_cannot_be_followed_is_refused_or_read_again(db: Database) {
    let replica = plain(db);
    if replica.source.kind == Kind::MySql {
        replica.run(&[]).succeeds();
        replica
            .syncs("SET binlog_format = STATEMENT; UPDATE t SET note = 'z'", ALL)
            .says(&["gets a new snapshot"]);
        return;
    }
    replica.source.execute("CREATE TABLE keyless (a integer)");
    replica.run(&[]).fails(&["keyless has no primary key", "exclude", "REPLICA IDENTITY FULL"]);
    replica.source.execute("ALTER TABLE keyless ADD PRIMARY KEY (a) DEFERRABLE, REPLICA IDENTITY FULL");
    replica.run(&[]).fails(&["keyless has a deferrable primary key"]);
    replica.write(json!({"exclude": "key*"}), json!([]), json!({}));
    replica.run(&[]).succeeds();
    // Once the others have had their snapshot, they go on without such a table.
    replica.write(json!({}), json!([]), json!({}));
    replica.source.execute("INSERT INTO t VALUES (3, 'c')");
    replica.run(&[]).fails(&["keyless is held", "deferrable"]);
    replica.agrees_on(ALL);
    replica.source.execute("DROP TABLE keyless; SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()");
    replica.run(&[]).fails(&["a new snapshot is needed", "--restart --full"]);
    replica.run(&["--restart", "--full"]).succeeds();
    replica.agrees_on(ALL);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_idle_slot_advances_and_reset_drops_it() {
    let replica = plain(Database::postgres());
    let (db, slots) = (&replica.source, "FROM pg_replication_slots WHERE database = current_database()");
    replica.write(json!({"tables": "t"}), json!([]), json!({}));
    db.sandbox.subcommand(&["validate", "p.json", "--connect"]).succeeds();
    assert_eq!(db.rows(&format!("SELECT 1 {slots}")), [""; 0]);
    let has_passed =
        |point: &str| db.rows(&format!("SELECT confirmed_flush_lsn >= '{point}' {slots}")) == ["t"];
    let write_elsewhere = || {
        db.execute("CREATE TABLE IF NOT EXISTS other (a int); INSERT INTO other VALUES (1)")
            .rows("SELECT pg_current_wal_lsn()")
            .remove(0)
    };
    replica.run(&[]).succeeds();
    let point = write_elsewhere();
    replica.run(&["--metrics-file", "m.txt"]).succeeds();
    assert!(
        has_passed(&point)
            && ["pipeline_lag_seconds{", "pipeline_log_retained_bytes{"]
                .iter()
                .all(|name| db.sandbox.read("m.txt").contains(name))
    );

    let mut run = db.sandbox.spawn_run(&["--follow"]);
    let point = write_elsewhere();
    wait_until("the slot advances", || has_passed(&point));
    run.signal("INT");
    assert_eq!(run.exit_status(), Some(0), "{}", run.log());
    db.sandbox.subcommand(&["reset", "p.json"]).succeeds();
    assert_eq!(db.rows(&format!("SELECT 1 {slots} UNION ALL SELECT 1 FROM pg_publication")), [""; 0]);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_transaction_too_large_to_hold_is_read_twice() {
    let replica = plain(Database::mysql());
    replica.source.execute("ALTER TABLE t MODIFY note longtext");
    replica.run(&[]).succeeds();
    let insert = |id: usize| format!("INSERT INTO t VALUES ({id}, repeat('x', 6000000));");
    let changes = format!(
        "BEGIN; {} SAVEPOINT s; CREATE TEMPORARY TABLE x (a int); {} ROLLBACK TO s; {} {} COMMIT; DELETE FROM t WHERE id = 1",
        insert(3),
        insert(4),
        insert(5),
        insert(6)
    );
    replica.syncs(&changes, "SELECT id, length(note) FROM t ORDER BY 1");
}

fn a_snapshot_begins_although_some_transaction_is_always_open(db: Database) {
    let (replica, is_done) = (plain(db), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (writer, pause) in [(1, 310), (2, 430), (3, 590)] {
            let mut session = replica.source.session();
            session(&format!("BEGIN; INSERT INTO t VALUES ({writer}000, 'a')"));
            scope.spawn(move || {
                for made in (1..).take_while(|_| !is_done.load(SeqCst)) {
                    std::thread::sleep(std::time::Duration::from_millis(pause));
                    session(&format!("COMMIT; BEGIN; INSERT INTO t VALUES ({}, 'a')", writer * 1000 + made));
                }
                session("COMMIT");
            });
        }
        let run = replica.run(&[]);
        is_done.store(true, SeqCst);
        assert!(!run.stderr.contains("trying again"), "{}", run.stderr);
        run.succeeds();
    });
    replica.run(&[]).succeeds();
    replica.agrees_on(ALL);
}

fn random_writers_and_kills_leave_the_target_equal_to_the_source(db: Database) {
    for by_watermark in [false, true] {
        let replica = Replica::new(db.sibling(), Database::postgres(), json!([]), json!({}));
        let (source, now) = (&replica.source, per_database!(db, Postgres => "now()", MySql => "now(6)"));
        source.execute(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, n integer, at {})",
            per_database!(db, Postgres => "timestamp", MySql => "datetime(6)")
        ));
        if by_watermark {
            replica.write(
                json!({"type": "sql_origin", "incremental": {"columns": "at"}}),
                json!([]),
                json!({"strategy": "upsert"}),
            );
        }
        let is_done = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            for writer in 0..3 {
                let (mut session, mut roll) = (source.session(), dice(writer as u64));
                // Each has ids of its own, so that none waits for another.
                scope.spawn(move || {
                    session("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
                    for made in (1..).take_while(|_| !is_done.load(SeqCst)) {
                        let (new, old) = (writer * 1_000_000 + made, writer * 1_000_000 + roll(made));
                        session(&format!("BEGIN; INSERT INTO t VALUES ({new}, 0, {now})"));
                        session(&match roll(if by_watermark { 1 } else { 3 }) {
                            0 => format!("UPDATE t SET n = n + 1, at = {now} WHERE id = {old}"),
                            1 => format!("DELETE FROM t WHERE id = {old}"),
                            _ => format!("UPDATE t SET id = id + 500000 WHERE id = {old}"),
                        });
                        std::thread::sleep(std::time::Duration::from_millis(if roll(60) == 0 {
                            2500
                        } else {
                            5
                        }));
                        session(if roll(10) == 0 { "ROLLBACK" } else { "COMMIT" });
                    }
                });
            }
            let mut roll = dice(7);
            let kills = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                for _ in 0..4 {
                    let mut run =
                        source.sandbox.spawn_run(&["--follow", "--poll", "50ms", "--commit-rows", "20"]);
                    run.wait_for("sealed commit");
                    std::thread::sleep(std::time::Duration::from_millis(roll(1200) as u64));
                }
            }));
            is_done.store(true, SeqCst);
            kills.unwrap();
        });
        // The first may only finish the pass that was interrupted.
        (0..2).for_each(|_| drop(replica.run(&[]).succeeds()));
        replica.agrees_on("SELECT id, n FROM t ORDER BY 1");
        assert!(replica.target.count("t") > 10);
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn following_outlasts_a_restart_and_a_lost_log_or_a_wrong_setting_is_named() {
    let (servers, databases) = servers::OwnServers::start();
    let [postgres, mariadb] = databases.map(plain);
    let watermark = plain(postgres.source.sibling());
    watermark.write(
        json!({"type": "sql_origin", "incremental": {"columns": "id"}}),
        json!([]),
        json!({"strategy": "upsert"}),
    );
    let replicas = [&postgres, &mariadb, &watermark];
    let mut runs = replicas.map(|replica| replica.source.sandbox.spawn_run(&["--follow", "--poll", "50ms"]));
    for id in [20, 21] {
        for (replica, run) in replicas.iter().zip(&mut runs) {
            replica.source.execute(&format!("INSERT INTO t VALUES ({id}, 'a')"));
            wait_until("the row arrives", || {
                assert!(run.child.try_wait().unwrap().is_none(), "{}", run.log());
                replica.target.count_if_exists("t") == Some(id - 16)
            });
            replica.agrees_on(ALL);
        }
        if id == 20 {
            servers.restart();
        }
    }
    drop(runs);

    mariadb.source.execute("RESET MASTER");
    mariadb.run(&[]).fails(&["purged or reset", "a new snapshot is needed"]);
    mariadb.source.execute("SET GLOBAL binlog_row_metadata = MINIMAL");
    mariadb.run(&["--restart", "--full"]).fails(&["binlog_row_metadata is MINIMAL", "'FULL'"]);
    postgres.source.execute("ALTER TABLE t REPLICA IDENTITY NOTHING");
    postgres.run(&[]).fails(&["REPLICA IDENTITY DEFAULT"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backlog_that_the_server_has_no_room_for_is_streamed() {
    let (source, target) = (Database::postgres(), Database::sqlite());
    let name = source.name();
    source.execute("CREATE TABLE t (id integer PRIMARY KEY)");
    let copy = || source.sandbox.subcommand(&["copy", &source.url, &target.url, "--changes"]).succeeds();
    copy();
    source.execute("INSERT INTO t SELECT generate_series(1, 20000)");
    source.execute(&format!(
        "ALTER DATABASE {name} SET temp_file_limit = 0; ALTER DATABASE {name} SET work_mem = '256kB'"
    ));
    copy();
    assert_eq!(target.count("t"), 20_000);
    source.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()");
}
