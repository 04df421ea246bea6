//! Looks through a copy's target for anything that should stop the copy.

use std::collections::BTreeMap;

use pipeline_api::Claim;
use pipeline_table::{
    guards::{ExistingTable, Provenance, SourceDatabase, SourceTable},
    schema::TableName,
    store::TableProbe,
};

use crate::sql::{
    core::{Database, SqlResult},
    write::ledger::Ledger,
};

/// A masked table in the target that was copied from the same database.
pub(super) struct Neighbour {
    pub table: TableName,
    pub source: TableName,
    pub provenance: Provenance,
}

#[derive(Default)]
pub(super) struct TargetSurvey {
    /// The tables whose rows came from elsewhere, each with its number of rows.
    pub foreign: Vec<String>,
    /// A table with soft deletes or a history, which this copy would not keep.
    pub keeps_deleted_rows: Option<TableName>,
    /// A masked table that this copy would load; or a masked neighbour, if this copy adds a new table.
    pub masked: Option<TableName>,
    /// The tables that this copy leaves out, and that have real rows of the same source.
    pub unmasked: Vec<String>,
    /// The tables that have lost rows which this incremental run will not bring again.
    pub emptied: Vec<String>,
    /// The other replication slots through which the tables were fed, each with the source address that its copy used.
    pub other_slots: BTreeMap<String, String>,
    pub neighbours: Vec<Neighbour>,
}

impl TargetSurvey {
    /// Each pair is a target table and the table of `source` that it is copied from.
    pub(super) fn of(
        database: &mut dyn Database,
        claim: &Claim,
        source: &SourceDatabase,
        pairs: &[(TableName, SourceTable)],
    ) -> SqlResult<Self> {
        let (mut survey, mut has_new_table) = (Self::default(), false);
        for (name, from) in pairs {
            has_new_table |= !survey.add_table(database, claim, name, from)?;
        }
        for (table, provenance) in Ledger::all_provenances(database, claim)? {
            let Some(from) = provenance.source.as_ref().filter(|from| from.database.is_same(source)) else {
                continue;
            };
            let (from, was_masked) = (from.table.clone(), provenance.was_masked());
            if !was_masked && (provenance.masks.is_empty() || pairs.iter().any(|(_, own)| own.table == from))
            {
                continue;
            }
            // The ledger outlasts a table that is dropped.
            let Some(table) = database.describe_table(&table)? else { continue };
            if was_masked {
                survey.neighbours.push(Neighbour { table: table.name, source: from, provenance });
            } else if database.is_filled(&table)? {
                survey.unmasked.push(table.name.to_string());
            }
        }
        if has_new_table && survey.masked.is_none() {
            survey.masked = survey.neighbours.first().map(|neighbour| neighbour.table.clone());
        }
        Ok(survey)
    }

    /// Returns whether any run has loaded the table before.
    fn add_table(
        &mut self,
        database: &mut dyn Database,
        claim: &Claim,
        name: &TableName,
        from: &SourceTable,
    ) -> SqlResult<bool> {
        let Some(table) = database.describe_table(name)? else { return Ok(false) };
        let (entries, provenance) = Ledger::of(&table.name, claim).read(database)?;
        let existing = ExistingTable { table: &table, entries: &entries, provenance: provenance.as_ref() };
        let is_filled = database.is_filled(&table)?;
        if is_filled && !existing.is_copy_of(from, claim) {
            let rows = database.count_rows(&table)?;
            self.foreign.push(format!("{}: {rows} row{}", table.name, if rows == 1 { "" } else { "s" }));
        }
        let Some(provenance) = &provenance else { return Ok(!entries.is_empty()) };
        if provenance.was_masked() {
            self.masked.get_or_insert_with(|| table.name.clone());
        }
        let is_replaced = claim.incremental
            && entries.iter().any(|entry| entry.state_id == claim.state_id && entry.sequence == 0);
        if is_replaced || (provenance.is_filled && !is_filled && existing.has_input_left_out(claim)) {
            self.emptied.push(table.name.to_string());
        }
        if let Some(earlier) = provenance.source.as_ref().filter(|earlier| earlier.is_same(from)) {
            if is_filled && earlier.keeps_deleted_rows && !from.keeps_deleted_rows {
                self.keeps_deleted_rows = Some(table.name.clone());
            }
            if let Some(slot) = &earlier.slot
                && from.slot.is_some()
                && earlier.slot != from.slot
            {
                self.other_slots.insert(slot.clone(), earlier.database.address.clone());
            }
        }
        Ok(true)
    }
}
