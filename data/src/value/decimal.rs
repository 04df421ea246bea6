//! Exact decimal numbers of up to 38 digits.

use std::{cmp::Ordering, fmt};

/// The number `units` × 10^-`scale`. For `==`, 1.0 and 1.00 differ; for [`Decimal::compare`] they are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(8))] // Keeps a `Value` at 32 bytes.
pub struct Decimal {
    units: i128,
    scale: u8,
}

/// What to do with digits that don't fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Up,
    Down,
    Ceiling,
    Floor,
    HalfUp,
    HalfDown,
    HalfEven,
}

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < 39 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

fn power_of_ten(exponent: usize) -> Option<i128> {
    POWERS_OF_TEN.get(exponent).copied()
}

impl Rounding {
    pub const NAMES: [(&str, Self); 7] = [
        ("half_up", Self::HalfUp),
        ("half_even", Self::HalfEven),
        ("half_down", Self::HalfDown),
        ("up", Self::Up),
        ("down", Self::Down),
        ("ceiling", Self::Ceiling),
        ("floor", Self::Floor),
    ];

    pub fn named(name: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, rounding)| *rounding).ok_or_else(|| {
            format!("the rounding must be one of {}", Self::NAMES.map(|(name, _)| name).join(", "))
        })
    }

    pub(crate) fn divide(self, dividend: i128, divisor: i128) -> Option<i128> {
        let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?);
        let negative = (dividend < 0) != (divisor < 0);
        let half = (rest.unsigned_abs() * 2).cmp(&divisor.unsigned_abs());
        if rest == 0 {
            return Some(quotient);
        }
        let rounds_away_from_zero = match self {
            Self::Up => true,
            Self::Down => false,
            Self::Ceiling => !negative,
            Self::Floor => negative,
            Self::HalfUp => half.is_ge(),
            Self::HalfDown => half.is_gt(),
            Self::HalfEven => half.is_gt() || (half.is_eq() && quotient % 2 != 0),
        };
        quotient.checked_add(i128::from(rounds_away_from_zero) * if negative { -1 } else { 1 })
    }
}

impl Decimal {
    pub const MAX_DIGITS: u8 = 38;

    #[inline]
    pub fn new(units: i128, scale: u8) -> Option<Self> {
        let number = Self { units, scale };
        (scale <= Self::MAX_DIGITS && number.fits(Self::MAX_DIGITS)).then_some(number)
    }

    pub fn units(self) -> i128 {
        self.units
    }

    pub fn scale(self) -> u8 {
        self.scale
    }

    /// Whether the number has at most `precision` digits.
    #[inline]
    pub fn fits(self, precision: u8) -> bool {
        power_of_ten(precision.into()).is_none_or(|limit| self.units.unsigned_abs() < limit.unsigned_abs())
    }

