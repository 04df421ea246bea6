//! Decides which of the target's objects to drop, and which of the source's to make. Nothing here reaches a database.
//!
//! An object that a copy has made follows the source: it is dropped and made again when its definition changes there.
//! Any other object of the target stays as it is.

use std::collections::{HashMap, HashSet};

use pipeline_api::{Result, RunError};
use pipeline_table::schema::TableName;
use twox_hash::XxHash3_64;

use super::blueprint::Blueprint;
use crate::sql::{
    core::{ObjectKind, SchemaObject},
    write::ledger::{MadeObject, SchemaRecord},
};

/// What the target has in the place of a table that is to be loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Missing,
    /// A copy has made the table, and its columns are the source's.
    Made,
    /// A copy has made the table, and its columns differ from the source's.
    Altered,
    /// The table was there before, and keeps its definition.
    Foreign,
}

pub(super) struct Planner<'a> {
    pub blueprint: &'a Blueprint,
    /// By the source's name, each table that is to be loaded.
    pub standings: &'a HashMap<TableName, Standing>,
    pub record: &'a SchemaRecord,
    /// The index of this copy's source in the record.
    pub source: usize,
}

/// For each object, a digest of its definition and of the statements that complete it.
pub(super) fn digests(objects: &[SchemaObject]) -> Vec<String> {
    let mut texts: Vec<String> = objects.iter().map(|object| object.create.concat()).collect();
    let is_part = |object: &&SchemaObject| {
        object.key.is_empty() && !matches!(object.kind, ObjectKind::Comment | ObjectKind::Content)
    };
    for object in objects.iter().filter(is_part) {
        object.needs.iter().for_each(|need| texts[*need].extend(object.create.iter().map(String::as_str)));
    }
    texts.iter().map(|text| format!("{:016x}", XxHash3_64::oneshot(text.as_bytes()))).collect()
}

