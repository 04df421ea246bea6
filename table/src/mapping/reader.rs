//! Maps a part's records to row batches, one batch ahead of the writes.

use std::sync::mpsc::sync_channel;

use arrow_array::new_null_array;
use pipeline_api::{Result, RunError, spawn};

use crate::{
    load::{Load, ResolvedTable},
    operation::copy_attributes,
    rows::{Batches, ROW_BATCH_BYTES, RowBatch, Verdict},
};

pub enum Mapped {
    /// The verdicts, by position, of records that are in no row batch.
    Decided(Vec<(u64, Verdict)>),
    Rows(Box<RowBatch>),
}

pub struct RowBatchReader<'a> {
    load: &'a Load,
    resolved: &'a ResolvedTable,
    /// Columns that are written as null, to be filled in once the rows that they refer to exist.
    deferred_columns: &'a [String],
    /// `None` once the last row batch has been made.
    batches: Option<Batches<'a>>,
    max_bytes: usize,
    pieces: Vec<RowBatch>,
    bytes: usize,
}

impl<'a> RowBatchReader<'a> {
    pub fn new(
        load: &'a Load,
        resolved: &'a ResolvedTable,
        deferred_columns: &'a [String],
        batches: Batches<'a>,
        max_bytes: usize,
    ) -> Self {
        Self {
            load,
            resolved,
            deferred_columns,
            batches: Some(batches),
            max_bytes,
            pieces: Vec::new(),
            bytes: 0,
        }
    }

    fn advance(&mut self) -> Result<Option<Mapped>> {
        let Some(batches) = &mut self.batches else { return Ok(None) };
        while self.bytes < self.max_bytes {
            let Some(records) = batches.next() else {
                self.batches = None;
                break;
            };
            // Records are mapped again at delivery, since the table may have been made or altered after they were
            // spooled.
            let records = records?;
            let (mut piece, settled) = self.load.to_row_batch(&records, self.resolved)?;
            if self.resolved.marker.is_some() || self.resolved.dimension.is_some() {
                copy_attributes(&records, &mut piece.inserts)?;
            }
            for column in &mut piece.inserts.columns {
                if self.deferred_columns.iter().any(|name| **name == *column.name) {
                    column.values = new_null_array(column.values.data_type(), column.values.len());
                }
            }
            self.bytes += piece.inserts.byte_size();
            self.pieces.push(piece);
            if !settled.is_empty() {
                return Ok(Some(Mapped::Decided(settled)));
            }
        }
        self.bytes = 0;
        Ok(Some(Mapped::Rows(Box::new(RowBatch::join(std::mem::take(&mut self.pieces))?))))
    }

    /// Passes everything to `write`, in order. If there are several row batches, and memory for two, another thread
    /// makes each while `write` has the one before.
    pub fn for_each<E: From<RunError>>(
        mut self,
        mut write: impl FnMut(Mapped) -> Result<(), E>,
    ) -> Result<(), E> {
        let has_room = 2 * self.max_bytes <= ROW_BATCH_BYTES;
        let first_of_several = loop {
            match self.advance()? {
                None => return Ok(()),
                Some(row_batch @ Mapped::Rows(_)) if has_room && self.batches.is_some() => {
                    break row_batch;
                }
                Some(mapped) => write(mapped)?,
            }
        };
        std::thread::scope(|scope| {
            let (sender, later) = sync_channel(0);
            spawn(scope, "map rows", move || {
                _ = std::iter::from_fn(|| self.advance().transpose())
                    .try_for_each(|mapped| sender.send(mapped));
            })?;
            write(first_of_several)?;
            later.into_iter().try_for_each(|mapped| write(mapped?))
        })
    }
}
