//! A table remembers how it was masked.

use super::{copy, drop_slots, people, real_addresses};
use crate::harness::{database::Database, *};

const OTHER_KEY: &str = "ffeeddccbbaa99887766554433221100ffeeddccbbaa99887766554433221100";

fn policy(db: &Database, email: Json, note: Json) {
    let columns = json!({"people.email": email, "people.note": note, "*.id": "safe", "*.stamp": "safe", "*.later?": {"method": "fixed"}});
    db.sandbox.write("policy.json", json!({"columns": columns}).to_string());
}

on_every_database!(
    a_key_is_masked_anew_only_with_the_tables_that_refer_to_it,
    a_plain_copy_needs_its_policy_and_its_key,
    a_watermark_copy_follows_its_policy,
    a_feed_remembers_its_masks
);
on_servers!(a_change_log_copy_follows_its_policy);

fn a_plain_copy_needs_its_policy_and_its_key(db: Database) {
    let (target, masked) = (db.sibling(), ["--policy", "policy.json"]);
    let with_other_key = |flags: &[&str]| {
        let mut command = db
            .sandbox
            .command(&[&["copy", db.connection(), target.connection()], &masked[..], flags].concat());
        Finished::without_report(command.env("PIPELINE_MASK_KEY", OTHER_KEY).output().unwrap())
    };
    people(&db, 3);
    policy(&db, json!({"method": "hash"}), json!("safe"));
    copy(&db, &target, &masked).succeeds();
    let hashes = target.rows("SELECT email FROM people ORDER BY id");

    // Not even a new table, which would come first, is copied without the policy or with another key.
    db.execute(
        "CREATE TABLE added (id integer PRIMARY KEY, later text); INSERT INTO added VALUES (1, 'real')",
    );
    copy(&db, &target, &[]).fails(&["people", "masks nothing", "--policy"]);
    copy(&db, &target, &["--tables", "added"]).fails(&["masks nothing"]);
    db.sandbox.write("policy.json", db.sandbox.read("policy.json").replace("fixed", "hash"));
    with_other_key(&[]).fails(&["another key", "--overwrite"]);
    with_other_key(&["--tables", "people"]).fails(&["another key", "--overwrite"]);
    assert!(!target.has_table("added"));

    // Calling a masked column safe is refused as well, even once the table has been emptied.
    policy(&db, json!("safe"), json!("safe"));
    copy(&db, &target, &masked).fails(&["`email` masked", "--overwrite"]);
    assert_eq!(target.rows("SELECT email FROM people ORDER BY id"), hashes);
    target.execute("DELETE FROM people");
    copy(&db, &target, &masked).fails(&["`email` masked"]);

    // Every row is replaced, so a new rule needs no leave.
    policy(&db, json!({"method": "hash"}), json!("safe"));
    copy(&db, &target, &masked).succeeds();
    policy(&db, json!({"method": "hash", "length": 40}), json!({"method": "fixed"}));
    copy(&db, &target, &masked).succeeds();
    assert_eq!(target.rows("SELECT DISTINCT length(email), note FROM people"), ["40|xxxxxxxxxx"]);
    with_other_key(&["--overwrite"]).succeeds();
    copy(&db, &target, &masked).fails(&["another key"]);
    copy(&db, &target, &["--overwrite"]).succeeds();
    copy(&db, &target, &[]).succeeds();
    assert_eq!(real_addresses(&target), 3);
}

