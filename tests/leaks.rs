//! No sensitive value gets out by a side door.

use pipeline_api::ChunkReader;

use crate::harness::{database::Database, *};

/// Reads `input` through `stages` into `out/all.jsonl`. `origin` has the origin's settings, its `path` among them.
fn piped(origin: Json, input: &str, stages: Json) -> Sandbox {
    let sandbox = Sandbox::new().with_variable("PIPELINE_MASK_KEY", MASK_KEY);
    sandbox.write(origin["path"].as_str().unwrap(), input);
    let ends = [
        with(&json!({"type": "file_origin"}), origin),
        json!({"type": "file_destination", "path": "out/all.jsonl"}),
    ];
    sandbox.pipeline(json!({"stages": ([&ends[..1], stages.as_array().unwrap(), &ends[1..]].concat())}));
    sandbox
}

fn from_json(record: &Json, sensitive: Json, stages: Json) -> Sandbox {
    piped(json!({"path": "in.jsonl", "sensitive": sensitive}), &record.to_string(), stages)
}

fn mask(rules: Json) -> Json {
    json!({"type": "field_masker", "rules": rules})
}

fn hide(fields: &str) -> Json {
    json!({"fields": fields, "method": "null"})
}

fn hide_and_keep(fields: &str) -> Json {
    with(&hide(fields), json!({"otherwise": "keep"}))
}

fn set(field: &str, expression: &str) -> Json {
    json!({"type": "expression_evaluator", "set": {field: expression}})
}

fn script(source: &str) -> Json {
    json!({"type": "script", "source": source})
}

/// Checks that the canary is in no message, and in no file but the input's.
#[track_caller]
fn kept_secret(sandbox: &Sandbox, finished: Finished) -> Finished {
    let said = format!("{}{}", finished.stdout, finished.stderr);
    assert!(!said.contains("CANARY"), "{said}");
    for file in sandbox.files("") {
        let is_input = file.strip_prefix(sandbox.path("")).unwrap().to_string_lossy().starts_with("in");
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert!(is_input || !text.contains("CANARY"), "in {}", file.display());
    }
    finished
}

#[track_caller]
fn run(sandbox: &Sandbox) -> Finished {
    kept_secret(sandbox, sandbox.run(&["-v", "--audit", "audit.json"]))
}

#[test]
fn each_declared_part_needs_a_rule_of_its_own() {
    let record = json!({"id": 1, "u": {"ssn": "CANARY", "phone": "CANARY", "plan": "gold"}});
    let phone = with(&hide_and_keep("/u/phone"), json!({"when": "${record:value('/id') == 1}"}));
    let parts = json!(["/u/ssn", "/u/phone"]);
    for (sensitive, before) in [
        (&parts, set("id", "${1}")),
        (&json!(["u", "/u/ssn"]), set("id", "${1}")),
        (&parts, script("record.u.phone += \"!\";")),
        (&parts, set("/u/seen", "${true}")),
        (&parts, json!({"type": "sort", "by": "id"})),
    ] {
        let with_rules = |rules| from_json(&record, sensitive.clone(), json!([before, mask(rules)]));
        run(&with_rules(json!([phone, hide("/u/plan")]))).fails(&["`u` (derived from `/u/ssn`)"]);
        let complete = with_rules(json!([phone, hide("/u/ssn")]));
        run(&complete).succeeds();
        assert_eq!(complete.records("out")[0]["u"]["plan"], "gold");
    }
}

