//! Turns records into rows, and sets aside the records that need no write or cannot be written.

use pipeline_api::{Action, Batch, Rejects, Result};
use pipeline_data::{Column, repeat};

use super::columns::map_to_columns;
use crate::{
    load::{Load, NewFields, ResolvedTable},
    operation::Operation,
    rows::{RowBatch, Verdict},
    schema::{Filling, find_column},
};

impl Load {
    /// What the action writes for each record, in the table's names and types, and the records that the table cannot
    /// hold.
    pub fn to_rows(
        &self,
        action: Action,
        records: &Batch,
        resolved: &ResolvedTable,
    ) -> Result<(Batch, Rejects)> {
        let mut fields = self.written_fields(action, records, &resolved.key)?;
        fields.attributes.retain(Batch::goes_with_rejects);
        fields.columns.retain(|column| {
            let needs_no_column = self.new_fields == NewFields::Ignore
                || self.strategy.is_control_field(&column.name)
                || self.strategy.chooses_by(&column.name);
            // With routed tables, the user cannot be asked to drop each column that some table computes itself.
            find_column(&resolved.table.columns, &column.name)
                .map_or(!needs_no_column, |found| !(self.is_routed() && found.filling == Filling::Generated))
        });
        if action != Action::Delete
            && let Some(marker) = &resolved.marker
        {
            fields.set(Column::new(marker.column.as_str(), repeat(&marker.live, fields.len())));
        }
        if let Some(dimension) = &resolved.dimension {
            dimension.check_fields(&fields)?;
        }
        map_to_columns(&fields, resolved, self.strategy.scope())
    }

    /// Returns the rows to apply, and the verdicts of the records that are skipped or refused, by position.
    pub fn to_row_batch(
        &self,
        records: &Batch,
        resolved: &ResolvedTable,
    ) -> Result<(RowBatch, Vec<(u64, Verdict)>)> {
        let mut operations = match self.strategy.chooser() {
            Some(_) => Operation::chosen(records, self.strategy.default_operation()),
            None => vec![self.strategy.default_operation(); records.len()],
        };
        let (mut rows, mut rejects) = (Vec::new(), Rejects::default());
        let has_deletes =
            operations.iter().any(|operation| matches!(operation, Operation::Delete | Operation::Rekey));
        for action in self.writing_actions().chain(has_deletes.then_some(Action::Delete)) {
            let (row, failures) = self.to_rows(action, records, resolved)?;
            let matters = |operation| match operation {
                Operation::Skip | Operation::Error | Operation::Truncate => false,
                Operation::Delete | Operation::Rekey => action == Action::Delete,
                Operation::Insert | Operation::InsertMissing => action == Action::Insert,
                Operation::Update => Some(action) == self.writing_actions().last(),
                Operation::Upsert | Operation::Change | Operation::WholeChange => true,
            };
            let relevant = failures.into_reasons().filter(|(row, _)| matters(operations[*row]));
            relevant.for_each(|(row, reason)| rejects.add(row, reason));
            if action != Action::Delete {
                rows.push(row);
            }
        }
        if operations.contains(&Operation::Change) {
            let is_complete = completeness(&rows[0], resolved);
            let changes =
                operations.iter_mut().enumerate().filter(|(_, operation)| **operation == Operation::Change);
            changes
                .filter(|(row, _)| is_complete(*row))
                .for_each(|(_, operation)| *operation = Operation::WholeChange);
        }
        let mut settled: Vec<(usize, Verdict)> =
            rejects.into_reasons().map(|(row, reason)| (row, Verdict::Refused(Box::new(reason)))).collect();
        settled.extend(operations.iter().enumerate().filter_map(|(row, operation)| match operation {
            Operation::Skip => Some((row, Verdict::SKIPPED)),
            Operation::Error => Some((row, Verdict::Refused(Box::new(Operation::reason(records, row))))),
            _ => None,
        }));
        settled.sort_by_key(|(row, _)| *row);
        let mut rows = rows.into_iter();
        let mut row_batch =
            RowBatch { inserts: rows.next().unwrap_or_default(), updates: rows.next(), operations };
        if !settled.is_empty() {
            let is_undecided = |row: &usize| settled.binary_search_by_key(row, |(row, _)| *row).is_err();
            row_batch = row_batch.take(&(0..records.len()).filter(is_undecided).collect::<Vec<_>>())?;
        }
        Ok((
            row_batch,
            settled.into_iter().map(|(row, verdict)| (records.positions()[row], verdict)).collect(),
        ))
    }
}

/// Returns a test of whether a record has all its fields. Where records differ in their fields, as in JSON, a record
/// needs one for each column that has no default.
fn completeness<'a>(rows: &'a Batch, resolved: &ResolvedTable) -> impl Fn(usize) -> bool + use<'a> {
    let is_bookkeeping =
        |index: usize| resolved.dimension.as_ref().is_some_and(|dimension| dimension.is_bookkeeping(index));
    let columns = resolved.table.columns.iter().enumerate();
    let unfilled =
        columns.filter(|(index, column)| column.filling == Filling::Null && !is_bookkeeping(*index));
    let needed: Vec<Option<&Column>> = if rows.is_sparse {
        unfilled.map(|(_, column)| rows.columns.iter().find(|field| *field.name == column.name)).collect()
    } else {
        rows.columns.iter().map(Some).collect()
    };
    move |row| needed.iter().all(|field| field.is_some_and(|field| !field.is_absent(row)))
}
