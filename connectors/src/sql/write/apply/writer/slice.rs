//! The writer's work under a `scope`: it deletes the slice's old rows, and checks the slice once the new ones are there.

use std::collections::BTreeMap;

use pipeline_api::{Action, RunError};
use pipeline_table::guards::{InputTotals, OldRows, SliceInput};

use super::{PartWriter, REPLACED};
use crate::sql::{
    core::{SqlError, SqlResult},
    write::statements::{SlicePiece, Statements, for_each_piece},
};

/// The rows that a slice had before the load.
#[derive(Default)]
pub(super) struct SliceRows {
    /// By file, as [`Statements::count_slice`] gives them.
    deleted: BTreeMap<String, u64>,
    kept: u64,
}

impl PartWriter<'_> {
    /// Deletes the slice's rows if they are to be replaced.
    pub(super) fn clear_slice(
        &mut self,
        sql: &mut Statements<'_>,
        input: SliceInput<'_>,
    ) -> SqlResult<SliceRows> {
        let table = &self.resolved.table;
        let slice = input.scope.resolve(table)?;
        if let Some(column) = slice.file.as_ref().filter(|column| !column.is_required)
            && sql.has_rows_in(table, SlicePiece { slice: &slice, files: &[] })?
        {
            let message = format!(
                "rows of {} have no file in `{}`, so loading their file would double them",
                table.name, column.name
            );
            return Err(RunError::new(message)
                .advise("nothing was written; delete those rows, or fill in their files' names, or any other text if they came from none")
                .into());
        }
        let mut deleted = sql.count_slice(table, &slice, input.files)?;
        let rows: u64 = deleted.values().sum();
        let is_replaced = self.plan.old_rows == OldRows::SliceRemoved;
        deleted.retain(|file, _| is_replaced && (slice.file.is_none() || input.has_whole(file)));
        if deleted.is_empty() {
            return Ok(SliceRows { deleted, kept: rows });
        }
        for_each_piece(&slice, deleted.keys(), |piece| {
            self.plan.scope.check_slice(sql, table, piece)?;
            sql.delete_piece(table, piece).map(drop).map_err(|error| match error {
                SqlError::Refused(fault, _) => RunError::new(format!(
                    "the rows in the `scope` of {} cannot be deleted: {fault}",
                    table.name
                ))
                .advise("delete the rows that refer to them")
                .into(),
                other => other,
            })
        })?;
        let replaced = deleted.values().sum();
        self.outcome.note(REPLACED, replaced);
        Ok(SliceRows { deleted, kept: rows - replaced })
    }

    /// Refuses new rows that the database doesn't count as in the slice, and a loss beyond the limits.
    pub(super) fn check_slice(
        &self,
        sql: &mut Statements<'_>,
        input: SliceInput<'_>,
        totals: InputTotals,
    ) -> SqlResult<()> {
        let (table, SliceRows { deleted, kept }) = (&self.resolved.table, &self.slice_rows);
        let after = sql.count_slice(table, &input.scope.resolve(table)?, input.files)?;
        let inserted = self.outcome.details.get(Action::Insert.detail()).copied().unwrap_or(0);
        let outside = (kept + inserted).saturating_sub(after.values().sum());
        if outside > 0 {
            let message = format!(
                "{outside} new rows of {} would lie outside the `scope`, where no run replaces them",
                table.name
            );
            return Err(RunError::new(message)
                .advise("nothing was written; a trigger changes them, or the database compares the scope's columns in a way of its own")
                .into());
        }
        Ok(input.check_loss(&self.load.strategy, &table.name, totals, [deleted, &after])?)
    }
}
