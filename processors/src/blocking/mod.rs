//! The stages that need their whole input. They hold records in [`spill`], which uses the disk when memory runs out.

mod aggregate;
mod distinct;
mod join;
mod operand;
mod order;
mod pivot;
mod sort;
mod spill;
mod sum;
mod window;

pub use self::{
    aggregate::AggregateSettings, distinct::DistinctSettings, join::JoinSettings, pivot::PivotSettings,
    sort::SortSettings, window::WindowSettings,
};
