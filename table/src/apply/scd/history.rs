//! One key's versions, and what a record does to the latest. A record that says when it took effect is placed by
//! [`super::timeline`].

use jiff::civil::DateTime;
use pipeline_api::Action;

use super::{
    record::{ColumnValues, DimensionRecord, InputKind, Row},
    times::{KeyTimes, TimeSet},
    version::{Period, Version, difference, pick, whole_number},
};
use crate::{
    operation::Operation,
    rows::Verdict,
    strategy::{ColumnRole, Dimension, Scd1Scope},
};

pub(super) const NEW_VERSION: Verdict = Verdict::Did(Action::Update, Some("new versions"));
pub(super) const CORRECTION: Verdict = Verdict::Did(Action::Update, Some("corrections"));
pub(super) const NO_ROW_TO_DELETE: Verdict = Verdict::Did(Action::Skip, Some("no row to delete"));

/// The versions of one key, as records are applied to them in memory.
pub struct History<'a> {
    pub dimension: &'a Dimension,
    /// Oldest first. A stored version is never taken out, since facts may refer to it.
    pub versions: Vec<Version>,
    pub times: KeyTimes,
    /// Set if the stored versions contradict each other. Every record of the key gets this verdict.
    pub corruption: Option<Verdict>,
    /// The versions' starts are in the order of the versions.
    pub(super) is_ordered: bool,
    /// The time of an assumed delete that has been undone in this window. If the delete comes again, it gets that time.
    pub(super) undone_delete: Option<DateTime>,
    /// The [`DimensionRecord::now`] of the record that is being applied, for the audit columns.
    pub(super) now: DateTime,
    /// That record's index in the window.
    pub(super) record: usize,
    /// How many of the oldest versions have yet to take the type 1 values of the version after them, and when those
    /// values came. Passing each change to every version at once would take quadratic time.
    unshared: Option<(usize, DateTime)>,
}

/// Whether a new version takes the column from the one before it, where its record has no value.
pub(super) fn is_carried(role: ColumnRole) -> bool {
    !role.is_bookkeeping() && role != ColumnRole::Automatic
}

impl<'a> History<'a> {
    pub fn new(dimension: &'a Dimension, mut rows: Vec<Row>, times: KeyTimes) -> Self {
        let start = |row: &Row| dimension.time(row, dimension.effective);
        rows.sort_by_cached_key(|row| {
            let [version, surrogate] =
                [dimension.version, dimension.surrogate].map(|it| whole_number(row, it));
            (dimension.is_open(row), version, start(row), dimension.end(row), surrogate)
        });
        let is_numbered_only = !dimension.can_close() && dimension.version.is_some();
        let corruption = (!is_numbered_only && rows.iter().filter(|row| dimension.is_open(row)).count() > 1)
            .then(|| Verdict::refused("history", "the table has several current rows for this key", None));
        let (starts, count): (Vec<_>, _) = (rows.iter().map(start).collect(), rows.len());
        let version = |(index, values): (usize, Row)| {
            let (start, next) = (starts[index], starts.get(index + 1).copied().flatten());
            let end = (index + 1 < count || !dimension.is_open(&values)).then(|| {
                // Without an expiration column, a version ends at its key's next event.
                let end = dimension.end(&values).or_else(|| times.deletes.first_from(start?));
                // The column may be too coarse to hold the next version's start.
                let meets_next = |next: &DateTime| end.is_none_or(|end| end >= dimension.round_down(*next));
                next.filter(meets_next).or(end).max(start).unwrap_or(DateTime::MIN)
            });
            Version { values, period: Period { start, end }, added_by: None, original: None }
        };
        Self {
            dimension,
            versions: rows.into_iter().enumerate().map(version).collect(),
            is_ordered: starts.is_sorted(),
            times,
            corruption,
            undone_delete: None,
            now: dimension.started,
            record: 0,
            unshared: None,
        }
    }

    /// The index of the open version.
    pub(super) fn current(&self) -> Option<usize> {
        self.versions.len().checked_sub(1).filter(|last| self.versions[*last].period.end.is_none())
    }

    /// The time of the latest record that was not a delete.
    pub(super) fn latest_record(&self) -> Option<DateTime> {
        self.versions.last()?.period.start.max(self.times.repeats.last())
    }

