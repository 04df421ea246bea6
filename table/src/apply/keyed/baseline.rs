//! Tells the records that change something from those that don't.

use std::sync::Arc;

use pipeline_api::{Batch, Result, RunError};
use pipeline_data::Value;

use super::hashes::StoredHashes;
use crate::{
    load::ResolvedTable,
    rows::{RowBatch, same_value, without_columns},
    schema::TableSchema,
    store::RowReader,
};

/// What the table is known to hold for each key of a window.
pub enum Baseline {
    Values(StoredValues),
    Hashes(StoredHashes),
}

impl Baseline {
    /// Makes a record the latest of its key. Returns whether the record differs from the one before it.
    pub fn advance(&mut self, group: usize, record: usize) -> bool {
        match self {
            Self::Values(values) => values.advance(group, record),
            Self::Hashes(hashes) => hashes.advance(group, record),
        }
    }
}

/// For `diff`: the stored values of the compared columns.
pub struct StoredValues {
    /// The window's records, with only the compared fields, as the table would store them.
    records: Batch,
    /// For each key, `None` if it has no row, or else each compared column's value where that is known.
    rows: Vec<Option<Vec<Option<Value<'static>>>>>,
}

impl StoredValues {
    pub fn new<S: RowReader>(
        store: &mut S,
        resolved: &ResolvedTable,
        window: &RowBatch,
        keys: usize,
    ) -> Result<Self, S::Error> {
        let mut records =
            without_columns(&without_columns(window.updates(), &resolved.key), &resolved.ignore_changes);
        if let Some(other) = &resolved.compared {
            let is_marker = |name: &str| resolved.marker.as_ref().is_some_and(|marker| marker.column == name);
            records
                .columns
                .retain(|column| !is_marker(&column.name) || other.column("", &column.name).is_ok());
        }
        Ok(Self { records: store.as_stored(&resolved.table, &records, &[])?, rows: vec![None; keys] })
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        self.records.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// Takes in the stored row of a key. `row` begins with the compared columns.
    pub fn found(&mut self, group: usize, row: &[Value<'_>]) {
        let values = row.iter().take(self.records.columns.len());
        self.rows[group] = Some(values.map(|value| Some(value.clone().into_owned())).collect());
    }

    /// Reads the compared values from the table that `compare_with` names.
    pub(super) fn read_from<S: RowReader>(
        &mut self,
        store: &mut S,
        table: &TableSchema,
        keys: &Batch,
    ) -> Result<(), S::Error> {
        let names = self.names();
        let advise = |error: RunError| error.advise("add it there, or list it under `ignore_changes`");
        let wanted: Vec<&str> = names.iter().map(|name| &**name).collect();
        wanted.iter().try_for_each(|name| table.column("a field", name).map(drop)).map_err(advise)?;
        store.find(table, keys, &wanted, &mut |group, row| self.found(group, &row[keys.columns.len()..]))
    }

    fn advance(&mut self, group: usize, record: usize) -> bool {
        let mut differs = self.rows[group].is_none();
        let row = self.rows[group].get_or_insert_with(|| vec![None; self.records.columns.len()]);
        for (known, column) in
            row.iter_mut().zip(&self.records.columns).filter(|(_, column)| !column.is_absent(record))
        {
            let value = column.cells().get(record);
            if !known.as_ref().is_some_and(|known| same_value(known, &value)) {
                *known = Some(value.into_owned());
                differs = true;
            }
        }
        differs
    }
}
