//! Several origins, and the stages that need their whole input: fields, types, tags, spills and crashes.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{database::Database, *};

const TINY: [&str; 4] = ["--memory", "2kB", "--batch-rows", "3"];

fn file(name: &str, path: &str) -> Json {
    json!({"name": name, "type": "file_origin", "path": path})
}

fn to(path: &str) -> Json {
    json!({"type": "file_destination", "path": path})
}

/// Joins two files, which may have any format, into `out.csv`.
fn joining(left: (&str, &str), right: (&str, &str), settings: Json) -> Sandbox {
    let join = with(&json!({"type": "join", "input": ["a", "b"], "on": {"id": "id"}}), settings);
    let stages = json!([file("a", left.0), file("b", right.0), join, to("out.csv")]);
    let sandbox = Sandbox::new();
    sandbox
        .write(left.0, left.1)
        .write(right.0, right.1)
        .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
    sandbox
}

/// What the stage makes of a file, at the usual budget and at a tiny one.
#[track_caller]
fn through(name: &str, input: &str, stage: Json) -> (String, Finished) {
    let (sandbox, output) = (Sandbox::new(), format!("out/{name}"));
    let stages = json!([file("read", name), stage, to(&output)]);
    sandbox.write(name, input).pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
    sandbox.run(&["--memory", "1kB", "--batch-rows", "1"]).succeeds();
    let (tiny, run) = (sandbox.read(&output), sandbox.run(&[]).succeeds());
    assert_eq!(tiny, sandbox.read(&output));
    (tiny, run)
}

#[test]
fn numbers_in_text_are_ordered_only_as_the_pipeline_says() {
    let input = "id,n\n10,a\n,b\n9,c\n09,d\n";
    let (text, _) =
        through("in.csv", input, json!({"type": "sort", "by": [{"field": "id", "as": "string"}]}));
    assert_eq!(text, "id,n\n,b\n09,d\n10,a\n9,c\n");
    let highest = json!({"type": "aggregate", "fields": {"top": {"function": "max", "field": "id"}}});
    for (ids, is_refused) in
        [("10 9", true), ("-1 -2", true), ("1.5 10 1.25 2", true), ("1 10 100", false), ("x 10 9", false)]
    {
        for stage in [&json!({"type": "sort", "by": "id"}), &highest] {
            let (sandbox, read) = (Sandbox::new(), json!({"type": "file_origin", "path": "in.csv"}));
            sandbox.write("in.csv", format!("id\n{}\n", ids.replace(' ', "\n")));
            sandbox.pipeline(json!({"stages": [read, stage, {"type": "trash"}]}));
            for rows in ["1", "100"] {
                let run = sandbox.run(&["--batch-rows", rows]);
                if is_refused {
                    run.fails(&["10 comes before 9"])
                } else {
                    run.succeeds()
                };
            }
        }
    }
    let by = json!({"field": "id", "as": "long", "descending": true});
    let (text, run) = through("in.csv", &format!("{input}x,e\n"), json!({"type": "sort", "by": [by]}));
    assert_eq!((text.as_str(), &run.report["rejected"]), ("id,n\n,b\n10,a\n9,c\n09,d\n", &json!(1)));
    assert_eq!(through("in.csv", "id,n\n", json!({"type": "sort", "by": "id"})).0, "id,n\n");
}

