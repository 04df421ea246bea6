//! The strategy `scd`, on every database.

use crate::harness::{database::Database, *};

on_every_database!(
    every_role_does_its_job,
    type_1_changes_can_reach_every_version,
    a_value_that_returns_or_turns_null_is_a_new_version,
    several_changes_to_a_key_become_ordered_versions_once,
    a_missing_key_is_closed_once_and_reopened,
    a_field_can_give_the_effective_time,
    compound_keys_are_never_confused,
    a_lacking_field_is_carried_into_the_new_version,
    history_can_be_kept_by_a_flag_a_number_or_dates_alone,
    a_refused_version_leaves_its_key_as_it_was,
    keys_match_as_the_column_does_without_a_unique_index,
    a_table_that_cannot_hold_history_is_refused,
    random_histories_keep_their_invariants,
);

fn dimension(more: Json) -> Json {
    let roles = json!({"sk": "surrogate_key", "since": "effective", "until_": "expiration", "v": "version"});
    let settings = json!({"strategy": "scd", "create": true, "key": "id", "roles": with(&roles, more.get("roles").cloned().unwrap_or(json!({})))});
    with(&with(&settings, more), json!({"roles": settings["roles"]}))
}

/// Each version as `id|v|value|open`, after checking that intervals are sound and each key has one current row.
#[track_caller]
fn versions(db: &Database, value: &str) -> String {
    let overlaps = "SELECT count(*) FROM t a JOIN t b ON a.id = b.id AND a.v < b.v WHERE a.until_ IS NULL OR a.until_ > b.since OR a.sk >= b.sk";
    assert_eq!([db.rows(overlaps), db.rows("SELECT count(*) FROM t WHERE until_ < since")], [["0"], ["0"]]);
    db.rows(&format!(
        "SELECT id, v, {value}, CASE WHEN until_ IS NULL THEN 'open' ELSE 'closed' END FROM t ORDER BY id, v"
    ))
    .join(" ")
}

fn every_role_does_its_job(db: Database) {
    let settings = dimension(json!({"roles": {
        "city": "scd2", "phone": "scd1", "batch": "not_used", "born": "update_not_allowed",
        "now": {"role": "current", "active": "Y", "inactive": "N"},
        "made": "audit_created", "changed": "audit_last_changed", "one": "audit_scd1_change", "two": "audit_scd2_change",
    }}));
    let load = |rows: &str| db.run_csv_load(format!("id,city,phone,batch,born\n{rows}"), &settings);
    assert_eq!(
        load("1,Cork,1,a,1980\n2,Lyon,2,a,1990\n3,Graz,3,a,1970\n4,Oslo,4,a,1960\n"),
        json!({"inserted": 4})
    );
    db.execute("UPDATE t SET made = '2020-01-01 00:00:00', changed = '2020-01-01 00:00:00'");
    let second = "1,Bath,9,b,1980\n2,Lyon,9,b,1990\n3,Graz,3,b,1970\n4,Rome,9,b,1961\n";
    assert_eq!(load(second), json!({"updated": 2, "new versions": 1, "skipped": 1}));
    assert_eq!(db.rejects(), ["5 update_not_allowed born"]);
    let recent = ["made", "changed", "one", "two"]
        .map(|column| format!("CASE WHEN {column} > '2021-01-01' THEN 1 ELSE 0 END"))
        .join(", ");
    let expected = [
        "1|1|Cork|1|a|N|0|1|0|1|closed",
        "1|2|Bath|9|b|Y|1|1|1|1|open",
        "2|1|Lyon|9|b|Y|0|1|1|0|open",
        "3|1|Graz|3|a|Y|0|0|0|0|open",
        "4|1|Oslo|4|a|Y|0|0|0|0|open",
    ];
    assert_eq!(versions(&db, &format!("city, phone, batch, now, {recent}")), expected.join(" "));
    assert_eq!(
        db.rows(
            "SELECT count(*) FROM t a JOIN t b ON a.until_ = b.since AND a.id = b.id AND a.since < a.until_"
        ),
        ["1"]
    );
    assert_eq!(load(second), json!({"skipped": 3}));
}

fn type_1_changes_can_reach_every_version(db: Database) {
    let settings = dimension(json!({"roles": {"phone": "scd1"}, "scd1_scope": "all"}));
    for row in ["1,Cork,1", "1,Bath,1", "1,Bath,2"] {
        db.run_csv_load(format!("id,city,phone\n{row}\n2,Lyon,0\n"), &settings);
    }
    assert_eq!(versions(&db, "phone"), "1|1|2|closed 1|2|2|open 2|1|0|open");
    db.run_csv_load("id,city,phone\n1,Graz,2\n1,Oslo,3\n", &settings);
    assert_eq!(versions(&db, "phone"), "1|1|3|closed 1|2|3|closed 1|3|3|closed 1|4|3|open 2|1|0|open");
}

