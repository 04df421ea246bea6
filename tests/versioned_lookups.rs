//! `lookup` with `valid_at` and a default member, and what a fetched field is tagged with.

use crate::harness::{database::Database, *};

on_every_database!(
    a_fact_gets_the_version_of_its_time,
    inclusive_end_dates_are_asked_about_and_then_honoured,
    versions_are_asked_for_once_a_commit,
);
on_servers!(zoned_columns_compare_as_instants);

fn valid_at(more: Json) -> Json {
    with(&json!({"field": "at", "effective": "since", "expiration": "until_"}), more)
}

fn settings(more: Json) -> Json {
    json!({"match": {"id": "id"}, "valid_at": valid_at(more), "fetch": {"sk": "sk"}, "default": {"sk": -1}})
}

/// The versions as the table `t` and as `dim.csv`. An empty time is null.
fn dimension<'a>(db: &'a Database, time_type: &str, rows: &[(i32, i32, &str, &str)]) -> &'a Database {
    let literal = |time: &str| if time.is_empty() { "NULL".into() } else { format!("'{time}'") };
    let values = rows
        .iter()
        .map(|(sk, id, since, until)| format!("({sk}, {id}, {}, {})", literal(since), literal(until)));
    db.execute("DROP TABLE IF EXISTS t");
    db.execute(&format!("CREATE TABLE t (sk integer, id integer, since {time_type}, until_ {time_type})"));
    db.execute(&format!("INSERT INTO t VALUES {}", values.collect::<Vec<_>>().join(", ")));
    let lines: String =
        rows.iter().map(|(sk, id, since, until)| format!("{sk},{id},{since},{until}\n")).collect();
    db.sandbox.write("dim.csv", format!("sk,id,since,until_\n{lines}"));
    db
}

fn in_file(db: &Database, settings: &Json) -> Json {
    with(settings, json!({"type": "lookup", "file": db.sandbox.path("dim.csv")}))
}

/// Looks the facts up. Each is a line of `id,at`, with the `sk` that it must get or the code of its rejection.
#[track_caller]
fn check(lookup: Json, facts: &[(&str, &str)]) {
    let lines: String = facts.iter().map(|(fact, _)| format!("{fact}\n")).collect();
    let result = transform(format!("id,at\n{lines}"), json!([lookup]));
    let mut found: Vec<&Json> =
        result.records.as_array().unwrap().iter().map(|record| &record["sk"]).collect();
    for reject in &result.rejects {
        found.insert(reject["line"].as_u64().unwrap() as usize - 2, &reject["code"]);
    }
    let found: Vec<String> = found.iter().map(|value| value.to_string().replace('"', "")).collect();
    let found: Vec<_> = facts.iter().zip(&found).map(|((fact, _), value)| (*fact, value.as_str())).collect();
    assert_eq!(found, facts, "{lookup}");
}

fn run(db: &Database, facts: &str, lookup: Json, flags: &[&str]) -> Finished {
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, lookup, {"type": "file_destination", "path": "out.csv"}]);
    db.sandbox.write("in.csv", format!("id,at\n{facts}")).pipeline(json!({"stages": stages})).run(flags)
}

