//! Least privilege: `validate --connect` prints all that a role lacks at once, and that is enough for the run.

use crate::harness::{
    database::{Database, Kind, new_user},
    servers::ServerPair,
    *,
};

on_servers!(
    each_strategy_runs_with_just_the_rights_that_validate_prints,
    a_table_is_created_and_widened_with_them,
    a_read_and_a_lookup_run_with_them,
    a_change_log_is_read_with_them,
    a_second_role_loads_beside_the_first,
    no_delete_cascades_into_rows_that_are_hidden,
    a_dimension_with_times_runs_with_them,
    a_replica_loses_rows_with_them,
    a_copy_runs_with_them,
    no_view_hides_a_cascade_or_a_policy,
);

/// A role that can log in to the database, and do nothing there.
fn bare_role(db: &Database) -> String {
    let name = db.name();
    let grants = per_database!(db,
        Postgres => format!("REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC; GRANT USAGE ON SCHEMA public TO {{user}}"),
        MySql => format!("GRANT SHOW VIEW ON {name}.* TO {{user}}"),
    );
    new_user(db, &grants)
}

fn validate(sandbox: &Sandbox) -> Finished {
    sandbox.subcommand(&["validate", "p.json", "--connect"])
}

/// Runs the script that `validate` prints, and returns it.
#[track_caller]
fn grant_what_is_printed(db: &Database) -> String {
    let script = validate(&db.sandbox).fails(&["lacks rights"]).stdout;
    script
        .lines()
        .filter(|line| line.ends_with(';') && !line.starts_with("--"))
        .for_each(|statement| _ = db.execute(statement));
    script
}

/// The same, after which `validate` must pass.
#[track_caller]
fn grant_what_is_lacking(db: &Database) -> String {
    let script = grant_what_is_printed(db);
    validate(&db.sandbox).succeeds();
    script
}

fn each_strategy_runs_with_just_the_rights_that_validate_prints(db: Database) {
    let manual = std::fs::read_to_string(repository("docs/rights.md")).unwrap();
    let key = per_database!(db, Postgres => "serial", MySql => "integer AUTO_INCREMENT");
    let mapped = json!({"operation": "${record:value('/name') == 'x' ? 'delete' : 'upsert'}"});
    for (strategy, settings, privileges) in [
        ("insert", json!({}), "SELECT, INSERT"),
        ("insert_missing", json!({}), "SELECT, INSERT"),
        ("replace", json!({}), "SELECT, INSERT, DELETE"),
        ("update", json!({}), "SELECT, UPDATE"),
        ("upsert", json!({}), "SELECT, INSERT, UPDATE"),
        ("cdc_hash", json!({}), "SELECT, INSERT, UPDATE"),
        ("delete", json!({}), "SELECT, DELETE"),
        ("changes", mapped, "SELECT, INSERT, UPDATE, DELETE"),
        ("diff", json!({"delete_missing": true}), "SELECT, INSERT, UPDATE, DELETE"),
    ] {
        let db = db.sibling();
        let old: Vec<_> =
            (if strategy == "insert" { 61 } else { 21 }..=70).map(|id| format!("({id}, 'old')")).collect();
        db.execute(&format!(
            "CREATE TABLE t (id {key} PRIMARY KEY, name text); INSERT INTO t VALUES {}",
            old.join(", ")
        ));
        let url = bare_role(&db);
        db.prepare_csv_load(
            numbered_csv(1..=60),
            with(&json!({"connection": url, "strategy": strategy}), settings),
        );
        let script = grant_what_is_lacking(&db);
        let on_table =
            script.lines().find(|line| line.contains(".t TO") || line.contains(".`t` TO")).unwrap();
        assert!(on_table.starts_with(&format!("GRANT {privileges} ON")), "{strategy}: {script}");
        assert!(
            manual.lines().any(|line| line.contains(&format!("`{strategy}`"))
                && line.ends_with(&format!("| `{privileges}` |"))),
            "{strategy}"
        );
        assert!(!db.sandbox.run(&[]).succeeds().stderr.contains("WARN"), "{strategy}");
        assert_eq!(db.rejects(), [""; 0], "{strategy}");
    }
}

fn a_table_is_created_and_widened_with_them(db: Database) {
    let settings = json!({"connection": bare_role(&db), "strategy": "upsert", "key": ["id"], "create": true, "new_fields": "add"});
    db.prepare_csv_load(numbered_csv(1..=60), settings.clone()).run(&[]).fails(&["validate --connect"]);
    grant_what_is_lacking(&db);
    db.sandbox.run(&["--restart"]).succeeds();
    db.prepare_csv_load("id,name,more\n1,a,b\n", settings).run(&[]).succeeds();
    assert_eq!((db.count("t"), db.count("t WHERE more = 'b'")), (60, 1));
}

