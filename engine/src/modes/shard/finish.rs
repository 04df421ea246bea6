//! Ends a sharded run, whether it has succeeded or is given up, by merging its tasks' stores into the pipeline's.

use pipeline_api::{
    Distribution, Result, RunError, SafeRepeats, Stage, StageState, StateEntries, StateEntry,
};
use pipeline_platform::crash_point;

use crate::{
    attempt::options::RunOptions,
    modes::shard::{
        freeze::splittable,
        parent::{remove_task_data, shards_of, state_before, task_store_name},
        phases::{distribution_of, is_shuffle_end},
    },
    plan::{definition::Definition, pipeline::Plan},
    progress::writer::ProgressWriter,
    runtime::resume::{Displacement, decide_displacement},
    state::{
        location::State,
        owner::StateOwner,
        records::{
            run::{RunKind, RunRecord, RunStatus},
            sharded_run::{ShardedRun, TaskId},
        },
        shards::MergedTasks,
        store::Store,
    },
};

/// Ends the run as a success if every task has reported. Returns the run as it then is.
pub(super) fn end_if_finished(
    definition: &Definition,
    state: &State,
    parent: &Store,
    run: RunRecord,
) -> Result<RunRecord> {
    let shards = shards_of(&run)?;
    if run.status != RunStatus::Unfinished || shards.unfinished().next().is_some() {
        return Ok(run);
    }
    let mut tasks = Vec::new();
    for task in shards.tasks() {
        if let Some(store) = Store::open(state, &task_store_name(definition, &run, task))? {
            tasks.push((task, store));
        }
    }
    let mut plan = definition.plan_for(&run)?;
    let mut merged = merge_deliveries(&run, &tasks)?;
    merge_progress(definition, parent, &run, &tasks, &mut plan, &mut merged)?;
    for (name, origin) in plan.origins() {
        let Some(releaser) = origin.input_releaser() else { continue };
        let owner = definition.state_owner(name);
        let entries = merged.entries.iter().filter(|(other, _)| *other == owner);
        let this_run = entries.map(|(_, entry)| (entry.key.clone(), entry.value.clone())).collect();
        let origin_state = StageState { this_run, ..state_before(definition, parent, &run, name)? };
        let released = releaser.release(&origin_state, &parent.sources_needed_for_replay(&merged.rejects)?);
        merged.entries.extend(owner.own(released.map_err(|error| error.in_stage(name))?));
    }
    crash_point("harvested");
    parent.end_sharded_run(&merged, RunStatus::Succeeded, plan.is_incremental() || plan.releases_input())?;
    // A copy that stays out of date says so itself, and stops a run that has no state store.
    if let Err(error) = ProgressWriter::sync(definition, parent, false) {
        tracing::warn!("only the state store has this run's progress, until the next run: {}", error.message);
    }
    drop(tasks);
    remove_task_data(definition, state, &run)?;
    parent.current_run()
}

/// Gives up an unfinished run, sharded or not, to make way for one that is sharded differently or not at all.
/// That takes `--restart` if the run has delivered anything.
pub(crate) fn displace_run(
    definition: &Definition,
    options: &RunOptions,
    parent: &Store,
    run: &RunRecord,
) -> Result<()> {
    let mut tasks = Vec::new();
    let mut delivery_started = run.delivery_started;
    for task in run.shards.iter().flat_map(ShardedRun::tasks) {
        let name = task_store_name(definition, run, task);
        if Store::open(&options.state, &name)?.is_some() {
            let store = Store::claim(&options.state, &name, options.take_over, "pipeline")?;
            delivery_started |= store.latest_run()?.is_some_and(|run| run.delivery_started);
            tasks.push((task, store));
        }
    }
    let mut plan = definition.plan_for(run)?;
    match decide_displacement(
        delivery_started,
        options.restart,
        plan.repeats().safe >= SafeRepeats::SameCommit,
    ) {
        Displacement::Refuse => return Err(partly_delivered(run)),
        Displacement::GiveUpWithDuplicates => tracing::warn!(
            "giving up the unfinished run; what it delivered stays, and any of that which is read again will be there twice"
        ),
        Displacement::GiveUp => {}
    }
    let RunKind::Sharded(shards) = run.kind() else {
        parent.give_up_run(&definition.updating_destinations())?;
        parent.clear_spool(&plan.staging_folders());
        return Ok(());
    };
    for (_, store) in &tasks {
        if store.unfinished_run()?.is_some() {
            store.end_run(RunStatus::GivenUp)?;
        }
        store.clear_spool(&plan.staging_folders());
    }
    let mut merged = merge_deliveries(run, &tasks)?;
    // With several phases, what the origins have read may have got no further than a shuffle, and must be read again.
    if delivery_started && shards.phases == 1 {
        merge_progress(definition, parent, run, &tasks, &mut plan, &mut merged)?;
    }
    parent.end_sharded_run(&merged, RunStatus::GivenUp, true)?;
    drop(tasks);
    remove_task_data(definition, &options.state, run)
}

