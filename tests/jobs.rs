//! Jobs of several steps, and schedules.

mod failure_steps;
mod next_run;

use std::io::{Read, Write};

use crate::harness::{database::Database, *};

fn job(sandbox: &Sandbox, file: Json) -> &Sandbox {
    sandbox.write("p.json", format!("{file:#}"))
}

/// A step that adds its text to `log.txt`.
fn noting(name: &str, text: &str, more: Json) -> Json {
    with(&json!({"name": name, "command": ["sh", "-c", "printf '%s\\n' \"$0\" >> log.txt", text]}), more)
}

/// Writes `load.json`, which inserts three more rows into `t` in each run, and returns its step.
fn loading(db: &Database) -> Json {
    let stages = json!([
        {"name": "read", "type": "generator", "count": "${COUNT}", "fields": {"id": "sequence"}},
        db.stage("sql_destination", json!({"name": "load", "create": true})),
    ]);
    db.sandbox.write("load.json", json!({"parameters": {"COUNT": 3}, "stages": stages}).to_string());
    json!({"name": "load", "pipeline": "load.json"})
}

fn statuses(run: &Finished) -> Vec<&str> {
    run.report["steps"].as_array().unwrap().iter().map(|step| step["status"].as_str().unwrap()).collect()
}

on_every_database!(
    the_example_job_loads_the_collections,
    sql_steps_bind_values_and_commit_together,
    a_statement_is_cancelled_at_its_timeout
);

fn the_example_job_loads_the_collections(db: Database) {
    let flags = ["-p", &format!("DB={}", db.connection())];
    for file in ["sample", "job", "job"] {
        let run = db
            .sandbox
            .run_file(&repository(&format!("pipelines/collections/{file}.json")), &flags)
            .succeeds();
        assert!(!run.stderr.to_lowercase().contains("warn"), "{}", run.stderr);
    }
    let patients = db.sandbox.read("out/dev/patients.tsv");
    assert!(
        patients.starts_with("id\tname\tcredit_card\tdebit_card\n1\tPatient One\txxxx-xxxx-xxxx-1001\t"),
        "{patients}"
    );
    assert!(patients.ends_with("\n10\tPatient Ten\txxxx-xxxx-xxxx-1010\t\n"));
    assert_eq!(
        db.rows("SELECT invoice, patient_id, primary_card, secondary_card FROM collections WHERE amount_due IN (120.5, 80, 15.25) ORDER BY 1"),
        ["502|2|xxxx-xxxx-xxxx-1002|xxxx-xxxx-xxxx-2002", "503|10|xxxx-xxxx-xxxx-1010|NULL", "504|10|xxxx-xxxx-xxxx-1010|NULL"]
    );
    assert_eq!(db.count("collections"), 3);
}

fn sql_steps_bind_values_and_commit_together(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, note varchar(40))");
    let script = "\u{feff}-- Two; it's said.\r\nINSERT INTO t VALUES (1, 'a;b');\r\nSELECT id FROM t;\r\ninsert INTO t VALUES (2, '${NOTE}');\r\n";
    let steps = json!([
        {"name": "fill", "connection": "db", "sql_file": "fill.sql"},
        {"name": "ask", "connection": "db", "query": "SELECT note FROM t WHERE id = ${steps.fill.rows}"},
        {"name": "copy", "connection": "db", "sql": "INSERT INTO t VALUES (3, ${steps.ask.value})"},
        {"name": "clash", "connection": "db", "sql": ["DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (2, 'secret')"]},
    ]);
    let file = json!({"parameters": {"NOTE": null}, "connections": {"db": db.connection()}, "steps": steps});
    let run = job(db.sandbox.write("fill.sql", script), file).run(&["-p", "NOTE=x'); DROP TABLE t; --"]);
    let run = run.fails(&["step `clash`: statement 2", "already has a row"]);
    assert!(!format!("{}{}", run.stderr, run.report).contains("DROP"));
    assert_eq!(
        db.rows("SELECT note FROM t ORDER BY id"),
        ["a;b", "x'); DROP TABLE t; --", "x'); DROP TABLE t; --"]
    );
    let many =
        json!({"steps": [{"name": "ask", "connection": db.connection(), "query": "SELECT id FROM t"}]});
    job(&db.sandbox, many).run(&["--restart"]).fails(&["more than one value"]);

    let old_mac = "-- Both.\rDELETE FROM t WHERE id = 1; -- first\rDELETE FROM t WHERE id = 2;\r";
    let clear = json!({"steps": [{"name": "clear", "connection": db.connection(), "sql_file": "clear.sql"}]});
    job(db.sandbox.write("clear.sql", old_mac), clear).run(&["--restart"]).succeeds();
    assert_eq!(db.rows("SELECT id FROM t"), ["3"]);
}

