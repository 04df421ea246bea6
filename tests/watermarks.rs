//! Incremental reads of tables. The destination is a folder, so a row that is read twice shows.

use crate::harness::{
    database::{Database, Kind},
    *,
};

fn reading(db: &Database, origin: Json) -> &Sandbox {
    let out = json!({"type": "file_destination", "path": "out/", "format": "jsonl"});
    db.sandbox.pipeline(json!({"stages": [db.stage("sql_origin", origin), out]}))
}

/// Runs, and returns the ids that this run delivered.
#[track_caller]
fn sync(sandbox: &Sandbox) -> Vec<i64> {
    _ = std::fs::remove_dir_all(sandbox.path("out"));
    sandbox.run(&[]).succeeds();
    ids(sandbox)
}

fn ids(sandbox: &Sandbox) -> Vec<i64> {
    let mut ids: Vec<i64> =
        sandbox.records("out").iter().map(|record| record["id"].as_i64().unwrap()).collect();
    ids.sort();
    ids
}

fn with_times(db: &Database, more: Json) -> &Sandbox {
    let time = per_database!(db, Sqlite => "DATETIME", Postgres => "timestamp", MySql => "datetime(6)");
    db.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, created {time}, updated {time}, note varchar(20))"
    ));
    reading(db, json!({"incremental": with(&json!({"columns": ["created", "updated"]}), more)}))
}

const NONE: [i64; 0] = [];

on_every_database!(
    ties_nulls_and_fine_times_arrive_once_each,
    a_query_a_number_and_a_start_can_serve,
    an_interrupted_read_goes_on_in_its_ranges
);

fn ties_nulls_and_fine_times_arrive_once_each(db: Database) {
    let sandbox = with_times(&db, json!({}));
    for (change, expected) in [
        (
            "INSERT INTO t VALUES (5, '2024-01-01 08:00:00', NULL, 'a'), (1, '2020-01-01 00:00:00', NULL, 'a')",
            &[1, 5][..],
        ),
        ("INSERT INTO t VALUES (2, '2024-01-01 08:00:00', NULL, 'a')", &[2]),
        ("UPDATE t SET note = 'b' WHERE id = 5", &[5]),
        ("UPDATE t SET updated = '2024-01-01 09:00:00.500006' WHERE id = 1", &[1]),
        ("INSERT INTO t VALUES (7, NULL, '2024-01-01 09:00:00.500008', 'a'), (9, NULL, NULL, 'a')", &[7, 9]),
        // A time in the future must not take the position along.
        ("INSERT INTO t VALUES (8, '9000-01-01 00:00:00', NULL, 'a')", &[8]),
        ("INSERT INTO t VALUES (3, '2024-01-02 00:00:00', NULL, 'a')", &[3]),
    ] {
        db.execute(change);
        assert_eq!(sync(sandbox), expected, "{change}");
    }
    assert_eq!(sync(sandbox), NONE);
    assert_eq!(sandbox.run(&["--full"]).succeeds().report["read"], 7);
}

fn a_query_a_number_and_a_start_can_serve(db: Database) {
    db.execute("CREATE TABLE t (id integer, kind varchar(9))")
        .execute("INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'b'), (4, 'a'), (4, 'a')");
    let origin =
        |query: &str| json!({"query": query, "incremental": {"columns": "id", "start": 2, "overlap": 1}});
    let sandbox = reading(&db, origin("SELECT * FROM t WHERE kind = '${str:toLower('A')}'"));
    assert_eq!(sync(sandbox), [2, 4, 4]);
    db.execute("INSERT INTO t VALUES (3, 'a'), (4, 'a'), (5, 'a'), (6, 'b')");
    assert_eq!([sync(sandbox), sync(sandbox)], [vec![3, 4, 5], vec![]]);
    reading(&db, origin("SELECT * FROM t")).run(&[]).fails(&["another server, query", "--full"]);
    reading(&db, json!({"sensitive": "id", "incremental": {"columns": "id"}}))
        .run(&["--env", "PROD"])
        .fails(&["`id`", "is sensitive"]);
    reading(&db, json!({"incremental": {"columns": "idd"}})).run(&[]).fails(&["did you mean `id`"]);
    reading(&db, json!({"incremental": {"columns": "id", "overlap": "5m"}}))
        .run(&[])
        .fails(&["the cursor is a number"]);
}

