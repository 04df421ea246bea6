//! Columns: reading values out of Arrow arrays, and building arrays from values.
//!
//! A column whose values share one Arrow type uses that type. Any other column (nested values, mixed types,
//! nanoseconds) is `LargeBinary` in the encoding of [`crate::variant`], so no value is ever changed to fit.

use std::{borrow::Cow, ops::Range, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int32Array,
    Int64Array, LargeBinaryArray, NullArray, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
    builder::{
        BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int32Builder,
        Int64Builder, LargeBinaryBuilder, StringBuilder, Time64MicrosecondBuilder,
        TimestampMicrosecondBuilder,
    },
    cast::AsArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, TimeUnit};

use crate::{
    Decimal, FieldPath, Type, Value, Zoned, moment,
    text::{write_datetime, write_offset},
};

/// Marks a column as sensitive. It holds the name of the declared field that the values came from.
pub type Tag = Arc<str>;

/// What an origin knows of a field that it has read.
#[derive(Debug, PartialEq)]
pub enum Declared {
    /// Only these nested parts are sensitive.
    Parts(Vec<FieldPath>),
    /// The policy's entry of this name covers it.
    Entry(String),
    /// An entry covered some of its values, and not the others.
    Mixed,
}

impl Declared {
    /// What of it must outlast being written down. Without its parts, the whole field counts as sensitive.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::Parts(_) => None,
            Self::Entry(name) => Some(name),
            Self::Mixed => Some(""),
        }
    }

    pub fn from_label(label: &str) -> Arc<Self> {
        Arc::new(if label.is_empty() { Self::Mixed } else { Self::Entry(label.into()) })
    }

    /// What is known of a field that has the values of two.
    pub fn in_common(ours: Option<Arc<Self>>, theirs: Option<Arc<Self>>) -> Option<Arc<Self>> {
        match (ours.as_deref(), theirs.as_deref()) {
            _ if ours == theirs => ours,
            (None | Some(Self::Parts(_)), None | Some(Self::Parts(_))) => None,
            _ => Some(Arc::new(Self::Mixed)),
        }
    }
}

/// What the masks have made of a field.
#[derive(Clone, Debug, PartialEq)]
pub struct Masking {
    /// Values that differed may now be equal.
    pub can_merge: bool,
    /// The values still fit the column that they came from.
    pub keeps_shape: bool,
    /// The tag that the field had, by which the console follows it. It is not spooled.
    pub former_tag: Option<Tag>,
}

impl Masking {
    pub fn and(self, other: Self) -> Self {
        Self {
            can_merge: self.can_merge || other.can_merge,
            keeps_shape: self.keeps_shape && other.keeps_shape,
            former_tag: self.former_tag.or(other.former_tag),
        }
    }
}

/// One field of every record in a batch.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: Arc<str>,
    pub values: ArrayRef,
    pub tag: Option<Tag>,
    /// Dropped when it is tagged anew, since values from elsewhere may then have joined it.
    pub declared: Option<Arc<Declared>>,
    pub masking: Option<Masking>,
    /// The side of a join that it came from, so that `side.name` finds it whether or not the name clashed.
    pub qualifier: Option<Arc<str>>,
    /// The rows that lack the field altogether. Their values are null.
    pub absent: Option<BooleanBuffer>,
}

impl Column {
    pub fn new(name: impl Into<Arc<str>>, values: ArrayRef) -> Self {
        Self {
            name: name.into(),
            values,
            tag: None,
            declared: None,
            masking: None,
            qualifier: None,
            absent: None,
        }
    }

    /// A column that every one of `rows` records lacks.
    pub fn lacking(name: impl Into<Arc<str>>, rows: usize) -> Self {
        Self::new(name, Arc::new(NullArray::new(rows))).with_absent(BooleanBuffer::new_set(rows))
    }

    pub fn with_tag(self, tag: Option<Tag>) -> Self {
        Self { tag, declared: None, ..self }
    }

    pub fn with_absent(self, absent: BooleanBuffer) -> Self {
        Self { absent: (absent.count_set_bits() > 0).then_some(absent), ..self }
    }

    pub fn with_values(&self, values: ArrayRef) -> Self {
        Self { values, ..self.clone() }
    }

    /// This column, but absent from these rows too.
    pub fn without(&self, rows: &BooleanBuffer) -> Self {
        let cells = self.cells();
        let kept = rows.iter().enumerate().map(|(row, goes)| if goes { Value::Null } else { cells.get(row) });
        let absent = self.absent.as_ref().map_or_else(|| rows.clone(), |absent| absent | rows);
        self.with_values(ColumnBuilder::collect(column_type(&self.values), kept)).with_absent(absent)
    }

    /// This column, with `other`'s values in the rows that lack it.
    pub fn or(&self, other: &Self) -> Self {
        let Some(absent) = &self.absent else { return self.clone() };
        let pick = |(row, lacks)| if lacks { other } else { self }.cells().get(row);
        let values = ColumnBuilder::collect(column_type(&self.values), absent.iter().enumerate().map(pick));
        let absent = other
            .absent
            .as_ref()
            .map_or_else(|| BooleanBuffer::new_unset(absent.len()), |also| absent & also);
        self.with_values(values).with_tag(self.tag.clone().or(other.tag.clone())).with_absent(absent)
    }

    /// The rows that aren't null.
    pub fn filled(&self) -> BooleanBuffer {
        self.values
            .logical_nulls()
            .map_or_else(|| BooleanBuffer::new_set(self.values.len()), NullBuffer::into_inner)
    }

    #[inline]
    pub fn is_absent(&self, row: usize) -> bool {
        self.absent.as_ref().is_some_and(|absent| absent.value(row))
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells::new(&self.values)
    }
}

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
    /// `array` must have a type that [`ColumnBuilder`] makes.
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
