//! A destination's lanes and mappings: what is done with the records of each action.

use crate::harness::{database::Database, *};

on_every_database!(each_action_has_its_own_fields_and_output, a_lane_can_feed_a_table_of_the_same_database);

fn lane(action: &str) -> Json {
    json!({"name": action, "type": "file_destination", "input": format!("load.{action}"), "path": format!("{action}.csv")})
}

fn each_action_has_its_own_fields_and_output(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text NOT NULL, first_name text)");
    db.execute("INSERT INTO t VALUES (1, 'same', 'f'), (2, 'old', 'f'), (3, 'gone', 'f')");
    let mappings = json!({
        "insert": {"id": "no", "name": "label", "first_name": "label"},
        "update": {"name": "label"},
        "delete": {"gone": "no"},
        "skip": {"no": "no"},
    });
    let load = db.stage(
        "sql_destination",
        json!({"name": "load", "strategy": "diff", "delete_missing": true, "mappings": mappings}),
    );
    let why = json!({"name": "why", "type": "expression_evaluator", "input": "load.error", "set": {"why": "${record:attribute('error_code')}"}});
    let errors = json!({"type": "file_destination", "path": "error.csv"});
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, load, lane("insert"), lane("update"), lane("delete"), lane("skip"), why, errors]);
    let sandbox =
        db.sandbox.write("in.csv", "no,label\n01,same\n2,new\n4,added\n").pipeline(json!({"stages": stages}));
    sandbox.run(&["--commit-rows", "1", "--metrics-file", "metrics.txt"]).succeeds();
    assert_eq!(db.rows("SELECT * FROM t ORDER BY id"), ["1|same|f", "2|new|f", "4|added|added"]);
    let outputs = ["insert", "update", "delete", "skip"].map(|action| sandbox.read(&format!("{action}.csv")));
    assert_eq!(outputs, ["id,name,first_name\n4,added,added\n", "name\nnew\n", "gone\n3\n", "no\n01\n"]);
    for action in ["insert", "update", "delete", "skip"] {
        let is_counted = |line: &str| {
            line.starts_with("pipeline_actions_total")
                && line.contains(&format!("\"{action}\""))
                && line.ends_with(" 1")
        };
        assert!(sandbox.read("metrics.txt").lines().any(is_counted), "{}", sandbox.read("metrics.txt"));
    }

    let run = sandbox.write("in.csv", "no,label\nx,a\n5,\n").run(&[]).succeeds();
    assert_eq!(sandbox.read("error.csv"), "no,label,why\nx,a,conversion\n5,,not_null\n");
    assert_eq!((&run.stage("load")["rejected"], db.count("t")), (&json!(2), 3));
}

fn a_lane_can_feed_a_table_of_the_same_database(db: Database) {
    let load = db.stage(
        "sql_destination",
        json!({"name": "load", "strategy": "cdc_hash", "create": true, "key": "id"}),
    );
    let note = json!({"type": "expression_evaluator", "input": ["load.insert", "load.update"], "set": {"action": "${record:attribute('action')}"}});
    let audit = db.stage("sql_destination", json!({"table": "audit", "create": true}));
    db.sandbox.pipeline(json!({"stages": [{"type": "file_origin", "path": "in.csv"}, load, note, audit]}));
    for input in ["1,a\n2,b\n", "1,a\n2,c\n3,d\n"] {
        db.sandbox.write("in.csv", format!("id,name\n{input}")).run(&["--commit-rows", "2"]).succeeds();
    }
    assert_eq!(
        db.rows("SELECT * FROM audit ORDER BY name"),
        ["1|a|insert", "2|b|insert", "2|c|update", "3|d|insert"]
    );
}

#[test]
fn a_lane_cannot_be_mixed_with_records_that_are_yet_to_be_delivered() {
    let db = Database::sqlite();
    let load = db.stage("sql_destination", json!({"name": "load"}));
    for (input, message) in [
        (json!(["load.insert", "file_origin"]), "cannot meet other records"),
        (json!("load.inserts"), "did you mean `insert`"),
    ] {
        let stages =
            json!([{"type": "file_origin", "path": "in.csv"}, load, {"type": "trash", "input": input}]);
        db.sandbox
            .pipeline(json!({"stages": stages}))
            .subcommand(&["validate", "p.json"])
            .exits(2, &[message]);
    }
}

#[test]
fn a_sensitive_attribute_is_not_spooled_for_a_lane_outside_production() {
    let db = Database::sqlite();
    let stages = json!([
        {"type": "file_origin", "path": "in.csv", "sensitive": "ssn"},
        {"type": "expression_evaluator", "attributes": {"secret": "${record:value('/ssn')}", "plain": "${record:value('/id')}"}},
        {"type": "field_masker", "rules": [{"fields": ["ssn"], "method": "fixed"}]},
        db.stage("sql_destination", json!({"name": "load", "create": true})),
        {"name": "copy", "type": "expression_evaluator", "input": "load.insert", "set": {"a": "${record:attribute('secret')}", "b": "${record:attribute('plain')}"}},
        {"type": "file_destination", "path": "out.jsonl"},
    ]);
    db.sandbox.write("in.csv", "id,ssn\n7,CANARY\n").pipeline(json!({"stages": stages})).run(&[]).succeeds();
    assert!(
        db.sandbox.read("out.jsonl").ends_with("\"a\":null,\"b\":\"7\"}\n"),
        "{}",
        db.sandbox.read("out.jsonl")
    );
}

#[test]
fn a_record_that_one_table_refuses_is_not_missing_for_a_table_on_its_lanes() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n > 0)); CREATE TABLE u (id integer PRIMARY KEY, n integer)");
    let mirror = json!({"table": "u", "input": "load.insert", "strategy": "diff", "delete_missing": true});
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, db.stage("sql_destination", json!({"name": "load"})), db.stage("sql_destination", mirror)]);
    db.execute("INSERT INTO u VALUES (2, 2)").sandbox.write("in.csv", "id,n\n1,1\n2,-5\n");
    db.sandbox
        .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
        .run(&[])
        .succeeds()
        .says(&["nothing was deleted"]);
    assert_eq!(db.count("u"), 2);
}
