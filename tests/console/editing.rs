//! Checking, previewing and saving a draft.

use super::{PEOPLE, cell, people};
use crate::harness::{console::Console, *};

#[test]
fn a_save_changes_what_was_edited_and_nothing_else() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site", "--env", "TEST", "-p", "IN=elsewhere"]);
    let mut file = console.open("people.json");
    file.draft["stages"][2]["set"]["greeting"] = "hi".into();
    let expected = PEOPLE.replace("hello", "hi");
    assert_eq!(file.ask("check").succeeds()["text"], expected);
    file.ask("save").succeeds();
    assert_eq!(sandbox.read("site/people.json"), expected);
    assert_eq!(sandbox.files("site").len(), 1);
}

#[test]
fn a_file_that_changed_on_disk_is_neither_overwritten_nor_run() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let (file, theirs) = (console.open("people.json"), PEOPLE.replace("hello", "theirs"));
    sandbox.write("site/people.json", &theirs);
    file.ask("save").is_refused(409, "changed on disk");
    file.ask("start").is_refused(409, "changed on disk");
    assert_eq!(sandbox.read("site/people.json"), theirs);
}

#[test]
fn a_file_that_saving_would_damage_opens_but_is_not_saved() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    for flaw in ["// A note.\n", r#""version": 1,"#] {
        let text = PEOPLE.replacen('{', &format!("{{{flaw}"), 1);
        sandbox.write("site/people.json", &text);
        let file = console.open("people.json");
        assert_eq!(file.draft["stages"][4]["name"], "write");
        file.ask("save").is_refused(422, "would lose part of the file");
        assert_eq!(sandbox.read("site/people.json"), text);
    }
}

#[test]
fn each_problem_names_its_setting() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let mut file = console.open("people.json");
    file.draft["stages"][1]["fields"]["id"] = "lung".into();
    file.draft["stages"][2]["set"]["1"] = "${str:nothing()}".into();
    let problems = file.ask("check").succeeds()["problems"].take();
    let paths: Json = problems.as_array().unwrap().iter().map(|problem| problem["path"].clone()).collect();
    assert_eq!(paths, json!([["stages", "1", "fields", "id"], ["stages", "2", "set", "1"]]), "{problems}");
    file.ask("preview").is_refused(422, "mend the errors");
}

#[test]
fn a_preview_shows_the_draft_and_writes_nothing() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let (mut file, before) = (console.open("people.json"), sandbox.files(""));
    file.draft["stages"][2]["set"]["name"] = "someone".into();
    let preview = file.ask("preview").succeeds();
    assert_eq!(cell(&preview, "greet", "name")["after"]["text"], "someone");
    let changes = ["id", "name", "greeting"].map(|field| &cell(&preview, "greet", field)["change"]);
    assert_eq!(changes, ["none", "changed", "added"]);
    assert_eq!(preview["stages"][1]["rejects"][0]["place"], "in/a.csv, line 4");

    file.draft["stages"][0]["path"] = "other.csv".into();
    file.ask("preview").is_refused(422, "save the change to what `read` reads");
    assert_eq!(sandbox.files(""), before);
}

#[test]
fn a_preview_does_not_retry_a_server_that_is_down() {
    let sandbox = Sandbox::new();
    let read = json!({"type": "sql_origin", "connection": "postgres://etl@127.0.0.1:1/sales", "table": "t"});
    sandbox.pipeline(json!({"network": {"retries": 100}, "stages": [read, {"type": "trash"}]}));
    let console = Console::start(&sandbox, &[]);
    let preview = console.open("p.json").ask("preview").succeeds();
    assert!(preview["stages"][0]["error"].as_str().unwrap().contains("127.0.0.1:1"), "{preview}");
    assert_eq!(preview["stages"][1]["is_reached"], false);
}

#[test]
fn every_example_opens_and_would_be_saved_with_the_same_content() {
    let sandbox = Sandbox::new();
    let console = Console::start(&sandbox, &[&repository("pipelines")]);
    let files = console.ask("session", json!({})).succeeds()["files"].take();
    let pipelines: Vec<&Json> =
        files.as_array().unwrap().iter().filter(|file| file["kind"] == "pipeline").collect();
    assert!(pipelines.len() > 15, "{files}");
    for name in pipelines.iter().map(|file| file["name"].as_str().unwrap()) {
        let original = std::fs::read_to_string(repository(&format!("pipelines/{name}"))).unwrap();
        let check = console.open(name).ask("check").succeeds();
        assert_eq!(
            exact(check["text"].as_str().unwrap()).to_string(),
            exact(&original).to_string(),
            "{name}"
        );
    }
    let job = console.ask("open", json!({"file": "collections/job.json"})).succeeds();
    assert_eq!(job["steps"][0], json!({"name": "extract", "kind": "pipeline", "pipeline": "patients.json"}));
}
