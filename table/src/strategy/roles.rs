//! The option `roles` of `scd`: what each column of a dimension is for.

use indexmap::IndexMap;
use jiff::civil::DateTime;
use pipeline_api::{Batch, Builder, OneOrMany, Result, RunError};
use pipeline_data::{Conversion, FieldPath, Type, Value, resolve, same_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ColumnRole {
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

impl ColumnRole {
    /// Whether the strategy fills the column itself, rather than from the records.
    pub(crate) fn is_bookkeeping(self) -> bool {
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
pub enum RoleSettings {
    Named(ColumnRole),
    Detailed(DetailedRole),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DetailedRole {
    /// The role.
    role: ColumnRole,
    /// For `current`: the value of the current version. The default is what the table's rows have, or else true.
    active: Option<Json>,
    /// For `current`: the value of the others. The default is what the table's rows have, or else false.
    inactive: Option<Json>,
    /// For `expiration`: the date on which an open version ends, such as `9999-12-31`. The default is what the table's
    /// open versions have, or else null.
    open: Option<String>,
    /// For `expiration`: a version ends just before the next begins, such as on the day before. The default is what the
    /// table's versions do, or else false.
    inclusive: Option<bool>,
    /// For `surrogate_key`: the numbers of rows that stand for no real key, which `delete_missing` leaves open. Any
    /// number below 1 is such a row.
    unknown: Option<OneOrMany<i64>>,
}

/// A date before this year may be a real version's end. It is the last year of a 32-bit timestamp.
const FIRST_OPEN_YEAR: i16 = 2038;

fn parse_open_end(text: &str) -> Result<DateTime, &'static str> {
    match Conversion::to(Type::DateTime).value(text.into()) {
        Ok(Value::DateTime(time)) if time.year() >= FIRST_OPEN_YEAR => Ok(time),
        _ => Err("`open` is a date far in the future, such as 9999-12-31 or 2999-12-31 23:59:59"),
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scd1Scope {
    /// The current version.
    #[default]
    Current,
    /// Every version of the key.
    All,
}

/// The roles as the settings give them, by column name.
#[derive(Clone)]
pub struct Roles {
    pub(super) columns: Vec<(String, ColumnRole)>,
    /// The values of the `current` column: for the current version, and for the others.
    pub(super) flags: [Value<'static>; 2],
    /// The settings give `active` or `inactive`.
    pub(super) has_flags: bool,
    pub(super) open: Option<DateTime>,
    pub(super) inclusive: Option<bool>,
    pub(super) unknown_members: Vec<i64>,
    pub effective_time: Option<FieldPath>,
    pub(super) scope: Scd1Scope,
}

impl Default for Roles {
    fn default() -> Self {
        Self {
            columns: Vec::new(),
            flags: [true.into(), false.into()],
            has_flags: false,
            open: None,
            inclusive: None,
            unknown_members: Vec::new(),
            effective_time: None,
            scope: Scd1Scope::default(),
        }
    }
}

impl Roles {
    pub fn build(
        settings: IndexMap<String, RoleSettings>,
        key: &[String],

        builder: &mut Builder<'_>,
    ) -> Self {
        let mut roles = Self::default();
        for (name, settings) in settings {
            let DetailedRole { role, active, inactive, open, inclusive, unknown } = match settings {
                RoleSettings::Named(role) => DetailedRole {
                    role,
                    active: None,
                    inactive: None,
                    open: None,
                    inclusive: None,
                    unknown: None,
                },
                RoleSettings::Detailed(detailed) => detailed,
            };
            let fault = if role.is_bookkeeping()
                && let Some(twin) = roles.named(role)
            {
                Some(format!("`{twin}` and `{name}` have the same role, which only one column can"))
            } else if key.iter().any(|column| same_name(column, &name)) {
                Some(format!("`{name}` is in the business key, which is its role"))
            } else if role != ColumnRole::Current && (active.is_some() || inactive.is_some()) {
                Some("`active` and `inactive` are for the role `current`".into())
            } else if role != ColumnRole::Expiration && (open.is_some() || inclusive.is_some()) {
                Some("`open` and `inclusive` are for the role `expiration`".into())
            } else if role != ColumnRole::SurrogateKey && unknown.is_some() {
                Some("`unknown` is for the role `surrogate_key`".into())
            } else if active.is_some() && active == inactive {
                Some("`active` and `inactive` must differ".into())
            } else {
                None
            };
            if let Some(fault) = fault {
                builder.report_error(&["roles", &name], fault);
            }
            let open = open.and_then(|text| builder.check(&["roles", &name, "open"], parse_open_end(&text)));
            (roles.open, roles.inclusive) = (roles.open.or(open), roles.inclusive.or(inclusive));
            roles.unknown_members.extend(unknown.iter().flat_map(|numbers| numbers.items()));
            roles.has_flags |= active.is_some() || inactive.is_some();
            for (flag, given) in roles.flags.iter_mut().zip([active, inactive]) {
                *flag = given.map_or(flag.clone(), Value::from_json);
            }
            roles.columns.push((name, role));
        }

        if roles.named(ColumnRole::Scd2).is_some() && !roles.keeps_history() {
            builder.report_error(&["roles"], "`scd2` needs a column that tells versions apart: give one the role `expiration`, `current` or `version`");
        }

        roles
    }

    /// Whether a version can be closed without a successor, as a delete needs.
    pub(super) fn can_close(&self) -> bool {
        self.named(ColumnRole::Expiration).or(self.named(ColumnRole::Current)).is_some()
    }

    /// The first column that has the role.
    pub fn named(&self, wanted: ColumnRole) -> Option<&str> {
        self.columns.iter().find(|(_, role)| *role == wanted).map(|(name, _)| name.as_str())
    }

    /// Whether a key can have several versions, which takes a column that tells them apart.
    pub fn keeps_history(&self) -> bool {
        [ColumnRole::Expiration, ColumnRole::Current, ColumnRole::Version]
            .into_iter()
            .any(|role| self.named(role).is_some())
    }

    pub fn surrogate(&self) -> Option<&str> {
        self.named(ColumnRole::SurrogateKey)
    }

    /// The `effective` column and the field that fills it, if the records say when they took effect.
    pub fn effective_source(&self, records: &Batch) -> Result<Option<(&str, FieldPath)>> {
        let Some(column) = self.named(ColumnRole::Effective) else { return Ok(None) };
        match (&self.effective_time, resolve(column, records.field_names())) {
            (Some(field), _) => Ok(Some((column, field.clone()))),
            // The meaning of a record must not depend on whether its batch happens to have the field.
            (None, Some(_)) if records.is_sparse => {
                Err(RunError::new(format!("some records have a field `{column}`, and others may not"))
                    .advise(format!("set \"effective_time\": \"{column}\", or drop the field")))
            }
            (None, found) => Ok(found.map(|_| (column, FieldPath::named(column)))),
        }
    }

    /// The columns that `create` adds to the records' own.
    pub(crate) fn bookkeeping(&self) -> impl Iterator<Item = (&str, Type)> {
        let kind = |role| match role {
            ColumnRole::SurrogateKey => Type::Long,
            ColumnRole::Version => Type::Integer,
            ColumnRole::Current => self.flags[0].scalar_type().unwrap_or(Type::String),
            _ => Type::DateTime,
        };
        self.columns
            .iter()
            .filter(|(_, role)| role.is_bookkeeping())
            .map(move |(name, role)| (name.as_str(), kind(*role)))
    }
}
