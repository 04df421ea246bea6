//! Values, exact conversions, and the `${...}` language evaluated over Arrow columns.

mod cells;
mod coerce;
mod column;
mod column_builder;
mod compile;
mod convert;
mod date_pattern;
mod date_spelling;
mod decimal;
mod digest;
mod evaluate;
mod fault;
mod functions;
mod json;
mod moment;
mod names;
mod number_spelling;
mod operators;
mod path;
mod pattern;
#[cfg(test)]
mod properties;
mod syntax;
mod text;
mod value;
mod variant;

pub use cells::{Cells, column_type};
pub use column::{Column, Declared, Masking, Tag};
pub use column_builder::{ColumnBuilder, repeat};
pub use compile::{FieldUse, Scope, Template};
pub use convert::{Conversion, Converted, DaylightRule};
pub use date_pattern::DatePattern;
pub use decimal::{Decimal, Rounding};
pub use digest::Algorithm;
pub use evaluate::{Evaluated, Records, Verdicts};
pub use fault::{Failure, Fault};
pub use functions::{Function, functions};
pub use json::write_json_text;
pub use moment::{Zoned, find_zone, from_micros as datetime_from_micros};
pub use names::{did_you_mean, folded, nearest, resolve, same_name, wildcard_match};
pub use number_spelling::Locale;
pub use path::FieldPath;
pub use pattern::Pattern;
pub use syntax::{Piece, pieces};
pub use value::{Type, Value};
