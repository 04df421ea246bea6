//! The type in which the two fields of a key are compared.

use pipeline_data::{Conversion, Fault, Type, Value};

/// A class of types whose values compare with each other without conversion, such as all the numeric types.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyType {
    Scalar(Type),
    Nested,
}

const TEXT: KeyType = KeyType::Scalar(Type::String);
const NUMBER: KeyType = KeyType::Scalar(Type::Decimal(None));
const BOOLEAN: KeyType = KeyType::Scalar(Type::Boolean);

impl KeyType {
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

    /// Whether values of this type are converted to `other` for matching. A number converts to a boolean because some
    /// databases store booleans as 0 and 1.
    fn converts_to(self, other: Self) -> bool {
        matches!((self, other), (TEXT, Self::Scalar(_)) | (NUMBER, BOOLEAN))
    }

    /// The type in which keys of the two types are compared. `None` if they cannot be compared.
    pub(super) fn common_with(self, other: Self) -> Option<Self> {
        if self == other || other.converts_to(self) {
            Some(self)
        } else {
            self.converts_to(other).then_some(other)
        }
    }

    /// Converts the value to this type, exactly. Blank text becomes null.
    #[inline]
    pub(super) fn coerce(self, value: Value<'_>) -> Result<Value<'_>, Fault> {
        match (Self::of(&value), self) {
            (own, _) if own == self || value.is_null() => Ok(value),
            (own, Self::Scalar(wanted)) if own.converts_to(self) => {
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
