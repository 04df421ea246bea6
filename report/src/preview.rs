//! A stage's first output records, each beside the input record that it came from. Outside PROD, sensitive values are
//! withheld.

use std::collections::HashMap;

use pipeline_api::{Batch, Environment};
use pipeline_data::{Column, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    None,
    Changed,
    Added,
}

pub enum PreviewValue {
    Absent,
    Null,
    Withheld,
    Text(String),
}

pub struct PreviewCell {
    pub after: PreviewValue,
    /// The value as it entered the stage.
    pub before: PreviewValue,
    pub change: Change,
}

pub struct PreviewField {
    pub name: String,
    /// The type of the field's first value that is not null.
    pub kind: &'static str,
    /// One cell for each record.
    pub cells: Vec<PreviewCell>,
}

#[derive(Default)]
pub struct PreviewTable {
    /// For each record, where it was read, such as `line 3`.
    pub places: Vec<String>,
    pub fields: Vec<PreviewField>,
    /// The fields that the stage removed from these records.
    pub removed: Vec<String>,
    /// How many records came out of the stage, shown or not.
    pub count: usize,
}

type Row<'a> = (&'a Batch, usize);

fn rows(batches: &[Batch]) -> impl Iterator<Item = Row<'_>> {
    batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| (batch, row)))
}

fn source_position<'a>((batch, row): Row<'a>) -> (&'a str, u64) {
    let (source, position) = batch.origin_of(row);
    (&source.name, position)
}

fn fields<'a>((batch, row): Row<'a>) -> impl Iterator<Item = (&'a Column, Value<'a>)> {
    batch
        .columns
        .iter()
        .filter(move |column| !column.is_absent(row))
        .map(move |column| (column, column.cells().get(row)))
}

fn field<'a>(record: Row<'a>, name: &str) -> Option<(&'a Column, Value<'a>)> {
    fields(record).find(|(column, _)| *column.name == *name)
}

fn preview_value(field: Option<(&Column, Value<'_>)>, environment: Environment) -> PreviewValue {
    match field {
        None => PreviewValue::Absent,
        Some((column, _)) if column.tag.is_some() && !environment.is_production() => PreviewValue::Withheld,
        Some((_, Value::Null)) => PreviewValue::Null,
        Some((_, value)) => PreviewValue::Text(value.into_text().into_owned()),
    }
}

impl PreviewTable {
    /// The first records of `output`, each compared with the record of `input` that was read from the same place.
    pub fn of(input: &[Batch], output: &[Batch], max_records: usize, environment: Environment) -> Self {
        let mut input_by_position: HashMap<(&str, u64), Row<'_>> = HashMap::new();
        for record in rows(input) {
            input_by_position.entry(source_position(record)).or_insert(record);
        }
        let records: Vec<(Row<'_>, Option<Row<'_>>)> = rows(output)
            .take(max_records)
            .map(|record| (record, input_by_position.get(&source_position(record)).copied()))
            .collect();
        let names: indexmap::IndexSet<&str> =
            records.iter().flat_map(|(record, _)| fields(*record)).map(|(column, _)| &*column.name).collect();
        let cell = |name: &str, record: Row<'_>, before: Option<Row<'_>>| {
            let (new, old) = (field(record, name), before.and_then(|before| field(before, name)));
            // The values are compared as `Debug` text, in which NaN equals itself.
            let change = match (&old, &new) {
                (Some((_, old)), Some((_, new))) if format!("{old:?}") != format!("{new:?}") => {
                    Change::Changed
                }
                (None, Some(_)) if !input.is_empty() => Change::Added,
                _ => Change::None,
            };
            PreviewCell {
                after: preview_value(new, environment),
                before: preview_value(old, environment),
                change,
            }
        };
        let describe = |name: &&str| PreviewField {
            name: (*name).into(),
            kind: (records.iter().filter_map(|(record, _)| field(*record, name)))
                .find(|(_, value)| !value.is_null())
                .map_or("", |(_, value)| value.kind()),
            cells: records.iter().map(|(record, before)| cell(name, *record, *before)).collect(),
        };
        let input_names = records
            .iter()
            .filter_map(|(_, before)| *before)
            .flat_map(fields)
            .map(|(column, _)| &*column.name);
        let removed: indexmap::IndexSet<&str> = input_names.filter(|name| !names.contains(name)).collect();
        let place = |((batch, row), _): &(Row<'_>, _)| {
            let (source, position) = batch.origin_of(*row);
            format!("{} {position}", source.unit())
        };
        Self {
            places: records.iter().map(place).collect(),
            fields: names.iter().map(describe).collect(),
            removed: removed.into_iter().map(str::to_owned).collect(),
            count: output.iter().map(Batch::len).sum(),
        }
    }
}
