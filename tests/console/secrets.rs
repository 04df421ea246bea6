//! What never reaches the page: secrets, and outside PROD, sensitive values.

use super::{SSN, cell, people};
use crate::harness::{console::Console, *};

/// Every secret has it.
const MARK: &str = "hunter";

/// Its secrets are in the file, in a variable and on the command line. Nothing listens on port 1.
fn with_secrets() -> (Sandbox, Console) {
    let sandbox = Sandbox::new().with_variable("API_TOKEN", "hunter-variable");
    sandbox.write("in.csv", "id\n1\n").pipeline(json!({
        "parameters": {"DB_PASSWORD": "hunter-default", "API_TOKEN": null, "OTHER": null, "WORD": "hunter-word"},
        "environments": {"PROD": {"DB_PASSWORD": "hunter-production"}},
        "network": {"retries": 0},
        "connections": {
            "plain": "postgres://etl:hunter-url@127.0.0.1:1/sales",
            "built": "postgres://etl:${WORD}@127.0.0.1:1/sales",
            "query": "mysql://127.0.0.1:1/crm?user=etl&password=hunter-query",
        },
        "stages": [
            {"name": "read", "type": "file_origin", "path": "in.csv"},
            {"name": "tell", "type": "expression_evaluator", "set": {"a": "${DB_PASSWORD}"}},
            {"name": "load", "type": "sql_destination", "connection": "plain", "table": "t"},
        ],
    }));
    let console =
        Console::start(&sandbox, &["p.json", "-p", "OTHER=postgres://etl:hunter-flag@127.0.0.1:1/x"]);
    (sandbox, console)
}

#[track_caller]
fn assert_never_told(console: &Console, text: &str) {
    let transcript = console.transcript.borrow();
    assert!(!transcript.to_lowercase().contains(text), "`{text}` is in {transcript}");
}

#[test]
fn no_answer_holds_a_secret() {
    let (sandbox, console) = with_secrets();
    console.ask("session", json!({})).succeeds();
    let mut file = console.open("p.json");
    assert!(file.draft["connections"]["plain"].as_str().unwrap().starts_with("postgres://etl:‹secret "));
    assert_eq!(file.run()["status"], "failed");
    file.ask("history").succeeds();

    // In capitals, a secret would slip past a search for its text.
    for name in ["DB_PASSWORD", "API_TOKEN", "OTHER", "WORD"] {
        file.draft["stages"][1]["set"]["a"] = format!("${{str:toUpper({name})}}").into();
        let preview = file.ask("preview").succeeds();
        assert!(
            cell(&preview, "tell", "a")["after"]["text"].as_str().unwrap().contains("‹SECRET"),
            "{preview}"
        );
    }
    file.draft["stages"][1]["workers"] = "${str:toUpper(DB_PASSWORD)}".into();
    assert_eq!(file.ask("check").succeeds()["problems"][0]["is_error"], true);

    let kept = json!({"type": "placeholder", "was": "a stage", "source": {"config.password": "hunter-kept"}});
    sandbox.pipeline(json!({"stages": [kept]}));
    console.open("p.json").ask("check").succeeds();
    assert_never_told(&console, MARK);
}

#[test]
fn a_save_puts_each_secret_back_and_nowhere_else() {
    let (sandbox, console) = with_secrets();
    let mut expected = exact(&sandbox.read("p.json"));
    let mut file = console.open("p.json");
    file.draft["stages"][2]["table"] = "u".into();
    expected["stages"][2]["table"] = "u".into();
    file.ask("save").succeeds();
    assert_eq!(exact(&sandbox.read("p.json")), expected);

    let mut file = console.open("p.json");
    let (saved, url) = (file.draft.clone(), file.draft["connections"]["plain"].clone());
    let moves = [
        ("/stages/1/set/a", url.clone(), "cannot be moved"),
        ("/connections/plain", url.as_str().unwrap().replace(":1/", ":2/").into(), "cannot be moved"),
        ("/connections/built", "sqlite:a.db".into(), "would now be shown"),
    ];
    for (setting, value, refusal) in moves {
        file.draft = saved.clone();
        *file.draft.pointer_mut(setting).unwrap() = value;
        file.ask("save").is_refused(422, refusal);
    }
    assert_eq!(exact(&sandbox.read("p.json")), expected);
    assert_never_told(&console, MARK);
}

