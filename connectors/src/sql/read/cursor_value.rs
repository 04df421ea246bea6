//! A value of a cursor column, on one scale for all the types that can hold it.

use std::{fmt, time::Duration};

use jiff::civil::DateTime;
use pipeline_data::{Conversion, Decimal, Rounding, Type, Value, Zoned};
use pipeline_table::schema::{ColumnSchema, Tick};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) enum CursorValue {
    /// In UTC if the column has a zone.
    Time(DateTime),
    /// Rounded down. Rows that tie because of the rounding are told apart by their hashes, like any other ties.
    Number(i128),
}

/// How far below the position each run begins.
#[derive(Clone, Copy)]
pub(super) enum Overlap {
    Time(Duration),
    Number(u64),
}

impl CursorValue {
    /// `None` for a null, and for what is neither a time nor a number.
    pub(super) fn of(value: &Value<'_>, is_time: bool) -> Option<Self> {
        let floor = |number: Decimal| Some(Self::Number(number.rescale(0, Some(Rounding::Floor))?.units()));
        match (value, is_time) {
            (Value::DateTime(time), true) => Some(Self::Time(*time)),
            (Value::Zoned(time), true) => Some(Self::Time(time.utc())),
            (Value::Date(day), true) => Some(Self::Time((*day).into())),
            (Value::String(_), true) => {
                Self::of(&Conversion::to(Type::DateTime).value(value.borrowed()).ok()?, true)
            }
            (Value::Integer(number), false) => Some(Self::Number((*number).into())),
            (Value::Long(number), false) => Some(Self::Number((*number).into())),
            (Value::Decimal(number), false) => floor(*number),
            (Value::Double(number), false) => floor(Decimal::from_double(number.floor())?),
            (Value::String(text), false) => floor(Decimal::parse(text)?),
            // SQL Server's `rowversion`.
            (Value::Bytes(bytes), false) => {
                Some(Self::Number(u64::from_be_bytes((**bytes).try_into().ok()?).into()))
            }
            _ => None,
        }
    }

    pub(super) fn less(self, overlap: Overlap) -> Self {
        match (self, overlap) {
            (Self::Time(time), Overlap::Time(length)) => Self::Time(time.saturating_sub(length)),
            (Self::Number(number), Overlap::Number(count)) => Self::Number(number - i128::from(count)),
            _ => self,
        }
    }

    /// The value to bind for this one: it has the column's type, is no higher, and is too coarse for any database to
    /// round up.
    pub(super) fn at_most(self, column: &ColumnSchema) -> Value<'static> {
        match self {
            Self::Time(time) => {
                let second = if column.bounds.tick == Some(Tick::Minute) { 0 } else { time.second() };
                let whole = time.date().at(time.hour(), time.minute(), second, 0);
                match column.kind {
                    Some(Type::Date) => Value::Date(whole.date()),
                    Some(Type::Zoned) => Value::Zoned(Zoned::from_utc(whole)),
                    _ => whole.into(),
                }
            }
            Self::Number(number) if column.kind == Some(Type::Bytes) => {
                Value::Bytes(u64::try_from(number).unwrap_or(0).to_be_bytes().to_vec().into())
            }
            Self::Number(number) => {
                i64::try_from(number).map_or_else(|_| Decimal::new(number, 0).into(), Value::Long)
            }
        }
    }
}

impl fmt::Display for CursorValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => f.write_str(&Value::DateTime(*time).into_text()),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl From<CursorValue> for String {
    fn from(value: CursorValue) -> Self {
        value.to_string()
    }
}

impl TryFrom<String> for CursorValue {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // The parser wants six digits in a year that has a sign.
        let time = text.strip_prefix('-').map_or_else(|| text.clone(), |rest| format!("-00{rest}"));
        text.parse().map(Self::Number).or_else(|_| time.parse().map(Self::Time))
    }
}
