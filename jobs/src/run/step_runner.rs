//! One step of a job: its attempts, its time-out, and its place in the journal.

use std::time::Instant;

use pipeline_api::{Action, CountsByStage, ErrorKind, Result, RunError, Stop};
use pipeline_data::Value;
use pipeline_engine::{Definition, Ending, RunOptions, RunStatus, State};
use pipeline_platform::crash_point;
use pipeline_report::{PipelineRun, Totals, logging};

use super::{
    JobStart, command,
    next_run::{JustLoaded, holds_input},
    outcome::{StepOutcome, StepStatus},
};
use crate::{
    definition::{BuiltStep, JobClock, JobResults, Step, StepKind, StepResults, Work},
    journal::{Journal, JournalEntry},
};

pub(super) struct StepRunner<'a> {
    pub start: JobStart<'a>,
    /// `None` for the steps that run after a failure.
    pub journal: Option<&'a mut Journal>,
    pub clock: JobClock,
    pub is_full: bool,
    pub loaded: &'a JustLoaded,
}

impl StepRunner<'_> {
    /// The step's outcome, if the run that is being resumed has done the step. Fails if the step has changed since.
    fn earlier_outcome(&self, index: usize, results: &JobResults) -> Result<Option<StepOutcome>> {
        let name = &self.start.job.steps()[index].name;
        let Some(entry) = self.journal.as_ref().and_then(|journal| journal.entry(name)) else {
            return Ok(None);
        };
        let Some(stored) = entry.results() else { return Ok(None) };
        let was_skipped = stored.get("status") == Some(&StepStatus::Skipped.name().into());
        if let BuiltStep::Ready(step) = self.start.job.step(index, self.clock, results)? {
            let fingerprint = match step.work {
                Work::Pipeline(call) => call.load(None)?.fingerprint_digest(),
                _ => step.fingerprint,
            };
            if was_skipped || (fingerprint != entry.fingerprint && !entry.has_moved()) {
                return Err(RunError::new(format!(
                    "the unfinished run of this job has done the step `{name}` with other settings or parameters"
                ))
                .advise("undo the change to let it resume, or pass --restart to run every step again"));
            }
        }
        let status = if was_skipped { StepStatus::Skipped } else { StepStatus::Succeeded };
        Ok(Some(StepOutcome { status, was_done_earlier: true, results: stored, ..StepOutcome::default() }))
    }

    /// Runs the step, unless it is done or its condition does not hold. `outcome` is filled in even if the step fails.
    pub(super) fn run(
        &mut self,
        index: usize,
        results: &JobResults,
        outcome: &mut StepOutcome,
    ) -> Result<()> {
        let name = &self.start.job.steps()[index].name;
        let mut attempt = || {
            if let Some(earlier) = self.earlier_outcome(index, results)? {
                tracing::info!("step `{name}` is done already");
                *outcome = earlier;
                return Ok(outcome.status);
            }
            if self.start.stop.is_requested() {
                return Err(RunError::stopped());
            }
            let (status, fingerprint) = match self.start.job.step(index, self.clock, results)? {
                BuiltStep::Ready(step) => {
                    (StepStatus::Succeeded, self.run_with_retries(index, &step, results, outcome)?)
                }
                BuiltStep::Skipped => (StepStatus::Skipped, String::new()),
            };
            crash_point("stepped");
            outcome.results.insert("status".into(), status.name().into());
            if let Some(journal) = &mut self.journal {
                journal.record(
                    name,
                    JournalEntry::done(fingerprint, self.start.job.folder(), &outcome.results),
                )?;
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
        results: &JobResults,
        outcome: &mut StepOutcome,
    ) -> Result<String> {
        let name = &self.start.job.steps()[index].name;
        loop {
            tracing::info!("step `{name}`");
            outcome.attempts += 1;
            let attempt_stop =
                self.start.stop.until(step.timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
            let mut error = match self.attempt(index, step, results, &attempt_stop, outcome) {
                Ok(fingerprint) => return Ok(fingerprint),
                Err(error) => error,
            };
            if self.start.stop.is_requested() {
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
            if self.start.stop.comes_within(step.retry_pause) {
                return Err(RunError::stopped());
            }
        }
    }

    fn attempt(
        &mut self,
        index: usize,
        step: &Step,
        results: &JobResults,
        stop: &Stop,
        outcome: &mut StepOutcome,
    ) -> Result<String> {
        let outline = &self.start.job.steps()[index];
        match &step.work {
            Work::Pipeline(call) => {
                let definition = call.load(step.timeout)?;
                let mut earlier = self.begin_pipeline(&outline.name, &definition)?;
                if let Some(survey) = self.loaded.get(&index).filter(|_| outcome.attempts == 1)
                    && holds_input(self.start, index, results, &definition, survey.as_ref())
                {
                    tracing::info!("step `{}` has just loaded this input, and is not repeated", outline.name);
                    earlier = Some(CountsByStage::default());
                }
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
                command::run(arguments, variables, self.start.job.environment(), stop)?
            }
        }
        Ok(step.fingerprint.clone())
    }

    /// Notes in the journal that the step has begun. If it had begun before, and the pipeline has succeeded since,
    /// returns that run's counts: the job was killed before it could note the success, or someone ran the pipeline by
    /// hand. Running the pipeline again could load its rows twice.
    fn begin_pipeline(&mut self, step: &str, definition: &Definition) -> Result<Option<CountsByStage>> {
        let Some(journal) = &mut self.journal else { return Ok(None) };
        let state = &self.start.options.state;
        if let Some(begun) =
            journal.entry(step).filter(|entry| entry.fingerprint == definition.fingerprint_digest())
        {
            let counts = success_since(begun, definition, state)?;
            return Ok(counts
                .inspect(|_| tracing::info!("`{}` has succeeded since this step began", definition.name())));
        }
        let runs = pipeline_engine::status(definition, state)?.runs;
        let finished = runs.into_iter().find(|run| run.status != RunStatus::Unfinished);
        let entry = JournalEntry::begun(definition.fingerprint_digest(), finished.map(|run| run.id));
        journal.record(step, entry).map(|()| None)
    }

    fn run_pipeline(&self, definition: &Definition, outcome: &mut StepOutcome) -> Result<()> {
        logging::say(&definition.warnings().to_string());
        // Only the first attempt obeys `--restart`. A later attempt resumes it.
        let is_first = outcome.attempts == 1;
        let options = RunOptions {
            restart: self.start.options.restart && is_first,
            full: self.is_full,
            ..self.start.options.clone()
        };
        let PipelineRun { finished, tally } =
            pipeline_report::run_pipeline(definition, &options, self.start.registry);
        outcome.results = pipeline_results(definition, &tally);
        outcome.documents = Some(finished.documents);
        match finished.ending {
            Ending::Succeeded => Ok(()),
            Ending::Stopped => Err(RunError::stopped()),
            Ending::Failed(error) => Err(error),
        }
    }
}

/// The counts of the run with which the pipeline has succeeded since its step began, if it has.
pub(super) fn success_since(
    begun: &JournalEntry,
    definition: &Definition,
    state: &State,
) -> Result<Option<CountsByStage>> {
    let runs = pipeline_engine::status(definition, state)?.runs;
    let mut since = runs.into_iter().take_while(|run| Some(&run.id) != begun.run_before.as_ref());
    // Only the newest run decides, since finishing an interrupted run may have begun another.
    let newest = since.find(|run| !run.is_replay());
    Ok(newest
        .filter(|run| run.status == RunStatus::Succeeded && definition.has_settings_of(run))
        .map(|run| run.counts))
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
