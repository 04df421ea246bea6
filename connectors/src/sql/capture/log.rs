//! What a database's change log must do for us.

use jiff::Timestamp;
use pipeline_api::RunError;
use pipeline_data::Value;
use pipeline_table::schema::{ColumnSchema, TableSchema};
use serde::{Deserialize, Serialize};

use crate::sql::database::{Database, SqlError, SqlResult};

/// A point between two transactions.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Rises along the log.
    pub offset: u64,
    /// The point as the database would print it.
    pub label: String,
    /// When its file was made, which tells it from a later one of the same name.
    pub file_made: Option<u32>,
}

/// A row's values, with `None` for those that the log leaves out.
pub(crate) type Image<'a> = [Option<Value<'a>>];

/// Takes the changes of committed transactions, in order. A table is known by its place in the list of tables.
pub(crate) trait Listener {
    /// What follows is of a transaction that a snapshot has if it was taken above this offset.
    fn begin(&mut self, offset: u64, committed: Option<Timestamp>);

    /// The columns of the table's rows from here on.
    fn columns(&mut self, table: usize, columns: &[ColumnSchema]) -> SqlResult<()>;

    /// An insert has only `new`, and a delete only `old`.
    fn row(&mut self, table: usize, old: Option<&Image<'_>>, new: Option<&Image<'_>>) -> SqlResult<()>;

    fn truncate(&mut self, table: usize) -> SqlResult<()>;

    /// The table has changed in a way that the log doesn't spell out.
    fn lose(&mut self, table: usize, cause: &str) -> SqlResult<()>;
}

pub(crate) struct Boundary {
    pub place: Place,
    /// When the transaction before it was committed. `None` if the log has nothing more for now.
    pub committed: Option<Timestamp>,
}

pub(crate) trait ChangeLog: Send {
    /// Refuses a server or a table whose changes would not all be seen, and drops the columns that the log never has.
    fn check(&mut self, database: &mut dyn Database, tables: &mut [TableSchema]) -> SqlResult<()>;

    /// Has the server log the tables, which must just have passed [`Self::check`].
    fn cover(&mut self, _database: &mut dyn Database, _tables: &[TableSchema]) -> SqlResult<()> {
        Ok(())
    }

    /// A token for each table, which changes if its changes were ever not logged. It changes nothing on the server.
    fn tokens(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Vec<String>>;

    /// Has the server stop logging any table whose application cannot write to it because it is logged for us.
    fn unblock_writes(&mut self, _database: &mut dyn Database) -> SqlResult<()> {
        Ok(())
    }

    /// Whether the server is keeping its log for this pipeline, as [`Self::keep`] asks it to.
    fn is_kept(&mut self, _database: &mut dyn Database) -> SqlResult<bool> {
        Ok(false)
    }

    /// Leaves the connection in a transaction that sees exactly what was committed before the place.
    fn snapshot(&mut self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Place>;

    /// After a snapshot has been read. With `is_first`, has the server keep its log from there on.
    fn keep(&mut self, _database: &mut dyn Database, _is_first: bool) -> SqlResult<()> {
        Ok(())
    }

    /// The offset above all that has been committed so far.
    fn end(&mut self, database: &mut dyn Database) -> SqlResult<u64>;

    /// How many bytes the server must keep for a reader at this place. An error if it has not kept them.
    fn retained(&mut self, database: &mut dyn Database, place: &Place) -> SqlResult<u64>;

    /// `end` is the offset from which nothing more is wanted.
    fn open(
        &mut self,
        database: &mut dyn Database,
        tables: &[TableSchema],
        from: &Place,
        end: u64,
    ) -> SqlResult<()>;

    /// Passes on at most one transaction, and returns within a second if there is none.
    /// All before the offset `delivered` has reached every destination.
    fn next(
        &mut self,
        database: &mut dyn Database,
        listener: &mut dyn Listener,
        delivered: u64,
    ) -> SqlResult<Boundary>;

    /// Lets the server drop its log before the offset, while no reader is open.
    fn acknowledge(&mut self, _database: &mut dyn Database, _offset: u64) -> SqlResult<()> {
        Ok(())
    }

    /// Drops all that was made on the server.
    fn forget(&mut self, _database: &mut dyn Database) -> SqlResult<()> {
        Ok(())
    }
}

pub(crate) fn needs_snapshot(cause: impl std::fmt::Display) -> SqlError {
    let error = RunError::new(format!("{cause}, so changes would be missed, and a new snapshot is needed"));
    error.advise("run the pipeline once with --restart --full").into()
}

pub(crate) fn set_up_wrongly(cause: impl Into<String>, remedy: impl Into<String>) -> SqlError {
    RunError::new(cause).advise(remedy).into()
}

/// Reads the parts of a message. Each method gives `None` if the message is too short.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub(crate) fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub(crate) fn big_endian(&mut self, length: usize) -> Option<u64> {
        Some(self.take(length)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    pub(crate) fn little_endian(&mut self, length: usize) -> Option<u64> {
        Some(self.take(length)?.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    /// Text that ends in a NUL.
    pub(crate) fn terminated(&mut self) -> Option<&'a str> {
        let text = self.take(memchr::memchr(0, self.0)?)?;
        self.byte().and(std::str::from_utf8(text).ok())
    }
}

pub(crate) fn garbled() -> SqlError {
    SqlError::Failed("the change log holds a message that cannot be read".into())
}
