//! The write strategies that keep one row for each key, on every database.

use std::collections::BTreeMap;

use crate::harness::{database::Database, *};

on_every_database!(
    replace_swaps_the_rows_only_after_a_complete_read,
    insert_missing_leaves_existing_rows_alone,
    delete_needs_only_the_key,
    changes_apply_in_input_order,
    a_partial_change_never_makes_a_row,
    rules_decide_in_order,
    random_operations_match_a_model_at_any_commit_size,
    cdc_hash_writes_only_what_changed,
    cdc_hash_tells_compound_keys_and_nulls_apart,
    cdc_hash_notices_what_others_did_to_the_table,
    diff_inserts_updates_skips_and_deletes,
    diff_compares_values_as_the_table_stores_them,
    diff_deletes_nothing_after_a_bad_or_incomplete_input,
    diff_refuses_to_delete_too_large_a_share,
    diff_can_compare_with_another_table,
    soft_deletes_mark_rows_and_revive_them,
    a_missing_row_that_cannot_be_deleted_fails_the_run,
    new_fields_stop_are_ignored_or_become_columns,
    a_load_moves_the_sequence_on,
    a_large_load_copes_with_keys_that_stop_matching,
    a_file_of_only_bad_rows_is_rejected_whole,
    a_field_that_helps_to_choose_the_operation_is_still_data,
    a_child_waits_for_a_parent_that_is_written_at_the_end,
    missing_rows_that_refer_to_each_other_all_go,
);

pub const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, name text)";
pub const ALL: &str = "SELECT * FROM t ORDER BY 1";

fn replace_swaps_the_rows_only_after_a_complete_read(db: Database) {
    db.execute(TABLE).run_csv_load(numbered_csv(1..=5), &json!({}));
    let settings = json!({"strategy": "replace", "on_error": "stop"});
    for broken in ["8,a\n9,b\nx,c\n", "8,a\n9,b\n8,c\n"] {
        db.prepare_csv_load(format!("id,name\n{broken}"), settings.clone())
            .run(&["--commit-rows", "1"])
            .fails(&["line 4"]);
        assert_eq!(db.rows("SELECT count(*), max(id) FROM t"), ["5|5"]);
    }
    let run =
        db.prepare_csv_load(numbered_csv(5..=7), settings.clone()).run(&["--commit-rows", "1"]).succeeds();
    assert_eq!(run.stage("sql_destination")["details"], json!({"inserted": 3, "rows replaced": 5}));
    assert_eq!(db.rows("SELECT id FROM t ORDER BY id"), ["5", "6", "7"]);
    db.prepare_csv_load("id,name\nx,a\n", json!({"strategy": "replace"}))
        .run(&[])
        .fails(&["every record was rejected"]);
    assert_eq!(
        db.run_csv_load("id,name\n", &with(&settings, json!({"allow_empty": true}))),
        json!({"rows replaced": 3})
    );
}

fn insert_missing_leaves_existing_rows_alone(db: Database) {
    db.execute(TABLE).execute("INSERT INTO t VALUES (1, 'old')");
    let figures = db.run_csv_load("id,name\n1,new\n2,x\n2,y\n", &json!({"strategy": "insert_missing"}));
    assert_eq!(figures, json!({"inserted": 1, "skipped": 2}));
    assert_eq!(db.rows(ALL), ["1|old", "2|x"]);
}

fn delete_needs_only_the_key(db: Database) {
    db.execute(TABLE).run_csv_load(numbered_csv(1..=100), &json!({}));
    let input: String = (2..=100).chain([2, 500]).map(|id| format!("{id},why\n")).collect();
    let figures = db.run_csv_load(format!("id,reason\n{input}"), &json!({"strategy": "delete"}));
    assert_eq!(figures, json!({"deleted": 99, "skipped": 2, "no row to delete": 2}));
    assert_eq!(db.rows(ALL), ["1|name 1"]);
}

pub fn changes() -> Json {
    json!({"strategy": "changes", "operation": "${record:value('/op')}"})
}

