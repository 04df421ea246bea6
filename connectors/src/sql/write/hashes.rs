//! For `cdc_hash`: a hash of each key's latest record, in a table beside the target.
//!
//! A hash is XXH3-64 of the record's fields in the order of their names, each as its name and its value in
//! [`encode`]'s form. A row is found by its key if that is one whole number, and otherwise by the key's hash.
//! Since a record's hash covers its key, two keys that share a row are merely written again.

use std::sync::Arc;

use arrow_array::Int64Array;
use pipeline_api::{Batch, RunError};
use pipeline_data::{Column, Type, Value};
use pipeline_table::schema::{TableName, TableSchema};
use twox_hash::XxHash3_64;

use super::{
    admit::Admitted,
    changed::Baseline,
    keys::{Groups, cells, encode, encode_key},
    slices::{Slice, without},
    statements::Statements,
};
use crate::sql::database::{Database, SqlError, SqlResult};

const KEY: &str = "row_key";
/// Named for the version of the encoding.
const HASH: &str = "hash_v1";

fn hash(bytes: &[u8]) -> i64 {
    XxHash3_64::oneshot(bytes).cast_signed()
}

/// Short enough for any database, whatever the target's name.
fn name_beside(target: &TableName) -> TableName {
    let start: String = target.table.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
    let table = format!("_pipeline_hashes_{}_{:016x}", start.to_lowercase(), hash(target.table.as_bytes()));
    TableName { schema: target.schema.clone(), table }
}

pub(super) fn find(database: &mut dyn Database, target: &TableName) -> SqlResult<Option<TableSchema>> {
    let mut table = database.describe_table(&name_beside(target))?;
    let version = |name: &str| {
        name.to_lowercase()
            .strip_prefix("hash_v")
            .filter(|_| !name.eq_ignore_ascii_case(HASH))
            .map(str::to_owned)
    };
    if let Some(newer) =
        table.iter().flat_map(|table| &table.columns).find_map(|column| version(&column.name))
    {
        return Err(
            RunError::newer_format(format!("the table of hashes {}", name_beside(target)), newer).into()
        );
    }
    // Some databases have no 64-bit type but a decimal.
    table.iter_mut().flat_map(|table| &mut table.columns).for_each(|column| column.kind = Some(Type::Long));
    Ok(table)
}

pub(super) fn create(database: &mut dyn Database, target: &TableName) -> SqlResult<()> {
    let dialect = database.dialect();
    let [key, number] = [true, false].map(|is_key| dialect.column_sql(Type::Long, is_key));
    let columns = format!("{KEY} {key} NOT NULL PRIMARY KEY, {HASH} {number} NOT NULL");
    database
        .execute(&dialect.create_table(&database.table_sql(&name_beside(target)), &columns), &[])
        .map(drop)
}

/// For `pipeline reset`, and when another strategy writes to the target.
pub(super) fn forget(database: &mut dyn Database, hashes: &TableSchema) -> SqlResult<()> {
    database.execute(&format!("DELETE FROM {}", database.table_sql(&hashes.name)), &[]).map(drop)
}

fn record_hashes(records: &Batch) -> Vec<i64> {
    let mut columns: Vec<&Column> = records.columns.iter().collect();
    columns.sort_by_key(|column| &column.name);
    let (columns, mut bytes) =
        (columns.into_iter().map(|column| (column, column.cells())).collect::<Vec<_>>(), Vec::new());
    let of_row = |row| {
        bytes.clear();
        for (column, cells) in columns.iter().filter(|(column, _)| !column.is_absent(row)) {
            encode(&(*column.name).into(), &mut bytes);
            encode(&cells.get(row), &mut bytes);
        }
        hash(&bytes)
    };
    (0..records.len()).map(of_row).collect()
}

fn numbers(name: &str, values: Vec<i64>) -> Batch {
    let positions = vec![0; values.len()];
    Batch::new(vec![Column::new(name, Arc::new(Int64Array::from(values)))], Arc::default(), positions)
}

pub(super) struct StoredHashes {
    table: TableSchema,
    /// By record.
    hashes: Vec<i64>,
    /// The keys' rows in the table, which they may share.
    slots: Groups,
    /// For each such row: its key, the hash that is stored, and the one to store.
    rows: Vec<(i64, Option<i64>, Option<i64>)>,
}

impl StoredHashes {
    /// `keys` are the window's distinct keys, as the target spells them.
    pub(super) fn read(
        sql: &mut Statements<'_>,
        admitted: &Admitted,
        window: &Slice,
        keys: &Batch,
    ) -> SqlResult<Self> {
        let table =
            admitted.hashes.clone().ok_or_else(|| RunError::internal("the table of hashes is missing"))?;
        let (cells, mut bytes) = (cells(keys), Vec::new());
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
        let slots = Groups::new(&numbers(KEY, row_keys.clone()), false);
        let mut rows: Vec<_> = slots.first_rows.iter().map(|group| (row_keys[*group], None, None)).collect();
        let wanted = numbers(KEY, rows.iter().map(|(key, ..)| *key).collect());
        sql.find(&table, &wanted, &[HASH], &mut |slot, row| {
            if let Value::Long(stored) = row[1] {
                (rows[slot].1, rows[slot].2) = (Some(stored), Some(stored));
            }
        })?;
        let ignored: Vec<String> =
            admitted.ignore_changes.iter().filter(|name| !admitted.key.contains(name)).cloned().collect();
        Ok(Self { table, hashes: record_hashes(&without(window.updates(), &ignored)), slots, rows })
    }
}

impl Baseline for StoredHashes {
    fn take_in(&mut self, group: usize, record: usize) -> bool {
        self.rows[self.slots.of_row[group]].2.replace(self.hashes[record]) != Some(self.hashes[record])
    }

    fn save(&self, sql: &mut Statements<'_>) -> SqlResult<()> {
        for is_new in [true, false] {
            let changed =
                self.rows.iter().filter(|(_, stored, latest)| stored != latest && stored.is_none() == is_new);
            let (keys, hashes) = changed.filter_map(|(key, _, latest)| Some((*key, (*latest)?))).unzip();
            let (keys, hashes) = (numbers(KEY, keys), numbers(HASH, hashes));
            let saved = match is_new {
                true => sql
                    .insert(&self.table, &keys.with_columns([keys.columns.clone(), hashes.columns].concat())),
                false => sql.update(&self.table, &keys, &hashes, None).map(drop),
            };
            // No record is to blame for this.
            if let Err(SqlError::Refused(fault, _)) = &saved {
                return Err(
                    RunError::new(format!("cannot save hashes in {}: {fault}", self.table.name)).into()
                );
            }
            saved?;
        }
        Ok(())
    }
}
