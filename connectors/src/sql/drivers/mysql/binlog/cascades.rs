//! What foreign keys do to their children, which MariaDB, and MySQL before 9.6, keep out of the log. A change of a parent
//! that may have cascaded is reported as a gap in each table that it may have reached.

use jiff::Timestamp;
use pipeline_data::same_name;
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use crate::sql::core::{
    ChangeListener, Database, ForeignKey, ForeignKeys, Gap, RowImage, SqlResult, reachable,
};

const RULES: &str = "SELECT table_name, constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints
                     WHERE constraint_schema = ? AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))";

/// A foreign key that acts on its child, with its rules for a delete and for an update.
struct ActiveKey {
    key: ForeignKey,
    rules: [String; 2],
}

/// What follows from a change of a parent's row, by one foreign key.
struct Trigger {
    parent: usize,
    /// The parent's columns that the key refers to, and their places in the log's rows.
    columns: Vec<String>,
    places: Vec<usize>,
    /// For a delete and for an update, the selected tables that may have changed.
    reached: [Vec<(usize, Gap)>; 2],
}

#[derive(Default)]
pub(super) struct Cascades {
    /// The tables from this index on are read only for what they do to the others.
    selected: usize,
    triggers: Vec<Trigger>,
}

const DELETE: usize = 0;
const UPDATE: usize = 1;

fn active_keys(database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Vec<ActiveKey>> {
    let keys = ForeignKeys::around(database, tables.iter().map(|table| &table.name))?.0;
    let mut schemas: Vec<Option<String>> = keys.iter().map(|key| key.child.schema.clone()).collect();
    schemas.sort();
    schemas.dedup();
    let mut rules = Vec::new();
    for schema in schemas {
        for [table, name, on_delete, on_update] in database.texts(RULES, &[schema.as_deref().into()])? {
            rules.push((TableName { schema: schema.clone(), table }, name, [on_delete, on_update]));
        }
    }
    let active = |key: ForeignKey| {
        let (.., rules) = rules.iter().find(|(child, name, _)| *child == key.child && *name == key.name)?;
        Some(ActiveKey { rules: rules.clone(), key })
    };
    Ok(keys.into_iter().filter_map(active).collect())
}

impl ActiveKey {
    /// What the child's rows undergo when the parent's are deleted or updated.
    fn effect(&self, change: usize) -> Option<usize> {
        match self.rules[change].as_str() {
            "CASCADE" => Some(change),
            "SET NULL" => Some(UPDATE),
            _ => None,
        }
    }
}

/// Each key that acts after `start` has, with the change of its parent. `start` is among them.
fn consequences(keys: &[ActiveKey], start: (usize, usize)) -> Vec<(usize, usize)> {
    let next = |(index, change): (usize, usize)| {
        let (key, Some(effect)) = (&keys[index].key, keys[index].effect(change)) else { return Vec::new() };
        let is_met = |other: &ForeignKey| {
            let is_changed =
                |[_, referred]: &[String; 2]| key.columns.iter().any(|[own, _]| same_name(own, referred));
            other.parent == key.child && (effect == DELETE || other.columns.iter().any(is_changed))
        };
        (0..keys.len()).filter(|other| is_met(&keys[*other].key)).map(|other| (other, effect)).collect()
    };
    [vec![start], reachable(start, next)].concat()
}

impl Cascades {
    /// Adds to `tables` the parents that are not among them, and whose changes may reach them.
    pub(super) fn find(
        database: &mut dyn Database,
        tables: &mut Vec<TableSchema>,
        are_logged: bool,
    ) -> SqlResult<Self> {
        let mut cascades = Self { selected: tables.len(), triggers: Vec::new() };
        let keys = if are_logged { Vec::new() } else { active_keys(database, tables)? };
        for (index, ActiveKey { key, .. }) in keys.iter().enumerate() {
            let gap = |(index, change): (usize, usize)| {
                let child = tables[..cascades.selected]
                    .iter()
                    .position(|table| table.name == keys[index].key.child)?;
                let is_deleted = keys[index].effect(change)? == DELETE;
                Some((child, if is_deleted { Gap::CascadedDeletes } else { Gap::CascadedUpdates }))
            };
            let reached: [Vec<_>; 2] = [DELETE, UPDATE]
                .map(|change| consequences(&keys, (index, change)).into_iter().filter_map(gap).collect());
            if reached.iter().all(Vec::is_empty) {
                continue;
            }
            let parent = tables.iter().position(|table| table.name == key.parent).unwrap_or_else(|| {
                tables.push(TableSchema::new(key.parent.clone(), Vec::new(), &[]));
                tables.len() - 1
            });
            let columns = key.columns.iter().map(|[_, referred]| referred.clone()).collect();
            cascades.triggers.push(Trigger { parent, columns, places: Vec::new(), reached });
        }
        Ok(cascades)
    }

    pub(super) fn watch<'a>(&'a mut self, listener: &'a mut dyn ChangeListener) -> impl ChangeListener + 'a {
        Watch { cascades: self, listener }
    }
}

struct Watch<'a> {
    cascades: &'a mut Cascades,
    listener: &'a mut dyn ChangeListener,
}

impl Watch<'_> {
    fn fire(&mut self, parent: usize, change: usize, holds: impl Fn(&Trigger) -> bool) -> SqlResult<()> {
        let triggers =
            self.cascades.triggers.iter().filter(|trigger| trigger.parent == parent && holds(trigger));
        let cause = "may have been changed by a foreign key, which the server doesn't log";
        triggers
            .flat_map(|trigger| &trigger.reached[change])
            .try_for_each(|(child, gap)| self.listener.lose(*child, *gap, cause))
    }

    fn is_selected(&self, table: usize) -> bool {
        table < self.cascades.selected
    }
}

impl ChangeListener for Watch<'_> {
    fn begin(&mut self, offset: u64, committed: Option<Timestamp>) {
        self.listener.begin(offset, committed);
    }

    fn columns(&mut self, table: usize, columns: &[ColumnSchema]) -> SqlResult<()> {
        for trigger in self.cascades.triggers.iter_mut().filter(|trigger| trigger.parent == table) {
            let place = |name: &String| columns.iter().position(|column| same_name(&column.name, name));
            // A column that had another name then may be any of them.
            let places: Option<Vec<usize>> = trigger.columns.iter().map(place).collect();
            trigger.places = places.unwrap_or_else(|| (0..columns.len()).collect());
        }
        if self.is_selected(table) { self.listener.columns(table, columns) } else { Ok(()) }
    }

    fn row(&mut self, table: usize, old: Option<&RowImage<'_>>, new: Option<&RowImage<'_>>) -> SqlResult<()> {
        match (old, new) {
            (Some(_), None) => self.fire(table, DELETE, |_| true)?,
            (Some(old), Some(new)) => {
                let differs = |place: &usize| new[*place].is_some() && old[*place] != new[*place];
                self.fire(table, UPDATE, |trigger| trigger.places.iter().any(differs))?;
            }
            (None, _) => {}
        }
        if self.is_selected(table) { self.listener.row(table, old, new) } else { Ok(()) }
    }

    fn truncate(&mut self, table: usize) -> SqlResult<()> {
        if self.is_selected(table) { self.listener.truncate(table) } else { Ok(()) }
    }

    fn lose(&mut self, table: usize, gap: Gap, cause: &str) -> SqlResult<()> {
        if gap == Gap::Rows {
            [DELETE, UPDATE].into_iter().try_for_each(|change| self.fire(table, change, |_| true))?;
        }
        if self.is_selected(table) { self.listener.lose(table, gap, cause) } else { Ok(()) }
    }
}
