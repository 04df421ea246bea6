//! Lets a table's defaults and triggers see the time zone of the database's other sessions.
//!
//! Our session is in UTC, so that values are read, staged and compared alike on every server. It leaves UTC only
//! for the statements that change a table, and only where the database's zone is another.

use jiff::SignedDuration;
use pipeline_api::Batch;
use pipeline_data::{ColumnBuilder, Type, Value};
use pipeline_table::schema::{ColumnSchema, TableSchema};

use super::Statements;
use crate::sql::core::SqlResult;

impl Statements<'_> {
    /// Runs a statement that changes the table. `columns` are those that it takes from a staging table.
    pub(crate) fn change(
        &mut self,
        table: &TableSchema,
        columns: &[&ColumnSchema],
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<u64> {
        self.change_with(table, columns, &Batch::default(), |this, _| this.database.execute(sql, parameters))
    }

    /// Runs a statement that changes the table, and whose parameters are compared with `columns`. If one of those may
    /// read a time in the session's zone, the session stays in UTC, so that the statement finds the rows that a query does.
    pub(super) fn change_where(
        &mut self,
        table: &TableSchema,
        columns: &[&ColumnSchema],
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<u64> {
        if columns.iter().any(|column| column.kind == Some(Type::Zoned) || column.is_parsed_in_session_zone())
        {
            return self.database.execute(sql, parameters);
        }
        self.change(table, &[], sql, parameters)
    }

    /// Runs `write`, which changes the table, and gives it the rows as they must be bound meanwhile.
    /// Their fields are `columns`, of which none may [need staging](needs_staging).
    pub(super) fn change_with<T>(
        &mut self,
        table: &TableSchema,
        columns: &[&ColumnSchema],
        rows: &Batch,
        write: impl FnOnce(&mut Self, &Batch) -> SqlResult<T>,
    ) -> SqlResult<T> {
        if !table.has_local_zone {
            return write(self, rows);
        }
        let (dialect, has_instants) =
            (self.database.dialect(), columns.iter().any(|column| column.kind == Some(Type::Zoned)));
        let written = match dialect.enter_local_zone(self.database, has_instants)? {
            Some(offset) => write(self, &at_offset(rows, columns, offset)),
            None => write(self, rows),
        };
        // After a refusal this may fail too. The rollback that follows then restores the zone.
        let left = dialect.leave_local_zone(self.database);
        written.and_then(|written| left.map(|()| written))
    }
}

/// Whether values of these columns must be parsed in a staging table, while the session is still in UTC.
pub(super) fn needs_staging(table: &TableSchema, columns: &[&ColumnSchema]) -> bool {
    table.has_local_zone && columns.iter().any(|column| column.is_parsed_in_session_zone())
}

/// The rows with each instant as the local time at an offset, which is in seconds.
fn at_offset(rows: &Batch, columns: &[&ColumnSchema], offset: i64) -> Batch {
    let mut local = rows.clone();
    for (field, _) in
        local.columns.iter_mut().zip(columns).filter(|(_, column)| column.kind == Some(Type::Zoned))
    {
        let cells = field.cells();
        let shifted = (0..rows.len()).map(|row| match cells.get(row) {
            Value::Zoned(moment) => moment.utc().saturating_add(SignedDuration::from_secs(offset)).into(),
            other => other,
        });
        field.values = ColumnBuilder::collect(Some(Type::DateTime), shifted);
    }
    local
}
