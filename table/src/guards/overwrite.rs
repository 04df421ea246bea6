//! Decides whether records may join the rows that a table has, may replace them, or must be refused.

use pipeline_api::{Claim, Result, RunError};

use super::provenance::{Provenance, ProvenanceConflict, SourceTable};
use crate::{
    load::{LedgerEntry, Load},
    schema::{TableSchema, find_column},
    store::TableProbe,
};

/// A table that exists, and what the ledger says of it.
pub struct ExistingTable<'a> {
    pub table: &'a TableSchema,
    /// The ledger's entries, as they were before this delivery.
    pub entries: &'a [LedgerEntry],
    /// `None` if no load has saved a provenance.
    pub provenance: Option<&'a Provenance>,
}

/// What becomes of the rows that a table has.
#[derive(Clone, Copy, PartialEq)]
pub enum OldRows {
    Kept,
    /// The table has no rows, or the strategy or a truncate removes them.
    Removed,
    /// The rows are deleted before the records are written, because of `--overwrite`.
    Overwritten,
    /// The rows in the `scope` are deleted, and the others stay.
    SliceRemoved,
}

impl OldRows {
    pub fn are_all_gone(self) -> bool {
        matches!(self, Self::Removed | Self::Overwritten)
    }
}

/// What is known of the records that are about to be written.
#[derive(Clone, Copy)]
pub struct IncomingRecords<'a> {
    pub provenance: &'a Provenance,
    /// Their own strategy, or a truncate among them, removes the table's old rows.
    pub empties_table: bool,
    /// They are all the records of a complete read.
    pub is_whole: bool,
}

