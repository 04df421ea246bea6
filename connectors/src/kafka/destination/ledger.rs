//! The compacted topic in which pipelines keep the last commit that each has sent, and their copies of the progress.
//!
//! An entry is written in the transaction of the messages that it speaks of. Its key is a JSON list: `["commit", state id,
//! stage]`, or `["progress", topic, feed, number, piece]`, where piece 0 is a record's head and the others are its body.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use pipeline_api::{LatestRecord, ProgressRecord, Result, RunError, progress_conflict};
use rdkafka::{
    Message, Offset,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
};
use serde_json::json;

use crate::kafka::{
    cluster::{Client, Cluster, Reports, STEP, list_of},
    usage::Patterns,
};

const PIECE_BYTES: usize = 256 << 10;
/// Longer than any transaction stays open.
const LONGEST_WAIT: Duration = Duration::from_secs(960);

/// A key with its new value, or with `None` if it is removed.
pub(super) type Change = (String, Option<Vec<u8>>);

/// The entries as they were read, with the changes that this process has made since.
#[derive(Default)]
pub(super) struct Ledger(BTreeMap<String, Vec<u8>>);

/// Makes the topic, unless it is there.
pub(super) fn create(cluster: &Cluster, control: &Client, topic: &str) -> Result<()> {
    if cluster.partition_count(control, topic)?.is_some() {
        return Ok(());
    }
    // Every run reads the whole topic, so it is compacted soon.
    let new = NewTopic::new(topic, 1, TopicReplication::Fixed(-1))
        .set("cleanup.policy", "compact")
        .set("segment.ms", "600000")
        .set("delete.retention.ms", "600000");
    let admin: AdminClient<Reports> = cluster.client(&[])?;
    let options = AdminOptions::new()
        .request_timeout(Some(cluster.timeout()))
        .operation_timeout(Some(cluster.timeout()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().map_err(RunError::internal)?;
    let error = match runtime.block_on(admin.create_topics([&new], &options)).map(|mut results| results.pop())
    {
        Ok(Some(Err((_, code)))) if code != RDKafkaErrorCode::TopicAlreadyExists => KafkaError::AdminOp(code),
        Ok(_) => return Ok(()),
        Err(error) => error,
    };
    Err(cluster.failed(&format!("create the topic `{topic}`"), &error).advise(
        "create it with one partition and cleanup.policy=compact, or name such a topic in `progress_topic`",
    ))
}

impl Ledger {
    /// Reads all that has been committed so far. `control` must see uncommitted messages too.
    pub(super) fn read(cluster: &Cluster, control: &Client, topic: &str) -> Result<Self> {
        let (mut ledger, id) = (Self::default(), [(topic.to_owned(), 0)]);
        if cluster.partition_count(control, topic)?.is_none() {
            return Ok(ledger);
        }
        let (low, high) = cluster.extents(control, &id)?[0];
        if low == high {
            return Ok(ledger);
        }
        let (consumer, start) = (cluster.consumer("pipeline.progress")?, Instant::now());
        // A committed entry may lie behind another pipeline's open transaction, which is short unless it has crashed.
        let mut has_warned = false;
        while cluster.offsets(&consumer, &id, Offset::End)?[0] < Some(high) {
            if start.elapsed() > 8 * STEP && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("waiting for the brokers to end a transaction that is open in `{topic}`");
            } else if start.elapsed() > LONGEST_WAIT {
                return Err(RunError::transient(format!("a transaction in `{topic}` does not end")));
            } else if cluster.network.stop.comes_within(STEP / 10) {
                return Err(RunError::stopped());
            }
        }
        consumer
            .assign(&list_of([(&id[0], Offset::Beginning)])?)
            .map_err(|error| cluster.failed("read", &error))?;
        let mut heard = Instant::now();
        loop {
            match consumer.poll(STEP) {
                Some(Ok(message)) => {
                    let key = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
                    ledger.apply([(key, message.payload().map(<[u8]>::to_vec))]);
                    heard = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(ledger),
                Some(Err(error)) => cluster.check_polled(&error)?,
                None if heard.elapsed() < cluster.timeout() => {}
                None => {
                    return Err(RunError::transient(format!("could not read `{topic}` at {}", cluster.name)));
                }
            }
        }
    }

    pub(super) fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        for (key, value) in changes {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }

    fn commit_key(state_id: &str, stage: &str) -> String {
        json!(["commit", state_id, stage]).to_string()
    }

    pub(super) fn has_commit(&self, state_id: &str, stage: &str, sequence: u64) -> bool {
        let last = self
            .0
            .get(&Self::commit_key(state_id, stage))
            .and_then(|value| serde_json::from_slice(value).ok());
        last >= Some(sequence)
    }

    pub(super) fn commit(state_id: &str, stage: &str, sequence: u64) -> Change {
        (Self::commit_key(state_id, stage), Some(sequence.to_string().into()))
    }

    /// The pieces of a topic's logs, by feed, number and piece, each with its key and its bytes.
    fn pieces(&self, topic: &str) -> BTreeMap<(String, u64, usize), (&str, &[u8])> {
        let start = format!("{},", json!(["progress", topic]).to_string().trim_end_matches(']'));
        let own = self.0.range(start.clone()..).take_while(|(key, _)| key.starts_with(&start));
        let parsed = own.filter_map(|(key, value)| {
            let (_, _, feed, number, piece): (String, String, _, _, _) = serde_json::from_str(key).ok()?;
            Some(((feed, number, piece), (key.as_str(), value.as_slice())))
        });
        parsed.collect()
    }

    pub(super) fn latest(&self, topic: &str) -> Vec<LatestRecord> {
        let heads = self.pieces(topic).into_iter().filter(|((.., piece), _)| *piece == 0);
        let latest: BTreeMap<String, (u64, &[u8])> =
            heads.map(|((feed, number, _), (_, head))| (feed, (number, head))).collect();
        let record = |(feed, (number, head))| LatestRecord {
            feed,
            number,
            head: String::from_utf8_lossy(head).into(),
            refused: 0,
        };
        latest.into_iter().map(record).collect()
    }

    pub(super) fn bodies(&self, topic: &str, feed: &str, last: u64) -> Result<Vec<String>> {
        let mut bodies: BTreeMap<u64, Vec<u8>> = BTreeMap::new();
        for ((_, number, piece), (_, bytes)) in
            self.pieces(topic).into_iter().filter(|((own, number, _), _)| own == feed && *number <= last)
        {
            bodies.entry(number).or_default().extend(if piece > 0 { bytes } else { &[] });
        }
        bodies
            .into_values()
            .map(|body| String::from_utf8(body).map_err(|_| RunError::damaged_progress()))
            .collect()
    }

    pub(super) fn removal(&self, topic: &str, feed: &str) -> Vec<Change> {
        let own = self.pieces(topic).into_iter().filter(|((own, ..), _)| own == feed);
        own.map(|(_, (key, _))| (key.to_owned(), None)).collect()
    }

    /// Another `topic` under which this feed has a log, and which may come to the same topics as this one.
    pub(super) fn namesake(&self, topic: &str, feed: &str) -> Option<String> {
        let own = Patterns::of_template(topic);
        self.0.keys().find_map(|key| {
            let (_, other, other_feed, ..): (String, String, String, u64, u64) =
                serde_json::from_str(key).ok()?;
            (other_feed == feed && other != topic && own.overlap(&Patterns::of_template(&other)))
                .then_some(other)
        })
    }

    /// The changes that add a record to its log. Fails unless it follows the log's latest.
    pub(super) fn addition(&self, topic: &str, record: &ProgressRecord) -> Result<Vec<Change>> {
        let ProgressRecord { feed, number, head, body, is_whole } = record;
        if self.latest(topic).iter().find(|latest| latest.feed == *feed).map_or(0, |latest| latest.number) + 1
            != *number
        {
            return Err(progress_conflict());
        }
        let pieces = [head.as_bytes()].into_iter().chain(body.as_bytes().chunks(PIECE_BYTES)).enumerate();
        let added = pieces.map(|(piece, bytes)| {
            (json!(["progress", topic, feed, number, piece]).to_string(), Some(bytes.to_vec()))
        });
        Ok(added.chain(if *is_whole { self.removal(topic, feed) } else { Vec::new() }).collect())
    }
}
