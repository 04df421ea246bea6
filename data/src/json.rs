//! Values to and from JSON, with every digit kept.

use serde_json::Value as Json;

use crate::{Decimal, Fault, Value};

impl Value<'_> {
    /// A whole number is a long, and any other number a decimal; one with an exponent is a double.
    /// A number that none of them holds exactly stays text.
    pub fn from_json(json: Json) -> Value<'static> {
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => flag.into(),
            Json::Number(number) => {
                let text = number.as_str();
                let double = || crate::convert::exact_double(text).filter(|_| text.contains(['e', 'E']));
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
        // Errors of syntax name what was expected, never what was found.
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
                    out.extend_from_slice(if index > 0 { b"," } else { b"" });
                    item.write_json(out);
                }
                out.push(b']');
            }
            Self::Map(entries) => {
                out.push(b'{');
                for (index, (key, value)) in entries.iter().enumerate() {
                    out.extend_from_slice(if index > 0 { b"," } else { b"" });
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

pub fn write_json_text(text: &str, out: &mut Vec<u8>) {
    // Writing text to memory cannot fail.
    _ = serde_json::to_writer(out, text);
}
