//! A batch of rows for one table, each with its operation.

use pipeline_api::{Batch, Result};
use pipeline_data::resolve;

use crate::operation::Operation;

/// The size of a row batch: large enough for bulk speed, and small enough to bound memory.
pub const ROW_BATCH_BYTES: usize = 8 << 20;

/// Records that have been mapped to a table's columns. Their positions are their row numbers in the part.
#[derive(Clone, Default)]
pub struct RowBatch {
    /// The rows as an insert writes them.
    pub inserts: Batch,
    /// The rows as an update writes them, if `mappings` makes that differ.
    pub updates: Option<Batch>,
    pub operations: Vec<Operation>,
}

impl RowBatch {
    pub fn len(&self) -> usize {
        self.operations.len()
    }

    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// The rows as an update writes them.
    pub fn updates(&self) -> &Batch {
        self.updates.as_ref().unwrap_or(&self.inserts)
    }

    /// The rows in each form that the batch has: for an insert, and for an update.
    pub fn forms_mut(&mut self) -> impl Iterator<Item = &mut Batch> {
        [&mut self.inserts].into_iter().chain(&mut self.updates)
    }

    fn select(&self, pick: impl Fn(&Batch) -> Result<Batch>, operations: Vec<Operation>) -> Result<Self> {
        Ok(Self {
            inserts: pick(&self.inserts)?,
            updates: self.updates.as_ref().map(pick).transpose()?,
            operations,
        })
    }

    pub fn take(&self, rows: &[usize]) -> Result<Self> {
        self.select(|batch| take_rows(batch, rows), rows.iter().map(|row| self.operations[*row]).collect())
    }

    pub fn window(&self, start: usize, length: usize) -> Result<Self> {
        self.select(|batch| batch.slice(start, length), self.operations[start..start + length].to_vec())
    }

    pub fn join(pieces: Vec<Self>) -> Result<Self> {
        let (mut inserts, mut updates, mut operations) = (Vec::new(), Vec::new(), Vec::new());
        for piece in pieces {
            inserts.push(piece.inserts);
            updates.extend(piece.updates);
            operations.extend(piece.operations);
        }
        let updates = (!updates.is_empty()).then(|| Batch::merge(updates)).transpose()?;
        Ok(Self { inserts: Batch::merge(inserts)?, updates, operations })
    }
}

/// These rows of the batch. Nothing is copied if they are all its rows, in order.
pub fn take_rows(batch: &Batch, rows: &[usize]) -> Result<Batch> {
    if rows.iter().copied().eq(0..batch.len()) { Ok(batch.clone()) } else { batch.take(rows.iter().copied()) }
}

/// The batch with only the named columns, in the order of their names here.
pub fn select_columns(batch: &Batch, names: &[String]) -> Batch {
    let found = names.iter().filter_map(|name| resolve(name, batch.field_names()));
    batch.with_columns(found.map(|index| batch.columns[index].clone()).collect())
}

pub fn without_columns(batch: &Batch, names: &[String]) -> Batch {
    let kept = batch.columns.iter().filter(|column| names.iter().all(|name| *name != *column.name));
    batch.with_columns(kept.cloned().collect())
}
