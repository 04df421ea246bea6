//! Rejected messages, and their replay.

use super::*;

#[test]
#[ignore = "needs Kafka"]
fn extra_a_message_that_cannot_be_decoded_is_replayed_from_its_corrected_text_in_its_place() {
    let (topic, db) = (Topic::new(2), Database::sqlite());
    topic.put(0, [r#"{"id":1,"n":"old""#, r#"{"id":2,"n":"only",}"#, r#"{"id":1,"n":"new"}"#]);
    topic.put(1, ["[3]", r#"{"id":4,"n":"good"}"#]);
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n text)");
    let stages =
        [topic.stage("kafka_origin", json!({})), db.stage("sql_destination", json!({"strategy": "upsert"}))];
    let sandbox = db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
    assert_eq!(sandbox.run(&[]).succeeds().report["rejected"], 3);
    let corrected = sandbox.records("bad").into_iter().map(|reject| {
        let text = match reject["text"].as_str().unwrap() {
            "[3]" => r#"{"id":3,"n":"listed"}"#.to_owned(),
            text => format!("{}}}", text.trim_end_matches([',', '}'])),
        };
        format!("{}\n", with(&reject, json!({"text": text})))
    });
    sandbox.write("fixed.jsonl", corrected.collect::<String>());
    sandbox.subcommand(&["errors", "p.json", "--replay", "--from", "fixed.jsonl"]).succeeds();
    assert_eq!(db.rows("SELECT id, n FROM t ORDER BY id"), ["1|new", "2|only", "3|listed", "4|good"]);
    assert_eq!(sandbox.subcommand(&["errors", "p.json"]).succeeds().stdout.matches("offset").count(), 0);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_reject_whose_values_were_withheld_is_read_again_from_its_offset() {
    let (topic, sandbox) = (Topic::new(1), Sandbox::new());
    topic.put(0, (0..6).map(|id| json!({"id": id, "ssn": format!("901-22-333{id}")})));
    let write = |condition: &str| {
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
            topic.stage("kafka_origin", json!({"sensitive": "ssn"})),
            {"type": "field_masker", "preconditions": condition, "rules": [{"fields": ["ssn"], "method": "keep_last", "count": 1}]},
            {"type": "file_destination", "path": "out/", "format": "jsonl"},
        ]}))
    };
    write("${record:value('/id') % 2 == 0}").run(&[]).succeeds();
    assert!(!sandbox.read_all("bad").contains("901-22"));
    topic.put(0, ids(6..7));
    write("${true}").subcommand(&["errors", "p.json", "--replay"]).succeeds();
    assert_eq!(loaded_ids(&sandbox), Vec::from_iter(0..6));
    assert!(sandbox.records("out").contains(&json!({"id": 3, "ssn": "xxx-xx-xxx3"})));
    sandbox.run(&[]).succeeds();
    assert_eq!(loaded_ids(&sandbox), Vec::from_iter(0..7));
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_refused_change_is_replayed_before_the_later_ones_of_its_key() {
    let (topic, db) = (Topic::new(1), Database::sqlite());
    for (op, id, n) in [("c", 1, -1), ("c", 2, -2), ("c", 3, -3), ("u", 1, 1), ("d", 2, 0)] {
        let change = json!({"op": op, if op == "d" { "before" } else { "after" }: {"id": id, "n": n}, "source": {"table": "t"}});
        topic.send(
            topic
                .record(0)
                .key(json!({"id": id}).to_string().as_bytes())
                .payload(change.to_string().as_bytes()),
        );
    }
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer)");
    let write = |condition: &str| {
        db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
            topic.stage("kafka_origin", json!({"envelope": "debezium"})),
            db.stage("sql_destination", json!({"strategy": "changes", "preconditions": condition})),
        ]}))
    };
    assert_eq!(write("${record:value('/n') > 0}").run(&[]).succeeds().report["rejected"], 3);
    write("${record:value('/n') > -3}").subcommand(&["errors", "p.json", "--replay"]).fails(&["1 rejected"]);
    assert_eq!(db.rows("SELECT id, n FROM t"), ["1|1"]);
    // The key's later changes may now be in another partition.
    topic.grow_to(2);
    write("${true}").subcommand(&["errors", "p.json", "--replay"]).fails(&["--as-newest"]);
    db.sandbox.subcommand(&["errors", "p.json", "--replay", "--as-newest"]).succeeds();
    assert_eq!(db.rows("SELECT id, n FROM t ORDER BY id"), ["1|1", "3|-3"]);
}
