//! Finds which of a key's rows hold at a time. Every source gives all of a key's versions, and the choice is made here,
//! so it does not depend on how a database compares times.

use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
    tz::TimeZone,
};
use pipeline_api::{Result, RunError};
use pipeline_data::{DatePattern, DaylightRule, Fault, Value, Zoned};

use super::times::{EARLIEST, LATEST, TimeReader};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// How a source's rows say when they hold.
pub(crate) struct Validity {
    /// The columns of the effective time and of the expiration.
    pub columns: [String; 2],
    /// Whether a version still holds at its expiration. `None` if the settings don't say.
    is_inclusive: Option<bool>,
    record_times: TimeReader,
    version_times: TimeReader,
}

/// One row's time in force, in UTC: from `start` up to but not including `end`.
struct Period {
    /// An [`ordinal`].
    start: i128,
    end: DateTime,
    /// The latest end of this period and of those before it. A search backwards can stop once this has passed.
    reach: DateTime,
    row: usize,
}

/// The periods of one key's rows, in the order of their starts.
#[derive(Default)]
pub(crate) struct Timeline {
    periods: Vec<Period>,
    doubt: Doubt,
}

/// What suggests that a key's expirations are inclusive, where the settings don't say.
#[derive(Clone, Copy, Default, PartialEq)]
enum Doubt {
    #[default]
    None,
    /// No version begins just as another ends.
    Unproven,
    /// Besides that, a version ends on the day before the next begins.
    EndsTheDayBefore,
}

/// A row's effective time and expiration, as they were read.
struct Version {
    start: DateTime,
    expiration: Zoned,
    row: usize,
}

/// A number that sorts as the time does, and compares without a branch.
#[inline]
fn ordinal(time: DateTime) -> i128 {
    let parts = [time.month(), time.day(), time.hour(), time.minute(), time.second()];
    let whole = parts.into_iter().fold(i64::from(time.year()), |sum, part| sum * 64 + i64::from(part));
    (i128::from(whole) << 32) + i128::from(time.subsec_nanosecond())
}

impl Timeline {
    /// How many periods have begun at this time. The search mostly waits for memory, so a batch's searches are best made
    /// in a loop of their own, where they overlap.
    #[inline]
    pub(crate) fn begun_by(&self, time: DateTime) -> usize {
        let time = ordinal(time);
        self.periods.partition_point(|period| period.start <= time)
    }
}

impl Validity {
    pub(crate) fn new(
        columns: [String; 2],
        is_inclusive: Option<bool>,
        formats: Vec<DatePattern>,
        zone: Option<TimeZone>,
    ) -> Self {
        Self {
            columns,
            is_inclusive,
            record_times: TimeReader::new(formats.clone(), zone.clone(), DaylightRule::Reject),
            // A version begins when the clocks first show its time.
            version_times: TimeReader::new(formats, zone, DaylightRule::Earlier),
        }
    }

    /// A record's time in UTC, or `None` if it is null. The far future is within every open version.
    #[inline]
    pub(crate) fn time_of(&self, value: Value<'_>) -> Result<Option<DateTime>, Fault> {
        let time = self.record_times.read(value)?.map(Zoned::utc);
        Ok(time.map(|time| if time == LATEST { time.saturating_sub(SECOND) } else { time }))
    }

