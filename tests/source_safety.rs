//! A source is never harmed, and is never read in part with status 0.

use crate::harness::{
    database::{Database, Kind, new_user},
    servers::ServerPair,
    *,
};

/// A pipeline from the change log of `source` to a SQLite database. Its slot is dropped with it.
struct Replica<'a> {
    source: &'a Database,
    target: Database,
}

impl<'a> Replica<'a> {
    fn new(source: &'a Database) -> Self {
        Self::through(source, &source.url, json!({}))
    }

    /// `url` reaches the source, and `destination` has further settings.
    fn through(source: &'a Database, url: &str, destination: Json) -> Self {
        let target = Database::sqlite();
        let own = json!({"table": "${record:attribute('table')}", "create": true, "strategy": "changes"});
        let stages = json!([
            {"type": "cdc_origin", "connection": url, "tables": "t"},
            target.stage("sql_destination", with(&own, destination)),
        ]);
        target.sandbox.pipeline(json!({"stages": stages}));
        Self { source, target }
    }

    fn run(&self) -> Finished {
        self.target.sandbox.run(&[])
    }

    fn follow(&self) -> Running {
        let mut run = self.target.sandbox.spawn_run(&["--follow", "--poll", "50ms"]);
        run.wait_for("delivered commit");
        run
    }

    #[track_caller]
    fn catches_up(&self) {
        self.run().succeeds();
        assert_eq!(self.target.rows(ALL), self.source.rows(ALL));
    }
}

impl Drop for Replica<'_> {
    fn drop(&mut self) {
        self.target.sandbox.subcommand(&["reset", "p.json"]);
    }
}

const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1, 1), (2, 2)";
const ALL: &str = "SELECT id, n FROM t ORDER BY 1";
const WRITES: &str = "UPDATE t SET n = n + 1; DELETE FROM t WHERE id = 2";

fn slots_and_publications(db: &Database) -> Vec<String> {
    db.rows(
        "SELECT 'slot' FROM pg_replication_slots WHERE database = current_database() AND NOT temporary
         UNION ALL SELECT 'publication' FROM pg_publication",
    )
}

macro_rules! on_postgres {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$name(super::Database::postgres());
            }

            #[test]
            #[ignore = "needs PostgreSQL 18"]
            fn extra_postgres18() {
                super::$name(super::Database::postgres18());
            }
        }
    )*};
}

on_postgres!(
    a_table_with_a_generated_key_is_not_published,
    following_never_publishes_a_table_that_was_rebuilt_without_a_key,
    a_table_that_loses_its_identity_is_taken_out_and_later_gets_a_new_snapshot,
    a_first_run_that_fails_leaves_nothing_on_the_server,
    a_large_value_outlasts_a_change_of_key_in_a_partition,
);