fn changes_apply_in_input_order(db: Database) {
    db.execute(TABLE).execute("INSERT INTO t VALUES (3, 'old'), (5, 'old')");
    let input =
        "op,id,name\nD,3,\ninsert,3,new\ninsert,4,x\ndelete,4,\nI,5,replayed\nU,6,first seen\nmerge,7,x\n";
    assert_eq!(db.run_csv_load(input, &changes()), json!({"inserted": 3, "updated": 1, "deleted": 2}));
    assert_eq!(db.rows(ALL), ["3|new", "5|replayed", "6|first seen"]);
    assert_eq!(db.rejects(), ["8 operation -"]);

    db.run_csv_load("id,name\n3,x\n", &json!({"strategy": "changes"}));
    assert_eq!(db.rejects(), ["2 operation -"]);
    let mark = json!({"type": "expression_evaluator", "attributes": {"sdc.operation.type": "2"}});
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, mark, db.stage("sql_destination", json!({"strategy": "changes"}))]);
    db.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    assert_eq!(db.rows("SELECT id FROM t ORDER BY id"), ["5", "6"]);
}

fn a_partial_change_never_makes_a_row(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, a text, b text)");
    let input = r#"{"op":"I","id":1,"a":"a","b":"b"}
{"op":"U","id":1,"a":"new"}
{"op":"U","id":1,"b":null}
{"op":"U","id":2,"a":"lost"}
"#;
    let stages = json!([{"type": "file_origin", "path": "in.jsonl"}, db.stage("sql_destination", changes())]);
    for batch_rows in ["1", "100"] {
        _ = std::fs::remove_dir_all(db.execute("DELETE FROM t").sandbox.path("bad"));
        let sandbox = db
            .sandbox
            .write("in.jsonl", input)
            .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
        sandbox.run(&["--batch-rows", batch_rows]).succeeds();
        assert_eq!((db.rows(ALL), db.rejects()), (vec!["1|new|NULL".into()], vec!["4 no_row -".into()]));
    }
}

pub fn by_rules() -> Json {
    let rule = |op: &str, action: &str| json!({"when": format!("${{record:value('/op') == '{op}'}}"), "action": action});
    json!({"strategy": "data_driven", "rules": [rule("I", "insert"), rule("U", "update"), rule("M", "upsert"), rule("D", "delete")]})
}

fn rules_decide_in_order(db: Database) {
    db.execute(TABLE).execute("INSERT INTO t VALUES (1, 'old'), (2, 'old')");
    let settings = json!({"strategy": "data_driven", "rules": [
        {"action": "delete", "active": false},
        {"when": "${record:value('/op') == 'X'}", "action": "error", "description": "cancelled"},
        {"when": "${record:value('/op') == 'S'}", "action": "skip"},
        {"when": "${record:value('/id') > 2}", "action": "insert", "description": "new"},
        {"when": "${record:value('/op') == 'U'}", "action": "update"},
    ]});
    let input = "op,id,name\nX,9,a\nS,junk,b\nU,3,c\nU,1,d\n?,2,e\nU,junk,f\n";
    let figures = json!({
        "inserted": 1, "updated": 1, "skipped": 1,
        "rule 2 (cancelled)": 1, "rule 3": 1, "rule 4 (new)": 1, "rule 5": 1, "no rule": 1,
    });
    assert_eq!(db.run_csv_load(input, &settings), figures);
    assert_eq!(db.rows(ALL), ["1|d", "2|old", "3|c"]);
    assert_eq!(db.rejects(), ["2 rule -", "6 rule -", "7 expression -"]);
    assert_eq!(db.sandbox.records("bad")[0]["cause"], "rule 2 (cancelled) holds");

    db.run_csv_load("op,id,name\n?,2,e\n", &with(&settings, json!({"otherwise": "delete"})));
    assert_eq!(db.rows(ALL), ["1|d", "3|c"]);
}

