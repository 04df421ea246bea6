//! The file or the table that records came from.

use std::{collections::BTreeSet, sync::Arc};

use pipeline_data::{FieldPath, same_name, wildcard_match};
use serde::{Deserialize, Serialize};

use crate::{ReplicaStep, format::WholeFile, schema::SourceLayout};

/// Where a batch's records were read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    /// Changes whenever the same name and position may mean another record, as when a file is rewritten.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The name of the file's slice in a table, which stays when the file is moved or compressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice: Option<String>,
    /// Positions are line numbers in a file, and row numbers in anything else.
    pub is_file: bool,
    /// Positions are the offsets of messages in a partition.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_offsets: bool,
    /// Header attributes that all its records share.
    pub attributes: Vec<(String, String)>,
    /// Its records come from a change log, so a field that one lacks is not null, but unknown.
    pub is_changes: bool,
    /// How the table is declared, if the source is a table.
    #[serde(default, with = "crate::schema::json_string")]
    pub layout: Option<Arc<SourceLayout>>,
    /// Where the origin reads several tables, the columns of them all, as `column` and as `table.column`.
    /// A setting may name one that this table lacks.
    #[serde(skip)]
    pub all_fields: Arc<[String]>,
    /// Patterns of the fields that even a mask may name although these records lack them. Either the origin guards those
    /// names as sensitive, or the records are deletes, which have only their keys.
    #[serde(skip)]
    pub excused_fields: Arc<[String]>,
    /// Where branches have met, the fields of those that gave these records' batch no record. Such a field is absent,
    /// and no mistake. [`Self::ANY_FIELD`] stands for the fields of a branch whose records each have their own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub branch_fields: BTreeSet<String>,
    /// The table or the file was read whole, and gave no record.
    #[serde(skip)]
    pub has_no_records: bool,
    /// Set if the one record stands for the file's bytes.
    #[serde(skip)]
    pub whole_file: Option<Arc<WholeFile>>,
    /// Set if some destination mirrors the table.
    #[serde(skip)]
    pub replica_step: Option<ReplicaStep>,
    /// The columns that a migration has just taken from the table. It is a mistake to name one.
    #[serde(skip)]
    pub lost_fields: Arc<[String]>,
    /// Its records are being replayed from the error output, with the masks that they had when they were rejected.
    #[serde(skip)]
    pub is_error_output: bool,
    /// Where records have been sorted or joined, the sources that [`super::Batch::ORIGIN`] refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Arc<Source>>,
}

impl Source {
    pub const ANY_FIELD: &str = "\0any";

    pub fn file(location: &str) -> Self {
        let filename = location.rsplit('/').next().unwrap_or(location);
        let attributes = vec![("file".into(), location.into()), ("filename".into(), filename.into())];
        Self { name: location.into(), is_file: true, attributes, ..Self::default() }
    }

    /// A source that is not a file, so that its positions are row numbers.
    pub fn rows(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The source of a batch that mixes the records of two sources. It keeps only what is true of both.
    pub fn in_common(self: Arc<Self>, other: &Arc<Self>) -> Arc<Self> {
        if Arc::ptr_eq(&self, other) {
            return self;
        }
        let is_one = self.name == other.name;
        Arc::new(Self {
            name: if is_one { self.name.clone() } else { String::new() },
            slice: self.slice.clone().filter(|_| self.slice == other.slice),
            is_file: is_one && self.is_file,
            has_offsets: is_one && self.has_offsets,
            attributes: self
                .attributes
                .iter()
                .filter(|own| other.attributes.contains(own))
                .cloned()
                .collect(),
            layout: if self.layout == other.layout { self.layout.clone() } else { None },
            // Without its `table`, a `table.column` must be an error, not a rule that matches nothing.
            all_fields: if is_one { self.all_fields.clone() } else { Arc::default() },
            branch_fields: &self.branch_fields | &other.branch_fields,
            ..Self::default()
        })
    }

    /// Whether some table of the origin has this field, so that it is no mistake to name it although this one lacks it.
    pub fn may_lack(&self, path: &FieldPath) -> bool {
        !self.has_lost(path) && self.all_fields.iter().any(|field| wildcard_match(path.name(), field))
    }

    /// See [`Self::excused_fields`].
    pub(crate) fn excuses(&self, path: &FieldPath) -> bool {
        let column = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let is_meant =
            |field: &String| wildcard_match(field, path.name()) || same_name(&column(field), path.name());
        self.excused_fields.iter().any(is_meant)
    }

    /// Whether the records come from a table that has no key.
    pub fn is_keyless(&self) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.key.is_empty())
    }

    pub(crate) fn has_lost(&self, path: &FieldPath) -> bool {
        self.lost_fields.iter().any(|field| same_name(field, path.name()))
    }

    /// Whether a record has the same position each time that the source is read.
    pub fn has_stable_positions(&self) -> bool {
        self.is_file || self.has_offsets
    }

    /// What a position is called.
    pub fn unit(&self) -> &'static str {
        match (self.is_file, self.has_offsets) {
            (true, _) => "line",
            (_, true) => "offset",
            _ => "row",
        }
    }

    /// Says where a record was read, for a message.
    pub fn place(&self, position: u64) -> String {
        format!("{}, {} {position}", self.name, self.unit())
    }
}
