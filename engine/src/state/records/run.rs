//! A run as the state store lists it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pipeline_api::CountsByStage;
use serde::{Deserialize, Serialize};

use crate::state::records::{reject::Route, sharded_run::ShardedRun};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// Running now, or waiting to be resumed.
    Unfinished,
    Succeeded,
    /// The run failed with nothing delivered, so there is nothing to resume.
    Failed,
    GivenUp,
}

#[derive(Clone, Copy)]
pub(crate) enum RunKind<'a> {
    /// One process runs a plan in this store. A shard's task is such a run, in the task's own store.
    Plain,
    /// The run replays rejects that have come by this route.
    Replay(&'a Route),
    /// Shards do the work, each in a store of its own.
    Sharded(&'a ShardedRun),
}

/// How far an unfinished run has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RunPhase {
    /// Input remains, and nothing has been delivered.
    Reading,
    /// The end of the input is checkpointed, and nothing has been delivered.
    AwaitingDelivery,
    /// Input remains, and some output may have been delivered.
    ReadingAndDelivering,
    /// The end of the input is checkpointed, and some output may have been delivered.
    Delivering,
}

impl RunPhase {
    /// Until delivery starts, a run can be undone entirely.
    pub(crate) fn delivery_started(self) -> bool {
        matches!(self, Self::ReadingAndDelivering | Self::Delivering)
    }

    pub(crate) fn has_read_all(self) -> bool {
        matches!(self, Self::AwaitingDelivery | Self::Delivering)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: String,
    pub status: RunStatus,
    /// Seconds since 1970.
    pub started: i64,
    pub ended: Option<i64>,
    pub error: Option<String>,
    /// The counts of the commits that have been delivered.
    pub counts: CountsByStage,
    /// The run began under `--full`.
    pub full: bool,
    /// By setting, a digest of what must not change before the run resumes.
    pub(crate) fingerprint: BTreeMap<String, String>,
    /// The run's commits and state entries have this sequence number or a later one.
    pub first_sequence: u64,
    /// Some of the run's output has been, or may have been, delivered.
    #[serde(rename = "touched")]
    pub(crate) delivery_started: bool,
    /// The end of the input has been checkpointed.
    pub(crate) read_all: bool,
    /// See [`RunKind::Replay`].
    pub(crate) replay: Option<Route>,
    /// See [`RunKind::Sharded`].
    #[serde(rename = "roster")]
    pub(crate) shards: Option<ShardedRun>,
    /// Where the run's spool is, if that is not beside the store.
    pub(crate) spool: Option<String>,
}

impl RunRecord {
    /// A run that starts now. Until a store gives it a `first_sequence`, every state entry counts as an earlier run's.
    pub fn new(full: bool, fingerprint: BTreeMap<String, String>) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            status: RunStatus::Unfinished,
            started: Timestamp::now().as_second(),
            ended: None,
            error: None,
            counts: CountsByStage::default(),
            full,
            fingerprint,
            first_sequence: u64::MAX,
            delivery_started: false,
            read_all: false,
            replay: None,
            shards: None,
            spool: None,
        }
    }

    pub(crate) fn kind(&self) -> RunKind<'_> {
        match (&self.replay, &self.shards) {
            (Some(route), _) => RunKind::Replay(route),
            (None, Some(shards)) => RunKind::Sharded(shards),
            (None, None) => RunKind::Plain,
        }
    }

    pub(crate) fn phase(&self) -> RunPhase {
        match (self.delivery_started, self.read_all) {
            (false, false) => RunPhase::Reading,
            (false, true) => RunPhase::AwaitingDelivery,
            (true, false) => RunPhase::ReadingAndDelivering,
            (true, true) => RunPhase::Delivering,
        }
    }

    pub fn is_replay(&self) -> bool {
        matches!(self.kind(), RunKind::Replay(_))
    }
}

/// The run's id as a number, which is how expressions and the spool take it.
pub fn id_of(run: &RunRecord) -> u128 {
    uuid::Uuid::try_parse(&run.id).unwrap_or_default().as_u128()
}
