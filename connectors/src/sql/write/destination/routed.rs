//! A destination whose `table` depends on the record. It keeps a [`TableDestination`] for each table, and joins their
//! chunks into one at each checkpoint.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_api::{
    Batch, Chunk, Comparison, Destination, DestinationProperties, Difference, OpenContext, Output, Prepared,
    ReplicaStep, Result, RunError, Spool, StageState, StateEntry, Suspects, Target, Verifiable,
};
use pipeline_table::{
    routing::{Manifest, TableRouter},
    schema::TableName,
};
use serde::{Deserialize, Serialize};

use super::{
    table::{TableDestination, is_first_real_run},
    timing::Timing,
};
use crate::sql::core::Purpose;

/// The state entry of one table, whose key is the table's name. It also shows later runs that the table should exist.
#[derive(Serialize, Deserialize)]
struct TableEntry {
    table: TableName,
    /// The order in which its run first met the table.
    place: usize,
    /// The pieces that have been checkpointed for the table, if its records are held back.
    held: Vec<Chunk>,
}

pub(super) struct RoutedDestination {
    /// The destination that each table's is copied from. It takes no records itself.
    prototype: TableDestination,
    router: TableRouter,
    /// Each destination comes with the pieces that it has held back, which its [`TableEntry`] lists.
    tables: IndexMap<TableName, (TableDestination, Vec<Chunk>)>,
    /// The order in which rows have come since the last checkpoint. It is kept only for changes, which may depend on
    /// earlier changes to another table.
    write_order: Vec<(TableName, u64)>,
    /// The tables of the batches that were conformed last, which are written next.
    conformed: VecDeque<TableName>,
    /// The tables that earlier commits have written, until each has been seen to exist still.
    written_before: HashSet<TableName>,
}

impl RoutedDestination {
    pub(super) fn new(prototype: TableDestination, router: TableRouter) -> Self {
        Self {
            prototype,
            router,
            tables: IndexMap::new(),
            write_order: Vec::new(),
            conformed: VecDeque::new(),
            written_before: HashSet::new(),
        }
    }

    fn destination(&mut self, table: &TableName) -> &mut TableDestination {
        if !self.tables.contains_key(table) {
            // The new table may refer to one whose rows are held back, and must then wait too.
            let is_any_held = self.tables.values().any(|(other, _)| matches!(other.timing, Timing::AtEnd(_)));
            let timing = match self.prototype.timing {
                Timing::EachCommit => Timing::EachCommit,
                Timing::AtEndUnlessEmpty(_) if !is_any_held => Timing::AtEndUnlessEmpty(Vec::new()),
                Timing::AtEndUnlessEmpty(_) | Timing::AtEnd(_) => Timing::AtEnd(Vec::new()),
            };
            let fresh = self.prototype.for_table(table.clone(), timing);
            self.tables.insert(table.clone(), (fresh, Vec::new()));
        }
        &mut self.tables[table].0
    }

    fn next_conformed(&mut self) -> Result<TableName> {
        self.conformed.pop_front().ok_or_else(|| RunError::internal("a batch was not conformed"))
    }

    /// Refuses a table that was written before and has been dropped. If it were created again, it would lack the rows
    /// that this run leaves out.
    fn check_not_dropped(&mut self, table: &TableName) -> Result<()> {
        let describe = || {
            self.prototype
                .target
                .lock()
                .connection
                .with(Purpose::Inspect, |database| database.describe_table(table))
        };
        if self.written_before.remove(table) && describe()?.is_none() {
            return Err(RunError::new(format!(
                "the table {table} has been dropped, with rows that were delivered to it"
            ))
            .advise("load everything again with --restart --full"));
        }
        Ok(())
    }
}

