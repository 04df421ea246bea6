//! A delivery's use of provenance. Before any row changes, each part is checked against what its table remembers.
//! After the rows are written, the table's new provenance is saved in the same transaction.

use pipeline_api::{Claim, ReplicaStep};
use pipeline_table::{
    guards::{ExistingTable, IncomingRecords, OldRows, Provenance, Removal},
    load::{LedgerEntry, Load, ResolvedTable},
    schema::{TableName, TableSchema},
    store::TableProbe,
};

use super::{plan::TablePart, set_up::ReadyPart};
use crate::sql::{
    core::{Database, SqlResult},
    write::{
        guards::emptied,
        ledger::Ledger,
        statements::{SlicePiece, Statements},
    },
};

/// The provenance that each table is to have once the delivery's rows are written.
#[derive(Default)]
pub(super) struct ProvenanceUpdates<'a>(Vec<ProvenanceUpdate<'a>>);

struct ProvenanceUpdate<'a> {
    load: &'a Load,
    table: &'a TableSchema,
    stored: Option<Provenance>,
    provenance: Provenance,
}

impl<'a> ProvenanceUpdates<'a> {
    /// Refuses a part that conflicts with its table's provenance, or else says what becomes of the table's old rows.
    pub(super) fn judge(
        &mut self,
        database: &mut dyn Database,
        ready: &'a ReadyPart<'_>,
        claim: &Claim,
    ) -> SqlResult<OldRows> {
        let TablePart { load, chunk, summary, .. } = ready.part;
        let ResolvedTable { table, entries, dimension, .. } = &ready.resolved;
        let empties_table = (load.strategy.is_replace() && chunk.is_whole)
            || (summary.truncates && !load.strategy.keeps_deleted_rows())
            || ready.removal == Removal::All;
        if !load.ledger {
            return if empties_table {
                Ok(OldRows::Removed)
            } else {
                judge_slice(database, ready, None, true)
            };
        }
        let ledger = Ledger::for_load(load, &table.name, claim);
        let stored = ledger.provenance(database)?;
        // The ledger outlasts a dropped table, and says nothing of a new table with the same name.
        let existing =
            ExistingTable { table, entries, provenance: if ready.is_new { None } else { stored.as_ref() } };
        let records =
            IncomingRecords { provenance: &summary.provenance, empties_table, is_whole: chunk.is_whole };
        // A migration may have made the table again.
        let stored_replica = stored.as_ref().and_then(|stored| stored.replica.as_ref());
        let is_migrated = ready.replica.as_ref().zip(stored_replica).is_some_and(|(now, earlier)| {
            summary.steps.has(ReplicaStep::Snapshot) && now.columns != earlier.columns
        });
        if !(empties_table || is_migrated)
            && relies_on_rows(ready.part, entries, stored.as_ref(), claim)
            && !database.is_filled(table)?
        {
            return Err(emptied(&table.name.to_string()).into());
        }
        let mut old_rows = existing.judge(database, load, claim, records)?;
        if old_rows == OldRows::Kept {
            old_rows = judge_slice(database, ready, existing.provenance, existing.has_input_left_out(claim))?;
        }
        let has_other_progress =
            entries.iter().any(|entry| !claim.has_same_state(&entry.state_id) && entry.sequence > 0);
        if old_rows.are_all_gone() && !claim.is_shard() && has_other_progress {
            ledger.forget_other_progress(database)?;
        }
        // A chunk with no notes says nothing of where its rows came from.
        if !chunk.notes.is_empty() {
            let provenance = existing.provenance_after(&summary.provenance, old_rows);
            let begins_run = !claim.is_shard() && !existing.has_rows_of_this_run(claim);
            let replica = ready.replica.clone().or_else(|| stored.as_ref()?.replica.clone());
            // Two destinations may write one table.
            let saved = match self.0.iter().position(|first| first.table.name == table.name) {
                Some(first) => {
                    self.0[first].provenance.add(provenance);
                    &mut self.0[first].provenance
                }
                None => &mut self.0.push_mut(ProvenanceUpdate { load, table, stored, provenance }).provenance,
            };
            saved.replica = replica;
            if let Some(input) = summary.slice_input(&load.strategy) {
                input.note_in(saved, old_rows != OldRows::Kept);
            }
            if let Some(dimension) = dimension {
                saved.end_step = dimension.saved_end_step(table);
                if begins_run && !summary.files.is_empty() {
                    saved.last_files.clear();
                }
                saved.last_files.extend(summary.files.keys().cloned());
            }
        }
        Ok(old_rows)
    }

    /// Called once all the delivery's rows are written.
    pub(super) fn save(self, database: &mut dyn Database, claim: &Claim) -> SqlResult<()> {
        for ProvenanceUpdate { load, table, stored, mut provenance } in self.0 {
            if tracks_emptiness(load) {
                provenance.is_filled = database.is_filled(table)?;
            }
            if stored.as_ref() != Some(&provenance) {
                Ledger::of(&table.name, claim).save_provenance(database, &provenance)?;
            }
        }
        Ok(())
    }
}

/// Whether a part replaces the rows in its `scope`, if it has one. See [`pipeline_table::guards::SliceInput::replaces`].
fn judge_slice(
    database: &mut dyn Database,
    ready: &ReadyPart<'_>,
    provenance: Option<&Provenance>,
    is_continued: bool,
) -> SqlResult<OldRows> {
    let (TablePart { load, summary, .. }, table) = (ready.part, &ready.resolved.table);
    let Some(input) = summary.slice_input(&load.strategy) else { return Ok(OldRows::Kept) };
    let slice = input.scope.resolve(table)?;
    let has_rows =
        || Statements::of(database, load).has_rows_in(table, SlicePiece { slice: &slice, files: &[] });
    let replaces = input.replaces(&table.name, provenance, is_continued, has_rows)?;
    Ok(if replaces { OldRows::SliceRemoved } else { OldRows::Kept })
}

/// Whether the load keeps [`Provenance::is_filled`] up to date. A copy that brings only what is new must notice if
/// something else empties its table.
pub(super) fn tracks_emptiness(load: &Load) -> bool {
    load.is_copy && !load.strategy.removes_other_rows()
}

/// Whether the part adds to rows that a copy's last commit has left in the table.
pub(super) fn relies_on_rows(
    part: &TablePart<'_>,
    entries: &[LedgerEntry],
    stored: Option<&Provenance>,
    claim: &Claim,
) -> bool {
    let steps = &part.summary.steps;
    // A snapshot needs no row of an earlier run, but its later pieces need those of its earlier ones.
    let is_needed = |entry: &LedgerEntry| {
        entry.is_of_this_run(claim) || (entry.is_left_out_by(claim) && !steps.has(ReplicaStep::Snapshot))
    };
    tracks_emptiness(&part.load)
        && steps.keep_rows()
        && stored.is_some_and(|stored| stored.is_filled)
        && entries.iter().any(is_needed)
}

/// Records that a cascade of this run has emptied a table, so that its next copy doesn't blame something else.
pub(super) fn note_if_emptied(
    database: &mut dyn Database,
    table: &TableName,
    claim: &Claim,
) -> SqlResult<()> {
    if database.has_rows(&database.table_sql(table))? {
        return Ok(());
    }
    let ledger = Ledger::of(table, claim);
    let filled = ledger.read(database)?.1.filter(|provenance| provenance.is_filled);
    filled.map_or(Ok(()), |provenance| {
        ledger.save_provenance(database, &Provenance { is_filled: false, ..provenance })
    })
}
