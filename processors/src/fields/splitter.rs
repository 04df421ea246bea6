//! Cuts one field's text into several fields.

use pipeline_api::{Batch, Builder, Output, Processor, Reason, Rejects, Result, Role, Stage, StageSettings};
use pipeline_data::{Column, ColumnBuilder, Fault, FieldPath, Type, Value};
use pipeline_expression::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;

/// Cuts a field's text at a separator, into fields. The last one takes all the rest, and none is trimmed.
/// A null gives nulls.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldSplitterSettings {
    /// The field to cut.
    field: String,
    /// The text between the pieces.
    separator: Option<String>,
    /// Instead of `separator`, a regular expression.
    regex: Option<String>,
    /// The fields for the pieces.
    into: Vec<String>,
    /// Fills the fields left over with null. Otherwise too few pieces make a bad record.
    #[serde(default)]
    allow_fewer: bool,
    /// Keeps a top-level `field`, which is otherwise removed.
    #[serde(default)]
    keep_original: bool,
}

impl StageSettings for FieldSplitterSettings {
    const TYPE: &'static str = "field_splitter";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let separator = match (self.separator, self.regex) {
            (Some(text), None) if !text.is_empty() => builder.check(&["separator"], Pattern::literal(&text)),
            (None, Some(regex)) => builder.check(&["regex"], Pattern::anywhere(&regex)),
            _ => builder.error(&[], "give either `separator` or `regex`"),
        };
        if self.into.len() < 2 {
            builder.report_error(&["into"], "`into` needs at least two fields");
        }
        let into = crate::collect_all(self.into.iter().map(|name| builder.field_name(&["into"], name)));
        let field = builder.field(&["field"], &self.field)?;
        Some(Stage::Processor(Box::new(FieldSplitter {
            field,
            separator: separator?,
            into: into?,
            allow_fewer: self.allow_fewer,
            keep_original: self.keep_original,
        })))
    }
}

#[derive(Clone)]
struct FieldSplitter {
    field: FieldPath,
    separator: Pattern,
    into: Vec<String>,
    allow_fewer: bool,
    keep_original: bool,
}

impl FieldSplitter {
    fn split<'v>(&self, value: &'v Value<'_>) -> Result<Vec<&'v str>, Fault> {
        match value {
            Value::Null => Ok(Vec::new()),
            Value::String(text) => match self.separator.split(text, self.into.len())? {
                pieces if pieces.len() == self.into.len() || self.allow_fewer => Ok(pieces),
                _ => Err(Fault::new(
                    "split",
                    format!("has fewer than {} pieces; set `allow_fewer` if that is fine", self.into.len()),
                )),
            },
            other => Err(Fault::new("split", format!("only text can be split, not a {}", other.kind()))),
        }
    }
}

impl Processor for FieldSplitter {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let source = output.field(&input, &self.field)?;
        let mut rejects = Rejects::default();
        let mut builders: Vec<_> =
            self.into.iter().map(|_| ColumnBuilder::new(Some(Type::String), input.len())).collect();
        for row in 0..input.len() {
            let value = source.cells().get(row);
            let pieces = self
                .split(&value)
                .map_err(|fault| rejects.add(row, Reason::new(fault, Some(&source.name))))
                .unwrap_or_default();
            builders
                .iter_mut()
                .enumerate()
                .for_each(|(index, builder)| builder.push(&pieces.get(index).copied().into()));
        }
        let mut batch = input.clone();
        batch.columns.retain(|column| self.keep_original || column.name != source.name);
        for (name, builder) in self.into.iter().zip(builders) {
            let piece =
                Column { name: name.as_str().into(), declared: None, ..source.with_values(builder.finish()) };
            batch.set(
                FieldPath::named(name).column(&batch.columns).map_or(piece.clone(), |old| piece.or(old)),
            );
        }
        output.emit_survivors(&input, &batch, rejects)
    }
}
