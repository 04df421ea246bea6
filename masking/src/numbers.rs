//! `noise`, and `generalize` for numbers. Both work in steps of the value's last digit, so its scale stays.

use pipeline_data::{Decimal, Fault, Rounding, Value};

use crate::{Mask, MaskKey, Masked, wrong_type};

/// A double is masked as if it had at least this many decimal places.
const DOUBLE_SCALE: u8 = 6;

/// Applies `change` to the value as an exact number, and returns the result in the value's own type. `change` returns
/// the new [units](Decimal::units), at the same scale.
fn change_units(method: &str, value: &Value<'_>, change: impl Fn(Decimal) -> Option<i128>) -> Masked {
    let number = match value {
        Value::Integer(number) => Decimal::new((*number).into(), 0),
        Value::Long(number) => Decimal::new((*number).into(), 0),
        Value::Decimal(number) => Some(*number),
        Value::Double(number) => Decimal::from_double(*number)
            .map(|number| number.rescale(number.scale().max(DOUBLE_SCALE), None).unwrap_or(number)),
        Value::String(text) => Decimal::parse(text.trim()),
        other => return Err(wrong_type(method, "numbers", other)),
    };
    let number = number
        .ok_or_else(|| Fault::new("mask", format!("`{method}` needs a plain number of up to 38 digits")))?;
    let changed = change(number).and_then(|units| Decimal::new(units, number.scale()));
    let changed = changed.ok_or_else(|| Fault::new("mask", "the masked number would be out of range"))?;
    Ok(match value {
        Value::Integer(_) => Value::Integer(changed.units().clamp(i32::MIN.into(), i32::MAX.into()) as i32),
        Value::Long(_) => Value::Long(changed.units().clamp(i64::MIN.into(), i64::MAX.into()) as i64),
        Value::Double(_) => changed.to_double().into(),
        Value::String(_) => changed.to_string().into(),
        _ => changed.into(),
    })
}

fn units_of(number: Decimal, scale: u8, rounding: Rounding) -> Option<i128> {
    number.rescale(scale, Some(rounding)).map(Decimal::units)
}

/// The most by which noise changes a number.
#[derive(Clone, Copy)]
pub enum NoiseRange {
    Percent(f64),
    Amount(Decimal),
}

pub struct Noise {
    pub key: MaskKey,
    pub range: NoiseRange,
    pub min: Option<Decimal>,
    pub max: Option<Decimal>,
}

impl Mask for Noise {
    fn mask(&self, value: &Value<'_>, subject: &Value<'_>) -> Masked {
        // PostgreSQL writes a point as `(x,y)`.
        let point =
            value.as_str().and_then(|text| text.strip_prefix('(')?.strip_suffix(')')?.split_once(','));
        if let Some((x, y)) = point.and_then(|(x, y)| x.parse::<f64>().ok().zip(y.parse::<f64>().ok())) {
            let [x, y] = [x, y].map(|part| self.mask(&part.into(), subject));
            return Ok(format!("({},{})", x?.into_text(), y?.into_text()).into());
        }
        change_units("noise", value, |number| {
            let (units, scale) = (number.units(), number.scale());
            let max_change = match self.range {
                NoiseRange::Percent(percent) => (units.unsigned_abs() as f64 * percent / 100.0) as i128,
                NoiseRange::Amount(amount) => units_of(amount, scale, Rounding::Floor)?,
            };
            // The number always changes by at least one unit, except that a percentage of zero stays zero.
            let max_change =
                max_change.max((units != 0 || matches!(self.range, NoiseRange::Amount(_))).into());
            let drawn = self.key.number("noise", &[&number.into(), subject]);
            let change = (drawn >> 1).cast_signed().checked_rem(max_change).map_or(0, |rest| rest + 1);
            let noisy = units.checked_add(if drawn & 1 == 0 { change } else { -change })?;
            let lower_bound = self.min.map_or(Some(noisy), |min| units_of(min, scale, Rounding::Ceiling))?;
            let upper_bound =
                self.max.map_or(Some(i128::MAX), |max| units_of(max, scale, Rounding::Floor))?;
            Some(noisy.max(lower_bound).min(upper_bound))
        })
    }
}

/// Rounds a number down to a multiple of the bucket's size.
pub struct Bucket(pub Decimal);

impl Mask for Bucket {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        change_units("generalize", value, |number| {
            let scale = number.scale().max(self.0.scale());
            let (units, size) = (number.rescale(scale, None)?.units(), self.0.rescale(scale, None)?.units());
            units_of(
                Decimal::new(units - units.checked_rem_euclid(size)?, scale)?,
                number.scale(),
                Rounding::Floor,
            )
        })
    }
}
