//! Sort, join, aggregate and distinct give what SQLite gives, on seeded tables, at budgets that force every method.

use crate::harness::{database::Database, *};

/// The smallest merges in several passes. In the second only the small table fits, and in the last all do.
const BUDGETS: [[&str; 4]; 3] = [
    ["--memory", "2kB", "--batch-rows", "7"],
    ["--memory", "72kB", "--batch-rows", "50"],
    ["--memory", "256MiB", "--batch-rows", "4096"],
];

/// Every table has null keys, and one key that a good part of its rows share.
fn tables(seed: u64) -> Database {
    let (db, mut roll) = (Database::sqlite(), dice(seed));
    let long = "a start that is longer than any prefix of a key that is compared at once ";
    for (table, rows, huge) in [("big", 900, 3), ("other", 400, 9), ("small", 40, 5)] {
        let row = |id: usize| {
            let (number, text) = match roll(huge * 4) {
                0..4 => ("7".to_owned(), "'b'".to_owned()),
                4 => ("NULL".into(), "'b'".into()),
                5 => ("7".into(), "NULL".into()),
                _ => {
                    let text = ["", "b", "B", "bb", "é", "z z"][roll(6)];
                    ((roll(60) as i64 - 20).to_string(), format!("'{}{text}'", ["", "", long][roll(3)]))
                }
            };
            let amount = if roll(8) == 0 { "NULL".into() } else { (roll(500) as i64 - 200).to_string() };
            let mixed = ["NULL", "1", "1.0", "-2.5", "10", "9.75", "1e300", "'10'", "'x'"][roll(9)];
            format!("({id}, {number}, {text}, {amount}, {mixed})")
        };
        db.execute(&format!(
            "CREATE TABLE {table} (id integer PRIMARY KEY, k integer, t text, v integer, m); INSERT INTO {table} VALUES {}",
            (1..=rows).map(row).collect::<Vec<_>>().join(", ")
        ));
    }
    db
}

fn reading(db: &Database, name: &str, query: &str) -> Json {
    db.stage("sql_origin", json!({"name": name, "query": query}))
}

