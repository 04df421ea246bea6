//! Gives a destination the replayed records, and among them the later records that have the same keys, in the order in
//! which they were first read.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{
    Batch, Destination, DestinationProperties, OpenContext, Output, Prepared, Result, Source, Spool, Stage,
    Target,
};

use crate::{
    execute::backlog::Backlog,
    plan::{pipeline::Plan, planned_stage::PlannedStage},
    state::records::reject::source_key,
};

/// A source's place in the order of loading, and a position in it.
pub(super) type Turn = (usize, u64);

/// The order in which files were loaded, by source key.
#[derive(Clone, Default)]
pub(super) struct LoadOrder(pub HashMap<String, usize>);

impl LoadOrder {
    /// A table's present rows come after its error records.
    pub(super) fn rank(&self, source: &Source) -> Option<usize> {
        if source.has_stable_positions() {
            self.0.get(&source_key(source)).copied()
        } else {
            Some(usize::from(!source.is_error_output))
        }
    }
}

#[derive(Default)]
pub(super) struct LaterRecords {
    pub order: LoadOrder,
    /// By destination, in order, and as it would receive them.
    pub batches: HashMap<String, Backlog>,
    pub count: u64,
}

impl LaterRecords {
    pub(super) fn add_to(mut self, plan: Plan) -> Plan {
        let merging = |planned: PlannedStage| match (self.batches.remove(&planned.name), planned.stage) {
            (Some(later), Stage::Destination(inner)) => {
                let merger = Merger { inner, order: self.order.clone(), replayed: Vec::new(), later };
                PlannedStage { stage: Stage::Destination(Box::new(merger)), ..planned }
            }
            (_, stage) => PlannedStage { stage, ..planned },
        };
        Plan { stages: plan.stages.into_iter().map(merging).collect(), ..plan }
    }
}

/// Stands for a destination in a replay, which has one commit. It rejects what the destination rejects, and writes
/// nothing until that commit.
struct Merger {
    inner: Box<dyn Destination>,
    order: LoadOrder,
    replayed: Vec<Batch>,
    later: Backlog,
}

impl Merger {
    /// Writes the batch's rows up to the first one of `other`, and returns the rest.
    fn write_ahead_of(
        &mut self,
        batch: &Batch,
        other: Option<&Batch>,
        spool: &dyn Spool,
    ) -> Result<Option<Batch>> {
        let rank = |batch: &Batch| self.order.rank(&batch.source).unwrap_or(usize::MAX);
        let (own, limit) = (rank(batch), other.map(|other| (rank(other), other.positions()[0])));
        let is_ahead = |row: &usize| limit.is_none_or(|limit| (own, batch.positions()[*row]) <= limit);
        let rows = (0..batch.len()).take_while(is_ahead).count();
        if rows > 0 {
            // The rejects are dropped: those of replayed records have been reported, and the others were when first read.
            let mut output = Output::default();
            self.inner.conform(batch.slice(0, rows)?, &mut output)?;
            output
                .lanes
                .iter()
                .try_for_each(|(_, conformed)| self.inner.write(conformed, spool).map(drop))?;
        }
        (rows < batch.len()).then(|| batch.slice(rows, batch.len() - rows)).transpose()
    }
}

impl Destination for Merger {
    fn properties(&self) -> DestinationProperties {
        self.inner.properties()
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        self.inner.target()
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.inner.open(context)
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        self.replayed.extend((!batch.is_empty()).then(|| batch.clone()));
        self.inner.conform(batch, output)
    }

    fn write(&mut self, _batch: &Batch, _spool: &dyn Spool) -> Result<usize> {
        Ok(0)
    }

    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared> {
        let mut replayed = std::mem::take(&mut self.replayed).into_iter();
        let (mut own, mut later) = (replayed.next(), self.later.pop()?);
        while own.is_some() || later.is_some() {
            if let Some(batch) = own {
                own = self.write_ahead_of(&batch, later.as_ref(), spool)?.or_else(|| replayed.next());
            }
            if let Some(batch) = later {
                later = self
                    .write_ahead_of(&batch, own.as_ref(), spool)?
                    .map_or_else(|| self.later.pop(), |rest| Ok(Some(rest)))?;
            }
        }
        self.inner.prepare(last, spool)
    }
}
