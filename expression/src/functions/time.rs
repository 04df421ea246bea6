//! `time:` functions. A datetime has no zone of its own, and counts as UTC wherever one is needed.

use jiff::{
    Span, Timestamp, Unit,
    civil::{DateTime, DateTimeDifference, Time},
    tz::{Offset, TimeZone},
};
use pipeline_data::{Conversion, DatePattern, Fault, Type, Value, Zoned, epoch};

use super::{Call, CallResult, Dependency, Function, ParameterKind, any};
use crate::coerce;

const DATE: (&str, ParameterKind) = any("date");
const ZONE: (&str, ParameterKind) = ("zone", ParameterKind::Zone);
const PRINTED: (&str, ParameterKind) = ("format", ParameterKind::PrintingFormat);
const READ: (&str, ParameterKind) = ("format", ParameterKind::ReadingFormat);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("time:now", &[], "The time in UTC, to the millisecond.", |call| Ok(now(call).into()))
        .needs(Dependency::Volatile),
    Function::new(
        "time:millisecondsToDateTime",
        &[any("milliseconds")],
        "The datetime that long after 1970 began; null for null.",
        |call| match call.value(0) {
            blank if coerce::is_blank(blank) => Ok(Value::Null),
            _ => epoch::from_millis(call.long(0)?).map(Value::DateTime).ok_or_else(out_of_range),
        },
    ),
    Function::new(
        "time:dateTimeToMilliseconds",
        &[DATE],
        "Milliseconds since 1970 began; 0 for null.",
        |call| Ok(call.datetime(0)?.map_or(0, |date| epoch::to_millis(date.utc())).into()),
    ),
    Function::new(
        "time:extractStringFromDate",
        &[DATE, PRINTED],
        "The date as text; empty for null.",
        |call| Ok(print(call.datetime(0)?, call.format(1)?).into()),
    ),
    Function::new(
        "time:extractStringFromDateTZ",
        &[DATE, ZONE, PRINTED],
        "The date as text, as the clocks of `zone` show it.",
        |call| {
            let zone = call.zone(1)?;
            Ok(print(call.datetime(0)?.map(|date| date.in_zone(zone)), call.format(2)?).into())
        },
    ),
    Function::new(
        "time:extractLongFromDate",
        &[DATE, PRINTED],
        "The digits of the date's text, as a number.",
        |call| {
            let digits = print(call.datetime(0)?, call.format(1)?)
                .replace(|character: char| !character.is_ascii_digit(), "");
            coerce::long(&digits.into()).map(Value::Long)
        },
    ),
    Function::new(
        "time:extractDateFromString",
        &[any("text"), READ],
        "The datetime that the text spells; null for empty text, an error for any other that doesn't fit.",
        |call| read(call, call.format(1)?, None),
    ),
    Function::new(
        "time:createDateFromStringTZ",
        &[any("text"), ZONE, READ],
        "The UTC datetime at which the clocks of `zone` show the text; null if it doesn't fit.",
        |call| Ok(read(call, call.format(2)?, Some(call.zone(1)?)).unwrap_or_default()),
    ),
    Function::new("time:trimDate", &[DATE], "The same time of day, on 1 January 1970.", |call| {
        Ok(call.datetime(0)?.map(|date| epoch::on_epoch_day(date.local().time())).into())
    }),
    Function::new("time:trimTime", &[DATE], "Midnight of the same day.", |call| {
        Ok(call.datetime(0)?.map(|date| date.local().date().to_datetime(Time::midnight())).into())
    }),
    Function::new("time:timeZoneOffset", &[ZONE], "The zone's offset now, in milliseconds.", |call| {
        Ok(offset_millis(Zoned::from_utc(now(call)), call.zone(0)?))
    })
    .needs(Dependency::Volatile),
    Function::new(
        "time:dateTimeZoneOffset",
        &[DATE, ZONE],
        "The zone's offset at `date`, in milliseconds.",
        |call| {
            let zone = call.zone(1)?;
            Ok(call.datetime(0)?.map_or(Value::Null, |date| offset_millis(date, zone)))
        },
    ),
    Function::new(
        "time:extractNanosecondsFromString",
        &[any("text")],
        "Milliseconds since 1970 as text, then `<n>` and any nanoseconds beyond them.",
        |call| {
            let Value::DateTime(date) = Conversion::to(Type::DateTime).value(call.text(0).into())? else {
                return Ok(Value::Null);
            };
            let finer = Some(date.subsec_nanosecond() % 1_000_000)
                .filter(|nanos| *nanos > 0)
                .map(|nanos| format!("<n>{nanos}"));
            Ok(format!("{}{}", epoch::to_millis(date), finer.unwrap_or_default()).into())
        },
    ),
    Function::new(
        "time:add",
        &[DATE, any("amount"), any("unit")],
        "The date moved by years, months, weeks, days, hours, minutes, seconds or milliseconds. A month after 31 January is the last day of February. A null date or amount gives null.",
        add,
    ),
    Function::new(
        "time:between",
        &[DATE, any("later"), any("unit")],
        "The whole units from one date to the other.",
        |call| {
            let Some((from, to)) = call.datetime(0)?.zip(call.datetime(1)?) else { return Ok(Value::Null) };
            let TimeUnit { unit, count_in, .. } = time_unit(call)?;
            let span = from.utc().until(DateTimeDifference::new(to.utc()).largest(unit));
            Ok(count_in(&span.map_err(|_| out_of_range())?).into())
        },
    ),
    Function::new("YYYY", &[], "The year now, in UTC, for paths.", |call| clock(call, "yyyy"))
        .needs(Dependency::Volatile),
    Function::new("YY", &[], "Its last two digits.", |call| clock(call, "yy")).needs(Dependency::Volatile),
    Function::new("MM", &[], "The month.", |call| clock(call, "MM")).needs(Dependency::Volatile),
    Function::new("DD", &[], "The day of the month.", |call| clock(call, "dd")).needs(Dependency::Volatile),
    Function::new("hh", &[], "The hour, from 00 to 23.", |call| clock(call, "HH"))
        .needs(Dependency::Volatile),
    Function::new("mm", &[], "The minute.", |call| clock(call, "mm")).needs(Dependency::Volatile),
    Function::new("ss", &[], "The second.", |call| clock(call, "ss")).needs(Dependency::Volatile),
    Function::new("SSS", &[], "The millisecond.", |call| clock(call, "SSS")).needs(Dependency::Volatile),
];

