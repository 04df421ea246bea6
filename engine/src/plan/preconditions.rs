//! A stage's `required_fields` and `preconditions`.

use pipeline_api::{Batch, Builder, Output, Reason, Rejects, Result};
use pipeline_data::{Fault, FieldPath};
use pipeline_expression::Template;

use crate::config::settings::CommonSettings;

#[derive(Clone, Default)]
pub(crate) struct Preconditions {
    required: Vec<FieldPath>,
    preconditions: Vec<Template>,
}

impl Preconditions {
    pub(super) fn build(settings: &CommonSettings, builder: &mut Builder<'_>) -> Self {
        let (required, preconditions) = (settings.required_fields.items(), settings.preconditions.items());
        if !required.is_empty() || !preconditions.is_empty() {
            builder.depends_on("preconditions", &format!("{required:?} {preconditions:?}"));
        }
        Self {
            required: required
                .iter()
                .filter_map(|field| builder.field(&["required_fields"], field))
                .collect(),
            preconditions: preconditions
                .iter()
                .filter_map(|condition| builder.condition(&["preconditions"], condition))
                .collect(),
        }
    }

    /// Rejects the records that fail a precondition, and returns the others.
    pub(crate) fn apply(&self, batch: Batch, output: &mut Output) -> Result<Batch> {
        let mut rejects = Rejects::default();
        for path in &self.required {
            let (column, name) = (batch.field(path).ok(), path.to_string());
            // A change may leave out the fields that it does not change.
            let is_missing = |row: &usize| {
                column.as_ref().is_none_or(|column| column.is_absent(*row) && !batch.source.is_changes)
            };
            for row in (0..batch.len()).filter(is_missing) {
                let fault = Fault::new("required_field", "the record lacks this required field");
                rejects.add(row, Reason::new(fault, Some(&name)));
            }
        }
        for (number, condition) in (1..).zip(&self.preconditions) {
            let holds = rejects.allow(condition, &batch, output);
            let reason = Reason::new(
                Fault::new("precondition", format!("precondition {number} is not met")),
                condition.only_field().as_deref(),
            );
            (!&holds).set_indices().for_each(|row| rejects.add(row, reason.clone()));
        }
        if rejects.is_empty() {
            return Ok(batch);
        }
        let passed = batch.filter(&rejects.survivors(batch.len()));
        output.reject(&batch, rejects);
        passed
    }
}
