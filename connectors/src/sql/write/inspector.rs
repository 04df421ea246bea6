//! Looks at a table's records as they are spooled. It gathers their [`ChunkSummary`], and stops the run before anything is
//! sealed if the table would refuse them at delivery.

use pipeline_api::{Batch, Result, RunError};
use pipeline_table::schema::TableSchema;

use super::{
    admit::has_rows,
    ledger::{Entry, Ledger},
    load::{Load, Strategy},
    loss::foreign_fields,
    operation::Operation,
    overwrite::ExistingTable,
    provenance::Provenance,
    summary::ChunkSummary,
    target::DatabaseTarget,
};
use crate::sql::{database::SqlError, link::Purpose};

#[derive(Default)]
pub(super) struct Inspector {
    /// The summary carries over from chunk to chunk. Only its `truncates` starts afresh.
    summary: ChunkSummary,
    mask_setup: Option<String>,
    /// The table has had a truncate in this run, which may not have been delivered yet.
    has_truncated: bool,
    /// Some input was not a table without rows.
    has_other_input: bool,
    /// Some records have come from the error output.
    has_replayed: bool,
    /// The file or the table that the last records came from.
    source: Option<String>,
    /// Read with the first records. The inner `None` is a table that doesn't exist.
    found: Option<Option<Found>>,
}

struct Found {
    table: TableSchema,
    entries: Vec<Entry>,
    provenance: Option<Provenance>,
}

/// What is new about a batch, and so must be checked against the table.
pub(super) struct PendingChecks {
    masks: bool,
    /// The fields of the first records of a file or a table.
    fields: Option<Batch>,
}

impl Inspector {
    /// Asks nothing of the target. The records have had their operations chosen.
    pub(super) fn observe(&mut self, load: &Load, records: &Batch) -> Result<Option<PendingChecks>> {
        let setup = self.mask_setup.get_or_insert_with(|| load.mask_setup.digest());
        // Today's settings say nothing of how a replayed record was masked, and its error record may not say either.
        let is_replayed = records.source.is_error_output;
        let setup = if is_replayed { "replayed" } else { setup };
        self.has_replayed |= is_replayed;
        let mut pending = PendingChecks { masks: false, fields: None };
        let is_new_source = self.source.as_ref().is_none_or(|known| *known != records.source.name);
        for action in load.writing_actions() {
            let fields = load.written_fields(action, records, &[])?;
            fields
                .columns
                .iter()
                .filter(|field| !is_replayed || field.masking.is_some())
                .for_each(|field| pending.masks |= self.summary.provenance.observe(field, setup));
            pending.fields = pending.fields.or(is_new_source.then_some(fields));
        }
        if is_new_source {
            self.source = Some(records.source.name.clone());
        }
        if let Some(source) =
            load.copy_of.as_ref().map(|copy| copy.table_of(&records.source, load)).transpose()?.flatten()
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
        if load.takes_any_change || records.source.is_changes {
            self.summary.truncates |=
                Operation::chosen(records, Operation::Upsert).contains(&Operation::Truncate);
            self.has_truncated |= self.summary.truncates;
        }
        Ok((pending.masks || is_new_source).then_some(pending))
    }

    pub(super) fn check(
        &mut self,
        load: &Load,
        target: &mut DatabaseTarget,
        pending: &PendingChecks,
    ) -> Result<()> {
        let DatabaseTarget { link, claim, .. } = target;
        let incoming = &self.summary.provenance;
        let fields = pending.fields.as_ref().filter(|fields| match load.replaces() {
            true => !load.allow_empty,
            // Other fields that have no column are found when their records are written.
            false => fields.source.has_no_records && fields.source.is_file,
        });
        if fields.is_none() && !pending.masks {
            return Ok(());
        }
        link.with(Purpose::Inspect, |database| {
            let found = match &mut self.found {
                Some(found) => found,
                unread => unread.insert(match database.describe_table(&load.table)? {
                    None => None,
                    Some(table) => {
                        let (entries, provenance) = Ledger::of(&table.name, claim).read(database)?;
                        Some(Found { table, entries, provenance })
                    }
                }),
            };
            let own = found.as_ref().and_then(|found| found.provenance.as_ref());
            load.copy_of.iter().try_for_each(|copy| copy.check_joins(&load.table, own, incoming))?;
            let Some(Found { table, entries, provenance }) = found else { return Ok(()) };
            if let Some(error) = fields.and_then(|fields| foreign_fields(fields, table))
                && (!load.replaces() || has_rows(database, table)?)
            {
                return Err(error.into());
            }
            // Whose rows they are is for `copy_of` and the delivery to say; `verify` may look at anyone's.
            let masks = Provenance { masks: incoming.masks.clone(), ..Provenance::default() };
            let is_emptied =
                load.strategy == Strategy::Replace || (self.has_truncated && !load.keeps_deleted_rows());
            let existing =
                ExistingTable { table, entries, provenance: provenance.as_ref().filter(|_| load.ledger) };
            existing.judge(database, load, claim, &masks, [is_emptied, false]).map(drop).map_err(|error| match error {
                SqlError::Run(error) if self.has_replayed => error
                    .advise("these rejects were masked under earlier rules; take them off the list with --dismiss, and load their source again")
                    .into(),
                other => other,
            })
        })
    }

    /// The note for the chunk that is being sealed.
    pub(super) fn note(&mut self) -> String {
        let note = self.summary.note();
        self.summary.truncates = false;
        note
    }
}
