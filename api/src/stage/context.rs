//! What the engine tells a stage as a run starts, and the state that it saves for the stage.

use std::{collections::BTreeMap, ops::Range};

use crate::{Repeats, Split};

/// One entry of a stage's saved state. The engine stores it in the checkpoint's transaction, so it is exactly as far
/// on as the output. A later entry replaces one with the same key. It must hold no sensitive value.
#[derive(Clone, Debug)]
pub struct StateEntry {
    pub key: String,
    pub value: String,
}

/// The value of each [`StateEntry`], by its key.
pub type StateEntries = BTreeMap<String, String>;

/// The latest value of each entry that a stage has saved.
#[derive(Clone, Debug, Default)]
pub struct StageState {
    /// Saved by the interrupted run that is being resumed.
    pub this_run: StateEntries,
    /// Saved by the runs before it. Empty under `--full`.
    pub earlier: StateEntries,
    /// Under `--full`, what `earlier` would have held. The targets may still have that input.
    pub before_full: StateEntries,
}

/// The sizes that a run keeps to.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub batch_rows: usize,
    pub batch_bytes: usize,
    /// A commit comes after this many records, if it hasn't by size or time.
    pub commit_rows: u64,
    /// The bytes that all the stages which sort, join or aggregate may hold between them.
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { batch_rows: 4096, batch_bytes: 1 << 20, commit_rows: u64::MAX, memory: 256 << 20 }
    }
}

/// The part of a source [with offsets](crate::Source::has_offsets) that a replay reads again.
#[derive(Clone, Debug, Default)]
pub struct Stretch {
    /// It ends earlier if less has been loaded.
    pub offsets: Range<u64>,
    /// By offset, the text that the user has put in the place of a message which could not be decoded.
    pub corrections: BTreeMap<u64, String>,
}

impl Stretch {
    /// Widens the stretch to take these offsets in.
    pub fn cover(&mut self, more: Range<u64>) {
        let Range { start, end } = if self.offsets.is_empty() { &more } else { &self.offsets };
        self.offsets = more.start.min(*start)..more.end.max(*end);
    }
}

/// What is the same for all the stages of a run.
#[derive(Clone, Debug, Default)]
pub struct RunContext {
    /// Hex digits that stand for the pipeline, its environment and its targets, on any machine.
    pub identity: String,
    /// A stage that can be slow over one batch gives it up, with [`crate::RunError::stopped`], soon after this is requested.
    pub stop: crate::Stop,
    /// The run has `--full`.
    pub full: bool,
    /// The run has `--follow`.
    pub follow: bool,
    /// This process has looked for input before, and has given its warnings then.
    pub is_repeat: bool,
    /// The run feeds only some of the destinations, so an origin must take no input that it could not give the others later.
    pub is_catching_up: bool,
    /// The run's input is rejects that are being replayed.
    pub is_replay: bool,
    /// Nothing will be delivered, so a stage may change nothing outside the process.
    pub is_dry_run: bool,
    /// For an origin: by the name and version of a source, the first position that was loaded from a corrected error
    /// record. Reading that source again would undo the correction.
    pub corrected: BTreeMap<(String, String), u64>,
    /// For an origin: the names of the sources whose rejects are outstanding, or have been replayed since the last run.
    pub rejected: Vec<String>,
    /// For an unbounded origin: the saved entries of every origin that the pipeline has or has had, since a part of its
    /// input may have been another's. Empty under `--full`.
    pub origin_entries: Vec<StateEntries>,
    /// For [`crate::Rereadable::reopen`]: by the name of a source with offsets, the part to read.
    pub stretches: BTreeMap<String, Stretch>,
    /// In a shard, the only input that each origin may read, by the origin's name.
    pub splits: BTreeMap<String, Split>,
}

/// What one stage is told as a run starts.
pub struct OpenContext<'a> {
    /// The stage's name.
    pub stage: &'a str,
    pub run: &'a RunContext,
    pub state: &'a StageState,
    pub limits: Limits,
    /// What the pipeline's destinations may be given again.
    pub repeats: Repeats,
    /// An origin of this stage's records leaves out what earlier runs read.
    pub incremental: bool,
    /// This stage is a destination, and another stage reads one of its lanes.
    pub has_lane_readers: bool,
}

impl OpenContext<'_> {
    /// In a shard, the part of its input that this origin is to read.
    pub fn split(&self) -> Option<&Split> {
        self.run.splits.get(self.stage)
    }

    /// The state to go on from: the interrupted run's entries, laid over those of earlier runs if the read is incremental.
    pub fn restored_state(&self) -> BTreeMap<&str, &str> {
        let earlier = self.incremental.then_some(&self.state.earlier).into_iter().flatten();
        earlier.chain(&self.state.this_run).map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }
}
