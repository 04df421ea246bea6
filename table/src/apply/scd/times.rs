//! What a key's versions cannot show: the times of the records that made no version, and of the deletes.
//!
//! If a key is A on the 1st and A again on the 3rd, it has one version. When B then arrives for the 2nd, only the time of
//! that second record says that A resumes. Each key's times are one row of a table beside the dimension.

use std::sync::Arc;

use jiff::{SignedDuration, civil::DateTime};
use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Column, ColumnBuilder, Type, Value};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::{
    rows::{cells_of, encoded_key},
    schema::{TableName, TableSchema},
    store::{RowWriter, StoreError},
};

/// The key of the table of times: the XXH3-64 of a business key under the seeds 0 and 1. One hash would not do, since
/// two keys must never share a row.
pub const TIMES_KEY_COLUMNS: [&str; 2] = ["key_hash_0", "key_hash_1"];
/// The column that holds [`KeyTimes`] as JSON. It is named for the version of their encoding.
pub const TIMES_COLUMN: &str = "times_v1";

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The name of the table of times beside a dimension. It is short enough for any database.
pub fn times_table_name(target: &TableName) -> TableName {
    let start: String = target.table.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
    let hash = XxHash3_64::oneshot(target.table.as_bytes());
    TableName {
        schema: target.schema.clone(),
        table: format!("_pipeline_times_{}_{hash:016x}", start.to_lowercase()),
    }
}

fn nanoseconds(time: DateTime) -> i128 {
    time.duration_since(EPOCH).as_nanos()
}

fn time_at(nanoseconds: i128) -> Option<DateTime> {
    let (seconds, rest) = (nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000);
    EPOCH.checked_add(SignedDuration::new(seconds.try_into().ok()?, rest as i32)).ok()
}

/// Evenly spaced times, in nanoseconds from 1970: the first, the last and the step between two.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Series(i128, i128, i128);

/// A set of times, as series in order. A daily snapshot gives each key one series, however many days it runs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSet(Vec<Series>);

impl TimeSet {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The index of the first series that has a time from `from` on, and that time.
    fn seek(&self, from: i128) -> Option<(usize, i128)> {
        let index = self.0.partition_point(|Series(_, last, _)| *last < from);
        let &Series(first, _, step) = self.0.get(index)?;
        Some((index, if from <= first { first } else { from + (first - from).rem_euclid(step.max(1)) }))
    }

    pub fn last(&self) -> Option<DateTime> {
        time_at(self.0.last()?.1)
    }

    /// The first time that is not before this one.
    pub fn first_from(&self, time: DateTime) -> Option<DateTime> {
        time_at(self.seek(nanoseconds(time))?.1)
    }

    pub fn first_after(&self, time: DateTime) -> Option<DateTime> {
        time_at(self.seek(nanoseconds(time) + 1)?.1)
    }

    pub fn insert(&mut self, time: DateTime) {
        let time = nanoseconds(time);
        let place = match self.seek(time) {
            Some((_, found)) if found == time => return,
            Some((index, next)) => self.split(index, next, next),
            None => self.0.len(),
        };
        match place.checked_sub(1).map(|before| &mut self.0[before]) {
            Some(Series(first, last, step)) if first == last || time - *last == *step => {
                (*step, *last) = (time - *last, time);
            }
            _ => self.0.insert(place, Series(time, time, 0)),
        }
    }

    pub fn remove(&mut self, time: DateTime) {
        let time = nanoseconds(time);
        if let Some((index, _)) = self.seek(time).filter(|(_, found)| *found == time) {
            self.split(index, time, time + self.0[index].2.max(1));
        }
    }

