//! Groups of stages that are kept in files.

use crate::harness::{console::Console, database::Database, *};

fn group<'a>(sandbox: &'a Sandbox, path: &str, file: Json) -> &'a Sandbox {
    sandbox.write(path, format!("{:#}", with(&json!({"type": "group"}), file)))
}

fn using(name: &str, file: &str, parameters: Json) -> Json {
    json!({"name": name, "type": "group", "file": file, "parameters": parameters})
}

fn read() -> Json {
    json!({"name": "read", "type": "file_origin", "path": "in.csv"})
}

fn write(name: &str) -> Json {
    json!({"name": name, "type": "file_destination", "path": format!("{name}.csv")})
}

fn reading(input: impl Into<Json>, stage: Json) -> Json {
    with(&stage, json!({"input": input.into()}))
}

/// A sandbox with `in.csv`, and a group `lib/suffix.json` that adds its parameter to the field `name`.
fn with_suffix() -> Sandbox {
    let sandbox = Sandbox::new();
    let stage = json!({"name": "add", "type": "expression_evaluator", "set": {"name": "${record:value('/name')}${TEXT}"}});
    group(
        sandbox.write("in.csv", "id,name\n1,a\n2,b\n"),
        "lib/suffix.json",
        json!({"parameters": {"TEXT": "!"}, "stages": [stage]}),
    );
    sandbox
}

#[test]
fn groups_nest_are_used_twice_and_have_lanes() {
    let sandbox = with_suffix();
    let stages = json!([
        using("mark", "suffix.json", json!({"TEXT": "${LABEL}"})),
        {"name": "shout", "type": "script", "file": "shout.rhai"},
        {"name": "route", "type": "stream_selector", "lanes": {"low": "${record:value('/id') <= MOST}"}},
    ]);
    let lanes = json!({"low": "route.low", "high": "route.default"});
    let parameters = json!({"MOST": null, "LABEL": "-${MOST}-${ENV}"});
    group(&sandbox, "lib/split.json", json!({"parameters": parameters, "lanes": lanes, "stages": stages}))
        .write("lib/shout.rhai", "record.name = record.name.to_upper() + params.MOST;");
    let stages = json!([
        read(),
        using("split", "lib/split.json", json!({"MOST": "${N}"})),
        reading("split.low", using("one", "lib/suffix.json", json!({}))),
        using("two", "lib/suffix.json", json!({"TEXT": "?"})),
        write("low"),
        reading("split.high", write("high")),
    ]);
    sandbox.pipeline(json!({"parameters": {"N": 1}, "stages": stages}));
    sandbox.subcommand(&["validate", "p.json"]).succeeds();
    assert!(sandbox.subcommand(&["preview", "p.json"]).succeeds().stdout.contains("split/mark/add"));
    let run = sandbox.run(&[]).succeeds();
    assert_eq!(
        sandbox.read("low.csv") + &sandbox.read("high.csv"),
        "id,name\n1,A-1-DEV1!?\nid,name\n2,B-1-DEV1\n"
    );
    assert_eq!(run.stage("two/add")["in"], 1);

    let case = json!({"name": "x", "given": {"read": [{"id": 5, "name": "c"}]}, "expect": {"split/route.default": [{"id": 5}], "high": [{"name": "C-1-DEV1"}]}});
    sandbox.write("p.test.json", json!({"cases": [case]}).to_string()).subcommand(&["test"]).succeeds();
}

#[test]
fn a_group_may_read_join_or_write() {
    let sandbox = with_suffix();
    let origin = with(&read(), json!({"path": "${PATH}"}));
    group(&sandbox, "source.json", json!({"parameters": {"PATH": null}, "stages": [origin]}));
    let join = json!({"name": "join", "type": "join", "input": ["old", "new"], "on": {"id": "id"}});
    group(&sandbox, "pair.json", json!({"inputs": ["old", "new"], "stages": [join]}));
    let sink = json!({"name": "write", "type": "file_destination", "path": "out/", "format": "jsonl"});
    group(&sandbox, "sink.json", json!({"stages": [sink]}));
    let stages = |pair: Json| {
        json!({"stages": [
            using("a", "source.json", json!({"PATH": "in.csv"})),
            using("b", "source.json", json!({"PATH": "new.csv"})),
            reading(pair, using("pair", "pair.json", json!({}))),
            using("sink", "sink.json", json!({})),
        ]})
    };
    sandbox.write("new.csv", "id,name\n2,z\n").pipeline(stages(json!(["a", "b"]))).run(&[]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"id": "2", "old.name": "b", "new.name": "z"})]);
    sandbox
        .pipeline(stages(json!("a")))
        .run(&[])
        .exits(2, &["`input` must list 2, for the group's `old`, `new`"]);
}

