//! Samples a database's tables, for `pipeline scan`.

mod facts;
mod probe;

use pipeline_api::{Batch, Limits, Policy, Result, RunError, Source};
use pipeline_data::Value;
use pipeline_table::schema::{TableName, TableSchema};

use self::probe::DatabaseProbe;
use super::{
    connection::LazyConnection,
    core::{Database, Definitions, ForeignKeys, Purpose, SqlResult, TableDetails},
    read::{BatchBuilder, Projection, TableSelection},
};
use crate::tagging::sensitive::Sensitive;

pub use self::{
    facts::{ColumnFacts, TableFacts},
    probe::TableProbe,
};

/// A sample keeps no more of a value than this, since its start shows what it is.
const MAX_VALUE_BYTES: usize = 1 << 14;

pub struct SurveyRequest<'a> {
    pub connection: &'a str,
    pub tables: &'a [String],
    pub excluded: &'a [String],
    /// About how many rows of each table to take.
    pub rows: usize,
    /// Its relations count as foreign keys.
    pub policy: Option<&'a Policy>,
    /// Says of each table whether to take rows at all.
    pub wants_rows: &'a dyn Fn(&TableFacts) -> bool,
}

type TableSink<'a> = dyn FnMut(TableFacts, Batch, &mut dyn TableProbe) -> Result<()> + 'a;

fn shortened<'a>(value: &'a Value<'a>) -> Value<'a> {
    match value {
        Value::Bytes(bytes) => Value::Bytes(bytes[..bytes.len().min(MAX_VALUE_BYTES / 16)].into()),
        // A part of a document would not be valid.
        Value::String(text) if text.len() > MAX_VALUE_BYTES && text.starts_with(['{', '[', '<']) => {
            Value::Null
        }
        Value::String(text) => text[..text.floor_char_boundary(MAX_VALUE_BYTES)].into(),
        other => other.borrowed(),
    }
}

/// About `rows` rows from all over the table, and whether those are all that it has.
fn sample(database: &mut dyn Database, projection: &Projection, rows: usize) -> SqlResult<(Batch, bool)> {
    let mut held = BatchBuilder::new(projection.clone().into(), Limits::default());
    if rows == 0 {
        return Ok((held.take(), false));
    }
    let count = database.number(&format!("SELECT count(*) FROM {}", projection.from), &[])? as usize;
    let by_server = database
        .dialect()
        .sample_of(&projection.from, rows as f64 / count.max(1) as f64)
        .filter(|_| count > rows);
    // Where the server cannot choose, it sends every row, and we keep some.
    let stride = if by_server.is_some() { 1 } else { count.div_ceil(rows).max(1) };
    let (sql, mut seen) =
        (format!("SELECT {} FROM {}", projection.list, by_server.as_ref().unwrap_or(&projection.from)), 0);
    database.query(&sql, &[], &mut |row| {
        if seen % stride == 0 {
            let row: Vec<Value<'_>> = row.iter().map(shortened).collect();
            held.push(row.iter().map(Some));
        }
        seen += 1;
        true
    })?;
    Ok((held.take(), count <= rows))
}

fn survey_tables(
    database: &mut dyn Database,
    definitions: Option<&dyn Definitions>,
    selection: &TableSelection,
    request: &SurveyRequest<'_>,
    sink: &mut TableSink<'_>,
) -> SqlResult<()> {
    let tables: Vec<TableSchema> =
        selection.resolve(database)?.into_iter().map(|selected| selected.table).collect();
    let keys = ForeignKeys::with_relations(database, tables.iter().map(|table| &table.name), request.policy)?;
    let name_of = |name: &TableName| {
        let has_namesake = tables.iter().any(|other| other.name.table == name.table && other.name != *name);
        if has_namesake { name.in_policy().swap_remove(0) } else { name.table.clone() }
    };
    let projections =
        Projection::of_tables(database, tables.clone(), &Sensitive::default(), &Source::default())?;
    for (projection, table) in projections.iter().zip(&tables) {
        let details = definitions.map_or(Ok(TableDetails::default()), |own| own.details(database, table))?;
        let facts = facts::facts(table, &details, &keys, name_of);
        let (batch, is_whole) =
            sample(database, projection, if (request.wants_rows)(&facts) { request.rows } else { 0 })?;
        sink(
            facts,
            batch,
            &mut DatabaseProbe { database, table, details: &details, from: &projection.from, is_whole },
        )?;
    }
    Ok(())
}

/// Passes a sample of each table to `sink`, with a way to ask more about that table.
pub fn survey(request: &SurveyRequest<'_>, sink: &mut TableSink<'_>) -> Result<()> {
    let names = |names: &[String]| {
        names.iter().map(|name| TableName::parse(name).map_err(RunError::new)).collect::<Result<_>>()
    };
    let selection = TableSelection { wanted: names(request.tables)?, excluded: names(request.excluded)? };
    let mut connection = LazyConnection::to(request.connection).map_err(RunError::new)?;
    let address = connection.address.clone();
    connection.with(Purpose::Read, |_| Ok(()))?;
    connection.once(Purpose::Read, |database| {
        survey_tables(database, address.definitions(), &selection, request, sink)
    })
}
