//! How far an incremental read of a service has got.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use pipeline_api::{Builder, OneOrMany, Result, RunError};
use pipeline_data::{Decimal, Value, same_name};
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
    /// The fields that differ in each answer, such as a signed address. They don't make a record count as changed.
    #[serde(default)]
    ignore: OneOrMany<String>,
}

/// The highest value so far, and the records that had it. Services differ in whether they give those again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    value: Option<String>,
    /// The digests of the records. An empty one stands for all, where none may be saved.
    records: BTreeSet<String>,
    /// By their digests, the values of the records that may have changed while the pages were read. They do not raise the
    /// value, since a record of an earlier page may have changed before them.
    recent: BTreeMap<String, String>,
    /// The highest value that is known to have existed before this read began.
    #[serde(skip_serializing_if = "Option::is_none")]
    settled: Option<String>,
}

/// Without a clock, at least so many of the highest records count as recent.
const RECENT_RECORDS: usize = 1000;

/// When a record was read.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// When the read had its first page, by the service's clock.
    pub began: Option<i64>,
    pub is_first_page: bool,
}

fn by_value(left: &str, right: &str) -> Ordering {
    compare(left, right).unwrap_or(Ordering::Equal)
}

impl Mark {
    /// Where a run starts from. It will be given the recent records again.
    pub(super) fn without_recent(&self) -> Self {
        let settled = self.recent.values().max_by(|left, right| by_value(left, right)).cloned();
        Self { recent: BTreeMap::new(), settled, ..self.clone() }
    }

    fn raise(&mut self, value: &str, digest: String) {
        match self.value.as_deref().map_or(Ordering::Greater, |own| by_value(value, own)) {
            Ordering::Greater => (self.value, self.records) = (Some(value.into()), [digest].into()),
            Ordering::Equal => _ = self.records.insert(digest),
            Ordering::Less => {}
        }
    }

    /// Keeps the state small, by taking the lower half of the recent records for old ones.
    fn thin_out(&mut self) {
        if self.recent.len() >= 2 * RECENT_RECORDS {
            let mut recent = Vec::from_iter(std::mem::take(&mut self.recent));
            recent.sort_by(|(_, left), (_, right)| by_value(left, right));
            self.recent = recent.split_off(recent.len() - RECENT_RECORDS).into_iter().collect();
            recent.into_iter().for_each(|(digest, value)| self.raise(&value, digest));
        }
    }
}

pub(super) struct Watermark {
    pub field: ResponsePath,
    pub parameter: String,
    start: Option<String>,
    ignored: Vec<String>,
    concealment: Concealment,
}

impl IncrementalSettings {
    pub(super) fn build(self, sensitive: &Sensitive, builder: &mut Builder<'_>) -> Option<Watermark> {
        let field = ResponsePath::build(&["incremental", "field"], &self.field, builder)?;
        Some(Watermark {
            field,
            parameter: self.parameter,
            start: self.start,
            ignored: self
                .ignore
                .items()
                .iter()
                .filter_map(|name| builder.field_name(&["incremental", "ignore"], name))
                .collect(),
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
        let hash = match record {
            Value::Map(fields) if !self.ignored.is_empty() => {
                let kept = fields
                    .iter()
                    .filter(|(name, _)| !self.ignored.iter().any(|ignored| same_name(ignored, name)));
                hash_of(&Value::Map(kept.cloned().collect()))
            }
            _ => hash_of(record),
        };
        self.concealment.conceal(hash).map_or_else(String::new, |hash| format!("{hash:016x}"))
    }

    /// Whether a record lies past what earlier runs have `reached`. If so, `highest` comes to cover it.
    pub(super) fn take(
        &self,
        record: &Value<'static>,
        reached: &Mark,
        highest: &mut Mark,
        moment: Moment,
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
        let is_new = !reached.recent.contains_key(&digest);
        let by_clock =
            moment.began.zip(value.parse::<Timestamp>().ok()).map(|(began, time)| time.as_second() >= began);
        let is_unsettled = highest.settled.as_deref().is_none_or(|settled| by_value(&value, settled).is_gt());
        let may_be_recent = !moment.is_first_page && order(highest)?.is_gt() && is_unsettled;
        if by_clock.unwrap_or(may_be_recent) && !digest.is_empty() {
            highest.recent.insert(digest, value.into());
            if by_clock.is_none() {
                highest.thin_out();
            }
        } else {
            order(highest).map(|_| highest.raise(&value, digest))?;
        }
        Ok(is_new)
    }
}
