//! Prometheus metrics, the dashboard and alerts that read them, and logs.

use std::{
    fs::File,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::harness::{database::Database, *};

fn get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.to_owned())
}

fn address_of(run: &mut Running) -> String {
    run.wait_for("/metrics").split("http://").nth(1).unwrap().split('/').next().unwrap().into()
}

#[test]
fn the_metrics_file_holds_the_final_figures() {
    let sandbox = Sandbox::new();
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "type_converter", "fields": {"n": "long"}}, {"type": "file_destination", "path": "out.csv"}]);
    let run = |errors: Json| {
        sandbox
            .write("in.csv", "n\n1\nx\n3\n")
            .pipeline(json!({"errors": errors, "stages": stages}))
            .run(&["--metrics-file", "m/p.prom"])
    };
    let value = |name: &str, stage: &str| {
        let text = sandbox.read("m/p.prom");
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("pipeline_{name}{{")) && line.contains(stage))
            .unwrap();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    run(Json::Null).fails(&["line 3: field `n`: not a number"]);
    assert_eq!(value("last_success_timestamp_seconds", ""), 0.0);

    run(json!({"path": "bad/"})).succeeds();
    let figures = [
        ("records_in_total", "file_origin"),
        ("record_errors_total", "type_converter"),
        ("records_out_total", "file_destination"),
        ("bytes_total", "file_origin"),
    ];
    assert_eq!(figures.map(|(name, stage)| value(name, stage)), [3.0, 1.0, 2.0, 8.0]);
    assert!(
        value("busy_seconds_total", "type_converter") > 0.0
            && value("batch_duration_seconds_count", "type_converter") > 0.0
    );
    let succeeded = value("last_success_timestamp_seconds", "");
    assert!((succeeded - jiff::Timestamp::now().as_second() as f64).abs() < 60.0);

    run(Json::Null).fails(&["line 3: field `n`: not a number"]);
    assert_eq!(value("last_success_timestamp_seconds", ""), succeeded);
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_a_running_pipeline_and_promtool_finds_no_fault() {
    let sandbox = Sandbox::new();
    let slow = json!({"name": "slow", "type": "script", "source": "for n in 0..1000 {}"});
    let stages = json!([{"type": "generator", "count": 1_000_000_000, "fields": {"id": "sequence"}}, slow, {"type": "trash"}]);
    let mut run = sandbox.pipeline(json!({"name": "a \"name\"", "stages": stages})).spawn_run(&[
        "--metrics",
        "127.0.0.1:0",
        "--batch-rows",
        "10",
    ]);
    let target = &address_of(&mut run);

    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [{"job_name": "test", "static_configs": [{"targets": [target]}]}]});
    sandbox.write("prometheus.yml", config.to_string());
    let (address, log) = (
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string(),
        sandbox.path("prometheus.log"),
    );
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Running {
        child: command.current_dir(sandbox.path("")).stderr(File::create(&log).unwrap()).spawn().unwrap(),
        log,
    };
    for query in [
        "rate(pipeline_records_out_total{stage='slow',environment='DEV'}[10s])",
        "pipeline_queue_depth{stage='slow'}",
        "pipeline_blocked_seconds_total{stage='generator'}",
    ] {
        wait_until(query, || {
            let answer = get(&address, &format!("/api/v1/query?query={query}"))
                .and_then(|body| serde_json::from_str::<Json>(&body).ok());
            answer.and_then(|answer| answer["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok())
                > Some(0.0)
        });
    }

    sandbox.write("scrape.txt", get(target, "/metrics").unwrap());
    let checked = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(File::open(sandbox.path("scrape.txt")).unwrap())
        .output()
        .unwrap();
    let checked = Finished::without_report(checked).succeeds();
    assert_eq!((checked.stdout, checked.stderr), (String::new(), String::new()));
    assert!(sandbox.read("scrape.txt").contains("pipeline_batch_duration_seconds_bucket"));
}

#[test]
#[ignore = "needs PostgreSQL and promtool"]
fn the_dashboard_and_the_alerts_are_sound_and_use_only_what_is_exported() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    let stages = json!([
        {"name": "read", "type": "cdc_origin", "connection": db.url, "tables": "t"},
        {"name": "load", "type": "sql_destination", "connection": "sqlite:copy.db", "table": "t", "create": true, "key": ["id"], "strategy": "changes"},
    ]);
    let sandbox = db.sandbox.write("copy.json", json!({"stages": stages}).to_string());
    sandbox.write("p.json", json!({"steps": [{"name": "copy", "pipeline": "copy.json"}]}).to_string());
    let mut run = sandbox.spawn_run(&["--schedule", "1h", "--metrics", "127.0.0.1:0"]);
    let address = address_of(&mut run);
    wait_until("the job has run", || get(&address, "/metrics").unwrap().contains("pipeline_steps_total"));
    assert_eq!(get(&address, "/healthz").unwrap(), "ok\n");
    let exported = get(&address, "/metrics").unwrap();
    drop(run);
    sandbox.subcommand(&["reset", "copy.json"]).succeeds();

    let [alerts, dashboard] = ["alerts.yml", "dashboard.json"]
        .map(|name| std::fs::read_to_string(repository(&format!("monitoring/{name}"))).unwrap());
    for text in [&alerts, &dashboard] {
        let words = text.split(|character: char| !(character.is_alphanumeric() || character == '_'));
        let used: Vec<&str> = words.filter(|word| word.starts_with("pipeline_")).collect();
        assert!(used.len() > 9);
        used.iter()
            .for_each(|name| assert!(exported.contains(&format!("\n{name}{{")), "{name} is not exported"));
    }
    let as_rule = |panel: &Json| {
        let query = panel["targets"][0]["expr"].as_str().unwrap();
        json!({"record": format!("panel{}", panel["id"]), "expr": query.replace("$__rate_interval", "1m").replace("$__range", "1h")})
    };
    let rules: Json = exact(&dashboard)["panels"].as_array().unwrap().iter().map(as_rule).collect();
    sandbox.write("panels.yml", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    let files = [
        ("check", sandbox.path("panels.yml")),
        ("check", repository("monitoring/alerts.yml").into()),
        ("test", repository("tests/cases/alerts.yml").into()),
    ];
    for (verb, file) in files {
        Finished::without_report(Command::new("promtool").args([verb, "rules"]).arg(file).output().unwrap())
            .succeeds();
    }
}

#[test]
fn json_logs_hold_one_object_a_line_whatever_happens() {
    let sandbox = Sandbox::new().with_variable("PIPELINE_LOG_FORMAT", "json");
    let logged = |stages: Json, status: i32, phrase: &str| -> Vec<Json> {
        let run = sandbox
            .write("in.jsonl", "{\"n\":2}\n{\"n\":10}\n")
            .write("in.csv", "n\n2\n")
            .pipeline(json!({"stages": stages}))
            .run(&["-v"]);
        let lines: Vec<Json> = run.exits(status, &[phrase]).stderr.lines().map(exact).collect();
        assert!(
            lines
                .iter()
                .all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string()))
        );
        lines
    };
    let (read, trash) = (json!({"type": "file_origin", "path": "in.csv"}), json!({"type": "trash"}));
    let lines = logged(
        json!([{"type": "file_origin", "path": "in.jsonl"}, {"type": "expression_evaluator", "set": {"n": "${record:value('/m')}"}}, trash]),
        0,
        "Succeeded in",
    );
    assert!(lines.iter().any(|line| line["level"] == "WARN"));
    assert!(lines.iter().any(|line| line["status"] == "succeeded" && line["read"] == 2), "{lines:?}");
    for (stage, status, phrase) in [
        (json!({"type": "field_remover", "fields": ["x"]}), 1, "no field `x`"),
        (json!({"type": "srot"}), 2, "unknown stage type `srot`"),
    ] {
        assert_eq!(logged(json!([read, stage, trash]), status, phrase).last().unwrap()["level"], "ERROR");
    }
}