#[test]
fn a_part_that_is_copied_within_its_field_needs_a_rule_of_its_own() {
    let record = json!({"u": {"ssn": "\"CANARY\"", "plan": "gold"}});
    for stage in [
        script("record.u.copy = record.u.ssn;"),
        set("/u/copy", "${record:value('/u/ssn')}"),
        json!({"type": "json_parser", "field": "/u/ssn", "into": "/u/copy"}),
    ] {
        for sensitive in ["/u/ssn", "u"] {
            let with_rules = |rules| run(&from_json(&record, json!(sensitive), json!([stage, mask(rules)])));
            with_rules(json!([hide_and_keep("/u/ssn")])).fails(&["`/u/copy`"]);
            with_rules(json!([hide_and_keep("/u/ssn"), hide("/u/copy")])).succeeds();
        }
    }
    let in_place = set("/u/plan", "${str:toUpper(record:value('/u/plan'))}");
    run(&from_json(&record, json!("/u/ssn"), json!([in_place, mask(json!([hide_and_keep("/u/ssn")]))])))
        .succeeds();
}

#[test]
fn a_declared_part_that_is_removed_or_pivoted_can_still_be_accounted_for() {
    let (user, parts) = (json!({"ssn": "CANARY", "phone": "CANARY"}), json!(["/u/ssn", "/u/phone"]));
    let stages =
        json!([{"type": "field_remover", "fields": "/u/ssn"}, mask(json!([hide_and_keep("/u/phone")]))]);
    run(&from_json(&json!({"u": user}), parts.clone(), stages.clone())).succeeds();
    // A remover does not reach into JSON text.
    run(&from_json(&json!({"u": user.to_string()}), parts, stages)).fails(&["derived from `/u/ssn`"]);

    let stages = json!([{"type": "field_pivoter", "field": "u"}, mask(json!([hide("/u/ssn"), hide_and_keep("/u/phone")]))]);
    run(&from_json(&json!({"u": [user]}), json!(["/u[*]/ssn", "/u[*]/phone"]), stages)).succeeds();
}

#[test]
fn a_misspelt_path_in_a_condition_keeps_nothing() {
    let record = json!({"ssn": "CANARY", "home": {"country": "US"}});
    let only_in_us = |path: &str| {
        let rule =
            with(&hide_and_keep("ssn"), json!({"when": format!("${{record:value('{path}') == 'US'}}")}));
        run(&from_json(&record, json!("ssn"), json!([mask(json!([rule]))])))
    };
    only_in_us("/home/contry").fails(&["`/home/contry`", "correct the path in `when`"]);
    only_in_us("/home/country").succeeds();
}

#[test]
fn a_value_keeps_the_tags_of_all_the_fields_that_it_came_from() {
    let record = json!({"k": 1, "a": "CANARY", "b": "CANARY"});
    let through = |stages| run(&from_json(&record, json!(["a", "b"]), stages));
    let drop = json!({"type": "field_remover", "fields": ["a", "b"]});
    for stage in [
        set("c", "${record:value('/a')}${record:value('/b')}"),
        script("record.c = record.a + record.b;"),
        json!({"type": "field_hasher", "fields": ["a", "b"], "into": "c"}),
    ] {
        through(json!([stage, drop])).fails(&["`c` (derived from `a`, `b`)"]);
    }
    let copy = |name: &str| json!({"name": name, "type": "field_mapper", "input": "file_origin", "fields": {"c": name}});
    through(json!([copy("a"), copy("b"), {"type": "sort", "input": ["a", "b"], "by": "c"}]))
        .fails(&["`c` (derived from `a`, `b`)"]);

    // `keep` vouches for the field that the rule is about, and not for another that was mixed into it.
    let some = with(&hide_and_keep("a"), json!({"when": "${record:value('/k') == 2}"}));
    through(json!([script("record.a += record.b;"), mask(json!([some, hide("b")]))]))
        .fails(&["`a` (derived from `b`)"]);
    let nest = script("record.c = #{x: record.a, y: record.b};");
    through(json!([nest, drop, mask(json!([hide_and_keep("/c/x")]))]))
        .fails(&["`c` (derived from `a`, `b`)"]);
    through(json!([nest, drop, mask(json!([hide("/c/y"), hide_and_keep("/c/x")]))])).succeeds();
}

