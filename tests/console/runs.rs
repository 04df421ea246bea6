//! Starting and stopping a run, its figures, and what is kept of it.

use super::people;
use crate::harness::{console::Console, *};

fn follow() -> Json {
    json!({"flags": {"follow": true}})
}

#[test]
fn a_run_has_figures_and_leaves_its_history_positions_and_rejects() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let file = console.open("people.json");
    assert_eq!(file.ask("progress").succeeds(), Json::Null);
    let run = file.run();
    let (figures, convert) = (&run["figures"], &run["stages"][1]);
    assert_eq!(run["status"], "succeeded");
    assert_eq!([&figures["read"], &figures["delivered"], &figures["rejected"]], [3, 2, 1]);
    assert_eq!([&convert["in"], &convert["out"], &convert["rejected"]], [3, 2, 1]);
    assert_eq!(figures["causes"][0]["stage"], "convert");
    assert_eq!(sandbox.records("out/dev").len(), 2);

    // A run from the command line shares the state folder, and so the position.
    sandbox.write("in/b.csv", "id,name,ssn\nfour,Di,1\n").run_file("site/people.json", &[]).succeeds();
    let history = file.ask("history").succeeds();
    assert_eq!(history["runs"][0]["figures"]["read"], 1);
    assert_eq!(history["runs"][1]["figures"], *figures);
    assert!(history["positions"].to_string().contains("b.csv"), "{history}");
    let owed = &history["outstanding"][0];
    assert_eq!(
        json!([owed["stage"], owed["count"], owed["first"]]),
        json!(["convert", 2, "in/a.csv, line 4"])
    );
}

#[test]
fn a_following_run_counts_as_it_goes_until_it_is_stopped() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let file = console.open("people.json");
    file.ask_with("start", follow()).succeeds();
    let run = file.progress_when("it delivers", |run| run["figures"]["delivered"] == 2);
    assert_eq!(run["status"], "running");
    file.ask("start").is_refused(422, "running already");

    sandbox.write("b.csv", "id,name,ssn\n4,Di,1\n");
    std::fs::rename(sandbox.path("b.csv"), sandbox.path("in/b.csv")).unwrap();
    file.progress_when("it delivers more", |run| run["figures"]["delivered"] == 3);
    file.ask("stop").succeeds();
    file.progress_when("it ends", |run| run["status"] != "running" && run["status"] != "stopping");
    assert_eq!(file.run()["figures"]["read"], 0);
    assert_eq!(sandbox.records("out/dev").len(), 3);
}

#[test]
fn what_a_resumed_run_had_done_is_in_its_counts_but_not_in_its_rates() {
    let sandbox = Sandbox::new();
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": "out/", "format": "jsonl"}]);
    sandbox.write("in.csv", numbered_csv(0..10)).pipeline(json!({"stages": stages}));
    let flags = ["--batch-rows", "4", "--commit-rows", "4"];
    assert_ne!(sandbox.spawn_run_crashing_at("released:1", &flags).exit_status(), Some(0));
    let console = Console::start(&sandbox, &[]);
    let run = console.open("p.json").run();
    let carried = run["carried"][0]["out"].as_u64().unwrap();
    assert!(carried > 0, "{run}");
    assert_eq!(run["figures"]["read"], 10);
    assert_eq!(run["samples"].as_array().unwrap().last().unwrap()[1], 10 - carried);
}

#[test]
fn a_signal_ends_the_console_and_its_runs() {
    let sandbox = people();
    let mut console = Console::start(&sandbox, &["site"]);
    let file = console.open("people.json");
    file.ask_with("start", follow()).succeeds();
    file.progress_when("it delivers", |run| run["figures"]["delivered"] == 2);
    console.process.signal("INT");
    assert_eq!(console.process.exit_status(), Some(0), "{}", console.process.log());
    assert_eq!(sandbox.run_file("site/people.json", &[]).succeeds().report["read"], 0);
}

#[test]
fn production_runs_only_when_it_is_named() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site", "--env", "PROD"]);
    let file = console.open("people.json");
    file.ask("start").is_refused(422, "must be confirmed");
    assert_eq!(file.ask("progress").succeeds(), Json::Null);
    file.ask_with("start", json!({"confirm": "PROD"})).succeeds();
    file.progress_when("it ends", |run| run["status"] == "succeeded");
    assert_eq!(sandbox.records("out/prod").len(), 2);
}
