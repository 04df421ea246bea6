//! A run from start to end: claim the state, settle what an earlier run left, then read, seal and deliver.

mod backlog;
mod books;
mod deliver;
mod follow;
mod inlet;
mod inspect;
mod rejects;
mod renaming;
mod seal;
mod step;
mod threads;
mod trace;
mod verify;

use std::{path::PathBuf, sync::Arc, time::Duration};

use crossbeam_channel::bounded;
use jiff::Timestamp;

use self::{
    deliver::Deliverer,
    threads::{Ended, Halt, spawn},
};
pub(crate) use self::{
    deliver::claim_targets, inspect::plan_for_now, renaming::follow_renaming, step::check_accounts,
};
pub use self::{
    inspect::{reset, sample, status},
    trace::{BadRecord, Traced, Trial, rehearse, trace},
    verify::{Comparison, Difference, Discrepancy, Verification, verify},
};
use crate::{
    Definition, ErrorKind, Monitor, Occasion, Opening, PastRun, Progress, Result, RunError, RunStatus, Spool,
    Stage, State, Stop, Task, crash_point,
    definition::{Plan, PlannedStage},
    network::pause_after,
    replay::{Route, Settled},
    shard,
    store::Store,
};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub batch_rows: usize,
    pub batch_bytes: usize,
    /// A commit comes after this many records, if it hasn't by size or time.
    pub commit_rows: u64,
    /// The bytes that all the stages which sort, join or aggregate may hold between them.
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { batch_rows: 4096, batch_bytes: 1 << 20, commit_rows: u64::MAX, memory: 256 << 20 }
    }
}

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

/// What all the threads of a run share.
struct Session<'a> {
    definition: &'a Definition,
    options: &'a RunOptions,
    monitor: &'a Monitor,
    store: &'a Store,
    /// As it was when this process took it up.
    run: PastRun,
    occasion: Occasion,
    spool: Spool,
    /// Some thread has failed, so the origins need read no further.
    has_failed: Stop,
    /// For a replay, the rejects that it stands for.
    settled: Vec<Settled>,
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
    let unfinished = store.unfinished_run()?;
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
            store.end_run(RunStatus::GivenUp)?;
            session.spool.sweep(&staging_folders(&plan), false);
        } else {
            tracing::info!(
                "resuming the run that started at {}",
                Timestamp::from_second(session.run.started).unwrap_or_default()
            );
            // One that had read all its input has only deliveries left, and whatever is new needs a run of its own.
            let another_follows =
                read_all && options.task.is_none() && (plan.is_incremental() || !changes.is_empty());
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
    let whole = || PastRun::new(options.full, definition.fingerprint().clone());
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
    store.end_run(RunStatus::GivenUp)?;
    session.spool.sweep(&staging_folders(&plan), false);
    Ok(())
}

pub(crate) fn staging_folders(plan: &Plan) -> Vec<PathBuf> {
    plan.stages.iter().filter_map(|planned| planned.contract()?.staging_folder).collect()
}

pub(crate) fn id_of(run: &PastRun) -> u128 {
    uuid::Uuid::try_parse(&run.id).unwrap_or_default().as_u128()
}

fn open(
    planned: &mut PlannedStage,
    progress: &Progress,
    limits: Limits,
    occasion: &Occasion,
    idempotent: bool,
) -> Result<()> {
    let (is_followed, incremental) = (!planned.routed.is_empty(), planned.is_incremental);
    let opening =
        Opening { stage: &planned.name, occasion, progress, limits, idempotent, incremental, is_followed };
    let opened = match &mut planned.stage {
        Stage::Origin(origin) => origin.open(&opening),
        Stage::Processor(processor) => processor.open(&opening),
        Stage::Gatherer(_) => Ok(()),
        Stage::Destination(destination) => destination.open(&opening),
    };
    opened.map_err(|error| error.in_stage(&planned.name))
}

impl<'a> Session<'a> {
    fn new(
        definition: &'a Definition,
        options: &'a RunOptions,
        monitor: &'a Monitor,
        store: &'a Store,
        run: PastRun,
        is_repeat: bool,
    ) -> Self {
        let shares = options.task.as_ref().map(|task| task.shares()).unwrap_or_default();
        let occasion = Occasion {
            full: run.full,
            follow: options.follow.is_some(),
            is_repeat,
            shares,
            ..definition.occasion()
        };
        let spool = store.spool(id_of(&run));
        Self {
            definition,
            options,
            monitor,
            store,
            run,
            occasion,
            spool,
            has_failed: Stop::default(),
            settled: Vec::new(),
        }
    }

    fn plan(&self) -> Result<Plan> {
        let plan = self.definition.plan(id_of(&self.run), self.run.started)?;
        if let Some(task) = &self.options.task { task.narrow(plan) } else { Ok(plan) }
    }

    /// See [`crate::Delivery::label`].
    fn label(&self, sequence: u64) -> String {
        let started = Timestamp::from_second(self.run.started).unwrap_or_default();
        let task =
            self.options.task.as_ref().map(|task| format!("-shard{}", task.name())).unwrap_or_default();
        format!("{}-{sequence:06}-{}{task}", started.strftime("%Y%m%dT%H%M%S"), &self.run.id[..8])
    }

    fn progress(&self, stage: &str) -> Result<Progress> {
        let progress = self.store.progress(&self.definition.mark_owner(stage), self.run.first_sequence)?;
        Ok(match &self.options.task {
            Some(task) => Progress { earlier: task.earlier(stage), ..progress },
            None if self.run.full => Progress { earlier: Default::default(), ..progress },
            None => progress,
        })
    }

