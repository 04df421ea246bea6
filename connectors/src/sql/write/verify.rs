//! For `pipeline verify`: reads each table, and compares it with the rows that it should have.

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{Batch, Comparison, Difference, Result, RunError};
use pipeline_table::{
    load::{Load, ResolvedTable},
    schema::{TableName, TableSchema},
    store::RowReader,
    verify::{ExpectedRows, RowLog},
};

use super::statements::Statements;
use crate::sql::{
    connection::LazyConnection,
    core::{Database, Purpose, SqlError, SqlResult},
};

/// The expected rows by table, since several destinations may share a table.
#[derive(Default)]
pub(super) struct Expectations {
    tables: IndexMap<String, (Arc<Load>, ExpectedRows)>,
    log: RowLog,
}

impl Expectations {
    /// The table, if records have been added for it.
    pub(super) fn table(&self, name: &TableName) -> Option<&TableSchema> {
        Some(self.tables.get(&name.to_string())?.1.table())
    }

    /// `resolved` is `None` if the table doesn't exist.
    pub(super) fn add(
        &mut self,
        connection: &mut LazyConnection,
        load: &Arc<Load>,
        resolved: Option<&ResolvedTable>,
        records: &Batch,
        volatile: &[&str],
    ) -> Result<()> {
        let Some(resolved) = resolved else {
            let error =
                RunError::new(format!("there is no table {}, so every record is missing", load.table));
            return if records.is_empty() { Ok(()) } else { Err(error.advise("run the pipeline first")) };
        };
        let (table, number) = (&resolved.table, self.tables.len());
        let (_, expected) = self
            .tables
            .entry(table.name.to_string())
            .or_insert_with(|| (load.clone(), ExpectedRows::new(number, load, resolved)));
        expected.add(load, resolved, records, volatile, &mut self.log, |rows| {
            connection.with(Purpose::Read, |database| as_stored(database, load, table, rows))
        })
    }

    pub(super) fn compare(
        mut self,
        connection: &mut LazyConnection,
        report: &mut dyn FnMut(Difference<'_>),
    ) -> Result<Vec<Comparison>> {
        self.tables
            .values()
            .try_for_each(|(load, expected)| read_table(connection, load, expected, &mut self.log))?;
        self.log.compare(self.tables.into_values().map(|(_, expected)| expected).collect(), report)
    }
}

fn read_table(
    connection: &mut LazyConnection,
    load: &Load,
    expected: &ExpectedRows,
    log: &mut RowLog,
) -> Result<()> {
    let table = expected.table();
    let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let mut added = None;
    connection.with(Purpose::Read, |database| {
        // A second read would count the first one's rows again.
        if added.is_some() {
            return Err(RunError::new(format!("the read of {} broke off", table.name)).into());
        }
        Statements::of(database, load).scan(table, &names, &mut |row| {
            added = Some(added.take().unwrap_or(Ok(())).and_then(|()| expected.add_stored(row, log)));
        })
    })?;
    added.unwrap_or(Ok(()))
}

/// The rows as they would be read back from the table. Only temporary tables are written, and they are rolled back.
fn as_stored(
    database: &mut dyn Database,
    load: &Load,
    table: &TableSchema,
    rows: &Batch,
) -> SqlResult<Batch> {
    loop {
        database.begin()?;
        match Statements::of(database, load).as_stored(table, rows, &[]) {
            Err(SqlError::Restart) => {}
            Err(SqlError::Refused(..)) => return database.roll_back().map(|()| rows.clone()),
            stored => return stored.and_then(|stored| database.roll_back().map(|()| stored)),
        }
    }
}
