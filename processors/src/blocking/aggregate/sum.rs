//! Exact sums, which don't depend on the order of their terms.

use bigdecimal::{BigDecimal, RoundingMode};
use pipeline_data::{Decimal, Value};

/// An average has this many more decimal places than its terms, unless it is told otherwise.
const AVERAGE_PLACES: u8 = 6;

/// What the terms of all the groups have been, which gives every group's result one type.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    has_doubles: bool,
    has_decimals: bool,
    scale: u8,
}

impl Terms {
    pub(super) fn note(&mut self, term: &Value<'_>) {
        match term {
            Value::Double(_) => self.has_doubles = true,
            Value::Decimal(number) => {
                (self.has_decimals, self.scale) = (true, self.scale.max(number.scale()))
            }
            _ => {}
        }
    }
}

pub(super) struct Sum {
    count: i64,
    usual: Decimal,
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    /// The terms that would take the sum beyond 38 digits.
    wide: BigDecimal,
    /// The sum of the infinities and NaNs.
    unbounded: f64,
}

fn widen(number: Decimal) -> BigDecimal {
    BigDecimal::new(number.units().into(), number.scale().into())
}

impl Sum {
    pub(super) fn new() -> Self {
        Self { count: 0, usual: 0.into(), rare: None }
    }

    /// A double counts as the shortest decimal that reads back as it, so 0.1 and 0.2 make 0.3.
    #[inline]
    pub(super) fn add(&mut self, term: &Value<'_>) {
        let exact = match *term {
            Value::Integer(number) => Ok(i64::from(number).into()),
            Value::Long(number) => Ok(number.into()),
            Value::Decimal(number) => Ok(number),
            Value::Double(number) => Decimal::from_double(number).ok_or(number),
            _ => return,
        };
        self.count += 1;
        match exact {
            Ok(number) => match self.usual.plus(number) {
                Some(sum) => self.usual = sum,
                None => self.rare.get_or_insert_default().wide += widen(number),
            },
            Err(number) => match format!("{number:e}").parse::<BigDecimal>() {
                Ok(wide) => self.rare.get_or_insert_default().wide += wide,
                Err(_) => self.rare.get_or_insert_default().unbounded += number,
            },
        }
    }

    /// `None` if it has too many digits.
    pub(super) fn total(&self, terms: Terms) -> Option<Value<'static>> {
        Some(match self.divided_by(1, terms, terms.scale)? {
            Value::Decimal(whole) if !terms.has_decimals => {
                whole.units().try_into().map_or(whole.into(), Value::Long)
            }
            total => total,
        })
    }

    pub(super) fn average(&self, terms: Terms, scale: Option<u8>) -> Option<Value<'static>> {
        let usual = (terms.scale + AVERAGE_PLACES).min(Decimal::MAX_DIGITS);
        self.divided_by(
            self.count,
            Terms { has_doubles: terms.has_doubles && scale.is_none(), ..terms },
            scale.unwrap_or(usual),
        )
    }

    /// The nearest double if there were doubles, and else a decimal that is rounded half up.
    fn divided_by(&self, divisor: i64, terms: Terms, scale: u8) -> Option<Value<'static>> {
        let exact = || match &self.rare {
            Some(rare) => (widen(self.usual) + &rare.wide) / BigDecimal::from(divisor),
            None => widen(self.usual) / BigDecimal::from(divisor),
        };
        match &self.rare {
            _ if self.count == 0 => Some(Value::Null),
            Some(rare) if !rare.unbounded.is_finite() => Some(rare.unbounded.into()),
            _ if terms.has_doubles => {
                exact().to_string().parse().ok().filter(|n: &f64| n.is_finite()).map(Value::Double)
            }
            None if let Some(scaled) = self.usual.rescale(scale, None) => {
                scaled.divided_by(divisor.into()).map(Value::Decimal)
            }
            _ => {
                let rounded = exact().with_scale_round(scale.into(), RoundingMode::HalfUp);
                Decimal::new(rounded.into_bigint_and_scale().0.try_into().ok()?, scale).map(Value::Decimal)
            }
        }
    }
}
