//! What is particular to ODBC. The conformance suites run through it too.

use crate::harness::*;
#[cfg(feature = "odbc")]
use crate::harness::{database::Database, proxy::Fault, proxy::Proxy};

fn reading(connection: &str, query: &str) -> Json {
    let origin = json!({"type": "sql_origin", "connection": connection, "query": query});
    json!({"network": {"retries": 0, "connect_timeout": "2s", "timeout": "2s"},
        "stages": [origin, {"type": "file_destination", "path": "out.csv"}]})
}

#[test]
#[cfg(not(feature = "odbc"))]
fn a_build_without_odbc_says_how_to_get_it() {
    Sandbox::new()
        .pipeline(reading("odbc:DSN=warehouse", "SELECT 1"))
        .run(&[])
        .exits(2, &["unixodbc-dev", "--features odbc"]);
}

#[test]
#[cfg(feature = "odbc")]
fn a_missing_driver_or_a_misspelt_dialect_is_named() {
    let run = |connection| Sandbox::new().pipeline(reading(connection, "SELECT 1")).run(&["-v"]);
    let missing =
        run("odbc:Driver={Nowhere};Server=127.0.0.1;PWD=CANARY").fails(&["server=127.0.0.1", "Nowhere"]);
    let misspelt = run("odbc:DSN=x;PWD=CANARY;Dialect=orakle").exits(2, &["oracle"]);
    assert!(!missing.stderr.contains("CANARY") && !misspelt.stderr.contains("CANARY"));
}

#[cfg(feature = "odbc")]
fn both_drivers() -> [Database; 2] {
    [Database::postgres().through_odbc(), Database::mysql().through_odbc()]
}

#[test]
#[cfg(feature = "odbc")]
#[ignore = "needs PostgreSQL, MariaDB and their ODBC drivers"]
fn long_text_goes_and_comes_whole() {
    for db in both_drivers() {
        let rows: String = (0..40)
            .map(|id| format!("{id},{}é😀\n", "雪x".repeat(if id % 13 == 1 { 300_000 } else { id * 70 })))
            .collect();
        let csv = format!("id,body\n{rows}");
        db.run_csv_load(&csv, &json!({"create": true}));
        let mut file = reading(db.connection(), "SELECT * FROM t ORDER BY length(id), id");
        file["network"] = json!({});
        db.sandbox.pipeline(file).run(&[]).succeeds();
        assert!(db.sandbox.read("out.csv") == csv);
    }
}

#[test]
#[cfg(feature = "odbc")]
#[ignore = "needs PostgreSQL, MariaDB and their ODBC drivers"]
fn a_failure_names_the_server_and_the_cause_but_no_password() {
    for db in both_drivers() {
        let run = |connection: &str, query| db.sandbox.pipeline(reading(connection, query)).run(&["-v"]);
        let (start, _) = db.connection().split_once("PWD=").unwrap();
        let refused = run(&format!("{start}PWD=CANARY-3"), "SELECT 1");
        let cause = per_database!(db, Postgres => "authentication failed", MySql => "Access denied");
        let refused = refused.fails(&["server=127.0.0.1", cause]);
        assert!(!refused.stderr.contains("CANARY"));
        let slow = per_database!(
            db,
            Postgres => "SELECT 1 AS a FROM pg_sleep(60)",
            MySql => "SELECT sleep(60) AS a FROM (SELECT 1 UNION SELECT 2) two",
        );
        run(db.connection(), slow).fails(&["server=127.0.0.1"]);
    }
}

#[test]
#[cfg(feature = "odbc")]
#[ignore = "needs PostgreSQL, MariaDB and their ODBC drivers"]
fn a_read_that_is_cut_off_delivers_nothing() {
    for db in both_drivers() {
        db.run_csv_load(numbered_csv(1..=20_000), &json!({"create": true}));
        let proxy = Proxy::new(&db.url, Fault::CutAfter(200_000), 9);
        let cut =
            Database { url: proxy.url.clone(), own_connection: None, kind: db.kind, sandbox: Sandbox::new() }
                .through_odbc();
        let run = cut.sandbox.pipeline(reading(cut.connection(), "SELECT * FROM t")).run(&[]);
        // Debian's PostgreSQL driver dies of it, and takes the process along.
        assert!(run.status != Some(0) && (run.status.is_none() || run.stderr.contains("server=127.0.0.1")));
        assert!(!cut.sandbox.path("out.csv").exists());
    }
}

#[cfg(feature = "odbc")]
fn run_example(sandbox: &Sandbox, name: &str, parameters: [String; 2]) {
    let file = repository(&format!("pipelines/vendors/{name}.json"));
    sandbox.subcommand(&["validate", &file]).succeeds();
    for _ in 0..2 {
        sandbox.run_file(&file, &["-p", &parameters[0], "-p", &parameters[1]]).succeeds();
    }
}

/// MariaDB stands in for Teradata. PostgreSQL stands in for Denodo, and is spoken to in Denodo's dialect.
#[test]
#[cfg(feature = "odbc")]
#[ignore = "needs PostgreSQL, MariaDB and their ODBC drivers"]
fn the_teradata_and_denodo_example_runs_on_stand_ins() {
    let [us, eu] = both_drivers();
    us.execute(
        "CREATE FUNCTION dual() RETURNS int RETURN 1;
         CREATE TABLE clients (client_no bigint, given_name text, family_name text, email text, ssn text, card_number text,
            street text, city text, member_since timestamp, amount_due numeric(12,2), seen_before boolean,
            loaded_at timestamp, loaded_by text, environment text)",
    );
    let parameters =
        [format!("TERADATA={}", eu.connection()), format!("DENODO={};Dialect=denodo", us.connection())];
    run_example(&Sandbox::new().with_variable("TZ", "UTC"), "teradata-denodo", parameters);
    crate::examples::check_refreshed(&eu, &us);
    assert_eq!(us.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"), ["clients"]);
}

#[test]
#[cfg(feature = "odbc")]
#[ignore = "needs PostgreSQL, its ODBC driver, and MySQL"]
fn the_oracle_example_runs_on_a_stand_in() {
    let (oracle, mysql) = (Database::postgres().through_odbc(), Database::mysql());
    oracle.execute(
        r#"CREATE TABLE "CLIENTS" ("CLIENT_ID" numeric, "FULL_NAME" varchar(80), "EMAIL" varchar(80), "SSN" char(11), "CREATED_AT" timestamp(0));
           INSERT INTO "CLIENTS" VALUES (7, 'Client Seven', 'seven@example.edu', '901-00-6789', '2024-01-31 09:05:00')"#,
    );
    let parameters = [format!("ORACLE={}", oracle.connection()), format!("MYSQL=jdbc:{}", mysql.url)];
    run_example(&mysql.sandbox, "oracle-to-mysql", parameters);
    assert_eq!(
        mysql.rows("SELECT * FROM clients"),
        ["7|Client Seven|xxxxx@example.edu|xxx-xx-6789|2024-01-31 09:05:00.000000"]
    );
}
