//! The target's tables as a copy found them, and the checks of what is about to replace their rows.

use std::collections::{HashMap, HashSet};

use pipeline_api::{Batch, Claim, RunError};
use pipeline_data::{Column, same_name};
use pipeline_table::{
    guards::{ExistingTable, IncomingRecords, OldRows, Provenance, SourceTable},
    load::{LedgerEntry, Load},
    schema::{ColumnSchema, TableName, TableSchema},
    store::TableProbe,
};

use super::blueprint::{Blueprint, CopiedTable};
use crate::sql::{
    core::{Database, SqlError, SqlResult},
    write::{guards::CopyOf, ledger::Ledger},
};

/// A table that was in the target when the copy began.
pub(super) struct FoundTable {
    pub table: TableSchema,
    pub is_filled: bool,
    entries: Vec<LedgerEntry>,
    provenance: Option<Provenance>,
}

pub(super) struct TargetTable {
    pub found: Option<FoundTable>,
    /// Where this run's rows come from, and how they are masked.
    incoming: Provenance,
    has_records: bool,
}

/// The tables, in the order of the blueprint's.
pub(super) struct TargetTables {
    pub all: Vec<TargetTable>,
    index_of: HashMap<TableName, usize>,
    mask_setup: String,
}

/// Answers for a table that was empty, whatever this run has put in it since.
struct EmptyTable;

impl TableProbe for EmptyTable {
    type Error = SqlError;

    fn is_filled(&mut self, _table: &TableSchema) -> SqlResult<bool> {
        Ok(false)
    }

    fn count_rows(&mut self, _table: &TableSchema) -> SqlResult<i64> {
        Ok(0)
    }

    fn has_values(&mut self, _table: &TableSchema, _column: &str) -> SqlResult<bool> {
        Ok(false)
    }
}

impl FoundTable {
    fn existing(&self) -> ExistingTable<'_> {
        ExistingTable { table: &self.table, entries: &self.entries, provenance: self.provenance.as_ref() }
    }

    /// Whether the columns are the source's. Types can be compared only where they were not translated.
    pub(super) fn is_like(&self, source: &TableSchema, is_native: bool) -> bool {
        let is_same = |(own, other): (&ColumnSchema, &ColumnSchema)| {
            own.name == other.name
                && (!is_native
                    || (&own.declaration, own.is_required) == (&other.declaration, other.is_required))
        };
        self.table.columns.len() == source.columns.len()
            && self.table.columns.iter().zip(&source.columns).all(is_same)
    }
}

pub(super) fn is_masked(field: &Column) -> bool {
    field.masking.as_ref().is_some_and(|masking| !masking.fingerprints.is_empty())
}

/// Refuses masks under which the target would lose rows, or would work out real values again.
fn check_masks(
    CopiedTable { source, computed, .. }: &CopiedTable,
    records: &Batch,
) -> pipeline_api::Result<()> {
    let field = |name: &String| records.columns.iter().find(|field| same_name(&field.name, name));
    let may_collide = |name: &&String| {
        field(name).and_then(|field| field.masking.as_ref()).is_some_and(|masking| masking.may_collide)
    };
    if let Some(name) = source.primary_key.iter().find(may_collide) {
        return Err(RunError::new(format!("`{name}` is in the key of {}, and its mask can merge two values into one", source.name))
            .advise("use `fpe`, a `hash` of text with its full length or a `fake` that is `unique`, with `except` rather than `when`"));
    }
    let is_unmasked = |(name, inputs): &&(String, Vec<String>)| {
        field(name).is_some_and(is_masked) && !inputs.iter().filter_map(field).any(is_masked)
    };
    match computed.iter().find(is_unmasked) {
        Some((name, inputs)) => Err(RunError::new(format!(
            "`{name}` of {} has a mask, but the target would compute its real values again from `{}`",
            source.name,
            inputs.join("`, `")
        ))
        .advise("mask the columns that it is computed from, or call it safe")),
        None => Ok(()),
    }
}