fn a_statement_is_cancelled_at_its_timeout(db: Database) {
    db.execute("CREATE TABLE t (id integer)");
    let endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT max(n) FROM c";
    let slow = per_database!(
        db,
        Sqlite => endless,
        Postgres => "SELECT pg_sleep(900)",
        MySql => "SELECT sleep(900)",
    );
    let step = json!({"name": "slow", "connection": db.connection(), "sql": ["INSERT INTO t VALUES (1)", slow], "timeout": "2s"});
    job(&db.sandbox, json!({"steps": [step]})).run(&[]).fails(&["step `slow`", "`timeout` of 2s"]);
    assert_eq!(db.count("t"), 0);
    // It would wait for a statement that still runs.
    db.execute("DROP TABLE t");
}

#[test]
fn a_failure_stops_the_job_and_the_next_run_resumes_at_that_step() {
    let db = Database::sqlite();
    let steps = json!([
        loading(&db),
        {"name": "count", "connection": db.url, "query": "SELECT count(*) FROM t"},
        noting("never", "never", json!({"when": "${steps.load.rejected > 0}"})),
        {"name": "gate", "command": ["test", "-e", "open"], "retries": 2, "retry_pause": "1ms"},
        noting("after", "${steps.load.delivered} of ${steps.count.value + 1}; $(date) ${steps.never.status}", json!({})),
        noting("alarm", "${failure.step}: ${failure.error}", json!({"run_on": "failure"})),
        noting("tidy", "tidy", json!({"run_on": "always"})),
    ]);
    let sandbox = job(&db.sandbox, json!({"parameters": {"COUNT": 3}, "steps": steps}));
    let run =
        sandbox.run(&[]).fails(&["step `gate`: `test` ended with exit status: 1", "starts at step `gate`"]);
    assert_eq!(
        statuses(&run),
        ["succeeded", "succeeded", "skipped", "failed", "not run", "succeeded", "succeeded"]
    );
    assert_eq!(run.report["steps"][3]["attempts"], 3);
    assert!(sandbox.subcommand(&["status", "p.json"]).succeeds().stdout.contains("step `count` is done"));

    sandbox.write("open", "").run(&["-p", "COUNT=4"]).fails(&["step `load` with other settings"]);
    let log = sandbox.read("log.txt");
    assert!(
        log.starts_with("gate: `test` ended with exit status: 1\ntidy\nload: the unfinished run"),
        "{log}"
    );
    db.execute("INSERT INTO t VALUES (9)");
    sandbox.write("log.txt", "").run(&[]).succeeds();
    assert_eq!(sandbox.read("log.txt"), "3 of 4; $(date) skipped\ntidy\n");
    assert_eq!(db.count("t"), 4);
    sandbox.run(&[]).succeeds();
    assert_eq!(db.count("t"), 7);

    std::fs::remove_file(sandbox.path("open")).unwrap();
    let at_gate = ["step `gate`: `test` ended with exit status: 1"];
    sandbox.run(&[]).fails(&at_gate);
    sandbox.run(&["--restart"]).fails(&at_gate);
    sandbox.subcommand(&["reset", "p.json"]).succeeds();
    sandbox.run(&[]).fails(&at_gate);
    assert_eq!(db.count("t"), 16);
}

#[test]
fn a_job_that_is_killed_at_any_point_loads_each_row_once() {
    for point in ["sealed:1", "delivered:1", "released:1", "stepped:1", "stepped:2"] {
        let db = Database::sqlite();
        let steps = json!([
            loading(&db),
            with(&loading(&db), json!({"name": "again"})),
            noting("note", "${steps.load.read}", json!({}))
        ]);
        let sandbox = job(&db.sandbox, json!({"steps": steps}));
        assert_eq!(sandbox.spawn_run_crashing_at(point, &[]).exit_status(), None);
        sandbox.run(&[]).succeeds();
        assert_eq!((db.count("t"), sandbox.read("log.txt").as_str()), (6, "3\n"), "{point}");
    }
}