#[test]
fn json_keeps_its_types_and_its_absent_fields() {
    let lines =
        [r#"{"k":{"a":1.50},"x":null}"#, r#"{"k":{"a":2},"y":[true,""]}"#, r#"{"k":{"a":"1"},"x":"é"}"#];
    let input = [lines[2], lines[0], lines[1], ""].join("\n");
    assert_eq!(through("in.jsonl", &input, json!({"type": "sort", "by": "/k/a"})).0, lines.join("\n") + "\n");
    let input = "{\"a\":1,\"b\":{\"x\":1,\"y\":2}}\n{\"b\":{\"y\":2,\"x\":1},\"a\":1.0}\n{\"a\":1}\n{\"a\":1,\"b\":null}\n{\"b\":1}\n";
    assert_eq!(through("in.jsonl", input, json!({"type": "distinct"})).1.report["delivered"], 4);
}

#[test]
fn sums_are_exact_and_have_one_scale() {
    let of = |function: &str| json!({"function": function, "field": "v"});
    let fields = json!({"sum": of("sum"), "mean": with(&of("average"), json!({"scale": 3})), "top": with(&of("max"), json!({"as": "decimal"}))});
    let big = "9".repeat(35);
    let input =
        format!("g,v\na,0.1\na,0.2\nb,10\nb,9\nb,n/a\nb,1.25\nc,\nd,{big}\nd,{big}\nd,-{big}\nd,-{big}\n");
    let (text, run) = through("in.csv", &input, json!({"type": "aggregate", "by": "g", "fields": fields}));
    assert_eq!(
        text,
        format!("g,sum,mean,top\na,0.30,0.150,0.2\nb,20.25,6.750,10\nc,,,\nd,0.00,0.000,{big}\n")
    );
    assert_eq!(run.report["rejected"], 1);

    let doubles = json!({"type": "aggregate", "fields": {"sum": with(&of("sum"), json!({"as": "double"}))}});
    assert_eq!(through("in.csv", "v\n1e300\n0.1\n0.2\n-1e300\n", doubles).0, "sum\n0.3\n");
    let whole = json!({"type": "aggregate", "fields": {"n": {"function": "count"}, "sum": with(&of("sum"), json!({"as": "long"}))}});
    assert_eq!(
        through("in.csv", &format!("v\n{0}\n{0}\n", i64::MAX), whole.clone()).0,
        "n,sum\n2,18446744073709551614\n"
    );
    assert_eq!(through("in.csv", "v\n", whole).0, "n,sum\n0,\n");

    let sandbox = Sandbox::new();
    let stages =
        json!([file("read", "in.csv"), {"type": "aggregate", "fields": {"sum": of("sum")}}, to("out.csv")]);
    sandbox.write("in.csv", format!("v\n{big}999\n1\n")).pipeline(json!({"stages": stages}));
    sandbox.run(&[]).fails(&["`sum` is too large"]);
}

#[test]
fn a_shared_key_appears_once_and_other_clashes_are_qualified() {
    let (left, right) = (("a.csv", "id,name,x\n1,p,q\n2,r,s\n"), ("b.csv", "ID,Name,y\n3,t,u\n1,v,w\n"));
    let sandbox = joining(left, right, json!({"kind": "full"}));
    let run = sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.read("out.csv"), "id,a.name,x,b.Name,y\n1,p,q,v,w\n2,r,s,,\n3,,,t,u\n");
    assert_eq!(run.stage("join")["details"], json!({"left without a match": 1, "right without a match": 1}));
    assert_eq!(run.report["read"], 4);

    let sandbox = joining(left, ("b.csv", "id,y\n"), json!({"kind": "left"}));
    sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.read("out.csv"), "id,name,x,y\n1,p,q,\n2,r,s,\n");
    joining(left, right, json!({"on": {"id": "idd"}})).run(&[]).fails(&["b.csv have no field `idd`", "`ID`"]);
    joining(left, right, json!({"input": "b"})).run(&[]).exits(2, &["needs two inputs"]);
}