fn an_interrupted_read_goes_on_in_its_ranges(db: Database) {
    let rows: String =
        (1..=600).map(|id| format!("{},{id},2024-01-01 08:00:00\n", ["a", "B", "c"][id % 3])).collect();
    db.execute(&format!(
        "CREATE TABLE t (part varchar(5), id integer, at {}, PRIMARY KEY (part, id))",
        per_database!(db, Sqlite => "DATETIME", Postgres => "timestamp", MySql => "datetime")
    ));
    db.run_csv_load(format!("part,id,at\n{rows}"), &json!({}));
    for origin in [json!({}), json!({"incremental": {"columns": "at"}, "readers": 3})] {
        _ = std::fs::remove_dir_all(db.sandbox.path("out"));
        let sandbox = reading(&db, origin);
        for _ in 0..2 {
            assert_ne!(
                sandbox.spawn_run_crashing_at("released:3", &["--commit-rows", "50"]).exit_status(),
                Some(0)
            );
        }
        assert!((1..600).contains(&ids(sandbox).len()));
        sandbox.run(&[]).succeeds();
        assert_eq!(ids(sandbox), (1..=600).collect::<Vec<_>>());
    }
    assert_eq!(sync(&db.sandbox), NONE);
}

#[test]
fn an_offset_does_not_hide_a_later_row() {
    for declared in ["TEXT", "TIMESTAMPTZ", "DATETIME"] {
        let db = Database::sqlite();
        db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY, at {declared}); INSERT INTO t VALUES (1, '2024-01-01 15:00:00+05:00')"));
        let sandbox = reading(&db, json!({"incremental": {"columns": "at"}}));
        assert_eq!(sync(sandbox), [1]);
        db.execute("INSERT INTO t VALUES (2, '2024-01-01T11:00:00+00:00')");
        assert_eq!([sync(sandbox), sync(sandbox)], [vec![2], vec![]], "{declared}");
        let status = sandbox.subcommand(&["status", "p.json"]).succeeds().stdout;
        assert!(status.contains("t: complete below 2024-01-01 11:00:00"), "{status}");
    }
}

on_servers!(
    a_transaction_that_commits_late_is_waited_for,
    a_late_commit_in_local_time_is_found,
    a_role_that_sees_less_is_told_what_it_risks
);

fn a_transaction_that_commits_late_is_waited_for(db: Database) {
    with_times(&db, json!({}));
    db.execute("INSERT INTO t VALUES (1, '2024-01-01 07:00:00', NULL, '')");
    for (columns, id) in [("created", 10), ("id", 20)] {
        let sandbox = reading(&db, json!({"incremental": {"columns": columns}}));
        sandbox.run(&["--full"]).succeeds();
        let mut late = db.session();
        late(&format!("BEGIN; INSERT INTO t VALUES ({id}, '2024-01-{id} 08:00:00', NULL, '')"));
        db.execute(&format!("INSERT INTO t VALUES ({id} + 1, '2024-01-{id} 08:01:00', NULL, '')"));
        assert_eq!([sync(sandbox), sync(sandbox)], [vec![id + 1], vec![]]);
        late("COMMIT");
        assert_eq!([sync(sandbox), sync(sandbox)], [vec![id], vec![]]);
    }
}

fn a_late_commit_in_local_time_is_found(db: Database) {
    let (sandbox, mut late) = (with_times(&db, json!({})), db.session());
    let now = per_database!(db, Postgres => "(now() AT TIME ZONE 'UTC')", MySql => "utc_timestamp()");
    late(&format!("BEGIN; INSERT INTO t VALUES (1, {now} - INTERVAL '301' MINUTE, NULL, '')"));
    db.execute(&format!("INSERT INTO t VALUES (2, {now} - INTERVAL '300' MINUTE, NULL, '')"));
    assert_eq!(sync(sandbox), [2]);
    late("COMMIT");
    assert_eq!(sync(sandbox), [1]);
}

fn a_role_that_sees_less_is_told_what_it_risks(db: Database) {
    with_times(&db, json!({}));
    let (name, mut late) = (unique_name(), db.session());
    db.execute(&format!(
        "CREATE USER {name} {} 'secret'; GRANT SELECT ON t TO {name}",
        per_database!(db, Postgres => "PASSWORD", MySql => "IDENTIFIED BY")
    ));
    let connection = format!("{}?user={name}&password=secret", db.url);
    let sandbox = reading(&db, json!({"connection": connection, "incremental": {"columns": "created"}}));
    late("BEGIN; INSERT INTO t VALUES (1, '2024-01-01 08:00:00', NULL, '')");
    db.execute("INSERT INTO t VALUES (2, '2024-01-01 08:01:00', NULL, '')");
    let advice = per_database!(db, Postgres => "pg_read_all_stats", MySql => "grant PROCESS");
    sandbox.subcommand(&["validate", "p.json", "--connect"]).succeeds().says(&[advice]);
    if db.kind == Kind::MySql {
        reading(
            &db,
            json!({"connection": connection, "incremental": {"columns": "created", "overlap": "5m"}}),
        );
    }
    assert_eq!(sync(sandbox), [2]);
    late("COMMIT");
    assert_eq!(sync(sandbox), [1]);
}

