//! Makes a table for records, or adds to one, with a column for each field.

use indexmap::IndexMap;
use pipeline_api::{Batch, Chunk, ChunkReader, Result, RunError};
use pipeline_data::{Column, ColumnBuilder, Decimal, Type, column_type, resolve, same_name};
use pipeline_table::schema::TableName;

use super::{admit::Admitted, load::Load};
use crate::sql::{
    database::{Database, SqlResult, list},
    layout::Layout,
};

/// Refuses names that the database would cut short or take for the same.
pub(super) fn check_names<'a>(
    database: &dyn Database,
    table: &'a TableName,
    fields: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let (limits, fields) = (database.limits(), fields.collect::<Vec<_>>());
    let refuse =
        |message| Err(RunError::new(message).advise("choose another name; a field_mapper renames fields"));
    if let Some(name) = fields.iter().chain([&table.table.as_str()]).find(|name| !(limits.name_fits)(name)) {
        return refuse(format!("the name `{name}` is too long for the database"));
    }
    for (index, name) in fields.iter().enumerate().filter(|_| !limits.case_sensitive_columns) {
        if let Some(twin) = fields[..index].iter().find(|earlier| same_name(earlier, name)) {
            return refuse(format!("the fields `{twin}` and `{name}` would be one column in this database"));
        }
    }
    Ok(())
}

/// The type that holds all of a column's values. A list or a map is stored as its JSON.
fn type_of(column: &Column) -> Option<Type> {
    column_type(&column.values).or_else(|| {
        let values =
            (0..column.values.len()).map(|row| column.cells().get(row)).filter(|value| !value.is_null());
        values.map(|value| value.scalar_type().unwrap_or(Type::String)).reduce(Type::widen)
    })
}

/// Each name with its type. A field that is null throughout the chunk becomes text.
fn survey(
    chunk: &Chunk,
    fields_of: impl Fn(&Batch) -> Result<Vec<Vec<Column>>>,
) -> Result<IndexMap<String, Type>> {
    let mut fields: IndexMap<String, Option<Type>> = IndexMap::new();
    for batch in ChunkReader::open(chunk) {
        for columns in fields_of(&batch?)? {
            // Only earlier names may be spelt another way; two in one record are two fields.
            let earlier = fields.len();
            for column in &columns {
                let index = resolve(&column.name, fields.keys().take(earlier).map(String::as_str));
                let index = index.unwrap_or_else(|| fields.insert_full(column.name.to_string(), None).0);
                fields[index] = fields[index].into_iter().chain(type_of(column)).reduce(Type::widen);
            }
        }
    }
    Ok(fields.into_iter().map(|(name, kind)| (name, kind.unwrap_or(Type::String))).collect())
}

/// Values that only a decimal of no fixed scale holds.
fn any_decimals() -> arrow_array::ArrayRef {
    ColumnBuilder::collect(None, [0, 1].map(|scale| Decimal::new(0, scale).into()))
}

/// The records' columns, and those that the strategy keeps. None if the chunk doesn't show the records' fields.
fn columns_for(load: &Load, chunk: &Chunk, layout: Option<&Layout>) -> Result<IndexMap<String, Type>> {
    // The values may all be null, or include some that came as text.
    let declared = |field: Column| match layout.and_then(|layout| layout.source_of(&field)?.kind()) {
        Some(Type::Decimal(None)) => field.with_values(any_decimals()),
        Some(kind) => field.with_values(ColumnBuilder::new(Some(kind), 0).finish()),
        None => field,
    };
    let written = |batch: &Batch, action| {
        Ok(load.written_fields(action, batch, &load.key)?.columns.into_iter().map(declared).collect())
    };
    let mut columns =
        survey(chunk, |batch| load.writing_actions().map(|action| written(batch, action)).collect())?;
    if columns.is_empty() {
        return Ok(columns);
    }
    columns.retain(|name, _| !load.states_operation(name) || load.key.iter().any(|key| same_name(key, name)));
    let marker = load.soft_delete.iter().map(|marker| {
        (
            marker.column.as_str(),
            marker.values.as_ref().and_then(|[deleted, _]| deleted.scalar_type()).unwrap_or(Type::DateTime),
        )
    });
    for (name, kind) in load.roles.iter().flat_map(|roles| roles.bookkeeping()).chain(marker) {
        columns.retain(|field, _| !same_name(field, name));
        let is_first = load.roles.as_ref().and_then(|roles| roles.surrogate()) == Some(name);
        columns.shift_insert(if is_first { 0 } else { columns.len() }, name.to_owned(), kind);
    }
    Ok(columns)
}

