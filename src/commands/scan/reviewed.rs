//! Compares a policy that exists with the input as it is now, for `--check` and `--update`.

use std::{path::Path, sync::Arc};

use pipeline_api::RunError;
use pipeline_config::{PipelineFiles, Policy, edit_policy_columns};
use pipeline_connectors::{ColumnFacts, TableFacts};
use pipeline_data::same_name;

use crate::{failure::Failure, output::write_atomically};

pub(super) struct ReviewedPolicy<'a> {
    path: &'a Path,
    pub policy: Policy,
}

impl<'a> ReviewedPolicy<'a> {
    pub(super) fn load(path: &'a Path) -> Result<Self, Failure> {
        let policy =
            Policy::load(path, &Arc::default(), &PipelineFiles::default()).map_err(Failure::Diagnostics)?;
        Ok(Self { path, policy })
    }

    /// A foreign key is classified by its key.
    pub(super) fn classifies(&self, table: &TableFacts, column: &ColumnFacts) -> bool {
        let mut ancestors = column.ancestors.iter();
        self.policy.find(&table.names, &column.name).is_some()
            || ancestors.any(|(table, column)| self.policy.find(table, column).is_some())
    }

    /// The entries whose rules would stop a run, since the table no longer has their columns.
    pub(super) fn rules_without_columns(&self, table: &TableFacts) -> impl Iterator<Item = String> {
        let rules = self
            .policy
            .entries()
            .iter()
            .filter(|entry| entry.rules.is_some() && !entry.name.contains(['*', '?']));
        let is_orphan = |name: &&String| {
            name.rsplit_once('.').is_some_and(|(own, column)| {
                table.names.iter().any(|name| same_name(own, name))
                    && table.columns.iter().all(|other| !same_name(&other.name, column))
            })
        };
        rules.map(|entry| &entry.name).filter(is_orphan).cloned()
    }

    /// The file's other text stays as it is.
    pub(super) fn update(&self, added: &[String], removed: &[String]) -> Result<(), RunError> {
        let text = std::fs::read_to_string(self.path).map_err(RunError::io("read", self.path))?;
        let edited = edit_policy_columns(&text, added, removed)
            .ok_or_else(|| RunError::new("the policy has changed during the scan"))?;
        write_atomically(self.path, &edited)
    }
}