impl Destination for RoutedDestination {
    fn properties(&self) -> DestinationProperties {
        self.prototype.properties()
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        self.prototype.target()
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.prototype.open(&OpenContext { state: &StageState::default(), ..*context })?;
        let parse = |entry: &str| serde_json::from_str::<TableEntry>(entry).map_err(RunError::internal);
        let mut entries = context.restored_state().into_values().map(parse).collect::<Result<Vec<_>>>()?;
        if is_first_real_run(context) {
            self.probe()?;
        }
        let this_run: BTreeSet<&String> = context.state.this_run.keys().collect();
        let has_held_pieces =
            entries.iter().any(|entry| !entry.held.is_empty() && this_run.contains(&entry.table.to_string()));
        if has_held_pieces && !self.prototype.timing.holds_back() {
            self.prototype.timing = Timing::AtEnd(Vec::new());
        }
        if !self.prototype.timing.holds_back() {
            self.written_before = entries.into_iter().map(|entry| entry.table).collect();
            return Ok(());
        }
        let earlier = entries.iter().filter(|entry| !this_run.contains(&entry.table.to_string()));
        self.written_before = earlier.map(|entry| entry.table.clone()).collect();
        entries.retain(|entry| this_run.contains(&entry.table.to_string()));
        entries.sort_by_key(|entry| entry.place);
        for TableEntry { table, held, .. } in entries {
            // A table that has an entry but no pieces was found empty, and has been filled commit by commit.
            let timing = if held.is_empty() { Timing::EachCommit } else { Timing::AtEnd(held.clone()) };
            let resumed = self.prototype.for_table(table.clone(), timing);
            self.tables.insert(table, (resumed, held));
        }
        Ok(())
    }

    fn unmet_prerequisites(&mut self) -> Result<Vec<pipeline_api::Prerequisite>> {
        self.prototype.unmet_prerequisites()
    }

    fn probe(&mut self) -> Result<()> {
        self.prototype.check_copy(&|source| self.router.route(source))
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        self.conformed.clear();
        for (table, records) in self.router.split(&batch, output)? {
            self.check_not_dropped(&table)?;
            self.destination(&table).conform(records, output)?;
            self.conformed.push_back(table);
        }
        Ok(())
    }

    fn as_verifiable(&mut self) -> Option<&mut dyn Verifiable> {
        Some(self)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        let table = self.next_conformed()?;
        let step = batch.source.replica_step;
        let has_order = self.prototype.load.strategy.chooser().is_some() || step.is_some();
        // A table that has no key left must still lose its rows before those that it refers to.
        let has_turn = !batch.is_empty() || step == Some(ReplicaStep::Keys);
        if has_order && has_turn && !self.prototype.timing.holds_back() {
            match self.write_order.last_mut().filter(|(last, _)| *last == table) {
                Some((_, rows)) => *rows += batch.len() as u64,
                None => self.write_order.push((table.clone(), batch.len() as u64)),
            }
        }
        self.destination(&table).write(batch, spool)
    }

    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared> {
        let (mut whole, mut chunks, mut idle) = (Prepared::default(), Vec::new(), Vec::new());
        for (place, (table, (destination, held))) in self.tables.iter_mut().enumerate() {
            let Prepared { chunk, state, also_sync } = destination.prepare(last, spool)?;
            for entry in &state {
                held.push(serde_json::from_str(&entry.value).map_err(RunError::internal)?);
            }
            if !state.is_empty() || chunk.as_ref().is_some_and(|chunk| chunk.rows > 0) {
                let entry = TableEntry { table: table.clone(), place, held: held.clone() };
                whole
                    .state
                    .push(StateEntry { key: table.to_string(), value: serde_json::json!(entry).to_string() });
            }
            whole.also_sync.extend(also_sync);
            match chunk {
                Some(chunk) => chunks.push((table.clone(), chunk)),
                None => idle.push(table.clone()),
            }
        }
        Ok(Prepared { chunk: Manifest::join(chunks, &std::mem::take(&mut self.write_order), idle), ..whole })
    }
}

impl Verifiable for RoutedDestination {
    fn suspect(&mut self, suspects: Arc<Suspects>) {
        self.prototype.suspect(suspects);
    }

    fn repair(&mut self) -> Result<u64> {
        self.prototype.repair()
    }

    fn expect(&mut self, records: &Batch, volatile: &[&str]) -> Result<()> {
        let table = self.next_conformed()?;
        self.destination(&table).expect(records, volatile)
    }

    fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>> {
        self.prototype.compare(report)
    }
}
