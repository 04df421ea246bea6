//! The masking methods. Users store their results, so the values pinned here may never change.

use crate::harness::{database::Database, *};

fn masking(input: &str, content: &str, sensitive: Json, rules: Json) -> Sandbox {
    let sandbox = Sandbox::new().with_variable("PIPELINE_MASK_KEY", MASK_KEY);
    sandbox.write(input, content).pipeline(json!({"errors": {"path": "bad/"}, "stages": [
        {"type": "file_origin", "path": input, "sensitive": sensitive},
        {"type": "field_masker", "rules": rules},
        {"type": "file_destination", "path": "out/all.jsonl"},
    ]}));
    sandbox
}

/// The field `v` of each record after the rule.
#[track_caller]
fn masked(records: Json, rule: Json) -> Vec<Json> {
    let lines: String = records.as_array().unwrap().iter().map(|record| format!("{record}\n")).collect();
    let sandbox = masking("in.jsonl", &lines, json!("v"), json!([with(&rule, json!({"fields": "v"}))]));
    assert_eq!(sandbox.run(&[]).succeeds().report["rejected"], 0, "{:?}", sandbox.records("bad"));
    sandbox.records("out").iter().map(|record| record["v"].clone()).collect()
}

#[track_caller]
fn masked_values(values: Json, rule: Json) -> Vec<Json> {
    masked(values.as_array().unwrap().iter().map(|value| json!({"v": value, "id": 1})).collect(), rule)
}

#[test]
fn masked_values_stay_the_same_from_release_to_release() {
    let path = repository("tests/cases/keyed-masks.jsonl");
    let cases: Vec<Json> = std::fs::read_to_string(path).unwrap().lines().map(exact).collect();
    assert!(cases.len() >= 50);
    for case in cases {
        assert_eq!(
            Json::from(masked_values(case["in"].clone(), case["rule"].clone())),
            case["out"],
            "{}",
            case["rule"]
        );
    }
}

