//! The contract between `cdc_origin` and a driver that can read its database's log of changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pipeline_api::RunError;
use pipeline_data::Value;
use pipeline_table::schema::{ColumnSchema, TableSchema};
use serde::{Deserialize, Serialize};

use super::{
    database::Database,
    error::{SqlError, SqlResult},
    rights::Checklist,
};

/// A point in the log between two transactions. It is stored in the origin's state.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogPosition {
    /// Rises along the log.
    pub offset: u64,
    /// The position as the database would print it.
    pub label: String,
    /// When the log's file was created, which tells it from a later file of the same name.
    pub file_made: Option<u32>,
    /// Names the server's own log, which a standby that is promoted does not share.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log: String,
    /// For each server whose transactions have global ids, the number of its last one before this point.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub transactions: BTreeMap<String, u64>,
}

/// How a table has changed where its log does not spell that out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gap {
    /// A foreign key may have deleted rows.
    CascadedDeletes,
    /// A foreign key may have changed rows.
    CascadedUpdates,
    /// The columns have been redefined, or the key has.
    Migration,
    /// Any row may have come, changed or gone.
    Rows,
}

#[derive(Clone, Copy)]
pub(crate) struct LogProperties {
    /// The log has the statements that migrate a table. Otherwise only the table's `Revision` shows them.
    pub has_migrations: bool,
    pub has_generated_columns: bool,
}

pub(crate) struct TransactionBoundary {
    pub position: LogPosition,
    /// When the transaction before the boundary was committed. `None` if the log has nothing more for the moment.
    pub committed: Option<Timestamp>,
}

/// A row's values, with `None` for each that the log leaves out.
pub(crate) type RowImage<'a> = [Option<Value<'a>>];

/// Receives the changes of committed transactions, in order, from [`ChangeLog::next`], which must return any error.
/// A table is given by its index among the tables that [`ChangeLog::open`] had.
pub(crate) trait ChangeListener {
    /// Begins a transaction. A snapshot that was taken after `offset` includes the transaction already.
    fn begin(&mut self, offset: u64, committed: Option<Timestamp>);

    /// Gives the columns of the table's rows from here on. It comes before the table's first row.
    fn columns(&mut self, table: usize, columns: &[ColumnSchema]) -> SqlResult<()>;

    /// An insert has only `new`, and a delete only `old`.
    fn row(&mut self, table: usize, old: Option<&RowImage<'_>>, new: Option<&RowImage<'_>>) -> SqlResult<()>;

    fn truncate(&mut self, table: usize) -> SqlResult<()>;

    fn lose(&mut self, table: usize, gap: Gap, cause: &str) -> SqlResult<()>;

    /// Reports that the table may have been migrated just before its next rows, which are those of the partition with
    /// this id, if one is given. Only a log without [`LogProperties::has_migrations`] calls this.
    fn doubt(
        &mut self,
        _database: &mut dyn Database,
        _table: usize,
        _partition: Option<u32>,
    ) -> SqlResult<()> {
        Ok(())
    }
}

/// The origin's thread calls `check` and `check_table`; `relocate` and `retained`, if it has a saved position; and
/// `tokens`. It then reads, by `open` and `next`, up to `end`, and up to each `snapshot` that a table needs.
///
/// After an error or a crash the sequence starts again, from the position of the last checkpoint. So no method here may
/// let the server drop any of its log, except below the `delivered` that `next` is given.
pub(crate) trait ChangeLog: Send {
    fn properties(&self) -> LogProperties;

