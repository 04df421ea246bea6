//! Values to and from rhai's, and the methods of dates and times in a script.

use std::cmp::Ordering;

use pipeline_data::{Conversion, DatePattern, Decimal, Type, Value};
use rhai::{Array, Blob, Dynamic, Engine, EvalAltResult, ImmutableString};

use super::failure;

type Outcome<T> = Result<T, Box<EvalAltResult>>;

const MAX_NESTING: usize = 100;

/// A date or a time of any of the four types.
#[derive(Clone)]
struct Moment(Value<'static>);

pub(super) fn to_dynamic(value: Value<'_>) -> Outcome<Dynamic> {
    Ok(match value {
        Value::Null => Dynamic::UNIT,
        Value::Boolean(flag) => flag.into(),
        Value::Integer(number) => i64::from(number).into(),
        Value::Long(number) => number.into(),
        Value::Double(number) => number.into(),
        Value::Decimal(number) => {
            rust_decimal::Decimal::try_from_i128_with_scale(number.units(), number.scale().into())
                .map_err(|_| failure("a script's decimals hold 28 digits, and this has more"))?
                .into()
        }
        Value::String(text) => ImmutableString::from(&*text).into(),
        Value::Bytes(bytes) => Dynamic::from_blob(bytes.into_owned()),
        Value::List(items) => items.into_iter().map(to_dynamic).collect::<Outcome<Array>>()?.into(),
        Value::Map(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Ok((key.into(), to_dynamic(value)?)));
            entries.collect::<Outcome<rhai::Map>>()?.into()
        }
        moment => Dynamic::from(Moment(moment.into_owned())),
    })
}

pub(super) fn from_dynamic(value: Dynamic) -> Outcome<Value<'static>> {
    nested_from_dynamic(value, 0)
}

fn nested_from_dynamic(value: Dynamic, depth: usize) -> Outcome<Value<'static>> {
    if depth > MAX_NESTING {
        return Err(failure(format!("a value is nested more than {MAX_NESTING} deep")));
    }
    let (value, inner) = (value.flatten(), |value| nested_from_dynamic(value, depth + 1));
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
        Value::List(value.cast::<Array>().into_iter().map(inner).collect::<Outcome<_>>()?)
    } else if value.is_map() {
        let entries =
            value.cast::<rhai::Map>().into_iter().map(|(key, value)| Ok((key.into(), inner(value)?)));
        Value::Map(entries.collect::<Outcome<_>>()?)
    } else {
        value.try_cast::<Moment>().ok_or_else(|| failure("a field was set to something that is not data"))?.0
    })
}

impl Moment {
    fn text(&self) -> String {
        self.0.borrowed().into_text().into_owned()
    }

    fn format(&self, pattern: &str) -> Outcome<String> {
        let pattern =
            DatePattern::for_printing(pattern).map_err(|_| failure("the date pattern is not valid"))?;
        let conversion = Conversion { formats: vec![pattern], ..Conversion::to(Type::String) };
        Ok(convert(&conversion, self.0.borrowed())?.into_text().into_owned())
    }

    fn compare(&self, other: &Self) -> Option<Ordering> {
        let instant = |moment: &Self| match moment.0 {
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

fn convert<'a>(conversion: &Conversion, value: Value<'a>) -> Outcome<Value<'a>> {
    conversion.value(value).map_err(|fault| failure(fault.cause()))
}

pub(super) fn register(engine: &mut Engine) {
    engine
        .register_type_with_name::<Moment>("datetime")
        .register_fn("to_string", |moment: &mut Moment| moment.text())
        .register_fn("to_debug", |moment: &mut Moment| moment.text())
        .register_fn("format", |moment: &mut Moment, pattern: &str| moment.format(pattern))
        .register_fn("convert", |value: Dynamic, to: &str| {
            let to = to.parse().map_err(|_| failure("`convert` was given an unknown type"))?;
            to_dynamic(convert(&Conversion::to(to), from_dynamic(value)?)?)
        });
    for (part, pattern) in
        [("year", "yyyy"), ("month", "M"), ("day", "d"), ("hour", "H"), ("minute", "m"), ("second", "s")]
    {
        engine.register_get(part, move |moment: &mut Moment| -> Outcome<i64> {
            Ok(moment.format(pattern)?.parse().unwrap_or(0))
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
        engine.register_fn(operator, move |left: Moment, right: Moment| {
            left.compare(&right)
                .map(holds)
                .ok_or_else(|| failure("a time of day and a date cannot be compared"))
        });
    }
    engine.register_fn("==", |_: Moment, (): ()| false).register_fn("!=", |_: Moment, (): ()| true);
}
