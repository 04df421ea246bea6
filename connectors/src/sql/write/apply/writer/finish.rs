//! The end of a part: the loss guards, the deletes of `delete_missing`, and the sequences.

use pipeline_api::{Action, Outcome, RunError};
use pipeline_table::{
    guards::{InputTotals, OldRows, Removal, check_overwriting},
    load::KeyCase,
};

use super::{INEXACT_MATCHES, PartWriter, REPLACED};
use crate::sql::{core::SqlResult, write::statements::Statements};

impl PartWriter<'_> {
    /// Called once all the part's rows are written.
    pub(crate) fn finish(mut self, sql: &mut Statements<'_>) -> SqlResult<Outcome> {
        let (details, name) = (&self.outcome.details, &self.resolved.table.name);
        if details.contains_key(REPLACED)
            && !details.contains_key(Action::Insert.detail())
            && self.has_lost_records()
        {
            return Err(RunError::new(format!(
                "every record was rejected, so {name} has been left as it was"
            ))
            .advise("correct the input; `pipeline validate --connect` shows why its records don't fit")
            .into());
        }
        let input = InputTotals {
            records: self.pending.chunk.rows,
            rejected: self.pending.bad_records_upstream + self.outcome.refused(),
            empty_files: self.pending.empty_files,
            // A copy filters nothing, so its chunk without notes has no other reason to be empty.
            is_empty_table: self.plan.summary.is_empty_table
                || (self.load.is_copy && self.pending.chunk.notes.is_empty()),
        };
        if let Some(&rows) = details.get(REPLACED) {
            let lost = rows.saturating_sub(details.get(Action::Insert.detail()).copied().unwrap_or(0));
            if self.load.strategy.is_replace() {
                self.load.strategy.check_loss(name, input, rows, lost)?;
            } else if self.plan.old_rows == OldRows::Overwritten
                && !self.load.is_copy
                && self.pending.chunk.is_whole
            {
                check_overwriting(name, rows, lost)?;
            }
        }
        if let Some(slice) = self.plan.summary.slice_input(&self.load.strategy) {
            self.check_slice(sql, slice, input)?;
        }
        match self.missing.take() {
            // The row of a record that was rejected would wrongly look absent from the input.
            Some(_) if self.has_lost_records() && self.plan.removal != Removal::Missing => {
                tracing::warn!(
                    "stage `{}`: nothing was deleted from {name}, because records were rejected",
                    self.load.stage
                );
                self.outcome.note("runs with deletes withheld", 1);
            }
            Some(missing) => {
                let to_delete =
                    missing.list(sql, self.load, self.resolved, self.spool, self.pending.chunk.rows)?;
                let compared = self.resolved.compared.as_ref().map_or(name, |other| &other.name);
                self.load.strategy.check_loss(compared, input, missing.live_rows, to_delete.rows)?;
                self.delete_missing(sql, to_delete)?;
            }
            None => {}
        }
        let (stage, table) = (&self.load.stage, &self.resolved.table.name);
        sql.prefer_key_lookups(false)?;
        let has_inserted = self.outcome.details.contains_key(Action::Insert.detail());
        for column in &self.sequences_to_advance {
            if has_inserted && !sql.database.dialect().advance_sequence(sql.database, table, column)? {
                tracing::warn!(
                    "stage `{stage}`: the sequence of `{column}` in {table} could not be advanced, so it may repeat a loaded value"
                );
            }
        }
        if let Some(count) = self.outcome.details.get(INEXACT_MATCHES)
            && self.load.key_case == KeyCase::Column
        {
            tracing::warn!(
                "stage `{stage}`: {count} records matched rows of {table} whose keys differ in case, accents or padding"
            );
        }
        self.outcome.lanes.values_mut().for_each(|rows| rows.sort());
        self.outcome.refusals.iter_mut().for_each(|refusal| refusal.rows.sort());
        Ok(self.outcome)
    }

    fn has_lost_records(&self) -> bool {
        self.pending.bad_records_upstream > 0 || !self.outcome.refusals.is_empty()
    }
}