fn a_replica_follows_its_policy(db: &Database, mode: &[&str]) {
    let target = db.sibling();
    let replicate = |flags: &[&str]| copy(db, &target, &[mode, &["--policy", "policy.json"], flags].concat());
    people(db, 3);
    policy(db, json!("safe"), json!("safe"));
    replicate(&[]).succeeds();

    // Nothing has changed in the source, but the rows that are there are no longer as the policy has them.
    policy(db, json!({"method": "hash"}), json!("safe"));
    for _ in 0..2 {
        replicate(&[]).fails(&["`email`", "new or has changed", "--restart --full --overwrite", "3 rows"]);
        db.execute("DELETE FROM people WHERE id = 3");
    }
    replicate(&["--restart", "--full", "--overwrite"]).succeeds();
    assert_eq!([target.count("people"), real_addresses(&target)], [2, 0]);

    db.execute("UPDATE people SET stamp = 10");
    copy(db, &target, mode).fails(&["masks nothing"]);
    // A rule for a new column, or for another table, is no reason to stop.
    db.sandbox.write(
        "policy.json",
        db.sandbox
            .read("policy.json")
            .replace("\"*.id\"", "\"elsewhere.name?\":{\"method\":\"null\"},\"*.id\""),
    );
    db.execute("ALTER TABLE people ADD later varchar(20); INSERT INTO people VALUES (4, 'u4@real.example', 'n', 11, 'real')");
    replicate(&[]).succeeds();
    assert_eq!(
        target.rows("SELECT id, stamp, later FROM people ORDER BY 1"),
        ["1|10|NULL", "2|10|NULL", "4|11|xxxxxxxxxx"]
    );
    assert_eq!(real_addresses(&target), 0);
}

fn a_watermark_copy_follows_its_policy(db: Database) {
    a_replica_follows_its_policy(&db, &["--incremental", "stamp"]);
}

fn a_change_log_copy_follows_its_policy(db: Database) {
    a_replica_follows_its_policy(&db, &["--changes"]);
    drop_slots(&db);
}

/// Writes a pipeline that upserts the new files of `in/`, and masks `ssn` by this rule if there is one.
fn feed(db: &Database, rule: Option<Json>, origin: Json) -> &Sandbox {
    let mut stages = vec![with(&json!({"type": "file_origin", "path": "in/", "incremental": true}), origin)];
    stages.extend(
        rule.map(|rule| json!({"type": "field_masker", "rules": [with(&json!({"fields": "ssn"}), rule)]})),
    );
    stages.push(db.stage("sql_destination", json!({"strategy": "upsert", "key": "id", "create": true})));
    db.sandbox.pipeline(json!({"stages": stages}))
}

fn a_feed_remembers_its_masks(db: Database) {
    let (loose, strict) = (json!({"method": "keep_last"}), json!({"method": "fixed"}));
    let rows = || db.rows("SELECT id, ssn FROM t ORDER BY 1");
    db.sandbox.write("in/a.csv", "id,ssn\n1,901-00-0001\n");
    feed(&db, Some(loose.clone()), json!({})).run(&[]).succeeds();
    db.sandbox.write("in/b.csv", "id,ssn\n2,901-00-0002\n");

    // The table itself remembers, so a new state folder makes no difference.
    feed(&db, None, json!({})).run(&["--state", "fresh"]).fails(&["`ssn` masked", "real values"]);
    db.sandbox.subcommand(&["validate", "p.json", "--connect"]).fails(&["`ssn` masked"]);
    let sandbox = feed(&db, Some(strict.clone()), json!({}));
    for flags in [&[][..], &["--overwrite"]] {
        sandbox.run(flags).fails(&["`ssn`", "--restart --full --overwrite"]);
    }
    assert_eq!(rows(), ["1|xxx-xx-0001"]);
    // Files that have been archived could not be read again.
    feed(&db, Some(strict.clone()), json!({"archive": "done/"}))
        .run(&["--full", "--overwrite"])
        .fails(&["could not put its 1 rows back"]);

    feed(&db, Some(strict), json!({}))
        .run(&["--restart", "--full", "--overwrite", "--commit-rows", "1"])
        .succeeds();
    assert_eq!(rows(), ["1|xxxxxxxxxx", "2|xxxxxxxxxx"]);
    // An input that has gone missing is no reason to empty the table.
    for name in ["in/a.csv", "in/b.csv"] {
        db.sandbox.write(name, "id,ssn\n");
    }
    feed(&db, Some(loose), json!({}))
        .run(&["--restart", "--full", "--overwrite"])
        .fails(&["only 0 of the 2 rows"]);
    assert_eq!(rows().len(), 2);
}

