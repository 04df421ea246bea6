//! `pipeline status`, which only reads the store.

use pipeline_api::{Result, StateEntry};

use crate::{
    modes::shard::progress::add_shards_to_status,
    plan::definition::Definition,
    runtime::renaming::find_renamed_origin,
    state::{location::State, records::run::RunStatus, runs::Status, store::Store},
};

pub fn status(definition: &Definition, state: &State) -> Result<Status> {
    let Some(store) = Store::open(state, &definition.store_name())? else { return Ok(Status::default()) };
    let positions = describe_positions(definition, &store)?;
    let undelivered_rows =
        store.undelivered()?.iter().flat_map(|commit| &commit.chunks).map(|chunk| chunk.rows).sum();
    let mut status = Status {
        running: store.is_claimed_by_another()?,
        runs: store.runs()?,
        complete_until: complete_until(definition, &store)?,
        undelivered_rows,
        positions,
    };
    add_shards_to_status(definition, state, &mut status)?;
    Ok(status)
}

fn describe_positions(definition: &Definition, store: &Store) -> Result<Vec<String>> {
    // The state of a renamed origin stays under its old name until the next run.
    let renamed = find_renamed_origin(definition, store).unwrap_or_default();
    let has_one_origin = definition.stages().iter().filter(|stage| stage.is_origin).count() == 1;
    let mut positions = Vec::new();
    for (name, origin) in definition.plan_for_now()?.origins() {
        let owner = definition.state_owner(name);
        let owner =
            renamed.as_ref().filter(|renamed| renamed.to == owner).map_or(&owner, |renamed| &renamed.from);
        let texts =
            store.entries(owner)?.into_iter().filter_map(|(key, value)| match origin.as_resumable() {
                Some(origin) => origin.describe(&StateEntry { key, value }),
                None => Some(format!("{key}: {value}")),
            });
        let named = |line: &str| if has_one_origin { line.to_owned() } else { format!("{name}: {line}") };
        positions.extend(texts.flat_map(|text| text.lines().map(named).collect::<Vec<_>>()));
    }
    Ok(positions)
}

/// See [`Status::complete_until`]. A run that succeeds has read all that was there at its start.
pub(super) fn complete_until(definition: &Definition, store: &Store) -> Result<Option<i64>> {
    let mut plan = definition.plan_for_now()?;
    let runs = store.runs()?;
    let succeeded = runs.iter().find(|run| run.status == RunStatus::Succeeded && run.replay.is_none());
    let mut until = succeeded.map(|run| 1000 * run.started);
    for (name, origin) in plan.origins() {
        if let Some(origin) = origin.as_resumable() {
            until = origin.complete_until(&store.entries(&definition.state_owner(name))?).or(until);
        }
    }
    Ok(until)
}

/// Fails if an origin has left a part of its input waiting.
pub(super) fn check_nothing_waits(definition: &Definition, store: &Store) -> Result<()> {
    for (name, origin) in definition.plan_for_now()?.origins() {
        if origin.properties().is_incremental
            && let Some(origin) = origin.as_resumable()
            && let Some(error) = origin.left_waiting(&store.entries(&definition.state_owner(name))?)
        {
            return Err(error.in_stage(name));
        }
    }
    Ok(())
}
