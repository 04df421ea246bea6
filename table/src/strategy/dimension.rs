//! The roles of `scd`, resolved against a table.

use indexmap::IndexMap;
use jiff::{SignedDuration, civil::DateTime};
use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Conversion, Type, Value, resolve};

use super::{
    Strategy,
    roles::{ColumnRole, Roles, Scd1Scope},
};
use crate::{
    conversion::{convert_setting, time_for_column, truncate_time},
    schema::{ColumnSchema, Filling, TableSchema, Tick},
};

/// The roles of a table's columns. A column is known by its index.
pub struct Dimension {
    pub(crate) roles: Vec<ColumnRole>,
    pub(crate) columns: Vec<ColumnSchema>,
    pub(crate) surrogate: Option<usize>,
    pub(crate) effective: Option<usize>,
    pub(crate) expiration: Option<usize>,
    pub(crate) version: Option<usize>,
    pub(crate) current: Option<usize>,
    pub(crate) active: Value<'static>,
    pub(crate) inactive: Value<'static>,
    pub(crate) scope: Scd1Scope,
    pub(crate) started: DateTime,
    as_time: Conversion,
}

impl Dimension {
    pub fn resolve(
        settings: &Roles,
        strategy: &Strategy,
        started: DateTime,
        table: &TableSchema,
        key: &[String],
    ) -> Result<Self> {
        let listed =
            settings.columns.iter().map(|(name, role)| Ok((&table.column("roles", name)?.name, *role)));
        let listed: IndexMap<&String, ColumnRole> = listed.collect::<Result<_>>()?;
        let is_unique = |name: &String| table.unique_keys.iter().any(|unique| unique.contains(name));
        let role = |column: &ColumnSchema| {
            let is_automatic = matches!(column.filling, Filling::Generated | Filling::Sequence)
                || (column.filling == Filling::Default && is_unique(&column.name));
            if let Some(role) = listed.get(&column.name) {
                *role
            } else if key.contains(&column.name) {
                ColumnRole::BusinessKey
            } else if is_automatic {
                ColumnRole::Automatic
            } else if strategy.is_control_field(&column.name) {
                ColumnRole::NotUsed
            } else if settings.keeps_history() {
                ColumnRole::Scd2
            } else {
                ColumnRole::Scd1
            }
        };
        let roles: Vec<ColumnRole> = table.columns.iter().map(role).collect();
        let find = |wanted| roles.iter().position(|role| *role == wanted);
        if settings.keeps_history()
            && table.unique_keys.iter().any(|unique| unique.iter().all(|column| key.contains(column)))
        {
            return Err(RunError::new(format!(
                "the table {} is unique on the business key, so it cannot hold versions",
                table.name
            ))
            .advise("make the surrogate key its primary key instead"));
        }
        let flags = find(ColumnRole::Current).map(|index| {
            settings.flags.clone().map(|flag| convert_setting("roles", flag, &table.columns[index]))
        });
        let [active, inactive] = flags.unwrap_or([Ok(Value::Null), Ok(Value::Null)]);
        Ok(Self {
            surrogate: find(ColumnRole::SurrogateKey),
            effective: find(ColumnRole::Effective),
            expiration: find(ColumnRole::Expiration),
            version: find(ColumnRole::Version),
            current: find(ColumnRole::Current),
            active: active?,
            inactive: inactive?,
            scope: settings.scope,
            started,
            columns: table.columns.clone(),
            as_time: Conversion::to(Type::DateTime),
            roles,
        })
    }

    /// Refuses fields for the columns that the strategy fills itself.
    pub(crate) fn check_fields(&self, fields: &Batch) -> Result<()> {
        let kept = self
            .columns
            .iter()
            .zip(&self.roles)
            .filter(|(_, role)| role.is_bookkeeping() && **role != ColumnRole::Effective);
        match kept.map(|(column, _)| &column.name).find(|name| resolve(name, fields.field_names()).is_some())
        {
            Some(name) => Err(RunError::new(format!(
                "the records have a field `{name}`, but `scd` fills that column itself"
            ))
            .advise("rename or drop the field with a field_mapper")),
            None => Ok(()),
        }
    }

    pub(crate) fn is_bookkeeping(&self, column: usize) -> bool {
        self.roles[column].is_bookkeeping()
    }

    /// Whether the current row always has the latest record's value in the column.
    pub(crate) fn tracks_records(&self, column: usize) -> bool {
        !self.is_bookkeeping(column) && self.roles[column] != ColumnRole::NotUsed
    }

    /// The column that shows a version to be current, and the value that it then has.
    pub fn current_indicator(&self) -> Option<(&str, Value<'static>)> {
        let sign = self
            .expiration
            .map(|index| (index, Value::Null))
            .or(self.current.map(|index| (index, self.active.clone())));
        sign.map(|(index, value)| (self.columns[index].name.as_str(), value))
    }

    /// The time in a column of the row, in UTC.
    pub(crate) fn time(&self, row: &[Option<Value<'_>>], column: Option<usize>) -> Option<DateTime> {
        match self.as_time.value(row[column?].as_ref()?.borrowed()) {
            Ok(Value::DateTime(time)) => Some(time),
            _ => None,
        }
    }

    pub fn moment(&self, column: usize, time: DateTime) -> Value<'static> {
        time_for_column(&self.columns[column], time)
    }

    /// Sets the audit column that has this role, if there is one.
    pub(crate) fn stamp(&self, row: &mut [Option<Value<'static>>], wanted: ColumnRole, now: DateTime) {
        if let Some(column) = self.roles.iter().position(|role| *role == wanted) {
            row[column] = Some(self.moment(column, truncate_time(now, &self.columns[column])));
        }
    }

    /// The time of a change: `now`, or if that is not after `previous`, the first later time that the columns can hold.
    /// With columns of dates or minutes, several changes may have the same time.
    pub(crate) fn now_after(&self, now: DateTime, previous: Option<DateTime>) -> DateTime {
        let tick = |column: &ColumnSchema| match (column.kind, column.bounds.tick) {
            (Some(Type::Date), _) | (_, Some(Tick::Minute)) => None,
            (_, Some(Tick::ThreeHundredth)) => Some(SignedDuration::from_millis(10)),
            (_, None) => {
                let digits = column.bounds.fraction_digits.unwrap_or(6).min(6);
                Some(SignedDuration::from_micros(10i64.pow(6 - u32::from(digits))))
            }
        };
        let columns = || self.effective.iter().chain(&self.expiration).map(|index| &self.columns[*index]);
        let ticks: Option<Vec<_>> = columns().map(tick).collect();
        let tick = ticks.into_iter().flatten().max().unwrap_or_default();
        let now = columns().fold(now, truncate_time);
        previous.map_or(now, |previous| previous.saturating_add(tick).max(now))
    }
}
