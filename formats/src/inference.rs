//! Infers the one type that holds every value of a field exactly. A field that has no such type becomes text.

use indexmap::IndexMap;
use pipeline_api::{
    Result,
    format::{Draft, Header, staged_batches},
};
use pipeline_data::{Decimal, Type, Value, column_type};

#[derive(Default)]
pub(crate) enum InferredType {
    /// Only nulls so far.
    #[default]
    Unknown,
    Scalar(Scalar),
    List(Box<InferredType>),
    Struct(IndexMap<String, InferredType>),
}

pub(crate) struct Scalar {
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
    pub(crate) fn settled(&self) -> Type {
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
    fn learn(&mut self, value: &Value<'_>, declared: Option<Type>) {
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
}

/// The fields of all the draft's batches, and the type of each.
pub(crate) fn infer_types(draft: &mut Draft<'_>) -> Result<(Header, Vec<InferredType>)> {
    let mut header = Header::default();
    let mut types = Vec::new();
    staged_batches(draft, |batch| {
        let columns = header.arrange(&batch)?;
        types.resize_with(columns.len(), InferredType::default);
        for (column, inferred) in columns.iter().zip(&mut types) {
            let declared = column_type(&column.values);
            // A column with no rows still has its declared type.
            inferred.learn(&Value::Null, declared);
            (0..column.values.len()).for_each(|row| inferred.learn(&column.cells().get(row), declared));
        }
        Ok(())
    })?;
    Ok((header, types))
}
