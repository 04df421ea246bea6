//! The expression language and the masks, against Data Collector's behaviour, and our additions.

use crate::harness::{database::Database, *};

fn cases(name: &str) -> Vec<Json> {
    let all = std::fs::read_to_string(repository(&format!("tests/cases/{name}.jsonl"))).unwrap();
    all.lines().map(exact).filter(|case| case["quirk"] != true || case["differs"].is_object()).collect()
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
        let wanted = case.get("differs").unwrap_or(&case);
        if wanted["error"] == true {
            assert!(
                matches!(result.status, Some(1 | 2)) && result.stdout.is_empty(),
                "{case}: {}",
                result.stdout
            );
            continue;
        }
        let (value, kind) =
            result.stdout.trim_end().rsplit_once(' ').unwrap_or_else(|| panic!("{case}: {}", result.stderr));
        assert_eq!(exact(value), wanted["expect"], "{case}");
        assert!(
            wanted["type"].as_str().is_none_or(|wanted| wanted.eq_ignore_ascii_case(kind)),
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

/// The result of `pipeline eval`, as its value and its type, or as the error's message.
fn evaluated(expression: &str) -> String {
    let result = Sandbox::new().subcommand(&["eval", "--show-type", "--", &format!("${{{expression}}}")]);
    if result.status == Some(0) { result.stdout.trim_end().to_owned() } else { result.stderr }
}

#[test]
fn arithmetic_on_text_is_exact() {
    for (expression, expected) in [
        ("'1.10' * '3'", "3.30 decimal"),
        ("'3' * 1.1", "3.3 decimal"),
        ("'0.1' + '0.2' - ' 0.3 '", "0.0 decimal"),
        ("'100.00' * (1 - 0.07)", "93.0000 decimal"),
        ("'12' * 2", "24 long"),
        ("'9223372036854775807' + 1", "9223372036854775808 decimal"),
        ("-'1.50'", "-1.50 decimal"),
        ("'10' / '4'", "2.5 decimal"),
        ("'10.00' / 4", "2.50 decimal"),
        ("'10.5' / 4", "2.625 decimal"),
        ("'0' / 7", "0 decimal"),
        ("'-2' / 3", "-0.666666666666667 decimal"),
        ("'1' / 3000", "0.000333333333333333 decimal"),
        ("'100000000000000000000' / 3", "33333333333333333333.333333 decimal"),
        ("'2e37' / 3", "6666666666666666666666666666666666667 decimal"),
        ("'1' / 3 * ('1' / 3) * ('1' / 3)", "0.03703703703703692592592592592603703704 decimal"),
        ("'1e30' + '0.00000000051'", "1000000000000000000000000000000.0000000 decimal"),
        ("'-5.5' % 2", "-1.5 decimal"),
        ("'2' * 1e300 > 1", "true boolean"),
        ("math:abs('-1.10')", "1.10 decimal"),
        ("math:ceil('2.1')", "3 decimal"),
        ("math:max('9', '10.0')", "10.0 decimal"),
        ("math:round('1.10' * 5)", "6 long"),
        ("'10.50' > 9", "true boolean"),
        ("'0.00' == 0", "true boolean"),
    ] {
        assert_eq!(evaluated(expression), expected, "{expression}");
    }
    for (expression, cause) in [
        ("'1.5' / '0'", "division by zero"),
        ("1 / 0", "division by zero"),
        ("'9e37' * 10", "too large"),
        ("1e300 * 1e300", "too large"),
        ("'1,5' * 2", "not a number"),
    ] {
        assert!(evaluated(expression).contains(cause), "{expression}");
    }
}

#[test]
fn arithmetic_on_a_null_gives_null_which_meets_no_condition() {
    for expression in [
        "null + 1",
        "2 * null",
        "null - null",
        "null / 0",
        "'' * 2",
        "-null",
        "math:abs('')",
        "math:roundDecimal(null * 2, 2, 'up')",
        "time:add(time:now(), null, 'days')",
        "time:millisecondsToDateTime(null * 1000)",
    ] {
        assert_eq!(evaluated(expression), "null null", "{expression}");
    }
    let stages = json!([
        {"type": "expression_evaluator", "set": {"total": "${record:value('/price') * record:value('/qty')}"}},
        {"name": "cheap", "type": "expression_evaluator", "set": {"is_cheap": "${record:value('/total') < 5}"}},
    ]);
    let expected = r#"[{"price": null, "qty": "2", "total": null, "is_cheap": false},
        {"price": "1.10", "qty": "3", "total": 3.30, "is_cheap": true}]"#;
    assert_eq!(transform("price,qty\n,2\n1.10,3\n", stages).records, exact(expected));
}

#[test]
fn texts_are_ordered_unless_their_order_as_numbers_differs() {
    let input = "a,b\n9,10\n10,11\n2024-09-01,2024-10-01\napple,pear\n9a,10a\n-1,-2\n007,010\n1.0,1.00\n";
    for stage in [
        json!({"type": "filter", "when": "${record:value('/a') < record:value('/b')}"}),
        json!({"type": "script", "source": "if !(record.a < record.b) { drop(); }"}),
    ] {
        let result = transform(input, json!([stage]));
        let kept = result.records.as_array().unwrap().iter().map(|record| &record["a"]);
        assert_eq!(Vec::from_iter(kept), ["10", "2024-09-01", "apple", "007"]);
        assert_eq!(Vec::from_iter(result.rejects.iter().map(|reject| &reject["line"])), [2, 7, 9]);
        assert!(result.causes()[0].contains("their order as numbers"));
    }
}

#[test]
fn a_table_that_was_created_for_short_quotients_takes_longer_ones() {
    let database = Database::sqlite();
    let stages = json!([
        {"type": "file_origin", "path": "in.csv"},
        {"type": "expression_evaluator", "set": {"share": "${record:value('/n') / 4}"}},
        database.stage("sql_destination", json!({"table": "t", "create": true, "key": "n", "strategy": "upsert"})),
    ]);
    let sandbox = Sandbox::new();
    for input in ["n\n10\n", "n\n11\n"] {
        sandbox.write("in.csv", input).pipeline(json!({"stages": stages})).run(&[]).succeeds();
    }
    assert_eq!(database.rows("select share from t order by n"), ["2.5", "2.75"]);
}
