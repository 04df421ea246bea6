//! Tables and columns as a database describes them, in terms that are the same for every database.

mod column;
mod diff;
mod name;
mod table;

pub use self::{
    column::{Bounds, ColumnSchema, Filling, IntervalStep, Literal, Tick, find_column, split_type},
    diff::{SchemaChange, diff},
    name::TableName,
    table::TableSchema,
};