#[test]
fn a_key_made_from_sensitive_text_is_neither_a_field_name_nor_left_by_a_mask() {
    let flatten = json!({"type": "field_flattener"});
    for (text, stage) in [
        ("CANARY=home", set("c", "${str:splitKV(record:value('/c'), '&', '=')}")),
        ("CANARY", script(r#"let map = #{}; map[record.c] = "home"; record.c = map;"#)),
        (r#"{"CANARY": "home"}"#, json!({"type": "json_parser", "field": "c"})),
    ] {
        let through = |rest: Json| {
            let stages = [std::slice::from_ref(&stage), rest.as_array().unwrap()].concat();
            from_json(&json!({"c": text}), json!("c"), stages.into())
        };
        let sandbox = through(json!([flatten, mask(json!([hide("c*")]))]));
        run(&sandbox).fails(&["the sensitive field `c`", "`safe_keys`"]);
        kept_secret(&sandbox, sandbox.subcommand(&["preview", "p.json"])).fails(&["`safe_keys`"]);
        kept_secret(&sandbox, sandbox.run(&["--env", "PROD"])).fails(&["`safe_keys`"]);
        run(&through(json!([mask(json!([{"fields": "c", "method": "hash"}])), flatten])))
            .fails(&["no mask reaches a key"]);

        let pivot = json!({"type": "field_pivoter", "field": "c", "key_into": "key"});
        run(&through(json!([pivot, mask(json!([hide("c")]))]))).fails(&["`key` (derived from `c`)"]);
        run(&through(json!([pivot, mask(json!([hide("c"), hide("key")]))]))).succeeds();
    }
    let attribute = script("record.set_attribute(record.c, 1);");
    run(&from_json(&json!({"c": "CANARY"}), json!("c"), json!([attribute])))
        .fails(&["name of a new attribute"]);
}

#[test]
fn keys_that_are_only_names_can_be_flattened() {
    let home = json!({"street": "CANARY"});
    let flat = |value: Json, sensitive: &str, before: Json, settings: Json| {
        let flatten = with(&json!({"type": "field_flattener"}), settings);
        let sandbox = from_json(
            &json!({"c": value}),
            json!(sensitive),
            json!([before, flatten, mask(json!([hide("c*")]))]),
        );
        run(&sandbox).succeeds();
        sandbox.records("out")[0].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    let (parse, nothing) =
        (json!({"type": "json_parser", "field": "c"}), json!({"type": "filter", "when": true}));
    assert_eq!(flat(home.clone(), "c", nothing.clone(), json!({})), ["c.street"]);
    assert_eq!(flat(home.clone(), "c", script("record.c.seen = 1;"), json!({})), ["c.seen", "c.street"]);
    assert_eq!(
        flat(home.to_string().into(), "c", parse.clone(), json!({"safe_keys": "street"})),
        ["c.street"]
    );
    assert_eq!(flat(home.to_string().into(), "/c/street", parse, json!({})), ["c.street"]);

    let keyed = json!({"c": {"CANARY@mail.example": "home"}});
    run(&from_json(&keyed, json!("c"), json!([{"type": "field_flattener"}]))).fails(&["`safe_keys`"]);
    for method in ["hash", "scrub"] {
        run(&from_json(&keyed, json!("c"), json!([mask(json!([{"fields": "c", "method": method}]))])))
            .fails(&["a key within it looks like personal data"]);
    }
}

#[test]
fn a_file_that_has_lost_its_header_is_neither_written_nor_quoted() {
    let input = "CANARY Smith,CANARY name,Cork\nCANARY Lee,Gout,Oslo\n";
    let reading =
        |settings: Json, stages: Json| piped(with(&json!({"path": "in.csv"}), settings), input, stages);
    let map = json!([{"type": "field_mapper", "fields": {"who": "name"}}]);
    for sensitive in [json!(["name?", "diagnosis?"]), json!("*")] {
        run(&reading(json!({"sensitive": sensitive}), json!([])))
            .fails(&["may be a record", "\"header\": true"]);
    }
    run(&reading(json!({"sensitive": "name"}), json!([]))).fails(&["no such field"]);
    run(&reading(json!({}), map.clone())).fails(&["no field `name`"]);
    run(&reading(json!({"header": true, "sensitive": "name?"}), map)).fails(&["no field `name`"]);
    let copy = json!([set("who", "${record:value('/name')}"), {"type": "field_remover", "keep": "who"}]);
    run(&reading(json!({}), copy)).fails(&["no field `name`"]);

    let lookup = json!([{"type": "lookup", "file": "in-people.csv", "match": {"name": "id"}}]);
    run(piped(json!({"path": "in.csv"}), "id\n1\n", lookup).write("in-people.csv", input))
        .fails(&["no column `name`"]);

    let governed = reading(json!({}), json!([{"type": "policy_masker"}]));
    governed
        .write("policy.json", json!({"columns": {"*.*": "safe", "*.name": {"method": "null"}}}).to_string())
        .pipeline(with(&exact(&governed.read("p.json")), json!({"policy": "policy.json"})));
    run(&governed).fails(&["may be a record"]);

    let settings = json!({"path": "in.csv", "sensitive": "name?", "header": true});
    run(&piped(settings, "city\nCork\n", json!([]))).succeeds();
}

#[test]
fn a_folder_that_is_named_after_a_sensitive_value_is_not_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("in/ssn=CANARY/a.jsonl", r#"{"ssn": "CANARY", "n": "x"}"#).pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in/**/*.jsonl", "sensitive": "ssn"},
        {"type": "type_converter", "fields": {"n": "long"}},
        {"type": "trash"},
    ]}));
    kept_secret(&sandbox, sandbox.run(&[])).fails(&["`ssn` is in the names of the files' folders"]);
}

