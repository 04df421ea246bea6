//! Makes a read fail where row-level security would hide rows.

use pipeline_api::RunError;
use pipeline_table::schema::TableSchema;

use super::PostgresDialect;
use crate::sql::core::{Database, SqlError, SqlResult, Syntax, VisibilityGuard, select_list};

impl VisibilityGuard for PostgresDialect {
    /// A query for no rows is enough to set off the transaction's guard.
    fn check_table(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
        let probe = self.first_rows(&select_list(database, table), &database.table_sql(&table.name), 0);
        database.rows(&probe, &[]).map(drop)
    }

    /// A query that a policy would filter then fails, even through a view or a function. The setting is never made for
    /// a whole session, which a transaction pooler would hand on to the application.
    fn transaction_guard(&self) -> Option<&'static str> {
        Some("SET LOCAL row_security = off")
    }

    fn explain(&self, error: SqlError) -> SqlError {
        match error {
            SqlError::Failed(cause) if cause.contains("row-level security") => {
                RunError::new(format!("row-level security may hide rows from this role: {cause}"))
                    .advise("use a role with BYPASSRLS; to read only the rows that the policies show, add visible_only=true to the connection")
                    .into()
            }
            other => other,
        }
    }
}
