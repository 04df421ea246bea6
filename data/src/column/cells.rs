//! Reads values out of Arrow arrays.

use std::borrow::Cow;

use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int32Array,
    Int64Array, LargeBinaryArray, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
    cast::AsArray,
};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, TimeUnit};

use crate::{
    Decimal, Type, Value, Zoned,
    time::{epoch, parse_offset, write_datetime},
};

/// An array, downcast once so that reading a value is cheap.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    typed: TypedArray<'a>,
    nulls: Option<&'a NullBuffer>,
}

#[derive(Clone, Copy)]
enum TypedArray<'a> {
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
            DataType::Null => TypedArray::Null,
            DataType::Boolean => TypedArray::Boolean(array.as_boolean()),
            DataType::Int32 => TypedArray::Integer(array.as_primitive()),
            DataType::Int64 => TypedArray::Long(array.as_primitive()),
            DataType::Float64 => TypedArray::Double(array.as_primitive()),
            DataType::Decimal128(_, scale) => TypedArray::Decimal(array.as_primitive(), scale.unsigned_abs()),
            DataType::Utf8 => TypedArray::String(array.as_string()),
            DataType::Binary => TypedArray::Bytes(array.as_binary()),
            DataType::Date32 => TypedArray::Date(array.as_primitive()),
            DataType::Time64(TimeUnit::Microsecond) => TypedArray::Time(array.as_primitive()),
            DataType::Timestamp(TimeUnit::Microsecond, None) => TypedArray::DateTime(array.as_primitive()),
            DataType::Timestamp(TimeUnit::Microsecond, Some(offset)) => {
                TypedArray::Zoned(array.as_primitive(), parse_offset(offset).unwrap_or(0))
            }
            DataType::LargeBinary => TypedArray::Variant(array.as_binary()),
            other => unreachable!("no stage makes a column of {other}"),
        };
        Self { typed, nulls: array.nulls() }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        matches!(self.typed, TypedArray::Null) || self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// The array itself if it holds text, for loops that are faster without a `Value` for each row.
    pub fn as_text(&self) -> Option<&'a StringArray> {
        match self.typed {
            TypedArray::String(array) => Some(array),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'a> {
        if self.is_null(row) {
            return Value::Null;
        }
        match self.typed {
            TypedArray::String(array) => array.value(row).into(),
            TypedArray::Long(array) => array.value(row).into(),
            _ => self.get_other(row).unwrap_or_default(),
        }
    }

    /// Appends the same text as [`Value::write_text`], without making a `Value` for the commonest types.
    #[inline]
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return;
        }
        match self.typed {
            TypedArray::String(array) => out.extend_from_slice(array.value(row).as_bytes()),
            TypedArray::Long(array) => {
                out.extend_from_slice(itoa::Buffer::new().format(array.value(row)).as_bytes())
            }
            TypedArray::Decimal(array, scale) if let Some(number) = Decimal::new(array.value(row), scale) => {
                number.write(out)
            }
            TypedArray::DateTime(array) if let Some(datetime) = epoch::from_micros(array.value(row)) => {
                write_datetime(datetime, out)
            }
            _ => self.get(row).write_text(out),
        }
    }

    /// The types that [`Self::get`] does not inline.
    fn get_other(&self, row: usize) -> Option<Value<'a>> {
        Some(match self.typed {
            TypedArray::Null | TypedArray::String(_) | TypedArray::Long(_) => return None,
            TypedArray::Boolean(array) => array.value(row).into(),
            TypedArray::Integer(array) => array.value(row).into(),
            TypedArray::Double(array) => array.value(row).into(),
            TypedArray::Decimal(array, scale) => Decimal::new(array.value(row), scale)?.into(),
            TypedArray::Bytes(array) => Value::Bytes(Cow::Borrowed(array.value(row))),
            TypedArray::Date(array) => Value::Date(epoch::from_days(array.value(row))?),
            TypedArray::Time(array) => Value::Time(epoch::time_from_micros(array.value(row))?),
            TypedArray::DateTime(array) => epoch::from_micros(array.value(row))?.into(),
            TypedArray::Zoned(array, offset) => {
                Value::Zoned(Zoned::from_utc(epoch::from_micros(array.value(row))?).at_offset(offset))
            }
            TypedArray::Variant(array) => Value::decode(array.value(row))?,
        })
    }
}

/// The type of the array's values. `None` if the array has only nulls, or nested values, or values of several types.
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