    /// The time of the latest event that the versions show.
    pub(super) fn latest(&self) -> Option<DateTime> {
        self.versions.last()?.period.end.max(self.latest_record())
    }

    pub(super) fn differs(&self, role: ColumnRole, values: &ColumnValues<'_>, version: &Version) -> bool {
        difference(self.dimension, role, values, &version.values).is_some()
    }

    /// The error for a record that changes a column which may not change.
    pub(super) fn forbidden_change(&self, record: &DimensionRecord<'_>) -> Option<Verdict> {
        let row = &self.versions[self.current().filter(|_| record.operation != Operation::Delete)?].values;
        let column = difference(self.dimension, ColumnRole::UpdateNotAllowed, record.values(), row)?;
        let name = &self.dimension.columns[column].name;
        Some(Verdict::refused("update_not_allowed", "the column may not change", Some(name)))
    }

    /// Applies a record in memory. `number` is its index in the window.
    pub fn apply(&mut self, record: &DimensionRecord<'_>, number: usize) -> Verdict {
        let (dimension, is_delete) = (self.dimension, record.operation == Operation::Delete);
        if let Some(error) = self.corruption.clone().or_else(|| self.forbidden_change(record)) {
            return error;
        }
        if is_delete && !dimension.can_close() {
            let cause = "a delete needs a column with the role `expiration` or `current`";
            return if self.versions.is_empty() {
                NO_ROW_TO_DELETE
            } else {
                Verdict::refused("operation", cause, None)
            };
        }
        (self.now, self.record) = (record.now, number);
        let refused = |cause| {
            let column = dimension.effective.map(|column| dimension.columns[column].name.as_str());
            Verdict::refused("effective_time", cause, column)
        };
        match record.time {
            Some(time) if !dimension.can_start_at(time) => {
                refused("the time is more precise than those of the table's versions")
            }
            Some(time) => self.place(record, time),
            None if record.is_dated && !is_delete => {
                refused("the record needs a time at which it took effect")
            }
            None => self.append(record),
        }
    }

    /// Applies a record as the key's latest, at the time of the change.
    pub(super) fn append(&mut self, record: &DimensionRecord<'_>) -> Verdict {
        let latest = self.latest();
        let time = self.dimension.now_after(record.now, latest);
        let Some(current) = self.current() else {
            return match record.operation {
                Operation::Delete => NO_ROW_TO_DELETE,
                Operation::Change => Verdict::lacks_a_row(),
                _ => {
                    let period = Period { start: Some(time), end: None };
                    self.add(self.versions.len(), None, &record.inserted, period, true);
                    Verdict::INSERTED
                }
            };
        };
        if record.operation == Operation::Delete {
            let time = self.undone_delete.filter(|time| Some(*time) > latest).unwrap_or(time);
            self.end_at(current, Some(time));
            if record.input != InputKind::Snapshot {
                self.times.assumed_delete = TimeSet::default();
                self.times.assumed_delete.insert(time);
            }
            return Verdict::DELETED;
        }
        if !self.differs(ColumnRole::Scd2, record.values(), &self.versions[current]) {
            return self.overwrite(current, record.values());
        }
        // An inclusive end cannot show a version that holds for no time.
        if !self.dimension.end_step.is_zero() && self.versions[current].period.start == Some(time) {
            self.correct(current, record.values(), true);
            return CORRECTION;
        }
        self.end_at(current, Some(time));
        self.add(current + 1, Some(current), record.values(), Period { start: Some(time), end: None }, true);
        NEW_VERSION
    }

    /// Makes the type 1 change of a record that agrees with a version in all else, if there is one.
    pub(super) fn overwrite(&mut self, index: usize, values: &ColumnValues<'_>) -> Verdict {
        if !self.differs(ColumnRole::Scd1, values, &self.versions[index]) {
            return Verdict::SKIPPED;
        }
        let version = &mut self.versions[index];
        version.copy(self.dimension, values, |role| matches!(role, ColumnRole::Scd1 | ColumnRole::NotUsed));
        version.stamp(self.dimension, ColumnRole::AuditScd1Change, self.now);
        self.share_type_1(index, true);
        Verdict::UPDATED
    }

