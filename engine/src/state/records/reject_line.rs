//! A line of the error output, without its record. [`pipeline_api::Rejection::write_json_line`] writes such lines.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value as Json};

use crate::state::records::reject::RejectCause;

/// A line's `replay`: what the JSON of the record does not say. An attribute's name has an `@` before it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ReplayHints {
    /// How many lines a text took that could not be parsed.
    pub lines: Option<u64>,
    /// The fields that identify the record's row in its table.
    pub key: Vec<String>,
    pub types: HashMap<String, String>,
    pub notations: HashMap<String, String>,
    pub masks: HashMap<String, String>,
    pub sensitive: IndexMap<String, Option<String>>,
    pub attributes: Map<String, Json>,
    pub sparse: bool,
}

pub(crate) struct RejectHeader {
    pub source: String,
    pub position: u64,
    pub cause: RejectCause,
    pub hints: ReplayHints,
    /// The line has the record, with none of its values withheld.
    pub is_whole: bool,
}

impl RejectHeader {
    pub(crate) fn parse(line: &str) -> serde_json::Result<Self> {
        // `serde(flatten)` would buffer the record, which this struct skips.
        #[derive(Deserialize)]
        struct Flat {
            #[serde(alias = "file")]
            source: String,
            #[serde(alias = "line")]
            row: u64,
            stage: String,
            field: Option<String>,
            code: String,
            cause: String,
            #[serde(default)]
            replay: ReplayHints,
            record: Option<IgnoredAny>,
            #[serde(default)]
            withheld: Vec<IgnoredAny>,
        }
        let Flat { source, row, stage, field, code, cause, replay, record, withheld } =
            serde_json::from_str(line)?;
        let is_whole = record.is_some() && withheld.is_empty();
        Ok(Self {
            source,
            position: row,
            cause: RejectCause { stage, field, code, cause },
            hints: replay,
            is_whole,
        })
    }
}
