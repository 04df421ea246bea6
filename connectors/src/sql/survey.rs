//! Samples a database's tables, for `pipeline scan`.

use pipeline_api::{Batch, Limits, Result, RunError, Source};
use pipeline_data::Type;
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use super::{
    connection::LazyConnection,
    core::{Database, ForeignKeys, Purpose, SqlResult},
    read::{BatchBuilder, Projection, TableSelection},
};
use crate::tagging::sensitive::Sensitive;

#[derive(Default)]
pub struct TableFacts {
    /// The table's name, as a policy would give it.
    pub name: String,
    pub primary_key: Vec<String>,
    pub columns: Vec<ColumnFacts>,
}

#[derive(Clone, Default)]
pub struct ColumnFacts {
    pub name: String,
    pub kind: Option<Type>,
    pub characters: Option<usize>,
    pub is_required: bool,
    pub is_array: bool,
    /// Set if the column takes only certain words or numbers.
    pub is_enumerated: bool,
    /// Set if the column is in a primary or unique key, alone or with others.
    pub is_unique: bool,
    /// The `table.column` at the end of the column's chain of foreign keys.
    pub follows: Option<String>,
}

fn facts(table: &TableSchema, keys: &ForeignKeys, name_of: impl Fn(&TableName) -> String) -> TableFacts {
    let column = |column: &ColumnSchema| ColumnFacts {
        name: column.name.clone(),
        kind: column.kind,
        characters: column.bounds.characters,
        is_required: column.is_required,
        is_array: column.declaration.ends_with("[]"),
        is_enumerated: column.bounds.labels.is_some() || column.native.starts_with("year"),
        is_unique: table
            .unique_keys
            .iter()
            .chain([&table.primary_key])
            .flatten()
            .any(|name| *name == column.name),
        follows: (keys.referred_to(&table.name, &column.name).into_iter())
            .find(|(parent, column)| keys.referred_to(parent, column).is_empty())
            .map(|(parent, column)| format!("{}.{column}", name_of(parent))),
    };
    TableFacts {
        name: name_of(&table.name),
        primary_key: table.primary_key.clone(),
        columns: table.columns.iter().map(column).collect(),
    }
}

fn sample(
    database: &mut dyn Database,
    selection: &TableSelection,
    rows: usize,
    sink: &mut dyn FnMut(&TableFacts, &Batch),
) -> SqlResult<()> {
    let tables: Vec<TableSchema> =
        selection.resolve(database)?.into_iter().map(|selected| selected.table).collect();
    let keys = ForeignKeys::around(database, tables.iter().map(|table| &table.name))?;
    let name_of = |name: &TableName| {
        let has_namesake = tables.iter().any(|other| other.name.table == name.table && other.name != *name);
        if has_namesake { name.in_policy().swap_remove(0) } else { name.table.clone() }
    };
    for (projection, table) in
        Projection::of_tables(database, tables.clone(), &Sensitive::default(), &Source::default())?
            .into_iter()
            .zip(&tables)
    {
        let facts = facts(table, &keys, name_of);
        let sql = database.dialect().first_rows(&projection.list, &projection.from, rows);
        let mut held = BatchBuilder::new(projection.into(), Limits::default());
        database.query(&sql, &[], &mut |row| {
            if held.is_full() {
                sink(&facts, &held.take());
            }
            held.push(row.iter().map(Some));
            true
        })?;
        sink(&facts, &held.take());
    }
    Ok(())
}

/// Passes the first rows of each table to `sink`, in at least one batch.
pub fn survey(
    connection: &str,
    [wanted, excluded]: [&[String]; 2],
    rows: usize,
    sink: &mut dyn FnMut(&TableFacts, &Batch),
) -> Result<()> {
    let names = |names: &[String]| {
        names.iter().map(|name| TableName::parse(name).map_err(RunError::new)).collect::<Result<_>>()
    };
    let selection = TableSelection { wanted: names(wanted)?, excluded: names(excluded)? };
    LazyConnection::to(connection)
        .map_err(RunError::new)?
        .with(Purpose::Read, |database| sample(database, &selection, rows, sink))
}
