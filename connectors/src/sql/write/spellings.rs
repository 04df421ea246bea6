//! Keys that match a row although the table spells them another way.

use std::{collections::HashMap, sync::Arc};

use pipeline_api::{Batch, Reason, Rejects};
use pipeline_data::{Column, ColumnBuilder, Fault, Value, column_type};
use pipeline_table::schema::{ColumnSchema, TableSchema};

use super::{
    keys::{Groups, cells, encoded_key, same},
    statements::{Statements, columns_named},
};
use crate::sql::database::SqlResult;

/// How the table spells the keys that it matches but has in another spelling, by group.
#[derive(Default)]
pub(super) struct Spellings(HashMap<usize, Vec<Value<'static>>>);

impl Spellings {
    /// `keys` has a row for each group.
    pub(super) fn note(&mut self, group: usize, keys: &Batch, stored: &[Value<'_>]) {
        let differs = |(column, stored): (&Column, &Value<'_>)| {
            stored.as_str().is_some() && column.cells().get(group) != *stored
        };
        if keys.columns.iter().zip(stored).any(differs) {
            self.0.insert(
                group,
                stored.iter().take(keys.columns.len()).map(|value| value.clone().into_owned()).collect(),
            );
        }
    }

    /// How many rows have a key that the table spells another way.
    pub(super) fn rows(&self, groups: &Groups) -> u64 {
        groups.of_row.iter().filter(|group| !self.0.is_empty() && self.0.contains_key(group)).count() as u64
    }

    /// `keys` has a row for each group.
    pub(super) fn apply(&self, keys: &Batch) -> Batch {
        let respell = |(index, column): (usize, &Column)| {
            let value = |group| {
                self.0.get(&group).map_or_else(|| column.cells().get(group), |key| key[index].borrowed())
            };
            column
                .with_values(ColumnBuilder::collect(column_type(&column.values), (0..keys.len()).map(value)))
        };
        if self.0.is_empty() {
            keys.clone()
        } else {
            keys.with_columns(keys.columns.iter().enumerate().map(respell).collect())
        }
    }
}

/// Spells each key as the table does if letter case is ignored, or else as its first record does.
/// No index can do that, and SQLite knows only ASCII's cases, so this reads all the table's keys.
/// Returns the keys, the rows that several spellings match, and how many rows were changed.
pub(super) fn ignore_case(
    sql: &mut Statements<'_>,
    table: &TableSchema,
    keys: &Batch,
) -> SqlResult<(Batch, Rejects, u64)> {
    let (groups, cells) = (Groups::new(keys, true), cells(keys));
    let key_of = |row: usize| cells.iter().map(move |cells| cells.get(row));
    let numbers: HashMap<Vec<u8>, usize> =
        groups.first_rows.iter().map(|row| encoded_key(key_of(*row), true)).zip(0..).collect();
    let mut stored: Vec<Vec<Vec<Value<'static>>>> = vec![Vec::new(); groups.count()];
    let columns = columns_named(table, keys.field_names())?;
    sql.scan(table, &keys.field_names().collect::<Vec<_>>(), &mut |key| {
        let unpadded = |(value, column): (&Value<'_>, &&ColumnSchema)| match value
            .as_str()
            .filter(|_| column.respells)
        {
            Some(text) => text.trim_end_matches(' ').to_owned().into(),
            None => value.clone().into_owned(),
        };
        let key: Vec<Value<'static>> = key.iter().zip(&columns).map(unpadded).collect();
        if let Some(&group) = numbers.get(&encoded_key(key.iter().map(Value::borrowed), true))
            && !stored[group].contains(&key)
        {
            stored[group].push(key);
        }
    })?;
    let (mut ambiguous, mut changed) = (Rejects::default(), 0);
    let mut builders: Vec<_> = keys
        .columns
        .iter()
        .map(|column| ColumnBuilder::new(column_type(&column.values), keys.len()))
        .collect();
    for (row, &group) in groups.of_row.iter().enumerate() {
        let own: Vec<Value<'_>> = key_of(row).collect();
        let is_own = |key: &[Value<'_>]| key.iter().zip(&own).all(|(left, right)| same(left, right));
        let chosen = match &stored[group][..] {
            [] => key_of(groups.first_rows[group]).collect(),
            [only] => only.clone(),
            several => {
                if !several.iter().any(|key| is_own(key)) {
                    let cause = "the table has several keys that differ from this one in letter case alone";
                    ambiguous.add(row, Reason::new(Fault::new("ambiguous_key", cause), None));
                }
                own.clone()
            }
        };
        changed += u64::from(!is_own(&chosen));
        let text_or_own =
            chosen.iter().zip(&own).map(|(chosen, own)| if own.as_str().is_some() { chosen } else { own });
        builders.iter_mut().zip(text_or_own).for_each(|(builder, value)| builder.push(value));
    }
    let columns = keys
        .columns
        .iter()
        .zip(builders)
        .map(|(column, builder)| Column::new(Arc::clone(&column.name), builder.finish()));
    Ok((keys.with_columns(columns.collect()), ambiguous, changed))
}