impl Planner<'_> {
    fn standing(&self, table: Option<&TableName>) -> Option<Standing> {
        self.standings.get(table?).copied()
    }

    /// For each object, whether the target is to have it, if it can be made.
    fn wanted(&self, inventory: &HashSet<String>) -> Vec<bool> {
        let objects = &self.blueprint.objects;
        let is_wanted = |object: &SchemaObject| match (&object.table, self.standing(object.table.as_ref())) {
            (_, Some(standing)) => standing != Standing::Foreign || object.kind == ObjectKind::Content,
            (Some(_), None) => false,
            (None, None) => {
                self.blueprint.covers(object.schema.as_deref())
                    || self.record.made.contains_key(&object.key)
                    || (object.key.is_empty() && !object.needs.is_empty())
            }
        };
        let mut wanted: Vec<bool> = objects.iter().map(is_wanted).collect();
        for (index, object) in objects.iter().enumerate().rev() {
            if !wanted[index] || object.key.is_empty() {
                continue;
            }
            // A table brings even another table that it needs, though without its rows.
            for need in &object.needs {
                let SchemaObject { table, key, .. } = &objects[*need];
                let is_missing = self.standing(table.as_ref()).is_none() && !inventory.contains(key);
                wanted[*need] |= table.is_none() || (object.kind == ObjectKind::Table && is_missing);
            }
        }
        wanted
    }

    /// Whether an object that the source no longer has falls within this copy.
    fn is_in_scope(&self, made: &MadeObject) -> bool {
        let is_table_elsewhere =
            made.table.as_ref().is_some_and(|table| self.blueprint.other_tables.contains(table));
        self.standing(made.table.as_ref()).is_some()
            || (made.source == self.source
                && !is_table_elsewhere
                && self.blueprint.covers(made.schema.as_deref()))
    }

    /// The keys of the objects to drop, in the order in which to drop them.
    pub(super) fn stale(&self, inventory: &HashSet<String>, digests: &[String]) -> Vec<String> {
        let (objects, wanted) = (&self.blueprint.objects, self.wanted(inventory));
        let present = || self.record.made.iter().filter(|(key, _)| inventory.contains(*key));
        let index_of: HashMap<&str, usize> =
            objects.iter().enumerate().map(|(index, object)| (object.key.as_str(), index)).collect();
        let has_changed = |(key, made): &(&String, &MadeObject)| match index_of.get(key.as_str()) {
            Some(&index) => {
                let is_altered = made.kind == ObjectKind::Table
                    && self.standing(made.table.as_ref()) == Some(Standing::Altered);
                wanted[index] && (made.digest != digests[index] || is_altered)
            }
            None => self.is_in_scope(made),
        };
        let can_go = |made: &MadeObject| !made.drop.is_empty() || made.table.is_some();
        let mut stale: HashSet<&str> = present()
            .filter(has_changed)
            .filter(|(_, made)| can_go(made))
            .map(|(key, _)| key.as_str())
            .collect();
        loop {
            // A table is made again for a change to any part but those that can come and go freely.
            let is_binding =
                |made: &MadeObject| !matches!(made.kind, ObjectKind::Trigger | ObjectKind::ForeignKey);
            let changed = present().filter(|(key, made)| stale.contains(key.as_str()) && is_binding(made));
            let tables: HashSet<&TableName> = changed.filter_map(|(_, made)| made.table.as_ref()).collect();
            let follows = |(key, made): &(&String, &MadeObject)| {
                let own = index_of.get(key.as_str()).filter(|index| wanted[**index]);
                let needs_stale = own.is_some_and(|own| {
                    objects[*own].needs.iter().any(|need| stale.contains(&*objects[*need].key))
                });
                needs_stale || made.table.as_ref().is_some_and(|table| tables.contains(table))
            };
            let more: Vec<&str> = present().filter(follows).map(|(key, _)| key.as_str()).collect();
            let count = stale.len();
            stale.extend(more);
            if stale.len() == count {
                break;
            }
        }
        // An index goes with its table.
        let dropped =
            present().filter(|(key, made)| stale.contains(key.as_str()) && made.kind != ObjectKind::Index);
        dropped.rev().map(|(key, _)| key.clone()).collect()
    }

    /// The indexes of the views and the routines that an earlier copy made, and that are still there.
    pub(super) fn unchanged(&self, inventory: &HashSet<String>) -> Vec<usize> {
        let (objects, wanted) = (&self.blueprint.objects, self.wanted(inventory));
        let is_there = |index: &usize| {
            let SchemaObject { key, replace, left_out, .. } = &objects[*index];
            wanted[*index]
                && !replace.is_empty()
                && left_out.is_none()
                && inventory.contains(key)
                && self.record.made.contains_key(key)
        };
        (0..objects.len()).filter(is_there).collect()
    }

    /// For each object, whether to make it; and the objects that are wanted and cannot be had, each with the reason.
    /// `inventory` is what the target has once the stale objects have gone.
    pub(super) fn missing(&self, inventory: &HashSet<String>) -> Result<(Vec<bool>, Vec<[String; 2]>)> {
        let (objects, wanted) = (&self.blueprint.objects, self.wanted(inventory));
        let (mut to_make, mut is_had, mut left_out) = (Vec::new(), Vec::<bool>::new(), Vec::new());
        for (object, is_wanted) in objects.iter().zip(wanted) {
            let is_foreign_table = object.kind == ObjectKind::Table
                && self.standing(object.table.as_ref()) == Some(Standing::Foreign);
            let is_present = inventory.contains(&object.key) || is_foreign_table;
            // A table that was there before may have its keys under other names, so the server is left to look for them.
            let is_lacking = |need: &&usize| !is_had[**need] && objects[**need].kind != ObjectKind::Index;
            let lacking = object.needs.iter().find(is_lacking).map(|need| &objects[*need]);
            let reason = lacking.map(|need| format!("it needs {}", need.label));
            let reason = object.left_out.map(str::to_owned).or(reason);
            let is_ours = |need: &usize| to_make[*need] || self.record.made.contains_key(&objects[*need].key);
            let is_due = match object.kind {
                _ if !object.key.is_empty() => !is_present,
                _ if object.left_out.is_some() => true,
                ObjectKind::Content => true,
                ObjectKind::Comment => object.needs.iter().all(is_ours),
                _ => object.needs.iter().any(|need| to_make[*need]),
            };
            let is_made = is_wanted && is_due && reason.is_none();
            is_had.push(is_present || is_made || (object.key.is_empty() && reason.is_none()));
            to_make.push(is_made);
            match reason.filter(|_| is_wanted && is_due) {
                Some(reason) if object.kind == ObjectKind::Table => {
                    return Err(RunError::new(format!(
                        "the {} cannot be made: {reason}, which is left out",
                        object.label
                    ))
                    .advise("leave the table out with --exclude, or add --portable-schema"));
                }
                Some(reason) if !object.key.is_empty() || object.left_out.is_some() => {
                    left_out.push([object.label.clone(), reason]);
                }
                _ => {}
            }
        }
        Ok((to_make, left_out))
    }
}
