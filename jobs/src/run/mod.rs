//! Runs a job's steps in turn, starting at the step at which the last run ended.

mod command;
mod outcome;
mod step_runner;
mod summary;

use std::time::Instant;

use pipeline_api::{ErrorKind, Result, RunError, Stop};
use pipeline_engine::{Ending, MetricsRegistry, RunOptions};
use pipeline_report::FinishedRun;

use self::{
    outcome::StepOutcome,
    step_runner::{Journaling, StepRunner},
};
use crate::{
    definition::{Job, JobResults, RunOn},
    journal::Journal,
};

/// The caller must have called [`Job::enter_directory`].
pub fn run_job(job: &Job, options: &RunOptions, registry: &MetricsRegistry, stop: &Stop) -> FinishedRun {
    let start = Instant::now();
    let mut outcomes = Vec::new();
    let mut run_id = None;
    tracing::info!("running the job `{}` for {}", job.name(), job.environment());
    let mut run = || {
        let mut journal = Journal::open(job, options)?;
        run_id = Some(journal.run_id().to_owned());
        registry.set_job_success(journal.last_success()?.unwrap_or(0));
        let result =
            run_steps(&mut StepRunner { job, journal: &mut journal, options, registry, stop }, &mut outcomes);
        let closed = journal.close(result.as_ref().err());
        result.and(closed).map(|()| registry.set_job_success(jiff::Timestamp::now().as_second()))
    };
    let ending = run().map_or_else(Ending::of, |()| Ending::Succeeded);
    outcomes.resize_with(job.steps().len(), StepOutcome::default);
    summary::finish(job, run_id, &outcomes, ending, start.elapsed())
}

/// Appends an outcome for each step that is reached, and returns the first failure.
fn run_steps(runner: &mut StepRunner<'_>, outcomes: &mut Vec<StepOutcome>) -> Result<()> {
    let mut results = JobResults::new();
    let mut failure = None;
    for (index, outline) in runner.job.steps().iter().enumerate() {
        let start = Instant::now();
        let mut outcome = StepOutcome::default();
        let is_due = match outline.run_on {
            RunOn::Success => failure.is_none(),
            RunOn::Failure => failure.is_some(),
            RunOn::Always => true,
        };
        let journaling = if failure.is_none() { Journaling::On } else { Journaling::Off };
        if is_due
            && failure.is_none()
            && let Some(earlier) = runner.earlier_outcome(index, &results)?
        {
            tracing::info!("step `{}` is done already", outline.name);
            outcome = earlier;
        } else if is_due {
            let result = runner.run(index, &results, journaling, &mut outcome);
            outcome.time = start.elapsed();
            runner.registry.count_step(&outline.name, outcome.status.name(), outcome.time);
            match result.map_err(|error| in_step(error, &outline.name)) {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::Stopped => {
                    outcomes.push(outcome);
                    return Err(failure.unwrap_or(error));
                }
                Err(error) if failure.is_some() => tracing::warn!("{error}"),
                Err(error) => failure = Some(error),
            }
        }
        outcome.results.insert("status".into(), outcome.status.name().into());
        results.insert(outline.name.clone(), outcome.results.clone());
        outcomes.push(outcome);
    }
    failure.map_or(Ok(()), Err)
}

fn in_step(error: RunError, step: &str) -> RunError {
    let stage = error.stage.as_ref().map(|stage| format!(", stage `{stage}`")).unwrap_or_default();
    RunError { stage: None, message: format!("step `{step}`{stage}: {}", error.message), ..error }
}
