//! What is saved of one table's progress.
//!
//! A *pass* reads every row at or above the last pass's floor. It notes the hashes of those that are at or above its
//! own, higher, floor, so that the next pass can read them again and pass on only what is new.

use std::collections::{BTreeMap, HashMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use pipeline_api::{Result, RunError, StateEntry};
use pipeline_data::Value;
use serde::{Deserialize, Serialize};

use super::point::Point;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// A digest of all that decides which rows there are, and how they are ordered.
    pub essence: String,
    /// As the last finished pass left it.
    pub window: Window,
    pub pass: Option<Pass>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Window {
    /// No row can appear below it any more.
    pub position: Option<Point>,
    /// That, less the overlap.
    pub floor: Option<Point>,
    /// A later position, which holds once these transactions have ended.
    pub awaited: Option<(Point, Vec<String>)>,
    /// Two sets of marks hold the hashes in turn: this one's, and how many of them.
    pub is_second: bool,
    pub parts: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pass {
    /// What it will leave.
    pub window: Window,
    /// The columns that order it.
    pub key: Vec<String>,
    /// Those that are still to be read.
    pub ranges: Vec<Option<Range>>,
    pub rows: u64,
}

/// Keys above `after`, up to and with `until`. Either may give only the key's first columns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Range {
    pub after: Option<Key>,
    pub until: Option<Key>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Key(pub Vec<Value<'static>>);

impl From<Key> for String {
    fn from(key: Key) -> Self {
        let mut bytes = Vec::new();
        Value::List(key.0).encode(&mut bytes);
        hex::encode(bytes)
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match hex::decode(text).ok().and_then(|bytes| Some(Value::decode(&bytes)?.into_owned())) {
            Some(Value::List(values)) => Ok(Self(values)),
            _ => Err("a key is damaged"),
        }
    }
}

fn damaged(table: &str) -> RunError {
    RunError::new(format!("the saved position in {table} cannot be read"))
        .advise("read everything again with --restart --full")
}

impl Bookmark {
    pub(super) fn find(marks: &BTreeMap<&str, &str>, table: &str) -> Result<Option<Self>> {
        marks.get(table).map(|mark| serde_json::from_str(mark).map_err(|_| damaged(table))).transpose()
    }

    pub(super) fn mark(&self, table: &str) -> StateEntry {
        StateEntry { key: table.into(), value: serde_json::json!(self).to_string() }
    }
}

impl Window {
    fn part_key(&self, table: &str, part: usize) -> String {
        format!("{table}\nhashes {} {part}", u8::from(self.is_second))
    }

    /// How many rows have each hash.
    pub(super) fn hashes(&self, marks: &BTreeMap<&str, &str>, table: &str) -> Result<HashMap<u64, u32>> {
        let mut counts = HashMap::new();
        for part in 0..self.parts {
            let bytes =
                marks.get(&*self.part_key(table, part)).and_then(|text| BASE64_STANDARD.decode(text).ok());
            for hash in bytes.ok_or_else(|| damaged(table))?.as_chunks().0 {
                *counts.entry(u64::from_le_bytes(*hash)).or_default() += 1;
            }
        }
        Ok(counts)
    }

    pub(super) fn add_part(&mut self, table: &str, hashes: &[u64]) -> StateEntry {
        let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect();
        self.parts += 1;
        StateEntry { key: self.part_key(table, self.parts - 1), value: BASE64_STANDARD.encode(bytes) }
    }

    /// Marks that give back the room which its hashes took.
    pub(super) fn emptied(&self, table: &str) -> impl Iterator<Item = StateEntry> {
        (0..self.parts).map(move |part| StateEntry { key: self.part_key(table, part), value: String::new() })
    }
}
