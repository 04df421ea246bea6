//! The stages that change records a batch at a time.

use crate::{Batch, Distribution, Egress, OpenContext, Output, Result, StateEntry};

/// The default is a processor with one output, which treats each record alone and sends nothing anywhere.
#[derive(Clone, Default)]
pub struct ProcessorProperties {
    /// The names of the outputs, if there are several.
    pub lanes: Vec<String>,
    /// The stage is so slow that it gets several workers without being told to.
    pub is_costly: bool,
    /// [`Distribution::Anywhere`] holds only if the processor can also [fork](Processor::fork).
    pub distribution: Distribution,
    /// The stage holds back a record that it has seen before. A replay goes round it, unless it has forgotten the
    /// record: see [`Self::NUMBER_ATTRIBUTE`].
    pub drops_repeats: bool,
    /// The stage treats each field by itself, and takes records that have only some of their fields.
    pub is_field_by_field: bool,
    /// The table that the stage reads, named as a destination's `location` would name it.
    pub reads: Option<String>,
    /// Must be set if the stage sends any value out of the process.
    pub egress: Option<Egress>,
}

impl ProcessorProperties {
    /// A stage that drops repeats may number the records that it remembers, in an attribute whose name is this and then
    /// the stage's. No pipeline can name it. If a numbered record is rejected, the engine saves the number among the
    /// stage's state entries, and the stage must forget the record from the next run on. A record that comes to the
    /// stage with its number is being replayed from the error output, and its fields may have changed.
    pub const NUMBER_ATTRIBUTE: &str = "\0number in ";
    /// How the keys of those entries start. Their values are numbers between commas.
    pub const REJECTED_ENTRY: &str = "rejected ";
}

/// In a run the engine calls `open` once, then `process` for each batch in order, and `checkpoint` at each commit.
/// After a crash, a new processor is opened with the last saved state, and is given the batches that came after it.
pub trait Processor: Send {
    /// The planner calls this before anything else. The answer must depend on the settings alone.
    fn properties(&self) -> ProcessorProperties {
        ProcessorProperties::default()
    }

    /// Returns another worker for the same stage, or `None` if the stage must see every record itself.
    /// The engine calls it while planning, to find that out, and again after `open` for each further worker.
    fn fork(&self) -> Option<Box<dyn Processor>>;

    /// Restores whatever `checkpoint` has saved.
    fn open(&mut self, _context: &OpenContext<'_>) -> Result<()> {
        Ok(())
    }

    /// See [`crate::Origin::unmet_prerequisites`].
    fn unmet_prerequisites(&mut self) -> Result<Vec<crate::Prerequisite>> {
        Ok(Vec::new())
    }

    /// Emits, filters or rejects every record; an error ends the run. The result must not depend on how the records
    /// were cut into batches, and whatever is derived from a tagged column must be tagged.
    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()>;

    /// Called once all the input has been processed, and before its last checkpoint. An error ends the run. Of a stage
    /// with several workers, one is called that has had no batch.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns the entries that have changed since the last call, for a stage that remembers records.
    /// A stage with several workers is asked once, before any record.
    fn checkpoint(&mut self) -> Vec<StateEntry> {
        Vec::new()
    }
}