    /// Lists each right and setting without which the server's changes would not all be seen. It changes nothing on the
    /// server.
    fn check(&mut self, list: &mut Checklist<'_>) -> SqlResult<()>;

    /// Lists the further rights that a first run needs for these tables. Only `validate --connect` calls this.
    fn check_set_up(&mut self, list: &mut Checklist<'_>, tables: &[TableSchema]) -> SqlResult<()>;

    /// Refuses a table whose changes would not all be seen, with a `SqlError::Run`. Gives a table without a primary key the key by which the log
    /// knows its rows, if there is one.
    fn check_table(&mut self, database: &mut dyn Database, table: &mut TableSchema) -> SqlResult<()>;

    /// Lists what an administrator must do before the log has the changes of one more table.
    fn check_addition(&mut self, _list: &mut Checklist<'_>, _table: &TableSchema) -> SqlResult<()> {
        Ok(())
    }

    /// Finds the position in this server's log, if it was saved in that of the server's former primary. It is an error
    /// if this server lacks a transaction before the position.
    fn relocate(&mut self, database: &mut dyn Database, position: &LogPosition) -> SqlResult<LogPosition>;

    /// A token for each table, which changes if the table's changes were ever not logged. The origin saves the tokens,
    /// asks again every few seconds under `--follow`, and takes a new snapshot of a table whose token has changed.
    fn tokens(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Vec<String>>;

    /// Leaves `database` in a transaction that sees exactly what was committed before the position that is returned.
    /// The origin reads the tables and commits. If it fails first, nothing may stay behind on the server.
    fn snapshot(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<LogPosition>;

    /// Tries to leave `other` in a transaction that sees what `first` does, straight after `snapshot`.
    fn join_snapshot(
        &mut self,
        first: &mut dyn Database,
        other: &mut dyn Database,
        position: &LogPosition,
    ) -> SqlResult<bool>;

    /// An offset that a reader reaches once it has all that has been made durable so far. It writes nothing.
    fn written(&mut self, database: &mut dyn Database) -> SqlResult<u64> {
        self.end(database)
    }

    /// An offset above all that has been committed so far, at which a run without `--follow` stops.
    fn end(&mut self, database: &mut dyn Database) -> SqlResult<u64>;

    /// How many bytes the server must keep for a reader at `position`. It is asked every few seconds, and is an error
    /// if the server has not kept them.
    fn retained(&mut self, database: &mut dyn Database, position: &LogPosition) -> SqlResult<u64>;

    /// Starts to read at `from`, in the place of any earlier reader. Nothing from the offset `end` on is wanted.
    fn open(
        &mut self,
        database: &mut dyn Database,
        tables: &[TableSchema],
        from: &LogPosition,
        end: u64,
    ) -> SqlResult<()>;

    /// Passes at most one transaction to `listener`, and returns within a second if there is none. Everything before
    /// the offset `delivered` has reached every destination. An error may come after a part of the transaction, which
    /// is then never checkpointed.
    fn next(
        &mut self,
        database: &mut dyn Database,
        listener: &mut dyn ChangeListener,
        delivered: u64,
    ) -> SqlResult<TransactionBoundary>;

    /// `None` if the server keeps nothing for the readers of its log.
    fn as_subscription(&mut self) -> Option<&mut dyn Subscription> {
        None
    }
}

/// What a server keeps for one pipeline: a list of tables to log, and the log that the pipeline has yet to read.
/// Every method can safely be repeated after a failure.
pub(crate) trait Subscription {
    /// The name on the server. It is the same in every run of the pipeline.
    fn name(&self) -> &str;

    /// Whether the server is keeping its log for this pipeline. A first run asks before `publish`, to learn whether it
    /// may `remove` everything if it fails.
    fn exists(&mut self, database: &mut dyn Database) -> SqlResult<bool>;

    /// Makes the server log exactly these tables. It comes after [`ChangeLog::check`] and before [`ChangeLog::tokens`].
    fn publish(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<()>;

    /// Stops logging any table that its application cannot write to because it is logged for us. It is called first in
    /// a run, and often after that, from two threads.
    fn unblock_writes(&mut self, database: &mut dyn Database) -> SqlResult<()>;

    /// Called once a snapshot has begun, before its position is checkpointed. With `is_first`, makes the server
    /// keep its log from that position on.
    fn settle_snapshot(&mut self, database: &mut dyn Database, is_first: bool) -> SqlResult<()>;

    /// Lets the server drop its log before `offset`. It is called after a run's last delivery, when no reader is open.
    /// If it fails, the server only keeps more log than is needed.
    fn acknowledge(&mut self, database: &mut dyn Database, offset: u64) -> SqlResult<()>;

    /// Drops all that the server keeps, if there is anything. It serves `pipeline reset`, and a first run that failed.
    fn remove(&mut self, database: &mut dyn Database) -> SqlResult<()>;
}

pub(crate) fn needs_snapshot(cause: impl std::fmt::Display) -> SqlError {
    let error = RunError::new(format!("{cause}, so changes would be missed, and a new snapshot is needed"));
    error.advise("run the pipeline once with --restart --full").into()
}

pub(crate) fn misconfigured(cause: impl Into<String>, remedy: impl Into<String>) -> SqlError {
    RunError::new(cause).advise(remedy).into()
}

pub(crate) fn garbled() -> SqlError {
    SqlError::Failed("the change log holds a message that cannot be read".into())
}

impl From<bytes::TryGetError> for SqlError {
    fn from(_: bytes::TryGetError) -> Self {
        garbled()
    }
}

/// Takes text that ends in a NUL from the front of a message.
pub(crate) fn take_c_string<'a>(message: &mut &'a [u8]) -> Option<&'a str> {
    let text = std::ffi::CStr::from_bytes_until_nul(message).ok()?;
    *message = &message[text.count_bytes() + 1..];
    text.to_str().ok()
}