#[test]
fn following_takes_new_files_and_rows_until_a_signal() {
    let db = Database::sqlite();
    let folder = Sandbox::new();
    let stages = |incremental| json!({"stages": [{"type": "file_origin", "path": "in/*.csv", "incremental": incremental}, db.stage("sql_destination", json!({}))]});
    let rows = with_times(&db, json!({}));
    folder.pipeline(stages(false)).run(&["--follow"]).exits(2, &["incremental"]);
    let runs = [folder.pipeline(stages(true)), rows]
        .map(|sandbox| sandbox.spawn_run(&["--follow", "--poll", "50ms"]));
    for id in 1..=3 {
        folder.write(&format!("in/{id}.csv"), format!("id,created\n{id},2024-01-01 08:00:00\n"));
        wait_until("the row has passed through both", || ids(rows).len() >= id);
    }
    for mut run in runs {
        run.signal("TERM");
        assert_eq!(run.exit_status(), Some(0), "{}", run.log());
    }
    assert_eq!(ids(rows), [1, 2, 3]);
}

on_every_database!(a_change_of_columns_neither_repeats_nor_loses_the_rows_at_the_position);

fn a_change_of_columns_neither_repeats_nor_loses_the_rows_at_the_position(db: Database) {
    let sandbox = with_times(&db, json!({}));
    let add =
        |id: i64| db.execute(&format!("INSERT INTO t (id, created) VALUES ({id}, '2024-01-01 08:00:00')"));
    add(5).execute("INSERT INTO t (id, note) VALUES (6, 'undated')");
    assert_eq!(sync(sandbox), [5, 6]);
    db.execute("ALTER TABLE t ADD extra integer DEFAULT 7");
    assert_eq!(sync(sandbox), NONE);
    db.execute("UPDATE t SET extra = 8 WHERE id = 5");
    assert_eq!(sync(sandbox), [5]);
    db.execute(per_database!(db,
        Sqlite => "ALTER TABLE t ADD more text",
        Postgres => "ALTER TABLE t ALTER id TYPE bigint",
        MySql => "ALTER TABLE t MODIFY note varchar(20) FIRST",
    ));
    add(4);
    assert_eq!(sync(sandbox), [4]);
    db.execute("ALTER TABLE t DROP COLUMN note");
    add(3);
    sandbox.run(&[]).fails(&["lacks the column `note`", r#"["note?"]"#]);
    let incremental = json!({"columns": ["created", "updated"]});
    assert_eq!(sync(reading(&db, json!({"incremental": incremental, "expect": {"columns": "note?"}}))), [3]);
    assert_eq!(sync(reading(&db, json!({"incremental": incremental}))), NONE);
}

#[test]
fn ties_without_a_key_stop_the_run_only_if_a_dropped_column_leaves_them_in_doubt() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer, day date, a text, b text)");
    db.execute("INSERT INTO t (id, day) VALUES (1, '2024-01-01'), (2, '2024-01-01')");
    let sandbox = reading(&db, json!({"incremental": {"columns": "day"}, "expect": {"columns": "*?"}}));
    assert_eq!(sync(sandbox), [1, 2]);
    db.execute("ALTER TABLE t DROP COLUMN a").execute("INSERT INTO t (id, day) VALUES (3, '2024-01-02')");
    assert_eq!(sync(sandbox), [3]);
    db.execute("ALTER TABLE t DROP COLUMN b").execute("INSERT INTO t (id, day) VALUES (4, '2024-01-02')");
    sandbox.run(&[]).fails(&["cannot be told from the loaded ones"]);
}

#[test]
fn a_sqlite_source_keeps_its_position_when_its_folder_is_elsewhere() {
    let db = Database::sqlite();
    with_times(&db, json!({}));
    db.execute("INSERT INTO t (id, created) VALUES (1, '2024-01-01 08:00:00')");
    let sandbox =
        reading(&db, json!({"connection": "sqlite:data/t.db", "incremental": {"columns": "created"}}));
    for (disk, expected) in [("one", &[1][..]), ("two", &[])] {
        sandbox.write(&format!("{disk}/t.db"), std::fs::read(sandbox.path("test.db")).unwrap());
        _ = std::fs::remove_file(sandbox.path("data"));
        std::os::unix::fs::symlink(disk, sandbox.path("data")).unwrap();
        assert_eq!(sync(sandbox), expected);
    }
}