#[test]
fn branches_that_mask_differently_share_a_table() {
    let db = Database::sqlite();
    let stages = json!([
        {"type": "file_origin", "path": "in/", "incremental": true},
        {"name": "route", "type": "stream_selector", "lanes": {"eu": "${record:value('/region') == 'EU'}"}},
        {"name": "mask", "type": "field_masker", "input": "route.eu", "rules": [{"fields": "name", "method": "fixed"}]},
        db.stage("sql_destination", json!({"input": ["mask", "route.default"], "create": true})),
    ]);
    db.sandbox.pipeline(json!({"stages": stages}));
    for (day, records) in ["US,Ann\n", "EU,Bob\n", "US,Cy\nEU,Di\n", "US,Ed\n"].into_iter().enumerate() {
        db.sandbox.write(&format!("in/{day}.csv"), format!("region,name\n{records}")).run(&[]).succeeds();
    }
    assert_eq!(db.rows("SELECT name FROM t"), ["Ann", "xxxxxxxxxx", "Cy", "xxxxxxxxxx", "Ed"]);
}

/// A later release must give a rule and a key the same fingerprints, or it would refuse every masked table.
#[test]
fn the_ledger_keeps_these_fingerprints() {
    let db = Database::sqlite();
    db.sandbox.write("in/a.csv", "id,ssn\n1,901-00-0001\n");
    feed(&db, Some(json!({"method": "fpe", "keep_suffix": 4})), json!({})).run_with_key(&[]).succeeds();
    let stored = exact(&db.rows("SELECT outcomes FROM _pipeline_ledger WHERE lineage = '(lock)'")[0]);
    assert_eq!(
        [&stored["masks"]["id"]["ways"], &stored["masks"]["ssn"]["ways"]],
        [&json!([""]), &json!(["560082968b49@34fa"])]
    );
}

#[test]
fn an_interrupted_overwrite_keeps_the_old_rows_until_it_has_all_the_new() {
    let db = Database::sqlite();
    let records: String = (1..=6).map(|id| format!("{id},901-00-000{id}\n")).collect();
    db.sandbox.write("in/a.csv", format!("id,ssn\n{records}"));
    feed(&db, Some(json!({"method": "keep_last"})), json!({})).run(&[]).succeeds();
    let (sandbox, masks) = (
        feed(&db, Some(json!({"method": "fixed"})), json!({})),
        "SELECT count(*), count(DISTINCT ssn) FROM t",
    );
    let flags = ["--full", "--overwrite", "--commit-rows", "2"];
    assert_eq!(sandbox.spawn_run_crashing_at("released:2", &flags).exit_status(), None);
    assert_eq!(db.rows(masks), ["6|6"]);
    sandbox.run(&[]).fails(&["--overwrite"]);
    sandbox.run(&flags).succeeds();
    assert_eq!(db.rows(masks), ["6|1"]);
}

fn a_key_is_masked_anew_only_with_the_tables_that_refer_to_it(db: Database) {
    let target = db.sibling();
    people(&db, 3);
    db.execute("CREATE TABLE orders (person integer, FOREIGN KEY (person) REFERENCES people (id)); INSERT INTO orders VALUES (2)");
    let run = |columns: Json, flags: &[&str]| {
        db.sandbox.write("policy.json", json!({"strict": false, "columns": columns}).to_string());
        copy(&db, &target, &[&["--policy", "policy.json"], flags].concat())
    };
    let (hidden, fpe) = (json!({"method": "fixed"}), json!({"method": "fpe"}));
    run(json!({"people.email": hidden}), &[]).succeeds();
    run(json!({"people.email": fpe}), &["--tables", "people"]).succeeds();
    let keyed = json!({"people.email": fpe, "people.id": fpe});
    run(keyed.clone(), &["--tables", "people"]).fails(&["`id`", "orders in the same run"]);
    run(keyed.clone(), &["--tables", "orders"]).fails(&["`person`", "people in the same run"]);
    run(keyed, &[]).succeeds();
    assert_eq!(target.count("people JOIN orders ON person = id"), 1);
}

