//! The `incremental` setting, and how far a position may safely move.
//!
//! A row can appear below the highest value only from a transaction that was open when that value was seen. So the
//! position moves to that value once all those transactions have ended.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, civil::DateTime, tz::Offset};
use pipeline_api::{Builder, Interval, OneOrMany, Result, RunError};
use pipeline_data::{Type, Value, did_you_mean, resolve};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{
    bookmark::Window,
    point::{Overlap, Point},
    shape::Shape,
};
use crate::sql::{
    database::{Database, SqlResult},
    dialect::OpenTransaction,
};

/// A statement takes its time a moment before its transaction shows.
const MARGIN: SignedDuration = SignedDuration::from_secs(1);
/// How far below UTC a value may be as it is written: a column can hold local time, or only the day.
const LOCAL_LAG: SignedDuration = SignedDuration::from_hours(12 + 24);
/// How long to wait for open transactions, in the hope that there need be nothing to remember about them.
const PATIENCE: Duration = Duration::from_millis(200);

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
    /// Reads again from this far below the position: a length of time such as `5m`, or a number.
    overlap: Option<OverlapSetting>,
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

pub(super) struct Incremental {
    pub columns: Vec<String>,
    pub key: Vec<String>,
    pub overlap: Option<Overlap>,
    start: Option<Value<'static>>,
}

/// The cursor columns of one table.
#[derive(Clone)]
pub(super) struct Cursor {
    pub columns: Vec<usize>,
    pub is_time: bool,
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
        let start = self.start.map(|start| match start {
            StartSetting::Number(number) => number.into(),
            StartSetting::Text(text) => Value::from_json(Json::String(text)),
        });
        Some(Incremental {
            columns: self.columns.items().to_vec(),
            key: self.key.items().to_vec(),
            overlap,
            start,
        })
    }
}

pub(super) fn position_of(name: &str, shape: &Shape) -> Option<usize> {
    resolve(name, shape.columns.iter().map(|column| column.name.as_str()))
}

pub(super) fn lacking(setting: &str, name: &str, shapes: &[Shape]) -> RunError {
    let hint =
        did_you_mean(name, shapes.iter().flat_map(|shape| &shape.columns).map(|column| column.name.as_str()));
    let subject = match shapes {
        [only] => format!("{} has no", only.name()),
        _ => "none of the tables has a".into(),
    };
    RunError::new(format!("`incremental.{setting}` names `{name}`, but {subject} column of that name{hint}"))
}

impl Incremental {
    pub(super) fn cursor(&self, database: &mut dyn Database, shape: &Shape) -> SqlResult<Cursor> {
        let columns: Vec<usize> = self.columns.iter().filter_map(|name| position_of(name, shape)).collect();
        if let Some(field) =
            columns.iter().map(|index| &shape.fields[*index]).find(|field| field.tag.is_some())
        {
            let cause = format!(
                "`{}` of {} is sensitive, and a cursor's value is saved and shown",
                field.name,
                shape.name()
            );
            return Err(RunError::new(cause).advise("choose another for `incremental.columns`").into());
        }
        let mut scales = Vec::new();
        for column in columns.iter().map(|index| &shape.columns[*index]) {
            let keeps_times_as_text = database.dialect().sortable_time("t") != "t";
            scales.push(match column.kind {
                Some(Type::Date | Type::DateTime | Type::Zoned) => true,
                Some(Type::Integer | Type::Long | Type::Decimal(_) | Type::Double | Type::Bytes) => false,
                Some(Type::String) if keeps_times_as_text => true,
                None => {
                    let sql = format!("SELECT max({}) FROM {}", database.quote(&column.name), shape.from);
                    let highest = database.rows(&sql, &shape.parameters)?.into_iter().flatten().next();
                    !highest.and_then(|value| value.scalar_type()).is_some_and(Type::is_numeric)
                }
                Some(other) => {
                    let message = format!(
                        "`{}` of {} is a {other}, and a cursor is a time or a number",
                        column.name,
                        shape.name()
                    );
                    return Err(RunError::new(message)
                        .advise("choose another column, or cast it in a `query`")
                        .into());
                }
            });
        }
        let is_time = scales.first().copied().unwrap_or(!matches!(self.overlap, Some(Overlap::Number(_))));
        let fault = match self.overlap {
            _ if scales.iter().any(|scale| *scale != is_time) => {
                "`columns` has both times and numbers; choose one kind"
            }
            Some(Overlap::Time(_)) if !is_time => {
                "the cursor is a number, so `overlap` is one too, such as 1000"
            }
            Some(Overlap::Number(_)) if is_time => {
                "the cursor is a time, so `overlap` is a length of time, such as \"5m\""
            }
            _ => return Ok(Cursor { columns, is_time }),
        };
        Err(RunError::new(format!("in {}, {fault}", shape.name())).into())
    }

    /// The window before any pass.
    pub(super) fn first_window(&self, cursor: &Cursor) -> Result<Window> {
        let wanted = if cursor.is_time { "a time, such as 2024-01-31 09:05:00" } else { "a number" };
        let floor = self.start.as_ref().filter(|_| !cursor.columns.is_empty()).map(|start| {
            Point::of(start, cursor.is_time)
                .ok_or_else(|| RunError::new(format!("`incremental.start` must be {wanted}")))
        });
        Ok(Window { floor: floor.transpose()?, ..Window::default() })
    }

