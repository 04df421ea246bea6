//! Converts values to and from rhai's, and gives scripts the methods of dates and times.

use std::cmp::Ordering;

use pipeline_data::{Conversion, DatePattern, Decimal, Type, Value};
use rhai::{Array, Blob, Dynamic, Engine, EvalAltResult, ImmutableString};

use super::error::script_error;

type ScriptResult<T> = Result<T, Box<EvalAltResult>>;

const MAX_NESTING: usize = 100;

/// A date, a time, a datetime or a zoned datetime, as a script holds it.
#[derive(Clone)]
struct Temporal(Value<'static>);

pub(super) fn to_dynamic(value: Value<'_>) -> ScriptResult<Dynamic> {
    Ok(match value {
        Value::Null => Dynamic::UNIT,
        Value::Boolean(flag) => flag.into(),
        Value::Integer(number) => i64::from(number).into(),
        Value::Long(number) => number.into(),
        Value::Double(number) => number.into(),
        Value::Decimal(number) => {
            rust_decimal::Decimal::try_from_i128_with_scale(number.units(), number.scale().into())
                .map_err(|_| script_error("a script's decimals hold 28 digits, and this has more"))?
                .into()
        }
        Value::String(text) => ImmutableString::from(&*text).into(),
        Value::Bytes(bytes) => Dynamic::from_blob(bytes.into_owned()),
        Value::List(items) => items.into_iter().map(to_dynamic).collect::<ScriptResult<Array>>()?.into(),
        Value::Map(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Ok((key.into(), to_dynamic(value)?)));
            entries.collect::<ScriptResult<rhai::Map>>()?.into()
        }
        temporal => Dynamic::from(Temporal(temporal.into_owned())),
    })
}

/// A script's value as text. rhai's own `to_string` would print a date, even a nested one, as the name of its Rust type.
pub(super) fn to_text(value: &Dynamic) -> String {
    let mut value = value.clone();
    value.deep_scan(|part| {
        if let Some(text) = part.read_lock::<Temporal>().map(|temporal| temporal.text()) {
            *part = text.into();
        }
    });
    value.to_string()
}

pub(super) fn from_dynamic(value: Dynamic) -> ScriptResult<Value<'static>> {
    nested_from_dynamic(value, 0)
}

fn nested_from_dynamic(value: Dynamic, depth: usize) -> ScriptResult<Value<'static>> {
    if depth > MAX_NESTING {
        return Err(script_error(format!("a value is nested more than {MAX_NESTING} deep")));
    }
    let value = value.flatten();
    let inner = |value| nested_from_dynamic(value, depth + 1);
    Ok(if value.is_string() {
        value.into_string().unwrap_or_default().into()
    } else if value.is_char() {
        value.to_string().into()
    } else if value.is_unit() {
        Value::Null
    } else if let Ok(flag) = value.as_bool() {
        flag.into()
    } else if let Ok(number) = value.as_int() {
        number.into()
    } else if let Ok(number) = value.as_float() {
        number.into()
    } else if let Ok(number) = value.as_decimal() {
        Decimal::new(number.mantissa(), number.scale() as u8).into()
    } else if value.is_blob() {
        Value::Bytes(value.cast::<Blob>().into())
    } else if value.is_array() {
        Value::List(value.cast::<Array>().into_iter().map(inner).collect::<ScriptResult<_>>()?)
    } else if value.is_map() {
        let entries =
            value.cast::<rhai::Map>().into_iter().map(|(key, value)| Ok((key.into(), inner(value)?)));
        Value::Map(entries.collect::<ScriptResult<_>>()?)
    } else {
        value
            .try_cast::<Temporal>()
            .ok_or_else(|| script_error("a field was set to something that is not data"))?
            .0
    })
}

impl Temporal {
    fn text(&self) -> String {
        self.0.borrowed().into_text().into_owned()
    }

    fn format(&self, pattern: &str) -> ScriptResult<String> {
        let pattern =
            DatePattern::for_printing(pattern).map_err(|_| script_error("the date pattern is not valid"))?;
        let conversion = Conversion { formats: vec![pattern], ..Conversion::to(Type::String) };
        Ok(convert(&conversion, self.0.borrowed())?.into_text().into_owned())
    }

    fn compare(&self, other: &Self) -> Option<Ordering> {
        let instant = |temporal: &Self| match temporal.0 {
            Value::Date(date) => Some(date.into()),
            Value::DateTime(utc) => Some(utc),
            Value::Zoned(zoned) => Some(zoned.utc()),
            _ => None::<jiff::civil::DateTime>,
        };
        match (&self.0, &other.0) {
            (Value::Time(left), Value::Time(right)) => Some(left.cmp(right)),
            _ => Some(instant(self)?.cmp(&instant(other)?)),
        }
    }
}

fn convert<'a>(conversion: &Conversion, value: Value<'a>) -> ScriptResult<Value<'a>> {
    conversion.value(value).map_err(|fault| script_error(fault.cause()))
}

pub(super) fn register(engine: &mut Engine) {
    engine
        .register_type_with_name::<Temporal>("datetime")
        .register_fn("to_string", |temporal: &mut Temporal| temporal.text())
        .register_fn("to_debug", |temporal: &mut Temporal| temporal.text())
        .register_fn("format", |temporal: &mut Temporal, pattern: &str| temporal.format(pattern))
        .register_fn("convert", |value: Dynamic, to: &str| {
            let to = to.parse().map_err(|_| script_error("`convert` was given an unknown type"))?;
            to_dynamic(convert(&Conversion::to(to), from_dynamic(value)?)?)
        });
    for (part, pattern) in
        [("year", "yyyy"), ("month", "M"), ("day", "d"), ("hour", "H"), ("minute", "m"), ("second", "s")]
    {
        engine.register_get(part, move |temporal: &mut Temporal| -> ScriptResult<i64> {
            Ok(temporal.format(pattern)?.parse().unwrap_or(0))
        });
    }
    type Test = fn(Ordering) -> bool;
    let comparisons: [(&str, Test); 6] = [
        ("==", Ordering::is_eq),
        ("!=", Ordering::is_ne),
        ("<", Ordering::is_lt),
        ("<=", Ordering::is_le),
        (">", Ordering::is_gt),
        (">=", Ordering::is_ge),
    ];
    for (operator, holds) in comparisons {
        engine.register_fn(operator, move |left: Temporal, right: Temporal| {
            left.compare(&right)
                .map(holds)
                .ok_or_else(|| script_error("a time of day and a date cannot be compared"))
        });
    }
    engine.register_fn("==", |_: Temporal, (): ()| false).register_fn("!=", |_: Temporal, (): ()| true);
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn a_date_becomes_its_own_text() {
        let text = |value| to_text(&to_dynamic(value).unwrap());
        assert_eq!(text(Value::Date(date(2024, 1, 31))), "2024-01-31");
        assert_eq!(text(Value::List(vec![Value::Date(date(2024, 1, 31))])), r#"["2024-01-31"]"#);
        assert_eq!([text(7.into()), text("a".into())], ["7", "a"]);
    }
}
