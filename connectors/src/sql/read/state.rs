//! What is saved of one table's progress.
//!
//! A *scan* reads every row at or above the floor that the last scan left. It saves the hashes of the rows that are at
//! or above its own, higher, floor. The next scan reads those rows again, and emits only the ones whose hashes are
//! new.

use std::collections::{BTreeMap, HashMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use pipeline_api::{Result, RunError, Split, StateEntry};
use pipeline_data::Value;
use serde::{Deserialize, Serialize};

use super::{
    cursor_value::CursorValue, fingerprint::Fingerprint, replica::ReplicaState, row_hash::HashRecipe,
};

/// The state entry of one table, whose key is the table's name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TableState {
    #[serde(flatten)]
    pub fingerprint: Fingerprint,
    /// The watermark that the last finished scan left.
    #[serde(rename = "window")]
    pub watermark: Watermark,
    /// Set while a scan is unfinished.
    #[serde(rename = "pass")]
    pub progress: Option<ScanProgress>,
    #[serde(default, skip_serializing_if = "ReplicaState::is_empty")]
    pub replica: ReplicaState,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Watermark {
    /// No row can appear below this value any more.
    pub position: Option<CursorValue>,
    /// The position less the overlap, where the next scan begins.
    pub floor: Option<CursorValue>,
    /// A later position, and the ids of the transactions that must end before it holds.
    pub awaited: Option<(CursorValue, Vec<String>)>,
    /// Row hashes are kept in two sets of state entries, which scans use in turn. This says which set is in use.
    pub is_second: bool,
    /// How many state entries that set has.
    pub parts: usize,
    /// How the hashes were made. Without one they are those of whole rows, with the columns that the table had then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<HashRecipe>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ScanProgress {
    /// The watermark that the scan will leave.
    #[serde(rename = "window")]
    pub watermark: Watermark,
    /// The columns that order the scan.
    pub key: Vec<String>,
    /// What is left to read of each range. A finished range is `None`.
    pub ranges: Vec<Option<KeyRange>>,
    pub rows: u64,
}

impl ScanProgress {
    pub(super) fn is_finished(&self) -> bool {
        self.ranges.iter().all(Option::is_none)
    }
}

/// The keys above `after`, up to and including `until`. Either bound may give only the key's first columns.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::sql) struct KeyRange {
    pub after: Option<KeyBound>,
    pub until: Option<KeyBound>,
}

/// The values of a key's columns. They are stored in a form that keeps their types.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(in crate::sql) struct KeyBound(pub Vec<Value<'static>>);

impl From<KeyBound> for String {
    fn from(key: KeyBound) -> Self {
        let mut bytes = Vec::new();
        Value::List(key.0).encode(&mut bytes);
        hex::encode(bytes)
    }
}

impl TryFrom<String> for KeyBound {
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

impl TableState {
    pub(super) fn find(entries: &BTreeMap<&str, &str>, table: &str) -> Result<Option<Self>> {
        entries.get(table).map(|text| serde_json::from_str(text).map_err(|_| damaged(table))).transpose()
    }

    /// The table's name, and the state from which a shard starts.
    pub(super) fn of_split(split: &Split) -> Result<(String, Self)> {
        serde_json::from_str(&split.terms).map_err(RunError::internal)
    }

    pub(super) fn to_split(&self, table: &str) -> Split {
        Split { terms: serde_json::json!([table, self]).to_string(), ..Split::default() }
    }

    pub(super) fn to_entry(&self, table: &str) -> StateEntry {
        StateEntry { key: table.into(), value: serde_json::json!(self).to_string() }
    }
}

impl Watermark {
    fn part_key(&self, table: &str, part: usize) -> String {
        format!("{table}\nhashes {} {part}", u8::from(self.is_second))
    }

    /// Reads the saved hashes, each with how many rows had it.
    pub(super) fn hashes(&self, entries: &BTreeMap<&str, &str>, table: &str) -> Result<HashMap<u64, u32>> {
        let mut counts = HashMap::new();
        for part in 0..self.parts {
            let bytes =
                entries.get(&*self.part_key(table, part)).and_then(|text| BASE64_STANDARD.decode(text).ok());
            for hash in bytes.ok_or_else(|| damaged(table))?.as_chunks().0 {
                *counts.entry(u64::from_le_bytes(*hash)).or_default() += 1;
            }
        }
        Ok(counts)
    }

    /// Counts one more state entry of hashes, and returns it. Returns `None` if there are no hashes.
    pub(super) fn add_part(&mut self, table: &str, hashes: &[u64]) -> Option<StateEntry> {
        if hashes.is_empty() {
            return None;
        }
        let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect();
        self.parts += 1;
        Some(StateEntry { key: self.part_key(table, self.parts - 1), value: BASE64_STANDARD.encode(bytes) })
    }

    /// Empty state entries to replace those that hold this watermark's hashes, which frees their space.
    pub(super) fn emptied(&self, table: &str) -> impl Iterator<Item = StateEntry> {
        (0..self.parts).map(move |part| StateEntry { key: self.part_key(table, part), value: String::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_state_keeps_its_field_names() {
        let watermark = r#"{"position":"7","floor":"5","awaited":["9",["a"]],"is_second":true,"parts":1}"#;
        let progress = format!(r#"{{"window":{watermark},"key":["id"],"ranges":[null],"rows":3}}"#);
        let stored = format!(r#"{{"essence":"ab","window":{watermark},"pass":{progress}}}"#);
        let state = TableState::find(&BTreeMap::from([("t", stored.as_str())]), "t").unwrap().unwrap();
        assert_eq!(state.to_entry("t").value, stored);
    }
}