fn a_fact_gets_the_version_of_its_time(db: Database) {
    let versions = [
        (13, 1, "2024-03-01 12:00:00", ""),
        (11, 1, "2024-01-01 00:00:00", "2024-03-01 12:00:00"),
        (12, 1, "2024-03-01 12:00:00", "2024-03-01 12:00:00"),
        (21, 2, "", "2024-02-01 00:00:00"),
        (22, 2, "2024-06-01 00:00:00", "9999-12-31 00:00:00"),
        (31, 3, "2024-01-01 00:00:00", ""),
        (32, 3, "2024-02-01 00:00:00", "2024-02-05 00:00:00"),
        (33, 3, "2024-02-10 00:00:00", "2024-02-11 00:00:00"),
    ];
    dimension(&db, per_database!(db, Sqlite | MySql => "datetime", Postgres => "timestamp"), &versions);
    let facts = [
        ("1,2023-12-31 23:59:59.999999", "-1"),
        ("1,2024-01-01", "11"),
        ("1,20240301", "11"),
        ("1,2024-03-01T12:00:00", "13"),
        ("1,2024-03-01T13:30:00+02:00", "11"),
        ("1,2024-03-01T07:00:00-05:00", "13"),
        ("1,", "-1"),
        (",2024-01-01", "-1"),
        ("1,soon", "conversion"),
        ("1,2024-02-30", "conversion"),
        ("2,0001-01-01", "21"),
        ("2,2024-02-01", "-1"),
        ("2,9999-12-31 10:00:00", "22"),
        ("3,2024-02-04", "many_matches"),
        ("3,2024-02-07", "31"),
        ("3,2024-03-01", "31"),
        ("4,2024-01-01", "-1"),
    ];
    let plain = settings(json!({}));
    check(db.stage("lookup", plain.clone()), &facts);
    check(
        db.stage("lookup", with(&plain, json!({"query": "SELECT * FROM t", "cache": {"size": 2}}))),
        &facts,
    );
    if db.kind == database::Kind::Sqlite {
        let query = "SELECT * FROM t WHERE id = '${record:value('/id')}'";
        check(db.stage("lookup", with(&plain, json!({"query": query, "match": {}}))), &facts);
        check(in_file(&db, &plain), &facts);
        check(in_file(&db, &with(&plain, json!({"cache": {}}))), &facts);
        dimension(&db, "text", &versions);
        check(db.stage("lookup", plain), &facts);
    }
}

fn inclusive_end_dates_are_asked_about_and_then_honoured(db: Database) {
    let versions = [
        (1, 1, "2024-01-01", "2024-01-31"),
        (2, 1, "2024-02-01", "2024-02-01"),
        (3, 1, "2024-02-02", "2024-03-31"),
        (4, 2, "2024-01-01", "9999-12-31"),
    ];
    let lookup = |more| dimension(&db, "date", &versions).stage("lookup", settings(more));
    run(&db, "1,2024-03-31\n", lookup(json!({})), &[]).fails(&["on the day before", "\"inclusive\": true"]);
    assert!(!db.sandbox.path("out.csv").exists());
    let facts =
        ["1,2024-01-31 23:59:59.5", "1,2024-02-01 09:00:00", "1,2024-03-31", "1,2024-04-01", "2,2030-01-01"];
    for (inclusive, keys) in [(true, ["1", "2", "3", "-1", "4"]), (false, ["-1", "-1", "-1", "-1", "4"])] {
        check(lookup(json!({"inclusive": inclusive})), &facts.into_iter().zip(keys).collect::<Vec<_>>());
    }
}

fn versions_are_asked_for_once_a_commit(db: Database) {
    dimension(&db, "date", &[(1, 1, "2024-01-01", "2024-01-15"), (2, 1, "2024-01-15", "")]);
    let facts: String = (0..200).map(|row| format!("{},2024-01-{:02}\n", row % 5, row % 28 + 1)).collect();
    for (cache, asked) in [(Json::Null, 10), (json!({}), 5)] {
        let lookup = db.stage("lookup", with(&settings(json!({})), json!({"cache": cache})));
        let run = run(&db, &facts, lookup, &["--batch-rows", "10", "--commit-rows", "100"]).succeeds();
        assert_eq!(run.stage("lookup")["details"], json!({"found": 40, "keys asked": asked}));
    }
}

fn zoned_columns_compare_as_instants(db: Database) {
    let (kind, [first, second]) = per_database!(db,
        Postgres => ("timestamptz", ["-infinity", "2024-07-01 02:00:00+02"]),
        MySql => ("datetime", ["2024-01-01 00:00:00", "2024-07-01 00:00:00"]),
    );
    let open = per_database!(db, Postgres => "infinity", MySql => "9999-12-31 23:59:59");
    dimension(&db, kind, &[(1, 1, first, second), (2, 1, second, open)]);
    let facts =
        [("1,2024-07-01T01:59:59+02:00", "1"), ("1,2024-07-01", "2"), ("1,2024-06-30T20:00:00-04:00", "2")];
    check(db.stage("lookup", settings(json!({}))), &facts);
}

