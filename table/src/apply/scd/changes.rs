//! The writes that bring a table's versions of a key up to date with a [`History`].

use pipeline_data::Value;

use super::{
    history::History,
    record::Row,
    version::{Period, Version, difference, pick, whole_number},
};
use crate::{
    rows::same_value,
    strategy::{ColumnRole, Scd1Scope},
};

/// A change to stored rows.
pub struct RowUpdate {
    /// A key's updates are made in the order of their turns, so that no two of its rows ever have one number.
    pub turn: usize,
    /// The values that find the rows.
    pub address: Row,
    /// Only a row whose expiration is null is meant.
    pub has_null_end: bool,
    pub values: Row,
    /// How many rows the update must reach.
    pub rows: usize,
}

/// What to write for a key. The updates come first.
#[derive(Default)]
pub struct HistoryChanges {
    pub updates: Vec<RowUpdate>,
    /// The new versions, each with the index of the record that made it.
    pub added: Vec<(usize, Row)>,
}

impl HistoryChanges {
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty() && self.added.is_empty()
    }

    fn update(&mut self, (address, has_null_end): (Row, bool), values: Row, rows: usize) {
        self.updates.push(RowUpdate { turn: self.updates.len(), address, has_null_end, values, rows });
    }
}

impl History<'_> {
    /// The net effect of the records applied, so that a change which was undone writes nothing.
    pub(super) fn changes(&self) -> HistoryChanges {
        let (dimension, mut changes) = (self.dimension, HistoryChanges::default());
        if self.versions.iter().all(|version| version.added_by.is_none() && version.original.is_none()) {
            return changes;
        }
        let stored = || self.versions.iter().filter(|version| version.added_by.is_none());
        let is_everywhere = dimension.scope == Scd1Scope::All;
        if is_everywhere && let Some(version) = stored().rfind(|it| self.has_changed(ColumnRole::Scd1, it)) {
            let is_type_1 = |role| {
                matches!(role, ColumnRole::Scd1 | ColumnRole::AuditScd1Change | ColumnRole::AuditLastChanged)
            };
            let key = pick(dimension, &version.values, |role| role == ColumnRole::BusinessKey);
            changes.update((key, false), pick(dimension, &version.values, is_type_1), stored().count());
        }
        for version in stored() {
            let Some((row, period)) = &version.original else { continue };
            let [type_1, type_2, unused] = [ColumnRole::Scd1, ColumnRole::Scd2, ColumnRole::NotUsed]
                .map(|it| self.has_changed(it, version));
            let (is_type_1, is_type_2) =
                (type_1 && (unused || !is_everywhere), type_2 || version.period != *period);
            if !is_type_1 && !is_type_2 {
                continue;
            }
            let mut values = pick(dimension, &version.values, |role| match role {
                ColumnRole::Scd1 | ColumnRole::AuditScd1Change => is_type_1,
                ColumnRole::Scd2 => type_2,
                ColumnRole::NotUsed => type_1 || type_2,
                ColumnRole::AuditScd2Change => is_type_2,
                other => other == ColumnRole::AuditLastChanged,
            });
            self.write_period(&mut values, version.period, Some(*period));
            if values.iter().any(Option::is_some) {
                changes.update(self.address(row, *period), values, 1);
            }
        }
        let numbers = self.numbers();
        for (version, number) in self.versions.iter().zip(numbers).rev() {
            let numbered = |mut row: Row| {
                dimension.version.into_iter().for_each(|column| row[column] = number.map(Value::Long));
                row
            };
            if let Some(record) = version.added_by {
                let mut row = numbered(version.values.clone());
                self.write_period(&mut row, version.period, None);
                changes.added.push((record, row));
            } else if number != whole_number(&version.values, dimension.version) {
                let finds_row = |role| matches!(role, ColumnRole::BusinessKey | ColumnRole::Version);
                let values = numbered(vec![None; dimension.roles.len()]);
                changes.update((pick(dimension, &version.values, finds_row), false), values, 1);
            }
        }
        changes.added.reverse();
        changes
    }

    fn has_changed(&self, role: ColumnRole, version: &Version) -> bool {
        let differs =
            |(row, _): &(Row, Period)| difference(self.dimension, role, &version.values, row).is_some();
        version.original.as_ref().is_some_and(differs)
    }

    /// Each version's number. A stored version keeps its own, unless the new ones before it need that.
    fn numbers(&self) -> Vec<Option<i64>> {
        let stored = |version: &Version| whole_number(&version.values, self.dimension.version);
        let (mut next, mut follows_new) = (self.versions.iter().find_map(stored).unwrap_or(1), false);
        let number = |version: &Version| {
            follows_new |= version.added_by.is_some();
            let number = match version.added_by {
                Some(_) => next,
                None if follows_new => stored(version)?.max(next),
                None => stored(version)?,
            };
            next = number.saturating_add(1);
            Some(number)
        };
        self.versions.iter().map(number).collect()
    }

    /// Sets the columns that show a period, as far as it differs from the one that the row has.
    fn write_period(&self, row: &mut Row, period: Period, stored: Option<Period>) {
        let dimension = self.dimension;
        if let Some((column, start)) = dimension.effective.zip(period.start)
            && stored.is_none_or(|stored| stored.start != period.start)
        {
            row[column] = Some(dimension.moment(column, start));
        }
        if stored.is_some_and(|stored| stored.end == period.end) {
            return;
        }
        if let Some(column) = dimension.expiration {
            row[column] = Some(dimension.expiration_at(column, period.end));
        }
        if let Some(column) = dimension.current {
            row[column] =
                Some(if period.end.is_none() { &dimension.active } else { &dimension.inactive }.clone());
        }
    }

    /// The values that find a stored row and no other, and whether its expiration must also be null.
    fn address(&self, row: &Row, period: Period) -> (Row, bool) {
        let (dimension, is_open) = (self.dimension, period.end.is_none());
        let mut address = pick(dimension, row, |role| role == ColumnRole::BusinessKey);
        let filled = |column: &usize| row[*column].as_ref().is_some_and(|value| !value.is_null());
        let has_null_end = is_open && dimension.expiration.is_some_and(|column| !filled(&column));
        if has_null_end || (!dimension.can_close() && dimension.version.is_none()) {
            return (address, has_null_end);
        }
        let is_active =
            |column: &usize| row[*column].as_ref().is_some_and(|flag| same_value(flag, &dimension.active));
        let flag = dimension.current.filter(|column| is_open && is_active(column));
        if let Some(column) =
            [dimension.surrogate, dimension.version, flag].into_iter().flatten().find(filled)
        {
            address[column].clone_from(&row[column]);
            return (address, false);
        }
        let start = dimension.effective.zip(period.start);
        start.into_iter().for_each(|(column, start)| address[column] = Some(dimension.moment(column, start)));
        let shares_start =
            self.versions.iter().any(|other| other.period.is_empty() && other.period.start == period.start);
        if let Some(column) = dimension.expiration.filter(|_| start.is_none() || shares_start) {
            address[column] = Some(dimension.expiration_at(column, period.end));
        }
        (address, false)
    }
}
