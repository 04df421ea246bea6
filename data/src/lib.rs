//! Values, columns, sensitive tags and exact conversions. Every other crate speaks in these types.

mod cells;
mod column;
mod column_builder;
mod convert;
mod date_pattern;
mod date_spelling;
mod decimal;
mod digest;
mod fault;
mod json;
pub mod moment;
mod names;
mod notation;
mod number_spelling;
mod path;
mod tag;
mod text;
mod value;
mod variant;

pub use cells::{Cells, column_type};
pub use column::{Column, Declared, Masking};
pub use column_builder::{ColumnBuilder, repeat};
pub use convert::{Conversion, Converted, DaylightRule};
pub use date_pattern::DatePattern;
pub use decimal::{Decimal, Rounding};
pub use digest::Algorithm;
pub use fault::{Failure, Fault};
pub use json::write_json_text;
pub use moment::{Zoned, find_zone, from_micros as datetime_from_micros};
pub use names::{did_you_mean, folded, misspelling, nearest, resolve, same_name, wildcard_match};
pub use notation::Notation;
pub use number_spelling::Locale;
pub use path::{FieldPath, Step};
pub use tag::Tag;
pub use value::{Type, Value};