impl ExistingTable<'_> {
    /// Whether the table's rows, if it has any, were copied from this source. For a table that has no provenance yet,
    /// the name of the pipeline that loaded it decides, since `copy` names its pipeline after its source.
    pub fn is_copy_of(&self, source: &SourceTable, claim: &Claim) -> bool {
        match self.provenance {
            Some(own) => {
                own.table_id == self.table.id && own.source.as_ref().is_some_and(|own| own.is_same(source))
            }
            None => self.entries.iter().any(|entry| entry.pipeline == claim.pipeline),
        }
    }

    /// The provenance with its fields named as the table's columns. A field that has no column is left out.
    fn in_own_names(&self, incoming: &Provenance) -> Provenance {
        let masks = incoming.masks.iter().filter_map(|(field, masks)| {
            Some((find_column(&self.table.columns, field)?.name.clone(), masks.clone()))
        });
        Provenance { source: incoming.source.clone(), masks: masks.collect(), ..Provenance::default() }
    }

    /// The provenance that the table has once the records are written.
    pub fn provenance_after(&self, incoming: &Provenance, old_rows: OldRows) -> Provenance {
        let incoming = self.in_own_names(incoming);
        let mut provenance = self.provenance.cloned().unwrap_or_default();
        if old_rows.are_all_gone() {
            // An input with no fields says nothing of masks, so the table keeps the masks that it knows.
            let masks = if incoming.masks.is_empty() { provenance.masks } else { Default::default() };
            provenance = Provenance { masks, ..Provenance::default() };
        }
        if incoming.source.is_some() {
            provenance.table_id.clone_from(&self.table.id);
        }
        provenance.add(incoming);
        provenance
    }

    fn conflict<P: TableProbe + ?Sized>(
        &self,
        probe: &mut P,
        incoming: &Provenance,
        claim: &Claim,
    ) -> Result<Option<ProvenanceConflict>, P::Error> {
        if incoming.source.as_ref().is_some_and(|source| !self.is_copy_of(source, claim))
            && probe.is_filled(self.table)?
        {
            return Ok(Some(ProvenanceConflict::OtherSource));
        }
        let Some(own) = self.provenance else { return Ok(None) };
        let columns = match own.mask_conflict(&self.in_own_names(incoming)) {
            Some(ProvenanceConflict::OtherRules(columns)) => columns,
            other => return Ok(other),
        };
        // A first rule for a column that holds only nulls finds nothing to mask.
        let mut stale = Vec::new();
        for column in columns {
            if !own.masks[&column].was_always_clear() || probe.has_values(self.table, &column)? {
                stale.push(column);
            }
        }
        Ok((!stale.is_empty()).then_some(ProvenanceConflict::OtherRules(stale)))
    }

    /// Like [`Self::judge`], for the records' masks alone, whatever their source.
    pub fn judge_masks<P: TableProbe + ?Sized>(
        &self,
        probe: &mut P,
        load: &Load,
        claim: &Claim,
        incoming: &Provenance,
        empties_table: bool,
    ) -> Result<(), P::Error> {
        let masks = Provenance { masks: incoming.masks.clone(), ..Provenance::default() };
        self.judge(probe, load, claim, IncomingRecords { provenance: &masks, empties_table, is_whole: false })
            .map(drop)
    }

    /// Whether an earlier run with the same progress has loaded the table, so that this run leaves that input out.
    pub fn has_input_left_out(&self, claim: &Claim) -> bool {
        self.entries.iter().any(|entry| entry.is_left_out_by(claim))
    }

    pub fn has_rows_of_this_run(&self, claim: &Claim) -> bool {
        self.entries.iter().any(|entry| entry.is_of_this_run(claim))
    }

    /// Whether another pipeline, or another stage of this one, has loaded the table too.
    fn has_other_writers(&self, load: &Load, claim: &Claim) -> bool {
        self.entries.iter().any(|entry| {
            entry.sequence > 0 && (entry.pipeline != claim.pipeline || entry.stage != load.stage)
        })
    }

    /// Refuses a run that would insert this table's rows twice. Users are told to add `--full --overwrite` when the
    /// masks of some other table have changed, and this table is then read again too.
    fn check_not_doubled<P: TableProbe + ?Sized>(
        &self,
        probe: &mut P,
        load: &Load,
        claim: &Claim,
    ) -> Result<(), P::Error> {
        let is_remedy = claim.overwrite && claim.reads_again && !claim.releases_input && !claim.is_shard();
        let has_earlier_rows =
            self.entries.iter().any(|entry| claim.has_same_state(&entry.state_id) && entry.sequence > 0);
        if is_remedy
            && !load.strategy.is_idempotent()
            && has_earlier_rows
            && !self.has_rows_of_this_run(claim)
            && probe.is_filled(self.table)?
        {
            let message = format!(
                "this run reads all its input again, so it would insert the rows of {} twice",
                self.table.name
            );
            return Err(RunError::new(message)
                .advise("empty that table first, or load it by `upsert`")
                .into());
        }
        Ok(())
    }

    /// Refuses the records if they conflict with the table's provenance, or else says what becomes of the old rows.
    pub fn judge<P: TableProbe + ?Sized>(
        &self,
        probe: &mut P,
        load: &Load,
        claim: &Claim,
        records: IncomingRecords<'_>,
    ) -> Result<OldRows, P::Error> {
        let IncomingRecords { provenance: incoming, empties_table: is_emptied, is_whole } = records;
        let could_reload = load.strategy.adds_rows()
            && load.strategy.scope().is_none_or(|scope| scope.tests.is_empty())
            && !claim.releases_input
            && !claim.is_shard()
            && !self.has_rows_of_this_run(claim)
            && (load.is_copy || !self.has_other_writers(load, claim));
        let may_overwrite = claim.overwrite && could_reload && !self.has_input_left_out(claim);
        let Some(conflict) = self.conflict(probe, incoming, claim)? else {
            self.check_not_doubled(probe, load, claim)?;
            return Ok(if is_emptied {
                OldRows::Removed
            } else if may_overwrite && is_whole && incoming.source.is_some() {
                // A copy's tables may refer to each other, so all of them are overwritten together.
                OldRows::Overwritten
            } else {
                OldRows::Kept
            });
        };
        let is_empty = !probe.is_filled(self.table)?;
        let is_allowed = match conflict {
            ProvenanceConflict::OtherSource => claim.overwrite,
            ProvenanceConflict::Unmasked(_) => claim.overwrite || claim.switch_environment,
            ProvenanceConflict::OtherKey => claim.overwrite || is_empty,
            ProvenanceConflict::OtherRules(_) => true,
        };
        if is_allowed && (is_emptied || is_empty) {
            return Ok(OldRows::Removed);
        } else if may_overwrite {
            return Ok(OldRows::Overwritten);
        }
        let rows = probe.count_rows(self.table)?;
        let flags =
            if self.has_input_left_out(claim) { "--restart --full --overwrite" } else { "--overwrite" };
        let flags = format!("{}{flags}", if claim.switch_environment { "--switch-env " } else { "" });
        let remedy = match (is_empty, is_emptied || could_reload) {
            (true, _) => format!("add {flags}"),
            (false, true) => format!(
                "add {flags}, which deletes the table's {rows} rows and loads only what this run reads"
            ),
            (false, false) => {
                format!(
                    "empty the table yourself and load all its input again, with {flags}: this run could not put its {rows} rows back"
                )
            }
        };
        Err(self.refusal(&conflict, &remedy).into())
    }

    fn refusal(&self, conflict: &ProvenanceConflict, remedy: &str) -> RunError {
        let table = &self.table.name;
        let named = |columns: &[String]| format!("`{}`", columns.join("`, `"));
        let (message, first_choice) = match conflict {
            ProvenanceConflict::OtherSource => (
                format!("the table {table} has rows that were not copied from this source"),
                "check FROM and TO. If they are right",
            ),
            ProvenanceConflict::Unmasked(columns) => (
                format!(
                    "the table {table} was loaded with {} masked, wholly or in part, and this run would write real values there",
                    named(columns)
                ),
                "give the run its policy or its mask rules again. If the table really is to hold real values",
            ),
            ProvenanceConflict::OtherKey => (
                format!(
                    "the table {table} was masked with another key, so its values would no longer match other tables or its own old rows"
                ),
                "set PIPELINE_MASK_KEY or PIPELINE_MASK_KEY_FILE to that key. To change the key",
            ),
            ProvenanceConflict::OtherRules(columns) => (
                format!(
                    "the mask of {} is new or has changed, and the rows that {table} already has were not masked that way",
                    named(columns)
                ),
                "undo the change. Or, to mask them again",
            ),
        };
        RunError::new(message).advise(format!("{first_choice}, {remedy}"))
    }
}
