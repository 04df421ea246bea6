//! Notices when the catalogue hides tables or columns. It lists only those on which the user has some right.

use pipeline_api::RunError;
use pipeline_table::schema::{TableName, TableSchema};

use crate::sql::core::{Database, SqlError, SqlResult, VisibilityGuard};

/// No table or column has this name. The server admits that only to a user who may read all the others.
const ABSENT: &str = "_pipeline_absent";

fn is_denied(database: &mut dyn Database, probe: &str) -> SqlResult<bool> {
    match database.rows(probe, &[]) {
        Err(SqlError::Failed(cause)) => Ok(cause.contains("error 1142") || cause.contains("error 1143")),
        Ok(_) | Err(SqlError::MissingTable(_)) => Ok(false),
        Err(other) => Err(other),
    }
}

pub(super) fn may_hide_columns(database: &mut dyn Database, table: &TableSchema) -> SqlResult<bool> {
    let probe = format!("SELECT {ABSENT} FROM {}", database.table_sql(&table.name));
    is_denied(database, &probe)
}

pub(super) fn may_hide_tables(database: &mut dyn Database, schema: Option<&str>) -> SqlResult<bool> {
    let absent = database.table_sql(&TableName { schema: schema.map(str::to_owned), table: ABSENT.into() });
    is_denied(database, &format!("SELECT 1 FROM {absent}"))
}

pub(super) struct CatalogGuard;

impl VisibilityGuard for CatalogGuard {
    fn check_pattern(&self, database: &mut dyn Database, pattern: &TableName) -> SqlResult<()> {
        if !may_hide_tables(database, pattern.schema.as_deref())? {
            return Ok(());
        }
        let error = RunError::new(format!(
            "this user has no SELECT on the whole database, so `{pattern}` may match tables that are hidden from it"
        ));
        Err(error
            .advise("name each table, or grant SELECT on the database; to read only the tables that it sees, add visible_only=true to the connection")
            .into())
    }

    fn check_table(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
        if !may_hide_columns(database, table)? {
            return Ok(());
        }
        let error = RunError::new(format!(
            "this user has no SELECT on the whole table {}, so columns may be hidden from it",
            table.name
        ));
        Err(error
            .advise("grant SELECT on the table; to read only the columns that it sees, add visible_only=true to the connection")
            .into())
    }
}
