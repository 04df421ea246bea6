//! Builds Arrow arrays from values.

use std::{ops::Range, sync::Arc};

use arrow_array::{
    Array, ArrayRef, NullArray, StringArray,
    builder::{
        BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int32Builder,
        Int64Builder, LargeBinaryBuilder, StringBuilder, Time64MicrosecondBuilder,
        TimestampMicrosecondBuilder,
    },
};
use arrow_schema::DataType;

use super::Cells;
use crate::{
    Type, Value,
    time::{epoch, write_offset},
};

/// An array that has the same value in each of `rows` rows.
pub fn repeat(value: &Value<'_>, rows: usize) -> ArrayRef {
    if let Value::String(text) = value {
        return Arc::new(StringArray::new_repeated(text, rows));
    }
    let mut builder = ColumnBuilder::new(value.scalar_type(), rows);
    (0..rows).for_each(|_| builder.push(value));
    builder.finish()
}

/// Builds an array from values of any types.
pub struct ColumnBuilder {
    builder: TypedBuilder,
    capacity: usize,
}

enum TypedBuilder {
    Nulls(usize),
    Boolean(BooleanBuilder),
    Integer(Int32Builder),
    Long(Int64Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder, u8, u8),
    String(StringBuilder),
    Bytes(BinaryBuilder),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    DateTime(TimestampMicrosecondBuilder),
    /// The offset is that of the first value.
    Zoned(TimestampMicrosecondBuilder, Option<i32>),
    /// With a buffer in which each value is encoded.
    Variant(LargeBinaryBuilder, Vec<u8>),
}

impl ColumnBuilder {
    /// The column has the `expected` type unless a value of another type is pushed.
    pub fn new(expected: Option<Type>, capacity: usize) -> Self {
        let builder = match expected {
            None | Some(Type::Decimal(None)) => TypedBuilder::Nulls(0),
            Some(Type::Boolean) => TypedBuilder::Boolean(BooleanBuilder::with_capacity(capacity)),
            Some(Type::Integer) => TypedBuilder::Integer(Int32Builder::with_capacity(capacity)),
            Some(Type::Long) => TypedBuilder::Long(Int64Builder::with_capacity(capacity)),
            Some(Type::Double) => TypedBuilder::Double(Float64Builder::with_capacity(capacity)),
            Some(Type::Decimal(Some((precision, scale)))) => {
                let data_type = DataType::Decimal128(precision, scale as i8);
                let builder = Decimal128Builder::with_capacity(capacity).with_data_type(data_type);
                TypedBuilder::Decimal(builder, precision, scale)
            }
            Some(Type::String) => TypedBuilder::String(StringBuilder::with_capacity(capacity, capacity * 16)),
            Some(Type::Bytes) => TypedBuilder::Bytes(BinaryBuilder::with_capacity(capacity, capacity * 16)),
            Some(Type::Date) => TypedBuilder::Date(Date32Builder::with_capacity(capacity)),
            Some(Type::Time) => TypedBuilder::Time(Time64MicrosecondBuilder::with_capacity(capacity)),
            Some(Type::DateTime) => {
                TypedBuilder::DateTime(TimestampMicrosecondBuilder::with_capacity(capacity))
            }
            Some(Type::Zoned) => {
                TypedBuilder::Zoned(TimestampMicrosecondBuilder::with_capacity(capacity), None)
            }
        };
        Self { builder, capacity }
    }

