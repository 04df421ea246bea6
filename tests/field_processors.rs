//! The processors that reshape records, on flat and nested ones.

use crate::harness::*;

#[track_caller]
fn through(records: Json, stages: Json) -> Transformed {
    let lines: String = records.as_array().unwrap().iter().map(|record| format!("{record}\n")).collect();
    transform_with(lines, json!({"path": "in.jsonl"}), stages)
}

#[test]
fn filter_keeps_what_meets_its_condition() {
    let result = transform("n\n1\n5\nx\n", json!([{"type": "filter", "when": "${record:value('/n') > 2}"}]));
    assert_eq!((result.records, result.rejects.len()), (json!([{"n": "5"}]), 1));
}

#[test]
fn the_remover_takes_wildcards_nested_paths_and_conditions() {
    let records = json!([{"id": 1, "tmp_a": 1, "note": "", "items": [{"k": 1, "cost": 2}, null, null]}, {"id": 2, "TMP_b": 1, "note": "x"}]);
    let remove = |settings: Json| {
        let mut stage = settings;
        stage["type"] = "field_remover".into();
        through(records.clone(), json!([stage])).records
    };
    assert_eq!(
        remove(json!({"fields": ["tmp_*", "note", "/items[*]/cost"]})),
        json!([{"id": 1, "items": [{"k": 1}, null, null]}, {"id": 2}])
    );
    assert_eq!(remove(json!({"keep": ["id"]})), json!([{"id": 1}, {"id": 2}]));
    assert_eq!(
        remove(json!({"fields": ["*", "/items[*]"], "when": "${empty f:value()}"}))[0],
        json!({"id": 1, "tmp_a": 1, "items": [{"k": 1, "cost": 2}]})
    );
}

#[test]
fn fields_are_renamed_by_name_regex_or_rule() {
    let input = "a,b,src_id,First Name\n1,2,3,4\n";
    let renamed = |stage: Json| transform(input, json!([stage])).records[0].to_string();
    assert_eq!(
        renamed(
            json!({"type": "field_renamer", "fields": {"a": "b", "b": "a"}, "regex": {"src_(.*)": "$1"}})
        ),
        r#"{"b":"1","a":"2","id":"3","First Name":"4"}"#
    );
    assert_eq!(
        renamed(json!({"type": "field_mapper", "fields": {"key": "src_id"}, "rename": "snake_case"})),
        r#"{"key":"3","a":"1","b":"2","first_name":"4"}"#
    );
    assert_eq!(
        renamed(json!({"type": "field_mapper", "rename": "${str:toUpper(f:name())}_"})),
        r#"{"A_":"1","B_":"2","SRC_ID_":"3","FIRST NAME_":"4"}"#
    );

    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "field_renamer", "fields": {"a": "b"}}, {"type": "trash"}]);
    Sandbox::new()
        .write("in.csv", input)
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .fails(&["two fields would be named `b`"]);
}

#[test]
fn one_expression_applies_to_many_fields() {
    let records = json!([{"a": " x ", "b": "N/A", "items": [{"n": "2"}, {"n": "3"}]}, {"a": "N/A"}]);
    let result = through(
        records,
        json!([
            {"type": "field_replacer", "rules": [{"fields": ["a", "b"], "value": null, "when": "${f:value() == 'N/A'}"}]},
            {"type": "type_converter", "fields": {"/items[*]/n": "long"}},
            {"type": "expression_evaluator", "set": {"a*": "${empty f:value() ? null : str:trim(f:value())}", "/items[*]/n": "${f:path()}=${f:value() * 2}"}, "attributes": {"kind": "${1 + 1}"}},
            {"name": "show", "type": "expression_evaluator", "set": {"kind": "${record:attribute('kind')}"}},
        ]),
    );
    assert_eq!(
        result.records,
        json!([{"a": "x", "b": null, "items": [{"n": "/items[0]/n=4"}, {"n": "/items[1]/n=6"}], "kind": "2"}, {"a": null, "kind": "2"}])
    );
}

