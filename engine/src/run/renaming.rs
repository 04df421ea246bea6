//! Finds the progress of an origin that has been renamed, so that it reloads nothing.

use pipeline_api::{Result, RunError};

use crate::{Definition, RunOptions, store::Store};

pub(crate) fn follow_renaming(definition: &Definition, options: &RunOptions, store: &Store) -> Result<()> {
    match find(definition, store) {
        Ok(Some((old, new))) => store.move_marks(&old, &new),
        Err(error) if !options.full => Err(error),
        _ => Ok(()),
    }
}

/// The name that its marks are saved under, and the one that they belong under now.
pub(super) fn find(definition: &Definition, store: &Store) -> Result<Option<(String, String)>> {
    let origins = || definition.stages().iter().filter(|stage| stage.is_origin);
    let saved = store.mark_owners()?;
    let is_orphan = |owner: &&String| {
        owner.starts_with('.') && origins().all(|origin| definition.mark_owner(&origin.name) != **owner)
    };
    let orphans: Vec<&String> = saved.iter().filter(is_orphan).collect();
    let new: Vec<_> =
        origins().filter(|origin| !saved.contains(&definition.mark_owner(&origin.name))).collect();
    match (&orphans[..], &new[..]) {
        ([orphan], [origin]) => Ok(Some(((*orphan).clone(), definition.mark_owner(&origin.name)))),
        ([orphan, ..], _) if let Some(origin) = new.iter().find(|origin| origin.is_incremental) => {
            Err(RunError::new(format!(
                "there is progress for an origin `{}`, which is gone, and none for `{}`, which would read everything",
                &orphan[1..],
                origin.name
            ))
            .advise("rename or add one origin per run, or pass --full to read everything"))
        }
        _ => Ok(None),
    }
}
