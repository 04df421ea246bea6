//! A sharded run as the pipeline's own store sees it: begun by the first shard, and ended by the last.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use pipeline_api::{
    Distribution, Result, RunError, Split, Stage, StageState, StateEntry, StoragePrefix, Tally,
};
use pipeline_platform::crash_point;
use serde::{Deserialize, Serialize};

use super::{
    READ_ANEW,
    freeze::{freeze, splittable},
    phases::spread_of,
};
use crate::{
    Definition, Monitor, PastRun, RunOptions, RunStatus, State,
    definition::Plan,
    run::{id_of, staging_folders},
    store::{Harvest, Store},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// `--run-id`
    pub name: Option<String>,
    pub count: usize,
    pub phases: usize,
    /// By phase and index.
    pub finished: BTreeSet<(usize, usize)>,
    /// By shuffle and partition, the rows that finished tasks have sent.
    pub sent: BTreeMap<usize, Vec<u64>>,
}

impl Roster {
    pub(super) fn tasks(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let count = self.count;
        (0..self.phases).flat_map(move |phase| (0..count).map(move |index| (phase, index)))
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tasks().filter(|task| !self.finished.contains(task))
    }

    /// The shards that the present phase still needs, in words.
    pub(super) fn awaited(&self) -> String {
        let present = self.unfinished().next().map(|(phase, _)| phase);
        let shards = self.unfinished().filter(|(phase, _)| Some(*phase) == present);
        let shards: Vec<String> = shards.map(|(_, index)| index.to_string()).collect();
        format!("{} waits for: {}", self.title(), shards.join(", "))
    }

    fn title(&self) -> String {
        format!(
            "the run{} of {} shards",
            self.name.as_ref().map(|name| format!(" `{name}`")).unwrap_or_default(),
            self.count
        )
    }
}

/// What a driver needs to know of a run.
pub struct Outline {
    pub id: String,
    pub has_succeeded: bool,
    /// For each phase, the shards that are still to run.
    pub unfinished: Vec<Vec<usize>>,
}

/// By origin. One that is left out has nothing for the shard.
pub(super) type Shares = BTreeMap<String, Split>;

pub(super) fn roster_of(run: &PastRun) -> Result<&Roster> {
    run.roster.as_ref().ok_or_else(|| RunError::internal("the run has no shards"))
}

pub(super) fn shares_of(store: &Store, index: usize) -> Result<Shares> {
    serde_json::from_str(store.share(index)?.as_deref().unwrap_or("{}")).map_err(RunError::internal)
}

pub(super) fn task_name((phase, index): (usize, usize)) -> String {
    format!("{phase}.{index}")
}

pub(super) fn store_name(definition: &Definition, run: &PastRun, task: (usize, usize)) -> String {
    format!("{}.{}.{}", definition.store_name(), &run.id[..8], task_name(task))
}

/// Holds the Parquet files that are on their way from one phase to another.
pub(super) fn shelf(definition: &Definition, state: &State, run: &PastRun) -> Result<StoragePrefix> {
    let local = || definition.storage_prefix(&format!("{}/", state.folder.display()));
    let root: Result<StoragePrefix> = state.mirror.clone().map_or_else(local, Ok);
    Ok(root?.below(&definition.store_name()).below(&format!("shuffle-{}", &run.id[..8])))
}

/// Shards hold the pipeline's store only to begin and to report, so they wait for each other.
pub(super) fn wait_for_store(definition: &Definition, state: &State) -> Result<Store> {
    let mut patience = Some(Instant::now() + Duration::from_secs(5));
    loop {
        if let Some(store) = Store::try_claim(state, &definition.store_name(), false)? {
            return Ok(store);
        }
        if patience.take_if(|end| Instant::now() > *end).is_some() {
            tracing::info!(
                "waiting for another process of this pipeline, which is planning the run or running it whole"
            );
        }
        if definition.stop().comes_within(Duration::from_millis(40)) {
            return Err(RunError::stopped());
        }
    }
}