impl TargetTables {
    /// Refuses a table that another environment has loaded. `sources` has an item for each of the blueprint's tables.
    pub(super) fn survey(
        database: &mut dyn Database,
        blueprint: &Blueprint,
        sources: &[SourceTable],
        load: &Load,
        claim: &Claim,
    ) -> SqlResult<Self> {
        let mut names = HashSet::new();
        if let Some(twin) = blueprint.tables.iter().find(|table| !names.insert(&table.target)) {
            let error = RunError::new(format!("two tables would both be copied into {}", twin.target));
            return Err(error.advise("leave one out with --exclude").into());
        }
        let mut all = Vec::new();
        for (CopiedTable { target, .. }, source) in blueprint.tables.iter().zip(sources) {
            // A table is also found by a name in another letter case, unless that is another copied table's.
            let table = database
                .describe_table(target)?
                .filter(|table| table.name == *target || !names.contains(&table.name));
            let mut found = None;
            if let Some(table) = table {
                let (entries, provenance) = Ledger::of(&table.name, claim).read(database)?;
                load.check_earlier_loads(database, &table, &entries, claim)?;
                found =
                    Some(FoundTable { is_filled: database.is_filled(&table)?, table, entries, provenance });
            }
            let incoming = Provenance { source: Some(source.clone()), ..Provenance::default() };
            all.push(TargetTable { found, incoming, has_records: false });
        }
        let index_of = blueprint.tables.iter().map(|table| table.source.name.clone()).zip(0..).collect();
        Ok(Self { all, index_of, mask_setup: load.mask_setup.digest() })
    }

    pub(super) fn has_rows(&self) -> bool {
        self.all.iter().flat_map(|table| &table.found).any(|found| found.is_filled)
    }

    pub(super) fn index_of(&self, source: &TableName) -> Option<usize> {
        self.index_of.get(source).copied()
    }

    /// Notes how the records are masked. Returns whether that calls for [`Self::judge`].
    pub(super) fn observe(
        &mut self,
        index: usize,
        table: &CopiedTable,
        records: &Batch,
    ) -> pipeline_api::Result<bool> {
        let own = &mut self.all[index];
        let mut is_new = !std::mem::replace(&mut own.has_records, true);
        for field in &records.columns {
            is_new |= own.incoming.observe(field, &self.mask_setup);
        }
        if is_new {
            check_masks(table, records)?;
        }
        Ok(is_new)
    }

    /// Refuses records whose masks conflict with those that the table or its neighbours have had.
    pub(super) fn judge(
        &self,
        database: &mut dyn Database,
        index: usize,
        load: &Load,
        copy_of: &CopyOf,
        claim: &Claim,
    ) -> SqlResult<()> {
        let TargetTable { found, incoming, .. } = &self.all[index];
        copy_of.check_joins(
            &load.table,
            found.as_ref().and_then(|found| found.provenance.as_ref()),
            incoming,
        )?;
        let records = IncomingRecords { provenance: incoming, empties_table: true, is_whole: true };
        match found {
            Some(found) if found.is_filled => {
                found.existing().judge(database, load, claim, records).map(drop)
            }
            Some(found) => found.existing().judge(&mut EmptyTable, load, claim, records).map(drop),
            None => Ok(()),
        }
    }

    pub(super) fn is_masked(&self, index: usize, column: &str) -> bool {
        self.all[index].incoming.is_masked(column)
    }

    /// Writes in the ledger that this run has loaded the table, which is now as `table` describes it.
    pub(super) fn claim(
        &self,
        database: &mut dyn Database,
        index: usize,
        table: &TableSchema,
        (stage, sequence): (&str, u64),
        claim: &Claim,
    ) -> SqlResult<()> {
        let TargetTable { found, incoming, .. } = &self.all[index];
        let provenance = found.as_ref().and_then(|found| found.provenance.as_ref());
        let provenance =
            ExistingTable { table, entries: &[], provenance }.provenance_after(incoming, OldRows::Removed);
        let ledger = Ledger::of(&table.name, claim);
        ledger.save_provenance(database, &provenance)?;
        ledger.advance(database, stage, sequence)?;
        ledger.forget_other_progress(database)
    }
}