#[test]
fn a_zone_and_a_format_say_how_times_are_read() {
    let db = Database::sqlite();
    dimension(&db, "text", &[(1, 1, "01/01/2024", "01/07/2024"), (2, 1, "01/07/2024", "31/12/9999")]);
    check(in_file(&db, &settings(json!({}))), &[("1,2024-02-01", "bad_version"), ("2,2024-02-01", "-1")]);
    let facts = [
        ("1,30/06/2024", "1"),
        ("1,2024-06-30T21:59:59Z", "1"),
        ("1,2024-06-30T22:00:00Z", "2"),
        ("1,2024-06-30 23:00:00", "1"),
        ("1,2024-10-27 02:30:00", "conversion"),
        ("1,06/30/2024", "conversion"),
    ];
    check(in_file(&db, &settings(json!({"zone": "Europe/Paris", "format": "dd/MM/yyyy"}))), &facts);
}

#[test]
fn a_number_is_a_date_and_never_milliseconds() {
    let db = Database::sqlite();
    dimension(&db, "integer", &[(1, 1, "20240101", "20240701"), (2, 1, "20240701", "99991231")]);
    check(
        db.stage("lookup", settings(json!({}))),
        &[("1,2024-06-30", "1"), ("1,2024-07-01", "2"), ("1,1970-01-01 06:00:00", "-1")],
    );
}

#[test]
fn a_version_may_end_a_second_before_the_next() {
    let db = Database::sqlite();
    let versions = [
        (1, 1, "2024-01-01 08:00:00", "2024-01-05 09:59:59"),
        (2, 1, "2024-01-05 10:00:00", "2024-01-09 00:00:00"),
        (3, 1, "2024-01-09 00:00:01", ""),
    ];
    let lookup = |more| in_file(dimension(&db, "text", &versions), &settings(more));
    run(&db, "1,2024-01-05 09:59:58\n", lookup(json!({})), &[]).succeeds();
    run(&db, "1,2024-01-05 09:59:59\n", lookup(json!({})), &[]).fails(&["a second or less", "\"inclusive\""]);
    let facts = [("1,2024-01-05 09:59:59.9", "1"), ("1,2024-01-09", "2"), ("1,2024-01-09 00:00:01", "3")];
    check(lookup(json!({"inclusive": true})), &facts);
}

#[test]
fn facts_find_the_versions_that_scd_made() {
    let db = Database::sqlite();
    let roles = json!({"sk": "surrogate_key", "since": "effective", "until_": "expiration"});
    let load = json!({"strategy": "scd", "create": true, "key": "id", "roles": roles});
    db.run_csv_load("id,city,since\n1,Cork,2024-01-01\n1,Lyon,2024-01-02\n1,Graz,2024-01-03\n", &load);
    let lookup = with(&settings(json!({})), json!({"fetch": {"sk": "city"}, "default": {"sk": "unknown"}}));
    let facts = [
        ("1,2023-12-31", "unknown"),
        ("1,2024-01-01 23:00:00", "Cork"),
        ("1,2024-01-02", "Lyon"),
        ("1,2025-01-01", "Graz"),
    ];
    check(db.stage("lookup", lookup), &facts);
}

#[test]
fn a_plain_lookup_has_a_default_member_in_the_columns_type() {
    let db = Database::sqlite();
    let lookup = json!({"match": {"id": "id"}, "fetch": {"sk": "sk", "from": "since"}, "default": {"SK": "-1"}, "found": "known"});
    let result = transform(
        "id\n1\n2\n",
        json!([dimension(&db, "date", &[(7, 1, "2024-01-01", "")]).stage("lookup", lookup)]),
    );
    let expected = json!([{"id": "1", "sk": 7, "from": "2024-01-01", "known": true}, {"id": "2", "sk": -1, "known": false}]);
    assert_eq!(result.records, expected);
}