#[test]
fn the_hasher_hashes_in_place_or_several_fields_unambiguously() {
    let stages = json!([{"name": "all", "type": "field_hasher", "fields": ["a", "b"], "into": "h"}, {"type": "field_hasher", "fields": "c", "algorithm": "md5"}]);
    let records = transform("a,b,c\n5,61,abc\n56,1,\n", stages).records;
    assert_eq!(
        (&records[0]["c"], &records[1]["c"]),
        (&json!("900150983cd24fb0d6963f7d28e17f72"), &Json::Null)
    );
    // The SHA-256 of `1:52:61`.
    assert_eq!(
        (&records[0]["h"], records[0]["h"] == records[1]["h"]),
        (&json!("ac238ee5bd0e809f44e0a75f515675e6a3e2a3d71b1a6a7d8891629ce668b2d4"), false)
    );
}

#[test]
fn the_splitter_leaves_the_rest_in_its_last_field() {
    let result = transform(
        "id,v\n1,a.b.c\n2,a\n3,\n",
        json!([{"type": "field_splitter", "field": "v", "separator": ".", "into": ["x", "y"]}]),
    );
    assert_eq!(
        (result.records, &result.rejects[0]["line"]),
        (json!([{"id": "1", "x": "a", "y": "b.c"}, {"id": "3", "x": null, "y": null}]), &json!(3))
    );
}

