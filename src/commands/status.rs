//! `pipeline status`

use clap::Args;
use indicatif::HumanCount;
use jiff::Timestamp;
use pipeline_api::Stop;
use pipeline_engine::PastRun;
use pipeline_jobs::{Journal, Runnable};

use super::{Failure, print};
use crate::{
    arguments::PipelineFile,
    state::StateFlags,
    summary::{Totals, outcome_of, table},
};

const MOST_RUNS: usize = 10;
const MOST_POSITIONS: usize = 20;

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pipeline: PipelineFile,
    #[command(flatten)]
    state: StateFlags,
    /// List every position, and every run that is remembered
    #[arg(long)]
    all: bool,
}

impl Status {
    pub fn execute(self) -> Result<(), Failure> {
        let runnable = self.pipeline.load_any(Stop::default())?;
        let state = self.state.of(&runnable)?;
        let (status, name, environment) = match &runnable {
            Runnable::Pipeline(it) => (pipeline_engine::status(it, &state)?, it.name(), it.environment()),
            Runnable::Job(job) => (Journal::status(job, &state)?, job.name(), job.environment()),
        };
        let title = format!("`{name}` for {environment}");
        let Some(latest) = status.runs.first() else {
            return print(format!("{title} has not run with these targets and this state store.\n"));
        };
        let most = |usual| if self.all { usize::MAX } else { usual };
        let row = |run: &PastRun| {
            let started = Timestamp::from_second(run.started).unwrap_or_default().to_string();
            vec![
                format!("  {started}"),
                outcome_of(run, &status).to_owned(),
                match &runnable {
                    Runnable::Pipeline(definition) => {
                        Totals::of(definition.stages(), &run.counts).to_string()
                    }
                    Runnable::Job(_) => String::new(),
                },
            ]
        };
        let mut text = format!(
            "{title}\n\nRuns:\n{}",
            table(&status.runs.iter().take(most(MOST_RUNS)).map(row).collect::<Vec<_>>(), 2)
        );
        text.extend(latest.error.iter().map(|error| format!("\nThe last run ended with: {error}\n")));
        if status.undelivered_rows > 0 {
            text += &format!(
                "\n{} records are sealed and wait for delivery.\n",
                HumanCount(status.undelivered_rows)
            );
        }
        let hidden = status.positions.len().saturating_sub(most(MOST_POSITIONS));
        text += if status.positions.is_empty() { "" } else { "\nPositions:\n" };
        text.extend((hidden > 0).then(|| format!("  ({hidden} more with --all)\n")));
        text.extend(status.positions[hidden..].iter().map(|position| format!("  {position}\n")));
        print(text)
    }
}
