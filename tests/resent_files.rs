//! Files that come again, corrected, late or from another folder. Older data never overwrites newer.

use std::{
    fs::{self, File},
    io::Write,
    time::{Duration, UNIX_EPOCH},
};

use crate::harness::{bucket::Bucket, database::Database, *};

const SKIPPED: &str = "files skipped as already loaded";

/// A table of cities by id, and the pipeline that loads it from `in/`.
fn feed<'a>(db: &'a Database, origin: Json, strategy: &str) -> &'a Sandbox {
    if !db.has_table("t") {
        let key = if strategy == "insert" { "" } else { "PRIMARY KEY" };
        db.execute(&format!("CREATE TABLE t (id integer {key}, city varchar(20))"));
    }
    let origin = with(&json!({"type": "file_origin", "path": "in/", "incremental": true}), origin);
    db.sandbox
        .pipeline(json!({"stages": [origin, db.stage("sql_destination", json!({"strategy": strategy}))]}))
}

/// `rows` is like `1,Cork 2,Oslo`.
fn send<'a>(sandbox: &'a Sandbox, name: &str, rows: &str) -> &'a Sandbox {
    sandbox.write(&format!("in/{name}"), format!("id,city\n{}\n", rows.replace(' ', "\n")))
}

fn cities(db: &Database) -> String {
    db.rows("SELECT id, city FROM t ORDER BY id, city").join(" ").replace('|', ",")
}

fn touch_all(sandbox: &Sandbox, folder: &str) {
    for path in sandbox.files(folder) {
        File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(9)).unwrap();
    }
}

/// Runs, and returns how many records were read and how many files were skipped.
#[track_caller]
fn read_and_skipped(sandbox: &Sandbox) -> [u64; 2] {
    let run = sandbox.run(&[]).succeeds();
    [&run.report["read"], &run.stage("file_origin")["details"][SKIPPED]]
        .map(|count| count.as_u64().unwrap_or(0))
}

fn each_fate() -> [Json; 4] {
    [
        json!({}),
        json!({"archive": "done/"}),
        json!({"after": "delete"}),
        json!({"archive": "done/", "incremental": false}),
    ]
}

#[test]
fn a_file_that_is_sent_again_is_skipped() {
    for (fate, strategy) in each_fate().into_iter().zip(["upsert", "insert", "upsert", "insert"]) {
        let db = Database::sqlite();
        let sandbox = feed(&db, fate.clone(), strategy);
        send(sandbox, "d1.csv", "1,Cork").run(&[]).succeeds();
        send(sandbox, "d2.csv", "1,Oslo").run(&[]).succeeds();
        let before = cities(&db);
        assert_eq!(read_and_skipped(send(sandbox, "d1.csv", "1,Cork")), [0, 1], "{fate}");
        assert_eq!(read_and_skipped(send(sandbox, "d3.csv", "")), [0, 0], "{fate}");
        assert_eq!(cities(&db), before);
        assert_eq!(sandbox.files("in").is_empty(), fate != json!({}));
    }
}