fn out_of_range() -> Fault {
    Fault::expression("the date is out of range")
}

/// The time in UTC. In a setting that is evaluated once, it is the run's start.
fn now(call: &Call<'_, '_>) -> DateTime {
    let scope = call.context.scope;
    if call.context.records.is_none() {
        return scope.started;
    }
    Timestamp::from_millisecond(Timestamp::now().as_millisecond())
        .and_then(|instant| instant.checked_add(scope.clock_shift))
        .map_or(scope.started, |instant| Offset::UTC.to_datetime(instant))
}

fn print(date: Option<Zoned>, format: &DatePattern) -> String {
    date.map(|date| format.print(date)).unwrap_or_default()
}

fn read<'a>(call: &Call<'_, 'a>, format: &DatePattern, zone: Option<&TimeZone>) -> CallResult<'a> {
    let conversion =
        Conversion { formats: vec![format.clone()], zone: zone.cloned(), ..Conversion::to(Type::DateTime) };
    conversion.value(call.text(0).into()).or_else(|fault| {
        // A time of day alone falls on the first day of 1970, as it does in Java.
        match (Conversion { to: Type::Time, ..conversion }).value(call.text(0).into()) {
            Ok(Value::Time(time)) => Ok(epoch::on_epoch_day(time).into()),
            _ => {
                // The fault quotes the format, which is safe only if the format did not come from a record.
                let is_format_constant = call.is_constant(call.arguments.len() - 1);
                Err(if is_format_constant {
                    fault
                } else {
                    Fault::conversion("does not match the computed format")
                })
            }
        }
    })
}

fn offset_millis(date: Zoned, zone: &TimeZone) -> Value<'static> {
    Value::Long(i64::from(date.in_zone(zone).offset()) * 1000)
}

fn clock<'a>(call: &Call<'_, 'a>, pattern: &str) -> CallResult<'a> {
    Ok(DatePattern::for_printing(pattern)
        .map_err(Fault::expression)?
        .print(Zoned::from_utc(now(call)))
        .into())
}

/// A unit of time, with the functions that make a span of so many units and count the units in a span.
struct TimeUnit {
    unit: Unit,
    span_of: fn(Span, i64) -> Result<Span, jiff::Error>,
    count_in: fn(&Span) -> i64,
}

/// The unit that the call's third argument names.
fn time_unit(call: &Call<'_, '_>) -> Result<TimeUnit, Fault> {
    let new = |unit, span_of, count_in| TimeUnit { unit, span_of, count_in };
    Ok(match call.text(2).to_ascii_lowercase().trim_end_matches('s') {
        "year" => new(Unit::Year, Span::try_years, |span| span.get_years().into()),
        "month" => new(Unit::Month, Span::try_months, |span| span.get_months().into()),
        "week" => new(Unit::Week, Span::try_weeks, |span| span.get_weeks().into()),
        "day" => new(Unit::Day, Span::try_days, |span| span.get_days().into()),
        "hour" => new(Unit::Hour, Span::try_hours, |span| span.get_hours().into()),
        "minute" => new(Unit::Minute, Span::try_minutes, Span::get_minutes),
        "second" => new(Unit::Second, Span::try_seconds, Span::get_seconds),
        "millisecond" => new(Unit::Millisecond, Span::try_milliseconds, Span::get_milliseconds),
        _ => {
            return Err(Fault::expression(
                "the unit is years, months, weeks, days, hours, minutes, seconds or milliseconds",
            ));
        }
    })
}

/// The result keeps the type, except that a date moved by hours or less becomes a datetime.
fn add<'a>(call: &Call<'_, 'a>) -> CallResult<'a> {
    let Some(date) = call.datetime(0)? else { return Ok(Value::Null) };
    let TimeUnit { unit, span_of, .. } = time_unit(call)?;
    if coerce::is_blank(call.value(1)) {
        return Ok(Value::Null);
    }
    let amount = call.long(1)?;
    let moved = span_of(Span::new(), amount)
        .and_then(|span| date.local().checked_add(span))
        .map_err(|_| out_of_range())?;
    Ok(match call.value(0) {
        Value::Date(_) if unit >= Unit::Day => Value::Date(moved.date()),
        Value::Time(_) => Value::Time(moved.time()),
        Value::Zoned(_) => Value::Zoned(Zoned::from_local(moved, date.offset()).ok_or_else(out_of_range)?),
        _ => moved.into(),
    })
}