    /// Parses a number in the form of `-12.50` or `1.25e3`, with no spaces and no grouping.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_short(text).or_else(|| Self::parse_any(text))
    }

    /// The fast path, for up to 18 digits with no exponent, which fit 64 bits.
    #[inline]
    fn parse_short(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        if !matches!(digits.len(), 1..=18) || digits[0] == b'.' {
            return None;
        }
        let (mut units, mut point) = (0i64, None);
        for (index, &byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
                b'.' if point.is_none() => point = Some(index),
                _ => return None,
            }
        }
        let units = if digits.len() < text.len() { -units } else { units };
        Some(Self { units: units.into(), scale: point.map_or(0, |point| digits.len() - point - 1) as u8 })
    }

    fn parse_any(text: &str) -> Option<Self> {
        let bytes = text.as_bytes();
        let negative = bytes.first() == Some(&b'-');
        let start = usize::from(negative || bytes.first() == Some(&b'+'));
        let (mut units, mut digits, mut point, mut exponent) = (0u128, 0i32, None, 0i32);
        for (index, &byte) in bytes.iter().enumerate().skip(start) {
            match byte {
                b'0'..=b'9' if units < POWERS_OF_TEN[37].unsigned_abs() => {
                    units = units * 10 + u128::from(byte - b'0');
                    digits = digits.checked_add(1)?;
                }
                b'0' if point.is_some() && bytes[index..].iter().all(|&rest| rest == b'0') => break,
                b'.' if point.is_none() => point = Some(digits),
                b'e' | b'E' => {
                    exponent = text[index + 1..].parse::<i16>().ok()?.into();
                    break;
                }
                _ => return None,
            }
        }
        if digits == 0 {
            return None;
        }
        let units = i128::try_from(units).ok()? * if negative { -1 } else { 1 };
        match (digits - point.unwrap_or(digits)).checked_sub(exponent)? {
            scale @ 0.. => Self::new(units, scale.try_into().ok()?),
            scale => Self::new(units.checked_mul(power_of_ten(scale.unsigned_abs() as usize)?)?, 0),
        }
    }

    /// The shortest decimal that reads back as this double.
    pub fn from_double(number: f64) -> Option<Self> {
        Self::parse(&format!("{number:e}"))
    }

    /// The nearest double.
    pub fn to_double(self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// The same number at another scale; `None` if it would overflow, or lose digits without `rounding`.
    #[inline]
    pub fn rescale(self, scale: u8, rounding: Option<Rounding>) -> Option<Self> {
        let factor = power_of_ten(scale.abs_diff(self.scale).into())?;
        let units = match (scale.cmp(&{ self.scale }), rounding) {
            (Ordering::Equal, _) => return Some(self),
            (Ordering::Greater, _) => self.units.checked_mul(factor)?,
            (Ordering::Less, Some(rounding)) => rounding.divide(self.units, factor)?,
            (Ordering::Less, None) => (self.units % factor == 0).then(|| self.units / factor)?,
        };
        Self::new(units, scale)
    }

    /// The same number without trailing zeros in its fraction.
    pub fn trimmed(mut self) -> Self {
        while self.scale > 0 && self.units % 10 == 0 {
            self = Self { units: self.units / 10, scale: self.scale - 1 };
        }
        self
    }

    pub fn compare(self, other: Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        match (self.rescale(scale, None), other.rescale(scale, None)) {
            (Some(left), Some(right)) => left.units().cmp(&right.units()),
            // The side that overflowed has the larger magnitude, so its sign decides.
            (None, _) => self.units().cmp(&0),
            (_, None) => 0.cmp(&other.units()),
        }
    }

    pub fn negated(self) -> Self {
        Self { units: -self.units, scale: self.scale }
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        Self::new(self.rescale(scale, None)?.units.checked_add(other.rescale(scale, None)?.units)?, scale)
    }

    pub fn times(self, other: Self) -> Option<Self> {
        Self::new(self.units.checked_mul(other.units)?, self.scale + other.scale)
    }

    /// The quotient at this number's scale, rounded half up.
    pub fn divided_by(self, other: Self) -> Option<Self> {
        let dividend = self.units.checked_mul(power_of_ten(other.scale.into())?)?;
        Self::new(Rounding::HalfUp.divide(dividend, other.units)?, self.scale)
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(self.units.unsigned_abs()) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(self.units.unsigned_abs()),
        };
        let scale = usize::from(self.scale);
        let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
        if self.units < 0 {
            out.push(b'-');
        }
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if scale > 0 {
            out.push(b'.');
            out.resize(out.len() + scale - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        }
    }
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self { units: number.into(), scale: 0 }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal {
        Decimal::parse(text).unwrap()
    }

    #[test]
    fn text_round_trips_with_its_scale() {
        for text in ["0", "-0.05", "12.50", "0.000731", &"9".repeat(38), &format!("0.{}", "1".repeat(38))] {
            assert_eq!(number(text).to_string(), text);
        }
        assert_eq!(number("1.25e3").to_string(), "1250");
        assert_eq!(number("+.5E-2").to_string(), "0.005");
    }

    #[test]
    fn refuses_what_it_cannot_hold() {
        for text in ["", "-", ".", "1.2.3", "12abc", "1e", "1e40", &"9".repeat(39)] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
    }

    #[test]
    fn rounds_only_when_asked() {
        assert_eq!(number("1.005").rescale(2, None), None);
        let rounded = |text, how| number(text).rescale(0, Some(how)).unwrap().units();
        let all = |text| Rounding::NAMES.map(|(_, how)| rounded(text, how));
        assert_eq!(all("2.5"), [3, 2, 2, 3, 2, 3, 2]);
        assert_eq!(all("-3.5"), [-4, -4, -3, -4, -3, -3, -4]);
    }

    #[test]
    fn compares_across_scales() {
        assert!(number("10.10").compare(number("10.1")).is_eq());
        assert!(number(&"9".repeat(38)).compare(number("0.5")).is_gt());
    }
}
