//! Servers that are down, slow, cut off or not who they claim to be.

use std::{net::TcpListener, sync::atomic::Ordering::SeqCst};

use crate::harness::{
    database::{Database, Kind, Login},
    proxy::{Fault, Proxy},
    *,
};

fn patience(retries: u32) -> Json {
    json!({"retries": retries, "connect_timeout": "1s", "timeout": "2s"})
}

fn loading<'a>(sandbox: &'a Sandbox, url: &str, network: Json) -> &'a Sandbox {
    let load = json!({"type": "sql_destination", "connection": url, "table": "t", "create": true});
    sandbox
        .write("in.csv", numbered_csv(1..=3))
        .pipeline(json!({"network": network, "stages": [{"type": "file_origin", "path": "in.csv"}, load]}))
}

#[test]
fn a_server_that_is_down_or_silent_is_retried_then_named_without_its_password() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["postgres", "mysql", "sqlserver"] {
        for (address, cause) in
            [("127.0.0.1:1".to_owned(), "refused"), (silent.local_addr().unwrap().to_string(), "no answer")]
        {
            let sandbox = Sandbox::new();
            let run =
                loading(&sandbox, &format!("{scheme}://etl:CANARY-3@{address}/db"), patience(1)).run(&["-v"]);
            let run =
                run.fails(&[&format!("{scheme}://{address}/db"), cause, "trying again", "after 2 attempts"]);
            assert!(!format!("{} {}", run.stderr, run.report).contains("CANARY"));
        }
    }
}

#[test]
fn a_malformed_url_is_refused_without_being_repeated() {
    for url in [
        "postgres://etl:12/CANARY@h/db",
        "postgres://etl:CANARY#x@h/db",
        "mysql://etl:1?CANARY@h/db",
        "oracle://etl:CANARY@h",
        "etl CANARY@h",
    ] {
        assert!(
            !loading(&Sandbox::new(), url, Json::Null).run(&[]).exits(2, &["URL"]).stderr.contains("CANARY")
        );
    }
}

on_servers!(
    a_failed_login_is_not_retried_and_shows_no_password,
    a_commit_whose_answer_is_lost_is_not_repeated,
    a_read_that_is_cut_off_or_stalls_delivers_nothing,
    certificates_are_checked_as_the_url_says,
    a_jdbc_url_works_with_its_password_in_it_or_in_a_variable_or_a_file,
    a_statement_that_takes_too_long_is_given_up,
);

fn a_failed_login_is_not_retried_and_shows_no_password(db: Database) {
    let url = format!("{}?password=CANARY-3", db.url);
    let refusal = per_database!(db, Postgres => "password authentication failed", MySql => "Access denied");
    let run = loading(&db.sandbox, &url, Json::Null).run(&["-v"]).fails(&[refusal]);
    assert!(!run.stderr.contains("CANARY") && !run.stderr.contains("trying again"));
    assert!(!db.sandbox.read_all(".pipeline").contains("CANARY"));
}

fn a_commit_whose_answer_is_lost_is_not_repeated(db: Database) {
    db.execute("CREATE TABLE t (id integer CHECK (id <> 2), name text)");
    // Once the run tries again itself, and once it is the next run that does.
    for retries in [1, 0] {
        let commit = per_database!(db, Postgres => b"COMMIT\0", MySql => b"\x03COMMIT");
        let proxy = Proxy::new(&db.url, Fault::LoseAnswerTo(commit), 1);
        let sandbox = Sandbox::new();
        let mut file = exact(
            &loading(&sandbox, &format!("{}?sslmode=disable", proxy.url), patience(retries)).read("p.json"),
        );
        file["errors"] = json!({"path": "bad/"});
        db.execute("DELETE FROM t");
        if retries == 0 {
            sandbox.pipeline(file.clone()).run(&[]).fails(&["nothing is lost"]);
        }
        sandbox.pipeline(file).run(&[]).succeeds();
        assert_eq!((proxy.faults_left.load(SeqCst), db.count("t"), sandbox.records("bad").len()), (0, 2, 1));
    }
}

