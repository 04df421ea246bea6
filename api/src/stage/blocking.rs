//! The stages that need their whole input, such as a sort, or that read two inputs at their own pace, such as a join.

use crate::{Batch, Distribution, Output, Processor, Result, Workspace};

/// The kinds of destination that a stage's records reach.
#[derive(Clone, Copy, Default)]
pub struct Downstream {
    /// In one of them, a record takes the place of an earlier run's record with the same key.
    pub by_key: bool,
    /// In one of them, a record is added to those of earlier runs.
    pub by_adding: bool,
}

/// A pipeline with such a stage checkpoints only at the end of its input, so the stage saves no state: after a crash
/// it runs again from the start. The planner calls every method but `run`.
pub trait BlockingOperator: Send {
    /// Whether the stage tells its inputs apart, as sides 0 and 1. Otherwise they are all side 0.
    fn has_sides(&self) -> bool {
        false
    }

    /// Whether records of this side come out even if the other side has none.
    fn passes_alone(&self, _side: usize) -> bool {
        true
    }

    /// What goes wrong when these sides bring only what is new, if anything. The pipeline is then refused.
    fn fault_if_incremental(&self, _incremental: &[bool], _downstream: Downstream) -> Option<&'static str> {
        None
    }

    fn distribution(&self) -> Distribution;

    /// Without this capability, the stage is refused unbounded input.
    fn as_stream_join(&self) -> Option<&dyn StreamJoin> {
        None
    }

    /// Called once, on the stage's own thread. Reads every side to its end, and by then must have emitted, filtered or
    /// rejected every record.
    fn run(&self, port: &mut dyn Port) -> Result<()>;
}

/// A blocking operator's way in and out, which the engine provides.
pub trait Port {
    /// The next batch of a side, or `None` once the side has ended. Its records carry their source and position in the
    /// attribute [`Batch::ORIGIN`], which must stay with them.
    fn receive(&mut self, side: usize) -> Result<Option<Batch>>;

    /// Passes records on, and numbers them afresh. A source with no name is named after the stage.
    fn emit(&mut self, batch: Batch) -> Result<()>;

    /// For rejects, counts and warnings.
    fn output(&mut self) -> &mut Output;

    fn workspace(&self) -> &Workspace;
}

/// The capability of an operator with two sides to pass one of them on as it comes. The other side is its *table*.
pub trait StreamJoin {
    /// The planner asks whether the result for each record of this side is known once the table has been read.
    fn can_stream(&self, side: usize) -> bool;

    /// Called in the place of [`BlockingOperator::run`], with all the table's records. Returns the stage for `side`.
    fn with_table(&self, side: usize, table: Batch) -> Result<Box<dyn Processor>>;
}
