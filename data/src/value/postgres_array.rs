//! Parses the text of a PostgreSQL array, such as `{a,"b c",NULL}`.

use std::borrow::Cow;

use super::{Value, json_string_length};

/// PostgreSQL's limit on the dimensions of an array.
const MAX_DIMENSIONS: usize = 6;

impl<'a> Value<'a> {
    /// Reads a PostgreSQL array as lists of text and nulls. `None` for other text, and for an array that states its
    /// bounds, such as `[0:1]={a,b}`.
    pub fn parse_array(text: &'a str) -> Option<Self> {
        let (list, rest) = read_list(text.trim_ascii_start(), MAX_DIMENSIONS)?;
        rest.trim_ascii().is_empty().then_some(list)
    }
}

/// Returns the list at the start of the text, and the text that follows it. `dimensions` limits the depth of nesting.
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

/// Returns the element at the start of the text, and the text that follows it.
fn read_element(text: &str) -> Option<(Value<'_>, &str)> {
    if text.starts_with('"') {
        // A quoted element ends by the same rule as a JSON string.
        let (quoted, rest) = text.split_at(json_string_length(text.as_bytes())?);
        return Some((unescaped(&quoted[1..quoted.len() - 1]).into(), rest));
    }
    let mut is_escaped = false;
    let end = text.bytes().position(|byte| {
        let is_end = !is_escaped && matches!(byte, b',' | b'}');
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    })?;
    let (element, rest) = text.split_at(end);
    let value = match element.trim_ascii_end() {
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
