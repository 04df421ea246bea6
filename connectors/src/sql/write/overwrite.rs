//! Decides whether records may join the rows that a table has, may replace them, or must be refused.

use pipeline_api::{Claim, RunError};
use pipeline_table::schema::{TableSchema, find_column};

use super::{
    admit::{count_rows, has_rows},
    ledger::Entry,
    load::{Load, Strategy},
    provenance::{Conflict, Provenance, SourceTable},
};
use crate::sql::database::{Database, SqlResult, list};

/// A table that exists, and what the ledger says of it.
pub(super) struct ExistingTable<'a> {
    pub table: &'a TableSchema,
    /// As they were before this delivery.
    pub entries: &'a [Entry],
    /// `None` if no load has left one.
    pub provenance: Option<&'a Provenance>,
}

/// What becomes of the rows that a table has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OldRows {
    Stay,
    /// There are none, or the strategy or a truncate removes them.
    Go,
    /// They are deleted first, because of `--overwrite`.
    AreOverwritten,
}

impl ExistingTable<'_> {
    /// Whether its rows, if it has any, were copied from this source. For a table that has no provenance
    /// yet, the name of the pipeline that loaded it decides, since `copy` names its pipeline after its source.
    pub(super) fn is_copy_of(&self, source: &SourceTable, claim: &Claim) -> bool {
        match self.provenance {
            Some(own) => {
                own.table_id == self.table.id && own.source.as_ref().is_some_and(|own| own.is_same(source))
            }
            None => self.entries.iter().any(|entry| entry.pipeline == claim.pipeline),
        }
    }

    /// The provenance with its fields named as the table's columns. A field that has no column is left out.
    pub(super) fn in_own_names(&self, incoming: &Provenance) -> Provenance {
        let masks = incoming.masks.iter().filter_map(|(field, masks)| {
            Some((find_column(&self.table.columns, field)?.name.clone(), masks.clone()))
        });
        Provenance { source: incoming.source.clone(), masks: masks.collect(), ..Provenance::default() }
    }

    fn conflict(
        &self,
        database: &mut dyn Database,
        incoming: &Provenance,
        claim: &Claim,
    ) -> SqlResult<Option<Conflict>> {
        if incoming.source.as_ref().is_some_and(|source| !self.is_copy_of(source, claim))
            && has_rows(database, self.table)?
        {
            return Ok(Some(Conflict::OtherSource));
        }
        let Some(own) = self.provenance else { return Ok(None) };
        let columns = match own.mask_conflict(&self.in_own_names(incoming)) {
            Some(Conflict::OtherRules(columns)) => columns,
            other => return Ok(other),
        };
        // A first rule for a column that holds only nulls finds nothing to mask.
        let mut stale = Vec::new();
        for column in columns {
            let filled = format!(
                "{} WHERE {} IS NOT NULL",
                database.table_sql(&self.table.name),
                database.quote(&column)
            );
            if !own.masks[&column].was_always_clear() || database.has_rows(&filled)? {
                stale.push(column);
            }
        }
        Ok((!stale.is_empty()).then_some(Conflict::OtherRules(stale)))
    }

    /// Whether an earlier run with the same progress has loaded the table, so that this run leaves that input out.
    pub(super) fn has_input_left_out(&self, claim: &Claim) -> bool {
        claim.incremental
            && self.entries.iter().any(|entry| claim.has_same_state(&entry.state_id) && entry.sequence > 0)
    }

    fn has_rows_of_this_run(&self, claim: &Claim) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.state_id == claim.state_id && entry.sequence >= claim.first_sequence)
    }

    /// Whether another pipeline, or another stage of this one, has loaded the table too.
    fn has_other_writers(&self, load: &Load, claim: &Claim) -> bool {
        self.entries.iter().any(|entry| {
            entry.sequence > 0 && (entry.pipeline != claim.pipeline || entry.stage != load.stage)
        })
    }

    /// `--full --overwrite` is the remedy for another table's masks, and must not double the rows of this one.
    fn check_not_doubled(&self, database: &mut dyn Database, load: &Load, claim: &Claim) -> SqlResult<()> {
        let is_remedy = claim.overwrite && claim.reads_again && !claim.releases_input && !claim.is_shard();
        let has_earlier_rows =
            self.entries.iter().any(|entry| claim.has_same_state(&entry.state_id) && entry.sequence > 0);
        if is_remedy
            && !load.is_idempotent()
            && has_earlier_rows
            && !self.has_rows_of_this_run(claim)
            && has_rows(database, self.table)?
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

    /// Refuses the records, or says what becomes of the old rows. `is_emptied` says that the records' own strategy
    /// removes those, and `is_whole` that the records are all of a complete read.
    pub(super) fn judge(
        &self,
        database: &mut dyn Database,
        load: &Load,
        claim: &Claim,
        incoming: &Provenance,
        [is_emptied, is_whole]: [bool; 2],
    ) -> SqlResult<OldRows> {
        let could_reload = !matches!(load.strategy, Strategy::Update | Strategy::Delete)
            && !claim.releases_input
            && !claim.is_shard()
            && !self.has_rows_of_this_run(claim)
            && (load.copy_of.is_some() || !self.has_other_writers(load, claim));
        let may_overwrite = claim.overwrite && could_reload && !self.has_input_left_out(claim);
        let Some(conflict) = self.conflict(database, incoming, claim)? else {
            self.check_not_doubled(database, load, claim)?;
            return Ok(match is_emptied {
                true => OldRows::Go,
                // A copy's tables may refer to each other, so all of them are overwritten together.
                false if may_overwrite && is_whole && incoming.source.is_some() => OldRows::AreOverwritten,
                false => OldRows::Stay,
            });
        };
        let is_empty = !has_rows(database, self.table)?;
        let is_meant = match conflict {
            Conflict::OtherSource => claim.overwrite,
            Conflict::Unmasked(_) => claim.overwrite || claim.switch_environment,
            Conflict::OtherKey => claim.overwrite || is_empty,
            Conflict::OtherRules(_) => true,
        };
        if is_meant && (is_emptied || is_empty) {
            return Ok(OldRows::Go);
        } else if may_overwrite {
            return Ok(OldRows::AreOverwritten);
        }
        let rows = count_rows(database, self.table)?;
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

    fn refusal(&self, conflict: &Conflict, remedy: &str) -> RunError {
        let (table, named) =
            (&self.table.name, |columns| list(columns, |column: &String| format!("`{column}`")));
        let (message, first_choice) = match conflict {
            Conflict::OtherSource => (
                format!("the table {table} has rows that were not copied from this source"),
                "check FROM and TO. If they are right",
            ),
            Conflict::Unmasked(columns) => (
                format!(
                    "the table {table} was loaded with {} masked, wholly or in part, and this run would write real values there",
                    named(columns)
                ),
                "give the run its policy or its mask rules again. If the table really is to hold real values",
            ),
            Conflict::OtherKey => (
                format!(
                    "the table {table} was masked with another key, so its values would no longer match other tables or its own old rows"
                ),
                "set PIPELINE_MASK_KEY or PIPELINE_MASK_KEY_FILE to that key. To change the key",
            ),
            Conflict::OtherRules(columns) => (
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
