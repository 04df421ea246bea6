//! Each converted processor does to records what Data Collector's does.

use super::exports::*;
use crate::harness::*;

/// Imports and runs the stage, and checks the records that pass it, with their fields in order, and the lines of the others.
#[track_caller]
fn check(processor: Json, input: Json, expected: Json, rejected_lines: &[u64]) {
    let lines: String = input.as_array().unwrap().iter().map(|record| format!("{record}\n")).collect();
    let sandbox = Sandbox::new();
    let report =
        sandbox.import(&export(json!({}), vec![raw_json(&lines), processor, local_fs("out")])).stderr;
    assert!(report.contains("It is valid") && !report.contains("not carried over"), "{report}");
    sandbox.run(&[]).succeeds();
    assert_eq!(
        Json::from(sandbox.records("out")).to_string(),
        expected.to_string(),
        "{}",
        sandbox.read("p.json")
    );
    let lines = sandbox.records("bad").into_iter().map(|bad| bad["line"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(lines), rejected_lines);
}

fn processor(class: &str, settings: Json) -> Json {
    stage(&format!("processor_any_{class}DProcessor"), "It", settings)
}

#[test]
fn the_evaluator_sets_a_field_twice_and_can_replace_the_record() {
    let set = |field, expression| json!({"fieldToSet": field, "expression": expression});
    let rows = [
        set("/", "${record:value('/')}"),
        set("/row/n", "${record:value('/row/n') + 1}"),
        set("/row/n", "${record:value('/row/n') * 10}"),
        set("/", "${record:value('/row')}"),
        set("/'a/b'", "'quoted'"),
    ];
    let evaluator = processor("Expression", json!({"expressionProcessorConfigs": rows}));
    check(evaluator, json!([{"row": {"n": 1}, "other": 2}]), json!([{"n": 20, "a/b": "'quoted'"}]), &[]);
}

#[test]
fn the_converter_reformats_rounds_and_reads_by_locale() {
    let rules = json!([
        {"fields": ["/day"], "targetType": "DATE", "dateFormat": "OTHER", "otherDateFormat": "dd/MM/yyyy"},
        {"fields": ["/day"], "targetType": "STRING", "dateFormat": "DD_MM_YYYY"},
        {"fields": ["/sum", "/missing"], "targetType": "DECIMAL", "dataLocale": "de,DE", "scale": 1, "decimalScaleRoundingStrategy": "ROUND_HALF_UP"},
        {"fields": ["/at", "/millis"], "targetType": "DATETIME", "dateFormat": "YYYY_MM_DD_HH_MM_SS_SSS_Z"},
    ]);
    check(
        processor("FieldTypeConverter", json!({"fieldTypeConverterConfigs": rules})),
        json!([{"day": "03/04/2024", "sum": "1.234,56", "at": "2024-01-31 10:00:00.250 +0100", "millis": 86_400_000}, {"day": "x"}]),
        json!([{"day": "03-Apr-2024", "sum": 1234.6, "at": "2024-01-31 09:00:00.250", "millis": "1970-01-02 00:00:00"}]),
        &[2],
    );
    let by_type = json!({"convertBy": "BY_TYPE", "wholeTypeConverterConfigs": [{"sourceType": "LONG", "targetType": "STRING"}]});
    check(
        processor("FieldTypeConverter", by_type),
        json!([{"a": [1], "b": true}]),
        json!([{"a": ["1"], "b": true}]),
        &[],
    );
}

#[test]
fn a_date_or_a_time_takes_a_datetime_and_keeps_what_its_pattern_reads() {
    let rules = json!([
        {"fields": ["/whole"], "targetType": "DATE", "dateFormat": "YYYY_MM_DD_HH_MM_SS"},
        {"fields": ["/day", "/hour"], "targetType": "DATETIME", "dateFormat": "YYYY_MM_DD_HH_MM_SS"},
        {"fields": ["/day"], "targetType": "DATE", "dateFormat": "YYYY_MM_DD"},
        {"fields": ["/hour"], "targetType": "TIME", "dateFormat": "YYYY_MM_DD"},
        {"fields": ["/clock"], "targetType": "TIME", "dateFormat": "OTHER", "otherDateFormat": "HH'd'mm"},
    ]);
    let at = "2024-01-31 10:20:30";
    check(
        processor("FieldTypeConverter", json!({"fieldTypeConverterConfigs": rules})),
        json!([{"whole": at, "day": at, "hour": at, "clock": "09d05"}]),
        json!([{"whole": at, "day": "2024-01-31", "hour": "10:20:30", "clock": "09:05:00"}]),
        &[],
    );
}

#[test]
fn a_zone_that_only_java_abbreviates_gets_its_full_name() {
    let noon =
        "time:createDateFromStringTZ(str:concat(record:value('/day'), ' 12'), \"CST\", 'yyyy-MM-dd HH')";
    let set = json!({"/at": format!("${{str:concat({noon}, 'CST')}}")});
    // In July, Chicago is five hours behind.
    let expected = json!([{"day": "2024-07-01", "at": "2024-07-01 17:00:00CST"}]);
    check(expressions("It", set), json!([{"day": "2024-07-01"}]), expected, &[]);
}

#[test]
fn masks_and_hashes_are_the_same() {
    let masks = json!([
        {"fields": ["/a"], "maskType": "FIXED_LENGTH"},
        {"fields": ["/b"], "maskType": "VARIABLE_LENGTH", "regex": "(.*)", "groupsToShow": "1"},
        {"fields": ["/c"], "maskType": "CUSTOM", "mask": "##-"},
        {"fields": ["/d"], "maskType": "REGEX", "regex": "(.)(.)(.)", "groupsToShow": "1, 3"},
        {"fields": []},
    ]);
    let input = json!([{"a": "abc", "b": "abc", "c": "abc", "d": "abc"}]);
    let masked = json!([{"a": "xxxxxxxxxx", "b": "xxx", "c": "ab-", "d": "axc"}]);
    check(processor("FieldMask", json!({"fieldMaskConfigs": masks})), input, masked, &[]);

    let hashes = json!({
        "hasherConfig.inPlaceFieldHasherConfigs": [{"sourceFieldsToHash": ["/a"], "hashType": "MD5"}],
        "hasherConfig.targetFieldHasherConfigs": [{"sourceFieldsToHash": ["/b"], "hashType": "SHA1", "targetField": "/c"}],
        "hasherConfig.recordHasherConfig.hashType": "MD5",
    });
    let hashed = json!([{"a": "900150983cd24fb0d6963f7d28e17f72", "b": "abc", "c": "a9993e364706816aba3e25717850c26c9cd0d89d"}]);
    check(processor("FieldHasher", hashes), json!([{"a": "abc", "b": "abc"}, {"b": "x"}]), hashed, &[2]);
}

#[test]
fn the_remover_has_each_of_its_operations() {
    let input = json!([{"null": null, "empty": "", "zero": 0, "word": "n/a"}]);
    for (operation, fields, left) in [
        ("REMOVE", json!(["/zero", "/missing"]), json!({"null": null, "empty": "", "word": "n/a"})),
        ("REMOVE", json!(["/*[${f:type() == 'LONG'}]", "/word"]), json!({"null": null, "empty": ""})),
        ("KEEP", json!(["/zero", "/missing"]), json!({"zero": 0})),
        ("REMOVE_NULL", json!(["/*"]), json!({"empty": "", "zero": 0, "word": "n/a"})),
        ("REMOVE_EMPTY", json!(["/*"]), json!({"null": null, "zero": 0, "word": "n/a"})),
        ("REMOVE_NULL_EMPTY", json!(["/*"]), json!({"zero": 0, "word": "n/a"})),
        ("REMOVE_CONSTANT", json!(["/*"]), json!({"null": null, "empty": "", "zero": 0})),
    ] {
        let settings = json!({"filterOperation": operation, "fields": fields, "constant": "n/a"});
        check(processor("FieldFilter", settings), input.clone(), json!([left]), &[]);
    }
}

#[test]
fn the_renamer_takes_names_patterns_and_nested_fields() {
    let rules = [("/'first name'", "/first"), ("/old_(.*)", "/$1"), ("/inner/x", "/x")];
    let rules = Json::from_iter(
        rules.map(|(from, to)| json!({"fromFieldExpression": from, "toFieldExpression": to})),
    );
    let input = json!([{"first name": "a", "old_n": 1, "inner": {"x": 2}}, {"inner": {"x": 3}}]);
    let renamed = json!({"first": "a", "n": 1, "inner": {}, "x": 2});
    let renamer =
        |missing| json!({"renameMapping": rules, "errorHandler.nonExistingFromFieldHandling": missing});
    check(processor("FieldRenamer", renamer("TO_ERROR")), input.clone(), json!([renamed]), &[2]);
    check(
        processor("FieldRenamer", renamer("CONTINUE")),
        input,
        json!([renamed, {"inner": {}, "x": 3}]),
        &[],
    );
}

#[test]
fn the_replacers_and_the_mapper_change_values_and_names() {
    let rules = json!([{"fields": "/a", "setToNull": true}, {"fields": "/*[${f:type() == 'LONG'}]", "replacement": "${f:value() * 2}"}]);
    let input = json!([{"a": "x", "b": 2, "c": null}]);
    check(
        processor("FieldReplacer", json!({"conf.rules": rules})),
        input.clone(),
        json!([{"a": null, "b": 4, "c": null}]),
        &[],
    );
    let older =
        json!({"fieldsToNull": ["/a"], "fieldsToReplaceIfNull": [{"fields": ["/c"], "newValue": "none"}]});
    check(processor("FieldValueReplacer", older), input, json!([{"a": null, "b": 2, "c": "none"}]), &[]);

    let mapper = |on, condition, mapping| {
        let settings =
            json!({"c.operateOn": on, "c.conditionalExpression": condition, "c.mappingExpression": mapping});
        processor("FieldMapper", settings)
    };
    let input = json!([{"a": "x", "b": "y", "c": ["z"]}]);
    let values = mapper("FIELD_VALUES", "${f:name() != 'b'}", "${str:toUpper(f:value())}");
    check(values, input.clone(), json!([{"a": "X", "b": "y", "c": ["z"]}]), &[]);
    let names = mapper("FIELD_NAMES", "${f:name() != 'b'}", "my_${f:name()}");
    check(names, input, json!([{"my_a": "x", "b": "y", "my_c": ["z"]}]), &[]);
}

#[test]
fn the_order_picks_fields_and_fills_in_the_missing() {
    let (fields, input) =
        (json!({"config.fields": ["/b", "/a/x"]}), json!([{"a": {"x": 1}, "b": 2, "c": 3}, {"b": 4}]));
    check(processor("FieldOrder", fields.clone()), input.clone(), json!([{"b": 2, "a.x": 1}]), &[2]);
    let default = json!({"config.missingFieldAction": "USE_DEFAULT", "config.defaultValue": "0", "config.dataType": "LONG"});
    check(
        processor("FieldOrder", with(&fields, default)),
        input,
        json!([{"b": 2, "a.x": 1}, {"b": 4, "a.x": 0}]),
        &[],
    );
}

#[test]
fn the_splitter_flattener_and_pivoter_reshape_records() {
    let split = json!({"fieldPath": "/s", "separator": "[,;]", "fieldPathsForSplits": ["/a", "/b"]});
    check(
        processor("Splitter", split),
        json!([{"s": "1;2,3"}, {"s": "1"}]),
        json!([{"a": "1", "b": "2,3"}]),
        &[2],
    );

    let input = json!([{"id": 1, "m": {"x": {"y": 2}}}]);
    let whole = json!({"config.flattenType": "ENTIRE_RECORD", "config.nameSeparator": "_"});
    check(processor("FieldFlattener", whole), input.clone(), json!([{"id": 1, "m_x_y": 2}]), &[]);
    let one = json!({"flattenType": "SPECIFIC_FIELDS", "fields": ["/m"], "flattenInPlace": false, "flattenTargetField": "/"});
    check(processor("FieldFlattener", one), input, json!([{"id": 1, "x.y": 2}]), &[]);

    let input = json!([{"id": 1, "all": {"p": {"n": 1}, "q": {"n": 2}}}, {"id": 2}]);
    let keyed = json!({"listPath": "/all", "newPath": "/one", "saveOriginalFieldName": true, "originalFieldNamePath": "/key"});
    let pivoted = json!([{"id": 1, "one": {"n": 1}, "key": "p"}, {"id": 1, "one": {"n": 2}, "key": "q"}]);
    check(processor("ListPivot", keyed), input.clone(), pivoted, &[2]);
    check(
        processor("ListPivot", json!({"listPath": "/all", "copyFields": false})),
        input,
        json!([{"n": 1}, {"n": 2}]),
        &[2],
    );
}

#[test]
fn json_and_base64_are_decoded() {
    let parser =
        |into| processor("JsonParser", json!({"fieldPathToParse": "/text", "parsedFieldPath": into}));
    let input = json!([{"text": "{\"n\": 1}"}, {"text": "{"}]);
    check(parser("/text"), input.clone(), json!([{"text": {"n": 1}}]), &[2]);
    check(parser("/"), input, json!([{"n": 1}]), &[2]);

    // Bytes are written in Base64, so these are the bytes of `aGk=` and of `hi`.
    let paths = json!({"originFieldPath": "/a", "resultFieldPath": "/b"});
    check(
        processor("Base64Encoding", paths.clone()),
        json!([{"a": "hi"}]),
        json!([{"a": "hi", "b": "YUdrPQ=="}]),
        &[],
    );
    check(processor("Base64Decoding", paths), json!([{"a": "aGk"}]), json!([{"a": "aGk", "b": "aGk="}]), &[]);
}

#[test]
fn the_static_lookup_reads_a_file_of_its_values() {
    let lookups = json!([
        {"keyExpr": "${record:value('/code')}", "outputFieldPath": "/name"},
        {"keyExpr": "${str:toLower(record:value('/code'))}", "outputFieldPath": "/any_case"},
    ]);
    let settings = json!({"conf.values": [{"key": "ie", "value": "Ireland"}], "conf.lookups": lookups, "conf.mode": "BATCH"});
    let found = json!([{"code": "ie", "name": "Ireland", "any_case": "Ireland"}, {"code": "IE", "any_case": "Ireland"}]);
    check(processor("LocalLookup", settings), json!([{"code": "ie"}, {"code": "IE"}]), found, &[]);
}