#[test]
fn content_is_known_under_any_compression_and_in_every_format() {
    let gzip = |level| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
        encoder.write_all(numbered_csv(1..=3000).as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let sandbox = Sandbox::new();
    let origin = json!({"type": "file_origin", "path": "in/", "incremental": true});
    for name in ["b.parquet", "c.jsonl"] {
        let stages = json!([{"type": "file_origin", "path": "x.csv"}, {"type": "file_destination", "path": format!("in/{name}")}]);
        sandbox.write("x.csv", numbered_csv([1])).pipeline(json!({"stages": stages})).run(&[]).succeeds();
    }
    sandbox.pipeline(json!({"stages": [origin, {"type": "file_destination", "path": "out/"}]}));
    assert_eq!(read_and_skipped(sandbox.write("in/a.csv.gz", gzip(1))), [3002, 0]);
    touch_all(sandbox.write("in/a.csv.gz", gzip(9)), "in");
    assert_eq!(read_and_skipped(&sandbox), [0, 3]);
    sandbox.write("in/copy.csv.gz", gzip(4)).run(&[]).fails(&["same content as in/a.csv.gz"]);
}

#[test]
#[ignore = "needs S3"]
fn a_corrected_object_is_followed_by_later_ones_from_the_archive() {
    let bucket = Bucket::new();
    let sandbox = Bucket::sandbox(&bucket.endpoint);
    let db = Database {
        url: format!("sqlite:{}", sandbox.path("test.db").display()),
        sandbox,
        ..Database::sqlite()
    };
    let sandbox = feed(&db, json!({"path": bucket.url("in/"), "archive": bucket.url("done/")}), "upsert");
    for (name, rows) in [("d1", "1,Cork"), ("d2", "1,Oslo"), ("d1", "1,Cork"), ("d1", "1,Cork\n2,Rome")] {
        bucket.put(&format!("in/{name}.csv"), format!("id,city\n{rows}\n"));
        sandbox.run(&[]).succeeds();
    }
    assert_eq!((cities(&db).as_str(), bucket.read("in/").len()), ("1,Oslo 2,Rome", 0));
}

on_every_database!(corrected_and_late_files_give_the_result_of_one_load_in_order);

fn corrected_and_late_files_give_the_result_of_one_load_in_order(db: Database) {
    let sandbox = feed(&db, json!({"archive": "done/"}), "upsert");
    send(sandbox, "d8.csv", "1,Cork 2,Cork");
    send(send(sandbox, "d10.csv", "1,Oslo"), "d9.csv", "1,Bern").run(&[]).succeeds();
    assert_eq!(cities(&db), "1,Oslo 2,Cork");
    send(sandbox, "d8.csv", "1,Corck 2,Rome").run(&[]).succeeds();
    assert_eq!(cities(&db), "1,Oslo 2,Rome");
    send(sandbox, "d7.csv", "1,Late 2,Late 3,Late").run(&[]).succeeds();
    assert_eq!(cities(&db), "1,Oslo 2,Rome 3,Late");
    assert_eq!(read_and_skipped(send(sandbox, "d11.csv", "4,Kiev")), [1, 0]);
}

#[test]
fn the_files_that_are_owed_outlast_a_crash_and_a_restart() {
    for (fate, flags) in [
        (json!({}), &["--restart"][..]),
        (json!({"archive": "done/"}), &[]),
        (json!({"archive": "done/"}), &["--restart"]),
    ] {
        for commit in 1..=3 {
            let db = Database::sqlite();
            let sandbox = feed(&db, fate.clone(), "upsert");
            send(send(send(sandbox, "d1.csv", "1,a"), "d2.csv", "1,b 2,b"), "d4.csv", "2,d")
                .run(&[])
                .succeeds();
            send(send(sandbox, "d1.csv", "1,A 2,A 3,A"), "d3.csv", "2,c 3,c");
            let mut run =
                sandbox.spawn_run_crashing_at(&format!("released:{commit}"), &["--commit-rows", "1"]);
            assert_eq!(run.exit_status(), None);
            sandbox.run(flags).succeeds();
            assert_eq!(cities(&db), "1,b 2,d 3,c", "{fate} {flags:?} {commit}");
        }
    }
}

#[test]
fn a_correction_stops_where_later_files_cannot_follow_it() {
    for (fate, strategy, phrase) in [
        (json!({"after": "delete"}), "upsert", "has gone or changed"),
        (json!({}), "insert_missing", "cannot take the files again"),
    ] {
        let db = Database::sqlite();
        let sandbox = feed(&db, with(&fate, json!({"on_change": "reload"})), strategy);
        send(send(sandbox, "d1.csv", "1,Cork"), "d2.csv", "1,Oslo").run(&[]).succeeds();
        send(sandbox, "d2.csv", "1,Oslo 2,Oslo").run(&[]).succeeds();
        let before = cities(&db);
        send(sandbox, "d1.csv", "1,Rome 3,Rome").run(&[]).fails(&[
            "in/d1.csv has changed",
            "in/d2.csv",
            phrase,
        ]);
        assert_eq!(cities(&db), before);
        feed(&db, with(&fate, json!({"order": "arrival"})), strategy).run(&[]).succeeds();
        assert!(cities(&db).ends_with("3,Rome"));
    }
}

#[test]
fn names_that_do_not_tell_their_order_need_the_setting() {
    for (order, expected) in [("arrival", "1,Oslo"), ("name", "1,Cork")] {
        let db = Database::sqlite();
        let sandbox = feed(&db, json!({}), "upsert");
        send(sandbox, "31-01-2024.csv", "1,Cork").run(&[]).succeeds();
        send(sandbox, "01-02-2024.csv", "1,Oslo").run(&[]).fails(&["sorts before", "`order`"]);
        feed(&db, json!({"order": order}), "upsert");
        for flags in [&[][..], &["--full"]] {
            sandbox.run(flags).succeeds();
            assert_eq!(cities(&db), expected);
        }
    }
}

#[test]
fn a_name_without_digits_is_the_next_delivery_once_the_last_is_archived() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({"archive": "done/"}), "upsert");
    for (rows, read) in [("1,Cork", 1), ("1,Oslo", 1), ("1,Oslo", 0), ("1,Cork", 1)] {
        assert_eq!(read_and_skipped(send(sandbox, "orders.csv", rows))[0], read);
        assert_eq!(cities(&db), rows);
    }
}

