//! `math:` functions. Null and blank text give null, and other text is read as a long or a decimal.

use std::cmp::Ordering;

use pipeline_data::{Decimal, Fault, Rounding, Value};

use super::{Call, CallResult, Function, ParameterKind, any};
use crate::{arithmetic, coerce, operators};

const NUMBER: (&str, ParameterKind) = any("number");

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("math:abs", &[NUMBER], "Without its sign.", |call| match number(call, 0)? {
        Value::Double(number) => Ok(number.abs().into()),
        negative if coerce::double(&negative)? < 0.0 => arithmetic::negate(&negative),
        other => Ok(other),
    }),
    Function::new("math:ceil", &[NUMBER], "Rounded up to a whole number, of the same type.", |call| {
        whole(call, f64::ceil, Rounding::Ceiling)
    }),
    Function::new("math:floor", &[NUMBER], "Rounded down likewise.", |call| {
        whole(call, f64::floor, Rounding::Floor)
    }),
    Function::new(
        "math:round",
        &[NUMBER],
        "The nearest long; a tie goes upward, so -2.5 gives -2.",
        |call| {
            let value = number(call, 0)?;
            if value.is_null() {
                return Ok(value);
            }
            // A number this small rounds to zero, and as a double it may need more than a decimal's 38 places.
            let exact = if coerce::double(&value)?.abs() < 0.25 {
                Decimal::from(0)
            } else {
                coerce::decimal(&value)?
            };
            let rounding = if exact.units() < 0 { Rounding::HalfDown } else { Rounding::HalfUp };
            coerce::long(&exact.rescale(0, Some(rounding)).into()).map(Value::Long)
        },
    ),
    Function::new(
        "math:roundDecimal",
        &[NUMBER, any("places"), any("rounding")],
        "A decimal with this many places. `rounding` is `half_up`, `half_even`, `half_down`, `up`, `down`, `ceiling` or `floor`.",
        |call| {
            if coerce::is_blank(call.value(0)) {
                return Ok(Value::Null);
            }
            let (exact, rounding) =
                (coerce::decimal(call.value(0))?, Rounding::named(&call.text(2)).map_err(Fault::expression)?);
            let rounded =
                u8::try_from(call.count(1)?).ok().and_then(|places| exact.rescale(places, Some(rounding)));
            rounded.map(Value::Decimal).ok_or_else(|| Fault::expression("the result has more than 38 digits"))
        },
    ),
    Function::new("math:max", &[NUMBER, any("other")], "The larger.", |call| extreme(call, Ordering::Less)),
    Function::new("math:min", &[NUMBER, any("other")], "The smaller.", |call| {
        extreme(call, Ordering::Greater)
    }),
];

fn number<'a>(call: &Call<'_, 'a>, position: usize) -> CallResult<'a> {
    coerce::number(call.value(position))
}

fn whole<'a>(call: &Call<'_, 'a>, of_double: fn(f64) -> f64, rounding: Rounding) -> CallResult<'a> {
    Ok(match number(call, 0)? {
        Value::Double(number) => of_double(number).into(),
        Value::Decimal(number) => number.rescale(0, Some(rounding)).into(),
        already => already,
    })
}

/// Returns the second argument if the first compares to it as `second_wins`, and the first argument otherwise.
fn extreme<'a>(call: &Call<'_, 'a>, second_wins: Ordering) -> CallResult<'a> {
    let (first, second) = (number(call, 0)?, number(call, 1)?);
    if first.is_null() || second.is_null() {
        return Ok(Value::Null);
    }
    Ok(if operators::order(&first, &second, false)? == Some(second_wins) { second } else { first })
}
