//! One version of a key, as it is changed in memory.

use jiff::civil::DateTime;
use pipeline_data::Value;

use super::record::{ColumnValues, Row};
use crate::{
    rows::same_value,
    strategy::{ColumnRole, Dimension},
};

/// The time for which a version holds: from `start`, up to but not including `end`.
#[derive(Clone, Copy, PartialEq)]
pub struct Period {
    /// `None` if the table doesn't say, which is earlier than any time.
    pub start: Option<DateTime>,
    /// `None` if the version is open.
    pub end: Option<DateTime>,
}

impl Period {
    pub fn is_empty(self) -> bool {
        self.start.is_some() && self.start == self.end
    }

    pub fn ends_after(self, time: DateTime) -> bool {
        self.end.is_none_or(|end| time < end)
    }
}

pub struct Version {
    /// The columns that hold the period, the number and the flag are brought up to date only when the row is written.
    pub values: Row,
    pub period: Period,
    /// For a version that the table doesn't have yet, the index of the record that added it.
    pub added_by: Option<usize>,
    /// The version as it is in the table. Set when a stored version is first changed.
    pub original: Option<(Row, Period)>,
}

impl Version {
    /// Every change to a version goes through this.
    pub fn edit(&mut self) -> &mut Self {
        if self.added_by.is_none() && self.original.is_none() {
            self.original = Some((self.values.clone(), self.period));
        }
        self
    }

    /// Sets the columns of these roles, except where `from` has no value.
    pub fn copy(
        &mut self,
        dimension: &Dimension,
        from: &ColumnValues<'_>,
        wanted: impl Fn(ColumnRole) -> bool,
    ) {
        for ((slot, value), role) in self.edit().values.iter_mut().zip(from).zip(&dimension.roles) {
            if let Some(value) = value
                && wanted(*role)
            {
                *slot = Some(value.clone().into_owned());
            }
        }
    }

    /// Sets this audit column, and that of the last change.
    pub fn stamp(&mut self, dimension: &Dimension, role: ColumnRole, now: DateTime) {
        for role in [role, ColumnRole::AuditLastChanged] {
            dimension.stamp(&mut self.edit().values, role, now);
        }
    }
}

/// The columns of these roles, with `None` for the others.
pub fn pick(dimension: &Dimension, row: &Row, wanted: impl Fn(ColumnRole) -> bool) -> Row {
    row.iter()
        .zip(&dimension.roles)
        .map(|(value, role)| if wanted(*role) { value.clone() } else { None })
        .collect()
}

/// The first column of this role in which the values differ from the row.
pub fn difference(
    dimension: &Dimension,
    role: ColumnRole,
    values: &ColumnValues<'_>,
    row: &ColumnValues<'_>,
) -> Option<usize> {
    (0..row.len()).filter(|column| dimension.roles[*column] == role).find(|&column| {
        values[column]
            .as_ref()
            .is_some_and(|value| !same_value(value, row[column].as_ref().unwrap_or(&Value::Null)))
    })
}

pub fn whole_number(row: &ColumnValues<'_>, column: Option<usize>) -> Option<i64> {
    row[column?].as_ref()?.borrowed().into_text().parse().ok()
}