#[test]
fn an_insert_takes_only_what_a_file_has_gained() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), "insert");
    for rows in ["", "1,a", "1,a 2,b", "1,a 2,b 3,c"] {
        sandbox.write("in/log.csv", format!("id,city\n{rows} ").replace("\n ", "\n").replace(' ', "\n"));
        sandbox.run(&[]).succeeds();
        assert_eq!(cities(&db), rows);
    }
    // A last line without its line break may have been cut short.
    sandbox.write("in/log.csv", "id,city\n1,a\n2,b\n3,c\n4,d").run(&[]).succeeds();
    send(sandbox, "log.csv", "1,a 2,b 3,c 4,dd").run(&[]).fails(&["has changed", "`on_change`"]);
}

#[test]
fn a_copy_under_a_new_name_is_not_inserted_unasked() {
    for (choice, expected) in [("skip", "1,a"), ("load", "1,a 1,a")] {
        let db = Database::sqlite();
        let sandbox = feed(&db, json!({}), "insert");
        send(send(sandbox, "d1.csv", "1,a"), "d2.csv", "").run(&[]).succeeds();
        send(sandbox, "d3.csv", "").run(&[]).succeeds();
        send(sandbox, "d4.csv", "1,a").run(&[]).fails(&["same content as in/d1.csv", "`on_duplicate`"]);
        feed(&db, json!({"on_duplicate": choice}), "insert").run(&[]).succeeds();
        feed(&db, json!({}), "insert").run(&[]).succeeds();
        assert_eq!(cities(&db), expected);
    }
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), "insert");
    for city in ["Cork", "Oslo"] {
        sandbox.write(&format!("in/city={city}/part.csv"), "id\n1\n").run(&[]).succeeds();
    }
    assert_eq!(cities(&db), "1,Cork 1,Oslo");
}

#[test]
fn full_does_not_overwrite_the_rows_of_a_file_that_has_gone() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), "upsert");
    send(send(send(sandbox, "d1.csv", "1,a"), "d2.csv", "1,b"), "d3.csv", "1,c").run(&[]).succeeds();
    fs::remove_file(sandbox.path("in/d1.csv")).unwrap();
    sandbox.run(&["--full"]).succeeds();
    send(sandbox, "d1.csv", "1,a").run(&[]).succeeds();
    fs::remove_file(sandbox.path("in/d3.csv")).unwrap();
    sandbox.run(&["--full"]).fails(&["in/d3.csv", "has gone"]);
    assert_eq!(cities(&db), "1,c");
}

#[test]
fn shards_skip_a_resent_file_and_take_only_what_one_has_gained() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), "insert");
    let run = || {
        let id = unique_name();
        ["0/2", "1/2"].map(|shard| sandbox.run(&["--shard", shard, "--run-id", &id]))
    };
    send(send(sandbox, "d1.csv", "1,a"), "d2.csv", "2,b");
    _ = run().map(Finished::succeeds);
    send(send(send(sandbox, "d1.csv", "1,a"), "d2.csv", "2,b 3,c"), "d3.csv", "4,d");
    _ = run().map(Finished::succeeds);
    assert_eq!((read_and_skipped(sandbox), cities(&db).as_str()), ([0, 0], "1,a 2,b 3,c 4,d"));
    send(sandbox, "d4.csv", "1,a");
    _ = run().map(|shard| shard.fails(&["`on_duplicate`"]));
}

