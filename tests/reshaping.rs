//! `unpivot`, `pivot` and `window`.

use crate::harness::{database::Database, *};

/// The first merges in several passes, and has batches that are shorter than a `lead` looks ahead.
const BUDGETS: [[&str; 4]; 2] =
    [["--memory", "2kB", "--batch-rows", "3"], ["--memory", "256MiB", "--batch-rows", "4096"]];

/// A pipeline from `in.csv` through the stages to `out.csv`. `origin` has further settings.
fn piped(input: &str, origin: Json, stages: Json) -> Sandbox {
    let read = with(&json!({"type": "file_origin", "path": "in.csv"}), origin);
    let write = json!({"type": "file_destination", "path": "out.csv"});
    let sandbox = Sandbox::new();
    sandbox.write(read["path"].as_str().unwrap(), input);
    sandbox.pipeline(json!({"stages": ([&[read], &stages.as_array().unwrap()[..], &[write]].concat())}));
    sandbox
}

/// The output, which must be the same at each budget.
#[track_caller]
fn through(input: &str, stages: Json) -> String {
    let sandbox = piped(input, json!({}), stages);
    let [small, large] = BUDGETS.map(|budget| {
        sandbox.run(&budget).succeeds();
        sandbox.read("out.csv")
    });
    assert_eq!(small, large);
    large
}

fn run(input: &str, stage: Json) -> Finished {
    piped(input, json!({}), json!([stage])).run(&[])
}

fn pivot(more: Json) -> Json {
    with(&json!({"type": "pivot", "by": "id", "names": ["jan", "feb"]}), more)
}

fn window(order_by: Json, fields: Json) -> Json {
    json!({"type": "window", "partition_by": "id", "order_by": order_by, "fields": fields})
}

const WIDE: &str = "id,jan,feb\n1,10,\n2,,\n3,30,31\n";

#[test]
fn unpivot_makes_a_record_of_each_field() {
    let long = "id,name,value\n1,jan,10\n1,feb,\n2,jan,\n2,feb,\n3,jan,30\n3,feb,31\n";
    assert_eq!(through(WIDE, json!([{"type": "unpivot", "keep": "ID"}])), long);
    let some = json!({"type": "unpivot", "fields": ["f*", "JAN", "mar?"], "name_into": "month", "value_into": "jan", "skip_nulls": true});
    assert_eq!(through(WIDE, json!([some])), "id,month,jan\n1,JAN,10\n3,feb,31\n3,JAN,30\n");
    let counts = run(WIDE, some);
    assert_eq!(["in", "created", "filtered", "out"].map(|key| &counts.stage("unpivot")[key]), [3, 1, 1, 3]);
}

#[test]
fn unpivot_of_json_does_not_depend_on_batches() {
    let input = "{\"id\": 1, \"b\": 1.50, \"a\": null}\n{\"id\": 2}\n{\"a\": [1], \"id\": 3, \"A\": \"x\"}\n";
    let expected = r#"[{"id": 1, "name": "a", "value": null}, {"id": 1, "name": "b", "value": 1.50},
        {"id": 3, "name": "A", "value": "x"}, {"id": 3, "name": "a", "value": [1]}]"#;
    for settings in [json!({"keep": "id"}), json!({"fields": ["a", "b"]})] {
        let stages = json!([with(&settings, json!({"type": "unpivot"}))]);
        assert_eq!(transform_with(input, json!({"path": "in.jsonl"}), stages).records, exact(expected));
    }
}

#[test]
fn one_rejected_part_of_an_unpivoted_record_is_replayed_alone() {
    let sandbox = Sandbox::new();
    let define = |to: &str| {
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
            {"type": "file_origin", "path": "in/", "incremental": true},
            {"type": "unpivot", "keep": "id"},
            {"type": "type_converter", "fields": {"value": to}},
            {"type": "file_destination", "path": "out/", "format": "jsonl"},
        ]}))
    };
    define("long").write("in/a.csv", "id,jan,feb\n1,1,2.5\n").run(&[]).succeeds();
    define("decimal").subcommand(&["errors", "p.json", "--replay"]).succeeds();
    let mut values: Vec<String> = sandbox.records("out").iter().map(|it| it["value"].to_string()).collect();
    values.sort();
    assert_eq!(values, ["1", "2.5"]);
}