fn random_operations_match_a_model_at_any_commit_size(db: Database) {
    // Close numbers are looked up as a range, distant ones and text through a staging table.
    for (seed, (kind, suffix)) in (1..).zip([("integer", ""), ("bigint", "000"), ("varchar(9)", "k")]) {
        let (mut roll, mut model, mut input, mut rejects) =
            (dice(seed), BTreeMap::new(), "op,id,n\n".to_owned(), Vec::new());
        for line in 2..400 {
            let (op, id) = (["I", "U", "M", "D"][roll(4)], format!("{}{suffix}", 1 + roll(60)));
            // Only an insert is made to fail: an update that the next one overwrites never reaches the table.
            let n = if op == "I" && roll(8) == 0 { -1 } else { line };
            input.push_str(&format!("{op},{id},{n}\n"));
            match (op, model.contains_key(&id)) {
                ("I", true) => rejects.push(format!("{line} duplicate_key -")),
                ("I", false) if n < 0 => rejects.push(format!("{line} check -")),
                ("D", _) => _ = model.remove(&id),
                ("U", false) => {}
                _ => _ = model.insert(id, n),
            }
        }
        let mut expected: Vec<String> = model.iter().map(|(id, n)| format!("{id}|{n}")).collect();
        expected.sort();
        for commit_rows in ["1000", "37"] {
            db.execute(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t (id {kind} PRIMARY KEY, n integer, CHECK (n > 0))"
            ));
            _ = std::fs::remove_dir_all(db.sandbox.path("bad"));
            db.prepare_csv_load(&input, by_rules()).run(&["--commit-rows", commit_rows]).succeeds();
            let mut rows = db.rows(ALL);
            rows.sort();
            assert_eq!((rows, db.rejects()), (expected.clone(), rejects.clone()), "{kind} {commit_rows}");
        }
    }
}

fn cdc_hash_writes_only_what_changed(db: Database) {
    let settings = json!({"strategy": "cdc_hash", "ignore_changes": "seen"});
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, price decimal(6,2), seen text)");
    assert_eq!(db.run_csv_load("id,price,seen\n2,1.5,mon\n1,,mon\n", &settings), json!({"inserted": 2}));
    assert_eq!(db.run_csv_load("seen,PRICE,id\ntue,,1\ntue,1.50,2\n", &settings), json!({"skipped": 2}));
    assert_eq!(
        db.run_csv_load("id,price,seen\n3,1,wed\n1,8,wed\n2,1.5,wed\n", &settings),
        json!({"inserted": 1, "updated": 1, "skipped": 1})
    );
    assert_eq!(db.rows("SELECT id, seen FROM t ORDER BY id"), ["1|wed", "2|mon", "3|wed"]);
    // Stored hashes outlive releases.
    assert_eq!(
        db.rows("SELECT hash_v1 FROM _pipeline_hashes_t_76033e85f0acf92d WHERE row_key = 2"),
        ["-1642651453320014193"]
    );

    db.sandbox.subcommand(&["reset", "p.json"]).succeeds();
    assert_eq!(db.sandbox.run(&[]).succeeds().stage("sql_destination")["details"], json!({"updated": 3}));
    std::fs::remove_dir_all(db.sandbox.path(".pipeline")).unwrap();
    assert_eq!(db.sandbox.run(&[]).succeeds().stage("sql_destination")["details"], json!({"skipped": 3}));
}

fn cdc_hash_tells_compound_keys_and_nulls_apart(db: Database) {
    let settings = json!({"strategy": "cdc_hash", "create": true, "key": ["a", "b"]});
    let input =
        |values: &str| format!("a,b,c,d\n5,61,{values}\n56,1,{values}\nx|,y,{values}\nx,|y,{values}\n");
    assert_eq!(db.run_csv_load(input("ab,"), &settings), json!({"inserted": 4}));
    for values in ["a,b", ",ab", "\"\",ab", "ab,\"\"", "ab,"] {
        assert_eq!(
            [db.run_csv_load(input(values), &settings), db.run_csv_load(input(values), &settings)],
            [json!({"updated": 4}), json!({"skipped": 4})]
        );
    }
}

