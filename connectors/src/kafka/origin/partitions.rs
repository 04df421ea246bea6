//! Finds the partitions, and decides where each is read from.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Result, RunError, StateEntries, StateEntry};
use pipeline_data::did_you_mean;
use rdkafka::{Offset, consumer::Consumer};
use serde::{Deserialize, Serialize};

use super::start::Start;
use crate::kafka::{
    cluster::{Client, Cluster, PartitionId, list_of},
    usage::Patterns,
};

/// Names a partition as Kafka's own tools do. It is the name of its source, and the key of its state entry.
pub(super) fn name_of((topic, number): &PartitionId) -> String {
    format!("{topic}-{number}")
}

pub(super) fn id_of(name: &str) -> Option<PartitionId> {
    name.rsplit_once('-').and_then(|(topic, number)| Some((topic.into(), number.parse().ok()?)))
}

/// A partition's state entry.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// Where the first run started.
    pub first: i64,
    /// The first offset that has not been read.
    pub next: i64,
    /// The offset and the timestamp of the last message. A topic that was made anew has another message there.
    pub last: Option<(i64, i64)>,
    pub cluster: String,
}

impl Position {
    pub(super) fn entry(&self, id: &PartitionId) -> StateEntry {
        StateEntry { key: name_of(id), value: serde_json::json!(self).to_string() }
    }

    pub(super) fn of(entries: &StateEntries) -> BTreeMap<PartitionId, Self> {
        Self::all(entries.iter().map(|(key, value)| (&**key, &**value)))
    }

    /// The positions among the origin's entries.
    pub(super) fn all<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> BTreeMap<PartitionId, Self> {
        entries
            .into_iter()
            .filter_map(|(key, value)| Some((id_of(key)?, serde_json::from_str(value).ok()?)))
            .collect()
    }
}

/// A partition that a run is to read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Partition {
    pub id: PartitionId,
    pub position: Position,
    /// The partition's first offset, and the one after its last committed message, as they were last seen.
    pub low: i64,
    pub end: i64,
    /// How many partitions its topic has.
    pub siblings: usize,
}

pub(super) struct Topics {
    pub cluster: Cluster,
    pub patterns: Patterns,
    pub group: String,
    pub start: Start,
    /// A client that reads no message, so that its questions never wait behind a fetch.
    control: Mutex<Option<Arc<Client>>>,
}

impl Topics {
    pub(super) fn new(cluster: Cluster, patterns: Patterns, group: String, start: Start) -> Self {
        Self { cluster, patterns, group, start, control: Mutex::default() }
    }

    pub(super) fn control(&self) -> Result<Arc<Client>> {
        let mut control = self.control.lock();
        let client = control.take().map_or_else(|| self.cluster.consumer(&self.group).map(Into::into), Ok)?;
        Ok(control.insert(client).clone())
    }

    fn list(&self, client: &Client) -> Result<Vec<PartitionId>> {
        let all = || self.cluster.metadata(client, None);
        let mut counts = BTreeMap::new();
        for pattern in self.patterns.texts().filter(|pattern| !pattern.contains('*')) {
            let Some(count) = self.cluster.partition_count(client, pattern)? else {
                let hint = did_you_mean(pattern, all()?.topics().iter().map(|topic| topic.name()));
                return Err(RunError::new(format!("{} has no topic `{pattern}`{hint}", self.cluster.name))
                    .advise("create the topic, or correct `topics`"));
            };
            counts.insert(pattern.to_owned(), count);
        }
        if self.patterns.texts().any(|pattern| pattern.contains('*')) {
            for topic in all()?.topics().iter().filter(|topic| self.patterns.select(topic.name())) {
                counts.insert(topic.name().into(), topic.partitions().len() as i32);
            }
        }
        if counts.is_empty() {
            return Err(RunError::new(format!("no topic at {} matches `topics`", self.cluster.name))
                .advise("correct the pattern, or give the user the right to describe the topics"));
        }
        Ok(counts
            .into_iter()
            .flat_map(|(topic, count)| (0..count).map(move |number| (topic.clone(), number)))
            .collect())
    }

    /// Every partition, with its extent, and positioned at its first offset. It makes one attempt.
    pub(super) fn survey(&self) -> Result<Vec<Partition>> {
        let client = self.control()?;
        let ids = self.list(&client)?;
        let cluster = client.client().fetch_cluster_id(self.cluster.timeout()).unwrap_or_default();
        let extents = self.cluster.extents(&client, &ids)?;
        let counts: BTreeMap<String, usize> =
            ids.iter().map(|(topic, number)| (topic.clone(), *number as usize + 1)).collect();
        let partition = |(id, (low, end)): (PartitionId, _)| Partition {
            low,
            end,
            siblings: counts[&id.0],
            position: Position { first: low, next: low, last: None, cluster: cluster.clone() },
            id,
        };
        Ok(ids.into_iter().zip(extents).map(partition).collect())
    }

    pub(super) fn warn_of_idle_patterns(&self, partitions: &[Partition]) {
        for pattern in self.patterns.texts() {
            if !partitions
                .iter()
                .any(|partition| self.patterns.matching(&partition.id.0).any(|own| own == pattern))
            {
                tracing::warn!("no topic matches `{pattern}` yet");
            }
        }
    }

    fn given(&self, id: &PartitionId) -> Option<i64> {
        if let Start::Offsets(offsets) = &self.start { offsets.get(&name_of(id)).copied() } else { None }
    }

