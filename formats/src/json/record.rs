//! Parses one JSON object as a record. Unlike a plain parser, it takes `NaN` and notices a repeated key.

use pipeline_api::DuplicateKeys;
use pipeline_data::{Fault, Value};
use regex::bytes::{Captures, regex};

pub(super) fn parse(
    text: &[u8],
    duplicate_keys: DuplicateKeys,
) -> Result<Vec<(String, Value<'static>)>, Fault> {
    let value = Value::parse_json(text).or_else(|fault| parse_with_non_finite_numbers(text).ok_or(fault))?;
    duplicate_keys.check(text, &value)?;
    match value {
        Value::Map(entries) => Ok(entries),
        other => Err(Fault::new("json", format!("a record must be a JSON object, not a {}", other.kind()))),
    }
}

/// Python writes `NaN`, `Infinity` and `-Infinity` bare, which JSON does not allow. To get such a number through the
/// parser, it is rewritten as a list of one text that starts with a NUL, and changed back afterwards.
fn parse_with_non_finite_numbers(text: &[u8]) -> Option<Value<'static>> {
    let string_or_number = regex!(r#"(?-u)"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#);
    let wrapped = string_or_number.replace_all(text, |found: &Captures<'_>| match found.get(1) {
        Some(number) => [br#"["\u0000"#, number.as_bytes(), br#""]"#].concat(),
        None => found[0].to_vec(),
    });
    let mut value = Value::parse_json(&wrapped).ok()?;
    unwrap_numbers(&mut value);
    Some(value)
}

fn unwrap_numbers(value: &mut Value<'_>) {
    match value {
        Value::Map(entries) => entries.iter_mut().for_each(|(_, value)| unwrap_numbers(value)),
        Value::List(items) => match &items[..] {
            [Value::String(text)] if let Some(Ok(number)) = text.strip_prefix('\0').map(str::parse) => {
                *value = Value::Double(number)
            }
            _ => items.iter_mut().for_each(unwrap_numbers),
        },
        _ => {}
    }
}
