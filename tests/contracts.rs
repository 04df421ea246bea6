//! `expect`, and the columns that an origin expects without it.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use crate::harness::{database::Database, *};

fn reading(sandbox: &Sandbox, origin: Json) -> &Sandbox {
    let origin = with(&json!({"type": "file_origin", "path": "in/", "incremental": true}), origin);
    let out = json!({"type": "file_destination", "path": "out/", "format": "jsonl"});
    sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [origin, out]}))
}

fn loaded(sandbox: &Sandbox) -> usize {
    sandbox.records("out").len()
}

#[test]
fn a_broken_contract_stops_the_run_before_any_of_a_large_file_is_delivered() {
    let rows: String = (1..=9000).map(|id| format!("{id},0.10\n")).collect();
    let trailer = json!({"trailer": "TRAILER,{count},{total:amt}"});
    for (expect, broken, mended, phrase) in [
        (
            json!({"columns": {"id": "long", "amt": "decimal", "note?": "date"}}),
            "0,secret\n",
            "0,1\n",
            "`amt` on line 9002",
        ),
        (json!({"min_rows": 9001}), "", "0,1\n", "it has 9000"),
        (trailer.clone(), "0,1\n", "0,1\nTRAILER,9001,901\n\n", "may be cut short"),
        (trailer.clone(), "0,1\nTRAILER,9002,901", "0,1\nTRAILER, 009001,\"901.00\"", "it has 9001 records"),
        (trailer, "0,1\nTRAILER,9001,901.01\n", "0,1\r\nTRAILER,9001,901.0,,\r\n", "does not add up"),
    ] {
        let sandbox = Sandbox::new();
        reading(&sandbox, json!({"expect": expect})).write("in/a.csv", format!("id,amt\n{rows}{broken}"));
        let run = sandbox.run(&["--commit-rows", "1000"]).fails(&["in/a.csv breaks its contract", phrase]);
        assert_eq!(loaded(&sandbox), 0);
        // The lines before the error have times, in which any digits may stand.
        let error = run.stderr.split_once("error:").unwrap().1;
        assert!(!run.stderr.contains("secret") && !error.contains("901"), "{}", run.stderr);
        sandbox.write("in/a.csv", format!("id,amt\n{rows}{mended}")).run(&[]).succeeds();
        assert_eq!((loaded(&sandbox), sandbox.files("bad").len()), (9001, 0));
    }
}