    /// The window that a pass will leave, if it reads after `seen`, and `highest` was found before that.
    pub(super) fn next_window(&self, last: &Window, highest: Option<Point>, seen: &Sighting) -> Window {
        let open = seen.open.as_deref().unwrap_or_default();
        let is_over =
            |ids: &[String]| open.iter().all(|one| one.id.as_ref().is_some_and(|id| !ids.contains(id)));
        let (ended, awaited): (Vec<_>, Vec<_>) =
            last.awaited.clone().into_iter().partition(|(_, ids)| is_over(ids));
        let safe = match highest {
            _ if open.is_empty() => highest,
            // With no position at all, every row would have to be remembered.
            Some(Point::Time(_)) if last.position.is_none() => {
                let ages: Option<Vec<i64>> = open.iter().map(|one| one.age).collect();
                let start = ages
                    .and_then(|ages| ages.into_iter().max())
                    .map(|age| seen.clock.saturating_sub(SignedDuration::from_secs(age) + LOCAL_LAG));
                highest.min(start.map(Point::Time))
            }
            _ => None,
        };
        let position = last.position.max(safe).max(ended.first().map(|(point, _)| *point));
        // A transaction that has no id now may have one at the next sighting, and would then pass for a later one.
        let now_awaited = highest.zip(open.iter().map(|one| one.id.clone()).collect());
        Window {
            awaited: awaited.into_iter().chain(now_awaited).find(|(point, _)| Some(*point) > position),
            floor: last.floor.max(
                position.map(|position| self.overlap.map_or(position, |overlap| position.less(overlap))),
            ),
            is_second: !last.is_second,
            parts: 0,
            position,
        }
    }
}

impl Cursor {
    fn sortable(&self, database: &dyn Database, expression: &str) -> String {
        if self.is_time { database.dialect().sortable_time(expression) } else { expression.to_owned() }
    }

    /// A comparison of a column with a point, which it adds to `parameters`.
    fn compared(
        &self,
        database: &dyn Database,
        shape: &Shape,
        (index, operator, point): (usize, &str, Point),
        parameters: &mut Vec<Value<'static>>,
    ) -> String {
        let column = &shape.columns[index];
        parameters.push(point.at_most(column));
        let bound = database.dialect().parameter_for(database.placeholder(parameters.len()), column);
        format!(
            "{} {operator} {}",
            self.sortable(database, &database.quote(&column.name)),
            self.sortable(database, &bound)
        )
    }

    /// A condition that holds for every row at or above the floor, and for those that have no cursor value.
    pub(super) fn reaches(
        &self,
        database: &dyn Database,
        shape: &Shape,
        floor: Point,
        parameters: &mut Vec<Value<'static>>,
    ) -> String {
        let above: Vec<_> = self
            .columns
            .iter()
            .map(|index| self.compared(database, shape, (*index, ">=", floor), parameters))
            .collect();
        let null = |index: &usize| {
            format!("{} IS NULL", self.sortable(database, &database.quote(&shape.columns[*index].name)))
        };
        format!(
            "({} OR ({}))",
            above.join(" OR "),
            self.columns.iter().map(null).collect::<Vec<_>>().join(" AND ")
        )
    }

    /// Of the values that aren't in the future.
    pub(super) fn highest(
        &self,
        database: &mut dyn Database,
        shape: &Shape,
        clock: DateTime,
    ) -> SqlResult<Option<Point>> {
        let mut highest = None;
        for &index in &self.columns {
            let (column, mut parameters) = (&shape.columns[index], shape.parameters.clone());
            let name = database.quote(&column.name);
            let condition = match self.is_time {
                true => self.compared(database, shape, (index, "<=", Point::Time(clock)), &mut parameters),
                false => format!("{name} IS NOT NULL"),
            };
            let from =
                format!("{} WHERE {condition} ORDER BY {} DESC", shape.from, self.sortable(database, &name));
            let sql = database.dialect().first_rows(&database.dialect().readable(name, column), &from, 1);
            let found = database.rows(&sql, &parameters)?.into_iter().flatten().next();
            highest = highest.max(found.and_then(|value| Point::of(&value, self.is_time)));
        }
        Ok(highest)
    }

    /// `None` for a row with no cursor value.
    pub(super) fn latest(&self, row: &[Value<'_>]) -> Option<Point> {
        self.columns.iter().filter_map(|index| Point::of(&row[*index], self.is_time)).max()
    }
}

/// What the database showed just before a pass.
pub(super) struct Sighting {
    /// In UTC, and a little early.
    pub clock: DateTime,
    /// `None` where it doesn't show them.
    pub open: Option<Vec<OpenTransaction>>,
}

impl Sighting {
    pub(super) fn clock(database: &mut dyn Database) -> SqlResult<DateTime> {
        Ok(Offset::UTC.to_datetime(database.now()?).saturating_sub(MARGIN))
    }

    /// Call it after finding the highest values.
    pub(super) fn take(database: &mut dyn Database, clock: DateTime) -> SqlResult<Self> {
        let (mut open, start) = (database.dialect().open_transactions(database)?, Instant::now());
        while let Some(earlier) = open.as_mut().filter(|open| !open.is_empty() && start.elapsed() < PATIENCE)
        {
            std::thread::sleep(PATIENCE / 8);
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
        let incremental = Incremental { columns: Vec::new(), key: Vec::new(), overlap: None, start: None };
        let mut window = Window::default();
        let mut position_after = |highest, ids: &[Option<&str>]| {
            let open = ids.iter().map(|id| OpenTransaction { id: id.map(String::from), age: None });
            let seen = Sighting { clock: DateTime::MIN, open: Some(open.collect()) };
            window = incremental.next_window(&window, Some(Point::Number(highest)), &seen);
            window.position
        };
        assert!(position_after(10, &[]) == Some(Point::Number(10)));
        assert!(position_after(21, &[None]) == Some(Point::Number(10)));
        assert!(position_after(21, &[Some("late")]) == Some(Point::Number(10)));
        assert!(position_after(30, &[Some("next")]) == Some(Point::Number(21)));
    }
}
