//! What a connector implements so that the strategies can read and write its tables.
//!
//! During a delivery, every call is made inside the connector's transaction, and sees the earlier writes of that
//! transaction. Nothing may outlast a crash until the connector commits. In every batch, the fields are columns of
//! the table, with its names and types.

use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Fault, Value};

use crate::schema::{ColumnSchema, TableSchema};

/// The error of a store. The strategies pass on every kind but a refusal, which is the fault of some row.
pub trait StoreError: From<RunError> {
    /// The error for a row that the table cannot take. `column` is named if it is known.
    fn refusal(fault: Fault, column: Option<String>) -> Self;

    /// The fault, if this error is a refusal.
    fn as_refusal(&self) -> Option<&Fault>;
}

/// The reads from which a strategy decides what each record of a window does. They come before the window's writes.
pub trait RowReader {
    type Error: StoreError;

    /// Passes each row that matches one of `keys`, which must be distinct, with the index of that key.
    /// The row has the key's columns, and then those `wanted`.
    fn find(
        &mut self,
        table: &TableSchema,
        keys: &Batch,
        wanted: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> Result<(), Self::Error>;

    /// Passes the `wanted` columns of every row.
    fn scan(
        &mut self,
        table: &TableSchema,
        wanted: &[&str],
        sink: &mut dyn FnMut(&[Value<'_>]),
    ) -> Result<(), Self::Error>;

    /// The largest value in a column of whole numbers, or 0 if there is none.
    fn highest(&mut self, table: &TableSchema, column: &str) -> Result<i64, Self::Error>;

    /// Whether these keys, which all differ, also differ under the table's collation.
    fn are_distinct(&mut self, table: &TableSchema, keys: &Batch) -> Result<bool, Self::Error>;

    /// The batch as it would be read back from the table. The columns in `except` are left as they are.
    fn as_stored(
        &mut self,
        table: &TableSchema,
        batch: &Batch,
        except: &[String],
    ) -> Result<Batch, Self::Error>;

    /// Whether a foreign key refers to the table. Asked at most once for each part, when a key changes.
    fn is_referenced(&mut self, table: &TableSchema) -> Result<bool, Self::Error>;
}

/// The writes that carry out a strategy's decisions. After a refusal some rows may have been written, and the
/// connector must undo the whole window.
pub trait RowWriter: RowReader {
    /// Adds the rows. A field that a row lacks gets its column's default. It is a refusal if the table drops a row
    /// without an error.
    fn insert(&mut self, table: &TableSchema, batch: &Batch) -> Result<(), Self::Error>;

    /// Sets the fields that `values` has, in the rows that match `keys`. If `null_column` is given, only rows with a
    /// null there match. Returns how many rows matched; a record with no field to set counts as one.
    fn update(
        &mut self,
        table: &TableSchema,
        keys: &Batch,
        values: &Batch,
        null_column: Option<&str>,
    ) -> Result<u64, Self::Error>;

    /// Deletes the rows that match `keys`, and returns how many there were.
    fn delete(&mut self, table: &TableSchema, keys: &Batch) -> Result<u64, Self::Error>;

    /// Whether the count that `update` returns can be trusted to show that a row is missing.
    fn counts_exactly(&self) -> bool;

    /// Runs `work`. If that is refused, undoes it and returns `None`; where it cannot be undone, the refusal is
    /// returned as the error. Called between windows, and never within another such call.
    fn undo_if_refused<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Self::Error>,
    ) -> Result<Option<T>, Self::Error>;
}

/// The questions that the guards ask about a table's old rows. They are asked while records are spooled, outside any
/// transaction, and again in the delivery before a row changes.
pub trait TableProbe {
    type Error: From<RunError>;

    /// Whether the table has any row. It should not read them all.
    fn is_filled(&mut self, table: &TableSchema) -> Result<bool, Self::Error>;

    /// Asked only to word a refusal, so it may be slow.
    fn count_rows(&mut self, table: &TableSchema) -> Result<i64, Self::Error>;

    /// Whether any row has a value other than null in the column.
    fn has_values(&mut self, table: &TableSchema, column: &str) -> Result<bool, Self::Error>;
}

/// The samples from which a dimension's conventions are found. They are taken before a delivery's writes, and also
/// outside any transaction. Each is a few hundred rows at most, and a time that is stored as text comes as that text.
pub trait DimensionProbe {
    type Error: From<RunError>;

    /// The `wanted` columns of some rows. If `null_or_from` is given, the first column must be null or not below it.
    fn sample(
        &mut self,
        table: &TableSchema,
        wanted: &[&ColumnSchema],
        null_or_from: Option<&Value<'static>>,
    ) -> Result<Vec<Vec<Value<'static>>>, Self::Error>;

    /// For some rows that expire before `before`: the expiration, and the next effective time of the same key, or null.
    fn joints(
        &mut self,
        table: &TableSchema,
        key: &[String],
        effective_and_expiration: [&ColumnSchema; 2],
        before: &Value<'static>,
    ) -> Result<Vec<[Value<'static>; 2]>, Self::Error>;
}
