//! Servers as they are run in earnest: with certificates, time limits, policies and the settings of managed services.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{
    database::{Database, Kind, Login, new_user},
    servers::ServerPair,
    *,
};

on_servers!(a_client_shows_its_certificate);

/// Writes a pipeline that prints a query's result.
fn asking<'a>(sandbox: &'a Sandbox, url: &str, query: &str) -> &'a Sandbox {
    let origin = json!({"type": "sql_origin", "connection": url, "query": query});
    let stages = json!([origin, {"type": "file_destination", "path": "-", "format": "csv"}]);
    sandbox.pipeline(json!({"network": {"retries": 0}, "stages": stages}))
}

fn ask(url: &str, query: &str) -> Finished {
    asking(&Sandbox::new(), url, query).run(&[])
}

fn a_client_shows_its_certificate(db: Database) {
    let [certificate, key] =
        ["CERTIFICATE", "KEY"].map(|name| server_setting(&format!("PIPELINE_TEST_CLIENT_{name}")));
    let files = format!("sslcert={certificate}&sslkey={key}");
    if db.kind == Kind::Postgres {
        let subject = "SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        assert_eq!(
            ask(&format!("{}?{files}", db.url), subject).succeeds().stdout,
            "client_dn\n/CN=pipeline test client\n"
        );
        ask(&format!("{}?sslcert={certificate}", db.url), subject).fails(&["cannot use the private key"]);
    } else {
        let url = new_user(
            &db,
            &format!("GRANT SELECT ON {}.* TO {{user}}; ALTER USER {{user}} REQUIRE X509", db.name()),
        );
        ask(&url, "SELECT 1 AS a").fails(&["Access denied"]);
        ask(&format!("{url}?{files}"), "SELECT 1 AS a").succeeds();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_options_of_libpq_are_honoured_or_refused_by_name() {
    let db = Database::postgres();
    let with_options = |options: &str| ask(&format!("{}?{options}", db.url), "SELECT 1 AS a");
    with_options("connect_timeout=5&keepalives=1&gssencmode=disable&channel_binding=require&target_session_attrs=read-write").succeeds();
    with_options("channel_binding=require&sslmode=disable").fails(&["channel binding"]);
    with_options("target_session_attrs=read-only").fails(&["read only"]);
    with_options("sslrootcert=system&sslmode=require").fails(&["certificate"]);
    with_options("gssencmode=require").exits(2, &["`gssencmode`"]);
    ask("postgres://etl@127.0.0.1:1,127.0.0.1:2/db", "SELECT 1 AS a").exits(2, &["several hosts"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_is_trusted_by_its_own_certificate() {
    let db = Database::postgres();
    let own = server_setting("PIPELINE_TEST_CA").replace("ca.pem", "server.pem");
    ask(&format!("{}?sslrootcert={own}", db.url.replace("127.0.0.1", "localhost")), "SELECT 1 AS a")
        .succeeds();
    ask(&format!("{}?sslrootcert={own}", db.url), "SELECT 1 AS a").fails(&["not valid for name"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_password_comes_from_the_first_matching_line_of_a_private_password_file() {
    let db = Database::postgres();
    let url = new_user(&db, r"ALTER USER {user} PASSWORD 'a:b\c'").replace(":secret", "");
    let Login { host, port, .. } = db.login();
    let lines = format!(
        "# *:*:*:*:no\n{host}:1:*:*:no\n*:*:*:other:no\n{host}:{port}:{}:*:a\\:b\\\\c\n*:*:*:*:no\n",
        db.name()
    );
    let sandbox = Sandbox::new().with_variable("PGPASSFILE", "pass");
    asking(sandbox.write("pass", lines), &url, "SELECT 1 AS a");
    let with_mode = |mode| {
        std::fs::set_permissions(sandbox.path("pass"), std::fs::Permissions::from_mode(mode)).unwrap();
        sandbox.run(&[])
    };
    with_mode(0o644).fails(&["others may read it", "wants a password"]);
    with_mode(0o600).succeeds();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_roles_time_limit_ends_no_read_and_no_load() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (id integer, name text, time_limit text DEFAULT current_setting('statement_timeout'))");
    db.execute(&format!("ALTER DATABASE {} SET statement_timeout = '5min'", db.name()));
    assert_eq!(ask(&db.url, "SELECT current_setting('statement_timeout') AS a").succeeds().stdout, "a\n0\n");
    db.run_csv_load(numbered_csv([1]), &json!({}));
    assert_eq!(db.rows("SELECT time_limit FROM t"), ["0"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_with_row_security_is_loaded() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text); ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (id < 100)");
    let url = new_user(&db, "GRANT ALL ON t TO {user}; GRANT CREATE ON SCHEMA public TO {user}");
    let settings = json!({"connection": url, "strategy": "upsert"});
    db.run_csv_load(numbered_csv(1..=50), &settings);
    db.run_csv_load(numbered_csv(1..=99), &settings);
    assert_eq!(db.count("t"), 99);
    db.prepare_csv_load(numbered_csv(99..=100), settings).run(&[]).fails(&["row-level security"]);
}

/// Upserts and replaces more rows than are sent one by one.
fn load_in_every_way(db: &Database) {
    db.execute("CREATE TABLE t (id varchar(9) PRIMARY KEY, name text)");
    for (strategy, rows) in [("upsert", 50), ("upsert", 60), ("diff", 70), ("replace", 80)] {
        db.run_csv_load(numbered_csv(1..=rows), &json!({"strategy": strategy}));
        assert_eq!(db.count("t"), rows);
    }
}

#[test]
#[ignore = "needs MySQL's programs"]
fn extra_mysql_may_require_primary_keys() {
    load_in_every_way(&ServerPair::of("mysql", &["--sql-require-primary-key=ON"]).primary);
}

#[test]
#[ignore = "needs MariaDB's programs"]
fn mariadb_may_insist_on_safe_updates() {
    load_in_every_way(&ServerPair::start(Kind::MySql, &["--sql-safe-updates=ON"]).primary);
}
