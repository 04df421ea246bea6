//! The `${...}` language, evaluated over Arrow columns.
//!
//! `syntax` parses a template, `compile` binds its names and folds its constants, and `evaluate` runs it over a batch.

mod coerce;
mod compile;
mod evaluate;
mod functions;
mod operators;
mod pattern;
mod syntax;
#[cfg(test)]
mod tests;

pub use compile::{FieldUse, Scope, Template};
pub use evaluate::{ConditionResult, Evaluated, Records};
pub use functions::{Function, functions};
pub use pattern::Pattern;
pub use syntax::{Piece, pieces};
