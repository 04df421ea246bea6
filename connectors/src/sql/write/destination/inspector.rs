//! Looks at a table's records as they are spooled. It gathers their [`ChunkSummary`], and stops the run before the
//! checkpoint if the table would refuse them at delivery.

use pipeline_api::{Batch, Result, RunError, Source, digest};
use pipeline_table::{
    guards::{ChunkSummary, ExistingTable, Provenance, Reading, ReplicaSteps, foreign_fields},
    load::{LedgerEntry, Load},
    operation::Operation,
    schema::TableSchema,
    scope::FilesRead,
    store::TableProbe,
};

use crate::sql::{
    core::{Purpose, SqlError},
    write::{guards::CopyOf, ledger::Ledger, target::DatabaseTarget},
};

#[derive(Default)]
pub(super) struct ChunkInspector {
    /// The summary carries over from chunk to chunk. Only its `truncates`, its `files` and its `steps` start afresh.
    summary: ChunkSummary,
    mask_setup: Option<String>,
    /// The table has had a truncate in this run, which may not have been delivered yet.
    has_truncated: bool,
    /// The input has included something other than an empty table.
    has_other_input: bool,
    /// Some records have come from the error output.
    has_replayed: bool,
    /// The file or the table that the last records came from.
    source: Option<String>,
    /// Read once, for the first check.
    table: TableLookup,
}

const STALE_REJECTS: &str = "these rejects were masked under earlier rules; take them off the list with --dismiss, \
    and load their source again";

#[derive(Default)]
enum TableLookup {
    #[default]
    NotAsked,
    NoTable,
    Found(Box<FoundTable>),
}

/// A table, and what the ledger says of it.
struct FoundTable {
    table: TableSchema,
    entries: Vec<LedgerEntry>,
    provenance: Option<Provenance>,
}

/// What is new about a batch, and so must be checked against the table.
pub(super) struct PendingChecks {
    masks: bool,
    /// The fields, if these are the first records of a file or a table.
    fields: Option<Batch>,
}

/// A policy's rules follow foreign keys and names, so a migration can change a column's mask although no setting has
/// changed. The set of the source's sensitive columns is therefore a part of how its records are masked.
fn with_sensitive_columns(setup: &str, source: &Source) -> String {
    let Some(layout) = source.layout.as_ref().filter(|_| !setup.is_empty()) else { return setup.into() };
    let sensitive: Vec<&String> =
        layout.columns.iter().filter(|it| it.is_sensitive).map(|it| &it.name).collect();
    format!("{setup}/{}", &digest(&format!("{sensitive:?}"))[..8])
}

impl ChunkInspector {
    /// Adds the records to the summary, without asking the database. Their operations must have been chosen. Returns
    /// the checks that they call for, if any.
    pub(super) fn observe(
        &mut self,
        load: &Load,
        copy_of: Option<&CopyOf>,
        records: &Batch,
    ) -> Result<Option<PendingChecks>> {
        let setup = self.mask_setup.get_or_insert_with(|| load.mask_setup.digest());
        // Today's settings say nothing of how a replayed record was masked, and its error record may not say either.
        let is_replayed = records.source.is_error_output;
        let setup =
            &if is_replayed { "replayed".into() } else { with_sensitive_columns(setup, &records.source) };
        self.has_replayed |= is_replayed;
        let mut checks = PendingChecks { masks: false, fields: None };
        let is_new_source = self.source.as_ref().is_none_or(|known| *known != records.source.name);
        for action in load.writing_actions() {
            let fields = load.written_fields(action, records, &[])?;
            for field in fields.columns.iter().filter(|field| !is_replayed || field.masking.is_some()) {
                checks.masks |= self.summary.provenance.observe(field, setup);
            }
            checks.fields = checks.fields.or(is_new_source.then_some(fields));
        }
        if is_new_source {
            self.source = Some(records.source.name.clone());
        }
        if let Some(copy) = copy_of
            && let Some(source) = copy.table_of(&records.source, load)?
        {
            let known = self.summary.provenance.source.get_or_insert_with(|| source.clone());
            if known.table != source.table {
                let message =
                    format!("{} and {} would both be copied into {}", known.table, source.table, load.table);
                return Err(RunError::new(message)
                    .advise("put the attribute `schema` in `table`, or take `copy_of` out"));
            }
        }
        let is_empty_table = records.source.has_no_records && !records.source.is_file;
        self.has_other_input |= !is_empty_table;
        self.summary.is_empty_table = !self.has_other_input;
        if load.strategy.takes_any_change() || records.source.is_changes {
            self.summary.truncates |=
                Operation::chosen(records, Operation::Upsert).contains(&Operation::Truncate);
            self.has_truncated |= self.summary.truncates;
        }
        Ok((checks.masks || is_new_source).then_some(checks))
    }

