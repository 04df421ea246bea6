//! Reads values out of Arrow arrays.

use std::borrow::Cow;

use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int32Array,
    Int64Array, LargeBinaryArray, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
    cast::AsArray,
};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, TimeUnit};

use crate::{Decimal, Type, Value, Zoned, moment, text::write_datetime};

/// An array, downcast once so that reading a value is cheap.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    typed: Typed<'a>,
    nulls: Option<&'a NullBuffer>,
}

#[derive(Clone, Copy)]
enum Typed<'a> {
    Null,
    Boolean(&'a BooleanArray),
    Integer(&'a Int32Array),
    Long(&'a Int64Array),
    Double(&'a Float64Array),
    Decimal(&'a Decimal128Array, u8),
    String(&'a StringArray),
    Bytes(&'a BinaryArray),
    Date(&'a Date32Array),
    Time(&'a Time64MicrosecondArray),
    DateTime(&'a TimestampMicrosecondArray),
    Zoned(&'a TimestampMicrosecondArray, i32),
    Variant(&'a LargeBinaryArray),
}

impl<'a> Cells<'a> {
    /// `array` must have a type that [`crate::ColumnBuilder`] makes.
    pub fn new(array: &'a ArrayRef) -> Self {
        let typed = match array.data_type() {
            DataType::Null => Typed::Null,
            DataType::Boolean => Typed::Boolean(array.as_boolean()),
            DataType::Int32 => Typed::Integer(array.as_primitive()),
            DataType::Int64 => Typed::Long(array.as_primitive()),
            DataType::Float64 => Typed::Double(array.as_primitive()),
            DataType::Decimal128(_, scale) => Typed::Decimal(array.as_primitive(), scale.unsigned_abs()),
            DataType::Utf8 => Typed::String(array.as_string()),
            DataType::Binary => Typed::Bytes(array.as_binary()),
            DataType::Date32 => Typed::Date(array.as_primitive()),
            DataType::Time64(TimeUnit::Microsecond) => Typed::Time(array.as_primitive()),
            DataType::Timestamp(TimeUnit::Microsecond, None) => Typed::DateTime(array.as_primitive()),
            DataType::Timestamp(TimeUnit::Microsecond, Some(offset)) => {
                Typed::Zoned(array.as_primitive(), moment::whole_offset(offset).unwrap_or(0))
            }
            DataType::LargeBinary => Typed::Variant(array.as_binary()),
            other => unreachable!("no stage makes a column of {other}"),
        };
        Self { typed, nulls: array.nulls() }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        matches!(self.typed, Typed::Null) || self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// The array itself when it holds text, for loops that want no `Value` in between.
    pub fn as_text(&self) -> Option<&'a StringArray> {
        match self.typed {
            Typed::String(array) => Some(array),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'a> {
        match self.typed {
            _ if self.is_null(row) => Value::Null,
            Typed::String(array) => array.value(row).into(),
            Typed::Long(array) => array.value(row).into(),
            _ => self.get_other(row).unwrap_or_default(),
        }
    }

    /// Appends what [`Value::write_text`] would, with no `Value` in between for the commonest types.
    #[inline]
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match self.typed {
            _ if self.is_null(row) => {}
            Typed::String(array) => out.extend_from_slice(array.value(row).as_bytes()),
            Typed::Long(array) => {
                out.extend_from_slice(itoa::Buffer::new().format(array.value(row)).as_bytes())
            }
            Typed::Decimal(array, scale) if let Some(number) = Decimal::new(array.value(row), scale) => {
                number.write(out)
            }
            Typed::DateTime(array) if let Some(moment) = moment::from_micros(array.value(row)) => {
                write_datetime(moment, out)
            }
            _ => self.get(row).write_text(out),
        }
    }

    fn get_other(&self, row: usize) -> Option<Value<'a>> {
        Some(match self.typed {
            Typed::Null | Typed::String(_) | Typed::Long(_) => return None,
            Typed::Boolean(array) => array.value(row).into(),
            Typed::Integer(array) => array.value(row).into(),
            Typed::Double(array) => array.value(row).into(),
            Typed::Decimal(array, scale) => Decimal::new(array.value(row), scale)?.into(),
            Typed::Bytes(array) => Value::Bytes(Cow::Borrowed(array.value(row))),
            Typed::Date(array) => Value::Date(moment::from_days(array.value(row))?),
            Typed::Time(array) => Value::Time(moment::time_from_micros(array.value(row))?),
            Typed::DateTime(array) => moment::from_micros(array.value(row))?.into(),
            Typed::Zoned(array, offset) => {
                Value::Zoned(Zoned::from_utc(moment::from_micros(array.value(row))?).at_offset(offset))
            }
            Typed::Variant(array) => Value::decode(array.value(row))?,
        })
    }
}

/// The type of an array's Arrow column: `None` for one of only nulls, or of nested or mixed values.
pub fn column_type(array: &ArrayRef) -> Option<Type> {
    Some(match array.data_type() {
        DataType::Boolean => Type::Boolean,
        DataType::Int32 => Type::Integer,
        DataType::Int64 => Type::Long,
        DataType::Float64 => Type::Double,
        DataType::Decimal128(precision, scale) => Type::Decimal(Some((*precision, scale.unsigned_abs()))),
        DataType::Utf8 => Type::String,
        DataType::Binary => Type::Bytes,
        DataType::Date32 => Type::Date,
        DataType::Time64(_) => Type::Time,
        DataType::Timestamp(_, None) => Type::DateTime,
        DataType::Timestamp(_, Some(_)) => Type::Zoned,
        _ => return None,
    })
}