#[test]
fn keys_of_different_types_are_converted_exactly_or_refused() {
    let numbers = "{\"id\":null}\n{\"id\":7,\"n\":1}\n{\"id\":9007199254740993,\"n\":2}\n{\"id\":true}\n{\"id\":2.50,\"n\":3}\n";
    let texts = "id\n007\nseven\n9007199254740992\n2.5\n\"\"\n9007199254740993\n";
    for flags in [&[][..], &["--batch-rows", "1"]] {
        let sandbox = joining(("a.csv", texts), ("b.jsonl", numbers), json!({}));
        sandbox.run(flags).succeeds();
        assert_eq!(sandbox.read("out.csv"), "id,n\n007,1\n2.5,3\n9007199254740993,2\n");
        let rejects: Vec<String> = sandbox
            .records("bad")
            .iter()
            .map(|it| format!("{} {} {}", it["file"], it["line"], it["code"]))
            .collect();
        assert_eq!(rejects, [r#""b.jsonl" 4 "join_key""#, r#""a.csv" 3 "join_key""#]);
    }
    let sandbox = Sandbox::new();
    let typed = |name: &str, to: &str| json!({"name": name, "type": "field_mapper", "input": "read", "fields": {"at": {"from": "at", "to": to}}});
    for (other, status) in [("datetime", 0), ("zoned_datetime", 1)] {
        let join = json!({"type": "join", "input": ["a", "b"], "on": {"at": "at"}});
        let stages =
            json!([file("read", "in.csv"), typed("a", "date"), typed("b", other), join, to("out.csv")]);
        let run = sandbox.write("in.csv", "at\n2024-01-31\n").pipeline(json!({"stages": stages})).run(&[]);
        run.exits(status, &[["1 delivered", "keys cannot be compared"][status as usize]]);
    }
}

#[test]
fn an_input_that_is_declared_sorted_is_checked_to_its_end_and_not_spilled() {
    let ids =
        |last: &str| format!("id\n{}{last}", (100..900).map(|id| format!("{id}\n")).collect::<String>());
    let sandbox = joining(("a.csv", "id\n100\n"), ("b.csv", &ids("")), json!({"sorted": true}));
    assert!(sandbox.run(&TINY).succeeds().stage("join")["details"]["bytes spilled"].is_null());
    sandbox
        .write("b.csv", ids("101\n"))
        .run(&TINY)
        .fails(&["`b` is not sorted by `id` as text", "b.csv, line 802"]);
    assert_eq!(sandbox.read("out.csv"), "id\n100\n");
}

#[test]
fn no_way_of_wiring_streams_together_deadlocks() {
    let join = |name: &str, input: [&str; 2], more: Json| {
        with(&json!({"name": name, "type": "join", "input": input, "on": {"id": "id"}}), more)
    };
    let semi = json!({"kind": "semi"});
    let halves = json!({"name": "half", "type": "stream_selector", "lanes": {"early": "${record:value('/id') < 1500}"}});
    let pass = json!({"name": "pass", "type": "filter", "input": "a", "when": true, "workers": 2});
    let cases = [
        (json!([join("j", ["a", "a"], json!({}))]), json!("j"), 1000),
        (json!([pass, join("j", ["a", "pass"], json!({"sorted": true}))]), json!("j"), 1000),
        (
            json!([
                halves,
                join("j", ["half.default", "half.early"], json!({"kind": "full", "sorted": true}))
            ]),
            json!("j"),
            1000,
        ),
        (
            json!([
                file("b", "in.csv"),
                join("j", ["a", "b"], semi.clone()),
                join("k", ["b", "a"], semi.clone())
            ]),
            json!(["k", "j"]),
            2000,
        ),
        (
            json!([{"name": "s", "type": "sort", "by": "id"}, join("j", ["a", "s"], semi.clone())]),
            json!(["j", "a", "s"]),
            3000,
        ),
        (
            json!([halves, file("b", "in.csv"), join("j", ["half.early", "b"], semi)]),
            json!(["half.early", "half.default", "j"]),
            1500,
        ),
    ];
    for (middle, input, count) in cases {
        let sandbox = Sandbox::new();
        let last = with(&to("out.jsonl"), json!({"input": input}));
        let stages = [vec![file("a", "in.csv")], middle.as_array().cloned().unwrap(), vec![last]].concat();
        sandbox.write("in.csv", numbered_csv(1000..2000)).pipeline(json!({"stages": stages}));
        for budget in ["2kB", "1GB"] {
            let mut run = sandbox.spawn_run(&["--memory", budget, "--batch-rows", "9"]);
            run.wait_for(&format!("{},{:03} delivered", count / 1000, count % 1000));
            assert_eq!(run.exit_status(), Some(0));
        }
    }
}

#[test]
fn origins_meet_in_the_order_of_input_and_each_keeps_its_own_progress() {
    let sandbox = Sandbox::new();
    let write = |origins: &[(&str, &str)]| {
        let origin = |(name, folder): &(&str, &str)| with(&file(name, folder), json!({"incremental": true}));
        let input: Vec<&str> = origins.iter().rev().map(|(name, _)| *name).collect();
        let last = with(&to("out/"), json!({"input": input, "format": "jsonl"}));
        sandbox.pipeline(json!({"stages": origins.iter().map(origin).chain([last]).collect::<Vec<_>>()}))
    };
    sandbox.write("x/1.csv", "id\n1\n").write("y/1.csv", "id\n2\n").write("z/1.csv", "id\n3\n");
    write(&[("x", "x/")]).run(&[]).succeeds();
    sandbox.write("x/2.csv", "id\n4\n");
    write(&[("x", "x/"), ("y", "y/")]).run(&[]).succeeds();
    assert_eq!(write(&[("y", "y/"), ("renamed", "x/")]).run(&[]).succeeds().report["read"], 0);
    write(&[("y", "y/"), ("again", "x/"), ("z", "z/")]).run(&[]).fails(&["origin `renamed`, which is gone"]);
    let ids: Vec<Json> = sandbox.records("out").iter().map(|record| record["id"].clone()).collect();
    assert_eq!(ids, ["1", "2", "4"]);
}

#[test]
fn new_records_can_be_joined_to_a_side_that_is_read_in_full() {
    let sandbox = Sandbox::new();
    let write = |kind: &str| {
        let join =
            json!({"type": "join", "input": ["new", "deduplicator"], "on": {"id": "id"}, "kind": kind});
        let (new, last) = (
            with(&file("new", "in/"), json!({"incremental": true})),
            with(&to("out/"), json!({"format": "jsonl"})),
        );
        sandbox.pipeline(
            json!({"stages": [new, file("all", "names.csv"), {"type": "deduplicator"}, join, last]}),
        )
    };
    sandbox.write("names.csv", numbered_csv(1..3));
    for id in 1..3 {
        let run = write("left").write(&format!("in/{id}.csv"), format!("id\n{id}\n")).run(&[]).succeeds();
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    }
    assert_eq!(
        sandbox.records("out"),
        [json!({"id": "1", "name": "name 1"}), json!({"id": "2", "name": "name 2"})]
    );
    write("right").run(&[]).exits(2, &["cannot match one that an earlier run read", "per_run"]);
    write("right")
        .write("p.json", sandbox.read("p.json").replace("\"right\"", "\"right\", \"per_run\": true"));
    sandbox.run(&["--follow"]).exits(2, &["again and again"]);
}

#[test]
fn a_result_for_one_runs_records_may_not_stand_for_all() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "region\nEU\n");
    let totals = json!({"type": "aggregate", "by": "region", "fields": {"n": {"function": "count"}}});
    let table = json!({"type": "sql_destination", "connection": "sqlite:t.db", "table": "t", "create": true, "key": "region", "strategy": "upsert"});
    let folder = json!({"type": "file_destination", "path": "out/"});
    for (stage, wrong, harmless) in
        [(totals, &table, &folder), (json!({"type": "distinct"}), &folder, &table)]
    {
        let validate = |stage: &Json, destination: &Json| {
            let read = json!({"type": "file_origin", "path": "in/", "incremental": true});
            sandbox
                .pipeline(json!({"stages": [read, stage, destination]}))
                .subcommand(&["validate", "p.json"])
        };
        validate(&stage, wrong).exits(2, &["incremental origin", "per_run"]);
        validate(&with(&stage, json!({"per_run": true})), wrong).succeeds();
        validate(&stage, harmless).succeeds();
    }
}

