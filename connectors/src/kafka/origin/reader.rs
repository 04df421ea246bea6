//! Takes the messages of some partitions in the order in which they come, and keeps track of each partition's position.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pipeline_api::{ErrorKind, Lag, Result, RunError, StateEntry};
use rdkafka::{
    Message, Offset,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
    message::BorrowedMessage,
};

use super::partitions::{Partition, Topics};
use crate::kafka::cluster::{Client, list_of};

/// How often a follower looks for new partitions, and measures its lag.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// Where a message lies. It has been read once this is given to [`Reader::pass`].
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// An index into [`Reader::partitions`].
    pub partition: usize,
    pub offset: i64,
    pub timestamp: i64,
}

pub(super) struct Reader {
    topics: Arc<Topics>,
    pub partitions: Vec<Partition>,
    /// The reader goes on past each partition's `end`.
    follows: bool,
    consumer: Option<Client>,
    /// The partitions that the consumer reads. Its events do not name their topic, so unless it follows, it reads one topic
    /// at a time.
    assigned: BTreeSet<usize>,
    unfinished: BTreeSet<usize>,
    unsaved: BTreeSet<usize>,
    /// The partition of the last message, which the next is likely to share.
    current: usize,
    /// When the brokers last answered, and when they were last asked.
    heard: Instant,
    surveyed: Instant,
}

