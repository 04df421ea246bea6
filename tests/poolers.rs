//! PgBouncer in transaction mode, beyond the conformance suite.

use crate::{
    deployments::ask,
    harness::{database::Database, *},
};

fn pooled() -> (Database, Database) {
    let db = Database::postgres18();
    let pool = db.reached_through(&server_setting("PIPELINE_TEST_PGBOUNCER"));
    (db, pool)
}

#[test]
#[ignore = "needs PgBouncer"]
fn extra_every_session_of_a_pool_gets_our_settings_and_keeps_none() {
    let (db, pool) = pooled();
    let own = ["IntervalStyle = 'sql_standard'", "bytea_output = 'escape'", "statement_timeout = '1min'"];
    own.iter().for_each(|setting| _ = db.execute(&format!("ALTER DATABASE {} SET {setting}", db.name())));
    db.execute("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE t (m mood, span interval, b bytea[])");
    db.execute("INSERT INTO t VALUES ('calm', make_interval(days => -1, hours => -2), ARRAY['a'::bytea])");
    // The pool hands these three sessions out in turn.
    let mut sessions = [(); 3].map(|()| pool.session());
    for statement in ["BEGIN", "COMMIT"] {
        sessions.iter_mut().for_each(|session| session(statement));
    }
    for _ in 0..3 {
        let answer = ask(
            &format!("{}?visible_only=true", pool.url),
            "SELECT *, current_setting('statement_timeout') AS s FROM t",
        );
        assert_eq!(answer.succeeds().stdout, "m,span,b,s\ncalm,-1 days -02:00:00,\"{\"\"\\\\x61\"\"}\",0\n");
    }
    let left = "SELECT current_setting('IntervalStyle'), current_setting('bytea_output'), current_setting('statement_timeout'),
                (SELECT count(*) FROM pg_prepared_statements)";
    (0..3).for_each(|_| assert_eq!(pool.rows(left), ["sql_standard|escape|1min|0"]));
}

#[test]
#[ignore = "needs PgBouncer"]
fn extra_a_statement_that_must_stand_alone_runs_through_a_pooler() {
    let (db, pool) = pooled();
    let sql = ["CREATE TABLE t (id integer)", "CREATE INDEX CONCURRENTLY i ON t (id)", "VACUUM t"];
    let step = json!({"name": "upkeep", "connection": pool.url, "transaction": false, "sql": sql});
    db.sandbox.write("p.json", json!({"steps": [step]}).to_string()).run(&[]).succeeds();
    assert_eq!(db.count("pg_indexes WHERE indexname = 'i'"), 1);
}

#[test]
#[ignore = "needs PgBouncer"]
fn extra_a_state_store_behind_a_pooler_is_locked_only_while_its_run_lives() {
    let (db, pool) = pooled();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    let (sandbox, flags) = (db.prepare_csv_load(numbered_csv(1..=3), json!({})), ["--state", &pool.url]);
    let mut first = sandbox.spawn_run_pausing_at("sealed:1", &flags);
    first.wait_until_paused();
    sandbox.run(&flags).fails(&["already running"]);
    first.signal("KILL");
    wait_until("the lock goes", || {
        db.count("pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()") == 0
    });
    sandbox.run(&flags).succeeds();
    assert_eq!(db.count("t"), 3);
}

#[test]
#[ignore = "needs PgBouncer"]
fn extra_what_a_pooler_cannot_serve_is_refused_at_once() {
    let (db, pool) = pooled();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY)");
    let origin = json!({"type": "cdc_origin", "connection": pool.url, "tables": "t"});
    let run = db
        .sandbox
        .pipeline(json!({"stages": [origin, {"type": "trash"}]}))
        .run(&[])
        .fails(&["connect directly"]);
    assert!(!run.stderr.contains("trying again") && db.count("pg_publication") == 0);
    let wrong = ask(&pool.url.replace(pool.login().password, "wrong"), "SELECT 1 AS a")
        .fails(&["authentication failed"]);
    assert!(!wrong.stderr.contains("gave up"));
}
