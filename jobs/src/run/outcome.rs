//! What became of one step in one run of its job.

use std::time::Duration;

use pipeline_report::RunDocuments;

use crate::definition::StepResults;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum StepStatus {
    Succeeded,
    Failed,
    Stopped,
    Skipped,
    #[default]
    NotRun,
}

impl StepStatus {
    /// The journal stores this word, and reports, metrics and later steps read it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Skipped => "skipped",
            Self::NotRun => "not run",
        }
    }
}

#[derive(Default)]
pub(super) struct StepOutcome {
    pub status: StepStatus,
    /// The step was done by the run that this run resumes.
    pub was_done_earlier: bool,
    pub attempts: u32,
    pub time: Duration,
    pub results: StepResults,
    /// Set if the step ran a pipeline.
    pub documents: Option<RunDocuments>,
}
