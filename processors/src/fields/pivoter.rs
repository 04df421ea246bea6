//! Makes a record for each element of a list or a map.

use arrow_array::ArrayRef;
use pipeline_api::{
    Batch, Builder, NestedValues, Output, Processor, Reason, Rejects, Result, Role, Stage, StageSettings,
};
use pipeline_data::{Column, ColumnBuilder, Fault, FieldPath, Value};
use pipeline_expression::Records;
use schemars::JsonSchema;
use serde::Deserialize;

/// Makes a copy of the record for each element of a list, or each value of a map.
/// Any other value makes a bad record.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldPivoterSettings {
    /// The list or map.
    field: String,
    /// The field for the element, in which case `field` is removed. The default is `field` itself.
    into: Option<String>,
    /// A field for the element's key, or its position from 0.
    key_into: Option<String>,
    /// Keeps a record whose list is empty, null or missing, with a null element. Otherwise it is filtered.
    #[serde(default)]
    keep_empty: bool,
}

impl StageSettings for FieldPivoterSettings {
    const TYPE: &'static str = "field_pivoter";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let into = self.into.and_then(|into| builder.field_name(&["into"], &into));
        let key = self.key_into.and_then(|key| builder.field_name(&["key_into"], &key));
        let element_name =
            into.clone().or_else(|| Some(FieldPath::parse_input(&self.field).ok()?.name().to_owned()));
        if key.is_some() && key == element_name {
            builder
                .report_error(&["key_into"], "`key_into` would overwrite the element; give it another name");
        }
        Some(Stage::Processor(Box::new(FieldPivoter {
            field: builder.field(&["field"], &self.field)?,
            into,
            key,
            keep_empty: self.keep_empty,
        })))
    }
}

#[derive(Clone)]
struct FieldPivoter {
    field: FieldPath,
    into: Option<String>,
    key: Option<String>,
    keep_empty: bool,
}

impl Processor for FieldPivoter {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let source = output.field(&input, &self.field)?;
        let mut rejects = Rejects::default();
        let mut rows = Vec::new();
        let (mut keys, mut elements) = (ColumnBuilder::new(None, 0), ColumnBuilder::new(None, 0));
        for row in 0..input.len() {
            let mut pairs: Vec<(Value<'_>, Value<'_>)> = match source.cells().get(row) {
                Value::Null => Vec::new(),
                Value::List(items) => (0i64..).map(Value::Long).zip(items).collect(),
                Value::Map(entries) => entries.into_iter().map(|(key, value)| (key.into(), value)).collect(),
                other => {
                    let fault =
                        Fault::new("pivot", format!("expected a list or a map, found a {}", other.kind()));
                    rejects.add(row, Reason::new(fault, Some(&source.name)));
                    continue;
                }
            };
            if pairs.is_empty() && self.keep_empty {
                pairs.push((Value::Null, Value::Null));
            }
            output.filtered(usize::from(pairs.is_empty()));
            output.created(pairs.len().saturating_sub(1));
            for (key, element) in &pairs {
                rows.push(row);
                keys.push(key);
                elements.push(element);
            }
        }
        // The list is removed before the record is copied, or else every copy would carry the whole list.
        let mut batch = input.clone();
        let nested = NestedValues::new(&input, &self.field)?;
        match self.into {
            None => nested.replace(&mut batch, &Column::lacking("", nested.row_count()), None)?,
            Some(_) if self.field.is_nested() => nested.remove(&mut batch, &nested.present())?,
            Some(_) => batch.columns.retain(|column| column.name != source.name),
        }
        let target = self.into.as_deref().map_or_else(|| self.field.clone(), FieldPath::named);
        let (keys, elements, sizes) = (keys.finish(), elements.finish(), batch.row_sizes());
        output.emit_in_pieces(rows.iter().map(|row| sizes[*row]), |piece| {
            let column = |name: &str, values: &ArrayRef| {
                Column::new(name, values.slice(piece.start, piece.len())).with_tag(source.tag.clone())
            };
            let mut batch = batch.take(rows[piece.clone()].iter().copied())?;
            batch.put(&target, column("", &elements).with_fingerprints_of(source.masking.as_ref()))?;
            if let Some(key) = &self.key {
                batch.set(column(key, &keys));
            }
            Ok(batch)
        })?;
        output.reject(&input, rejects);
        Ok(())
    }
}
