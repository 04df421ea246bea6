//! Inserts, updates and deletes rows.

use std::collections::BTreeMap;

use pipeline_api::{Batch, Result};
use pipeline_data::{Column, Fault};
use pipeline_table::{
    rows::{Violation, cells_of},
    schema::{ColumnSchema, TableSchema, find_column},
    store::RowWriter,
};

use super::{DenseKeys, Statements, local_zone::needs_staging, staging::StagingExtra};
use crate::sql::core::{Savepoint, SqlError, SqlResult, list};

/// SQL Server's limit on the rows of one `VALUES`.
const MAX_VALUES_ROWS: usize = 1000;

impl RowWriter for Statements<'_> {
    fn insert(&mut self, table: &TableSchema, batch: &Batch) -> SqlResult<()> {
        for rows in by_fields_present(batch)? {
            if rows.columns.is_empty() {
                return Err(SqlError::Refused(Fault::new("no_fields", "the record has no fields"), None));
            }
            let (target, columns) = (self.name(table), table.columns_named(rows.field_names())?);
            let is_counted = table.may_drop_rows || table.ignores_duplicates;
            let stored = if needs_staging(table, &columns) {
                let staged = format!("SELECT * FROM {}", self.stage(table, &rows, StagingExtra::Nothing)?);
                let sql = self.database.dialect().counted_insert(&target, &columns, &staged);
                self.change(table, &columns, &sql, &[])?
            } else {
                self.change_with(table, &columns, &rows, |this, rows| {
                    if is_counted || table.refuses_bulk {
                        this.insert_values(&target, &columns, rows)
                    } else {
                        this.database.load(&target, &columns, rows).map(|()| rows.len() as u64)
                    }
                })?
            };
            if is_counted && stored < rows.len() as u64 {
                let fault = if table.ignores_duplicates {
                    Violation::Duplicate.fault("IGNORE_DUP_KEY")
                } else {
                    Violation::Trigger.fault("it or a rule dropped the row without an error")
                };
                return Err(SqlError::Refused(fault, None));
            }
        }
        Ok(())
    }

    fn update(
        &mut self,
        table: &TableSchema,
        keys: &Batch,
        values: &Batch,
        null_column: Option<&str>,
    ) -> SqlResult<u64> {
        let (target, mut matched) = (self.name(table), 0);
        for mut rows in by_fields_present(&keys.with_columns([&keys.columns[..], &values.columns].concat()))?
        {
            // A column that cannot be set joins the key, so a record that would change it reaches no row.
            let can_set = |field: &Column| {
                find_column(&table.columns, &field.name).is_none_or(|column| !column.is_immutable)
            };
            let fields = &mut rows.columns[keys.columns.len()..];
            fields.sort_by_key(can_set);
            let width = keys.columns.len() + fields.iter().position(can_set).unwrap_or(0);
            let columns = table.columns_named(rows.field_names())?;
            let (key, set) = columns.split_at(width);
            let null_test = |prefix| {
                null_column
                    .map(|name| format!(" AND {prefix}{} IS NULL", self.database.quote(name)))
                    .unwrap_or_default()
            };
            matched += if set.is_empty() {
                rows.len() as u64
            } else if self.is_few(&rows) && !needs_staging(table, &columns) {
                let mut bound: Vec<usize> = (width..columns.len()).collect();
                let set = list(set.iter().zip(1..), |(column, place)| {
                    format!("{} = {}", self.database.quote(&column.name), self.parameter(place, column))
                });
                let (verb, on) = (self.database.dialect().update_verb(), self.bound_to(key, 0, &mut bound));
                let sql = format!("{verb} {target} SET {set} WHERE {on}{}", null_test(""));
                self.change_each(table, &sql, &rows, &columns, &bound)?
            } else {
                let assign = |(column, place): (&&ColumnSchema, usize)| {
                    (self.database.quote(&column.name), format!("s.c{place}"))
                };
                let set: Vec<_> = set.iter().zip(width + 1..).map(assign).collect();
                let on = self.joined_on(key) + &null_test("t.");
                let dialect = self.database.dialect();
                match dialect.update_along().and_then(|form| Some((form, DenseKeys::of(&rows, key)?))) {
                    Some((update, DenseKeys { low, high, .. })) => {
                        let on = format!("{on} AND {}", self.in_range(key[0]));
                        let staging = self.stage(table, &rows, StagingExtra::Key)?;
                        let sql = update(&target, &staging, &set, &on);
                        self.change(table, &columns, &sql, &[low.into(), high.into()])?
                    }
                    None => {
                        let staging = self.stage(table, &rows, StagingExtra::Nothing)?;
                        self.change(table, &columns, &dialect.update_from(&target, &staging, &set, &on), &[])?
                    }
                }
            };
        }
        Ok(matched)
    }

    fn delete(&mut self, table: &TableSchema, keys: &Batch) -> SqlResult<u64> {
        let (target, key) = (self.name(table), table.columns_named(keys.field_names())?);
        if self.is_few(keys) && !needs_staging(table, &key) {
            let mut bound = Vec::new();
            let sql = format!("DELETE FROM {target} WHERE {}", self.bound_to(&key, 0, &mut bound));
            return self.change_each(table, &sql, keys, &key, &bound);
        }
        let staging = self.stage(table, keys, StagingExtra::Nothing)?;
        let sql = self.database.dialect().delete_using(&target, &staging, &self.joined_on(&key));
        self.change(table, &key, &sql, &[])
    }

    /// Only a join with a staging table is sure to count the rows that it reached.
    fn counts_exactly(&self) -> bool {
        self.database.properties().has_staging
    }

    fn undo_if_refused<T>(&mut self, work: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<Option<T>> {
        self.database.savepoint(Savepoint::Set)?;
        let result = match work(self) {
            Err(SqlError::Refused(..)) if self.database.savepoint(Savepoint::RollBack)? => None,
            other => Some(other?),
        };
        self.database.savepoint(Savepoint::Release)?;
        Ok(result)
    }
}

