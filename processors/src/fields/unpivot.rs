//! Makes a record for each of several fields.

use arrow_buffer::BooleanBuffer;
use pipeline_api::{
    Batch, Builder, FieldList, OneOrMany, Output, Processor, Reason, Rejects, Result, Role, RunError, Stage,
    StageSettings,
};
use pipeline_data::{
    Cells, Classification, Column, ColumnBuilder, Fault, Notation, Tag, Type, Value, column_type, folded,
    same_name, wildcard_match,
};
use pipeline_expression::Records;
use schemars::JsonSchema;
use serde::Deserialize;

/// Turns columns into rows: each of some fields becomes a record with that field's name and value, and a copy of the
/// other fields. A field that a record lacks gives no record.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnpivotSettings {
    /// The fields that become records. A name may hold `*`, or end in `?` if the field may be missing.
    fields: Option<OneOrMany<String>>,
    /// Instead of `fields`: the fields to copy. All the others become records, so a column that a later file adds does too.
    keep: Option<OneOrMany<String>>,
    /// The field for the name. The default is `name`.
    name_into: Option<String>,
    /// The field for the value. The default is `value`.
    value_into: Option<String>,
    /// Makes no record of a null. A record of which nothing comes is filtered.
    #[serde(default)]
    skip_nulls: bool,
}

impl StageSettings for UnpivotSettings {
    const TYPE: &'static str = "unpivot";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let name_into = builder.field_name(&["name_into"], self.name_into.as_deref().unwrap_or("name"));
        let value_into = builder.field_name(&["value_into"], self.value_into.as_deref().unwrap_or("value"));
        let (setting, names) = match (&self.fields, &self.keep) {
            (Some(names), None) => ("fields", names),
            (None, Some(names)) => ("keep", names),
            _ => return builder.error(&[], "give either `fields` or `keep`"),
        };
        let listed = builder.fields(&[setting], names.items());
        if let Some(path) = listed.paths().find(|path| path.is_nested()) {
            return builder.error(&[setting], format!("`{path}` is nested; put a field_flattener first"));
        }
        let (name_into, value_into) = (name_into?, value_into?);
        if same_name(&name_into, &value_into) {
            return builder.error(&[], "`name_into` and `value_into` name the same field");
        }
        let lists_kept = self.keep.is_some();
        let unpivot = Unpivot { listed, lists_kept, name_into, value_into, skips_nulls: self.skip_nulls };
        Some(Stage::Processor(Box::new(unpivot)))
    }
}

#[derive(Clone)]
struct Unpivot {
    listed: FieldList,
    /// The listed fields are those that stay.
    lists_kept: bool,
    name_into: String,
    value_into: String,
    skips_nulls: bool,
}

impl Unpivot {
    /// A listed column has the name as `fields` spells it, which stays when a header changes its letter case.
    fn name_of<'a>(&'a self, column: &'a Column, is_sparse: bool) -> &'a str {
        let listed =
            || self.listed.paths().map(|path| path.name()).filter(|_| !self.lists_kept && !is_sparse);
        let name = listed()
            .find(|name| *name == &*column.name)
            .or_else(|| listed().find(|name| same_name(name, &column.name)));
        name.unwrap_or(&column.name)
    }

    /// The columns that become records, in the order of those records, and the columns that stay.
    fn divide<'a>(&self, batch: &'a Batch, output: &mut Output) -> Result<(Vec<&'a Column>, Vec<Column>)> {
        let found = self.listed.resolve(batch, output)?;
        let place = |column: &Column| match batch.is_sparse {
            // Which spellings of a name a sparse batch has depends on its other records, so all of them count.
            true => self.listed.paths().position(|path| wildcard_match(path.name(), &column.name)),
            false => found.iter().position(|path| path.name() == &*column.name),
        };
        let (mut turned, kept): (Vec<&Column>, Vec<&Column>) =
            batch.columns.iter().partition(|column| place(column).is_some() != self.lists_kept);
        if batch.is_sparse {
            // So does the order of its columns.
            turned.sort_by_cached_key(|column| (folded(&column.name), column.name.clone()));
        } else if turned.is_empty() && !batch.is_empty() {
            return Err(RunError::new(format!(
                "the records of {} have no field to unpivot",
                batch.source.name
            ))
            .advise("correct `fields` or `keep`; `pipeline preview` shows the fields"));
        }
        turned.sort_by_cached_key(|column| place(column));
        for (setting, name) in [("name_into", &self.name_into), ("value_into", &self.value_into)] {
            if kept.iter().any(|column| same_name(&column.name, name)) {
                return Err(RunError::new(format!("the records already have a field `{name}`"))
                    .advise(format!("set `{setting}` to another name")));
            }
        }
        Ok((turned, kept.into_iter().cloned().collect()))
    }
}