fn cdc_hash_notices_what_others_did_to_the_table(db: Database) {
    let settings = json!({"strategy": "cdc_hash"});
    db.execute(&format!("CREATE TABLE t (k {} PRIMARY KEY, n integer CHECK (n < 9))", db.caseless_text()));
    db.run_csv_load("k,n\na,1\nb,1\nc,9\n", &settings);
    db.execute("DELETE FROM t WHERE k = 'b'");
    assert_eq!(db.run_csv_load("k,n\na,1\nb,1\nc,9\n", &settings), json!({"inserted": 1, "skipped": 1}));
    assert_eq!(db.rejects(), ["4 check -"]);
    for (input, strategy) in [("k,n\nA,2\n", &settings), ("k,n\na,2\n", &json!({"strategy": "update"}))] {
        db.run_csv_load(input, strategy);
        assert_eq!(db.run_csv_load("k,n\na,1\n", &settings), json!({"updated": 1}));
    }
}

pub fn diff() -> Json {
    json!({"strategy": "diff", "delete_missing": true})
}

fn diff_inserts_updates_skips_and_deletes(db: Database) {
    db.execute(TABLE)
        .execute("INSERT INTO t VALUES (1, 'same'), (2, 'case'), (3, NULL), (4, 'gone'), (6, NULL)");
    let input = "id,name\n1,same\n2,CASE\n3,\"\"\n5,new\n6,\n";
    assert_eq!(
        db.run_csv_load(input, &json!({"strategy": "diff"})),
        json!({"inserted": 1, "updated": 2, "skipped": 2})
    );
    let run = db.prepare_csv_load(input, diff()).run(&["--commit-rows", "2"]).succeeds();
    assert_eq!(run.stage("sql_destination")["details"], json!({"deleted": 1, "skipped": 5}));
    assert_eq!(db.rows(ALL), ["1|same", "2|CASE", "3|", "5|new", "6|NULL"]);
}

fn diff_compares_values_as_the_table_stores_them(db: Database) {
    let odd = per_database!(db, Sqlite => "any", Postgres => "jsonb", MySql => "enum('[1,2]', 'X')");
    let at = per_database!(db, Sqlite | Postgres => "timestamptz", MySql => "timestamp NULL");
    db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY, code char(5), n decimal(9,3), f float4, at {at}, ok boolean, odd {odd})"));
    let rows: String =
        (0..40).map(|id| format!("{id},ab ,1.5,0.1,2024-01-01T14:00:00+03:00,yes,\"[1,2]\"\n")).collect();
    let input = format!("id,code,n,f,at,ok,odd\n{rows}");
    assert_eq!(
        [db.run_csv_load(&input, &diff()), db.run_csv_load(&input, &diff())],
        [json!({"inserted": 40}), json!({"skipped": 40})]
    );
}

fn diff_deletes_nothing_after_a_bad_or_incomplete_input(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text NOT NULL)")
        .run_csv_load(numbered_csv(1..=5), &json!({}));
    // Refused by the parser, by the conversion, and by the database.
    for bad in ["2,too,many", "x,name", "2,"] {
        db.prepare_csv_load(format!("id,name\n1,new\n{bad}\n"), diff())
            .run(&[])
            .succeeds()
            .says(&["nothing was deleted"]);
        assert_eq!(db.rows("SELECT count(*), max(name) FROM t"), ["5|new"]);
    }
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    std::io::Write::write_all(&mut packed, numbered_csv(3..=9000).as_bytes()).unwrap();
    let stages = json!([{"type": "file_origin", "path": "in.csv.gz"}, db.stage("sql_destination", diff())]);
    let sandbox = db
        .sandbox
        .write("in.csv.gz", &packed.finish().unwrap()[..100_000])
        .pipeline(json!({"stages": stages}));
    sandbox.run(&["--commit-rows", "500"]).fails(&["in.csv.gz"]);
    assert_eq!(db.count("t"), 5);
}

fn diff_refuses_to_delete_too_large_a_share(db: Database) {
    db.execute(TABLE).run_csv_load(numbered_csv(1..=100), &json!({}));
    db.prepare_csv_load(numbered_csv(52..=200), diff())
        .run(&[])
        .fails(&["lacks 51 of the 100 rows", "`max_delete` (50%)"]);
    db.prepare_csv_load(numbered_csv(3..=100), with(&diff(), json!({"max_delete": "1%"})))
        .run(&[])
        .fails(&["lacks 2 of the 100"]);
    assert_eq!(db.rows("SELECT count(*), max(id) FROM t"), ["100|100"]);
    assert_eq!(
        db.run_csv_load(numbered_csv(1..=10), &with(&diff(), json!({"max_delete": "90%"})))["deleted"],
        90
    );
    assert_eq!(db.run_csv_load(numbered_csv([1]), &diff())["deleted"], 9);
}

