//! Runs a job: its steps in turn, from the one at which the last run ended.

mod command;
mod report;
mod step;

use std::time::{Duration, Instant};

use pipeline_api::{ErrorKind, Result, RunError, Stop};
use pipeline_data::Value;
use pipeline_engine::{Ending, MetricsRegistry, RunOptions};
use pipeline_jobs::{Job, Journal, Results, RunOn};
use serde_json::Value as Json;

use self::step::Stepper;
use crate::{commands::Failure, execution::Finished, logging};

type StepResults = std::collections::BTreeMap<String, Value<'static>>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Status {
    Succeeded,
    Failed,
    Stopped,
    Skipped,
    #[default]
    NotRun,
}

impl Status {
    fn name(self) -> &'static str {
        ["succeeded", "failed", "stopped", "skipped", "not run"][self as usize]
    }
}

/// What became of one step.
#[derive(Default)]
struct Outcome {
    status: Status,
    /// In the run that this one resumes.
    is_earlier: bool,
    attempts: u32,
    time: Duration,
    results: StepResults,
    /// A pipeline's report and audit.
    documents: Option<[Json; 2]>,
}

/// Enters the job's directory, and checks every pipeline that can be checked before the first step runs.
pub fn enter(job: &Job) -> Result<Vec<Option<pipeline_engine::Definition>>, Failure> {
    if let Some(directory) = job.directory() {
        let entered = std::fs::create_dir_all(directory).and_then(|()| std::env::set_current_dir(directory));
        entered.map_err(RunError::io("enter", directory))?;
    }
    let (mut pipelines, mut faults) = (Vec::new(), Vec::new());
    for index in 0..job.steps().len() {
        match job.foresee(index) {
            Ok(pipeline) => pipelines.push(pipeline),
            Err(found) => faults.push(found),
        }
    }
    let last = faults.pop();
    faults.iter().for_each(|found| logging::say(&found.to_string()));
    last.map_or(Ok(pipelines), |found| Err(Failure::Diagnostics(found)))
}

pub fn run(job: &Job, options: &RunOptions, registry: &MetricsRegistry, stop: &Stop) -> Finished {
    let (start, mut outcomes, mut run_id) = (Instant::now(), Vec::new(), None);
    tracing::info!("running the job `{}` for {}", job.name(), job.environment());
    let mut attempt = || {
        let mut journal = Journal::open(job, options)?;
        run_id = Some(journal.run_id().to_owned());
        registry.set_job_success(journal.last_success()?.unwrap_or(0));
        let result =
            run_steps(&mut Stepper { job, journal: &mut journal, options, registry, stop }, &mut outcomes);
        let closed = journal.close(result.as_ref().err());
        result.and(closed).map(|()| registry.set_job_success(jiff::Timestamp::now().as_second()))
    };
    let ending = attempt().map_or_else(Ending::of, |()| Ending::Succeeded);
    outcomes.resize_with(job.steps().len(), Outcome::default);
    report::finish(job, run_id, &outcomes, ending, start.elapsed())
}

fn run_steps(stepper: &mut Stepper<'_>, outcomes: &mut Vec<Outcome>) -> Result<()> {
    let (mut results, mut failure) = (Results::new(), None);
    for (index, outline) in stepper.job.steps().iter().enumerate() {
        let (mut outcome, start) = (Outcome::default(), Instant::now());
        let is_due = match outline.run_on {
            RunOn::Success => failure.is_none(),
            RunOn::Failure => failure.is_some(),
            RunOn::Always => true,
        };
        if is_due {
            if failure.is_none() && stepper.recall(index, &results, &mut outcome)? {
                tracing::info!("step `{}` is done already", outline.name);
            } else {
                // What runs after a failure is not remembered, so it runs again when the job is resumed.
                let result = stepper.run(index, &results, failure.is_none(), &mut outcome);
                outcome.time = start.elapsed();
                stepper.registry.count_step(&outline.name, outcome.status.name(), outcome.time);
                match (result.map_err(|error| in_step(error, &outline.name)), &failure) {
                    (Ok(()), _) => {}
                    (Err(error), _) if error.kind == ErrorKind::Stopped => {
                        outcomes.push(outcome);
                        return Err(failure.unwrap_or(error));
                    }
                    (Err(error), None) => failure = Some(error),
                    (Err(error), Some(_)) => tracing::warn!("{error}"),
                }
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
