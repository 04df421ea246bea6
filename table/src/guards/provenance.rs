//! What a table remembers of its rows: where they were copied from, and how each column was masked. The ledger stores
//! it as JSON. This file only compares, and [`super::ExistingTable`] decides what follows.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_data::{Column, same_name};
use serde::{Deserialize, Serialize};

use super::{identity::DatabaseIdentity, replica::ReplicaRecord};
use crate::{schema::TableName, strategy::EndStep};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// Set by a destination with `copy_of`.
    pub source: Option<SourceTable>,
    /// See [`crate::schema::TableSchema::id`].
    pub table_id: String,
    /// The last commit of the table's copy left rows in it. Only a copy that brings just what is new keeps this up to
    /// date.
    pub is_filled: bool,
    /// By column. A column that no load has been seen to write is not listed.
    pub masks: BTreeMap<String, ColumnMasks>,
    /// For each condition of a `scope` that has no `file`, the files that its rows came from.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub slices: BTreeMap<String, BTreeSet<String>>,
    /// For a dimension without effective times, the files of the last run that loaded it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub last_files: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_step: Option<EndStep>,
    /// Set once a change log or a watermark has kept the table equal to a source table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<ReplicaRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceDatabase {
    /// The database's URL, without a password.
    pub address: String,
    pub identity: DatabaseIdentity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    pub database: SourceDatabase,
    pub table: TableName,
    /// The PostgreSQL replication slot through which the table's changes came.
    pub slot: Option<String>,
    /// The copy marks or closes the rows that the source deletes.
    pub keeps_deleted_rows: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnMasks {
    /// The [`pipeline_api::MaskSetup`] of the last pipeline that wrote the column.
    setup: String,
    /// Each way in which the column's values were masked: the rules' fingerprints joined by `+`, or [`CLEAR`]. There
    /// are several where a pipeline's branches mask differently.
    #[serde(rename = "ways")]
    variants: BTreeSet<String>,
}

const CLEAR: &str = "";

/// Whether `variant` lacks a rule for the column, or for a nested part of it, that `earlier` masked.
fn leaves_in_clear(variant: &str, earlier: &str) -> bool {
    // A rule for the whole column has no part.
    fn parts(variant: &str) -> impl Iterator<Item = Option<&str>> {
        let rules = variant.split('+').filter(|rule| *rule != CLEAR);
        rules.map(|rule| rule.split('@').next()?.split_once('/').map(|(_, part)| part))
    }
    parts(earlier).any(|part| !parts(variant).any(|own| own.is_none() || own == part))
}

/// Why new rows must not join a table's old ones.
#[derive(Debug, PartialEq)]
pub enum ProvenanceConflict {
    /// The table's rows were not copied from the same source.
    OtherSource,
    /// These columns were masked, and are now in clear.
    Unmasked(Vec<String>),
    OtherKey,
    /// These columns have a new or changed rule.
    OtherRules(Vec<String>),
}

impl SourceDatabase {
    /// The same address also counts, where a failover would give the server another identity.
    pub fn is_same(&self, other: &Self) -> bool {
        self.identity.is_same_source(&other.identity)
            || (self.address == other.address && !self.identity.outlasts_failover)
    }
}

impl SourceTable {
    pub fn is_same(&self, other: &Self) -> bool {
        self.table == other.table && self.database.is_same(&other.database)
    }
}

impl ColumnMasks {
    pub(super) fn was_always_clear(&self) -> bool {
        self.variants.iter().all(|variant| variant == CLEAR)
    }
}

impl Provenance {
    /// Notes how a field that is about to be written has been masked. Returns whether that way of masking is new.
    pub fn observe(&mut self, field: &Column, setup: &str) -> bool {
        let rules = field.masking.iter().flat_map(|masking| &masking.fingerprints);
        let variant = rules.map(String::as_str).collect::<Vec<_>>().join("+");
        let has_only_nulls = || !field.values.is_empty() && field.filled().count_set_bits() == 0;
        if self.masks.get(&*field.name).is_some_and(|known| known.variants.contains(&variant))
            || (variant == CLEAR && has_only_nulls())
        {
            return false;
        }
        let known = self.masks.entry(field.name.to_string()).or_default();
        known.setup = setup.to_owned();
        known.variants.insert(variant)
    }

    /// Adds the provenance of `later` rows, which join those that this describes.
    pub fn add(&mut self, later: Self) {
        self.source = later.source.or(self.source.take());
        for (column, ColumnMasks { setup, variants }) in later.masks {
            let known = self.masks.entry(column).or_default();
            known.setup = setup;
            known.variants.extend(variants);
        }
    }

