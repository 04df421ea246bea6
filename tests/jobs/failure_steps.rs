//! The steps that follow a failure also run when a job cannot start.

use std::net::TcpListener;

use super::{job, noting};
use crate::harness::*;

fn alarm() -> Json {
    noting("alarm", "[${failure.step}] ${failure.error}", json!({"run_on": "failure"}))
}

/// A URL whose password variable is not set, and the listener that holds its port.
fn without_password() -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (format!("postgres://etl@{}/db?password_env=NO_SUCH_PASSWORD", listener.local_addr().unwrap()), listener)
}

fn pipeline_with(stage: Json, more: Json) -> String {
    let read = json!({"name": "read", "type": "generator", "count": 1, "fields": {"id": "sequence"}});
    let stages = json!([read, with(&stage, json!({"name": "middle"})), {"name": "end", "type": "trash", "input": "middle"}]);
    with(&json!({"stages": stages}), more).to_string()
}

#[test]
fn a_missing_file_or_secret_runs_only_the_failure_steps() {
    let load = json!({"name": "load", "pipeline": "load.json"});
    let plain = json!({"type": "expression_evaluator", "set": {"a": 1}});
    let keyed = json!({"type": "field_masker", "rules": [{"fields": ["id"], "method": "fpe"}]});
    let (url, _listener) = without_password();
    let lookup = json!({"type": "lookup", "connection": url, "query": "SELECT 1 AS a"});
    let sound = pipeline_with(plain.clone(), json!({}));
    for (step, pipeline, more, cause) in [
        (&load, "{".to_owned(), json!({}), "not valid JSON"),
        (&load, pipeline_with(plain.clone(), json!({"policy": "gone.json"})), json!({}), "the policy file"),
        (
            &load,
            pipeline_with(plain, json!({"parameters": {"WORD": null}})),
            json!({}),
            "`WORD` needs a value",
        ),
        (&load, pipeline_with(keyed, json!({})), json!({}), "there is no mask key"),
        (&load, pipeline_with(lookup, json!({})), json!({}), "NO_SUCH_PASSWORD"),
        (&json!({"name": "load", "pipeline": "gone.json"}), sound.clone(), json!({}), "there is no file"),
        (&json!({"name": "load", "pipelin": "load.json"}), sound.clone(), json!({}), "needs exactly one of"),
        (
            &json!({"name": "load", "connection": url, "sql": "SELECT 1"}),
            sound.clone(),
            json!({}),
            "NO_SUCH_PASSWORD",
        ),
        (&load, sound, json!({"parameters": {"WORD": null}}), "`WORD` needs a value"),
    ] {
        let sandbox = Sandbox::new();
        let steps = json!([
            noting("first", "first", json!({})),
            step,
            alarm(),
            noting("tidy", "tidy", json!({"run_on": "always"}))
        ]);
        job(sandbox.write("load.json", pipeline), with(&json!({"steps": steps}), more.clone()));
        let validated = sandbox.subcommand(&["validate", "p.json"]);
        let needs_only_a_secret = cause.contains("PASSWORD") || cause.contains("mask key");
        _ = if needs_only_a_secret { validated.succeeds() } else { validated.exits(2, &[cause]) };
        assert!(!sandbox.path("log.txt").exists());

        let run = sandbox.run(&[]).exits(2, &[cause]);
        let log = sandbox.read("log.txt");
        let blamed = if more == json!({}) { "[load] " } else { "[] " };
        assert!(log.starts_with(blamed) && log.contains(cause) && log.ends_with("\ntidy\n"), "{log}");
        assert_eq!(run.report["status"], "failed");
    }
}

#[test]
fn a_failure_step_that_needs_the_missing_parameter_does_not_run_with_nothing_in_its_place() {
    let sandbox = Sandbox::new();
    let own = json!({"parameters": {"ROOT": "default"}, "stages": [
        {"name": "read", "type": "generator", "count": 1, "fields": {"id": "sequence"}},
        {"name": "write", "type": "file_destination", "path": "${ROOT}.csv"},
    ]});
    let after = json!({"run_on": "always"});
    let steps = json!([
        noting("derived", "${SCRATCH}", after.clone()),
        noting("guarded", "guarded", with(&after, json!({"when": "${ROOT != 'live'}"}))),
        with(
            &after,
            json!({"name": "sql", "connection": "sqlite:made.db", "sql": "CREATE TABLE t AS SELECT '${ROOT}' AS a"})
        ),
        with(&after, json!({"name": "inherits", "pipeline": "own.json"})),
        noting("alarm", "alarm", json!({"run_on": "failure"})),
    ]);
    let file = json!({"parameters": {"ROOT": null, "SCRATCH": "${ROOT}/tmp"}, "steps": steps});
    job(sandbox.write("own.json", own.to_string()), file).run(&[]).exits(2, &["`ROOT` needs a value"]);
    assert_eq!(sandbox.read("log.txt"), "alarm\n");
    assert!(!sandbox.path("default.csv").exists() && !sandbox.path("made.db").exists());
}

#[test]
fn a_state_that_cannot_be_opened_runs_the_failure_steps() {
    let sandbox = Sandbox::new();
    job(sandbox.write("file", ""), json!({"steps": [noting("first", "first", json!({})), alarm()]}));
    sandbox.run(&["--state", "file/state"]).fails(&["file/state"]);
    let log = sandbox.read("log.txt");
    assert!(log.starts_with("[] ") && log.contains("file/state"), "{log}");
}

#[test]
fn a_step_that_may_never_run_needs_no_secret_to_start() {
    let sandbox = Sandbox::new();
    let (url, _listener) = without_password();
    let sql = json!({"connection": url, "sql": "SELECT 1"});
    let steps = json!([
        noting("first", "first", json!({})),
        with(&sql, json!({"name": "rare", "when": "${steps.first.status == 'skipped'}"})),
        with(&sql, json!({"name": "alarm", "run_on": "failure"})),
    ]);
    job(&sandbox, json!({"steps": steps})).run(&[]).succeeds();
}
