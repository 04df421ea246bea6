//! Proposes a type for each field of a sample.

use pipeline_api::Batch;
use pipeline_data::{Conversion, Decimal, FieldPath, Type, Value};
use serde_json::{Map, Value as Json, json};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextValues {
    /// In a table, text is meant as text.
    StayText,
    /// In a file, text may spell a number or a date.
    MayBeAnyType,
}

/// What a field's values have shown of its type so far.
struct TypeEvidence {
    /// The narrowest type that holds all the values that are not text.
    non_text_type: Option<Type>,
    /// The types that every text converts to exactly, the narrowest first.
    candidates: Vec<Conversion>,
    has_text: bool,
    scale: u8,
    whole_digits: u8,
}

impl TypeEvidence {
    fn new() -> Self {
        let kinds = [
            Type::Long,
            Type::Decimal(None),
            Type::Boolean,
            Type::Date,
            Type::Time,
            Type::Zoned,
            Type::DateTime,
        ];
        Self {
            non_text_type: None,
            candidates: kinds.map(Conversion::to).into(),
            has_text: false,
            scale: 0,
            whole_digits: 1,
        }
    }

    fn add(&mut self, value: Value<'_>) {
        let number = match &value {
            Value::String(text) if text.trim().is_empty() => None,
            Value::String(text) => {
                let (text, number) = (text.trim(), Decimal::parse(text.trim()));
                // A code such as `007` or `+353` would lose part of itself as a number.
                let is_number = number.is_some_and(|number| number.to_string() == text);
                let has_zone =
                    text.ends_with('Z') || text.get(16..).is_some_and(|rest| rest.contains(['+', '-']));
                self.has_text = true;
                self.candidates.retain(|candidate| {
                    let may_be = match candidate.to {
                        Type::Long => is_number && !text.contains('.'),
                        Type::Decimal(_) => is_number,
                        Type::Boolean => text.len() > 1,
                        Type::Zoned => has_zone,
                        Type::Date => number.is_none() && !text.contains(':'),
                        _ => number.is_none() && !has_zone,
                    };
                    may_be && candidate.value(text.into()).is_ok()
                });
                number
            }
            Value::Null => None,
            other => {
                let kind = other.scalar_type().unwrap_or(Type::String);
                self.non_text_type = Some(self.non_text_type.map_or(kind, |known| known.widen(kind)));
                if let Value::Decimal(number) = other { Some(*number) } else { None }
            }
        };
        if let Some(number) = number {
            let digits = number.units().unsigned_abs().checked_ilog10().map_or(1, |power| power as u8 + 1);
            self.scale = self.scale.max(number.scale());
            self.whole_digits = self.whole_digits.max(digits.saturating_sub(number.scale()));
        }
    }

    fn proposal(&self, declared: Option<Type>, text: TextValues) -> Type {
        let guesses = text == TextValues::MayBeAnyType;
        let seen = match (self.non_text_type, self.has_text) {
            (kind, false) => kind,
            (None, true) if guesses => self.candidates.first().map(|candidate| candidate.to),
            (_, true) => None,
        };
        match declared.filter(|kind| *kind != Type::String && !guesses).or(seen) {
            // A column with no fixed scale arrives with the maximum precision, and with the scale of the rows read so
            // far. Its size is left open.
            Some(Type::Decimal(size)) if !guesses => {
                Type::Decimal(size.filter(|(precision, _)| *precision < Decimal::MAX_DIGITS))
            }
            // The precision leaves room for larger values than the sample had.
            Some(Type::Decimal(_)) => Type::Decimal(Some((
                (self.whole_digits + self.scale + 4).clamp(18, Decimal::MAX_DIGITS),
                self.scale,
            ))),
            other => other.unwrap_or(Type::String),
        }
    }
}

pub(super) fn proposed_fields(batches: &[Batch], text: TextValues) -> Map<String, Json> {
    let mut fields: Vec<(&str, Option<Type>, TypeEvidence)> = Vec::new();
    for column in batches.iter().flat_map(|batch| &batch.columns) {
        let known = fields.iter().position(|(name, ..)| pipeline_data::same_name(name, &column.name));
        let (_, _, evidence) = match known {
            Some(index) => &mut fields[index],
            None => fields.push_mut((
                &column.name,
                pipeline_data::column_type(&column.values),
                TypeEvidence::new(),
            )),
        };
        (0..column.values.len()).for_each(|row| evidence.add(column.cells().get(row)));
    }
    let entry = |(name, declared, evidence): (&str, _, TypeEvidence)| {
        let is_plain = FieldPath::parse(name).is_ok_and(|path| !path.is_nested() && path.name() == name);
        let path = if is_plain {
            name.to_owned()
        } else {
            format!("/'{}'", name.replace('\\', "\\\\").replace('\'', "\\'"))
        };
        (path, json!({"to": evidence.proposal(declared, text).to_string()}))
    };
    fields.into_iter().map(entry).collect()
}
