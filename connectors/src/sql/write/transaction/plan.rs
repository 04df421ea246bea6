//! What one delivery writes: the parts of its chunks, and the order of their rows.

use std::sync::Arc;

use pipeline_api::{Chunk, PendingChunk, Result, RunError};
use pipeline_table::{guards::ChunkSummary, load::Load, routing::Manifest, schema::TableName};

use crate::sql::{connection::LazyConnection, core::SqlError};

/// One table's part of a destination's chunk.
pub(super) struct TablePart<'a> {
    pub load: Arc<Load>,
    pub chunk: Chunk,
    pub summary: ChunkSummary,
    /// The chunk that this is a part of.
    pub pending: PendingChunk<'a>,
    /// The row of that chunk at which this part begins.
    pub first_row: u64,
}

/// A delivery's parts. Each item of `write_order` is the index of a part, and how many of its rows come next.
#[derive(Default)]
pub(crate) struct DeliveryPlan<'a> {
    pub(super) parts: Vec<TablePart<'a>>,
    pub(super) write_order: Vec<(usize, u64)>,
    /// The tables on the connection that the run loads, whether or not this delivery has rows for them.
    pub(crate) loaded: Vec<TableName>,
}

impl<'a> DeliveryPlan<'a> {
    /// `loads` are those of all the destinations on the connection.
    pub(crate) fn new(loads: &[Arc<Load>]) -> Self {
        let named = loads.iter().filter(|load| !load.is_routed());
        Self { loaded: named.map(|load| load.table.clone()).collect(), ..Self::default() }
    }

    /// Adds the parts of one destination's chunk.
    pub(crate) fn add(
        &mut self,
        load: &Arc<Load>,
        pending: PendingChunk<'a>,
        connection: &LazyConnection,
    ) -> Result<()> {
        let (first_part, mut first_row) = (self.parts.len(), 0);
        let (parts, write_order) = match Manifest::of(pending.chunk)? {
            Some(manifest) => {
                let parts = manifest.split(pending.chunk).map(|(table, chunk)| {
                    (Arc::new(load.for_table(table.clone(), connection.location_of(&table))), chunk)
                });
                let parts = parts.collect();
                self.loaded.extend(manifest.idle);
                (parts, manifest.write_order)
            }
            None if load.is_routed() => {
                let error = RunError::new(
                    "an interrupted run has records waiting for one table, and `table` now names many",
                );
                return Err(error.advise("undo the change, or give that run up with --restart"));
            }
            None => (vec![(load.clone(), pending.chunk.clone())], vec![(0, pending.chunk.rows)]),
        };
        for (load, chunk) in parts {
            let summary = ChunkSummary::of(&chunk)?;
            self.loaded.push(load.table.clone());
            first_row +=
                self.parts.push_mut(TablePart { load, chunk, summary, pending, first_row }).chunk.rows;
        }
        self.write_order.extend(write_order.into_iter().map(|(part, rows)| (first_part + part, rows)));
        Ok(())
    }
}

/// For `map_err`: names the load's stage in an error of our own.
pub(crate) fn in_stage(load: &Load) -> impl Fn(SqlError) -> SqlError {
    |error| match error {
        SqlError::Run(error) => error.in_stage(&load.stage).into(),
        other => other,
    }
}
