//! When many tables are replaced, a row may refer to a row that is written after it, in its own table or round a cycle
//! of tables. Such references are written as null, and filled in once all the rows are there.

use std::collections::BTreeSet;

use pipeline_api::{Action, Chunk, Outcome, RunError};
use pipeline_data::{Type, same_name};
use pipeline_table::{
    load::{Load, ResolvedTable},
    rows::{numbered_batches, select_columns},
    schema::{TableName, TableSchema},
    store::RowWriter,
};

use crate::sql::{
    core::{ForeignKeys, SqlError, SqlResult, list},
    write::statements::Statements,
};

/// The columns of one table whose references are written last.
#[derive(Default)]
pub(crate) struct DeferredReferences(Vec<String>);

impl DeferredReferences {
    /// Picks a column for each foreign key that leads to one of the `unwritten` tables, which are this table and those
    /// that are replaced after it.
    pub(crate) fn find(table: &TableSchema, unwritten: &[&TableName], keys: &ForeignKeys) -> Self {
        let forward = keys
            .of(&table.name)
            .filter(|key| unwritten.contains(&&key.parent) && !table.primary_key.is_empty());
        let is_referred_to = |column: &&str| {
            let mut children = keys.0.iter().filter(|key| key.parent == table.name);
            children.any(|key| key.columns.iter().any(|[_, other]| same_name(other, column)))
        };
        // One column of each key is enough: a foreign key is not checked for a row that has a null in any of its
        // columns.
        let columns: BTreeSet<&str> =
            forward.filter_map(|key| key.nullable(table).find(|column| !is_referred_to(column))).collect();
        Self(columns.into_iter().map(str::to_owned).collect())
    }

    /// Sets the columns to null in the old rows, so that those can be deleted in any order.
    pub(crate) fn clear_old_references(
        &self,
        sql: &mut Statements<'_>,
        table: &TableSchema,
    ) -> SqlResult<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let emptied = list(&self.0, |column| format!("{} = NULL", sql.database.quote(column)));
        let (verb, name) = (sql.database.dialect().update_verb(), sql.database.table_sql(&table.name));
        sql.change(table, &[], &format!("{verb} {name} SET {emptied}"), &[]).map(drop)
    }

    pub(crate) fn columns(&self) -> &[String] {
        &self.0
    }

    /// Writes the references, except for the records that were refused. Called once every part has been written.
    pub(crate) fn fill_in(
        &self,
        sql: &mut Statements<'_>,
        load: &Load,
        resolved: &ResolvedTable,
        chunk: &Chunk,
        outcome: &Outcome,
    ) -> SqlResult<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let table = &resolved.table;
        // Times are written again too, since the table may otherwise set one to the time of this update.
        let times = table
            .columns
            .iter()
            .filter(|column| column.kind.is_some_and(Type::is_temporal))
            .map(|column| &column.name);
        let times = times.filter(|name| !self.0.contains(name) && !table.primary_key.contains(name));
        let written: Vec<String> = self.0.iter().chain(times).cloned().collect();
        for records in numbered_batches(chunk) {
            let (rows, _) = load.to_rows(Action::Insert, &records?, resolved)?;
            let references = select_columns(&rows, &self.0)
                .columns
                .iter()
                .map(|column| column.filled())
                .reduce(|some, more| &some | &more);
            let Some((references, &first)) = references.zip(rows.positions().first()) else { continue };
            let refused = outcome.refused_within(first, rows.len());
            let rows = rows.take(
                references
                    .set_indices()
                    .filter(|row| refused.binary_search_by_key(row, |(row, _)| *row).is_err()),
            )?;
            let keys = select_columns(&rows, &table.primary_key);
            let broken = |cause: &dyn std::fmt::Display| {
                let message = format!(
                    "the references in ({}) of {} cannot be written: {cause}",
                    self.0.join(", "),
                    table.name
                );
                RunError::new(message).advise("load the rows that they refer to as well, masked alike").into()
            };
            if keys.columns.len() != table.primary_key.len() {
                return Err(broken(&"the records lack its primary key"));
            }
            sql.update(table, &keys, &select_columns(&rows, &written), None).map_err(
                |error| match error {
                    SqlError::Refused(fault, _) => broken(&fault),
                    other => other,
                },
            )?;
        }
        Ok(())
    }
}
