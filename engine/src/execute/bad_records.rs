//! Applies a stage's `on_error` to the records that the stage, or its target, has rejected.

use pipeline_api::{Counts, DISCARDED, Environment, Rejection, Result, RunError};

use crate::config::settings::OnError;

pub(crate) struct BadRecordPolicy {
    pub stage: String,
    on_error: OnError,
    environment: Environment,
}

impl BadRecordPolicy {
    pub(crate) fn new(stage: &str, on_error: OnError, environment: Environment) -> Self {
        Self { stage: stage.to_owned(), on_error, environment }
    }

    /// Counts the reject, and appends its line for the error output if the record is to be kept.
    /// Fails if a bad record is to stop the run.
    pub(crate) fn apply(
        &self,
        rejection: &Rejection,
        counts: &mut Counts,
        lines: &mut Vec<u8>,
    ) -> Result<()> {
        match self.on_error {
            OnError::Stop => return Err(self.stop_at(rejection)),
            OnError::Discard => {
                counts.filtered += 1;
                counts.note(DISCARDED, 1);
            }
            OnError::ToError | OnError::ToLane => {
                counts.rejected += 1;
                counts.blame(&rejection.reason.summary(), 1);
                if self.on_error == OnError::ToError {
                    rejection.write_json_line(&self.stage, self.environment, lines);
                }
            }
        }
        Ok(())
    }

    fn stop_at(&self, rejection: &Rejection) -> RunError {
        let remedy = match rejection.reason.fault.code() {
            "duplicate_key" => "choose a `strategy` such as `upsert` or `insert_missing`",
            _ => "correct the record",
        };
        RunError::new(format!("{}: {}", rejection.place(), rejection.reason.summary()))
            .in_stage(&self.stage)
            .advise(format!(
                "{remedy}, or set bad records aside with \"errors\": {{\"path\": \"rejected/\"}}"
            ))
    }
}
