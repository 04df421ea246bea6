//! Values to and from JSON, with every digit kept.

use serde_json::Value as Json;

use super::{Decimal, Value, exact_double};
use crate::Fault;

impl Value<'_> {
    /// A whole number becomes a long, a number with an exponent a double, and any other number a decimal.
    /// A number that none of these types holds exactly stays text.
    pub fn from_json(json: Json) -> Value<'static> {
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => flag.into(),
            Json::Number(number) => {
                let text = number.as_str();
                let double = || if text.contains(['e', 'E']) { exact_double(text) } else { None };
                (number.as_i64().map(Value::Long))
                    .or_else(|| double().map(Value::Double))
                    .or_else(|| Decimal::parse(text).map(Value::Decimal))
                    .unwrap_or_else(|| text.to_owned().into())
            }
            Json::String(text) => text.into(),
            Json::Array(items) => Value::List(items.into_iter().map(Value::from_json).collect()),
            Json::Object(entries) => {
                Value::Map(entries.into_iter().map(|(key, value)| (key, Value::from_json(value))).collect())
            }
        }
    }

    pub fn parse_json(text: &[u8]) -> Result<Value<'static>, Fault> {
        // serde_json's syntax errors name what was expected and never what was found, so they quote no value.
        serde_json::from_slice(text).map(Value::from_json).map_err(|error| {
            let message = error.to_string();
            match message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause) {
                "recursion limit exceeded" => {
                    Fault::new("too_large", "the JSON is nested more than 127 deep")
                }
                cause => Fault::new("json", format!("not valid JSON: {cause}")),
            }
        })
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Boolean(_) | Self::Integer(_) | Self::Long(_) | Self::Decimal(_) => self.write_text(out),
            Self::Double(number) if number.is_finite() => self.write_text(out),
            Self::String(text) => write_json_text(text, out),
            Self::List(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write_json(out);
                }
                out.push(b']');
            }
            Self::Map(entries) => {
                out.push(b'{');
                for (index, (key, value)) in entries.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    write_json_text(key, out);
                    out.push(b':');
                    value.write_json(out);
                }
                out.push(b'}');
            }
            // Dates, Base64 and `NaN` hold nothing that needs escaping.
            _ => {
                out.push(b'"');
                self.write_text(out);
                out.push(b'"');
            }
        }
    }
}

/// Appends the text as a JSON string, with its quotes.
pub fn write_json_text(text: &str, out: &mut Vec<u8>) {
    // Writing text to memory cannot fail.
    _ = serde_json::to_writer(out, text);
}

/// The length in bytes of the JSON string at the start of `text`, with both its quotes. `None` if the string is not
/// closed. The first byte is taken for the opening quote, and escapes are skipped without being checked.
#[inline]
pub fn json_string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_ends_at_the_first_quote_that_is_not_escaped() {
        for string in [r#""""#, r#""é: {""#, r#""a\"b""#, r#""a\\""#, r#""\\\"""#] {
            assert_eq!(
                json_string_length(format!(r#"{string}: "next""#).as_bytes()),
                Some(string.len()),
                "{string}"
            );
        }
        for unclosed in ["", r#"""#, r#""a"#, r#""a\"#, r#""a\""#] {
            assert_eq!(json_string_length(unclosed.as_bytes()), None, "{unclosed}");
        }
    }
}
