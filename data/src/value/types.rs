//! The types that a value can be converted to.

use std::{fmt, str::FromStr};

use super::Decimal;
use crate::did_you_mean;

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
        if self == other {
            return self;
        }
        match (self, other) {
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
