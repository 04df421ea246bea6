//! `scd` with late and corrected records, and on dimensions that another tool has filled.

use std::collections::BTreeMap;

use crate::harness::{database::Database, *};

on_every_database!(
    a_late_change_splits_the_version_that_covers_it,
    a_correction_is_repeatable,
    an_open_version_can_end_on_a_chosen_date,
    a_dimension_with_inclusive_ends_is_adopted,
    a_dimension_without_surrogate_keys_is_adopted,
    records_in_any_order_give_the_history_of_their_times,
);

fn dated(more: Json) -> Json {
    let roles = json!({"sk": "surrogate_key", "since": "effective", "until_": "expiration", "v": "version", "now": {"role": "current", "active": "Y", "inactive": "N"}, "note": "scd1"});
    let roles = with(&roles, more.get("roles").cloned().unwrap_or(json!({})));
    let settings = json!({"strategy": "scd", "create": true, "key": "id", "effective_time": "since", "operation": "${record:value('/op')}"});
    with(&with(&settings, more), json!({"roles": roles}))
}

/// Loads records that are written as `id,x,note,day`, with a day of January 2024. An `x` of `-` is a delete.
fn load(db: &Database, records: &str, settings: &Json) -> Json {
    let line = |record: &str| {
        let (values, day) = record.rsplit_once(',').unwrap();
        format!("{},{values},2024-01-{day:0>2}\n", if values.contains('-') { "D" } else { "I" })
    };
    let counts = db.run_csv_load(
        format!("op,id,x,note,since\n{}", records.split(' ').map(line).collect::<String>()),
        settings,
    );
    assert_eq!(db.rejects(), [""; 0], "{records}");
    counts
}

/// The rows with their times shortened to the day of January 2024.
fn rows(db: &Database, columns: &str) -> String {
    let rows = db.rows(&format!("SELECT {columns} FROM t ORDER BY id, since")).join(" ");
    rows.replace(".000000", "").replace(" 00:00:00", "").replace("2024-01-", "")
}

fn a_late_change_splits_the_version_that_covers_it(db: Database) {
    let settings = dated(json!({}));
    let history = || rows(&db, "sk, v, x, note, since, until_, now");
    load(&db, "1,A,p,10", &settings);
    db.execute("CREATE UNIQUE INDEX numbered ON t (id, v)");
    load(&db, "1,A,q,14", &settings);
    assert_eq!(load(&db, "1,B,r,12", &settings), json!({"updated": 1, "late changes": 1}));
    assert_eq!(history(), "1|1|A|q|10|12|N 2|2|B|r|12|14|N 3|3|A|q|14|NULL|Y");
    // Before the first version, a delete, and in the gap that it leaves.
    for record in ["1,C,s,5", "1,-,,7", "1,D,t,8"] {
        load(&db, record, &settings);
    }
    assert_eq!(
        history(),
        "4|1|C|s|05|07|N 5|2|D|t|08|10|N 1|3|A|q|10|12|N 2|4|B|r|12|14|N 3|5|A|q|14|NULL|Y"
    );
    // A version that had begun earlier than was known keeps its row.
    load(&db, "1,B,u,11", &settings);
    assert_eq!(
        history(),
        "4|1|C|s|05|07|N 5|2|D|t|08|10|N 1|3|A|q|10|11|N 2|4|B|r|11|14|N 3|5|A|q|14|NULL|Y"
    );
}

fn a_correction_is_repeatable(db: Database) {
    let (settings, all) = (
        dated(json!({"roles": {"changed": "audit_last_changed"}})),
        "1,Rome,p,1 1,Oslo,p,5 1,Roma,p,1 1,Bern,p,5",
    );
    all.split(' ').for_each(|record| drop(load(&db, record, &settings)));
    assert_eq!(rows(&db, "sk, x, since, until_"), "1|Roma|01|05 2|Bern|05|NULL");
    let before = rows(&db, "*");
    assert_eq!((load(&db, all, &settings), rows(&db, "*")), (json!({"skipped": 4}), before));
}

fn an_open_version_can_end_on_a_chosen_date(db: Database) {
    let ending = |open: &str| dated(json!({"roles": {"until_": {"role": "expiration", "open": open}}}));
    load(&db, "1,A,p,1 2,A,p,1", &ending("9999-12-31"));
    load(&db, "1,B,p,3 2,-,,3", &dated(json!({})));
    assert_eq!(rows(&db, "x, until_, now"), "A|03|N B|9999-12-31|Y A|03|N");
    let other = db.prepare_csv_load("op,id,x,note,since\nI,1,C,p,2024-01-09\n", ending("2999-12-31"));
    other.run(&[]).fails(&["have another date in `until_`"]);
}

