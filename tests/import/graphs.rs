//! Placeholders, events, fragments and the handling of errors.

use super::exports::*;
use crate::harness::*;

fn errors_of_validation(sandbox: &Sandbox) -> Vec<String> {
    let said = sandbox.subcommand(&["validate", "p.json"]).exits(2, &["this is a placeholder"]).stderr;
    said.lines().map(|line| line.split_once("error: ").unwrap().1.to_owned()).collect()
}

#[test]
fn a_script_keeps_its_place_and_its_source_and_fails_validation_until_replaced() {
    let script =
        "for record in records:\n  record.value['n'] = '${not.an:expression'\n  output.write(record)";
    let settings = json!({"script": script, "initScript": "", "stageRequiredFields": ["/id"]});
    let jython = stage("processor_jython_JythonDProcessor", "Add N", settings);
    let sandbox = Sandbox::new();
    sandbox
        .write("in/a.csv", "id\n1\n")
        .import(&export(json!({}), vec![directory(json!({})), jython, local_fs("out")]))
        .says(&[
            "2 stages converted, 1 placeholder.",
            "  add_n: the Jython processor\n",
            "Before it can run",
        ]);
    let placeholder = sandbox.imported_stage("add_n");
    assert_eq!(placeholder["source"]["script"], Json::from_iter(script.lines()));
    assert_eq!(placeholder["required_fields"], json!(["id"]));
    let only = "stage `add_n`: this is a placeholder for the Jython processor; \
                rewrite the script under `source` in rhai, as a `script` stage";
    assert_eq!(errors_of_validation(&sandbox), [only]);
    sandbox.run(&[]).exits(2, &[only]);

    let mut file = sandbox.imported();
    file["stages"][1] = json!({"name": "add_n", "type": "script", "source": "record.n = 2;"});
    sandbox.pipeline(file).run(&[]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"id": "1", "n": 2})]);
}

#[test]
fn the_graph_around_placeholders_is_still_checked() {
    let fork = with(
        &stage("processor_hive_HiveMetadataDProcessor", "Fork", json!({})),
        json!({"outputLanes": ["x", "y"]}),
    );
    let stages = vec![
        stage("origin_kafka_KafkaDSource", "Topic", json!({"conf.topic": "rides"})),
        fork,
        reading(&["x"], with(&trash(), json!({"stageName": "org_example_NullDTarget"}))),
        reading(&["y"], local_fs("out")),
    ];
    let sandbox = Sandbox::new();
    sandbox.import(&export(json!({}), stages)).says(&["1 stage converted, 3 placeholders"]);
    assert_eq!(sandbox.imported_stage("topic")["source"]["conf.topic"], "rides");
    assert_eq!(errors_of_validation(&sandbox).len(), 3);

    let text = sandbox.read("p.json");
    let validate = |input| {
        sandbox.write("p.json", text.replace("fork.lane_2", input)).subcommand(&["validate", "p.json"])
    };
    validate("fork.lane_3").exits(2, &["`fork` has no lane `lane_3`"]);
    validate("fork.lane_1").exits(2, &["nothing reads `fork.lane_2`"]);
    validate("trash").exits(2, &["a destination, which has no output"]);
}

