//! The origin itself: decides what a run reads, and turns the messages into batches.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use pipeline_api::{
    Boundedness, CommitListener, Content, Distribution, Flow, Limits, OpenContext, Origin, OriginProperties,
    Output, ReadProgress, Reason, Rereadable, Result, Resumable, RunError, Source, Split, Splittable,
    StateEntries, StateEntry, Stretch, Withheld,
};
use pipeline_data::{Fault, Value};
use rdkafka::{
    Message,
    message::{BorrowedMessage, Headers as _},
};

use super::{
    batcher::{Batcher, Headers, SIBLINGS, source_of},
    decoder::{Decoder, Failure, Record, text_or_bytes},
    group::GroupOffsets,
    partitions::{Partition, Position, Topics, id_of, name_of},
    reader::{Place, Reader},
};
use crate::kafka::{cluster::PartitionId, usage::Usage};
use crate::tagging::stream::StreamTagger;

/// How long a read waits for its first message.
const PATIENCE: Duration = Duration::from_millis(20);
/// A follower that has caught up commits at most this often.
const LINGER: Duration = Duration::from_secs(1);
/// A longer message is left out of its error record.
const MAX_QUOTED_BYTES: usize = 1 << 20;

/// The fault, and the message if that is text.
type Undecodable = (Fault, Option<String>);

/// What a message has come to.
struct Taken {
    bytes: usize,
    content: Result<Option<(Record, Headers)>, Undecodable>,
}

pub(super) struct KafkaOrigin {
    topics: Arc<Topics>,
    usage: Arc<Usage>,
    decoder: Decoder,
    tagger: StreamTagger,
    limits: Limits,
    follows: bool,
    reader: Option<Reader>,
    /// A message that has been taken, and belongs to the next batch.
    held: Option<(Place, Taken)>,
    /// For a replay, by partition.
    stretches: BTreeMap<String, Stretch>,
    /// How many offsets there were to read when the origin was opened.
    backlog: u64,
    last_commit: Option<Instant>,
}

/// Of the headers that share a name, the last counts.
fn headers_of(message: &BorrowedMessage<'_>) -> Result<Headers, Fault> {
    let Some(headers) = message.headers() else { return Ok(Vec::new()) };
    let all = || {
        let pairs = headers
            .iter()
            .map(|it| (format!("header.{}", it.key), it.value.map_or(Value::Null, text_or_bytes)));
        pairs.collect::<IndexMap<_, _>>().into_iter().collect()
    };
    // The client panics at a name that is not UTF-8.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(all))
        .map_err(|_| Fault::new("encoding", "a header's name is not UTF-8"))
}

impl KafkaOrigin {
    pub(super) fn new(topics: Topics, usage: Arc<Usage>, decoder: Decoder, tagger: StreamTagger) -> Self {
        Self {
            topics: topics.into(),
            usage,
            decoder,
            tagger,
            limits: Limits::default(),
            follows: false,
            reader: None,
            held: None,
            stretches: BTreeMap::new(),
            backlog: 0,
            last_commit: None,
        }
    }

    /// The origin's own positions, and those of the topics that have come to it from another origin.
    fn saved(&self, context: &OpenContext<'_>) -> BTreeMap<PartitionId, Position> {
        let mut saved = Position::all(context.restored_state());
        let time = |position: &Position| position.last.map(|(_, time)| time);
        for (id, position) in context.run.origin_entries.iter().flat_map(Position::of) {
            let is_ours_alone = self.topics.patterns.select(&id.0) && self.usage.readers_of(&id.0) == 1;
            if is_ours_alone
                && saved.get(&id).is_none_or(|own| {
                    own.cluster == position.cluster
                        && own.next < position.next
                        && time(own) <= time(&position)
                })
            {
                saved.insert(id, position);
            }
        }
        saved
    }

    /// The partitions, each at the offset where this run starts.
    fn plan(&self, context: &OpenContext<'_>) -> Result<Vec<Partition>> {
        let (saved, before_full) = (self.saved(context), Position::of(&context.state.before_full));
        self.topics.cluster.network.retry(|| {
            let mut partitions = self.topics.survey()?;
            match saved.is_empty() {
                true => self.topics.place_at_start(&mut partitions, &before_full, context.run.is_dry_run)?,
                false => self.topics.place_after(&mut partitions, &saved)?,
            }
            self.topics.warn_of_idle_patterns(&partitions);
            Ok(partitions)
        })
    }

    fn start(&mut self, context: &OpenContext<'_>, partitions: Vec<Partition>) {
        (self.limits, self.follows) = (context.limits, context.run.follow);
        self.tagger.restore(context);
        self.backlog = self
            .reader
            .insert(Reader::new(self.topics.clone(), partitions, self.follows))
            .lag()
            .messages
            .unwrap_or(0);
    }

