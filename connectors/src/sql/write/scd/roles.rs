//! What each column of a dimension is for.

use indexmap::IndexMap;
use jiff::{SignedDuration, civil::DateTime};
use pipeline_api::{Batch, Builder, Result, RunError};
use pipeline_data::{Conversion, FieldPath, Type, Value, resolve, same_name};
use pipeline_table::schema::{ColumnSchema, Filling, TableSchema, Tick};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::sql::write::{
    conform::{fit_setting, moment_for},
    load::Load,
    operation::cut_to_fit,
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(in crate::sql::write) enum Role {
    SurrogateKey,
    Scd1,
    Scd2,
    NotUsed,
    UpdateNotAllowed,
    Effective,
    Expiration,
    Version,
    Current,
    AuditCreated,
    AuditLastChanged,
    AuditScd1Change,
    AuditScd2Change,
    #[serde(skip)]
    BusinessKey,
    /// The database fills it for each new row.
    #[serde(skip)]
    Automatic,
}

impl Role {
    /// Whether its values are ours, and not the records'.
    pub(super) fn is_bookkeeping(self) -> bool {
        !matches!(
            self,
            Self::Scd1
                | Self::Scd2
                | Self::NotUsed
                | Self::UpdateNotAllowed
                | Self::BusinessKey
                | Self::Automatic
        )
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(in crate::sql::write) enum RoleSettings {
    Named(Role),
    Detailed(DetailedRole),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::sql::write) struct DetailedRole {
    /// The role.
    role: Role,
    /// For `current`: the value of the current version. The default is true.
    active: Option<Json>,
    /// For `current`: the value of the others. The default is false.
    inactive: Option<Json>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(in crate::sql::write) enum Scope {
    /// The current version.
    #[default]
    Current,
    /// Every version of the key.
    All,
}

/// As the settings give them.
#[derive(Clone)]
pub(in crate::sql::write) struct Roles {
    columns: Vec<(String, Role)>,
    /// For the current version, and for the others.
    flags: [Value<'static>; 2],
    pub effective_time: Option<FieldPath>,
    scope: Scope,
}

impl Roles {
    pub(in crate::sql::write) fn build(
        settings: IndexMap<String, RoleSettings>,
        key: &[String],
        effective_time: Option<FieldPath>,
        scope: Scope,
        closes_rows: bool,
        builder: &mut Builder<'_>,
    ) -> Self {
        let mut roles =
            Self { columns: Vec::new(), flags: [true.into(), false.into()], effective_time, scope };
        for (name, settings) in settings {
            let DetailedRole { role, active, inactive } = match settings {
                RoleSettings::Named(role) => DetailedRole { role, active: None, inactive: None },
                RoleSettings::Detailed(detailed) => detailed,
            };
            let twin = roles.named(role).filter(|_| role.is_bookkeeping());
            let fault = match twin {
                Some(twin) => {
                    Some(format!("`{twin}` and `{name}` have the same role, which only one column can"))
                }
                _ if key.iter().any(|column| same_name(column, &name)) => {
                    Some(format!("`{name}` is in the business key, which is its role"))
                }
                _ if role != Role::Current && active.as_ref().or(inactive.as_ref()).is_some() => {
                    Some("`active` and `inactive` are for the role `current`".into())
                }
                _ if active.is_some() && active == inactive => {
                    Some("`active` and `inactive` must differ".into())
                }
                _ => None,
            };
            fault.inspect(|fault| builder.complain(&["roles", &name], fault));
            for (flag, given) in roles.flags.iter_mut().zip([active, inactive]) {
                *flag = given.map_or(flag.clone(), Value::from_json);
            }
            roles.columns.push((name, role));
        }
        let can_close = roles.named(Role::Expiration).or(roles.named(Role::Current)).is_some();
        if roles.named(Role::Scd2).is_some() && !roles.keeps_history() {
            builder.complain(&["roles"], "`scd2` needs a column that tells versions apart: give one the role `expiration`, `current` or `version`");
        }
        if closes_rows && !can_close {
            builder.complain(
                &["delete_missing"],
                "a missing key's row is closed, which needs a column with the role `expiration` or `current`",
            );
        }
        if roles.effective_time.is_some() && roles.named(Role::Effective).is_none() {
            builder
                .complain(&["effective_time"], "`effective_time` needs a column with the role `effective`");
        }
        roles
    }

    fn named(&self, wanted: Role) -> Option<&str> {
        self.columns.iter().find(|(_, role)| *role == wanted).map(|(name, _)| name.as_str())
    }

    pub(in crate::sql::write) fn keeps_history(&self) -> bool {
        [Role::Expiration, Role::Current, Role::Version].into_iter().any(|role| self.named(role).is_some())
    }

    pub(in crate::sql::write) fn surrogate(&self) -> Option<&str> {
        self.named(Role::SurrogateKey)
    }

    /// The `effective` column and the field that fills it, if the records say when they took effect.
    pub(in crate::sql::write) fn effective_source(
        &self,
        records: &Batch,
    ) -> Result<Option<(&str, FieldPath)>> {
        let Some(column) = self.named(Role::Effective) else { return Ok(None) };
        match (&self.effective_time, resolve(column, records.field_names())) {
            (Some(field), _) => Ok(Some((column, field.clone()))),
            // Whether a batch has the field would decide what its records mean.
            (None, Some(_)) if records.is_sparse => {
                Err(RunError::new(format!("some records have a field `{column}`, and others may not"))
                    .advise(format!("set \"effective_time\": \"{column}\", or drop the field")))
            }
            (None, found) => Ok(found.map(|_| (column, FieldPath::named(column)))),
        }
    }

    /// The columns that `create` adds to the records' own.
    pub(in crate::sql::write) fn bookkeeping(&self) -> impl Iterator<Item = (&str, Type)> {
        let kind = |role| match role {
            Role::SurrogateKey => Type::Long,
            Role::Version => Type::Integer,
            Role::Current => self.flags[0].scalar_type().unwrap_or(Type::String),
            _ => Type::DateTime,
        };
        self.columns
            .iter()
            .filter(|(_, role)| role.is_bookkeeping())
            .map(move |(name, role)| (name.as_str(), kind(*role)))
    }

    pub(in crate::sql::write) fn bind(
        &self,
        load: &Load,
        table: &TableSchema,
        key: &[String],
    ) -> Result<Dimension> {
        let listed = self.columns.iter().map(|(name, role)| Ok((&table.column("roles", name)?.name, *role)));
        let listed: IndexMap<&String, Role> = listed.collect::<Result<_>>()?;
        let is_unique = |name: &String| table.unique_keys.iter().any(|unique| unique.contains(name));
        let role = |column: &ColumnSchema| match (listed.get(&column.name), column.filling) {
            (Some(role), _) => *role,
            _ if key.contains(&column.name) => Role::BusinessKey,
            (_, Filling::Generated | Filling::Sequence) => Role::Automatic,
            (_, Filling::Default) if is_unique(&column.name) => Role::Automatic,
            _ if load.is_steered_by(&column.name) => Role::NotUsed,
            _ if self.keeps_history() => Role::Scd2,
            _ => Role::Scd1,
        };
        let roles: Vec<Role> = table.columns.iter().map(role).collect();
        let find = |wanted| roles.iter().position(|role| *role == wanted);
        if self.keeps_history()
            && table.unique_keys.iter().any(|unique| unique.iter().all(|column| key.contains(column)))
        {
            return Err(RunError::new(format!(
                "the table {} is unique on the business key, so it cannot hold versions",
                table.name
            ))
            .advise("make the surrogate key its primary key instead"));
        }
        let flags = find(Role::Current)
            .map(|index| self.flags.clone().map(|flag| fit_setting("roles", flag, &table.columns[index])));
        let [active, inactive] = flags.unwrap_or([Ok(Value::Null), Ok(Value::Null)]);
        Ok(Dimension {
            surrogate: find(Role::SurrogateKey),
            effective: find(Role::Effective),
            expiration: find(Role::Expiration),
            version: find(Role::Version),
            current: find(Role::Current),
            active: active?,
            inactive: inactive?,
            scope: self.scope,
            started: load.started,
            columns: table.columns.clone(),
            as_time: Conversion::to(Type::DateTime),
            roles,
        })
    }
}

/// The roles of a table's columns. A column is known by its index.
pub(in crate::sql::write) struct Dimension {
    pub(super) roles: Vec<Role>,
    pub(super) columns: Vec<ColumnSchema>,
    pub(super) surrogate: Option<usize>,
    pub(super) effective: Option<usize>,
    pub(super) expiration: Option<usize>,
    pub(super) version: Option<usize>,
    pub(super) current: Option<usize>,
    pub(super) active: Value<'static>,
    pub(super) inactive: Value<'static>,
    pub(super) scope: Scope,
    pub(super) started: DateTime,
    as_time: Conversion,
}

impl Dimension {
    pub(in crate::sql::write) fn check_fields(&self, fields: &Batch) -> Result<()> {
        let kept = self
            .columns
            .iter()
            .zip(&self.roles)
            .filter(|(_, role)| role.is_bookkeeping() && **role != Role::Effective);
        match kept.map(|(column, _)| &column.name).find(|name| resolve(name, fields.field_names()).is_some())
        {
            Some(name) => Err(RunError::new(format!(
                "the records have a field `{name}`, but `scd` fills that column itself"
            ))
            .advise("rename or drop the field with a field_mapper")),
            None => Ok(()),
        }
    }

    pub(in crate::sql::write) fn keeps(&self, column: usize) -> bool {
        self.roles[column].is_bookkeeping()
    }

    /// Whether the current row always has the latest record's value in the column.
    pub(in crate::sql::write) fn follows(&self, column: usize) -> bool {
        !self.keeps(column) && self.roles[column] != Role::NotUsed
    }

    /// The column, and its value, by which a current row is known.
    pub(in crate::sql::write) fn current_sign(&self) -> Option<(&str, Value<'static>)> {
        let sign = self
            .expiration
            .map(|index| (index, Value::Null))
            .or(self.current.map(|index| (index, self.active.clone())));
        sign.map(|(index, value)| (self.columns[index].name.as_str(), value))
    }

    /// In UTC.
    pub(super) fn time(&self, row: &[Option<Value<'_>>], column: Option<usize>) -> Option<DateTime> {
        match self.as_time.value(row[column?].as_ref()?.borrowed()) {
            Ok(Value::DateTime(time)) => Some(time),
            _ => None,
        }
    }

    pub(super) fn moment(&self, column: usize, time: DateTime) -> Value<'static> {
        moment_for(&self.columns[column], time)
    }

    pub(super) fn stamp(&self, row: &mut [Option<Value<'static>>], wanted: Role, now: DateTime) {
        if let Some(column) = self.roles.iter().position(|role| *role == wanted) {
            row[column] = Some(self.moment(column, cut_to_fit(now, &self.columns[column])));
        }
    }

    /// `now`, or if that is not after `previous` the first time after it that the columns can hold.
    /// With dates, changes on one day share it.
    pub(super) fn now_after(&self, now: DateTime, previous: Option<DateTime>) -> DateTime {
        let tick = |column: &ColumnSchema| match (column.kind, column.bounds.fraction_digits) {
            (Some(Type::Date), _) => None,
            _ if column.bounds.tick == Some(Tick::Minute) => None,
            _ if column.bounds.tick == Some(Tick::ThreeHundredth) => Some(SignedDuration::from_millis(10)),
            (_, digits) => {
                Some(SignedDuration::from_micros(10i64.pow(6 - u32::from(digits.unwrap_or(6).min(6)))))
            }
        };
        let columns = || self.effective.iter().chain(&self.expiration).map(|index| &self.columns[*index]);
        let ticks: Option<Vec<_>> = columns().map(tick).collect();
        let tick = ticks.into_iter().flatten().max().unwrap_or_default();
        let now = columns().fold(now, cut_to_fit);
        previous.map_or(now, |previous| previous.saturating_add(tick).max(now))
    }
}
