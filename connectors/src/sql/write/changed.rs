//! Tells the records that change something from those that don't.

use std::sync::Arc;

use pipeline_api::Batch;
use pipeline_data::Value;
use pipeline_table::schema::TableSchema;

use super::{
    admit::Admitted,
    keys::same,
    slices::{Slice, without},
    statements::Statements,
};
use crate::sql::database::SqlResult;

/// What is known of a window's keys, each by its group.
pub(super) trait Baseline {
    /// Makes the record the latest of its key. Returns whether it differs from the one before.
    fn take_in(&mut self, group: usize, record: usize) -> bool;

    fn save(&self, _sql: &mut Statements<'_>) -> SqlResult<()> {
        Ok(())
    }
}

/// For `diff`: the rows themselves.
pub(super) struct StoredValues {
    /// The compared fields.
    records: Batch,
    /// By key, if it has a row: each compared column's value, if that is known.
    rows: Vec<Option<Vec<Option<Value<'static>>>>>,
}

impl StoredValues {
    pub(super) fn new(
        sql: &mut Statements<'_>,
        admitted: &Admitted,
        window: &Slice,
        keys: usize,
    ) -> SqlResult<Self> {
        let mut records = without(&without(window.updates(), &admitted.key), &admitted.ignore_changes);
        if let Some(other) = &admitted.compared {
            let is_marker = |name: &str| admitted.marker.as_ref().is_some_and(|marker| marker.column == name);
            records
                .columns
                .retain(|column| !is_marker(&column.name) || other.column("", &column.name).is_ok());
        }
        Ok(Self { records: sql.as_stored(&admitted.table, &records, &[])?, rows: vec![None; keys] })
    }

    pub(super) fn names(&self) -> Vec<Arc<str>> {
        self.records.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// `row` begins with the compared columns.
    pub(super) fn found(&mut self, group: usize, row: &[Value<'_>]) {
        let values = row.iter().take(self.records.columns.len());
        self.rows[group] = Some(values.map(|value| Some(value.clone().into_owned())).collect());
    }

    pub(super) fn read_from(
        &mut self,
        sql: &mut Statements<'_>,
        table: &TableSchema,
        keys: &Batch,
    ) -> SqlResult<()> {
        let names = self.names();
        let advise =
            |error: pipeline_api::RunError| error.advise("add it there, or list it under `ignore_changes`");
        let wanted: Vec<&str> = names.iter().map(|name| &**name).collect();
        wanted.iter().try_for_each(|name| table.column("a field", name).map(drop)).map_err(advise)?;
        sql.find(table, keys, &wanted, &mut |group, row| self.found(group, &row[keys.columns.len()..]))
    }
}

impl Baseline for StoredValues {
    fn take_in(&mut self, group: usize, record: usize) -> bool {
        let mut differs = self.rows[group].is_none();
        let row = self.rows[group].get_or_insert_with(|| vec![None; self.records.columns.len()]);
        for (known, column) in
            row.iter_mut().zip(&self.records.columns).filter(|(_, column)| !column.is_absent(record))
        {
            let value = column.cells().get(record);
            if !known.as_ref().is_some_and(|known| same(known, &value)) {
                (*known, differs) = (Some(value.into_owned()), true);
            }
        }
        differs
    }
}
