//! What a reader of committed messages gets from `kafka_destination`.

use super::*;

const SMALL_COMMITS: [&str; 4] = ["--batch-rows", "10", "--commit-rows", "10"];

fn writing(topic: &Topic, settings: Json) -> Sandbox {
    let sandbox = Sandbox::new();
    let origin = json!({"type": "file_origin", "path": "in/*.jsonl", "incremental": true});
    let records = (0..40).map(|id| format!("{}\n", json!({"id": id, "shop": id % 4})));
    sandbox.write("in/a.jsonl", records.collect::<String>());
    sandbox.pipeline(
        json!({"errors": {"path": "bad/"}, "stages": [origin, topic.stage("kafka_destination", settings)]}),
    );
    sandbox
}

fn sent_ids(topic: &Topic) -> Vec<u64> {
    topic.messages().iter().map(|message| message.json()["id"].as_u64().unwrap()).collect()
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_keys_messages_keep_their_order_in_the_partition_that_java_would_choose() {
    let topic = Topic::new(3);
    let sandbox = writing(
        &topic,
        json!({"key": "shop", "headers": {"from": "shop ${record:value('/shop')}"}, "max_message_bytes": 1000}),
    );
    sandbox.write(
        "in/b.jsonl",
        format!("{}\n{}\n", json!({"id": 40}), json!({"id": 41, "shop": 1, "long": "x".repeat(1000)})),
    );
    assert_eq!(sandbox.spawn_run_crashing_at("produced:2", &SMALL_COMMITS).exit_status(), None);
    sandbox.run(&SMALL_COMMITS).succeeds();
    let messages = topic.messages();
    assert_eq!((messages.len(), topic.read("read_uncommitted").len()), (40, 50));
    for (shop, partition) in [(0, 2), (1, 0), (2, 2), (3, 2)] {
        let own: Vec<&Message> =
            messages.iter().filter(|message| message.key_text() == shop.to_string()).collect();
        assert_eq!(
            Vec::from_iter(own.iter().map(|it| it.json()["id"].clone())),
            Vec::from_iter((shop..40).step_by(4))
        );
        assert!(
            own.iter().all(
                |it| it.partition == partition && it.headers == [("from".into(), format!("shop {shop}"))]
            ),
            "{own:?}"
        );
    }
    let causes: Vec<Json> = sandbox.records("bad").iter().map(|reject| reject["cause"].clone()).collect();
    assert_eq!(
        causes,
        ["the record has no value for `key`", "the message is larger than `max_message_bytes` (1000)"]
    );
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_run_that_was_taken_over_sends_nothing_twice() {
    for point in ["delivering:2", "produced:2"] {
        let topic = Topic::new(1);
        let sandbox = writing(&topic, json!({}));
        let mut old = sandbox.spawn_run_pausing_at(point, &SMALL_COMMITS);
        old.wait_until_paused();
        sandbox.run(&[&SMALL_COMMITS[..], &["--take-over"]].concat()).succeeds();
        old.signal("CONT");
        assert_eq!(old.exit_status(), Some(1), "{}", old.log());
        assert_eq!(sent_ids(&topic), Vec::from_iter(0..40), "{point}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn extra_the_cluster_knows_what_it_has_had_when_the_state_is_lost() {
    let topic = Topic::new(1);
    let sandbox = writing(&topic, json!({}));
    assert_eq!(sandbox.spawn_run_crashing_at("delivered:2", &SMALL_COMMITS).exit_status(), None);
    std::fs::remove_dir_all(sandbox.path(".pipeline")).unwrap();
    sandbox.run(&[]).succeeds();
    sandbox.run(&["--full"]).fails(&["would be written twice"]);
    let computed = format!("{}${{record:valueOrDefault('/suffix', '')}}", topic.name);
    writing(&topic, json!({"topic": computed})).run(&[]).fails(&["may be the same topic"]);
    assert_eq!(sent_ids(&topic), Vec::from_iter(0..40));
}

#[test]
#[ignore = "needs Kafka"]
fn extra_a_topic_that_refuses_a_commit_gets_none_of_it() {
    let mut topic = Topic::new(1);
    writing(&topic, json!({"topic": format!("{}x", topic.name)})).run(&[]).fails(&["create the topic"]);
    topic.make_anew(1, &[("cleanup.policy", "compact")]);
    writing(&topic, json!({})).run(&[]).fails(&["set `key`"]);
    assert_eq!(topic.messages(), []);
}

#[test]
fn a_case_needs_no_broker_and_no_tagged_value_is_sent_in_a_key_or_a_header() {
    let sandbox = Sandbox::new();
    let write = |settings: Json| {
        sandbox.pipeline(json!({"stages": [
            {"name": "read", "type": "kafka_origin", "brokers": "127.0.0.1:1", "topics": "a", "sensitive": "ssn"},
            {"type": "expression_evaluator", "attributes": {"copy": "${record:value('/ssn')}"}},
            {"type": "field_masker", "rules": [{"fields": ["ssn"], "method": "keep_last", "count": 4}]},
            with(&json!({"name": "send", "type": "kafka_destination", "brokers": "127.0.0.1:1", "topic": "b"}), settings),
        ]}));
        let case = json!({"name": "masked", "given": {"read": [{"ssn": "901-22-3333"}]}, "expect": {"send": [{"ssn": "xxx-xx-3333"}]}});
        sandbox.write("p.test.json", json!({"cases": [case]}).to_string()).subcommand(&["test"])
    };
    write(json!({"key": "ssn"})).succeeds();
    write(json!({"topic": "a"}));
    sandbox.subcommand(&["validate", "p.json"]).exits(2, &["would read the messages that it writes"]);
    let copy = "${record:attribute('copy')}";
    for settings in [json!({"key": copy}), json!({"headers": {"h": copy}}), json!({"topic": copy})] {
        let failed = write(settings);
        assert!(failed.status == Some(1) && failed.stdout.contains("would be sent"), "{}", failed.stdout);
    }
}
