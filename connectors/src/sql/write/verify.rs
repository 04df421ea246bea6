//! For `pipeline verify`: reads each table, and compares it with the rows that it should have.

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{Batch, Comparison, Difference, Result, RunError};
use pipeline_table::{
    load::{Load, ResolvedTable},
    schema::TableSchema,
    store::RowReader,
    verify::ExpectedRows,
};

use super::statements::Statements;
use crate::sql::{
    connection::LazyConnection,
    core::{Database, Purpose, SqlError, SqlResult},
};

/// The expected rows by table, since several destinations may share a table.
#[derive(Default)]
pub(super) struct Expectations(IndexMap<String, (Arc<Load>, ExpectedRows)>);

impl Expectations {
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
        let table = &resolved.table;
        let (_, expected) = self
            .0
            .entry(table.name.to_string())
            .or_insert_with(|| (load.clone(), ExpectedRows::new(load, resolved)));
        expected.add(load, resolved, records, volatile, |rows| {
            connection.with(Purpose::Read, |database| as_stored(database, load, table, rows))
        })
    }

    pub(super) fn compare(
        self,
        connection: &mut LazyConnection,
        report: &mut dyn FnMut(Difference<'_>),
    ) -> Result<Vec<Comparison>> {
        self.0
            .into_values()
            .map(|(load, expected)| compare_table(connection, &load, expected, report))
            .collect()
    }
}

fn compare_table(
    connection: &mut LazyConnection,
    load: &Load,
    mut expected: ExpectedRows,
    report: &mut dyn FnMut(Difference<'_>),
) -> Result<Comparison> {
    let table = expected.table().clone();
    let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let mut has_begun = false;
    connection.with(Purpose::Read, |database| {
        // A second read would count the first one's rows again.
        if has_begun {
            return Err(RunError::new(format!("the read of {} broke off", table.name)).into());
        }
        Statements::of(database, load).scan(&table, &names, &mut |row| {
            has_begun = true;
            expected.check(row, report);
        })
    })?;
    Ok(expected.finish(report))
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
