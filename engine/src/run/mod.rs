//! A run from start to end: claim the state, settle what an earlier run left, then read, seal and deliver.

mod backlog;
mod books;
mod deliver;
mod egress;
mod follow;
mod inlet;
mod inspect;
mod rejects;
mod renaming;
mod seal;
mod session;
mod source_care;
mod step;
mod threads;
mod trace;
mod verify;

use std::{path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;
use pipeline_api::{
    ErrorKind, Limits, OpenContext, Result, RunContext, RunError, Stage, StageState, pause_after,
};
use pipeline_platform::crash_point;

use self::{session::Session, source_care::Watchdogs};
use crate::{
    Definition, Monitor, PastRun, RunStatus, State, Task,
    definition::{Plan, PlannedStage},
    replay::{Route, Settled},
    shard,
    store::Store,
};

pub(crate) use self::{
    deliver::claim_targets, inspect::plan_for_now, renaming::follow_renaming, step::check_accounts,
};
pub use self::{
    inspect::{reset, sample, status},
    trace::{BadRecord, Traced, Trial, rehearse, trace},
    verify::{Verification, verify},
};

#[derive(Clone, Default)]
pub struct RunOptions {
    pub state: State,
    /// Where to spill, if not in the state folder.
    pub spill: Option<PathBuf>,
    pub full: bool,
    pub restart: bool,
    /// Looks for input again after this pause, and outlasts a server's failure, until it is stopped.
    pub follow: Option<Duration>,
    /// Goes on although another run holds the lock, and fences that one off.
    pub take_over: bool,
    pub switch_environment: bool,
    /// See [`pipeline_api::Claim::overwrite`].
    pub overwrite: bool,
    pub limits: Limits,
    /// Set by [`crate::run_shard`].
    pub task: Option<Arc<Task>>,
}

#[derive(Debug)]
pub enum Ending {
    /// Everything read was delivered, filtered or kept as an error record.
    Succeeded,
    /// A signal came before the input ended.
    Stopped,
    Failed(RunError),
}

impl Ending {
    pub fn of(error: RunError) -> Self {
        if error.kind == ErrorKind::Stopped { Self::Stopped } else { Self::Failed(error) }
    }
}

pub struct Report {
    pub ending: Ending,
    /// `None` if no run could begin.
    pub run_id: Option<String>,
    /// The next run will go on from where this one ended.
    pub resumable: bool,
}

pub fn run(definition: &Definition, options: &RunOptions, monitor: &Monitor) -> Report {
    match Store::claim(&options.state, &definition.store_name(), options.take_over, "pipeline") {
        Ok(store) => run_claimed(definition, options, monitor, &store),
        Err(error) => Report { ending: Ending::Failed(error), run_id: None, resumable: false },
    }
}

pub(crate) fn run_claimed(
    definition: &Definition,
    options: &RunOptions,
    monitor: &Monitor,
    store: &Store,
) -> Report {
    crash_point("claimed");
    let note_last_success = || {
        if options.task.is_none() {
            monitor.note_last_success(&store.runs().unwrap_or_default());
        }
    };
    note_last_success();
    let _watchdogs = match options.follow.map(|_| Watchdogs::start(definition)).transpose() {
        Ok(watchdogs) => watchdogs,
        Err(error) => return Report { ending: Ending::of(error), run_id: None, resumable: false },
    };
    let (mut options, mut is_repeat, mut failures, mut settled) =
        (options.clone(), false, 0, monitor.tally());
    let result = loop {
        let result = resume_or_start(definition, &options, monitor, store, is_repeat);
        note_last_success();
        let pause = match (&result, options.follow) {
            (Ok(()), Some(pause)) => {
                (options.full, is_repeat, failures, settled) = (false, true, 0, monitor.tally());
                pause
            }
            (Err(error), Some(_)) if error.kind == ErrorKind::Transient => {
                tracing::warn!("{}; still following", error.message);
                failures += 1;
                pause_after(failures)
            }
            _ => break result,
        };
        if definition.stop().comes_within(pause) {
            break result.map_err(|_| RunError::stopped());
        }
        options.restart = false;
        monitor.restore(settled.clone());
    };
    let run = store.current_run().ok();
    let status = run.as_ref().map(|run| run.status);
    let ending = match result {
        Ok(()) if status == Some(RunStatus::Succeeded) => Ending::Succeeded,
        Ok(()) => Ending::Stopped,
        Err(error) => Ending::of(error),
    };
    Report { ending, run_id: run.map(|run| run.id), resumable: status == Some(RunStatus::Unfinished) }
}

fn resume_or_start(
    definition: &Definition,
    options: &RunOptions,
    monitor: &Monitor,
    store: &Store,
    is_repeat: bool,
) -> Result<()> {
    if let Some(sharded) = store.unfinished_run()?.filter(|run| run.roster.is_some()) {
        shard::give_up(definition, options, store, &sharded)?;
    }
    follow_renaming(definition, options, store)?;
    let (unfinished, mut full) = (store.unfinished_run()?, options.full);
    if let Some(replay) = unfinished.clone().filter(PastRun::is_replay) {
        finish_replay(definition, options, monitor, store, replay)?;
    } else if let Some(run) = unfinished {
        let session = Session::new(definition, options, monitor, store, run, is_repeat);
        let mut plan = session.plan()?;
        let changes = if options.restart { Vec::new() } else { session.changes(&mut plan)? };
        let PastRun { touched, read_all, .. } = session.run;
        let is_underway = touched || !store.sealed_counts()?.0.is_empty();
        if options.restart || !is_underway || (!touched && !changes.is_empty()) {
            match (options.restart, is_underway) {
                (true, _) if touched && !plan.is_idempotent() => {
                    tracing::warn!(
                        "giving up the interrupted run; what it delivered stays, and any of that which is read again will be there twice"
                    );
                }
                (true, _) => tracing::info!("giving up the interrupted run"),
                (false, true) => tracing::info!(
                    "starting afresh: the interrupted run delivered nothing, and {}",
                    changes.join(", ")
                ),
                (false, false) => {}
            }
            session.give_up(plan)?;
        } else {
            tracing::info!(
                "resuming the run that started at {}",
                Timestamp::from_second(session.run.started).unwrap_or_default()
            );
            // One that had read all its input has only deliveries left, and whatever is new needs a run of its own.
            let another_follows =
                read_all && options.task.is_none() && (plan.is_incremental() || !changes.is_empty());
            // If that run was under --full, it has read everything again already.
            full &= !(session.run.full && changes.is_empty());
            monitor.carry_over(&store.sealed_counts()?);
            session.work(plan, &changes)?;
            if !another_follows {
                return Ok(());
            }
        }
    }
    if is_repeat {
        store.drop_last_run_if_idle()?;
    }
    let whole = || PastRun::new(full, definition.fingerprint().clone());
    let run = store.start_run(options.task.as_ref().map_or_else(whole, |task| task.fresh_run()))?;
    let session = Session::new(definition, options, monitor, store, run, is_repeat);
    session.work(session.plan()?, &[])
}

/// A run of the plan that `narrow` makes, for the rejects that have come by this route.
pub(crate) fn run_replay(
    definition: &Definition,
    options: &RunOptions,
    monitor: &Monitor,
    store: &Store,
    (route, settled): (Route, Vec<Settled>),
    narrow: impl FnOnce(Plan) -> Result<Plan>,
) -> Result<()> {
    let run = store.start_run(PastRun {
        replay: Some(route),
        ..PastRun::new(false, definition.fingerprint().clone())
    })?;
    let session = Session { settled, ..Session::new(definition, options, monitor, store, run, false) };
    session.work(narrow(session.plan()?)?, &[])
}

/// Delivers the commit of a replay that was interrupted, if a destination may have it. Otherwise its rejects are still listed.
pub(crate) fn finish_replay(
    definition: &Definition,
    options: &RunOptions,
    monitor: &Monitor,
    store: &Store,
    run: PastRun,
) -> Result<()> {
    let session = Session::new(definition, options, monitor, store, run, false);
    let plan = session.plan()?;
    if session.run.touched && !options.restart {
        tracing::info!("finishing the interrupted replay");
        monitor.carry_over(&store.sealed_counts()?);
        return session.work(plan, &[]);
    }
    session.give_up(plan)
}

pub(crate) fn staging_folders(plan: &Plan) -> Vec<PathBuf> {
    plan.stages.iter().filter_map(|planned| planned.destination_properties()?.staging_folder).collect()
}

pub fn id_of(run: &PastRun) -> u128 {
    uuid::Uuid::try_parse(&run.id).unwrap_or_default().as_u128()
}

fn open(
    planned: &mut PlannedStage,
    progress: &StageState,
    limits: Limits,
    run_context: &RunContext,
    idempotent: bool,
) -> Result<()> {
    let (has_lane_readers, incremental) = (!planned.routed.is_empty(), planned.is_incremental);
    let context = OpenContext {
        stage: &planned.name,
        run: run_context,
        state: progress,
        limits,
        idempotent,
        incremental,
        has_lane_readers,
    };
    let opened = match &mut planned.stage {
        Stage::Origin(origin) => origin.open(&context),
        Stage::Processor(processor) => processor.open(&context),
        Stage::BlockingOperator(_) => Ok(()),
        Stage::Destination(destination) => destination.open(&context),
    };
    opened.map_err(|error| error.in_stage(&planned.name))
}
