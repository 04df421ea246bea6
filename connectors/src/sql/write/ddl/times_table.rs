//! The table beside a dimension in which `scd` keeps the times that the versions don't show.

use pipeline_api::RunError;
use pipeline_data::Type;
use pipeline_table::{
    apply::{TIMES_COLUMN, TIMES_KEY_COLUMNS, times_table_name},
    schema::{TableName, TableSchema, find_column},
};

use crate::sql::core::{Database, SqlResult};

/// The table of times, if it exists. One that a later release has made is an error.
pub(crate) fn find_times_table(
    database: &mut dyn Database,
    target: &TableName,
) -> SqlResult<Option<TableSchema>> {
    let Some(mut table) = database.describe_table(&times_table_name(target))? else { return Ok(None) };
    if find_column(&table.columns, TIMES_COLUMN).is_none() {
        let version = table.columns.iter().find_map(|column| Some(column.name.rsplit_once(['v', 'V'])?.1));
        let name = format!("the table of times {}", table.name);
        return Err(RunError::newer_format(name, version.unwrap_or("?")).into());
    }
    // Some databases have no 64-bit type but a decimal.
    table.columns.iter_mut().take(TIMES_KEY_COLUMNS.len()).for_each(|column| column.kind = Some(Type::Long));
    Ok(Some(table))
}

pub(crate) fn create_times_table(database: &mut dyn Database, target: &TableName) -> SqlResult<()> {
    let ([first, second], dialect) = (TIMES_KEY_COLUMNS, database.dialect());
    let (number, text) = (dialect.column_sql(Type::Long, true), dialect.long_text_sql());
    let columns = format!(
        "{first} {number} NOT NULL, {second} {number} NOT NULL, {TIMES_COLUMN} {text} NOT NULL, PRIMARY KEY ({first}, {second})"
    );
    database
        .execute(&dialect.create_table(&database.table_sql(&times_table_name(target)), &columns), &[])
        .map(drop)
}
