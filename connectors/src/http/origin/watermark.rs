//! How far an incremental read of a service has got.

use std::{cmp::Ordering, collections::BTreeSet};

use jiff::Timestamp;
use pipeline_api::{Builder, Result, RunError};
use pipeline_data::{Decimal, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pages::hash_of;
use crate::{concealment::Concealment, http::json::ResponsePath, tagging::sensitive::Sensitive};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct IncrementalSettings {
    /// The field of each record that rises when the record is made or changed: a number, or a time in ISO 8601.
    field: String,
    /// The option of the address that is sent the highest value of the last run.
    parameter: String,
    /// What it is sent in the first run. By default it is then left out.
    start: Option<String>,
}

/// The highest value so far, and the records that had it. Services differ in whether they give those again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    value: Option<String>,
    /// The digests of the records. An empty one stands for all, where none may be saved.
    records: BTreeSet<String>,
    /// The digests of the records that changed while the pages were read. They do not raise the value, since a record
    /// of an earlier page may have changed before them.
    recent: BTreeSet<String>,
}

impl Mark {
    /// Where a run starts from. It will be given the recent records again.
    pub(super) fn without_recent(&self) -> Self {
        Self { recent: BTreeSet::new(), ..self.clone() }
    }
}

pub(super) struct Watermark {
    pub field: ResponsePath,
    pub parameter: String,
    start: Option<String>,
    concealment: Concealment,
}

impl IncrementalSettings {
    pub(super) fn build(self, sensitive: &Sensitive, builder: &mut Builder<'_>) -> Option<Watermark> {
        let field = ResponsePath::build(&["incremental", "field"], &self.field, builder)?;
        Some(Watermark {
            field,
            parameter: self.parameter,
            start: self.start,
            concealment: Concealment::build(sensitive, builder),
        })
    }
}

/// `None` unless both are numbers, or both are times. Other text need not sort as the service orders it.
fn compare(left: &str, right: &str) -> Option<Ordering> {
    let instant = |text: &str| {
        let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
        text.parse::<Timestamp>().ok().or_else(in_utc)
    };
    match Decimal::parse(left).zip(Decimal::parse(right)) {
        Some((left, right)) => Some(left.compare(right)),
        None => Some(instant(left)?.cmp(&instant(right)?)),
    }
}

impl Watermark {
    /// What the service is asked to start from.
    pub(super) fn since<'a>(&'a self, reached: &'a Mark) -> Option<&'a str> {
        reached.value.as_deref().or(self.start.as_deref())
    }

    /// The value that has been reached, unless `start` is that very value.
    pub(super) fn unconfirmed<'a>(&self, reached: &'a Mark) -> Option<&'a str> {
        reached.value.as_deref().filter(|value| self.start.as_deref() != Some(value))
    }

    fn digest_of(&self, record: &Value<'_>) -> String {
        self.concealment.conceal(hash_of(record)).map_or_else(String::new, |hash| format!("{hash:016x}"))
    }

    /// Whether a record lies past what earlier runs have `reached`. If so, `highest` comes to cover it.
    pub(super) fn take(
        &self,
        record: &Value<'static>,
        reached: &Mark,
        highest: &mut Mark,
        began: Option<i64>,
    ) -> Result<bool> {
        let unusable = || {
            RunError::new(format!(
                "a record's `{}` is missing, or is not a number or a time as the others' are",
                self.field
            ))
            .advise("name in `incremental.field` one that every record has")
        };
        let value = self.field.find(record).map(|value| value.borrowed().into_text()).ok_or_else(unusable)?;
        let order = |mark: &Mark| {
            let order = compare(&value, mark.value.as_deref().unwrap_or(&value)).ok_or_else(unusable)?;
            Ok::<_, RunError>(if mark.value.is_some() { order } else { Ordering::Greater })
        };
        let digest = self.digest_of(record);
        match order(reached)? {
            Ordering::Less => return Ok(false),
            Ordering::Equal if reached.records.contains("") || reached.records.contains(&digest) => {
                return Ok(false);
            }
            _ => {}
        }
        let is_new = !reached.recent.contains(&digest);
        let is_recent =
            began.zip(value.parse::<Timestamp>().ok()).is_some_and(|(began, time)| time.as_second() >= began);
        match order(highest)? {
            _ if is_recent && !digest.is_empty() => _ = highest.recent.insert(digest),
            Ordering::Greater => {
                (highest.value, highest.records) = (Some(value.to_string()), [digest].into())
            }
            Ordering::Equal => _ = highest.records.insert(digest),
            Ordering::Less => {}
        }
        Ok(is_new)
    }
}