#[test]
fn steps_share_parameters_and_a_directory() {
    let sandbox = Sandbox::new();
    let stages = json!([
        {"name": "make", "type": "generator", "count": "${N}", "fields": {"id": "sequence"}},
        {"name": "write", "type": "file_destination", "path": "${NAME}.csv"},
    ]);
    sandbox.write(
        "jobs/make.json",
        json!({"parameters": {"N": null, "NAME": "unused"}, "stages": stages}).to_string(),
    );
    let steps = json!([
        {"name": "first", "pipeline": "make.json", "parameters": {"N": 2}},
        {"name": "second", "pipeline": "make.json", "parameters": {"N": "${steps.first.read + 1}", "NAME": "more"}},
        {"name": "show", "command": ["sh", "-c", "cat day.csv more.csv; echo $PIPELINE_ENV $WORD"], "variables": {"WORD": "${OTHER}"}},
    ]);
    let file = json!({"directory": "work/${ENV}", "parameters": {"NAME": "x", "OTHER": "y"}, "steps": steps});
    let run = sandbox
        .write("jobs/j.json", file.to_string())
        .run_file("jobs/j.json", &["--env", "test", "-p", "NAME=day"])
        .succeeds();
    assert_eq!(run.stdout, "id\n1\n2\nid\n1\n2\n3\nTEST y\n");
    assert_eq!(run.report["steps"][1]["report"]["delivered"], 3);
    assert!(sandbox.path("jobs/work/TEST/.pipeline").is_dir());
}

#[test]
fn every_fault_is_found_before_the_first_step_runs() {
    let db = Database::sqlite();
    let first = noting("first", "ran", json!({}));
    let steps = json!([
        first,
        noting("a", "${steps.frist.status}", json!({})),
        noting("b", "x", json!({"when": "${steps.c.status == 'x'}", "timeout": "soon"})),
        {"name": "c", "pipeline": "gone.json", "connection": "x"},
        {"name": "d", "connection": db.url, "query": "SELECT ${steps.c.delivred}"},
        {"name": "d", "sql": "SELECT 1"},
    ]);
    job(&db.sandbox, json!({"steps": steps})).run(&[]).exits(
        2,
        &[
            "no `frist` at this point; did you mean `first`?",
            "no `c` at this point",
            "a length of time",
            "there is no file",
            "`connection` doesn't go with `pipeline`",
            "did you mean `delivered`?",
            "two steps are named `d`",
            "`connection` is missing",
        ],
    );
    let steps = json!([first, with(&loading(&db), json!({"parameters": {"CONT": "x"}}))]);
    job(&db.sandbox, json!({"steps": steps})).run(&[]).exits(2, &["load.json", "did you mean `COUNT`?"]);
    db.sandbox.subcommand(&["verify", "p.json"]).exits(2, &["this is a job"]);
    job(&db.sandbox, json!({"steps": [{"name": "x", "command": "ls -l"}]}))
        .run(&[])
        .exits(2, &["must be a list"]);
    assert!(!db.sandbox.path("log.txt").exists());
}

#[test]
fn a_timeout_or_a_signal_ends_a_command_and_all_that_it_started() {
    let sandbox = Sandbox::new();
    let stubborn = json!({"name": "wait", "command": ["sh", "-c", "(trap '' TERM; exec sleep 900) & echo $! > pid; echo begun >&2; wait"]});
    let has_ended = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", sandbox.read("pid").trim()));
        stat.ok().is_none_or(|stat| stat.contains(") Z "))
    };
    job(&sandbox, json!({"steps": [with(&stubborn, json!({"timeout": "2s"}))]}))
        .run(&[])
        .fails(&["`timeout` of 2s"]);
    wait_until("it ends", has_ended);
    let mut run =
        job(&sandbox, json!({"steps": [stubborn, noting("alarm", "x", json!({"run_on": "failure"}))]}))
            .spawn_run(&[]);
    run.wait_for("begun");
    sandbox.run(&[]).fails(&["this job is already running"]);
    run.signal("TERM");
    assert_eq!((run.exit_status(), sandbox.path("log.txt").exists()), (Some(143), false));
    wait_until("it ends", has_ended);
}

#[test]
fn a_pipeline_that_times_out_goes_on_from_there() {
    let sandbox = Sandbox::new();
    let stages = json!([{"name": "make", "type": "generator", "count": 1u64 << 50, "fields": {"id": "sequence"}}, {"name": "t", "type": "trash"}]);
    let step =
        json!({"name": "long", "pipeline": "long.json", "timeout": "1s", "retries": 1, "retry_pause": "1ms"});
    job(sandbox.write("long.json", json!({"stages": stages}).to_string()), json!({"steps": [step]}));
    sandbox.run(&[]).fails(&["`timeout` of 1s", "trying again", "The next run goes on from the last commit"]);
}

