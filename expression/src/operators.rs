//! What each operator does to one row's values.

use std::cmp::Ordering;

use pipeline_data::{Decimal, Fault, Value, Zoned, resolve};

use crate::{
    arithmetic::{Arithmetic, negate},
    coerce,
};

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
pub enum Comparison {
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

impl Comparison {
    /// Fails for two texts that are numbers, if the answer for them as text differs from the answer as numbers.
    #[inline]
    pub fn holds(self, left: &Value<'_>, right: &Value<'_>) -> Result<bool, Fault> {
        let is_equality_test = matches!(self, Self::Equal | Self::Unequal);
        let order = match (left, right) {
            (Value::String(left), Value::String(right)) if is_equality_test => Some(left.cmp(right)),
            (Value::String(left), Value::String(right)) => return self.orders_texts(left, right),
            (Value::Null, Value::Null) => Some(Ordering::Equal),
            (Value::Null, _) | (_, Value::Null) => None,
            _ => order(left, right, is_equality_test)?,
        };
        Ok(self.accepts(order))
    }

    fn orders_texts(self, left: &str, right: &str) -> Result<bool, Fault> {
        let holds = self.accepts(Some(left.cmp(right)));
        if let Some(left) = Decimal::parse(left.trim())
            && let Some(right) = Decimal::parse(right.trim())
            && self.accepts(Some(left.compare(right))) != holds
        {
            return Err(Fault::expression(
                "both sides are numbers held as text, and their order as text differs from their order as numbers; \
                 multiply one side by 1, or convert the fields, to compare them as numbers",
            ));
        }
        Ok(holds)
    }

    #[inline]
    fn accepts(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::Unequal => !order.is_some_and(Ordering::is_eq),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }
}

/// Coerces both values to the first kind that either has, of number, boolean and text, and compares
/// them. `None` means unequal and unordered. Values with no order, such as lists, are an error unless
/// `is_equality_test` is set.
pub(crate) fn order(
    left: &Value<'_>,
    right: &Value<'_>,
    is_equality_test: bool,
) -> Result<Option<Ordering>, Fault> {
    let either = |test: fn(&Value<'_>) -> bool| test(left) || test(right);
    let temporal = |value: &Value<'_>| value.scalar_type().is_some_and(pipeline_data::Type::is_temporal);
    let is_number = |value: &Value<'_>| {
        matches!(value, Value::Integer(_) | Value::Long(_) | Value::Double(_) | Value::Decimal(_))
    };
    Ok(if either(is_number) {
        order_numbers(left, right)?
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

fn order_numbers(left: &Value<'_>, right: &Value<'_>) -> Result<Option<Ordering>, Fault> {
    let either = |test: fn(&Value<'_>) -> bool| test(left) || test(right);
    if coerce::is_blank(left) || coerce::is_blank(right) {
        return Ok(None);
    }
    if either(|value| matches!(value, Value::Double(_))) {
        // A double that no decimal holds is compared as a double.
        if either(|value| matches!(value, Value::Decimal(_)))
            && let (Ok(left), Ok(right)) = (coerce::decimal(left), coerce::decimal(right))
        {
            return Ok(Some(left.compare(right)));
        }
        return Ok(coerce::double(left)?.partial_cmp(&coerce::double(right)?));
    }
    Ok(Some(coerce::decimal(left)?.compare(coerce::decimal(right)?)))
}