#[test]
fn an_argument_is_a_value_and_a_group_sees_nothing_else() {
    let sandbox = with_suffix();
    let run = |file: &str, argument: Json, text: &str| {
        let stages = json!([read(), using("g", file, json!({"TEXT": argument})), write("out")]);
        sandbox
            .pipeline(json!({"parameters": {"WORD": null}, "stages": stages}))
            .run(&["-p", &format!("WORD={text}")])
    };
    let text = "${record:value('/id')}'}";
    run("lib/suffix.json", json!("${WORD}"), text).succeeds();
    assert!(sandbox.read("out.csv").contains(&format!("1,a{text}\n")));
    run("lib/suffix.json", json!("${record:value('/id')}"), "").exits(2, &["record:value"]);

    let set = |set: Json| json!({"parameters": {"TEXT": null}, "stages": [{"name": "set", "type": "expression_evaluator", "set": set}]});
    group(&sandbox, "whole.json", set(json!("${TEXT}")));
    run("whole.json", json!({"name": "${WORD}"}), "x").succeeds();
    assert_eq!(sandbox.read("out.csv"), "id,name\n1,x\n2,x\n");
    run("whole.json", json!({"name": "${WORD}"}), "${1 + 1}").exits(2, &["could take for an expression"]);
    group(&sandbox, "prying.json", set(json!({"name": "${WORD}"})));
    run("prying.json", json!("x"), "x").exits(2, &["prying.json:", "WORD"]);
}

#[test]
fn faults_are_reported_with_the_group_file_and_its_line() {
    let sandbox = with_suffix();
    let refused = |stages: Json, phrases: &[&str]| {
        _ = sandbox.pipeline(json!({"stages": stages})).run(&[]).exits(2, phrases)
    };
    let around = |stage: Json| json!([read(), stage, write("out")]);
    sandbox.write("lib/bad.json", "{\"type\": \"group\", \"parameters\": {\"NEED\": null},\n\"stages\": [\n{\"name\": \"a\", \"type\": \"expression_evaluator\", \"sett\": {}}]}");
    group(&sandbox, "outer.json", json!({"stages": [using("in", "lib/bad.json", json!({"NED": 1}))]}));
    refused(
        around(using("g", "outer.json", json!({}))),
        &[
            "p.json:",
            "outer.json:7:",
            "lib/bad.json:3:47: unknown key `sett`",
            "no parameter `NED`; did you mean `NEED`?",
            "`NEED` needs a value",
        ],
    );
    refused(around(using("g", "gone.json", json!({}))), &["cannot read", "gone.json"]);
    refused(around(using("g", "p.json", json!({}))), &["is no group file"]);
    sandbox.write("torn.json", "{\n\"type\": ");
    refused(around(using("g", "torn.json", json!({}))), &["torn.json:2:"]);
    let suffix = |name| using(name, "lib/suffix.json", json!({}));
    refused(around(suffix("read")), &["two stages are named `read`"]);
    refused(around(suffix("a.b")), &["cannot hold a `.`"]);
    refused(json!([read(), suffix("g"), suffix("g"), write("out")]), &["has this name"]);
    refused(around(with(&suffix("g"), json!({"workers": 2}))), &["a group takes no `workers`"]);
    refused(json!([suffix("g"), write("out")]), &["it has no input"]);

    let route = json!([{"name": "route", "type": "stream_selector", "lanes": {"a": "${true}"}}]);
    group(
        &sandbox,
        "lanes.json",
        json!({"lanes": {"yes": "route.a", "no": "route.default"}, "stages": route}),
    );
    let from = |lane: &str| json!([read(), using("g", "lanes.json", json!({})), reading(lane, write("out"))]);
    refused(from("g"), &["must name one: g.yes, g.no"]);
    refused(from("g.yess"), &["did you mean `yes`?"]);
    refused(from("g.yes"), &["nothing reads `g.no`"]);
    sandbox.run_file("lanes.json", &[]).exits(2, &["this is a group"]);
}

#[test]
fn cycles_and_blow_ups_are_refused() {
    let sandbox = with_suffix();
    let run = |file: &str| {
        sandbox.pipeline(json!({"stages": [read(), using("g", file, json!({})), write("out")]})).run(&[])
    };
    group(&sandbox, "lib/a.json", json!({"stages": [using("b", "../b.json", json!({}))]}));
    group(&sandbox, "b.json", json!({"stages": [using("a", "lib/a.json", json!({}))]}));
    run("b.json").exits(2, &["b.json uses lib/a.json uses ../b.json"]);
    for level in 0..15 {
        let next = if level == 14 { "lib/suffix.json".into() } else { format!("{}.json", level + 1) };
        let stages: Json = (0..10).map(|index| using(&format!("s{index}"), &next, json!({}))).collect();
        group(&sandbox, &format!("{level}.json"), json!({"stages": stages}));
    }
    run("0.json").exits(2, &["more than 500 stages"]);
}

fn loading(db: &Database) -> &Sandbox {
    let stages = json!([
        {"name": "tag", "type": "expression_evaluator", "set": {"name": "${NAME}"}},
        {"name": "write", "type": "sql_destination", "connection": "${INTO}", "table": "t", "create": true},
    ]);
    group(&db.sandbox, "load.json", json!({"parameters": {"INTO": null, "NAME": "first"}, "stages": stages}));
    let stages = json!([read(), using("load", "load.json", json!({"INTO": "db"}))]);
    db.sandbox
        .write("in.csv", numbered_csv(0..6))
        .pipeline(json!({"connections": {"db": db.url}, "stages": stages}))
}

