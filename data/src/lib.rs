//! Values, columns, sensitive tags and exact conversions. Every other crate is built on these types.
//!
//! Each of `time`, `value`, `path`, `column` and `conversion` uses only the modules before it in this list.

mod column;
mod conversion;
mod digest;
mod fault;
mod names;
mod path;
mod record_log;
mod time;
mod value;

pub use column::{Cells, Classification, Column, ColumnBuilder, Masking, Tag, column_type, repeat};
pub use conversion::{Conversion, Converted, DaylightRule, Locale};
pub use digest::HashAlgorithm;
pub use fault::{Failure, Fault};
pub use names::{did_you_mean, folded, nearest, nearest_typo, resolve, same_name, wildcard_match};
pub use path::{FieldPath, PathStep};
pub use record_log::RecordLog;
pub use time::{
    DatePattern, Zoned,
    epoch::{self, from_micros as datetime_from_micros},
    find_zone,
};
pub use value::{Decimal, Notation, Rounding, Type, Value, json_string_length, write_json_text};
