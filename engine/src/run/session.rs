//! One process's work on a run: deliver what is sealed, then read on, and tidy up however that ends.

use std::path::PathBuf;

use crossbeam_channel::bounded;
use jiff::Timestamp;
use pipeline_api::{ErrorKind, Result, RunContext, RunError, StageState, Stop, spawn};

use super::{
    RunOptions,
    deliver::Deliverer,
    id_of, open, seal,
    source_care::{CleanUp, check_consumer},
    staging_folders,
    threads::{self, Ended, Halt},
};
use crate::{
    Definition, Monitor, PastRun, RunStatus, definition::Plan, replay::Settled, spool::SpoolFolder,
    store::Store,
};

/// What all the threads of a run share.
pub(super) struct Session<'a> {
    pub definition: &'a Definition,
    pub options: &'a RunOptions,
    pub monitor: &'a Monitor,
    pub store: &'a Store,
    /// As it was when this process took it up.
    pub run: PastRun,
    pub run_context: RunContext,
    pub spool: SpoolFolder,
    /// Some thread has failed, so the origins need read no further.
    pub has_failed: Stop,
    /// For a replay, the rejects that it stands for.
    pub settled: Vec<Settled>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        definition: &'a Definition,
        options: &'a RunOptions,
        monitor: &'a Monitor,
        store: &'a Store,
        run: PastRun,
        is_repeat: bool,
    ) -> Self {
        let shares = options.task.as_ref().map(|task| task.shares()).unwrap_or_default();
        let run_context = RunContext {
            full: run.full,
            follow: options.follow.is_some(),
            is_repeat,
            splits: shares,
            ..definition.run_context()
        };
        let spool = store.spool(id_of(&run));
        Self {
            definition,
            options,
            monitor,
            store,
            run,
            run_context,
            spool,
            has_failed: Stop::default(),
            settled: Vec::new(),
        }
    }

    pub(super) fn plan(&self) -> Result<Plan> {
        let plan = self.definition.plan(id_of(&self.run), self.run.started)?;
        if let Some(task) = &self.options.task { task.narrow(plan) } else { Ok(plan) }
    }

    /// See [`crate::Delivery::label`].
    pub(super) fn label(&self, sequence: u64) -> String {
        let started = Timestamp::from_second(self.run.started).unwrap_or_default();
        let task =
            self.options.task.as_ref().map(|task| format!("-shard{}", task.name())).unwrap_or_default();
        format!("{}-{sequence:06}-{}{task}", started.strftime("%Y%m%dT%H%M%S"), &self.run.id[..8])
    }

    pub(super) fn progress(&self, stage: &str) -> Result<StageState> {
        let progress = self.store.progress(&self.definition.mark_owner(stage), self.run.first_sequence)?;
        Ok(match &self.options.task {
            Some(task) => StageState { earlier: task.earlier(stage), ..progress },
            None if self.run.full => StageState { earlier: Default::default(), ..progress },
            None => progress,
        })
    }

    /// How the pipeline and its input differ from what the interrupted run had.
    pub(super) fn changes(&self, plan: &mut Plan) -> Result<Vec<String>> {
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
            if changes.is_empty()
                && let Some(origin) = origin.as_resumable()
            {
                let change = origin.changed_since(&self.progress(name)?, self.run.read_all);
                changes.extend(change.map_err(|error| error.in_stage(name))?);
            }
        }
        Ok(changes)
    }

    /// Ends the run, and removes all that it has spooled.
    pub(super) fn give_up(&self, mut plan: Plan) -> Result<()> {
        CleanUp::after(CleanUp::all_of(&mut plan, self), self, || self.store.end_run(RunStatus::GivenUp))?;
        self.spool.sweep(&staging_folders(&plan), false);
        Ok(())
    }

    /// Takes the run as far as it will go, and leaves the store and the spool tidy however it ends.
    pub(super) fn work(&'a self, mut plan: Plan, changes: &[String]) -> Result<()> {
        let (folders, clean_ups) = (staging_folders(&plan), CleanUp::all_of(&mut plan, self));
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
        let tidied = if result.is_ok() { tidy() } else { CleanUp::after(clean_ups, self, tidy) };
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
        for destination in plan.stages.iter().filter(|planned| planned.destination_properties().is_some()) {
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
        if !self.run_context.is_repeat {
            check_consumer(&mut plan, self)?;
        }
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
            open(
                planned,
                &self.progress(&planned.name)?,
                self.options.limits,
                &self.run_context,
                idempotent,
            )?;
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