fn a_value_that_returns_or_turns_null_is_a_new_version(db: Database) {
    for (n, colour) in [("", "red"), ("8", "blue"), ("8", "red"), ("", "red")] {
        db.run_csv_load(format!("id,x\n1,{n}\n2,{colour}\n"), &dimension(json!({})));
    }
    assert_eq!(
        versions(&db, "x"),
        "1|1|NULL|closed 1|2|8|closed 1|3|NULL|open 2|1|red|closed 2|2|blue|closed 2|3|red|open"
    );
}

fn several_changes_to_a_key_become_ordered_versions_once(db: Database) {
    let (settings, input) = (
        dimension(json!({"roles": {"note": "scd1"}})),
        "id,x,note\n2,a,p\n3,z,p\n2,b,p\n2,b,q\n2,a,r\n2,a,s\n",
    );
    db.prepare_csv_load(input, settings.clone()).run(&["--commit-rows", "2"]).succeeds();
    let before = db.rows("SELECT * FROM t ORDER BY sk");
    assert_eq!(versions(&db, "x, note"), "2|1|a|p|closed 2|2|b|q|closed 2|3|a|s|open 3|1|z|p|open");
    let again = db.sandbox.run(&["--commit-rows", "1"]).succeeds();
    assert_eq!(
        (&again.stage("sql_destination")["details"], db.rows("SELECT * FROM t ORDER BY sk")),
        (&json!({"skipped": 6}), before)
    );
    assert_eq!(db.run_csv_load(format!("{input}2,c,s\n"), &settings)["new versions"], 1);
}

fn a_missing_key_is_closed_once_and_reopened(db: Database) {
    for (header, row) in [("id,x", "a"), ("id,x,since", "a,2020-01-01")] {
        db.execute("DROP TABLE IF EXISTS t");
        let load = |ids: &[usize]| {
            let rows: String = ids.iter().map(|id| format!("{id},{row}\n")).collect();
            db.run_csv_load(format!("{header}\n{rows}"), &dimension(json!({"delete_missing": true})))
        };
        load(&[1, 2]);
        assert_eq!([load(&[1]), load(&[1])], [json!({"deleted": 1, "skipped": 1}), json!({"skipped": 1})]);
        assert_eq!(
            [load(&[1, 2]), load(&[1, 2])],
            [json!({"inserted": 1, "skipped": 1}), json!({"skipped": 2})]
        );
        assert_eq!(versions(&db, "x"), "1|1|a|open 2|1|a|closed 2|2|a|open");
        assert_eq!(db.rows("SELECT count(*) FROM t a JOIN t b ON a.id = b.id AND a.until_ < b.since"), ["1"]);
    }
}

fn a_field_can_give_the_effective_time(db: Database) {
    let settings = dimension(json!({"effective_time": "at", "operation": "${record:value('/op')}"}));
    let input = "op,id,x,at\nU,1,b,2024-05-01T14:00:00+03:00\nD,1,,2024-05-01T11:30:00Z\nI,1,a,2024-05-01 08:00:00\nI,2,a,\n";
    assert_eq!(
        db.run_csv_load(input, &settings),
        json!({"inserted": 1, "updated": 1, "new versions": 1, "deleted": 1})
    );
    assert_eq!(db.rejects(), ["5 effective_time since"]);
    let times = || {
        db.rows("SELECT x, since, until_ FROM t ORDER BY v")
            .join(" ")
            .replace(".000000", "")
            .replace("2024-05-01 ", "")
    };
    assert_eq!(times(), "a|08:00:00|11:00:00 b|11:00:00|11:30:00");
    assert_eq!(db.run_csv_load(input, &settings), json!({"skipped": 3}));
    db.run_csv_load("op,id,x,at\nU,1,c,2024-05-01 09:00:00\nU,1,a,2024-05-01 09:00:00\n", &settings);
    assert_eq!((db.rejects(), times()), (vec![], "a|08:00:00|11:00:00 b|11:00:00|11:30:00".into()));
}

fn compound_keys_are_never_confused(db: Database) {
    let settings = dimension(json!({"key": ["a", "b"]}));
    db.run_csv_load("a,b,x\n5,61,p\n56,1,p\nx|,y,p\nx,|y,p\n", &settings);
    db.run_csv_load("a,b,x\n5,61,q\nx|,y,q\n", &settings);
    assert_eq!(db.rows("SELECT a, b FROM t WHERE until_ IS NOT NULL ORDER BY sk"), ["5|61", "x||y"]);
}

