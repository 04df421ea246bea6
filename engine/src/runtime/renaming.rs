//! Finds the state of an origin that has been renamed, so that the origin does not load everything again.

use pipeline_api::{Result, RunError};

use crate::{
    attempt::options::RunOptions,
    plan::definition::Definition,
    state::{owner::StateOwner, store::Store},
};

pub(crate) struct RenamedOrigin {
    pub from: StateOwner,
    pub to: StateOwner,
}

/// Moves a renamed origin's state to its new name. Under `--full` a doubt is no error, since no state is needed.
pub(crate) fn adopt_renamed_state(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
) -> Result<()> {
    match find_renamed_origin(definition, store) {
        Ok(Some(RenamedOrigin { from, to })) => store.move_entries(&from, &to),
        Err(error) if !options.full => Err(error),
        _ => Ok(()),
    }
}

/// An origin counts as renamed if it is the only one without state, and the state of exactly one origin is left over.
/// Fails if state is left over that may belong to an incremental origin, but it is not clear to which.
pub(crate) fn find_renamed_origin(definition: &Definition, store: &Store) -> Result<Option<RenamedOrigin>> {
    let origins = || definition.stages().iter().filter(|stage| stage.is_origin);
    let saved = store.state_owners()?;
    let orphans: Vec<&String> = saved
        .iter()
        .filter_map(|owner| match owner {
            StateOwner::Origin(name) if origins().all(|origin| origin.name != *name) => Some(name),
            _ => None,
        })
        .collect();
    let stateless: Vec<_> =
        origins().filter(|origin| !saved.contains(&definition.state_owner(&origin.name))).collect();
    match (&orphans[..], &stateless[..]) {
        ([orphan], [origin]) => Ok(Some(RenamedOrigin { from: StateOwner::Origin((*orphan).clone()), to: definition.state_owner(&origin.name) })),
        ([orphan, ..], _) if let Some(origin) = stateless.iter().find(|origin| origin.is_incremental) => {
            Err(RunError::new(format!(
                "there is progress for an origin `{orphan}`, which is gone, and none for `{}`, which would read everything",
                origin.name
            ))
            .advise("rename or add one origin per run, or pass --full to read everything"))
        }
        _ => Ok(None),
    }
}