    fn take_next(&mut self, reader: &mut Reader, patience: Duration) -> Result<Option<(Place, Taken)>> {
        if self.held.is_some() {
            return Ok(self.held.take());
        }
        reader.next(patience, |message| {
            let stretch =
                (!self.stretches.is_empty()).then(|| name_of(&(message.topic().into(), message.partition())));
            let correction = stretch
                .and_then(|name| self.stretches.get(&name)?.corrections.get(&(message.offset() as u64)));
            let record =
                self.decoder.record(message.key(), message.payload(), correction.map(String::as_str));
            let content = match record {
                Ok(record) => record.map(|record| Ok((record, headers_of(message)?))).transpose(),
                Err(Failure::Bad(fault)) => Err(fault),
                Err(Failure::Run(error)) => return Err(error),
            };
            let text = || {
                String::from_utf8(message.payload().filter(|it| it.len() <= MAX_QUOTED_BYTES)?.to_vec()).ok()
            };
            let content = content.map_err(|fault| (fault, correction.cloned().or_else(text)));
            Ok(Taken { bytes: message.payload_len() + message.key_len(), content })
        })
    }

    /// Emits the messages that are waiting, as far as they are of one partition and fit in one batch. Returns false if
    /// none is left waiting.
    fn read_batch(&mut self, reader: &mut Reader, output: &mut Output) -> Result<bool> {
        let (mut batcher, mut partition, mut messages, mut bytes) = (None::<Batcher>, None, 0, 0);
        let has_more = loop {
            if messages >= self.limits.batch_rows || bytes >= self.limits.batch_bytes {
                break true;
            }
            let patience = if messages == 0 { PATIENCE } else { Duration::ZERO };
            let Some((place, taken)) = self.take_next(reader, patience)? else { break false };
            let suits = |batcher: &Batcher| !matches!(&taken.content, Ok(Some((record, headers))) if !batcher.suits(record, headers));
            if *partition.get_or_insert(place.partition) != place.partition
                || !batcher.as_ref().is_none_or(suits)
            {
                self.held = Some((place, taken));
                break true;
            }
            let (partition, is_sensitive) =
                (&reader.partitions[place.partition], self.tagger.tag_for("").is_some());
            let pushed = match taken.content {
                Ok(Some((record, _))) if record.operation == Some("truncate") && partition.siblings > 1 => {
                    Err((
                        Fault::new(
                            "debezium",
                            "a truncate has no place in the order of a topic with several partitions",
                        ),
                        None,
                    ))
                }
                Ok(Some((record, headers))) => {
                    let batcher = batcher.get_or_insert_with(|| Batcher::new(record.heading.clone()));
                    batcher.push(place, &record, &headers).map_err(|fault| (fault, None))
                }
                other => other.map(|_| output.note("messages without a record", 1)),
            };
            if let Err((fault, text)) = pushed {
                let detail = text.map(|text| Withheld { text, sensitive: is_sensitive });
                let source = Source { is_changes: self.decoder.gives_changes(), ..source_of(partition) };
                output.reject_unparsed(
                    &source.into(),
                    place.offset as u64,
                    Reason { fault, field: None, detail },
                );
            }
            reader.pass(place);
            (messages, bytes) = (messages + 1, bytes + taken.bytes);
        };
        output.bytes(bytes);
        if let Some((batcher, partition)) = batcher.zip(partition) {
            let topics = reader.partitions.iter().filter(|partition| partition.id.1 == 0);
            let tables: Vec<&str> =
                topics.filter_map(|partition| partition.id.0.rsplit('.').next()).collect();
            output.emit(batcher.finish(&reader.partitions[partition], &mut self.tagger, &tables)?);
        }
        Ok(has_more)
    }
}