fn a_dimension_with_inclusive_ends_is_adopted(db: Database) {
    let at = per_database!(db, Sqlite | MySql => "datetime", Postgres => "timestamp");
    for (kind, [closed, open], [ends_4, ends_9]) in [
        ("date", ["2024-01-02", "9999-12-31"], ["04", "09"]),
        (at, ["2024-01-02 23:59:59", "2999-12-31 23:59:59"], ["04 23:59:59", "09 23:59:59"]),
    ] {
        db.execute(&format!(
            "DROP TABLE IF EXISTS t;
             CREATE TABLE t (sk integer PRIMARY KEY, id integer, x varchar(9), since {kind} NOT NULL, until_ {kind} NOT NULL, now char(1));
             INSERT INTO t VALUES (-1, -1, 'unknown', '1900-01-01', '{open}', 'Y'), (5, 0, 'none', '1900-01-01', '{open}', 'Y'), (70, 1, 'A', '2024-01-01', '{closed}', 'N'),
                 (90, 1, 'B', '2024-01-03', '{open}', 'Y'), (80, 2, 'A', '2024-01-01', '{open}', 'Y')"
        ));
        let roles = json!({"sk": {"role": "surrogate_key", "unknown": 5}, "since": "effective", "until_": "expiration", "now": "current"});
        let settings = json!({"strategy": "scd", "key": "id", "roles": roles, "delete_missing": true});
        let before = rows(&db, "*");
        let same = "id,x,since\n1,A,2024-01-01\n1,B,2024-01-03\n2,A,2024-01-01\n";
        assert_eq!((db.run_csv_load(same, &settings), rows(&db, "*")), (json!({"skipped": 3}), before));
        db.sandbox.subcommand(&["verify", "p.json"]).succeeds();
        db.run_csv_load("id,x,since\n1,D,2024-01-10\n1,C,2024-01-05\n", &settings);
        let closed = closed.trim_start_matches("2024-01-");
        let expected =
            format!("-1|{open}|Y 5|{open}|Y 70|{closed}|N 90|{ends_4}|N 91|{ends_9}|N 92|{open}|Y 80|");
        let found = rows(&db, "sk, until_, now");
        assert!(found.starts_with(&expected) && found.ends_with("|N"), "{found}");
    }
}

fn a_dimension_without_surrogate_keys_is_adopted(db: Database) {
    let (at, open) = per_database!(db, Sqlite => ("datetime", "9999-12-31"), Postgres => ("timestamp", "infinity"), MySql => ("datetime", "2199-12-31"));
    db.execute(&format!(
        "CREATE TABLE t (id integer, x text, note text, since {at}, until_ {at}, now varchar(7), PRIMARY KEY (id, since));
         INSERT INTO t VALUES (1, 'A', 'p', '2024-01-01', '2024-01-09', 'expired'), (1, 'B', 'p', '2024-01-09', '{open}', 'current')"
    ));
    let roles = json!({"since": "effective", "until_": "expiration", "now": "current"});
    load(&db, "1,C,p,5 1,D,p,20", &with(&dated(json!({})), json!({"roles": roles})));
    assert_eq!(
        rows(&db, "x, since, until_, now"),
        format!("A|01|05|expired C|05|09|expired B|09|20|expired D|20|{open}|current")
    );
    assert_eq!(
        db.count(&format!(
            "t WHERE until_ IN ('{open}', '2024-01-20') AND since IN ('2024-01-09', '2024-01-20')"
        )),
        2
    );
}

fn records_in_any_order_give_the_history_of_their_times(db: Database) {
    const KEYS: usize = 60;
    let (mut roll, settings) = (dice(11), dated(json!({"scd1_scope": "all"})));
    let (mut events, mut all, mut owners) = (vec![BTreeMap::new(); KEYS], Vec::new(), Vec::new());
    for _ in 0..6 {
        let first = all.len();
        for _ in 0..2 * KEYS {
            let (id, day, x) = (roll(KEYS), 1 + roll(12), ["A", "B", "C", "A", "B", "-"][roll(6)]);
            let note = if x == "-" { String::new() } else { format!("n{day}") };
            all.push(format!("{},{x},{note},{day}", id + 10));
            // Day 0 has no version, and holds the day of the latest record, even if a delete has since taken its place.
            let latest = events[id].get(&0).map_or(0, |(_, latest)| *latest);
            events[id].insert(day, (x, 0));
            events[id].insert(0, ("-", if x == "-" { latest } else { latest.max(day) }));
        }
        load(&db, &all[first..].join(" "), &settings);
        let mut days = vec![vec!["-".to_owned(); 14]; KEYS];
        let (mut last, mut notes) = ((KEYS, 0, 0), BTreeMap::new());
        let found = db.rows("SELECT id, v, x, note, since, until_, now FROM t ORDER BY id, v");
        for row in &found {
            let [id, v, x, note, since, until, now] = row.split('|').collect::<Vec<_>>()[..] else {
                panic!()
            };
            let day = |time: &str| time.get(8..10).map_or(14, |day| day.parse().unwrap());
            let (id, v) = (id.parse::<usize>().unwrap() - 10, v.parse::<usize>().unwrap());
            let (number, from) = if last.0 == id { (last.1 + 1, last.2) } else { (1, 0) };
            assert!(v == number && from <= day(since) && (now == "Y") == (until == "NULL"), "{row}");
            assert_eq!(*notes.entry(id).or_insert(note), note, "{row}");
            days[id][day(since)..day(until)].fill(x.to_owned());
            last = (id, v, day(until));
        }
        for (id, events) in events.iter().enumerate() {
            let expected = (0..14).map(|day| events.range(..=day).next_back().map_or("-", |(_, (x, _))| x));
            assert_eq!(days[id], expected.collect::<Vec<_>>(), "key {}", id + 10);
            let latest = events.iter().rfind(|(_, (x, _))| *x != "-").map(|(day, _)| *day);
            if let Some(day) = latest.filter(|day| *day == events[&0].1) {
                assert_eq!(notes[&id], format!("n{day}"), "key {}", id + 10);
            }
        }
        let now = db.rows("SELECT sk, id FROM t ORDER BY sk");
        assert!(now.starts_with(&owners));
        owners = now;
    }
    let before = rows(&db, "sk, v, x, since, until_, now");
    load(&db, &all.join(" "), &settings);
    assert_eq!(rows(&db, "sk, v, x, since, until_, now"), before);
}

