//! One key's versions, and what a record does to them.

use jiff::civil::DateTime;
use pipeline_api::Action;
use pipeline_data::Value;

use super::record::{ColumnValues, DimensionRecord, InputKind, Version};
use crate::{
    operation::Operation,
    rows::{Verdict, same_value},
    strategy::{ColumnRole, Dimension, Scd1Scope},
};

/// The versions of one key, as records are applied to them in memory.
pub struct History<'a> {
    pub dimension: &'a Dimension,
    /// Oldest first: the versions in the table, and then one for each of `added_by`.
    pub versions: Vec<Version>,
    /// For each new version, the index of the record that added it.
    pub added_by: Vec<usize>,
    /// The last stored version as it is in the table. Set when that version is first changed in memory.
    pub original: Option<Version>,
    /// The [`DimensionRecord::now`] of the record that is being applied, for the audit columns.
    now: DateTime,
    /// Set if the stored versions contradict each other. Every record of the key gets this verdict.
    pub corruption: Option<Verdict>,
}

fn whole_number(row: &ColumnValues<'_>, column: Option<usize>) -> Option<i64> {
    row[column?].as_ref()?.borrowed().into_text().parse().ok()
}

pub(super) fn late_change() -> Verdict {
    Verdict::refused(
        "late_change",
        "the table has later changes to this key, and its history lacks this one",
        None,
    )
}

impl<'a> History<'a> {
    pub fn new(dimension: &'a Dimension, versions: Vec<Version>) -> Self {
        let mut history = Self {
            dimension,
            versions: Vec::new(),
            added_by: Vec::new(),
            original: None,
            now: dimension.started,
            corruption: None,
        };
        let mut sorted = versions;
        sorted.sort_by_cached_key(|row| {
            let times = (history.start(row), history.end(row));
            (
                history.is_open(row),
                whole_number(row, dimension.version),
                times,
                whole_number(row, dimension.surrogate),
            )
        });
        let is_numbered_only = dimension.current_indicator().is_none() && dimension.version.is_some();
        if !is_numbered_only && sorted.iter().filter(|row| history.is_open(row)).count() > 1 {
            history.corruption =
                Some(Verdict::refused("history", "the table has several current rows for this key", None));
        } else if sorted.last().and_then(|row| history.end(row)).is_some_and(|end| end.year() == 9999) {
            let cause =
                "this key's row expires in the year 9999, and a current row must have a null expiration";
            history.corruption = Some(Verdict::refused("history", cause, None));
        }
        history.versions = sorted;
        history
    }

    pub fn start(&self, row: &Version) -> Option<DateTime> {
        self.dimension.time(row, self.dimension.effective)
    }

    pub(crate) fn end(&self, row: &Version) -> Option<DateTime> {
        self.dimension.time(row, self.dimension.expiration)
    }

    /// Whether a version has not been closed.
    pub(super) fn is_open(&self, row: &Version) -> bool {
        match (self.dimension.expiration, self.dimension.current) {
            (Some(expiration), _) => row[expiration].as_ref().is_none_or(Value::is_null),
            (_, Some(flag)) => {
                row[flag].as_ref().is_some_and(|flag| same_value(flag, &self.dimension.active))
            }
            _ => true,
        }
    }

    pub fn current(&self) -> Option<&Version> {
        self.versions.last().filter(|row| self.is_open(row))
    }

    pub(super) fn stored_versions(&self) -> usize {
        self.versions.len() - self.added_by.len()
    }

    /// The first column of this role in which the values differ from the row.
    pub(crate) fn difference(
        &self,
        role: ColumnRole,
        values: &ColumnValues<'_>,
        row: &ColumnValues<'_>,
    ) -> Option<usize> {
        (0..row.len()).filter(|column| self.dimension.roles[*column] == role).find(|&column| {
            values[column]
                .as_ref()
                .is_some_and(|value| !same_value(value, row[column].as_ref().unwrap_or(&Value::Null)))
        })
    }

