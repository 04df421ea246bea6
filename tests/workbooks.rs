//! The types of a workbook's cells, and its sheets.

use crate::harness::*;

fn sheet(sandbox: &Sandbox, name: &str) -> String {
    let sheet = format!("sheet={name}");
    sandbox
        .subcommand(&["copy", "book.xlsx", "-", "--read", &sheet, "--write", "format=jsonl"])
        .succeeds()
        .stdout
}

#[test]
fn each_cell_keeps_its_type_even_in_a_mixed_column() {
    let sandbox = Sandbox::new();
    let lines = r#"{"n":1,"mixed":"12","flag":true,"text":"a"}
{"n":null,"mixed":12,"flag":null,"text":null}
{"n":0.1,"mixed":"007","flag":false,"text":"true"}
"#;
    sandbox.write("a.jsonl", lines).subcommand(&["copy", "a.jsonl", "book.xlsx"]).succeeds();
    assert_eq!(sheet(&sandbox, "Sheet1"), lines);

    sandbox.write(
        "a.csv",
        "day,at,time\n2024-01-31,2024-01-31 00:00:00,10:30:00\n2024-02-29,2024-01-31 10:30:00.25,00:00:00\n",
    );
    sandbox.subcommand(&["copy", "a.csv", "book.xlsx"]).succeeds();
    let is_text = |field: &str| format!("${{record:type('/{field}')}}");
    let types = json!({"type": "expression_evaluator", "set": {"day": is_text("day"), "at": is_text("at"), "time": is_text("time")}});
    let stages = json!([{"type": "file_origin", "path": "book.xlsx"}, types, {"type": "file_destination", "path": "types.csv"}]);
    sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    assert_eq!(sandbox.read("types.csv"), "day,at,time\nDATE,DATETIME,TIME\nDATE,DATETIME,TIME\n");
}

#[test]
fn a_sensitive_number_is_masked_as_its_text_is() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", "{\"ssn\": 901220001}\n{\"ssn\": \"901220001\"}\n");
    sandbox.subcommand(&["copy", "a.jsonl", "book.xlsx"]).succeeds();
    sandbox.pipeline(json!({"stages": [
        {"type": "file_origin", "path": "book.xlsx", "sensitive": "ssn"},
        {"type": "field_masker", "rules": [{"fields": ["ssn"], "method": "hash"}]},
        {"type": "file_destination", "path": "out/a.jsonl"},
    ]}));
    sandbox.run_with_key(&[]).succeeds();
    assert_eq!(sandbox.records("out")[0], sandbox.records("out")[1]);
}

#[test]
fn destinations_that_share_a_workbook_each_write_a_sheet() {
    let pipeline = |second: &str| {
        json!({"stages": [
            {"name": "read", "type": "file_origin", "path": "a.csv"},
            {"name": "all", "type": "file_destination", "path": "book.xlsx", "sheet": "All"},
            {"name": "ids", "type": "field_remover", "input": "read", "fields": "name"},
            {"name": "other", "type": "file_destination", "path": "./book.xlsx", "sheet": second},
        ]})
    };
    for point in ["sealed:1", "sealed:2", "file_published:1"] {
        let sandbox = Sandbox::new();
        sandbox
            .write("a.csv", numbered_csv(1..=3))
            .pipeline(pipeline("all"))
            .run(&[])
            .exits(2, &["its own `sheet`"]);
        let flags = ["--batch-rows", "2", "--commit-rows", "2"];
        assert_eq!(
            sandbox.pipeline(pipeline("Ids")).spawn_run_crashing_at(point, &flags).exit_status(),
            None
        );
        let run = sandbox.run(&flags).succeeds();
        assert_eq!([&run.stage("all")["out"], &run.stage("other")["out"]], [3, 3]);
        assert_eq!(sheet(&sandbox, "All").lines().last(), Some(r#"{"id":"3","name":"name 3"}"#));
        assert_eq!(sheet(&sandbox, "Ids"), "{\"id\":\"1\"}\n{\"id\":\"2\"}\n{\"id\":\"3\"}\n");
    }
}
