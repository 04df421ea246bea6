//! `pipeline errors`: the list of rejects, and their replay.

use crate::harness::{database::Database, *};

const INPUT: &str = "id,n,ssn\n1,10,900-00-0001\n2,n/a,900-00-0002\n3,30,900-00-0003\n4,?,900-00-0004\n";

fn file(more: Json) -> Json {
    with(&json!({"name": "read", "type": "file_origin", "path": "in/", "incremental": true}), more)
}

fn convert() -> Json {
    json!({"name": "convert", "type": "type_converter", "fields": {"n": "long"}})
}

/// Turns `n/a` into 0, and leaves `?` as it is.
fn mend() -> Json {
    let n = "${record:value('/n') == 'n/a' ? '0' : record:value('/n')}";
    json!({"name": "mend", "type": "expression_evaluator", "set": {"n": n}})
}

fn mask() -> Json {
    json!({"type": "field_masker", "rules": [{"fields": ["ssn"], "method": "keep_last", "count": 4}]})
}

fn to(folder: &str) -> Json {
    json!({"name": folder, "type": "file_destination", "path": format!("{folder}/"), "format": "jsonl"})
}

fn define(sandbox: &Sandbox, stages: Json) -> &Sandbox {
    sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
}

pub fn errors(sandbox: &Sandbox, flags: &[&str]) -> Finished {
    sandbox.subcommand(&[&["errors", "p.json"], flags].concat())
}

#[track_caller]
pub fn owed(sandbox: &Sandbox) -> usize {
    let list = errors(sandbox, &[]).succeeds().stdout;
    let count = list.lines().next().unwrap().rsplit(": ").next().unwrap();
    if list.contains("no outstanding") { 0 } else { count.parse().unwrap() }
}

/// The field's values in a folder, sorted.
fn values(sandbox: &Sandbox, folder: &str, field: &str) -> String {
    let text = |record: &Json| record[field].to_string().replace('"', "");
    let mut values: Vec<String> = sandbox.records(folder).iter().map(text).collect();
    values.sort();
    values.join(" ")
}

#[test]
fn rejects_are_listed_by_cause_and_can_be_dismissed() {
    let sandbox = Sandbox::new();
    define(
        sandbox.write("in/a.csv", format!("{INPUT}5,50\n")),
        json!([file(json!({})), convert(), to("out")]),
    );
    assert!(errors(&sandbox, &[]).succeeds().stdout.contains("has not run"));
    sandbox.run(&[]).succeeds();
    let list = errors(&sandbox, &[]).succeeds().stdout;
    let rows: Vec<String> = list
        .lines()
        .skip(3)
        .take(2)
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(rows[0], "convert n conversion not a number 2 in/a.csv, line 3", "{list}");
    assert!(rows[1].starts_with("read - ") && rows[1].ends_with(" 1 in/a.csv, line 6"), "{list}");

    assert!(errors(&sandbox, &["--stage", "out", "--dismiss"]).succeeds().stdout.contains("None of the 3"));
    errors(&sandbox, &["--code", "conversion", "--dismiss"]).succeeds();
    assert_eq!((owed(&sandbox), sandbox.records("bad").len()), (1, 3));
    sandbox.subcommand(&["reset", "p.json"]).succeeds();
    assert!(!errors(&sandbox, &[]).succeeds().stdout.contains("a.csv"));
}

#[test]
fn withheld_values_are_read_again_from_the_file_or_its_archive() {
    for settings in [json!({}), json!({"after": "archive", "archive": "done/"})] {
        let (sandbox, read) = (Sandbox::new(), with(&file(settings), json!({"sensitive": "ssn"})));
        define(sandbox.write("in/a.csv", INPUT), json!([read, convert(), mask(), to("out")]))
            .run(&[])
            .succeeds();
        define(&sandbox, json!([read, mend(), convert(), mask(), to("out")]));
        errors(&sandbox, &["--replay"]).fails(&["Replayed 2: 1 delivered, 1 rejected again"]);
        errors(&sandbox, &["--replay"]).fails(&["Replayed 1: 0 delivered, 1 rejected again"]);
        assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0);
        assert_eq!(values(&sandbox, "out", "ssn"), "xxx-xx-0001 xxx-xx-0002 xxx-xx-0003");
        assert_eq!((values(&sandbox, "out", "n").as_str(), owed(&sandbox)), ("0 10 30", 1));
        for path in [sandbox.files(".pipeline"), sandbox.files("bad")].concat() {
            assert!(!String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("900-00"));
        }
        assert!(sandbox.subcommand(&["status", "p.json"]).stdout.contains("replayed"));
    }
}

