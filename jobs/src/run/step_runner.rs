//! One step of a job: its attempts, its time-out, and its place in the journal.

use std::time::Instant;

use pipeline_api::{Action, CountsByStage, ErrorKind, Result, RunError, Stop};
use pipeline_data::Value;
use pipeline_engine::{Definition, Ending, MetricsRegistry, RunOptions, RunStatus};
use pipeline_platform::crash_point;
use pipeline_report::{PipelineRun, Totals, logging};

use super::{
    command,
    outcome::{StepOutcome, StepStatus},
};
use crate::{
    definition::{BuiltStep, Job, JobResults, Step, StepKind, StepResults, Work},
    journal::{Journal, JournalEntry},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Journaling {
    On,
    /// For a step that runs after a failure. It is not recorded, so it runs again when the job is resumed.
    Off,
}

pub(super) struct StepRunner<'a> {
    pub job: &'a Job,
    pub journal: &'a mut Journal,
    pub options: &'a RunOptions,
    pub registry: &'a MetricsRegistry,
    pub stop: &'a Stop,
}

impl StepRunner<'_> {
    /// The step's outcome, if the run that is being resumed has done the step. Fails if the step has changed since.
    pub(super) fn earlier_outcome(&self, index: usize, results: &JobResults) -> Result<Option<StepOutcome>> {
        let name = &self.job.steps()[index].name;
        let Some(entry) = self.journal.entry(name) else { return Ok(None) };
        let Some(stored) = entry.results() else { return Ok(None) };
        let was_skipped = stored.get("status") == Some(&StepStatus::Skipped.name().into());
        if let BuiltStep::Ready(step) = self.job.step(index, self.journal.clock(), results)? {
            let fingerprint = match step.work {
                Work::Pipeline(call) => call.load(None)?.fingerprint_digest(),
                _ => step.fingerprint,
            };
            if was_skipped || fingerprint != entry.fingerprint {
                return Err(RunError::new(format!(
                    "the unfinished run of this job has done the step `{name}` with other settings or parameters"
                ))
                .advise("undo the change to let it resume, or pass --restart to run every step again"));
            }
        }
        let status = if was_skipped { StepStatus::Skipped } else { StepStatus::Succeeded };
        Ok(Some(StepOutcome { status, was_done_earlier: true, results: stored, ..StepOutcome::default() }))
    }

    /// Runs the step, or skips it if its condition does not hold. `outcome` is filled in even if the step fails.
    pub(super) fn run(
        &mut self,
        index: usize,
        results: &JobResults,
        journaling: Journaling,
        outcome: &mut StepOutcome,
    ) -> Result<()> {
        let name = &self.job.steps()[index].name;
        let mut attempt = || {
            if self.stop.is_requested() {
                return Err(RunError::stopped());
            }
            let (status, fingerprint) = match self.job.step(index, self.journal.clock(), results)? {
                BuiltStep::Ready(step) => {
                    (StepStatus::Succeeded, self.run_with_retries(index, &step, journaling, outcome)?)
                }
                BuiltStep::Skipped => (StepStatus::Skipped, String::new()),
            };
            crash_point("stepped");
            outcome.results.insert("status".into(), status.name().into());
            if journaling == Journaling::On {
                self.journal.record(name, JournalEntry::done(fingerprint, &outcome.results))?;
            }
            Ok(status)
        };
        let result = attempt();
        outcome.status = match &result {
            Ok(status) => *status,
            Err(error) if error.kind == ErrorKind::Stopped => StepStatus::Stopped,
            Err(error) => {
                outcome.results.insert("error".into(), error.to_string().into());
                StepStatus::Failed
            }
        };
        result.map(drop)
    }

    /// Tries until the step succeeds or has no retries left. Returns the fingerprint of what the step did.
    fn run_with_retries(
        &mut self,
        index: usize,
        step: &Step,
        journaling: Journaling,
        outcome: &mut StepOutcome,
    ) -> Result<String> {
        let name = &self.job.steps()[index].name;
        loop {
            tracing::info!("step `{name}`");
            outcome.attempts += 1;
            let attempt_stop =
                self.stop.until(step.timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
            let mut error = match self.attempt(index, step, journaling, &attempt_stop, outcome) {
                Ok(fingerprint) => return Ok(fingerprint),
                Err(error) => error,
            };
            if self.stop.is_requested() {
                return Err(RunError::stopped());
            }
            if attempt_stop.is_requested()
                && let Some(timeout) = step.timeout
            {
                error = RunError::new(format!("it was stopped after its `timeout` of {timeout:?}"));
            }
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
        journaling: Journaling,
        stop: &Stop,
        outcome: &mut StepOutcome,
    ) -> Result<String> {
        let outline = &self.job.steps()[index];
        match &step.work {
            Work::Pipeline(call) => {
                let definition = call.load(step.timeout)?;
                let earlier = if journaling == Journaling::On {
                    self.begin_pipeline(&outline.name, &definition)?
                } else {
                    None
                };
                match earlier {
                    Some(tally) => outcome.results = pipeline_results(&definition, &tally),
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
        Ok(step.fingerprint.clone())
    }

    /// Notes in the journal that the step has begun. If it had begun before, and the pipeline has succeeded since,
    /// returns that run's counts: the job was killed before it could note the success, or someone ran the pipeline by
    /// hand. Running the pipeline again could load its rows twice.
    fn begin_pipeline(&mut self, step: &str, definition: &Definition) -> Result<Option<CountsByStage>> {
        let runs = pipeline_engine::status(definition, &self.options.state)?.runs;
        let Some(begun) =
            self.journal.entry(step).filter(|entry| entry.fingerprint == definition.fingerprint_digest())
        else {
            let finished = runs.into_iter().find(|run| run.status != RunStatus::Unfinished);
            let entry = JournalEntry::begun(definition.fingerprint_digest(), finished.map(|run| run.id));
            return self.journal.record(step, entry).map(|()| None);
        };
        let mut since = runs.into_iter().take_while(|run| Some(&run.id) != begun.run_before.as_ref());
        // Only the newest run decides, since finishing an interrupted run may have begun another.
        let done = since
            .find(|run| !run.is_replay())
            .filter(|run| run.status == RunStatus::Succeeded && definition.has_settings_of(run));
        Ok(done
            .inspect(|_| tracing::info!("`{}` has succeeded since this step began", definition.name()))
            .map(|run| run.counts))
    }

    fn run_pipeline(&self, definition: &Definition, outcome: &mut StepOutcome) -> Result<()> {
        logging::say(&definition.warnings().to_string());
        // Only the first attempt obeys `--restart`. A later attempt resumes it.
        let is_first = outcome.attempts == 1;
        let options = RunOptions {
            restart: self.options.restart && is_first,
            full: self.journal.is_full(),
            ..self.options.clone()
        };
        let PipelineRun { finished, tally } =
            pipeline_report::run_pipeline(definition, &options, self.registry);
        outcome.results = pipeline_results(definition, &tally);
        outcome.documents = Some(finished.documents);
        match finished.ending {
            Ending::Succeeded => Ok(()),
            Ending::Stopped => Err(RunError::stopped()),
            Ending::Failed(error) => Err(error),
        }
    }
}

fn pipeline_results(definition: &Definition, tally: &CountsByStage) -> StepResults {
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
