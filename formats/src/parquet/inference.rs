//! Infers the one type that holds every value of a field exactly. A field that has no such type becomes text.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, StructArray, cast::AsArray, types::TimestampMicrosecondType};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, TimeUnit};
use indexmap::IndexMap;
use pipeline_api::{Result, RunError};
use pipeline_data::{ColumnBuilder, Conversion, Decimal, Type, Value, Zoned};

#[derive(Default)]
pub(super) enum InferredType {
    /// Only nulls so far.
    #[default]
    Unknown,
    Scalar(Scalar),
    List(Box<InferredType>),
    Struct(IndexMap<String, InferredType>),
}

pub(super) struct Scalar {
    kind: Type,
    /// The most digits before and after the point, over the exact numbers seen.
    whole: u8,
    scale: u8,
}

impl Scalar {
    /// Times are written in microseconds, so a finer time makes its field text.
    fn of(value: &Value<'_>, declared: Option<Type>) -> Self {
        let exact = match value {
            Value::Integer(number) => Decimal::from(i64::from(*number)),
            Value::Long(number) => Decimal::from(*number),
            Value::Decimal(number) => *number,
            _ => Decimal::from(0),
        };
        let nanos = match value {
            Value::Time(time) => time.subsec_nanosecond(),
            Value::DateTime(moment) => moment.subsec_nanosecond(),
            Value::Zoned(moment) => moment.utc().subsec_nanosecond(),
            _ => 0,
        };
        let digits = exact.units().unsigned_abs().checked_ilog10().map_or(0, |log| log as u8 + 1);
        let kind = if nanos % 1000 == 0 {
            declared.or(value.scalar_type()).unwrap_or(Type::String)
        } else {
            Type::String
        };
        Self { kind, whole: digits.saturating_sub(exact.scale()), scale: exact.scale() }
    }

    /// The type to write, once every value has been seen.
    fn settled(&self) -> Type {
        match self.kind {
            Type::Decimal(None) if self.whole + self.scale <= Decimal::MAX_DIGITS => {
                Type::Decimal(Some((Decimal::MAX_DIGITS, self.scale)))
            }
            Type::Decimal(None) => Type::String,
            Type::Double if self.whole + self.scale > 15 => Type::String,
            kind => kind,
        }
    }
}

impl InferredType {
    /// Widens the type to hold `value`. `declared` is the type of the value's column, if any, which counts even for a null.
    pub(super) fn learn(&mut self, value: &Value<'_>, declared: Option<Type>) {
        match (&mut *self, value) {
            (Self::Unknown, Value::Null) if declared.is_some() => {
                *self = Self::Scalar(Scalar::of(value, declared))
            }
            (_, Value::Null) => {}
            (Self::Unknown, Value::List(_) | Value::Map(_)) => {
                *self = if matches!(value, Value::List(_)) {
                    Self::List(Box::default())
                } else {
                    Self::Struct(IndexMap::new())
                };
                self.learn(value, None);
            }
            (Self::Unknown, _) => *self = Self::Scalar(Scalar::of(value, declared)),
            (Self::List(item), Value::List(items)) => items.iter().for_each(|value| item.learn(value, None)),
            (Self::Struct(fields), Value::Map(entries)) if fields.len() <= pipeline_api::MAX_FIELDS => {
                entries
                    .iter()
                    .for_each(|(name, value)| fields.entry(name.clone()).or_default().learn(value, None));
            }
            (Self::Scalar(known), _) => {
                let new = Scalar::of(value, declared);
                *known = Scalar {
                    kind: known.kind.widen(new.kind),
                    whole: known.whole.max(new.whole),
                    scale: known.scale.max(new.scale),
                };
            }
            _ => *self = Self::Scalar(Scalar::of(&Value::Null, Some(Type::String))),
        }
    }

    /// Makes an array of this type from values that have all been learnt.
    pub(super) fn build(&self, values: Vec<Value<'_>>) -> Result<ArrayRef> {
        let filled = || Some(values.iter().map(|value| !value.is_null()).collect());
        match self {
            Self::List(item) => {
                let filled = filled();
                let items_of = |value| if let Value::List(items) = value { items } else { Vec::new() };
                let lists: Vec<_> = values.into_iter().map(items_of).collect();
                let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
                let items = item.build(lists.into_iter().flatten().collect())?;
                Ok(Arc::new(ListArray::try_new(
                    Arc::new(Field::new("element", items.data_type().clone(), true)),
                    offsets,
                    items,
                    filled,
                )?))
            }
            // Parquet has no struct without fields.
            Self::Struct(fields) if !fields.is_empty() => {
                let filled = filled();
                let mut columns = vec![vec![Value::Null; values.len()]; fields.len()];
                for (row, value) in values.into_iter().enumerate() {
                    let Value::Map(entries) = value else { continue };
                    for (name, value) in entries {
                        columns[fields
                            .get_index_of(&name)
                            .ok_or_else(|| RunError::internal("a key was not learnt"))?][row] = value;
                    }
                }
                let arrays: Vec<ArrayRef> = fields
                    .values()
                    .zip(columns)
                    .map(|(inferred, values)| inferred.build(values))
                    .collect::<Result<_>>()?;
                let fields = fields
                    .keys()
                    .zip(&arrays)
                    .map(|(name, array)| Field::new(name, array.data_type().clone(), true))
                    .collect();
                Ok(Arc::new(StructArray::try_new(fields, arrays, filled)?))
            }
            Self::Scalar(scalar) => scalars(scalar.settled(), values),
            Self::Unknown | Self::Struct(_) => scalars(Type::String, values),
        }
    }
}

fn scalars(kind: Type, values: Vec<Value<'_>>) -> Result<ArrayRef> {
    let conversion = Conversion::to(kind);
    let mut builder = ColumnBuilder::new(Some(kind), values.len());
    for value in values {
        builder.push(&match (value, kind) {
            (Value::Null, _) => Value::Null,
            (value, Type::String) => value.into_text().into(),
            (Value::Zoned(moment), _) => Value::Zoned(Zoned::from_utc(moment.utc())),
            (value, _) => conversion.value(value).map_err(RunError::internal)?,
        });
    }
    let array = builder.finish();
    Ok(match array.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => {
            Arc::new(array.as_primitive::<TimestampMicrosecondType>().clone().with_timezone("UTC"))
        }
        _ => array,
    })
}