#[test]
fn pivot_undoes_unpivot() {
    let rows: String =
        (100..400).map(|id| format!("{id},{},x{id}\n", if id % 3 == 0 { "" } else { "1.50" })).collect();
    let wide = format!("id,jan,feb\n{rows}");
    let stages = json!([{"type": "unpivot", "keep": "id"}, {"type": "sort", "by": "name"}, pivot(json!({}))]);
    assert_eq!(through(&wide, stages), wide);
    assert_eq!(through("id,name,value\n", json!([pivot(json!({}))])), "id,jan,feb\n");
}

#[test]
fn pivot_loses_no_value() {
    let twice = "id,name,value\n1,jan,5.5\n2,jan,1\n1,jan,\n1,jan,7\n";
    run(twice, pivot(json!({}))).fails(&["in.csv, line 2, and in.csv, line 5", "`aggregate`"]);
    let sum = json!({"type": "aggregate", "by": ["id", "name"], "fields": {"value": {"function": "sum", "field": "value"}}});
    let renaming = pivot(json!({"names": {"january": "jan", "february": "feb"}}));
    assert_eq!(through(twice, json!([sum, renaming])), "id,january,february\n1,12.5,\n2,1.0,\n");
    for name in ["mar", "JAN", ""] {
        run(&format!("id,name,value\n1,jan,1\n1,{name},2\n"), pivot(json!({})))
            .fails(&["line 3", "not one of `names`"]);
    }
}

#[test]
fn a_window_gives_what_sqlite_gives() {
    for (seed, partition) in (0..).zip([&["k"][..], &["t", "k"], &[], &["id"], &["m"], &["t"]]) {
        let (db, mut roll) = (Database::sqlite(), dice(seed));
        let row = |id: usize| {
            let key = ["NULL", "7", "7", "7", "-1", "10", "9"][roll(7)];
            let text = ["NULL", "''", "'b'", "'B'", "'bb'", "'é'"][roll(6)];
            let amount = if roll(5) == 0 { "NULL".into() } else { (roll(50) as i64 - 20).to_string() };
            format!("({id}, {key}, {text}, {amount}, {})", ["NULL", "1", "1.0", "-2.5", "10", "'x'"][roll(6)])
        };
        let rows = (1..=400).map(row).collect::<Vec<_>>().join(", ");
        db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY, k integer, t text, v integer, m); INSERT INTO t VALUES {rows}"));
        let (mut keys, mut order) = (Vec::new(), Vec::new());
        for _ in 0..=roll(2) {
            let (field, descending, nulls) =
                (["k", "t", "v", "m"][roll(4)], roll(2) == 0, ["first", "last"][roll(2)]);
            keys.push(json!({"field": field, "descending": descending, "nulls": nulls}));
            order.push(format!("{field} {} NULLS {nulls}", if descending { "DESC" } else { "ASC" }));
        }
        let functions = [
            (json!({"function": "row_number"}), "row_number() OVER rows_"),
            (json!({"function": "rank"}), "rank() OVER ties"),
            (json!({"function": "dense_rank"}), "dense_rank() OVER ties"),
            (json!({"function": "lag", "field": "t"}), "lag(t) OVER rows_"),
            (json!({"function": "lag", "field": "v", "offset": 4}), "lag(v, 4) OVER rows_"),
            (json!({"function": "lead", "field": "t"}), "lead(t) OVER rows_"),
            (json!({"function": "lead", "field": "id", "offset": 8}), "lead(id, 8) OVER rows_"),
            (json!({"function": "running_sum", "field": "v"}), "sum(v) OVER rows_"),
        ];
        let names: Vec<String> = (0..functions.len()).map(|index| format!("f{index}")).collect();
        let fields: Json =
            names.iter().zip(&functions).map(|(name, (field, _))| (name, field.clone())).collect();
        db.sandbox.pipeline(json!({"stages": [
            db.stage("sql_origin", json!({"query": "SELECT * FROM t ORDER BY id"})),
            {"type": "window", "partition_by": partition, "order_by": keys, "fields": fields},
            {"type": "file_destination", "path": "out/all.jsonl"},
        ]}));
        let (columns, order) = (functions.map(|(_, sql)| sql).join(", "), order.join(", "));
        let by = if partition.is_empty() { "NULL".into() } else { partition.join(", ") };
        let expected = db.rows(&format!(
            "SELECT id, {columns} FROM t WINDOW ties AS (PARTITION BY {by} ORDER BY {order}), \
             rows_ AS (PARTITION BY {by} ORDER BY {order}, id) ORDER BY {by}, {order}, id"
        ));
        for budget in BUDGETS {
            let run = db.sandbox.run(&budget).succeeds();
            assert_eq!(run.stage("window")["details"]["bytes spilled"].is_null(), budget == BUDGETS[1]);
            let line = |record: &Json| {
                let cells = ["id"].into_iter().chain(names.iter().map(String::as_str));
                let cells = cells.map(|name| {
                    record.get(name).unwrap().to_string().replace('"', "").replace("null", "NULL")
                });
                cells.collect::<Vec<_>>().join("|")
            };
            assert_eq!(
                db.sandbox.records("out").iter().map(line).collect::<Vec<_>>(),
                expected,
                "{by}; {order}"
            );
        }
    }
}

