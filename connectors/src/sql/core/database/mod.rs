//! One open connection, and the dialect of SQL that it speaks.

pub(super) mod capabilities;
pub(super) mod dialect;
mod helpers;

use pipeline_api::Batch;
use pipeline_data::Value;
use pipeline_table::schema::ColumnSchema;

use self::{
    capabilities::{DriverCatalog, Guarded, ScriptRunner},
    dialect::Dialect,
};
use super::error::SqlResult;

/// Receives one row of a result, and returns whether it wants more.
pub(crate) type RowSink<'a> = dyn FnMut(&[Value<'_>]) -> bool + 'a;

/// An open connection. A driver makes it in `Address::connect`, and stages borrow it from a `LazyConnection`, on one
/// thread at a time. Outside `begin` and `commit`, each statement commits by itself.
///
/// After [`SqlError::Refused`] or [`SqlError::MissingTable`] the caller may go on, once it has rolled back any open
/// transaction or savepoint. After any other error the connection is dropped, which must roll back, as a crash does.
pub(crate) trait Database: Send {
    /// Anyone may ask at any time. The answer never changes.
    fn dialect(&self) -> &'static dyn Dialect;

    /// The text that stands for the parameter at `position`, counted from 1. Whoever builds a statement calls this.
    fn placeholder(&self, _position: usize) -> String {
        "?".into()
    }

    /// Runs one of our own statements. Returns how many rows an update or a delete matched, changed or not.
    /// After [`SqlError::Transient`] outside a transaction, the statement may have taken effect.
    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64>;

    /// Runs the statement once for each list of parameters. The destination calls this in a transaction, which it
    /// rolls back after an error, since some of the lists may have been applied.
    fn execute_each(&mut self, sql: &str, rows: &mut dyn Iterator<Item = Vec<Value<'_>>>) -> SqlResult<u64> {
        rows.map(|row| self.execute(sql, &row)).sum()
    }

    /// Streams a result to `sink` until the sink returns false. A value that no [`Value`] holds exactly comes as text.
    /// An error may come after some rows, and a result that was cut off must be an error.
    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()>;

    /// The columns of a query's result. Origins and lookups ask before they read. The query must not be run.
    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>>;

    /// Inserts the batch in the driver's fastest way. Its fields are `columns`, already converted to their types.
    /// The destination calls this in a transaction, and rolls back after an error, since some rows may have gone in.
    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()>;

    /// Starts a transaction that will write, with the settings of [`Session::transaction`]. The destination calls this
    /// for each delivery, and never while a transaction is open.
    fn begin(&mut self) -> SqlResult<()>;

    /// Ends a transaction or a snapshot. After an error the outcome is unknown, and only the ledger can tell it.
    fn commit(&mut self) -> SqlResult<()> {
        self.execute("COMMIT", &[]).map(drop)
    }

    /// Undoes the transaction, for a caller that will go on with this connection. It must succeed even if an earlier
    /// error has made the server end the transaction.
    fn roll_back(&mut self) -> SqlResult<()> {
        self.execute("ROLLBACK", &[]).map(drop)
    }

    /// Changes a setting for as long as the connection lasts. The value is SQL.
    fn set(&mut self, name: &'static str, value: &'static str) -> SqlResult<()> {
        self.execute(&format!("SET {name} = {value}"), &[]).map(drop)
    }

    /// Whether the user accepts that the role's rights hide rows or tables.
    fn is_visible_only(&self) -> bool {
        false
    }

    /// Whether a pooler may run each transaction in another session, so that nothing else outlasts a transaction.
    fn is_pooled(&self) -> bool {
        false
    }

    /// A job's SQL step calls this to run a user's statements.
    fn script_runner(&mut self) -> &mut dyn ScriptRunner;

    /// Set only on the wrapper that a `LazyConnection` puts round a connection for reading. Drivers leave it alone.
    fn as_guarded(&mut self) -> Option<&mut dyn Guarded> {
        None
    }

    /// A dialect asks for this where its SQL cannot answer a question.
    fn as_driver_catalog(&mut self) -> Option<&mut dyn DriverCatalog> {
        None
    }
}

/// Copies a row, so that it outlasts the driver's buffer.
pub(crate) fn owned(row: &[Value<'_>]) -> Vec<Value<'static>> {
    row.iter().map(|value| value.clone().into_owned()).collect()
}

/// The items, rendered and joined by commas.
pub(crate) fn list<T>(items: impl IntoIterator<Item = T>, render: impl FnMut(T) -> String) -> String {
    items.into_iter().map(render).collect::<Vec<_>>().join(", ")
}
