//! Times that the load itself writes, such as the time of a soft delete, in the precision of their column.

use jiff::civil::DateTime;
use pipeline_data::{Type, Value, Zoned};

use crate::schema::{ColumnSchema, Tick};

/// A time in UTC as a value of the column's type.
pub(crate) fn time_for_column(column: &ColumnSchema, utc: DateTime) -> Value<'static> {
    match (column.kind, column.bounds.tick) {
        (Some(Type::Date), _) => Value::Date(utc.date()),
        (Some(Type::Zoned), _) => Value::Zoned(Zoned::from_utc(utc)),
        (_, Some(Tick::Minute)) => utc.date().at(utc.hour(), utc.minute(), 0, 0).into(),
        _ => utc.into(),
    }
}

/// The time without the digits of a second that the column doesn't keep.
pub(crate) fn truncate_time(time: DateTime, column: &ColumnSchema) -> DateTime {
    let digits = match column.bounds.tick {
        Some(Tick::ThreeHundredth) => 2,
        _ => column.bounds.fraction_digits.unwrap_or(6).min(6),
    };
    let excess = time.subsec_nanosecond() % 10i32.pow(9 - u32::from(digits));
    time.saturating_sub(jiff::SignedDuration::from_nanos(excess.into()))
}

/// A value of the column's type, as the limit of a range. Where times are compared as text, midnight is given as its
/// date, which sorts before every other spelling of that day's times.
pub(crate) fn as_limit(column: &ColumnSchema, value: Value<'static>) -> Value<'static> {
    let utc = match value {
        Value::DateTime(time) if column.bounds.compares_as_text => time,
        Value::Zoned(moment) if column.bounds.compares_as_text => moment.utc(),
        other => return other,
    };
    if utc == utc.start_of_day() { Value::Date(utc.date()) } else { time_for_column(column, utc) }
}
