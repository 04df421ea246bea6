//! `pipeline status`

use clap::Args;
use indicatif::HumanCount;
use jiff::Timestamp;
use pipeline_api::Stop;
use pipeline_engine::RunRecord;
use pipeline_jobs::{Journal, Runnable};
use pipeline_report::{Totals, status::of_past_run, text::table};

use crate::{
    args::{PipelineArgs, StateArgs},
    failure::Failure,
    output::print,
};

const MAX_RUNS: usize = 10;
const MAX_POSITIONS: usize = 20;

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pipeline: PipelineArgs,
    #[command(flatten)]
    state: StateArgs,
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
        let limit = |usual| if self.all { usize::MAX } else { usual };
        let row = |run: &RunRecord| {
            let started = Timestamp::from_second(run.started).unwrap_or_default().to_string();
            vec![
                format!("  {started}"),
                of_past_run(run, &status).to_owned(),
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
            table(&status.runs.iter().take(limit(MAX_RUNS)).map(row).collect::<Vec<_>>(), 2)
        );
        text.extend(latest.error.iter().map(|error| format!("\nThe last run ended with: {error}\n")));
        if status.undelivered_rows > 0 {
            text += &format!(
                "\n{} records are sealed and wait for delivery.\n",
                HumanCount(status.undelivered_rows)
            );
        }
        let hidden = status.positions.len().saturating_sub(limit(MAX_POSITIONS));
        text += if status.positions.is_empty() { "" } else { "\nPositions:\n" };
        text.extend((hidden > 0).then(|| format!("  ({hidden} more with --all)\n")));
        text.extend(status.positions[hidden..].iter().map(|position| format!("  {position}\n")));
        print(text)
    }
}
