//! `pipeline status`, which only reads the store.

use pipeline_api::{Result, StateEntry};

use crate::{
    modes::shard::progress::add_shards_to_status,
    plan::definition::Definition,
    runtime::renaming::find_renamed_origin,
    state::{location::State, runs::Status, store::Store},
};

pub fn status(definition: &Definition, state: &State) -> Result<Status> {
    let Some(store) = Store::open(state, &definition.store_name())? else { return Ok(Status::default()) };
    let positions = describe_positions(definition, &store)?;
    let undelivered_rows =
        store.undelivered()?.iter().flat_map(|commit| &commit.chunks).map(|chunk| chunk.rows).sum();
    let mut status =
        Status { running: store.is_claimed_by_another()?, runs: store.runs()?, undelivered_rows, positions };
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
        positions.extend(texts.map(|text| if has_one_origin { text } else { format!("{name}: {text}") }));
    }
    Ok(positions)
}
