//! Makes the arrays that are written to Parquet.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, StructArray, cast::AsArray, types::TimestampMicrosecondType};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, TimeUnit};
use pipeline_api::{Result, RunError};
use pipeline_data::{ColumnBuilder, Conversion, Type, Value, Zoned};

use crate::inference::InferredType;

impl InferredType {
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