/// Runs the stages, and returns these fields of the last one's records in the form of [`Database::rows`].
fn result(db: &Database, mut stages: Vec<Json>, budget: &[&str], fields: &[&str]) -> (Vec<String>, Finished) {
    stages.push(json!({"type": "file_destination", "path": "out/all.jsonl"}));
    let run = db.sandbox.pipeline(json!({"stages": stages})).run(budget).succeeds();
    let cell = |value: &Json| match value {
        Json::Null => "NULL".to_owned(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    let line = |record: &Json| {
        fields.iter().map(|field| cell(record.get(field).unwrap())).collect::<Vec<_>>().join("|")
    };
    (db.sandbox.records("out").iter().map(line).collect(), run)
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

#[test]
fn sorting() {
    for seed in 0..9 {
        let (db, mut roll) = (tables(seed), dice(seed + 100));
        let (mut by, mut order) = (Vec::new(), String::new());
        for _ in 0..=roll(3) {
            let (field, descending, nulls) =
                (["k", "t", "v", "m"][roll(4)], roll(2) == 0, ["first", "last"][roll(2)]);
            by.push(json!({"field": field, "descending": descending, "nulls": nulls}));
            order += &format!("{field} {} NULLS {nulls}, ", if descending { "DESC" } else { "ASC" });
        }
        for budget in BUDGETS {
            let stages = vec![
                reading(&db, "read", "SELECT * FROM big ORDER BY id"),
                json!({"type": "sort", "by": by}),
            ];
            let (rows, run) = result(&db, stages, &budget, &["id", "k", "t", "v"]);
            assert_eq!(
                rows,
                db.rows(&format!("SELECT id, k, t, v FROM big ORDER BY {order} id")),
                "{seed} {order}"
            );
            assert_eq!(run.stage("sort")["details"]["bytes spilled"].is_null(), budget == BUDGETS[2]);
        }
    }
}

fn joining(kind: &str) {
    let shapes = [
        ("big", "other", 0),
        ("big", "small", 1),
        ("small", "big", 1),
        ("other", "other", 0),
        ("big", "other", 2),
    ];
    for (seed, (left, right, budget)) in (0..).zip(shapes) {
        let db = tables(seed);
        let keys = if seed % 2 == 0 { &["k", "t"][..] } else { &["k"] };
        let condition = keys.iter().map(|key| format!("l.{key} = r.{key}")).collect::<Vec<_>>().join(" AND ");
        let (fields, query) = match kind {
            "semi" | "anti" => {
                let not = if kind == "anti" { "NOT" } else { "" };
                let exists = format!("{not} EXISTS (SELECT 1 FROM {right} r WHERE {condition})");
                (["id", "k", "v"], format!("SELECT id, k, v FROM {left} l WHERE {exists}"))
            }
            _ => (
                ["l.id", "k", "r.id"],
                format!(
                    "SELECT l.id, coalesce(l.k, r.k), r.id FROM {left} l {kind} JOIN {right} r ON {condition}"
                ),
            ),
        };
        for is_sorted in [false, true] {
            let order = if is_sorted { "k NULLS LAST, t" } else { "id" };
            let on: Json = keys.iter().map(|key| (*key, *key)).collect();
            let stages = vec![
                reading(&db, "l", &format!("SELECT id, k, t, v FROM {left} ORDER BY {order}")),
                reading(&db, "r", &format!("SELECT id, k, t FROM {right} ORDER BY {order}")),
                json!({"type": "join", "input": ["l", "r"], "on": on, "kind": kind, "sorted": is_sorted}),
            ];
            let (rows, _) = result(&db, stages, &BUDGETS[budget], &fields);
            assert!(!rows.is_empty());
            assert_eq!(sorted(rows), sorted(db.rows(&query)), "{left} {right} {is_sorted}");
        }
    }
}

#[test]
fn inner_and_outer_joins() {
    ["inner", "left", "right", "full"].into_iter().for_each(joining);
}

#[test]
fn semi_and_anti_joins() {
    ["semi", "anti"].into_iter().for_each(joining);
}

#[test]
fn aggregating() {
    for (seed, by) in (0..).zip([&["k"][..], &["t", "k"], &[], &["id"]]) {
        let db = tables(seed);
        let measures = [
            ("count", None, "count(*)"),
            ("count", Some("v"), "count(v)"),
            ("count_distinct", Some("v"), "count(DISTINCT v)"),
            ("count_distinct", Some("m"), "count(DISTINCT m)"),
            ("sum", Some("v"), "sum(v)"),
            ("average", Some("v"), "iif(count(v), printf('%.6f', avg(v)), NULL)"),
            ("min", Some("v"), "min(v)"),
            ("max", Some("t"), "max(t)"),
            ("first", Some("v"), "json_group_array(v ORDER BY id) ->> '$[0]'"),
            ("last", Some("t"), "json_group_array(t ORDER BY id) ->> '$[#-1]'"),
        ];
        let fields: Json = measures
            .iter()
            .zip('a'..)
            .map(|((function, field, _), name)| {
                (format!("_{name}"), json!({"function": function, "field": field}))
            })
            .collect();
        let names: Vec<&str> =
            by.iter().copied().chain(fields.as_object().unwrap().keys().map(|it| &**it)).collect();
        let columns = by.iter().copied().chain(measures.map(|(.., sql)| sql)).collect::<Vec<_>>().join(", ");
        let grouping =
            if by.is_empty() { String::new() } else { format!("GROUP BY {0} ORDER BY {0}", by.join(", ")) };
        for budget in BUDGETS {
            let aggregate = json!({"type": "aggregate", "by": by, "fields": fields});
            let (rows, _) = result(
                &db,
                vec![reading(&db, "read", "SELECT * FROM big ORDER BY id"), aggregate],
                &budget,
                &names,
            );
            assert_eq!(rows, db.rows(&format!("SELECT {columns} FROM big {grouping}")), "{by:?} {budget:?}");
        }
    }
}

#[test]
fn dropping_duplicates() {
    let db = tables(1);
    for budget in BUDGETS {
        for (keep, pick) in [("first", "min"), ("last", "max")] {
            let distinct = json!({"type": "distinct", "fields": ["k", "t", "m"], "keep": keep});
            let (rows, _) = result(
                &db,
                vec![reading(&db, "read", "SELECT * FROM big ORDER BY id"), distinct],
                &budget,
                &["id"],
            );
            assert_eq!(rows, db.rows(&format!("SELECT {pick}(id) FROM big GROUP BY k, t, m ORDER BY 1")));
        }
        let stages =
            vec![reading(&db, "read", "SELECT k, t FROM big ORDER BY id"), json!({"type": "distinct"})];
        assert_eq!(
            result(&db, stages, &budget, &["k", "t"]).0,
            db.rows("SELECT k, t FROM big GROUP BY k, t ORDER BY min(id)")
        );
    }
}
