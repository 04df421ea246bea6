//! The stages that need their whole input. They hold records in [`spill`], which uses the disk when memory runs out.

mod aggregate;
mod distinct;
mod join;
mod operand;
mod sort;
mod spill;

pub use self::{
    aggregate::AggregateSettings, distinct::DistinctSettings, join::JoinSettings, sort::SortSettings,
};
