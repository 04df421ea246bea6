//! Tells a retry, which only finishes the run that failed, from the job's next start, which then does a run of its own.
//!
//! A failed run surveys the input of the pipelines that it has done, and the start that resumes it surveys that again.
//! A difference shows the next start. Nothing shows what a command or an SQL step would find, so time decides too.

use std::collections::BTreeMap;

use pipeline_api::{Discrepancy, Result, RunError};
use pipeline_engine::{Definition, InputSurvey, survey_input};

use super::{
    JobStart,
    outcome::{StepOutcome, StepStatus},
    step_runner::success_since,
};
use crate::{
    definition::{BuiltStep, JobClock, JobResults, StepKind, Work},
    journal::Journal,
};

/// By step, the pipelines that add their records and have just run to finish the run before, each with its input then.
pub(super) type JustLoaded = BTreeMap<usize, Option<InputSurvey>>;

/// What is known of an unfinished run before it is resumed.
pub(super) struct Resumption {
    clock: JobClock,
    /// The pipelines that the run has done.
    done: Vec<usize>,
    /// Those of them that have new input.
    renewed: Vec<usize>,
    /// The run's first pipeline, if that is not done and other files have taken the place of its input.
    replaced: Option<usize>,
}

/// Whether the pipeline may run again on the same input without adding a record twice.
fn may_repeat(definition: &Definition) -> bool {
    let mut destinations = definition.stages().iter().filter_map(|stage| stage.destination.as_ref());
    destinations.all(|destination| destination.is_idempotent())
        || definition.obstacle_to_following().is_none()
}

impl JobStart<'_> {
    /// `None` for a step that is no pipeline, that is skipped, or that has a fault.
    fn pipeline_of(self, index: usize, clock: JobClock, results: &JobResults) -> Option<Definition> {
        let BuiltStep::Ready(step) = self.job.step(index, clock, results).ok()? else { return None };
        let Work::Pipeline(call) = &step.work else { return None };
        call.load(step.timeout).ok()
    }

    /// `None` if the input cannot be read: its file may not have come yet, or its server may be down.
    fn survey(self, definition: &Definition) -> Option<InputSurvey> {
        let survey = survey_input(definition, &self.options.state);
        survey.inspect_err(|error| tracing::debug!("cannot survey `{}`: {error}", definition.name())).ok()
    }

    fn results_of(self, outcomes: &[StepOutcome]) -> JobResults {
        let steps = self.job.steps().iter().zip(outcomes);
        JobResults {
            steps: steps.map(|(step, it)| (step.name.clone(), it.results.clone())).collect(),
            failure: None,
        }
    }

    fn first_pipeline(self) -> Option<usize> {
        self.job.steps().iter().position(|step| step.kind == StepKind::Pipeline)
    }

    /// Whether the pipeline step, which is not recorded as done, has succeeded since it began.
    fn has_succeeded(self, index: usize, journal: &Journal, results: &JobResults) -> bool {
        let begun = journal.entry(&self.job.steps()[index].name);
        let success = |begun| {
            let definition = self.pipeline_of(index, journal.clock(), results)?;
            success_since(begun, &definition, &self.options.state).ok()?
        };
        begun.and_then(success).is_some()
    }
}

/// After a failure, stores the surveys that the next start will compare with. Without them it goes by what the origins
/// themselves know, so a failure to store one is only logged.
pub(super) fn note_inputs(start: JobStart<'_>, journal: &Journal, outcomes: &[StepOutcome]) {
    let results = start.results_of(outcomes);
    for (index, (step, outcome)) in start.job.steps().iter().zip(outcomes).enumerate() {
        let is_done = journal.is_done(&step.name);
        let is_wanted = if is_done {
            outcome.documents.is_some()
        } else {
            index > 0 && start.first_pipeline() == Some(index) && journal.survey(&step.name).is_none()
        };
        if is_wanted
            && !start.stop.is_requested()
            && let Some(definition) = start.pipeline_of(index, journal.clock(), &results)
            // Input that a done step has read, and that cannot be read just now, must not seem new when it is back.
            && let Some(survey) = start.survey(&definition).or_else(|| (!is_done).then(InputSurvey::default))
            && !definition.stop().is_requested()
            && let Err(error) = journal.record_survey(&step.name, survey, is_done)
        {
            tracing::warn!("cannot note the input of step `{}`: {error}", step.name);
        }
    }
}

