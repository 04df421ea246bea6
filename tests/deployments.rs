//! Servers as they are run in earnest: with certificates, time limits, policies and the settings of managed services.

use std::{os::unix::fs::PermissionsExt, process::Command};

use crate::harness::{
    database::{Database, Kind, Login, new_user},
    servers::ServerPair,
    *,
};

on_servers!(a_client_shows_its_certificate, an_accounts_time_limit_ends_no_read_but_binds_a_jobs_statements);

/// Writes a pipeline that prints a query's result.
pub fn asking<'a>(sandbox: &'a Sandbox, url: &str, query: &str) -> &'a Sandbox {
    let origin = json!({"type": "sql_origin", "connection": url, "query": query});
    let stages = json!([origin, {"type": "file_destination", "path": "-", "format": "csv"}]);
    sandbox.pipeline(json!({"network": {"retries": 0}, "stages": stages}))
}

pub fn ask(url: &str, query: &str) -> Finished {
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
    ask("mysql://etl@127.0.0.1:1,127.0.0.1:2/db", "SELECT 1 AS a").exits(2, &["several hosts"]);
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
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text); ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (true) WITH CHECK (id < 100)");
    let url = new_user(&db, "GRANT ALL ON t TO {user}; GRANT CREATE ON SCHEMA public TO {user}");
    let settings = json!({"connection": url, "strategy": "upsert"});
    db.run_csv_load(numbered_csv(1..=50), &settings);
    db.run_csv_load(numbered_csv(1..=99), &settings);
    assert_eq!(db.count("t"), 99);
    db.prepare_csv_load(numbered_csv(99..=100), settings).run(&[]).fails(&["row-level security"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_load_that_depends_on_rows_stops_if_a_policy_may_hide_them() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a'), (7, 'b'); ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    let url = new_user(&db, "GRANT ALL ON t TO {user}; GRANT CREATE ON SCHEMA public TO {user}");
    for policies in [
        "CREATE POLICY p ON t USING (id > 5)",
        "CREATE POLICY p ON t FOR SELECT USING (true)",
        "CREATE POLICY p ON t TO pg_monitor USING (true)",
        "CREATE POLICY p ON t USING (true); CREATE POLICY q ON t AS RESTRICTIVE USING (id > 5)",
    ] {
        db.execute(&format!("DROP POLICY IF EXISTS p ON t; {policies}"));
        for strategy in ["replace", "update", "delete", "diff"] {
            db.prepare_csv_load(numbered_csv([1]), json!({"connection": url, "strategy": strategy}))
                .run(&["--restart"])
                .fails(&["row-level security", "BYPASSRLS"]);
        }
    }
    assert!(
        db.sandbox
            .subcommand(&["validate", "p.json", "--connect"])
            .fails(&["row-level security"])
            .stdout
            .contains("BYPASSRLS")
    );
    let visible = json!({"connection": format!("{url}?visible_only=true"), "strategy": "replace"});
    db.prepare_csv_load(numbered_csv([8]), visible).run(&["--restart"]).succeeds();
    assert_eq!(db.rows("SELECT id FROM t ORDER BY 1"), ["1", "8"]);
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

fn an_accounts_time_limit_ends_no_read_but_binds_a_jobs_statements(db: Database) {
    let is_mariadb = db.kind == Kind::MySql && db.rows("SELECT @@version")[0].contains("MariaDB");
    // MySQL has a limit only for the whole server, which other tests share.
    let (limit, variable) = match db.kind {
        Kind::Postgres => {
            ("ALTER USER {user} SET statement_timeout = '77s'", "current_setting('statement_timeout')")
        }
        _ if is_mariadb => ("ALTER USER {user} WITH MAX_STATEMENT_TIME 77", "@@max_statement_time"),
        _ => ("DO 0", "@@max_execution_time"),
    };
    db.execute("CREATE TABLE t (a text)");
    let url = new_user(&db, &format!("GRANT INSERT ON t TO {{user}}; {limit}"));
    assert!(ask(&url, &format!("SELECT {variable} AS a")).succeeds().stdout.starts_with("a\n0"));
    let step = json!({"name": "note", "connection": url, "sql": format!("INSERT INTO t SELECT {variable}")});
    db.sandbox.write("p.json", json!({"steps": [step]}).to_string()).run(&[]).succeeds();
    assert!(db.rows("SELECT a FROM t")[0].starts_with(if limit == "DO 0" { "0" } else { "77" }));
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn the_first_host_of_the_kind_wanted_is_taken() {
    let pair = ServerPair::start(Kind::Postgres, &[]);
    let [primary, standby] =
        [&pair.primary, &pair.replica].map(|db| format!("127.0.0.1:{}", db.login().port));
    let url = pair.primary.url.replace(&primary, &format!("127.0.0.1:1,{standby},{primary}"));
    for (wanted, is_standby) in
        [("any", true), ("read-write", false), ("primary", false), ("prefer-standby", true)]
    {
        let answer = ask(&format!("{url}?target_session_attrs={wanted}"), "SELECT pg_is_in_recovery() AS a");
        assert_eq!(answer.succeeds().stdout, format!("a\n{is_standby}\n"), "{wanted}");
    }
    let without_primary = url.replace(&format!(",{primary}"), "");
    ask(&format!("{without_primary}?target_session_attrs=primary"), "SELECT 1 AS a")
        .fails(&["127.0.0.1:1: ", "is a standby"]);
}

/// The certificates are those that PostgreSQL's manual has its readers make: of version 1, with only a common name.
#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_server_is_reached_by_its_socket_and_trusted_by_an_old_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let (authority, key) = (
        server_setting("PIPELINE_TEST_CA"),
        server_setting("PIPELINE_TEST_CA").replace("ca.pem", "server.key"),
    );
    let openssl = |arguments: &[&str]| {
        Finished::without_report(Command::new("openssl").args(arguments).output().unwrap()).succeeds()
    };
    openssl(&[
        "req",
        "-new",
        "-config",
        "/dev/null",
        "-key",
        &key,
        "-subj",
        "/CN=localhost",
        "-out",
        &path("request"),
    ]);
    let signing = ["-CA", &authority, "-CAkey", &authority.replace(".pem", ".key"), "-set_serial", "7"];
    openssl(&[&["x509", "-req", "-in", &path("request"), "-out", &path("old.pem")], &signing[..]].concat());
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    let options = [
        format!("--ssl_cert_file={}", path("old.pem")),
        format!("--ssl_key_file={key}"),
        format!("--unix_socket_directories={}", path("")),
    ];
    let pair = ServerPair::start(Kind::Postgres, &options.each_ref().map(String::as_str));
    let (url, one) = (&pair.primary.url, "SELECT 1 AS a");
    let by_name = url.replace("127.0.0.1", "localhost");
    ask(&format!("{by_name}?sslrootcert={authority}&channel_binding=require"), one).succeeds();
    ask(&format!("{url}?sslrootcert={authority}"), one).fails(&["certificate"]);
    ask(&format!("{by_name}?sslrootcert={}", server_setting("PIPELINE_TEST_OTHER_CA")), one)
        .fails(&["UnknownIssuer"]);
    let by_socket = ask(&format!("{url}?host={}", path("")), "SELECT inet_client_addr() IS NULL AS a");
    assert_eq!(by_socket.succeeds().stdout, "a\ntrue\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_notice_for_every_row_does_not_stall_a_load() {
    let db = Database::postgres();
    db.execute(
        "CREATE TABLE t (id integer, name text);
         CREATE FUNCTION say() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE INFO '%', repeat('x', 9000); RETURN NEW; END $$;
         CREATE TRIGGER say BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION say()",
    );
    let rows: String = (0..4000).map(|id| format!("{id},{}\n", "y".repeat(3000))).collect();
    db.run_csv_load(format!("id,name\n{rows}"), &json!({}));
    assert_eq!(db.count("t"), 4000);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_identity_column_outside_the_key_keeps_its_value_in_an_upsert() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (n integer GENERATED ALWAYS AS IDENTITY, id integer PRIMARY KEY, name text)");
    for (rows, name) in [(1, "a"), (50, "b"), (50, "c"), (1, "d")] {
        let csv: String = (1..=rows).map(|id| format!("{},{id},{name}\n", id + 100)).collect();
        db.run_csv_load(format!("n,id,name\n{csv}"), &json!({"strategy": "upsert"}));
        assert_eq!(db.count(&format!("t WHERE n = id + 100 AND name = '{name}'")), rows);
    }
    db.run_csv_load("n,id,name\n7,1,e\n", &json!({"strategy": "upsert"}));
    assert_eq!(
        (db.rejects().len(), db.rows("SELECT n, name FROM t WHERE id = 1")),
        (1, vec!["101|d".into()])
    );
}

#[test]
#[ignore = "needs MySQL 9"]
fn extra_a_vector_is_replicated_as_its_bytes() {
    let (db, rows) = (Database::mysql9(), "SELECT id, vector_to_string(v), name FROM t ORDER BY id");
    let target = db.sibling();
    let table = "CREATE TABLE t (id integer PRIMARY KEY, v vector(2), name varchar(9) CHARACTER SET latin1)";
    target.execute(table);
    let origin = json!({"type": "cdc_origin", "connection": db.url, "tables": "t"});
    db.execute(table).sandbox.pipeline(
        json!({"stages": [origin, target.stage("sql_destination", json!({"strategy": "changes"}))]}),
    );
    for id in 1..=2 {
        db.execute(&format!("INSERT INTO t VALUES ({id}, string_to_vector('[0.1, -{id}]'), 'é')"))
            .sandbox
            .run(&[])
            .succeeds();
        assert_eq!(target.rows(rows), db.rows(rows));
    }
}
