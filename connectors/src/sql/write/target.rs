//! A database as the recipient of commits. All the destinations on one connection share its transaction.

use std::sync::Arc;

use pipeline_api::{Batch, Claim, Comparison, Delivery, Difference, ErrorKind, Outcome, Result, Target};
use pipeline_platform::crash_point;
use pipeline_table::schema::{TableName, TableSchema};

use super::{
    admit::{Admitted, has_rows},
    create,
    expected::Expectations,
    hashes,
    ledger::Ledger,
    load::Load,
    transaction::{Work, transact},
};
use crate::sql::{
    database::SqlError,
    foreign_key::ForeignKeys,
    link::{Link, Purpose},
};

pub(super) struct DatabaseTarget {
    pub link: Link,
    pub loads: Vec<Arc<Load>>,
    pub claim: Claim,
    has_written: bool,
    expected: Expectations,
}

impl DatabaseTarget {
    pub(super) fn new(link: Link) -> Self {
        Self {
            link,
            loads: Vec::new(),
            claim: Claim::default(),
            has_written: false,
            expected: Expectations::default(),
        }
    }

    /// The table as it is now. If it is yet to be created, checks that `fields` could be its columns.
    pub(super) fn admit(&mut self, load: &Load, fields: Option<&Batch>) -> Result<Option<Admitted>> {
        self.link.with(Purpose::Inspect, |database| {
            let admitted = load.admit(database, &self.claim)?;
            admitted.iter().try_for_each(|admitted| load.check_key_spelling(database, admitted))?;
            if let (None, Some(batch)) = (&admitted, fields) {
                create::check_names(database, &load.table, batch.field_names())?;
            }
            Ok(admitted)
        })
    }

    /// It must be empty. And rows that may refer to later ones need the whole input in one transaction.
    pub(super) fn can_stream_into(&mut self, table: &TableSchema) -> Result<bool> {
        self.link.with(Purpose::Inspect, |database| {
            let keys = ForeignKeys::around(database, [&table.name])?;
            Ok(!keys.is_on_cycle(&table.name) && !has_rows(database, table)?)
        })
    }

    pub(super) fn expect(
        &mut self,
        load: &Arc<Load>,
        admitted: Option<&Admitted>,
        records: &Batch,
        volatile: &[&str],
    ) -> Result<()> {
        self.expected.add(&mut self.link, load, admitted, records, volatile)
    }

    pub(super) fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>> {
        std::mem::take(&mut self.expected).compare(&mut self.link, report)
    }

    /// The tables that a load has written, as far as the ledger knows.
    fn tables_of(&mut self, load: &Load) -> Result<Vec<TableName>> {
        match load.has_many_tables {
            true => self
                .link
                .with(Purpose::Inspect, |database| Ledger::of(&load.table, &self.claim).tables(database)),
            false => Ok(vec![load.table.clone()]),
        }
    }
}

impl Target for DatabaseTarget {
    fn claim(&mut self, claim: &Claim) -> Result<()> {
        self.claim = claim.clone();
        for load in self.loads.iter().filter(|load| load.ledger) {
            // With a date in its path or name, this run's table may not be the one that took the rows.
            if let Some(&(delivered, ref location)) = claim.delivered.get(&load.stage)
                && let Some(table) = self
                    .link
                    .table_at(location)
                    .filter(|_| load.has_many_tables)
                    .or((*location == load.location).then(|| load.table.clone()))
                && (claim.incremental || delivered >= claim.first_sequence)
            {
                let load = load.for_table(table, &self.link);
                self.link.with(Purpose::Inspect, |database| {
                    load.check_nothing_is_lost(database, claim, delivered)
                })?;
            }
        }
        Ok(())
    }

    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        let mut work = Work::new(&self.loads);
        for parcel in &delivery.chunks {
            self.loads
                .iter()
                .filter(|load| load.stage == parcel.chunk.stage)
                .try_for_each(|load| work.add(load, *parcel, &self.link))?;
        }
        let mut in_doubt = false;
        self.has_written = true;
        let delivered = self.link.with(Purpose::Write, |database| {
            let outcomes = transact(database, &work, &self.claim, delivery, &mut in_doubt)?;
            crash_point("written");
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
        self.link.with(Purpose::Inspect, |database| database.dialect().await_durable(database))
    }

    fn forget(&mut self) -> Result<()> {
        for load in self.loads.clone().iter().filter(|load| load.ledger) {
            for name in self.tables_of(load)? {
                self.link.with(Purpose::Inspect, |database| {
                    let Some(table) = database.describe_table(&name)? else { return Ok(()) };
                    hashes::find(database, &table.name)?
                        .iter()
                        .try_for_each(|hashes| hashes::forget(database, hashes))?;
                    Ledger::of(&table.name, &self.claim).forget(database)
                })?;
            }
        }
        Ok(())
    }
}
