//! The one way that a value is written as text, in files and in text columns.

use std::{borrow::Cow, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::civil::{Date, DateTime, Time};

use crate::Value;

impl<'a> Value<'a> {
    /// Appends the value as UTF-8. A null is nothing, bytes are Base64, and lists and maps are JSON.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Boolean(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
            Self::Integer(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Long(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Double(f64::INFINITY) => out.extend_from_slice(b"Infinity"),
            Self::Double(f64::NEG_INFINITY) => out.extend_from_slice(b"-Infinity"),
            Self::Double(number) => _ = write!(out, "{number:?}"),
            Self::Decimal(number) => number.write(out),
            Self::String(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(STANDARD.encode(bytes).as_bytes()),
            Self::Date(date) => write_date(*date, out),
            Self::Time(time) => write_time(*time, out),
            Self::DateTime(moment) => write_datetime(*moment, out),
            Self::Zoned(moment) => {
                write_datetime(moment.local(), out);
                write_offset(moment.offset(), b":", out);
            }
            Self::List(_) | Self::Map(_) => self.write_json(out),
        }
    }

    pub fn into_text(self) -> Cow<'a, str> {
        match self {
            Self::String(text) => text,
            other => {
                let mut out = Vec::new();
                other.write_text(&mut out);
                Cow::Owned(String::from_utf8(out).unwrap_or_default())
            }
        }
    }
}

#[inline]
fn pair(number: i8) -> [u8; 2] {
    [b'0' + number as u8 / 10, b'0' + number as u8 % 10]
}

#[inline]
fn write_date(date: Date, out: &mut Vec<u8>) {
    if date.year() < 0 {
        out.push(b'-');
    }
    let year = date.year().abs();
    let ([a, b], [c, d]) = (pair((year / 100) as i8), pair((year % 100) as i8));
    let ([e, f], [g, h]) = (pair(date.month()), pair(date.day()));
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

#[inline]
fn write_time(time: Time, out: &mut Vec<u8>) {
    let ([a, b], [c, d], [e, f]) = (pair(time.hour()), pair(time.minute()), pair(time.second()));
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    match time.subsec_nanosecond() {
        0 => {}
        nanos if nanos % 1_000_000 == 0 => _ = write!(out, ".{:03}", nanos / 1_000_000),
        nanos if nanos % 1000 == 0 => _ = write!(out, ".{:06}", nanos / 1000),
        nanos => _ = write!(out, ".{nanos:09}"),
    }
}

#[inline]
pub(crate) fn write_datetime(moment: DateTime, out: &mut Vec<u8>) {
    write_date(moment.date(), out);
    out.push(b' ');
    write_time(moment.time(), out);
}

pub(crate) fn write_offset(seconds: i32, separator: &[u8], out: &mut Vec<u8>) {
    out.push(if seconds < 0 { b'-' } else { b'+' });
    let seconds = seconds.abs();
    out.extend_from_slice(&pair((seconds / 3600) as i8));
    out.extend_from_slice(separator);
    out.extend_from_slice(&pair((seconds / 60 % 60) as i8));
    if seconds % 60 != 0 {
        out.extend_from_slice(separator);
        out.extend_from_slice(&pair((seconds % 60) as i8));
    }
}
