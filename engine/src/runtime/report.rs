//! How a process's work on a run ended.

use pipeline_api::{ErrorKind, Result, RunError};

use crate::state::{records::run::RunStatus, store::Store};

#[derive(Debug)]
pub enum Ending {
    /// Everything read was delivered, filtered or kept as an error record.
    Succeeded,
    /// A signal came before the input ended.
    Stopped,
    Failed(RunError),
}

impl Ending {
    pub fn of(error: RunError) -> Self {
        if error.kind == ErrorKind::Stopped { Self::Stopped } else { Self::Failed(error) }
    }
}

pub struct Report {
    pub ending: Ending,
    /// `None` if no run could begin.
    pub run_id: Option<String>,
    /// The next run will go on from where this one ended.
    pub resumable: bool,
}

impl Report {
    pub(crate) fn not_begun(error: RunError) -> Self {
        Self { ending: Ending::of(error), run_id: None, resumable: false }
    }

    /// Reports on the store's latest run, for which the work gave this result.
    pub(crate) fn of_latest_run(store: &Store, result: Result<()>) -> Self {
        let run = store.current_run().ok();
        let status = run.as_ref().map(|run| run.status);
        let ending = match result {
            Ok(()) if status == Some(RunStatus::Succeeded) => Ending::Succeeded,
            Ok(()) => Ending::Stopped,
            Err(error) => Ending::of(error),
        };
        Self { ending, run_id: run.map(|run| run.id), resumable: status == Some(RunStatus::Unfinished) }
    }
}
