//! The steps after the rows, and those after a failure.

use std::{collections::HashSet, sync::atomic::Ordering};

use pipeline_data::Type;
use pipeline_table::schema::{Filling, TableName};

use super::Work;
use crate::sql::{
    connection::LazyConnection,
    core::{Database, Definitions, ObjectKind, SchemaObject, SqlError, SqlResult, Suspension},
    write::copy::{references::ReferenceCheck, steps::failed, tables::TargetTables},
};

impl Work {
    /// Puts back what was suspended, but for what this copy makes anew from the source's definition.
    pub(super) fn restore(
        &self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        is_undoing: bool,
    ) -> SqlResult<()> {
        let (inventory, steps) = (definitions.inventory(database)?, self.steps(definitions));
        let loaded: HashSet<&TableName> =
            self.context.blueprint.tables.iter().map(|table| &table.source.name).collect();
        let is_remade = |key: &String| {
            let table = self.record.made.get(key).and_then(|made| made.table.as_ref());
            !is_undoing && table.is_some_and(|table| loaded.contains(table))
        };
        for Suspension { key, restore, .. } in &self.record.suspended {
            if inventory.contains(key) || is_remade(key) {
                continue;
            }
            match steps.attempt(database, restore)? {
                Some(error) if !is_undoing && !matches!(error, SqlError::MissingTable(_)) => {
                    return Err(failed(
                        format!("put the target's {key} back"),
                        "it does not suit the source's new rows or definitions. Drop it in the target, or delete the target's own rows that break it",
                    )(error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn check_references(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        tables: &TargetTables,
        source: &mut LazyConnection,
    ) -> SqlResult<()> {
        if definitions.checks_new_foreign_keys() {
            return Ok(());
        }
        let Self { context, standings, writers, checked_keys: checked, .. } = self;
        ReferenceCheck { blueprint: &context.blueprint, tables, standings, writers, source, checked }
            .run(database)
    }

    /// A masked key may lie beyond the position of the source's sequence.
    pub(super) fn advance_sequences(&self, database: &mut dyn Database) -> SqlResult<()> {
        for table in self.writers.iter().map(|writer| &writer.resolved.table) {
            let is_whole = |kind| matches!(kind, Some(Type::Integer | Type::Long));
            for column in table
                .columns
                .iter()
                .filter(|column| column.filling == Filling::Sequence && is_whole(column.kind))
            {
                if !database.dialect().advance_sequence(database, &table.name, &column.name)? {
                    tracing::warn!(
                        "the sequence of `{}` in {} may be behind its rows, and the target's user may not move it",
                        column.name,
                        table.name
                    );
                }
            }
        }
        Ok(())
    }

    /// Saves the record as it is to stay, and completes the summary.
    pub(super) fn conclude(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
    ) -> SqlResult<()> {
        let (context, failures) = (self.context.clone(), std::mem::take(self.failures.get_mut()));
        let blueprint = &context.blueprint;
        for index in self.due(|_| true).collect::<Vec<_>>() {
            let object = &blueprint.objects[index];
            match failures.get(&index) {
                Some(_) if object.kind == ObjectKind::Comment => {}
                Some(reason) => self.summary.leave_out(object.label.clone(), reason),
                None => {
                    if let Some(made) = self.record.made.get_mut(&object.key) {
                        made.digest.clone_from(&self.digests[index]);
                    }
                    let figure =
                        if object.kind == ObjectKind::Table { "tables made" } else { "other objects made" };
                    *self.summary.made.entry(figure).or_default() += u64::from(!object.key.is_empty());
                }
            }
        }
        let mut others: Vec<String> =
            blueprint.other_tables.iter().map(|table| format!("table {table}")).collect();
        others.sort();
        if !blueprint.whole_schemas.is_empty() {
            others
                .into_iter()
                .for_each(|table| self.summary.leave_out(table, "not among the tables to copy"));
        }
        blueprint.left_out.iter().for_each(|(what, reason)| self.summary.leave_out(what.clone(), reason));
        self.summary.zero_dates =
            self.writers.iter().map(|writer| writer.zero_dates_replaced.load(Ordering::Relaxed)).sum();
        let inventory = definitions.inventory(database)?;
        self.summary.lost = self.own_objects.difference(&inventory).cloned().collect();
        self.summary.lost.sort();
        self.record.made.retain(|key, _| inventory.contains(key));
        self.record.suspended.clear();
        self.save_record(database, definitions)
    }

    /// Leaves a target that had no rows without any, and any target with what was suspended.
    pub(super) fn undo(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
    ) -> SqlResult<()> {
        let (steps, context) = (self.steps(definitions), self.context.clone());
        if !self.had_rows {
            let mut made: Vec<&SchemaObject> =
                self.due(|_| true).map(|index| &context.blueprint.objects[index]).collect();
            made.sort_by_key(|object| object.is_after_rows);
            for object in made.iter().rev().filter(|object| !object.drop.is_empty()) {
                steps.attempt(database, &object.drop)?;
            }
            for writer in &self.writers {
                if let Some(table) = database.describe_table(&writer.resolved.table.name)? {
                    steps.run(database, |database| definitions.empty(database, &table))?;
                }
            }
        }
        self.restore(database, definitions, true)?;
        let inventory = definitions.inventory(database)?;
        self.record.suspended.retain(|suspension| !inventory.contains(&suspension.key));
        self.record.made.retain(|key, _| inventory.contains(key));
        self.save_record(database, definitions)
    }
}
