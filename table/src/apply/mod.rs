//! Applies records to a table. For each window, a strategy reads the rows that have the window's keys, decides in Rust
//! what each record does, and makes a few set-based writes. The result is that of applying the records one at a time.

mod collation;
mod key_change;
mod keyed;
mod scd;

use arrow_array::ArrayRef;
use pipeline_api::{Batch, Result};
use pipeline_data::{Column, Converted, Fault};

pub use self::{
    collation::{CaseMatches, match_ignoring_case},
    key_change::KeyChanger,
    keyed::hashes::{HASH_COLUMN, HASH_KEY_COLUMN, hash_table_name},
    scd::times::{TIMES_COLUMN, TIMES_KEY_COLUMNS, times_table_name},
};
use self::{keyed::KeyedApplier, scd::DimensionApplier};
use crate::{
    conversion::convert,
    load::{Load, ResolvedTable},
    rows::{RowBatch, Verdict},
    schema::ColumnSchema,
    store::{RowWriter, StoreError},
};

pub struct AppliedWindow {
    pub verdicts: Vec<Verdict>,
    /// The window's distinct keys, as the table spells them.
    pub keys: Batch,
    /// How many records matched a key that the table spells another way.
    pub inexact_matches: u64,
}

/// Applies one part's records under a strategy.
///
/// The connector calls `arrange` for each row batch, and then `apply` for each window of it, in order. If a window
/// fails, the connector undoes its writes, calls `fall_back`, and tries the same window or a smaller one.
pub enum Applier<'a> {
    ByKey(KeyedApplier<'a>),
    Dimension(DimensionApplier<'a>),
}

impl<'a> Applier<'a> {
    /// `is_full_read` says that the part has all the records of a complete read.
    pub fn new(load: &'a Load, resolved: &'a ResolvedTable, is_full_read: bool) -> Self {
        match &resolved.dimension {
            Some(dimension) => {
                Self::Dimension(DimensionApplier::new(load, resolved, dimension, is_full_read))
            }
            None => Self::ByKey(KeyedApplier::new(load, resolved)),
        }
    }

    /// Puts the rows in the order in which they are to be applied. Takes out the records that only the whole row batch
    /// can decide, and returns their verdicts by position.
    pub fn arrange<S: RowWriter>(
        &mut self,
        store: &mut S,
        rows: &mut RowBatch,
    ) -> Result<Vec<(u64, Verdict)>, S::Error> {
        match self {
            Self::ByKey(_) => Ok(Vec::new()),
            Self::Dimension(applier) => applier.arrange(store, rows),
        }
    }

    /// Whether a window can end with the record at this position without parting records that belong together.
    pub fn is_good_end(&self, position: u64) -> bool {
        match self {
            Self::ByKey(_) => true,
            Self::Dimension(applier) => applier.is_good_end(position),
        }
    }

    /// Returns `None` if the window cannot be applied as a whole: two of its keys are equal under the table's
    /// collation, or a write missed a row.
    pub fn apply<S: RowWriter>(
        &mut self,
        store: &mut S,
        window: &RowBatch,
    ) -> Result<Option<AppliedWindow>, S::Error> {
        match self {
            Self::ByKey(applier) => applier.apply(store, window),
            Self::Dimension(applier) => applier.apply(store, window),
        }
    }

    /// Called after a window has failed. Returns true if the applier has changed to a more careful method, so that
    /// the same window is worth another try.
    pub fn fall_back(&mut self, fault: Option<&Fault>) -> bool {
        match self {
            Self::ByKey(applier) => applier.fall_back(fault),
            Self::Dimension(_) => false,
        }
    }
}

/// Values that the load made itself, as a field for their column. A value that the column cannot hold is a refusal.
fn convert_or_refuse<E: StoreError>(values: &ArrayRef, column: &ColumnSchema) -> Result<Column, E> {
    let Converted { values, failures } = convert(values, column);
    match failures.into_iter().next() {
        Some(failure) => Err(E::refusal(failure.fault, Some(column.name.clone()))),
        None => Ok(Column::new(column.name.as_str(), values)),
    }
}
