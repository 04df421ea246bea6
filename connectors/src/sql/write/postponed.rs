//! When many tables are replaced, a row may refer to one that is written after it, in its own table or round a cycle.
//! Such references are written as null, and filled in when all the rows are there.

use std::collections::BTreeSet;

use arrow_array::new_null_array;
use pipeline_api::{Action, Batch, Chunk, Outcome, RunError};
use pipeline_data::{Type, same_name};
use pipeline_table::schema::{TableName, TableSchema};

use super::{
    admit::Admitted,
    load::Load,
    slices::{numbered, only},
    statements::Statements,
};
use crate::sql::{
    database::{SqlError, SqlResult, list},
    foreign_key::ForeignKeys,
};

/// Columns of one table.
#[derive(Default)]
pub(super) struct Postponed(Vec<String>);

impl Postponed {
    /// `unwritten` are the table itself and those that are replaced after it.
    pub(super) fn find(table: &TableSchema, unwritten: &[&TableName], keys: &ForeignKeys) -> Self {
        let forward = keys
            .of(&table.name)
            .filter(|key| unwritten.contains(&&key.parent) && !table.primary_key.is_empty());
        let is_referred_to = |column: &&str| {
            let mut children = keys.0.iter().filter(|key| key.parent == table.name);
            children.any(|key| key.columns.iter().any(|[_, other]| same_name(other, column)))
        };
        // One null switches a key off.
        let columns: BTreeSet<&str> =
            forward.filter_map(|key| key.nullable(table).find(|column| !is_referred_to(column))).collect();
        Self(columns.into_iter().map(str::to_owned).collect())
    }

    /// Lets the old rows be deleted in any order.
    pub(super) fn untie(&self, sql: &mut Statements<'_>, table: &TableSchema) -> SqlResult<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let emptied = list(&self.0, |column| format!("{} = NULL", sql.database.quote(column)));
        let (verb, name) = (sql.database.dialect().update_verb(), sql.database.table_sql(&table.name));
        sql.change(table, &[], &format!("{verb} {name} SET {emptied}"), &[]).map(drop)
    }

    pub(super) fn leave_out(&self, rows: &mut Batch) {
        for column in
            rows.columns.iter_mut().filter(|column| self.0.iter().any(|name| **name == *column.name))
        {
            column.values = new_null_array(column.values.data_type(), column.values.len());
        }
    }

    pub(super) fn fill_in(
        &self,
        sql: &mut Statements<'_>,
        load: &Load,
        admitted: &Admitted,
        chunk: &Chunk,
        outcome: &Outcome,
    ) -> SqlResult<()> {
        let table = &admitted.table;
        // A time that the table sets on every update keeps its value only if it is given again.
        let times = table
            .columns
            .iter()
            .filter(|column| column.kind.is_some_and(Type::is_temporal))
            .map(|column| &column.name);
        let times = times.filter(|name| !self.0.contains(name) && !table.primary_key.contains(name));
        let written: Vec<String> = self.0.iter().chain(times).cloned().collect();
        for records in numbered(chunk).take_while(|_| !self.0.is_empty()) {
            let (rows, _) = load.row(Action::Insert, &records?, admitted)?;
            let references = only(&rows, &self.0)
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
            let keys = only(&rows, &table.primary_key);
            let broken = |cause: &dyn std::fmt::Display| {
                let message = format!(
                    "the references in ({}) of {} cannot be written: {cause}",
                    self.0.join(", "),
                    table.name
                );
                RunError::new(message).advise("load the rows that they refer to as well, masked alike").into()
            };
            match keys.columns.len() == table.primary_key.len() {
                false => return Err(broken(&"the records lack its primary key")),
                true => {
                    sql.update(table, &keys, &only(&rows, &written), None).map_err(|error| match error {
                        SqlError::Refused(fault, _) => broken(&fault),
                        other => other,
                    })?
                }
            };
        }
        Ok(())
    }
}