fn a_table_with_a_generated_key_is_not_published(db: Database) {
    db.execute("CREATE TABLE t (n integer, id integer GENERATED ALWAYS AS (n * 2) STORED PRIMARY KEY)");
    db.execute("INSERT INTO t VALUES (1)");
    Replica::new(&db).run().fails(&["generated column in its primary key"]);
    db.execute(WRITES);
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn extra_postgres18_never_keeps_a_generated_column_in_a_published_identity() {
    for kind in ["STORED", "VIRTUAL"] {
        let db = Database::postgres18();
        let add_column = format!("ALTER TABLE t ADD twice integer GENERATED ALWAYS AS (n * 2) {kind}");
        db.execute(TABLE).execute(&add_column).execute("ALTER TABLE t REPLICA IDENTITY FULL");
        let (replica, remedy) = (Replica::new(&db), "ALTER TABLE public.t REPLICA IDENTITY DEFAULT");
        replica.run().fails(&["generated column in its replica identity", remedy]);
        assert_eq!(slots_and_publications(&db), [""; 0]);
        db.execute(remedy);
        replica.catches_up();
        db.execute(WRITES);
        replica.catches_up();

        db.execute("ALTER TABLE t DROP twice, REPLICA IDENTITY FULL");
        let mut run = replica.follow();
        db.execute(&add_column);
        run.wait_for("took public.t out of the publication");
        db.execute(WRITES);
        assert_eq!(run.exit_status(), Some(1));
    }
}

fn following_never_publishes_a_table_that_was_rebuilt_without_a_key(db: Database) {
    let replica = Replica::new(db.execute(TABLE));
    let mut run = replica.follow();
    db.execute("CREATE TABLE t_new AS TABLE t; DROP TABLE t; ALTER TABLE t_new RENAME TO t");
    let log = run.wait_for("has no primary key");
    assert!(!log.contains("out of the publication"), "{log}");
    db.execute(WRITES);
}

fn a_table_that_loses_its_identity_is_taken_out_and_later_gets_a_new_snapshot(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1), (2, 2)",
    );
    let replica = Replica::new(&db);
    replica.catches_up();
    for (migration, complaint, remedy) in [
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "has no primary key", "ALTER TABLE t ADD PRIMARY KEY (id)"),
        (
            "ALTER TABLE part REPLICA IDENTITY NOTHING",
            "ALTER TABLE public.part REPLICA IDENTITY DEFAULT",
            "ALTER TABLE public.part REPLICA IDENTITY DEFAULT",
        ),
    ] {
        assert!(db.execute(migration).try_rows(WRITES).is_err());
        replica.run().fails(&["took public.t out of the publication", complaint]);
        db.execute(WRITES).execute(remedy);
        replica.catches_up();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn following_unblocks_the_application_even_while_the_target_is_down() {
    let (db, target) = (Database::postgres(), Database::postgres());
    let proxy = proxy::Proxy::new(&target.url, proxy::Fault::CutAfter(0), 0);
    let replica = Replica::through(db.execute(TABLE), &db.url, json!({"connection": proxy.url}));
    replica.run().succeeds();
    proxy.faults_left.store(usize::MAX, std::sync::atomic::Ordering::SeqCst);
    let mut run = replica.target.sandbox.spawn_run(&["--follow"]);
    run.wait_for("trying again");
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey");
    run.wait_for("took public.t out of the publication");
    db.execute(WRITES);
    proxy.faults_left.store(0, std::sync::atomic::Ordering::SeqCst);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_publication_of_another_role_is_named_where_it_must_be_changed() {
    let db = Database::postgres();
    let url = new_user(db.execute(TABLE), "ALTER ROLE {user} REPLICATION; GRANT SELECT ON t TO {user}");
    let replica = Replica::through(&db, &url, json!({}));
    let obey = |run: Finished, lead: &str| {
        db.execute(run.stderr.split_once(lead).unwrap().1.lines().next().unwrap());
    };
    obey(replica.run().fails(&["cannot publish"]), "have an administrator run: ");
    replica.catches_up();

    let name = db.rows("SELECT pubname FROM pg_publication").remove(0);
    db.execute(&format!("ALTER PUBLICATION {name} SET (publish = 'insert')"));
    replica.run().fails(&["leave some changes out"]);
    db.execute(&format!("ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate')"));

    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey");
    obey(replica.run().fails(&["updates and deletes of public.t fail"]), "run at once: ");
    db.execute(WRITES);
    obey(replica.target.sandbox.subcommand(&["reset", "p.json"]).succeeds(), "have that role run: ");
    assert_eq!(slots_and_publications(&db), [""; 0]);
}

fn a_first_run_that_fails_leaves_nothing_on_the_server(db: Database) {
    let replica = Replica::new(db.execute(TABLE));
    let (target, sandbox) = (&replica.target, &replica.target.sandbox);
    for (columns, cause) in [
        ("other integer PRIMARY KEY, id integer, n integer", "have no field `other`"),
        ("id integer PRIMARY KEY, n integer CHECK (n > 1)", "check constraint"),
    ] {
        target.execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"));
        replica.run().fails(&[cause]);
        assert_eq!(slots_and_publications(&db), [""; 0], "{columns}");
    }
    // A run that is killed keeps them for its snapshot, until the run that resumes it fails.
    assert_ne!(sandbox.spawn_run_crashing_at("sealed:1", &[]).exit_status(), Some(0));
    assert_eq!(slots_and_publications(&db), ["slot", "publication"]);
    replica.run().fails(&["check constraint"]);
    assert_eq!(slots_and_publications(&db), [""; 0]);

    // Once a run has succeeded they are needed, whatever a later run or one with another state folder does.
    target.execute("DROP TABLE t; CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n < 3))");
    replica.catches_up();
    db.execute("UPDATE t SET n = 3");
    replica.run().fails(&["check constraint"]);
    db.execute("ALTER TABLE t RENAME TO away");
    sandbox.run(&["--state", "elsewhere"]).fails(&["there is no table"]);
    assert_eq!(slots_and_publications(&db), ["slot", "publication"]);
}

fn a_large_value_outlasts_a_change_of_key_in_a_partition(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer, body text) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF t DEFAULT; ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t SELECT 1, NULL, string_agg(md5(g::text), '') FROM generate_series(1, 500) g",
    );
    let replica = Replica::new(&db);
    replica.catches_up();
    db.execute("UPDATE t SET id = 2");
    replica.catches_up();
    assert_eq!(replica.target.rows("SELECT length(body) FROM t"), ["16000"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_log_prints_intervals_as_a_query_does() {
    let db = Database::postgres();
    let name = db.name();
    db.execute(&format!("ALTER DATABASE {name} SET IntervalStyle = sql_standard"));
    let replica = Replica::new(db.execute("CREATE TABLE t (id integer PRIMARY KEY, span interval)"));
    replica.run().succeeds();
    db.execute("INSERT INTO t VALUES (1, make_interval(days => -1, hours => -2))");
    replica.run().succeeds();
    assert_eq!(replica.target.rows("SELECT span FROM t"), ["-1 days -02:00:00"]);
}

/// The same database, reached through PgBouncer in transaction mode.
fn pooled(db: &Database) -> Database {
    db.reached_through(&server_setting("PIPELINE_TEST_PGBOUNCER"))
}

#[test]
#[ignore = "needs PgBouncer"]
fn extra_a_cancel_through_a_pooler_ends_only_our_statement() {
    let db = Database::postgres18();
    let pool = pooled(&db);
    let running = |text: &str| {
        db.count(&format!("pg_stat_activity WHERE datname = current_database() AND state = 'active' AND pid <> pg_backend_pid() AND query LIKE '%SELECT {text}%'"))
    };
    // The pool hands these three connections out in turn.
    let mut sessions = [(); 3].map(|()| pool.session());
    sessions.iter_mut().for_each(|session| session("BEGIN"));
    sessions.iter_mut().for_each(|session| session("COMMIT"));
    let mut holder = db.session();
    holder("SELECT pg_advisory_lock(1)");

    let step = json!({"name": "slow", "connection": pool.url, "transaction": false, "sql": ["SELECT 1", "SELECT pg_sleep(900)"]});
    let mut run = db.sandbox.write("p.json", json!({"steps": [step]}).to_string()).spawn_run(&[]);
    wait_until("our statement runs", || running("pg_sleep") == 1);
    // The application takes the other two, which we have used before.
    let application = [(); 2].map(|()| {
        let mut session = pool.session();
        std::thread::spawn(move || session("SELECT pg_advisory_xact_lock_shared(1)"))
    });
    wait_until("the application's statements run", || running("pg_advisory_xact") == 2);
    run.signal("INT");
    wait_until("our statement is cancelled", || running("pg_sleep") == 0);
    run.exit_status();
    holder("SELECT pg_advisory_unlock(1)");
    assert!(application.into_iter().all(|statement| statement.join().is_ok()));
}

#[test]
#[ignore = "needs PgBouncer"]
fn extra_a_read_through_a_pooler_leaves_row_security_on_for_the_application() {
    let db = Database::postgres18();
    let pool = pooled(db.execute(TABLE));
    db.sandbox.subcommand(&["scan", &pool.url]).succeeds();
    assert_eq!(pool.rows("SHOW row_security"), ["on"]);
}

fn reading(db: &Database, stages: Json) -> Finished {
    let mut stages = stages.as_array().cloned().unwrap();
    stages.push(json!({"type": "file_destination", "path": "out/", "format": "csv"}));
    db.sandbox.pipeline(json!({"stages": stages})).run(&["--full", "--append"])
}

const POLICY: &str = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY first ON t USING (id = 1)";

#[test]
#[ignore = "needs PostgreSQL"]
fn row_security_stops_every_kind_of_read_unless_it_is_asked_for() {
    let db = Database::postgres();
    db.execute(TABLE).execute(POLICY).execute(
        "CREATE VIEW v WITH (security_invoker) AS TABLE t;
         CREATE FUNCTION f() RETURNS SETOF t LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE t; END';
         CREATE TABLE a_open (id integer PRIMARY KEY, n integer); INSERT INTO a_open VALUES (1, 1), (2, 2)",
    );
    let url = new_user(&db, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}");
    let (visible, refusal) =
        (format!("{url}?visible_only=true"), ["row-level security", "visible_only=true"]);
    for settings in [
        json!({"table": "t"}),
        json!({"table": "t", "readers": 2}),
        json!({"table": "t", "incremental": {"columns": "id"}}),
        json!({"table": "v"}),
        json!({"query": "SELECT * FROM t"}),
        json!({"query": "SELECT * FROM f()"}),
        json!({"table": "a_open", "subset": {"a_open": "id IN (SELECT id FROM t)"}}),
    ] {
        let read = |url| {
            reading(&db, json!([with(&json!({"type": "sql_origin", "connection": url}), settings.clone())]))
        };
        read(&url).fails(&refusal);
        assert_eq!(read(&visible).succeeds().report["read"], 1, "{settings}");
    }
    let lookup = json!({"type": "lookup", "connection": url, "table": "t", "match": {"id": "id"}, "fetch": {"found": "n"}});
    reading(&db, json!([{"type": "sql_origin", "connection": url, "table": "a_open"}, lookup]))
        .fails(&refusal);
    db.sandbox.subcommand(&["scan", &url]).fails(&refusal);

    let target = Database::sqlite();
    db.sandbox.subcommand(&["copy", &url, &target.url]).fails(&refusal);
    assert!(!target.has_table("a_open"));
    db.sandbox.subcommand(&["copy", &visible, &target.url]).succeeds();
    assert_eq!(target.rows(ALL), ["1|1"]);

    // The policy hides the row that makes these tables differ, whichever of them is the target.
    for [from, to] in [[&url, &target.url], [&target.url, &url]] {
        let stages = json!([
            {"type": "sql_origin", "connection": from, "table": "t"},
            {"type": "sql_destination", "connection": to, "table": "t", "strategy": "upsert"},
        ]);
        db.sandbox.pipeline(json!({"stages": stages})).subcommand(&["verify", "p.json"]).fails(&refusal);
    }
    let count = json!({"steps": [{"name": "count", "connection": url, "query": "SELECT count(*) FROM t"}]});
    db.sandbox.write("job.json", count.to_string()).run_file("job.json", &[]).fails(&refusal);
}

#[cfg(feature = "odbc")]
#[test]
#[ignore = "needs PostgreSQL and its ODBC driver"]
fn row_security_stops_a_read_through_odbc() {
    let db = Database::postgres();
    let url = new_user(db.execute(TABLE).execute(POLICY), "GRANT SELECT ON t TO {user}");
    let db = Database { url, ..db }.through_odbc();
    let read = |connection: &str| {
        reading(&db, json!([{"type": "sql_origin", "connection": connection, "query": "SELECT * FROM t"}]))
    };
    read(db.connection()).fails(&["row-level security"]);
    assert_eq!(read(&format!("{};visible_only=true", db.connection())).succeeds().report["read"], 1);
}

on_servers!(
    a_copy_stops_if_its_role_cannot_read_a_table_or_a_column,
    rows_are_marked_and_versioned_at_the_time_of_their_commit,
);

fn a_copy_stops_if_its_role_cannot_read_a_table_or_a_column(db: Database) {
    db.execute(TABLE).execute("CREATE TABLE a_open (id integer PRIMARY KEY); INSERT INTO a_open VALUES (1)");
    db.execute("CREATE TABLE unseen (id integer PRIMARY KEY)");
    let url = new_user(&db, "GRANT SELECT ON a_open TO {user}; GRANT SELECT (id) ON t TO {user}");
    let target = Database::sqlite();
    let copy =
        |url: &str, flags: &[&str]| db.sandbox.subcommand(&[&["copy", url, &target.url], flags].concat());
    let hidden_table = per_database!(db, Postgres => "permission denied", MySql => "tables that are hidden");
    copy(&url, &["--exclude", "t"]).fails(&[hidden_table]);
    let hidden_column = per_database!(db, Postgres => "permission denied", MySql => "columns may be hidden");
    copy(&url, &["--tables", "a_open,t"]).fails(&[hidden_column]);
    assert!(!target.has_table("a_open"));
    copy(&url, &["--tables", "a_open"]).succeeds();
    if db.kind == Kind::MySql {
        copy(&format!("{url}?visible_only=true"), &[]).succeeds();
        assert_eq!(target.rows("SELECT * FROM t"), ["1", "2"]);
        let url = new_user(&db, "GRANT SELECT ON * TO {user}");
        db.sandbox.subcommand(&["copy", &url, "sqlite:whole.db"]).succeeds();
    }
}

fn a_column_that_only_the_log_would_show_stops_the_run(db: Database) {
    let grants =
        "GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO {user}; GRANT SELECT (id) ON t TO {user}";
    let url = new_user(db.execute(TABLE), grants);
    for url in [url.clone(), format!("{url}?visible_only=true")] {
        let replica = Replica::through(&db, &url, json!({}));
        replica.run().fails(&["columns that the catalogue hides", "grant SELECT on the table"]);
        assert!(!replica.target.has_table("t"));
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn a_hidden_column_stops_a_change_log_of_mariadb() {
    a_column_that_only_the_log_would_show_stops_the_run(Database::mysql());
}

#[test]
#[ignore = "needs MySQL 9"]
fn extra_a_hidden_column_stops_a_change_log_of_mysql9() {
    let url = server_setting("PIPELINE_TEST_MYSQL9");
    a_column_that_only_the_log_would_show_stops_the_run(Database::on_server(Kind::MySql, url));
}

#[test]
#[ignore = "needs MariaDB"]
fn changes_that_a_replica_or_a_filter_keeps_out_of_the_log_are_not_missed() {
    let pair = ServerPair::start(Kind::MySql, &["--binlog-ignore-db=pipeline"]);
    pair.primary.execute(TABLE);
    pair.catch_up();
    let from_replica = Replica::new(&pair.replica);
    from_replica.run().fails(&["log_slave_updates is OFF", "read from its primary"]);
    // A replica that runs only between our runs cannot be seen to be one.
    pair.replica.execute("STOP SLAVE");
    from_replica.catches_up();
    pair.primary.execute(WRITES);
    pair.replica.execute("START SLAVE");
    pair.catch_up();
    pair.replica.execute("STOP SLAVE");
    from_replica.catches_up();

    let (db, from_primary) = (&pair.primary, Replica::new(&pair.primary));
    from_primary.catches_up();
    assert_eq!(from_primary.run().succeeds().report["read"], 0);
    db.execute(&format!("USE pipeline; TRUNCATE {}.t", db.name()));
    from_primary.catches_up();
    let url = new_user(db, "GRANT SELECT, REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO {user}");
    Replica::through(db, &url, json!({})).run().fails(&["binlog_ignore_db", "grant PROCESS"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_replica_that_logs_what_it_applies_is_followed() {
    let pair = ServerPair::start(Kind::MySql, &["--log-slave-updates"]);
    let replica = Replica::new(&pair.replica);
    for (changes, count) in
        [(TABLE, 2), ("DELETE FROM t WHERE id = 2", 1), ("INSERT INTO t VALUES (3, 3)", 1)]
    {
        pair.primary.execute(changes);
        pair.catch_up();
        assert_eq!(replica.run().succeeds().report["read"], count);
    }
    assert_eq!(replica.target.rows(ALL), ["1|1", "3|3"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_change_log_is_not_read_from_a_standby() {
    let pair = ServerPair::start(Kind::Postgres, &[]);
    pair.primary.execute(TABLE);
    pair.catch_up();
    Replica::new(&pair.replica).run().fails(&["read from the primary"]);
}

fn rows_are_marked_and_versioned_at_the_time_of_their_commit(db: Database) {
    let target = db.sibling();
    let (fine, whole) = per_database!(
        db,
        Postgres => ("timestamp", "timestamptz(0)"),
        MySql => ("datetime(6)", "datetime"),
    );
    target.execute(&format!(
        "CREATE TABLE marked (id integer PRIMARY KEY, n integer, gone {whole});
         CREATE TABLE versions (id integer, n integer, since {fine}, until_ {fine}, touched {whole})"
    ));
    let roles = json!({"since": "effective", "until_": "expiration", "touched": "audit_last_changed"});
    let stages = json!([
        {"name": "read", "type": "cdc_origin", "connection": db.url, "tables": "t"},
        target.stage("sql_destination", json!({"name": "mark", "input": "read", "table": "marked", "strategy": "changes", "soft_delete": "gone"})),
        target.stage("sql_destination", json!({"name": "version", "input": "read", "table": "versions", "strategy": "scd", "key": "id", "roles": roles})),
    ]);
    let sandbox = db.execute(TABLE).sandbox.pipeline(json!({"stages": stages}));
    let mut run = sandbox.spawn_run(&["--follow"]);
    run.wait_for("delivered commit");

    // Each step begins in a second of its own, so that its times differ from the run's start and from one another's.
    let second = || jiff::Timestamp::now().strftime("%F %T").to_string();
    let commit = |changes: &str| {
        let earlier = second();
        wait_until("the next second", || second() > earlier);
        let before = second();
        db.execute(changes);
        (before, second())
    };
    let first = commit("UPDATE t SET n = 2 WHERE id = 1; DELETE FROM t WHERE id = 2");
    wait_until("the changes arrive", || target.count("versions") == 3);
    run.signal("INT");
    assert_eq!(run.exit_status(), Some(0), "{}", run.log());
    let last = commit("TRUNCATE t");
    commit("SELECT 1");
    sandbox.run(&[]).succeeds();
    sandbox.subcommand(&["reset", "p.json"]).succeeds();

    for (query, (before, after)) in [
        ("gone FROM marked WHERE id = 2", &first),
        ("until_ FROM versions WHERE id = 2", &first),
        ("touched FROM versions WHERE id = 2", &first),
        ("until_ FROM versions WHERE id = 1 AND n = 1", &first),
        ("since FROM versions WHERE id = 1 AND n = 2", &first),
        ("gone FROM marked WHERE id = 1", &last),
        ("until_ FROM versions WHERE id = 1 AND n = 2", &last),
    ] {
        let time = target.rows(&format!("SELECT {query}")).remove(0);
        assert!((before.as_str()..=after).contains(&&time[..19]), "{query}: {time}, not {before} to {after}");
    }
}
