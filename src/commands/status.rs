//! `pipeline status`

use clap::Args;
use indicatif::HumanCount;
use jiff::Timestamp;
use pipeline_engine::RunRecord;
use pipeline_jobs::{Journal, Runnable};
use pipeline_report::{Totals, status::of_past_run, text::table};

use super::copy::{Purpose, SubjectArgs};
use crate::{failure::Failure, output::print};

const MAX_RUNS: usize = 10;
const MAX_POSITIONS: usize = 20;

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    subject: SubjectArgs,
    /// List every position, and every run that is remembered
    #[arg(long)]
    all: bool,
}

impl Status {
    pub fn execute(self) -> Result<(), Failure> {
        let (runnable, state) = self.subject.load(Purpose::Status)?;
        let state = state.of(&runnable)?;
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
        // A table that needs a look is listed whatever the limit.
        let earliest = status.positions.len().saturating_sub(limit(MAX_POSITIONS));
        let is_shown = |(index, line): &(usize, &String)| {
            *index >= earliest
                || [": held: ", ": waiting ", ": dropped ", ": in the middle "]
                    .iter()
                    .any(|state| line.contains(state))
        };
        let shown: Vec<_> = status.positions.iter().enumerate().filter(is_shown).collect();
        let hidden = status.positions.len() - shown.len();
        text += if shown.is_empty() { "" } else { "\nPositions:\n" };
        text.extend((hidden > 0).then(|| format!("  ({hidden} more with --all)\n")));
        text.extend(shown.iter().map(|(_, position)| format!("  {position}\n")));
        if let Some(until) = status
            .complete_until
            .filter(|until| *until > 0 && !status.positions.is_empty())
            .and_then(|until| Timestamp::from_millisecond(until).ok())
        {
            let lag = Timestamp::now().duration_since(until).as_secs().max(0);
            text += &format!("\nLag: {lag} s. All that the source had at {until:.0} has been read.\n");
        }
        print(text)
    }
}
