//! One step of a job: its attempts, its time-out, and its place in the journal.

use std::time::Instant;

use pipeline_api::{Action, ErrorKind, Result, RunError, Stop, Tally};
use pipeline_data::Value;
use pipeline_engine::{Definition, Ending, MetricsRegistry, RunOptions, RunStatus};
use pipeline_jobs::{Job, Journal, JournalEntry, Results, Step, StepKind, Work};
use pipeline_platform::crash_point;

use super::{Outcome, Status, StepResults, command};
use crate::{execution, logging, summary::Totals};

pub(super) struct Stepper<'a> {
    pub job: &'a Job,
    pub journal: &'a mut Journal,
    pub options: &'a RunOptions,
    pub registry: &'a MetricsRegistry,
    pub stop: &'a Stop,
}

impl Stepper<'_> {
    /// Whether the run that is being resumed has done the step. It is an error if it did something else.
    pub(super) fn recall(&self, index: usize, results: &Results, outcome: &mut Outcome) -> Result<bool> {
        let name = &self.job.steps()[index].name;
        let Some((entry, own)) = self.journal.entry(name).and_then(|entry| Some((entry, entry.results()?)))
        else {
            return Ok(false);
        };
        let was_skipped = own.get("status") == Some(&Status::Skipped.name().into());
        if let Some(step) = self.job.step(index, self.journal.clock(), results)? {
            let essence = match step.work {
                Work::Pipeline(call) => call.load(None)?.fingerprint_digest(),
                _ => step.essence,
            };
            if was_skipped || essence != entry.essence {
                return Err(RunError::new(format!(
                    "the unfinished run of this job has done the step `{name}` with other settings or parameters"
                ))
                .advise("undo the change to let it resume, or pass --restart to run every step again"));
            }
        }
        let status = if was_skipped { Status::Skipped } else { Status::Succeeded };
        *outcome = Outcome { status, is_earlier: true, results: own, ..Outcome::default() };
        Ok(true)
    }

    pub(super) fn run(
        &mut self,
        index: usize,
        results: &Results,
        is_kept: bool,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let name = &self.job.steps()[index].name;
        let mut attempt = || {
            if self.stop.is_requested() {
                return Err(RunError::stopped());
            }
            let (status, essence) = match self.job.step(index, self.journal.clock(), results)? {
                Some(step) => (Status::Succeeded, self.persist(index, &step, is_kept, outcome)?),
                None => (Status::Skipped, String::new()),
            };
            crash_point("stepped");
            outcome.results.insert("status".into(), status.name().into());
            if is_kept {
                self.journal.record(name, JournalEntry::done(essence, &outcome.results))?;
            }
            Ok(status)
        };
        let result = attempt();
        outcome.status = match &result {
            Ok(status) => *status,
            Err(error) if error.kind == ErrorKind::Stopped => Status::Stopped,
            Err(error) => {
                outcome.results.insert("error".into(), error.to_string().into());
                Status::Failed
            }
        };
        result.map(drop)
    }

    /// Tries until the step succeeds or has no retries left. Returns the essence of what it did.
    fn persist(&mut self, index: usize, step: &Step, is_kept: bool, outcome: &mut Outcome) -> Result<String> {
        let name = &self.job.steps()[index].name;
        loop {
            tracing::info!("step `{name}`");
            outcome.attempts += 1;
            let limited =
                self.stop.until(step.timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
            let error = match (self.attempt(index, step, is_kept, &limited, outcome), step.timeout) {
                (Ok(essence), _) => return Ok(essence),
                _ if self.stop.is_requested() => return Err(RunError::stopped()),
                (_, Some(timeout)) if limited.is_requested() => {
                    RunError::new(format!("it was stopped after its `timeout` of {timeout:?}"))
                }
                (Err(error), _) => error,
            };
            if outcome.attempts > step.retries {
                return Err(error);
            }
            tracing::warn!("step `{name}`: {}; trying again in {:?}", error.message, step.retry_pause);
            if self.stop.comes_within(step.retry_pause) {
                return Err(RunError::stopped());
            }
        }
    }

    fn attempt(
        &mut self,
        index: usize,
        step: &Step,
        is_kept: bool,
        stop: &Stop,
        outcome: &mut Outcome,
    ) -> Result<String> {
        let outline = &self.job.steps()[index];
        match &step.work {
            Work::Pipeline(call) => {
                let definition = call.load(step.timeout)?;
                let earlier = if is_kept { self.begin_pipeline(&outline.name, &definition)? } else { None };
                match earlier {
                    Some(tally) => outcome.results = counts(&definition, &tally),
                    None => self.run_pipeline(&definition, outcome)?,
                }
                return Ok(definition.fingerprint_digest());
            }
            Work::Sql(task) => {
                let result = if outline.kind == StepKind::Query { "value" } else { "rows" };
                outcome.results.insert(result.into(), task.run(stop, step.timeout)?);
            }
            Work::Command { arguments, variables } => {
                command::run(arguments, variables, self.job.environment(), stop)?
            }
        }
        Ok(step.essence.clone())
    }

    /// Returns the counts of a run that has done the step already: one that was killed before the job could note its
    /// success, or one by hand. To run the pipeline again could load its rows twice.
    fn begin_pipeline(&mut self, step: &str, definition: &Definition) -> Result<Option<Tally>> {
        let runs = pipeline_engine::status(definition, &self.options.state)?.runs;
        let Some(begun) =
            self.journal.entry(step).filter(|entry| entry.essence == definition.fingerprint_digest())
        else {
            let finished = runs.into_iter().find(|run| run.status != RunStatus::Unfinished);
            let entry = JournalEntry::begun(definition.fingerprint_digest(), finished.map(|run| run.id));
            return self.journal.record(step, entry).map(|()| None);
        };
        let mut since = runs.into_iter().take_while(|run| Some(&run.id) != begun.run_before.as_ref());
        // Only the newest counts: finishing an interrupted run may have begun another.
        let done = since
            .find(|run| !run.is_replay())
            .filter(|run| run.status == RunStatus::Succeeded && definition.is_that_of(run));
        Ok(done
            .inspect(|_| tracing::info!("`{}` has succeeded since this step began", definition.name()))
            .map(|run| run.counts))
    }

    fn run_pipeline(&self, definition: &Definition, outcome: &mut Outcome) -> Result<()> {
        logging::say(&definition.warnings().to_string());
        // A second attempt resumes the first.
        let is_first = outcome.attempts == 1;
        let options = RunOptions {
            restart: self.options.restart && is_first,
            full: self.journal.is_full(),
            ..self.options.clone()
        };
        let (finished, tally) = execution::run_pipeline(definition, &options, self.registry);
        outcome.results = counts(definition, &tally);
        outcome.documents = Some([finished.report, finished.audit]);
        match finished.ending {
            Ending::Succeeded => Ok(()),
            Ending::Stopped => Err(RunError::stopped()),
            Ending::Failed(error) => Err(error),
        }
    }
}

fn counts(definition: &Definition, tally: &Tally) -> StepResults {
    let Totals { read, delivered, rejected } = Totals::of(definition.stages(), tally);
    let destinations = || definition.stages().iter().filter(|stage| stage.destination.is_some());
    let actions =
        [Action::Insert, Action::Update, Action::Delete, Action::Skip].map(Action::detail).map(|detail| {
            (
                detail,
                destinations().filter_map(|stage| tally.of(&stage.name).details.get(detail).copied()).sum(),
            )
        });
    let all = [("read", read), ("delivered", delivered), ("rejected", rejected)].into_iter().chain(actions);
    all.map(|(name, count)| (name.to_owned(), Value::Long(count as i64))).collect()
}
