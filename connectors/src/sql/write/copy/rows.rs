//! Writes one batch to its table.

use std::sync::atomic::{AtomicU64, Ordering};

use jiff::civil::Date;
use pipeline_api::{Action, Batch, RunError};
use pipeline_data::{Column, ColumnBuilder, Type, Value, column_type};
use pipeline_table::{
    load::{Load, ResolvedTable},
    schema::{ColumnSchema, TableSchema, find_column},
};

use super::tables::is_masked;
use crate::sql::core::{Database, SqlError, SqlResult};

const ZERO_DATE: &str = "0000-00-00";
pub(super) const FIT_THE_MASK: &str = "a masked column keeps its type, its checks and its unique indexes, so give it a rule that fits them, such as \
    `fpe` with `keep_prefix`, or a `fake` with `max_length` and `unique`. If the target's table has constraints or partitions that differ from \
    the source's, drop that table";

/// What MySQL's zero date becomes: a date, or null.
#[derive(Clone, Copy)]
pub(super) struct ZeroDates(pub Option<Date>);

impl ZeroDates {
    pub(super) fn parse(setting: Option<&str>) -> Result<Self, &'static str> {
        let date = setting.filter(|text| !text.eq_ignore_ascii_case("null")).map(str::parse).transpose();
        date.map(Self).map_err(|_| "zero dates become `null`, or a date such as 1970-01-01")
    }

    /// Replaces the zero dates that the table's columns cannot hold, and returns how many there were.
    pub(super) fn replace(self, records: &mut Batch, table: &TableSchema) -> u64 {
        let refuses = |column: &ColumnSchema| {
            column.kind.is_some_and(Type::is_temporal)
                && !column.special_values.is_some_and(|holds| holds(ZERO_DATE, Type::Date))
        };
        let mut count = 0;
        // A zero date is read as text, so a column of real dates has none.
        for field in records
            .columns
            .iter_mut()
            .filter(|field| !column_type(&field.values).is_some_and(Type::is_temporal))
        {
            if !find_column(&table.columns, &field.name).is_some_and(refuses) {
                continue;
            }
            let cells = field.cells();
            let replaced = (0..field.values.len()).map(|row| match cells.get(row) {
                Value::String(text) if text.starts_with(ZERO_DATE) => {
                    count += 1;
                    self.0.map_or(Value::Null, Value::Date)
                }
                other => other,
            });
            field.values = ColumnBuilder::collect(None, replaced);
        }
        count
    }
}

/// The table with each column untyped that was read as it is stored, from a column of the same declaration. `None` if it has none.
pub(super) fn untyped_like(table: &TableSchema, records: &Batch, family: &str) -> Option<TableSchema> {
    let layout = records.source.layout.as_ref().filter(|layout| layout.family == family)?;
    let is_stored = |column: &ColumnSchema| {
        let source = layout.columns.iter().find(|source| source.name == column.name);
        // A time that is held as a number stays one under its mask.
        let is_number = |field: &Column| column_type(&field.values).is_some_and(Type::is_numeric);
        let holds_numbers = || {
            column.kind.is_some_and(Type::is_temporal)
                && records.columns.iter().any(|field| *field.name == *column.name && is_number(field))
        };
        source.is_some_and(|source| {
            ((source.kind.is_none() && !source.is_sensitive) || holds_numbers())
                && source.declaration == column.declaration
        })
    };
    let like = |column: &ColumnSchema| if is_stored(column) { column.untyped() } else { column.clone() };
    table
        .columns
        .iter()
        .any(is_stored)
        .then(|| TableSchema { columns: table.columns.iter().map(like).collect(), ..table.clone() })
}

/// A table that is ready for its rows.
pub(super) struct TableWriter {
    pub load: Load,
    pub resolved: ResolvedTable,
    pub zero_dates: ZeroDates,
    pub zero_dates_replaced: AtomicU64,
    /// What the user can do about a value that is not masked and does not fit.
    pub advice: &'static str,
}

impl TableWriter {
    fn refusal(&self, cause: String, is_masked: bool) -> SqlError {
        let message = format!("a row cannot be copied to {}: {cause}", self.resolved.table.name);
        RunError::new(message).advise(if is_masked { FIT_THE_MASK } else { self.advice }).into()
    }

    pub(super) fn write(&self, database: &mut dyn Database, mut records: Batch) -> SqlResult<()> {
        let untyped = untyped_like(&self.resolved.table, &records, database.dialect().family());
        let untyped =
            untyped.map(|table| self.load.resolve(table, Vec::new(), None, Vec::new())).transpose()?;
        let resolved = untyped.as_ref().unwrap_or(&self.resolved);
        let table = &resolved.table;
        self.zero_dates_replaced.fetch_add(self.zero_dates.replace(&mut records, table), Ordering::Relaxed);
        let has_mask = |name: Option<&str>| {
            records
                .columns
                .iter()
                .any(|field| is_masked(field) && name.is_none_or(|name| *field.name == *name))
        };
        let (rows, rejects) = self.load.to_rows(Action::Insert, &records, resolved)?;
        if let Some((row, reason)) = rejects.into_reasons().next() {
            let cause = format!("{}: {}", records.source.place(records.positions()[row]), reason.summary());
            return Err(self.refusal(cause, has_mask(reason.field.as_deref())));
        }
        let columns = table.columns_named(rows.field_names())?;
        database.load(&database.table_sql(&table.name), &columns, &rows).map_err(|error| match error {
            SqlError::Refused(fault, field) => {
                let column = field.as_ref().map(|field| format!("`{field}`: ")).unwrap_or_default();
                self.refusal(format!("{column}{fault}"), has_mask(field.as_deref()))
            }
            other => other,
        })
    }
}
