//! What the threads of a run share.

use jiff::Timestamp;
use pipeline_api::{Boundedness, Environment, Repeats, Result, RunContext, StageState, Stop};

use crate::{
    attempt::{mode::RunMode, options::RunOptions},
    metrics::monitor::Monitor,
    plan::{definition::Definition, pipeline::Plan, planned_stage::PlannedStage},
    state::records::reject::RejectGroup,
    state::{
        records::run::{RunRecord, id_of},
        spool::SpoolFolder,
        store::Store,
    },
};

/// A pipeline whose store this process has claimed, so that it can start and resume runs.
#[derive(Clone, Copy)]
pub(crate) struct ClaimedPipeline<'a> {
    pub definition: &'a Definition,
    pub options: &'a RunOptions,
    pub monitor: &'a Monitor,
    pub store: &'a Store,
}

/// One process's work on a run. A run that is interrupted and resumed has several attempts.
pub(crate) struct Attempt<'a> {
    pub definition: &'a Definition,
    pub options: &'a RunOptions,
    pub monitor: &'a Monitor,
    pub store: &'a Store,
    pub mode: &'a dyn RunMode,
    /// The run as it was when the attempt began.
    pub run: RunRecord,
    pub run_context: RunContext,
    pub spool: SpoolFolder,
    /// Requested when any thread has failed, so that the origins read no further.
    pub has_failed: Stop,
}

impl<'a> Attempt<'a> {
    /// `is_repeat` is [`RunContext::is_repeat`].
    pub(crate) fn new(
        pipeline: ClaimedPipeline<'a>,
        mode: &'a dyn RunMode,
        run: RunRecord,
        is_repeat: bool,
    ) -> Self {
        let ClaimedPipeline { definition, options, monitor, store } = pipeline;
        let is_catching_up = mode.properties().is_catching_up;
        let is_unbounded = definition.stages().iter().any(|stage| stage.boundedness != Boundedness::Bounded);
        let run_context = RunContext {
            full: run.full,
            // The other destinations would never have their turn if this run stayed open.
            follow: options.follow.is_some() && !(is_catching_up && is_unbounded),
            is_catching_up,
            is_repeat,
            is_replay: run.is_replay(),
            splits: mode.splits(),
            ..definition.run_context()
        };
        let spool = store.spool(id_of(&run));
        Self {
            definition,
            options,
            monitor,
            store,
            mode,
            run,
            run_context,
            spool,
            has_failed: Stop::default(),
        }
    }

    pub(crate) fn plan(&self) -> Result<Plan> {
        self.mode.narrow(self.definition.plan_for(&self.run)?)
    }

    pub(crate) fn environment(&self) -> Environment {
        self.definition.environment()
    }

    /// See [`pipeline_api::Delivery::label`].
    pub(crate) fn label(&self, sequence: u64) -> String {
        let started = Timestamp::from_second(self.run.started).unwrap_or_default().strftime("%Y%m%dT%H%M%S");
        format!("{started}-{sequence:06}-{}{}", &self.run.id[..8], self.mode.label_suffix())
    }

    /// The stage's state as of the latest checkpoint.
    pub(crate) fn state_of(&self, stage: &str) -> Result<StageState> {
        let mut state = self.store.state(&self.definition.state_owner(stage), self.run.first_sequence)?;
        if let Some(earlier) = self.mode.earlier_state(stage) {
            state.earlier = earlier;
        } else if self.run.full {
            state.before_full = std::mem::take(&mut state.earlier);
        }
        Ok(state)
    }

    /// Opens a stage with its saved state. `repeats` is [`Plan::repeats`].
    pub(crate) fn open(&self, planned: &mut PlannedStage, repeats: Repeats) -> Result<()> {
        let state = self.state_of(&planned.name)?;
        let mut run = self.run_context.clone();
        if planned.is_unbounded_origin() && !self.run.full {
            run.origin_entries = self.store.origin_entries()?;
        }
        if planned.is_origin() {
            for RejectGroup { source, corrected, positions, was_replayed, .. } in self.store.rejects()? {
                run.rejected.extend((was_replayed || !positions.is_empty()).then(|| source.name.clone()));
                run.corrected
                    .extend(corrected.keys().next().map(|first| ((source.name, source.version), *first)));
            }
        }
        planned.open(&run, &state, self.options.limits, repeats)
    }
}
