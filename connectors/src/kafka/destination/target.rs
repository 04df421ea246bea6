//! Delivers a chunk in one transaction, with the ledger's entry that says so.
//!
//! Before it looks at the ledger, a producer fences off the earlier ones of its pipeline and ends their transactions. What
//! the ledger then says stays true until this producer is fenced off itself, which makes its next transaction fail.

use std::{borrow::Cow, sync::Arc};

use pipeline_api::{
    Chunk, ChunkReader, Claim, Contents, Delivery, ErrorKind, KeeperProperties, LatestRecord, Outcome,
    Patience, PendingChunk, ProgressKeeper, ProgressPlace, ProgressRecord, Result, RunError, Target, digest,
};
use pipeline_platform::crash_point;
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::BaseRecord,
};
use serde_json::Value as Json;

use super::{
    ledger::{self, Change, Ledger},
    messages::{FRAMED, Message, ORDERED, THEN_TOMBSTONE, unspool},
    producer::{Producer, time_for},
};
use crate::kafka::{
    cluster::{Client, Cluster},
    registry::{Registry, frame, unframed},
};

pub(super) struct KafkaTarget {
    cluster: Cluster,
    progress_topic: String,
    /// `None` if the topic depends on the record.
    topic: Option<String>,
    registry: Option<Arc<Registry>>,
    stage: String,
    max_bytes: usize,
    claim: Claim,
    control: Option<Client>,
    /// A producer, and the ledger as it has been since that producer started.
    session: Option<(Producer, Ledger)>,
}

/// The ledger is in the cluster, so a log there is named without the brokers, which may change.
fn topic_of(place: &ProgressPlace) -> &str {
    place.resting_location.splitn(4, '/').last().unwrap_or_default()
}

impl KafkaTarget {
    pub(super) fn new(
        cluster: Cluster,
        progress_topic: String,
        topic: Option<String>,
        registry: Option<Arc<Registry>>,
        stage: &str,
        max_bytes: usize,
    ) -> Self {
        let (stage, claim) = (stage.into(), Claim::default());
        Self {
            cluster,
            progress_topic,
            topic,
            registry,
            stage,
            max_bytes,
            claim,
            control: None,
            session: None,
        }
    }

    /// Makes one attempt.
    fn ask<T>(&mut self, question: impl FnOnce(&Self, &Client) -> Result<T>) -> Result<T> {
        let control = self
            .control
            .take()
            .map_or_else(|| self.cluster.client(&[("isolation.level", "read_uncommitted")]), Ok)?;
        let answer = question(self, &control);
        self.control = Some(control);
        answer
    }

    fn read_ledger(&mut self) -> Result<Ledger> {
        self.ask(|own, control| Ledger::read(&own.cluster, control, &own.progress_topic))
    }

    pub(super) fn probe(&mut self) -> Result<()> {
        self.ask(|own, control| {
            let topic = own.topic.as_ref().unwrap_or(&own.progress_topic);
            if own.cluster.partition_count(control, topic)?.is_none() && own.topic.is_some() {
                tracing::warn!(
                    "stage `{}`: there is no topic `{topic}`, so a run depends on the brokers to create it",
                    own.stage
                );
            }
            Ok(())
        })
    }

    fn start_session(&mut self, bytes: u64) -> Result<(Producer, Ledger)> {
        if let Some(session) =
            self.session.take().filter(|(producer, _)| producer.time_allowed >= time_for(bytes))
        {
            return Ok(session);
        }
        self.ask(|own, control| ledger::create(&own.cluster, control, &own.progress_topic))?;
        let Claim { pipeline, environment, state_id, .. } = &self.claim;
        let shard = state_id.split_once('/').map(|(_, shard)| shard);
        let own = digest(&serde_json::json!([self.topic, self.stage, shard]).to_string());
        let id = format!("pipeline.{pipeline}.{environment}.{}", &own[..16]);
        let producer =
            Producer::start(&self.cluster, &id, time_for(bytes), self.max_bytes, &self.progress_topic)?;
        Ok((producer, self.read_ledger()?))
    }

