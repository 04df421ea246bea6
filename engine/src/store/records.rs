//! What the state store keeps of runs and commits, as JSON.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use pipeline_api::{Chunk, Tally};
use serde::{Deserialize, Serialize};

use crate::{
    replay::{Reading, Route, Settled},
    shard::Roster,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// Running now, or waiting to be resumed.
    Unfinished,
    Succeeded,
    /// It failed with nothing delivered, so there is nothing to resume.
    Failed,
    GivenUp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastRun {
    pub id: String,
    pub status: RunStatus,
    /// Seconds since 1970.
    pub started: i64,
    pub ended: Option<i64>,
    pub error: Option<String>,
    /// Of the commits that were delivered.
    pub counts: Tally,
    pub full: bool,
    /// Digests of the settings that must not change under a resumed run.
    pub(crate) fingerprint: BTreeMap<String, String>,
    /// Its commits and marks have this sequence number or a later one.
    pub first_sequence: u64,
    /// Some of its output has been, or may have been, delivered.
    pub(crate) touched: bool,
    /// It has sealed the end of its input.
    pub(crate) read_all: bool,
    /// For a replay of rejects, what had happened to them before.
    pub(crate) replay: Option<Route>,
    /// Set if shards do its work, each in a store of its own.
    pub(crate) roster: Option<Roster>,
    /// Where its spool is, if that is not beside the store.
    pub(crate) spool: Option<String>,
}

impl PastRun {
    /// It has no place among the commits until a store starts it, so all marks count as earlier.
    pub fn new(full: bool, fingerprint: BTreeMap<String, String>) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            status: RunStatus::Unfinished,
            started: Timestamp::now().as_second(),
            ended: None,
            error: None,
            counts: Tally::default(),
            full,
            fingerprint,
            first_sequence: u64::MAX,
            touched: false,
            read_all: false,
            replay: None,
            roster: None,
            spool: None,
        }
    }

    pub fn is_replay(&self) -> bool {
        self.replay.is_some()
    }
}

/// All that a barrier fixed, apart from the marks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub sequence: u64,
    pub last: bool,
    pub chunks: Vec<Chunk>,
    /// Error records as JSON Lines, a file for each stage that had any.
    pub rejects: Vec<PathBuf>,
    pub counts: Tally,
    /// It has the output of the stages that read its destinations' lanes too.
    pub followed: bool,
    pub readings: Vec<Reading>,
    /// For a replay, the rejects that it takes off the list.
    pub settled: Vec<Settled>,
}

/// What `pipeline status` shows.
#[derive(Default)]
pub struct Status {
    pub running: bool,
    /// Newest first.
    pub runs: Vec<PastRun>,
    pub undelivered_rows: u64,
    pub positions: Vec<String>,
}
