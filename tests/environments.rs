//! Environments that a file declares.

use crate::harness::{console::Console, database::Database, *};

const SECRET: &str = "901-00-4821";

fn masking(sandbox: &Sandbox, environments: Json, skip_in: Json) -> &Sandbox {
    let rules = json!([{"fields": ["ssn"], "method": "fixed"}]);
    sandbox.write("in.csv", format!("id,ssn\n1,{SECRET}\n")).pipeline(json!({
        "parameters": {"OUT": "default"},
        "environments": environments,
        "stages": [
            {"type": "file_origin", "path": "in.csv", "sensitive": ["ssn"]},
            {"type": "field_masker", "rules": rules, "skip_in": skip_in},
            {"type": "file_destination", "path": "${OUT}-${ENV}.csv"},
        ],
    }))
}

#[test]
fn a_declared_environment_has_its_own_values_and_never_unmasks() {
    let sandbox = Sandbox::new();
    let environments = json!({"uat": {"OUT": "own"}, "PRODUCTION": {}, "PRD": {}, "prod": {"OUT": "live"}});
    masking(&sandbox, environments.clone(), json!(["PROD"]));
    for (name, file) in [
        ("Uat", "own-UAT"),
        ("PRODUCTION", "default-PRODUCTION"),
        ("PRD", "default-PRD"),
        ("PROD", "live-PROD"),
    ] {
        sandbox.run(&["--env", name]).succeeds();
        assert_eq!(sandbox.read(&format!("{file}.csv")).contains(SECRET), name == "PROD", "{name}");
    }
    let run = masking(&sandbox, environments, json!(["PRD"])).run(&["--env", "PRD"]).fails(&["ssn", "PRD"]);
    assert!(!run.stderr.contains(SECRET) && !sandbox.read("default-PRD.csv").contains(SECRET));
}

#[test]
fn an_undeclared_or_unfit_name_is_refused() {
    let sandbox = Sandbox::new();
    masking(&sandbox, json!({"UAT": {}}), json!([]));
    for command in ["validate", "preview", "status", "reset"] {
        sandbox
            .subcommand(&[command, "p.json", "--env", "QA"])
            .exits(2, &["unknown environment `QA`", "PROD or UAT"]);
    }
    sandbox.run(&["--env", "QA"]).exits(2, &["unknown environment `QA`"]);
    sandbox.run(&["--env", "../x"]).exits(2, &["cannot name an environment"]);
    masking(&sandbox, json!({"a.b": {}, "PROD": {}, "Prod": {}, "PRОD": {}}), json!(["QA"])).run(&[]).exits(
        2,
        &["`a.b` cannot name", "`Prod` is `PROD` again", "`PRОD` cannot name", "unknown environment `QA`"],
    );
    assert!(!sandbox.path(".pipeline").exists());
}

#[test]
fn progress_and_the_guard_of_a_table_are_per_environment() {
    let db = Database::sqlite();
    let load = db.stage("sql_destination", json!({"table": "${TABLE}", "create": true}));
    db.sandbox.write("in/a.csv", numbered_csv(0..2)).pipeline(json!({
        "parameters": {"TABLE": "t_${ENV}"},
        "environments": {"UAT": {}, "QA": {}},
        "stages": [{"type": "file_origin", "path": "in/", "incremental": true}, load],
    }));
    for (name, read) in [("UAT", 2), ("QA", 2), ("UAT", 0)] {
        assert_eq!(db.sandbox.run(&["--env", name]).succeeds().report["read"], read);
    }
    db.sandbox.run(&["--env", "QA", "-p", "TABLE=t_UAT"]).fails(&["UAT", "--switch-env"]);
    assert_eq!(db.count("t_UAT"), 2);
}

#[test]
fn a_job_declares_an_environment_for_the_pipelines_that_list_none() {
    let sandbox = Sandbox::new();
    let steps = json!([
        {"name": "load", "pipeline": "p.json"},
        {"name": "say", "command": ["sh", "-c", "echo $PIPELINE_ENV"]},
        {"name": "alarm", "run_on": "failure", "command": ["echo", "alarm"]},
    ]);
    let job = json!({"parameters": {"OUT": "x"}, "environments": {"UAT": {"OUT": "job"}}, "steps": steps});
    masking(sandbox.write("job.json", job.to_string()), json!({"PROD": {}}), json!([]));
    let run =
        sandbox.run_file("job.json", &["--env", "UAT"]).exits(2, &["p.json", "unknown environment `UAT`"]);
    assert_eq!(run.stdout, "alarm\n");
    let mut file = exact(&sandbox.read("p.json"));
    file.as_object_mut().unwrap().remove("environments");
    sandbox.write("p.json", file.to_string());
    assert_eq!(sandbox.run_file("job.json", &["--env", "UAT"]).succeeds().stdout, "UAT\n");
    assert!(!sandbox.read("job-UAT.csv").contains(SECRET));
    assert_eq!(
        sandbox.run_file("job.json", &["--env", "QA"]).exits(2, &["unknown environment `QA`"]).stdout,
        ""
    );
}

#[test]
fn a_copy_declares_its_environment_by_being_saved() {
    let (from, to) = (Database::sqlite(), Database::sqlite());
    from.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    let copy = |more: &[&str]| {
        to.sandbox.subcommand(&[&["copy", &from.url, &to.url, "--env", "UAT"], more].concat())
    };
    copy(&[]).exits(2, &["unknown environment `UAT`", "--save"]);
    copy(&["--save", "p.json"]).succeeds().says(&["--env UAT"]);
    to.sandbox.run(&["--env", "UAT"]).succeeds();
    assert_eq!(to.count("t"), 1);
}

#[test]
fn the_console_withholds_sensitive_values_in_a_declared_environment() {
    let sandbox = Sandbox::new();
    let console = Console::start(masking(&sandbox, json!({"PRD": {}}), json!([])), &["--env", "prd"]);
    let file = console.open("p.json");
    file.ask("preview").succeeds();
    assert_eq!(file.run()["status"], "succeeded");
    assert!(
        !console.transcript.borrow().contains(SECRET) && !sandbox.read("default-PRD.csv").contains(SECRET)
    );
}