    /// Commits the chunk's messages with the changes that `changes` gives, unless that gives none.
    fn transact(
        &mut self,
        chunk: Option<&Chunk>,
        changes: impl Fn(&Ledger) -> Result<Vec<Change>>,
    ) -> Result<()> {
        let bytes = chunk
            .iter()
            .flat_map(|chunk| &chunk.files)
            .filter_map(|file| file.metadata().ok())
            .map(|it| it.len())
            .sum();
        let mut may_have_committed = false;
        let result = self.cluster.network.clone().retry(|| {
            let (producer, mut ledger) = self.start_session(bytes)?;
            let changes = changes(&ledger)?;
            if !changes.is_empty() {
                if let Err(error) = self.produce(&producer, chunk, &changes) {
                    producer.abort();
                    return Err(error);
                }
                may_have_committed = true;
                producer.commit()?;
                ledger.apply(changes);
            }
            self.session = Some((producer, ledger));
            Ok(())
        });
        result.map_err(|error| {
            if may_have_committed && error.kind == ErrorKind::Permanent { error.in_doubt() } else { error }
        })
    }

    /// The ledger's entries go last, since every pipeline waits for a transaction that is open in its topic.
    fn produce(&self, producer: &Producer, chunk: Option<&Chunk>, changes: &[Change]) -> Result<()> {
        let ids = chunk.map_or(Ok(Vec::new()), |chunk| self.schema_ids(chunk))?;
        producer.begin()?;
        if let Some(chunk) = chunk {
            send_chunk(producer, chunk, &ids)?;
            producer.flush()?;
            crash_point("produced");
        }
        for (key, value) in changes {
            let record = BaseRecord::to(&self.progress_topic).partition(0).key(key.as_bytes());
            producer.send(BaseRecord { payload: value.as_deref(), ..record })?;
        }
        producer.flush()
    }

    /// Registers the schemas that the chunk's manifest lists, and returns their ids.
    fn schema_ids(&self, chunk: &Chunk) -> Result<Vec<u32>> {
        let listed: Vec<(String, Json)> = chunk
            .manifest
            .as_deref()
            .map_or(Ok(Vec::new()), serde_json::from_str)
            .map_err(RunError::internal)?;
        let id = |(subject, schema): (String, Json)| match (schema.as_str(), &self.registry) {
            (None, _) => serde_json::from_value(schema).map_err(RunError::internal),
            (Some(text), Some(registry)) => registry.register(&subject, text),
            (Some(_), None) => Err(RunError::new("records are waiting in Avro")
                .advise("put `registry` back until they are sent")),
        };
        listed.into_iter().map(id).collect()
    }
}

fn send_chunk(producer: &Producer, chunk: &Chunk, ids: &[u32]) -> Result<()> {
    for batch in ChunkReader::open(chunk) {
        let batch = batch?;
        for row in 0..batch.len() {
            let (topic, Message { flags, key, value }, headers) = unspool(&batch, row)?;
            let [key, value] = [(key, FRAMED[0]), (value, FRAMED[1])].map(|(bytes, framed)| {
                let own = unframed(bytes?).filter(|_| flags & framed != 0);
                let completed =
                    own.and_then(|(index, data)| Some([&frame(*ids.get(index as usize)?), data].concat()));
                completed.map(Cow::from).or(bytes.map(Cow::from))
            });
            let add = |all: OwnedHeaders, (key, value): &(&str, &[u8])| {
                all.insert(Header { key, value: Some(*value) })
            };
            let record = |payload| BaseRecord {
                key: key.as_deref(),
                payload,
                partition: (flags & ORDERED != 0).then_some(0),
                headers: (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add)),
                ..BaseRecord::to(topic)
            };
            producer.send(record(value.as_deref()))?;
            if flags & THEN_TOMBSTONE != 0 {
                producer.send(record(None))?;
            }
        }
    }
    Ok(())
}

