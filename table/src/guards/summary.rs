//! What a destination learns of its records as it spools them. It is checkpointed as a note of the chunk, so that the
//! delivery can judge the chunk before it changes a row.

use pipeline_api::{Chunk, Result, RunError};
use serde::{Deserialize, Serialize};

use super::{
    provenance::Provenance,
    replica::ReplicaSteps,
    slice::{Reading, SliceInput},
};
use crate::{scope::FilesRead, strategy::Strategy};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChunkSummary {
    pub provenance: Provenance,
    /// One of the records is a truncate.
    pub truncates: bool,
    /// All the input is tables that were read whole, and have no rows.
    pub is_empty_table: bool,
    /// The files that the records came from, for the strategies that need to know.
    #[serde(skip_serializing_if = "FilesRead::is_empty")]
    pub files: FilesRead,
    /// Set under a `scope`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reading: Option<Reading>,
    #[serde(skip_serializing_if = "ReplicaSteps::is_empty")]
    pub steps: ReplicaSteps,
}

impl ChunkSummary {
    /// Reads a chunk's summary. A chunk that was held back in pieces has a note for each piece whose summary differed.
    pub fn of(chunk: &Chunk) -> Result<Self> {
        let mut whole = Self { is_empty_table: !chunk.notes.is_empty(), ..Self::default() };
        for note in &chunk.notes {
            let part: Self = serde_json::from_str(note).map_err(RunError::internal)?;
            whole.provenance.add(part.provenance);
            whole.steps.add(part.steps);
            whole.truncates |= part.truncates;
            whole.is_empty_table &= part.is_empty_table;
            whole.reading = whole.reading.or(part.reading);
            part.files.into_iter().for_each(|(name, input)| input.note(name, &mut whole.files));
        }
        Ok(whole)
    }

    /// `None` unless the strategy has a scope.
    pub fn slice_input<'a>(&'a self, strategy: &'a Strategy) -> Option<SliceInput<'a>> {
        Some(SliceInput { scope: strategy.scope()?, reading: self.reading?, files: &self.files })
    }

    pub fn note(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