    /// The error for a record that changes a column which may not change.
    pub(super) fn forbidden_change(&self, record: &DimensionRecord<'_>) -> Option<Verdict> {
        if record.operation == Operation::Delete {
            return None;
        }
        let row = self.current()?;
        let name = &self.dimension.columns
            [self.difference(ColumnRole::UpdateNotAllowed, record.values(), row)?]
        .name;
        Some(Verdict::refused("update_not_allowed", "the column may not change", Some(name)))
    }

    /// Whether the closed versions in the table already show what a record says of a time.
    fn already_shows(&self, record: &DimensionRecord<'_>, time: DateTime) -> bool {
        let stored = &self.versions[..self.stored_versions()];
        // Without an expiration column, a version ends where the next begins.
        let end = |index: usize| {
            self.end(&stored[index]).or_else(|| stored.get(index + 1).and_then(|next| self.start(next)))
        };
        let covers = |index: usize| {
            self.start(&stored[index]) <= Some(time) && end(index).is_some_and(|end| time < end)
        };
        let was_closed = |index: &usize| {
            index + 1 < stored.len() || !self.is_open(self.original.as_ref().unwrap_or(&stored[*index]))
        };
        let mut closed = (0..stored.len()).filter(was_closed);
        match record.operation {
            Operation::Delete => closed.any(|index| end(index) == Some(time)),
            _ => closed
                .filter(|index| match record.input {
                    InputKind::Incremental => covers(*index),
                    // Of several changes at one time, all but the last cover none.
                    InputKind::Full => covers(*index) || self.start(&stored[*index]) == Some(time),
                    // A key that returned has a version that is later than its record.
                    InputKind::Snapshot => end(*index).is_some_and(|end| time <= end),
                })
                .any(|index| self.difference(ColumnRole::Scd2, record.values(), &stored[index]).is_none()),
        }
    }

    /// Applies a record in memory. `number` is its index in the window.
    pub fn apply(&mut self, record: &DimensionRecord<'_>, number: usize) -> Verdict {
        let (dimension, is_delete) = (self.dimension, record.operation == Operation::Delete);
        if let Some(error) = self.corruption.clone().or_else(|| self.forbidden_change(record)) {
            return error;
        }
        if let Some(column) = dimension.effective
            && record.is_dated
            && record.time.is_none()
            && !is_delete
        {
            return Verdict::refused(
                "effective_time",
                "the record needs a time at which it took effect",
                Some(&dimension.columns[column].name),
            );
        }
        let latest = self.versions.last().and_then(|row| self.end(row).or(self.start(row)));
        let mut time = record.time;
        if let Some(stated) = time {
            let (is_shown, is_past) =
                (self.already_shows(record, stated), latest.is_some_and(|latest| stated < latest));
            let repeats_current = || {
                let is_same =
                    |row: &Version| self.difference(ColumnRole::Scd2, record.values(), row).is_none();
                !is_delete && self.current().is_some_and(is_same)
            };
            if (is_shown || is_past) && record.input == InputKind::Snapshot && record.is_last && !is_delete {
                time = None;
            } else if is_shown || (is_past && record.input == InputKind::Snapshot && repeats_current()) {
                return Verdict::SKIPPED;
            } else if is_past {
                return late_change();
            }
        }
        self.now = record.now;
        let time = time.unwrap_or_else(|| dimension.now_after(record.now, latest));
        let Some(current) = self.current() else {
            return match record.operation {
                Operation::Delete => Verdict::Did(Action::Skip, Some("no row to delete")),
                Operation::Change => Verdict::lacks_a_row(),
                _ => {
                    self.overwrite(&record.inserted, false);
                    self.add(vec![None; dimension.roles.len()], &record.inserted, time, number);
                    Verdict::INSERTED
                }
            };
        };
        if is_delete {
            if dimension.current_indicator().is_none() {
                return Verdict::refused(
                    "operation",
                    "a delete needs a column with the role `expiration` or `current`",
                    None,
                );
            }
            self.close(time);
            return Verdict::DELETED;
        }
        let [is_type_1, is_type_2] = [ColumnRole::Scd1, ColumnRole::Scd2]
            .map(|role| self.difference(role, record.values(), current).is_some());
        if is_type_2 {
            // A field that the record lacks keeps its value.
            let is_carried = |role: &ColumnRole| !role.is_bookkeeping() && *role != ColumnRole::Automatic;
            let carried = current
                .iter()
                .zip(&dimension.roles)
                .map(|(value, role)| if is_carried(role) { value.clone() } else { None })
                .collect();
            self.overwrite(record.values(), false);
            self.close(time);
            let version = self.add(carried, record.values(), time, number);
            dimension.stamp(version, ColumnRole::AuditScd2Change, record.now);
            if is_type_1 {
                dimension.stamp(version, ColumnRole::AuditScd1Change, record.now);
            }
            Verdict::Did(Action::Update, Some("new versions"))
        } else if is_type_1 {
            self.overwrite(record.values(), true);
            Verdict::UPDATED
        } else {
            Verdict::SKIPPED
        }
    }

