//! How a run differs from a plain run of the whole pipeline. The runtime and the deliverer know modes only by this
//! trait.

use jiff::Timestamp;
use pipeline_api::{Result, StateEntries};

use crate::{
    plan::{definition::Definition, pipeline::Plan},
    state::{
        owner::OwnedEntry,
        records::{
            reject::{RejectListUpdate, Route, SettledRejects},
            run::RunRecord,
        },
        shards::Splits,
    },
};

/// What a later process can do with a run that was interrupted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Recovery {
    /// It delivers what is checkpointed, and reads on from the last checkpoint.
    ReadOn,
    /// It can only deliver what is checkpointed, because the run's input was in memory.
    DeliverOnly,
}

#[derive(Clone, Copy)]
pub(crate) struct ModeProperties {
    pub recovery: Recovery,
    /// After finishing an interrupted run, the process may start another for the input that has come since.
    pub may_start_next_run: bool,
    /// The run archives or deletes the origins' input itself. Otherwise that is left to another process or a later run.
    pub releases_input: bool,
    /// A target may hold the run's records back, and take them all at the end. See
    /// [`pipeline_api::Claim::can_hold_back`].
    pub can_hold_back: bool,
    /// The run leaves out what earlier runs loaded, even if no origin is incremental.
    pub is_incremental: bool,
    /// The run's store has the whole pipeline's progress, of which the targets keep copies.
    pub copies_progress: bool,
    /// See [`pipeline_api::RunContext::is_catching_up`].
    pub is_catching_up: bool,
}

impl ModeProperties {
    /// The properties of a run of the whole pipeline in one process.
    pub(crate) const WHOLE: Self = Self {
        recovery: Recovery::ReadOn,
        may_start_next_run: true,
        releases_input: true,
        can_hold_back: true,
        is_incremental: false,
        copies_progress: true,
        is_catching_up: false,
    };
}

/// The runtime calls `new_run` if there is no run to resume, and then `narrow`, before it starts any thread. The other
/// methods are called from any thread. A mode saves nothing itself: after a crash it is made again, and must give the
/// same answers for the same run. The defaults are those of a run of the whole pipeline.
pub(crate) trait RunMode: Sync {
    /// Called at any time. The answer must not change.
    fn properties(&self) -> ModeProperties;

    /// Called to start a run. The runtime saves the record in the store.
    fn new_run(&self, definition: &Definition, full: bool) -> RunRecord {
        definition.new_run(full)
    }

    /// Called once for each attempt, with the whole pipeline's plan. Returns the plan that the attempt is to run.
    fn narrow(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }

    /// Called when an interrupted run is about to go on. Returns the line for the log.
    fn resume_notice(&self, run: &RunRecord) -> String {
        format!(
            "resuming the run that started at {}",
            Timestamp::from_second(run.started).unwrap_or_default()
        )
    }

    /// Called as an attempt begins. Returns the only input that the origins may read, or nothing if they read it all.
    fn splits(&self) -> Splits {
        Splits::new()
    }

    /// Called whenever a stage's state is read. Returns what earlier runs left, if the run's own store does not have
    /// it.
    fn earlier_state(&self, _stage: &str) -> Option<StateEntries> {
        None
    }

    /// Called for each delivery. The suffix keeps apart the files of processes that share a run's id.
    fn label_suffix(&self) -> String {
        String::new()
    }

    /// Called at each checkpoint. Returns the listed rejects that the commit's release is to take off the list.
    fn settled_rejects(&self) -> Vec<SettledRejects> {
        Vec::new()
    }

    /// Called when a commit's rejects are listed. Returns the route by which the records came, if they have been in the
    /// pipeline before.
    fn earlier_route(&self) -> Option<&Route> {
        None
    }

    /// Called just before each commit is released. Returns further state entries to save in that transaction.
    fn release_entries(&self, _rejects: &RejectListUpdate) -> Vec<OwnedEntry> {
        Vec::new()
    }
}