fn diff_can_compare_with_another_table(db: Database) {
    db.execute(TABLE).execute("INSERT INTO t VALUES (2, 'stale'), (3, 'gone'), (9, 'ours')");
    db.execute("CREATE TABLE was (id integer, name text); INSERT INTO was VALUES (1, 'same'), (2, 'old'), (3, 'gone')");
    let figures = db
        .run_csv_load("id,name\n1,same\n2,changed\n4,new\n", &with(&diff(), json!({"compare_with": "was"})));
    assert_eq!(figures, json!({"inserted": 1, "updated": 1, "deleted": 1, "skipped": 1}));
    assert_eq!(
        (db.rows(ALL), db.count("was")),
        (vec!["2|changed".into(), "4|new".into(), "9|ours".into()], 3)
    );
}

fn soft_deletes_mark_rows_and_revive_them(db: Database) {
    let marked = json!({"column": "gone", "deleted": "Y", "live": "N"});
    for (marker, is_deleted) in [(json!("gone"), "gone IS NOT NULL"), (marked, "gone = 'Y'")] {
        db.execute("DROP TABLE IF EXISTS t");
        let settings = with(&diff(), json!({"soft_delete": marker, "create": true, "key": "id"}));
        let deleted = || db.rows(&format!("SELECT id FROM t WHERE {is_deleted}"));
        db.run_csv_load(numbered_csv(1..=3), &settings);
        assert_eq!(db.run_csv_load(numbered_csv(1..=2), &settings), json!({"deleted": 1, "skipped": 2}));
        assert_eq!(
            (db.run_csv_load(numbered_csv(1..=2), &settings), deleted()),
            (json!({"skipped": 2}), vec!["3".into()])
        );
        assert_eq!(
            (db.run_csv_load(numbered_csv(1..=3), &settings), deleted()),
            (json!({"inserted": 1, "skipped": 2}), vec![])
        );
        db.run_csv_load(
            "op,id,name\nD,1,\nD,2,\nI,2,back\n",
            &with(&changes(), json!({"soft_delete": marker})),
        );
        assert_eq!(
            (deleted(), db.rows("SELECT name FROM t ORDER BY id")),
            (vec!["1".into()], vec!["name 1".into(), "back".into(), "name 3".into()])
        );
    }
}

fn a_missing_row_that_cannot_be_deleted_fails_the_run(db: Database) {
    db.execute(TABLE).run_csv_load(numbered_csv(1..=4), &json!({}));
    db.execute(
        "CREATE TABLE child (id integer, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO child VALUES (3)",
    );
    db.prepare_csv_load(numbered_csv([1]), diff())
        .run(&[])
        .fails(&["cannot be deleted: a foreign key", "`soft_delete`"]);
    assert_eq!(db.count("t"), 4);
    db.prepare_csv_load(numbered_csv([1]), json!({"strategy": "replace"}))
        .run(&[])
        .fails(&["cannot be replaced while", "`diff`"]);
}

