//! `pipeline import`: exports are converted, and what comes of them is validated and run.

mod connectors;
mod exports;
mod graphs;
mod processors;
mod secrets;

use std::io::Write;

use exports::*;

use crate::harness::*;

/// Routes rides by how they were paid, masks the cards, and types the rest.
fn rides() -> Json {
    let routes = json!({"stageRequiredFields": ["/paid_by"], "lanePredicates": [
        {"outputLane": "a1", "predicate": "${record:value('/paid_by') == 'CARD'}"},
        {"outputLane": "b2", "predicate": "${record:value('/paid_by') == 'CASH'}"},
        {"outputLane": "c3", "predicate": "default"},
    ]});
    let selector = stage("processor_selector_SelectorDProcessor", "Card / Cash", routes);
    let masks = json!([{"fields": ["/card"], "maskType": "REGEX", "mask": "", "regex": "(.*)([0-9]{4})", "groupsToShow": "2"}]);
    let types = json!({"convertBy": "BY_FIELD", "fieldTypeConverterConfigs": [
        {"fields": ["/start"], "targetType": "DATETIME", "dateFormat": "YYYY_MM_DD_HH_MM_SS"},
        {"fields": ["/fare", "/toll"], "targetType": "DOUBLE", "dataLocale": "en,US", "dateFormat": "YYYY_MM_DD"},
    ]});
    let converter = stage("processor_fieldtypeconverter_FieldTypeConverterDProcessor", "Types", types);
    let brand = json!({"/brand": "${str:matches(record:value('/card'), '4.*') ? 'Visa' : 'Other'}"});
    // In no useful order, as the editor saves them.
    let stages = vec![
        directory(json!({"conf.spoolDir": "${folder}"})),
        reading(&["Types"], local_fs("out")),
        reading(&["Read"], with(&selector, json!({"outputLanes": ["a1", "b2", "c3"]}))),
        reading(
            &["b2"],
            expressions("Day", json!({"/day": "${str:substring(record:value('/start'), 0, 10)}"})),
        ),
        reading(&["c3"], trash()),
        reading(&["a1"], expressions("Brand", brand)),
        stage("processor_fieldmask_FieldMaskDProcessor", "Mask", json!({"fieldMaskConfigs": masks})),
        reading(&["Mask", "Day"], converter),
    ];
    json!({"pipelineConfig": export(json!({"folder": "rides"}), stages), "pipelineRules": {}, "libraryDefinitions": null})
}

const RIDES: &str = "paid_by,card,start,fare\n\
                     CARD,4111111111111111,2024-03-01 08:00:00,\"1,200.5\"\n\
                     CASH,,2024-03-02 09:30:00,7\n\
                     FREE,,2024-03-03 10:00:00,0\n\
                     CARD,5500-none,2024-03-04 11:00:00,9\n\
                     CARD,5500000000000004,2024-03-05 12:00:00,9 dollars\n";

#[test]
fn a_pipeline_of_taxi_rides_converts_and_runs() {
    let sandbox = Sandbox::new();
    let report =
        ["8 stages converted, 0 placeholders", "is masked whole", "an empty cell is null", "It is valid"];
    assert_eq!(sandbox.write("rides/march.csv", RIDES).import(&rides()).says(&report).stdout, "");
    sandbox.run(&[]).succeeds();
    let expected = r#"[
        {"paid_by": "CARD", "card": "xxxxxxxxxxxx1111", "start": "2024-03-01 08:00:00", "fare": 1200.5, "brand": "Visa"},
        {"paid_by": "CASH", "card": null, "start": "2024-03-02 09:30:00", "fare": 7.0, "day": "2024-03-02"},
        {"paid_by": "CARD", "card": "xxxxxxxxx", "start": "2024-03-04 11:00:00", "fare": 9.0, "brand": "Other"}]"#;
    assert_eq!(Json::from(sandbox.records("out")), exact(expected));
    assert_eq!(Vec::from_iter(sandbox.records("bad").iter().map(|bad| bad["line"].clone())), [6]);
    // Like Data Collector, it reads each file once.
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0);
}

#[test]
fn the_file_is_as_a_person_would_write_it() {
    let sandbox = Sandbox::new();
    sandbox.import(&rides());
    let file = sandbox.imported();
    let wiring =
        file["stages"].as_array().unwrap().iter().map(|stage| json!([stage["name"], stage["input"]]));
    let expected = json!([
        ["read", null],
        ["card_cash", null],
        ["brand", "card_cash.card"],
        ["mask", null],
        ["day", "card_cash.cash"],
        ["types", ["mask", "day"]],
        ["out", null],
        ["trash", "card_cash.default"],
    ]);
    assert_eq!(Json::from_iter(wiring), expected);
    assert_eq!(
        [&file["parameters"], &file["errors"]],
        [&json!({"folder": "rides"}), &json!({"path": "bad/"})]
    );
    let line = r#"    { "name": "out", "type": "file_destination", "path": "out/", "format": "jsonl" },"#;
    assert!(sandbox.read("p.json").lines().any(|found| found == line), "{}", sandbox.read("p.json"));
}

