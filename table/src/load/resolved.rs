//! A load's settings, resolved against the columns of a table that exists.

use pipeline_api::{Result, RunError};

use super::Load;
use crate::{
    schema::TableSchema,
    strategy::{DeleteMarker, Dimension, Strategy},
};

/// A table that exists, with the load's settings in the table's own names and types.
pub struct ResolvedTable {
    pub table: TableSchema,
    /// The ledger's entries for the table, as they were before this delivery.
    pub entries: Vec<LedgerEntry>,
    pub key: Vec<String>,
    pub ignore_changes: Vec<String>,
    /// The table that `compare_with` names.
    pub compared: Option<TableSchema>,
    /// The table of hashes that `cdc_hash` keeps, if there is one. The connector sets it at delivery.
    pub hashes: Option<TableSchema>,
    pub marker: Option<DeleteMarker>,
    pub dimension: Option<Dimension>,
}

/// What the ledger says of one destination that has loaded a table.
pub struct LedgerEntry {
    pub state_id: String,
    pub stage: String,
    pub pipeline: String,
    pub environment: String,
    /// The last commit that the table took, or 0 if that progress has been forgotten.
    pub sequence: u64,
}

impl Load {
    /// The key in the table's own spelling. It is an error if the strategy matches on columns that are not unique.
    pub fn resolve_key(&self, table: &TableSchema) -> Result<Vec<String>> {
        self.unique_key(table, column_names(table, "key", &self.key)?)
    }

    /// `key` comes from [`Self::resolve_key`], and `compared` is the table that `compare_with` names.
    pub fn resolve(
        &self,
        table: TableSchema,
        key: Vec<String>,
        compared: Option<TableSchema>,
        entries: Vec<LedgerEntry>,
    ) -> Result<ResolvedTable> {
        let Self { strategy, started, .. } = self;
        if let Some(other) = &compared {
            column_names(other, "key", &key)?;
        }
        Ok(ResolvedTable {
            ignore_changes: column_names(&table, "ignore_changes", strategy.ignore_changes())?,
            marker: strategy
                .soft_delete()
                .map(|settings| DeleteMarker::resolve(settings, &table, *started))
                .transpose()?,
            dimension: strategy
                .roles()
                .map(|roles| Dimension::resolve(roles, strategy, *started, &table, &key))
                .transpose()?,
            hashes: None,
            compared,
            entries,
            key,
            table,
        })
    }

    fn unique_key(&self, table: &TableSchema, key: Vec<String>) -> Result<Vec<String>> {
        if !self.strategy.is_keyed() || matches!(self.strategy, Strategy::Scd { .. }) {
            return Ok(key);
        }
        let key = if key.is_empty() { table.primary_key.clone() } else { key };
        let is_unique =
            table.unique_keys.iter().any(|unique| unique.iter().all(|column| key.contains(column)));
        if is_unique || (!table.lists_keys && !key.is_empty()) {
            return Ok(key);
        }
        let unique: Vec<String> =
            table.unique_keys.iter().map(|columns| format!("({})", columns.join(", "))).collect();
        let has = if unique.is_empty() {
            "has no unique key".to_owned()
        } else {
            format!("is unique only on {}", unique.join(" and "))
        };
        let wanted = if key.is_empty() {
            "no `key` is given".to_owned()
        } else {
            format!("the key is ({})", key.join(", "))
        };
        Err(RunError::new(format!("{wanted}, but the table {} {has}", table.name))
            .advise("set `key` to a unique key of the table, or add a unique index on it"))
    }
}

fn column_names(table: &TableSchema, setting: &str, names: &[String]) -> Result<Vec<String>> {
    names.iter().map(|name| Ok(table.column(setting, name)?.name.clone())).collect()
}
