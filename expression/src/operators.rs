//! What each operator does to one row's values.

use std::cmp::Ordering;

use pipeline_data::{Decimal, Fault, Value, Zoned, resolve};

use crate::coerce;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Negate,
    Not,
    Empty,
    Index,
    Calculate(Arithmetic),
    Compare(Comparison),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Operator {
    /// A prefix operator ignores `right`.
    #[inline]
    pub(crate) fn apply<'a>(self, left: &Value<'a>, right: &Value<'a>) -> Result<Value<'a>, Fault> {
        match self {
            Self::Not => Ok((!coerce::boolean(left)?).into()),
            Self::Compare(comparison) => comparison.holds(left, right).map(Value::Boolean),
            Self::Calculate(arithmetic) => arithmetic.apply(left, right),
            Self::Negate => negate(left),
            Self::Empty => Ok(is_empty(left).into()),
            Self::Index => index(left, right),
        }
    }
}

fn overflow() -> Fault {
    Fault::expression("the result is too large for its type")
}

pub(crate) fn negate(value: &Value<'_>) -> Result<Value<'static>, Fault> {
    match value {
        Value::Decimal(number) => Ok(number.negated().into()),
        Value::Integer(number) => number.checked_neg().map(Value::Integer).ok_or_else(overflow),
        other if coerce::is_floating(other) => Ok((-coerce::double(other)?).into()),
        other => coerce::long(other)?.checked_neg().map(Value::Long).ok_or_else(overflow),
    }
}

fn is_empty(value: &Value<'_>) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(entries) => entries.is_empty(),
        other => other.is_null(),
    }
}

pub(crate) fn index<'a>(container: &Value<'a>, key: &Value<'a>) -> Result<Value<'a>, Fault> {
    if container.is_null() || key.is_null() {
        return Ok(Value::Null);
    }
    let found = match container {
        Value::List(items) => usize::try_from(coerce::long(key)?).ok().and_then(|index| items.get(index)),
        Value::Map(entries) => resolve(&coerce::text(key), entries.iter().map(|(name, _)| name.as_str()))
            .map(|index| &entries[index].1),
        other => return Err(Fault::expression(format!("a {} has no elements", other.kind()))),
    };
    Ok(found.cloned().unwrap_or_default())
}

impl Arithmetic {
    fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Result<Value<'static>, Fault> {
        let decimal = matches!(left, Value::Decimal(_)) || matches!(right, Value::Decimal(_));
        let result = if left.is_null() && right.is_null() {
            Ok(Value::Integer(0))
        } else if decimal && self != Self::Remainder {
            coerce::decimal(left).and_then(|left| self.on_decimals(left, coerce::decimal(right)?))
        } else if decimal || self == Self::Divide || coerce::is_floating(left) || coerce::is_floating(right) {
            coerce::double(left).and_then(|left| Ok(self.on_doubles(left, coerce::double(right)?).into()))
        } else {
            coerce::long(left).and_then(|left| self.on_longs(left, coerce::long(right)?))
        };
        let is_non_numeric_text =
            |value: &Value<'_>| value.as_str().is_some() && coerce::double(value).is_err();
        result.map_err(|fault| match self {
            Self::Add if is_non_numeric_text(left) || is_non_numeric_text(right) => {
                Fault::expression("`+` adds numbers only; join text with str:concat, or as ${a}${b}")
            }
            _ => fault,
        })
    }

    /// Not for a remainder, which is computed in doubles.
    fn on_decimals(self, left: Decimal, right: Decimal) -> Result<Value<'static>, Fault> {
        let result = match self {
            Self::Add => left.plus(right),
            Self::Subtract => left.plus(right.negated()),
            Self::Multiply => left.times(right),
            Self::Divide | Self::Remainder if right.units() == 0 => {
                return Err(Fault::expression("division by zero"));
            }
            Self::Divide | Self::Remainder => left.divided_by(right),
        };
        result.map(Value::Decimal).ok_or_else(overflow)
    }

    fn on_doubles(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }

    /// Not for a division, which is computed in doubles.
    fn on_longs(self, left: i64, right: i64) -> Result<Value<'static>, Fault> {
        let result = match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide | Self::Remainder if right == 0 => {
                return Err(Fault::expression("division by zero"));
            }
            Self::Divide | Self::Remainder => left.checked_rem(right),
        };
        result.map(Value::Long).ok_or_else(overflow)
    }
}

impl Comparison {
    #[inline]
    fn holds(self, left: &Value<'_>, right: &Value<'_>) -> Result<bool, Fault> {
        let is_equality_test = matches!(self, Self::Equal | Self::Unequal);
        let order = match (left, right) {
            (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
            (Value::Null, Value::Null) => Some(Ordering::Equal),
            (Value::Null, _) | (_, Value::Null) => None,
            _ => order(left, right, is_equality_test)?,
        };
        Ok(match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::Unequal => !order.is_some_and(Ordering::is_eq),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        })
    }
}

/// Coerces both values to the first type that either has, of decimal, double, long, boolean and text, and compares
/// them. `None` means unequal and unordered. Values with no order, such as lists, are an error unless
/// `is_equality_test` is set.
pub(crate) fn order(
    left: &Value<'_>,
    right: &Value<'_>,
    is_equality_test: bool,
) -> Result<Option<Ordering>, Fault> {
    let either = |test: fn(&Value<'_>) -> bool| test(left) || test(right);
    let temporal = |value: &Value<'_>| value.scalar_type().is_some_and(pipeline_data::Type::is_temporal);
    Ok(if either(|value| matches!(value, Value::Decimal(_))) {
        Some(coerce::decimal(left)?.compare(coerce::decimal(right)?))
    } else if either(|value| matches!(value, Value::Double(_))) {
        coerce::double(left)?.partial_cmp(&coerce::double(right)?)
    } else if either(|value| matches!(value, Value::Integer(_) | Value::Long(_))) {
        Some(coerce::long(left)?.cmp(&coerce::long(right)?))
    } else if either(|value| matches!(value, Value::Boolean(_))) {
        Some(coerce::boolean(left)?.cmp(&coerce::boolean(right)?))
    } else if either(|value| matches!(value, Value::String(_))) {
        Some(coerce::text(left).cmp(&coerce::text(right)))
    } else if temporal(left) && temporal(right) {
        let (left, right) = (coerce::datetime(left)?, coerce::datetime(right)?);
        left.map(Zoned::utc).partial_cmp(&right.map(Zoned::utc))
    } else if is_equality_test {
        (left == right).then_some(Ordering::Equal)
    } else {
        return Err(Fault::expression(format!("a {} and a {} have no order", left.kind(), right.kind())));
    })
}
