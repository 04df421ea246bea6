//! Arithmetic on decimals. A result is exact if it has at most 38 digits. A longer one loses its last places, rounded
//! half up, and is `None` if its whole part is too long.

use arrow_buffer::i256;
use pipeline_data::{Decimal, Rounding};

const MAX_DIGITS: i32 = Decimal::MAX_DIGITS as i32;
/// The significant digits of a quotient that does not end. A double holds this many, so a column of doubles takes it.
const QUOTIENT_DIGITS: i32 = 15;
/// The least number of places of such a quotient, so that a large amount can still be rounded to cents.
const QUOTIENT_PLACES: i32 = 6;

pub(crate) fn sum(left: Decimal, right: Decimal) -> Option<Decimal> {
    left.plus(right).or_else(|| {
        let scale = scale(left).max(scale(right));
        fitted(units_at(left, scale)?.checked_add(units_at(right, scale)?)?, scale)
    })
}

pub(crate) fn product(left: Decimal, right: Decimal) -> Option<Decimal> {
    left.times(right).or_else(|| fitted(units(left).checked_mul(units(right))?, scale(left) + scale(right)))
}

/// The remainder has the sign of `left`.
pub(crate) fn remainder(left: Decimal, right: Decimal) -> Option<Decimal> {
    let scale = scale(left).max(scale(right));
    fitted(units_at(left, scale)?.checked_rem(units_at(right, scale)?)?, scale)
}

/// The quotient has at least the places of `left`, as far as they fit.
pub(crate) fn quotient(left: Decimal, right: Decimal) -> Option<Decimal> {
    // The quotient's whole part has this many digits, or one more.
    let magnitude = whole_digits(left) - whole_digits(right);
    let places = (MAX_DIGITS - 1 - magnitude).clamp(0, MAX_DIGITS);
    let dividend = units_at(left, places + scale(right))?;
    let truncated = dividend.checked_div(units(right))?;
    let long = Decimal::new(truncated.to_i128()?, u8::try_from(places).ok()?)?;
    if truncated.checked_mul(units(right))? == dividend {
        return Some(without_zeros_after(long, left.scale()));
    }
    let wanted = (QUOTIENT_DIGITS - whole_digits(long)).max(QUOTIENT_PLACES).max(scale(left));
    if wanted < places {
        long.rescale(u8::try_from(wanted).ok()?, Some(Rounding::HalfUp))
    } else {
        fitted(divide_rounding(dividend, units(right))?, places)
    }
}

fn scale(number: Decimal) -> i32 {
    number.scale().into()
}

fn units(number: Decimal) -> i256 {
    i256::from_i128(number.units())
}

/// The number of digits before the point. It is negative where zeros follow the point, as in 0.05.
fn whole_digits(number: Decimal) -> i32 {
    number.units().unsigned_abs().checked_ilog10().map_or(1, |log| log as i32 + 1) - scale(number)
}

fn power_of_ten(exponent: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.try_into().ok()?)
}

/// `places` must be at least the number's own.
fn units_at(number: Decimal, places: i32) -> Option<i256> {
    units(number).checked_mul(power_of_ten(places - scale(number))?)
}

fn divide_rounding(dividend: i256, divisor: i256) -> Option<i256> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.checked_abs()?);
    if rest < divisor.checked_abs()?.checked_sub(rest)? {
        return Some(quotient);
    }
    quotient.checked_add(dividend.signum().checked_mul(divisor.signum())?)
}

/// The number `units` × 10^-`scale`, with as many of its places as fit.
fn fitted(units: i256, scale: i32) -> Option<Decimal> {
    ((scale - MAX_DIGITS).max(0)..=scale).find_map(|dropped| {
        let kept = divide_rounding(units, power_of_ten(dropped)?)?;
        Decimal::new(kept.to_i128()?, u8::try_from(scale - dropped).ok()?)
    })
}

/// Drops the trailing zeros that follow the first `places` places.
fn without_zeros_after(mut number: Decimal, places: u8) -> Decimal {
    for zeros in [32, 16, 8, 4, 2, 1] {
        if let Some(scale) = number.scale().checked_sub(zeros).filter(|scale| *scale >= places) {
            number = number.rescale(scale, None).unwrap_or(number);
        }
    }
    number
}
