//! Turns nested values into top-level fields.

use std::collections::{HashMap, HashSet};

use pipeline_api::{
    Batch, Builder, FieldList, OneOrMany, Output, Processor, Reason, Rejects, Result, Role, RowsBuilder,
    RunError, Stage, StageSettings,
};
use pipeline_data::{
    Classification, Column, Fault, FieldPath, Masking, Notation, Tag, Value, column_type, wildcard_match,
};
use pipeline_masking::is_plain_name;
use schemars::JsonSchema;
use serde::Deserialize;

/// Turns maps and lists into top-level fields with names such as `address.city` and `tags.0`.
/// An empty map or list leaves no field. A record in which two values would share a name is a bad record.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldFlattenerSettings {
    /// The top-level fields to flatten. The default is all.
    fields: Option<OneOrMany<String>>,
    /// What joins the names. The default is `.`.
    separator: Option<String>,
    /// The keys within sensitive fields that are names and not data, with `*` for any text. No mask reaches a field's
    /// name, so the run stops at any other such key that was made from sensitive text, or is not one plain word.
    #[serde(default)]
    safe_keys: OneOrMany<String>,
}

impl StageSettings for FieldFlattenerSettings {
    const TYPE: &'static str = "field_flattener";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let fields = builder.fields_or_all(&["fields"], self.fields.as_ref());
        if fields.paths().any(FieldPath::is_nested) {
            builder.report_error(&["fields"], "`fields` takes top-level fields");
        }
        builder.may_change("safe_keys");
        Some(Stage::Processor(Box::new(FieldFlattener {
            safe_keys: self.safe_keys.items().to_vec(),
            fields,
            separator: self.separator.unwrap_or(".".into()),
        })))
    }
}

#[derive(Clone)]
struct FieldFlattener {
    fields: FieldList,
    separator: String,
    safe_keys: Vec<String>,
}

impl FieldFlattener {
    /// Refuses a column in which a key that may be a sensitive value would become a field's name.
    fn check_keys(&self, column: &Column) -> Result<()> {
        let Some(tag) = &column.tag else { return Ok(()) };
        let is_data = |key: &str| {
            (tag.has_computed_keys() || !is_plain_name(key))
                && !self.safe_keys.iter().any(|safe| wildcard_match(safe, key))
        };
        let whole = [FieldPath::named(&column.name)];
        let sensitive = match column.declared.as_deref() {
            Some(Classification::Parts(parts)) => &parts[..],
            _ => &whole,
        };
        let has_data_as_key = |row| {
            let mut value = column.cells().get(row);
            sensitive.iter().any(|part| {
                let mut is_found = false;
                let searched = part.for_each_match_mut(&mut value, &mut |inner| {
                    is_found |= inner.has_key(&is_data);
                    Ok(())
                });
                is_found || (searched.is_err() && value.has_key(&is_data))
            })
        };
        if (0..column.values.len()).any(has_data_as_key) {
            let message = format!(
                "the keys within the sensitive field `{}` may be data, and would become field names, which no mask reaches",
                column.name
            );
            return Err(RunError::new(message).advise(
                "list the keys that are only names under `safe_keys`, or make values of the keys with a field_pivoter's `key_into`",
            ));
        }
        Ok(())
    }

    fn flatten<'a>(&self, name: String, value: Value<'a>, leaves: &mut Vec<(String, Value<'a>)>) {
        let mut inner = |key: &dyn std::fmt::Display, value| {
            self.flatten(format!("{name}{}{key}", self.separator), value, leaves)
        };
        match value {
            Value::Map(entries) => entries.into_iter().for_each(|(key, value)| inner(&key, value)),
            Value::List(items) => {
                items.into_iter().enumerate().for_each(|(index, value)| inner(&index, value))
            }
            leaf => leaves.push((name, leaf)),
        }
    }
}

impl Processor for FieldFlattener {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let chosen = self.fields.resolve(&input, output)?;
        let flattens = |column: &Column| {
            column_type(&column.values).is_none() && chosen.iter().any(|path| path.name() == &*column.name)
        };
        let mut rows = RowsBuilder::default();
        let mut rejects = Rejects::default();
        // For each output field, the input columns that it inherits a tag, a classification or masking from.
        let mut sources = HashMap::new();
        let flattened: Vec<bool> = input.columns.iter().map(flattens).collect();
        if input.is_empty() || !flattened.contains(&true) {
            output.emit(Batch::sparse(input));
            return Ok(());
        }
        input
            .columns
            .iter()
            .filter(|column| flattens(column))
            .try_for_each(|column| self.check_keys(column))?;
        for row in 0..input.len() {
            let mut leaves = Vec::new();
            for (column, flattens) in
                input.columns.iter().zip(&flattened).filter(|(column, _)| !column.is_absent(row))
            {
                let (start, name, value) = (leaves.len(), column.name.to_string(), column.cells().get(row));
                if *flattens {
                    self.flatten(name, value, &mut leaves)
                } else {
                    leaves.push((name, value))
                }
                if column.tag.is_some() || column.declared.is_some() || column.masking.is_some() {
                    for (name, _) in &leaves[start..] {
                        let known: &mut Vec<&Column> = sources.entry(name.clone()).or_default();
                        if known.iter().all(|other| other.name != column.name) {
                            known.push(column);
                        }
                    }
                }
            }
            let mut names = HashSet::new();
            let pushed = if leaves.iter().all(|(name, _)| names.insert(name)) {
                rows.push(&leaves)
            } else {
                Err(Fault::new(
                    "name_clash",
                    "two values would have the same name; choose another `separator`",
                ))
            };
            if let Err(fault) = pushed {
                rows.skip();
                rejects.add(row, Reason::new(fault, None));
            }
        }
        let columns = rows.finish().into_iter().map(|column| {
            let from = sources.get(&*column.name).map_or(&[][..], Vec::as_slice);
            // The classification of a nested field does not carry over to its leaves.
            let is_untouched = |only: &&&Column| from.len() == 1 && only.name == column.name;
            let whole = input.columns.iter().find(|whole| whole.name == column.name);
            Column {
                notation: whole.map_or(Notation::JsonValue, |whole| whole.notation),
                tag: Tag::union(from.iter().flat_map(|source| &source.tag)),
                declared: from.first().filter(is_untouched).and_then(|only| only.declared.clone()),
                masking: from.iter().filter_map(|source| source.masking.clone()).reduce(Masking::and),
                ..column
            }
        });
        output.emit_survivors(
            &input,
            &crate::computed_names::with_named_fields(&input.clone().sparse(), columns.collect())?,
            rejects,
        )
    }
}
