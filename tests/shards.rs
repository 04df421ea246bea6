//! `run --shard`, with no driver, and the state store on PostgreSQL.

use crate::harness::{database::Database, *};

/// Runs `fn name(Database)`, whose sandbox keeps its progress in a folder or on PostgreSQL.
macro_rules! on_each_store {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::harness::database::Database;

            #[test]
            fn in_a_folder() {
                super::$name(Database::sqlite());
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$name(super::with_state_inside(Database::postgres()));
            }
        }
    )*};
}

on_each_store!(
    shards_started_at_once_load_every_row_once,
    the_plan_is_frozen_and_the_count_may_change_between_runs,
    a_killed_shard_goes_on_and_a_finished_one_does_nothing,
    key_ranges_share_a_table_and_its_watermark,
    an_unfinished_run_is_given_up_only_on_request,
    the_rejects_of_all_shards_are_listed_and_replayed,
);

fn with_state_inside(db: Database) -> Database {
    Database { sandbox: Sandbox::new().with_variable("PIPELINE_STATE", &db.url), ..db }
}

/// From `in/` to a table with no key, where a row that is written twice shows, and to `out/`.
fn loading(db: &Database, incremental: bool) -> &Sandbox {
    db.execute("CREATE TABLE t (id integer, name text)");
    db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
        {"type": "file_origin", "path": "in/*.csv", "incremental": incremental},
        db.stage("sql_destination", json!({})),
        {"type": "file_destination", "input": "file_origin", "path": "out/", "format": "jsonl"},
    ]}))
}

/// Ten ids a file: those of `3` are 30 to 39.
fn add_files(sandbox: &Sandbox, numbers: std::ops::Range<usize>) {
    numbers.for_each(|n| _ = sandbox.write(&format!("in/{n}.csv"), numbered_csv(n * 10..n * 10 + 10)));
}

fn run_together(sandbox: &Sandbox, count: usize, flags: &[&str]) {
    let start = |index| sandbox.spawn_run(&[&["--shard", &format!("{index}/{count}")], flags].concat());
    for mut shard in (0..count).rev().map(start).collect::<Vec<_>>() {
        assert_eq!(shard.exit_status(), Some(0), "{}", shard.log());
    }
}

#[track_caller]
fn has_each_once(db: &Database, rows: usize) {
    assert_eq!(db.rows("SELECT count(*), count(DISTINCT id) FROM t"), [format!("{rows}|{rows}")]);
    let mut ids: Vec<usize> =
        db.sandbox.records("out").iter().map(|it| it["id"].as_str().unwrap().parse().unwrap()).collect();
    ids.sort();
    assert_eq!(ids, Vec::from_iter(0..rows));
}

fn status(sandbox: &Sandbox) -> String {
    sandbox.subcommand(&["status", "p.json"]).succeeds().stdout
}

fn shards_started_at_once_load_every_row_once(db: Database) {
    add_files(loading(&db, false), 0..9);
    run_together(&db.sandbox, 4, &["--run-id", "monday", "--commit-rows", "7"]);
    has_each_once(&db, 90);
    let status = status(&db.sandbox);
    assert!(status.contains("succeeded") && status.contains("90 read"), "{status}");

    run_together(&db.sandbox, 4, &["--run-id", "monday"]);
    has_each_once(&db, 90);
    db.sandbox
        .run(&["--shard", "0/2", "--run-id", "monday"])
        .fails(&["`monday` of 4 shards", "another --run-id"]);
    run_together(&db.sandbox, 12, &["--run-id", "tuesday", "--append"]);
    assert_eq!(db.count("t"), 180);
    assert_eq!(
        std::fs::read_dir(db.sandbox.path(".pipeline")).unwrap().count(),
        1,
        "the shards' stores stay"
    );
}

fn the_plan_is_frozen_and_the_count_may_change_between_runs(db: Database) {
    let sandbox = loading(&db, true);
    add_files(sandbox, 0..4);
    sandbox.run(&["--shard", "1/2"]).succeeds().says(&["this shard is done", "waits for: 0"]);
    assert!(status(sandbox).contains("waits for: 0"));
    add_files(sandbox, 4..7);
    sandbox.run(&["--shard", "0/2"]).succeeds();
    has_each_once(&db, 40);
    run_together(sandbox, 5, &[]);
    has_each_once(&db, 70);
    add_files(sandbox, 7..9);
    sandbox.run(&[]).succeeds();
    add_files(sandbox, 9..12);
    run_together(sandbox, 3, &[]);
    has_each_once(&db, 120);
}

