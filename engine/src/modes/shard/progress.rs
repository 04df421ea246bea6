//! Shows how far a sharded run has got, to its driver and to `pipeline status`. Nothing here takes a lock.

use pipeline_api::{CountsByStage, Result, RunError};

use crate::{
    metrics::monitor::Monitor,
    modes::shard::parent::{shards_of, task_store_name},
    plan::definition::Definition,
    state::{
        location::State,
        records::run::{RunKind, RunRecord, RunStatus},
        runs::Status,
        store::Store,
    },
};

/// What a driver needs to know of a run.
pub struct ShardProgress {
    pub id: String,
    pub has_succeeded: bool,
    /// For each phase, the shards that are still to run.
    pub unfinished: Vec<Vec<usize>>,
}

impl ShardProgress {
    pub(super) fn of(run: &RunRecord) -> Result<Self> {
        let shards = shards_of(run)?;
        let mut unfinished = vec![Vec::new(); shards.phases];
        shards.unfinished().for_each(|task| unfinished[task.phase].push(task.shard));
        Ok(Self { id: run.id.clone(), has_succeeded: run.status == RunStatus::Succeeded, unfinished })
    }
}

/// The tasks that have not reported yet, taken together.
#[derive(Default)]
struct UnreportedTasks {
    counts: CountsByStage,
    is_any_running: bool,
}

fn unreported_tasks(definition: &Definition, state: &State, run: &RunRecord) -> Result<UnreportedTasks> {
    let mut unreported = UnreportedTasks::default();
    if run.status != RunStatus::Unfinished {
        return Ok(unreported);
    }
    for task in shards_of(run)?.awaited() {
        if let Some(store) = Store::open(state, &task_store_name(definition, run, task))? {
            unreported.counts.merge(&store.checkpointed_counts()?);
            unreported.is_any_running |= store.is_claimed_by_another()?;
        }
    }
    Ok(unreported)
}

/// If the latest run is sharded and unfinished, adds what its shards are doing.
pub(crate) fn add_shards_to_status(
    definition: &Definition,
    state: &State,
    status: &mut Status,
) -> Result<()> {
    let Some(run) = status.runs.first_mut().filter(|run| run.status == RunStatus::Unfinished) else {
        return Ok(());
    };
    let RunKind::Sharded(shards) = run.kind() else { return Ok(()) };
    status.positions.push(shards.describe_awaited());
    let unreported = unreported_tasks(definition, state, run)?;
    run.counts.merge(&unreported.counts);
    status.running |= unreported.is_any_running;
    Ok(())
}

/// Shows the monitor what all the shards of the run with this id have checkpointed so far.
pub fn watch_shards(
    definition: &Definition,
    state: &State,
    id: &str,
    monitor: &Monitor,
) -> Result<ShardProgress> {
    let runs = Store::open(state, &definition.store_name())?.map_or(Ok(Vec::new()), |store| store.runs())?;
    monitor.note_last_success(&runs);
    let run = runs
        .iter()
        .find(|run| run.id == id)
        .ok_or_else(|| RunError::new("the state store has lost the run"))?;
    let mut counts = run.counts.clone();
    counts.merge(&unreported_tasks(definition, state, run)?.counts);
    let shards = shards_of(run)?;
    monitor.show(counts, shards.finished.len() as f64 / (shards.count * shards.phases) as f64);
    ShardProgress::of(run)
}