#[test]
fn a_lookup_of_every_column_does_not_put_a_masked_value_back() {
    let run = |settings: Json| {
        let lookup = with(&json!({"type": "lookup", "file": "in.csv", "match": {"id": "id"}}), settings);
        let origin = json!({"path": "in.csv", "sensitive": "ssn"});
        let sandbox =
            piped(origin, "id,ssn,city\n1,CANARY,Cork\n", json!([mask(json!([hide("ssn")])), lookup]));
        kept_secret(&sandbox, sandbox.run(&[]))
    };
    run(json!({})).fails(&["written unmasked", "`ssn`"]);
    run(json!({"fetch": {"town": "city"}})).succeeds();
}

#[test]
fn a_failing_case_withholds_tagged_values_and_still_compares_them() {
    let stages = json!([
        {"name": "find", "type": "lookup", "file": "in-people.csv", "match": {"id": "id"}, "sensitive": "ssn"},
        {"name": "note", "type": "expression_evaluator", "attributes": {"copy": "${record:value('/ssn')}"}},
        mask(json!([hide("ssn")])),
    ]);
    let sandbox = piped(json!({"path": "in.csv"}), "", stages);
    sandbox.write("in-people.csv", "id,ssn,city\n1,CANARY,Cork\n");
    let test = |environment: &str, expected: Json| {
        let case = json!({"name": "c", "environment": environment, "given": {"file_origin": [{"id": "1"}]}, "expect": {"note": expected}});
        sandbox.write("in.test.json", json!({"pipeline": "p.json", "cases": [case]}).to_string());
        kept_secret(&sandbox, sandbox.subcommand(&["test", "--junit", "junit.xml"]))
    };
    for environment in ["DEV", "PROD"] {
        let wrong = test(environment, json!([{"ssn": "1", "@copy": "1", "city": "Oslo"}]))
            .fails(&["1 of 1 cases failed"])
            .stdout;
        assert!(wrong.matches("+ (withheld)").count() == 2 && wrong.contains("+ \"Cork\""), "{wrong}");
        let surplus = test(environment, json!([])).fails(&["1 of 1 cases failed"]).stdout;
        assert!(surplus.contains(r#"+ {"id":"1","ssn":(withheld),"city":"Cork"}"#), "{surplus}");
    }
    test("DEV", json!([{"ssn": "CANARY"}])).succeeds();
}

#[test]
fn a_case_takes_its_origins_format_as_a_run_does() {
    for (origin, attributes, is_json) in [
        (json!({"path": "json-exports/a.csv"}), json!({}), false),
        (json!({"path": "a.json", "format": "csv"}), json!({}), false),
        (json!({"path": "A.JSONL.gz"}), json!({}), true),
        (json!({"path": "a.txt", "format": "jsonl"}), json!({}), true),
        (json!({"path": "json/*"}), json!({"@file": "json/a.csv"}), false),
        (json!({"path": "feed/*"}), json!({"@file": "feed/a.ndjson"}), true),
    ] {
        // Only JSON may lack a field that a stage names.
        let sandbox = piped(origin.clone(), "", json!([{"type": "field_mapper", "fields": {"b": "b"}}]));
        let given = json!({"file_origin": [with(&json!({"a": "1"}), attributes)]});
        let case = json!({"name": "c", "given": given, "expect": {"field_mapper": [{}]}});
        let result = sandbox.write("p.test.json", json!({"cases": [case]}).to_string()).subcommand(&["test"]);
        assert_eq!(result.status == Some(0), is_json, "{origin}: {}", result.stdout);
        assert_eq!(result.stdout.contains("no field `b`"), !is_json, "{origin}: {}", result.stdout);
    }
}

/// What the first release saves for the values `CANARY-1` and `CANARY-2`.
const UNKEYED_HASHES: &str = "0 fm+lXUs8ApNQ8Pzbv8x75H6OOBiEOpw7KoB8dD66jA0=";

fn deduplicating(sandbox: &Sandbox, origin: Json) -> &Sandbox {
    sandbox.pipeline(json!({"stages": [
        with(&json!({"type": "file_origin", "path": "in/"}), origin),
        {"type": "deduplicator", "fields": "ssn"},
        {"type": "field_remover", "fields": "ssn"},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]}))
}

fn saved_hashes(sandbox: &Sandbox) -> Vec<String> {
    let store = sandbox.files(".pipeline").into_iter().find(|file| file.ends_with("state.db")).unwrap();
    let store = Database { url: format!("sqlite:{}", store.display()), ..Database::sqlite() };
    store.rows("SELECT value FROM _pipeline_marks WHERE stage = 'deduplicator' AND key LIKE 'block%' AND value <> ''")
}

fn ids(sandbox: &Sandbox) -> String {
    sandbox.records("out").iter().map(|record| record["id"].as_str().unwrap()).collect()
}

#[test]
fn a_deduplicator_puts_the_hashes_of_an_earlier_release_under_the_key() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1.csv", "id,ssn\n1,CANARY-1\n2,CANARY-2\n");
    deduplicating(&sandbox, json!({"incremental": true})).run(&[]).succeeds();
    assert_eq!(saved_hashes(&sandbox), [UNKEYED_HASHES]);

    deduplicating(&sandbox, json!({"incremental": true, "sensitive": "ssn"}));
    sandbox
        .write("in/2.csv", "id,ssn\n3,CANARY-1\n4,CANARY-4\n")
        .run(&[])
        .fails(&["`ssn`", "PIPELINE_MASK_KEY"]);
    sandbox.run_with_key(&[]).succeeds();
    let [keyed] = &saved_hashes(&sandbox)[..] else { panic!("three hashes make one block") };
    assert!(keyed.starts_with("0 "), "{keyed}");
    assert!(!sandbox.read_all(".pipeline").contains(&UNKEYED_HASHES[2..22]), "an unkeyed hash is left");

    sandbox.write("in/3.csv", "id,ssn\n5,CANARY-2\n6,CANARY-4\n7,CANARY-7\n");
    sandbox
        .run_command(sandbox.command(&["run", "p.json"]).env("PIPELINE_MASK_KEY", MASK_KEY.replace('1', "2")))
        .fails(&["a mask key that this run doesn't have"]);
    sandbox.run_with_key(&[]).succeeds();
    assert_eq!(ids(&sandbox), "1247");
}

#[test]
fn a_deduplicator_resumes_on_sensitive_values_only_under_a_key() {
    for key in [MASK_KEY, ""] {
        let sandbox = Sandbox::new().with_variable("PIPELINE_MASK_KEY", key);
        sandbox.write("in/1.csv", "id,ssn\n1,CANARY-1\n2,CANARY-2\n3,CANARY-1\n4,CANARY-4\n5,CANARY-1\n");
        deduplicating(&sandbox, json!({"sensitive": "ssn"}));
        let flags = ["--batch-rows", "1", "--commit-rows", "1"];
        assert_eq!(sandbox.spawn_run_crashing_at("sealed:1", &flags).exit_status(), None);
        assert_eq!(saved_hashes(&sandbox).is_empty(), key.is_empty());
        if key.is_empty() {
            sandbox.run(&flags).fails(&["had no mask key", "--restart"]);
            sandbox.run(&["--restart"]).fails(&["empty the target"]);
            std::fs::remove_dir_all(sandbox.path("out")).unwrap();
            assert_eq!(sandbox.run(&["--restart"]).succeeds().report["delivered"], 3);
            assert!(saved_hashes(&sandbox).is_empty());
        } else {
            sandbox.run(&flags).succeeds();
            assert_eq!(ids(&sandbox), "124");
        }
    }
}

#[test]
fn an_incremental_script_does_not_silently_forget_its_state() {
    let count = script("state[record.ssn] = (state[record.ssn] ?? 0) + 1; record.nth = state[record.ssn];");
    let hash = mask(json!([{"fields": ["ssn"], "method": "hash"}]));
    let sandbox = Sandbox::new().with_variable("PIPELINE_MASK_KEY", MASK_KEY);
    let through = |first: &Json, second: &Json| {
        run(sandbox.pipeline(json!({"stages": [
            {"type": "file_origin", "path": "in/", "incremental": true, "sensitive": "ssn"},
            first,
            second,
            {"type": "file_destination", "path": "out/", "format": "jsonl"},
        ]})))
    };
    sandbox.write("in/1.csv", "ssn\nCANARY\n");
    through(&count, &hash).fails(&["`state` cannot be saved", "`hash`"]);
    through(&hash, &count).succeeds();
    sandbox.write("in/2.csv", "ssn,more\nCANARY,1\n");
    through(&hash, &count).succeeds();
    assert_eq!(sandbox.records("out")[1]["nth"], 2);
}

fn governed(policy: Json, records: &str, stages: Json) -> Sandbox {
    let sandbox = piped(json!({"path": "in.jsonl"}), records, stages);
    let file = with(&exact(&sandbox.read("p.json")), json!({"policy": "policy.json"}));
    sandbox.write("policy.json", policy.to_string()).pipeline(file);
    sandbox
}

#[test]
fn a_strict_policy_refuses_the_parts_that_it_does_not_list() {
    let entry = json!([{"path": "/kin/mail?", "method": "null"}, {"safe": ["/plan", "/tags[*]", "/flags/*", "/app/**"]}]);
    let masking = |policy: Json, value: &Json| {
        let policy = with(&json!({"columns": {"in.u": entry}}), policy);
        governed(policy, &json!({"u": value}).to_string(), json!([{"type": "policy_masker"}]))
    };
    let listed = json!({"PLAN": "gold", "kin": [{"mail": "CANARY"}], "tags": ["a"], "flags": {"x": 1}, "app": {"a": [{"b": 1}]}});
    for (more, path) in [
        (json!({"ssn": "CANARY"}), "`/ssn`"),
        (json!({"kin": [{"mail": "CANARY", "phone": "CANARY"}]}), "`/kin[*]/phone`"),
        (json!({"kin": json!({"phone": "CANARY"}).to_string()}), "`/kin/phone`"),
        (json!({"PLAN": {"owner": "CANARY"}}), "`/PLAN/owner`"),
        (json!({"PLAN": json!({"owner": "CANARY"}).to_string()}), "`/PLAN/owner`"),
        (json!({"CANARY Smith": null}), "`/*`"),
        (json!({"flags": {"CANARY@mail.example": 1}}), "`/flags/*`"),
    ] {
        let value = with(&listed, more);
        run(&masking(json!({}), &value)).fails(&["strict", "`in.u`", path]);
        run(&masking(json!({}), &value.to_string().into())).fails(&[path]);
    }
    run(&masking(json!({}), &listed)).succeeds();
    run(&masking(json!({"strict": false}), &with(&listed, json!({"more": 1})))).succeeds();
    run(&masking(json!({"columns": {"in.u": {"safe": "/a", "method": "null"}}}), &listed))
        .exits(2, &["on their own"]);

    // A field_masker's `keep` doesn't overrule the policy's other rules.
    let policy =
        json!({"columns": {"in.u": [{"path": "/a", "method": "null"}, {"path": "/b", "method": "null"}]}});
    run(&governed(
        policy,
        r#"{"u": {"a": 1, "b": "CANARY"}}"#,
        json!([mask(json!([hide_and_keep("/u/a")]))]),
    ))
    .fails(&["`u` (derived from `/u/b`)"]);
}

on_every_database!(
    a_draft_masks_a_json_key_that_its_sample_lacked,
    a_lookup_sends_no_sensitive_key_to_the_database_that_is_being_loaded,
);

fn a_draft_masks_a_json_key_that_its_sample_lacked(db: Database) {
    let document = per_database!(db, Sqlite => "text", Postgres => "jsonb", MySql => "json");
    let sandbox = &db.sandbox;
    db.execute(&format!(
        r#"CREATE TABLE t (id integer PRIMARY KEY, profile {document}, prefs {document}, spare {document});
           INSERT INTO t VALUES
           (1, '{{"email": "CANARY@mail.example", "plan": "gold", "tags": [], "by year": {{"2024": [1, {{"n": null}}]}}}}', '{{"dark": true}}', '{{}}'),
           (2, '{{"plan": {{"tier": 2}}, "inner": "[1]", "more": {{}}}}', '[{{"dark": false}}]', NULL)"#
    ));
    let copy = |environment: &str| {
        let target = db.sibling();
        let finished = sandbox.subcommand_with_key(&[
            "copy",
            &db.url,
            &target.url,
            "--policy",
            "policy.json",
            "--env",
            environment,
        ]);
        assert!(!finished.stderr.contains("CANARY"), "{}", finished.stderr);
        (finished, target)
    };
    sandbox.subcommand(&["scan", &db.url]).succeeds();
    let (finished, target) = copy("DEV");
    finished.succeeds();
    assert!(!target.rows("SELECT profile FROM t").concat().contains("CANARY"));
    let unmasked = "SELECT prefs, spare FROM t ORDER BY id";
    assert_eq!(target.rows(unmasked).concat().replace(' ', ""), db.rows(unmasked).concat().replace(' ', ""));

    let later = r#"'{"ssn": "CANARY", "CANARY": 1}'"#;
    db.execute(&format!("UPDATE t SET spare = {later}, prefs = {later}, profile = {later} WHERE id = 2"));
    for environment in ["DEV", "PROD"] {
        let (finished, target) = copy(environment);
        finished.succeeds();
        let rows = target.rows("SELECT * FROM t");
        assert!(rows.len() == 2 && !rows.concat().contains("CANARY"), "{rows:?}");
    }
}

fn a_lookup_sends_no_sensitive_key_to_the_database_that_is_being_loaded(db: Database) {
    db.execute("CREATE TABLE known (ssn varchar(20)); CREATE TABLE t (ssn varchar(20), seen boolean)");
    db.sandbox.write("in.csv", "ssn\nCANARY\n").pipeline(
        json!({"connections": {"db": db.connection()}, "stages": [
            {"type": "file_origin", "path": "in.csv", "sensitive": "ssn"},
            db.stage("lookup", json!({"table": "known", "match": {"ssn": "ssn"}, "found": "seen"})),
            mask(json!([hide("ssn")])),
            {"type": "sql_destination", "connection": "db", "table": "t"},
        ]}),
    );
    db.sandbox.run(&[]).fails(&["`ssn` would be sent to a connection that is not production"]);
    db.sandbox.run(&["--env", "PROD"]).succeeds();
}

#[test]
fn a_key_that_is_computed_from_a_merging_mask_alone_is_refused() {
    for (stage, is_refused) in [
        (set("id", "${str:toUpper(record:value('/ssn'))}"), true),
        (script("record.id = record.ssn.to_upper();"), true),
        (json!({"type": "field_hasher", "fields": "ssn", "into": "id"}), true),
        (set("id", "${record:value('/ssn')}${record:value('/n')}"), false),
        (set("id", "${record:value('/ssn')}${record:id()}"), false),
        (script("record.id = record.ssn + record.n;"), false),
    ] {
        let db = Database::sqlite();
        db.sandbox.write("in.csv", "n,ssn\n1,a\n2,b\n").pipeline(json!({"stages": [
            {"type": "file_origin", "path": "in.csv"},
            mask(json!([{"fields": "ssn", "method": "fixed"}])),
            stage,
            db.stage("sql_destination", json!({"create": true, "key": "id", "strategy": "upsert"})),
        ]}));
        let finished = db.sandbox.run(&[]);
        assert_eq!(finished.stderr.contains("can merge"), is_refused, "{stage}: {}", finished.stderr);
        assert_eq!(db.count_if_exists("t"), if is_refused { None } else { Some(2) });
    }
}

/// The fingerprints that reach a table with the field `v`, as its sealed chunk has them.
fn fingerprints(key: &str, rule: Json, after: Json) -> Vec<String> {
    let db = Database::sqlite();
    db.sandbox.write("in.csv", "ssn\n123456\n").pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.csv"},
        mask(json!([with(&rule, json!({"fields": "ssn"}))])),
        after,
        {"type": "field_remover", "keep": "v"},
        db.stage("sql_destination", json!({"create": true})),
    ]}));
    let mut command = db.sandbox.command(&["run", "p.json"]);
    command.env("PIPELINE_MASK_KEY", key).env("PIPELINE_CRASH_AT", "sealed:1").output().unwrap();
    let chunks = db
        .sandbox
        .files(".pipeline")
        .into_iter()
        .flat_map(|file| ChunkReader::open_files(vec![file], 1).next());
    let columns = chunks.flatten().flat_map(|batch| batch.columns);
    columns.flat_map(|column| column.masking).flat_map(|masking| masking.fingerprints).collect()
}

#[test]
fn a_fingerprint_follows_a_masked_value_and_changes_only_with_its_rule_or_key() {
    let (hash, rename) =
        (json!({"method": "hash"}), json!({"type": "field_renamer", "fields": {"ssn": "v"}}));
    let first = fingerprints(MASK_KEY, hash.clone(), rename.clone());
    assert_eq!(first.len(), 1);
    for computed in [
        set("v", "${str:toUpper(record:value('/ssn'))}"),
        script("record.v = record.ssn.to_upper();"),
        json!({"type": "field_hasher", "fields": "ssn", "into": "v"}),
    ] {
        assert_eq!(fingerprints(MASK_KEY, hash.clone(), computed), first);
    }
    let with_length =
        |length: u8| fingerprints(MASK_KEY, with(&hash, json!({"length": length})), rename.clone());
    assert_eq!(with_length(32), first);
    assert_ne!(with_length(40), first);
    assert_ne!(fingerprints(&MASK_KEY.replace('1', "2"), hash, rename), first);
}
