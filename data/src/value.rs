//! One value of a record, and the types that a value can be converted to.

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::civil::{Date, DateTime, Time};

use crate::{Decimal, Zoned, did_you_mean};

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

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The same value, without a copy of its text.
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
            Self::DateTime(moment) => Value::DateTime(moment),
            Self::Zoned(moment) => Value::Zoned(moment),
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

/// A type as a pipeline file names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    String,
    Boolean,
    Integer,
    Long,
    Double,
    /// Precision and scale; without them each value keeps its own scale.
    Decimal(Option<(u8, u8)>),
    Date,
    Time,
    DateTime,
    Zoned,
    Bytes,
}

impl Type {
    const ALL: [Self; 11] = [
        Self::String,
        Self::Boolean,
        Self::Integer,
        Self::Long,
        Self::Double,
        Self::Decimal(None),
        Self::Date,
        Self::Time,
        Self::DateTime,
        Self::Zoned,
        Self::Bytes,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Long => "long",
            Self::Double => "double",
            Self::Decimal(_) => "decimal",
            Self::Date => "date",
            Self::Time => "time",
            Self::DateTime => "datetime",
            Self::Zoned => "zoned_datetime",
            Self::Bytes => "bytes",
        }
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Time | Self::DateTime | Self::Zoned)
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Long | Self::Double | Self::Decimal(_))
    }

    /// The narrowest type that holds the values of both.
    pub fn widen(self, other: Self) -> Self {
        use Type::{Date, DateTime, Decimal, Double, Integer, Long};
        match (self, other) {
            _ if self == other => self,
            (Integer | Long, Integer | Long) => Long,
            (Integer | Long | Decimal(_), Integer | Long | Decimal(_)) => Decimal(None),
            (Double, number) | (number, Double) if number.is_numeric() => Double,
            (Date | DateTime, Date | DateTime) => DateTime,
            _ => Self::String,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(Some((precision, scale))) => write!(f, "decimal({precision},{scale})"),
            other => f.write_str(other.name()),
        }
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.replace(' ', "").to_ascii_lowercase();
        if let Some(size) = name.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')) {
            let (precision, scale) = size.split_once(',').unwrap_or((size, "0"));
            return match (precision.parse::<u8>(), scale.parse::<u8>()) {
                (Ok(precision @ 1..=Decimal::MAX_DIGITS), Ok(scale)) if scale <= precision => {
                    Ok(Self::Decimal(Some((precision, scale))))
                }
                _ => Err("a decimal takes a precision from 1 to 38, and a scale no larger than that".into()),
            };
        }
        Self::ALL
            .into_iter()
            .find(|known| known.name() == name)
            .ok_or_else(|| format!("unknown type `{text}`{}", did_you_mean(&name, Self::ALL.map(Self::name))))
    }
}
