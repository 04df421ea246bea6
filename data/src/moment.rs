//! Dates and times as Arrow counts them, and time zones.

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime, Time},
    tz::{Offset, TimeZone},
};

const EPOCH: Date = Date::constant(1970, 1, 1);
const DAY_MICROS: i64 = 86_400_000_000;

/// An instant, with the offset at which it was written.
///
/// Not a `jiff::Timestamp`, which ends a day before the common "never" value 9999-12-31.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Zoned {
    utc: DateTime,
    offset: i32,
}

impl Zoned {
    pub fn from_utc(utc: DateTime) -> Self {
        Self { utc, offset: 0 }
    }

    /// `offset` is in seconds east of Greenwich.
    pub fn from_local(local: DateTime, offset: i32) -> Option<Self> {
        Some(Self { utc: local.checked_sub(SignedDuration::from_secs(offset.into())).ok()?, offset })
    }

    pub fn at_offset(self, offset: i32) -> Self {
        Self { utc: self.utc, offset }
    }

    pub fn in_zone(self, zone: &TimeZone) -> Self {
        let instant = Offset::UTC.to_timestamp(self.utc).unwrap_or(Timestamp::MAX);
        self.at_offset(zone.to_offset(instant).seconds())
    }

    pub fn utc(self) -> DateTime {
        self.utc
    }

    pub fn offset(self) -> i32 {
        self.offset
    }

    pub fn local(self) -> DateTime {
        self.utc.saturating_add(SignedDuration::from_secs(self.offset.into()))
    }
}

/// A zone by its IANA name, or a fixed offset such as `+02:00`. Empty means UTC.
pub fn find_zone(name: &str) -> Result<TimeZone, String> {
    if name.is_empty() {
        return Ok(TimeZone::UTC);
    }
    let fixed = whole_offset(name).and_then(|seconds| Offset::from_seconds(seconds).ok());
    fixed.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok()).ok_or_else(|| {
        "unknown time zone; use a name such as Europe/Paris, or an offset such as +02:00".into()
    })
}

pub fn whole_offset(text: &str) -> Option<i32> {
    read_offset(text.as_bytes()).filter(|(_, length)| *length == text.len()).map(|(seconds, _)| seconds)
}

/// Reads `Z`, `UTC`, `GMT+2`, `+0200` or `-03:30` from the front: the seconds, and the bytes used.
pub fn read_offset(text: &[u8]) -> Option<(i32, usize)> {
    let starts =
        |name: &&str| text.get(..name.len()).is_some_and(|t| t.eq_ignore_ascii_case(name.as_bytes()));
    let named = ["UTC", "GMT", "Z"].into_iter().find(starts).map_or(0, str::len);
    let sign = match text.get(named) {
        Some(b'+') => 1,
        Some(b'-') => -1,
        _ => return (named > 0).then_some((0, named)),
    };
    let (mut at, mut seconds) = (named + 1, 0);
    for (unit, limit) in [(3600, 18), (60, 59), (1, 59)] {
        let start = at + usize::from(unit < 3600 && text.get(at) == Some(&b':'));
        let digits = text[start..].iter().take(2).take_while(|byte| byte.is_ascii_digit());
        let (count, part) = digits.fold((0, 0), |(n, sum), byte| (n + 1, sum * 10 + i32::from(byte - b'0')));
        match count {
            0 | 1 if unit < 3600 => break,
            0 => return None,
            _ if part > limit => return None,
            _ => (at, seconds) = (start + count, seconds + part * unit),
        }
    }
    Some((sign * seconds, at))
}

#[inline]
pub fn to_days(date: Date) -> i32 {
    // A timestamp is the quicker way, but it lacks the calendar's first and last days.
    let seconds = Offset::UTC
        .to_timestamp(date.into())
        .map_or_else(|_| date.duration_since(EPOCH).as_secs(), Timestamp::as_second);
    (seconds / 86_400) as i32
}

#[inline]
pub fn from_days(days: i32) -> Option<Date> {
    let seconds = i64::from(days) * 86_400;
    match Timestamp::from_second(seconds) {
        Ok(instant) => Some(Offset::UTC.to_datetime(instant).date()),
        Err(_) => EPOCH.checked_add(SignedDuration::from_secs(seconds)).ok(),
    }
}

/// `None` if the time is finer than a microsecond.
#[inline]
pub fn time_to_micros(time: Time) -> Option<i64> {
    let seconds = i64::from(time.hour()) * 3600 + i64::from(time.minute()) * 60 + i64::from(time.second());
    let nanos = i64::from(time.subsec_nanosecond());
    (nanos % 1000 == 0).then_some(seconds * 1_000_000 + nanos / 1000)
}

#[inline]
pub fn time_from_micros(micros: i64) -> Option<Time> {
    let (seconds, nanos) = (micros / 1_000_000, (micros % 1_000_000) as i32 * 1000);
    Time::new((seconds / 3600).try_into().ok()?, (seconds / 60 % 60) as i8, (seconds % 60) as i8, nanos).ok()
}

#[inline]
pub fn to_micros(moment: DateTime) -> Option<i64> {
    Some(i64::from(to_days(moment.date())) * DAY_MICROS + time_to_micros(moment.time())?)
}

/// From microseconds since 1970. `None` beyond the year 9999.
#[inline]
pub fn from_micros(micros: i64) -> Option<DateTime> {
    let date = from_days(micros.div_euclid(DAY_MICROS).try_into().ok()?)?;
    Some(date.to_datetime(time_from_micros(micros.rem_euclid(DAY_MICROS))?))
}

/// Milliseconds since 1970, dropping anything finer.
pub fn to_millis(moment: DateTime) -> i64 {
    moment.duration_since(EPOCH.into()).as_nanos().div_euclid(1_000_000) as i64
}

pub fn from_millis(millis: i64) -> Option<DateTime> {
    from_micros(millis.checked_mul(1000)?)
}

pub fn on_epoch_day(time: Time) -> DateTime {
    EPOCH.to_datetime(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_are_counted_to_both_ends_of_the_calendar() {
        for (date, days) in
            [(Date::MIN, -4_371_587), (Date::constant(1969, 12, 31), -1), (Date::MAX, 2_932_896)]
        {
            assert_eq!((to_days(date), from_days(days)), (days, Some(date)));
        }
        assert_eq!(from_days(2_932_897), None);
    }
}