#[test]
fn a_running_sum_of_text_is_exact() {
    let stage = window(json!([]), json!({"total": {"function": "running_sum", "field": "v"}}));
    let input = "id,v\nb,\na,0.1\na,0.2\nb,9007199254740993\na,-0.05\n";
    let expected =
        "id,v,total\na,0.1,0.10\na,0.2,0.30\na,-0.05,0.25\nb,,\nb,9007199254740993,9007199254740993.00\n";
    assert_eq!(through(input, json!([stage])), expected);
    assert_eq!(through("id,v\n", json!([stage])), "id,v,total\n");
    run("id,v\na,1\na,n/a\n", stage.clone()).fails(&["line 3", "not a number"]);
    run(&format!("id,v\na,{0}\na,{0}\n", "9".repeat(38)), stage).fails(&["`total` is too large"]);
}

#[test]
fn numbers_are_not_ranked_as_text() {
    let rank = |order_by: Json| window(order_by, json!({"rank": {"function": "rank"}}));
    run("id,v\na,9\na,10\n", rank(json!("v"))).fails(&["10 comes before 9", "\"as\": \"decimal\""]);
    run("id,v\na,1.5\na,1.50\n", rank(json!("v"))).fails(&["do not tie", "\"as\": \"decimal\""]);
    run("id,v\na,1.50\na,2.25\n", rank(json!("v"))).succeeds();
    let typed = rank(json!({"field": "v", "as": "decimal"}));
    assert_eq!(through("id,v\na,10\na,9.0\na,9\n", json!([typed])), "id,v,rank\na,9.0,1\na,9,1\na,10,3\n");
}

#[test]
fn whatever_comes_of_a_sensitive_field_is_tagged() {
    let of = |function: &str| json!({"x": {"function": function, "field": "value"}});
    let cases = [
        (
            "value",
            json!({"type": "unpivot", "fields": ["name", "value"], "name_into": "n", "value_into": "x"}),
            true,
        ),
        ("value", window(json!([]), of("lag")), true),
        ("value", window(json!([]), of("lead")), true),
        ("value", window(json!([]), of("running_sum")), true),
        ("value", window(json!("value"), json!({"x": {"function": "rank"}})), true),
        ("name", window(json!([]), of("running_sum")), false),
        ("value", pivot(json!({"names": {"x": "jan"}})), true),
        ("name", pivot(json!({"names": {"x": "jan"}})), true),
        ("id", pivot(json!({"names": {"x": "jan"}})), false),
    ];
    for (sensitive, stage, is_tagged) in cases {
        let stages = json!([stage, {"type": "field_mapper", "fields": {"x": "x"}}]);
        let run = piped("id,name,value\n1,jan,5\n", json!({"sensitive": sensitive}), stages).run(&[]);
        match is_tagged {
            true => run.fails(&[&format!("unmasked in DEV: `x` (derived from `{sensitive}`)")]),
            false => run.succeeds(),
        };
    }
}

#[test]
fn a_part_of_the_input_may_not_stand_for_all() {
    let number = json!({"n": {"function": "row_number"}});
    let table = json!({"type": "sql_destination", "connection": "sqlite:t.db", "table": "t", "create": true, "key": "id", "strategy": "upsert"});
    let (sandbox, folder) = (Sandbox::new(), json!({"type": "file_destination", "path": "out/"}));
    sandbox.write("in/a.csv", "id,name,value\n");
    let read = json!({"type": "file_origin", "path": "in/", "incremental": true});
    let define =
        |stage: &Json, destination: &Json| sandbox.pipeline(json!({"stages": [read, stage, destination]}));
    for (stage, whole) in [(pivot(json!({})), "by"), (window(json!([]), number), "partition_by")] {
        for destination in [&table, &folder] {
            define(&stage, destination)
                .subcommand(&["validate", "p.json"])
                .exits(2, &["incremental origin", "per_run"]);
        }
        let stage = with(&stage, json!({"per_run": true}));
        define(&stage, &table).subcommand(&["validate", "p.json"]).succeeds();
        let shard = ["--shard", "0/2", "--run-id", "a"];
        define(&stage, &folder).run(&shard).exits(2, &["equal keys in one place"]);
        define(&with(&stage, json!({whole: []})), &folder).run(&shard).exits(2, &["all its records are one"]);
    }
}

