//! What the text in a field stands for, where its source says so.
//!
//! JSON and arrays from a database travel as the text that the database printed, which keeps a copy exact and fast.
//! A destination that has such values of its own needs to tell that text from a string that merely looks like it.

use std::borrow::Cow;

use crate::Value;

/// PostgreSQL's limit on the dimensions of an array.
const MOST_DIMENSIONS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notation {
    /// The source doesn't say, as in a CSV file. A JSON column takes such text for a document.
    #[default]
    Unknown,
    /// The values were parsed from JSON, so text is a string, whatever it looks like.
    JsonValue,
    /// Text is a JSON document.
    JsonText,
    /// Text is a PostgreSQL array, such as `{a,"b c"}`. The four differ in what its elements are in JSON.
    TextArray,
    NumberArray,
    BooleanArray,
    JsonArray,
}

impl Notation {
    /// Spooled chunks and the error output store these, so they must not change.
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

    /// The notation of a field that has the values of two.
    pub fn in_common(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown }
    }

    pub fn is_array(self) -> bool {
        matches!(self, Self::TextArray | Self::NumberArray | Self::BooleanArray | Self::JsonArray)
    }

    /// Appends a value of a field in this notation as JSON, on one line. Text that a list or a document would not
    /// stand for exactly, or that a stage has replaced with something else, is written as a string.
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
            // A further dimension would pass for a document that is a list, and a JSON null for a missing element.
            (Value::List(_), Self::JsonArray) if !is_outermost => return None,
            (Value::String(text), Self::JsonArray) if text.trim() == "null" => return None,
            (Value::String(text), Self::JsonArray) => write_document(text, out)?,
            (Value::List(items), _) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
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

/// Copies a document without its spacing, so that every digit and every repeated key stays. `None` if it is not JSON.
fn write_document(text: &str, out: &mut Vec<u8>) -> Option<()> {
    serde_json::from_str::<serde_json::Value>(text).ok()?;
    let (mut is_in_string, mut is_escaped) = (false, false);
    for byte in text.bytes() {
        if is_in_string || !byte.is_ascii_whitespace() {
            out.push(byte);
        }
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    Some(())
}

impl<'a> Value<'a> {
    /// Reads a PostgreSQL array as lists of text and nulls. `None` for other text, and for an array that states its
    /// bounds, such as `[0:1]={a,b}`.
    pub fn parse_array(text: &'a str) -> Option<Self> {
        let (list, rest) = read_list(text.trim_ascii_start(), MOST_DIMENSIONS)?;
        rest.trim_ascii().is_empty().then_some(list)
    }
}

/// The list at the start of the text, and the text that follows it.
fn read_list(text: &str, dimensions: usize) -> Option<(Value<'_>, &str)> {
    let (mut rest, mut items) = (text.strip_prefix('{')?.trim_ascii_start(), Vec::new());
    let inner_dimensions = dimensions.checked_sub(1)?;
    loop {
        if let Some(after) = rest.strip_prefix('}') {
            return Some((Value::List(items), after));
        }
        if !items.is_empty() {
            rest = rest.strip_prefix(',')?.trim_ascii_start();
        }
        let (item, after) =
            if rest.starts_with('{') { read_list(rest, inner_dimensions)? } else { read_element(rest)? };
        items.push(item);
        rest = after.trim_ascii_start();
    }
}

/// The element at the start of the text, and the text that follows it.
fn read_element(text: &str) -> Option<(Value<'_>, &str)> {
    let is_quoted = text.starts_with('"');
    let (body, mut is_escaped) = (&text[usize::from(is_quoted)..], false);
    let end = body.bytes().position(|byte| {
        let is_end = !is_escaped && if is_quoted { byte == b'"' } else { matches!(byte, b',' | b'}') };
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    })?;
    let (element, rest) = (&body[..end], &body[end + usize::from(is_quoted)..]);
    let value = match element.trim_ascii_end() {
        _ if is_quoted => unescaped(element).into(),
        "" => return None,
        bare if bare.eq_ignore_ascii_case("null") => Value::Null,
        bare => unescaped(bare).into(),
    };
    Some((value, rest))
}

fn unescaped(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        plain.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    plain.into()
}