fn a_killed_shard_goes_on_and_a_finished_one_does_nothing(db: Database) {
    let sandbox = loading(&db, true);
    let first =
        ["frozen:1", "claimed:1", "sealed:2", "written:2", "delivered:1", "shard_done:1", "shard_reported:1"];
    let last = ["shard_reported:1", "harvested:1"];
    for (round, (at, is_last)) in
        first.map(|at| (at, false)).into_iter().chain(last.map(|at| (at, true))).enumerate()
    {
        add_files(sandbox, round * 2..round * 2 + 2);
        let id = round.to_string();
        let flags = |shard| ["--shard", shard, "--run-id", &id, "--commit-rows", "4"];
        if is_last {
            sandbox.run(&flags("1/2")).succeeds();
        }
        assert_eq!(sandbox.spawn_run_crashing_at(at, &flags("0/2")).exit_status(), None, "{at}");
        for shard in ["1/2", "0/2", "0/2"] {
            sandbox.run(&flags(shard)).succeeds();
        }
        has_each_once(&db, round * 20 + 20);
        assert!(!status(sandbox).contains("waits for"), "{at}");
    }
}

fn key_ranges_share_a_table_and_its_watermark(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer)");
    let add = |ids: std::ops::Range<usize>| {
        db.execute(&format!(
            "INSERT INTO t VALUES {}",
            ids.map(|id| format!("({id}, {id})")).collect::<Vec<_>>().join(",")
        ));
    };
    let sandbox = db.sandbox.pipeline(json!({"stages": [
        db.stage("sql_origin", json!({"incremental": {"columns": "n"}})),
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]}));
    let ids = || {
        let mut ids: Vec<u64> = sandbox.records("out").iter().map(|it| it["id"].as_u64().unwrap()).collect();
        ids.sort();
        ids
    };
    add(0..300);
    let read = ["2/3", "0/3", "1/3"]
        .map(|shard| sandbox.run(&["--shard", shard]).succeeds().report["read"].as_u64().unwrap());
    assert!(read.iter().all(|read| (80..=120).contains(read)), "{read:?}");
    assert_eq!(ids(), Vec::from_iter(0..300));
    add(300..350);
    run_together(sandbox, 2, &[]);
    add(350..360);
    sandbox.run(&[]).succeeds();
    run_together(sandbox, 4, &[]);
    assert_eq!(ids(), Vec::from_iter(0..360));
    // Rounds with one new row, or none, leave no run open.
    for (end, shards) in
        [(361, ["0/3", "1/3", "2/3"]), (361, ["2/3", "1/3", "0/3"]), (362, ["1/3", "0/3", "2/3"])]
    {
        (ids().len()..end).for_each(|id| add(id..id + 1));
        shards.iter().for_each(|shard| drop(sandbox.run(&["--shard", shard]).succeeds()));
        assert_eq!(ids(), Vec::from_iter(0..end as u64));
        assert!(!status(sandbox).contains("waits for"), "{end}");
    }
}

fn an_unfinished_run_is_given_up_only_on_request(db: Database) {
    let sandbox = loading(&db, true);
    add_files(sandbox, 0..4);
    sandbox.run(&["--shard", "0/2"]).succeeds();
    for flags in [&["--shard", "0/3"][..], &[]] {
        sandbox.run(flags).fails(&["the run of 2 shards has delivered part of its input", "--restart"]);
    }
    sandbox.run(&["--restart"]).succeeds();
    has_each_once(&db, 40);
}

fn the_rejects_of_all_shards_are_listed_and_replayed(db: Database) {
    let sandbox = loading(&db, true);
    db.execute("DROP TABLE t; CREATE TABLE t (id integer, name text, CHECK (id % 10 <> 3))");
    add_files(sandbox, 0..3);
    run_together(sandbox, 3, &[]);
    assert_eq!([db.count("t"), sandbox.records("bad").len()], [27, 3]);
    db.execute("ALTER TABLE t RENAME TO old; CREATE TABLE t (id integer, name text); INSERT INTO t SELECT * FROM old");
    sandbox.subcommand(&["errors", "p.json", "--replay"]).succeeds().says(&["Replayed 3"]);
    has_each_once(&db, 30);
}

#[test]
fn files_are_balanced_by_size() {
    let db = Database::sqlite();
    let sandbox = loading(&db, true);
    add_files(sandbox, 10..15);
    sandbox.write("in/large.csv", numbered_csv(200..250));
    assert_eq!(
        ["0/2", "1/2"].map(|shard| sandbox.run(&["--shard", shard]).succeeds().report["read"].clone()),
        [50, 50]
    );
}

