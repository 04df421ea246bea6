//! Where `kafka_origin` reads from, and what it passes over.

use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::Producer,
};

use super::*;
use crate::harness::servers::OwnServers;

#[test]
#[ignore = "needs Kafka"]
fn extra_only_committed_messages_are_read_and_the_group_is_told() {
    let topic = Topic::new(2);
    topic.put(1, ids(0..3));
    let [aborted, committed, open] = [(); 3].map(|()| topic.transaction());
    topic.put_by(&aborted, 0, ids(100..103));
    topic.put_by(&committed, 0, ids(3..5));
    aborted.abort_transaction(TIMEOUT).and_then(|()| committed.commit_transaction(TIMEOUT)).unwrap();
    topic.await_transactions();
    topic.put_by(&open, 1, ids(5..7));
    topic.put(1, ids(7..8));
    let sandbox = reading(&topic, json!({"group": topic.name}));
    sandbox.run(&[]).succeeds();
    assert_eq!(loaded_ids(&sandbox), Vec::from_iter(0..5));
    assert_eq!(topic.offsets_of(&topic.name), [Some(7), Some(3)]);

    open.commit_transaction(TIMEOUT).unwrap();
    topic.await_transactions();
    // Only marks of transactions and what has been read are deleted.
    topic.delete_before(7);
    std::fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
    sandbox.run(&[]).succeeds();
    assert_eq!(loaded_ids(&sandbox), Vec::from_iter(0..8));
    assert!(sandbox.subcommand(&["status", "p.json"]).stdout.contains("-1: next is offset 7"));
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_record_has_its_key_headers_and_place_as_attributes() {
    let (topic, sandbox) = (Topic::new(2), Sandbox::new());
    let headers = OwnedHeaders::new()
        .insert(Header { key: "trace", value: Some("a") })
        .insert(Header { key: "trace", value: Some("b") });
    topic.send(
        topic
            .record(1)
            .key(b"k1")
            .payload(br#"{"id": 1, "ssn": "901-22-3333"}"#)
            .headers(headers)
            .timestamp(1_000_000_000_123),
    );
    let names = ["topic", "partition", "offset", "timestamp", "key", "header.trace"];
    let fields: serde_json::Map<_, _> = names
        .iter()
        .map(|it| (it.replace('.', "_"), json!(format!("${{record:attribute('{it}')}}"))))
        .collect();
    let write = |settings: Json| {
        sandbox.pipeline(json!({"stages": [
            topic.stage("kafka_origin", settings),
            {"type": "expression_evaluator", "set": fields},
            {"type": "field_remover", "fields": "ssn"},
            {"type": "file_destination", "path": "out/", "format": "jsonl"},
        ]}))
    };
    // A key or a header may hold a sensitive field's value.
    write(json!({"sensitive": "ssn"}))
        .run(&[])
        .fails(&["`key` (derived from", "`header_trace` (derived from"]);
    assert!(write(json!({})).subcommand(&["preview", "p.json"]).succeeds().stdout.contains("offset 0"));
    sandbox.run(&[]).succeeds();
    let expected = json!({"id": 1, "topic": topic.name, "partition": 1, "offset": 0, "timestamp": "2001-09-09 01:46:40.123+00:00", "key": "k1", "header_trace": "b"});
    assert_eq!(sandbox.records("out"), [expected]);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_start_decides_only_the_first_run() {
    let topic = Topic::new(1);
    for (id, time) in [(0, 1_000_000_000_000), (1, 1_000_000_060_000), (2, 1_000_000_120_000)] {
        topic.send(topic.record(0).payload(json!({"id": id}).to_string().as_bytes()).timestamp(time));
    }
    let starts = [json!("latest"), json!("2001-09-09T01:47:00Z"), json!({format!("{}-0", topic.name): 2})];
    let sandboxes = starts.map(|start| reading(&topic, json!({"start": start, "group": topic.name})));
    sandboxes.iter().for_each(|sandbox| _ = sandbox.run(&[]).succeeds());
    topic.put(0, ids(3..4));
    let heir = reading(&topic, json!({"start": "group", "group": topic.name}));
    heir.run(&[]).succeeds();
    sandboxes[0].run(&[]).succeeds();
    assert_eq!(sandboxes.each_ref().map(loaded_ids), [vec![3], vec![1, 2], vec![2]]);
    assert_eq!(loaded_ids(&heir), [3]);
    reading(&topic, json!({"start": "group", "group": unique_name()}))
        .run(&[])
        .fails(&["has no offset in these topics"]);
    reading(&topic, json!({"topics": format!("{}x", topic.name)}))
        .run(&[])
        .fails(&["has no topic", "did you mean"]);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_messages_that_are_gone_or_replaced_stop_the_run_until_its_remedy_is_taken() {
    let mut topic = Topic::new(1);
    let (sandbox, partition) = (reading(&topic, json!({})), format!("{}-0", topic.name));
    topic.put(0, ids(0..2));
    sandbox.run(&[]).succeeds();
    topic.put(0, ids(2..6));
    topic.delete_before(4);
    sandbox
        .run(&[])
        .fails(&["retention has deleted 2 offset(s)", &format!(r#""start": {{"{partition}":4}}"#)]);
    read_in(&sandbox, &topic, json!({"start": {&partition: 4}}));
    sandbox.run(&[]).succeeds();
    assert_eq!(loaded_ids(&sandbox), [0, 1, 4, 5]);

    topic.make_anew(1, &[]);
    // The new topic is first shorter than the position, and then longer.
    for more in [10..12, 12..20] {
        topic.put(0, ids(more));
        sandbox
            .run(&[])
            .fails(&["no longer has the messages that were read", &format!(r#"{{"{partition}":0}}"#)]);
    }
    read_in(&sandbox, &topic, json!({"start": {&partition: 0}}));
    sandbox.run(&[]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!(loaded_ids(&sandbox), [vec![0, 1, 4, 5], Vec::from_iter(10..20)].concat());
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_follower_of_two_origins_finds_new_partitions_and_topics_and_outlasts_a_kill() {
    let (first, other, db) = (Topic::new(1), Topic::new(1), Database::sqlite());
    db.execute("CREATE TABLE t (id integer)");
    db.sandbox.pipeline(json!({"stages": [
        first.stage("kafka_origin", json!({"name": "a", "topics": format!("{}*", first.name)})),
        other.stage("kafka_origin", json!({"name": "b"})),
        db.stage("sql_destination", json!({"input": ["a", "b"]})),
    ]}));
    first.put(0, ids(0..30));
    other.put(0, ids(30..60));
    let flags = ["--follow", "--batch-rows", "5", "--commit-rows", "15"];
    assert_eq!(db.sandbox.spawn_run_crashing_at("delivered:3", &flags).exit_status(), None);
    let run = db.sandbox.spawn_run(&[&flags[..], &["--metrics-file", "m.prom"]].concat());
    wait_until("the backlog is loaded", || db.count("t") >= 60);
    first.grow_to(2);
    first.put(1, ids(60..62));
    Topic::named(&format!("{}.more", first.name), 1).put(0, ids(62..64));
    wait_until("the rest is loaded", || db.count("t") >= 64);
    stop(run);
    assert_eq!(db.rows("SELECT count(*), count(DISTINCT id) FROM t"), ["64|64"]);
    let metrics = db.sandbox.read("m.prom");
    assert!(
        metrics
            .lines()
            .any(|line| line.starts_with("pipeline_lag_messages{") && line.ends_with("stage=\"b\"} 0")),
        "{metrics}"
    );
}

#[test]
#[ignore = "needs Kafka"]
fn extra_shards_divide_the_partitions_and_an_added_destination_catches_up() {
    let topic = Topic::new(3);
    let sandbox = reading(&topic, json!({}));
    (0..3).for_each(|number| topic.put(number, ids(number as usize * 10..number as usize * 10 + 10)));
    let reads = ["0/2", "1/2"]
        .map(|shard| sandbox.run(&["--shard", shard]).succeeds().stage("kafka_origin")["in"].clone());
    assert_eq!(reads, [20, 10]);
    topic.put(2, ids(30..31));
    sandbox.pipeline(json!({"stages": [
        topic.stage("kafka_origin", json!({})),
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
        {"name": "added", "type": "file_destination", "path": "more/", "format": "jsonl", "input": "kafka_origin"},
    ]}));
    let run = sandbox.spawn_run(&["--follow"]);
    wait_until("both have all", || sandbox.records("more").len() >= 31 && loaded_ids(&sandbox).len() >= 31);
    topic.put(0, ids(31..32));
    wait_until("both have the next", || {
        sandbox.records("more").len() >= 32 && loaded_ids(&sandbox).len() >= 32
    });
    stop(run);
    assert_eq!((loaded_ids(&sandbox), sandbox.records("more").len()), (Vec::from_iter(0..32), 32));
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_tombstone_is_a_bad_record_unless_it_is_declared_a_delete() {
    let (topic, db) = (Topic::new(1), Database::sqlite());
    for (key, value) in
        [("1", r#"{"id":1,"n":"a"}"#), ("2", r#"{"id":2,"n":"b"}"#), ("1", ""), ("2", r#"{"id":2,"n":"c"}"#)]
    {
        let record = topic.record(0).key(key.as_bytes());
        topic.send(if value.is_empty() { record } else { record.payload(value.as_bytes()) });
    }
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n text)");
    let run = |settings: Json, strategy: &str| {
        let stages = [
            topic.stage("kafka_origin", settings),
            db.stage("sql_destination", json!({"strategy": strategy})),
        ];
        db.sandbox.pipeline(json!({"stages": stages})).run(&[])
    };
    run(json!({}), "upsert").fails(&["offset 2", "set `tombstones`"]);
    run(json!({"tombstones": "delete"}), "changes").fails(&["set `key_field`"]);
    run(json!({"tombstones": "delete", "key_field": "id"}), "upsert").fails(&["use `changes`"]);
    run(json!({"tombstones": "delete", "key_field": "id"}), "changes").succeeds();
    assert_eq!(db.rows("SELECT id, n FROM t"), ["2|c"]);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_sensitive_field_may_be_missing_but_not_renamed() {
    let (topic, sandbox) = (Topic::new(1), Sandbox::new());
    sandbox.pipeline(json!({"stages": [
        topic.stage("kafka_origin", json!({"sensitive": "ssn"})),
        {"type": "field_masker", "rules": [{"fields": ["ssn"], "method": "fixed"}]},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]}));
    for message in [json!({"id": 0, "ssn": "901-22-3333"}), json!({"id": 1})] {
        topic.put(0, [message]);
        sandbox.run(&[]).succeeds();
    }
    topic.put(0, [json!({"id": 2, "social": "901-22-4444"})]);
    sandbox.run(&[]).fails(&["`sensitive` names `ssn`"]);
    // A sender that has not been updated does not vouch for the new field.
    topic.put(0, [json!({"id": 3, "ssn": "901-22-5555"})]);
    sandbox.run(&[]).fails(&["has a new field and lacks one of `sensitive`"]);
    assert_eq!(loaded_ids(&sandbox), [0, 1]);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_both_stages_log_in_over_tls() {
    let (topic, sandbox) = (Topic::new(1), Sandbox::new());
    let [tls, sasl, password] =
        ["TLS", "SASL", "PASSWORD"].map(|it| server_setting(&format!("PIPELINE_TEST_KAFKA_{it}")));
    let [ca, other_ca, certificate, key] = ["CA", "OTHER_CA", "CLIENT_CERTIFICATE", "CLIENT_KEY"]
        .map(|it| server_setting(&format!("PIPELINE_TEST_{it}")));
    let login = |mechanism: &str, password: &str, ca: &str| json!({"brokers": sasl, "tls": {"ca": ca}, "sasl": {"mechanism": mechanism, "user": "pipeline", "password": password}});
    let stages = json!([{"type": "file_origin", "path": "in.jsonl"}, topic.stage("kafka_destination", login("SCRAM-SHA-512", &password, &ca))]);
    sandbox.write("in.jsonl", "{\"id\":7}\n").pipeline(json!({"stages": stages})).run(&[]).succeeds();
    topic.await_transactions();
    for settings in [
        login("PLAIN", &password, &ca),
        json!({"brokers": tls, "tls": {"ca": ca, "certificate": certificate, "key": key}}),
    ] {
        let sandbox = reading(&topic, settings);
        assert!(!sandbox.run(&["--verbose"]).succeeds().stderr.contains(&password));
        assert_eq!(loaded_ids(&sandbox), [7]);
    }
    let refused = reading(&topic, login("PLAIN", "not-the-password", &ca)).run(&[]).fails(&["check `sasl`"]);
    assert!(!refused.stderr.contains("not-the-password"));
    reading(&topic, login("PLAIN", &password, &other_ca)).run(&[]).fails(&["check `tls`"]);
    let by_address = json!({"brokers": sasl.replace("localhost", "127.0.0.1")});
    reading(&topic, with(&login("PLAIN", &password, &ca), by_address)).run(&[]).fails(&["check `tls`"]);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_own_server_a_follower_between_topics_outlasts_a_restart_of_the_broker() {
    let ((servers, brokers), sandbox) = (OwnServers::kafka(), Sandbox::new());
    let (from, to) = (Topic::at(&brokers, "from", 1), Topic::at(&brokers, "to", 1));
    sandbox.pipeline(
        json!({"stages": [from.stage("kafka_origin", json!({})), to.stage("kafka_destination", json!({}))]}),
    );
    from.put(0, ids(0..3000));
    // The broker is killed while the third transaction is open.
    let mut run = sandbox
        .spawn_run_pausing_at("produced:3", &["--follow", "--batch-rows", "500", "--commit-rows", "500"]);
    run.wait_until_paused();
    servers.restart();
    run.signal("CONT");
    from.put(0, ids(3000..3100));
    wait_until("all is sent", || to.read("read_committed").len() >= 3100);
    stop(run);
    assert_eq!(to.messages().iter().map(Message::json).collect::<Vec<_>>(), ids(0..3100));
}

#[test]
#[ignore = "needs Kafka"]
fn extra_the_latest_offset_is_that_of_the_first_run_whatever_becomes_of_the_state() {
    let topic = Topic::new(1);
    let sandbox = reading(&topic, json!({"start": "latest", "group": topic.name}));
    topic.put(0, ids(0..1));
    sandbox.run(&[]).succeeds();
    std::fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
    topic.put(0, ids(1..2));
    sandbox.run(&[]).succeeds();
    topic.put(0, ids(2..3));
    sandbox.run(&["--full", "--append"]).succeeds();
    assert_eq!(loaded_ids(&sandbox), [1, 1, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_topic_that_moves_to_another_origin_takes_its_offsets_along() {
    let (a, b, sandbox) = (Topic::new(1), Topic::new(1), Sandbox::new());
    let destination = json!({"type": "file_destination", "path": "out/", "format": "jsonl"});
    let merged =
        json!([a.stage("kafka_origin", json!({"name": "a", "topics": [a.name, b.name]})), destination]);
    let origins =
        [("a", &a), ("b", &b)].map(|(name, topic)| topic.stage("kafka_origin", json!({"name": name})));
    let split = json!([origins[0], origins[1], with(&destination, json!({"input": ["a", "b"]}))]);
    for (id, stages) in [&merged, &split, &merged].into_iter().enumerate() {
        b.put(0, ids(id..id + 1));
        sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    }
    assert_eq!(loaded_ids(&sandbox), [0, 1, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_filter_lets_deletes_pass_and_deletes_the_row_that_it_turns_away() {
    for is_debezium in [false, true] {
        let (topic, db) = (Topic::new(1), Database::sqlite());
        for (id, state) in [(1, "on"), (2, "on"), (3, "on"), (1, "off"), (2, "")] {
            let (key, row) = (json!({"id": id}), json!({"id": id, "s": state}));
            let change = json!({"op": if state.is_empty() { "d" } else { "u" }, "before": key, "after": row, "source": {}});
            let (key, value) = (key.to_string(), if is_debezium { change } else { row }.to_string());
            let record = topic.record(0).key(key.as_bytes());
            topic.send(if state.is_empty() && !is_debezium {
                record
            } else {
                record.payload(value.as_bytes())
            });
        }
        db.execute("CREATE TABLE t (id integer PRIMARY KEY, s text)");
        let settings = if is_debezium {
            json!({"envelope": "debezium"})
        } else {
            json!({"tombstones": "delete", "key_field": "id"})
        };
        db.sandbox.pipeline(json!({"stages": [
            topic.stage("kafka_origin", settings),
            {"type": "filter", "when": "${record:value('/s') == 'on'}"},
            db.stage("sql_destination", json!({"strategy": "changes"})),
        ]}));
        db.sandbox.run(&["--batch-rows", if is_debezium { "1" } else { "100" }]).succeeds();
        assert_eq!(db.rows("SELECT id, s FROM t"), ["3|on"]);
    }
}
