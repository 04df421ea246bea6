//! Sends messages in transactions.

use std::time::{Duration, Instant};

use pipeline_api::{Result, RunError};
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer as _},
};

use crate::kafka::cluster::{Cluster, Reports};

/// The brokers abort a transaction that stays open for longer than its producer has said. Until then, one that a crash
/// has left open holds up every reader of committed messages, so it is given little more time than its size needs.
const SHORTEST_TRANSACTION: Duration = Duration::from_secs(60);
/// This is the brokers' usual limit.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(900);
const POLL: Duration = Duration::from_millis(1);

/// How long a transaction of this size may take.
pub(super) fn time_for(bytes: u64) -> Duration {
    (SHORTEST_TRANSACTION * (1 + (bytes >> 26).min(100) as u32)).min(LONGEST_TRANSACTION)
}

pub(super) struct Producer {
    cluster: Cluster,
    client: BaseProducer<Reports>,
    pub time_allowed: Duration,
}

impl Producer {
    /// Fences off every earlier producer with this id, and ends the transaction that it may have left open.
    pub(super) fn start(
        cluster: &Cluster,
        id: &str,
        time_allowed: Duration,
        max_bytes: usize,
        known_topic: &str,
    ) -> Result<Self> {
        let client: BaseProducer<Reports> = cluster.client(&[
            ("transactional.id", id),
            ("transaction.timeout.ms", &time_allowed.as_millis().to_string()),
            (
                "message.timeout.ms",
                &cluster.timeout().clamp(Duration::from_secs(1), time_allowed).as_millis().to_string(),
            ),
            // A key then has the partition that Java's producer gives it.
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("message.max.bytes", &max_bytes.max(1_000_000).to_string()),
            ("batch.size", &max_bytes.min(256 << 10).to_string()),
            ("queue.buffering.max.kbytes", &((max_bytes >> 10) + (16 << 10)).to_string()),
            ("allow.auto.create.topics", "true"),
            ("topic.metadata.propagation.max.ms", "3000"),
        ])?;
        let failed = |error| cluster.failed("begin a transaction", &error);
        // Without a connection, the search for the coordinator starts only after half a second.
        client.client().fetch_metadata(Some(known_topic), cluster.network.connect_timeout).map_err(failed)?;
        client.init_transactions(cluster.timeout()).map_err(failed)?;
        Ok(Self { cluster: cluster.clone(), client, time_allowed })
    }

    pub(super) fn begin(&self) -> Result<()> {
        self.client.begin_transaction().map_err(|error| self.cluster.failed("begin a transaction", &error))
    }

    fn check_reports(&self) -> Result<()> {
        let undelivered = self.client.context().undelivered.lock().take();
        undelivered
            .map_or(Ok(()), |(error, topic)| Err(self.cluster.failed(&format!("write to `{topic}`"), &error)))
    }

    pub(super) fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        loop {
            let Err((error, unsent)) = self.client.send(record) else { return Ok(()) };
            self.client.poll(POLL);
            self.check_reports()?;
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(self.cluster.failed(&format!("write to `{}`", unsent.topic), &error));
            }
            record = unsent;
        }
    }

    /// Waits until the brokers have every message. The client's own flush looks only ten times a second.
    pub(super) fn flush(&self) -> Result<()> {
        let start = Instant::now();
        while self.client.in_flight_count() > 0 {
            self.client.poll(POLL);
            self.check_reports()?;
            if start.elapsed() > self.time_allowed {
                return Err(RunError::transient(format!(
                    "{} has not taken the messages in time",
                    self.cluster.name
                )));
            }
        }
        self.check_reports()
    }

    /// After an error it is unknown whether the transaction has been committed.
    pub(super) fn commit(&self) -> Result<()> {
        let committed = self.client.commit_transaction(self.cluster.timeout());
        committed.map_err(|error| self.cluster.failed("commit a transaction", &error).in_doubt())
    }

    /// Spares the topics' readers the wait for the time-out, if the brokers can be reached.
    pub(super) fn abort(self) {
        self.client.purge(rdkafka::producer::PurgeConfig::default().queue());
        _ = self
            .client
            .flush(Duration::from_secs(2))
            .and_then(|()| self.client.abort_transaction(Duration::from_secs(2)));
    }
}
