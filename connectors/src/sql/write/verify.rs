//! For `pipeline verify`: reads each table, and compares it with the rows that it should have.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use pipeline_api::{Batch, Claim, Comparison, Difference, Discrepancy, Keeps, Result, RunError, Suspects};
use pipeline_table::{
    guards::{ExistingTable, Provenance},
    load::{Load, ResolvedTable},
    schema::{TableName, TableSchema},
    store::RowReader,
    verify::{ExpectedRows, RowLog},
};

use super::{ledger::Ledger, statements::Statements};
use crate::sql::{
    connection::LazyConnection,
    core::{Database, ForeignKeys, Purpose, SqlError, SqlResult},
};

/// The expected rows by table, since several destinations may share a table.
#[derive(Default)]
pub(super) struct Expectations {
    tables: IndexMap<String, (Arc<Load>, ExpectedRows)>,
    /// By table, the source and the masks of the expected rows.
    provenances: HashMap<String, Provenance>,
    log: RowLog,
    /// Set in a second comparison.
    pub suspects: Option<Arc<Suspects>>,
}

impl Expectations {
    /// The table, if records have been added for it.
    pub(super) fn table(&self, name: &TableName) -> Option<&TableSchema> {
        Some(self.tables.get(&name.to_string())?.1.table())
    }

    /// `resolved` is `None` if the table doesn't exist.
    pub(super) fn add(
        &mut self,
        connection: &mut LazyConnection,
        load: &Arc<Load>,
        resolved: Option<&ResolvedTable>,
        records: &Batch,
        volatile: &[&str],
    ) -> Result<()> {
        let Some(resolved) = resolved else {
            let error =
                RunError::new(format!("there is no table {}, so every record is missing", load.table));
            return if records.is_empty() { Ok(()) } else { Err(error.advise("run the pipeline first")) };
        };
        let (table, number) = (&resolved.table, self.tables.len());
        let (_, expected) = self.tables.entry(table.name.to_string()).or_insert_with(|| {
            (load.clone(), ExpectedRows::new(number, load, resolved, self.suspects.clone()))
        });
        expected.add(load, resolved, records, volatile, &mut self.log, |rows| {
            connection.with(Purpose::Read, |database| as_stored(database, load, table, rows))
        })
    }

    pub(super) fn note(&mut self, table: &TableName, provenance: &Provenance) {
        self.provenances.entry(table.to_string()).or_default().add(provenance.clone());
    }

