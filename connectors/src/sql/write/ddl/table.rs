//! Makes a table for records, or adds columns to one.

use pipeline_api::{Batch, Chunk, ChunkReader, Result, RunError};
use pipeline_data::{Type, column_type, resolve, same_name};
use pipeline_table::{
    load::{Load, ResolvedTable},
    schema::{ColumnSchema, SchemaChange, TableName, diff},
};

use crate::sql::{
    core::{Database, Dialect, SqlResult, list},
    layout::Layout,
};

/// Refuses names that the database would cut short or take for the same.
pub(crate) fn check_names<'a>(
    database: &dyn Database,
    table: &'a TableName,
    fields: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let (limits, fields) = (database.properties(), fields.collect::<Vec<_>>());
    let refuse =
        |message| Err(RunError::new(message).advise("choose another name; a field_mapper renames fields"));
    if let Some(name) = fields.iter().chain([&table.table.as_str()]).find(|name| !(limits.name_fits)(name)) {
        return refuse(format!("the name `{name}` is too long for the database"));
    }
    if limits.case_sensitive_columns {
        return Ok(());
    }
    for (index, name) in fields.iter().enumerate() {
        if let Some(twin) = fields[..index].iter().find(|earlier| same_name(earlier, name)) {
            return refuse(format!("the fields `{twin}` and `{name}` would be one column in this database"));
        }
    }
    Ok(())
}

/// The SQL type of a column that is made for a field of these records, and whether the column is required.
pub(super) fn column_type_sql(
    dialect: &dyn Dialect,
    load: &Load,
    records: &Batch,
    (name, kind): (&str, Type),
    is_key: bool,
) -> (String, bool) {
    // A table that mirrors its source table row for row takes the source's column types.
    let mirrors_source = load.is_routed()
        && load.strategy.roles().is_none()
        && (load.strategy.is_keyed() || !records.source.is_changes);
    let field = records.columns.iter().find(|field| *field.name == *name).filter(|_| mirrors_source);
    let declared = field
        .zip(records.source.layout.as_deref())
        .and_then(|(field, layout)| Layout::new(layout, dialect).sql_for(field, kind, is_key));
    declared.unwrap_or_else(|| (dialect.column_sql(kind, is_key), false))
}

/// Creates the load's table for the chunk's records. Does nothing if the chunk doesn't show their fields.
pub(crate) fn create_table(database: &mut dyn Database, load: &Load, chunk: &Chunk) -> SqlResult<()> {
    let first = ChunkReader::open(chunk).next().transpose()?.unwrap_or_default();
    let layout = first.source.layout.as_deref().map(|source| Layout::new(source, database.dialect()));
    let columns = load.columns_to_create(chunk, layout.as_ref().map(|layout| layout.declared))?;
    if columns.is_empty() {
        return Ok(());
    }
    for field in &first.columns {
        let is_time = first
            .source
            .layout
            .as_ref()
            .and_then(|layout| layout.column(&field.name)?.kind)
            .is_some_and(Type::is_temporal);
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
    let primary_key = match load.strategy.roles() {
        Some(roles) if roles.keeps_history() || roles.surrogate().is_some() => {
            roles.surrogate().into_iter().collect()
        }
        _ => key.clone(),
    };
    let file = load.strategy.scope().and_then(|scope| names().nth(resolve(scope.file.as_ref()?, names())?));
    let dialect = database.dialect();
    let quoted = |names: &[&str]| list(names, |name| dialect.quote(&dialect.fold(name)));
    let mut parts = list(&columns, |(name, kind)| {
        let is_key = key.contains(&name.as_str())
            || primary_key.contains(&name.as_str())
            || file == Some(name.as_str());
        let (sql, is_required) = column_type_sql(dialect, load, &first, (name, *kind), is_key);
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
    let index = |columns: Vec<&str>| {
        // The name is random, because a table that was renamed keeps its index, and the table's old name may be used
        // again.
        let name = format!("_pipeline_key_{}", uuid::Uuid::new_v4().simple());
        dialect.create_index(&dialect.quote(&name), &table, &quoted(&columns))
    };
    let indexed = (primary_key != key).then_some(key).into_iter().chain(file.map(|file| vec![file]));
    let mut statements = [dialect.create_table(&table, &parts)].into_iter().chain(indexed.map(index));
    statements.try_for_each(|sql| database.execute(&sql, &[]).map(drop))
}

/// Gives the table a column for each field of the chunk that has none. Returns whether there were any.
pub(crate) fn add_new_fields(
    database: &mut dyn Database,
    load: &Load,
    resolved: &ResolvedTable,
    chunk: &Chunk,
) -> SqlResult<bool> {
    let wanted = load.schema_with_new_fields(chunk, resolved)?;
    let added = |change| match change {
        SchemaChange::AddColumn(column) => Ok(column),
        other => Err(RunError::internal(format!("new fields call for {other:?}"))),
    };
    let columns: Vec<&ColumnSchema> =
        diff(&resolved.table, &wanted).into_iter().map(added).collect::<Result<_>>()?;
    let table = &resolved.table.name;
    check_names(database, table, columns.iter().map(|column| column.name.as_str()))?;
    for ColumnSchema { name, kind, .. } in &columns {
        let dialect = database.dialect();
        let column = format!(
            "{} {}",
            dialect.quote(&dialect.fold(name)),
            dialect.column_sql(kind.unwrap_or(Type::String), false)
        );
        let statement = database.dialect().add_column(&database.table_sql(table), &column);
        database.execute(&statement, &[])?;
        tracing::info!("stage `{}`: adding the column {column} to {table}", load.stage);
    }
    Ok(!columns.is_empty())
}