#[test]
fn what_cannot_wait_for_the_end_of_the_input_is_refused() {
    let (sandbox, sort) = (Sandbox::new(), json!({"type": "sort", "by": "id"}));
    let log = json!({"type": "cdc_origin", "connection": "postgres://127.0.0.1:1/x", "tables": "t"});
    sandbox
        .pipeline(json!({"stages": [log, sort, {"type": "trash"}]}))
        .run(&[])
        .exits(2, &["needs the run's input to end"]);
    let load = json!({"name": "load", "type": "sql_destination", "connection": "sqlite:x.db", "table": "t"});
    let stages = json!([file("read", "in.csv"), load, with(&sort, json!({"input": "load.insert"})), {"type": "trash"}]);
    sandbox.pipeline(json!({"stages": stages})).run(&[]).exits(2, &["a commit at a time"]);
}

#[test]
fn a_record_still_knows_its_file_and_line() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer CHECK (id <> 3), n integer, f text)");
    let stages = json!([
        file("read", "in/"),
        {"type": "sort", "by": "id"},
        file("other", "ids.csv"),
        {"type": "join", "input": ["sort", "other"], "on": {"id": "id"}},
        {"type": "expression_evaluator", "set": {"f": "${record:attribute('filename')}"}},
        db.stage("sql_destination", json!({})),
    ]);
    let sandbox = db.sandbox.write("in/a.csv", "id,n\n4,x\n1,1\n").write("in/b.csv", "ID,n\n2,2\n3,3\n");
    sandbox
        .write("ids.csv", "id\n1\n2\n3\n4\n")
        .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
    sandbox.run(&TINY).succeeds();
    assert_eq!(db.rows("SELECT * FROM t"), ["1|1|a.csv", "2|2|b.csv"]);
    let places: Vec<String> =
        sandbox.records("bad").iter().map(|it| format!("{} {}", it["file"], it["line"])).collect();
    assert_eq!(places, [r#""in/a.csv" 2"#, r#""in/b.csv" 3"#]);
}

#[test]
fn tags_and_policy_entries_pass_through() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", numbered_csv(1..99)).write("b.csv", numbered_csv(1..99));
    let join =
        |on: &str, kind: &str| json!({"type": "join", "input": ["b", "a"], "on": {on: on}, "kind": kind});
    let measure = |function: &str| json!({"type": "aggregate", "fields": {"x": {"function": function, "field": "name"}}});
    let cases = [
        (json!([{"type": "sort", "by": "name"}]), Some("`name`")),
        (json!([{"type": "distinct"}]), Some("`name`")),
        (json!([{"type": "aggregate", "by": "name"}]), Some("`name`")),
        (json!([measure("max")]), Some("`x` (derived from `name`)")),
        (json!([measure("count_distinct")]), None),
        (json!([file("b", "b.csv"), join("id", "inner")]), Some("`a.name` (derived from `name`)")),
        (json!([file("b", "b.csv"), join("name", "inner")]), Some("`name`")),
        (json!([file("b", "b.csv"), join("id", "semi")]), None),
    ];
    for (middle, leak) in cases {
        let origin = with(&file("a", "a.csv"), json!({"sensitive": "name"}));
        let stages = [vec![origin], middle.as_array().cloned().unwrap(), vec![to("out.csv")]].concat();
        let run = sandbox.pipeline(json!({"stages": stages})).run(&TINY);
        match leak {
            Some(leak) => run.fails(&[&format!("unmasked in DEV: {leak}\n")]),
            None => run.succeeds(),
        };
    }
    let policy = json!({"columns": {"a.id": "safe", "a.name": {"method": "fixed"}}});
    let join = json!({"type": "join", "input": ["a", "a"], "on": {"id": "id"}});
    let stages = json!([file("a", "a.csv"), join, {"type": "sort", "by": [{"field": "id", "as": "string"}]}, {"type": "policy_masker"}, to("out.csv")]);
    sandbox
        .write("policy.json", policy.to_string())
        .pipeline(json!({"policy": "policy.json", "stages": stages}));
    sandbox.run(&TINY).succeeds();
    assert!(sandbox.read("out.csv").starts_with("id,left.name,right.name\n1,xxxxxxxxxx,xxxxxxxxxx\n10,"));
}

