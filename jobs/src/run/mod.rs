//! Runs a job's steps in turn. A start finishes the run that failed, if there is one, and then does the next if that
//! is due.

mod command;
mod next_run;
mod outcome;
mod step_runner;
mod summary;

use std::time::Instant;

use pipeline_api::{ErrorKind, Result, RunError, Stop};
use pipeline_engine::{Ending, MetricsRegistry, RunOptions};
use pipeline_report::FinishedRun;

use self::{
    next_run::{JustLoaded, Resumption},
    outcome::StepOutcome,
    step_runner::StepRunner,
};
use crate::{
    definition::{Job, JobClock, JobFailure, JobResults, RunOn},
    journal::Journal,
};

/// One start of a job: by hand, by a scheduler, or by `--schedule`.
#[derive(Clone, Copy)]
pub struct JobStart<'a> {
    pub job: &'a Job,
    pub options: &'a RunOptions,
    pub registry: &'a MetricsRegistry,
    pub stop: &'a Stop,
    /// The start comes from `--schedule`, so it is no retry.
    pub is_scheduled: bool,
}

/// One pass through the steps.
struct Pass {
    run_id: Option<String>,
    outcomes: Vec<StepOutcome>,
    began: Instant,
    result: Result<()>,
}

impl JobStart<'_> {
    /// The caller must have called [`Job::get_ready`].
    pub fn run(self) -> FinishedRun {
        let job = self.job;
        tracing::info!("running the job `{}` for {}", job.name(), job.environment());
        let mut journal = match self.open_journal() {
            Ok(journal) => journal,
            // The job is in another process's hands, and has not failed.
            Err(error) if error.kind == ErrorKind::Permanent && self.is_running_elsewhere() => {
                return self.sum_up(Pass::empty(Err(error)));
            }
            Err(error) => return self.sum_up(self.after_failure(error.into(), true)),
        };
        let resumption = Resumption::survey(self, &journal);
        let first = self.journaled_pass(&mut journal, &JustLoaded::new());
        let Some(resumption) = resumption.filter(|_| first.result.is_ok()) else { return self.sum_up(first) };
        let next = resumption.next_run(self, &first.outcomes).transpose();
        let Some(next) = next else { return self.sum_up(first) };
        let finished = self.sum_up(first);
        let full = self.options.full && !journal.is_full();
        let second = match next.and_then(|loaded| journal.start_next_run(full).map(|()| loaded)) {
            Ok(loaded) => self.journaled_pass(&mut journal, &loaded),
            Err(error) => self.after_failure(error.into(), false),
        };
        summary::after_finishing(finished, self.sum_up(second))
    }

    /// For a job that cannot start: runs only the steps that follow a failure.
    pub fn refuse(self, failure: JobFailure) -> FinishedRun {
        // A step that tidies up could do harm in another directory, or beside a run that is under way.
        let may_tidy = self.job.enter_directory().is_ok() && !self.is_running_elsewhere();
        self.sum_up(self.after_failure(failure, may_tidy))
    }

    fn open_journal(self) -> Result<Journal> {
        let journal = Journal::open(self.job, self.options)?;
        self.registry.set_job_success(journal.last_success()?.unwrap_or(0));
        Ok(journal)
    }

    fn is_running_elsewhere(self) -> bool {
        Journal::status(self.job, &self.options.state).is_ok_and(|status| status.running)
    }

    /// Runs the steps that the journal's run has yet to do, and records how that ends.
    fn journaled_pass(self, journal: &mut Journal, loaded: &JustLoaded) -> Pass {
        let mut pass = Pass { run_id: Some(journal.run_id().to_owned()), ..Pass::empty(Ok(())) };
        let (clock, is_full) = (journal.clock(), journal.is_full());
        let runner = StepRunner { start: self, journal: Some(journal), clock, is_full, loaded };
        pass.result = run_steps(runner, JobResults::default(), true, &mut pass.outcomes);
        if let Err(error) = journal.close(pass.result.as_ref().err())
            && pass.result.is_ok()
        {
            pass.result = self.after_failure(error.into(), false).result;
        } else if pass.result.is_ok() {
            self.registry.set_job_success(jiff::Timestamp::now().as_second());
        } else {
            next_run::note_inputs(self, journal, &pass.outcomes);
        }
        pass
    }

    /// Runs the `failure` steps for a failure outside any step, and the `always` steps too if it `may_tidy`.
    fn after_failure(self, failure: JobFailure, may_tidy: bool) -> Pass {
        let mut pass = Pass::empty(Err(failure.error.clone()));
        // In an undeclared environment every parameter would have the default that suits DEV.
        if failure.error.kind != ErrorKind::Stopped && self.job.has_declared_environment() {
            let (clock, loaded) = (JobClock::now(), &JustLoaded::new());
            let runner = StepRunner { start: self, journal: None, clock, is_full: false, loaded };
            let results = JobResults { failure: Some(failure), ..JobResults::default() };
            _ = run_steps(runner, results, may_tidy, &mut pass.outcomes);
        }
        pass
    }

    fn sum_up(self, pass: Pass) -> FinishedRun {
        let Pass { run_id, mut outcomes, began, result } = pass;
        outcomes.resize_with(self.job.steps().len(), StepOutcome::default);
        let ending = result.map_or_else(Ending::of, |()| Ending::Succeeded);
        summary::finish(self.job, run_id, &outcomes, ending, began.elapsed())
    }
}

impl Pass {
    fn empty(result: Result<()>) -> Self {
        Self { run_id: None, outcomes: Vec::new(), began: Instant::now(), result }
    }
}

/// Appends an outcome for each step that is reached, and returns the first failure of a step.
fn run_steps(
    mut runner: StepRunner<'_>,
    mut results: JobResults,
    may_tidy: bool,
    outcomes: &mut Vec<StepOutcome>,
) -> Result<()> {
    let JobStart { job, registry, .. } = runner.start;
    let mut ending = Ok(());
    for (index, outline) in job.steps().iter().enumerate() {
        let mut outcome = StepOutcome::default();
        let is_due = match outline.run_on {
            RunOn::Success => results.failure.is_none(),
            RunOn::Failure => results.failure.is_some(),
            RunOn::Always => may_tidy,
        };
        if is_due {
            let start = Instant::now();
            let result = runner.run(index, &results, &mut outcome);
            if !outcome.was_done_earlier {
                outcome.time = start.elapsed();
                registry.count_step(&outline.name, outcome.status.name(), outcome.time);
            }
            match result {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::Stopped => {
                    outcomes.push(outcome);
                    return ending.and(Err(in_step(error, &outline.name)));
                }
                Err(error) if results.failure.is_some() => {
                    tracing::warn!("{}", in_step(error, &outline.name))
                }
                Err(error) => {
                    ending = Err(in_step(error.clone(), &outline.name));
                    results.failure = Some(JobFailure { step: Some(outline.name.clone()), error });
                    // What runs after a failure is not recorded, so it runs again when the job is resumed.
                    runner.journal = None;
                }
            }
        }
        outcome.results.insert("status".into(), outcome.status.name().into());
        results.steps.insert(outline.name.clone(), outcome.results.clone());
        outcomes.push(outcome);
    }
    ending
}

fn in_step(error: RunError, step: &str) -> RunError {
    let stage = error.stage.as_ref().map(|stage| format!(", stage `{stage}`")).unwrap_or_default();
    RunError { stage: None, message: format!("step `{step}`{stage}: {}", error.message), ..error }
}
