//! Records that share a line keep their order.

use crate::harness::{database::Database, *};

on_every_database!(the_last_record_on_a_line_wins_where_lanes_meet);

fn split_by_k() -> Json {
    json!({"name": "split", "type": "stream_selector", "lanes": {"a": "${record:value('/k') == 'a'}"}})
}

/// Records numbered from 0 under `n`, whose `k` sends each to one lane or the other.
fn alternating(count: usize) -> Json {
    (0..count).map(|n| json!({"id": 1, "k": if n % 3 == 0 { "b" } else { "a" }, "n": n})).collect()
}

fn the_last_record_on_a_line_wins_where_lanes_meet(db: Database) {
    let settings =
        json!({"input": ["split.a", "split.default"], "create": true, "key": "id", "strategy": "upsert"});
    db.sandbox.write("in.json", alternating(5).to_string()).pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.json"}, split_by_k(), db.stage("sql_destination", settings),
    ]}));
    db.sandbox.run(&[]).succeeds();
    assert_eq!(db.rows("SELECT n FROM t"), ["4"]);
}

#[test]
fn records_that_share_a_line_keep_their_order_and_that_line() {
    let numbers = |input: String, stages: Json| {
        let result = transform_with(input, json!({"path": "in.json"}), stages);
        let numbers = result.records.as_array().unwrap().iter().map(|record| record["n"].as_u64().unwrap());
        (numbers.collect::<Vec<_>>(), result.causes())
    };
    let (one_line, all) = (format!("\n{}", alternating(20)), Vec::from_iter(0..20));
    let join = json!({"name": "join", "type": "filter", "input": ["split.a", "split.default"], "when": true});
    let sort = json!({"type": "sort", "by": "id", "workers": 1});
    assert_eq!(numbers(one_line.clone(), json!([split_by_k(), join, sort])).0, all);

    let throw = json!({"type": "script", "source": r#"if record.n == 19 { throw "last" }"#});
    let (rest, causes) = numbers(one_line.clone(), json!([split_by_k(), join, throw]));
    assert_eq!((&rest[..], causes), (&all[..19], vec!["2: last (script line 1)".to_owned()]));

    // The records that a stage makes of one record tie too.
    let pivot = json!([{"type": "field_pivoter", "field": "items"}, {"type": "field_mapper", "fields": {"k": "/items/k", "n": "/items/n"}}]);
    let lists = json!([{"items": alternating(20)}, {"items": alternating(20)}]).to_string();
    assert_eq!(numbers(lists, json!([pivot[0], pivot[1], split_by_k(), join])).0, [&all[..], &all].concat());

    // A record that takes both branches comes out twice before the next one does.
    let branch = |name: &str| json!({"name": name, "type": "filter", "input": "file_origin", "when": true});
    let both = with(&join, json!({"input": ["x", "y"]}));
    let twice: Vec<u64> = all.iter().flat_map(|n| [*n, *n]).collect();
    assert_eq!(numbers(one_line, json!([branch("x"), branch("y"), both])).0, twice);
}

#[test]
fn records_on_one_line_keep_their_order_on_a_destinations_lanes() {
    let db = Database::sqlite();
    let records = json!([{"id": 1, "n": 0}, {"id": 1, "n": 1}, {"id": 2, "n": 2}]);
    db.sandbox.write("in.json", records.to_string()).pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.json"},
        db.stage("sql_destination", json!({"name": "load", "create": true, "key": "id", "strategy": "upsert"})),
        {"type": "file_destination", "input": ["load.insert", "load.update"], "path": "out/", "format": "jsonl"},
    ]}));
    db.sandbox.run(&[]).succeeds();
    assert_eq!(Json::from(db.sandbox.records("out")), records);
}

#[test]
fn records_on_one_line_keep_their_order_in_a_shard_and_in_a_replay() {
    let sandbox = Sandbox::new();
    let rejecting_from = |first: usize| {
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
            {"type": "file_origin", "path": "in.json"},
            json!({"type": "script", "source": format!(r#"if record.n >= {first} {{ throw "late" }}"#)}),
            split_by_k(),
            {"type": "file_destination", "input": ["split.a", "split.default"], "path": "out/", "format": "jsonl"},
        ]}))
    };
    sandbox.write("in.json", alternating(12).to_string());
    for shard in ["0/2", "1/2"] {
        rejecting_from(5).run(&["--shard", shard, "--run-id", "one"]).succeeds();
    }
    assert_eq!(Json::from(sandbox.records("out")), alternating(5));
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    rejecting_from(99).subcommand(&["errors", "p.json", "--replay"]).succeeds();
    assert_eq!(sandbox.records("out"), alternating(12).as_array().unwrap()[5..]);
}
