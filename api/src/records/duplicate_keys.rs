//! The setting `duplicate_keys`, which every stage that parses JSON has.

use pipeline_data::{Fault, Value, json_string_length};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DuplicateKeys {
    /// The record is a bad record.
    Error,
    /// The last value counts, and the others are dropped.
    Last,
}

impl DuplicateKeys {
    /// `parsed` is what the JSON `text` has been parsed to.
    pub fn check(self, text: &[u8], parsed: &Value<'_>) -> Result<(), Fault> {
        if self == Self::Error && has_lost_keys(text, parsed) {
            let cause =
                "an object has the same key twice; set \"duplicate_keys\": \"last\" to keep the last value";
            return Err(Fault::new("json", cause));
        }
        Ok(())
    }
}

/// The parser keeps one value for each key. Valid JSON has one colon outside its strings for each key that was written.
fn has_lost_keys(text: &[u8], parsed: &Value<'_>) -> bool {
    let keys = count_keys(parsed);
    if memchr::memchr_iter(b':', text).count() == keys {
        return false;
    }
    let (mut at, mut written) = (0, 0);
    while let Some(offset) = memchr::memchr2(b'"', b':', &text[at..]) {
        at += offset;
        if text[at] == b':' {
            written += 1;
            at += 1;
        } else {
            at += json_string_length(&text[at..]).unwrap_or(text.len() - at);
        }
    }
    written > keys
}

fn count_keys(value: &Value<'_>) -> usize {
    match value {
        Value::Map(entries) => entries.iter().map(|(_, value)| 1 + count_keys(value)).sum(),
        Value::List(items) => items.iter().map(count_keys).sum(),
        _ => 0,
    }
}