#[test]
fn the_key_decides_and_must_be_strong() {
    let sandbox = masking("in.csv", "v\nK-100\n", json!("v"), json!([{"fields": "v", "method": "hash"}]));
    let run = |variables: &[(&str, &str)]| {
        let mut command = sandbox.command(&["run", "p.json"]);
        sandbox.run_command(command.env_remove("PIPELINE_MASK_KEY").envs(variables.iter().copied()))
    };
    run(&[]).fails(&["no mask key", "PIPELINE_MASK_KEY", "openssl rand"]);
    for weak in ["CANARY-short", &"ab".repeat(32)] {
        assert!(!run(&[("PIPELINE_MASK_KEY", weak)]).fails(&["weak"]).stderr.contains(weak));
    }
    assert!(!sandbox.path("out/all.jsonl").exists());
    sandbox.write("key", format!("{}\r\n", MASK_KEY.to_uppercase()));
    let other = MASK_KEY.replace('0', "7");
    let [first, again, from_file, from_command, different] = [
        ("PIPELINE_MASK_KEY", MASK_KEY),
        ("PIPELINE_MASK_KEY", MASK_KEY),
        ("PIPELINE_MASK_KEY_FILE", "key"),
        ("PIPELINE_MASK_KEY_COMMAND", r#"["/bin/cat", "key"]"#),
        ("PIPELINE_MASK_KEY", &other),
    ]
    .map(|variable| {
        run(&[variable]).succeeds();
        sandbox.read("out/all.jsonl")
    });
    assert_eq!([&again, &from_file, &from_command], [&first; 3]);
    run(&[("PIPELINE_MASK_KEY_COMMAND", r#"["/bin/false"]"#)])
        .fails(&["PIPELINE_MASK_KEY_COMMAND", "exit status: 1"]);
    assert_ne!(different, first);
    sandbox
        .command(&["status", "p.json"])
        .env_remove("PIPELINE_MASK_KEY")
        .output()
        .map(Finished::without_report)
        .unwrap()
        .succeeds();
}

#[test]
fn an_incremental_pipeline_refuses_another_key() {
    for workers in [1, 2] {
        let sandbox = Sandbox::new().with_variable("PIPELINE_MASK_KEY", MASK_KEY);
        sandbox.write("in/1.csv", "v\n1\n").pipeline(json!({"stages": [
            {"type": "file_origin", "path": "in/*.csv", "incremental": true},
            {"type": "field_masker", "workers": workers, "rules": [{"fields": "v", "method": "fpe"}]},
            {"type": "file_destination", "path": "out/", "format": "jsonl"},
        ]}));
        sandbox.run(&[]).succeeds();
        let sandbox = sandbox.with_variable("PIPELINE_MASK_KEY", &MASK_KEY.replace('0', "7"));
        sandbox.write("in/2.csv", "v\n2\n").run(&[]).fails(&["not the one that earlier runs used"]);
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
        sandbox.run(&["--restart", "--full"]).succeeds();
    }
}

#[test]
fn the_keys_holder_can_reverse_fpe_in_production_only() {
    let (real, rule) = (
        json!(["4111 1111 1111 1111", 2147483647, "Zoë-7"]),
        json!({"method": "fpe", "luhn": true, "keep_suffix": 1}),
    );
    let lines: String = masked_values(real.clone(), rule.clone())
        .iter()
        .map(|value| format!("{}\n", json!({"v": value})))
        .collect();
    let sandbox =
        masking("in.jsonl", &lines, json!([]), json!([with(&rule, json!({"fields": "v", "reverse": true}))]));
    sandbox.run(&[]).fails(&["unmasked in DEV"]);
    sandbox.run(&["--env", "PROD"]).succeeds();
    assert_eq!(sandbox.records("out").iter().map(|record| record["v"].clone()).collect::<Json>(), real);
}

#[test]
fn one_subjects_dates_move_alike() {
    let records = (0..40).flat_map(|id| {
        [json!({"id": id, "v": "2020-02-27"}), json!({"id": id.to_string(), "v": "2020-03-02T09:30:00Z"})]
    });
    let dates = masked(records.collect(), json!({"method": "date_shift", "subject": "id", "days": 5}));
    let shift = |date: &Json, from: &str| {
        (date.as_str().unwrap()[..10].parse::<jiff::civil::Date>().unwrap()
            - from.parse::<jiff::civil::Date>().unwrap())
        .get_days()
    };
    let shifts: Vec<[i32; 2]> =
        dates.chunks(2).map(|pair| [shift(&pair[0], "2020-02-27"), shift(&pair[1], "2020-03-02")]).collect();
    assert!(
        shifts.iter().all(|[first, second]| first == second && (1..=5).contains(&first.abs())),
        "{shifts:?}"
    );
    assert!(shifts.iter().any(|[shift, _]| *shift < 0) && shifts.iter().any(|[shift, _]| *shift > 0));
}

#[test]
fn noise_stays_within_its_bounds() {
    let records = || (0..300).map(|id| json!({"id": id, "v": 100})).collect();
    let range = |rule| {
        let noisy: Vec<i64> = masked(records(), rule).iter().map(|number| number.as_i64().unwrap()).collect();
        [*noisy.iter().min().unwrap(), *noisy.iter().max().unwrap()]
    };
    assert_eq!(range(json!({"method": "noise", "subject": "id"})), [90, 110]);
    assert_eq!(range(json!({"method": "noise", "subject": "id", "amount": 3, "max": 101})), [97, 101]);
}

#[test]
fn rules_reach_into_nested_json_and_into_json_text() {
    let user =
        json!({"plan": "gold", "SSN": "CANARY", "Ssn": "CANARY", "cards": [{"n": "CANARY"}, {"n": null}]});
    let rules = json!([{"fields": ["/user/ssn", "/user/cards[*]/n"], "method": "variable"}]);
    let hidden = exact(&user.to_string().replace("CANARY", "xxxxxx"));
    for (real, expected) in
        [(user.clone(), hidden.clone()), (user.to_string().into(), hidden.to_string().into())]
    {
        let input = format!("{}\n{}\n", json!({"user": real}), json!({"user": "{CANARY"}));
        let sandbox = masking("in.jsonl", &input, json!(["/user/ssn", "/user/cards[0]/n"]), rules.clone());
        sandbox.run(&[]).succeeds();
        assert_eq!(sandbox.records("out"), [json!({"user": expected})]);
        assert_eq!(sandbox.records("bad")[0]["withheld"], json!(["user"]));
    }
    let input = json!({"user": user}).to_string();
    for sensitive in [json!("user"), json!(["/user/ssn", "/user/plan"])] {
        masking("in.jsonl", &input, sensitive, rules.clone()).run(&[]).fails(&[
            "unmasked",
            "`user`",
            "otherwise",
        ]);
    }
    masking("in.jsonl", &input, json!("user"), json!([with(&rules[0], json!({"otherwise": "keep"}))]))
        .run(&[])
        .succeeds();
    let misspelt =
        |path| masking("in.jsonl", &input, json!([]), json!([{"fields": path, "method": "null"}])).run(&[]);
    misspelt("/user/snn").fails(&["/user/snn", "`?`"]);
    misspelt("/user/snn?").succeeds();
}

#[test]
fn a_sensitive_part_that_was_copied_within_its_field_is_not_let_through() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", r#"{"user": {"ssn": "CANARY"}}"#).pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.jsonl", "sensitive": "/user/ssn"},
        {"type": "expression_evaluator", "set": {"/user/copy": "${record:value('/user/ssn')}"}},
        {"type": "field_masker", "rules": [{"fields": "/user/ssn", "method": "fixed"}]},
        {"type": "file_destination", "path": "out/all.jsonl"},
    ]}));
    sandbox.run(&[]).fails(&["unmasked"]);
}

