//! Finds the state of a stage that has been renamed, so that an origin does not load everything again, and a
//! deduplicator does not forget.

use std::collections::BTreeMap;

use pipeline_api::{Result, RunError};

use crate::{
    attempt::options::RunOptions,
    plan::definition::{Definition, StageOutline},
    progress::head::shorten,
    state::{owner::StateOwner, store::Store},
};

/// Two of the settings in a fingerprint.
const TYPE: &str = "`type`";
const INPUT: &str = "`input`";

pub(crate) struct RenamedStage {
    pub from: StateOwner,
    pub to: StateOwner,
}

/// Moves each renamed stage's state to its new name. Under `--full` a doubt is no error, since no state is needed.
pub(crate) fn adopt_renamed_state(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
) -> Result<()> {
    let found = find_renamed_origin(definition, store).and_then(|origin| {
        Ok(origin.into_iter().chain(find_renamed_processors(definition, store)?).collect::<Vec<_>>())
    });
    match found {
        Ok(renamed) => renamed.iter().try_for_each(|RenamedStage { from, to }| store.move_entries(from, to)),
        Err(error) if !options.full => Err(error),
        Err(_) => Ok(()),
    }
}

/// A processor of the last run that has state and is gone counts as renamed to a new one of its type: to the only one, or
/// else to the only one with its settings.
fn find_renamed_processors(definition: &Definition, store: &Store) -> Result<Vec<RenamedStage>> {
    let (Some(last), saved) = (store.latest_run()?, store.state_owners()?) else { return Ok(Vec::new()) };
    let settings_of = |fingerprint: &BTreeMap<String, String>, stage: &str| -> BTreeMap<String, String> {
        let ending = format!(" of stage `{stage}`");
        let own = shorten(fingerprint).into_iter();
        own.filter_map(|(setting, digest)| Some((setting.strip_suffix(&ending)?.to_owned(), digest)))
            .collect()
    };
    let is_new = |stage: &&StageOutline| {
        let is_processor = stage.is_incremental && !stage.is_origin && stage.destination.is_none();
        is_processor
            && settings_of(&last.fingerprint, &stage.name).is_empty()
            && !saved.contains(&definition.state_owner(&stage.name))
    };
    let mut new: Vec<_> = definition
        .stages()
        .iter()
        .filter(is_new)
        .map(|stage| (&stage.name, settings_of(definition.fingerprint(), &stage.name)))
        .collect();
    let gone = saved.iter().filter_map(|owner| match owner {
        StateOwner::Stage(name) if definition.stages().iter().all(|stage| stage.name != *name) => {
            Some((name, settings_of(&last.fingerprint, name)))
        }
        _ => None,
    });
    let gone: Vec<_> = gone.collect();
    let mut renamed = Vec::new();
    for (name, settings) in &gone {
        let is_of_type = |other: &BTreeMap<String, String>| {
            settings.contains_key(TYPE) && other.get(TYPE) == settings.get(TYPE)
        };
        let mut heirs: Vec<usize> = (0..new.len()).filter(|index| is_of_type(&new[*index].1)).collect();
        let Some(first) = heirs.first().map(|index| new[*index].0) else { continue };
        if heirs.len() > 1 || gone.iter().filter(|(_, other)| is_of_type(other)).count() > 1 {
            heirs.retain(|index| {
                new[*index]
                    .1
                    .iter()
                    .all(|(setting, digest)| setting == INPUT || settings.get(setting) == Some(digest))
            });
        }
        let [heir] = heirs[..] else {
            return Err(RunError::new(format!(
                "the stage `{name}` is gone, and what it remembers may belong to `{first}`"
            ))
            .advise("rename one such stage per run, and add others in a later one"));
        };
        renamed.push(RenamedStage {
            from: StateOwner::Stage((*name).clone()),
            to: definition.state_owner(new.remove(heir).0),
        });
    }
    Ok(renamed)
}

/// An origin counts as renamed if it is the only one without state, and the state of exactly one origin is left over.
/// Fails if state is left over that may belong to an incremental origin, but it is not clear to which.
pub(crate) fn find_renamed_origin(definition: &Definition, store: &Store) -> Result<Option<RenamedStage>> {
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
        ([orphan], [origin]) => Ok(Some(RenamedStage { from: StateOwner::Origin((*orphan).clone()), to: definition.state_owner(&origin.name) })),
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
