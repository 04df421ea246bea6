//! What is saved of a change log's progress.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use pipeline_api::{Result, RunError};
use serde::{Deserialize, Serialize};

use crate::sql::{core::LogPosition, read::Projection};

/// The origin's state entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CdcState {
    /// The identity of the database whose log the position is in.
    pub server: String,
    #[serde(rename = "place")]
    pub position: LogPosition,
    pub tables: BTreeMap<String, CapturedTable>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CapturedTable {
    /// The offset of the table's snapshot. Changes before it are in the snapshot already.
    pub since: u64,
    /// See [`ChangeLog::tokens`]. It is `None` once the table has left `tables`, so that the target is emptied if the
    /// table comes back.
    pub token: Option<String>,
    /// The columns that were ever sensitive. The log may hold such a column after the table and the setting have lost
    /// it.
    pub sensitive: BTreeSet<String>,
}

impl CdcState {
    pub(super) fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|_| {
            RunError::new("the saved position cannot be read")
                .advise("take a new snapshot with --restart --full")
        })
    }

    /// Forgets the tokens that have changed, and returns the indexes of the tables that need a snapshot.
    pub(super) fn find_stale(&mut self, projections: &[Arc<Projection>], tokens: &[String]) -> Vec<usize> {
        let names: Vec<String> = projections.iter().map(|projection| projection.name()).collect();
        for (name, known) in &mut self.tables {
            let token = names.iter().position(|other| other == name).map(|index| &tokens[index]);
            known.token.take_if(|known| Some(&*known) != token);
        }
        (0..names.len())
            .filter(|index| self.tables.get(&names[*index]).is_none_or(|known| known.token.is_none()))
            .collect()
    }

    /// Records that the stale tables have had a snapshot at the offset `since`, and notes every table's sensitive
    /// columns.
    pub(super) fn record_snapshots(
        &mut self,
        projections: &[Arc<Projection>],
        tokens: &[String],
        since: u64,
    ) {
        for (projection, token) in projections.iter().zip(tokens) {
            let known = self.tables.entry(projection.name()).or_default();
            if known.token.replace(token.clone()).is_none() {
                known.since = since;
            }
            let tagged = projection.fields.iter().filter(|field| field.tag.is_some());
            known.sensitive.extend(tagged.map(|field| field.name.to_string()));
        }
    }
}
