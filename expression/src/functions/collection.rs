//! Functions of lists and maps.

use std::borrow::Cow;

use pipeline_data::{Fault, Value};

use super::{Call, Function, ParameterKind, any};
use crate::{coerce, operators};

const LIST: (&str, ParameterKind) = any("list");
const MAP: (&str, ParameterKind) = any("map");
const SEPARATOR: (&str, ParameterKind) = any("separator");

pub(super) const FUNCTIONS: &[Function] =
    &[
        Function::new("emptyList", &[], "A list with nothing in it.", |_| Ok(Value::List(Vec::new()))),
        Function::new("emptyMap", &[], "A map with nothing in it.", |_| Ok(Value::Map(Vec::new()))),
        Function::new("isEmptyList", &[LIST], "Whether it is null or empty.", |call| {
            Ok((count(call)? <= 0).into())
        }),
        Function::new("isEmptyMap", &[MAP], "Whether it is null or empty.", |call| {
            Ok((count(call)? <= 0).into())
        }),
        Function::new("length", &[LIST], "Its number of elements; -1 for null.", |call| {
            count(call).map(Value::Integer)
        }),
        Function::new("size", &[MAP], "Its number of entries; -1 for null.", |call| {
            count(call).map(Value::Integer)
        }),
        Function::new("list:join", &[LIST, SEPARATOR], "The elements as text, a null as `null`.", |call| {
            Ok(items(call)?.iter().map(text_or_null).collect::<Vec<_>>().join(&call.text(1)).into())
        }),
        Function::new("list:joinSkipNulls", &[LIST, SEPARATOR], "The same without the nulls.", |call| {
            Ok(items(call)?
                .iter()
                .filter(|item| !item.is_null())
                .map(text_or_null)
                .collect::<Vec<_>>()
                .join(&call.text(1))
                .into())
        }),
        Function::new(
            "map:join",
            &[MAP, SEPARATOR, any("keySeparator")],
            "The entries as text, in order.",
            |call| match call.value(0) {
                Value::Null => Ok("".into()),
                Value::Map(entries) => {
                    let pairs = entries
                        .iter()
                        .map(|(key, value)| format!("{key}{}{}", call.text(2), text_or_null(value)));
                    Ok(pairs.collect::<Vec<_>>().join(&call.text(1)).into())
                }
                other => Err(expected("map", other)),
            },
        ),
        Function::new("collection:size", &[LIST], "Its number of elements; 0 for null.", |call| {
            Ok(count(call)?.max(0).into())
        }),
        Function::new(
            "collection:get",
            &[LIST, any("index")],
            "The element at `index`, from 0; or null.",
            |call| operators::index(call.value(0), call.value(1)),
        ),
        Function::new(
            "collection:contains",
            &[LIST, any("value")],
            "Whether an element equals `value`.",
            |call| {
                let wanted = call.value(1);
                let is_number =
                    |value: &Value<'_>| value.scalar_type().is_some_and(pipeline_data::Type::is_numeric);
                let same_number = |item| {
                    is_number(item)
                        && is_number(wanted)
                        && operators::order(item, wanted, true) == Ok(Some(std::cmp::Ordering::Equal))
                };
                Ok(items(call)?.iter().any(|item| item == wanted || same_number(item)).into())
            },
        ),
        Function::new(
            "collection:filterByRegExp",
            &[LIST, ("regex", ParameterKind::WholeRegex)],
            "The elements whose whole text matches.",
            |call| {
                let mut kept = Vec::new();
                for item in items(call)? {
                    if call.regex(1)?.matches(&coerce::text(item))? {
                        kept.push(item.clone());
                    }
                }
                Ok(Value::List(kept))
            },
        ),
    ];

fn expected(wanted: &str, found: &Value<'_>) -> Fault {
    Fault::expression(format!("expected a {wanted}, found a {}", found.kind()))
}

fn items<'c, 'a>(call: &Call<'c, 'a>) -> Result<&'c [Value<'a>], Fault> {
    match call.value(0) {
        Value::Null => Ok(&[]),
        Value::List(items) => Ok(items),
        other => Err(expected("list", other)),
    }
}

fn count(call: &Call<'_, '_>) -> Result<i32, Fault> {
    Ok(match call.value(0) {
        Value::Null => -1,
        Value::Map(entries) => entries.len() as i32,
        _ => items(call)?.len() as i32,
    })
}

fn text_or_null<'a>(value: &Value<'a>) -> Cow<'a, str> {
    if value.is_null() { "null".into() } else { coerce::text(value) }
}
