//! The `${...}` language, evaluated over Arrow columns.

mod coerce;
mod compile;
mod evaluate;
mod functions;
mod operators;
mod pattern;
#[cfg(test)]
mod properties;
mod syntax;

pub use compile::{FieldUse, Scope, Template};
pub use evaluate::{Evaluated, Records, Verdicts};
pub use functions::{Function, functions};
pub use pattern::Pattern;
pub use syntax::{Piece, pieces};
