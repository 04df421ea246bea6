//! What is saved of a change log's progress.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use pipeline_api::{Result, RunError, StateEntry};
use serde::{Deserialize, Serialize};

use crate::sql::{
    core::LogPosition,
    read::{DROPPED, Hold, KeyRange, Shape},
};

/// The keys of the origin's two state entries. The shapes are large and seldom change, so they have their own.
pub(super) const LOG_KEY: &str = "log";
const SHAPES_KEY: &str = "shapes";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CdcState {
    /// The identity of the database whose log the position is in.
    pub server: String,
    #[serde(rename = "place")]
    pub position: LogPosition,
    /// The tables whose snapshots have ever begun.
    pub tables: BTreeMap<String, CapturedTable>,
    /// The tables that are selected, and wait for their first snapshot.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub holds: BTreeMap<String, Hold>,
    /// A digest of the pipeline's masks when the first snapshot was taken.
    #[serde(default)]
    pub masks: Option<String>,
    /// The moment, in milliseconds since 1970, up to which every table that is not held has all its changes.
    #[serde(default)]
    pub complete_until: i64,
    /// Each table as it was when its last snapshot began.
    #[serde(skip)]
    pub shapes: Arc<BTreeMap<String, Shape>>,
}

/// What a table needs for its changes to be enough again. Each need includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Need {
    /// Its keys are to be compared, since rows may have been deleted.
    Keys,
    /// Its rows are to be read again, since their values may have changed.
    Values,
    /// Both: anything may have happened to it.
    Rows,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CapturedTable {
    /// See [`ChangeLog::tokens`]. It is `None` while the table's changes are not being read, so that it gets a new
    /// snapshot if it comes back.
    pub token: Option<String>,
    /// The columns that were ever sensitive. The log may hold such a column after the table and the setting have lost
    /// it.
    pub sensitive: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub need: Option<Need>,
    /// What is left to read of an unfinished snapshot. The rows that have been read get their changes meanwhile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<KeyRange>,
    /// That snapshot has given way to the other tables' changes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_given_way: bool,
    /// How many of its changes after the position have been passed on, which are the start of a huge transaction.
    #[serde(skip_serializing_if = "is_zero")]
    pub changes_ahead: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_dropped: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl CapturedTable {
    /// Returns whether the need is greater than the one that the table had.
    pub(super) fn require(&mut self, need: Need) -> bool {
        if need > Need::Keys {
            self.unread.clear();
        }
        let is_greater = Some(need) > self.need;
        // Deletes that were missed before a migration are still to be found.
        let is_both = self.need.is_some_and(|own| own != need && own.min(need) == Need::Keys);
        self.need = if is_both { Some(Need::Rows) } else { self.need.max(Some(need)) };
        is_greater
    }

    pub(super) fn is_complete(&self) -> bool {
        self.token.is_some() && self.need.is_none() && self.unread.is_empty()
    }
}

fn damaged<E>(_: E) -> RunError {
    RunError::new("the saved position cannot be read").advise("take a new snapshot with --restart --full")
}

impl CdcState {
    /// Without the shapes.
    pub(super) fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(damaged)
    }

    /// `entry` gives the value of a state entry by its key.
    pub(super) fn restore<'a>(entry: impl Fn(&str) -> Option<&'a str>) -> Result<Option<Self>> {
        let Some(text) = entry(LOG_KEY) else { return Ok(None) };
        let shapes = entry(SHAPES_KEY).map(serde_json::from_str).transpose().map_err(damaged)?;
        Ok(Some(Self { shapes: shapes.unwrap_or_default(), ..Self::parse(text)? }))
    }

    /// The entries to save. `saved_shapes` are those of the last checkpoint.
    pub(super) fn entries(&self, saved_shapes: &mut Arc<BTreeMap<String, Shape>>) -> Vec<StateEntry> {
        let mut entries =
            vec![StateEntry { key: LOG_KEY.into(), value: serde_json::json!(self).to_string() }];
        if !Arc::ptr_eq(&std::mem::replace(saved_shapes, self.shapes.clone()), &self.shapes) {
            entries.push(StateEntry {
                key: SHAPES_KEY.into(),
                value: serde_json::json!(self.shapes).to_string(),
            });
        }
        entries
    }

    pub(super) fn set_shape(&mut self, table: &str, shape: &Shape) {
        if self.shapes.get(table) != Some(shape) {
            Arc::make_mut(&mut self.shapes).insert(table.into(), shape.clone());
        }
    }

    /// Whether the table needs no snapshot, and has none under way.
    pub(super) fn is_complete(&self, table: &str) -> bool {
        self.tables.get(table).is_some_and(CapturedTable::is_complete)
    }

    /// The position, and then a line for each table.
    pub(super) fn describe(&self) -> String {
        let captured = self.tables.iter().filter_map(|(name, table)| {
            let state = match table {
                _ if table.is_dropped => DROPPED,
                CapturedTable { token: None, .. } => return None,
                _ if !table.unread.is_empty() => "in the middle of a snapshot",
                CapturedTable { need: Some(Need::Keys), .. } => "waiting for its keys to be compared",
                CapturedTable { need: Some(_), .. } => "waiting for a new snapshot",
                _ => "following the log",
            };
            Some((name, state.to_owned()))
        });
        let waiting = self.waiting.iter().map(|name| (name, "waiting for a snapshot".to_owned()));
        let held = self.holds.iter().map(|(name, hold)| (name, format!("held: {}", hold.cause)));
        let states: BTreeMap<&String, String> = captured.chain(waiting).chain(held).collect();
        let lines: String = states.iter().map(|(name, state)| format!("\n{name}: {state}")).collect();
        format!("{}: {}{lines}", self.server, self.position.label)
    }
}