impl Resumption {
    /// `None` if the journal's run is a new one.
    pub(super) fn survey(start: JobStart<'_>, journal: &Journal) -> Option<Self> {
        if !journal.is_resumed() {
            return None;
        }
        let results = journal.results();
        let mut this = Self { clock: journal.clock(), done: Vec::new(), renewed: Vec::new(), replaced: None };
        for (index, step) in
            start.job.steps().iter().enumerate().filter(|(_, it)| it.kind == StepKind::Pipeline)
        {
            let earlier = journal.survey(&step.name);
            if journal.is_done(&step.name) || start.has_succeeded(index, journal, &results) {
                let Some(definition) = start.pipeline_of(index, JobClock::now(), &results) else { continue };
                this.done.push(index);
                let earlier = earlier.filter(|noted| noted.was_done).map(|noted| &noted.survey);
                if start
                    .survey(&definition)
                    .is_some_and(|now| now.is_new_since(earlier, may_repeat(&definition)))
                {
                    this.renewed.push(index);
                }
            } else if let Some(earlier) = earlier
                && let Some(definition) = start.pipeline_of(index, this.clock, &results)
                && start.survey(&definition).is_some_and(|now| now.has_other_files_than(&earlier.survey))
            {
                this.replaced = Some(index);
            }
        }
        Some(this)
    }

    /// Called once the run is finished. Returns `None` if no further run is due.
    pub(super) fn next_run(
        &self,
        start: JobStart<'_>,
        outcomes: &[StepOutcome],
    ) -> Result<Option<JustLoaded>> {
        let (job, now, results) = (start.job, JobClock::now(), start.results_of(outcomes));
        let has_lost_input = |index: &usize| {
            start
                .pipeline_of(*index, now, &results)
                .is_some_and(|definition| start.survey(&definition).is_none_or(|now| now.is_empty()))
        };
        if let Some(index) = self.renewed.iter().find(|index| has_lost_input(index))
            && !start.stop.is_requested()
        {
            return Err(RunError::new(format!(
                "step `{}` had new input, which has gone while the run that failed was being finished",
                job.steps()[*index].name
            ))
            .advise(
                "if a later step has moved it away, it is not loaded: put it back, and run the job again",
            ));
        }
        let is_late = now.started.saturating_sub(self.clock.started) >= job.retry_window().as_secs() as i64;
        // The steps have read what a new run would read, or have used that up.
        let is_up_to_date = || {
            let has_done_all =
                self.done.is_empty() && outcomes.iter().all(|outcome| !outcome.was_done_earlier);
            (has_done_all || self.replaced.as_ref().is_some_and(has_lost_input))
                && !job.differs_between([self.clock, now], &results)
        };
        if let Some(index) = self.renewed.first() {
            tracing::info!("a new run follows, since step `{}` has new input", job.steps()[*index].name);
        } else if !is_late && !start.is_scheduled {
            tracing::info!(
                "no new input was found within the job's `retry_window`, so this start has only finished the run that failed"
            );
            return Ok(None);
        } else if is_up_to_date() {
            return Ok(None);
        } else {
            tracing::info!("a new run follows, since the run that failed was an earlier start's");
        }
        let has_just_run = |(_, outcome): &(usize, &StepOutcome)| {
            outcome.status == StepStatus::Succeeded && outcome.documents.is_some()
        };
        let loaded = outcomes.iter().enumerate().filter(has_just_run).filter_map(|(index, _)| {
            let definition = start.pipeline_of(index, self.clock, &results).filter(|it| !may_repeat(it))?;
            Some((index, start.survey(&definition)))
        });
        Ok(Some(loaded.collect()))
    }
}

/// Whether the targets of a step that has [just loaded](JustLoaded) hold its present input already. An earlier step of
/// the new run may have fetched other input, or emptied a target.
pub(super) fn holds_input(
    start: JobStart<'_>,
    index: usize,
    results: &JobResults,
    definition: &Definition,
    earlier: Option<&InputSurvey>,
) -> bool {
    let Some(earlier) = earlier else { return false };
    let targets_of = |definition: &Definition| -> Vec<String> {
        definition.stages().iter().filter_map(|stage| stage.destination.as_ref()?.location.clone()).collect()
    };
    let own = targets_of(definition);
    // Any other step may have removed what was loaded, which only a comparison with the tables can show.
    let is_harmless = |before: usize| match start.job.steps()[before].kind {
        StepKind::Query => true,
        StepKind::Pipeline => start
            .pipeline_of(before, JobClock::now(), results)
            .is_none_or(|other| targets_of(&other).iter().all(|target| !own.contains(target))),
        StepKind::Statements | StepKind::Command => false,
    };
    let is_unchanged = || start.survey(definition).is_some_and(|now| now.is_same_as(earlier));
    if (0..index).all(is_harmless) && is_unchanged() {
        return true;
    }
    let mut lacks_rows = false;
    let found =
        pipeline_engine::verify(definition, &[], &mut |it| lacks_rows |= it.kind != Discrepancy::Extra);
    found.is_ok_and(|found| found.unverified.is_empty() && found.unloadable == 0) && !lacks_rows
}