#[test]
fn json_needs_each_expected_key_in_some_record_and_may_have_a_trailer() {
    let sandbox = Sandbox::new();
    reading(&sandbox, json!({"expect": {"columns": ["id", "amt"], "trailer": r#"{"rows": {count}}"#}}));
    sandbox.write("in/a.jsonl", "{\"id\":1}\n{\"id\":2,\"amt\":1}\n{\"rows\":2}\n").run(&[]).succeeds();
    sandbox.write("in/b.jsonl", "{\"id\":3}\n{\"rows\":1}\n").run(&[]).fails(&["no column `amt`"]);
    assert_eq!(loaded(&sandbox), 2);
}

#[test]
fn a_mistake_in_a_contract_is_a_fault_of_the_file() {
    for (expect, phrase) in [
        (json!({"columns": {"id": "lng"}}), "long"),
        (json!({"trailer": "T,{rows}"}), "{count}"),
        (json!({"max_age": "soon"}), "length of time"),
        (json!({"min_row": 1}), "min_rows"),
    ] {
        reading(&Sandbox::new(), json!({"expect": expect})).run(&[]).exits(2, &[phrase]);
    }
}

#[test]
fn a_feed_is_late_when_its_newest_file_is_too_old_wherever_that_is() {
    let sandbox = Sandbox::new();
    let within =
        |age: &str| reading(&sandbox, json!({"archive": "done/", "expect": {"max_age": age}})).run(&[]);
    let file = File::open(sandbox.write("in/d1.csv", "id\n1\n").path("in/d1.csv")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    within("1h").fails(&["the feed is late", "in/d1.csv", "2h"]);
    within("3h").succeeds();
    within("3h").succeeds();
    sandbox.write("in/d1.csv", "id\n1\n");
    within("1h").fails(&["the feed is late"]);
    sandbox.write("in/d2.csv", "id\n2\n");
    within("1h").succeeds();
}

#[test]
fn a_column_that_earlier_files_had_is_missed_until_that_is_accepted() {
    for (first, second, settings) in [
        ("d1.csv", "d2.csv", json!({})),
        ("mon.csv", "tue.csv", json!({"after": "delete"})),
        ("a.csv", "a.csv", json!({"incremental": false})),
    ] {
        let sandbox = Sandbox::new();
        reading(&sandbox, settings.clone())
            .write(&format!("in/{first}"), "id,name,amt\n1,a,10\n")
            .run(&[])
            .succeeds();
        sandbox.write(&format!("in/{second}"), "Name,id,amount\nb,2,20\n");
        for _ in 0..2 {
            sandbox.run(&[]).fails(&["lacks the column `amt`", r#""expect": {"columns": ["amt?"]}"#]);
        }
        assert_eq!(loaded(&sandbox), 1);
        reading(&sandbox, with(&settings, json!({"expect": {"columns": ["amt?"]}}))).run(&[]).succeeds();
        assert_eq!(loaded(&sandbox), 2);
    }
}

#[test]
fn a_run_that_stopped_at_a_lost_column_goes_on_once_that_is_accepted() {
    let sandbox = Sandbox::new();
    reading(&sandbox, json!({})).write("in/d1.csv", numbered_csv(1..=50)).write("in/d2.csv", "id\n0\n");
    sandbox.run(&["--commit-rows", "10"]).fails(&["in/d2.csv lacks the column `name`, which in/d1.csv had"]);
    reading(&sandbox, json!({"expect": {"columns": "name?"}})).run(&[]).succeeds();
    reading(&sandbox, json!({})).write("in/d3.csv", "id\n-1\n").run(&[]).succeeds();
    assert_eq!(loaded(&sandbox), 52);
}

#[test]
fn older_files_and_files_of_another_kind_need_not_have_a_new_column() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, a text, b text, x text, y text)");
    let origin = json!({"type": "file_origin", "path": "in/", "incremental": true});
    let stages = json!([origin, db.stage("sql_destination", json!({"strategy": "upsert"}))]);
    let sandbox = db.sandbox.pipeline(json!({"stages": stages}));
    for (name, text) in [
        ("d2", "id,a\n1,1\n"),
        ("d4", "id,a,b\n1,1,1\n"),
        ("d2", "id,a\n1,2\n"),
        ("d3", "id,a\n1,3\n"),
        ("d1", "id,a\n1,0\n"),
    ] {
        sandbox.write(&format!("in/{name}.csv"), text).run(&[]).succeeds();
    }
    sandbox.write("in/other.csv", "id,x,y\n1,1,1\n").run(&["--full"]).succeeds();
    sandbox.write("in/other2.csv", "id,x\n1,1\n").run(&[]).fails(&["`y`, which in/other.csv had"]);
}

#[test]
fn a_key_of_json_is_missed_only_if_many_records_had_it_and_many_lack_it() {
    let sandbox = Sandbox::new();
    let send = |day: usize, count: usize, keys: &str| {
        let lines: String = (0..count).map(|id| format!("{{\"id\":{day}{id}{keys}}}\n")).collect();
        let text = format!("{lines}{{\"id\":0{keys},\"rare{day}\":1}}\n");
        reading(&sandbox, json!({})).write(&format!("in/d{day}.jsonl"), text).run(&[])
    };
    send(1, 200, ",\"amt\":1").succeeds();
    send(2, 200, ",\"amt\":null").succeeds();
    send(3, 5, "").succeeds();
    send(4, 200, "").fails(&["lacks the column `amt`"]);
}

#[test]
fn parquet_is_held_to_its_columns_and_their_types() {
    let sandbox = Sandbox::new();
    for (name, text) in [("in/d1.parquet", "{\"id\":1,\"amt\":2}"), ("d2.parquet", "{\"id\":2}")] {
        let stages =
            json!([{"type": "file_origin", "path": "x.jsonl"}, {"type": "file_destination", "path": name}]);
        sandbox.write("x.jsonl", text).pipeline(json!({"stages": stages})).run(&[]).succeeds();
    }
    reading(&sandbox, json!({"expect": {"columns": {"id": "date"}}}))
        .run(&[])
        .fails(&["`id` has the type long"]);
    reading(&sandbox, json!({"expect": {"columns": {"id": "decimal"}}})).run(&[]).succeeds();
    fs::rename(sandbox.path("d2.parquet"), sandbox.path("in/d2.parquet")).unwrap();
    sandbox.run(&[]).fails(&["lacks the column `amt`"]);
}

#[test]
fn a_header_that_contradicts_columns_stops_the_run() {
    for (first_line, header, expected) in [
        ("ID,price,qty", Json::Null, Ok(1)),
        ("1,qty,3", Json::Null, Ok(2)),
        ("nr,cost,qty", json!(true), Ok(1)),
        ("id,qty,price", json!(false), Ok(2)),
        ("id,qty,price", Json::Null, Err("`qty` in cell 2, and not in cell 3")),
        ("id,qty,price", json!(true), Err("`qty` in cell 2, and not in cell 3")),
        ("id,price,qty,tax", json!(true), Err("4 names, and not 3")),
        ("id,cost,qty", Json::Null, Err("its cell 2 is not `price`")),
    ] {
        let sandbox = Sandbox::new();
        reading(&sandbox, json!({"columns": ["id", "price", "qty"], "header": header}));
        let run = sandbox.write("in/a.csv", format!("{first_line}\n1,2,3\n")).run(&[]);
        match expected {
            Ok(records) => assert_eq!(run.succeeds().report["read"], records, "{first_line}"),
            Err(phrase) => _ = run.fails(&["contradicts `columns`", phrase]),
        }
    }
}

on_every_database!(a_table_is_held_to_its_contract);

fn a_table_is_held_to_its_contract(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, day date, amt varchar(9))");
    db.execute("INSERT INTO t VALUES (1, '2024-01-01', '1.5'), (2, '2024-01-02', 'n/a')");
    let run = |expect: Json| {
        let origin = db.stage("sql_origin", json!({"incremental": {"columns": "id"}, "expect": expect}));
        let out = json!({"type": "file_destination", "path": "out/", "format": "jsonl"});
        db.sandbox.pipeline(json!({"stages": [origin, out]})).run(&["--commit-rows", "1"])
    };
    run(json!({"columns": ["id", "t.amount"]})).fails(&["no column `amount`"]);
    run(json!({"columns": {"day": "long"}})).fails(&["`day` has the type date"]);
    run(json!({"columns": {"amt": "decimal"}})).fails(&["`amt` in row 2"]);
    run(json!({"min_rows": 3})).fails(&["it has 2"]);
    assert_eq!(loaded(&db.sandbox), 0);
    for _ in 0..2 {
        run(json!({"columns": {"id": "long", "day": "date"}, "min_rows": 2})).succeeds();
    }
    assert_eq!(loaded(&db.sandbox), 2);
}

#[test]
fn a_trailer_is_found_however_a_spreadsheet_saves_it() {
    for text in
        ["id;amt\n1;2\nTOTAL;1\n", "id\tamt\n1\t2\nTOTAL\t1\n", "id,amt\r\n1,2\r\n,\r\nTOTAL,1\r\n,\r\n,\r\n"]
    {
        let sandbox = Sandbox::new();
        reading(&sandbox, json!({"expect": {"trailer": "TOTAL,{count}"}}))
            .write("in/a.csv", text)
            .run(&[])
            .succeeds();
        assert_eq!(sandbox.records("out"), [json!({"id": "1", "amt": "2"})], "{text}");
    }
}