impl Reader {
    pub(super) fn new(topics: Arc<Topics>, partitions: Vec<Partition>, follows: bool) -> Self {
        let is_due = |index: &usize| follows || first_offset(&partitions[*index]) < partitions[*index].end;
        Self {
            topics,
            unfinished: (0..partitions.len()).filter(is_due).collect(),
            unsaved: (0..partitions.len()).collect(),
            partitions,
            follows,
            consumer: None,
            assigned: BTreeSet::new(),
            current: 0,
            heard: Instant::now(),
            surveyed: Instant::now(),
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub(super) fn has_news(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub(super) fn checkpoint(&mut self) -> Vec<StateEntry> {
        let changed = std::mem::take(&mut self.unsaved).into_iter().map(|index| &self.partitions[index]);
        changed.map(|partition| partition.position.entry(&partition.id)).collect()
    }

    pub(super) fn lag(&self) -> Lag {
        let behind = || self.partitions.iter().filter(|partition| partition.position.next < partition.end);
        let oldest = behind().filter_map(|partition| partition.position.last).map(|(_, time)| time).min();
        Lag {
            seconds: oldest.map_or(0, |time| (Timestamp::now().as_millisecond() - time).max(0)) as f64
                / 1000.0,
            messages: Some(behind().map(|partition| (partition.end - partition.position.next) as u64).sum()),
            retained_bytes: None,
        }
    }

    fn advance(&mut self, index: usize, next: i64) {
        let position = &mut self.partitions[index].position;
        if next > position.next {
            position.next = next;
            self.unsaved.insert(index);
        }
    }

    pub(super) fn pass(&mut self, Place { partition, offset, timestamp }: Place) {
        self.partitions[partition].position.last = Some((offset, timestamp));
        self.advance(partition, offset + 1);
    }

    /// Gives the consumer the partitions that are due.
    fn assign(&mut self) -> Result<Client> {
        let cluster = &self.topics.cluster;
        let consumer = self.consumer.take().map_or_else(|| cluster.consumer(&self.topics.group), Ok)?;
        if self.assigned.is_empty() || (self.follows && self.assigned.len() < self.unfinished.len()) {
            let topic = self.unfinished.first().map(|first| &self.partitions[*first].id.0);
            let is_due = |index: &&usize| self.follows || Some(&self.partitions[**index].id.0) == topic;
            let new: Vec<usize> =
                self.unfinished.difference(&self.assigned).filter(is_due).copied().collect();
            let partitions = new.iter().map(|index| &self.partitions[*index]);
            let list = list_of(
                partitions.map(|partition| (&partition.id, Offset::Offset(first_offset(partition)))),
            )?;
            consumer.incremental_assign(&list).map_err(|error| cluster.failed("read", &error))?;
            self.assigned.extend(new);
            self.heard = Instant::now();
        }
        Ok(consumer)
    }

    /// Whatever is left before the partition's end are the marks of transactions, and aborted messages.
    fn finish(&mut self, index: usize, consumer: &Client) -> Result<()> {
        self.advance(index, self.partitions[index].end);
        self.assigned.remove(&index);
        self.unfinished.remove(&index);
        let list = list_of([(&self.partitions[index].id, Offset::Invalid)])?;
        consumer.incremental_unassign(&list).map_err(|error| self.topics.cluster.failed("read", &error))
    }

    fn assigned_index(&self, topic: Option<&str>, number: i32) -> Option<usize> {
        let is_it = |index: &usize| {
            let (own, own_number) = &self.partitions[*index].id;
            *own_number == number && topic.is_none_or(|topic| topic == own)
        };
        self.assigned.get(&self.current).into_iter().chain(&self.assigned).copied().find(is_it)
    }

    /// Waits up to `patience` for the next message, and returns what `take` makes of it. Each message must have been
    /// [passed](Self::pass) before the next is asked for.
    pub(super) fn next<T>(
        &mut self,
        patience: Duration,
        take: impl FnOnce(&BorrowedMessage<'_>) -> Result<T>,
    ) -> Result<Option<(Place, T)>> {
        if self.is_finished() {
            return Ok(None);
        }
        let consumer = self.assign()?;
        let found = loop {
            let message = match consumer.poll(patience) {
                None => break self.check_silence().map(|()| None)?,
                Some(Ok(message)) => message,
                Some(Err(error)) => {
                    self.take_event(&error, &consumer)?;
                    break None;
                }
            };
            let Some(index) = self.assigned_index(Some(message.topic()), message.partition()) else {
                continue;
            };
            let place = Place {
                partition: index,
                offset: message.offset(),
                timestamp: message.timestamp().to_millis().unwrap_or(-1),
            };
            let Partition { position, end, .. } = &self.partitions[index];
            (self.current, self.heard) = (index, Instant::now());
            if position
                .last
                .is_some_and(|(offset, timestamp)| offset == place.offset && timestamp != place.timestamp)
            {
                self.topics.place_anew(&mut self.partitions[index])?;
                self.unsaved.insert(index);
                // A new consumer starts at the positions, with nothing fetched ahead.
                self.assigned.clear();
                return Ok(None);
            } else if !self.follows && (place.offset >= *end || position.next >= *end) {
                self.finish(index, &consumer)?;
                break None;
            } else if place.offset >= position.next {
                break Some((place, take(&message)?));
            }
        };
        self.consumer = Some(consumer);
        Ok(found)
    }

    fn take_event(&mut self, event: &KafkaError, consumer: &Client) -> Result<()> {
        match event {
            KafkaError::PartitionEOF(_) if self.follows => Ok(()),
            KafkaError::PartitionEOF(number) => {
                self.heard = Instant::now();
                self.assigned_index(None, *number).map_or(Ok(()), |index| self.finish(index, consumer))
            }
            _ if event.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                let saved = self.partitions.iter().map(|it| (it.id.clone(), it.position.clone())).collect();
                let mut partitions = self.topics.survey()?;
                partitions.retain(|partition| self.partitions.iter().any(|own| own.id == partition.id));
                self.topics.place_after(&mut partitions, &saved)?;
                Err(RunError::transient("a partition has changed while it was read")
                    .advise("nothing is lost: run the pipeline again"))
            }
            _ => self.topics.cluster.check_polled(event),
        }
    }

    fn check_silence(&self) -> Result<()> {
        let cluster = &self.topics.cluster;
        if self.heard.elapsed() < cluster.timeout() + SURVEY_INTERVAL {
            return Ok(());
        }
        Err(RunError::transient(format!("{} has not answered for {:?}", cluster.name, cluster.timeout()))
            .advise("nothing is lost: run the pipeline again when the brokers are back"))
    }

    /// For a follower: now and then finds new partitions and the ends. Call it only when every message has been passed.
    pub(super) fn refresh(&mut self) -> Result<()> {
        if !self.follows || self.surveyed.elapsed() < SURVEY_INTERVAL {
            return Ok(());
        }
        let surveyed = self.topics.survey();
        self.surveyed = Instant::now();
        let mut found = match surveyed {
            Err(error) if error.kind != ErrorKind::Permanent => return Ok(()),
            surveyed => surveyed?,
        };
        self.heard = Instant::now();
        // The consumer has also passed the marks of transactions, which retention may otherwise seem to have taken.
        let consumed =
            self.consumer.as_ref().and_then(|consumer| consumer.position().ok()).unwrap_or_default();
        for index in 0..self.partitions.len() {
            let (topic, number) = &self.partitions[index].id;
            if let Some(Offset::Offset(next)) = consumed.find_partition(topic, *number).map(|it| it.offset())
            {
                self.advance(index, next);
            }
            let own = &mut self.partitions[index];
            if let Some(place) = found.iter().position(|partition| partition.id == own.id) {
                Partition { low: own.low, end: own.end, siblings: own.siblings, .. } =
                    found.swap_remove(place);
            }
        }
        let saved = self.partitions.iter().map(|it| (it.id.clone(), it.position.clone())).collect();
        self.topics.place_after(&mut found, &saved)?;
        let new = self.partitions.len()..self.partitions.len() + found.len();
        self.unfinished.extend(new.clone());
        self.unsaved.extend(new);
        self.partitions.append(&mut found);
        Ok(())
    }
}

/// The reading starts at the last message that was read, to check that it is still the same.
fn first_offset(Partition { position, low, .. }: &Partition) -> i64 {
    position.last.map(|(offset, _)| offset).filter(|offset| offset >= low).unwrap_or(position.next)
}