/// The run that has this name, or the one that is under way, or else a new one. `shuffles` says that a driver will run it.
pub(super) fn join(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
    (name, count): (Option<&str>, usize),
    shuffles: bool,
) -> Result<PastRun> {
    let is_named = |run: &PastRun| run.roster.as_ref().is_some_and(|roster| roster.name.as_deref() == name);
    if let Some(run) = store.runs()?.into_iter().find(|run| name.is_some() && is_named(run)) {
        let roster = roster_of(&run)?;
        match run.status {
            _ if roster.count != count => {
                return Err(RunError::new(format!("{} cannot go on with {count}", roster.title()))
                    .advise("give a new run another --run-id"));
            }
            RunStatus::Succeeded => return Ok(run),
            RunStatus::Unfinished => {}
            _ => {
                return Err(RunError::new(format!("{} was given up", roster.title()))
                    .advise("give a new run another --run-id"));
            }
        }
    }
    if let Some(run) = store.unfinished_run()? {
        let is_same = is_named(&run)
            && roster_of(&run)?.count == count
            && definition.is_that_of(&run)
            && (run.full || !options.full);
        // All the shards of a new run are given --restart, and must not give up each other's.
        if is_same && !(options.restart && shuffles && name.is_none()) {
            if options.restart {
                tracing::info!(
                    "{} goes on, since nothing has changed; a new --run-id would begin afresh",
                    roster_of(&run)?.title()
                );
            }
            return end_if_finished(definition, &options.state, store, run);
        }
        give_up(definition, options, store, &run)?;
    }
    store.latest_run()?.iter().try_for_each(|last| clear_away(definition, &options.state, last))?;
    let run = freeze(definition, options, store, (name, count), shuffles)?;
    end_if_finished(definition, &options.state, store, run)
}

/// What earlier runs left for a stage. It stays as it is until this one ends.
pub(super) fn earlier_progress(
    definition: &Definition,
    store: &Store,
    run: &PastRun,
    stage: &str,
) -> Result<StageState> {
    if run.full { Ok(StageState::default()) } else { store.progress(&definition.mark_owner(stage), u64::MAX) }
}

pub(super) fn end_if_finished(
    definition: &Definition,
    state: &State,
    store: &Store,
    run: PastRun,
) -> Result<PastRun> {
    let roster = roster_of(&run)?;
    if run.status != RunStatus::Unfinished || roster.unfinished().next().is_some() {
        return Ok(run);
    }
    let open = |task| {
        Store::open(state, &store_name(definition, &run, task)).map(|found| found.map(|own| (task, own)))
    };
    let tasks = roster.tasks().filter_map(|task| open(task).transpose()).collect::<Result<Vec<_>>>()?;
    let mut plan = definition.plan(id_of(&run), run.started)?;
    let mut harvest = harvest(definition, store, &run, &tasks, &mut plan, true)?;
    for (name, origin) in plan.origins() {
        let (Some(release), owner) = (origin.input_releaser(), definition.mark_owner(name)) else { continue };
        let own = harvest.marks.iter().filter(|(stage, _)| *stage == owner);
        let this_run = own.map(|(_, mark)| (mark.key.clone(), mark.value.clone())).collect();
        let progress = StageState { this_run, ..earlier_progress(definition, store, &run, name)? };
        let released = release.release(&progress, &harvest.register.needed_sources(store)?);
        harvest.marks.extend(
            released.map_err(|error| error.in_stage(name))?.into_iter().map(|mark| (owner.clone(), mark)),
        );
    }
    crash_point("harvested");
    store.reap(&harvest, RunStatus::Succeeded, plan.is_incremental())?;
    drop(tasks);
    clear_away(definition, state, &run)?;
    store.current_run()
}

