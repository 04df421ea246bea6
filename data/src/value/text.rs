//! The one way that a value is written as text, in files and in text columns.

use std::{borrow::Cow, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};

use super::Value;
use crate::time::{write_date, write_datetime, write_offset, write_time};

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
            Self::DateTime(datetime) => write_datetime(*datetime, out),
            Self::Zoned(datetime) => {
                write_datetime(datetime.local(), out);
                write_offset(datetime.offset(), b":", out);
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
