//! Parses JSON text in a field.

use pipeline_api::{
    Batch, Builder, DuplicateKeys, Output, Processor, Reason, Rejects, Result, Role, Stage, StageSettings,
};
use pipeline_data::{ColumnBuilder, FieldPath, Notation, Value};
use schemars::JsonSchema;
use serde::Deserialize;

/// Parses a field's text as JSON, with exact numbers. Blank text gives null, and a value that isn't text is left
/// as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonParserSettings {
    /// The field that holds the text.
    field: String,
    /// The field for the result. The default is `field` itself.
    into: Option<String>,
    /// What becomes of an object that has the same key twice. The default is `error`.
    duplicate_keys: Option<DuplicateKeys>,
}

impl StageSettings for JsonParserSettings {
    const TYPE: &'static str = "json_parser";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let field = builder.field(&["field"], &self.field)?;
        let into = self.into.map_or(Some(field.clone()), |into| builder.literal_field(&["into"], &into))?;
        let duplicate_keys = self.duplicate_keys.unwrap_or(DuplicateKeys::Error);
        Some(Stage::Processor(Box::new(JsonParser { field, into, duplicate_keys })))
    }
}

#[derive(Clone)]
struct JsonParser {
    field: FieldPath,
    into: FieldPath,
    duplicate_keys: DuplicateKeys,
}

impl Processor for JsonParser {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        if self.field.is_optional()
            && self.into == self.field
            && self.field.position(&input.columns).is_none()
        {
            output.emit(input);
            return Ok(());
        }
        let source = output.field(&input, &self.field)?;
        let mut rejects = Rejects::default();
        let parse = |row| match source.cells().get(row) {
            Value::String(text) if text.trim().is_empty() => Value::Null,
            Value::String(text) => Value::parse_json(text.as_bytes())
                .and_then(|value| self.duplicate_keys.check(text.as_bytes(), &value).map(|()| value))
                .map_err(|fault| rejects.add(row, Reason::new(fault, Some(&source.name))))
                .unwrap_or_default(),
            other => other,
        };
        let mut parsed = source.with_values(ColumnBuilder::collect(None, (0..input.len()).map(parse)));
        let mut batch = input.clone();
        // The parsed maps' keys were part of the text, so they are as sensitive as the text was.
        parsed.tag = parsed.tag.map(|tag| tag.with_computed_keys(true));
        let parsed = batch.field(&self.into).map_or(parsed.clone(), |old| parsed.or(&old));
        let parsed = parsed.with_notation(Notation::JsonValue);
        let failures = if self.into == self.field {
            batch.put(&self.into, parsed)
        } else {
            batch.put_derived(&self.into, parsed)
        };
        rejects.extend(failures?, Some(&self.into.to_string()));
        output.emit_survivors(&input, &batch, rejects)
    }
}
