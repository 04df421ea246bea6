//! Dates and times as Arrow stores them: days or microseconds since the start of 1970.

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime, Time},
    tz::Offset,
};

const EPOCH: Date = Date::constant(1970, 1, 1);
const DAY_MICROS: i64 = 86_400_000_000;

#[inline]
pub fn to_days(date: Date) -> i32 {
    // Converting through a timestamp is faster, but a timestamp cannot hold the calendar's first and last days.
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

/// Microseconds since 1970. `None` if the time is finer than a microsecond.
#[inline]
pub fn to_micros(datetime: DateTime) -> Option<i64> {
    Some(i64::from(to_days(datetime.date())) * DAY_MICROS + time_to_micros(datetime.time())?)
}

/// From microseconds since 1970. `None` beyond the year 9999.
#[inline]
pub fn from_micros(micros: i64) -> Option<DateTime> {
    let date = from_days(micros.div_euclid(DAY_MICROS).try_into().ok()?)?;
    Some(date.to_datetime(time_from_micros(micros.rem_euclid(DAY_MICROS))?))
}

/// Milliseconds since 1970, dropping anything finer.
pub fn to_millis(datetime: DateTime) -> i64 {
    datetime.duration_since(EPOCH.into()).as_nanos().div_euclid(1_000_000) as i64
}

pub fn from_millis(millis: i64) -> Option<DateTime> {
    from_micros(millis.checked_mul(1000)?)
}

/// The time of day on 1 January 1970.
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
