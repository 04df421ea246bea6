//! Places a record that says when it took effect among its key's versions.
//!
//! The versions end up as if all the key's records had come in the order of their times, and the last to come for one
//! time had been the only one. A stored version may be shortened, lengthened or corrected, but it keeps its row.

use jiff::civil::DateTime;
use pipeline_api::Action;

use super::{
    history::{CORRECTION, History, NEW_VERSION, NO_ROW_TO_DELETE, is_carried},
    record::{DimensionRecord, InputKind},
    times::TimeSet,
    version::{Period, Version, pick},
};
use crate::{
    operation::Operation,
    rows::Verdict,
    strategy::{ColumnRole, Scd1Scope},
};

const LATE: &str = "late changes";

impl History<'_> {
    pub(super) fn place(&mut self, record: &DimensionRecord<'_>, time: DateTime) -> Verdict {
        let is_delete = record.operation == Operation::Delete;
        if record.input != InputKind::Snapshot {
            self.undo_assumed_delete(time);
        }
        let is_late = Some(time) < self.latest();
        if is_late {
            self.finish_sharing();
        }
        if is_late && record.input == InputKind::Snapshot {
            if record.is_last && !(is_delete && self.current().is_none()) {
                return self.append(record);
            } else if !is_delete && self.has_returned_with(record, time) {
                return Verdict::SKIPPED;
            }
        }
        let next = if !is_late {
            self.versions.len()
        } else if self.is_ordered {
            self.versions.partition_point(|version| version.period.start <= Some(time))
        } else {
            return Verdict::refused(
                "history",
                "this key's versions are not in the order of their times",
                None,
            );
        };
        let covering = next.checked_sub(1).filter(|index| self.versions[*index].period.ends_after(time));
        let verdict = match covering {
            _ if is_delete => self.delete_at(covering, time),
            Some(index) => self.change_at(index, record, time),
            None => self.fill_gap(next, record, time),
        };
        match verdict {
            Verdict::Did(Action::Insert, _) | Verdict::Did(Action::Update, Some("new versions"))
                if is_late =>
            {
                Verdict::Did(Action::Update, Some(LATE))
            }
            Verdict::Did(Action::Delete, _) if is_late => Verdict::Did(Action::Delete, Some(LATE)),
            other => other,
        }
    }

    /// A delete without a time was given that of its run. A record that follows it, and is no older than the key's other
    /// records, shows that this was too late.
    fn undo_assumed_delete(&mut self, time: DateTime) {
        let Some(end) = self.times.assumed_delete.last().filter(|end| time < *end) else { return };
        let is_last_end =
            |last: &Version| last.period.end == Some(end) || self.dimension.expiration.is_none();
        if self.versions.last().is_some_and(is_last_end) && Some(time) >= self.latest_record() {
            self.end_at(self.versions.len() - 1, None);
            (self.undone_delete, self.times.assumed_delete) = (Some(end), TimeSet::default());
        }
    }

    /// Whether the key came back with the record's values after its time. A snapshot's key that returns gets a version
    /// that is later than its record.
    fn has_returned_with(&self, record: &DimensionRecord<'_>, time: DateTime) -> bool {
        let is_gap =
            |pair: &[Version]| pair[0].period.end < pair[1].period.start && pair[1].period.start > Some(time);
        let Some(gap) = self.versions.windows(2).position(is_gap) else { return false };
        self.versions[gap + 1..]
            .iter()
            .any(|version| !self.differs(ColumnRole::Scd2, record.values(), version))
    }

    /// The time of the next record that agreed with a version.
    fn next_repeat(&self, index: usize, time: DateTime) -> Option<DateTime> {
        self.times.repeats.first_after(time).filter(|next| self.versions[index].period.ends_after(*next))
    }

    /// Takes from a version the time until its key's next event. Returns where a version for that period belongs, and the
    /// period.
    fn vacate(&mut self, index: usize, time: DateTime) -> (usize, Period) {
        let (dimension, old) = (self.dimension, self.versions[index].period);
        let resumes = self.next_repeat(index, time);
        let vacated = Period { start: Some(time), end: resumes.or(old.end) };
        if resumes.is_some() && old.start == Some(time) {
            let version = self.versions[index].edit();
            version.period.start = resumes;
            version.stamp(dimension, ColumnRole::AuditScd2Change, self.now);
            return (index, vacated);
        }
        self.end_at(index, Some(time));
        if resumes.is_some() {
            let same = pick(dimension, &self.versions[index].values, is_carried);
            self.add(index + 1, Some(index), &same, Period { start: resumes, ..old }, false);
        }
        (index + 1, vacated)
    }

    fn delete_at(&mut self, covering: Option<usize>, time: DateTime) -> Verdict {
        self.times.deletes.insert(time);
        self.times.repeats.remove(time);
        let Some(index) = covering else {
            let is_shown = self.versions.iter().any(|version| version.period.end == Some(time));
            return if is_shown { Verdict::SKIPPED } else { NO_ROW_TO_DELETE };
        };
        // Only the version's end may show the delete that closed it.
        let next_start = self.versions.get(index + 1).and_then(|next| next.period.start);
        if let Some(end) = self.versions[index].period.end.filter(|end| Some(*end) != next_start) {
            self.times.deletes.insert(end);
        }
        self.vacate(index, time);
        Verdict::DELETED
    }

    /// Applies a record to the version that covers its time.
    fn change_at(&mut self, index: usize, record: &DimensionRecord<'_>, time: DateTime) -> Verdict {
        let (values, is_latest) = (record.values(), Some(time) >= self.latest_record());
        let is_at_start = self.versions[index].period.start == Some(time);
        let is_last_of_version = self.next_repeat(index, time).is_none();
        if !self.differs(ColumnRole::Scd2, values, &self.versions[index]) {
            if !is_at_start && !record.lacks_type_2(self.dimension) {
                self.times.repeats.insert(time);
            }
            let is_newer =
                if self.dimension.scope == Scd1Scope::All { is_latest } else { is_last_of_version };
            return if is_newer { self.overwrite(index, values) } else { Verdict::SKIPPED };
        }
        if is_at_start && is_last_of_version {
            self.correct(index, values, is_latest);
            return CORRECTION;
        }
        let (place, period) = self.vacate(index, time);
        self.add(place, Some(index), values, period, is_latest);
        NEW_VERSION
    }

    /// Applies a record at a time when its key has no version. `next` is the index of the first version after that.
    fn fill_gap(&mut self, next: usize, record: &DimensionRecord<'_>, time: DateTime) -> Verdict {
        if record.operation == Operation::Change {
            return Verdict::lacks_a_row();
        }
        self.times.deletes.remove(time);
        let next_start = self.versions.get(next).and_then(|version| version.period.start);
        let end = next_start.into_iter().chain(self.times.deletes.first_after(time)).min();
        let is_latest = Some(time) >= self.latest_record();
        match next.checked_sub(1).filter(|index| self.versions[*index].period.start == Some(time)) {
            // A delete has left this version with no time at all.
            Some(index) => {
                self.correct(index, &record.inserted, is_latest);
                self.end_at(index, end);
            }
            None => self.add(next, None, &record.inserted, Period { start: Some(time), end }, is_latest),
        }
        Verdict::INSERTED
    }

    /// Drops each new version that holds for no time, or only continues its neighbour. Called once the window's records
    /// are placed, since a later one may take the place of an earlier.
    pub(super) fn drop_needless_versions(&mut self) {
        if self.versions.iter().all(|version| version.added_by.is_none()) {
            return;
        }
        self.finish_sharing();
        for mut version in std::mem::take(&mut self.versions) {
            let is_new = version.added_by.is_some();
            if is_new && version.period.is_empty() {
                continue;
            }
            let continues = |last: &Version| {
                let differs = |new: &Version, other| {
                    new.added_by.is_some() && self.differs(ColumnRole::Scd2, &new.values, other)
                };
                (is_new || last.added_by.is_some())
                    && last.period.end == version.period.start
                    && !differs(&version, last)
                    && !differs(last, &version)
            };
            let Some(start) = version.period.start.filter(|_| self.versions.last().is_some_and(continues))
            else {
                self.versions.push(version);
                continue;
            };
            self.times.repeats.insert(start);
            let last = self.versions.len() - 1;
            if is_new {
                self.end_at(last, version.period.end);
                self.overwrite(last, &version.values);
            } else {
                version.edit().period.start = self.versions[last].period.start;
                version.stamp(self.dimension, ColumnRole::AuditScd2Change, self.now);
                self.versions[last] = version;
            }
        }
    }
}
