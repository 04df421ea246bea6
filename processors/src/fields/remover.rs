//! Removes fields, or keeps only some.

use arrow_buffer::BooleanBuffer;
use pipeline_api::{
    Batch, Builder, FieldList, Formula, NestedValues, OneOrMany, Output, Processor, Rejects, Result, Role,
    Stage, StageSettings,
};
use pipeline_data::FieldPath;
use pipeline_expression::{Records, Template};
use schemars::JsonSchema;
use serde::Deserialize;

/// Removes fields, or all but some. A sensitive field that is removed from every record needs no mask.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldRemoverSettings {
    /// The fields to remove.
    fields: Option<OneOrMany<String>>,
    /// Instead of `fields`, the top-level fields to keep.
    keep: Option<OneOrMany<String>>,
    /// Removes a field only where this holds, such as `${empty f:value()}`.
    when: Option<Formula>,
}

impl StageSettings for FieldRemoverSettings {
    const TYPE: &'static str = "field_remover";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let (fields, keeps) = match (self.fields, self.keep) {
            (Some(fields), None) => (builder.fields(&["fields"], fields.items()), false),
            (None, Some(kept)) => (builder.fields(&["keep"], kept.items()), true),
            _ => return builder.error(&[], "give either `fields` or `keep`"),
        };
        if keeps && fields.paths().any(FieldPath::is_nested) {
            builder.report_error(
                &["keep"],
                "`keep` takes top-level fields; a field_mapper can pick out nested ones",
            );
        }
        let when = builder.optional_condition(&["when"], self.when.as_ref())?;
        Some(Stage::Processor(Box::new(FieldRemover { fields, keeps, when })))
    }
}

#[derive(Clone)]
struct FieldRemover {
    fields: FieldList,
    /// `fields` lists the fields to keep, and not those to remove.
    keeps: bool,
    when: Option<Template>,
}

impl Processor for FieldRemover {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let (mut batch, mut rejects) = (input.clone(), Rejects::default());
        let mut paths = self.fields.resolve(&input, output)?;
        if self.keeps {
            paths = input.field_names().map(FieldPath::named).filter(|path| !paths.contains(path)).collect();
        }
        for path in &paths {
            if self.when.is_none() && !path.is_nested() {
                batch.columns.retain(|column| &*column.name != path.name());
            } else if let Some(index) = batch.columns.iter().position(|column| *column.name == *path.name()) {
                let declared = batch.columns[index].declared.clone();
                let nested = NestedValues::new(&batch, path)?;
                let selected = self.when.as_ref().map(|when| nested.test(when, &mut rejects, output));
                nested.remove(
                    &mut batch,
                    &selected.unwrap_or_else(|| BooleanBuffer::new_set(nested.row_count())),
                )?;
                if self.when.is_none() {
                    crate::masks::untag_removed(&mut batch.columns[index], declared, path);
                }
            }
        }
        output.emit_survivors(&input, &batch, rejects)
    }
}
