//! A row's values as the binary log packs them. Each comes out as a query would give it.
//!
//! `mysql_common` unpacks datetimes here. Its `BinlogValue`, as of 0.37, would get other types wrong: it
//! reads the year 0000 as 1900, takes a `timestamp` after 2038 for a negative number, and overflows on a negative
//! `time(1)` or `time(2)` with a fraction. It also fails on empty JSON, and copies every text.

use bytes::Buf;
use encoding_rs::Encoding;
use jiff::{Timestamp, tz::Offset};
use mysql::Value as Stored;
use mysql_common::binlog::misc;
use pipeline_data::{Decimal, Value};
use pipeline_table::schema::ColumnSchema;

use super::{super::types, decimal::decimal, json};

type Spelling = fn(&[u8]) -> Option<String>;

#[derive(Clone)]
pub(super) enum Packing {
    Whole {
        bytes: usize,
        is_signed: bool,
    },
    Year,
    Bits {
        bytes: usize,
    },
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Date,
    /// Each of these three has the number of bytes in its fraction of a second.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    /// The text follows its length, which takes `prefix` bytes.
    Text {
        prefix: usize,
        encoding: &'static Encoding,
    },
    /// The log leaves out the zeros that end a value of a fixed `width`.
    Binary {
        prefix: usize,
        width: usize,
        spelling: Option<Spelling>,
    },
    Json {
        prefix: usize,
    },
    Labels {
        bytes: usize,
        labels: Vec<String>,
        is_set: bool,
    },
}

/// How to print those of MariaDB's types that are stored as bytes, but read as text.
pub(super) fn spelling_of(declared: &str) -> Option<Spelling> {
    match declared {
        "uuid" => Some(|bytes| Some(uuid::Uuid::from_slice(bytes).ok()?.to_string())),
        "inet4" => Some(|bytes| Some(std::net::Ipv4Addr::from(<[u8; 4]>::try_from(bytes).ok()?).to_string())),
        "inet6" => {
            Some(|bytes| Some(std::net::Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()))
        }
        _ => None,
    }
}

/// `None` for a whole second or more, which only a damaged log holds.
fn micros(fraction: u64, bytes: usize) -> Option<u32> {
    Some(fraction as u32 * 100u32.pow(3 - bytes as u32)).filter(|micros| *micros < 1_000_000)
}

