//! For `pipeline verify --repair`: writes the rows that a second comparison has found to differ.

use std::collections::HashMap;

use pipeline_api::{Batch, Discrepancy};
use pipeline_data::{Column, ColumnBuilder, Value};

use super::{ExpectedRows, hash};
use crate::{
    rows::{select_columns, without_columns},
    store::RowWriter,
};

/// The rows of the suspect keys, by the keys' ids.
#[derive(Default)]
pub(super) struct Repairs {
    /// Each is one row, as it should be.
    pub wanted: HashMap<u64, Batch>,
    /// Each has all the table's columns.
    pub stored: HashMap<u64, Vec<Value<'static>>>,
    pub due: Vec<(u64, Discrepancy)>,
}

impl ExpectedRows {
    pub fn needs_repair(&self) -> bool {
        !self.repairs.due.is_empty()
    }

    pub fn has_extra_rows(&self) -> bool {
        self.repairs.due.iter().any(|(_, kind)| *kind == Discrepancy::Extra)
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    /// Mends the rows that differ in this way, and returns their number. A row that has changed since it was compared
    /// is left alone, since a run has written a newer one. The caller must keep runs from writing meanwhile.
    pub fn repair<S: RowWriter>(&self, store: &mut S, kind: Discrepancy) -> Result<u64, S::Error> {
        let Self { table, repairs, .. } = self;
        let key: Vec<String> = self.key.iter().map(|index| table.columns[*index].name.clone()).collect();
        let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        let hash_of = |row: &[Value<'_>]| hash(row.iter().map(Value::borrowed), &mut Vec::new());
        let mut mended = 0;
        for (id, _) in repairs.due.iter().filter(|(_, own)| *own == kind) {
            let stored = repairs.stored.get(id);
            let wanted = repairs.wanted.get(id).filter(|_| kind != Discrepancy::Extra);
            let keys = match (stored, wanted) {
                (Some(row), _) => self.key_of(row),
                (None, Some(row)) => select_columns(row, &key),
                (None, None) => continue,
            };
            let mut found = None;
            store.find(table, &keys, &names, &mut |_, row| found = Some(hash_of(&row[key.len()..])))?;
            if found != stored.map(|row| hash_of(row)) {
                continue;
            }
            match (stored, wanted) {
                (None, Some(row)) => store.insert(table, row)?,
                (_, Some(row)) => _ = store.update(table, &keys, &without_columns(row, &key), None)?,
                (_, None) => _ = store.delete(table, &keys)?,
            }
            mended += 1;
        }
        Ok(mended)
    }

    fn key_of(&self, row: &[Value<'static>]) -> Batch {
        let field = |index: &usize| {
            let column = &self.table.columns[*index];
            Column::new(column.name.as_str(), ColumnBuilder::collect(column.kind, [row[*index].borrowed()]))
        };
        Batch::new(self.key.iter().map(field).collect(), Default::default(), vec![0])
    }
}
