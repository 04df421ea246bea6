//! Processors, and the graph that joins them.

use crate::harness::*;

#[test]
fn expressions_run_in_order_and_a_failure_costs_one_record() {
    let set = json!({"total": "${record:value('/qty') * 2}", "big": "${record:value('/total') > 20}", "from": "${record:attribute('filename')}", "n": exact("1.50")});
    let result = transform("qty\n12\n2.5\nmany\n", json!([{"type": "expression_evaluator", "set": set}]));
    let expected = r#"[{"qty": "12", "total": 24, "big": true, "from": "in.csv", "n": 1.50}, {"qty": "2.5", "total": 5.0, "big": false, "from": "in.csv", "n": 1.50}]"#;
    assert_eq!(result.records, exact(expected));
    assert_eq!(
        (&result.rejects[0]["field"], &result.rejects[0]["record"]),
        (&json!("total"), &json!({"qty": "many"}))
    );
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    let set = json!({"r": "${record:value('/n') != 0 && 10 % record:value('/n') == 0 ? 'divides' : 'no'}"});
    let result = transform(
        "n\n5\n0\n3\n",
        json!([{"type": "expression_evaluator", "set": set}, {"type": "field_mapper", "fields": {"r": "r"}}]),
    );
    assert_eq!(result.records, json!([{"r": "divides"}, {"r": "no"}, {"r": "no"}]));
}

#[test]
fn conversions_are_exact_or_reject_the_record() {
    let fields =
        json!({"day": {"to": "date", "format": "yyyy-MM-dd"}, "n": "integer", "price": "decimal(6,2)"});
    let input = "day,n,price\n2024-02-29,7,1.5\n2023-02-30,7,1\n2024-01-01,12abc,1\n2024-01-01,3000000000,1\n2024-01-01,7,1.005\n,\"\",-0.05\n";
    let result = transform(input, json!([{"type": "type_converter", "fields": fields}]));
    assert_eq!(
        result.records,
        exact(r#"[{"day": "2024-02-29", "n": 7, "price": 1.50}, {"day": null, "n": null, "price": -0.05}]"#)
    );
    assert_eq!(
        result.rejects.iter().map(|reject| &reject["field"]).collect::<Vec<_>>(),
        ["day", "n", "n", "price"]
    );
}

#[test]
fn the_mapper_keeps_just_its_fields_in_its_order() {
    let sandbox = Sandbox::new();
    let run = |fields: Json| {
        let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "field_mapper", "fields": fields}, {"type": "file_destination", "path": "out.csv"}]);
        sandbox
            .write("in.csv", "First Name,id,extra\nAda,007,x\n")
            .pipeline(json!({"stages": stages}))
            .run(&[])
    };
    run(json!({"number": {"from": "/id", "to": "long"}, "name": "first name", "code": "id"})).succeeds();
    assert_eq!(sandbox.read("out.csv"), "number,name,code\n7,Ada,007\n");
    run(json!({"x": "exrta"})).fails(&["no field `exrta`; did you mean `extra`"]);
}

#[test]
fn each_mask_method_hides_what_it_should() {
    let mask = |rule: Json, values: &str| {
        let mut rule = rule;
        rule["fields"] = json!(["v"]);
        let input: String = values.split('/').map(|value| format!("1,{value}\n")).collect();
        let records =
            transform(format!("id,v\n{input}"), json!([{"type": "field_masker", "rules": [rule]}])).records;
        records
            .as_array()
            .unwrap()
            .iter()
            .map(|record| record["v"].as_str().unwrap_or("null").to_owned())
            .collect::<Vec<_>>()
            .join("/")
    };
    assert_eq!(mask(json!({"method": "fixed"}), "a/\"\"/"), "xxxxxxxxxx/xxxxxxxxxx/null");
    assert_eq!(mask(json!({"method": "variable", "symbol": "*"}), "Zoë/"), "***/null");
    assert_eq!(mask(json!({"method": "custom", "pattern": "###xx"}), "90210-1234/9021"), "902xx/902x");
    assert_eq!(
        mask(
            json!({"method": "regex", "regex": "(\\d{3})-(\\d{4})", "groups": [2]}),
            "555-0147/tel 555-0147"
        ),
        "xxxx0147/xxxxxxxxxxxx"
    );
    assert_eq!(
        mask(json!({"method": "keep_last", "count": 4}), "4000-1111 22-33/GB29é1234/1234"),
        "xxxx-xxxx 22-33/xxxxx1234/xxxx"
    );
    assert_eq!(mask(json!({"method": "null"}), "secret"), "null");
}

#[test]
fn branches_meet_again_in_the_order_of_the_input() {
    let lanes =
        json!({"even": "${record:value('/id') % 2 == 0}", "triple": "${record:value('/id') % 3 == 0}"});
    let tag = |lane: &str| json!({"name": lane, "type": "expression_evaluator", "input": format!("route.{lane}"), "set": {lane: true}});
    let result = transform(
        "id\n1\n2\nx\n3\n6\n7\n",
        json!([
            {"name": "route", "type": "stream_selector", "lanes": lanes},
            tag("even"),
            tag("triple"),
            {"type": "expression_evaluator", "input": ["even", "triple", "route.default"], "set": {}},
        ]),
    );
    let expected = json!([{"id": "1"}, {"id": "2", "even": true}, {"id": "3", "triple": true}, {"id": "6", "even": true}, {"id": "6", "triple": true}, {"id": "7"}]);
    assert_eq!((result.records, &result.rejects[0]["line"]), (expected, &json!(4)));
}

#[test]
fn a_long_diamond_neither_deadlocks_nor_reorders() {
    let slow = |name: &str, input: &str| json!({"name": name, "type": "script", "input": input, "source": "record.via = \"long\";"});
    let stages = json!([slow("a", "file_origin"), slow("b", "a"), slow("c", "b"), {"type": "field_mapper", "input": ["file_origin", "c"], "fields": {"id": "id"}}]);
    let expected: Vec<Json> =
        (1..=100).flat_map(|id| [id, id]).map(|id| json!({"id": id.to_string()})).collect();
    assert_eq!(transform(numbered_csv(1..=100), stages).records, Json::from(expected));
}

#[test]
fn a_failure_among_workers_inside_a_diamond_ends_the_run() {
    let stages = json!([
        {"type": "file_origin", "path": "in.csv"},
        {"name": "fix", "type": "script", "source": "if record.id == \"40\" { throw \"no\" }", "workers": 2},
        {"type": "trash", "input": ["file_origin", "fix"]},
    ]);
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", numbered_csv(1..=2000)).pipeline(json!({"stages": stages}));
    for commit_rows in ["5", "1000"] {
        // The run is in the background so that a deadlock fails the test instead of hanging it.
        let mut run = sandbox.spawn_run(&["--batch-rows", "5", "--commit-rows", commit_rows]);
        run.wait_for("in.csv, line 41: no");
        wait_until("the run ends", || run.child.try_wait().unwrap().is_some());
        assert_eq!(run.exit_status(), Some(1), "{}", run.log());
    }
}
