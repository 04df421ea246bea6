//! What an origin and its destinations agree on to keep tables equal to their source tables.

use serde::{Deserialize, Serialize};

use crate::DestinationProperties;

/// What a destination keeps of the records that it is given. Each kind allows an origin more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keeps {
    /// Every record as it comes, or whatever else cannot be compared with a source table by key.
    Log,
    /// The rows of a source table by key, with their earlier versions or the deleted ones. It needs every change.
    History,
    /// The present rows of a source table by key. A new snapshot makes up for any change that it has missed.
    Rows,
}

/// What a batch is to the table that mirrors its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaStep {
    /// Rows or changes, with the columns that the last snapshot had.
    Rows,
    /// Changes that may have other columns. A snapshot follows.
    Migrating,
    /// Rows of a snapshot, which has every row. The table is to take their layout.
    Snapshot,
    /// An empty batch before a snapshot: the table's rows go, unless another pipeline loads it too.
    Empty,
    /// Like `Empty`, whoever else loads the table.
    TakeOver,
    /// The records are not to be written. Those of one commit have all the source's keys, and the table's other rows
    /// are to be deleted. Such a commit has no other records.
    Keys,
}

/// What the stages after an origin allow it to do for a replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Replicas {
    /// The least that any destination allows.
    pub keeps: Keeps,
    /// Some destination mirrors its source table.
    pub has_mirror: bool,
    /// Every destination makes its own tables.
    pub are_created: bool,
    /// Every destination is a copy of the origin's tables.
    pub are_copies: bool,
    /// Some stage may compute a field, or decide on a record, from other fields, or needs whole rows for another reason.
    pub has_computing_stages: bool,
}

impl Replicas {
    pub(crate) fn of(destinations: &[DestinationProperties]) -> Self {
        let keepers = || destinations.iter().filter(|destination| destination.location.is_some());
        Self {
            keeps: keepers().map(|destination| destination.keeps).min().unwrap_or(Keeps::Log),
            has_mirror: keepers().any(|destination| destination.keeps != Keeps::Log),
            are_created: keepers().all(|destination| destination.creates_tables),
            are_copies: keepers().all(|destination| destination.is_copy),
            has_computing_stages: true,
        }
    }

    /// Whether every destination takes [`ReplicaStep::Keys`], and can be given a row again.
    pub fn are_keyed(self) -> bool {
        self.keeps != Keeps::Log
    }

    /// Whether a record that has only the key's fields reaches every destination, with the key that its row has there.
    pub fn take_bare_keys(self) -> bool {
        self.are_copies && !self.has_computing_stages
    }
}