#[test]
fn a_stage_that_would_do_something_else_here_becomes_a_placeholder() {
    let masker = |settings| stage("processor_fieldmask_FieldMaskDProcessor", "Odd", settings);
    let hashes = json!({"hasherConfig.inPlaceFieldHasherConfigs": [{"sourceFieldsToHash": ["/a"], "hashType": "MURMUR3_128"}]});
    let yearless =
        json!({"fields": ["/a"], "targetType": "DATE", "dateFormat": "OTHER", "otherDateFormat": "MMM dd"});
    let converter = json!({"fieldTypeConverterConfigs": [yearless]});
    for (odd, cause) in [
        (
            stage("processor_fieldtypeconverter_FieldTypeConverterDProcessor", "Odd", converter),
            "needs a year",
        ),
        (expressions("Odd", json!({"/a": "${record:value('[0]')}"})), "by its position"),
        (
            masker(json!({"fieldMaskConfigs": [{"fields": ["/*[${f:type() == 'STRING'}]"]}]})),
            "`fields` is an expression",
        ),
        (masker(json!({"fieldMaskConfigs": "all"})), "not a list of objects"),
        (masker(json!({"maskRules": [{"fields": ["/ssn"]}]})), "`maskRules` are of an unknown form"),
        (stage("processor_fieldhasher_FieldHasherDProcessor", "Odd", hashes), "`hashType` is MURMUR3_128"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.import(&export(json!({}), vec![directory(json!({})), odd, trash()])).says(&[cause]);
        assert_eq!(sandbox.imported_stage("odd")["type"], "placeholder");
    }
    let avro = directory(json!({"conf.dataFormat": "AVRO"}));
    Sandbox::new()
        .import(&export(json!({}), vec![avro, trash()]))
        .says(&["read: the Directory origin, in which `dataFormat` is AVRO"]);
}

#[test]
fn a_rule_of_the_converter_is_a_placeholder_by_itself() {
    let rule = |field, to| json!({"fields": [field], "targetType": to});
    let rules = [rule("/a", "BOOLEAN"), rule("/b", "CHAR"), rule("/c", "BYTE_ARRAY")];
    let settings = json!({"fieldTypeConverterConfigs": rules});
    let converter = stage("processor_fieldtypeconverter_FieldTypeConverterDProcessor", "Types", settings);
    let sandbox = Sandbox::new();
    sandbox
        .import(&export(json!({}), vec![directory(json!({})), converter, trash()]))
        .says(&["  types_rule: the conversion of `/b`, in which `targetType` is CHAR"]);
    let stages = &sandbox.imported()["stages"];
    assert_eq!(
        [&stages[1]["fields"], &stages[2]["source"], &stages[3]["fields"]],
        [&json!({"a?": "boolean"}), &rules[1], &json!({"c?": "bytes"})]
    );
    assert_eq!(errors_of_validation(&sandbox).len(), 1);
}

#[test]
fn what_an_expression_cannot_do_here_is_named() {
    let set = json!({"/by": "${record:creator()}", "/at": "${record:attribute('mtime')}", "/in": "${record:attribute('file')}"});
    let said = Sandbox::new()
        .import(&export(json!({}), vec![directory(json!({})), expressions("Set", set), trash()]));
    let said = said.says(&["no function `record:creator`", "unknown function", "sets the attribute `mtime`"]);
    assert!(!said.stderr.contains("`file`"), "{}", said.stderr);
}

#[test]
fn an_expression_that_would_give_another_result_is_named() {
    let set = json!({"/none": "${record:value('/a') == ''}", "/by": "${pipeline:title()}"});
    let report = |origin| {
        Sandbox::new().import(&export(json!({}), vec![origin, expressions("Set", set.clone()), trash()]))
    };
    report(directory(json!({}))).says(&["an empty cell now equals null", "`pipeline:title` gives"]);
    assert!(!report(raw_json("{}")).stderr.contains("empty cell"));
}

#[test]
fn an_expression_that_may_rely_on_a_missing_field_or_on_null_as_zero_is_named() {
    let report = |origin, expression: &str| {
        let stages = vec![origin, expressions("Set", json!({"/x": expression})), trash()];
        Sandbox::new().import(&export(json!({}), stages)).stderr
    };
    let notes =
        ["a column that the input lacks", "should count as 0", "division by zero", "ordering two texts"];
    for (origin, expression, expected) in [
        (directory(json!({})), "${record:value('/a') * 2}", [true, true, false, false]),
        (directory(json!({})), "${record:value('/a/b') > -2}", [true, false, false, false]),
        (directory(json!({})), "${record:valueOrDefault('/a', 1) / 2}", [false, true, true, false]),
        (raw_json("{}"), "${record:value('/a') < record:value('/b')}", [false, false, false, true]),
    ] {
        let report = report(origin, expression);
        assert_eq!(notes.map(|note| report.contains(note)), expected, "{expression}: {report}");
    }
}

#[test]
fn the_parameters_that_only_a_placeholder_uses_are_named() {
    let warehouse = stage("destination_snowflake_SnowflakeDTarget", "Load", json!({"account": "${account}"}));
    let stages = vec![directory(json!({"conf.spoolDir": "${folder}"})), warehouse];
    Sandbox::new()
        .import(&export(json!({"folder": "", "account": ""}), stages))
        .says(&["left them empty: `folder` and `account`\n", "needs none: `account`\n"]);
}

fn finisher(settings: Json) -> Json {
    stage("executor_finishpipeline_PipelineFinisherDExecutor", "Finish", settings)
}

#[test]
fn a_finisher_is_left_out_and_one_that_resets_makes_every_run_read_everything() {
    let at_the_end = json!(["${record:eventType() == 'no-more-data'}"]);
    for (resets, rows, note) in
        [(false, 1, "each file is remembered"), (true, 2, "each run reads every file")]
    {
        let finisher =
            finisher(json!({"config.resetOffset": resets, "stageRecordPreconditions": at_the_end}));
        let origin = with(&directory(json!({})), json!({"eventLanes": ["events"]}));
        let sandbox = Sandbox::new();
        sandbox
            .write("in/a.csv", "id\n1\n")
            .import(&export(json!({}), vec![origin, local_fs("out"), reading(&["events"], finisher)]))
            .says(&["finish\n    - left out", note, "It is valid"]);
        sandbox.run(&[]).succeeds();
        sandbox.run(&[]).succeeds();
        assert_eq!(sandbox.records("out").len(), rows);
    }
}

#[test]
fn other_uses_of_events_and_the_stages_outside_the_graph_are_placeholders() {
    let origin = with(&directory(json!({})), json!({"eventLanes": ["events"]}));
    let after_one_file =
        finisher(json!({"stageRecordPreconditions": ["${record:eventType() == 'finished-file'}"]}));
    let stages =
        vec![origin, trash(), reading(&["events"], local_fs("log")), reading(&["events"], after_one_file)];
    let around = json!({
        "errorStage": stage("destination_kafka_ToErrorKafkaDTarget", "Errors", json!({"conf.topic": "bad"})),
        "startEventStages": [stage("executor_jdbc_JdbcQueryDExecutor", "Clear", json!({"config.query": "DELETE FROM t"}))],
        "stopEventStages": [stage("destination_devnull_ToErrorNullDTarget", "Discard", json!({}))],
    });
    let sandbox = Sandbox::new();
    sandbox.import(&with(&export(json!({}), stages), around));
    let errors = errors_of_validation(&sandbox);
    let named = errors.iter().map(|error| error.split_once(": this is a placeholder").expect(error).0);
    assert_eq!(
        Vec::from_iter(named),
        ["stage `read_events`", "stage `finish`", "stage `errors`", "stage `clear`"]
    );
    assert_eq!(sandbox.imported_stage("clear")["source"]["config.query"], "DELETE FROM t");
    assert_eq!(sandbox.imported_stage("log")["type"], "file_destination");
}

#[test]
fn a_fragment_is_replaced_by_its_stages() {
    let lanes = json!([{"outputLane": "big", "predicate": "${record:value('/n') > 5}"}, {"outputLane": "rest", "predicate": "default"}]);
    let selector = stage("processor_selector_SelectorDProcessor", "Size", json!({"lanePredicates": lanes}));
    let wiring = json!({"inputLanes": ["Read"], "outputLanes": ["F1_big", "F1_rest"]});
    let stub =
        stage("processor_fragment_FragmentProcessor", "Fragment", json!({"conf.fragmentInstanceId": "F1"}));
    let stages = vec![
        raw_json(r#"{"n": 9} {"n": 1}"#),
        with(&stub, wiring.clone()),
        reading(&["F1_big"], local_fs("out")),
        reading(&["F1_rest"], trash()),
    ];
    let fragments = json!({"fragments": [{"fragmentInstanceId": "F1", "stages": [with(&selector, wiring)]}]});
    let sandbox = Sandbox::new();
    sandbox.import(&with(&export(json!({}), stages), fragments));
    sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"n": 9})]);
}