/// `keeps_progress` is false where what the origins have read may not have reached the destinations.
fn harvest(
    definition: &Definition,
    store: &Store,
    run: &PastRun,
    tasks: &[((usize, usize), Store)],
    plan: &mut Plan,
    keeps_progress: bool,
) -> Result<Harvest> {
    let roster = roster_of(run)?;
    let mut harvest = Harvest { sequence: run.first_sequence, ..Harvest::default() };
    for (task, own) in tasks {
        harvest.sequence = harvest.sequence.max(own.last_sequence()?);
        harvest
            .receipts
            .extend(own.receipts()?.into_iter().filter(|(_, outcome)| !outcome.stage.contains('.')));
        if !roster.finished.contains(task) {
            harvest.counts.merge(&own.sealed_counts()?);
        }
        if keeps_progress {
            harvest.register.groups.extend(own.rejects()?);
            harvest.register.read_anew.extend(own.progress(READ_ANEW, 0)?.this_run.into_keys());
        }
    }
    harvest.receipts.sort_by_key(|(sequence, _)| *sequence);
    for planned in plan.stages.iter_mut().filter(|_| keeps_progress) {
        let owner = definition.mark_owner(&planned.name);
        let marks_of = |wanted: &dyn Fn(&(usize, usize)) -> bool| {
            let mut marks = BTreeMap::new();
            for (_, own) in tasks.iter().filter(|(task, _)| wanted(task)) {
                marks.append(&mut own.progress(&owner, 0)?.this_run);
            }
            Ok::<_, RunError>(marks)
        };
        let is_stateless = matches!(spread_of(planned), Distribution::Anywhere);
        let marks = match &mut planned.stage {
            Stage::Origin(origin) => {
                let mut shards = Vec::new();
                for index in 0..roster.count {
                    if let Some(share) = shares_of(store, index)?.remove(&planned.name) {
                        shards.push((share, marks_of(&|task| *task == (0, index))?));
                    }
                }
                splittable(origin.as_mut())?
                    .merge_state(&earlier_progress(definition, store, run, &planned.name)?.earlier, &shards)?
            }
            // Such a stage has the same marks in every shard.
            Stage::Processor(_) if is_stateless => {
                marks_of(&|_| true)?.into_iter().map(|(key, value)| StateEntry { key, value }).collect()
            }
            _ => continue,
        };
        harvest.marks.extend(marks.into_iter().map(|mark| (owner.clone(), mark)));
    }
    Ok(harvest)
}

/// Makes way for another run, sharded or not. That takes `--restart` if this one has delivered anything.
pub(crate) fn give_up(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
    run: &PastRun,
) -> Result<()> {
    let (mut tasks, mut touched) = (Vec::new(), run.touched);
    for task in run.roster.iter().flat_map(Roster::tasks) {
        let name = store_name(definition, run, task);
        if Store::open(&options.state, &name)?.is_some() {
            let own = Store::claim(&options.state, &name, options.take_over, "pipeline")?;
            touched |= own.latest_run()?.is_some_and(|run| run.touched);
            tasks.push((task, own));
        }
    }
    let mut plan = definition.plan(id_of(run), run.started)?;
    if touched && !options.restart {
        let (title, remedy) = match &run.roster {
            Some(roster) => (roster.title(), "start its shards again as they were, with the same pipeline"),
            None => ("a run without shards".into(), "finish it with `pipeline run`"),
        };
        return Err(RunError::new(format!("{title} has delivered part of its input, and is unfinished"))
            .advise(format!(
                "{remedy}; or give it up with --restart, after which a plain insert may write its rows twice"
            )));
    } else if touched && !plan.is_idempotent() {
        tracing::warn!(
            "giving up the unfinished run; what it delivered stays, and any of that which is read again will be there twice"
        );
    }
    let Some(roster) = &run.roster else {
        store.end_run(RunStatus::GivenUp)?;
        store.spool(0).sweep(&staging_folders(&plan), false);
        return Ok(());
    };
    for (_, own) in &tasks {
        own.unfinished_run()?.iter().try_for_each(|_| own.end_run(RunStatus::GivenUp))?;
        own.spool(0).sweep(&staging_folders(&plan), false);
    }
    let harvest = harvest(definition, store, run, &tasks, &mut plan, touched && roster.phases == 1)?;
    store.reap(&harvest, RunStatus::GivenUp, true)?;
    drop(tasks);
    clear_away(definition, &options.state, run)
}