impl Packing {
    pub(super) fn unpack<'a>(&'a self, row: &mut &'a [u8], column: &ColumnSchema) -> Option<Value<'a>> {
        let prefixed = |row: &mut &'a [u8], prefix| {
            let length = row.try_get_uint_le(prefix).ok()?;
            row.split_off(..length as usize)
        };
        let stored = match *self {
            Self::Whole { bytes, is_signed: true } => Stored::Int(row.try_get_int_le(bytes).ok()?),
            Self::Whole { bytes, .. } => Stored::UInt(row.try_get_uint_le(bytes).ok()?),
            Self::Year => match row.try_get_u8().ok()? {
                0 => Stored::UInt(0),
                year => Stored::UInt(1900 + u64::from(year)),
            },
            Self::Bits { bytes } => Stored::UInt(row.try_get_uint(bytes).ok()?),
            Self::Float => Stored::Float(row.try_get_f32_le().ok()?),
            Self::Double => Stored::Double(row.try_get_f64_le().ok()?),
            Self::Decimal { precision, scale } => {
                let text = decimal(row, precision, scale)?;
                return Some(Decimal::parse(&text).map_or_else(|| text.into(), Value::Decimal));
            }
            Self::Date => {
                let day = row.try_get_uint_le(3).ok()?;
                Stored::Date((day >> 9) as u16, (day >> 5 & 15) as u8, (day & 31) as u8, 0, 0, 0, 0)
            }
            Self::Time(bytes) => {
                let signed = row.try_get_uint(3 + bytes).ok()?.cast_signed() - (0x80_0000 << (8 * bytes));
                let (time, fraction) =
                    (signed.unsigned_abs() >> (8 * bytes), signed.unsigned_abs() & ((1 << (8 * bytes)) - 1));
                let hours = (time >> 12) as u32;
                Stored::Time(
                    signed < 0,
                    hours / 24,
                    (hours % 24) as u8,
                    (time >> 6 & 63) as u8,
                    (time & 63) as u8,
                    micros(fraction, bytes)?,
                )
            }
            Self::DateTime(bytes) => {
                // The first bit is set in every datetime, and the library overflows on some values that lack it.
                row.first().filter(|first| **first >= 0x80)?;
                let packed = misc::my_datetime_packed_from_binary(row, 2 * bytes as u32).ok()?;
                let micros = packed & 0xff_ffff;
                misc::datetime_from_packed((micros < 1_000_000).then_some(packed)?)
            }
            Self::Timestamp(bytes) => {
                match (row.try_get_uint(4).ok()?, micros(row.try_get_uint(bytes).ok()?, bytes)?) {
                    (0, 0) => Stored::Date(0, 0, 0, 0, 0, 0, 0),
                    (seconds, micros) => {
                        let instant = Timestamp::new(seconds as i64, micros as i32 * 1000).ok()?;
                        types::parameter(&Offset::UTC.to_datetime(instant).into())
                    }
                }
            }
            Self::Text { prefix, encoding } => {
                return encoding
                    .decode_without_bom_handling_and_without_replacement(prefixed(row, prefix)?)
                    .map(Value::String);
            }
            Self::Binary { prefix, width, spelling } => {
                let mut bytes = std::borrow::Cow::Borrowed(prefixed(row, prefix)?);
                if bytes.len() < width {
                    bytes.to_mut().resize(width, 0);
                }
                return spelling
                    .map_or(Some(Value::Bytes(bytes.clone())), |spell| spell(&bytes).map(Value::from));
            }
            Self::Json { prefix } => return json::text(prefixed(row, prefix)?).map(Value::from),
            Self::Labels { bytes, ref labels, is_set: false } => {
                let label = (row.try_get_uint_le(bytes).ok()? as usize)
                    .checked_sub(1)
                    .and_then(|index| labels.get(index));
                return Some(label.map_or("", String::as_str).into());
            }
            Self::Labels { bytes, ref labels, is_set: true } => {
                let members = row.try_get_uint_le(bytes).ok()?;
                let chosen = labels.iter().zip(0..64).filter(|(_, bit)| members >> bit & 1 == 1);
                return Some(chosen.map(|(label, _)| label.as_str()).collect::<Vec<_>>().join(",").into());
            }
        };
        Some(types::read(&stored, column).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use pipeline_data::Type;

    use super::*;

    #[test]
    fn a_damaged_value_is_refused() {
        let column = ColumnSchema::of("c", Type::DateTime);
        for (packing, packed) in [
            (Packing::Timestamp(1), "00000000dc"),
            (Packing::DateTime(0), "0000000000"),
            (Packing::DateTime(3), "99b27e91407fffff"),
            (Packing::Decimal { precision: 2, scale: 2 }, "ff"),
        ] {
            assert!(packing.unpack(&mut &hex::decode(packed).unwrap()[..], &column).is_none());
        }
    }

    #[test]
    fn each_value_comes_out_as_a_query_gives_it() {
        let decimal = |precision, scale| (Packing::Decimal { precision, scale }, Type::Decimal(None));
        let cases = [
            (decimal(14, 4), "810dfb38d204d2", "1234567890.1234"),
            (decimal(14, 4), "7ef204c72dfb2d", "-1234567890.1234"),
            (decimal(14, 4), "80000000000005", "0.0005"),
            (decimal(2, 2), "7a", "-0.05"),
            (decimal(10, 0), "8000000007", "7"),
            (decimal(10, 0), "8000000000", "0"),
            ((Packing::Whole { bytes: 3, is_signed: true }, Type::Integer), "feffff", "-2"),
            ((Packing::Year, Type::Integer), "00", "0"),
            ((Packing::Time(1), Type::Time), "7ffffece", "-00:00:01.500000"),
            ((Packing::DateTime(0), Type::DateTime), "99b27e9140", "2024-01-31 09:05:00"),
            ((Packing::Timestamp(0), Type::DateTime), "ffffffff", "2106-02-07 06:28:15"),
        ];
        for ((packing, kind), packed, expected) in cases {
            let bytes = hex::decode(packed).unwrap();
            let column = ColumnSchema::of("c", kind);
            let mut row = &bytes[..];
            assert_eq!(packing.unpack(&mut row, &column).unwrap().into_text(), expected);
            assert!(row.is_empty(), "{packed}");
            assert!(packing.unpack(&mut &bytes[1..], &column).is_none(), "{packed}");
        }
    }
}
