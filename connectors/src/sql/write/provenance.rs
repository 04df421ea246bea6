//! What a table remembers of its rows: where they were copied from, and how each column was masked.
//! The ledger stores it as JSON. This file only compares; `overwrite.rs` acts on the result.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_data::{Column, same_name};
use pipeline_table::schema::TableName;
use serde::{Deserialize, Serialize};

use crate::sql::identity::Identity;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Provenance {
    /// Set by a destination with `copy_of`.
    pub source: Option<SourceTable>,
    /// See [`pipeline_table::schema::TableSchema::id`].
    pub table_id: String,
    /// Its copy's last commit left rows in it. Only a copy that brings just what is new keeps this up to date.
    pub is_filled: bool,
    /// By column. A column that no load has been seen to write is not listed.
    pub masks: BTreeMap<String, ColumnMasks>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SourceDatabase {
    /// Its URL, without a password.
    pub address: String,
    pub identity: Identity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SourceTable {
    pub database: SourceDatabase,
    pub table: TableName,
    /// The PostgreSQL replication slot through which its changes came.
    pub slot: Option<String>,
    /// Its copy marks or closes the rows that it deletes.
    pub keeps_deleted_rows: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnMasks {
    /// The [`pipeline_api::MaskSetup`] of the last pipeline that wrote the column.
    setup: String,
    /// Each way in which its values were masked: the rules' fingerprints joined by `+`, or [`CLEAR`].
    /// There are several ways where a pipeline's branches mask differently.
    ways: BTreeSet<String>,
}

const CLEAR: &str = "";

/// Whether `way` has no rule for the column, or for a nested part of it, that `earlier` masked.
fn leaves_in_clear(way: &str, earlier: &str) -> bool {
    // A rule for the whole column has no part.
    fn parts(way: &str) -> impl Iterator<Item = Option<&str>> {
        let rules = way.split('+').filter(|rule| *rule != CLEAR);
        rules.map(|rule| rule.split('@').next()?.split_once('/').map(|(_, part)| part))
    }
    parts(earlier).any(|part| !parts(way).any(|own| own.is_none() || own == part))
}

/// Why new rows must not join a table's old ones.
#[derive(Debug, PartialEq)]
pub(super) enum Conflict {
    /// The table's rows were not copied from the same source.
    OtherSource,
    /// These columns were masked, and are now in clear.
    Unmasked(Vec<String>),
    OtherKey,
    /// These columns have a new or changed rule.
    OtherRules(Vec<String>),
}

impl SourceDatabase {
    /// Where a failover gives the server another identity, its address stands for it too.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.identity.is_same_source(&other.identity)
            || (self.address == other.address && !self.identity.outlasts_failover)
    }
}

impl SourceTable {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.table == other.table && self.database.is_same(&other.database)
    }
}

impl ColumnMasks {
    pub(super) fn was_always_clear(&self) -> bool {
        self.ways.iter().all(|way| way == CLEAR)
    }
}

impl Provenance {
    /// Notes how a field that is about to be written has been masked. Returns whether that is news.
    pub(super) fn observe(&mut self, field: &Column, setup: &str) -> bool {
        let rules = field.masking.iter().flat_map(|masking| &masking.fingerprints);
        let way = rules.map(String::as_str).collect::<Vec<_>>().join("+");
        let has_only_nulls = || !field.values.is_empty() && field.filled().count_set_bits() == 0;
        if self.masks.get(&*field.name).is_some_and(|known| known.ways.contains(&way))
            || (way == CLEAR && has_only_nulls())
        {
            return false;
        }
        let known = self.masks.entry(field.name.to_string()).or_default();
        known.setup = setup.to_owned();
        known.ways.insert(way)
    }

    /// Makes this the provenance of its own rows and of the `later` ones together.
    pub(super) fn add(&mut self, later: Self) {
        self.source = later.source.or(self.source.take());
        for (column, ColumnMasks { setup, ways }) in later.masks {
            let known = self.masks.entry(column).or_default();
            known.setup = setup;
            known.ways.extend(ways);
        }
    }

    /// Whether a pipeline that masks has loaded the table, even if none of its columns needed a rule.
    pub(super) fn was_masked(&self) -> bool {
        self.masks.values().any(|column| !column.setup.is_empty())
    }

    /// The fingerprints of the mask keys.
    pub(super) fn keys(&self) -> BTreeSet<&str> {
        let rules = self.masks.values().flat_map(|column| &column.ways).flat_map(|way| way.split('+'));
        rules.filter_map(|rule| Some(rule.split_once('@')?.1)).collect()
    }

    /// Whether `incoming` masks the column in a way that the table's own rows don't have.
    pub(super) fn has_other_masks(&self, incoming: &Self, column: &str) -> bool {
        let [old, new] =
            [self, incoming].map(|one| one.masks.iter().find(|(name, _)| same_name(name, column)));
        old.zip(new).is_some_and(|((_, old), (_, new))| !new.ways.is_subset(&old.ways))
    }

    /// The gravest way in which the masks of `incoming` rows differ from those of the table's own.
    pub(super) fn mask_conflict(&self, incoming: &Self) -> Option<Conflict> {
        let (mut unmasked, mut changed) = (Vec::new(), Vec::new());
        for (column, new) in &incoming.masks {
            // Under unchanged settings, a new way is only a branch that had no records before.
            let Some(old) = self.masks.get(column).filter(|old| old.setup != new.setup) else { continue };
            let fresh: Vec<&String> = new.ways.difference(&old.ways).collect();
            if fresh.iter().any(|way| old.ways.iter().all(|earlier| leaves_in_clear(way, earlier))) {
                unmasked.push(column.clone());
            } else if !fresh.is_empty() {
                changed.push(column.clone());
            }
        }
        let keys = self.keys();
        if !unmasked.is_empty() {
            Some(Conflict::Unmasked(unmasked))
        } else if !keys.is_empty() && !incoming.keys().is_subset(&keys) {
            Some(Conflict::OtherKey)
        } else {
            (!changed.is_empty()).then_some(Conflict::OtherRules(changed))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(setup: &str, ways: &[&str]) -> Provenance {
        let ways = ways.iter().map(|way| (*way).to_owned()).collect();
        Provenance {
            masks: [("ssn".into(), ColumnMasks { setup: setup.into(), ways })].into(),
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
            (masked("s1", &["a"]), masked("", &[""]), Some(Conflict::Unmasked(ssn()))),
            (masked("", &[""]), masked("s1", &["a"]), Some(Conflict::OtherRules(ssn()))),
            (masked("s1", &["a+b"]), masked("s2", &["a"]), Some(Conflict::OtherRules(ssn()))),
            (masked("s1", &["a/p@k1", "b/q+c/p"]), masked("s2", &["b/q"]), Some(Conflict::Unmasked(ssn()))),
            (masked("s1", &["a"]), masked("s2", &["b/q"]), Some(Conflict::Unmasked(ssn()))),
            (masked("s1", &["a/p"]), masked("s2", &["b/p+c/q"]), Some(Conflict::OtherRules(ssn()))),
            (masked("s1", &["a/p"]), masked("s2", &["b"]), Some(Conflict::OtherRules(ssn()))),
            (masked("s1", &["a"]), masked("s2", &["b@k1"]), Some(Conflict::OtherRules(ssn()))),
            (masked("s1", &["a@k1"]), masked("s1", &["a@k2"]), Some(Conflict::OtherKey)),
        ] {
            assert_eq!(old.mask_conflict(&new), expected, "{old:?} then {new:?}");
        }
    }
}
