//! Exact sums, which don't depend on the order of their terms.

use bigdecimal::{BigDecimal, RoundingMode};
use pipeline_api::{Reason, Rejects};
use pipeline_data::{Column, ColumnBuilder, Conversion, Decimal, Fault, Type, Value, column_type};

/// Without a `scale`, an average has this many more decimal places than its terms.
const AVERAGE_PLACES: u8 = 6;

/// The types of a measure's terms across all groups, so that every group's result gets the same type.
#[derive(Clone, Copy, Default)]
pub(super) struct TermTypes {
    has_doubles: bool,
    has_decimals: bool,
    scale: u8,
}

impl TermTypes {
    pub(super) fn observe(&mut self, term: &Value<'_>) {
        match term {
            Value::Double(_) => self.has_doubles = true,
            Value::Decimal(number) => {
                self.has_decimals = true;
                self.scale = self.scale.max(number.scale());
            }
            _ => {}
        }
    }
}

pub(super) struct Sum {
    count: i64,
    decimal: Decimal,
    overflow: Option<Box<Overflow>>,
}

/// The part of a sum that a [`Decimal`] cannot hold. Few sums have one.
#[derive(Default)]
struct Overflow {
    /// The terms that would take the sum beyond 38 digits.
    wide: BigDecimal,
    /// The sum of the infinities and NaNs.
    non_finite: f64,
}

fn widen(number: Decimal) -> BigDecimal {
    BigDecimal::new(number.units().into(), number.scale().into())
}

impl Sum {
    pub(super) fn new() -> Self {
        Self { count: 0, decimal: 0.into(), overflow: None }
    }

    /// A double counts as the shortest decimal that parses back to it, so 0.1 and 0.2 make 0.3.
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
            Ok(number) => match self.decimal.plus(number) {
                Some(sum) => self.decimal = sum,
                None => self.overflow.get_or_insert_default().wide += widen(number),
            },
            Err(number) => match format!("{number:e}").parse::<BigDecimal>() {
                Ok(wide) => self.overflow.get_or_insert_default().wide += wide,
                Err(_) => self.overflow.get_or_insert_default().non_finite += number,
            },
        }
    }

    /// `None` if the sum has more than 38 digits.
    pub(super) fn total(&self, terms: TermTypes) -> Option<Value<'static>> {
        Some(match self.divided_by(1, terms, terms.scale)? {
            Value::Decimal(whole) if !terms.has_decimals => {
                whole.units().try_into().map_or(whole.into(), Value::Long)
            }
            total => total,
        })
    }

    pub(super) fn average(&self, terms: TermTypes, scale: Option<u8>) -> Option<Value<'static>> {
        let default_scale = (terms.scale + AVERAGE_PLACES).min(Decimal::MAX_DIGITS);
        self.divided_by(
            self.count,
            TermTypes { has_doubles: terms.has_doubles && scale.is_none(), ..terms },
            scale.unwrap_or(default_scale),
        )
    }

    /// The quotient as the nearest double if any term was a double, and otherwise as a decimal, rounded half up.
    fn divided_by(&self, divisor: i64, terms: TermTypes, scale: u8) -> Option<Value<'static>> {
        let exact = || match &self.overflow {
            Some(overflow) => (widen(self.decimal) + &overflow.wide) / BigDecimal::from(divisor),
            None => widen(self.decimal) / BigDecimal::from(divisor),
        };
        if self.count == 0 {
            return Some(Value::Null);
        }
        if let Some(overflow) = &self.overflow
            && !overflow.non_finite.is_finite()
        {
            return Some(overflow.non_finite.into());
        }
        if terms.has_doubles {
            return exact()
                .to_string()
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .map(Value::Double);
        }
        if self.overflow.is_none()
            && let Some(scaled) = self.decimal.rescale(scale, None)
        {
            return scaled.divided_by(divisor.into()).map(Value::Decimal);
        }
        let rounded = exact().with_scale_round(scale.into(), RoundingMode::HalfUp);
        Decimal::new(rounded.into_bigint_and_scale().0.try_into().ok()?, scale).map(Value::Decimal)
    }
}

/// Reads text as decimals, and rejects the rows that hold no number.
pub(super) fn as_numbers(column: &Column, rejects: &mut Rejects) -> Column {
    if column_type(&column.values).is_some_and(Type::is_numeric) {
        return column.clone();
    }
    let (cells, conversion) = (column.cells(), Conversion::to(Type::Decimal(None)));
    let numbers = (0..column.values.len()).map(|row| {
        let number = match cells.get(row) {
            text @ Value::String(_) => conversion.value(text),
            other if other.is_null() || other.scalar_type().is_some_and(Type::is_numeric) => Ok(other),
            other => Err(Fault::new("conversion", format!("a {} cannot be added up", other.kind()))),
        };
        number.map_err(|fault| rejects.add(row, Reason::new(fault, Some(&column.name)))).unwrap_or_default()
    });
    column.with_values(ColumnBuilder::collect(None, numbers))
}
