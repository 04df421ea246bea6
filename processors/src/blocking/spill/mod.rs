//! Holds any number of records within a memory budget, by spilling to disk.
//!
//! A record is two byte strings: a sort key, whose bytes sort as its values do, and a packed row. Neither outlives the
//! process, so both encodings are free to change.

mod arena;
mod buffer;
mod packed_rows;
mod record;
pub(super) mod sort_key;
mod sorter;
#[cfg(test)]
mod tests;

pub(super) use self::{
    arena::Arena,
    buffer::{MAX_IO_BYTES, SpillBuffer},
    packed_rows::{FieldSlot, PackedRows, RowLayout, values},
    record::{PackedRecord, records},
    sorter::{ExternalSorter, SortedRecords},
};