    /// Whether a pipeline that masks has loaded the table, even if none of its columns needed a rule.
    pub fn was_masked(&self) -> bool {
        self.masks.values().any(|column| !column.setup.is_empty())
    }

    /// Whether a mask has changed any of the column's values.
    pub fn is_masked(&self, column: &str) -> bool {
        self.masks.iter().any(|(name, masks)| same_name(name, column) && !masks.was_always_clear())
    }

    /// The fingerprints of the mask keys.
    pub fn keys(&self) -> BTreeSet<&str> {
        let rules =
            self.masks.values().flat_map(|column| &column.variants).flat_map(|variant| variant.split('+'));
        rules.filter_map(|rule| Some(rule.split_once('@')?.1)).collect()
    }

    /// Whether `incoming` masks the column in a way that the table's own rows don't have.
    pub fn has_other_masks(&self, incoming: &Self, column: &str) -> bool {
        let [old, new] =
            [self, incoming].map(|one| one.masks.iter().find(|(name, _)| same_name(name, column)));
        old.zip(new).is_some_and(|((_, old), (_, new))| !new.variants.is_subset(&old.variants))
    }

    /// The most serious way in which the masks of `incoming` rows differ from those of the table's own rows.
    pub(super) fn mask_conflict(&self, incoming: &Self) -> Option<ProvenanceConflict> {
        let (mut unmasked, mut changed) = (Vec::new(), Vec::new());
        for (column, new) in &incoming.masks {
            // Under unchanged settings, a new variant only comes from a branch that had no records before.
            let Some(old) = self.masks.get(column).filter(|old| old.setup != new.setup) else { continue };
            let fresh: Vec<&String> = new.variants.difference(&old.variants).collect();
            if fresh
                .iter()
                .any(|variant| old.variants.iter().all(|earlier| leaves_in_clear(variant, earlier)))
            {
                unmasked.push(column.clone());
            } else if !fresh.is_empty() {
                changed.push(column.clone());
            }
        }
        let keys = self.keys();
        if !unmasked.is_empty() {
            Some(ProvenanceConflict::Unmasked(unmasked))
        } else if !keys.is_empty() && !incoming.keys().is_subset(&keys) {
            Some(ProvenanceConflict::OtherKey)
        } else {
            (!changed.is_empty()).then_some(ProvenanceConflict::OtherRules(changed))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(setup: &str, variants: &[&str]) -> Provenance {
        let variants = variants.iter().map(|variant| (*variant).to_owned()).collect();
        Provenance {
            masks: [("ssn".into(), ColumnMasks { setup: setup.into(), variants })].into(),
            ..Provenance::default()
        }
    }

    #[test]
    fn masks_conflict_only_where_a_setting_or_the_key_has_changed() {
        let ssn = || vec!["ssn".to_owned()];
        for (old, new, expected) in [
            (Provenance::default(), masked("s1", &["a"]), None),
            (masked("s1", &["a"]), masked("s2", &["a"]), None),
            (masked("s1", &["a"]), masked("s1", &["", "b"]), None),
            (masked("s1", &["", "a"]), masked("s2", &[""]), None),
            (masked("s1", &["a"]), masked("", &[""]), Some(ProvenanceConflict::Unmasked(ssn()))),
            (masked("", &[""]), masked("s1", &["a"]), Some(ProvenanceConflict::OtherRules(ssn()))),
            (masked("s1", &["a+b"]), masked("s2", &["a"]), Some(ProvenanceConflict::OtherRules(ssn()))),
            (
                masked("s1", &["a/p@k1", "b/q+c/p"]),
                masked("s2", &["b/q"]),
                Some(ProvenanceConflict::Unmasked(ssn())),
            ),
            (masked("s1", &["a"]), masked("s2", &["b/q"]), Some(ProvenanceConflict::Unmasked(ssn()))),
            (masked("s1", &["a/p"]), masked("s2", &["b/p+c/q"]), Some(ProvenanceConflict::OtherRules(ssn()))),
            (masked("s1", &["a/p"]), masked("s2", &["b"]), Some(ProvenanceConflict::OtherRules(ssn()))),
            (masked("s1", &["a"]), masked("s2", &["b@k1"]), Some(ProvenanceConflict::OtherRules(ssn()))),
            (masked("s1", &["a@k1"]), masked("s1", &["a@k2"]), Some(ProvenanceConflict::OtherKey)),
        ] {
            assert_eq!(old.mask_conflict(&new), expected, "{old:?} then {new:?}");
        }
    }
}
