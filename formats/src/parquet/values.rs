//! Converts the Arrow arrays that the `parquet` crate gives into a pipeline's values.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray, builder::StringBuilder, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use pipeline_api::{Reason, Rejects};
use pipeline_data::{ColumnBuilder, Decimal, Fault, Type, Value, Zoned, column_type};

use super::raw::{self, RawType, RawTypes, since_1970};

/// The array as a column's values. A row whose value cannot be converted is rejected, blaming the field `name`.
pub(super) fn import(array: &ArrayRef, raw: &RawTypes, name: &str, rejects: &mut Rejects) -> ArrayRef {
    use DataType::*;
    match (raw.own, array.data_type()) {
        (None, Null | Boolean | Int32 | Int64 | Float64) => return array.clone(),
        (None, Utf8View) => {
            let texts = array.as_string_view();
            let mut copy = StringBuilder::with_capacity(texts.len(), texts.total_bytes_len());
            copy.extend(texts);
            return Arc::new(copy.finish());
        }
        (None, BinaryView) => return Arc::new(BinaryArray::from_iter(array.as_binary_view())),
        _ => {}
    }
    let is_too_wide = |kind: &Type| match kind {
        Type::Decimal(Some((precision, scale))) => *precision > 38 || scale > precision,
        _ => false,
    };
    let expected = match raw.own {
        Some(RawType::Int96) => Some(Type::DateTime),
        Some(_) => Some(Type::String),
        None => column_type(array).filter(|kind| !is_too_wide(kind)),
    };
    let value = |row| {
        value_at(array, raw, row)
            .map_err(|fault| rejects.add(row, Reason::new(fault, Some(name))))
            .unwrap_or_default()
    };
    ColumnBuilder::collect(expected, (0..array.len()).map(value))
}

fn value_at(array: &ArrayRef, raw: &RawTypes, row: usize) -> Result<Value<'static>, Fault> {
    use DataType::*;
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    macro_rules! at {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    let moment = |count: i64, unit: &TimeUnit| since_1970(raw::duration(count, *unit));
    // Some writers allow 24:00:00, which must not pass for midnight.
    let time = |count: i64, unit: &TimeUnit| match moment(count, unit) {
        Ok(moment) if moment.date() == jiff::civil::date(1970, 1, 1) => Ok(Value::Time(moment.time())),
        _ => Err(Fault::new("conversion", "the time is not within a day")),
    };
    let bytes = |bytes: &[u8]| {
        raw.own.map_or_else(|| Ok(Value::Bytes(bytes.to_vec().into())), |own| own.decode(bytes))
    };
    // A decimal that is too wide for `Decimal` is read as its exact text.
    let decimal = |text: String| Decimal::parse(&text).map_or_else(|| text.into(), Value::Decimal);
    let items = |items: &ArrayRef, raw: &RawTypes| {
        (0..items.len()).map(|index| value_at(items, raw, index)).collect::<Result<Vec<_>, _>>()
    };
    Ok(match array.data_type() {
        Null => Value::Null,
        Boolean => array.as_boolean().value(row).into(),
        Int8 => i32::from(at!(Int8Type)).into(),
        Int16 => i32::from(at!(Int16Type)).into(),
        Int32 => at!(Int32Type).into(),
        Int64 if let Some(own) = raw.own => own.decode(&at!(Int64Type).to_le_bytes())?,
        Int64 => at!(Int64Type).into(),
        UInt8 => i32::from(at!(UInt8Type)).into(),
        UInt16 => i32::from(at!(UInt16Type)).into(),
        UInt32 => i64::from(at!(UInt32Type)).into(),
        UInt64 => Decimal::new(at!(UInt64Type).into(), 0).into(),
        Float16 => at!(Float16Type).to_f64().into(),
        // Converted by way of text, so that 0.1 stays 0.1.
        Float32 => at!(Float32Type).to_string().parse::<f64>().ok().into(),
        Float64 => at!(Float64Type).into(),
        Decimal128(_, scale @ 0..) if let Some(number) = Decimal::new(at!(Decimal128Type), *scale as u8) => {
            number.into()
        }
        Decimal256(..) => decimal(array.as_primitive::<Decimal256Type>().value_as_string(row)),
        Utf8View => array.as_string_view().value(row).to_owned().into(),
        BinaryView => bytes(array.as_binary_view().value(row))?,
        FixedSizeBinary(_) => bytes(array.as_fixed_size_binary().value(row))?,
        Date32 => Value::Date(moment(i64::from(at!(Date32Type)) * 86_400, &TimeUnit::Second)?.date()),
        Time32(unit @ TimeUnit::Millisecond) => time(at!(Time32MillisecondType).into(), unit)?,
        Time64(unit @ TimeUnit::Microsecond) => time(at!(Time64MicrosecondType), unit)?,
        Time64(unit) => time(at!(Time64NanosecondType), unit)?,
        Timestamp(unit, zone) => {
            let count = match unit {
                TimeUnit::Second => at!(TimestampSecondType),
                TimeUnit::Millisecond => at!(TimestampMillisecondType),
                TimeUnit::Microsecond => at!(TimestampMicrosecondType),
                TimeUnit::Nanosecond => at!(TimestampNanosecondType),
            };
            let utc = moment(count, unit)?;
            if zone.is_some() { Value::Zoned(Zoned::from_utc(utc)) } else { utc.into() }
        }
        List(_) => Value::List(items(&array.as_list::<i32>().value(row), &raw.inner[0])?),
        Struct(fields) => {
            let entries = fields
                .iter()
                .zip(array.as_struct().columns())
                .zip(&raw.inner)
                .map(|((field, inner), raw)| Ok((field.name().clone(), value_at(inner, raw, row)?)));
            Value::Map(entries.collect::<Result<_, Fault>>()?)
        }
        Map(..) => {
            let (entries, raw) = (array.as_map().value(row), &raw.inner[0].inner);
            let keys = items(entries.column(0), &raw[0])?.into_iter().map(|key| key.into_text().into_owned());
            Value::Map(keys.zip(items(entries.column(1), &raw[1])?).collect())
        }
        other => return Err(Fault::new("conversion", format!("the type {other} cannot be read"))),
    })
}
