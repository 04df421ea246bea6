//! Tells whether a saved position belongs to what is being read.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{cursor::Cursor, projection::Projection};
use crate::sql::core::Address;

/// Digests of all that decides which rows there are, and how they are ordered. States store them, so what goes into them
/// must never change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    /// Made with the database's identity.
    #[serde(rename = "essence")]
    pub resolved: String,
    /// Made with its identity as written, where that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    written: Option<String>,
}

impl Fingerprint {
    pub(super) fn new(address: &dyn Address, projection: &Projection, cursor: Option<&Cursor>) -> Self {
        let columns: Vec<_> = cursor
            .iter()
            .flat_map(|cursor| &cursor.columns)
            .map(|index| &projection.columns[*index].name)
            .collect();
        let values: Vec<_> = projection.parameters.iter().map(|value| value.borrowed().into_text()).collect();
        let digest = |server: String| {
            let is_time = cursor.map(|cursor| cursor.is_time);
            let text = serde_json::json!([server, projection.from, values, columns, is_time]).to_string();
            format!("{:016x}", XxHash3_64::oneshot(text.as_bytes()))
        };
        let resolved = digest(address.identity());
        Self {
            written: Some(digest(address.written_identity())).filter(|written| *written != resolved),
            resolved,
        }
    }

    /// The digest that stays the same when the project's folder moves.
    pub(super) fn portable(&self) -> &str {
        self.written.as_deref().unwrap_or(&self.resolved)
    }

    pub(super) fn matches(&self, other: &Self) -> bool {
        self.resolved == other.resolved || self.portable() == other.portable()
    }
}
