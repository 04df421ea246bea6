//! The pipeline's own store as the parent of a sharded run, and the stores and files that the run keeps beside it.

use std::time::{Duration, Instant};

use pipeline_api::{Result, RunError, StageState, StoragePrefix};

use crate::{
    plan::definition::Definition,
    state::{
        location::State,
        records::{
            run::{RunKind, RunRecord},
            sharded_run::{ShardedRun, TaskId},
        },
        store::Store,
    },
};

const QUIET_WAIT: Duration = Duration::from_secs(5);

pub(super) fn shards_of(run: &RunRecord) -> Result<&ShardedRun> {
    run.shards.as_ref().ok_or_else(|| RunError::internal("the run has no shards"))
}

pub(super) fn task_store_name(definition: &Definition, run: &RunRecord, task: TaskId) -> String {
    format!("{}.{}.{task}", definition.store_name(), &run.id[..8])
}

/// Where the Parquet files wait that are on their way from one phase to another.
pub(super) fn shuffle_files(
    definition: &Definition,
    state: &State,
    run: &RunRecord,
) -> Result<StoragePrefix> {
    let root = match &state.mirror {
        Some(mirror) => mirror.clone(),
        None => definition.storage_prefix(&format!("{}/", state.folder.display()))?,
    };
    Ok(root.below(&definition.store_name()).below(&format!("shuffle-{}", &run.id[..8])))
}

/// Claims the pipeline's store. A shard holds that only to begin and to report, so shards wait for each other.
pub(super) fn wait_for_parent(definition: &Definition, state: &State) -> Result<Store> {
    let start = Instant::now();
    let mut has_logged = false;
    loop {
        if let Some(store) = Store::try_claim(state, &definition.store_name(), false)? {
            return Ok(store);
        }
        if !has_logged && start.elapsed() > QUIET_WAIT {
            tracing::info!(
                "waiting for another process of this pipeline, which is planning the run or running it whole"
            );
            has_logged = true;
        }
        if definition.stop().comes_within(Duration::from_millis(40)) {
            return Err(RunError::stopped());
        }
    }
}

/// The state that earlier runs left for a stage. It does not change until this run ends.
pub(super) fn state_before(
    definition: &Definition,
    parent: &Store,
    run: &RunRecord,
    stage: &str,
) -> Result<StageState> {
    let state = parent.state(&definition.state_owner(stage), u64::MAX)?;
    Ok(if run.full { StageState { before_full: state.earlier, ..StageState::default() } } else { state })
}

/// Removes the tasks' stores and the shuffle's files of a run that has ended. Does nothing for a run without shards.
pub(super) fn remove_task_data(definition: &Definition, state: &State, run: &RunRecord) -> Result<()> {
    let RunKind::Sharded(shards) = run.kind() else { return Ok(()) };
    for name in shards.tasks().map(|task| task_store_name(definition, run, task)) {
        if Store::open(state, &name)?.is_some() {
            // An abandoned attempt may still hold the lock, so the store is taken over.
            Store::claim(state, &name, true, "shard")?.destroy()?;
        }
    }
    if shards.phases > 1 {
        let files = shuffle_files(definition, state, run)?;
        files.names("")?.iter().try_for_each(|name| files.remove(name))?;
        _ = std::fs::remove_dir(files.location_of(""));
    }
    Ok(())
}
