//! The setting `scope`.

use indexmap::IndexMap;
use jiff::{ToSpan, civil::Date};
use pipeline_api::Builder;
use pipeline_data::Value;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Scope, Test};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScopeSettings {
    /// A column that the destination fills with the name of each record's file. A run replaces the rows of the files
    /// that it reads.
    file: Option<String>,
    /// Column → its value, a list of values, or a range. A run replaces the rows that meet them all, and stops at a record
    /// that doesn't.
    #[serde(rename = "where", default)]
    condition: IndexMap<String, TestSettings>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum TestSettings {
    Value(Constant),
    List(Vec<Constant>),
    Range(RangeSettings),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RangeSettings {
    /// A month, such as `2024-01`. Instants are taken in UTC.
    month: Option<String>,
    /// A day, such as `2024-01-31`.
    day: Option<String>,
    /// The least value of a range.
    from: Option<Constant>,
    /// The first value after a range.
    before: Option<Constant>,
}

// Text is converted to the column's type, so it also serves for a date or a fraction.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Constant {
    Text(String),
    Whole(i64),
    Flag(bool),
}

impl Constant {
    fn into_value(self) -> Value<'static> {
        match self {
            Self::Text(text) => text.into(),
            Self::Whole(number) => number.into(),
            Self::Flag(flag) => flag.into(),
        }
    }
}

impl ScopeSettings {
    pub(crate) fn build(self, builder: &mut Builder<'_>) -> Scope {
        if self.file.is_none() && self.condition.is_empty() {
            builder.report_error(&["scope"], "`scope` needs `file`, `where` or both");
        }
        let file = self.file.and_then(|name| builder.field_name(&["scope", "file"], &name));
        let test = |(name, given): (String, TestSettings)| {
            let at = ["scope", "where", &name];
            builder.field_name(&at, &name).zip(builder.check(&at, parse_test(given)))
        };
        Scope { file, tests: self.condition.into_iter().filter_map(test).collect() }
    }
}

fn parse_test(given: TestSettings) -> Result<Test, &'static str> {
    let RangeSettings { month, day, from, before } = match given {
        TestSettings::Value(value) => return Ok(Test::OneOf(vec![value.into_value()])),
        TestSettings::List(values) if values.is_empty() => return Err("the list needs a value"),
        TestSettings::List(values) => {
            return Ok(Test::OneOf(values.into_iter().map(Constant::into_value).collect()));
        }
        TestSettings::Range(range) => range,
    };
    Ok(Test::Range(match (month, day, from.is_some() || before.is_some()) {
        (Some(month), None, false) => {
            period(&format!("{month}-01"), 1.month()).ok_or("a month is written as 2024-01")?
        }
        (None, Some(day), false) => period(&day, 1.day()).ok_or("a day is written as 2024-01-31")?,
        (None, None, true) => [from, before].map(|limit| limit.map(Constant::into_value)),
        _ => return Err("a range has `month`, or `day`, or `from` and `before`"),
    }))
}

/// The first day of a period, and the first day after it.
fn period(text: &str, length: jiff::Span) -> Option<[Option<Value<'static>>; 2]> {
    let first: Date = text.parse().ok().filter(|date: &Date| date.to_string() == text)?;
    Some([Some(Value::Date(first)), first.checked_add(length).ok().map(Value::Date)])
}
