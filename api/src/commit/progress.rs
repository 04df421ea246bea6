//! The copy of a pipeline's progress that a target keeps beside its records, so that a run needs no state store to go on.
//!
//! A copy is a log of numbered records, whose texts only the engine understands.

use crate::{Result, RunError};

/// Where one destination's copies are.
#[derive(Clone)]
pub struct ProgressPlace {
    pub stage: String,
    /// The destination's location with the clock stopped. A date in a path or a name must not move the copies.
    pub resting_location: String,
    /// The destination's location at a time that differs from now in every part.
    pub other_location: String,
}

#[derive(Clone)]
pub struct ProgressRecord {
    /// Hex digits that name the log. Each pipeline and input that load a place have a log of their own there.
    pub feed: String,
    /// One more than the number of the log's latest record. The first is 1.
    pub number: u64,
    /// One short line, which every run reads.
    pub head: String,
    /// May be long. Only a run that lacks the progress reads it.
    pub body: String,
    /// The record makes all those before it needless, so the keeper removes them.
    pub is_whole: bool,
}

/// A log's latest record, without its body.
pub struct LatestRecord {
    pub feed: String,
    pub number: u64,
    pub head: String,
    /// How many rows the target refused in the delivery that saved the record.
    pub refused: u64,
}

/// What is left of the records that a destination was given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    Present,
    /// None is left, and the target is of a kind from which readers take records away.
    Collected,
    /// None is left, so the copy of the progress is untrue.
    Lost,
}

#[derive(Clone, Copy)]
pub struct KeeperProperties {
    /// An incremental run that reads everything again would add to a history, although it would add no record twice.
    pub adds_history: bool,
    /// The destination judges a run with `--overwrite` itself.
    pub judges_overwrite: bool,
    /// The destination itself refuses a run for another environment than the last.
    pub judges_environment: bool,
    /// The copy is in nobody's way, so it stays when a pipeline that reads everything each time has finished.
    pub outlasts_runs: bool,
}

/// Whether to wait for a server that is down.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    OneAttempt,
    Retry,
}

/// The capability of a [`crate::Target`] that keeps progress. The engine may call it before `claim`, and between
/// deliveries. A record that comes with a [`crate::PendingChunk`] is saved by `deliver`, exactly if the chunk is.
pub trait ProgressKeeper {
    /// `None` if nothing is kept for this destination. The answer must depend on the settings alone.
    fn properties(&self, stage: &str) -> Option<KeeperProperties>;

    /// The latest record of every log at the place. It changes nothing.
    fn latest(&mut self, place: &ProgressPlace, patience: Patience) -> Result<Vec<LatestRecord>>;

    /// The bodies of a log's records, from its last whole record up to the one with this number.
    fn bodies(&mut self, place: &ProgressPlace, feed: &str, last: u64) -> Result<Vec<String>>;

    /// Saves a record by itself, durably. Fails with [`progress_conflict`] unless it follows the log's latest.
    fn append(&mut self, place: &ProgressPlace, record: &ProgressRecord) -> Result<()>;

    /// Removes a log. A missing log is no error.
    fn remove(&mut self, place: &ProgressPlace, feed: &str) -> Result<()>;

    /// `state_id` is that of the run which saved the copy.
    fn contents(&mut self, place: &ProgressPlace, state_id: &str) -> Result<Contents>;
}

/// The error for a record that does not follow its log's latest.
pub fn progress_conflict() -> RunError {
    RunError::new(
        "another run of this pipeline, with a state store of its own, has written here since this one began",
    )
    .advise("nothing was written twice; run again when the other has ended, to go on from where it got to")
}
