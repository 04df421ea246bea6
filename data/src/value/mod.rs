//! One value of a record: its types, and its forms as text, JSON and bytes.

mod decimal;
mod double;
mod json;
mod notation;
mod postgres_array;
mod text;
mod types;
mod variant;

use std::borrow::Cow;

use jiff::civil::{Date, DateTime, Time};

pub(crate) use self::double::exact_double;
pub use self::{
    decimal::{Decimal, Rounding},
    json::{json_string_length, write_json_text},
    notation::Notation,
    types::Type,
};
use crate::Zoned;

/// A value, which borrows its text from a column where it can.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Boolean(bool),
    Integer(i32),
    Long(i64),
    Double(f64),
    Decimal(Decimal),
    String(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Date(Date),
    Time(Time),
    DateTime(DateTime),
    Zoned(Zoned),
    List(Vec<Value<'a>>),
    Map(Vec<(String, Value<'a>)>),
}

impl Value<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Roughly the memory that the value takes once it is owned.
    pub fn byte_size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::String(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::List(items) => items.iter().map(Self::byte_size).sum(),
                Self::Map(entries) => entries.iter().map(|(key, value)| key.len() + value.byte_size()).sum(),
                _ => 0,
            }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The same value, borrowing its text or bytes. A list or a map is cloned.
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::String(text) => Value::String(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Value::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(flag) => Value::Boolean(flag),
            Self::Integer(number) => Value::Integer(number),
            Self::Long(number) => Value::Long(number),
            Self::Double(number) => Value::Double(number),
            Self::Decimal(number) => Value::Decimal(number),
            Self::String(text) => Value::String(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Date(date) => Value::Date(date),
            Self::Time(time) => Value::Time(time),
            Self::DateTime(datetime) => Value::DateTime(datetime),
            Self::Zoned(datetime) => Value::Zoned(datetime),
            Self::List(items) => Value::List(items.into_iter().map(Value::into_owned).collect()),
            Self::Map(entries) => {
                Value::Map(entries.into_iter().map(|(key, value)| (key, value.into_owned())).collect())
            }
        }
    }

    /// Whether `test` holds for a key of this value, or of any map within it.
    pub fn has_key(&self, test: &dyn Fn(&str) -> bool) -> bool {
        match self {
            Self::List(items) => items.iter().any(|item| item.has_key(test)),
            Self::Map(entries) => entries.iter().any(|(key, inner)| test(key) || inner.has_key(test)),
            _ => false,
        }
    }

    /// `None` for a null, a list or a map.
    pub fn scalar_type(&self) -> Option<Type> {
        Some(match self {
            Self::Null | Self::List(_) | Self::Map(_) => return None,
            Self::Boolean(_) => Type::Boolean,
            Self::Integer(_) => Type::Integer,
            Self::Long(_) => Type::Long,
            Self::Double(_) => Type::Double,
            Self::Decimal(number) => Type::Decimal(Some((Decimal::MAX_DIGITS, number.scale()))),
            Self::String(_) => Type::String,
            Self::Bytes(_) => Type::Bytes,
            Self::Date(_) => Type::Date,
            Self::Time(_) => Type::Time,
            Self::DateTime(_) => Type::DateTime,
            Self::Zoned(_) => Type::Zoned,
        })
    }

    /// The type's name, for messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::List(_) => "list",
            Self::Map(_) => "map",
            scalar => scalar.scalar_type().map_or("null", Type::name),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(bool => Boolean, i32 => Integer, i64 => Long, f64 => Double, Decimal => Decimal);
value_from!(&'a str => String, String => String, Cow<'a, str> => String, DateTime => DateTime);

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
