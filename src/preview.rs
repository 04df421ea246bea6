//! What a stage made of a few records, beside what they were. Outside PROD it holds no sensitive value.

use std::collections::HashMap;

use pipeline_api::{Batch, Environment};
use pipeline_data::{Column, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    None,
    Changed,
    Added,
}

pub enum Shown {
    Absent,
    Null,
    Withheld,
    Text(String),
}

pub struct Cell {
    pub shown: Shown,
    /// As it entered the stage.
    pub before: Shown,
    pub change: Change,
}

pub struct Field {
    pub name: String,
    /// That of its first value.
    pub kind: &'static str,
    /// By record.
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Sheet {
    /// For each record, where it was read, such as `line 3`.
    pub places: Vec<String>,
    pub fields: Vec<Field>,
    /// The fields that these records had before the stage, and have no more.
    pub removed: Vec<String>,
    /// All the records that came out, shown or not.
    pub count: usize,
}

type Row<'a> = (&'a Batch, usize);

fn rows(batches: &[Batch]) -> impl Iterator<Item = Row<'_>> {
    batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| (batch, row)))
}

fn origin<'a>((batch, row): Row<'a>) -> (&'a str, u64) {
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

fn show(field: Option<(&Column, Value<'_>)>, environment: Environment) -> Shown {
    match field {
        None => Shown::Absent,
        Some((column, _)) if column.tag.is_some() && !environment.is_production() => Shown::Withheld,
        Some((_, Value::Null)) => Shown::Null,
        Some((_, value)) => Shown::Text(value.into_text().into_owned()),
    }
}

impl Sheet {
    /// The first records of `output`, each compared with the record of `input` that was read from the same place.
    pub fn of(input: &[Batch], output: &[Batch], most: usize, environment: Environment) -> Self {
        let mut earlier: HashMap<(&str, u64), Row<'_>> = HashMap::new();
        rows(input).for_each(|record| _ = earlier.entry(origin(record)).or_insert(record));
        let records: Vec<(Row<'_>, Option<Row<'_>>)> =
            rows(output).take(most).map(|record| (record, earlier.get(&origin(record)).copied())).collect();
        let names: indexmap::IndexSet<&str> =
            records.iter().flat_map(|(record, _)| fields(*record)).map(|(column, _)| &*column.name).collect();
        let cell = |name: &str, record: Row<'_>, before: Option<Row<'_>>| {
            let (new, old) = (field(record, name), before.and_then(|before| field(before, name)));
            // By their descriptions, in which NaN equals itself.
            let change = match (&old, &new) {
                (Some((_, old)), Some((_, new))) if format!("{old:?}") != format!("{new:?}") => {
                    Change::Changed
                }
                (None, Some(_)) if !input.is_empty() => Change::Added,
                _ => Change::None,
            };
            Cell { shown: show(new, environment), before: show(old, environment), change }
        };
        let describe = |name: &&str| Field {
            name: (*name).into(),
            kind: (records.iter().filter_map(|(record, _)| field(*record, name)))
                .find(|(_, value)| !value.is_null())
                .map_or("", |(_, value)| value.kind()),
            cells: records.iter().map(|(record, before)| cell(name, *record, *before)).collect(),
        };
        let had = records
            .iter()
            .filter_map(|(_, before)| *before)
            .flat_map(fields)
            .map(|(column, _)| &*column.name);
        let removed: indexmap::IndexSet<&str> = had.filter(|name| !names.contains(name)).collect();
        let place = |((batch, row), _): &(Row<'_>, _)| {
            let (source, position) = batch.origin_of(*row);
            format!("{} {position}", if source.is_file { "line" } else { "row" })
        };
        Self {
            places: records.iter().map(place).collect(),
            fields: names.iter().map(describe).collect(),
            removed: removed.into_iter().map(str::to_owned).collect(),
            count: output.iter().map(Batch::len).sum(),
        }
    }
}