fn partly_delivered(run: &RunRecord) -> RunError {
    let (title, remedy) = match run.kind() {
        RunKind::Sharded(shards) => {
            (shards.title(), "start its shards again as they were, with the same pipeline")
        }
        RunKind::Plain | RunKind::Replay(_) => {
            ("a run without shards".into(), "finish it with `pipeline run`")
        }
    };
    RunError::new(format!("{title} has delivered part of its input, and is unfinished"))
        .advise(format!("{remedy}; or give it up with --restart"))
}

/// Merges what holds however the run ends: the sequence numbers, the receipts and the counts.
fn merge_deliveries(run: &RunRecord, tasks: &[(TaskId, Store)]) -> Result<MergedTasks> {
    let shards = shards_of(run)?;
    let mut merged = MergedTasks { sequence: run.first_sequence, ..MergedTasks::default() };
    for (task, store) in tasks {
        merged.sequence = merged.sequence.max(store.last_sequence()?);
        merged
            .receipts
            .extend(store.receipts()?.into_iter().filter(|(_, outcome)| !is_shuffle_end(&outcome.stage)));
        if !shards.finished.contains(task) {
            merged.counts.merge(&store.checkpointed_counts()?);
        }
    }
    merged.receipts.sort_by_key(|(sequence, _)| *sequence);
    Ok(merged)
}

/// Adds the tasks' rejects, and the state entries from which the next run is to go on.
fn merge_progress(
    definition: &Definition,
    parent: &Store,
    run: &RunRecord,
    tasks: &[(TaskId, Store)],
    plan: &mut Plan,
    merged: &mut MergedTasks,
) -> Result<()> {
    for (_, store) in tasks {
        merged.rejects.groups.extend(store.rejects()?);
        merged.rejects.read_anew.extend(store.entries(&StateOwner::SourcesReadAnew)?.into_keys());
    }
    for planned in &mut plan.stages {
        let owner = definition.state_owner(&planned.name);
        let entries_of = |is_wanted: &dyn Fn(TaskId) -> bool| -> Result<StateEntries> {
            let mut entries = StateEntries::new();
            for (_, store) in tasks.iter().filter(|(task, _)| is_wanted(*task)) {
                entries.append(&mut store.entries(&owner)?);
            }
            Ok(entries)
        };
        let runs_anywhere = matches!(distribution_of(planned), Distribution::Anywhere);
        let entries = match &mut planned.stage {
            Stage::Origin(origin) => {
                let mut splits = Vec::new();
                for shard in 0..shards_of(run)?.count {
                    if let Some(split) = parent.splits_of(shard)?.remove(&planned.name) {
                        splits.push((split, entries_of(&|task| task == TaskId { phase: 0, shard })?));
                    }
                }
                splittable(origin.as_mut())?
                    .merge_state(&state_before(definition, parent, run, &planned.name)?.earlier, &splits)?
            }
            // The state of such a processor does not depend on its records, so it is the same in every shard.
            Stage::Processor(_) if runs_anywhere => {
                entries_of(&|_| true)?.into_iter().map(|(key, value)| StateEntry { key, value }).collect()
            }
            _ => continue,
        };
        merged.entries.extend(owner.own(entries));
    }
    Ok(())
}
