//! The parts of a connection that only some callers need, or only some drivers have.

use pipeline_data::Value;
use pipeline_table::schema::TableName;

use super::{Database, dialect::reading::VisibilityGuard};
use crate::sql::core::SqlResult;

/// How another thread cancels the statement that a connection is running.
pub(crate) enum Interrupt {
    /// A statement to run on a second connection.
    Statement(String),
    Call(Box<dyn Fn() + Send>),
}

impl Interrupt {
    /// For a driver that has no way of its own to cancel.
    pub(crate) fn by_statement(database: &mut dyn Database) -> SqlResult<Option<Self>> {
        Ok(database.dialect().cancel_statement(database)?.map(Self::Statement))
    }
}

/// Runs statements that a user wrote. A job's SQL step calls `interrupt`, then `begin_script` if it wants a
/// transaction, then `execute_script` for each statement. After an error the step drops the connection, and does not
/// try again.
pub(crate) trait ScriptRunner: Database {
    /// `None` if a statement cannot be cancelled, and so ends only with its connection.
    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        Ok(None)
    }

    /// Starts a transaction with the server's own defaults.
    fn begin_script(&mut self) -> SqlResult<()> {
        self.begin()
    }

    /// Runs a statement of any kind. The count of rows has a meaning only if `is_change` is set.
    fn execute_script(&mut self, sql: &str, parameters: &[Value<'_>], _is_change: bool) -> SqlResult<u64> {
        self.execute(sql, parameters)
    }
}

/// A connection whose reads fail if the role's rights would hide a part of the result.
pub(crate) trait Guarded {
    /// An origin uses this to check its tables before it reads any.
    fn guard(&self) -> &'static dyn VisibilityGuard;

    /// The connection underneath, for catalogue queries, which pass on no row of a user's table.
    fn unguarded(&mut self) -> &mut dyn Database;
}

/// What a driver knows of a database's tables without any SQL.
pub(crate) trait DriverCatalog {
    /// The columns of the primary key, in order, or none if the driver cannot tell. [`Introspect::describe_table`]
    /// calls this for a database that has no catalogue to query.
    fn primary_key(&mut self, table: &TableName) -> SqlResult<Vec<String>>;

    /// Returns true the first time that this connection is given `name`. [`Ddl::staging_table`] calls this where even
    /// an attempt to create the table would end the transaction. A new connection starts with no names.
    fn register_staging_table(&mut self, name: &str) -> bool;
}
