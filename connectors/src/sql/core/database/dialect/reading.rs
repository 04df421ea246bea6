//! What an origin needs to be sure that it misses no row.

use pipeline_table::schema::{TableName, TableSchema};

use crate::sql::core::{Database, SqlError, SqlResult, if_answered};

/// Another session's transaction, which may yet commit rows.
pub(crate) struct OpenTransaction {
    /// `None` if the transaction cannot be told from others.
    pub id: Option<String>,
    /// In whole seconds, or `None` if the server hides it.
    pub age: Option<i64>,
}

impl OpenTransaction {
    /// From a query for each transaction's id and age. `None` if the role may not run it.
    pub(crate) fn listed_by(database: &mut dyn Database, sql: &str) -> SqlResult<Option<Vec<Self>>> {
        let found = if_answered(database.texts(sql, &[]).map(Some))?;
        Ok(found.map(|rows| rows.into_iter().map(Self::described).collect()))
    }

    /// From a catalogue's row, in which a null is empty text.
    pub(crate) fn described([id, age]: [String; 2]) -> Self {
        Self { id: Some(id).filter(|id| !id.is_empty()), age: age.parse().ok() }
    }
}

/// An incremental origin reads the clock, then its cursor's highest value, then the open transactions, and then the
/// rows. If any of these fails, its saved position stays where it was.
pub(crate) trait Watermarks {
    /// A query for the database's time, as an instant or in UTC. With `None`, our own clock serves.
    fn clock(&self) -> Option<&'static str>;

    /// `None` if the server does not show them. It is called outside any transaction, and must leave none open.
    fn open_transactions(&self, _database: &mut dyn Database) -> SqlResult<Option<Vec<OpenTransaction>>> {
        Ok(None)
    }
}

/// Makes a read fail where the role's rights would silently hide rows, columns or tables. An origin runs the checks
/// before it reads any row, and they change nothing. A connection with `visible_only=true` is not guarded.
pub(crate) trait VisibilityGuard: Sync {
    /// Refuses a pattern that may match tables which the catalogue does not list for this role.
    fn check_pattern(&self, _database: &mut dyn Database, _pattern: &TableName) -> SqlResult<()> {
        Ok(())
    }

    /// Refuses a table that cannot be read whole.
    fn check_table(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()>;

    /// A statement that makes the rest of a transaction fail where rows would be hidden. If there is one, the guarded
    /// connection runs every query in a transaction that begins with it.
    fn transaction_guard(&self) -> Option<&'static str> {
        None
    }

    /// The guarded connection passes each failed query's error through this, which adds advice if the guard caused it.
    fn explain(&self, error: SqlError) -> SqlError {
        error
    }
}
