//! Finds the deletes of single rows that would change a table which the run doesn't load.

use std::collections::HashSet;

use pipeline_api::Batch;
use pipeline_data::{Column, ColumnBuilder, Value};
use pipeline_table::{
    conversion::convert,
    rows::{KeyGroups, encoded_key, take_rows},
    schema::{TableName, TableSchema},
    store::RowReader,
};

use super::delete_scope::{DeleteScope, Dependency, OnDelete, check_child_is_visible, check_not_a_view};
use crate::sql::{
    core::{Database, SqlResult, owned},
    write::statements::Statements,
};

/// The foreign keys by which deleting some of a table's rows could change a table that the run doesn't load.
pub(crate) struct Cascades {
    /// Each dependency with its child table, and whether the run loads that table. Empty if no key leads out of the
    /// run.
    steps: Vec<(Dependency, TableSchema, bool)>,
}

/// Rows of one table that a delete would remove.
struct RowsToDelete<'a> {
    table: &'a TableSchema,
    /// Values of some of the table's columns, by which the rows are found.
    keys: Batch,
    /// For each row of `keys`, the index of the delete that led to it.
    causes: Vec<usize>,
}

impl Cascades {
    pub(crate) fn find(
        database: &mut dyn Database,
        table: &TableSchema,
        key: &[String],
        reach: &DeleteScope,
    ) -> SqlResult<Self> {
        check_not_a_view(database, table)?;
        let mut found = reach
            .follow_cascades(database, &table.name, &|database, child| reach.is_loaded(database, child))?;
        // A delete from the table also deletes the row with that key from each table that inherits from it.
        for (heir, _) in found.iter_mut().filter(|(heir, is_in_scope)| {
            heir.on_delete == OnDelete::Inherit && heir.parent == table.name && !is_in_scope
        }) {
            heir.on_delete = OnDelete::Cascade;
            heir.columns = key.iter().map(|name| [name.clone(), name.clone()]).collect();
        }
        found.retain(|(dependency, is_in_scope)| {
            dependency.on_delete == OnDelete::Cascade
                || (dependency.on_delete == OnDelete::Set && !is_in_scope)
        });
        if found.iter().all(|(_, is_in_scope)| *is_in_scope) {
            return Ok(Self { steps: Vec::new() });
        }
        let described = found.into_iter().map(|(dependency, is_in_scope)| {
            let child = database.existing_table(&dependency.child)?;
            if !is_in_scope {
                check_child_is_visible(&child)?;
            }
            Ok((dependency, child, is_in_scope))
        });
        Ok(Self { steps: described.collect::<SqlResult<_>>()? })
    }

    pub(crate) fn are_harmless(&self) -> bool {
        self.steps.is_empty()
    }

    /// For each key, a table outside the run that deleting its row would change, if there is one.
    pub(crate) fn affected_tables(
        &self,
        sql: &mut Statements<'_>,
        table: &TableSchema,
        keys: &Batch,
    ) -> SqlResult<Vec<Option<&TableName>>> {
        let (mut affected_tables, mut followed) = (vec![None; keys.len()], HashSet::new());
        let mut waiting = vec![RowsToDelete { table, keys: keys.clone(), causes: (0..keys.len()).collect() }];
        while let Some(deleted) = waiting.pop() {
            for (number, (dependency, child, is_in_scope)) in self.steps.iter().enumerate() {
                if dependency.parent != deleted.table.name || deleted.causes.is_empty() {
                    continue;
                }
                let referred: Vec<&str> =
                    dependency.columns.iter().map(|[_, other]| other.as_str()).collect();
                let mut rows = Vec::new();
                deleted.read(sql, &referred, &mut |cause, values| {
                    // Rows may refer to each other in a cycle.
                    let visit = (number, cause, encoded_key(values.iter().map(Value::borrowed), false));
                    if followed.insert(visit) {
                        rows.push((cause, owned(values)));
                    }
                })?;
                let next = deleted.children(dependency, child, &rows)?;
                if *is_in_scope {
                    waiting.push(next);
                } else {
                    next.read(sql, &[], &mut |cause, _| affected_tables[cause] = Some(&child.name))?;
                }
            }
        }
        Ok(affected_tables)
    }
}

impl RowsToDelete<'_> {
    /// Passes these columns of each row, with the index of the delete that led to the row.
    fn read(
        &self,
        sql: &mut Statements<'_>,
        columns: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> SqlResult<()> {
        if self.causes.is_empty() {
            return Ok(());
        }
        let groups = KeyGroups::new(&self.keys, false);
        let (members, width) = (groups.members(), self.keys.columns.len());
        // A foreign key matches under its columns' collation, whatever `key_case` says.
        let sql =
            &mut Statements { database: sql.database, is_exact: false, is_copy: false, read_budget: None };
        sql.find(self.table, &take_rows(&self.keys, &groups.first_rows)?, columns, &mut |group, row| {
            members[group].iter().for_each(|member| sink(self.causes[*member], &row[width..]));
        })
    }

    /// The rows of `child` that refer to these values of the parent. No row refers to a null, or to a value that its
    /// own column cannot hold.
    fn children<'a>(
        &self,
        dependency: &Dependency,
        child: &'a TableSchema,
        rows: &[(usize, Vec<Value<'static>>)],
    ) -> SqlResult<RowsToDelete<'a>> {
        let (mut columns, mut possible) = (Vec::new(), vec![true; rows.len()]);
        for (place, [own, _]) in dependency.columns.iter().enumerate() {
            let column = child.column("a foreign key", own)?;
            let converted = convert(
                &ColumnBuilder::collect(None, rows.iter().map(|(_, values)| values[place].borrowed())),
                column,
            );
            converted.failures.iter().for_each(|failure| possible[failure.row] = false);
            let field = columns.push_mut(Column::new(column.name.as_str(), converted.values));
            (!&field.filled()).set_indices().for_each(|row| possible[row] = false);
        }
        let kept: Vec<usize> = (0..rows.len()).filter(|row| possible[*row]).collect();
        let keys = Batch::new(columns, self.keys.source.clone(), (0..rows.len() as u64).collect::<Vec<_>>());
        Ok(RowsToDelete {
            table: child,
            keys: take_rows(&keys, &kept)?,
            causes: kept.iter().map(|row| rows[*row].0).collect(),
        })
    }
}
