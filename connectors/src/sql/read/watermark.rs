//! The `incremental` setting, and how far a position may safely move.
//!
//! A row can appear below the highest value only from a transaction that was open when that value was seen. So the
//! position moves to that value once all those transactions have ended.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, civil::DateTime, tz::Offset};
use pipeline_api::{Builder, Interval, OneOrMany, Result, RunError};
use pipeline_data::{Type, Value, did_you_mean};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{
    cursor::Cursor,
    cursor_value::{CursorValue, Overlap},
    projection::Projection,
    state::Watermark,
};
use crate::sql::core::{Database, OpenTransaction, SqlResult};

/// A statement reads the clock a moment before its transaction shows as open.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(1);
/// How far below UTC a value may be when it is written, since a column can hold local time, or only the day.
const LOCAL_LAG: SignedDuration = SignedDuration::from_hours(12 + 24);
/// An application may take a time well before its transaction begins, which no server shows.
pub(super) const DEFAULT_OVERLAP: Duration = Duration::from_secs(300);
/// How long to wait for open transactions to end, which saves remembering them in the watermark.
const MAX_WAIT: Duration = Duration::from_millis(200);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct IncrementalSettings {
    /// The times at which a row was made or changed, any of which may be null; or a number that rises.
    /// Of several tables, each uses the ones that it has.
    columns: OneOrMany<String>,
    /// Columns that identify a row and are never null, by which a read is ordered and resumed.
    /// The default is a table's primary key.
    #[serde(default)]
    key: OneOrMany<String>,
    /// Reads again from this far below the position: a length of time such as `1h`, or a number. The default for times is `5m`.
    overlap: Option<OverlapSetting>,
    /// How often to compare the keys with those of the destinations' tables, and delete the rows that have gone, such
    /// as `1h`. By default only a copy does, when it reads everything or a migration may have removed rows; with
    /// `never`, none does.
    deletes: Option<String>,
    /// The first run leaves out the rows below this value.
    start: Option<StartSetting>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum OverlapSetting {
    Number(u64),
    Time(Interval),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum StartSetting {
    Number(i64),
    Text(String),
}

/// When the keys are compared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Deletes {
    Never,
    WithSnapshots,
    Every(Duration),
}

pub(super) struct Incremental {
    pub columns: Vec<String>,
    pub key: Vec<String>,
    pub overlap: Option<Overlap>,
    pub deletes: Deletes,
    start: Option<Value<'static>>,
}

impl IncrementalSettings {
    pub(super) fn build(self, builder: &mut Builder<'_>) -> Option<Incremental> {
        if self.columns.items().is_empty() {
            return builder.error(&["incremental", "columns"], "no column is named");
        }
        let overlap = match self.overlap {
            None => None,
            Some(OverlapSetting::Number(count)) => Some(Overlap::Number(count)),
            Some(OverlapSetting::Time(length)) => {
                Some(Overlap::Time(builder.check(&["incremental", "overlap"], length.duration())?))
            }
        };
        let deletes = match self.deletes.as_deref() {
            None => Deletes::WithSnapshots,
            Some("never") => Deletes::Never,
            Some(length) => {
                Deletes::Every(builder.check(&["incremental", "deletes"], Interval::parse(length))?)
            }
        };
        let start = self.start.map(|start| match start {
            StartSetting::Number(number) => number.into(),
            StartSetting::Text(text) => Value::from_json(Json::String(text)),
        });
        Some(Incremental {
            columns: self.columns.items().to_vec(),
            key: self.key.items().to_vec(),
            overlap,
            deletes,
            start,
        })
    }
}

pub(super) fn no_such_column(setting: &str, name: &str, projections: &[Projection]) -> RunError {
    let hint = did_you_mean(
        name,
        projections.iter().flat_map(|projection| &projection.columns).map(|column| column.name.as_str()),
    );
    let subject = match projections {
        [only] => format!("{} has no", only.name()),
        _ => "none of the tables has a".into(),
    };
    RunError::new(format!("`incremental.{setting}` names `{name}`, but {subject} column of that name{hint}"))
}

impl Incremental {
    /// Finds the cursor columns that this table has, and checks that they suit a cursor and the `overlap`.
    pub(super) fn cursor(&self, database: &mut dyn Database, projection: &Projection) -> SqlResult<Cursor> {
        let columns: Vec<usize> =
            self.columns.iter().filter_map(|name| projection.column_index(name)).collect();
        if let Some(field) =
            columns.iter().map(|index| &projection.fields[*index]).find(|field| field.tag.is_some())
        {
            let cause = format!(
                "`{}` of {} is sensitive, and a cursor's value is saved and shown",
                field.name,
                projection.name()
            );
            return Err(RunError::new(cause).advise("choose another for `incremental.columns`").into());
        }
        let keeps_times_as_text = database.properties().text_time_order.is_some();
        let mut are_times = Vec::new();
        for column in columns.iter().map(|index| &projection.columns[*index]) {
            are_times.push(match column.kind {
                Some(Type::Date | Type::DateTime | Type::Zoned) => true,
                Some(Type::Integer | Type::Long | Type::Decimal(_) | Type::Double | Type::Bytes) => false,
                Some(Type::String) if keeps_times_as_text => true,
                None => {
                    let sql =
                        format!("SELECT max({}) FROM {}", database.quote(&column.name), projection.from);
                    let highest = database.rows(&sql, &projection.parameters)?.into_iter().flatten().next();
                    !highest.and_then(|value| value.scalar_type()).is_some_and(Type::is_numeric)
                }
                Some(other) => {
                    let message = format!(
                        "`{}` of {} is a {other}, and a cursor is a time or a number",
                        column.name,
                        projection.name()
                    );
                    return Err(RunError::new(message)
                        .advise("choose another column, or cast it in a `query`")
                        .into());
                }
            });
        }
        let is_time = are_times.first().copied().unwrap_or(!matches!(self.overlap, Some(Overlap::Number(_))));
        let fault = match (are_times.contains(&!is_time), self.overlap) {
            (true, _) => "`columns` has both times and numbers; choose one kind",
            (false, Some(Overlap::Time(_))) if !is_time => {
                "the cursor is a number, so `overlap` is one too, such as 1000"
            }
            (false, Some(Overlap::Number(_))) if is_time => {
                "the cursor is a time, so `overlap` is a length of time, such as \"5m\""
            }
            _ => return Ok(Cursor { columns, is_time }),
        };
        Err(RunError::new(format!("in {}, {fault}", projection.name())).into())
    }

    /// The watermark of a table that has never been scanned.
    pub(super) fn first_watermark(&self, cursor: &Cursor) -> Result<Watermark> {
        let wanted = if cursor.is_time { "a time, such as 2024-01-31 09:05:00" } else { "a number" };
        let floor = match &self.start {
            Some(start) if !cursor.columns.is_empty() => Some(
                CursorValue::of(start, cursor.is_time)
                    .ok_or_else(|| RunError::new(format!("`incremental.start` must be {wanted}")))?,
            ),
            _ => None,
        };
        Ok(Watermark { floor, ..Watermark::default() })
    }

    /// The watermark that a scan will leave. The caller must find `highest` first, then observe the transactions, and
    /// then scan.
    pub(super) fn next_watermark(
        &self,
        last: &Watermark,
        highest: Option<CursorValue>,
        seen: &OpenTransactions,
    ) -> Watermark {
        let open = seen.open.as_deref().unwrap_or_default();
        let is_over =
            |ids: &[String]| open.iter().all(|one| one.id.as_ref().is_some_and(|id| !ids.contains(id)));
        let (ended, awaited): (Vec<_>, Vec<_>) =
            last.awaited.clone().into_iter().partition(|(_, ids)| is_over(ids));
        let safe = match (open, highest) {
            ([], _) => highest,
            // Without any position, the hash of every row would have to be saved. So the first position is a time
            // before the oldest open transaction began.
            (_, Some(CursorValue::Time(_))) if last.position.is_none() => {
                let ages: Option<Vec<i64>> = open.iter().map(|one| one.age).collect();
                let start = ages
                    .and_then(|ages| ages.into_iter().max())
                    .map(|age| seen.clock.saturating_sub(SignedDuration::from_secs(age) + LOCAL_LAG));
                highest.min(start.map(CursorValue::Time))
            }
            _ => None,
        };
        let position = last.position.max(safe).max(ended.first().map(|(point, _)| *point));
        // Nothing is awaited if a transaction has no id: it may have one next time, and would then pass for a later
        // transaction.
        let now_awaited = highest.zip(open.iter().map(|one| one.id.clone()).collect());
        Watermark {
            awaited: awaited.into_iter().chain(now_awaited).find(|(point, _)| Some(*point) > position),
            floor: last.floor.max(
                position
                    .map(|position| position.less(self.overlap.unwrap_or(Overlap::Time(DEFAULT_OVERLAP)))),
            ),
            is_second: !last.is_second,
            parts: 0,
            recipe: None,
            position,
        }
    }
}

/// The transactions that were open just before a scan.
pub(super) struct OpenTransactions {
    /// The database's time in UTC, less a margin.
    pub clock: DateTime,
    /// `None` if the database does not show them.
    pub open: Option<Vec<OpenTransaction>>,
}

impl OpenTransactions {
    pub(super) fn clock(database: &mut dyn Database) -> SqlResult<DateTime> {
        Ok(Offset::UTC.to_datetime(database.now()?).saturating_sub(CLOCK_MARGIN))
    }

    /// Call this after finding the cursors' highest values. It waits a moment for the transactions to end.
    pub(super) fn observe(database: &mut dyn Database, clock: DateTime) -> SqlResult<Self> {
        let mut open = database.dialect().open_transactions(database)?;
        let start = Instant::now();
        while let Some(earlier) = &mut open
            && !earlier.is_empty()
            && start.elapsed() < MAX_WAIT
        {
            std::thread::sleep(MAX_WAIT / 8);
            let mut later = database.dialect().open_transactions(database)?.unwrap_or_default();
            later.retain(|one| {
                one.id.is_none() || earlier.iter().any(|known| known.id.is_none() || known.id == one.id)
            });
            *earlier = later;
        }
        Ok(Self { clock, open })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_waits_for_a_transaction_that_could_not_be_named_at_first() {
        let incremental = Incremental {
            columns: Vec::new(),
            key: Vec::new(),
            overlap: None,
            deletes: Deletes::Never,
            start: None,
        };
        let mut watermark = Watermark::default();
        let mut position_after = |highest, ids: &[Option<&str>]| {
            let open = ids.iter().map(|id| OpenTransaction { id: id.map(String::from), age: None });
            let seen = OpenTransactions { clock: DateTime::MIN, open: Some(open.collect()) };
            watermark = incremental.next_watermark(&watermark, Some(CursorValue::Number(highest)), &seen);
            watermark.position
        };
        assert!(position_after(10, &[]) == Some(CursorValue::Number(10)));
        assert!(position_after(21, &[None]) == Some(CursorValue::Number(10)));
        assert!(position_after(21, &[Some("late")]) == Some(CursorValue::Number(10)));
        assert!(position_after(30, &[Some("next")]) == Some(CursorValue::Number(21)));
    }
}
