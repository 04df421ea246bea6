//! Slips that span a feed's origin, its stages and its targets. Each must give the right table, or stop with a remedy that
//! does.

use std::{
    fs::{self, File},
    io::Write,
    time::{Duration, UNIX_EPOCH},
};

use crate::harness::{database::Database, *};

fn feed(db: &Database, origin: Json, between: Json, load: Json) -> &Sandbox {
    let mut stages = vec![with(&json!({"type": "file_origin", "path": "in/*", "incremental": true}), origin)];
    stages.extend(between.as_array().cloned().unwrap());
    stages.push(db.stage("sql_destination", with(&json!({"create": true}), load)));
    db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
}

fn csv(rows: &str) -> String {
    format!("id,amt\n{}\n", rows.replace(' ', "\n"))
}

fn send<'a>(sandbox: &'a Sandbox, name: &str, rows: &str) -> &'a Sandbox {
    sandbox.write(&format!("in/{name}"), csv(rows))
}

fn table(db: &Database) -> String {
    db.rows("SELECT id, amt FROM t ORDER BY id, amt").join(" ").replace('|', ",")
}

fn upsert() -> Json {
    json!({"strategy": "upsert", "key": "id"})
}

fn by_file() -> Json {
    json!({"strategy": "replace", "scope": {"file": "source"}})
}

fn archive() -> Json {
    json!({"archive": "done/"})
}

fn convert() -> Json {
    json!({"type": "type_converter", "fields": {"amt": "long"}})
}

#[test]
fn a_row_that_is_corrected_at_the_watermark_is_inserted_once() {
    for order in [["replay", "run"], ["run", "replay"]] {
        let db = Database::sqlite();
        db.execute(
            "CREATE TABLE s (id integer PRIMARY KEY, amt text); INSERT INTO s VALUES (1, '1'), (2, 'x')",
        );
        let read = db.stage("sql_origin", json!({"table": "s", "incremental": {"columns": "id"}}));
        let stages = json!([read, convert(), db.stage("sql_destination", json!({"create": true}))]);
        let sandbox = db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
        sandbox.run(&[]).succeeds();
        db.execute("UPDATE s SET amt = '2' WHERE id = 2");
        for step in order {
            if step == "run" {
                sandbox.run(&[])
            } else {
                sandbox.subcommand(&["errors", "p.json", "--replay"])
            }
            .succeeds();
        }
        assert_eq!(table(&db), "1,1 2,2");
        assert!(sandbox.subcommand(&["errors", "p.json"]).stdout.contains("no outstanding"));
    }
}

#[test]
fn a_late_file_undoes_no_corrected_error_record() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), json!([convert()]), upsert());
    send(send(sandbox, "d1.csv", "1,10"), "d3.csv", "1,oops").run(&[]).succeeds();
    sandbox.write("fixed.jsonl", sandbox.read_all("bad").replace("oops", "30"));
    sandbox.subcommand(&["errors", "p.json", "--replay", "--from", "fixed.jsonl"]).succeeds();
    send(sandbox, "d2.csv", "1,20 2,2")
        .run(&[])
        .fails(&["corrected error record of its line 2", "same corrections"]);
    send(sandbox, "d3.csv", "1,30").run(&[]).succeeds();
    assert_eq!(table(&db), "1,30 2,2");
}

#[test]
fn a_table_that_has_lost_rows_gets_them_back_from_the_archive() {
    let restore = "DELETE FROM t WHERE id = '2'; DELETE FROM _pipeline_ledger; INSERT INTO _pipeline_ledger SELECT * FROM backup";
    for (loss, flags) in
        [(restore, &["--restart"][..]), ("DROP TABLE t", &["--restart"]), ("DELETE FROM t", &["--full"])]
    {
        let db = Database::sqlite();
        let sandbox = feed(&db, archive(), json!([]), json!({}));
        send(sandbox, "d1.csv", "1,1").run(&[]).succeeds();
        db.execute("CREATE TABLE backup AS SELECT * FROM _pipeline_ledger");
        send(sandbox, "d2.csv", "2,2").run(&[]).succeeds();
        db.execute(loss);
        send(sandbox, "d3.csv", "3,3").run(flags).succeeds();
        send(sandbox, "d1.csv", "1,1").run(&[]).succeeds();
        assert_eq!(table(&db), "1,1 2,2 3,3", "{loss}");
    }
}

