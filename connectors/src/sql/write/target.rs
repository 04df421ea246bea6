//! A database as the recipient of commits. All the destinations on one connection share its transaction.

use std::sync::Arc;

use pipeline_api::{
    Batch, Claim, Comparison, Delivery, Difference, ErrorKind, Outcome, ProgressKeeper, Result, Target,
};
use pipeline_platform::crash_point;
use pipeline_table::{
    load::{Load, ResolvedTable},
    routing::Routing,
    schema::{TableName, TableSchema},
    store::TableProbe,
};

use super::{
    ddl::{check_names, clear_hash_table, find_hash_table},
    guards::{check_key_spelling, check_nothing_is_lost, resolve_table},
    ledger::{Ledger, SchemaRecord},
    transaction::{DeliveryPlan, transact, transact_past_restrictions},
    verify::Expectations,
};
use crate::sql::{
    connection::LazyConnection,
    core::{ForeignKeys, Purpose, SqlError},
};

pub(super) struct DatabaseTarget {
    pub connection: LazyConnection,
    pub loads: Vec<Arc<Load>>,
    pub claim: Claim,
    has_written: bool,
    /// Read by the first delivery of a copy.
    copied_objects: Option<SchemaRecord>,
    pub expected: Expectations,
}

impl DatabaseTarget {
    pub(super) fn new(connection: LazyConnection) -> Self {
        Self {
            connection,
            loads: Vec::new(),
            claim: Claim::default(),
            has_written: false,
            copied_objects: None,
            expected: Expectations::default(),
        }
    }

    /// Resolves the load against its table as that is now. If the table is yet to be created, checks that `fields`
    /// could be its columns.
    pub(super) fn resolve(&mut self, load: &Load, fields: Option<&Batch>) -> Result<Option<ResolvedTable>> {
        self.connection.with(Purpose::Inspect, |database| {
            let resolved = resolve_table(database, load, &self.claim)?;
            match (&resolved, fields) {
                (Some(resolved), _) => check_key_spelling(database, load, resolved)?,
                (None, Some(fields)) => check_names(database, &load.table, fields.field_names())?,
                (None, None) => {}
            }
            Ok(resolved)
        })
    }

    /// Whether `stream_if_empty` may fill the table commit by commit. The table must be empty, and not on a cycle of
    /// foreign keys, since rows that refer to later rows need the whole input in one transaction.
    pub(super) fn can_stream_into(&mut self, table: &TableSchema) -> Result<bool> {
        self.connection.with(Purpose::Inspect, |database| {
            let keys = ForeignKeys::around(database, [&table.name])?;
            Ok(!keys.is_on_cycle(&table.name) && !database.is_filled(table)?)
        })
    }

    pub(super) fn expect(
        &mut self,
        load: &Arc<Load>,
        resolved: Option<&ResolvedTable>,
        records: &Batch,
        volatile: &[&str],
    ) -> Result<()> {
        self.expected.add(&mut self.connection, load, resolved, records, volatile)
    }

    pub(super) fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>> {
        self.expected.compare(&mut self.connection, report)
    }

    /// The tables that a load has written, as far as the ledger knows.
    pub(super) fn tables_of(&mut self, load: &Load) -> Result<Vec<TableName>> {
        match load.routing {
            Routing::ByRecord => self
                .connection
                .with(Purpose::Inspect, |database| Ledger::of(&load.table, &self.claim).tables(database)),
            Routing::Fixed => Ok(vec![load.table.clone()]),
        }
    }
}

impl Target for DatabaseTarget {
    fn claim(&mut self, claim: &Claim) -> Result<()> {
        self.claim = claim.clone();
        for load in self.loads.iter().filter(|load| load.ledger) {
            let Some(&(delivered, ref location)) = claim.delivered.get(&load.stage) else { continue };
            // With a date in its path or name, this run's table may not be the one that took the rows.
            let routed = if load.is_routed() { self.connection.table_at(location) } else { None };
            let table = routed.or_else(|| (*location == load.location).then(|| load.table.clone()));
            if let Some(table) = table
                && (claim.incremental || delivered >= claim.first_sequence)
            {
                let load = load.for_table(table.clone(), self.connection.location_of(&table));
                self.connection.with(Purpose::Inspect, |database| {
                    check_nothing_is_lost(database, &load, claim, delivered)
                })?;
            }
        }
        Ok(())
    }

    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        let mut plan = DeliveryPlan::new(&self.loads);
        for pending in &delivery.chunks {
            self.loads
                .iter()
                .filter(|load| load.stage == pending.chunk.stage)
                .try_for_each(|load| plan.add(load, *pending, &self.connection))?;
        }
        let mut records = Vec::new();
        for (place, record) in delivery.chunks.iter().filter_map(|pending| pending.progress) {
            records.push((&place.stage, self.progress_table(place)?, record));
        }
        let ledgers =
            || records.iter().map(|(stage, table, record)| (stage, Ledger::of(table, &self.claim), record));
        let mut in_doubt = false;
        self.has_written = true;
        let delivered = self.connection.with(Purpose::Write, |database| {
            if self.loads.iter().any(|load| load.is_copy) {
                let record = self.copied_objects.take();
                let mut record =
                    record.map_or_else(|| SchemaRecord::read(database, &self.claim, None), Ok)?;
                record.disarm(database, &self.claim, &plan.loaded)?;
                self.copied_objects = Some(record);
            }
            // Creating a table would commit the transaction there.
            if !database.properties().transactional_ddl {
                ledgers().try_for_each(|(_, ledger, _)| ledger.create(database))?;
            }
            let outcomes = match &mut self.copied_objects {
                Some(copied) => {
                    transact_past_restrictions(database, &plan, &self.claim, delivery, &mut in_doubt, copied)
                }
                None => transact(database, &plan, &self.claim, delivery, &mut in_doubt),
            }?;
            for (stage, ledger, record) in ledgers() {
                let refused =
                    outcomes.iter().filter(|outcome| outcome.stage == **stage).map(Outcome::refused).sum();
                ledger.create(database)?;
                ledger.append_progress(database, record, refused)?;
            }
            crash_point("written");
            // A commit whose answer is lost may have taken effect. One that the database refuses has not.
            let was_in_doubt = std::mem::replace(&mut in_doubt, true);
            database
                .commit()
                .inspect_err(|error| in_doubt = was_in_doubt || matches!(error, SqlError::Transient(_)))?;
            Ok(outcomes)
        });
        delivered.map_err(|error| match error.kind {
            ErrorKind::Permanent if in_doubt => error.in_doubt(),
            _ => error,
        })
    }

    fn await_durable(&mut self) -> Result<()> {
        // A lane that stays empty never reaches its database.
        if !self.has_written && !self.loads.iter().any(|load| self.claim.delivered.contains_key(&load.stage))
        {
            return Ok(());
        }
        self.connection.with(Purpose::Inspect, |database| database.dialect().await_durable(database))
    }

    fn as_progress_keeper(&mut self) -> Option<&mut dyn ProgressKeeper> {
        Some(self)
    }

    fn forget(&mut self) -> Result<()> {
        for load in self.loads.clone().iter().filter(|load| load.ledger) {
            for name in self.tables_of(load)? {
                self.connection.with(Purpose::Inspect, |database| {
                    let Some(table) = database.describe_table(&name)? else { return Ok(()) };
                    if let Some(hashes) = find_hash_table(database, &table.name)? {
                        clear_hash_table(database, &hashes)?;
                    }
                    Ledger::of(&table.name, &self.claim).forget(database)
                })?;
            }
        }
        Ok(())
    }
}