    /// Gives a version the values of a record that takes the place of its own.
    pub(super) fn correct(&mut self, index: usize, values: &ColumnValues<'_>, is_latest: bool) {
        let is_type_1 = self.differs(ColumnRole::Scd1, values, &self.versions[index]);
        let version = &mut self.versions[index];
        version.copy(self.dimension, values, |role| is_carried(role) && role != ColumnRole::BusinessKey);
        version.stamp(self.dimension, ColumnRole::AuditScd2Change, self.now);
        if is_type_1 {
            version.stamp(self.dimension, ColumnRole::AuditScd1Change, self.now);
        }
        self.share_type_1(index, is_latest);
    }

    /// Where type 1 changes reach every version, they all have the values of the key's latest record. A version has
    /// just taken a record's values, and `is_latest` says whether it is that one.
    fn share_type_1(&mut self, index: usize, is_latest: bool) {
        let (dimension, is_type_1) = (self.dimension, |role| role == ColumnRole::Scd1);
        let other = (0..self.versions.len()).rfind(|other| *other != index);
        let Some(other) = other.filter(|_| dimension.scope == Scd1Scope::All) else { return };
        if !is_latest {
            let latest = pick(dimension, &self.versions[other].values, is_type_1);
            self.versions[index].copy(dimension, &latest, is_type_1);
        } else if self.differs(ColumnRole::Scd1, &self.versions[index].values, &self.versions[other]) {
            let latest = pick(dimension, &self.versions[index].values, is_type_1);
            // A record that is not late reads and changes only the last version and the one before it.
            let first = if index + 1 == self.versions.len() { other } else { 0 };
            for (_, version) in
                (first..).zip(&mut self.versions[first..]).filter(|(other, _)| *other != index)
            {
                version.copy(dimension, &latest, is_type_1);
                version.stamp(dimension, ColumnRole::AuditScd1Change, self.now);
            }
            self.unshared = Some((first, self.now));
        }
    }

    /// Brings the older versions' type 1 values up to date. It must be called before any of them is read.
    pub(super) fn finish_sharing(&mut self) {
        let Some((count, time)) = self.unshared.take() else { return };
        let is_type_1 = |role| role == ColumnRole::Scd1;
        let latest = pick(self.dimension, &self.versions[count].values, is_type_1);
        for version in &mut self.versions[..count] {
            version.copy(self.dimension, &latest, is_type_1);
            version.stamp(self.dimension, ColumnRole::AuditScd1Change, time);
        }
    }

    /// Closes a version, moves its end, or opens it again.
    pub(super) fn end_at(&mut self, index: usize, end: Option<DateTime>) {
        let version = self.versions[index].edit();
        version.period.end = end;
        version.stamp(self.dimension, ColumnRole::AuditScd2Change, self.now);
    }

    /// Adds a version at `index`. Where `values` lacks a field, the version that it changes, if any, gives the value.
    pub(super) fn add(
        &mut self,
        index: usize,
        changed: Option<usize>,
        values: &ColumnValues<'_>,
        period: Period,
        is_latest: bool,
    ) {
        let (dimension, changed) = (self.dimension, changed.map(|index| &self.versions[index]));
        let carried = changed.map(|version| pick(dimension, &version.values, is_carried));
        let mut version = Version {
            values: carried.unwrap_or_else(|| vec![None; dimension.roles.len()]),
            period,
            added_by: Some(self.record),
            original: None,
        };
        version.copy(dimension, values, |role| !role.is_bookkeeping());
        // All the versions spell the key as the first does.
        if let Some(first) = self.versions.first() {
            version.copy(dimension, &first.values, |role| role == ColumnRole::BusinessKey);
        }
        version.stamp(dimension, ColumnRole::AuditCreated, self.now);
        if let Some(changed) = changed {
            version.stamp(dimension, ColumnRole::AuditScd2Change, self.now);
            if self.differs(ColumnRole::Scd1, values, changed) {
                version.stamp(dimension, ColumnRole::AuditScd1Change, self.now);
            }
        }
        self.versions.insert(index, version);
        self.share_type_1(index, is_latest);
    }
}
