//! Empties the targets' copies, for `pipeline reset`.

use pipeline_api::{ProgressRecord, Result, RunError};

use crate::{
    attempt::options::RunOptions,
    plan::definition::Definition,
    progress::{
        head::{Body, Head, Owed},
        member::Members,
        survey::Survey,
        writer::ProgressWriter,
    },
    state::store::Store,
};

/// An emptied copy still says that its destination has had records, so that the next run does not double them.
pub(crate) fn reset_copies(definition: &Definition, store: &Store) -> Result<()> {
    let options = RunOptions::default();
    if store.entries(&crate::state::owner::StateOwner::Copies)?.is_empty() && !store.receipts()?.is_empty() {
        // Only the store knows yet that the destinations have had records.
        _ = ProgressWriter::sync(definition, store, false);
    }
    let Ok(survey) = Survey::take(definition, &options, store) else {
        // A copy that cannot be read is removed. A target that cannot be reached fails again here.
        let members = Members::of(definition, &definition.plan_for_now()?, None)?;
        let mut keepers = members.list.iter().filter_map(|member| member.keeper.as_ref());
        return keepers.try_for_each(|own| own.with(|keeper, place| keeper.remove(place, &own.feed)));
    };
    for (member, finding) in survey.members.list.iter().zip(&survey.findings) {
        let (Some(own), Some(copy)) = (&member.keeper, finding.copy()) else { continue };
        if survey.needs().remembers || !copy.head.is_finished() {
            let head = Head {
                token: uuid::Uuid::new_v4().simple().to_string(),
                pipeline: definition.name().into(),
                inputs: survey.needs().inputs.clone(),
                is_reset: true,
                followers: Vec::new(),
                owed: Owed::default(),
                ..copy.head.clone()
            };
            let record = ProgressRecord {
                feed: own.feed.clone(),
                number: finding.own.as_ref().map_or(1, |copy| copy.number + 1),
                head: serde_json::to_string(&head).map_err(RunError::internal)?,
                body: serde_json::to_string(&Body::default()).map_err(RunError::internal)?,
                is_whole: true,
            };
            own.with(|keeper, place| keeper.append(place, &record))?;
        } else {
            own.with(|keeper, place| keeper.remove(place, &own.feed))?;
        }
        if let Some(former) =
            finding.inherited.as_ref().filter(|former| former.head.inputs == survey.needs().inputs)
        {
            own.with(|keeper, place| keeper.remove(place, &former.feed))?;
        }
    }
    Ok(())
}