    /// The versions from the last stored one on, which are those that can change.
    fn editable(&mut self) -> &mut [Version] {
        let last_stored = self.stored_versions().checked_sub(1);
        if self.original.is_none() {
            self.original = last_stored.map(|index| self.versions[index].clone());
        }
        &mut self.versions[last_stored.unwrap_or(0)..]
    }

    /// Makes a type 1 change: to every version if that is the scope, and otherwise to the latest version if `in_place`
    /// is set.
    fn overwrite(&mut self, values: &ColumnValues<'_>, in_place: bool) {
        let (dimension, now) = (self.dimension, self.now);
        let is_new =
            self.versions.last().is_some_and(|row| self.difference(ColumnRole::Scd1, values, row).is_some());
        let reach = if dimension.scope == Scd1Scope::All && is_new { usize::MAX } else { in_place.into() };
        for (age, row) in self.editable().iter_mut().rev().take(reach).enumerate() {
            copy(dimension, values, row, |role| {
                role == ColumnRole::Scd1 || (role == ColumnRole::NotUsed && in_place && age == 0)
            });
            for role in [ColumnRole::AuditScd1Change, ColumnRole::AuditLastChanged] {
                dimension.stamp(row, role, now);
            }
        }
    }

    fn close(&mut self, time: DateTime) {
        let (dimension, now) = (self.dimension, self.now);
        let Some(row) = self.editable().last_mut() else { return };
        if let Some(column) = dimension.expiration {
            row[column] = Some(dimension.moment(column, time));
        }
        if let Some(column) = dimension.current {
            row[column] = Some(dimension.inactive.clone());
        }
        for role in [ColumnRole::AuditScd2Change, ColumnRole::AuditLastChanged] {
            dimension.stamp(row, role, now);
        }
    }

    fn add(
        &mut self,
        mut row: Version,
        values: &ColumnValues<'_>,
        time: DateTime,
        record: usize,
    ) -> &mut Version {
        let dimension = self.dimension;
        copy(dimension, values, &mut row, |role| !role.is_bookkeeping() && role != ColumnRole::BusinessKey);
        // All the versions spell the key as the first does.
        copy(dimension, self.versions.first().map_or(values, |first| first), &mut row, |role| {
            role == ColumnRole::BusinessKey
        });
        let last = self.versions.last().and_then(|last| whole_number(last, dimension.version)).unwrap_or(0);
        if let Some(column) = dimension.version {
            row[column] = Some(last.saturating_add(1).into());
        }
        if let Some(column) = dimension.effective {
            row[column] = Some(dimension.moment(column, time));
        }
        if let Some(column) = dimension.expiration {
            row[column] = Some(Value::Null);
        }
        if let Some(column) = dimension.current {
            row[column] = Some(dimension.active.clone());
        }
        for role in [ColumnRole::AuditCreated, ColumnRole::AuditLastChanged] {
            dimension.stamp(&mut row, role, self.now);
        }
        self.added_by.push(record);
        self.versions.push_mut(row)
    }
}

fn copy(
    dimension: &Dimension,
    from: &ColumnValues<'_>,
    to: &mut Version,
    wanted: impl Fn(ColumnRole) -> bool,
) {
    for ((slot, value), role) in to.iter_mut().zip(from).zip(&dimension.roles) {
        if let Some(value) = value
            && wanted(*role)
        {
            *slot = Some(value.clone().into_owned());
        }
    }
}
