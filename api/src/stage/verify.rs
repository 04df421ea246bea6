//! The capability behind `pipeline verify`.

use std::collections::BTreeSet;

use crate::{Batch, Result};

/// Compares a target with the records that a run would give it. Neither method may change anything outside.
pub trait Verifiable {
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
}

#[derive(Default)]
pub struct Comparison {
    pub table: String,
    pub equal: u64,
    /// By [`Discrepancy`].
    pub unequal: [u64; 3],
    /// The columns that differ from run to run.
    pub left_out: BTreeSet<String>,
}