/// Gives the column of values what is known of the columns that they came from.
fn inheriting(column: Column, sources: &[&Column]) -> Column {
    let tag = Tag::union(sources.iter().flat_map(|source| &source.tag)).map(Tag::unpivoted);
    let declared = sources.iter().map(|source| source.declared.clone()).reduce(Classification::in_common);
    // Declared parts are paths that start with the name of their field.
    let declared = declared.flatten().filter(|declared| !matches!(**declared, Classification::Parts(_)));
    let typed = sources.iter().filter(|source| !source.values.data_type().is_null());
    let notation =
        typed.map(|source| source.notation).reduce(Notation::in_common).unwrap_or(Notation::Unknown);
    let column = Column { tag, declared, notation, ..column };
    sources.iter().fold(column, |column, source| column.with_fingerprints_of(source.masking.as_ref()))
}

/// A destination fills what a change of key lacks from the row of the delete just before it. Unpivoted, that would be
/// another field's row. So the pairs are undone, and an update that depends on its pair is rejected.
fn without_key_changes(input: &Batch, rejects: &mut Rejects) -> Batch {
    let mut batch = input.clone();
    let position = batch.attributes.iter().position(|column| &*column.name == Batch::KEY_CHANGE);
    let Some(position) = position.filter(|_| input.source.is_changes) else { return batch };
    for row in batch.attributes.remove(position).filled().set_indices() {
        if input.attribute("operation", row).0.as_str() != Some("delete")
            && let Some(lacking) = input.columns.iter().find(|column| column.is_absent(row))
        {
            let cause = "a change of key left this value out; give the table REPLICA IDENTITY FULL";
            rejects.add(row, Reason::new(Fault::new("missing_field", cause), Some(&lacking.name)));
        }
    }
    batch
}

impl Processor for Unpivot {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let (turned, kept) = self.divide(&input, output)?;
        let cells: Vec<Cells<'_>> = turned.iter().map(|column| column.cells()).collect();
        // Each new record's row in the input, and its index in `turned`.
        let mut picks: Vec<(usize, usize)> = Vec::new();
        let mut rejects = Rejects::default();
        let unpaired = without_key_changes(&input, &mut rejects);
        for row in rejects.survivors(input.len()).set_indices() {
            // What a change lacks is unknown and not missing: a delete must reach every record that its row once made.
            let is_made = |index: &usize| match turned[*index].is_absent(row) {
                true => input.source.is_changes,
                false => !(self.skips_nulls && cells[*index].is_null(row)),
            };
            let before = picks.len();
            picks.extend((0..turned.len()).filter(is_made).map(|index| (row, index)));
            output.filtered(usize::from(picks.len() == before));
            output.created((picks.len() - before).saturating_sub(1));
        }
        let names: Vec<&str> = turned.iter().map(|column| self.name_of(column, input.is_sparse)).collect();
        let kept = unpaired.with_columns(kept);
        let sizes = kept.row_sizes();
        output.emit_in_pieces(
            picks.iter().map(|(row, index)| sizes[*row] + names[*index].len()),
            |piece| {
                let picks = &picks[piece];
                let mut batch = kept.take(picks.iter().map(|(row, _)| *row))?;
                let names = picks.iter().map(|(_, index)| Value::from(names[*index]));
                batch
                    .columns
                    .push(Column::new(&*self.name_into, ColumnBuilder::collect(Some(Type::String), names)));
                let kind = turned.iter().find_map(|column| column_type(&column.values));
                let values =
                    ColumnBuilder::collect(kind, picks.iter().map(|(row, index)| cells[*index].get(*row)));
                let absent: BooleanBuffer =
                    picks.iter().map(|(row, index)| turned[*index].is_absent(*row)).collect();
                let values = Column::new(&*self.value_into, values).with_absent(absent);
                batch.columns.push(inheriting(values, &turned));
                Ok(batch)
            },
        )?;
        output.reject(&input, rejects);
        Ok(())
    }
}