fn a_lacking_field_is_carried_into_the_new_version(db: Database) {
    let id = per_database!(db, Sqlite => "integer", Postgres => "serial", MySql => "integer AUTO_INCREMENT");
    let at = per_database!(db, Sqlite | MySql => "datetime", Postgres => "timestamptz(0)");
    db.execute(&format!(
        "CREATE TABLE t (sk {id} PRIMARY KEY, id integer, x text, y decimal(5,2), twice integer GENERATED ALWAYS AS (id * 2) STORED, since {at}, until_ {at}, v integer)"
    ));
    let rows = |cells: &str| (1..=20).map(|id| format!("{id},{cells}\n")).collect::<String>();
    db.run_csv_load(format!("id,x,y\n{}", rows("a,1.25")), &dimension(json!({})));
    db.run_csv_load(format!("id,x\n{}", rows("b")), &dimension(json!({})));
    assert!(versions(&db, "x, y, twice").ends_with("20|1|a|1.25|40|closed 20|2|b|1.25|40|open"));
}

fn history_can_be_kept_by_a_flag_a_number_or_dates_alone(db: Database) {
    let cases = [
        ("c boolean", json!({"c": "current"}), "c"),
        ("c integer", json!({"c": "version"}), "c = 3"),
        ("b date, c date", json!({"b": "effective", "c": "expiration"}), "c IS NULL"),
    ];
    for (columns, roles, is_current) in cases {
        db.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id integer, x text, note text, {columns})"
        ));
        let settings =
            json!({"strategy": "scd", "key": "id", "roles": with(&roles, json!({"note": "scd1"}))});
        for cells in ["a,p", "b,p", "c,p", "c,q", "c,q"] {
            db.run_csv_load(
                format!("id,x,note\n{}", (1..=20).map(|id| format!("{id},{cells}\n")).collect::<String>()),
                &settings,
            );
        }
        assert_eq!(
            db.rows("SELECT x, note, count(*) FROM t GROUP BY x, note ORDER BY x"),
            ["a|p|20", "b|p|20", "c|q|20"],
            "{columns}"
        );
        assert_eq!(db.rows(&format!("SELECT DISTINCT x FROM t WHERE {is_current}")), ["c"]);
    }
}

fn a_refused_version_leaves_its_key_as_it_was(db: Database) {
    let at = per_database!(db, Sqlite => "datetime", Postgres => "timestamp", MySql => "datetime(6)");
    db.execute(&format!("CREATE TABLE t (sk integer, id integer, x text, since {at}, until_ {at}, v integer, CHECK (x <> 'bad'))"));
    db.run_csv_load("id,x\n1,a\n2,a\n", &dimension(json!({})));
    let input = "id,x\n1,bad\n2,b\n2,bad\n2,c\n3,a\n";
    for rejects in [["2 check -", "4 check -"], ["2 check -", "4 late_change -"]] {
        db.run_csv_load(input, &dimension(json!({})));
        assert_eq!(db.rejects(), rejects);
        assert_eq!(versions(&db, "x"), "1|1|a|open 2|1|a|closed 2|2|b|closed 2|3|c|open 3|1|a|open");
    }
}

fn keys_match_as_the_column_does_without_a_unique_index(db: Database) {
    let at = per_database!(db, Sqlite => "datetime", Postgres => "timestamp", MySql => "datetime(6)");
    db.execute(&format!(
        "CREATE TABLE t (sk integer, id {}, x text, since {at}, until_ {at}, v integer)",
        db.caseless_text()
    ));
    db.run_csv_load("id,x\nab,1\nAB,2\n", &dimension(json!({})));
    assert_eq!(versions(&db, "x"), "ab|1|1|closed ab|2|2|open");
    db.run_csv_load("id,x\nAB,3\n", &dimension(json!({"key_case": "sensitive"})));
    db.run_csv_load("id,x\nAB,4\n", &dimension(json!({"key_case": "sensitive"})));
    assert_eq!(db.rows("SELECT id, x FROM t WHERE until_ IS NULL ORDER BY x"), ["ab|2", "AB|4"]);
    db.run_csv_load("id,x\nab,5\n", &dimension(json!({})));
    assert_eq!(db.rejects(), ["2 history -"]);
}

fn a_table_that_cannot_hold_history_is_refused(db: Database) {
    let settings = json!({"strategy": "scd", "key": "id", "roles": {"until_": "expiration"}});
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, x text, until_ date)");
    db.prepare_csv_load("id,x\n1,a\n", settings.clone()).run(&[]).fails(&["unique on the business key"]);
    db.execute("DROP TABLE t; CREATE TABLE t (id integer, x text, until_ date); INSERT INTO t VALUES (1, 'a', '9999-12-31')");
    db.prepare_csv_load("id,x,until_\n1,a,\n", settings.clone())
        .run(&[])
        .fails(&["`scd` fills that column itself"]);
    db.run_csv_load("id,x\n1,b\n", &settings);
    assert_eq!(db.rows("SELECT x FROM t WHERE until_ = '9999-12-31'"), ["b"]);
}

