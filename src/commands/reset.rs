//! `pipeline reset`

use clap::Args;
use pipeline_jobs::{Journal, Runnable};
use pipeline_report::logging;

use super::copy::{Purpose, SubjectArgs};
use crate::failure::Failure;

#[derive(Args)]
pub struct Reset {
    #[command(flatten)]
    subject: SubjectArgs,
}

impl Reset {
    pub fn execute(self) -> Result<(), Failure> {
        let (runnable, state) = self.subject.load(Purpose::Reset)?;
        let state = state.of(&runnable)?;
        let definition = match runnable {
            Runnable::Pipeline(definition) => definition,
            Runnable::Job(job) => {
                Journal::reset(&job, &state)?;
                logging::say(
                    "The job's next run starts at its first step. Its pipelines keep their own progress.\n",
                );
                return Ok(());
            }
        };
        pipeline_engine::reset(&definition, &state)?;
        let (name, environment) = (definition.name(), definition.environment());
        logging::say(&format!(
            "Forgot the progress of `{name}` for {environment}. The next run reads everything. Loaded rows stay, so a target that only adds records must be emptied first.\n"
        ));
        Ok(())
    }
}
