//! Both Kafka stages, against Apache Kafka.

mod destination;
mod encodings;
mod origin;
mod replay;

use crate::harness::{database::Database, kafka::*, *};

fn ids(range: std::ops::Range<usize>) -> Vec<Json> {
    range.map(|id| json!({"id": id})).collect()
}

/// A pipeline from the topic to `out/`, with its rejects in `bad/`.
fn reading(topic: &Topic, settings: Json) -> Sandbox {
    let sandbox = Sandbox::new();
    read_in(&sandbox, topic, settings);
    sandbox
}

fn read_in(sandbox: &Sandbox, topic: &Topic, settings: Json) {
    let destination = json!({"type": "file_destination", "path": "out/", "format": "jsonl"});
    sandbox.pipeline(
        json!({"errors": {"path": "bad/"}, "stages": [topic.stage("kafka_origin", settings), destination]}),
    );
}

fn loaded_ids(sandbox: &Sandbox) -> Vec<usize> {
    let mut ids: Vec<_> =
        sandbox.records("out").iter().map(|it| it["id"].as_u64().unwrap() as usize).collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn stop(mut run: Running) {
    run.signal("TERM");
    assert_eq!(run.exit_status(), Some(0), "{}", run.log());
}