#[test]
fn an_interrupted_run_notices_a_changed_group_file() {
    let db = Database::sqlite();
    let (sandbox, flags) = (loading(&db), ["--commit-rows", "1"]);
    assert_eq!(sandbox.spawn_run_crashing_at("delivered:1", &flags).exit_status(), None);
    let original = sandbox.read("load.json");
    sandbox
        .write("load.json", original.replace("first", "second"))
        .run(&flags)
        .fails(&["of stage `load/tag` has changed"]);
    sandbox.write("load.json", original).run(&flags).succeeds();
    assert_eq!(db.rows("SELECT name, count(*) FROM t GROUP BY name"), ["first|6"]);
}

#[test]
fn shards_run_a_group() {
    let db = Database::sqlite();
    for shard in ["0/2", "1/2"] {
        loading(&db).run(&["--shard", shard, "--run-id", "today"]).succeeds();
    }
    assert_eq!(db.count("t"), 6);
}

#[test]
fn a_masker_in_a_group_applies_the_pipelines_policy_with_the_pipelines_parameters() {
    let sandbox = Sandbox::new();
    let policy = json!({"columns": {"*.id": "safe", "*.ssn": {"method": "keep_last", "count": "${KEPT}"}}});
    sandbox.write("in.csv", "id,ssn\n1,901004821\n").write("policy.json", policy.to_string());
    group(
        &sandbox,
        "mask.json",
        json!({"parameters": {"KEPT": 8}, "stages": [{"name": "mask", "type": "policy_masker"}]}),
    );
    let stages = json!([read(), using("g", "mask.json", json!({})), write("out")]);
    sandbox
        .pipeline(json!({"parameters": {"KEPT": 2}, "policy": "policy.json", "stages": stages}))
        .run(&[])
        .succeeds();
    assert_eq!(sandbox.read("out.csv"), "id,ssn\n1,xxxxxxx21\n");
}

#[test]
fn the_console_saves_a_pipeline_with_groups_and_hides_what_they_use_as_passwords() {
    let sandbox = with_suffix();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = |password: &str| format!("postgres://etl:{password}@{}/db", listener.local_addr().unwrap());
    let store = |name: &str, connection: String| json!({"name": name, "type": "sql_destination", "input": "input", "connection": connection, "table": name});
    let stages = json!([store("a", url("${WORD}")), store("b", url("hunter-own"))]);
    group(&sandbox, "lib/inner.json", json!({"parameters": {"WORD": null}, "stages": stages}));
    let stages = json!([using("inner", "inner.json", json!({"WORD": "${SAID}"}))]);
    group(&sandbox, "lib/store.json", json!({"parameters": {"SAID": null}, "stages": stages}));
    let stages = json!([
        read(),
        using("mark", "lib/suffix.json", json!({"TEXT": "?"})),
        using("one", "lib/store.json", json!({"SAID": "hunter-direct"})),
        reading("mark", using("two", "lib/store.json", json!({"SAID": "${PLAIN}"}))),
    ]);
    let original = json!({"parameters": {"PLAIN": "hunter-indirect"}, "stages": stages});
    let console = Console::start(sandbox.pipeline(original.clone()), &[]);
    assert_eq!(
        console.ask("session", json!({})).succeeds()["files"],
        json!([{"name": "p.json", "kind": "pipeline"}])
    );
    let mut file = console.open("p.json");
    assert!(
        file.opened["groups"]
            .as_array()
            .unwrap()
            .contains(&json!({"file": "lib/store.json", "role": "destination", "lanes": []}))
    );
    let problems = file.ask("check").succeeds()["problems"].take();
    assert!(problems.as_array().unwrap().iter().all(|problem| problem["is_error"] == false), "{problems}");

    file.draft["stages"][1]["file"] = "../outside.json".into();
    assert!(file.ask("check").body.contains("in the console's folder"));
    file.draft["stages"][1]["file"] = "lib/suffix.json".into();
    file.draft["stages"][1]["parameters"]["TEXT"] = "!".into();
    assert!(file.ask("preview").body.contains("save the change to what `mark` reads"));
    file.ask("save").succeeds();
    assert_eq!(exact(&sandbox.read("p.json")).to_string(), original.to_string().replace('?', "!"));
    assert!(!console.transcript.borrow().contains("hunter"));
}

#[test]
fn the_example_sorts_customers_with_one_group_used_twice() {
    let sandbox = Sandbox::new();
    sandbox.run_file(&repository("pipelines/by-region.json"), &["--env", "UAT"]).succeeds();
    let eu = sandbox.read("out/uat/eu.csv");
    assert!(eu.contains("xxx-xx-4821") && !eu.contains(",US,"), "{eu}");
    assert!(sandbox.read("out/uat/us.csv").contains(",US,"));
}
