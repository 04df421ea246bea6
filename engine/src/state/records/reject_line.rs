//! A line of the error output, without its record. [`pipeline_api::Rejection::write_json_line`] writes such lines, and
//! each is given an `id` before it is published.
//!
//! An id has three parts: the run that first rejected the record, a checksum of what a correction must leave alone, and
//! a checksum of the whole line. They stand in the line and not in the state store, which may hold nothing that is
//! derived from one record's sensitive values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value as Json};
use twox_hash::XxHash3_64;

use crate::state::records::reject::RejectCause;

/// A line's `replay`: what the JSON of the record does not say. An attribute's name has an `@` before it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReplayHints {
    /// How many lines a text took that could not be parsed.
    pub lines: Option<u64>,
    /// The fields that identify the record's row in its table.
    pub key: Vec<String>,
    pub types: BTreeMap<String, String>,
    pub notations: BTreeMap<String, String>,
    pub masks: BTreeMap<String, String>,
    pub sensitive: BTreeMap<String, Option<String>>,
    pub attributes: BTreeMap<String, Json>,
    /// By deduplicator, its number of the record.
    pub numbers: BTreeMap<String, u64>,
    pub sparse: bool,
}

#[derive(Clone)]
pub(crate) struct RejectHeader {
    pub source: String,
    pub position: u64,
    pub cause: RejectCause,
    pub hints: ReplayHints,
    /// The fields and attributes that were left out of the line.
    pub withheld: Vec<String>,
    pub has_record: bool,
    pub id: Option<String>,
}

/// How a line differs from the one that was published.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edit {
    None,
    Record,
    /// The edit has touched something that a replay relies on, such as the place, a tag or a masked value.
    Header,
}

fn checksum(text: &str) -> String {
    format!("{:08x}", XxHash3_64::oneshot(text.as_bytes()) as u32)
}

impl RejectHeader {
    pub(crate) fn parse(line: &str) -> serde_json::Result<Self> {
        // `serde(flatten)` would buffer the record, which this struct skips.
        #[derive(Deserialize)]
        struct Flat {
            #[serde(alias = "file")]
            source: String,
            #[serde(alias = "line", alias = "offset")]
            row: u64,
            stage: String,
            field: Option<String>,
            code: String,
            cause: String,
            #[serde(default)]
            replay: ReplayHints,
            record: Option<IgnoredAny>,
            #[serde(default)]
            withheld: Vec<String>,
            id: Option<String>,
        }
        let Flat { source, row, stage, field, code, cause, replay, record, withheld, id } =
            serde_json::from_str(line)?;
        Ok(Self {
            source,
            position: row,
            cause: RejectCause { stage, field, code, cause },
            hints: replay,
            withheld,
            has_record: record.is_some(),
            id,
        })
    }

    /// Whether the line has the record, with none of its values withheld.
    pub(crate) fn is_whole(&self) -> bool {
        self.has_record && self.withheld.is_empty()
    }

    /// See [`super::reject::RejectGroup::run`].
    pub(crate) fn run(&self) -> &str {
        self.id.as_deref().and_then(|id| id.split('-').next()).unwrap_or_default()
    }

    /// Returns `line`, which this header was parsed from, with an id.
    pub(crate) fn identify(&self, line: &str, run: &str) -> String {
        let open = line.strip_suffix('}').unwrap_or(line);
        format!(r#"{open},"id":"{run}-{}-{}"}}"#, self.header_checksum(line, run), checksum(line))
    }

    /// `None` for a line without an id. Spacing is no edit.
    pub(crate) fn edit_of(&self, line: &str) -> Option<Edit> {
        let id = self.id.as_deref()?;
        let [run, header, whole] = id.split('-').collect::<Vec<_>>()[..] else { return Some(Edit::Header) };
        if header != self.header_checksum(line, run) {
            return Some(Edit::Header);
        }
        let as_written = line.strip_suffix(&format!(r#","id":"{id}"}}"#)).map(|open| format!("{open}}}"));
        let respaced = || {
            let mut entries: Map<String, Json> = serde_json::from_str(line).ok()?;
            entries.shift_remove("id");
            Some(Json::Object(entries).to_string())
        };
        let is_intact = |text: Option<String>| text.is_some_and(|text| checksum(&text) == whole);
        Some(if is_intact(as_written) || is_intact(respaced()) { Edit::None } else { Edit::Record })
    }

    /// Published ids must go on matching, so what goes into this never changes.
    fn header_checksum(&self, line: &str, run: &str) -> String {
        let ReplayHints { lines, key, types, notations, masks, sensitive, attributes, numbers, sparse } =
            &self.hints;
        // A value that was typed over a mask would pass for masked, and another key would find another row.
        let fixed: Vec<&String> = masks.keys().chain(key).collect();
        let parsed: Json =
            if fixed.is_empty() { Json::Null } else { serde_json::from_str(line).unwrap_or_default() };
        let fixed: Vec<&Json> = fixed.into_iter().map(|name| &parsed["record"][name]).collect();
        let place = (run, &self.source, self.position, &self.cause, self.has_record, &self.withheld);
        let hints = (lines, key, types, notations, masks, sensitive, attributes, numbers, sparse);
        checksum(&serde_json::to_string(&(place, hints, fixed)).unwrap_or_default())
    }
}
