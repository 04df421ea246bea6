//! The roles of `scd`, resolved against a table.

use indexmap::IndexMap;
use jiff::{
    SignedDuration,
    civil::{Date, DateTime},
};
use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Conversion, Type, Value, resolve};

use super::{
    Strategy,
    roles::{ColumnRole, Roles, Scd1Scope},
};
use crate::{
    conversion::{convert_setting, time_for_column, truncate_time},
    rows::same_value,
    schema::{ColumnSchema, Filling, TableSchema, Tick},
};

pub(super) const DAY: SignedDuration = SignedDuration::from_hours(24);
/// An expiration from this day on means that the version is open, whatever the table's other rows have.
const END_OF_TIME: Date = Date::constant(2999, 1, 1);

/// The roles of a table's columns, and the conventions of its rows. A column is known by its index. The conventions are
/// those of the settings until [`Self::adopt`] has looked at the rows.
#[derive(Clone)]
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
    /// The expiration of an open version.
    pub(super) open_end: Value<'static>,
    /// A version that expires on or after this day is open.
    pub(super) open_from: Date,
    /// By how much a version's expiration lies before its end. It is zero unless ends are inclusive.
    pub end_step: SignedDuration,
    /// The columns of times hold text, which has only a date.
    pub(super) has_dates_as_text: bool,
    /// The surrogate keys above 0 of the rows that stand for no real key.
    pub unknown_members: Vec<i64>,
    /// The table of times, if there is one. The connector sets it at delivery.
    pub times_table: Option<TableSchema>,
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
            let column = &table.columns[index];
            let convert =
                |flags: [Value<'static>; 2]| flags.map(|flag| convert_setting("roles", flag, column));
            let given = convert(settings.flags.clone());
            if settings.has_flags || given.iter().all(Result::is_ok) {
                given
            } else if column.has_collation() {
                convert(["Y", "N"].map(Value::from))
            } else {
                convert([1, 0].map(Value::Long))
            }
        });
        let last_day = find(ColumnRole::Expiration).and_then(|index| table.columns[index].bounds.days);
        let [active, inactive] = flags.unwrap_or([Ok(Value::Null), Ok(Value::Null)]);
        let mut dimension = Self {
            surrogate: find(ColumnRole::SurrogateKey),
            effective: find(ColumnRole::Effective),
            expiration: find(ColumnRole::Expiration),
            version: find(ColumnRole::Version),
            current: find(ColumnRole::Current),
            active: active?,
            inactive: inactive?,
            open_end: Value::Null,
            open_from: last_day.map_or(END_OF_TIME, |(_, last)| last.min(END_OF_TIME)),
            end_step: SignedDuration::ZERO,
            has_dates_as_text: false,
            unknown_members: settings.unknown_members.clone(),
            times_table: None,
            scope: settings.scope,
            started,
            columns: table.columns.clone(),
            as_time: Conversion::to(Type::DateTime),
            roles,
        };
        if let Some((index, open)) = dimension.expiration.zip(settings.open) {
            dimension.end_open_versions_at(convert_setting("roles", open.into(), &table.columns[index])?);
        }
        Ok(dimension)
    }

    pub(super) fn end_open_versions_at(&mut self, end: Value<'static>) {
        self.open_from = self.time_of(&end).map_or(self.open_from, |time| time.date().min(self.open_from));
        self.open_end = end;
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

    /// Whether a version can be closed without a successor.
    pub(crate) fn can_close(&self) -> bool {
        self.current_indicator().is_some()
    }

    /// The column that shows whether a version is current.
    pub(crate) fn current_indicator(&self) -> Option<&str> {
        self.expiration.or(self.current).map(|index| self.columns[index].name.as_str())
    }

    /// Whether a value of the [`Self::current_indicator`] is that of a current version.
    pub(crate) fn means_current(&self, value: &Value<'_>) -> bool {
        if self.expiration.is_none() {
            return same_value(value, &self.active);
        }
        value.is_null()
            || value.as_str() == Some("infinity")
            || self.time_of(value).is_some_and(|end| end.date() >= self.open_from)
    }

    /// The same test, for a database to make.
    pub fn current_rows(&self) -> Result<Option<CurrentRows<'_>>> {
        Ok(match [self.expiration, self.current].map(|index| index.map(|index| &self.columns[index])) {
            [Some(column), _] => {
                Some(CurrentRows::NullOrFrom(column, self.first_of_day(column, self.open_from)?))
            }
            [None, flag] => flag.map(|column| CurrentRows::Equal(column, self.active.clone())),
        })
    }

    /// Whether a row has not been closed.
    pub(crate) fn is_open(&self, row: &[Option<Value<'_>>]) -> bool {
        let value = self.expiration.or(self.current).map(|index| row[index].as_ref().unwrap_or(&Value::Null));
        value.is_none_or(|value| self.means_current(value))
    }

    /// The column of surrogate keys, if they are numbers.
    pub fn numbered_surrogate(&self) -> Option<&ColumnSchema> {
        self.surrogate
            .map(|index| &self.columns[index])
            .filter(|column| column.kind.is_some_and(Type::is_numeric))
    }

    /// Whether a surrogate key is that of a row which stands for no real key.
    pub(crate) fn is_unknown_member(&self, surrogate: &Value<'_>) -> bool {
        let number =
            self.numbered_surrogate().and_then(|_| surrogate.borrowed().into_text().parse::<i64>().ok());
        number.is_some_and(|number| number < 1 || self.unknown_members.contains(&number))
    }

    pub(crate) fn time_of(&self, value: &Value<'_>) -> Option<DateTime> {
        match self.as_time.value(value.borrowed()) {
            Ok(Value::DateTime(time)) => Some(time),
            _ => None,
        }
    }

    /// The time in a column of the row, in UTC.
    pub(crate) fn time(&self, row: &[Option<Value<'_>>], column: Option<usize>) -> Option<DateTime> {
        self.time_of(row[column?].as_ref()?)
    }

    /// The first time that a closed row doesn't cover, if it has an expiration.
    pub(crate) fn end(&self, row: &[Option<Value<'_>>]) -> Option<DateTime> {
        self.time(row, self.expiration).map(|time| time.saturating_add(self.end_step))
    }

    /// A time as a value of the `effective` or the `expiration` column.
    pub(crate) fn moment(&self, column: usize, time: DateTime) -> Value<'static> {
        let column = &self.columns[column];
        let is_text = column.has_collation() || column.bounds.compares_as_text;
        if self.has_dates_as_text && is_text && time == time.start_of_day() {
            return time.date().to_string().into();
        }
        time_for_column(column, time)
    }

    /// The expiration of a version that has this end, or is open.
    pub(crate) fn expiration_at(&self, column: usize, end: Option<DateTime>) -> Value<'static> {
        end.map_or_else(
            || self.open_end.clone(),
            |end| self.moment(column, end.saturating_sub(self.end_step)),
        )
    }

    /// Sets the audit column that has this role, if there is one.
    pub(crate) fn stamp(&self, row: &mut [Option<Value<'static>>], wanted: ColumnRole, now: DateTime) {
        if let Some(column) = self.roles.iter().position(|role| *role == wanted) {
            let schema = &self.columns[column];
            row[column] = Some(time_for_column(schema, truncate_time(now, schema)));
        }
    }

    /// The least time between two versions' starts, which both columns of times and the step of an inclusive end allow.
    pub(super) fn grain(&self) -> SignedDuration {
        let tick = |column: &ColumnSchema| match (column.kind, column.bounds.tick) {
            (Some(Type::Date), _) => DAY,
            (_, Some(Tick::Minute)) => SignedDuration::from_mins(1),
            (_, Some(Tick::ThreeHundredth)) => SignedDuration::from_millis(10),
            (_, None) => {
                let digits = column.bounds.fraction_digits.unwrap_or(6).min(6);
                SignedDuration::from_micros(10i64.pow(6 - u32::from(digits)))
            }
        };
        let ticks = self.effective.iter().chain(&self.expiration).map(|index| tick(&self.columns[*index]));
        let dates = self.has_dates_as_text.then_some(DAY);
        ticks.chain(dates).fold(self.end_step.max(SignedDuration::from_micros(1)), Ord::max)
    }

    pub(crate) fn round_down(&self, time: DateTime) -> DateTime {
        let excess = time.duration_since(time.start_of_day()).as_nanos() % self.grain().as_nanos();
        time.saturating_sub(SignedDuration::from_nanos(excess as i64))
    }

    /// Whether a version may start at this time. With inclusive ends, no expiration would lie just before a finer one.
    pub(crate) fn can_start_at(&self, time: DateTime) -> bool {
        self.end_step < SignedDuration::from_secs(1)
            || time.duration_since(time.start_of_day()).as_nanos() % self.end_step.as_nanos() == 0
    }

    /// The time of a change: `now`, or if that is not after `previous`, the first later time that the columns can hold.
    /// With columns of dates or minutes, several changes may have the same time.
    pub(crate) fn now_after(&self, now: DateTime, previous: Option<DateTime>) -> DateTime {
        let tick =
            Some(self.grain()).filter(|grain| *grain < SignedDuration::from_mins(1)).unwrap_or_default();
        let now = self.round_down(now);
        previous.map_or(now, |previous| previous.saturating_add(tick).max(now))
    }
}

/// How a database tells the current versions: by a column, and the value to compare it with.
pub enum CurrentRows<'a> {
    NullOrFrom(&'a ColumnSchema, Value<'static>),
    Equal(&'a ColumnSchema, Value<'static>),
}