    /// Takes the effective time and the expiration off the end of each row.
    pub(super) fn timeline(&self, rows: &mut [Vec<Value<'static>>]) -> Result<Timeline, Fault> {
        let mut versions = Vec::with_capacity(rows.len());
        for (row, values) in rows.iter_mut().enumerate() {
            let mut take = |column: &str, open| {
                let time = self.version_times.read(values.pop().unwrap_or_default()).map_err(|fault| {
                    Fault::new("bad_version", format!("a version's `{column}` cannot be read: {fault}"))
                });
                time.map(|time| time.unwrap_or(Zoned::from_utc(open)))
            };
            let expiration = take(&self.columns[1], LATEST)?;
            versions.push(Version { start: take(&self.columns[0], EARLIEST)?.utc(), expiration, row });
        }
        versions.sort_unstable_by_key(|version| (version.start, version.expiration.utc(), version.row));
        let mut reach = EARLIEST;
        let period = |version: &Version| {
            let end = match self.is_inclusive {
                Some(true) => self.inclusive_end(version.expiration, &versions),
                _ => version.expiration.utc(),
            };
            reach = reach.max(end);
            (version.start < end).then_some(Period {
                start: ordinal(version.start),
                end,
                reach,
                row: version.row,
            })
        };
        let periods = versions.iter().filter_map(period).collect();
        let doubt = if self.is_inclusive.is_none() { self.doubt(&versions) } else { Doubt::None };
        Ok(Timeline { periods, doubt })
    }

    /// An inclusive expiration names a whole day, second, millisecond or microsecond: the largest that it is the start
    /// of. A version that begins within that cuts it short, as where a time in seconds happens to be midnight.
    fn inclusive_end(&self, expiration: Zoned, versions: &[Version]) -> DateTime {
        let last = expiration.utc();
        let end = match last.subsec_nanosecond() {
            _ if expiration.local().time() == Time::midnight() => {
                self.version_times.next_midnight(expiration).unwrap_or(LATEST)
            }
            0 => last.saturating_add(SECOND),
            nanos if nanos % 1_000_000 == 0 => last.saturating_add(SignedDuration::from_millis(1)),
            _ => last.saturating_add(SignedDuration::from_micros(1)),
        };
        let next = versions.get(versions.partition_point(|version| version.start <= last));
        next.map_or(end, |next| end.min(next.start))
    }

    fn doubt(&self, versions: &[Version]) -> Doubt {
        let mut pairs = versions.iter().zip(versions.iter().skip(1));
        // A version of no length proves nothing: read inclusively, it is a version of one day.
        if pairs.clone().any(|(one, next)| one.start < next.start && one.expiration.utc() == next.start) {
            return Doubt::None;
        }
        let ends_the_day_before = pairs.any(|(one, next)| {
            let clock = one.expiration.local().time();
            (clock == Time::midnight() || clock >= Time::constant(23, 59, 59, 0))
                && self.version_times.next_midnight(one.expiration) == Some(next.start)
        });
        if ends_the_day_before { Doubt::EndsTheDayBefore } else { Doubt::Unproven }
    }

    /// Fills `rows` with up to `limit` of the rows that hold at `time`, in the order of their starts. `begun` is
    /// [`Timeline::begun_by`] that time.
    ///
    /// Fails if the expirations look inclusive. They look the same where a key was deleted and came back a day later,
    /// so only a setting can tell. That is asked for even if this record is far from the gap, because the last day of a
    /// key's last version shows no such sign.
    #[inline]
    pub(crate) fn find(
        &self,
        timeline: &Timeline,
        time: DateTime,
        begun: usize,
        limit: usize,
        rows: &mut Vec<usize>,
    ) -> Result<()> {
        let (begun, later) = timeline.periods.split_at(begun);
        let candidates = begun.iter().rev().take_while(|period| period.reach > time);
        rows.extend(candidates.filter(|period| period.end > time).map(|period| period.row).take(limit));
        rows.reverse();
        let is_in_a_tick_between = || {
            let around = begun.last().zip(later.first());
            around.is_some_and(|(one, next)| next.start <= ordinal(one.reach.saturating_add(SECOND)))
        };
        let how = match timeline.doubt {
            Doubt::EndsTheDayBefore => "on the day",
            Doubt::Unproven if rows.is_empty() && is_in_a_tick_between() => "a second or less",
            _ => return Ok(()),
        };
        let expiration = &self.columns[1];
        Err(RunError::new(format!(
            "a version ends {how} before the next begins, so `{expiration}` may be the last time at which a version holds"
        ))
        .advise("under `valid_at`, set \"inclusive\": true if it is, or false if the key had no version in between"))
    }
}
