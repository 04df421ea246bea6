//! Records that have been mapped to a table's columns, their keys, and what becomes of each.

mod batch;
mod keys;
mod partition;
mod verdict;
mod violation;

pub(crate) use self::keys::{canonical, encode_value, same_value};
pub use self::{
    batch::{ROW_BATCH_BYTES, RowBatch, select_columns, take_rows, without_columns},
    keys::{KeyGroups, cells_of, encode_key, encoded_key},
    partition::{Batches, Partitioner, numbered_batches},
    verdict::Verdict,
    violation::Violation,
};
