//! What `+`, `-`, `*`, `/` and `%` do to one row's values.

use pipeline_data::{Decimal, Fault, Value};

use crate::{coerce, decimal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

fn overflow() -> Fault {
    Fault::expression("the result is too large for its type")
}

fn division_by_zero() -> Fault {
    Fault::expression("division by zero")
}

pub(crate) fn negate(value: &Value<'_>) -> Result<Value<'static>, Fault> {
    match coerce::number(value)? {
        Value::Decimal(number) => Ok(number.negated().into()),
        Value::Double(number) => Ok((-number).into()),
        Value::Integer(number) => number.checked_neg().map(Value::Integer).ok_or_else(overflow),
        Value::Long(number) => number.checked_neg().map(Value::Long).ok_or_else(overflow),
        _ => Ok(Value::Null),
    }
}

impl Arithmetic {
    /// The result is null if either side is null or blank text.
    pub fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Result<Value<'static>, Fault> {
        let number = |value: &Value<'_>| match coerce::number(value) {
            Err(_) if self == Self::Add && value.as_str().is_some() => {
                Err(Fault::expression("`+` adds numbers only; join text with str:concat, or as ${a}${b}"))
            }
            other => other,
        };
        let has_text = left.as_str().is_some() || right.as_str().is_some();
        let (left, right) = (number(left)?, number(right)?);
        let either = |test: fn(&Value<'_>) -> bool| test(&left) || test(&right);
        if either(|value| value.is_null()) {
            return Ok(Value::Null);
        }
        let has_decimal = either(|value| matches!(value, Value::Decimal(_)));
        if !has_decimal && self != Self::Divide && !either(|value| matches!(value, Value::Double(_))) {
            match self.on_longs(coerce::long(&left)?, coerce::long(&right)?) {
                // Text has no type whose limit the result should keep to.
                Err(_) if has_text => {}
                result => return result,
            }
        }
        // Only a double can fail to be a decimal: it may be too large, too small or no number.
        if (has_text || has_decimal)
            && let (Ok(left), Ok(right)) = (coerce::decimal(&left), coerce::decimal(&right))
        {
            return self.on_decimals(left, right).map(Value::Decimal);
        }
        self.on_doubles(coerce::double(&left)?, coerce::double(&right)?)
    }

    /// For constants such as `1 - 0.07`: the double nearest to the exact result, so that no binary error reaches a
    /// decimal that it is then multiplied by. `None` where [`Self::apply`] serves.
    pub(crate) fn on_constant_doubles(self, left: &Value<'_>, right: &Value<'_>) -> Option<Value<'static>> {
        let is_plain = |value: &Value<'_>| matches!(value, Value::Double(_) | Value::Long(_));
        let has_double = matches!(left, Value::Double(_)) || matches!(right, Value::Double(_));
        if !(has_double && is_plain(left) && is_plain(right)) {
            return None;
        }
        let (left, right) = (coerce::decimal(left).ok()?, coerce::decimal(right).ok()?);
        let result = self.on_decimals(left, right).ok()?;
        let is_exact = match self {
            Self::Divide => result.times(right).is_some_and(|product| product.compare(left).is_eq()),
            Self::Multiply => left.times(right).is_some(),
            Self::Add | Self::Subtract | Self::Remainder => true,
        };
        is_exact.then(|| result.to_double().into())
    }

    fn divides(self) -> bool {
        matches!(self, Self::Divide | Self::Remainder)
    }

    fn on_decimals(self, left: Decimal, right: Decimal) -> Result<Decimal, Fault> {
        let result = match self {
            _ if self.divides() && right.units() == 0 => return Err(division_by_zero()),
            Self::Add => decimal::sum(left, right),
            Self::Subtract => decimal::sum(left, right.negated()),
            Self::Multiply => decimal::product(left, right),
            Self::Divide => decimal::quotient(left, right),
            Self::Remainder => decimal::remainder(left, right),
        };
        result.ok_or_else(overflow)
    }

    fn on_doubles(self, left: f64, right: f64) -> Result<Value<'static>, Fault> {
        let result = match self {
            _ if self.divides() && right == 0.0 => return Err(division_by_zero()),
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        };
        let has_overflowed = !result.is_finite() && left.is_finite() && right.is_finite();
        if has_overflowed { Err(overflow()) } else { Ok(result.into()) }
    }

    /// Not for a division, whose result is no long.
    fn on_longs(self, left: i64, right: i64) -> Result<Value<'static>, Fault> {
        let result = match self {
            _ if self.divides() && right == 0 => return Err(division_by_zero()),
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide | Self::Remainder => left.checked_rem(right),
        };
        result.map(Value::Long).ok_or_else(overflow)
    }
}