fn new_fields_stop_are_ignored_or_become_columns(db: Database) {
    db.execute(TABLE).allow_altering("t");
    let (input, settings) =
        ("id,name,Alt Phone\n1,a,555\n", |choice: &str| json!({"strategy": "diff", "new_fields": choice}));
    db.prepare_csv_load(input, settings("stop"))
        .run(&[])
        .fails(&["no column for the field `Alt Phone`", "`new_fields`"]);
    db.prepare_csv_load(input, settings("ignore")).run(&[]).succeeds().says(&["`Alt Phone` is left out"]);
    assert_eq!(db.rows(ALL), ["1|a"]);
    assert_eq!(
        [db.run_csv_load(input, &settings("add")), db.run_csv_load(input, &settings("add"))],
        [json!({"updated": 1}), json!({"skipped": 1})]
    );
    assert_eq!(db.rows(r#"SELECT "Alt Phone" FROM t"#), ["555"]);
}

fn a_load_moves_the_sequence_on(db: Database) {
    let kinds = per_database!(
        db,
        Sqlite => vec!["integer"],
        Postgres => vec!["serial", "bigint GENERATED ALWAYS AS IDENTITY"],
        MySql => vec!["integer AUTO_INCREMENT"],
    );
    for kind in kinds {
        db.execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id {kind} PRIMARY KEY, name text)"));
        db.run_csv_load(numbered_csv(1..=3), &json!({}));
        db.execute("INSERT INTO t (name) VALUES ('app'); DELETE FROM t WHERE id = 1");
        db.run_csv_load(numbered_csv([1]), &json!({"strategy": "upsert"}));
        db.execute("INSERT INTO t (name) VALUES ('app')");
        assert_eq!(db.rows("SELECT id FROM t WHERE name = 'app' ORDER BY id"), ["4", "5"]);
    }
}

fn a_large_load_copes_with_keys_that_stop_matching(db: Database) {
    db.execute(TABLE).run_csv_load(numbered_csv(0..40_000), &json!({}));
    // A whole window of old keys and then new ones; and the reverse.
    let upsert = json!({"strategy": "upsert"});
    assert_eq!(
        db.run_csv_load(numbered_csv(0..41_000), &upsert),
        json!({"inserted": 1000, "updated": 40_000})
    );
    assert_eq!(
        db.run_csv_load(numbered_csv((40_000..76_000).rev()), &upsert),
        json!({"inserted": 35_000, "updated": 1000})
    );
    assert_eq!(db.count("t"), 76_000);
}

fn a_file_of_only_bad_rows_is_rejected_whole(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text, CHECK (id < 30000))")
        .run_csv_load(numbered_csv(0..30_000), &json!({}));
    for (ids, code) in [(0..30_000, "duplicate_key"), (30_000..32_000, "check")] {
        // The file's rows come in another order, so that it is not the one that was loaded.
        assert_eq!(db.run_csv_load(numbered_csv(ids.clone().rev()), &json!({})), json!({}));
        assert_eq!(db.rejects().iter().filter(|reject| reject.contains(code)).count(), ids.len());
    }
}

fn a_field_that_helps_to_choose_the_operation_is_still_data(db: Database) {
    let by_status = json!({"create": true, "key": "id", "operation": "${record:value('/status') == 'closed' ? 'delete' : 'upsert'}"});
    for more in [json!({"strategy": "changes"}), json!({"strategy": "scd", "roles": {}})] {
        db.execute("DROP TABLE IF EXISTS t")
            .run_csv_load("id,status\n1,trial\n", &with(&by_status, more.clone()));
        db.run_csv_load("id,status\n1,paid\n", &with(&by_status, more));
        assert_eq!(db.rows(ALL), ["1|paid"]);
    }
    db.prepare_csv_load("op,id\nI,2\n", by_rules()).run(&[]).succeeds().says(&["`op` is left out"]);
    db.allow_altering("t").run_csv_load("op,id\nI,3\n", &with(&by_rules(), json!({"new_fields": "add"})));
    assert_eq!(db.rows("SELECT id FROM t WHERE op = 'I'"), ["3"]);
}

fn a_child_waits_for_a_parent_that_is_written_at_the_end(db: Database) {
    db.execute(TABLE).execute(
        "CREATE TABLE child (id integer PRIMARY KEY, name text, FOREIGN KEY (id) REFERENCES t (id))",
    );
    let child =
        db.stage("sql_destination", json!({"name": "child", "input": "file_origin", "table": "child"}));
    let stages =
        json!([{"type": "file_origin", "path": "in.csv"}, db.stage("sql_destination", diff()), child]);
    db.sandbox
        .write("in.csv", numbered_csv(1..=3))
        .pipeline(json!({"stages": stages}))
        .run(&["--commit-rows", "1"])
        .succeeds();
    assert_eq!(db.count("child"), 3);
}