#[test]
fn a_file_that_vanishes_from_a_share_is_an_error() {
    let db = Database::sqlite();
    let sandbox = loading(&db, true);
    add_files(sandbox, 1..3);
    sandbox.run(&["--shard", "0/2"]).succeeds();
    std::fs::remove_file(sandbox.path("in/2.csv")).unwrap();
    sandbox.run(&["--shard", "1/2"]).fails(&["in/2.csv was dealt to this shard, and is not there"]);
}

#[test]
fn what_cannot_be_spread_is_refused_with_the_reason() {
    let (db, files) = (Database::sqlite(), json!({"type": "file_origin", "path": "*.csv"}));
    let (trash, table) = (json!({"type": "trash"}), |settings| db.stage("sql_destination", settings));
    let never = [
        (
            json!([{"type": "cdc_origin", "connection": "postgres://127.0.0.1:1/x", "tables": "t"}, trash]),
            "one stream, which must stay in order",
        ),
        (json!([files, {"type": "sort", "by": "id"}, trash]), "one order over all the records"),
        (json!([files, {"type": "file_destination", "path": "out/all.csv"}]), "it writes one file"),
        (json!([files, table(json!({"strategy": "replace"}))]), "it replaces the table"),
        (
            json!([files, table(json!({"strategy": "diff", "delete_missing": true}))]),
            "deletes what it is not given",
        ),
        (
            json!([{"type": "file_origin", "path": "-", "format": "csv"}, trash]),
            "standard input is one stream",
        ),
    ];
    let shard = ["--shard", "0/2", "--run-id", "x"];
    for (stages, reason) in never {
        db.sandbox
            .pipeline(json!({"stages": stages}))
            .run(&shard)
            .exits(2, &["cannot be spread over shards", reason]);
        db.sandbox
            .subcommand(&["submit", "p.json", "--master", "local", "--shards", "2"])
            .exits(2, &[reason]);
    }
    for stages in
        [json!([files, table(json!({"strategy": "upsert"}))]), json!([files, {"type": "distinct"}, trash])]
    {
        db.sandbox
            .pipeline(json!({"stages": stages}))
            .run(&shard)
            .exits(2, &["equal keys in one place", "`pipeline submit`"]);
    }
    assert!(!db.sandbox.path(".pipeline").exists());
}

#[test]
fn wrong_flags_are_explained() {
    let db = Database::sqlite();
    let sandbox = loading(&db, false);
    sandbox.run(&["--shard", "0/2"]).exits(2, &["not incremental", "--run-id"]);
    let other = Database::sqlite();
    loading(&other, true).run(&["--shard", "0/2", "--full"]).exits(2, &["under --full", "--run-id"]);
    sandbox.run(&["--shard", "2/2"]).exits(2, &["counted from 0"]);
    sandbox.run(&["--spool", "s3://bucket/spool"]).exits(2, &["--spool needs --state postgres://"]);
    let said = sandbox
        .run(&["--state", "mysql://etl:hunter2@127.0.0.1:1/x"])
        .exits(2, &["a folder, or a postgres:// URL"]);
    assert!(!said.stderr.contains("hunter2"));
    sandbox
        .subcommand(&["submit", "p.json", "--master", "yarn", "--shards", "2"])
        .exits(2, &["--state postgres://", "--spool s3://"]);
    sandbox
        .subcommand(&["submit", "p.json", "--master", "local", "--shards", "2"])
        .fails(&["Spark is not installed", "pip install"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_without_the_spool_refuses_to_go_on() {
    let db = with_state_inside(Database::postgres());
    let sandbox = loading(&db, true);
    add_files(sandbox, 0..2);
    assert_eq!(sandbox.spawn_run_crashing_at("delivered:1", &["--commit-rows", "5"]).exit_status(), None);
    sandbox.run(&["--spool", "elsewhere"]).fails(&["waiting in another spool", "--spool s3://"]);
    sandbox.run(&[]).succeeds();
    has_each_once(&db, 20);
    sandbox.subcommand(&["reset", "p.json"]).succeeds();
    db.execute("DELETE FROM t");
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 20);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_resumes_from_the_state_on_postgres() {
    let db = with_state_inside(Database::postgres());
    let sandbox = loading(&db, false);
    add_files(sandbox, 0..1);
    let steps = json!([{"name": "load", "pipeline": "p.json"}, {"name": "check", "connection": db.url, "sql": "SELECT * FROM later"}]);
    sandbox
        .write("job.json", json!({"steps": steps}).to_string())
        .run_file("job.json", &[])
        .fails(&["step `check`"]);
    std::fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
    db.execute("CREATE TABLE later (id integer)");
    sandbox.run_file("job.json", &[]).succeeds();
    has_each_once(&db, 10);
}
