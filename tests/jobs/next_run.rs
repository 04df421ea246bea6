//! A start that finds a failed run: a retry only finishes it, and the next start then does its own.

use super::{job, noting};
use crate::harness::{database::Database, *};

fn gate() -> Json {
    json!({"name": "gate", "command": ["test", "-e", "open"]})
}

/// Writes a pipeline from the origin into the table of the same name, and returns its step.
fn step(db: &Database, name: &str, origin: Json, destination: Json) -> Json {
    let load = with(&json!({"name": "load", "table": name, "create": true}), destination);
    let stages = json!([with(&origin, json!({"name": "read"})), db.stage("sql_destination", load)]);
    db.sandbox.write(&format!("{name}.json"), json!({"stages": stages}).to_string());
    json!({"name": name, "pipeline": format!("{name}.json")})
}

fn inserting(db: &Database, name: &str) -> Json {
    step(db, name, json!({"type": "file_origin", "path": format!("{name}.csv")}), json!({}))
}

fn days(db: &Database, table: &str) -> String {
    db.rows(&format!("SELECT day FROM {table} ORDER BY day")).join(" ")
}

/// A job whose clock, which counts seconds, finds every start too late to be a retry.
fn hasty(steps: Json) -> Json {
    json!({"retry_window": "500ms", "steps": steps})
}

on_every_database!(new_input_gets_a_run_of_its_own_and_a_retry_does_not);

fn new_input_gets_a_run_of_its_own_and_a_retry_does_not(db: Database) {
    let steps = json!([inserting(&db, "t"), gate(), noting("mail", "sent", json!({}))]);
    let sandbox = job(&db.sandbox, json!({"steps": steps}));
    let fail_on = |day: &str| {
        _ = std::fs::remove_file(sandbox.path("open"));
        sandbox.write("t.csv", format!("day\n{day}\n")).run(&[]).fails(&["step `gate`"]);
    };
    fail_on("1");
    // The file is written again, with the same content.
    fail_on("1");
    sandbox.write("open", "").run(&[]).succeeds().says(&["only finished the run that failed"]);
    assert_eq!((days(&db, "t").as_str(), sandbox.read("log.txt").as_str()), ("1", "sent\n"));

    fail_on("2");
    fail_on("3");
    let run = sandbox.write("open", "").run(&[]).succeeds().says(&["step `t` has new input"]);
    assert_eq!((days(&db, "t").as_str(), sandbox.read("log.txt").lines().count()), ("1 2 3", 3));
    assert_eq!(run.report["finished_first"]["steps"][0]["earlier"], true);
    assert_eq!(run.report["steps"][0]["delivered"], 1);
}

#[test]
fn a_changed_table_is_new_input_unless_its_rows_would_be_added_again() {
    let upsert = json!({"strategy": "upsert", "key": ["day"]});
    for (incremental, destination, change, expected, mails) in [
        (false, &upsert, "SELECT 1", "1 2", 1),
        (false, &upsert, "INSERT INTO source VALUES (3)", "1 2 3", 2),
        (true, &json!({}), "SELECT 1", "1 2", 1),
        (true, &json!({}), "INSERT INTO source VALUES (3)", "1 2 3", 2),
        (false, &json!({}), "INSERT INTO source VALUES (3)", "1 2", 1),
        (false, &json!({}), "UPDATE source SET day = day + 2", "1 2 3 4", 2),
    ] {
        let (db, source) = (Database::sqlite(), Database::sqlite());
        source.execute("CREATE TABLE source (day integer PRIMARY KEY); INSERT INTO source VALUES (1), (2)");
        let mut origin =
            json!({"type": "sql_origin", "connection": source.url, "tables": ["source"], "sensitive": []});
        if incremental {
            origin["incremental"] = json!({"columns": ["day"]});
        }
        let steps =
            json!([step(&db, "t", origin, destination.clone()), gate(), noting("mail", "sent", json!({}))]);
        job(&db.sandbox, json!({"steps": steps})).run(&[]).fails(&["step `gate`"]);
        if change != "SELECT 1" {
            source.execute(change);
        }
        db.sandbox.write("open", "").run(&[]).succeeds();
        let found = (days(&db, "t"), db.sandbox.read("log.txt").lines().count());
        assert_eq!(found, (expected.into(), mails), "{incremental} {destination} {change}");
    }
}