impl Statements<'_> {
    /// Uses `DELETE`, because `TRUNCATE` would commit in MySQL, and in PostgreSQL would show no rows to a reader with
    /// an older snapshot.
    pub(crate) fn delete_all(&mut self, table: &TableSchema) -> SqlResult<u64> {
        self.change(table, &[], &format!("DELETE FROM {}", self.name(table)), &[])
    }

    /// Locks the whole table, in a database where that is cheaper than locking many rows.
    pub(crate) fn lock_for_many(&mut self, table: &TableSchema) -> SqlResult<()> {
        if let Some(lock) = self.database.dialect().table_lock(&self.name(table)) {
            self.database.execute(&lock, &[])?;
        }
        Ok(())
    }

    /// Returns how many rows were stored. Unlike a bulk load, this also follows a PostgreSQL table's rules.
    fn insert_values(&mut self, target: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<u64> {
        let rows_per_statement =
            (self.database.properties().parameters / columns.len()).clamp(1, MAX_VALUES_ROWS);
        let (cells, mut stored) = (cells_of(batch), 0);
        for first in (0..batch.len()).step_by(rows_per_statement) {
            let mut values = Vec::new();
            let rows = list(first..batch.len().min(first + rows_per_statement), |row| {
                let parameters = list(columns.iter().zip(&cells), |(column, cells)| {
                    values.push(column.to_bind(cells.get(row)));
                    self.parameter(values.len(), column)
                });
                format!("({parameters})")
            });
            let sql = self.database.dialect().counted_insert(target, columns, &format!("VALUES {rows}"));
            stored += self.database.execute(&sql, &values)?;
        }
        Ok(stored)
    }

    /// Runs a statement that changes the table for each row, with the fields that `bound` lists as its parameters.
    fn change_each(
        &mut self,
        table: &TableSchema,
        sql: &str,
        batch: &Batch,
        columns: &[&ColumnSchema],
        bound: &[usize],
    ) -> SqlResult<u64> {
        self.change_with(table, columns, batch, |this, batch| {
            let cells = cells_of(batch);
            let values =
                |row| bound.iter().map(|index| columns[*index].to_bind(cells[*index].get(row))).collect();
            this.database.execute_each(sql, &mut (0..batch.len()).map(values))
        })
    }
}

/// Groups rows by the fields that they have, so that a statement can leave out the columns of absent fields.
fn by_fields_present(batch: &Batch) -> Result<Vec<Batch>> {
    let sparse: Vec<&Column> = batch.columns.iter().filter(|column| column.absent.is_some()).collect();
    if sparse.is_empty() {
        return Ok(if batch.is_empty() { Vec::new() } else { vec![batch.clone()] });
    }
    let mut groups: BTreeMap<Vec<bool>, Vec<usize>> = BTreeMap::new();
    (0..batch.len()).for_each(|row| {
        groups.entry(sparse.iter().map(|column| column.is_absent(row)).collect()).or_default().push(row)
    });
    let mut groups: Vec<Vec<usize>> = groups.into_values().collect();
    groups.sort_by_key(|rows| rows[0]);
    let group = |rows: Vec<usize>| {
        let mut group = batch.take(rows)?;
        group.columns.retain(|column| column.absent.is_none());
        Ok(group)
    };
    groups.into_iter().map(group).collect()
}
