//! The types that the `parquet` crate would read wrongly. Their bytes are read instead, and decoded here.
//!
//! The crate wraps an INT96 time outside the years 1677 to 2262, or else drops its nanoseconds. It drops the months of
//! an INTERVAL, and gives a UUID or an ENUM as mere bytes. A duration is a bare number, whose unit only the writer's
//! Arrow schema gives.

use std::{sync::Arc, time::Duration};

use arrow_schema::{DataType, TimeUnit};
use jiff::{SignedDuration, civil::DateTime};
use parquet::{
    basic::{ConvertedType, LogicalType, Type as Physical},
    errors::Result,
    schema::types::{Type, TypePtr},
};
use pipeline_data::{Fault, Value};

const JULIAN_DAY_OF_1970: i64 = 2_440_588;

#[derive(Clone, Copy)]
pub(super) enum RawType {
    Int96,
    Interval,
    Uuid,
    Enum,
    Duration(TimeUnit),
}

impl RawType {
    pub(super) fn of(leaf: &Type) -> Option<Self> {
        let info = leaf.get_basic_info();
        match (leaf.get_physical_type(), info.logical_type_ref(), info.converted_type()) {
            (Physical::INT96, None, _) => Some(Self::Int96),
            (_, _, ConvertedType::INTERVAL) => Some(Self::Interval),
            (_, Some(LogicalType::Uuid), _) => Some(Self::Uuid),
            (_, Some(LogicalType::Enum), _) | (_, _, ConvertedType::ENUM) => Some(Self::Enum),
            _ => None,
        }
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Result<Value<'static>, Fault> {
        let damaged = || Fault::new("conversion", "the value does not fit the type that the file declares");
        let words = || match bytes.as_chunks::<4>() {
            (&[first, second, third], []) => Ok([first, second, third].map(u32::from_le_bytes)),
            _ => Err(damaged()),
        };
        Ok(match self {
            Self::Int96 => {
                let [low, high, day] = words()?;
                let days =
                    SignedDuration::from_hours((i64::from(day.cast_signed()) - JULIAN_DAY_OF_1970) * 24);
                since_1970(days + SignedDuration::from_nanos(i64::from(high) << 32 | i64::from(low)))?.into()
            }
            // `Value` has no interval, so it becomes ISO 8601 text, which databases read whatever their settings.
            Self::Interval => {
                let [months, days, millis] = words()?;
                format!("P{months}M{days}DT{}S", in_seconds(Duration::from_millis(millis.into()))).into()
            }
            Self::Duration(unit) => {
                let length = duration(i64::from_le_bytes(bytes.try_into().map_err(|_| damaged())?), unit);
                let sign = if length.is_negative() { "-" } else { "" };
                format!("PT{sign}{}S", in_seconds(length.unsigned_abs())).into()
            }
            Self::Uuid => uuid::Uuid::from_slice(bytes).map_err(|_| damaged())?.to_string().into(),
            Self::Enum => String::from_utf8(bytes.to_vec()).map_err(|_| damaged())?.into(),
        })
    }
}

/// The length as a decimal number of seconds, without trailing zeros.
fn in_seconds(length: Duration) -> String {
    let fraction = format!(".{:09}", length.subsec_nanos());
    format!("{}{}", length.as_secs(), fraction.trim_end_matches('0').trim_end_matches('.'))
}

pub(super) fn duration(count: i64, unit: TimeUnit) -> SignedDuration {
    match unit {
        TimeUnit::Second => SignedDuration::from_secs(count),
        TimeUnit::Millisecond => SignedDuration::from_millis(count),
        TimeUnit::Microsecond => SignedDuration::from_micros(count),
        TimeUnit::Nanosecond => SignedDuration::from_nanos(count),
    }
}

/// Adds an entry to `leaves` for each leaf of a column as its writer declared it: its raw type if it is a duration.
pub(super) fn find_durations(column: &DataType, leaves: &mut Vec<Option<RawType>>) {
    use DataType::*;
    match column {
        Struct(fields) => fields.iter().for_each(|field| find_durations(field.data_type(), leaves)),
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item)
        | Map(item, _) => find_durations(item.data_type(), leaves),
        Dictionary(_, values) => find_durations(values, leaves),
        DataType::Duration(unit) => leaves.push(Some(RawType::Duration(*unit))),
        _ => leaves.push(None),
    }
}

pub(super) fn since_1970(since: SignedDuration) -> Result<DateTime, Fault> {
    DateTime::constant(1970, 1, 1, 0, 0, 0, 0)
        .checked_add(since)
        .map_err(|_| Fault::new("conversion", "the date is beyond the year 9999"))
}

/// The schema with each INT96 and INTERVAL declared as twelve plain bytes, which are stored in the same way.
pub(super) fn as_bytes(node: &TypePtr) -> Result<TypePtr> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(as_bytes).collect::<Result<_>>()?,
        },
        leaf if matches!(RawType::of(leaf), Some(RawType::Int96 | RawType::Interval)) => {
            Type::primitive_type_builder(leaf.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_repetition(leaf.get_basic_info().repetition())
                .with_length(12)
                .build()?
        }
        leaf => leaf.clone(),
    }))
}

/// Says where in an Arrow column the bytes need decoding. The tree is nested as the column's type is.
pub(super) struct RawTypes {
    pub own: Option<RawType>,
    /// For a struct, its fields. For a list, its item, and for a map, its struct of a key and a value.
    pub inner: Vec<RawTypes>,
}

impl RawTypes {
    /// Takes the column's leaves from `leaves`, which has the leaves of the whole file, depth first.
    pub(super) fn of(column: &DataType, leaves: &mut impl Iterator<Item = Option<RawType>>) -> Self {
        let inner = match column {
            DataType::Struct(fields) => &fields[..],
            DataType::List(item) | DataType::Map(item, _) => std::slice::from_ref(item),
            _ => return Self { own: leaves.next().flatten(), inner: Vec::new() },
        };
        Self { own: None, inner: inner.iter().map(|field| Self::of(field.data_type(), leaves)).collect() }
    }
}
