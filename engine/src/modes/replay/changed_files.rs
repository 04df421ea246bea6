//! Looks for source files that have been edited since their rejects were listed.

use std::collections::{HashMap, HashSet};

use pipeline_api::Result;

use crate::{
    execute::reread::loaded_part,
    plan::definition::Definition,
    progress::writer::ProgressWriter,
    state::{
        records::reject::{LoadedPart, RejectGroup},
        store::Store,
    },
};

/// A file in which only rejected records were changed becomes the version that was loaded: its rejects are replayed from
/// it, and no run loads it again. That holds whether or not a replay follows. Returns, by source key, what to do about
/// each other changed file.
pub(super) fn adopt_corrected_files(
    definition: &Definition,
    store: &Store,
    selected: &[RejectGroup],
) -> Result<HashMap<String, String>> {
    let mut by_source: HashMap<String, Vec<RejectGroup>> = HashMap::new();
    store
        .rejects()?
        .into_iter()
        .for_each(|group| by_source.entry(group.source_key()).or_default().push(group));
    let (mut changed, mut seen) = (HashMap::new(), HashSet::new());
    for (name, origin) in definition.plan_for_now()?.origins() {
        // Where files are archived or deleted, another of the same name is a new delivery.
        let is_name_reused = origin.input_releaser().is_some();
        let Some(origin) = origin.as_rereadable() else { continue };
        let owner = definition.state_owner(name);
        let entries = store.entries(&owner)?;
        let is_own = |group: &&RejectGroup| {
            group.origin.as_deref() == Some(name) && group.source.is_file && !group.is_superseded
        };
        for group in selected.iter().filter(is_own).filter(|group| seen.insert(group.source_key())) {
            let version =
                origin.changed_version(&entries, &group.source).map_err(|error| error.in_stage(name))?;
            let Some((present, loaded)) = version else { continue };
            let all = by_source.get(&group.source_key()).map_or(&[][..], Vec::as_slice);
            let multiplier = all
                .iter()
                .filter(|group| group.is_outstanding())
                .find_map(|group| group.route.multiplied_by.as_ref());
            let why = match (all.iter().find_map(|group| group.loaded_part.as_ref()), multiplier) {
                (None, _) => {
                    " since it was read; load it with `pipeline run`, which settles its rejects".into()
                }
                (Some(LoadedPart { digest: None, .. }), _) => {
                    ", and its other records cannot be compared, since they are sensitive and their run had no mask key".into()
                }
                (Some(_), Some(stage)) => format!(
                    ", and to read its lines again would repeat the other records that `{stage}` made of them"
                ),
                (Some(part), None) => {
                    if loaded_part(definition, name, &entries, &present, part.rejected.clone())?.as_ref() == Some(part)
                    {
                        let entries: Vec<_> = owner.clone().own(loaded).collect();
                        store.adopt_version(&group.source, &present, &entries)?;
                        ProgressWriter::sync(definition, store, false)?;
                        tracing::info!("{} has changed only in its rejected records", present.name);
                        continue;
                    }
                    " in more than its rejected records; change only those, each on the line that it has"
                        .into()
                }
            };
            if !is_name_reused {
                let advice = format!("or replay the error records with --from {}", group.location);
                changed
                    .insert(group.source_key(), format!("{} has changed{why}; {advice}", group.source.name));
            }
        }
    }
    Ok(changed)
}
