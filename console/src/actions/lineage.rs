//! Where each sensitive field goes in a preview, and which rules mask it. This is read from the columns' tags.

use indexmap::{IndexMap, IndexSet};
use pipeline_api::Batch;
use pipeline_data::{Column, FieldPath, Tag};
use pipeline_engine::{Definition, StageTrace};
use serde::Serialize;

use crate::redaction::SecretRedactor;

#[derive(Default, Serialize)]
pub(crate) struct FieldLineage {
    field: String,
    /// The stages whose output has the field, in order, each with whether any of the field is unmasked there.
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
    /// The name of the field at the destination, or of a field computed from it.
    column: String,
    /// `None` for a destination that keeps nothing.
    location: Option<String>,
    is_masked: bool,
}

/// Each pair of a sensitive field and a column that is derived from it, with whether the column is masked.
fn derived_columns<'a>(
    batches: impl IntoIterator<Item = &'a Batch>,
) -> impl Iterator<Item = (&'a str, &'a Column, bool)> {
    batches.into_iter().flat_map(|batch| &batch.columns).flat_map(|column| {
        let unmasked = || column.tag.iter().flat_map(Tag::sources);
        let former = column.masking.iter().flat_map(|masking| &masking.original_tag).flat_map(Tag::sources);
        let masked = former.filter(move |field| unmasked().all(|other| other != *field));
        unmasked()
            .map(move |field| (field, column, false))
            .chain(masked.map(move |field| (field, column, true)))
    })
}

pub(crate) fn trace_sensitive_fields(
    definition: &Definition,
    traced: &[StageTrace],
    redactor: &SecretRedactor,
) -> Vec<FieldLineage> {
    let mut lineages: IndexMap<&str, FieldLineage> = IndexMap::new();
    for (outline, traced) in definition.stages().iter().zip(traced) {
        let stage = || traced.stage.clone();
        let outputs = traced.outputs.iter().flat_map(|(_, batches)| batches);
        // A destination's input is used, since a destination that refuses a sensitive field has no output.
        let batches: Vec<&Batch> =
            if outline.destination.is_some() { traced.input.iter().collect() } else { outputs.collect() };
        for (field, column, is_masked) in derived_columns(batches) {
            let lineage = lineages.entry(field).or_default();
            *lineage.stages.entry(stage()).or_default() |= !is_masked;
            lineage.arrivals.extend(outline.destination.as_ref().map(|destination| Arrival {
                stage: stage(),
                column: redactor.scrub(&column.name),
                location: destination.location.as_deref().map(|location| redactor.scrub(location)),
                is_masked,
            }));
            let covers = |path: &str| FieldPath::parse(path).is_ok_and(|path| path.name() == &*column.name);
            let applied = traced.coverage.iter().filter(|coverage| covers(&coverage.column));
            lineage.masks.extend(applied.filter_map(|coverage| {
                Some(Mask { stage: stage(), rule: coverage.rule.clone()?, method: coverage.method.clone() })
            }));
        }
    }
    lineages
        .into_iter()
        .map(|(field, lineage)| FieldLineage { field: redactor.scrub(field), ..lineage })
        .collect()
}
