//! A commit as the state store holds it, from its checkpoint until it has been delivered.

use std::path::PathBuf;

use pipeline_api::{Chunk, CountsByStage, Source};
use serde::{Deserialize, Serialize};

use crate::state::records::reject::SettledRejects;

/// Everything that a checkpoint fixes, apart from the state entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub sequence: u64,
    /// The commit ends the run's input.
    pub last: bool,
    pub chunks: Vec<Chunk>,
    /// Error records as JSON Lines, in one file for each stage that had any.
    pub rejects: Vec<PathBuf>,
    pub counts: CountsByStage,
    /// The lane readers have run, and their output is part of the commit.
    #[serde(rename = "followed")]
    pub has_lane_output: bool,
    #[serde(rename = "readings")]
    pub sources: Vec<SourceRead>,
    /// The listed rejects that this commit replays. Its release takes them off the list.
    pub settled: Vec<SettledRejects>,
}

/// A source from which an origin read records in one commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SourceRead {
    pub origin: String,
    pub source: Source,
    /// Where the commit's part of the source starts, if that is known.
    #[serde(default)]
    pub first_position: Option<u64>,
}