/// Removes what the shards of a run that has ended have left.
fn clear_away(definition: &Definition, state: &State, run: &PastRun) -> Result<()> {
    let Some(roster) = &run.roster else { return Ok(()) };
    for name in roster.tasks().map(|task| store_name(definition, run, task)) {
        if Store::open(state, &name)?.is_some() {
            // An attempt that has been left behind may still hold it.
            Store::claim(state, &name, true, "shard")?.destroy()?;
        }
    }
    if roster.phases > 1 {
        let shelf = shelf(definition, state, run)?;
        shelf.names("")?.iter().try_for_each(|name| shelf.remove(name))?;
        _ = std::fs::remove_dir(shelf.location_of(""));
    }
    Ok(())
}

fn outline(run: &PastRun) -> Result<Outline> {
    let roster = roster_of(run)?;
    let mut unfinished = vec![Vec::new(); roster.phases];
    roster.unfinished().for_each(|(phase, index)| unfinished[phase].push(index));
    Ok(Outline { id: run.id.clone(), has_succeeded: run.status == RunStatus::Succeeded, unfinished })
}

/// For a driver: freezes the plan of a run of so many shards, unless that run has begun already.
pub fn begin_shards(
    definition: &Definition,
    options: &RunOptions,
    name: Option<&str>,
    count: usize,
) -> Result<Outline> {
    outline(&join(definition, options, &wait_for_store(definition, &options.state)?, (name, count), true)?)
}

/// The counts of the tasks that have not reported, and whether any of them is running.
fn under_way(definition: &Definition, state: &State, run: &PastRun) -> Result<(Tally, bool)> {
    let (mut counts, mut is_running) = (Tally::default(), false);
    let unfinished =
        run.roster.iter().filter(|_| run.status == RunStatus::Unfinished).flat_map(Roster::unfinished);
    let unfinished: Vec<(usize, usize)> = unfinished.collect();
    for &task in unfinished.iter().take_while(|(phase, _)| *phase == unfinished[0].0) {
        if let Some(own) = Store::open(state, &store_name(definition, run, task))? {
            counts.merge(&own.sealed_counts()?);
            is_running |= own.is_claimed_by_another()?;
        }
    }
    Ok((counts, is_running))
}

/// For `pipeline status`: adds what the shards of an unfinished run are doing.
pub(crate) fn describe(definition: &Definition, state: &State, status: &mut crate::Status) -> Result<()> {
    let Some(run) = status.runs.first_mut().filter(|run| run.status == RunStatus::Unfinished) else {
        return Ok(());
    };
    let Some(roster) = &run.roster else { return Ok(()) };
    status.positions.push(roster.awaited());
    let (counts, is_running) = under_way(definition, state, run)?;
    run.counts.merge(&counts);
    status.running |= is_running;
    Ok(())
}

/// Shows the monitor what all the shards of this run have sealed so far.
pub fn watch_shards(definition: &Definition, state: &State, id: &str, monitor: &Monitor) -> Result<Outline> {
    let runs = Store::open(state, &definition.store_name())?.map_or(Ok(Vec::new()), |store| store.runs())?;
    monitor.note_last_success(&runs);
    let mut run = runs
        .into_iter()
        .find(|run| run.id == id)
        .ok_or_else(|| RunError::new("the state store has lost the run"))?;
    run.counts.merge(&under_way(definition, state, &run)?.0);
    let roster = roster_of(&run)?;
    monitor.show(run.counts.clone(), roster.finished.len() as f64 / (roster.count * roster.phases) as f64);
    outline(&run)
}