fn a_read_and_a_lookup_run_with_them(db: Database) {
    db.execute("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b (id integer PRIMARY KEY, name text); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1, 'x')");
    if db.kind == Kind::Postgres {
        db.execute("ALTER TABLE b ENABLE ROW LEVEL SECURITY");
    }
    let url = bare_role(&db);
    db.sandbox.pipeline(json!({"stages": [
        {"type": "sql_origin", "connection": url, "table": "a", "incremental": {"columns": "id"}},
        {"type": "lookup", "connection": url, "table": "b", "match": {"id": "id"}, "fetch": {"name": "name"}},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]}));
    assert!(
        grant_what_is_lacking(&db).contains(per_database!(db, Postgres => "BYPASSRLS", MySql => "PROCESS"))
    );
    assert!(!db.sandbox.run(&[]).succeeds().stderr.contains("WARN"));
    assert_eq!(db.sandbox.records("out"), [json!({"id": 1, "name": "x"})]);
}

fn follow(db: &Database, url: &str) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    let origin = json!({"type": "cdc_origin", "connection": url, "tables": "t"});
    db.sandbox.pipeline(
        json!({"stages": [origin, {"type": "file_destination", "path": "out/", "format": "jsonl"}]}),
    );
}

fn a_change_log_is_read_with_them(db: Database) {
    follow(&db, &bare_role(&db));
    assert!(grant_what_is_lacking(&db).contains("REPLICATION"));
    db.sandbox.run(&[]).succeeds();
    db.execute("INSERT INTO t VALUES (2)").sandbox.run(&[]).succeeds();
    assert_eq!(db.sandbox.records("out").len(), 2);
    db.sandbox.subcommand(&["reset", "p.json"]).succeeds();
}

#[test]
#[ignore = "needs MariaDB's programs"]
fn every_wrong_setting_is_reported_beside_the_rights() {
    let pair =
        ServerPair::start(Kind::MySql, &["--binlog-row-metadata=MINIMAL", "--binlog-row-image=MINIMAL"]);
    let db = &pair.primary;
    follow(db, &bare_role(db));
    let script = grant_what_is_lacking(db);
    assert!(
        ["binlog_row_image", "binlog_row_metadata", "GRANT SELECT"].iter().all(|part| script.contains(part)),
        "{script}"
    );
    db.sandbox.run(&[]).succeeds();
}

fn a_second_role_loads_beside_the_first(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text); CREATE TABLE u (id integer PRIMARY KEY, name text)");
    db.run_csv_load(numbered_csv([1]), &json!({}));
    let settings = json!({"connection": new_user(&db, "GRANT SELECT, INSERT ON u TO {user}"), "table": "u"});
    db.run_csv_load(numbered_csv([1]), &with(&settings, json!({"ledger": false})));
    db.prepare_csv_load(numbered_csv([2]), settings);
    assert!(grant_what_is_lacking(&db).contains("SELECT, INSERT, UPDATE, DELETE"));
    db.sandbox.run(&[]).succeeds();
    assert_eq!(db.count("u"), 2);
}

