//! A source table as an origin last saw it, and what has become of it since.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use pipeline_api::RunError;
use pipeline_data::{Classification, Column, same_name};
use pipeline_table::schema::{TableName, TableSchema};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::projection::Projection;
use crate::sql::core::{Database, Revision, SqlResult};

/// It is stored in the origin's state.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::sql) struct Shape {
    columns: Vec<String>,
    /// See [`Revision`] for these three.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    column_ids: BTreeMap<String, String>,
    storage: String,
    pub parts: BTreeSet<String>,
    /// A digest of the columns' types and of the revision's definition.
    definition: String,
    key: Vec<String>,
    pub sensitive: BTreeSet<String>,
    /// See [`Self::accept_renames`].
    #[serde(skip)]
    accepts_renames: bool,
}

/// What a migration has done to a table. Each kind asks more of a replica than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sql) enum Migration {
    None,
    /// Its rows may have other columns or values, or there may be more of them.
    Values,
    /// Rows may have gone too.
    Rows,
    Key,
}

impl Shape {
    /// `fields` are the table's columns with their tags.
    pub(in crate::sql) fn new(table: &TableSchema, fields: &[Column], revision: &Revision) -> Self {
        let types: Vec<_> =
            table.columns.iter().map(|it| (&it.name, &it.native, &it.declaration, it.is_required)).collect();
        let definition = serde_json::json!([types, revision.definition]).to_string();
        let tagged = fields.iter().filter(|field| field.tag.is_some());
        let id = |name: &String| Some((name.clone(), revision.column_ids.get(name)?.clone()));
        let columns: Vec<String> = table.columns.iter().map(|column| column.name.clone()).collect();
        Self {
            column_ids: columns.iter().filter_map(id).collect(),
            columns,
            storage: revision.storage.clone(),
            parts: revision.parts.clone(),
            definition: format!("{:016x}", XxHash3_64::oneshot(definition.as_bytes())),
            key: table.primary_key.clone(),
            accepts_renames: false,
            sensitive: tagged.map(|field| field.name.to_string()).collect(),
        }
    }

    /// Whether the two have the same columns, whatever their keys and tags.
    pub(in crate::sql) fn is_defined_like(&self, other: &Self) -> bool {
        self.definition == other.definition
    }

    pub(in crate::sql) fn has_key_of(&self, other: &Self) -> bool {
        self.key == other.key
    }

    pub(in crate::sql) fn migration_to(
        &self,
        now: &Self,
        database: &mut dyn Database,
        table: &TableName,
    ) -> SqlResult<Migration> {
        // A migration of columns often rebuilds the table, and keeps every row.
        let is_refilled = self.storage != now.storage && self.is_defined_like(now);
        if !self.has_key_of(now) {
            return Ok(Migration::Key);
        } else if is_refilled || !self.parts.is_subset(&now.parts) {
            return Ok(Migration::Rows);
        }
        for part in now.parts.difference(&self.parts) {
            if database.dialect().has_brought_rows(database, table, part)? {
                return Ok(Migration::Values);
            }
        }
        Ok(if self.is_defined_like(now) { Migration::None } else { Migration::Values })
    }

    /// The columns that the table has no more.
    pub(in crate::sql) fn lost_in(&self, now: &Self) -> Arc<[String]> {
        let is_lost = |name: &&String| !now.columns.iter().any(|other| same_name(name, other));
        self.columns.iter().filter(is_lost).cloned().collect()
    }

    /// Fails if a table that has just appeared may have the sensitive values of the table `name`, as a renamed table
    /// or the shadow table of an online migration does.
    pub(in crate::sql) fn check_new_table(
        &self,
        name: &str,
        new_table: &Projection,
        has_policy: bool,
    ) -> Result<(), RunError> {
        let is_exposed = |field: &&Column| {
            field.tag.is_none() && field.declared.is_none() && self.sensitive.contains(&*field.name)
        };
        let Some(Column { name: column, .. }) = new_table.fields.iter().find(is_exposed) else {
            return Ok(());
        };
        let table = new_table.name();
        let advice = match has_policy {
            true => "give it a rule or \"safe\" in the policy, or name the table under `exclude`",
            false if self.accepts_renames => return Ok(()),
            false => {
                "declare it sensitive, or name the table under `exclude`; if it holds nothing personal, run once with --restart --full"
            }
        };
        Err(RunError::new(format!("`{column}` is sensitive in {name}, and is not in the new table {table}"))
            .advise(advice))
    }

    /// `--full` is how a user says that a renamed column is not sensitive. That holds for this process.
    pub(in crate::sql) fn accept_renames(&mut self) {
        self.accepts_renames = true;
    }

    /// Fails if the values of a sensitive column may now be under a name that is not sensitive.
    pub(in crate::sql) fn check_renames(&self, now: &Self, projection: &Projection) -> Result<(), RunError> {
        if self.accepts_renames {
            return Ok(());
        }
        let is_declared_safe = |field: &Column| {
            let is_named = |entry: &str| !entry.rsplit('.').next().unwrap_or(entry).contains('*');
            matches!(field.declared.as_deref(), Some(Classification::Entry(entry)) if is_named(entry))
        };
        let is_new = |name: &str| self.columns.iter().all(|old| old != name);
        let has_ids = self.column_ids.values().any(|id| now.column_ids.values().any(|other| other == id));
        let kept = |one: &'_ Self, other: &Self| -> Vec<String> {
            one.columns.iter().filter(|name| other.columns.contains(name)).cloned().collect()
        };
        let has_moved = kept(self, now) != kept(now, self);
        for (place, old) in self.columns.iter().enumerate().filter(|(_, name)| self.sensitive.contains(*name))
        {
            // Without ids, any new column may be one that has gone, and two that have changed places may have changed names.
            let may_be_it = |(own_place, field): &(usize, &Column)| match has_ids {
                true => self.column_ids.get(old) == now.column_ids.get(&*field.name),
                false if is_new(&field.name) => !now.columns.contains(old),
                false => has_moved && *own_place == place,
            };
            let is_exposed = |(_, field): &(usize, &Column)| {
                *field.name != **old
                    && field.tag.is_none()
                    && !(is_new(&field.name) && is_declared_safe(field))
            };
            if let Some((_, field)) = projection.fields.iter().enumerate().filter(may_be_it).find(is_exposed)
            {
                let (table, new) = (projection.name(), &field.name);
                return Err(RunError::new(format!(
                    "`{old}` of {table} was sensitive, and may have been renamed to `{new}`, which is not"
                ))
                .advise(format!(
                    "give `{new}` a rule, or declare it sensitive; if it holds nothing personal, run once with --restart --full"
                )));
            }
        }
        Ok(())
    }
}