#[test]
fn without_its_source_a_record_comes_from_the_error_output_unless_part_of_it_was_withheld() {
    for environment in ["PROD", "DEV"] {
        let (sandbox, read) =
            (Sandbox::new().with_variable("PIPELINE_ENV", environment), file(json!({"sensitive": "ssn"})));
        let typed = json!({"name": "typed", "type": "type_converter", "fields": {"id": "decimal(4,2)"}});
        define(sandbox.write("in/a.csv", INPUT), json!([read, typed, convert(), mask(), to("out")]))
            .run(&[])
            .succeeds();
        std::fs::remove_file(sandbox.path("in/a.csv")).unwrap();
        define(&sandbox, json!([read, typed, mend(), convert(), mask(), to("out")]));
        let replay = errors(&sandbox, &["--replay"]);
        let expected = if environment == "PROD" {
            replay.fails(&["1 delivered, 1 rejected again"]);
            ("1.00 2.00 3.00".into(), 1)
        } else {
            replay.fails(&["2: `ssn` was withheld from the error output, and in/a.csv has gone or changed"]);
            ("1.00 3.00".into(), 2)
        };
        assert_eq!((values(&sandbox, "out", "id"), owed(&sandbox)), expected);
    }
}

#[test]
fn a_file_that_has_changed_is_not_taken_for_the_one_that_was_read() {
    let (sandbox, read) = (Sandbox::new(), file(json!({"sensitive": "ssn"})));
    define(sandbox.write("in/a.csv", INPUT), json!([read, convert(), mask(), to("out")])).run(&[]).succeeds();
    sandbox.write("in/a.csv", "id,n,ssn\n7,1,900-00-0007\n8,2,900-00-0008\n");
    errors(&sandbox, &["--replay"]).fails(&["in/a.csv has changed"]);
    assert_eq!(values(&sandbox, "out", "id"), "1 3");
}

#[test]
fn lines_that_could_not_be_parsed_are_parsed_anew() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "id,n\n1,a\n2,b\\,b\n3,c\n");
    define(&sandbox, json!([file(json!({})), to("out")])).run(&[]).succeeds();
    define(&sandbox, json!([file(json!({"escape": "\\"})), to("out")]));
    errors(&sandbox, &["--replay"]).succeeds();
    assert_eq!((values(&sandbox, "out", "n").as_str(), owed(&sandbox)), ("a b,b c", 0));
}

#[test]
fn a_record_goes_only_where_it_is_missing() {
    let copy = with(&to("copy"), json!({"input": "read"}));
    let split = json!([
        {"type": "json_parser", "field": "n"},
        {"type": "field_pivoter", "field": "n"},
    ]);
    let cases = [
        (INPUT, json!([]), json!([copy]), "0 10 30", "1 2 3 4"),
        ("id,n\n1,\"[\"\"5\"\",\"\"n/a\"\",\"\"7\"\"]\"\n", split, json!([]), "0 5 7", ""),
        ("id,n\n1,n/a\n1,n/a\n2,2\n", json!([{"type": "deduplicator"}]), json!([]), "0 2", ""),
    ];
    for (input, before, beside, loaded, copied) in cases {
        let sandbox = Sandbox::new();
        let write = |middle: Json| {
            let parts =
                [json!([file(json!({}))]), before.clone(), middle, json!([to("out")]), beside.clone()];
            define(&sandbox, parts.iter().flat_map(|part| part.as_array().cloned().unwrap()).collect())
        };
        write(json!([convert()])).write("in/a.csv", input).run(&[]).succeeds();
        let replay = errors(write(json!([mend(), convert()])), &["--replay"]);
        assert_eq!(replay.status, Some(input.contains('?').into()), "{}", replay.stderr);
        assert_eq!([values(&sandbox, "out", "n"), values(&sandbox, "copy", "id")], [loaded, copied]);
    }
}

#[test]
fn what_needs_the_whole_input_is_mended_by_a_new_run_instead() {
    let (whole, sort) =
        (json!({"type": "file_destination", "path": "out/all.jsonl"}), json!({"type": "sort", "by": "n"}));
    for last in [vec![whole.clone()], vec![sort, whole]] {
        let (sandbox, read) = (Sandbox::new(), file(json!({"incremental": false})));
        let write = |first: Vec<Json>| define(&sandbox, [first, last.clone()].concat().into());
        write(vec![read.clone(), convert()]).write("in/a.csv", INPUT).run(&[]).succeeds();
        errors(write(vec![read, mend(), convert()]), &["--replay"]).fails(&["needs the whole input"]);
        assert_eq!((values(&sandbox, "out", "id").as_str(), owed(&sandbox)), ("1 3", 2));
        sandbox.run(&[]).succeeds();
        assert_eq!((values(&sandbox, "out", "id").as_str(), owed(&sandbox)), ("1 2 3", 1));
    }
}