#[test]
fn slips_are_explained() {
    let db = Database::sqlite();
    dimension(&db, "date", &[(1, 1, "2024-01-01", "")]);
    for (slip, status, message) in [
        (json!({"on_multiple": "first"}), 2, "would guess between versions"),
        (json!({"on_missing": "error"}), 2, "no record would get the `default`"),
        (json!({"default": {"key": -1}}), 2, "`key` is not one of the fields that `fetch` sets"),
        (json!({"valid_at": valid_at(json!({"zone": "Paris"}))}), 2, "unknown time zone"),
        (json!({"default": {"sk": "none"}}), 1, "the `default` of `sk` does not fit"),
        (json!({"valid_at": valid_at(json!({"expiration": "until"}))}), 1, "did you mean `until_`?"),
        (json!({"valid_at": valid_at(json!({"field": "when"}))}), 1, "no field `when`"),
        (json!({"on_missing": "error", "default": {}}), 1, "no version of the key holds"),
    ] {
        let lookup = db.stage("lookup", with(&settings(json!({})), slip));
        run(&db, "1,2023-01-01\n", lookup, &[]).exits(status, &[message]);
    }
}

#[test]
fn a_test_case_can_give_the_versions() {
    let lookup =
        with(&settings(json!({})), json!({"type": "lookup", "connection": "sqlite:none.db", "table": "t"}));
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"stages": [{"name": "read", "type": "file_origin", "path": "in.csv"}, lookup, {"type": "trash"}]}));
    let facts = json!([{"id": 1, "at": "2024-01-01"}, {"id": 1, "at": "2023-01-01"}]);
    let case = |name: &str, rows: Json, first: i32| json!({"name": name, "given": {"read": facts, "lookup": rows}, "expect": {"trash": [{"sk": first}, {"sk": -1}]}});
    let rows = json!([{"sk": 5, "id": 1, "since": "2024-01-01", "until_": null}]);
    sandbox.write(
        "p.test.json",
        json!({"cases": [case("one", rows, 5), case("none", json!([]), -1)]}).to_string(),
    );
    let run = sandbox.subcommand(&["test"]);
    assert!(run.stdout.ends_with("2 passed, 0 failed\n"), "{}{}", run.stdout, run.stderr);
}

#[test]
fn a_fetch_into_a_masked_field_is_tagged() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "id,ssn\n1,CANARY\n").write("people.csv", "id,number\n1,CANARY\n");
    sandbox.pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.csv", "sensitive": "ssn"},
        {"type": "field_masker", "rules": [{"fields": "ssn", "method": "fixed"}]},
        {"type": "lookup", "file": "people.csv", "match": {"id": "id"}, "fetch": {"ssn": "number"}},
        {"type": "file_destination", "path": "out.csv"},
    ]}));
    sandbox.run(&[]).fails(&["unmasked in DEV: `ssn`"]);
}

#[test]
fn a_policys_rule_covers_the_field_that_a_column_is_fetched_into() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "id\n1\n").write("people.csv", "id,contact,city\n1,CANARY,Cork\n");
    sandbox.write(
        "policy.json",
        json!({"strict": false, "columns": {"*.email": {"method": "null"}}}).to_string(),
    );
    let run = |middle: Json| {
        let lookup = json!({"type": "lookup", "file": "people.csv", "match": {"id": "id"}, "fetch": {"email": "contact", "town": "city"}});
        let stages = json!([{"type": "file_origin", "path": "in.csv", "header": true}, lookup, middle, {"type": "file_destination", "path": "out.csv"}]);
        sandbox.pipeline(json!({"policy": "policy.json", "stages": stages})).run(&[])
    };
    run(json!({"type": "filter", "when": true})).fails(&["unmasked in DEV: `email`"]);
    run(json!({"type": "policy_masker"})).succeeds();
    assert_eq!(sandbox.read("out.csv"), "id,email,town\n1,,Cork\n");
}
