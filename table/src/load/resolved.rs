//! A load's settings, resolved against the columns of a table that exists.

use pipeline_api::{Claim, Keeps, Result, RunError, Source};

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

impl LedgerEntry {
    /// Whether it stands for input that an earlier run with the same progress has loaded, and that this run leaves out.
    pub fn is_left_out_by(&self, claim: &Claim) -> bool {
        claim.incremental && claim.has_same_state(&self.state_id) && self.sequence > 0
    }

    pub fn is_of_this_run(&self, claim: &Claim) -> bool {
        self.state_id == claim.state_id && self.sequence >= claim.first_sequence
    }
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
        let key = match key.is_empty() {
            true if self.is_routed() => table.row_key(),
            true => table.primary_key.clone(),
            false => key,
        };
        let is_unique =
            table.unique_keys.iter().any(|unique| unique.iter().all(|column| key.contains(column)));
        // A replica of a table that has no key needs none, which only its records can tell: see `check_key`.
        let may_lack_key = key.is_empty() && self.is_routed() && self.strategy.keeps() == Keeps::Rows;
        if is_unique || may_lack_key || (!table.lists_keys && !key.is_empty()) {
            return Ok(key);
        }
        Err(not_unique(table, &key))
    }

    /// Refuses a table without a key, unless these records are those of a replica whose source has none either.
    pub fn check_key(&self, resolved: &ResolvedTable, source: &Source, is_replica: bool) -> Result<()> {
        let lacks_key = resolved.key.is_empty() && self.strategy.keeps() == Keeps::Rows;
        if lacks_key && !(is_replica && source.is_keyless()) {
            Err(not_unique(&resolved.table, &[]))
        } else {
            Ok(())
        }
    }
}

fn not_unique(table: &TableSchema, key: &[String]) -> RunError {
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
    RunError::new(format!("{wanted}, but the table {} {has}", table.name))
        .advise("set `key` to a unique key of the table, or add a unique index on it")
}

fn column_names(table: &TableSchema, setting: &str, names: &[String]) -> Result<Vec<String>> {
    names.iter().map(|name| Ok(table.column(setting, name)?.name.clone())).collect()
}