#[test]
fn a_json_part_that_loses_its_rule_is_refused() {
    let (db, target) = (Database::sqlite(), Database::sqlite());
    db.execute(r#"CREATE TABLE t (doc text); INSERT INTO t VALUES ('{"plan": "gold", "email": "real"}')"#);
    let run = |path: &str, method: &str| {
        let entry = json!([{"path": path, "method": method}, {"safe": "/**"}]);
        db.sandbox.write("policy.json", json!({"columns": {"t.doc": entry}}).to_string());
        copy(&db, &target, &["--policy", "policy.json"])
    };
    run("/email", "fixed").succeeds();
    run("/email", "variable").succeeds();
    run("/plan", "variable").fails(&["`doc` masked", "real values"]);
    assert_eq!(target.rows("SELECT doc FROM t"), [r#"{"plan":"gold","email":"xxxx"}"#]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_schemas_of_a_database_share_a_policy_and_can_be_copied_together() {
    let (db, target) = (Database::postgres(), Database::postgres());
    for side in [&db, &target] {
        side.execute(
            "CREATE TABLE people (id integer PRIMARY KEY, email text); CREATE SCHEMA billing;
             CREATE TABLE billing.people (id integer REFERENCES public.people ON DELETE CASCADE, email text)",
        );
    }
    db.execute("INSERT INTO people VALUES (1, 'a@real.example'); INSERT INTO billing.people TABLE people");
    db.sandbox.write("policy.json", r#"{"columns": {"*.id": "safe", "*.email": {"method": "hash"}}}"#);
    let masked = |tables| copy(&db, &target, &["--policy", "policy.json", "--tables", tables]);
    masked("*").succeeds();
    copy(&db, &target, &["--tables", "billing.*"]).fails(&["masks nothing"]);
    let mut other_key = db.sandbox.command(&[
        "copy",
        &db.url,
        &target.url,
        "--policy",
        "policy.json",
        "--tables",
        "billing.*",
    ]);
    Finished::without_report(other_key.env("PIPELINE_MASK_KEY", OTHER_KEY).output().unwrap())
        .fails(&["another key"]);
    masked("billing.*").succeeds();
    masked("*").succeeds();
    assert_eq!(target.count("billing.people"), 1);
    masked("*,billing.*").succeeds();
    assert_eq!([target.count("people JOIN billing.people b USING (email)"), real_addresses(&target)], [1, 0]);
}

#[test]
fn a_replay_neither_unmasks_a_table_nor_brings_old_masks_back() {
    for changes_rule in [false, true] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE t (id integer PRIMARY KEY, ssn text); CREATE TRIGGER no BEFORE INSERT ON t WHEN new.id = 2 BEGIN SELECT raise(ABORT, 'no'); END");
        let with_errors = |rule| {
            let sandbox = feed(&db, rule, json!({}));
            sandbox.write(
                "p.json",
                with(&exact(&sandbox.read("p.json")), json!({"errors": {"path": "bad/"}})).to_string(),
            )
        };
        db.sandbox.write("in/a.csv", "id,ssn\n1,901-00-0001\n2,901-00-0002\n");
        with_errors(Some(json!({"method": "keep_last"}))).run(&[]).succeeds();
        std::fs::remove_file(db.sandbox.path("in/a.csv")).unwrap();
        db.execute("DROP TRIGGER no").sandbox.write("in/b.csv", "id,ssn\n3,901-00-0003\n");
        let replay = || db.sandbox.subcommand(&["errors", "p.json", "--replay", "--as-newest"]);
        if changes_rule {
            with_errors(Some(json!({"method": "fixed"}))).run(&["--full", "--overwrite"]).succeeds();
            replay().fails(&["`ssn`", "--dismiss"]);
            assert_eq!(db.rows("SELECT ssn FROM t"), ["xxxxxxxxxx"]);
        } else {
            replay().succeeds();
            with_errors(None).run(&[]).fails(&["`ssn` masked"]);
            assert_eq!(db.count("t"), 2);
        }
    }
}

#[test]
fn neither_an_empty_input_nor_new_wiring_takes_a_mask_away() {
    let db = Database::sqlite();
    let run = |input: &str, records: &str| {
        let load = json!({"input": input, "strategy": "replace", "allow_empty": true, "create": true});
        db.sandbox
            .write("in.csv", records)
            .pipeline(json!({"stages": [
                {"name": "read", "type": "file_origin", "path": "in.csv"},
                {"name": "mask", "type": "field_masker", "rules": [{"fields": "ssn", "method": "fixed"}]},
                {"type": "trash"},
                db.stage("sql_destination", load),
            ]}))
            .run(&[])
    };
    run("mask", "ssn\nreal\n").succeeds();
    run("mask", "").succeeds();
    run("read", "ssn\nreal\n").fails(&["`ssn` masked"]);
    assert_eq!(db.count("t"), 0);
}

#[test]
fn overwriting_deletes_no_rows_that_the_run_cannot_put_back() {
    let (db, loose, strict) =
        (Database::sqlite(), json!({"method": "keep_last"}), json!({"method": "fixed"}));
    db.sandbox.write("in/a.csv", "id,ssn\n1,901-00-0001\n2,901-00-0002\n3,901-00-0003\n");
    feed(&db, Some(loose.clone()), json!({})).run(&[]).succeeds();
    let sandbox = feed(&db, Some(strict.clone()), json!({}));
    let keyed = sandbox.read("p.json");
    let mut inserting: Json = serde_json::from_str(&keyed).unwrap();
    inserting["stages"][2] = db.stage("sql_destination", json!({}));
    sandbox
        .pipeline(inserting)
        .run(&["--full", "--overwrite", "--shard", "0/1", "--run-id", "x"])
        .fails(&["empty the table yourself"]);
    sandbox.write("p.json", keyed);
    sandbox.write("in/a.csv", "id,ssn\n4,901-00-0004\n");
    sandbox.run(&["--state", "fresh", "--full", "--overwrite"]).fails(&["only 1 of the 3 rows"]);

    let sandbox = feed(&db, Some(loose), json!({}));
    sandbox.write("other.json", sandbox.read("p.json")).run_file("other.json", &[]).succeeds();
    feed(&db, Some(strict), json!({}))
        .run(&["--state", "fresh", "--full", "--overwrite"])
        .fails(&["empty the table yourself"]);
    assert_eq!(db.count("t"), 4);
}

#[test]
fn masking_one_table_again_doubles_no_other() {
    let db = Database::sqlite();
    let with_rule = |method: &str| {
        db.sandbox.pipeline(json!({"stages": [
            {"name": "read", "type": "file_origin", "path": "in/", "incremental": true},
            {"type": "field_masker", "rules": [{"fields": "name", "method": method}]},
            db.stage("sql_destination", json!({"name": "masked", "create": true})),
            db.stage("sql_destination", json!({"name": "plain", "input": "read", "table": "log", "create": true})),
        ]}))
    };
    with_rule("variable").write("in/a.csv", numbered_csv(1..=2)).run(&[]).succeeds();
    let (sandbox, flags) = (with_rule("fixed"), ["--full", "--overwrite"]);
    sandbox.run(&flags).fails(&["log twice", "empty that table"]);
    db.execute("DELETE FROM log");
    // The same command after a kill finishes that run, and does not read everything a third time.
    assert_eq!(sandbox.spawn_run_crashing_at("delivering:1", &flags).exit_status(), None);
    sandbox.run(&flags).succeeds();
    assert_eq!([db.count("log"), db.count("t"), db.count("t WHERE name = 'xxxxxxxxxx'")], [2, 2, 2]);
}