fn missing_rows_that_refer_to_each_other_all_go(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, boss integer, FOREIGN KEY (boss) REFERENCES t (id))");
    db.run_csv_load("id,boss\n1,\n2,1\n3,2\n4,\n", &json!({}));
    assert_eq!(db.run_csv_load("id,boss\n4,\n", &diff()), json!({"deleted": 3, "skipped": 1}));
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn a_reader_sees_the_old_rows_while_they_are_being_replaced() {
    for db in [Database::postgres(), Database::mysql()] {
        db.execute(TABLE).run_csv_load(numbered_csv(1..=5), &json!({}));
        let mut run = db
            .prepare_csv_load(numbered_csv(6..=7), json!({"strategy": "replace"}))
            .spawn_run_pausing_at("written:1", &[]);
        run.wait_until_paused();
        assert_eq!(db.rows("SELECT count(*), max(id) FROM t"), ["5|5"]);
        run.signal("CONT");
        assert_eq!(
            (run.exit_status(), db.rows("SELECT count(*), max(id) FROM t")),
            (Some(0), vec!["2|7".into()])
        );
    }
}

#[test]
fn settings_that_do_not_go_together_are_refused() {
    let cases = [
        (
            json!({"delete_missing": true}),
            "`delete_missing` is for the strategy `diff` or `scd`, and this is `insert`",
        ),
        (json!({"strategy": "data_driven"}), "`data_driven` needs `rules`"),
        (
            json!({"strategy": "data_driven", "rules": [{"when": "yes", "action": "skip"}]}),
            "a condition is one expression",
        ),
        (json!({"strategy": "changes", "operation": "op"}), "`operation` is an expression"),
        (with(&diff(), json!({"max_delete": "5"})), "a share, such as"),
        (json!({"strategy": "cdc_hash", "ledger": false}), "use `diff`"),
        (json!({"strategy": "replace"}), "would lose the rest; use `upsert`"),
        (diff(), "turn `delete_missing` off"),
        (json!({"strategy": "scd", "roles": {}}), "needs the business key"),
        (json!({"strategy": "scd", "key": "id", "roles": {"name": "scd2"}}), "tells versions apart"),
        (json!({"strategy": "scd", "key": "id", "roles": {"a": "version", "b": "version"}}), "the same role"),
        (json!({"strategy": "scd", "key": "id", "roles": {"a": "scd3"}}), "cannot be `scd3`"),
        (
            json!({"key": "id", "mappings": {"insert": {"id": "a"}, "update": {"id": "b"}}}),
            "from different fields",
        ),
    ];
    let db = Database::sqlite();
    for (settings, message) in cases {
        let stages = json!([{"type": "file_origin", "path": "in.csv", "incremental": true}, db.stage("sql_destination", settings)]);
        db.sandbox
            .pipeline(json!({"stages": stages}))
            .subcommand(&["validate", "p.json"])
            .exits(2, &[message]);
    }
}

#[test]
fn older_input_does_no_harm_if_the_later_input_follows_it() {
    let days = ["I,1,a\nI,2,a\nI,3,a\n", "I,1,b\nI,2,b\nD,3,a\n", "I,1,a\nD,2,b\nI,3,c\nI,4,c\n"];
    let changes = json!({"strategy": "changes", "operation": "${record:value('/op')}"});
    let rules = json!([{"when": "${record:value('/op') == 'D'}", "action": "delete"}]);
    for settings in [
        json!({"strategy": "update"}),
        json!({"strategy": "cdc_hash"}),
        json!({"strategy": "diff"}),
        json!({"strategy": "scd", "roles": {}}),
        json!({"strategy": "data_driven", "rules": rules, "otherwise": "upsert", "soft_delete": "gone"}),
        with(&changes, json!({"soft_delete": "gone"})),
        changes,
    ] {
        let (db, settings) =
            (Database::sqlite(), with(&settings, json!({"key": "id", "new_fields": "ignore"})));
        db.execute(
            "CREATE TABLE t (id integer PRIMARY KEY, x text, gone datetime); INSERT INTO t (id) VALUES (1)",
        );
        days.iter().for_each(|day| drop(db.run_csv_load(format!("op,id,x\n{day}"), &settings)));
        let before = db.rows("SELECT * FROM t ORDER BY id");
        db.run_csv_load(format!("op,id,x\n{}", days[1..].concat()), &settings);
        assert_eq!(db.rows("SELECT * FROM t ORDER BY id"), before, "{settings}");
    }
}
