//! One key's versions, and what a record does to them.

use jiff::civil::DateTime;
use pipeline_api::Action;
use pipeline_data::Value;

use super::roles::{Dimension, Role, Scope};
use crate::sql::write::{fitting::lacks_a_row, keys::same, operation::Operation, windows::Verdict};

/// A value for each of the table's columns. `None` leaves the column alone.
pub(super) type Row = Vec<Option<Value<'static>>>;
type Values<'a> = [Option<Value<'a>>];

pub(super) struct Record<'a> {
    pub operation: Operation,
    /// For a key's first version.
    pub inserted: Vec<Option<Value<'a>>>,
    /// For a change, if that differs.
    pub updated: Option<Vec<Option<Value<'a>>>>,
    /// The input has a field for the time at which a record took effect.
    pub is_dated: bool,
    pub time: Option<DateTime>,
    /// When its source committed it, if it comes from a change log; or else the run's start.
    pub now: DateTime,
    pub input: Input,
    /// Of its key's records, where the input is read in full.
    pub is_last: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    /// Each record is new.
    Incremental,
    /// It may repeat changes that the table has.
    Full,
    /// That, and it says which keys exist now and how, whatever times it gives them.
    Snapshot,
}

impl<'a> Record<'a> {
    pub(super) fn values(&self) -> &Values<'a> {
        self.updated.as_ref().unwrap_or(&self.inserted)
    }
}

/// What to write for a key. An update is the columns that find its rows, and their new values.
#[derive(Default)]
pub(super) struct Changes {
    pub everywhere: Option<(Row, Row)>,
    pub current: Option<(Row, Row)>,
    /// Each with the record that made it.
    pub added: Vec<(usize, Row)>,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.everywhere.is_none() && self.current.is_none() && self.added.is_empty()
    }
}

pub(super) struct History<'a> {
    pub dimension: &'a Dimension,
    /// Oldest first: those in the table, and then one for each of `makers`.
    pub versions: Vec<Row>,
    makers: Vec<usize>,
    /// The last of those in the table as it is there, once that has been changed.
    original: Option<Row>,
    /// The [`Record::now`] of the record that is being applied, for the audit columns.
    now: DateTime,
    /// Why no record can be applied.
    pub damage: Option<Verdict>,
}

fn whole_number(row: &Values<'_>, column: Option<usize>) -> Option<i64> {
    row[column?].as_ref()?.borrowed().into_text().parse().ok()
}

pub(super) fn late() -> Verdict {
    Verdict::refused(
        "late_change",
        "the table has later changes to this key, and its history lacks this one",
        None,
    )
}