#[test]
fn a_value_that_a_method_cannot_mask_is_rejected_and_withheld() {
    for (value, rule) in [
        (json!("CANARY"), json!({"method": "date_shift"})),
        (json!("2020-01-01 CANARY"), json!({"method": "generalize", "to": "year"})),
        (json!("CANARY"), json!({"method": "noise"})),
        (json!("CANARY Գ"), json!({"method": "fpe"})),
        (json!(true), json!({"method": "fake", "kind": "name"})),
    ] {
        let sandbox = masking(
            "in.jsonl",
            &json!({"v": value}).to_string(),
            json!("v"),
            json!([with(&rule, json!({"fields": "v"}))]),
        );
        assert!(!sandbox.run(&[]).succeeds().stderr.contains("CANARY"));
        assert_eq!(
            (sandbox.records("out").len(), &sandbox.records("bad")[0]["record"]),
            (0, &json!({})),
            "{rule}"
        );
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (rule, phrase) in [
        (json!({"method": "fake"}), "needs a `kind`"),
        (json!({"method": "fake", "kind": "email", "unique": true, "max_length": 20}), "at least 28"),
        (json!({"method": "fake", "kind": "name", "locale": "de"}), "de_de"),
        (json!({"method": "hash", "luhn": true}), "`luhn` does not apply"),
        (json!({"method": "generalize"}), "either `to`"),
        (json!({"method": "generalize", "bucket": 0}), "above 0"),
        (json!({"method": "noise", "min": 2, "max": 1}), "above `max`"),
    ] {
        masking("in.csv", "v\n1\n", json!([]), json!([with(&rule, json!({"fields": "v"}))]))
            .run(&[])
            .exits(2, &[phrase]);
    }
}

fn loading(db: &Database, csv: &str, rule: Json, destination: Json) -> Finished {
    db.sandbox.write("in.csv", csv).pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.csv"},
        {"type": "field_masker", "rules": [rule]},
        {"type": "field_renamer", "fields": {"code": "id"}},
        db.stage("sql_destination", destination),
    ]}));
    db.sandbox.run_with_key(&[])
}

#[test]
fn a_mask_that_can_merge_values_is_refused_on_a_key() {
    let (db, csv) = (Database::sqlite(), "code,parent\n1,\n2,1\n3,2\n");
    db.execute("CREATE TABLE t (id text PRIMARY KEY, parent text REFERENCES t (id))");
    for rule in [
        json!({"method": "keep_last"}),
        json!({"method": "hash", "length": 8}),
        json!({"method": "fake", "kind": "name"}),
        json!({"method": "fpe", "when": "${record:value('/code') != '1'}"}),
    ] {
        for destination in
            [json!({}), json!({"strategy": "upsert"}), json!({"table": "new", "create": true, "key": "id"})]
        {
            loading(&db, csv, with(&rule, json!({"fields": "code"})), destination)
                .fails(&["`id` is in the key", "can merge"]);
        }
    }
    assert_eq!(db.count("t"), 0);
    assert!(!db.has_table("new"));
    loading(
        &db,
        csv,
        json!({"fields": ["code", "parent"], "method": "fpe", "except": [1]}),
        json!({"strategy": "upsert"}),
    )
    .succeeds();
    assert_eq!(
        db.rows("SELECT a.id, a.parent FROM t a JOIN t b ON b.parent = a.id JOIN t c ON c.parent = b.id"),
        ["1|NULL"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_million_codes_fill_a_unique_column_of_six() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (id char(6) UNIQUE)");
    let codes: String = (0..1_000_000).map(|code| format!("{code:06}\n")).collect();
    loading(&db, &format!("code\n{codes}"), json!({"fields": "code", "method": "fpe"}), json!({})).succeeds();
    assert_eq!(db.rows("SELECT count(*) FROM t WHERE id ~ '^[0-9]{6}$'"), ["1000000"]);
}

#[test]
fn flattening_another_field_hides_no_merging_mask() {
    let db = Database::sqlite();
    db.sandbox.write("in.jsonl", r#"{"id": "a", "n": {"x": 1}}"#).pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.jsonl"},
        {"type": "field_masker", "rules": [{"fields": "id", "method": "fixed"}]},
        {"type": "field_flattener", "fields": "n"},
        db.stage("sql_destination", json!({"create": true, "key": "id", "strategy": "upsert"})),
    ]}));
    db.sandbox.run(&[]).fails(&["can merge"]);
}

#[test]
fn no_real_value_gets_through_by_reversal_inner_json_or_too_little_noise() {
    let rules = json!([{"fields": "v", "method": "fpe", "reverse": true}, {"fields": "v", "method": "fixed", "when": "${record:value('/k') == 1}"}]);
    masking("in.csv", "k,v\n1,123456\n2,654321\n", json!([]), rules).run(&[]).fails(&["unmasked"]);
    let input = json!({"u": {"c": r#"{"ssn": "CANARY"}"#}}).to_string();
    let sandbox =
        masking("in.jsonl", &input, json!("/u/c/ssn"), json!([{"fields": "/u/c/ssn", "method": "null"}]));
    sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"u": {"c": r#"{"ssn":null}"#}})]);
    for rule in [json!({"method": "noise"}), json!({"method": "noise", "amount": 0.5})] {
        let noisy = masked_values((1..30).collect(), rule);
        assert_eq!(noisy.len(), 29);
        assert!(noisy.iter().zip(1..).all(|(noisy, real)| *noisy != real), "{noisy:?}");
    }
}