#[test]
fn json_in_a_field_is_parsed_pivoted_and_flattened() {
    let result = transform(
        "id;doc\n1;[{\"sku\": \"a\", \"size\": {\"w\": 1.50}}, {\"sku\": \"b\"}]\n2;[]\n3;{oops\n4;7\n",
        json!([
            {"type": "json_parser", "field": "doc"},
            {"type": "field_pivoter", "field": "doc", "into": "item", "key_into": "place"},
            {"type": "field_flattener", "separator": "_"},
            {"type": "field_mapper", "fields": {"id": "id", "place": "place", "sku": "item_sku", "w": "item_size_w"}},
        ]),
    );
    assert_eq!(
        result.records,
        exact(r#"[{"id": "1", "place": 0, "sku": "a", "w": 1.50}, {"id": "1", "place": 1, "sku": "b"}]"#)
    );
    assert_eq!(result.rejects.iter().map(|reject| &reject["code"]).collect::<Vec<_>>(), ["json", "pivot"]);
    assert_eq!(
        through(json!([{"a": {"b": 1}, "a.b": 2}]), json!([{"type": "field_flattener"}])).rejects[0]["code"],
        "name_clash"
    );
}

#[test]
fn the_validator_names_the_field_and_the_rule() {
    let rules = json!([
        {"fields": "id", "not_null": true},
        {"fields": "n", "min": 1, "max": 9.5},
        {"fields": "day", "min": "2024-01-01"},
        {"fields": "code", "regex": "[A-Z]{2}", "one_of": ["EU", "US"]},
    ]);
    let records = json!([{"id": 1, "n": "9.5", "day": "31 Jan 2024", "code": "EU"}, {"n": 2}, {"id": 3, "n": 10}, {"id": 4, "day": "2023-12-31"}, {"id": 5, "code": "eu"}, {"id": 6, "code": "UK"}, {"id": 7, "n": null}]);
    let result = through(records, json!([{"type": "validator", "rules": rules}]));
    assert_eq!(
        result.causes(),
        [
            "2: is null or missing",
            "3: beyond `max` (9.5)",
            "4: beyond `min` (2024-01-01)",
            "5: does not match `regex`",
            "6: is not in `one_of`"
        ]
    );
}

#[test]
fn any_stage_takes_required_fields_and_preconditions() {
    let gate = json!({"type": "expression_evaluator", "required_fields": ["/a/b"], "preconditions": ["${record:value('/n') > 0}"]});
    let input =
        "{\"a\":{\"b\":null},\"n\":1}\n{\"a\":{},\"n\":1}\n{\"a\":{\"b\":1},\"n\":0}\n{\"a\":{\"b\":1}}\n";
    let result = transform_with(input, json!({"path": "in.jsonl", "required_fields": "n"}), json!([gate]));
    assert_eq!(result.records, json!([{"a": {"b": null}, "n": 1}]));
    assert_eq!(
        result.rejects.iter().map(|reject| &reject["code"]).collect::<Vec<_>>(),
        ["required_field", "precondition", "required_field"]
    );
}

#[test]
fn the_deduplicator_forgets_its_oldest_record_first() {
    let ids = |size: u64| {
        let stage = json!({"type": "deduplicator", "fields": ["k"], "size": size, "workers": 1});
        let records = transform("id,k\n1,a\n2,b\n3,a\n4,c\n5,a\n6,\n7,\"\"\n8,\n", json!([stage])).records;
        records.as_array().unwrap().iter().map(|record| record["id"].as_str().unwrap()).collect::<String>()
    };
    assert_eq!([ids(100), ids(2)], ["12467", "124567"]);
}

#[test]
fn a_stages_memory_survives_interruptions_and_incremental_runs_but_not_full_ones() {
    let sandbox = Sandbox::new();
    let stages = json!([
        {"type": "file_origin", "path": "in/", "incremental": true},
        {"type": "deduplicator", "size": 5000},
        {"type": "script", "source": "state.count = (state.count ?? 0) + 1; record.number = state.count;"},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]);
    sandbox.write("in/1.csv", numbered_csv((1..=3000).chain(1..=9000))).pipeline(json!({"stages": stages}));
    crate::commits::interrupt(&sandbox, "KILL");
    sandbox.run(&["--commit-rows", "3000"]).succeeds();
    sandbox.write("in/2.csv", numbered_csv([4001, 9000, 9001, 4000])).run(&[]).succeeds();
    let records = sandbox.records("out");
    assert!(
        records
            .iter()
            .map(|record| record["id"].as_str().unwrap().parse::<usize>().unwrap())
            .eq((1..=9001).chain([4000]))
    );
    assert!(records.iter().map(|record| record["number"].as_u64().unwrap()).eq(1..=9002));
    assert_eq!(sandbox.run(&["--full", "--append"]).succeeds().report["delivered"], 9002);
}

#[test]
fn a_lookup_reads_a_file() {
    let shelf = Sandbox::new();
    shelf
        .write("prices.csv", "Code;price\n7;1,5\n8;2\n8;3\n")
        .write("tiers.jsonl", "{\"id\": 7, \"tier\": {\"level\": 1}}\n");
    let result = transform(
        "id\n7\n8\n9\n",
        json!([
            {"type": "lookup", "file": {"path": shelf.path("prices.csv"), "delimiter": ";"}, "match": {"code": "id"}, "fetch": {"cost": "price"}, "found": "priced"},
            {"name": "tier", "type": "lookup", "file": shelf.path("tiers.jsonl"), "match": {"id": "id"}},
        ]),
    );
    assert_eq!(
        result.records,
        json!([{"id": "7", "cost": "1,5", "priced": true, "tier": {"level": 1}}, {"id": "9", "priced": false}])
    );
    assert_eq!(result.rejects[0]["code"], "many_matches");
}

#[test]
fn keys_that_differ_by_case_are_one_field_in_any_batch() {
    let mask = json!({"fields": ["ssn"], "method": "null", "when": "${record:value('/c') == 'US'}", "otherwise": "keep"});
    let records = json!([{"ssn": "1", "c": "US", "pw": 1}, {"SSN": "2", "C": "US", "PW": 1}, {"c": "EU"}]);
    let stages = json!([{"type": "field_masker", "rules": [mask], "workers": 1}, {"type": "field_remover", "fields": ["pw"]}]);
    assert_eq!(
        through(records, stages).records,
        json!([{"ssn": null, "c": "US"}, {"SSN": null, "C": "US"}, {"c": "EU"}])
    );

    let stages = json!([{"type": "field_flattener"}, {"type": "field_mapper", "fields": {"x": "a.x"}}]);
    assert_eq!(
        through(json!([{"a": {"x": 1}}, {"a": {"X": 2}}]), stages).records,
        json!([{"x": 1}, {"x": 2}])
    );
}

#[test]
fn a_record_that_lacks_the_source_keeps_the_target() {
    let records = json!([{"from": "1 2"}, {"to": "kept"}]);
    let last =
        |stage: Json| through(records.clone(), json!([stage])).records.as_array().unwrap().last().cloned();
    for stage in [
        json!({"type": "field_splitter", "field": "from", "separator": " ", "into": ["to", "rest"]}),
        json!({"type": "json_parser", "field": "from", "into": "to"}),
        json!({"type": "field_renamer", "fields": {"from": "to"}}),
    ] {
        assert_eq!(last(stage), Some(json!({"to": "kept"})));
    }
}