#[test]
fn slips_are_explained() {
    let field = |settings: Json| window(json!([]), json!({"x": settings}));
    for (stage, status, message) in [
        (json!({"type": "unpivot"}), 2, "either `fields` or `keep`"),
        (json!({"type": "unpivot", "fields": "/jan/a"}), 2, "is nested"),
        (json!({"type": "unpivot", "fields": "mar"}), 1, "no field `mar`"),
        (json!({"type": "unpivot", "fields": "q*"}), 1, "no field to unpivot"),
        (json!({"type": "unpivot", "keep": "id", "name_into": "ID"}), 1, "already have a field `ID`"),
        (pivot(json!({"names": ["jan", "ID"]})), 2, "two fields would be named `ID`"),
        (pivot(json!({"names": {"a": "jan", "b": "jan"}})), 2, "the same name to expect"),
        (pivot(json!({})), 1, "no field `value`"),
        (field(json!({"function": "rank"})), 2, "needs `order_by`"),
        (field(json!({"function": "lag"})), 2, "needs a `field`"),
        (field(json!({"function": "lag", "field": "jan", "offset": 0})), 2, "offset"),
        (field(json!({"function": "row_number", "field": "jan"})), 2, "takes no `field`"),
    ] {
        run(WIDE, stage).exits(status, &[message]);
    }
}

on_servers!(a_change_reaches_every_record_that_its_row_made);

fn a_change_reaches_every_record_that_its_row_made(db: Database) {
    let target = db.sibling();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, jan integer, feb integer)");
    db.execute("INSERT INTO t VALUES (1, 10, 11), (2, 20, 21), (3, 30, 31)");
    target.execute("CREATE TABLE t (id integer, name varchar(9), value integer, PRIMARY KEY (id, name))");
    db.sandbox.pipeline(json!({"stages": [
        {"type": "cdc_origin", "connection": db.url, "tables": "t"},
        {"type": "unpivot", "keep": "id"},
        target.stage("sql_destination", json!({"strategy": "changes", "key": ["id", "name"]})),
    ]}));
    let first = db.sandbox.run(&[]);
    db.execute("DELETE FROM t WHERE id = 1").execute("UPDATE t SET jan = NULL WHERE id = 2");
    db.execute("UPDATE t SET id = 4 WHERE id = 3");
    let second = db.sandbox.run(&[]);
    // This frees the server's slot, whatever became of the runs.
    db.sandbox.subcommand(&["reset", "p.json"]);
    _ = (first.succeeds(), second.succeeds());
    assert_eq!(
        target.rows("SELECT * FROM t ORDER BY id, name"),
        ["2|feb|21", "2|jan|NULL", "4|feb|31", "4|jan|30"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_change_of_key_is_not_filled_from_another_fields_row() {
    let (db, target) = (Database::postgres(), Database::sqlite());
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, jan text, feb text); ALTER TABLE t ALTER jan SET STORAGE EXTERNAL");
    db.execute("INSERT INTO t VALUES (1, repeat('x', 9000), 'short')");
    target.execute("CREATE TABLE t (id integer, name text, value text, PRIMARY KEY (id, name))");
    db.sandbox.pipeline(json!({"stages": [
        {"type": "cdc_origin", "connection": db.url, "tables": "t"},
        {"type": "unpivot", "keep": "id"},
        target.stage("sql_destination", json!({"strategy": "changes", "key": ["id", "name"]})),
    ]}));
    let runs = ["SELECT 1", "UPDATE t SET feb = 'new'", "UPDATE t SET id = 2"]
        .map(|change| db.execute(change).sandbox.run(&[]));
    db.sandbox.subcommand(&["reset", "p.json"]);
    for run in runs {
        run.succeeds();
    }
    assert_eq!(target.rows("SELECT id, name, length(value) FROM t ORDER BY name"), ["2|feb|3", "2|jan|9000"]);
}
