//! Where each sensitive field goes in a preview, and which rules mask it. The columns' own tags tell.

use indexmap::{IndexMap, IndexSet};
use pipeline_api::Batch;
use pipeline_data::{Column, FieldPath, Tag};
use pipeline_engine::{Definition, Traced};
use serde::Serialize;

use super::veil::Veil;

#[derive(Default, Serialize)]
pub(super) struct Journey {
    field: String,
    /// The stages that put it out, in order, and whether any of it is unmasked there.
    stages: IndexMap<String, bool>,
    masks: IndexSet<Mask>,
    arrivals: IndexSet<Arrival>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Mask {
    stage: String,
    rule: String,
    method: String,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Arrival {
    stage: String,
    /// The field's name there, or that of one computed from it.
    column: String,
    /// `None` for a destination that keeps nothing.
    location: Option<String>,
    is_masked: bool,
}

/// The columns that come of sensitive fields, once with the name of each such field, and whether a mask has dealt with it.
fn descendants<'a>(
    batches: impl IntoIterator<Item = &'a Batch>,
) -> impl Iterator<Item = (&'a str, &'a Column, bool)> {
    batches.into_iter().flat_map(|batch| &batch.columns).flat_map(|column| {
        let unmasked = || column.tag.iter().flat_map(Tag::sources);
        let former = column.masking.iter().flat_map(|masking| &masking.former_tag).flat_map(Tag::sources);
        let masked = former.filter(move |field| unmasked().all(|other| other != *field));
        unmasked()
            .map(move |field| (field, column, false))
            .chain(masked.map(move |field| (field, column, true)))
    })
}

pub(super) fn follow(definition: &Definition, traced: &[Traced], veil: &Veil) -> Vec<Journey> {
    let mut journeys: IndexMap<&str, Journey> = IndexMap::new();
    for (outline, traced) in definition.stages().iter().zip(traced) {
        let stage = || traced.stage.clone();
        let outputs = traced.outputs.iter().flat_map(|(_, batches)| batches);
        // A destination that refuses a field has no output to show for it.
        let batches: Vec<&Batch> =
            if outline.destination.is_some() { traced.input.iter().collect() } else { outputs.collect() };
        for (field, column, is_masked) in descendants(batches) {
            let journey = journeys.entry(field).or_default();
            *journey.stages.entry(stage()).or_default() |= !is_masked;
            journey.arrivals.extend(outline.destination.as_ref().map(|contract| Arrival {
                stage: stage(),
                column: veil.scrub(&column.name),
                location: contract.location.as_deref().map(|location| veil.scrub(location)),
                is_masked,
            }));
            let covers = |path: &str| FieldPath::parse(path).is_ok_and(|path| path.name() == &*column.name);
            let applied = traced.coverage.iter().filter(|coverage| covers(&coverage.column));
            journey.masks.extend(applied.filter_map(|coverage| {
                Some(Mask { stage: stage(), rule: coverage.rule.clone()?, method: coverage.method.clone() })
            }));
        }
    }
    journeys.into_iter().map(|(field, journey)| Journey { field: veil.scrub(field), ..journey }).collect()
}
