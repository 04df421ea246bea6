//! Keeps the order of records that share a position, as those on one line of JSON or those made from one record do.
//!
//! A batch with such ties gets a *rank*: a hidden attribute that numbers its rows. Where branches meet, two records
//! that tie are ordered by the newest rank that both have. A batch without ties gets none, and costs one scan.

use std::{
    cmp::Ordering,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arrow_array::{Array, Int64Array, cast::AsArray};
use pipeline_data::Column;

use super::Batch;

/// How the name of a rank starts. No pipeline can name an attribute with a NUL in it.
const RANK: &str = "\0rank ";

/// Compares the rows of one batch by position, and then by rank.
pub(super) struct RowOrder<'a> {
    positions: &'a [u64],
    /// The newest first.
    ranks: Vec<&'a Int64Array>,
}

impl<'a> RowOrder<'a> {
    pub fn of(batch: &'a Batch) -> Self {
        let ranks = batch.attributes.iter().rev().filter(|column| column.name.starts_with(RANK));
        Self {
            positions: &batch.positions,
            ranks: ranks.filter_map(|column| column.values.as_primitive_opt()).collect(),
        }
    }

    pub fn has_ranks(&self) -> bool {
        !self.ranks.is_empty()
    }

    /// This is no total order, since two rows need not have a rank in common. It cannot be given to a sort.
    pub fn compare(&self, one: usize, other: usize) -> Ordering {
        self.positions[one].cmp(&self.positions[other]).then_with(|| {
            let shared = self.ranks.iter().find(|rank| rank.is_valid(one) && rank.is_valid(other));
            shared.map_or(Ordering::Equal, |rank| rank.value(one).cmp(&rank.value(other)))
        })
    }
}

impl Batch {
    /// Adds a new rank if a merge could not otherwise put the rows back in this order.
    /// The engine calls this before a batch is divided between lanes or readers.
    pub fn ranked(mut self) -> Self {
        static RANKS_MADE: AtomicU64 = AtomicU64::new(0);
        if self.positions.is_sorted_by(|one, next| one < next) {
            return self;
        }
        let order = RowOrder::of(&self);
        if (1..self.len()).any(|row| order.compare(row - 1, row).is_ge()) {
            // Each rank has a name of its own, since only the numbers of one batch can be compared.
            let name = format!("{RANK}{}", RANKS_MADE.fetch_add(1, Relaxed));
            let numbers = Int64Array::from_iter_values(0..self.len() as i64);
            self.attributes.push(Column::new(name, Arc::new(numbers)));
        }
        self
    }

    /// Removes the ranks, for a destination or a blocking operator, which takes records in the order in which they come.
    pub fn unranked(mut self) -> Self {
        self.attributes.retain(|column| !column.name.starts_with(RANK));
        self
    }
}