#[test]
fn verify_takes_the_latest_record_by_its_time() {
    let db = Database::sqlite();
    load(&db, "1,B,p,5 1,A,p,1 2,-,,5 2,A,p,1", &dated(json!({})));
    db.sandbox.subcommand(&["verify", "p.json"]).succeeds().says(&["1 equal, 0 missing"]);
}

#[test]
fn a_key_that_is_deleted_for_one_day_does_not_make_the_ends_inclusive() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (sk integer, id integer, x text, note text, since date, until_ date, v integer, now text)");
    for record in ["1,A,p,1", "1,-,,2", "1,B,p,3", "1,C,p,5"] {
        load(&db, record, &dated(json!({})));
    }
    assert_eq!(rows(&db, "since, until_"), "01|02 03|05 05|NULL");
    let inclusive = dated(json!({"roles": {"until_": {"role": "expiration", "inclusive": true}}}));
    let sandbox = db.prepare_csv_load("op,id,x,note,since\nI,1,D,p,2024-01-09\n", inclusive);
    sandbox.run(&[]).fails(&["end where the next begins"]);
}

#[test]
fn an_older_record_does_not_overwrite_a_dimension_of_type_1() {
    let db = Database::sqlite();
    let settings = with(&dated(json!({})), json!({"roles": {"since": "effective"}}));
    for record in ["1,A,p,5", "1,C,p,9", "1,B,p,7", "1,D,p,2"] {
        load(&db, record, &settings);
    }
    assert_eq!(rows(&db, "x, since"), "C|02");
}

fn feed(db: &Database, settings: Json) -> &Sandbox {
    let origin = json!({"type": "file_origin", "path": "in/*.csv", "incremental": true});
    db.sandbox.pipeline(
        json!({"errors": {"path": "bad/"}, "stages": [origin, db.stage("sql_destination", settings)]}),
    )
}

#[test]
fn without_times_a_reloaded_file_invents_no_versions() {
    let db = Database::sqlite();
    let sandbox =
        feed(&db, json!({"strategy": "scd", "create": true, "key": "id", "roles": {"v": "version"}}));
    let load = |file: &str, records: &str| {
        sandbox.write(file, format!("id,x\n{}\n", records.replace(' ', "\n")));
        sandbox.run(&["--commit-rows", "1", "--batch-rows", "1"]).succeeds();
        db.rows("SELECT x FROM t ORDER BY id, v").concat()
    };
    load("in/first.csv", "1,a 2,m");
    assert_eq!(load("in/today.csv", "1,b 2,n 1,c 2,o"), "abcmno");
    assert_eq!(load("in/today.csv", "1,b 2,n 1,c 2,p 3,z"), "abcmnopz");
    assert_eq!(load("in/today.csv", "1,b 2,n 1,c 2,p 3,y 3,y"), "abcmnopzy");
    // In a new file, the same changes have happened again.
    assert_eq!(load("in/week2.csv", "1,b 1,c"), "abcbcmnopzy");
    assert_eq!(db.rejects(), [""; 0]);
    // A name with a number stands for one delivery, whose correction would leave the wrong versions in the history.
    sandbox
        .write("in/week2.csv", "id,x\n1,d\n")
        .run(&[])
        .fails(&["week2.csv has changed", "--restart --full"]);
}

#[test]
fn a_full_run_over_corrected_files_changes_nothing() {
    let db = Database::sqlite();
    let sandbox = feed(&db, dated(json!({"roles": {"changed": "audit_last_changed"}})));
    let file = |rows: &str| format!("op,id,x,note,since\n{rows}");
    sandbox.write("in/d1.csv", file("I,1,A,p,2024-01-01\nI,1,B,p,2024-01-02\n"));
    sandbox.write("in/d2.csv", file("I,1,A,p,2024-01-02\n")).run(&[]).succeeds();
    let before = rows(&db, "*");
    sandbox.run(&["--full", "--commit-rows", "1", "--batch-rows", "1"]).succeeds();
    assert_eq!((rows(&db, "*"), db.count("t")), (before, 1));
}
