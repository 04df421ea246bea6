//! The encoding of values that have no Arrow column of their own: nested ones, or several types in a column.
//!
//! A value is a type byte and a little-endian payload. Spooled chunks and saved state hold this encoding, so it must
//! not change.

use std::borrow::Cow;

use jiff::civil::{Date, DateTime, Time};

use super::{Decimal, Value};
use crate::{Zoned, epoch};

impl<'a> Value<'a> {
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        VariantDecoder(bytes).value()
    }

    /// Appends the value's encoding. Two values have the same encoding only if they are equal.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |kind: u8, payload: &[u8]| {
            out.push(kind);
            out.extend_from_slice(payload);
        };
        match self {
            Self::Null => put(0, &[]),
            Self::Boolean(flag) => put(1, &[u8::from(*flag)]),
            Self::Integer(number) => put(2, &number.to_le_bytes()),
            Self::Long(number) => put(3, &number.to_le_bytes()),
            Self::Double(number) => put(4, &number.to_le_bytes()),
            Self::Decimal(number) => {
                put(5, &number.units().to_le_bytes());
                out.push(number.scale());
            }
            Self::String(text) => {
                put(6, &[]);
                encode_bytes(text.as_bytes(), out);
            }
            Self::Bytes(bytes) => {
                put(7, &[]);
                encode_bytes(bytes, out);
            }
            Self::Date(date) => put(8, &epoch::to_days(*date).to_le_bytes()),
            Self::Time(time) => put(9, &time_bytes(*time)),
            Self::DateTime(datetime) => {
                put(10, &epoch::to_days(datetime.date()).to_le_bytes());
                out.extend_from_slice(&time_bytes(datetime.time()));
            }
            Self::Zoned(zoned) => {
                put(11, &zoned.offset().to_le_bytes());
                Value::DateTime(zoned.utc()).encode(out);
            }
            Self::List(items) => {
                put(12, &(items.len() as u32).to_le_bytes());
                items.iter().for_each(|item| item.encode(out));
            }
            Self::Map(entries) => {
                put(13, &(entries.len() as u32).to_le_bytes());
                for (key, value) in entries {
                    encode_bytes(key.as_bytes(), out);
                    value.encode(out);
                }
            }
        }
    }
}

fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn time_bytes(time: Time) -> [u8; 7] {
    let [a, b, c, d] = time.subsec_nanosecond().to_le_bytes();
    [time.hour() as u8, time.minute() as u8, time.second() as u8, a, b, c, d]
}

struct VariantDecoder<'a>(&'a [u8]);

impl<'a> VariantDecoder<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn length(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.take()?) as usize)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        std::str::from_utf8(self.bytes()?).ok()
    }

    fn date(&mut self) -> Option<Date> {
        epoch::from_days(i32::from_le_bytes(self.take()?))
    }

    fn time(&mut self) -> Option<Time> {
        let [hour, minute, second] = self.take()?;
        Time::new(hour as i8, minute as i8, second as i8, i32::from_le_bytes(self.take()?)).ok()
    }

    fn datetime(&mut self) -> Option<DateTime> {
        Some(self.date()?.to_datetime(self.time()?))
    }

    fn value(&mut self) -> Option<Value<'a>> {
        Some(match self.take::<1>()?[0] {
            0 => Value::Null,
            1 => Value::Boolean(self.take()? == [1]),
            2 => Value::Integer(i32::from_le_bytes(self.take()?)),
            3 => Value::Long(i64::from_le_bytes(self.take()?)),
            4 => Value::Double(f64::from_le_bytes(self.take()?)),
            5 => Value::Decimal(Decimal::new(i128::from_le_bytes(self.take()?), self.take::<1>()?[0])?),
            6 => self.text()?.into(),
            7 => Value::Bytes(Cow::Borrowed(self.bytes()?)),
            8 => Value::Date(self.date()?),
            9 => Value::Time(self.time()?),
            10 => Value::DateTime(self.datetime()?),
            11 => {
                let offset = i32::from_le_bytes(self.take()?);
                let [_datetime_type_byte] = self.take()?;
                Value::Zoned(Zoned::from_utc(self.datetime()?).at_offset(offset))
            }
            12 => Value::List((0..self.length()?).map(|_| self.value()).collect::<Option<_>>()?),
            13 => {
                let entries = (0..self.length()?).map(|_| Some((self.text()?.to_owned(), self.value()?)));
                Value::Map(entries.collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}