    /// Positions the partitions for a first run. A dry run shows what there is, although a run would wait for more.
    /// `before_full` has the positions that `--full` has set aside.
    pub(super) fn place_at_start(
        &self,
        partitions: &mut [Partition],
        before_full: &BTreeMap<PartitionId, Position>,
        is_dry_run: bool,
    ) -> Result<()> {
        let (client, cluster) = (self.control()?, &self.cluster);
        let ids: Vec<PartitionId> = partitions.iter().map(|partition| partition.id.clone()).collect();
        let offsets = match &self.start {
            Start::Earliest => return Ok(()),
            Start::Latest | Start::Group if is_dry_run => return Ok(()),
            // These two mean another offset each time that they are worked out.
            Start::Latest | Start::Group if !before_full.is_empty() => {
                let first = |it: &Partition| {
                    Some(before_full.get(&it.id).map_or(0, |own| own.first).clamp(it.low, it.end))
                };
                partitions.iter().map(first).collect()
            }
            Start::Time(time) => cluster.offsets(&client, &ids, Offset::Offset(*time))?,
            // A target keeps no progress until it has had a record, so only the group knows where such a run has started.
            Start::Latest | Start::Group => {
                let list = list_of(ids.iter().map(|id| (id, Offset::Invalid)))?;
                cluster.read_offsets(client.committed_offsets(list, cluster.timeout()), &ids)?
            }
            Start::Offsets(offsets) => {
                if let Some(name) = offsets.keys().find(|name| !ids.iter().any(|id| name_of(id) == **name)) {
                    return Err(RunError::new(format!(
                        "`start` names `{name}`, which is no partition of `topics`"
                    )));
                }
                ids.iter().map(|id| self.given(id)).collect()
            }
        };
        if matches!(self.start, Start::Group) && offsets.iter().all(Option::is_none) {
            return Err(RunError::new(format!("the group `{}` has no offset in these topics", self.group))
                .advise("correct `group`, or set another `start`"));
        }
        for (partition @ &mut Partition { low, end, .. }, offset) in partitions.iter_mut().zip(offsets) {
            let next = offset.unwrap_or(if matches!(self.start, Start::Latest | Start::Time(_)) {
                end
            } else {
                low
            });
            if !(low..=end).contains(&next) {
                let name = name_of(&partition.id);
                return Err(RunError::new(format!(
                    "`start` is offset {next} of {name}, which has only {low} to {end}"
                ))
                .advise(
                    "set another `start`; with `latest`, that offset is the one that the `group` has reached",
                ));
            }
            (partition.position.first, partition.position.next) = (next, next);
        }
        Ok(())
    }

    /// Positions the partitions after what has been read, and fails if that would pass over a message or mistake one.
    pub(super) fn place_after(
        &self,
        partitions: &mut [Partition],
        saved: &BTreeMap<PartitionId, Position>,
    ) -> Result<()> {
        let (mut gone, mut replaced) = (Vec::new(), Vec::new());
        for partition in partitions {
            let Partition { id, low, end, position, .. } = &*partition;
            // A partition that was added to a known topic began at zero.
            let added =
                saved.contains_key(&(id.0.clone(), 0)).then(|| Position { next: 0, ..position.clone() });
            let given = self.given(id).filter(|offset| (*low..=*end).contains(offset));
            match saved.get(id).cloned().or(added) {
                Some(known) if known.cluster != position.cluster || known.next > *end => {
                    replaced.extend((given != Some(*low)).then(|| partition.clone()));
                }
                Some(known) if known.next >= *low => partition.position = known,
                Some(known) if given.is_none() => gone.push((partition.clone(), known.next)),
                _ => partition.position.next = given.unwrap_or(*low),
            }
        }
        if !replaced.is_empty() {
            return Err(not_the_same(&replaced));
        }
        let Some((first, next)) = gone.first() else { return Ok(()) };
        let lost: i64 = gone.iter().map(|(partition, next)| partition.low - next).sum();
        let message = format!(
            "retention has deleted {lost} offset(s) that were never read: {} was to go on at {next}, and now starts at {}",
            name_of(&first.id),
            first.low
        );
        let start = start_at_lows(gone.iter().map(|(partition, _)| partition));
        Err(RunError::new(message)
            .advise(format!("have those messages sent again; then, or to go on without them, set {start}")))
    }

    /// Called for a partition that has another message at the last offset that was read. Starts it anew, if `start` says so.
    pub(super) fn place_anew(&self, partition: &mut Partition) -> Result<()> {
        if self.given(&partition.id) != Some(partition.low) {
            return Err(not_the_same(std::slice::from_ref(partition)));
        }
        partition.position =
            Position { first: partition.low, next: partition.low, last: None, ..partition.position.clone() };
        Ok(())
    }
}

fn start_at_lows<'a>(partitions: impl Iterator<Item = &'a Partition>) -> String {
    let offsets = partitions.map(|partition| (name_of(&partition.id), partition.low.into()));
    format!("\"start\": {}", serde_json::Value::Object(offsets.collect()))
}

fn not_the_same(partitions: &[Partition]) -> RunError {
    let names: Vec<String> = partitions.iter().map(|partition| name_of(&partition.id)).collect();
    RunError::new(format!(
        "{} no longer has the messages that were read: its topic was made anew, has lost its end, or is in another cluster",
        names.join(", ")
    ))
    .advise(format!("check `brokers`; to load all that is there now as new, set {}", start_at_lows(partitions.iter())))
}
