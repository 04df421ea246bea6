//! The stages that need their whole input, and the one external sorter that they share.
//!
//! Inside them a record is two strings of bytes: a key whose bytes sort as its values do, and a packed row.
//! Neither outlives the process, so both encodings are free to change.

mod aggregate;
mod distinct;
mod join;
mod operand;
mod ordering;
mod records;
mod rows;
mod sort;
mod sorter;
mod tape;

pub use self::{
    aggregate::AggregateSettings, distinct::DistinctSettings, join::JoinSettings, sort::SortSettings,
};
