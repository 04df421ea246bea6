//! No sensitive value leaves production unmasked.

use crate::harness::{database::Database, *};

const INPUT: &str = "id,ssn,email\n1,CANARY-1,a@example.edu\n2,CANARY-2,b@example.com\n";

fn guarded(stages: Json) -> Sandbox {
    let origin = json!({"type": "file_origin", "path": "in.csv", "sensitive": ["ssn"]});
    let all = [
        vec![origin],
        stages.as_array().cloned().unwrap(),
        vec![json!({"type": "file_destination", "path": "out/", "format": "jsonl"})],
    ]
    .concat();
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", INPUT).pipeline(json!({"errors": {"path": "bad/"}, "stages": all}));
    sandbox
}

fn mask(rules: Json) -> Json {
    json!({"type": "field_masker", "skip_in": ["PROD"], "rules": rules})
}

fn mask_ssn() -> Json {
    mask(json!([{"fields": ["ssn"], "method": "fixed"}]))
}

#[track_caller]
fn assert_no_canary(sandbox: &Sandbox, run: &Finished) {
    assert!(!format!("{}{}", run.stdout, run.stderr).contains("CANARY"), "{}", run.stderr);
    for file in sandbox.files("").into_iter().filter(|file| !file.ends_with("in.csv")) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("CANARY"),
            "{}",
            file.display()
        );
    }
}

#[test]
fn a_forgotten_or_misspelt_rule_stops_the_run_before_anything_is_written() {
    let edu = "${str:endsWith(record:value('/email'), 'edu')}";
    let derive = |expression: &str| json!({"type": "expression_evaluator", "set": {"copy": expression}});
    for (stages, phrase) in [
        (json!([]), "unmasked in DEV: `ssn`"),
        (json!([mask(json!([{"fields": ["email"], "method": "fixed"}]))]), "unmasked in DEV: `ssn`"),
        (json!([mask(json!([{"fields": ["snn"], "method": "fixed"}]))]), "did you mean `ssn`"),
        (json!([mask(json!([{"fields": ["ssn"], "method": "fixed", "when": edu}]))]), "\"otherwise\""),
        (
            json!([mask(
                json!([{"fields": ["ssn"], "method": "fixed", "when": edu.replace("email", "emial"), "otherwise": "keep"}])
            )]),
            "did you mean `email`",
        ),
        (json!([{"type": "field_mapper", "fields": {"tax_id": "ssn"}}]), "`tax_id` (derived from `ssn`)"),
        (
            json!([derive("${str:substring(record:value('/SSN'), 0, 8)}"), mask_ssn()]),
            "`copy` (derived from `ssn`)",
        ),
        (
            json!([
                derive(
                    "${record:valueOrDefault(str:concat('/s', record:value('/none?') == null ? 'sn' : ''), '')}"
                ),
                mask_ssn()
            ]),
            "`copy`",
        ),
        (json!([derive("${record:value('/')}"), mask_ssn()]), "`copy`"),
        (
            json!([{"type": "script", "source": "record.email += record[\"s\" + \"sn\"];"}, mask_ssn()]),
            "`email` (derived from `ssn`)",
        ),
        (json!([{"type": "script", "source": "record.copy = record.remove(\"ssn\");"}]), "`copy`"),
        (json!([{"type": "type_converter", "fields": {"ssn": "bytes"}}]), "`ssn`"),
        (json!([{"type": "field_renamer", "regex": {"s.*": "n"}}]), "`n` (derived from `ssn`)"),
        (json!([{"type": "field_hasher", "fields": ["ssn"]}]), "`ssn`"),
        (json!([{"type": "field_hasher", "fields": ["*"], "into": "h"}, mask_ssn()]), "`h`"),
        (
            json!([{"type": "field_splitter", "field": "ssn", "separator": "-", "into": ["a", "b"]}]),
            "`b` (derived from `ssn`)",
        ),
        (
            json!([{"type": "field_replacer", "rules": [{"fields": "id", "value": "${f:getSiblingWithName('ssn')}"}]}, mask_ssn()]),
            "`id`",
        ),
        (
            json!([derive("${str:split(record:value('/ssn'), '-')}"), {"type": "field_flattener"}, mask_ssn()]),
            "`copy.0`",
        ),
        (
            json!([derive("${str:split(record:value('/ssn'), '-')}"), {"type": "field_pivoter", "field": "copy", "into": "p"}, mask_ssn()]),
            "`p`",
        ),
        (
            json!([{"name": "hide", "type": "expression_evaluator", "attributes": {"a": "${record:value('/ssn')}"}}, mask_ssn(), derive("${record:attribute('a')}")]),
            "`copy`",
        ),
        (
            json!([{"type": "script", "source": "record.set_attribute(\"a\", record.ssn);"}, mask_ssn(), derive("${record:attribute('a')}")]),
            "`copy`",
        ),
    ] {
        let sandbox = guarded(stages);
        assert_no_canary(&sandbox, &sandbox.run(&["-v"]).fails(&[phrase]));
        assert!(sandbox.files("out").is_empty());
    }
}