#[test]
fn a_moved_input_folder_reloads_nothing_and_keeps_its_order() {
    for (strategy, expected) in [("insert", "1,a 1,b 2,c"), ("upsert", "1,b 2,c")] {
        let db = Database::sqlite();
        let sandbox = feed(&db, json!({"path": "old/"}), strategy);
        sandbox
            .write("old/d1.csv", "id,city\n1,a\n")
            .write("old/d2.csv", "id,city\n1,b\n")
            .run(&[])
            .succeeds();
        fs::rename(sandbox.path("old"), sandbox.path("in")).unwrap();
        touch_all(sandbox, "in");
        assert_eq!(read_and_skipped(feed(&db, json!({}), strategy)), [0, 2]);
        send(sandbox, "d1.csv", "1,a 2,c").run(&[]).succeeds();
        assert_eq!(cities(&db), expected);
    }
}

#[test]
fn the_same_path_on_another_disk_is_the_same_file() {
    let db = Database::sqlite();
    let sandbox = feed(&db, json!({}), "insert");
    for disk in ["one", "two"] {
        fs::create_dir(sandbox.path(disk)).unwrap();
        _ = fs::remove_file(sandbox.path("in"));
        std::os::unix::fs::symlink(disk, sandbox.path("in")).unwrap();
        send(sandbox, "a.csv", "1,a").run(&[]).succeeds();
    }
    assert_eq!(cities(&db), "1,a");
}

#[test]
fn a_short_file_with_sensitive_values_has_no_plain_digest_outside_production() {
    let saved = |environment: &str, key: Option<&str>| {
        let sandbox = key
            .into_iter()
            .fold(Sandbox::new(), |sandbox, key| sandbox.with_variable("PIPELINE_MASK_KEY", key));
        let origin = json!({"type": "file_origin", "path": "in/", "incremental": true, "sensitive": "city"});
        send(&sandbox, "a.csv", "1,a").pipeline(json!({"stages": [origin, {"type": "trash"}]}));
        sandbox.run(&["--env", environment]).succeeds();
        let bytes: Vec<u8> =
            sandbox.files(".pipeline").iter().flat_map(|file| fs::read(file).unwrap()).collect();
        let state = String::from_utf8_lossy(&bytes).into_owned();
        (state.split_once(r#""hash":""#).map(|(_, rest)| rest[..16].to_owned()), state.contains("checksum"))
    };
    let (plain, keyed) = (saved("PROD", None), saved("DEV", Some(MASK_KEY)));
    assert!(plain.0.is_some() && plain.1 && keyed.0.is_some() && keyed.0 != plain.0 && !keyed.1);
    assert_eq!(saved("DEV", None), (None, false));
}

#[test]
fn a_deduplicator_lets_no_corrected_file_overwrite_a_later_one() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, city varchar(20))");
    let sandbox = db.sandbox.pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in/", "incremental": true},
        {"type": "deduplicator"},
        db.stage("sql_destination", json!({"strategy": "upsert"})),
    ]}));
    send(send(sandbox, "d1.csv", "1,Cork 2,Rome"), "d2.csv", "1,Oslo").run(&[]).succeeds();
    send(sandbox, "d1.csv", "1,Bern 2,Riga")
        .run(&[])
        .fails(&["a deduplicator would hold", "--restart --full"]);
    sandbox.run(&["--restart", "--full"]).succeeds();
    assert_eq!(cities(&db), "1,Oslo 2,Riga");
}

#[test]
fn a_copy_under_another_name_is_no_new_slice() {
    let db = Database::sqlite();
    let load = json!({"strategy": "replace", "scope": {"file": "source"}, "create": true});
    let origin = json!({"type": "file_origin", "path": "in/", "incremental": true});
    let sandbox = db.sandbox.pipeline(json!({"stages": [origin, db.stage("sql_destination", load)]}));
    send(sandbox, "d1.csv", "1,Cork").run(&[]).succeeds();
    send(sandbox, "d1 (1).csv", "1,Cork")
        .run(&[])
        .fails(&["the same content as in/d1.csv", "`on_duplicate`"]);
    assert_eq!(cities(&db), "1,Cork");
}
