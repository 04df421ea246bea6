//! `replace` and `delete_missing` refuse an input that cannot be the whole of its table.

use crate::harness::{database::Database, *};

on_every_database!(
    one_unreadable_file_among_several_deletes_no_rows,
    a_record_that_passes_for_a_header_is_not_deleted_with_its_file,
    an_empty_or_foreign_input_empties_no_table,
    replace_refuses_a_mass_loss,
    only_a_table_that_is_empty_empties_its_copy
);

fn an_empty_or_foreign_input_empties_no_table(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    let (replace, diff) =
        (json!({"strategy": "replace"}), json!({"strategy": "diff", "delete_missing": true}));
    for strategy in [replace, diff] {
        db.run_csv_load(numbered_csv(1..=3), &strategy);
        for (input, more, cause) in [
            ("", json!({}), "allow_empty"),
            ("id,name\n", json!({"max_delete": "100%"}), "the input is empty"),
            ("Service temporarily unavailable\n", json!({}), "none of the columns"),
            ("error\nbusy\n", json!({"new_fields": "add"}), "none of the columns"),
        ] {
            db.prepare_csv_load(input, with(&strategy, more)).run(&[]).fails(&[cause]);
        }
        let filtered = json!([
            {"type": "file_origin", "path": "in.csv"},
            {"type": "filter", "when": "${record:value('/name') == 'none'}"},
            db.stage("sql_destination", strategy.clone()),
        ]);
        db.sandbox
            .write("in.csv", numbered_csv(1..=3))
            .pipeline(json!({"stages": filtered}))
            .run(&[])
            .fails(&["filtered out", "3 rows"]);
        assert_eq!(db.rows("SELECT * FROM t ORDER BY 1"), ["1|name 1", "2|name 2", "3|name 3"]);

        db.run_csv_load(numbered_csv(1..=30), &strategy);
        db.run_csv_load("", &with(&strategy, json!({"allow_empty": true})));
        assert_eq!(db.count("t"), 0);
        db.run_csv_load("", &strategy);
    }
}

fn replace_refuses_a_mass_loss(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    let replace = json!({"strategy": "replace"});
    db.run_csv_load(numbered_csv(1..=100), &replace);
    db.prepare_csv_load(numbered_csv(1..=49), replace.clone())
        .run(&[])
        .fails(&["lacks 51 of the 100 rows", "max_delete"]);
    db.prepare_csv_load(numbered_csv(1..=89), with(&replace, json!({"max_delete": "10%"})))
        .run(&[])
        .fails(&["lacks 11 of"]);
    let mostly_bad = numbered_csv(1..=10) + &"x,bad\n".repeat(90);
    db.prepare_csv_load(mostly_bad, replace.clone()).run(&[]).fails(&["90 records were rejected"]);
    assert_eq!(db.count("t"), 100);
    db.run_csv_load(numbered_csv(1..=50), &replace);
    db.run_csv_load(numbered_csv(1..=20), &with(&replace, json!({"max_delete": "60%"})));
    db.run_csv_load(numbered_csv(1..=1), &replace);
    assert_eq!(db.count("t"), 1);
}

fn only_a_table_that_is_empty_empties_its_copy(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text); CREATE TABLE s (id integer, name text)");
    db.run_csv_load(numbered_csv(1..=30), &json!({}));
    let run = |origin: Json| {
        let stages =
            [db.stage("sql_origin", origin), db.stage("sql_destination", json!({"strategy": "replace"}))];
        db.sandbox.pipeline(json!({"stages": stages})).run(&[])
    };
    run(json!({"query": "SELECT * FROM t WHERE id < 0"})).fails(&["the input is empty"]);
    let both = json!({"type": "sql_origin", "connection": db.connection(), "tables": ["s", "t"]});
    let stages = [
        both,
        json!({"type": "filter", "when": false}),
        db.stage("sql_destination", json!({"strategy": "replace"})),
    ];
    db.sandbox.pipeline(json!({"stages": stages})).run(&[]).fails(&["filtered out"]);
    run(json!({"table": "s"})).succeeds();
    assert_eq!(db.count("t"), 0);
}

fn one_unreadable_file_among_several_deletes_no_rows(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    for strategy in [json!({"strategy": "replace"}), json!({"strategy": "diff", "delete_missing": true})] {
        let stages =
            [json!({"type": "file_origin", "path": "in/"}), db.stage("sql_destination", strategy.clone())];
        let sandbox = db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
        // An empty file does no harm while no row goes.
        sandbox.write("in/a.csv", numbered_csv(1..=6)).write("in/c.csv", "");
        sandbox.write("in/b.jsonl", "{\"id\": 7}\n").run(&[]).succeeds();
        std::fs::remove_file(sandbox.path("in/c.csv")).unwrap();
        sandbox.write("in/b.jsonl", "").run(&[]).fails(&["a file of the input is empty", "1 of its 7 rows"]);
        // `delete_missing` deletes nothing after a reject.
        let run = sandbox.write("in/b.jsonl", "<html>\n503\n</html>\n").run(&[]);
        assert_eq!(run.status, Some(i32::from(strategy["strategy"] == "replace")), "{}", run.stderr);
        assert_eq!(db.count("t"), 7);
    }
}

fn a_record_that_passes_for_a_header_is_not_deleted_with_its_file(db: Database) {
    db.execute("CREATE TABLE t (code varchar(9) PRIMARY KEY, name text)");
    let origin = json!({"type": "file_origin", "path": "in/", "after": "delete"});
    let sandbox = db
        .sandbox
        .pipeline(json!({"stages": [origin, db.stage("sql_destination", json!({"strategy": "upsert"}))]}));
    sandbox.write("in/a.csv", "AB-CD,Widget\n").run(&[]).fails(&["none of the columns", "`columns`"]);
    assert_eq!(sandbox.files("in").len(), 1);
    sandbox.write("in/a.csv", "code,name\n").run(&[]).succeeds();
    assert!(sandbox.files("in").is_empty());
}
