//! What the text in a field represents, if its source declares that.
//!
//! JSON and arrays from a database travel as the text that the database printed, which keeps a copy exact and fast.
//! A destination with its own JSON or list types must tell such text from a string that only looks like a document.

use super::{Value, json_string_length};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notation {
    /// The source doesn't say, as in a CSV file. A JSON column treats such text as a document.
    #[default]
    Unknown,
    /// The values were parsed from JSON, so text is a string, whatever it looks like.
    JsonValue,
    /// Text is a JSON document.
    JsonText,
    /// Text is a PostgreSQL array, such as `{a,"b c"}`. The four array notations differ in the JSON type of the
    /// elements.
    TextArray,
    NumberArray,
    BooleanArray,
    JsonArray,
}

impl Notation {
    /// Spooled chunks and the error output store these labels, so they must not change.
    const LABELS: [(Self, &'static str); 6] = [
        (Self::JsonValue, "json value"),
        (Self::JsonText, "json text"),
        (Self::TextArray, "text array"),
        (Self::NumberArray, "number array"),
        (Self::BooleanArray, "boolean array"),
        (Self::JsonArray, "json array"),
    ];

    /// `None` for [`Self::Unknown`].
    pub fn label(self) -> Option<&'static str> {
        Self::LABELS.iter().find(|(known, _)| *known == self).map(|(_, label)| *label)
    }

    pub fn from_label(label: &str) -> Self {
        Self::LABELS.iter().find(|(_, known)| *known == label).map_or(Self::Unknown, |(found, _)| *found)
    }

    /// The notation of a column that has the values of two columns.
    pub fn in_common(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown }
    }

    pub fn is_array(self) -> bool {
        matches!(self, Self::TextArray | Self::NumberArray | Self::BooleanArray | Self::JsonArray)
    }

    /// Appends a value of a field in this notation as JSON, on one line. Text is written as a JSON string if a list or
    /// a document would not represent it exactly, or if a stage has replaced it with text that is not in the notation.
    #[inline]
    pub fn write_json(self, value: &Value<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        let written = match value {
            Value::String(text) if self == Self::JsonText => write_document(text, out),
            Value::String(text) if self.is_array() => {
                Value::parse_array(text).and_then(|list| self.write_elements(&list, true, out))
            }
            _ => None,
        };
        if written.is_none() {
            out.truncate(start);
            value.write_json(out);
        }
    }

    fn write_elements(self, value: &Value<'_>, is_outermost: bool, out: &mut Vec<u8>) -> Option<()> {
        match (value, self) {
            // A second dimension would look like a document that is a list, and a JSON null like a missing element.
            (Value::List(_), Self::JsonArray) if !is_outermost => return None,
            (Value::String(text), Self::JsonArray) if text.trim() == "null" => return None,
            (Value::String(text), Self::JsonArray) => write_document(text, out)?,
            (Value::List(items), _) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    self.write_elements(item, false, out)?;
                }
                out.push(b']');
            }
            (Value::String(text), Self::NumberArray) if text.parse::<serde_json::Number>().is_ok() => {
                out.extend_from_slice(text.as_bytes());
            }
            (Value::String(text), Self::BooleanArray) if text == "t" || text == "f" => {
                Value::Boolean(text == "t").write_json(out);
            }
            _ => value.write_json(out),
        }
        Some(())
    }
}

/// Copies a document without its white space. Copying the text keeps every digit and every repeated key. `None` if the
/// text is not JSON.
fn write_document(text: &str, out: &mut Vec<u8>) -> Option<()> {
    serde_json::from_str::<serde_json::Value>(text).ok()?;
    let mut rest = text.as_bytes();
    while let Some(&byte) = rest.first() {
        if byte == b'"' {
            out.extend_from_slice(rest.split_off(..json_string_length(rest)?)?);
            continue;
        }
        if !byte.is_ascii_whitespace() {
            out.push(byte);
        }
        rest = &rest[1..];
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(notation: Notation, text: &str) -> String {
        let mut out = Vec::new();
        notation.write_json(&text.into(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_document_loses_only_the_spaces_outside_its_strings() {
        let document = r#" { "a \" b" : [ 1.50, "c\\" ], "é f": null } "#;
        assert_eq!(json(Notation::JsonText, document), r#"{"a \" b":[1.50,"c\\"],"é f":null}"#);
        assert_eq!(json(Notation::JsonText, "{ a"), r#""{ a""#);
    }

    #[test]
    fn an_array_becomes_a_list() {
        let array = r#"{a, "b, \"c\"}", NULL, "NULL", "", "é\\", d\,e}"#;
        assert_eq!(json(Notation::TextArray, array), r#"["a","b, \"c\"}",null,"NULL","","é\\","d,e"]"#);
        assert_eq!(json(Notation::TextArray, r#"{"a}"#), r#""{\"a}""#);
    }
}
