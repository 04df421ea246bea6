//! The type in which the two fields of a key are compared.

use pipeline_data::{Conversion, Fault, Type, Value};

/// Values of one family compare with each other as they are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Scalar(Type),
    Nested,
}

const TEXT: Family = Family::Scalar(Type::String);
const NUMBER: Family = Family::Scalar(Type::Decimal(None));
const BOOLEAN: Family = Family::Scalar(Type::Boolean);

impl Family {
    #[inline]
    pub(super) fn of(value: &Value<'_>) -> Self {
        match value.scalar_type() {
            Some(number) if number.is_numeric() => NUMBER,
            Some(Type::Date) => Self::Scalar(Type::DateTime),
            scalar => scalar.map_or(Self::Nested, Self::Scalar),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            TEXT => "text",
            NUMBER => "a number",
            Self::Scalar(Type::DateTime) => "a date or a datetime",
            Self::Scalar(Type::Zoned) => "a zoned_datetime",
            Self::Scalar(Type::Time) => "a time",
            Self::Scalar(Type::Bytes) => "bytes",
            Self::Scalar(_) => "a boolean",
            Self::Nested => "a list or a map",
        }
    }

    /// Whether its values are read as the other's. Some databases keep a boolean as 0 or 1.
    fn yields_to(self, other: Self) -> bool {
        matches!((self, other), (TEXT, Self::Scalar(_)) | (NUMBER, BOOLEAN))
    }

    pub(super) fn shared_with(self, other: Self) -> Option<Self> {
        match self {
            _ if self == other || other.yields_to(self) => Some(self),
            _ => self.yields_to(other).then_some(other),
        }
    }

    /// The value as one of this family, exactly. Blank text becomes null.
    #[inline]
    pub(super) fn admit(self, value: Value<'_>) -> Result<Value<'_>, Fault> {
        match (Self::of(&value), self) {
            (own, _) if own == self || value.is_null() => Ok(value),
            (own, Self::Scalar(wanted)) if own.yields_to(self) => {
                Conversion::to(wanted).value(value).map_err(|fault| {
                    Fault::new("join_key", format!("the key is matched as {}, but {fault}", self.name()))
                })
            }
            (own, _) => Err(Fault::new(
                "join_key",
                format!(
                    "the key is {}, where others are {}; convert the field first",
                    own.name(),
                    self.name()
                ),
            )),
        }
    }
}
