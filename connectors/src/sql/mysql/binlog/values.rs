//! A row's values as the binary log packs them. Each comes out as a query would give it.

use encoding_rs::Encoding;
use jiff::{Timestamp, tz::Offset};
use mysql::Value as Stored;
use pipeline_data::{Decimal, Value};
use pipeline_table::schema::ColumnSchema;

use super::{super::types, json};
use crate::sql::capture::log::Bytes;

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
    /// Each with the bytes of its fraction.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    /// After a length of `prefix` bytes.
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

/// MariaDB's types that are stored as bytes, and read as text.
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

fn micros(fraction: u64, bytes: usize) -> u32 {
    fraction as u32 * 100u32.pow(3 - bytes as u32)
}

impl Packing {
    pub(super) fn unpack<'a>(&'a self, row: &mut Bytes<'a>, column: &ColumnSchema) -> Option<Value<'a>> {
        let prefixed = |row: &mut Bytes<'a>, prefix| {
            let length = row.little_endian(prefix)?;
            row.take(length as usize)
        };
        let stored = match *self {
            Self::Whole { bytes, is_signed: true } => {
                let spare = 64 - 8 * bytes;
                Stored::Int((row.little_endian(bytes)? << spare).cast_signed() >> spare)
            }
            Self::Whole { bytes, .. } => Stored::UInt(row.little_endian(bytes)?),
            Self::Year => Stored::UInt(
                Some(row.little_endian(1)?).filter(|year| *year > 0).map_or(0, |year| 1900 + year),
            ),
            Self::Bits { bytes } => Stored::UInt(row.big_endian(bytes)?),
            Self::Float => Stored::Float(f32::from_bits(row.little_endian(4)? as u32)),
            Self::Double => Stored::Double(f64::from_bits(row.little_endian(8)?)),
            Self::Decimal { precision, scale } => {
                let text = decimal(row, precision, scale)?;
                return Some(Decimal::parse(&text).map_or_else(|| text.into(), Value::Decimal));
            }
            Self::Date => {
                let day = row.little_endian(3)?;
                Stored::Date((day >> 9) as u16, (day >> 5 & 15) as u8, (day & 31) as u8, 0, 0, 0, 0)
            }
            Self::Time(bytes) => {
                let signed = row.big_endian(3 + bytes)?.cast_signed() - (0x80_0000 << (8 * bytes));
                let (time, fraction) =
                    (signed.unsigned_abs() >> (8 * bytes), signed.unsigned_abs() & ((1 << (8 * bytes)) - 1));
                let hours = (time >> 12) as u32;
                Stored::Time(
                    signed < 0,
                    hours / 24,
                    (hours % 24) as u8,
                    (time >> 6 & 63) as u8,
                    (time & 63) as u8,
                    micros(fraction, bytes),
                )
            }
            Self::DateTime(bytes) => {
                let (time, fraction) = (row.big_endian(5)?, micros(row.big_endian(bytes)?, bytes));
                let (months, part) =
                    (time >> 22 & 0x1_ffff, |shift: u32, mask: u64| (time >> shift & mask) as u8);
                Stored::Date(
                    (months / 13) as u16,
                    (months % 13) as u8,
                    part(17, 31),
                    part(12, 31),
                    part(6, 63),
                    part(0, 63),
                    fraction,
                )
            }
            Self::Timestamp(bytes) => match (row.big_endian(4)?, micros(row.big_endian(bytes)?, bytes)) {
                (0, 0) => Stored::Date(0, 0, 0, 0, 0, 0, 0),
                (seconds, micros) => {
                    let instant = Timestamp::new(seconds as i64, micros as i32 * 1000).ok()?;
                    types::parameter(&Offset::UTC.to_datetime(instant).into())
                }
            },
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
                let label =
                    (row.little_endian(bytes)? as usize).checked_sub(1).and_then(|index| labels.get(index));
                return Some(label.map_or("", String::as_str).into());
            }
            Self::Labels { bytes, ref labels, is_set: true } => {
                let members = row.little_endian(bytes)?;
                let chosen = labels.iter().zip(0..64).filter(|(_, bit)| members >> bit & 1 == 1);
                return Some(chosen.map(|(label, _)| label.as_str()).collect::<Vec<_>>().join(",").into());
            }
        };
        Some(types::read(&stored, column).into_owned())
    }
}

/// Groups of nine digits on each side of the point, with every bit flipped if it is negative.
pub(super) fn decimal(row: &mut Bytes<'_>, precision: usize, scale: usize) -> Option<String> {
    use std::fmt::Write;
    let (whole, is_negative) = (precision.checked_sub(scale)?, row.0.first()? & 0x80 == 0);
    let (mut digits, mut is_first) = (String::with_capacity(precision), true);
    let groups =
        [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]);
    for width in groups.filter(|width| *width > 0) {
        let bytes = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4][width];
        let flipped = if is_negative { (1 << (8 * bytes)) - 1 } else { 0 };
        let sign = if std::mem::take(&mut is_first) { 1 << (8 * bytes - 1) } else { 0 };
        write!(digits, "{:0width$}", row.big_endian(bytes)? ^ flipped ^ sign).ok()?;
    }
    let (whole, fraction) = digits.split_at_checked(whole)?;
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Some([if is_negative { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat())
}