#[test]
fn a_misrouted_selector_stops_the_run() {
    let sandbox = guarded(json!([
        {"name": "route", "type": "stream_selector", "lanes": {"masked": "${ENV == 'DEV' or ENV == 'Test'}"}},
        {"name": "mask", "type": "field_masker", "input": "route.masked", "rules": [{"fields": ["ssn"], "method": "null"}]},
        {"type": "expression_evaluator", "input": ["mask", "route.default"], "set": {}},
    ]));
    sandbox.run(&[]).succeeds();
    assert_no_canary(&sandbox, &sandbox.run(&["--env", "test"]).fails(&["unmasked in TEST"]));
}

#[test]
fn only_production_gets_clear_data() {
    let sandbox = guarded(json!([mask_ssn()]));
    for flags in [&[][..], &["--env", "Test"]] {
        assert_no_canary(&sandbox, &sandbox.run(flags).succeeds());
    }
    sandbox.run(&["--env", "qa"]).exits(2, &["DEV, TEST or PROD"]);
    sandbox.run(&["--env", "PROD"]).succeeds();
    assert!(sandbox.records("out").iter().any(|record| record["ssn"] == "CANARY-1"));
}

#[test]
fn a_field_that_is_dropped_or_covered_by_later_rules_may_be_written() {
    let when = |id: u8, method: &str| json!({"fields": ["ssn"], "method": method, "when": format!("${{record:value('/id') == {id}}}")});
    for stages in [
        json!([mask(json!([when(1, "fixed"), when(2, "null")]))]),
        json!([{"type": "field_mapper", "fields": {"id": "id"}}]),
        json!([{"type": "field_remover", "fields": ["s*"]}]),
        json!([{"type": "script", "source": "record.remove(\"ssn\"); record.id += \"!\";"}]),
    ] {
        let sandbox = guarded(stages);
        assert_no_canary(&sandbox, &sandbox.run(&[]).succeeds());
        assert_eq!(sandbox.records("out").len(), 2);
    }
    guarded(json!([mask(json!([when(1, "fixed"), when(3, "null")]))])).run(&[]).fails(&["unmasked"]);
}

#[test]
fn the_summary_counts_what_each_rule_masked_and_kept() {
    let rule = json!({"fields": ["ssn"], "method": "fixed", "when": "${record:value('/id') == 1}", "otherwise": "keep"});
    let run = guarded(json!([mask(json!([rule]))])).run(&[]).succeeds();
    assert_eq!(
        run.stage("field_masker")["details"],
        json!({"rule 1 (ssn) masked": 1, "rule 1 (ssn) kept": 1})
    );
}

#[test]
fn a_sensitive_name_that_matches_no_field_stops_the_run_unless_it_is_optional() {
    let sandbox = Sandbox::new();
    let run = |sensitive: Json| {
        let stages =
            json!([{"type": "file_origin", "path": "in.csv", "sensitive": sensitive}, {"type": "trash"}]);
        sandbox.write("in.csv", INPUT).pipeline(json!({"stages": stages})).run(&[])
    };
    run(json!(["emial"])).fails(&["did you mean `email`"]);
    run(json!(["ssn", "phone?"])).succeeds();
}

#[test]
fn error_records_withhold_sensitive_values_outside_production() {
    let sandbox = guarded(json!([
        {"type": "type_converter", "fields": {"id": "long"}},
        {"type": "script", "source": "print(record.ssn); if record.id == 5 { throw record.ssn } if record.id == 6 { parse_int(record.ssn); }"},
        mask_ssn(),
    ]));
    sandbox.write(
        "in.csv",
        format!("{INPUT}x,CANARY-3,c\nCANARY-4,c\n5,CANARY-5,c\n6,CANARY-6,c\n7,\"CANARY-7"),
    );
    assert_no_canary(&sandbox, &sandbox.run(&["-v", "--metrics-file", "metrics.prom"]).succeeds());
    let rejects = sandbox.records("bad");
    let converted = rejects.iter().find(|reject| reject["line"] == 4).unwrap();
    assert_eq!(
        (rejects.len(), &converted["record"], &converted["withheld"]),
        (5, &json!({"id": "x", "email": "c"}), &json!(["ssn"]))
    );

    std::fs::remove_dir_all(sandbox.path("bad")).unwrap();
    assert!(!sandbox.run(&["-v", "--env", "PROD"]).succeeds().stderr.contains("CANARY"));
    let rejects = sandbox.records("bad");
    assert_eq!(rejects.len(), 5);
    assert!(rejects.iter().all(|reject| reject.to_string().contains("CANARY")));
}

