//! What passes between the threads of a run.

use pipeline_api::{Batch, Result, RunError};

/// A barrier follows the batches through every stage, and a checkpoint is saved once all stages have passed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Barrier {
    /// More input follows.
    Checkpoint,
    /// A signal ends the attempt here, and the run can be resumed.
    Pause,
    /// The input was read to its end.
    End,
}

impl Barrier {
    /// Whether the threads end after this barrier.
    pub(super) fn is_final(self) -> bool {
        self != Self::Checkpoint
    }
}

/// Says whether a batch ends its turn, which is all that comes of one batch at the start of the stream.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cut {
    Last,
    /// The stage with this index has cut its output into pieces, and another follows.
    By(usize),
}

/// A closed channel is never the end of input: it means that the run is being aborted.
#[derive(Clone)]
pub(super) enum Message {
    Batch(Batch, Cut),
    Barrier(Barrier),
}

/// Why a thread ends early.
pub(super) enum Halt {
    Failed(RunError),
    /// Another thread has ended, and that thread reports the cause.
    Aborted,
}

impl From<RunError> for Halt {
    fn from(error: RunError) -> Self {
        Self::Failed(error)
    }
}

pub(super) type ThreadResult<T = ()> = Result<T, Halt>;
