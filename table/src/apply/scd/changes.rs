//! The writes that bring a table's versions of a key up to date with a [`History`].

use super::{history::History, record::Version};
use crate::strategy::{ColumnRole, Scd1Scope};

/// What to write for a key. Each update is a pair: the values that find its rows, and the new values.
#[derive(Default)]
pub struct HistoryChanges {
    /// A type 1 change to every version.
    pub everywhere: Option<(Version, Version)>,
    /// A change to the current version, which may close it.
    pub current: Option<(Version, Version)>,
    /// The new versions, each with the index of the record that made it.
    pub added: Vec<(usize, Version)>,
}

impl HistoryChanges {
    pub fn is_empty(&self) -> bool {
        self.everywhere.is_none() && self.current.is_none() && self.added.is_empty()
    }
}

impl History<'_> {
    /// The net effect of the records applied, so that a change which was undone writes nothing.
    pub(crate) fn changes(&self) -> HistoryChanges {
        let (dimension, stored) = (self.dimension, self.stored_versions());
        let added = self.added_by.iter().copied().zip(self.versions[stored..].iter().cloned()).collect();
        let Some(original) = &self.original else {
            return HistoryChanges { added, ..HistoryChanges::default() };
        };
        let now = &self.versions[stored - 1];
        let pick = |row: &Version, wanted: &dyn Fn(ColumnRole) -> bool| -> Version {
            row.iter()
                .zip(&dimension.roles)
                .map(|(value, role)| if wanted(*role) { value.clone() } else { None })
                .collect()
        };
        let is_overwritten = self.difference(ColumnRole::Scd1, now, original).is_some();
        let is_closed = self.is_open(original) && !self.is_open(now);
        let is_type_1 = |role| {
            matches!(role, ColumnRole::Scd1 | ColumnRole::AuditScd1Change | ColumnRole::AuditLastChanged)
        };
        let is_closing = |role| {
            matches!(
                role,
                ColumnRole::Expiration
                    | ColumnRole::Current
                    | ColumnRole::AuditScd2Change
                    | ColumnRole::AuditLastChanged
            )
        };
        let finds_current = match (dimension.expiration, dimension.current) {
            (Some(_), _) => ColumnRole::BusinessKey,
            (_, Some(_)) => ColumnRole::Current,
            _ => ColumnRole::Version,
        };
        let everywhere = (is_overwritten && dimension.scope == Scd1Scope::All)
            .then(|| (pick(original, &|role| role == ColumnRole::BusinessKey), pick(now, &is_type_1)));
        let current = (self.is_open(original) && (is_overwritten || is_closed)).then(|| {
            let written = |role| {
                (is_overwritten && (is_type_1(role) || role == ColumnRole::NotUsed))
                    || (is_closed && is_closing(role))
            };
            (
                pick(original, &|role| role == ColumnRole::BusinessKey || role == finds_current),
                pick(now, &written),
            )
        });
        HistoryChanges { everywhere, current, added }
    }
}
