//! Writes dates and times in the form of `2024-01-31 09:05:00.123`.

use std::io::Write;

use jiff::civil::{Date, DateTime, Time};

#[inline]
pub(super) fn two_digits(number: i8) -> [u8; 2] {
    [b'0' + number as u8 / 10, b'0' + number as u8 % 10]
}

#[inline]
pub(crate) fn write_date(date: Date, out: &mut Vec<u8>) {
    if date.year() < 0 {
        out.push(b'-');
    }
    let year = date.year().abs();
    let ([a, b], [c, d]) = (two_digits((year / 100) as i8), two_digits((year % 100) as i8));
    let ([e, f], [g, h]) = (two_digits(date.month()), two_digits(date.day()));
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

#[inline]
pub(crate) fn write_time(time: Time, out: &mut Vec<u8>) {
    let ([a, b], [c, d], [e, f]) =
        (two_digits(time.hour()), two_digits(time.minute()), two_digits(time.second()));
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    match time.subsec_nanosecond() {
        0 => {}
        nanos if nanos % 1_000_000 == 0 => _ = write!(out, ".{:03}", nanos / 1_000_000),
        nanos if nanos % 1000 == 0 => _ = write!(out, ".{:06}", nanos / 1000),
        nanos => _ = write!(out, ".{nanos:09}"),
    }
}

#[inline]
pub(crate) fn write_datetime(datetime: DateTime, out: &mut Vec<u8>) {
    write_date(datetime.date(), out);
    out.push(b' ');
    write_time(datetime.time(), out);
}