impl<'a> History<'a> {
    pub(super) fn new(dimension: &'a Dimension, versions: Vec<Row>) -> Self {
        let mut history = Self {
            dimension,
            versions: Vec::new(),
            makers: Vec::new(),
            original: None,
            now: dimension.started,
            damage: None,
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
        let is_numbered_only = dimension.current_sign().is_none() && dimension.version.is_some();
        if !is_numbered_only && sorted.iter().filter(|row| history.is_open(row)).count() > 1 {
            history.damage =
                Some(Verdict::refused("history", "the table has several current rows for this key", None));
        } else if sorted.last().and_then(|row| history.end(row)).is_some_and(|end| end.year() == 9999) {
            let cause =
                "this key's row expires in the year 9999, and a current row must have a null expiration";
            history.damage = Some(Verdict::refused("history", cause, None));
        }
        history.versions = sorted;
        history
    }

    pub(super) fn start(&self, row: &Row) -> Option<DateTime> {
        self.dimension.time(row, self.dimension.effective)
    }

    pub(super) fn end(&self, row: &Row) -> Option<DateTime> {
        self.dimension.time(row, self.dimension.expiration)
    }

    pub(super) fn is_open(&self, row: &Row) -> bool {
        match (self.dimension.expiration, self.dimension.current) {
            (Some(expiration), _) => row[expiration].as_ref().is_none_or(Value::is_null),
            (_, Some(flag)) => row[flag].as_ref().is_some_and(|flag| same(flag, &self.dimension.active)),
            _ => true,
        }
    }

    pub(super) fn current(&self) -> Option<&Row> {
        self.versions.last().filter(|row| self.is_open(row))
    }

    pub(super) fn stored_versions(&self) -> usize {
        self.versions.len() - self.makers.len()
    }

    /// The first column of this role in which the values differ from the row.
    pub(super) fn difference(&self, role: Role, values: &Values<'_>, row: &Values<'_>) -> Option<usize> {
        (0..row.len()).filter(|column| self.dimension.roles[*column] == role).find(|&column| {
            values[column]
                .as_ref()
                .is_some_and(|value| !same(value, row[column].as_ref().unwrap_or(&Value::Null)))
        })
    }

    /// The error for a record that changes a column which may not change.
    pub(super) fn forbids(&self, record: &Record<'_>) -> Option<Verdict> {
        let row = self.current().filter(|_| record.operation != Operation::Delete)?;
        let name =
            &self.dimension.columns[self.difference(Role::UpdateNotAllowed, record.values(), row)?].name;
        Some(Verdict::refused("update_not_allowed", "the column may not change", Some(name)))
    }

    /// Whether the closed versions in the table already show what a record says of a time.
    fn shows(&self, record: &Record<'_>, time: DateTime) -> bool {
        let stored = &self.versions[..self.stored_versions()];
        // Without an expiration column, a version ends where the next begins.
        let end = |index: usize| {
            self.end(&stored[index]).or_else(|| stored.get(index + 1).and_then(|next| self.start(next)))
        };
        let covers = |index: usize| {
            self.start(&stored[index]) <= Some(time) && end(index).is_some_and(|end| time < end)
        };
        let was_closed = |index: &usize| {
            let row = self.original.as_ref().filter(|_| index + 1 == stored.len()).unwrap_or(&stored[*index]);
            index + 1 < stored.len() || !self.is_open(row)
        };
        let mut closed = (0..stored.len()).filter(was_closed);
        match record.operation {
            Operation::Delete => closed.any(|index| end(index) == Some(time)),
            _ => closed
                .filter(|index| match record.input {
                    Input::Incremental => covers(*index),
                    // Of several changes at one time, all but the last cover none.
                    Input::Full => covers(*index) || self.start(&stored[*index]) == Some(time),
                    // A key that returned has a version that is later than its record.
                    Input::Snapshot => end(*index).is_some_and(|end| time <= end),
                })
                .any(|index| self.difference(Role::Scd2, record.values(), &stored[index]).is_none()),
        }
    }

    pub(super) fn apply(&mut self, record: &Record<'_>, number: usize) -> Verdict {
        let (dimension, is_delete) = (self.dimension, record.operation == Operation::Delete);
        if let Some(error) = self.damage.clone().or_else(|| self.forbids(record)) {
            return error;
        }
        if let Some(column) =
            dimension.effective.filter(|_| record.is_dated && record.time.is_none() && !is_delete)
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
                (self.shows(record, stated), latest.is_some_and(|latest| stated < latest));
            let repeats_current = || {
                let is_same = |row: &Row| self.difference(Role::Scd2, record.values(), row).is_none();
                !is_delete && self.current().is_some_and(is_same)
            };
            if (is_shown || is_past) && record.input == Input::Snapshot && record.is_last && !is_delete {
                time = None;
            } else if is_shown || (is_past && record.input == Input::Snapshot && repeats_current()) {
                return Verdict::SKIPPED;
            } else if is_past {
                return late();
            }
        }
        self.now = record.now;
        let time = time.unwrap_or_else(|| dimension.now_after(record.now, latest));
        let Some(current) = self.current() else {
            return match record.operation {
                Operation::Delete => Verdict::Did(Action::Skip, Some("no row to delete")),
                Operation::Change => lacks_a_row(),
                _ => {
                    self.overwrite(&record.inserted, false);
                    self.add(vec![None; dimension.roles.len()], &record.inserted, time, number);
                    Verdict::INSERTED
                }
            };
        };
        if is_delete {
            if dimension.current_sign().is_none() {
                return Verdict::refused(
                    "operation",
                    "a delete needs a column with the role `expiration` or `current`",
                    None,
                );
            }
            self.close(time);
            return Verdict::DELETED;
        }
        let [is_type_1, is_type_2] =
            [Role::Scd1, Role::Scd2].map(|role| self.difference(role, record.values(), current).is_some());
        if is_type_2 {
            // A field that the record lacks keeps its value.
            let is_carried = |role: &Role| !role.is_bookkeeping() && *role != Role::Automatic;
            let carried = current
                .iter()
                .zip(&dimension.roles)
                .map(|(value, role)| value.clone().filter(|_| is_carried(role)))
                .collect();
            self.overwrite(record.values(), false);
            self.close(time);
            let version = self.add(carried, record.values(), time, number);
            dimension.stamp(version, Role::AuditScd2Change, record.now);
            if is_type_1 {
                dimension.stamp(version, Role::AuditScd1Change, record.now);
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
    fn editable(&mut self) -> &mut [Row] {
        let last_stored = self.stored_versions().checked_sub(1);
        if self.original.is_none() {
            self.original = last_stored.map(|index| self.versions[index].clone());
        }
        &mut self.versions[last_stored.unwrap_or(0)..]
    }

    /// A type 1 change: to every version if that is the scope, and with `in_place` to the current one.
    fn overwrite(&mut self, values: &Values<'_>, in_place: bool) {
        let (dimension, now) = (self.dimension, self.now);
        let is_new =
            self.versions.last().is_some_and(|row| self.difference(Role::Scd1, values, row).is_some());
        let reach = if dimension.scope == Scope::All && is_new { usize::MAX } else { in_place.into() };
        for (age, row) in self.editable().iter_mut().rev().take(reach).enumerate() {
            copy(dimension, values, row, |role| {
                role == Role::Scd1 || (role == Role::NotUsed && in_place && age == 0)
            });
            [Role::AuditScd1Change, Role::AuditLastChanged]
                .into_iter()
                .for_each(|role| dimension.stamp(row, role, now));
        }
    }

    fn close(&mut self, time: DateTime) {
        let (dimension, now) = (self.dimension, self.now);
        let Some(row) = self.editable().last_mut() else { return };
        dimension.expiration.inspect(|column| row[*column] = Some(dimension.moment(*column, time)));
        dimension.current.inspect(|column| row[*column] = Some(dimension.inactive.clone()));
        [Role::AuditScd2Change, Role::AuditLastChanged]
            .into_iter()
            .for_each(|role| dimension.stamp(row, role, now));
    }

    fn add(&mut self, mut row: Row, values: &Values<'_>, time: DateTime, maker: usize) -> &mut Row {
        let dimension = self.dimension;
        copy(dimension, values, &mut row, |role| !role.is_bookkeeping() && role != Role::BusinessKey);
        // All the versions spell the key as the first does.
        copy(dimension, self.versions.first().map_or(values, |first| first), &mut row, |role| {
            role == Role::BusinessKey
        });
        let last = self.versions.last().and_then(|last| whole_number(last, dimension.version)).unwrap_or(0);
        dimension.version.inspect(|column| row[*column] = Some(last.saturating_add(1).into()));
        dimension.effective.inspect(|column| row[*column] = Some(dimension.moment(*column, time)));
        dimension.expiration.inspect(|column| row[*column] = Some(Value::Null));
        dimension.current.inspect(|column| row[*column] = Some(dimension.active.clone()));
        [Role::AuditCreated, Role::AuditLastChanged]
            .into_iter()
            .for_each(|role| dimension.stamp(&mut row, role, self.now));
        self.makers.push(maker);
        self.versions.push_mut(row)
    }

    /// The net effect of the records applied, so that a change which was undone writes nothing.
    pub(super) fn changes(&self) -> Changes {
        let (dimension, stored) = (self.dimension, self.stored_versions());
        let added = self.makers.iter().copied().zip(self.versions[stored..].iter().cloned()).collect();
        let Some(original) = &self.original else { return Changes { added, ..Changes::default() } };
        let now = &self.versions[stored - 1];
        let pick = |row: &Row, wanted: &dyn Fn(Role) -> bool| -> Row {
            row.iter()
                .zip(&dimension.roles)
                .map(|(value, role)| value.clone().filter(|_| wanted(*role)))
                .collect()
        };
        let is_overwritten = self.difference(Role::Scd1, now, original).is_some();
        let is_closed = self.is_open(original) && !self.is_open(now);
        let is_type_1 = |role| matches!(role, Role::Scd1 | Role::AuditScd1Change | Role::AuditLastChanged);
        let is_closing = |role| {
            matches!(role, Role::Expiration | Role::Current | Role::AuditScd2Change | Role::AuditLastChanged)
        };
        let finds_current = match (dimension.expiration, dimension.current) {
            (Some(_), _) => Role::BusinessKey,
            (_, Some(_)) => Role::Current,
            _ => Role::Version,
        };
        let everywhere = (is_overwritten && dimension.scope == Scope::All)
            .then(|| (pick(original, &|role| role == Role::BusinessKey), pick(now, &is_type_1)));
        let current = (self.is_open(original) && (is_overwritten || is_closed)).then(|| {
            let written = |role| {
                (is_overwritten && (is_type_1(role) || role == Role::NotUsed))
                    || (is_closed && is_closing(role))
            };
            (pick(original, &|role| role == Role::BusinessKey || role == finds_current), pick(now, &written))
        });
        Changes { everywhere, current, added }
    }
}

fn copy(dimension: &Dimension, from: &Values<'_>, to: &mut Row, wanted: impl Fn(Role) -> bool) {
    for ((slot, value), role) in to.iter_mut().zip(from).zip(&dimension.roles) {
        if let Some(value) = value.as_ref().filter(|_| wanted(*role)) {
            *slot = Some(value.clone().into_owned());
        }
    }
}