#[test]
fn spill_files_have_no_name_and_a_crash_or_a_signal_leaves_nothing() {
    let db = Database::sqlite();
    let stages = json!([file("read", "in.csv"), {"type": "sort", "by": "name"}, db.stage("sql_destination", json!({"create": true}))]);
    let sandbox = db.sandbox.write("in.csv", numbered_csv(0..500)).pipeline(json!({"stages": stages}));
    let flags = [&TINY[..], &["--spill-dir", "spill", "--commit-rows", "10"]].concat();
    for signals in [&["KILL"][..], &["INT", "CONT"]] {
        let mut run = sandbox.spawn_run_pausing_at("spilled:2", &flags);
        run.wait_until_paused();
        let open = std::fs::read_dir(format!("/proc/{}/fd", run.child.id()))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let spills: Vec<_> =
            open.filter(|fd| fd.read_link().unwrap().starts_with(sandbox.path("spill"))).collect();
        assert_eq!((spills.len(), sandbox.files("spill").len()), (1, 0));
        assert_eq!(spills[0].metadata().unwrap().permissions().mode() & 0o077, 0);
        signals.iter().for_each(|signal| run.signal(signal));
        assert_eq!(run.exit_status(), (signals.len() > 1).then_some(130));
        assert!(!db.has_table("t"));
    }
    assert_eq!(sandbox.spawn_run_crashing_at("delivered:1", &flags).exit_status(), None);
    sandbox.run(&flags).succeeds();
    assert_eq!((db.count("t"), sandbox.files("spill").len()), (500, 0));
}

