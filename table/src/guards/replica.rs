//! What a table that mirrors a source table remembers of that source, and which of its rows a snapshot may remove.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_api::{Batch, Claim, ReplicaStep, Result, RunError, Source};
use serde::{Deserialize, Serialize};

use crate::{
    load::{LedgerEntry, Load},
    schema::{TableSchema, find_column},
};

/// A part of the table's provenance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaRecord {
    /// A pipeline has made the table, so a migration may alter it.
    pub is_made: bool,
    /// The source tables whose rows it has.
    pub sources: BTreeSet<String>,
    /// The columns that came from the source as of its last snapshot, each with its type there.
    pub columns: BTreeMap<String, String>,
    /// The source's key at that time.
    pub key: Vec<String>,
    /// Its rows were last replaced by a load that reads no change log.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_ahead_of_log: bool,
}

impl ReplicaRecord {
    /// The columns that the table should have from its source, but lacks.
    pub fn lost_columns<'a>(
        &'a self,
        load: &'a Load,
        table: &'a TableSchema,
    ) -> impl Iterator<Item = &'a String> {
        let is_column = move |name: &&String| {
            load.mappings.0.is_empty()
                && !load.leaves_out(name)
                && !load.strategy.is_control_field(name)
                && !load.strategy.chooses_by(name)
        };
        self.columns
            .keys()
            .filter(is_column)
            .filter(|name| self.is_made && find_column(&table.columns, name).is_none())
    }

    /// Refuses changes to a table that has lost a column, since they would not fill it in the other rows.
    pub fn check_columns(&self, load: &Load, table: &TableSchema, fields: &Batch) -> Result<()> {
        let is_needed = |name: &&String| {
            fields.source.replica_step == Some(ReplicaStep::Rows)
                && fields.field_names().any(|field| field == **name)
        };
        match self.lost_columns(load, table).find(is_needed) {
            None => Ok(()),
            Some(name) => Err(RunError::new(format!(
                "{} has lost its column `{name}`, and this run brings only what is new",
                table.name
            ))
            .advise("load everything again with --restart --full")),
        }
    }
}

/// What the batches of one chunk have asked of their table: each step, with the source tables that took it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReplicaSteps(BTreeMap<ReplicaStep, BTreeSet<String>>);

/// The rows that go before a chunk's records are written, or in their place.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Removal {
    #[default]
    None,
    All,
    /// The chunk has keys alone, and the rows with other keys go.
    Missing,
}

impl ReplicaSteps {
    pub fn note(&mut self, source: &Source) {
        let parts = ["schema", "table"].into_iter().filter_map(|name| source.attribute(name));
        if let Some(step) = source.replica_step {
            self.0.entry(step).or_default().insert(parts.collect::<Vec<_>>().join("."));
        }
    }

    pub fn add(&mut self, later: Self) {
        later.0.into_iter().for_each(|(step, sources)| self.0.entry(step).or_default().extend(sources));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, step: ReplicaStep) -> bool {
        self.0.contains_key(&step)
    }

    /// Whether the chunk must be delivered even if it has no record.
    pub fn need_delivery(&self) -> bool {
        self.0.keys().any(|step| *step >= ReplicaStep::Snapshot)
    }

    /// Whether the chunk is a replica's, and leaves the table's rows in place.
    pub fn keep_rows(&self) -> bool {
        !(self.is_empty() || self.has(ReplicaStep::Empty) || self.has(ReplicaStep::TakeOver))
    }

    /// The source tables that have given rows to write.
    pub fn writers(&self) -> impl Iterator<Item = &String> {
        self.0.range(..=ReplicaStep::Snapshot).flat_map(|(_, sources)| sources)
    }

    /// Decides which rows go, and brings the record's sources up to date. It is an error if the rows of the snapshot's
    /// source cannot be told from those of another.
    pub fn removal(
        &self,
        load: &Load,
        record: &mut ReplicaRecord,
        entries: &[LedgerEntry],
        claim: &Claim,
    ) -> Result<Removal> {
        let removers: BTreeSet<String> =
            self.0.range(ReplicaStep::Empty..).flat_map(|(_, sources)| sources.clone()).collect();
        let is_own = |entry: &LedgerEntry| claim.has_same_state(&entry.state_id) && entry.sequence > 0;
        let starts_over = !entries
            .iter()
            .any(|entry| is_own(entry) && (!claim.reads_again || entry.sequence >= claim.first_sequence));
        let mut removal = if self.has(ReplicaStep::Keys) { Removal::Missing } else { Removal::All };
        let other = entries.iter().find(|entry| {
            entry.sequence > 0 && entry.pipeline != claim.pipeline && !claim.has_same_state(&entry.state_id)
        });
        if removers.is_empty() {
            removal = Removal::None;
        } else if let Some(other) = other.filter(|_| !load.is_copy && !self.has(ReplicaStep::TakeOver)) {
            let cause = format!(
                "the pipeline `{}` has loaded {} too, and its rows would be deleted for not being in this source",
                other.pipeline, load.table
            );
            return Err(RunError::new(cause).advise(
                "if they are to stay, set the origin's `truncate_first` to false, or its `incremental.deletes` to \"never\", \
                 and pass --restart; if not, run `pipeline reset` on that other pipeline",
            ));
        } else if starts_over || record.sources.is_subset(&removers) {
            record.sources.clear();
            record.sources.extend(removers.into_iter().filter(|_| removal == Removal::Missing));
        } else if record.sources.is_disjoint(&removers) {
            removal = Removal::None;
        } else {
            let sources = Vec::from_iter(record.sources.iter().cloned()).join(", ");
            let cause = format!(
                "{} has the rows of {sources}, so a snapshot of one cannot tell which rows are gone",
                load.table
            );
            return Err(RunError::new(cause).advise("take a snapshot of them all with --restart --full"));
        }
        record.sources.extend(self.writers().cloned());
        if removal == Removal::All {
            record.is_ahead_of_log = !load.strategy.accepts_change_log();
        }
        Ok(removal)
    }
}
