//! The table beside a target in which `cdc_hash` keeps its hashes.

use pipeline_api::RunError;
use pipeline_data::Type;
use pipeline_table::{
    apply::{HASH_COLUMN, HASH_KEY_COLUMN, hash_table_name},
    schema::{TableName, TableSchema},
};

use crate::sql::core::{Database, SqlResult};

/// The table of hashes, if it exists. One that a later release has made is an error.
pub(crate) fn find_hash_table(
    database: &mut dyn Database,
    target: &TableName,
) -> SqlResult<Option<TableSchema>> {
    let mut table = database.describe_table(&hash_table_name(target))?;
    let version = |name: &str| {
        if name.eq_ignore_ascii_case(HASH_COLUMN) {
            None
        } else {
            name.to_lowercase().strip_prefix("hash_v").map(str::to_owned)
        }
    };
    if let Some(newer) =
        table.iter().flat_map(|table| &table.columns).find_map(|column| version(&column.name))
    {
        return Err(RunError::newer_format(
            format!("the table of hashes {}", hash_table_name(target)),
            newer,
        )
        .into());
    }
    // Some databases have no 64-bit type but a decimal.
    table.iter_mut().flat_map(|table| &mut table.columns).for_each(|column| column.kind = Some(Type::Long));
    Ok(table)
}

pub(crate) fn create_hash_table(database: &mut dyn Database, target: &TableName) -> SqlResult<()> {
    let dialect = database.dialect();
    let [key, number] = [true, false].map(|is_key| dialect.column_sql(Type::Long, is_key));
    let columns = format!("{HASH_KEY_COLUMN} {key} NOT NULL PRIMARY KEY, {HASH_COLUMN} {number} NOT NULL");
    database
        .execute(&dialect.create_table(&database.table_sql(&hash_table_name(target)), &columns), &[])
        .map(drop)
}

/// Deletes all the hashes. Called by `pipeline reset`, and when another strategy writes to the target.
pub(crate) fn clear_hash_table(database: &mut dyn Database, hashes: &TableSchema) -> SqlResult<()> {
    database.execute(&format!("DELETE FROM {}", database.table_sql(&hashes.name)), &[]).map(drop)
}
