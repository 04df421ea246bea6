//! Faults in a pipeline file.

use crate::harness::*;

#[test]
fn every_fault_is_reported_at_once_with_its_line_and_the_nearest_name() {
    let file = r#"{
  "paramters": {},
  "connections": { "sales": "postgres://etl:hunter2@127.0.0.1:1/db" },
  "stages": [
    { "name": "read", "type": "file_origin", "pth": "in.csv", "incremental": "perhaps" },
    { "name": "fix", "type": "type_convertor" },
    { "name": "convert", "type": "type_converter", "fields": { "a": "lnog",
        "b": { "to": "date", "format": "YYYY-MM-DD" } } },
    { "name": "mask", "type": "field_masker", "rules": [{ "fields": ["a"], "method": "fixd" }] },
    { "name": "stamp", "type": "expression_evaluator", "set": { "a": "${record:valeu('/a')}", "a": "${EVN}" } },
    { "name": "run", "type": "script", "source": "record.a = missing;" },
    { "name": "load", "type": "sql_destination", "input": "stmap", "connection": "sale", "table": "t" }
  ]
}"#;
    let finished = Sandbox::new().write("p.json", file).run(&[]).exits(2, &["did you mean `parameters`"]);
    let expected = [
        (2, "did you mean `parameters`"),
        (5, "did you mean `path`"),
        (5, "true or false"),
        (6, "did you mean `type_converter`"),
        (7, "did you mean `long`"),
        (8, "did you mean `yyyy-MM-dd`"),
        (9, "did you mean `fixed`"),
        (10, "given twice"),
        (10, "did you mean `ENV`"),
        (11, "missing"),
        (12, "did you mean `stamp`"),
        (12, "did you mean `sales`"),
    ];
    for (line, phrase) in expected {
        let reported = finished
            .stderr
            .lines()
            .any(|text| text.starts_with(&format!("p.json:{line}:")) && text.contains(phrase));
        assert!(reported, "no `{phrase}` for line {line} in:\n{}", finished.stderr);
    }
    assert_eq!(finished.stderr.lines().count(), expected.len(), "{}", finished.stderr);
    assert!(!finished.stderr.contains("hunter2"));
}

#[test]
fn a_file_that_is_not_a_pipeline_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run(&[]).exits(2, &["cannot read"]);
    for (content, phrase) in [
        ("{\n\"stages\": [,]}", "p.json:2:"),
        ("[]", "must be an object"),
        ("{}", "`stages` is missing"),
        (r#"{"stages": []}"#, "needs an origin"),
        (r#"{"stages": [3]}"#, "must be an object"),
        (r#"{"version": 2, "stages": []}"#, "`version` must be at most 1"),
        (r#"{"environments": {"q.a": {}}, "stages": []}"#, "cannot name an environment"),
    ] {
        sandbox.write("p.json", content).run(&[]).exits(2, &[phrase]);
    }
}

#[test]
fn wiring_that_would_lose_records_is_refused() {
    let origin = json!({"type": "file_origin", "path": "in.csv", "incremental": true});
    let route = json!({"name": "route", "type": "stream_selector", "lanes": {"eu": true}});
    let stamp = |name: &str, input: Json| json!({"name": name, "type": "expression_evaluator", "set": {}, "input": input});
    let trash = |input: Json| json!({"type": "trash", "input": input});
    for (stages, phrase) in [
        (json!([origin]), "nothing reads `file_origin`"),
        (json!([origin, route, trash(json!("route.eu"))]), "nothing reads `route.default`"),
        (json!([origin, route, trash(json!("route"))]), "route.eu, route.default"),
        (json!([origin, route, trash(json!(["route.ue", "route.default"]))]), "did you mean `eu`"),
        (
            json!([
                origin,
                stamp("a", json!(["file_origin", "b"])),
                stamp("b", json!("a")),
                trash(json!("b"))
            ]),
            "loop",
        ),
        (json!([origin, trash(json!(["file_origin", "file_origin"]))]), "listed twice"),
        (
            json!([origin, {"type": "trash"}, {"name": "more", "type": "trash"}]),
            "a destination, which has no output",
        ),
        (json!([origin, {"name": "file_origin", "type": "trash"}]), "two stages are named"),
        (json!([origin, {"type": "file_destination", "path": "all.csv"}]), "would lose the rest"),
        (json!([origin, {"type": "trash", "on_error": "to_error"}]), "needs an error output"),
        (
            json!([origin, {"type": "stream_selector", "lanes": {"eu": "region == 'EU'"}}]),
            "a condition is one expression",
        ),
    ] {
        Sandbox::new().pipeline(json!({"stages": stages})).run(&[]).exits(2, &[phrase]);
    }
}

#[test]
fn lookup_then_plain_insert_into_the_same_table_draws_a_warning() {
    let warnings = |strategy: &str| {
        let stages = json!([
            {"type": "file_origin", "path": "in.csv"},
            {"type": "lookup", "connection": "sqlite:a.db", "table": "t", "match": {"id": "id"}, "found": "found"},
            {"type": "sql_destination", "connection": "sqlite:./a.db", "table": "t", "strategy": strategy},
        ]);
        Sandbox::new()
            .pipeline(json!({"stages": stages}))
            .subcommand(&["validate", "p.json"])
            .succeeds()
            .stderr
    };
    assert!(
        warnings("insert")
            .contains("warning: stage `sql_destination` inserts into the table that the lookup")
    );
    assert_eq!(warnings("upsert"), "");
}

#[test]
fn likely_slips_get_their_remedy() {
    let with = |stage: &str| {
        format!(
            r#"{{"stages": [{{"name": "in", "type": "file_origin", "path": "in.csv"}}, {stage}, {{"name": "out", "type": "trash"}}]}}"#
        )
    };
    for (stage, status, remedy) in [
        ("// a remark", 2, "JSON has no comments"),
        ("{'type': 'filter'}", 2, "double quotes"),
        (
            r#"{"name": "s", "type": "validator", "rules": [{"fields": "a", "regex": "\d"}]}"#,
            2,
            "each backslash twice",
        ),
        (
            r#"{"name": "s", "type": "type_converter", "fields": {"a": {"to": "date", "format": "%Y-%m-%d"}}}"#,
            2,
            "not strftime's",
        ),
        (
            r#"{"name": "s", "type": "expression_evaluator", "set": {"a": "record:value('/b')"}}"#,
            0,
            "put it in ${...}",
        ),
        (r#"{"name": "s", "type": "frobnicate"}"#, 2, "the choices are"),
    ] {
        Sandbox::new()
            .write("p.json", with(stage))
            .subcommand(&["validate", "p.json"])
            .exits(status, &[remedy]);
    }
}

#[test]
fn a_policy_rule_with_a_number_out_of_range_is_an_error() {
    let stages =
        json!([{"type": "file_origin", "path": "in.csv"}, {"type": "policy_masker"}, {"type": "trash"}]);
    Sandbox::new()
        .pipeline(json!({"policy": "policy.json", "stages": stages}))
        .write("policy.json", r#"{"columns": {"in.pay": {"method": "noise", "percent": 1e999}}}"#)
        .subcommand(&["validate", "p.json"])
        .exits(2, &["`percent` must be a number of at most 308 digits"]);
}
