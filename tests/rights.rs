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

/// Runs the script that `validate` prints, after which it must pass. Returns the script.
#[track_caller]
fn grant_what_is_lacking(db: &Database) -> String {
    let script = validate(&db.sandbox).fails(&["lacks rights"]).stdout;
    script
        .lines()
        .filter(|line| line.ends_with(';') && !line.starts_with("--"))
        .for_each(|statement| _ = db.execute(statement));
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