fn a_read_that_is_cut_off_or_stalls_delivers_nothing(db: Database) {
    db.prepare_csv_load(numbered_csv(1..=5000), json!({"create": true})).run(&[]).succeeds();
    for fault in [Fault::CutAfter(40_000), Fault::StallAfter(40_000)] {
        let (proxy, sandbox) = (Proxy::new(&db.url, fault, 1), Sandbox::new());
        let stages = json!([{"type": "sql_origin", "connection": proxy.url, "table": "t"}, {"type": "file_destination", "path": "out/", "format": "jsonl"}]);
        sandbox
            .pipeline(json!({"network": patience(1), "stages": stages}))
            .run(&["--commit-rows", "100"])
            .fails(&["the read broke off"]);
        assert!(sandbox.files("out").is_empty());
        sandbox.run(&[]).succeeds();
        assert_eq!(sandbox.records("out").len(), 5000);
    }
}

fn certificates_are_checked_as_the_url_says(db: Database) {
    let (authority, stranger) =
        (server_setting("PIPELINE_TEST_CA"), server_setting("PIPELINE_TEST_OTHER_CA"));
    let is_mariadb = db.rows("SELECT version()")[0].contains("MariaDB");
    let status = if is_mariadb { "information_schema" } else { "performance_schema" };
    let is_encrypted = per_database!(
        db,
        Postgres => "SELECT ssl::int AS encrypted FROM pg_stat_ssl WHERE pid = pg_backend_pid()".to_owned(),
        MySql => format!("SELECT variable_value <> '' AS encrypted FROM {status}.session_status WHERE variable_name = 'SSL_CIPHER'"),
    );
    let connect = |host: &str, options: &str| {
        let url = format!("{}?{options}", db.url.replace("127.0.0.1", host));
        let stages = json!([{"type": "sql_origin", "connection": url, "query": is_encrypted}, {"type": "file_destination", "path": "out.csv"}]);
        db.sandbox.pipeline(json!({"stages": stages})).run(&[])
    };
    let ca_host = per_database!(db, Postgres => "127.0.0.1", MySql => "localhost");
    for (host, options, encrypted) in [
        ("127.0.0.1", "sslmode=disable".to_owned(), 0),
        ("127.0.0.1", String::new(), 1),
        (ca_host, format!("sslmode=verify-ca&sslrootcert={authority}"), 1),
        ("localhost", format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={authority}"), 1),
    ] {
        connect(host, &options).succeeds();
        assert_eq!(db.sandbox.read("out.csv"), format!("encrypted\n{encrypted}\n"), "{options}");
    }
    for (host, options) in [
        ("127.0.0.1", format!("sslrootcert={authority}")),
        ("localhost", format!("sslmode=require&sslrootcert={stranger}")),
        ("localhost", "sslmode=verify-full".into()),
    ] {
        assert!(!connect(host, &options).fails(&["certificate"]).stderr.contains("trying again"));
    }
    if db.kind == Kind::MySql {
        connect("127.0.0.1", &format!("sslmode=verify-ca&sslrootcert={authority}"))
            .fails(&["checks the name too"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn libpq_variables_apply_where_the_url_is_silent() {
    let db = Database::postgres();
    db.execute("CREATE SCHEMA crm");
    let (Login { user, password, host, port }, database) = (db.login(), db.name());
    let query = "SELECT current_database() AS d, current_schema() AS s, current_setting('work_mem') AS m, ssl
                 FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    let stages = json!([{"type": "sql_origin", "connection": "${URL}", "query": query}, {"type": "file_destination", "path": "-", "format": "csv"}]);
    let sandbox = db.sandbox.pipeline(json!({"parameters": {"URL": null}, "stages": stages}));
    let run = |url: &str, variables: &[(&str, &str)]| {
        let mut command = sandbox.command(&["run", "p.json", "-p", &format!("URL={url}")]);
        sandbox.run_command(command.envs(variables.iter().copied()))
    };
    let gives = |run: Finished, rest: &str| {
        assert_eq!(run.succeeds().stdout, format!("d,s,m,ssl\n{database},{rest}\n"))
    };

    let login = [("PGUSER", user), ("PGPASSWORD", password), ("PGPORT", port), ("PGDATABASE", database)];
    gives(run(&format!("postgres://{host}"), &login), "public,4MB,true");
    gives(run(&db.url, &[("PGUSER", "nobody"), ("PGPORT", "1"), ("PGDATABASE", "none")]), "public,4MB,true");
    gives(run(&db.url, &[("PGSSLMODE", "disable"), ("PGOPTIONS", "-c search_path=crm")]), "crm,4MB,false");
    for options in
        ["currentSchema=crm&options=-c%20work_mem%3D5MB", "options=-c%20work_mem%3D5MB&currentSchema=crm"]
    {
        gives(run(&format!("{}?{options}", db.url), &[]), "crm,5MB,true");
    }

    let (authority, stranger) =
        (server_setting("PIPELINE_TEST_CA"), server_setting("PIPELINE_TEST_OTHER_CA"));
    gives(run(&db.url, &[("PGSSLMODE", "verify-ca"), ("PGSSLROOTCERT", &authority)]), "public,4MB,true");
    for (mode, root) in [("verify-full", &authority), ("verify-ca", &stranger), ("require", &stranger)] {
        run(&db.url, &[("PGSSLMODE", mode), ("PGSSLROOTCERT", root)]).fails(&["certificate"]);
    }
    for (name, value) in [("PGSERVICE", "crm"), ("PGGSSENCMODE", "require"), ("PGSSLMODE", "always")] {
        run(&db.url, &[(name, value)]).exits(2, &[name]);
    }
}

fn a_jdbc_url_works_with_its_password_in_it_or_in_a_variable_or_a_file(db: Database) {
    let (login, place) = db.url.split_once("://").unwrap().1.split_once('@').unwrap();
    let (user, password) = login.split_once(':').unwrap();
    let (scheme, options) = per_database!(
        db,
        Postgres => ("postgresql", "ApplicationName=etl"),
        MySql => ("mysql", "useSSL=false&rewriteBatchedStatements=true"),
    );
    let run = |secret: &str| {
        let sandbox = Sandbox::new().with_variable("SECRET", password);
        sandbox.write("secret.txt", format!("{password}\r\n"));
        loading(&sandbox, &format!("jdbc:{scheme}://{place}?user={user}&{secret}&{options}"), Json::Null)
            .run(&["--append"])
    };
    for secret in [&format!("password={password}"), "password_env=SECRET", "password_file=secret.txt"] {
        run(secret).succeeds();
    }
    assert_eq!(db.count("t"), 9);
    run("password_env=UNSET").fails(&["UNSET", "not set"]);
    for option in ["password_env", "password_file"] {
        assert!(!run(&format!("{option}=hunter2")).fails(&[option]).stderr.contains("hunter2"));
    }
}

#[test]
fn a_password_after_a_wrong_separator_is_not_shown() {
    let sandbox = Sandbox::new();
    for rest in [
        "/db&password=hunter2",
        "/db;password=hunter2",
        ";password=hunter2/db",
        "/db?user=etl;password=hunter2",
        "/db?dbname=a?password=hunter2",
    ] {
        for scheme in ["postgres", "mysql"] {
            let url = format!("{scheme}://127.0.0.1{rest}");
            let checked = loading(&sandbox, &url, Json::Null).subcommand(&["validate", "p.json"]);
            assert!(!checked.exits(2, &["malformed"]).stderr.contains("hunter2"), "{url}");
        }
    }
}

#[test]
fn a_saved_copy_lacks_the_arguments_of_a_password_command() {
    let sandbox = Sandbox::new();
    let url = r#"postgres://etl@127.0.0.1/db?password_command=["echo","hunter2"]"#;
    sandbox.subcommand(&["copy", url, "sqlite:out.db", "--save", "p.json"]).succeeds();
    assert!(!sandbox.read("p.json").contains("hunter2"));
}

fn a_statement_that_takes_too_long_is_given_up(db: Database) {
    let query = per_database!(
        db,
        Postgres => "SELECT 1 AS a FROM pg_sleep(30)",
        MySql => "SELECT sleep(30) AS a",
    );
    let stages = json!([db.stage("sql_origin", json!({"query": query})), {"type": "trash"}]);
    db.sandbox.pipeline(json!({"network": patience(0), "stages": stages})).run(&[]).fails(&["127.0.0.1"]);
}