#[test]
fn full_replaces_no_slice_that_has_rows_of_archived_files() {
    let db = Database::sqlite();
    let sandbox =
        feed(&db, archive(), json!([]), json!({"strategy": "replace", "scope": {"where": {"amt": "5"}}}));
    send(send(sandbox, "d1.csv", "1,5"), "d2.csv", "2,5").run(&[]).succeeds();
    send(sandbox, "d1.csv", "3,5").run(&["--restart", "--full"]).fails(&["d2.csv", "archived ones too"]);
    send(sandbox, "d2.csv", "2,5").run(&["--restart", "--full"]).succeeds();
    assert_eq!(table(&db), "2,5 3,5");
}

#[test]
fn a_slice_outlasts_the_compression_and_the_move_of_its_file() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), json!([]), by_file());
    send(send(sandbox, "d1.csv", "1,1"), "d2.csv", "2,2").run(&[]).succeeds();
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(csv("1,10").as_bytes()).unwrap();
    sandbox.write("in/d1.csv.gz", zipped.finish().unwrap()).run(&[]).fails(&["another version of in/d1.csv"]);
    fs::remove_file(sandbox.path("in/d1.csv")).unwrap();
    sandbox.run(&[]).succeeds();
    fs::rename(sandbox.path("in"), sandbox.path("inbox")).unwrap();
    feed(&db, json!({"path": "inbox/*"}), json!([]), by_file())
        .write("inbox/d2.csv", csv("2,20"))
        .run(&[])
        .succeeds();
    assert_eq!(table(&db), "1,10 2,20");
}

#[test]
fn a_name_that_comes_again_replaces_or_adds_to_a_slice_only_as_told() {
    for (setting, rows) in [(json!({"on_change": "reload"}), "2,2"), (json!({"order": "arrival"}), "1,1 2,2")]
    {
        let db = Database::sqlite();
        let sandbox = feed(&db, archive(), json!([]), by_file());
        send(sandbox, "b2b.csv", "1,1").run(&[]).succeeds();
        send(sandbox, "b2b.csv", "2,2").run(&[]).fails(&["its correction or the next delivery"]);
        feed(&db, with(&archive(), setting), json!([]), by_file()).run(&[]).succeeds();
        assert_eq!(table(&db), rows);
    }
}

#[test]
fn dates_that_start_with_the_day_are_not_taken_in_the_order_of_their_text() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), json!([]), upsert());
    send(send(sandbox, "o_01-02-2024.csv", "1,20"), "o_31-01-2024.csv", "1,10");
    File::open(sandbox.path("in/o_31-01-2024.csv"))
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(9))
        .unwrap();
    sandbox.run(&[]).fails(&["may have the later date", "`arrival`"]);
    feed(&db, json!({"order": "arrival"}), json!([]), upsert()).run(&[]).succeeds();
    assert_eq!(table(&db), "1,20");
}

#[test]
fn an_old_file_under_a_new_name_overwrites_nothing_but_a_later_day_may_equal_it() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), json!([]), upsert());
    send(send(sandbox, "o_2024-01-01.csv", "1,10"), "o_2024-01-02.csv", "1,20").run(&[]).succeeds();
    send(sandbox, "resent_2024-01-01.csv", "1,10")
        .run(&[])
        .fails(&["overwrite newer ones", "`on_duplicate`"]);
    fs::rename(sandbox.path("in/resent_2024-01-01.csv"), sandbox.path("in/o_2024-01-03.csv")).unwrap();
    sandbox.run(&[]).succeeds();
    assert_eq!(table(&db), "1,10");
}

#[test]
fn a_copy_in_the_same_run_is_not_inserted_and_an_empty_file_may_be_filled() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), json!([]), json!({}));
    send(send(sandbox, "d1.csv", "1,1"), "d1 (1).csv", "1,1").write("in/d2.csv", "");
    sandbox.run(&[]).fails(&["the same content as", "`on_duplicate`"]);
    feed(&db, json!({"on_duplicate": "skip"}), json!([]), json!({})).run(&[]).succeeds();
    send(sandbox, "d2.csv", "2,2").run(&[]).succeeds();
    assert_eq!(table(&db), "1,1 2,2");
}

#[test]
fn a_pipeline_that_archives_goes_on_although_it_is_renamed_and_edited() {
    let db = Database::sqlite();
    let sandbox = feed(&db, archive(), json!([]), upsert());
    send(send(sandbox, "d1.csv", "1,10"), "d2.csv", "1,20").run(&[]).succeeds();
    fs::rename(feed(&db, archive(), json!([convert()]), upsert()).path("p.json"), sandbox.path("q.json"))
        .unwrap();
    send(sandbox, "d1.csv", "1,10").run_file("q.json", &[]).succeeds();
    assert_eq!(table(&db), "1,20");
}