#[test]
fn a_new_parameter_cannot_read_a_variable_of_the_console() {
    let sandbox = people().with_variable("PLAIN", MARK);
    let console = Console::start(&sandbox, &["site"]);
    let mut file = console.open("people.json");
    file.draft["parameters"]["PLAIN"] = Json::Null;
    file.draft["stages"][2]["set"]["greeting"] = "${PLAIN}".into();
    assert_eq!(file.ask("check").succeeds()["problems"][0]["path"], json!(["parameters", "PLAIN"]));
    file.ask("save").is_refused(422, "would read the console's variable");
    assert_never_told(&console, MARK);
}

#[test]
fn an_entered_value_is_used_and_neither_shown_nor_saved() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "id\n1\n").pipeline(json!({
        "parameters": {"PASSWORD": null},
        "stages": [
            {"type": "file_origin", "path": "in.csv"},
            {"type": "expression_evaluator", "set": {"a": "${PASSWORD}"}},
            {"type": "file_destination", "path": "out.csv"},
        ],
    }));
    let console = Console::start(&sandbox, &[]);
    let file = console.open("p.json");
    assert_eq!(file.opened["parameters"][0]["from"], "missing");
    file.ask("start").is_refused(422, "has errors");
    file.ask_with("enter", json!({"parameter": "PASSWORD", "value": MARK})).succeeds();
    file.ask("preview").succeeds();
    assert_eq!(file.run()["status"], "succeeded");
    file.ask("save").succeeds();
    assert_eq!(sandbox.read("out.csv"), format!("id,a\n1,{MARK}\n"));
    assert!(!sandbox.read("p.json").contains(MARK));
    assert_never_told(&console, MARK);
}

#[test]
fn sensitive_values_are_withheld_outside_production() {
    for environment in ["DEV", "TEST"] {
        let sandbox = people();
        let console = Console::start(&sandbox, &["site", "--env", environment]);
        let mut file = console.open("people.json");
        file.draft["stages"][2]["set"]["greeting"] = "dear ${record:value('/ssn')}".into();
        let preview = file.ask("preview").succeeds();
        let withheld = json!({"is": "withheld"});
        assert_eq!(cell(&preview, "read", "ssn")["after"], withheld);
        assert_eq!(cell(&preview, "greet", "greeting")["after"], withheld);
        assert_eq!(
            *cell(&preview, "mask", "ssn"),
            json!({"before": withheld, "after": {"is": "text", "text": "xxx-xx-1120"}, "change": "changed"})
        );

        file.draft["stages"][2] = json!({"name": "greet", "type": "script", "source": "throw record.ssn;"});
        assert_eq!(file.ask("preview").succeeds()["stages"][2]["rejected"], 2);
        file.draft["stages"][1]["fields"]["ssn"] = "long".into();
        assert_eq!(file.ask("preview").succeeds()["stages"][1]["rejected"], 3);
        file.draft["stages"][0]["sensitive"] = json!([]);
        file.ask("preview").is_refused(422, "save the change to what `read` reads");
        assert_never_told(&console, SSN);
    }
}

#[test]
fn production_shows_sensitive_values() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site", "--env", "PROD"]);
    let preview = console.open("people.json").ask("preview").succeeds();
    assert_eq!(cell(&preview, "write", "ssn")["after"]["text"], SSN);
}

#[test]
fn a_sensitive_field_is_followed_to_its_rule_and_its_destination() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let mut file = console.open("people.json");
    file.draft["stages"][2]["set"]["copy"] = "${record:value('/ssn')}".into();
    let journey = file.ask("preview").succeeds()["sensitive"][0].take();
    assert_eq!(journey["field"], "ssn");
    assert_eq!(journey["masks"], json!([{"stage": "mask", "rule": "rule 1 (ssn)", "method": "custom"}]));
    let arrivals = journey["arrivals"].as_array().unwrap().iter();
    let arrivals: Json = arrivals.map(|it| json!([it["stage"], it["column"], it["is_masked"]])).collect();
    assert_eq!(arrivals, json!([["write", "ssn", true], ["write", "copy", false]]));
}
