//! `pipeline test`

use crate::harness::*;

/// Its connections lead nowhere.
fn orders() -> Sandbox {
    let nowhere = "postgres://127.0.0.1:1/x";
    let stages = json!([
        {"name": "read", "type": "sql_origin", "connection": nowhere, "table": "orders", "sensitive": "card"},
        {"name": "convert", "type": "type_converter", "fields": {"total": "decimal(8,2)"}},
        {"name": "find", "type": "lookup", "connection": nowhere, "table": "shops", "match": {"id": "shop"}, "found": "known"},
        {"name": "stamp", "type": "expression_evaluator", "set": {"day": "${time:extractStringFromDate(time:now(), 'yyyy-MM-dd')}", "by": "${BY}"}},
        {"name": "mask", "type": "field_masker", "skip_in": ["PROD", "TEST"], "rules": [{"fields": ["card"], "method": "keep_last", "count": 2}]},
        {"name": "load", "type": "sql_destination", "connection": nowhere, "table": "sales"},
    ]);
    let sandbox = Sandbox::new();
    sandbox.pipeline(
        json!({"parameters": {"BY": null}, "errors": {"path": "s3://nowhere/bad/"}, "stages": stages}),
    );
    sandbox
}

fn case(name: &str, more: Json) -> Json {
    let read = json!([
        {"shop": 1, "total": "1.5", "card": "1234"},
        {"shop": 1, "total": "x", "card": "2345"},
        {"shop": 2, "total": "3", "card": "3456"},
    ]);
    let rejects = json!([{"stage": "convert", "record": 2, "field": "total", "code": "conversion"}]);
    with(&json!({"name": name, "given": {"read": read, "find": [{"id": 1}]}, "rejects": rejects}), more)
}

fn test(sandbox: &Sandbox, cases: Json) -> Finished {
    sandbox.write("p.test.json", json!({"parameters": {"BY": "me"}, "cases": cases}).to_string());
    sandbox.subcommand(&["test", "--junit", "results.xml"])
}

#[test]
fn cases_pass_with_no_server_and_write_nothing() {
    let sandbox = orders();
    let first =
        json!({"shop": 1, "total": 1.5, "card": "xx34", "known": true, "day": "2024-02-29", "by": "me"});
    let second = with(&first, json!({"shop": 2, "total": 3, "card": "xx56", "known": false}));
    let cases = json!([
        case(
            "masked",
            json!({"now": "2024-02-29T12:00:00Z", "exact": true, "expect": {"load": [first, second]}})
        ),
        case(
            "clear",
            json!({"environment": "PROD", "parameters": {"BY": 7}, "expect": {"load": [{"card": "1234", "by": "7"}, {}]}})
        ),
        case("guarded", json!({"environment": "TEST", "error": "unmasked in TEST"})),
    ]);
    let run = test(&sandbox, cases);
    assert!(run.stdout.ends_with("3 passed, 0 failed\n"), "{}", run.stdout);
    run.succeeds();
    assert_eq!(sandbox.files(""), ["p.json", "p.test.json", "results.xml"].map(|name| sandbox.path(name)));
    assert!(
        sandbox.subcommand(&["test", "p.json", "--filter", "clear"]).succeeds().stdout.contains("1 passed")
    );
}

#[test]
fn a_failure_shows_what_differs_in_the_terminal_and_in_junit() {
    let failures = [
        (
            json!({"expect": {"load": [{"card": "xx34"}, {"card": "<5&6>"}]}}),
            "record 2, card:\n        - \"<5&6>\"\n        + \"xx56\"",
        ),
        (json!({"expect": {"load": [{"shop": 2}]}}), "1 expected, 2 found\n        + {\"shop\":1,"),
        (json!({"expect": {"load": [{"shop": "1"}, {}]}}), "- \"1\"\n        + 1"),
        (json!({"expect": {"load": [{}, {}]}, "exact": true}), "- (absent)"),
        (json!({"expect": {"load": [{}, {}]}, "rejects": []}), "the rejects: 0 expected, 1 found"),
        (json!({"expect": {"lod": []}}), "there is no output `lod`"),
        (json!({"given": {"reed": []}}), "`reed` is no origin or lookup"),
        (json!({"rejects": []}), "the case checks nothing"),
        (json!({"error": "boom"}), "doesn't fail with `boom`"),
        (json!({"environment": "TEST"}), "the run fails: "),
    ];
    let sandbox = orders();
    for (more, phrase) in &failures {
        let run = test(&sandbox, json!([case("bad", more.clone())])).fails(&["1 of 1 cases failed"]);
        assert!(run.stdout.contains(phrase), "no `{phrase}` in:\n{}", run.stdout);
    }
    test(&sandbox, json!([case("a \"good\" one", json!({})), case("bad", failures[0].0.clone())]))
        .fails(&["1 of 2 cases failed"]);
    let xml = sandbox.read("results.xml");
    for part in [r#"tests="2" failures="1""#, "name=\"a &quot;good&quot; one\"", "&lt;5&amp;6&gt;"] {
        assert!(xml.contains(part), "{xml}");
    }
}

#[test]
fn no_case_or_a_faulty_file_is_an_error() {
    let sandbox = orders();
    sandbox.subcommand(&["test"]).exits(2, &["no case was found"]);
    test(&sandbox, json!([case("x", json!({"expected": {}}))])).exits(2, &["p.test.json", "`expected`"]);
}

#[test]
fn the_examples_pass_their_own_cases() {
    let run = Sandbox::new().subcommand(&["test", &repository("pipelines")]);
    assert!(run.stdout.ends_with("\n8 passed, 0 failed\n"), "{}", run.stdout);
}
