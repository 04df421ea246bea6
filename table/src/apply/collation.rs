//! Keys that match a row although the table spells them another way, as in another letter case.

use std::{collections::HashMap, sync::Arc};

use pipeline_api::{Batch, Reason, Rejects, Result};
use pipeline_data::{Column, ColumnBuilder, Fault, Value, column_type};

use crate::{
    rows::{KeyGroups, cells_of, encoded_key, same_value},
    schema::{ColumnSchema, TableSchema},
    store::RowReader,
};

/// The stored spelling of each key that matched only under the table's collation, by the key's group.
#[derive(Default)]
pub struct CollationMatches(HashMap<usize, Vec<Value<'static>>>);

impl CollationMatches {
    /// Takes in a stored row that matched the key of `group`. `keys` has a row for each group.
    pub fn note(&mut self, group: usize, keys: &Batch, stored: &[Value<'_>]) {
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
    pub fn rows(&self, groups: &KeyGroups) -> u64 {
        groups.of_row.iter().filter(|group| !self.0.is_empty() && self.0.contains_key(group)).count() as u64
    }

    /// The keys in the table's spelling. `keys` has a row for each group.
    pub fn apply(&self, keys: &Batch) -> Batch {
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

/// The result of [`match_ignoring_case`].
pub struct CaseMatches {
    /// Each record's key, in the spelling that it is to be matched by.
    pub keys: Batch,
    /// The records whose keys match several spellings in the table, and none exactly.
    pub ambiguous: Rejects,
    /// How many records' keys were given another spelling.
    pub changed: u64,
}

/// For `key_case: insensitive`: gives each key the table's spelling of it, or else that of its first record. No index
/// can ignore case, and SQLite folds only ASCII, so this reads all the table's keys.
pub fn match_ignoring_case<S: RowReader>(
    store: &mut S,
    table: &TableSchema,
    keys: &Batch,
) -> Result<CaseMatches, S::Error> {
    let (groups, cells) = (KeyGroups::new(keys, true), cells_of(keys));
    let key_of = |row: usize| cells.iter().map(move |cells| cells.get(row));
    let numbers: HashMap<Vec<u8>, usize> =
        groups.first_rows.iter().map(|row| encoded_key(key_of(*row), true)).zip(0..).collect();
    let mut stored: Vec<Vec<Vec<Value<'static>>>> = vec![Vec::new(); groups.count()];
    let columns = table.columns_named(keys.field_names())?;
    store.scan(table, &keys.field_names().collect::<Vec<_>>(), &mut |key| {
        let unpadded = |(value, column): (&Value<'_>, &&ColumnSchema)| match value.as_str() {
            Some(text) if column.respells => text.trim_end_matches(' ').to_owned().into(),
            _ => value.clone().into_owned(),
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
        let is_own = |key: &[Value<'_>]| key.iter().zip(&own).all(|(left, right)| same_value(left, right));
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
    Ok(CaseMatches { keys: keys.with_columns(columns.collect()), ambiguous, changed })
}
