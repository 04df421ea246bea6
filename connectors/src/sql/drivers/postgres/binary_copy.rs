//! Writes batches in the binary format of `COPY`.

use std::ops::Range;

use arrow_array::{
    Array, ArrayRef,
    cast::AsArray,
    types::{Int64Type, TimestampMicrosecondType},
};
use arrow_buffer::NullBuffer;
use jiff::civil::DateTime;
use pipeline_api::Batch;
use pipeline_data::{Cells, Decimal, Type, Value, column_type};
use pipeline_table::schema::ColumnSchema;

use super::types::{EPOCH, EPOCH_MICROS};
use crate::sql::core::{SqlError, SqlResult};

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";
const NULL_LENGTH: i32 = -1;
/// Text up to this long is copied as a block of this size and then cut, which needs no branch on its length.
const SHORT_TEXT: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BinaryEncoding {
    /// The value is written in the binary form of its own type.
    Natural,
    Short,
    Single,
    Jsonb,
}

/// `None` if we do not write the binary form of the column's type, or if a value such as `infinity` comes as text.
pub(super) fn encoder(column: &ColumnSchema, values: &ArrayRef) -> Option<BinaryEncoding> {
    let has_text = || {
        let cells = Cells::new(values);
        column_type(values).is_none_or(|kind| kind == Type::String)
            && (0..values.len()).any(|row| cells.get(row).as_str().is_some())
    };
    match column.native.trim_matches('"') {
        "int2" => Some(BinaryEncoding::Short),
        "float4" => Some(BinaryEncoding::Single),
        "jsonb" => Some(BinaryEncoding::Jsonb),
        "text" | "varchar" | "bpchar" | "json" => Some(BinaryEncoding::Natural),
        _ => (column.kind != Some(Type::String) && !has_text()).then_some(BinaryEncoding::Natural),
    }
}

/// A column's values. The commonest types are read with no [`Value`] in between.
enum ColumnValues<'a> {
    Text {
        offsets: &'a [i32],
        bytes: &'a [u8],
    },
    /// `zero` is subtracted from each value. For a time it is the server's epoch.
    Long {
        values: &'a [i64],
        zero: i64,
    },
    Other(Cells<'a>, BinaryEncoding),
}

impl<'a> ColumnValues<'a> {
    fn new(array: &'a ArrayRef, encoder: BinaryEncoding) -> Self {
        match (column_type(array), encoder) {
            (Some(Type::String), BinaryEncoding::Natural) => {
                let texts = array.as_string();
                Self::Text { offsets: texts.value_offsets(), bytes: texts.value_data() }
            }
            (Some(Type::Long), _) => {
                Self::Long { values: array.as_primitive::<Int64Type>().values(), zero: 0 }
            }
            (Some(Type::DateTime | Type::Zoned), _) => Self::Long {
                values: array.as_primitive::<TimestampMicrosecondType>().values(),
                zero: EPOCH_MICROS,
            },
            _ => Self::Other(Cells::new(array), encoder),
        }
    }

    #[inline]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> SqlResult<()> {
        match *self {
            Self::Text { offsets, bytes } => {
                let (rest, length) = (&bytes[offsets[row] as usize..], offsets[row + 1] - offsets[row]);
                out.extend_from_slice(&length.to_be_bytes());
                let (length, start) = (length as usize, out.len());
                match rest.first_chunk::<SHORT_TEXT>() {
                    Some(block) if length <= SHORT_TEXT => {
                        out.extend_from_slice(block);
                        out.truncate(start + length);
                    }
                    _ => out.extend_from_slice(&rest[..length]),
                }
            }
            Self::Long { values, zero } => {
                out.extend_from_slice(&8i32.to_be_bytes());
                out.extend_from_slice(&(values[row] - zero).to_be_bytes());
            }
            Self::Other(cells, encoder) => return write_value(&cells.get(row), encoder, out),
        }
        Ok(())
    }
}

