//! What a table did with each record. The stages after a destination can read these as its lanes.

use std::collections::BTreeMap;

use pipeline_data::{Column, FieldPath};
use serde::{Deserialize, Serialize};

use crate::{Batch, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Insert,
    Update,
    Delete,
    Skip,
    Error,
}

impl Action {
    /// In the order of a destination's lanes.
    pub const ALL: [Self; 5] = [Self::Insert, Self::Update, Self::Delete, Self::Skip, Self::Error];

    pub fn name(self) -> &'static str {
        ["insert", "update", "delete", "skip", "error"][self as usize]
    }

    /// The name of the action's figure in the summary. Errors are counted as rejects instead.
    pub fn detail(self) -> &'static str {
        ["inserted", "updated", "deleted", "skipped", "rejected"][self as usize]
    }
}

/// The fields that the records of an action are given: each field's name, and the path that its value comes from.
#[derive(Clone, Debug, Default)]
pub struct Mappings(pub BTreeMap<Action, Vec<(String, FieldPath)>>);

impl Mappings {
    pub fn apply(&self, action: Action, batch: &Batch) -> Result<Batch> {
        let Some(fields) = self.0.get(&action) else { return Ok(batch.clone()) };
        let column =
            |(name, from): &(String, _)| Ok(Column { name: name.as_str().into(), ..batch.field(from)? });
        Ok(batch.with_columns(fields.iter().map(column).collect::<Result<_>>()?))
    }
}

/// Some of a chunk's rows, counted from its start, as half-open ranges.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RowSet(Vec<(u64, u64)>);

impl RowSet {
    /// Rows may come in any order, as long as [`Self::sort`] follows.
    pub fn add(&mut self, row: u64) {
        match self.0.last_mut() {
            Some((_, end)) if *end == row => *end += 1,
            _ => self.0.push((row, row + 1)),
        }
    }

    /// Adds the rows of a later part of the chunk, which begins at `first`.
    pub fn append(&mut self, later: Self, first: u64) {
        self.0.extend(later.0.into_iter().map(|(start, end)| (first + start, first + end)));
    }

    pub fn sort(&mut self) {
        self.0.sort_unstable();
        self.0.dedup_by(|next, last| {
            let joins = next.0 == last.1;
            last.1 = if joins { next.1 } else { last.1 };
            joins
        });
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    /// The set's rows within a batch of `rows` rows that begins at `first`, counted from the batch's start.
    pub fn within(&self, first: u64, rows: usize) -> impl Iterator<Item = usize> {
        let last = first + rows as u64;
        let ranges = self.0[self.0.partition_point(|(_, end)| *end <= first)..].iter();
        (ranges.take_while(move |(start, _)| *start < last))
            .flat_map(move |(start, end)| first.max(*start)..last.min(*end))
            .map(move |row| (row - first) as usize)
    }
}