fn no_delete_cascades_into_rows_that_are_hidden(db: Database) {
    for strategy in ["delete", "replace"] {
        let db = db.sibling();
        db.execute(
            "CREATE TABLE t (id integer PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a');
             CREATE TABLE child (id integer, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO child VALUES (1)",
        );
        let grants = per_database!(db,
            Postgres => "GRANT ALL ON t, child TO {user}; ALTER TABLE child ENABLE ROW LEVEL SECURITY".into(),
            MySql => format!("GRANT ALL ON t TO {{user}}; GRANT CREATE TEMPORARY TABLES ON {}.* TO {{user}}", db.name()),
        );
        let settings = json!({"connection": new_user(&db, &grants), "strategy": strategy, "ledger": false});
        let remedy = per_database!(db, Postgres => "BYPASSRLS", MySql => "GRANT REFERENCES");
        db.prepare_csv_load(numbered_csv([1]), settings).run(&[]).fails(&[remedy]);
        assert!(grant_what_is_printed(&db).contains(remedy));
        if db.kind != Kind::Postgres {
            assert!(grant_what_is_lacking(&db).contains("GRANT SELECT"));
        }
        db.sandbox.run(&["--restart"]).exits((strategy == "replace").into(), &["child"]);
        assert_eq!(db.count("child"), 1);
    }
}

fn a_dimension_with_times_runs_with_them(db: Database) {
    let time = per_database!(db, Postgres => "timestamp", MySql => "datetime");
    db.execute(&format!("CREATE TABLE t (id integer, name text, since {time}, upto {time})"));
    let roles = json!({"since": "effective", "upto": "expiration"});
    let settings = json!({"connection": bare_role(&db), "strategy": "scd", "key": ["id"], "effective_time": "at", "roles": roles});
    db.prepare_csv_load("id,name,at\n1,a,2024-01-01\n1,b,2024-02-01\n", settings);
    grant_what_is_lacking(&db);
    db.sandbox.run(&[]).succeeds();
    assert_eq!(db.count("t"), 2);
}

fn a_replica_loses_rows_with_them(db: Database) {
    let source = db.sibling();
    source.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    db.execute("CREATE TABLE t (id integer PRIMARY KEY)");
    db.sandbox.pipeline(json!({"stages": [
        {"type": "sql_origin", "connection": source.url, "table": "t", "incremental": {"columns": "id", "deletes": "1ms"}},
        {"type": "sql_destination", "connection": bare_role(&db), "table": "t", "strategy": "upsert"},
    ]}));
    grant_what_is_lacking(&db);
    db.sandbox.run(&[]).succeeds();
    source.execute("DELETE FROM t WHERE id = 1");
    db.sandbox.run(&[]).succeeds();
    assert_eq!(db.rows("SELECT id FROM t"), ["2"]);
}

fn a_copy_runs_with_them(source: Database) {
    let tables = "CREATE TABLE t (id integer PRIMARY KEY, up integer, FOREIGN KEY (up) REFERENCES t (id))";
    source.execute(&format!(
        "{tables}; INSERT INTO t VALUES (2, NULL), (1, 2); CREATE VIEW v AS SELECT id FROM t"
    ));
    for (flags, relation) in [(&[][..], "v"), (&["--rows-only"], "t")] {
        let db = source.sibling();
        let url = bare_role(&db);
        db.sandbox.subcommand(&[&["copy", &source.url, &url, "--save", "p.json"], flags].concat()).succeeds();
        let text = db.sandbox.read("p.json");
        let mut pipeline: serde_json::Value = serde_json::from_str(&text).unwrap();
        pipeline["parameters"] = json!({"FROM": source.url, "TO": url});
        db.sandbox.pipeline(pipeline);
        grant_what_is_lacking(&db);
        db.sandbox.run(&[]).succeeds();
        assert_eq!(db.count(relation), 2);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schema_on_the_search_path_is_granted_and_no_owner_is_changed() {
    let db = Database::postgres();
    db.execute("CREATE SCHEMA dw; CREATE TABLE dw.t (id integer, name text)");
    let url = new_user(&db, "ALTER ROLE {user} SET search_path = dw");
    db.prepare_csv_load(numbered_csv([1]), json!({"connection": url, "new_fields": "add"}));
    let script = grant_what_is_printed(&db) + &grant_what_is_printed(&db);
    assert!(script.contains("USAGE ON SCHEMA dw") && !script.contains("public"), "{script}");
    assert!(validate(&db.sandbox).fails(&["adds columns"]).stdout.contains("by hand: only its owner"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_table_that_is_not_granted_yet_holds_up_no_other() {
    let (db, target) = (Database::postgres(), Database::postgres());
    db.execute("CREATE TABLE t (id integer PRIMARY KEY)");
    db.sandbox.pipeline(json!({"stages": [
        {"type": "cdc_origin", "connection": bare_role(&db), "tables": "*"},
        {"type": "sql_destination", "connection": target.url, "table": "${record:attribute('table')}", "strategy": "changes", "create": true},
    ]}));
    grant_what_is_lacking(&db);
    db.sandbox.run(&[]).succeeds();
    db.execute("CREATE TABLE u (id integer PRIMARY KEY); INSERT INTO u VALUES (1); INSERT INTO t VALUES (1)");
    db.sandbox.run(&[]).fails(&["public.u", "ADD TABLE", "GRANT SELECT"]);
    assert_eq!(target.count("t"), 1);
    grant_what_is_lacking(&db);
    db.sandbox.run(&[]).succeeds();
    assert_eq!(target.count("u"), 1);
    db.sandbox.subcommand(&["reset", "p.json"]).succeeds();
}

fn no_view_hides_a_cascade_or_a_policy(db: Database) {
    db.execute(
        "CREATE TABLE base (id integer PRIMARY KEY, name text); INSERT INTO base VALUES (1, 'a'); CREATE VIEW t AS SELECT * FROM base;
         CREATE TABLE child (id integer, FOREIGN KEY (id) REFERENCES base (id) ON DELETE CASCADE); INSERT INTO child VALUES (1)",
    );
    db.prepare_csv_load(numbered_csv([1]), json!({"strategy": "replace"})).run(&[]).fails(&["is a view"]);
    assert_eq!(db.count("child"), 1);
    if db.kind == Kind::Postgres {
        let url = new_user(&db, "ALTER TABLE base ENABLE ROW LEVEL SECURITY; GRANT ALL ON t, base TO {user}");
        let settings = json!({"connection": url, "strategy": "replace", "ledger": false});
        db.prepare_csv_load(numbered_csv([1]), settings).run(&["--restart"]).fails(&["row-level security"]);
    }
}