/// Writes a part of a `COPY`, with the header if `rows` starts the batch, and the trailer if `rows` ends it.
pub(super) fn write(
    batch: &Batch,
    rows: Range<usize>,
    encoders: &[BinaryEncoding],
    out: &mut Vec<u8>,
) -> SqlResult<()> {
    let arrays = batch.columns.iter().map(|column| &column.values);
    let columns: Vec<(ColumnValues<'_>, Option<&NullBuffer>)> = arrays
        .zip(encoders)
        .map(|(array, encoder)| (ColumnValues::new(array, *encoder), array.nulls()))
        .collect();
    out.extend_from_slice(if rows.start == 0 { HEADER } else { b"" });
    for row in rows.clone() {
        out.extend_from_slice(&(columns.len() as i16).to_be_bytes());
        for (source, nulls) in &columns {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                out.extend_from_slice(&NULL_LENGTH.to_be_bytes());
            } else {
                source.write(row, out)?;
            }
        }
    }
    out.extend_from_slice(if rows.end == batch.len() { TRAILER } else { b"" });
    Ok(())
}

fn write_value(value: &Value<'_>, encoder: BinaryEncoding, out: &mut Vec<u8>) -> SqlResult<()> {
    let micros = |moment: DateTime| (moment.duration_since(EPOCH).as_micros() as i64).to_be_bytes();
    out.extend_from_slice(&NULL_LENGTH.to_be_bytes());
    let start = out.len();
    match (value, encoder) {
        (Value::Null, _) => return Ok(()),
        (Value::String(text), _) => {
            out.extend((encoder == BinaryEncoding::Jsonb).then_some(1));
            out.extend_from_slice(text.as_bytes());
        }
        (&Value::Boolean(flag), _) => out.push(flag.into()),
        (&Value::Integer(number), BinaryEncoding::Short) => out.extend((number as i16).to_be_bytes()),
        (Value::Integer(number), _) => out.extend(number.to_be_bytes()),
        (Value::Long(number), _) => out.extend(number.to_be_bytes()),
        (&Value::Double(number), BinaryEncoding::Single) => out.extend((number as f32).to_be_bytes()),
        (Value::Double(number), _) => out.extend(number.to_be_bytes()),
        (&Value::Decimal(number), _) => write_numeric(number, out),
        (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Value::Date(date), _) => {
            out.extend(((date.duration_since(EPOCH.date()).as_secs() / 86_400) as i32).to_be_bytes())
        }
        (&Value::Time(time), _) => out.extend(micros(EPOCH.date().to_datetime(time))),
        (&Value::DateTime(moment), _) => out.extend(micros(moment)),
        (Value::Zoned(moment), _) => out.extend(micros(moment.utc())),
        (other, _) => return Err(SqlError::Failed(format!("a {} has no binary form", other.kind()))),
    }
    let length = (out.len() - start) as i32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn write_numeric(number: Decimal, out: &mut Vec<u8>) {
    let (mut units, scale) = (number.units().unsigned_abs(), u32::from(number.scale()));
    // The number is written in groups of four digits, worked out from the lowest. That group is padded, so that the
    // decimal point falls between two groups.
    let (mut groups, mut count) = ([0u16; 11], 0);
    let mut width = if scale % 4 == 0 { 4 } else { scale % 4 };
    while units > 0 {
        let base = 10u64.pow(width);
        let (rest, group) = match u64::try_from(units) {
            Ok(small) => ((small / base).into(), small % base),
            Err(_) => (units / u128::from(base), (units % u128::from(base)) as u64),
        };
        groups[count] = (group * 10u64.pow(4 - width)) as u16;
        units = rest;
        count += 1;
        width = 4;
    }
    let weight = (count as i16 - 1 - scale.div_ceil(4) as i16).cast_unsigned();
    let head = [count as u16, weight, if number.units() < 0 { 0x4000 } else { 0 }, scale as u16];
    head.iter()
        .chain(groups[..count].iter().rev())
        .for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
}