    /// How the pipeline and its input differ from what the interrupted run had.
    fn changes(&self, plan: &mut Plan) -> Result<Vec<String>> {
        let (then, now) = (&self.run.fingerprint, self.definition.fingerprint());
        let differing: std::collections::BTreeSet<&String> =
            then.keys().chain(now.keys()).filter(|key| then.get(*key) != now.get(*key)).collect();
        let mut changes: Vec<String> =
            differing.into_iter().take(5).map(|setting| format!("{setting} has changed")).collect();
        if self.options.full && !self.run.full && plan.is_incremental() {
            changes.push("--full was not given then".into());
        }
        if !self.run.touched && self.run.spool != self.store.spool_name()? {
            changes.push("its spool is elsewhere".into());
        }
        for (name, origin) in plan.origins() {
            if changes.is_empty() {
                let change = origin.changed_since(&self.progress(name)?, self.run.read_all);
                changes.extend(change.map_err(|error| error.in_stage(name))?);
            }
        }
        Ok(changes)
    }

    /// Takes the run as far as it will go, and leaves the store and the spool tidy however it ends.
    fn work(&'a self, plan: Plan, changes: &[String]) -> Result<()> {
        let folders = staging_folders(&plan);
        let result = self.deliver_and_read(plan, changes, &folders);
        let tidy = || {
            let waiting = !self.store.undelivered()?.is_empty();
            let mut resumable = self.store.current_run()?.status == RunStatus::Unfinished;
            if let Err(error) = &result {
                let run = self.store.update_run(|run| run.error = Some(error.to_string()))?;
                // With nothing delivered, the next run can simply start again from whatever the user corrects.
                if resumable && !run.touched && error.kind == ErrorKind::Permanent {
                    self.store.end_run(RunStatus::Failed)?;
                    resumable = false;
                }
            }
            if !resumable || !waiting {
                self.spool.sweep(&folders, resumable);
            }
            Ok(())
        };
        let tidied = tidy();
        result.and(tidied)
    }

    /// With the store on a server, another host may have spooled what the run has still to deliver.
    fn take_up_spool(&self, plan: &Plan) -> Result<()> {
        let here = self.store.spool_name()?;
        if self.run.spool == here {
            return self.spool.fetch();
        }
        let mut is_needed = !self.store.undelivered()?.is_empty()
            || plan.errors.as_ref().is_some_and(|errors| !errors.is_folder());
        for destination in plan.stages.iter().filter(|planned| planned.contract().is_some()) {
            is_needed |= !self.progress(&destination.name)?.this_run.is_empty();
        }
        if is_needed {
            let there = self.run.spool.as_deref().unwrap_or_default();
            return Err(RunError::new(format!("the interrupted run has output waiting in another spool, {there}")).advise(
                "run it where it ran, with the same --spool, or give it up with --restart; --spool s3://... lets any host go on",
            ));
        }
        self.store.update_run(|run| run.spool = here).map(drop)
    }

    fn deliver_and_read(&'a self, mut plan: Plan, changes: &[String], folders: &[PathBuf]) -> Result<()> {
        self.take_up_spool(&plan)?;
        let idempotent = plan.is_idempotent();
        let mut deliverer = Deliverer::new(self, &mut plan)?;
        deliverer.claim_targets()?;
        let waiting = self.store.undelivered()?;
        self.monitor.undelivered.set(waiting.len() as i64);
        waiting.into_iter().try_for_each(|commit| deliverer.deliver(commit))?;
        if self.run.read_all {
            return Ok(());
        }
        if !changes.is_empty() {
            return Err(RunError::new(format!(
                "an interrupted run has delivered part of its input, and since then {}",
                changes.join(", ")
            ))
            .advise(
                "undo the change to let it resume, or pass --restart to give it up; a plain insert may then write its first rows twice",
            ));
        }
        self.spool.sweep(folders, true);
        for planned in plan.stages.iter_mut().rev() {
            open(planned, &self.progress(&planned.name)?, self.options.limits, &self.occasion, idempotent)?;
        }
        self.flow(plan, deliverer)
    }

    fn flow(&'a self, plan: Plan, mut deliverer: Deliverer<'a>) -> Result<()> {
        let folder = self.options.spill.as_deref().unwrap_or(self.store.folder());
        std::fs::create_dir_all(folder).map_err(RunError::io("create", folder))?;
        let workspace = plan.workspace(self.options.limits, folder.into(), self.definition.stop());
        let (stages, reports) = threads::wire(plan, &workspace, self);
        let (seal, sealed) = bounded(0);
        let tolerance = deliverer.tolerance();
        let endings: Vec<Ended> = std::thread::scope(|scope| {
            let delivery = spawn(scope, "deliver", move || {
                let delivered = sealed.iter().try_for_each(|commit| deliverer.deliver(commit));
                delivered.inspect_err(|_| self.has_failed.request()).map_err(|error| (0, error.into()))
            });
            let sealing = spawn(scope, "seal", move || {
                seal::seal_all(self, tolerance, &reports, &seal).map_err(|halt| (0, halt))
            });
            let stages = stages.into_iter().map(|stage| spawn(scope, &stage.name(), || stage.run()));
            let threads: Vec<_> = [delivery, sealing].into_iter().chain(stages).collect();
            let panicked = |_| Err((0, RunError::internal("a thread panicked").into()));
            threads
                .into_iter()
                .map(|thread| thread.map_err(|error| (0, error.into()))?.join().unwrap_or_else(panicked))
                .collect()
        });
        let failures = endings.into_iter().filter_map(|ended| match ended {
            Err((batch, Halt::Failed(error))) => Some((batch, error)),
            _ => None,
        });
        failures
            .min_by_key(|(batch, error)| (error.kind == ErrorKind::Stopped, *batch))
            .map_or(Ok(()), |(_, error)| Err(error))
    }
}