#[test]
fn a_schedule_never_overlaps_outlasts_a_failure_and_keeps_its_metrics_up() {
    for schedule in ["10ms", "* * * * * *"] {
        let db = Database::sqlite();
        let slow =
            "mkdir busy || touch overlap; sleep 0.1; rmdir busy; test -e tried || { touch tried; exit 1; }";
        let sandbox = job(
            &db.sandbox,
            json!({"steps": [loading(&db), {"name": "slow", "command": ["sh", "-c", slow]}]}),
        );
        let mut run = sandbox.spawn_run(&["--schedule", schedule, "--metrics", "127.0.0.1:0"]);
        let log = run.wait_for("/metrics");
        let address = log.split_once("http://").unwrap().1.split_once('/').unwrap().0;
        let metric = |name: &str, label: &str| {
            let (mut stream, mut page) = (std::net::TcpStream::connect(address).unwrap(), String::new());
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            stream.read_to_string(&mut page).unwrap();
            let line = page.lines().find(|line| line.starts_with(name) && line.contains(label));
            line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        };
        wait_until("two runs succeed", || metric("pipeline_runs_total", "succeeded") >= 2);
        assert_eq!(metric("pipeline_steps_total", "failed"), 1);
        assert!(metric("pipeline_records_out_total", r#"stage="load""#) >= 6);
        assert!(
            metric("pipeline_next_run_timestamp_seconds", "") * metric("pipeline_job_last_success", "") > 0
        );
        run.signal("TERM");
        assert_eq!((run.exit_status(), sandbox.path("overlap").exists()), (Some(0), false));
    }
    let sandbox = Sandbox::new();
    sandbox.run(&["--schedule", "0 0 31 2 *"]).exits(2, &["never comes"]);
    sandbox.run(&["--schedule", "daily"]).exits(2, &["an interval such as"]);
}

#[test]
fn a_queried_text_is_never_taken_for_sql() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, name text); INSERT INTO t VALUES (1, 'name'), (2, 'other')");
    let stages = json!([
        {"name": "read", "type": "sql_origin", "connection": db.url, "query": "SELECT id FROM t WHERE name = ${NAME}"},
        {"name": "write", "type": "file_destination", "path": "out.csv"},
    ]);
    db.sandbox.write("pick.json", json!({"parameters": {"NAME": null}, "stages": stages}).to_string());
    let steps = json!([
        {"name": "ask", "connection": db.url, "query": "SELECT name FROM t WHERE id = 1"},
        {"name": "pick", "pipeline": "pick.json", "parameters": {"NAME": "${steps.ask.value}"}},
        {"name": "drop", "connection": db.url, "sql": "DELETE FROM t WHERE name = ${steps.ask.value}"},
    ]);
    job(&db.sandbox, json!({"steps": steps})).run(&[]).succeeds();
    assert_eq!(
        (db.sandbox.read("out.csv"), db.rows("SELECT id FROM t")),
        ("id\n1\n".into(), vec!["2".into()])
    );
}

#[test]
fn a_parameter_that_holds_the_time_does_not_make_each_run_another_pipeline() {
    let sandbox = Sandbox::new();
    let stages = json!([
        {"name": "read", "type": "file_origin", "path": "in/", "incremental": true},
        {"name": "write", "type": "file_destination", "path": "out/${AT}/", "format": "jsonl"},
    ]);
    sandbox.write("load.json", json!({"parameters": {"AT": null}, "stages": stages}).to_string());
    let at = "${time:dateTimeToMilliseconds(time:now())}";
    let file = json!({"parameters": {"AT": at}, "steps": [{"name": "load", "pipeline": "load.json"}]});
    job(sandbox.write("in/a.csv", numbered_csv(0..2)), file.clone()).run(&[]).succeeds();
    let second = jiff::Timestamp::now().as_second();
    wait_until("the clock moves", || jiff::Timestamp::now().as_second() > second);
    sandbox.write("in/b.csv", numbered_csv(2..3)).run(&[]).succeeds();
    assert_eq!((sandbox.files("out").len(), sandbox.records("out").len()), (2, 3));
    job(&sandbox, with(&file, json!({"directory": "work/${AT}"})))
        .run(&[])
        .exits(2, &["cannot depend on the time"]);
}

#[test]
fn an_unfinished_job_is_not_resumed_as_another() {
    let sandbox = Sandbox::new();
    let write = |first: Json| {
        let skipped = noting("skipped", "skipped", json!({"when": "${WANTED}"}));
        let steps = json!([first, skipped, {"name": "gate", "command": ["false"]}]);
        job(&sandbox, json!({"parameters": {"WANTED": false}, "steps": steps}))
    };
    write(noting("one", "one", json!({}))).run(&[]).fails(&["step `gate`"]);
    sandbox.run(&["--full"]).fails(&["without --full"]);
    sandbox.run(&["-p", "WANTED=true"]).fails(&["step `skipped`", "--restart"]);
    write(noting("one", "one", json!({"variables": {"A": "b"}})))
        .run(&[])
        .fails(&["step `one` with other settings"]);
    write(noting("two", "two", json!({}))).run(&[]).fails(&["a step `one`, which this one lacks"]);
    assert_eq!(sandbox.read("log.txt"), "one\n");
}