    /// Makes the checks that `observe` asked for. It changes nothing in the database.
    pub(super) fn check(
        &mut self,
        load: &Load,
        copy_of: Option<&CopyOf>,
        target: &mut DatabaseTarget,
        checks: &PendingChecks,
    ) -> Result<()> {
        let DatabaseTarget { connection, claim, .. } = target;
        let incoming = &self.summary.provenance;
        let fields = checks.fields.as_ref().filter(|fields| match load.strategy.loss_limits() {
            Some(limits) => !limits.allow_empty,
            // Other fields that have no column are found when their records are written.
            None => fields.source.has_no_records && fields.source.is_file,
        });
        if fields.is_none() && !checks.masks {
            return Ok(());
        }
        connection.with(Purpose::Inspect, |database| {
            if let TableLookup::NotAsked = self.table {
                self.table = match database.describe_table(&load.table)? {
                    None => TableLookup::NoTable,
                    Some(table) => {
                        let (entries, provenance) =
                            Ledger::for_load(load, &table.name, claim).read(database)?;
                        TableLookup::Found(Box::new(FoundTable { table, entries, provenance }))
                    }
                };
            }
            let found = if let TableLookup::Found(found) = &self.table { Some(&**found) } else { None };
            if let Some(copy) = copy_of {
                copy.check_joins(&load.table, found.and_then(|found| found.provenance.as_ref()), incoming)?;
            }
            let Some(FoundTable { table, entries, provenance }) = found else { return Ok(()) };
            if let Some(error) = fields.and_then(|fields| foreign_fields(fields, table))
                && (!load.strategy.removes_other_rows() || database.is_filled(table)?)
            {
                return Err(error.into());
            }
            let record = provenance.as_ref().and_then(|provenance| provenance.replica.as_ref());
            if let Some((record, fields)) = record.zip(checks.fields.as_ref()) {
                record.check_columns(load, table, fields)?;
            }
            // Only the masks are judged here. The rows' source is checked by `copy_of` and by the delivery, since
            // `verify` may look at a table from any source.
            let empties_table =
                load.strategy.is_replace() || (self.has_truncated && !load.strategy.keeps_deleted_rows());
            let existing = ExistingTable {
                table,
                entries,
                provenance: if load.ledger { provenance.as_ref() } else { None },
            };
            existing.judge_masks(database, load, claim, incoming, empties_table).map_err(
                |error| match error {
                    SqlError::Run(error) if self.has_replayed => error.advise(STALE_REJECTS).into(),
                    other => other,
                },
            )
        })
    }

    /// Where the records so far have come from, and how they were masked.
    pub(super) fn provenance(&self) -> &Provenance {
        &self.summary.provenance
    }

    /// Notes that the table's rows are going to be removed before any more are written.
    pub(super) fn expect_emptying(&mut self) {
        self.has_truncated = true;
    }

    /// The summary, as the note of the chunk that is being checkpointed.
    pub(super) fn note(&mut self, files: FilesRead, reading: Option<Reading>, steps: ReplicaSteps) -> String {
        (self.summary.files, self.summary.reading, self.summary.steps) = (files, reading, steps);
        let note = self.summary.note();
        self.summary.truncates = false;
        note
    }
}
