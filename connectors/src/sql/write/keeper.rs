//! A database as the keeper of a pipeline's progress, which it holds in the ledger of each destination's table.

use std::sync::Arc;

use pipeline_api::{
    Contents, KeeperProperties, LatestRecord, Patience, ProgressKeeper, ProgressPlace, ProgressRecord,
    Result, RunError,
};
use pipeline_table::{load::Load, schema::TableName, store::TableProbe};

use super::{ledger::Ledger, target::DatabaseTarget};
use crate::sql::core::{Database, Purpose, SqlResult};

impl DatabaseTarget {
    fn load_of(&self, place: &ProgressPlace) -> Result<Arc<Load>> {
        let found = self.loads.iter().find(|load| load.stage == place.stage);
        found.cloned().ok_or_else(|| RunError::internal("a stage has no load"))
    }

    /// The name that the copies are kept under: the table's, with the clock stopped.
    pub(super) fn progress_table(&self, place: &ProgressPlace) -> Result<TableName> {
        let load = self.load_of(place)?;
        let resting = self.connection.table_at(&place.resting_location).filter(|_| !load.is_routed());
        Ok(TableName {
            table: resting.map_or_else(|| load.table.table.clone(), |name| name.table),
            ..load.table.clone()
        })
    }

    fn with_ledger<T>(
        &mut self,
        place: &ProgressPlace,
        purpose: Purpose,
        work: impl Fn(&Ledger<'_>, &mut dyn Database) -> SqlResult<T>,
    ) -> Result<T> {
        let table = self.progress_table(place)?;
        self.connection.with(purpose, |database| work(&Ledger::of(&table, &self.claim), database))
    }
}

impl ProgressKeeper for DatabaseTarget {
    fn properties(&self, stage: &str) -> Option<KeeperProperties> {
        let load = self.loads.iter().find(|load| load.stage == stage && load.ledger)?;
        Some(KeeperProperties {
            adds_history: load.adds_history(),
            judges_overwrite: true,
            judges_environment: true,
            outlasts_runs: true,
        })
    }

    fn latest(&mut self, place: &ProgressPlace, patience: Patience) -> Result<Vec<LatestRecord>> {
        let table = self.progress_table(place)?;
        let read = |database: &mut dyn Database| Ledger::of(&table, &self.claim).latest_progress(database);
        match patience {
            Patience::OneAttempt => self.connection.once(Purpose::Inspect, read),
            Patience::Retry => self.connection.with(Purpose::Inspect, read),
        }
    }

    fn bodies(&mut self, place: &ProgressPlace, feed: &str, last: u64) -> Result<Vec<String>> {
        self.with_ledger(place, Purpose::Inspect, |ledger, database| {
            ledger.progress_bodies(database, feed, last)
        })
    }

    fn append(&mut self, place: &ProgressPlace, record: &ProgressRecord) -> Result<()> {
        self.with_ledger(place, Purpose::Write, |ledger, database| {
            ledger.create(database)?;
            database.begin()?;
            ledger.append_progress(database, record, 0)?;
            database.commit()
        })
    }

    fn remove(&mut self, place: &ProgressPlace, feed: &str) -> Result<()> {
        self.with_ledger(place, Purpose::Inspect, |ledger, database| ledger.remove_progress(database, feed))
    }

    fn contents(&mut self, place: &ProgressPlace, state_id: &str) -> Result<Contents> {
        let load = self.load_of(place)?;
        let names = self.tables_of(&load)?;
        self.connection.with(Purpose::Inspect, |database| {
            for name in &names {
                let Some(table) = database.describe_table(name)? else { continue };
                let entries = Ledger::of(&table.name, &self.claim).entries(database)?;
                let mut own = entries.iter().filter(|entry| entry.state_id == state_id).peekable();
                let is_replaced = own.peek().is_some()
                    && own.all(|entry| entry.sequence == 0)
                    && entries.iter().any(|entry| entry.sequence > 0);
                if !is_replaced && database.is_filled(&table)? {
                    return Ok(Contents::Present);
                }
            }
            // A routed table may be dropped on purpose, and no record may ever have been meant for the others.
            Ok(if load.is_routed() { Contents::Collected } else { Contents::Lost })
        })
    }
}
