//! The option `scope` of `replace`: the slice of a table that a run replaces.

mod files;
mod settings;

use std::cmp::Ordering;

use pipeline_api::{Result, RunError};
use pipeline_data::{Type, Value};
use twox_hash::XxHash3_64;

pub use self::{
    files::{FileInput, FileNames, FileNotices, FilesRead},
    settings::ScopeSettings,
};
use crate::{
    conversion::{as_limit, convert_setting},
    rows::same_value,
    schema::{ColumnSchema, TableSchema},
};

/// A scope as the settings give it. It has a file column, a condition, or both.
#[derive(Clone)]
pub struct Scope {
    /// The column that holds the name of each row's file.
    pub file: Option<String>,
    /// By column. A row is in the scope if it passes every test.
    pub(crate) tests: Vec<(String, Test)>,
}

/// What a column's value must be. A null passes no test.
#[derive(Clone)]
pub enum Test {
    OneOf(Vec<Value<'static>>),
    /// From the first value, up to but not including the second.
    Range([Option<Value<'static>>; 2]),
}

/// A scope in a table's own columns and types.
pub struct Slice {
    pub file: Option<ColumnSchema>,
    pub tests: Vec<(ColumnSchema, Test)>,
}

impl Scope {
    pub fn resolve(&self, table: &TableSchema) -> Result<Slice> {
        let file = self.file.as_ref().map(|name| table.column("scope", name)).transpose();
        let file = file.map_err(|error| error.advise("add a text column of that name"))?;
        if let Some(column) = file.filter(|column| !column.has_collation()) {
            return Err(RunError::new(format!("the column `{}` cannot hold a file's name", column.name))
                .advise("name a text column as the `file` of `scope`"));
        }
        let test = |(name, test): &(String, Test)| {
            let column = table.column("scope", name)?;
            Ok((column.clone(), test.for_column(column)?))
        };
        Ok(Slice { file: file.cloned(), tests: self.tests.iter().map(test).collect::<Result<_>>()? })
    }

    /// Names the condition in the ledger, so it must be the same in every release.
    pub(crate) fn id(&self) -> String {
        let text = |value: Option<&Value<'_>>| value.map(|value| value.borrowed().into_text().into_owned());
        let describe = |(name, test): &(String, Test)| {
            let (kind, values): (_, Vec<_>) = match test {
                Test::OneOf(values) => ("in", values.iter().map(Some).map(text).collect()),
                Test::Range(limits) => ("range", limits.iter().map(Option::as_ref).map(text).collect()),
            };
            serde_json::json!([name.to_lowercase(), kind, values]).to_string()
        };
        let mut tests: Vec<String> = self.tests.iter().map(describe).collect();
        tests.sort();
        format!("{:016x}", XxHash3_64::oneshot(tests.concat().as_bytes()))
    }
}

impl Test {
    /// The same test with its values in the column's type.
    pub(crate) fn for_column(&self, column: &ColumnSchema) -> Result<Self> {
        let convert = |value: &Value<'static>| {
            // A date would be taken for its distance from 1970.
            if matches!(value, Value::Date(_)) && column.kind.is_some_and(Type::is_numeric) {
                let message = format!("`scope` compares `{}` with dates, and it holds numbers", column.name);
                return Err(RunError::new(message).advise("give the numbers as `from` and `before`"));
            }
            let is_for_text = matches!(value, Value::Date(_)) && column.kind.is_none();
            let value = if is_for_text { value.borrowed().into_text().into() } else { value.borrowed() };
            match convert_setting("scope", value, column)? {
                Value::Null => Err(RunError::new(format!("`scope` has no value for `{}`", column.name))),
                value => Ok(value),
            }
        };
        Ok(match self {
            Self::OneOf(values) => Self::OneOf(values.iter().map(convert).collect::<Result<_>>()?),
            Self::Range(limits) => {
                let [from, before] = limits.each_ref().map(|limit| limit.as_ref().map(convert).transpose());
                Self::Range([from?, before?])
            }
        })
    }

    /// Whether a value passes. It must have the type of the test's own values.
    pub(crate) fn admits(&self, value: &Value<'_>) -> bool {
        match self {
            Self::OneOf(values) => values.iter().any(|own| same_value(own, value)),
            Self::Range([from, before]) => {
                from.as_ref().is_none_or(|from| compare(value, from).is_some_and(Ordering::is_ge))
                    && before.as_ref().is_none_or(|end| compare(value, end).is_some_and(Ordering::is_lt))
            }
        }
    }

    /// The comparisons that a database is to make for a range, each as an operator and the value to bind.
    pub fn limits(&self, column: &ColumnSchema) -> Vec<(&'static str, Value<'static>)> {
        let Self::Range(limits) = self else { return Vec::new() };
        let given = [">=", "<"].into_iter().zip(limits.clone());
        given.filter_map(|(operator, limit)| Some((operator, as_limit(column, limit?)))).collect()
    }
}

fn compare(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    match (left, right) {
        (Value::Integer(left), Value::Integer(right)) => Some(left.cmp(right)),
        (Value::Long(left), Value::Long(right)) => Some(left.cmp(right)),
        (Value::Double(left), Value::Double(right)) => left.partial_cmp(right),
        (Value::Decimal(left), Value::Decimal(right)) => Some(left.compare(*right)),
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Date(left), Value::Date(right)) => Some(left.cmp(right)),
        (Value::Time(left), Value::Time(right)) => Some(left.cmp(right)),
        (Value::DateTime(left), Value::DateTime(right)) => Some(left.cmp(right)),
        (Value::Zoned(left), Value::Zoned(right)) => Some(left.utc().cmp(&right.utc())),
        _ => None,
    }
}

impl Slice {
    /// Whether a row, which has all the table's columns, is in the slice of a run that has read these files.
    pub(crate) fn has_row(&self, table: &TableSchema, row: &[Value<'_>], files: &FilesRead) -> bool {
        let value = |wanted: &ColumnSchema| {
            table.columns.iter().position(|column| column.name == wanted.name).map(|index| &row[index])
        };
        let is_read = |name: &str| files.contains_key(name);
        self.file.as_ref().is_none_or(|column| value(column).and_then(Value::as_str).is_some_and(is_read))
            && self.tests.iter().all(|(column, test)| value(column).is_some_and(|value| test.admits(value)))
    }
}