#[test]
fn a_renamed_deduplicator_forgets_nothing() {
    let db = Database::sqlite();
    for (day, name) in ["once", "first", "first", "only"].into_iter().enumerate() {
        let sandbox =
            feed(&db, json!({}), json!([{"name": name, "type": "deduplicator", "fields": "id"}]), json!({}));
        send(sandbox, &format!("d{day}.csv"), &format!("9,{day} {day},0")).run(&[]).succeeds();
        if day > 0 {
            fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
        }
    }
    assert_eq!(table(&db), "0,0 1,0 2,0 3,0 9,0");
}

#[test]
fn a_forgotten_environment_mixes_nothing_into_production_s_folder() {
    let sandbox = Sandbox::new();
    let stages = json!([{"type": "file_origin", "path": "in/", "incremental": true}, {"type": "file_destination", "path": "out/", "format": "jsonl"}]);
    send(sandbox.pipeline(json!({"stages": stages})), "d1.csv", "1,1").run(&["--env", "PROD"]).succeeds();
    sandbox.run(&[]).fails(&["written for PROD", "--switch-env"]);
    assert_eq!(sandbox.records("out").len(), 1);
    sandbox.run(&["--switch-env"]).succeeds();
}

#[test]
fn an_origin_that_archives_gives_no_partial_totals() {
    let db = Database::sqlite();
    let total =
        json!([{"type": "aggregate", "by": "id", "fields": {"amt": {"function": "sum", "field": "amt"}}}]);
    let origin = with(&archive(), json!({"incremental": false}));
    feed(&db, origin, total, upsert()).run(&[]).exits(2, &["archives or deletes", "per_run"]);
}

#[test]
fn no_condition_clears_an_unpivoted_field() {
    let db = Database::sqlite();
    let unpivot = json!({"type": "unpivot", "fields": ["ssn", "pay"]});
    let rule = json!({"fields": "value", "method": "fixed", "when": "${record:value('/name') == 'ssn'}", "otherwise": "keep"});
    let stages = json!([unpivot, {"type": "field_masker", "rules": [rule]}]);
    let sandbox = feed(&db, json!({"sensitive": ["ssn", "pay"]}), stages, json!({}));
    sandbox.write("in/d1.csv", "id,SSN,Pay\n1,900-00-0001,5\n").run(&[]).fails(&["before the unpivot"]);
    let stages = json!([{"type": "field_masker", "rules": [{"fields": "ssn", "method": "null"}]}, unpivot]);
    feed(&db, json!({"sensitive": "ssn"}), stages, json!({})).run(&[]).succeeds();
    assert_eq!(db.rows("SELECT name, value FROM t ORDER BY name"), ["pay|5", "ssn|NULL"]);
}

#[test]
fn a_script_adds_texts_whose_sum_it_calculates_with() {
    let source = "let a = record.a; let b = record.b; record = #{twice: (a + b) * 2, more: a + b + 1, joined: a + b, big: a + b > 20};";
    let result = transform("a,b\n10,9\n", json!([{"type": "script", "source": source}]));
    assert_eq!(result.records, json!([{"twice": 38, "more": 20, "joined": "109", "big": false}]));
}

fn dimension(db: &Database) -> &Sandbox {
    let roles = json!({"since": "effective", "until": "expiration", "now": "current"});
    let load = json!({"strategy": "scd", "key": "id", "effective_time": "day", "roles": roles});
    feed(db, json!({}), json!([]), load).write("in/d1.csv", "id,amt,day\n1,2,2024-01-01\n")
}

on_every_database!(a_dimension_s_open_end_is_that_of_its_current_rows);

fn a_dimension_s_open_end_is_that_of_its_current_rows(db: Database) {
    db.execute("CREATE TABLE t (id integer, amt integer, since date, until date, now char(1))");
    db.execute("INSERT INTO t VALUES (1, 1, '2023-01-01', '2070-12-31', 'Y')");
    dimension(&db).run(&[]).succeeds();
    assert_eq!(db.rows("SELECT amt, until, now FROM t ORDER BY amt"), ["1|2024-01-01|N", "2|2070-12-31|Y"]);
}

#[test]
fn a_dimension_whose_dates_are_numbers_is_refused() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, amt integer, since integer, until integer, now integer)");
    db.execute("INSERT INTO t VALUES (1, 1, 20230101, 99991231, 1)");
    dimension(&db).run(&[]).fails(&["`since` of t holds dates as numbers"]);
    assert_eq!(db.count("t"), 1);
}