    /// Cuts a series in two: its times before `end`, and those from `start` on. Returns the index between them.
    fn split(&mut self, index: usize, end: i128, start: i128) -> usize {
        let Series(first, last, step) = self.0[index];
        let before = (first < end).then_some(Series(first, end - step, step));
        let after = (start <= last).then_some(Series(start, last, step));
        self.0.splice(index..=index, before.into_iter().chain(after));
        index + usize::from(before.is_some())
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyTimes {
    /// The records that agreed with the version of their time.
    #[serde(skip_serializing_if = "TimeSet::is_empty")]
    pub repeats: TimeSet,
    #[serde(skip_serializing_if = "TimeSet::is_empty")]
    pub deletes: TimeSet,
    /// The time that was given to the last delete which had none of its own.
    #[serde(skip_serializing_if = "TimeSet::is_empty")]
    pub assumed_delete: TimeSet,
}

/// The rows of the table of times for a window's keys.
pub struct StoredTimes<'a> {
    table: &'a TableSchema,
    keys: Batch,
    /// For each key, its times, if it has a row.
    pub rows: Vec<Option<KeyTimes>>,
}

impl<'a> StoredTimes<'a> {
    /// `keys` are the window's distinct keys, as the dimension spells them.
    pub fn read<S: RowWriter>(store: &mut S, table: &'a TableSchema, keys: &Batch) -> Result<Self, S::Error> {
        let cells = cells_of(keys);
        let encode = |row| encoded_key(cells.iter().map(|cells| cells.get(row)), false);
        let encoded: Vec<Vec<u8>> = (0..keys.len()).map(encode).collect();
        let hashed = |(name, seed): (&str, u64)| {
            let hashes =
                encoded.iter().map(|key| Value::Long(XxHash3_64::oneshot_with_seed(seed, key).cast_signed()));
            Column::new(name, ColumnBuilder::collect(Some(Type::Long), hashes))
        };
        let columns = TIMES_KEY_COLUMNS.into_iter().zip(0..).map(hashed).collect();
        let keys = Batch::new(columns, Arc::default(), vec![0; keys.len()]);
        let (mut rows, mut is_damaged) = (vec![None; keys.len()], false);
        store.find(table, &keys, &[TIMES_COLUMN], &mut |key, row| {
            rows[key] = row[2].as_str().and_then(|text| serde_json::from_str(text).ok());
            is_damaged |= rows[key].is_none();
        })?;
        if is_damaged {
            return Err(RunError::new(format!("a row of {} cannot be read", table.name))
                .advise("drop that table, and load all the input again with --restart --full")
                .into());
        }
        Ok(Self { table, keys, rows })
    }

    /// Writes the times that have changed, in the same window as their versions.
    pub fn save<S: RowWriter>(&self, store: &mut S, times: &[&KeyTimes]) -> Result<(), S::Error> {
        for is_new in [true, false] {
            let has_changed = |key: &usize| match &self.rows[*key] {
                Some(stored) => !is_new && stored != times[*key],
                None => is_new && *times[*key] != KeyTimes::default(),
            };
            let changed: Vec<usize> = (0..times.len()).filter(has_changed).collect();
            let texts = changed.iter().map(|key| serde_json::to_string(times[*key]).map(Value::from));
            let texts: Vec<Value<'_>> = texts.collect::<Result<_, _>>().map_err(RunError::internal)?;
            let texts = vec![Column::new(TIMES_COLUMN, ColumnBuilder::collect(Some(Type::String), texts))];
            let keys = self.keys.take(changed)?;
            let saved = if is_new {
                store.insert(self.table, &keys.with_columns([keys.columns.clone(), texts].concat()))
            } else {
                store.update(self.table, &keys, &keys.with_columns(texts), None).map(drop)
            };
            // A refusal here is no record's fault, so it ends the run.
            if let Some(fault) = saved.as_ref().err().and_then(StoreError::as_refusal) {
                return Err(
                    RunError::new(format!("cannot save times in {}: {fault}", self.table.name)).into()
                );
            }
            saved?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn day(number: i64) -> DateTime {
        EPOCH + SignedDuration::from_hours(24 * number)
    }

    #[test]
    fn a_set_of_times_agrees_with_a_plain_set() {
        let (mut set, mut plain, mut seed) = (TimeSet::default(), BTreeSet::new(), 1u64);
        for _ in 0..3000 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let time = day((seed >> 40) as i64 % 30 - 10);
            if seed >> 63 == 0 {
                set.insert(time);
                plain.insert(time);
            } else {
                set.remove(time);
                plain.remove(&time);
            }
            for from in (-11..21).map(day) {
                assert_eq!(set.first_from(from), plain.range(from..).next().copied());
            }
            assert_eq!(set.last(), plain.last().copied());
        }
    }

    #[test]
    fn daily_times_are_stored_as_one_series() {
        let mut times = KeyTimes::default();
        (1..=1000).for_each(|number| times.repeats.insert(day(number)));
        let stored = r#"{"repeats":[[86400000000000,86400000000000000,86400000000000]]}"#;
        assert_eq!(serde_json::to_string(&times).unwrap(), stored);
    }
}
