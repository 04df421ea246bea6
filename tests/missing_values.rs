//! Reading a field that the records lack: where that stops the run, and how a pipeline allows it.

use crate::harness::{database::Database, *};

/// A pipeline that passes the files in `in/` through the stages, and sets bad records aside.
fn reading(files: &[(&str, &str)], stages: Json) -> Sandbox {
    let sandbox = Sandbox::new();
    files.iter().for_each(|(name, text)| _ = sandbox.write(&format!("in/{name}"), text));
    let mut all = vec![json!({"type": "file_origin", "path": "in/*", "expect": {"columns": "*?"}})];
    all.extend(stages.as_array().cloned().unwrap());
    all.push(json!({"type": "file_destination", "path": "out/all.jsonl"}));
    sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": all}));
    sandbox
}

const RENAMED: [(&str, &str); 1] = [("a.csv", "id,unit_price\n1,10.50\n")];
const STOP: [&str; 3] = ["have no field `price`", "did you mean `unit_price`?", "read it as"];

#[test]
fn a_missing_column_stops_the_run_wherever_it_is_read() {
    let (value, condition) = ("${record:value('/price') * 2}", "${record:value('/price') > 1}");
    let script = |source: &str| json!({"type": "script", "source": source});
    for stage in [
        json!({"type": "expression_evaluator", "set": {"total": value}}),
        json!({"type": "expression_evaluator", "set": {"total": "${record:value('/price')}"}}),
        json!({"type": "expression_evaluator", "set": {"total": "${coalesce(record:value('/price/net'), 0)}"}}),
        json!({"type": "expression_evaluator", "set": {"*": value}}),
        json!({"type": "expression_evaluator", "attributes": {"total": value}}),
        json!({"type": "filter", "when": condition}),
        json!({"type": "filter", "when": "${str:startsWith(record:value('/price'), '1')}"}),
        json!({"type": "filter", "when": true, "preconditions": condition}),
        json!({"type": "field_replacer", "rules": [{"fields": "id", "value": value}]}),
        json!({"type": "field_replacer", "rules": [{"fields": "id", "value": 1, "when": condition}]}),
        json!({"type": "field_remover", "fields": "id", "when": condition}),
        json!({"type": "sort", "by": "id", "preconditions": condition}),
        json!({"type": "script", "source": "drop();", "when": condition}),
        script("record.total = record.price * 2;"),
        script("record.price = record.price?.strip();"),
        script("if record.price == () { record.price = 0; }"),
        script("record.price += 1;"),
        script(r#"for name in ["price"] { record.total = record[name]; }"#),
        script("record.total = () ?? record.price;"),
        script("try { record.total = record.price.len(); } catch { }"),
    ] {
        let sandbox = reading(&RENAMED, json!([stage]));
        let run = sandbox.run(&[]);
        assert_eq!(run.status, Some(1), "{stage}: {}", run.stderr);
        run.says(&STOP);
        assert!(sandbox.records("out").is_empty() && sandbox.records("bad").is_empty(), "{stage}");
    }
    let origin = json!({"type": "file_origin", "path": "in/*", "preconditions": condition});
    let selector = json!({"type": "stream_selector", "lanes": {"dear": condition}});
    let sandbox = reading(&RENAMED, json!([]));
    for stages in [
        json!([origin, {"type": "trash"}]),
        json!([{"type": "file_origin", "path": "in/*"}, selector, {"type": "trash", "input": ["stream_selector.dear", "stream_selector.default"]}]),
    ] {
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages})).run(&[]).fails(&STOP);
        sandbox.subcommand(&["preview", "p.json"]).fails(&STOP);
    }
}

#[test]
fn a_missing_column_stops_a_load_or_a_lookup() {
    let database = Database::sqlite();
    database.execute("create table t (id integer primary key, unit_price text)");
    let rules = json!([{"when": "${record:value('/price') == 0}", "action": "skip"}]);
    for settings in [
        json!({"table": "t${record:value('/price')}"}),
        json!({"table": "t", "strategy": "changes", "operation": "${record:value('/price')}"}),
        json!({"table": "t", "strategy": "data_driven", "rules": rules, "otherwise": "upsert"}),
    ] {
        database.prepare_csv_load(RENAMED[0].1, settings).run(&[]).fails(&STOP);
        assert_eq!(database.count("t"), 0);
    }
    let query = "select id as found from t where unit_price = '${record:value('/price')}'";
    let lookup = json!({"type": "lookup", "connection": database.connection(), "query": query});
    reading(&RENAMED, json!([lookup])).run(&[]).fails(&STOP);

    let guarded = json!([{"when": "${!record:exists('/price')}", "action": "insert"}, rules[0]]);
    let settings = json!({"table": "t", "strategy": "data_driven", "rules": guarded, "otherwise": "skip"});
    database.prepare_csv_load(RENAMED[0].1, settings).run(&[]).succeeds();
    assert_eq!(database.count("t"), 1);
}