#[test]
fn validate_and_verify_see_through_joins() {
    let db = Database::sqlite();
    let stages = json!([
        file("a", "a.csv"),
        {"type": "expression_evaluator", "set": {"at": "${time:now()}"}},
        file("b", "b.csv"),
        file("c", "c.csv"),
        {"type": "filter", "input": ["b", "c"], "when": true},
        {"type": "join", "input": ["expression_evaluator", "filter"], "on": {"id": "id"}},
        {"type": "sort", "by": "id"},
        db.stage("sql_destination", json!({"create": true, "key": "id", "strategy": "upsert"})),
    ]);
    let sandbox = db
        .sandbox
        .write("a.csv", numbered_csv(1..9))
        .write("b.csv", "id,n\n1,x\n")
        .write("c.csv", "id,n\n2,y\n");
    sandbox.pipeline(json!({"stages": stages})).subcommand(&["validate", "p.json", "--connect"]).succeeds();
    sandbox.run(&[]).succeeds();
    sandbox.subcommand(&["verify", "p.json"]).succeeds();
    db.execute("UPDATE t SET n = 'z' WHERE id = '2'");
    assert!(sandbox.subcommand(&["verify", "p.json"]).fails(&["1 different"]).stdout.contains("id=2"));
    sandbox
        .write("a.csv", "key\n1\n")
        .subcommand(&["validate", "p.json", "--connect"])
        .fails(&["stage `join`", "no field `id`"]);
}

#[test]
fn a_field_is_found_under_its_side_whether_or_not_it_clashed() {
    for right in ["{\"id\":1,\"n\":\"b\"}\n", "{\"id\":1}\n", ""] {
        let sandbox = Sandbox::new();
        let stages = json!([
            file("a", "a.jsonl"),
            file("b", "b.jsonl"),
            {"type": "join", "input": ["a", "b"], "on": {"id": "id"}, "kind": "left"},
            {"type": "sort", "by": "id"},
            {"type": "field_mapper", "fields": {"n": "a.n"}},
            to("out.csv"),
        ]);
        sandbox.write("a.jsonl", "{\"id\":1,\"n\":\"a\"}\n").write("b.jsonl", right);
        sandbox.pipeline(json!({"stages": stages})).run(&TINY).succeeds();
        assert_eq!(sandbox.read("out.csv"), "n\na\n", "{right}");
    }
}

#[test]
fn a_policy_is_not_applied_to_a_field_that_two_entries_share() {
    let sandbox = Sandbox::new();
    let policy = json!({"columns": {"a.name": {"method": "fixed"}, "b.name": {"method": "keep_last", "count": 9}, "a.id": "safe", "b.id": "safe"}});
    sandbox
        .write("policy.json", policy.to_string())
        .write("a.csv", numbered_csv(1..99))
        .write("b.csv", numbered_csv(1..99));
    let sort = json!({"type": "sort", "input": ["b", "a"], "by": "name"});
    let stages =
        json!([file("a", "a.csv"), file("b", "b.csv"), sort, {"type": "policy_masker"}, to("out.csv")]);
    sandbox.pipeline(json!({"policy": "policy.json", "stages": stages}));
    for flags in [&TINY[..], &["--restart"]] {
        sandbox.run(flags).fails(&["no one entry of the policy covers `name`"]);
    }
}
