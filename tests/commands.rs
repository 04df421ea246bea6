//! The command line: parameters, `eval`, `validate`, `status` and exit statuses.

use crate::harness::{database::Database, *};

fn stamping(parameters: Json, environments: Json) -> Json {
    json!({"parameters": parameters, "environments": environments, "stages": [
        {"type": "generator", "count": 1, "fields": {"id": "sequence"}},
        {"type": "expression_evaluator", "set": {"value": "${VALUE}", "env": "${ENV}"}},
        {"type": "file_destination", "path": "out/all.jsonl"},
    ]})
}

#[test]
fn a_parameter_comes_from_the_flag_the_environment_section_the_variable_or_the_default() {
    let value = |sandbox: Sandbox, flags: &[&str]| {
        sandbox
            .pipeline(stamping(json!({"VALUE": "default of ${ENV}"}), json!({"prod": {"VALUE": "section"}})))
            .run(flags)
            .succeeds();
        sandbox.records("out")[0]["value"].clone()
    };
    let with_variable = || Sandbox::new().with_variable("VALUE", "variable");
    assert_eq!(value(with_variable(), &["--env", "Prod", "-p", "VALUE=a=${b}"]), "a=${b}");
    assert_eq!(value(with_variable().with_variable("PIPELINE_ENV", "PROD"), &[]), "section");
    assert_eq!(value(with_variable(), &[]), "variable");
    assert_eq!(value(Sandbox::new(), &[]), "default of DEV");
}

#[test]
fn a_missing_or_undeclared_parameter_is_a_usage_error() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(stamping(json!({"VALUE": null}), json!({})));
    sandbox.run(&[]).exits(2, &["-p VALUE="]);
    sandbox.run(&["-p", "VALUE=1", "-p", "VALEU=2"]).exits(2, &["did you mean `VALUE`"]);
    assert!(
        !sandbox
            .run(&["-p", "postgres://u:hunter2@h/db?a=b"])
            .exits(2, &["NAME=VALUE"])
            .stderr
            .contains("hunter2")
    );
}

#[test]
fn eval_prints_json() {
    let sandbox = Sandbox::new();
    let eval = |expression| {
        sandbox.subcommand(&[
            "eval",
            expression,
            "--record",
            r#"{"name": "Zoë", "price": 19.90, "tags": ["a"]}"#,
        ])
    };
    for (expression, expected) in [
        ("${str:toUpper(record:value('/name'))}", r#""ZOË""#),
        ("${record:value('/price') * 3}", "59.70"),
        ("${record:value('/tags')}", r#"["a"]"#),
        ("${ENV}: ${9 / 2}", r#""DEV: 4.5""#),
        ("${time:extractDateFromString('31/01/2024', 'dd/MM/yyyy')}", r#""2024-01-31 00:00:00""#),
    ] {
        assert_eq!(eval(expression).succeeds().stdout.trim_end(), expected);
    }
    eval("${str:toUper('a')}").exits(2, &["did you mean `str:toUpper`"]);
    eval("${record:value('/name') + 1}").fails(&["str:concat"]);
}

#[test]
fn validate_connects_only_when_asked_and_writes_nothing() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text)");
    let sandbox = db.prepare_csv_load("id,nmae\n1,a\n", json!({"ledger": false}));
    assert!(sandbox.subcommand(&["validate", "p.json"]).succeeds().stdout.contains("at least once"));
    sandbox
        .subcommand(&["validate", "--connect", "p.json"])
        .fails(&["no column for the field `nmae`", "did you mean `name`"]);
    sandbox
        .write("in.csv", "id,name\nx,a\n2,b\n")
        .subcommand(&["validate", "--connect", "p.json"])
        .succeeds()
        .says(&["line 2", "not a number"]);
    assert_eq!(db.count("t"), 0);
    assert!(!sandbox.path(".pipeline").exists() && !sandbox.path("bad").exists());
}

#[test]
fn a_bad_record_stops_the_run_unless_it_has_somewhere_to_go() {
    let sandbox = Sandbox::new();
    let run = |errors: Json, on_error: Json| {
        let convert = json!({"type": "type_converter", "fields": {"n": "long"}, "on_error": on_error});
        let stages = json!([{"type": "file_origin", "path": "in.csv"}, convert, {"type": "file_destination", "path": "out.csv"}]);
        sandbox
            .write("in.csv", "n\n1\nx\n3\n4\n")
            .write("out.csv", "old")
            .pipeline(json!({"errors": errors, "stages": stages}))
            .run(&[])
    };
    let kept = |max: Json| json!({"path": "bad.jsonl", "max": max});
    for (errors, on_error, phrase) in [
        (Json::Null, Json::Null, "in.csv, line 3: field `n`: not a number"),
        (kept(Json::Null), json!("stop"), "line 3"),
        (kept(json!("24%")), Json::Null, "1 of 4 records"),
        (kept(json!(0)), Json::Null, "`errors.max`"),
    ] {
        assert_eq!(run(errors, on_error).fails(&[phrase]).report["status"], "failed");
        assert_eq!(sandbox.read("out.csv"), "old");
    }
    assert_eq!(run(Json::Null, json!("discard")).succeeds().stage("type_converter")["filtered"], 1);
    run(kept(json!("25%")), Json::Null).succeeds().says(&["Rejected, by cause", "field `n`: not a number"]);
    assert_eq!(sandbox.read("out.csv"), "n\n1\n3\n4\n");
    let mut reject = exact(&sandbox.read("bad.jsonl"));
    assert!(reject.as_object_mut().unwrap().remove("id").unwrap().is_string());
    assert_eq!(
        reject,
        json!({"file": "in.csv", "line": 3, "stage": "type_converter", "field": "n", "code": "conversion", "cause": "not a number", "record": {"n": "x"}})
    );
}

#[test]
fn the_generator_depends_on_its_seed_alone() {
    let generate = |seed: u64, batch_rows: &str| {
        let fields =
            json!({"id": "sequence", "who": "name", "mail": "email", "owes": "decimal", "since": "datetime"});
        let stages = json!([{"type": "generator", "count": 20, "seed": seed, "fields": fields}, {"type": "file_destination", "path": "out.csv"}]);
        let sandbox = Sandbox::new();
        sandbox.pipeline(json!({"stages": stages})).run(&["--batch-rows", batch_rows]).succeeds();
        sandbox.read("out.csv")
    };
    let first = generate(1, "100");
    assert_eq!((first.lines().count(), first.matches("@example.").count()), (21, 20));
    assert_eq!(first, generate(1, "3"));
    assert_ne!(first, generate(2, "100"));
}

#[test]
fn a_misplaced_url_is_not_repeated() {
    assert!(
        !Sandbox::new()
            .run(&["DB=postgres://u:hunter2@h/db"])
            .exits(2, &["-p NAME=VALUE"])
            .stderr
            .contains("hunter2")
    );
}

#[test]
fn the_schema_that_the_manual_holds_is_the_commands() {
    let (schema, path) =
        (Sandbox::new().subcommand(&["schema"]).succeeds().stdout, repository("docs/pipeline.schema.json"));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &schema).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == schema,
        "it is stale; run UPDATE_DOCS=1 cargo test manual"
    );
}