    /// A column in the variant encoding, which claims no one type for its values even if these happen to share one.
    pub fn untyped<'a>(values: impl IntoIterator<Item = Value<'a>>) -> ArrayRef {
        let builder = TypedBuilder::Variant(LargeBinaryBuilder::new(), Vec::new());
        let mut builder = Self { builder, capacity: 0 };
        values.into_iter().for_each(|value| builder.push(&value));
        builder.finish()
    }

    pub fn collect<'a>(expected: Option<Type>, values: impl IntoIterator<Item = Value<'a>>) -> ArrayRef {
        let values = values.into_iter();
        let mut builder = Self::new(expected, values.size_hint().0);
        values.for_each(|value| builder.push(&value));
        builder.finish()
    }

    #[inline(always)]
    pub fn push(&mut self, value: &Value<'_>) {
        if self.try_push(value).is_none() {
            self.push_as_new_type(value);
        }
    }

    /// Pushes a range of another column's values, unchanged.
    pub fn push_rows(&mut self, cells: Cells<'_>, rows: Range<usize>) {
        const MIN_ROWS_TO_SLICE: usize = 8;
        if rows.len() >= MIN_ROWS_TO_SLICE
            && let (TypedBuilder::String(builder), Some(texts)) = (&mut self.builder, cells.as_text())
            && builder.append_array(&texts.slice(rows.start, rows.len())).is_ok()
        {
            return;
        }
        rows.for_each(|row| self.push(&cells.get(row)));
    }

    /// `None` if the value does not fit the builder's current type.
    #[inline(always)]
    fn try_push(&mut self, value: &Value<'_>) -> Option<()> {
        match (&mut self.builder, value) {
            (_, Value::Null) => self.push_null(),
            (TypedBuilder::String(builder), Value::String(text)) => builder.append_value(text),
            (TypedBuilder::Boolean(builder), Value::Boolean(flag)) => builder.append_value(*flag),
            (TypedBuilder::Integer(builder), Value::Integer(number)) => builder.append_value(*number),
            (TypedBuilder::Long(builder), Value::Long(number)) => builder.append_value(*number),
            (TypedBuilder::Double(builder), Value::Double(number)) => builder.append_value(*number),
            (TypedBuilder::Decimal(builder, precision, scale), Value::Decimal(number))
                if number.scale() == *scale && number.fits(*precision) =>
            {
                builder.append_value(number.units());
            }
            (TypedBuilder::Bytes(builder), Value::Bytes(bytes)) => builder.append_value(bytes),
            (TypedBuilder::Date(builder), Value::Date(date)) => builder.append_value(epoch::to_days(*date)),
            (TypedBuilder::Time(builder), Value::Time(time)) => {
                builder.append_value(epoch::time_to_micros(*time)?);
            }
            (TypedBuilder::DateTime(builder), Value::DateTime(datetime)) => {
                builder.append_value(epoch::to_micros(*datetime)?);
            }
            (TypedBuilder::Zoned(builder, offset), Value::Zoned(zoned)) => {
                if *offset.get_or_insert(zoned.offset()) != zoned.offset() {
                    return None;
                }
                builder.append_value(epoch::to_micros(zoned.utc())?);
            }
            (TypedBuilder::Variant(builder, scratch), _) => {
                scratch.clear();
                value.encode(scratch);
                builder.append_value(scratch);
            }
            _ => return None,
        }
        Some(())
    }

    fn push_null(&mut self) {
        match &mut self.builder {
            TypedBuilder::Nulls(count) => *count += 1,
            TypedBuilder::Boolean(builder) => builder.append_null(),
            TypedBuilder::Integer(builder) => builder.append_null(),
            TypedBuilder::Long(builder) => builder.append_null(),
            TypedBuilder::Double(builder) => builder.append_null(),
            TypedBuilder::Decimal(builder, ..) => builder.append_null(),
            TypedBuilder::String(builder) => builder.append_null(),
            TypedBuilder::Bytes(builder) => builder.append_null(),
            TypedBuilder::Date(builder) => builder.append_null(),
            TypedBuilder::Time(builder) => builder.append_null(),
            TypedBuilder::DateTime(builder) | TypedBuilder::Zoned(builder, _) => builder.append_null(),
            TypedBuilder::Variant(builder, _) => builder.append_null(),
        }
    }

    /// Pushes a value that does not fit. If only nulls came before, the column takes the value's type; otherwise all
    /// values move to the variant encoding.
    #[cold]
    fn push_as_new_type(&mut self, value: &Value<'_>) {
        let earlier = std::mem::replace(self, Self::new(value.scalar_type(), self.capacity)).finish();
        if earlier.logical_null_count() == earlier.len() {
            (0..earlier.len()).for_each(|_| self.push_null());
            if self.try_push(value).is_some() {
                return;
            }
        }
        self.builder = TypedBuilder::Variant(LargeBinaryBuilder::new(), Vec::new());
        let cells = Cells::new(&earlier);
        (0..earlier.len()).for_each(|row| self.push(&cells.get(row)));
        self.push(value);
    }

    pub fn finish(self) -> ArrayRef {
        match self.builder {
            TypedBuilder::Nulls(count) => Arc::new(NullArray::new(count)),
            TypedBuilder::Boolean(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Integer(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Long(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Double(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Decimal(mut builder, ..) => Arc::new(builder.finish()),
            TypedBuilder::String(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Bytes(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Date(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Time(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::DateTime(mut builder) => Arc::new(builder.finish()),
            TypedBuilder::Zoned(mut builder, offset) => {
                let mut name = Vec::new();
                write_offset(offset.unwrap_or(0), b":", &mut name);
                Arc::new(builder.finish().with_timezone(String::from_utf8_lossy(&name)))
            }
            TypedBuilder::Variant(mut builder, _) => Arc::new(builder.finish()),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{date, time};

    use super::*;
    use crate::{Decimal, Zoned, column_type};

    fn samples() -> Vec<Value<'static>> {
        let last = date(9999, 12, 31).at(23, 59, 59, 999_999_000);
        vec![
            Value::Null,
            true.into(),
            7.into(),
            i64::MIN.into(),
            1.5.into(),
            Decimal::parse("-0.050").into(),
            Decimal::parse("1.5").into(),
            "Zoë".into(),
            Value::Bytes(vec![0, 255].into()),
            Value::Date(date(7, 3, 2)),
            Value::Time(time(23, 59, 59, 1000)),
            Value::Time(time(0, 0, 0, 1)),
            last.into(),
            date(1969, 12, 31).at(1, 2, 3, 500_000_600).into(),
            Value::Zoned(Zoned::from_utc(last)),
            Value::Zoned(Zoned::from_local(date(2024, 1, 1).into(), -12_600).unwrap()),
            Value::Map(vec![("a".into(), Value::List(vec![Value::Null, "x".into()]))]),
        ]
    }

    #[test]
    fn any_two_values_come_back_unchanged() {
        for first in samples() {
            for second in samples() {
                let values = [Value::Null, first.clone(), second];
                let array = ColumnBuilder::collect(None, values.clone());
                assert_eq!([0, 1, 2].map(|row| Cells::new(&array).get(row)), values);
            }
        }
    }

    #[test]
    fn values_of_one_type_get_an_arrow_column() {
        let array = ColumnBuilder::collect(Some(Type::String), [Value::Null, 1i64.into()]);
        assert_eq!(column_type(&array), Some(Type::Long));
    }
}