impl Target for KafkaTarget {
    fn claim(&mut self, claim: &Claim) -> Result<()> {
        self.claim = claim.clone();
        Ok(())
    }

    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        let (state_id, sequence) = (self.claim.state_id.clone(), delivery.sequence);
        let may_repeat = self.claim.append;
        let send = |&PendingChunk { chunk, progress, .. }: &PendingChunk<'_>| {
            self.transact(Some(chunk), |ledger| {
                if ledger.has_commit(&state_id, &chunk.stage, sequence) {
                    return Ok(Vec::new());
                }
                let is_new_log = |(_, record): &(_, &ProgressRecord)| record.number == 1 && !may_repeat;
                let namesake = |(place, record): (_, &ProgressRecord)| ledger.namesake(topic_of(place), &record.feed);
                if let Some(other) = progress.filter(is_new_log).and_then(namesake) {
                    let message = format!("this pipeline has sent its input to `{other}`, which may be the same topic, and would send all of it again");
                    return Err(RunError::new(message).advise("put that `topic` back; or pass --append if this one does not have the records"));
                }
                let mut changes = progress
                    .map_or(Ok(Vec::new()), |(place, record)| ledger.addition(topic_of(place), record))?;
                changes.push(Ledger::commit(&state_id, &chunk.stage, sequence));
                Ok(changes)
            })?;
            Ok(Outcome { stage: chunk.stage.clone(), ..Outcome::default() })
        };
        delivery.chunks.iter().map(send).collect()
    }

    fn as_progress_keeper(&mut self) -> Option<&mut dyn ProgressKeeper> {
        Some(self)
    }
}

impl ProgressKeeper for KafkaTarget {
    fn properties(&self, _stage: &str) -> Option<KeeperProperties> {
        Some(KeeperProperties {
            adds_history: false,
            judges_overwrite: false,
            judges_environment: false,
            outlasts_runs: true,
        })
    }

    fn latest(&mut self, place: &ProgressPlace, patience: Patience) -> Result<Vec<LatestRecord>> {
        let ledger = match patience {
            Patience::OneAttempt => self.read_ledger(),
            Patience::Retry => self.cluster.network.clone().retry(|| self.read_ledger()),
        };
        Ok(ledger?.latest(topic_of(place)))
    }

    fn bodies(&mut self, place: &ProgressPlace, feed: &str, last: u64) -> Result<Vec<String>> {
        self.cluster.network.clone().retry(|| self.read_ledger())?.bodies(topic_of(place), feed, last)
    }

    fn append(&mut self, place: &ProgressPlace, record: &ProgressRecord) -> Result<()> {
        let is_saved = |it: &LatestRecord| {
            (&it.feed, it.number, &it.head) == (&record.feed, record.number, &record.head)
        };
        self.transact(None, |ledger| match ledger.latest(topic_of(place)).iter().any(is_saved) {
            true => Ok(Vec::new()),
            false => ledger.addition(topic_of(place), record),
        })
    }

    fn remove(&mut self, place: &ProgressPlace, feed: &str) -> Result<()> {
        self.transact(None, |ledger| Ok(ledger.removal(topic_of(place), feed)))
    }

    /// A topic's readers may have all that retention has taken, or that a deleted topic had.
    fn contents(&mut self, _: &ProgressPlace, _: &str) -> Result<Contents> {
        let Some(topic) = self.topic.clone() else { return Ok(Contents::Present) };
        let is_empty = |own: &Self, control: &Client| {
            let count = own.cluster.partition_count(control, &topic)?.unwrap_or(0);
            let ids: Vec<_> = (0..count).map(|number| (topic.clone(), number)).collect();
            Ok(own.cluster.extents(control, &ids)?.iter().all(|(low, high)| low == high))
        };
        let is_empty = self.cluster.network.clone().retry(|| self.ask(is_empty))?;
        Ok(if is_empty { Contents::Collected } else { Contents::Present })
    }
}
