//! The `${...}` language, evaluated over Arrow columns.
//!
//! `syntax` parses a template, `compile` binds its names and folds its constants, and `evaluate` runs it over a batch.

mod arithmetic;
mod coerce;
mod compile;
mod decimal;
mod evaluate;
mod functions;
mod operators;
mod pattern;
mod records;
mod syntax;
#[cfg(test)]
mod tests;

pub use arithmetic::Arithmetic;
pub use compile::{FieldUse, Scope, Template};
pub use functions::{Function, functions};
pub use operators::Comparison;
pub use pattern::{MAX_TEXT_BYTES, Pattern, replace_text};
pub use records::{ConditionResult, Evaluated, MissingField, Records};
pub use syntax::{Piece, pieces};
