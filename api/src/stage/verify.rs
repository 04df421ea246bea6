//! The capability behind `pipeline verify`.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use crate::{Batch, Result, RunError};

/// What an earlier comparison has found.
#[derive(Default)]
pub struct Suspects {
    /// The [`Difference::ids`] of its differences.
    pub ids: HashSet<u64>,
    /// [`Verifiable::repair`] will be called, so the suspects' rows must be kept.
    pub will_be_repaired: bool,
}

/// Compares a target with the records that a run would give it. Only `repair` may change anything outside.
pub trait Verifiable {
    /// Called first, in a second comparison. A difference then counts only if it is exactly as it was in the first.
    fn suspect(&mut self, _suspects: Arc<Suspects>) {}

    /// Called after `compare`, on the same destination. Mends the rows that it has reported, unless they have changed
    /// since, and returns their number.
    fn repair(&mut self) -> Result<u64> {
        Err(RunError::new("this destination cannot be repaired row by row").advise("run it again"))
    }

    /// Called in the place of [`crate::Destination::write`]. The `volatile` fields differ from run to run.
    fn expect(&mut self, records: &Batch, volatile: &[&str]) -> Result<()>;

    /// Called at the end of the input, on one destination of each target. Compares the target with all that its
    /// destinations were told to expect, and reports each key that differs.
    fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Discrepancy {
    Missing,
    Extra,
    Different,
}

pub struct Difference<'a> {
    pub table: &'a str,
    pub kind: Discrepancy,
    /// As `column=value`, unless it is sensitive.
    pub key: String,
    /// A hash of the table and the key, and one of those with the row as it is and as it should be.
    pub ids: [u64; 2],
}

#[derive(Default)]
pub struct Comparison {
    pub table: String,
    pub equal: u64,
    /// By [`Discrepancy`].
    pub unequal: [u64; 3],
    /// The rows that differed, and changed between two comparisons.
    pub in_flight: u64,
    /// The columns that differ from run to run.
    pub left_out: BTreeSet<String>,
}