impl Origin for KafkaOrigin {
    fn properties(&self) -> OriginProperties {
        OriginProperties {
            boundedness: Boundedness::Unbounded,
            content: if self.decoder.gives_changes() { Content::Changes } else { Content::Rows },
            is_incremental: true,
            input: format!("kafka:{}", Vec::from_iter(self.topics.patterns.texts()).join(",")),
            guarantee: Some(
                "every committed message, once; the topics must keep their messages between runs".into(),
            ),
            distribution: Distribution::Anywhere,
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let partitions = match context.split() {
            None => self.plan(context)?,
            Some(split) => {
                let mut partitions: Vec<Partition> =
                    serde_json::from_str(&split.terms).map_err(RunError::internal)?;
                let mut saved = Position::of(&context.state.this_run);
                for partition in &mut partitions {
                    saved
                        .remove(&partition.id)
                        .into_iter()
                        .for_each(|position| partition.position = position);
                }
                partitions
            }
        };
        self.start(context, partitions);
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let mut reader = self.reader.take().ok_or_else(|| RunError::internal("the origin is not open"))?;
        let has_more = self.read_batch(&mut reader, output)?;
        let reader = self.reader.insert(reader);
        if self.held.is_none() {
            reader.refresh()?;
        }
        let lag = reader.lag();
        let left = lag.messages.filter(|_| !self.follows && self.backlog > 0);
        let fraction = left.map(|left| 1.0 - left as f64 / self.backlog as f64);
        output.report_progress(ReadProgress { fraction, lag: Some(lag) });
        let has_lingered = self.last_commit.is_none_or(|time| time.elapsed() >= LINGER);
        Ok(match (reader.is_finished(), self.follows && !has_more && reader.has_news() && has_lingered) {
            (true, _) => Flow::End,
            (_, true) => Flow::Idle,
            _ => Flow::More,
        })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        self.last_commit = Some(Instant::now());
        Some(self.reader.as_mut()?.checkpoint().into_iter().chain(self.tagger.checkpoint()).collect())
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }

    fn as_splittable(&mut self) -> Option<&mut dyn Splittable> {
        Some(self)
    }

    fn as_rereadable(&mut self) -> Option<&mut dyn Rereadable> {
        Some(self)
    }

    fn commit_listener(&self) -> Option<Box<dyn CommitListener>> {
        Some(Box::new(GroupOffsets(self.topics.clone())))
    }
}

impl Resumable for KafkaOrigin {
    fn repeated_input(&mut self, entries: &StateEntries) -> Result<Option<String>> {
        let positions = Position::of(entries);
        let mut read = positions
            .into_iter()
            .filter(|(id, position)| position.last.is_some() && self.topics.patterns.select(&id.0));
        Ok(read.next().map(|(id, _)| format!("the messages of {}", name_of(&id))))
    }

    fn describe(&self, StateEntry { key, value }: &StateEntry) -> Option<String> {
        let (_, position) = Position::all([(&**key, &**value)]).pop_first()?;
        Some(format!("{key}: next is offset {}", position.next))
    }
}

impl Splittable for KafkaOrigin {
    /// The partitions with the most to read are dealt first, each to the shard that has the least.
    fn split(&mut self, context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        let (partitions, saved) = (self.plan(context)?, Position::all(context.restored_state()));
        let backlog = |partition: &Partition| partition.end - partition.position.next;
        let has_news =
            |(_, it): &(u32, Partition)| backlog(it) > 0 || saved.get(&it.id) != Some(&it.position);
        let mut ranked: Vec<(u32, Partition)> = (0..).zip(partitions).filter(has_news).collect();
        ranked.sort_by_key(|(_, partition)| -backlog(partition));
        let mut shares: Vec<Vec<(u32, Partition)>> = vec![Vec::new(); count];
        for partition in ranked {
            let least = shares
                .iter_mut()
                .min_by_key(|share| share.iter().map(|(_, it)| backlog(it) + 1).sum::<i64>());
            least.into_iter().for_each(|share| share.push(partition.clone()));
        }
        let split = |share: Vec<(u32, Partition)>| {
            let ranks = share.iter().map(|(rank, partition)| (name_of(&partition.id), *rank)).collect();
            let partitions: Vec<Partition> = share.into_iter().map(|(_, partition)| partition).collect();
            (!partitions.is_empty())
                .then(|| Split { ranks, terms: serde_json::json!(partitions).to_string() })
        };
        Ok(shares.into_iter().map(split).collect())
    }
}

impl Rereadable for KafkaOrigin {
    fn reopen(&mut self, context: &OpenContext<'_>, sources: &[&Source]) -> Result<()> {
        let context = &OpenContext { incremental: true, ..*context };
        let (saved, present) = (
            Position::all(context.restored_state()),
            self.topics.cluster.network.retry(|| self.topics.survey())?,
        );
        self.stretches.clone_from(&context.run.stretches);
        let wanted = |source: &&Source| {
            let (id, offsets) = (id_of(&source.name)?, &self.stretches.get(&source.name)?.offsets);
            let (mut partition, loaded) = (present.iter().find(|it| it.id == id)?.clone(), saved.get(&id)?);
            // Once a topic has grown, a key's later messages may be in another partition.
            let siblings = source.attribute(SIBLINGS)?.parse().ok()?;
            let has_grown = std::mem::replace(&mut partition.siblings, siblings) != siblings;
            let is_kept = !(has_grown && offsets.end == u64::MAX)
                && loaded.cluster == partition.position.cluster
                && loaded.next <= partition.end;
            partition.end = offsets.end.min(loaded.next as u64) as i64;
            partition.position.next = offsets.start as i64;
            // The later messages can be trusted to be complete only if the first is still there.
            (is_kept && partition.low <= partition.position.next).then_some(partition)
        };
        let partitions = sources.iter().filter_map(wanted).collect();
        self.start(context, partitions);
        Ok(())
    }
}
