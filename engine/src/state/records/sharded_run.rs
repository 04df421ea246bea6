//! The progress of a run that shards do, as the pipeline's own store keeps it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

/// One shard's part of one phase. It is stored as the pair `[phase, shard]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(usize, usize)", into = "(usize, usize)")]
pub(crate) struct TaskId {
    pub phase: usize,
    pub shard: usize,
}

impl From<(usize, usize)> for TaskId {
    fn from((phase, shard): (usize, usize)) -> Self {
        Self { phase, shard }
    }
}

impl From<TaskId> for (usize, usize) {
    fn from(task: TaskId) -> Self {
        (task.phase, task.shard)
    }
}

/// This text is part of the names of stores and files.
impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.phase, self.shard)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShardedRun {
    /// The value of `--run-id`.
    pub name: Option<String>,
    /// The number of shards.
    pub count: usize,
    pub phases: usize,
    /// The tasks that have reported, and those that never had work.
    pub finished: BTreeSet<TaskId>,
    /// By shuffle and partition, the rows that finished tasks have sent.
    pub sent: BTreeMap<usize, Vec<u64>>,
}

impl ShardedRun {
    /// Every task, by phase and then by shard.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = TaskId> + use<> {
        let count = self.count;
        (0..self.phases).flat_map(move |phase| (0..count).map(move |shard| TaskId { phase, shard }))
    }

    pub(crate) fn unfinished(&self) -> impl Iterator<Item = TaskId> {
        self.tasks().filter(|task| !self.finished.contains(task))
    }

    /// The unfinished tasks of the earliest phase that has any. No later phase can have begun.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = TaskId> {
        let current = self.unfinished().next().map(|task| task.phase);
        self.unfinished().filter(move |task| Some(task.phase) == current)
    }

    /// Records a task as finished. `sent` has, for each shuffle that the task feeds, its rows by partition.
    pub(crate) fn finish(&mut self, task: TaskId, sent: &[(usize, Vec<u64>)]) {
        self.finished.insert(task);
        for (shuffle, rows) in sent {
            let totals = self.sent.entry(*shuffle).or_insert_with(|| vec![0; rows.len()]);
            totals.iter_mut().zip(rows).for_each(|(total, rows)| *total += rows);
        }
    }

    /// Names the run in a message.
    pub(crate) fn title(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" `{name}`")).unwrap_or_default();
        format!("the run{name} of {} shards", self.count)
    }

    pub(crate) fn describe_awaited(&self) -> String {
        let shards: Vec<String> = self.awaited().map(|task| task.shard.to_string()).collect();
        format!("{} waits for: {}", self.title(), shards.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read_and_written_unchanged() {
        let stored = r#"{"name":null,"count":2,"phases":2,"finished":[[0,1]],"sent":{"0":[3,4]}}"#;
        let mut run: ShardedRun = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&run).unwrap(), stored);
        assert_eq!(run.describe_awaited(), "the run of 2 shards waits for: 0");
        run.finish(TaskId { phase: 0, shard: 0 }, &[(0, vec![1, 1])]);
        assert_eq!(run.describe_awaited(), "the run of 2 shards waits for: 0, 1");
        assert_eq!(run.sent[&0], [4, 5]);
    }
}
