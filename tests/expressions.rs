//! The expression language and the masks, against Data Collector's behaviour, and our additions.

use crate::harness::*;

fn cases(name: &str) -> Vec<Json> {
    let all = std::fs::read_to_string(repository(&format!("tests/cases/{name}.jsonl"))).unwrap();
    all.lines().map(exact).filter(|case| case["quirk"] != true).collect()
}

#[test]
fn expressions_give_what_data_collector_gives() {
    let (sandbox, cases) = (Sandbox::new(), cases("expressions"));
    assert!(cases.len() > 170);
    for case in cases {
        let attributes = case.get("attributes").map_or("{}".into(), Json::to_string);
        let (expression, record) = (case["expr"].as_str().unwrap(), case["record"].to_string());
        let result = sandbox.subcommand(&[
            "eval",
            "--show-type",
            "--record",
            &record,
            "--attributes",
            &attributes,
            "--",
            expression,
        ]);
        if case["error"] == true {
            assert!(
                matches!(result.status, Some(1 | 2)) && result.stdout.is_empty(),
                "{case}: {}",
                result.stdout
            );
            continue;
        }
        let (value, kind) =
            result.stdout.trim_end().rsplit_once(' ').unwrap_or_else(|| panic!("{case}: {}", result.stderr));
        assert_eq!(exact(value), case["expect"], "{case}");
        assert!(
            case["type"].as_str().is_none_or(|wanted| wanted.eq_ignore_ascii_case(kind)),
            "{case}: {kind}"
        );
    }
}

#[test]
fn masks_give_what_data_collector_gives() {
    let cases = cases("masks");
    assert!(cases.len() >= 38);
    for case in cases {
        let mut rule = json!({"fields": ["v"], "method": case["type"].as_str().unwrap().trim_end_matches("_LENGTH").to_lowercase(), "pattern": case["mask"], "regex": case["regex"]});
        if let Some(groups) = case["groups"].as_str() {
            rule["groups"] = groups
                .split_terminator(',')
                .map(|group| group.trim().parse().map_or(json!(group), |number: u64| json!(number)))
                .collect();
        }
        let stages = json!([{"type": "file_origin", "path": "in.jsonl"}, {"type": "field_masker", "rules": [rule]}, {"type": "file_destination", "path": "out/all.jsonl"}]);
        let sandbox = Sandbox::new();
        let run = sandbox
            .write("in.jsonl", json!({"v": case["input"]}).to_string())
            .pipeline(json!({"stages": stages}))
            .run(&[]);
        let status = if case["config_error"] == true { 2 } else { i32::from(case["error"] == true) };
        assert_eq!(run.status, Some(status), "{case}: {}", run.stderr);
        assert_eq!(
            sandbox.records("out"),
            Vec::from_iter((status == 0).then(|| json!({"v": case["expect"]}))),
            "{case}"
        );
    }
}

#[test]
fn our_own_functions() {
    let day = |text: &str| format!("time:extractDateFromString('{text}', 'yyyy-MM-dd')");
    for (expression, expected) in [
        ("coalesce(null, record:value('/gone'), 3, 1 % 0)".to_owned(), "3"),
        ("math:roundDecimal('2.665', 2, 'half_even')".into(), "2.66"),
        ("math:roundDecimal(2.675, 2, 'half_up')".into(), "2.68"),
        (format!("time:add({}, 1, 'months')", day("2024-01-31")), r#""2024-02-29 00:00:00""#),
        (format!("time:add({}, -90, 'minute')", day("2024-01-01")), r#""2023-12-31 22:30:00""#),
        (format!("time:between({}, {}, 'years')", day("2000-06-15"), day("2024-06-14")), "23"),
        ("hash:md5('abc')".into(), r#""900150983cd24fb0d6963f7d28e17f72""#),
        ("hash:sha1('abc')".into(), r#""a9993e364706816aba3e25717850c26c9cd0d89d""#),
        ("str:truncate(hash:sha256('abc'), 16)".into(), r#""ba7816bf8f01cfea""#),
        (r"str:replaceAll('price: 10', '(?<=: )(\\d)0', '\\$$1')".into(), r#""price: $1""#),
        (r"str:unescapeJava('\\u00e9\\101\\\\')".into(), r#""éA\\""#),
        ("time:extractNanosecondsFromString('1970-01-01 00:00:01.000000005')".into(), r#""1000<n>5""#),
        ("collection:filterByRegExp(str:split('a1,b', ','), '[a-z]')".into(), r#"["b"]"#),
        ("str:length(str:concat(YYYY(), MM()))".into(), "6"),
    ] {
        assert_eq!(
            Sandbox::new().subcommand(&["eval", &format!("${{{expression}}}")]).succeeds().stdout.trim_end(),
            expected,
            "{expression}"
        );
    }
}

#[test]
fn a_field_that_the_records_lack_is_warned_of_once() {
    let stages = json!([
        {"type": "file_origin", "path": "in.csv"},
        {"type": "expression_evaluator", "set": {"a": "${record:value('/nmae')}", "b": "${record:value('/nmae')}", "c": "${record:exists('/other')}"}},
        {"type": "script", "source": "record.d = record.naem;"},
        {"type": "trash"},
    ]);
    let run = Sandbox::new()
        .write("in.csv", numbered_csv(1..=5))
        .pipeline(json!({"stages": stages}))
        .run(&["--batch-rows", "1"])
        .succeeds();
    assert_eq!(
        run.says(&["no field `nmae`, so it reads as null; did you mean `name`", "no field `naem`"])
            .stderr
            .matches("WARN")
            .count(),
        2
    );
}