    pub(super) fn compare(
        &mut self,
        connection: &mut LazyConnection,
        report: &mut dyn FnMut(Difference<'_>),
    ) -> Result<Vec<Comparison>> {
        let mut log = std::mem::take(&mut self.log);
        self.tables
            .values_mut()
            .try_for_each(|(load, expected)| read_table(connection, load, expected, &mut log))?;
        log.compare(&mut self.tables.values_mut().map(|(_, expected)| expected).collect::<Vec<_>>(), report)
    }

    /// Mends the rows that `compare` has reported, in one transaction, and returns their number.
    pub(super) fn repair(&self, connection: &mut LazyConnection, claim: &Claim) -> Result<u64> {
        let tables: Vec<_> = self.tables.values().filter(|(_, expected)| expected.needs_repair()).collect();
        if tables.is_empty() {
            return Ok(0);
        }
        connection.with(Purpose::Write, |database| {
            for (load, expected) in &tables {
                let incoming = self.provenances.get(&expected.table().name.to_string());
                check_repairable(database, load, expected, &incoming.cloned().unwrap_or_default(), claim)?;
            }
            database.begin()?;
            for (_, expected) in tables.iter().filter(|(load, _)| load.ledger) {
                Ledger::of(&expected.table().name, claim).lock_table(database)?;
            }
            // The tables come parents first, so rows are deleted in the other order.
            let deletes = tables.iter().rev().map(|table| (table, Discrepancy::Extra));
            let writes = tables
                .iter()
                .flat_map(|table| [(table, Discrepancy::Different), (table, Discrepancy::Missing)]);
            let mut mended = 0;
            for ((load, expected), kind) in deletes.chain(writes) {
                if kind == Discrepancy::Extra {
                    check_no_cascade(database, expected, &self.tables)?;
                }
                mended += expected.repair(&mut Statements::of(database, load), kind)?;
            }
            database.commit().map(|()| mended)
        })
    }
}

/// Refuses a table that is no plain replica of this pipeline's source, or that was masked otherwise than `incoming`.
fn check_repairable(
    database: &mut dyn Database,
    load: &Load,
    expected: &ExpectedRows,
    incoming: &Provenance,
    claim: &Claim,
) -> SqlResult<()> {
    let table = &expected.table().name;
    let (entries, provenance) = Ledger::for_load(load, table, claim).read(database)?;
    let keeps_deleted_rows =
        provenance.as_ref().and_then(|it| it.source.as_ref()).is_some_and(|source| source.keeps_deleted_rows);
    let mut writers = entries.iter().filter(|entry| entry.sequence > 0).peekable();
    let is_own = writers.peek().is_some() && writers.all(|entry| entry.pipeline == claim.pipeline);
    let (cause, advice) = if !is_own {
        ("has not been loaded by this pipeline alone", "check that the source and the target are not swapped")
    } else if load.strategy.keeps() != Keeps::Rows || keeps_deleted_rows || !expected.has_key() {
        (
            "has no key, keeps deleted rows, or is not loaded by `changes` or `upsert`",
            "run the pipeline with --restart --full",
        )
    } else {
        let existing =
            ExistingTable { table: expected.table(), entries: &entries, provenance: provenance.as_ref() };
        let lacks_masks =
            provenance.as_ref().is_some_and(Provenance::was_masked) && load.mask_setup.digest().is_empty();
        match existing.judge_masks(database, load, claim, incoming, false) {
            Ok(()) if !lacks_masks => return Ok(()),
            Ok(()) | Err(SqlError::Run(_)) => (
                "was loaded with other masks, or with another key",
                "give the --policy, the --env and the mask key that it was loaded with",
            ),
            Err(other) => return Err(other),
        }
    };
    Err(RunError::new(format!("nothing was repaired, because {table} {cause}")).advise(advice).into())
}

/// Refuses to delete rows of a table that a table outside the comparison refers to, since the delete may cascade.
fn check_no_cascade(
    database: &mut dyn Database,
    expected: &ExpectedRows,
    compared: &IndexMap<String, (Arc<Load>, ExpectedRows)>,
) -> SqlResult<()> {
    let table = &expected.table().name;
    let keys = if expected.has_extra_rows() { ForeignKeys::around(database, [table])?.0 } else { Vec::new() };
    match keys.iter().find(|key| key.parent == *table && !compared.contains_key(&key.child.to_string())) {
        None => Ok(()),
        Some(key) => Err(RunError::new(format!(
            "nothing was repaired, because {} refers to {table}, which has extra rows",
            key.child
        ))
        .advise("delete those rows yourself, and repair again")
        .into()),
    }
}

fn read_table(
    connection: &mut LazyConnection,
    load: &Load,
    expected: &mut ExpectedRows,
    log: &mut RowLog,
) -> Result<()> {
    let table = &expected.table().clone();
    let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let mut added = None;
    connection.with(Purpose::Read, |database| {
        // A second read would count the first one's rows again.
        if added.is_some() {
            return Err(RunError::new(format!("the read of {} broke off", table.name)).into());
        }
        Statements::of(database, load).scan(table, &names, &mut |row| {
            added = Some(added.take().unwrap_or(Ok(())).and_then(|()| expected.add_stored(row, log)));
        })
    })?;
    added.unwrap_or(Ok(()))
}

/// The rows as they would be read back from the table. Only temporary tables are written, and they are rolled back.
fn as_stored(
    database: &mut dyn Database,
    load: &Load,
    table: &TableSchema,
    rows: &Batch,
) -> SqlResult<Batch> {
    loop {
        database.begin()?;
        match Statements::of(database, load).as_stored(table, rows, &[]) {
            Err(SqlError::Restart) => {}
            Err(SqlError::Refused(..)) => return database.roll_back().map(|()| rows.clone()),
            stored => return stored.and_then(|stored| database.roll_back().map(|()| stored)),
        }
    }
}
