//! For `cdc_hash`: a hash of each key's latest record, in a table beside the target.
//!
//! A hash is XXH3-64 of the record's fields in the order of their names, each as its name and its value in the form of
//! [`encode_value`]. A hash's row is found by the record's key if that is one whole number, and otherwise by a hash of
//! the key. Two keys may therefore share a row. That is harmless: a record's hash covers its key, so their records are
//! only written again.

use std::sync::Arc;

use arrow_array::Int64Array;
use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Column, Value};
use twox_hash::XxHash3_64;

use crate::{
    load::ResolvedTable,
    rows::{KeyGroups, RowBatch, cells_of, encode_key, encode_value, without_columns},
    schema::{TableName, TableSchema},
    store::{RowWriter, StoreError},
};

/// The key column of the table of hashes.
pub const HASH_KEY_COLUMN: &str = "row_key";
/// The column that holds the hashes. It is named for the version of their encoding.
pub const HASH_COLUMN: &str = "hash_v1";

fn hash(bytes: &[u8]) -> i64 {
    XxHash3_64::oneshot(bytes).cast_signed()
}

/// The name of the table of hashes beside a target. It is short enough for any database, whatever the target's name.
pub fn hash_table_name(target: &TableName) -> TableName {
    let start: String = target.table.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
    let table = format!("_pipeline_hashes_{}_{:016x}", start.to_lowercase(), hash(target.table.as_bytes()));
    TableName { schema: target.schema.clone(), table }
}

fn record_hashes(records: &Batch) -> Vec<i64> {
    let mut columns: Vec<&Column> = records.columns.iter().collect();
    columns.sort_by_key(|column| &column.name);
    let (columns, mut bytes) =
        (columns.into_iter().map(|column| (column, column.cells())).collect::<Vec<_>>(), Vec::new());
    let of_row = |row| {
        bytes.clear();
        for (column, cells) in columns.iter().filter(|(column, _)| !column.is_absent(row)) {
            encode_value(&(*column.name).into(), &mut bytes);
            encode_value(&cells.get(row), &mut bytes);
        }
        hash(&bytes)
    };
    (0..records.len()).map(of_row).collect()
}

fn numbers(name: &str, values: Vec<i64>) -> Batch {
    let positions = vec![0; values.len()];
    Batch::new(vec![Column::new(name, Arc::new(Int64Array::from(values)))], Arc::default(), positions)
}

pub struct StoredHashes {
    table: TableSchema,
    /// The hash of each record of the window.
    hashes: Vec<i64>,
    /// For each of the window's keys, its place in `rows`. Keys may share one.
    slots: KeyGroups,
    rows: Vec<HashRow>,
}

/// A row of the table of hashes.
struct HashRow {
    key: i64,
    /// `None` if the row is yet to be inserted.
    stored: Option<i64>,
    /// The hash of the key's latest record.
    latest: Option<i64>,
}

impl StoredHashes {
    /// `keys` are the window's distinct keys, as the target spells them.
    pub fn read<S: RowWriter>(
        store: &mut S,
        resolved: &ResolvedTable,
        window: &RowBatch,
        keys: &Batch,
    ) -> Result<Self, S::Error> {
        let table =
            resolved.hashes.clone().ok_or_else(|| RunError::internal("the table of hashes is missing"))?;
        let (cells, mut bytes) = (cells_of(keys), Vec::new());
        let row_key = |row| match (cells.len(), cells[0].get(row)) {
            (1, Value::Long(number)) => number,
            (1, Value::Integer(number)) => number.into(),
            _ => {
                bytes.clear();
                encode_key(cells.iter().map(|cells| cells.get(row)), false, &mut bytes);
                hash(&bytes)
            }
        };
        let row_keys: Vec<i64> = (0..keys.len()).map(row_key).collect();
        let slots = KeyGroups::new(&numbers(HASH_KEY_COLUMN, row_keys.clone()), false);
        let mut rows: Vec<_> = slots
            .first_rows
            .iter()
            .map(|group| HashRow { key: row_keys[*group], stored: None, latest: None })
            .collect();
        let wanted = numbers(HASH_KEY_COLUMN, rows.iter().map(|row| row.key).collect());
        store.find(&table, &wanted, &[HASH_COLUMN], &mut |slot, row| {
            if let Value::Long(stored) = row[1] {
                rows[slot].stored = Some(stored);
                rows[slot].latest = Some(stored);
            }
        })?;
        let ignored: Vec<String> =
            resolved.ignore_changes.iter().filter(|name| !resolved.key.contains(name)).cloned().collect();
        Ok(Self { table, hashes: record_hashes(&without_columns(window.updates(), &ignored)), slots, rows })
    }

    pub fn advance(&mut self, group: usize, record: usize) -> bool {
        self.rows[self.slots.of_row[group]].latest.replace(self.hashes[record]) != Some(self.hashes[record])
    }

    /// Writes the hashes that have changed, in the same window as their rows.
    pub fn save<S: RowWriter>(&self, store: &mut S) -> Result<(), S::Error> {
        for is_new in [true, false] {
            let changed =
                self.rows.iter().filter(|row| row.stored != row.latest && row.stored.is_none() == is_new);
            let (keys, hashes) = changed.filter_map(|row| Some((row.key, row.latest?))).unzip();
            let (keys, hashes) = (numbers(HASH_KEY_COLUMN, keys), numbers(HASH_COLUMN, hashes));
            let saved = if is_new {
                store.insert(&self.table, &keys.with_columns([keys.columns.clone(), hashes.columns].concat()))
            } else {
                store.update(&self.table, &keys, &hashes, None).map(drop)
            };
            // A refusal here is no record's fault, so it ends the run.
            if let Some(fault) = saved.as_ref().err().and_then(StoreError::as_refusal) {
                return Err(
                    RunError::new(format!("cannot save hashes in {}: {fault}", self.table.name)).into()
                );
            }
            saved?;
        }
        Ok(())
    }
}