#[test]
fn a_killed_job_notices_a_new_file_too() {
    for point in ["stepped:1", "stepped:2"] {
        let db = Database::sqlite();
        let sandbox = job(&db.sandbox, json!({"steps": [inserting(&db, "t"), gate()]}));
        sandbox.write("open", "").write("t.csv", "day\n1\n");
        assert_eq!(sandbox.spawn_run_crashing_at(point, &[]).exit_status(), None);
        sandbox.write("t.csv", "day\n22\n").run(&[]).succeeds();
        assert_eq!(days(&db, "t"), "1 22", "{point}");
    }
}

#[test]
fn after_the_retry_window_a_start_does_its_own_run() {
    let db = Database::sqlite();
    let fetch = json!({"name": "fetch", "command": ["cp", "remote.csv", "t.csv"]});
    let sandbox = job(&db.sandbox, hasty(json!([fetch, gate(), inserting(&db, "t")])));
    sandbox.write("remote.csv", "day\n1\n").run(&[]).fails(&["step `gate`"]);
    sandbox.write("remote.csv", "day\n2\n").write("open", "").run(&[]).succeeds();
    assert_eq!(days(&db, "t"), "1 2");
}

#[test]
fn what_finishing_has_just_inserted_is_inserted_again_only_if_a_step_has_removed_it() {
    for prepare in [None, Some("DELETE FROM b WHERE day = 0"), Some("DELETE FROM b")] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE b (day integer)");
        let prepare = prepare.map(|sql| json!({"name": "prepare", "connection": db.url, "sql": sql}));
        let steps: Vec<Json> =
            prepare.into_iter().chain([inserting(&db, "a"), inserting(&db, "b")]).collect();
        let sandbox = job(&db.sandbox, json!({"steps": steps}));
        sandbox.write("a.csv", "day\n1\n").run(&[]).fails(&["step `b`"]);
        sandbox.write("a.csv", "day\n2\n").write("b.csv", "day\n2\n").run(&[]).succeeds();
        assert_eq!((days(&db, "a").as_str(), days(&db, "b").as_str()), ("1 2", "2"));
    }
}

#[test]
fn finishing_that_has_used_up_todays_file_is_todays_run() {
    for has_first_step in [false, true] {
        let db = Database::sqlite();
        let first = has_first_step.then(|| noting("first", "begun", json!({})));
        let rest = [inserting(&db, "t"), json!({"name": "move", "command": ["mv", "t.csv", "done.csv"]})];
        let sandbox = job(&db.sandbox, hasty(first.into_iter().chain(rest).collect()));
        sandbox.run(&[]).fails(&["step `t`"]);
        sandbox.write("t.csv", "day\n2\n").run(&[]).succeeds();
        assert_eq!(days(&db, "t"), "2");
    }
}

#[test]
fn new_input_that_finishing_moves_away_fails_the_job() {
    let db = Database::sqlite();
    let steps = json!([
        inserting(&db, "t"),
        gate(),
        {"name": "move", "command": ["mv", "t.csv", "done.csv"]},
        noting("alarm", "${failure.error}", json!({"run_on": "failure", "when": "${empty failure.step}"})),
    ]);
    let sandbox = job(&db.sandbox, json!({"steps": steps}));
    sandbox.write("t.csv", "day\n1\n").run(&[]).fails(&["step `gate`"]);
    sandbox
        .write("t.csv", "day\n2\n")
        .write("open", "")
        .run(&[])
        .fails(&["step `t` had new input", "put it back"]);
    assert!(sandbox.read("log.txt").contains("had new input"));
    sandbox.write("t.csv", sandbox.read("done.csv")).run(&[]).succeeds();
    assert_eq!(days(&db, "t"), "1 2");
}

#[test]
fn a_job_resumes_in_a_folder_that_has_moved() {
    let sandbox = Sandbox::new();
    let stages = json!([
        {"name": "read", "type": "file_origin", "path": "${pipeline:dir()}/in.csv"},
        {"name": "load", "type": "sql_destination", "connection": "sqlite:my.db", "table": "t"},
    ]);
    let steps = json!([
        {"name": "make", "connection": "sqlite:my.db", "sql": "CREATE TABLE t (day integer)"},
        {"name": "load", "pipeline": "load.json"},
        gate(),
    ]);
    sandbox.write("old/load.json", json!({"stages": stages}).to_string()).write("old/in.csv", "day\n1\n");
    sandbox.write("old/job.json", json!({"directory": ".", "steps": steps}).to_string());
    sandbox.run_file("old/job.json", &[]).fails(&["step `gate`"]);
    std::fs::rename(sandbox.path("old"), sandbox.path("new")).unwrap();
    let run = sandbox.write("new/open", "").run_file("new/job.json", &[]).succeeds();
    assert!(
        run.report["steps"][1]["earlier"] == true && run.report["finished_first"].is_null(),
        "{}",
        run.stderr
    );
}