impl Load {
    /// `key`, or else the source table's, unless this only adds rows to one table.
    pub(super) fn key_to_create(&self, records: &Batch) -> Vec<String> {
        let is_log = records.source.is_changes && !self.is_keyed();
        let takes_source_key = self.key.is_empty() && !is_log && (self.is_keyed() || self.has_many_tables);
        if takes_source_key { Layout::key_of(records) } else { self.key.clone() }
    }
}

pub(super) fn create_table(database: &mut dyn Database, load: &Load, chunk: &Chunk) -> SqlResult<()> {
    let first = ChunkReader::open(chunk).next().transpose()?.unwrap_or_default();
    let layout = Layout::of(&first).map(|layout| layout.bound_for(database.dialect()));
    let columns = columns_for(load, chunk, layout.as_ref())?;
    if columns.is_empty() {
        return Ok(());
    }
    for field in &first.columns {
        let is_time =
            layout.as_ref().and_then(|layout| layout.kind_of(&field.name)).is_some_and(Type::is_temporal);
        let holds_numbers = column_type(&field.values).is_some_and(Type::is_numeric);
        if is_time && holds_numbers && columns.contains_key(&*field.name) {
            tracing::warn!(
                "stage `{}`: `{}` is declared as a time in its source but holds numbers, which don't say their unit, so {} gets a column of numbers",
                load.stage,
                field.name,
                load.table
            );
        }
    }
    let names = || columns.keys().map(String::as_str);
    check_names(database, &load.table, names())?;
    let key = load.key_to_create(&first);
    let key: Vec<&str> = key.iter().filter_map(|name| names().nth(resolve(name, names())?)).collect();
    let primary_key = match &load.roles {
        Some(roles) if roles.keeps_history() || roles.surrogate().is_some() => {
            roles.surrogate().into_iter().collect()
        }
        _ => key.clone(),
    };
    let dialect = database.dialect();
    let quoted = |names: &[&str]| list(names, |name| dialect.quote(&dialect.fold(name)));
    let mut parts = list(&columns, |(name, kind)| {
        let is_key = key.contains(&name.as_str()) || primary_key.contains(&name.as_str());
        let field = first.columns.iter().find(|field| *field.name == **name).filter(|_| {
            load.has_many_tables && load.roles.is_none() && (load.is_keyed() || !first.source.is_changes)
        });
        let declared = layout.as_ref().and_then(|layout| layout.sql_for(field?, *kind, is_key, dialect));
        let (sql, is_required) = declared.unwrap_or_else(|| (dialect.column_sql(*kind, is_key), false));
        format!(
            "{} {sql}{}",
            quoted(&[name]),
            if is_key || is_required { " NOT NULL" } else { dialect.nullable_sql() }
        )
    });
    if !primary_key.is_empty() {
        parts.push_str(&format!(", PRIMARY KEY ({})", quoted(&primary_key)));
    }
    let TableName { schema, table } = &load.table;
    let schema = schema.as_ref().map(|schema| dialect.fold(schema));
    let table = database.table_sql(&TableName { schema, table: dialect.fold(table) });
    let index = (primary_key != key).then(|| {
        // A dropped table's name may come again while a renamed one keeps its index.
        let name = format!("_pipeline_key_{}", uuid::Uuid::new_v4().simple());
        dialect.create_index(&dialect.quote(&name), &table, &quoted(&key))
    });
    let mut statements = [dialect.create_table(&table, &parts)].into_iter().chain(index);
    statements.try_for_each(|sql| database.execute(&sql, &[]).map(drop))
}

/// Returns whether there were any to add.
pub(super) fn add_columns(
    database: &mut dyn Database,
    load: &Load,
    admitted: &Admitted,
    chunk: &Chunk,
) -> SqlResult<bool> {
    let one_by_one = |columns: Vec<Column>| columns.into_iter().map(|column| vec![column]).collect();
    let (new, table) =
        (survey(chunk, |batch| load.new_fields_in(batch, admitted).map(one_by_one))?, &admitted.table.name);
    check_names(database, table, new.keys().map(String::as_str))?;
    for (name, kind) in &new {
        let column = format!(
            "{} {}",
            database.quote(&database.dialect().fold(name)),
            database.dialect().column_sql(*kind, false)
        );
        database.execute(&format!("ALTER TABLE {} ADD {column}", database.table_sql(table)), &[])?;
        tracing::info!("stage `{}`: adding the column {column} to {table}", load.stage);
    }
    Ok(!new.is_empty())
}