#[test]
fn a_bad_record_goes_where_the_stage_and_the_error_stage_sent_it() {
    let discarder =
        json!({"errorStage": stage("destination_devnull_ToErrorNullDTarget", "Discard", json!({}))});
    for (on_error, errors, status, kept) in [
        ("TO_ERROR", json!({}), 0, 1),
        ("DISCARD", json!({}), 0, 0),
        ("STOP_PIPELINE", json!({}), 1, 0),
        ("TO_ERROR", discarder.clone(), 0, 0),
        ("STOP_PIPELINE", discarder, 1, 0),
        ("TO_ERROR", json!({"errorStage": null}), 1, 0),
    ] {
        let conditions = json!({"stageOnRecordError": on_error, "stageRecordPreconditions": ["${record:value('/n') > 1}"]});
        let check = stage("processor_identity_IdentityProcessor", "Check", conditions);
        let sandbox = Sandbox::new();
        let stages = vec![raw_json(r#"[{"n": 1}, {"n": 2}]"#), check, local_fs("out")];
        sandbox.import(&with(&export(json!({}), stages), errors));
        let run = sandbox.run(&[]);
        if status == 0 {
            run.succeeds();
        } else {
            run.exits(status, &["precondition 1 is not met"]);
        }
        assert_eq!([sandbox.records("out").len(), sandbox.records("bad").len()], [1 - status as usize, kept]);
    }
}

#[test]
fn duplicates_take_the_second_lane_and_to_error_rejects_them() {
    let compare =
        json!({"compareFields": "SPECIFIED_FIELDS", "fieldsToCompare": ["/id"], "recordCountWindow": 10});
    let stages = vec![
        raw_json(r#"{"id": 1, "n": 1} {"id": 1, "n": 2}"#),
        with(
            &stage("processor_dedup_DeDupDProcessor", "Once", compare),
            json!({"outputLanes": ["first", "again"]}),
        ),
        reading(&["again"], stage("destination_toerror_ToErrorDTarget", "Refuse", json!({}))),
        reading(&["first"], local_fs("out")),
    ];
    let sandbox = Sandbox::new();
    sandbox.import(&export(json!({}), stages));
    sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"id": 1, "n": 1})]);
    assert_eq!(sandbox.records("bad")[0]["record"], json!({"id": 1, "n": 2}));
}

#[test]
fn constants_become_parameters_that_nothing_overrides_by_accident() {
    let constants = json!({"ENV": "blue", "USER": "ann", "batch": "", "rate": 2, "field": "/kept"});
    let set = json!({"${field}": "${ENV}-${USER}-${batch}-${rate * 2}-${'ENV'}-${runtime:conf('site.id')}"});
    let sandbox = Sandbox::new().with_variable("USER", "root");
    sandbox.import(&export(constants, vec![raw_json("{}"), expressions("Set", set), local_fs("out")])).says(
        &["`ENV` is now `SDC_ENV`", "left them empty: `batch`", "`fieldToSet` has its parameter's default"],
    );
    sandbox.run(&[]).exits(2, &["`batch` needs a value", "`SITE_ID` needs a value"]);
    sandbox.run(&["-p", "batch=7", "-p", "SITE_ID=x"]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"kept": "blue-ann-7-4-ENV-x"})]);
}
