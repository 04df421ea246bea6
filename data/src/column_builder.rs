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

use crate::{Cells, Type, Value, moment, text::write_offset};

/// An array of one value, `rows` times.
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
    building: Building,
    capacity: usize,
}

enum Building {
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
    Variant(LargeBinaryBuilder, Vec<u8>),
}

impl ColumnBuilder {
    /// The column has the `expected` type unless a value of another arrives.
    pub fn new(expected: Option<Type>, capacity: usize) -> Self {
        let building = match expected {
            None | Some(Type::Decimal(None)) => Building::Nulls(0),
            Some(Type::Boolean) => Building::Boolean(BooleanBuilder::with_capacity(capacity)),
            Some(Type::Integer) => Building::Integer(Int32Builder::with_capacity(capacity)),
            Some(Type::Long) => Building::Long(Int64Builder::with_capacity(capacity)),
            Some(Type::Double) => Building::Double(Float64Builder::with_capacity(capacity)),
            Some(Type::Decimal(Some((precision, scale)))) => {
                let data_type = DataType::Decimal128(precision, scale as i8);
                let builder = Decimal128Builder::with_capacity(capacity).with_data_type(data_type);
                Building::Decimal(builder, precision, scale)
            }
            Some(Type::String) => Building::String(StringBuilder::with_capacity(capacity, capacity * 16)),
            Some(Type::Bytes) => Building::Bytes(BinaryBuilder::with_capacity(capacity, capacity * 16)),
            Some(Type::Date) => Building::Date(Date32Builder::with_capacity(capacity)),
            Some(Type::Time) => Building::Time(Time64MicrosecondBuilder::with_capacity(capacity)),
            Some(Type::DateTime) => Building::DateTime(TimestampMicrosecondBuilder::with_capacity(capacity)),
            Some(Type::Zoned) => Building::Zoned(TimestampMicrosecondBuilder::with_capacity(capacity), None),
        };
        Self { building, capacity }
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
            self.retype(value);
        }
    }

    /// Pushes some of a column's values, as they are.
    pub fn push_rows(&mut self, cells: Cells<'_>, rows: Range<usize>) {
        const WORTH_SLICING: usize = 8;
        if rows.len() >= WORTH_SLICING
            && let (Building::String(builder), Some(texts)) = (&mut self.building, cells.as_text())
            && builder.append_array(&texts.slice(rows.start, rows.len())).is_ok()
        {
            return;
        }
        rows.for_each(|row| self.push(&cells.get(row)));
    }

    #[inline(always)]
    fn try_push(&mut self, value: &Value<'_>) -> Option<()> {
        match (&mut self.building, value) {
            (_, Value::Null) => self.push_null(),
            (Building::String(builder), Value::String(text)) => builder.append_value(text),
            (Building::Boolean(builder), Value::Boolean(flag)) => builder.append_value(*flag),
            (Building::Integer(builder), Value::Integer(number)) => builder.append_value(*number),
            (Building::Long(builder), Value::Long(number)) => builder.append_value(*number),
            (Building::Double(builder), Value::Double(number)) => builder.append_value(*number),
            (Building::Decimal(builder, precision, scale), Value::Decimal(number))
                if number.scale() == *scale && number.fits(*precision) =>
            {
                builder.append_value(number.units());
            }
            (Building::Bytes(builder), Value::Bytes(bytes)) => builder.append_value(bytes),
            (Building::Date(builder), Value::Date(date)) => builder.append_value(moment::to_days(*date)),
            (Building::Time(builder), Value::Time(time)) => {
                builder.append_value(moment::time_to_micros(*time)?);
            }
            (Building::DateTime(builder), Value::DateTime(moment)) => {
                builder.append_value(moment::to_micros(*moment)?);
            }
            (Building::Zoned(builder, offset), Value::Zoned(zoned)) => {
                (*offset.get_or_insert(zoned.offset()) == zoned.offset()).then_some(())?;
                builder.append_value(moment::to_micros(zoned.utc())?);
            }
            (Building::Variant(builder, scratch), _) => {
                scratch.clear();
                value.encode(scratch);
                builder.append_value(scratch);
            }
            _ => return None,
        }
        Some(())
    }

    fn push_null(&mut self) {
        match &mut self.building {
            Building::Nulls(count) => *count += 1,
            Building::Boolean(builder) => builder.append_null(),
            Building::Integer(builder) => builder.append_null(),
            Building::Long(builder) => builder.append_null(),
            Building::Double(builder) => builder.append_null(),
            Building::Decimal(builder, ..) => builder.append_null(),
            Building::String(builder) => builder.append_null(),
            Building::Bytes(builder) => builder.append_null(),
            Building::Date(builder) => builder.append_null(),
            Building::Time(builder) => builder.append_null(),
            Building::DateTime(builder) | Building::Zoned(builder, _) => builder.append_null(),
            Building::Variant(builder, _) => builder.append_null(),
        }
    }

    /// Takes the value's own type if only nulls came before it, and the variant encoding otherwise.
    #[cold]
    fn retype(&mut self, value: &Value<'_>) {
        let earlier = std::mem::replace(self, Self::new(value.scalar_type(), self.capacity)).finish();
        if earlier.logical_null_count() == earlier.len() {
            (0..earlier.len()).for_each(|_| self.push_null());
            if self.try_push(value).is_some() {
                return;
            }
        }
        self.building = Building::Variant(LargeBinaryBuilder::new(), Vec::new());
        let cells = Cells::new(&earlier);
        (0..earlier.len()).for_each(|row| self.push(&cells.get(row)));
        self.push(value);
    }

    pub fn finish(self) -> ArrayRef {
        match self.building {
            Building::Nulls(count) => Arc::new(NullArray::new(count)),
            Building::Boolean(mut builder) => Arc::new(builder.finish()),
            Building::Integer(mut builder) => Arc::new(builder.finish()),
            Building::Long(mut builder) => Arc::new(builder.finish()),
            Building::Double(mut builder) => Arc::new(builder.finish()),
            Building::Decimal(mut builder, ..) => Arc::new(builder.finish()),
            Building::String(mut builder) => Arc::new(builder.finish()),
            Building::Bytes(mut builder) => Arc::new(builder.finish()),
            Building::Date(mut builder) => Arc::new(builder.finish()),
            Building::Time(mut builder) => Arc::new(builder.finish()),
            Building::DateTime(mut builder) => Arc::new(builder.finish()),
            Building::Zoned(mut builder, offset) => {
                let mut name = Vec::new();
                write_offset(offset.unwrap_or(0), b":", &mut name);
                Arc::new(builder.finish().with_timezone(String::from_utf8_lossy(&name)))
            }
            Building::Variant(mut builder, _) => Arc::new(builder.finish()),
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
