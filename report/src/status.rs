//! The words for how a run ended. Reports, metrics and the console's page depend on their spelling.

use pipeline_engine::{Ending, RunRecord, RunStatus, Status};

pub fn name(ending: &Ending) -> &'static str {
    match ending {
        Ending::Succeeded => "succeeded",
        Ending::Stopped => "stopped",
        Ending::Failed(_) => "failed",
    }
}

/// The message of a run that failed.
pub fn error(ending: &Ending) -> Option<String> {
    match ending {
        Ending::Failed(error) => Some(error.to_string()),
        Ending::Succeeded | Ending::Stopped => None,
    }
}

/// The start of a sentence that goes on with the run's duration.
pub fn phrase(ending: &Ending) -> &'static str {
    match ending {
        Ending::Succeeded => "Succeeded in",
        Ending::Stopped => "Stopped after",
        Ending::Failed(_) => "Failed after",
    }
}

/// The status of a run in the state store, which `status` was read from.
pub fn of_past_run(run: &RunRecord, status: &Status) -> &'static str {
    match run.status {
        RunStatus::Unfinished if status.running => "running",
        RunStatus::Unfinished => "interrupted",
        RunStatus::Succeeded if run.is_replay() => "replayed",
        RunStatus::Succeeded => "succeeded",
        RunStatus::Failed => "failed",
        RunStatus::GivenUp => "given up",
    }
}