#[test]
fn the_state_folder_is_private_and_keeps_no_delivered_value() {
    use std::os::unix::fs::PermissionsExt;
    let db = Database::sqlite();
    let sandbox = db.prepare_csv_load(INPUT, json!({"create": true}));
    sandbox.run(&["--env", "PROD"]).succeeds();
    assert_eq!(sandbox.path(".pipeline").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!sandbox.read_all(".pipeline").contains("CANARY"));
}

on_every_database!(a_refused_value_reaches_no_log_ledger_or_state, a_table_keeps_to_its_environment);

fn a_refused_value_reaches_no_log_ledger_or_state(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer, ssn varchar(20) UNIQUE, email varchar(20) CHECK (email <> 'CANARY-4'))",
    );
    db.execute("INSERT INTO t VALUES (0, 'CANARY-1', '')");
    let sandbox = db.prepare_csv_load(format!("{INPUT}CANARY-3,a,b\n4,c,CANARY-4\n"), json!({}));
    let run = sandbox.run(&["-v", "--env", "PROD", "--metrics-file", "metrics.prom"]).succeeds();
    assert_eq!(db.rejects(), ["2 duplicate_key -", "4 conversion id", "5 check -"]);
    let causes: Vec<Json> = sandbox.records("bad").iter().map(|reject| reject["cause"].clone()).collect();
    let state = sandbox.read_all(".pipeline");
    let everywhere = format!(
        "{} {} {} {causes:?} {state} {:?}",
        run.stderr,
        run.report,
        sandbox.read("metrics.prom"),
        db.rows("SELECT * FROM _pipeline_ledger")
    );
    assert!(!everywhere.contains("CANARY"));
}

fn a_table_keeps_to_its_environment(db: Database) {
    let sandbox =
        db.prepare_csv_load("id,name\n1,real\n", json!({"create": true, "key": "id", "strategy": "upsert"}));
    sandbox.run(&["--env", "PROD"]).succeeds();
    sandbox
        .write("in.csv", "id,name\n1,masked\n")
        .subcommand(&["reset", "p.json", "--env", "PROD"])
        .succeeds();
    sandbox.run(&["--state", "elsewhere"]).fails(&["loaded by a PROD run", "--switch-env"]);
    assert_eq!(db.rows("SELECT name FROM t"), ["real"]);
    sandbox.run(&["--switch-env"]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!(db.rows("SELECT name FROM t"), ["masked"]);
}

#[test]
fn a_production_lane_that_stays_empty_never_reaches_its_database() {
    let stages = json!([
        {"type": "file_origin", "path": "in.csv", "sensitive": ["ssn"]},
        {"name": "route", "type": "stream_selector", "lanes": {"prod": "${ENV == 'PROD'}"}},
        {"type": "sql_destination", "input": "route.prod", "connection": "sqlite:prod.db", "table": "t", "create": true},
        {"type": "trash", "input": "route.default"},
    ]);
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", INPUT).pipeline(json!({"stages": stages})).run(&[]).succeeds();
    assert!(!sandbox.path("prod.db").exists());
}

#[test]
fn a_value_leaks_neither_as_a_name_nor_through_a_stages_memory() {
    for stage in [
        json!({"type": "script", "source": "record[record.ssn] = 1;"}),
        json!({"type": "script", "source": "state[record.ssn] = record.ssn;"}),
        json!({"type": "deduplicator", "fields": ["ssn"]}),
    ] {
        let sandbox = guarded(json!([stage, mask_ssn()]));
        assert_no_canary(&sandbox, &sandbox.run(&["--commit-rows", "1"]).succeeds());
        // What `state` would be saved as.
        let stored = sandbox.read_all(".pipeline");
        assert!(["Q0FOQVJZ", "NBTkFS", "DQU5BUl"].iter().all(|text| !stored.contains(text)));
    }
}

#[test]
fn in_sparse_records_a_name_that_may_be_missing_must_say_so() {
    let input = "{\"id\":1}\n{\"id\":2,\"home_phone\":\"CANARY\"}\n";
    let origin = json!({"path": "in.jsonl", "sensitive": ["*_phone?"]});
    let result =
        transform_with(input, origin, json!([mask(json!([{"fields": ["home_phone?"], "method": "null"}]))]));
    assert_eq!(result.records, json!([{"id": 1}, {"id": 2, "home_phone": null}]));
    let stages = json!([{"type": "file_origin", "path": "in.jsonl"}, mask(json!([{"fields": ["home_fone"], "method": "null"}])), {"type": "trash"}]);
    Sandbox::new()
        .write("in.jsonl", input)
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .fails(&["did you mean `home_phone`"]);
}