fn random_histories_keep_their_invariants(db: Database) {
    let (mut roll, mut model, mut all) = (dice(7), vec![Vec::<(usize, bool)>::new(); 40], String::new());
    let settings = dimension(json!({"operation": "${record:value('/op')}"}));
    // The input grows, and is read in full each time.
    for _ in 0..4 {
        for _ in 0..150 {
            let (id, x, is_delete) = (roll(40), roll(3), roll(6) == 0);
            all.push_str(&format!("{},{},{x}\n", if is_delete { "D" } else { "U" }, id + 10));
            if is_delete || model[id].last() != Some(&(x, true)) {
                model[id].last_mut().into_iter().for_each(|(_, is_open)| *is_open = false);
                model[id].extend((!is_delete).then_some((x, true)));
            }
        }
        let version = |id: usize, v: usize, (x, is_open): (usize, bool)| {
            format!("{}|{v}|{x}|{}", id + 10, if is_open { "open" } else { "closed" })
        };
        let expected = model
            .iter()
            .enumerate()
            .flat_map(|(id, history)| history.iter().zip(1..).map(move |(entry, v)| version(id, v, *entry)));
        db.run_csv_load(format!("op,id,x\n{all}"), &settings);
        assert_eq!((versions(&db, "x"), db.rejects()), (expected.collect::<Vec<_>>().join(" "), vec![]));
    }
    assert_eq!(db.run_csv_load(format!("op,id,x\n{all}"), &settings)["skipped"], 600);
}

#[test]
fn an_input_larger_than_a_slice_is_still_recognised_on_a_second_run() {
    let (db, padding) = (Database::sqlite(), "x".repeat(20_000));
    let rows = |x: &str| (0..1000).map(|id| format!("{id},{x}{padding}\n")).collect::<String>();
    let input = format!("id,x\n{}{}", rows("a"), rows("b"));
    assert_eq!(
        db.run_csv_load(&input, &dimension(json!({}))),
        json!({"inserted": 1000, "updated": 1000, "new versions": 1000})
    );
    assert_eq!(db.run_csv_load(&input, &dimension(json!({}))), json!({"skipped": 2000}));
}

#[test]
fn a_key_that_returns_goes_on_changing_although_its_times_are_old() {
    let (db, settings) = (
        Database::sqlite(),
        dimension(json!({"delete_missing": true, "allow_empty": true, "roles": {"note": "scd1"}})),
    );
    for rows in [
        "1,a,p,2024-01-01\n",
        "",
        "1,b,p,2024-03-01\n",
        "1,b,p,2024-03-01\n",
        "1,b,q,2024-04-01\n",
        "1,b,q,2024-04-01\n1,c,q,2024-05-01\n",
    ] {
        for _ in 0..2 {
            db.run_csv_load(format!("id,x,note,since\n{rows}"), &settings);
            assert_eq!(db.rejects(), [""; 0], "{rows}");
        }
    }
    assert_eq!(versions(&db, "x, note"), "1|1|a|p|closed 1|2|b|q|closed 1|3|c|q|open");
}

#[test]
fn dated_changes_at_one_time_or_at_none_keep_their_order() {
    for commit_rows in ["1", "100"] {
        let db = Database::sqlite();
        let load = db.stage("sql_destination", dimension(json!({"operation": "${record:value('/op')}"})));
        let input = "op,id,x,since\nI,1,a,2024-01-01\nU,1,b,2024-01-01\nU,1,a,2024-01-01\nI,2,a,2024-01-01\nD,2,,\nI,2,b,2024-02-01\n";
        let stages = json!([{"type": "file_origin", "path": "in.csv", "incremental": true}, load]);
        db.sandbox
            .write("in.csv", input)
            .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
            .run(&["--commit-rows", commit_rows])
            .succeeds();
        assert_eq!((versions(&db, "x"), db.rejects()), ("1|1|a|open 2|1|a|closed 2|2|b|open".into(), vec![]));
    }
}

#[test]
fn a_second_run_writes_nothing_however_its_records_are_spelt_or_spread() {
    let spread = ["x", "y"]
        .iter()
        .flat_map(|note| (0..20_000).map(move |id| format!("U,{id},a,{note}\n")))
        .collect::<String>();
    for rows in ["U,ab,1,\nU,AB,2,\n", "I,1,a,\nD,1,,\nI,1,b,\n", &spread] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE t (id text COLLATE nocase, x text, note text, now boolean); CREATE INDEX k ON t (id)");
        let settings = json!({"strategy": "scd", "key": "id", "operation": "${record:value('/op')}", "roles": {"now": "current", "note": "scd1"}});
        db.run_csv_load(format!("op,id,x,note\n{rows}"), &settings);
        assert_eq!(
            db.run_csv_load(format!("op,id,x,note\n{rows}"), &settings)["skipped"],
            rows.lines().count()
        );
    }
}
