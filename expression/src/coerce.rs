//! The lenient coercions of the expression language, which follow those of JSP's expression language.
//! Converters and destinations use the exact [`pipeline_data::Conversion`] instead.

use std::borrow::Cow;

use pipeline_data::{Decimal, Fault, Rounding, Value, Zoned, epoch};

fn not_a(wanted: &str, value: &Value<'_>) -> Fault {
    match value {
        Value::String(_) => Fault::expression(format!("the text is not a {wanted}")),
        _ => Fault::expression(format!("expected a {wanted}, found a {}", value.kind())),
    }
}

#[inline]
pub(crate) fn text<'a>(value: &Value<'a>) -> Cow<'a, str> {
    match value {
        Value::String(text) => text.clone(),
        Value::Double(number) => java_double(*number).into(),
        other => other.clone().into_text(),
    }
}

/// Prints a double as Java's `Double.toString` does.
fn java_double(number: f64) -> String {
    if !number.is_finite() || number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return Value::Double(number).into_text().into_owned();
    }
    let scientific = format!("{number:E}");
    if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") }
}

#[inline]
pub(crate) fn boolean(value: &Value<'_>) -> Result<bool, Fault> {
    match value {
        Value::Boolean(flag) => Ok(*flag),
        Value::Null => Ok(false),
        Value::String(text) => Ok(text.eq_ignore_ascii_case("true")),
        other => Err(not_a("boolean", other)),
    }
}

pub(crate) fn long(value: &Value<'_>) -> Result<i64, Fault> {
    let number = match value {
        Value::Null => Some(0),
        Value::String(text) if text.is_empty() => Some(0),
        Value::String(text) => text.parse().ok(),
        Value::Integer(number) => Some((*number).into()),
        Value::Long(number) => Some(*number),
        Value::Double(_) | Value::Decimal(_) => {
            let whole = decimal(value)?.rescale(0, Some(Rounding::Down));
            whole.and_then(|whole| whole.units().try_into().ok())
        }
        _ => None,
    };
    number.ok_or_else(|| not_a("whole number", value))
}

pub(crate) fn double(value: &Value<'_>) -> Result<f64, Fault> {
    match value {
        Value::Double(number) => Ok(*number),
        Value::Decimal(number) => Ok(number.to_double()),
        Value::String(text) if !text.is_empty() => text.trim().parse().map_err(|_| not_a("number", value)),
        Value::Null | Value::String(_) | Value::Integer(_) | Value::Long(_) => Ok(long(value)? as f64),
        _ => Err(not_a("number", value)),
    }
}

pub(crate) fn decimal(value: &Value<'_>) -> Result<Decimal, Fault> {
    let number = match value {
        Value::Decimal(number) => Some(*number),
        Value::Double(number) => Decimal::from_double(*number),
        Value::String(text) if !text.is_empty() => Decimal::parse(text.trim()),
        Value::Null | Value::String(_) | Value::Integer(_) | Value::Long(_) => Some(long(value)?.into()),
        _ => None,
    };
    number.ok_or_else(|| not_a("number of up to 38 digits", value))
}

/// Whether the value stands for no number: it is null, or text of nothing but spaces.
#[inline]
pub(crate) fn is_blank(value: &Value<'_>) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim_start().is_empty())
}

/// The value as an operand of arithmetic. Text becomes a long if it is one, and otherwise a decimal. A
/// [blank](is_blank) value becomes null.
#[inline]
pub(crate) fn number(value: &Value<'_>) -> Result<Value<'static>, Fault> {
    match value {
        _ if is_blank(value) => Ok(Value::Null),
        Value::Integer(number) => Ok(Value::Integer(*number)),
        Value::Long(number) => Ok(Value::Long(*number)),
        Value::Double(number) => Ok(Value::Double(*number)),
        Value::String(text) if let Ok(number) = text.trim().parse() => Ok(Value::Long(number)),
        _ => decimal(value).map(Value::Decimal),
    }
}

/// `None` for null and for empty text. A date or time without an offset counts as UTC.
pub(crate) fn datetime(value: &Value<'_>) -> Result<Option<Zoned>, Fault> {
    Ok(Some(match value {
        Value::Null => return Ok(None),
        Value::String(text) if text.is_empty() => return Ok(None),
        Value::Date(date) => Zoned::from_utc((*date).into()),
        Value::Time(time) => Zoned::from_utc(epoch::on_epoch_day(*time)),
        Value::DateTime(utc) => Zoned::from_utc(*utc),
        Value::Zoned(zoned) => *zoned,
        other => {
            return Err(Fault::expression(format!(
                "expected a date, found a {}; convert it first",
                other.kind()
            )));
        }
    }))
}