#[test]
fn a_setting_that_is_not_carried_over_is_reported_unless_it_is_at_its_default_or_idle() {
    let origin = directory(json!({
        "conf.batchSize": 1000, "conf.numberOfThreads": 4, "conf.initialFileToProcess": "b.csv", "conf.novelty": true,
        "conf.allowLateDirectory": false, "conf.archiveDir": "unused", "conf.dataFormatConfig.csvIgnoreEmptyLines": false,
    }));
    let mut export = export(json!({}), vec![origin, trash()]);
    export["configuration"] = configuration(json!({"rateLimit": 50, "clusterConfig.stagingDir": "/x"}));
    let rules = json!({"dataRuleDefinitions": [{"enabled": true}, {"enabled": false}]});
    Sandbox::new().import(&json!({"pipelineConfig": export, "pipelineRules": rules})).says(&[
        "- not carried over: `numberOfThreads` (4), `initialFileToProcess`, `novelty` (true), `csvIgnoreEmptyLines` (false)\n",
        "- not carried over: `rateLimit` (50)\n",
        "alert rules (1)",
    ]);
}

fn zipped(members: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn every_form_of_an_export_gives_the_same_file() {
    let (wrapped, bare) = (rides().to_string(), format!("{:#}", rides()["pipelineConfig"]));
    let forms = [
        bare.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{wrapped}").into_bytes(),
        format!("\u{feff}{wrapped}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        zipped(&[("a/rides.json", &wrapped), ("__MACOSX/a/._rides.json", "")]),
    ];
    let reference = Sandbox::new();
    reference.import(&rides());
    for form in forms {
        let sandbox = Sandbox::new();
        sandbox.write("export", form).subcommand(&["import", "export", "-o", "new/p.json"]).succeeds();
        assert_eq!(sandbox.read("new/p.json"), reference.read("p.json"));
    }
}

#[test]
fn a_zip_of_several_pipelines_goes_to_a_folder() {
    let (sandbox, text) = (Sandbox::new(), rides().to_string());
    sandbox.write("all.zip", zipped(&[("../one.json", &text), ("two.json", &text), ("info.json", "{}")]));
    sandbox.subcommand(&["import", "all.zip", "-o", "p.json"]).exits(2, &["holds 2 pipelines", "a folder"]);
    sandbox
        .subcommand(&["import", "all.zip", "-o", "new/"])
        .succeeds()
        .says(&["Passed over info.json: it is not"]);
    assert_eq!(
        sandbox.files(""),
        ["all.zip", "new/test.json", "new/test_2.json"].map(|name| sandbox.path(name))
    );
}

#[test]
fn no_file_is_replaced_and_none_written_if_one_is_in_the_way() {
    for name in ["p.json", "p.read.json"] {
        let sandbox = Sandbox::new();
        sandbox
            .write(name, "mine")
            .write("e.json", export(json!({}), vec![raw_json("{}"), trash()]).to_string());
        sandbox
            .subcommand(&["import", "e.json", "-o", "p.json"])
            .exits(2, &[&format!("{name} exists already")]);
        assert_eq!((sandbox.read(name).as_str(), sandbox.files("").len()), ("mine", 2));
    }
}

#[test]
fn what_is_no_export_is_refused_with_the_remedy() {
    let sound = export(json!({}), vec![raw_json("{}"), trash()]);
    let changed = |change| with(&sound, change).to_string().into_bytes();
    let zip = zipped(&[("a.json", &sound.to_string())]);
    let cases: [(Vec<u8>, &str); 12] = [
        (Vec::new(), "it is not JSON"),
        (sound.to_string()[..90].into(), "as Data Collector exported it"),
        (vec![0xc3, 0x28], "not UTF-8"),
        ("[1]".into(), "choose Export"),
        (r#"{"version": 1, "stages": []}"#.into(), "not a Data Collector export"),
        (r#"{"pipelineFragmentConfig": {}}"#.into(), "export a pipeline that uses it"),
        (changed(json!({"configuration": configuration(json!({"executionMode": "BATCH"}))})), "Transformer"),
        (changed(json!({"stages": []})), "has no stages"),
        (changed(json!({"stages": [7]})), "no `stageName`"),
        (changed(json!({"configuration": {}})), "not a list of names and values"),
        (zip[..zip.len() / 2].into(), "the zip cannot be read"),
        (zipped(&[("notes.txt", "hello")]), "holds no Data Collector pipeline"),
    ];
    let sandbox = Sandbox::new();
    sandbox.subcommand(&["import", "e", "-o", "p.json"]).exits(2, &["cannot import e: No such file"]);
    for (bytes, phrase) in cases {
        sandbox
            .write("e", bytes)
            .subcommand(&["import", "e", "-o", "p.json"])
            .exits(2, &["cannot import e", phrase]);
        assert!(!sandbox.path("p.json").exists());
    }
}