#[test]
fn a_computed_name_is_not_quoted() {
    for stage in [
        json!({"type": "filter", "when": "${record:value(str:concat('/', record:value('/key'))) > 1}"}),
        json!({"type": "script", "source": "record.x = record[record.key];"}),
    ] {
        let run = reading(&[("a.csv", "key\nhunter2\n")], json!([stage])).run(&[]);
        assert!(!run.fails(&["a name that was computed"]).stderr.contains("hunter2"));
    }
}

#[test]
fn an_optional_read_serves_files_with_and_without_the_column() {
    let files = [("a.csv", "id,fee\n1,5\n"), ("b.csv", "id\n2\n")];
    let set = |value: &str| json!({"type": "expression_evaluator", "set": {"x": format!("${{{value}}}")}});
    let script = |source: &str| json!({"type": "script", "source": source});
    let has_fee = "${record:exists('/fee')}";
    for stages in [
        json!([set("record:value('/fee?')")]),
        json!([set("record:valueOrDefault('/fee', null)")]),
        json!([set("record:exists('/fee') ? record:value('/fee') : null")]),
        json!([set("record:exists('/fee') && record:value('/fee') > 1 ? '5' : null")]),
        json!([set("record:attribute('filename') == 'a.csv' ? record:value('/fee') : null")]),
        json!([set("null"), {"type": "field_replacer", "rules": [{"fields": "x", "when": has_fee, "value": "${record:value('/fee')}"}]}]),
        json!([script("record.x = record.fee ?? ();")]),
        json!([script(r#"let name = "fee"; record.x = record[name] ?? ();"#)]),
        json!([script(r#"record.x = record["fee"]?.strip() ?? record.other?.strip() ?? ();"#)]),
        json!([script(r#"record.x = record["fee?"]?.strip();"#)]),
        json!([script(r#"if "fee" in record { record.x = record.fee; }"#)]),
        json!([script(r#"if record.id == "1" { record.own = "5"; } record.x = record.own;"#)]),
        json!([{"type": "script", "when": has_fee, "source": "record.own = record.fee;"}, set("record:value('/own')")]),
        json!([{"type": "field_mapper", "fields": {"id": "id", "x": "fee?"}}]),
        json!([{"type": "field_mapper", "fields": {"id": "id", "fee?": {"to": "string"}}}, set("record:value('/fee')")]),
        json!([{"type": "field_renamer", "fields": {"fee?": "x"}}]),
        json!([{"type": "field_splitter", "field": "fee?", "separator": "-", "into": ["x", "y"], "allow_fewer": true}]),
    ] {
        let sandbox = reading(&files, stages.clone());
        let run = sandbox.run(&[]);
        assert!(run.status == Some(0) && !run.stderr.contains("WARN"), "{stages}: {}", run.stderr);
        let records = sandbox.records("out");
        assert_eq!(Json::from_iter(records.iter().map(|it| it["x"].clone())), json!(["5", null]), "{stages}");
        assert!(!sandbox.read("out/all.jsonl").contains('?'), "{stages}");
    }
}

#[test]
fn every_setting_that_reads_a_field_takes_a_question_mark() {
    let stages = |field: &str| {
        [
            json!({"type": "json_parser", "field": field}),
            json!({"type": "field_pivoter", "field": field, "into": "item", "keep_empty": true}),
            json!({"type": "field_renamer", "fields": {field: "x"}}),
            json!({"type": "field_mapper", "fields": {"x": field}}),
            json!({"type": "validator", "rules": [{"fields": field, "not_null": true}]}),
            json!({"type": "sort", "by": field}),
            json!({"type": "aggregate", "by": field, "fields": {"n": {"function": "count"}}}),
            json!({"type": "lookup", "file": "in/a.csv", "match": {"id": field}, "fetch": {"x": "unit_price"}}),
        ]
    };
    for (strict, optional) in stages("gone").into_iter().zip(stages("gone?")) {
        reading(&RENAMED, json!([strict])).run(&[]).fails(&["no field `gone`"]);
        let sandbox = reading(&RENAMED, json!([optional]));
        sandbox.run(&[]).succeeds();
        assert_eq!(sandbox.records("out").len(), 1, "{optional}");
    }
}

#[test]
fn a_column_whose_name_ends_in_a_question_mark_is_found() {
    let stages = json!([
        {"type": "json_parser", "field": "Married?"},
        {"type": "expression_evaluator", "set": {"a": "${record:value('/Married?/sure?')}", "Adult?": true}},
        {"type": "script", "source": r#"record["b?"] = record["Married?"]["sure?"];"#},
        {"type": "field_remover", "keep": ["Married?", "a", "Adult?", "b?"]},
        {"type": "field_renamer", "fields": {"Adult?": "adult"}},
    ]);
    assert_eq!(
        transform("Married?\n\"{\"\"sure?\"\": 1}\"\n", stages).records,
        json!([{"Married?": {"sure?": 1}, "a": 1, "adult": true, "b?": 1}])
    );
}

#[test]
fn a_field_that_one_branch_sets_is_absent_from_the_other_however_records_are_batched() {
    let stages = |read: &str| {
        json!([
            {"name": "route", "type": "stream_selector", "lanes": {"refund": "${record:value('/id') == 2}"}},
            {"name": "fee", "type": "expression_evaluator", "input": "route.refund", "set": {"fee": 5}},
            {"type": "field_renamer", "input": ["fee", "route.default"], "fields": {"fee": "cost"}},
            {"type": "expression_evaluator", "set": {"x": format!("${{record:value('/{read}')}}")}},
            {"type": "script", "source": "record.y = record.cost;"},
            {"type": "field_mapper", "fields": {"x": "x", "y": "y", "z": "cost"}},
        ])
    };
    let none = json!({"x": null, "y": null});
    assert_eq!(
        transform("id\n1\n2\n3\n", stages("cost")).records,
        json!([none, {"x": 5, "y": 5, "z": 5}, none])
    );
    assert_eq!(transform("id\n1\n", stages("cost")).records, json!([none]));
    reading(&[("a.csv", "id\n1\n")], stages("cots")).run(&[]).fails(&["no field `cots`"]);
}

#[test]
fn among_several_tables_only_a_column_that_none_has_is_a_mistake() {
    let database = Database::sqlite();
    database.execute("create table a (id integer, price integer)").execute("insert into a values (1, 5)");
    database.execute("create table b (id integer)").execute("insert into b values (2)");
    let sandbox = Sandbox::new();
    let run = |field: &str| {
        let stages = json!([
            {"type": "sql_origin", "connection": database.connection(), "tables": "*"},
            {"type": "field_renamer", "fields": {"price": "cost"}},
            {"type": "expression_evaluator", "set": {"total": format!("${{record:value('/{field}') * 2}}")}},
            {"type": "filter", "when": "${record:value('/total') != 0}"},
            {"type": "script", "source": "if record.cost == 0 { drop(); }"},
            {"type": "file_destination", "path": "out/all.jsonl"},
        ]);
        sandbox.pipeline(json!({"stages": stages})).run(&[])
    };
    run("cots").fails(&["no field `cots`"]);
    run("cost").succeeds();
    assert_eq!(sandbox.records("out"), [json!({"id": 1, "cost": 5, "total": 10}), json!({"id": 2})]);
}

#[test]
fn in_json_a_missing_field_is_null_with_one_warning() {
    let stages = json!([
        {"type": "expression_evaluator", "set": {"a": "${record:value('/nmae')}", "b": "${record:value('/nmae')}", "c": "${record:value('/other?')}"}},
        {"type": "script", "source": "record.d = record.naem;"},
    ]);
    let run = reading(&[("a.jsonl", "{\"name\": 1}\n{\"name\": 2}\n")], stages).run(&["--batch-rows", "1"]);
    let run = run
        .succeeds()
        .says(&["no field `nmae`, so it reads as null; did you mean `name`", "no field `naem`"]);
    assert_eq!(run.stderr.matches("WARN").count(), 2);
}