#[test]
fn a_replay_that_is_killed_at_any_point_loads_each_record_once() {
    let points = ["spooled", "sealed", "delivering", "written", "delivered", "rejects_published", "released"];
    for (point, is_run_next) in points.into_iter().flat_map(|point| [(point, false), (point, true)]) {
        let db = Database::sqlite();
        let (sandbox, load) = (&db.sandbox, db.stage("sql_destination", json!({"create": true})));
        define(sandbox.write("in/a.csv", INPUT), json!([file(json!({})), convert(), load]))
            .run(&[])
            .succeeds();
        define(sandbox, json!([file(json!({})), mend(), convert(), load]));
        let mut replay = sandbox.command(&["errors", "p.json", "--replay"]);
        let killed = replay.env("PIPELINE_CRASH_AT", format!("{point}:1")).output().unwrap();
        assert_eq!(killed.status.code(), None, "{point}");
        if is_run_next {
            sandbox.run(&[]).succeeds();
        }
        errors(sandbox, &["--replay"]).fails(&["1 of the records failed again"]);
        assert_eq!(
            (db.rows("SELECT id FROM t ORDER BY id").join(" "), owed(sandbox)),
            ("1 2 3".into(), 1),
            "{point}"
        );
    }
}

on_every_database!(a_row_is_found_again_by_its_key, what_a_table_refused_loads_once_it_is_allowed);

fn a_row_is_found_again_by_its_key(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n varchar(5), ssn varchar(11))")
        .execute("INSERT INTO t VALUES (1, '1', '900-00-0001'), (2, 'n/a', '900-00-0002'), (3, '?', '900-00-0003'), (4, '?', '900-00-0004')");
    let read = db.stage("sql_origin", json!({"sensitive": "ssn"}));
    let sandbox = define(&db.sandbox, json!([read, convert(), mask(), to("out")]));
    sandbox.run(&[]).succeeds();
    db.execute("DELETE FROM t WHERE id IN (1, 4)").execute("UPDATE t SET n = '3' WHERE id = 3");
    define(sandbox, json!([read, mend(), convert(), mask(), to("out")]));
    errors(sandbox, &["--replay"]).fails(&["2 delivered", "1: `ssn` was withheld", "no one row"]);
    assert_eq!(values(sandbox, "out", "ssn"), "xxx-xx-0001 xxx-xx-0002 xxx-xx-0003");
    assert_eq!((values(sandbox, "out", "n").as_str(), owed(sandbox)), ("0 1 3", 1));
}

fn what_a_table_refused_loads_once_it_is_allowed(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name varchar(9))")
        .execute("INSERT INTO t VALUES (2, 'old')");
    let sandbox = db.prepare_csv_load(numbered_csv(1..4), json!({}));
    sandbox.run(&[]).succeeds();
    db.execute("DELETE FROM t WHERE id = 2");
    errors(sandbox, &["--replay"]).succeeds();
    assert!(errors(sandbox, &["--replay"]).succeeds().stdout.contains("no outstanding rejects"));
    assert_eq!(db.rows("SELECT name FROM t ORDER BY id"), ["name 1", "name 2", "name 3"]);
}

#[test]
fn a_replay_writes_its_rejects_beside_a_single_error_file() {
    let sandbox = Sandbox::new();
    let read = json!({"name": "read", "type": "file_origin", "path": "in/"});
    let define =
        |stages: Json| sandbox.pipeline(json!({"errors": {"path": "bad/all.jsonl"}, "stages": stages}));
    sandbox.write("in/a.csv", INPUT);
    define(json!([read, convert(), to("out")])).run(&[]).succeeds();
    std::fs::remove_file(sandbox.path("in/a.csv")).unwrap();
    define(json!([read, mend(), convert(), to("out")]));
    errors(&sandbox, &["--replay"]).fails(&["Replayed 2: 1 delivered, 1 rejected again"]);
    // With the source gone, this finds the record only if the first replay put it where the list says.
    errors(&sandbox, &["--replay"]).fails(&["Replayed 1: 0 delivered, 1 rejected again"]);
    assert_eq!(sandbox.read("bad/all.jsonl").lines().count(), 2);
}
