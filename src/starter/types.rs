//! Proposes a type for each field of a sample.

use pipeline_api::Batch;
use pipeline_data::{Conversion, Decimal, FieldPath, Type, Value};
use serde_json::{Map, Value as Json, json};

/// What a field's values have shown so far.
struct Evidence {
    /// Of the values that aren't text.
    own: Option<Type>,
    /// The types that every text converts to exactly, the narrowest first.
    candidates: Vec<Conversion>,
    has_text: bool,
    scale: u8,
    whole_digits: u8,
}

impl Evidence {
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
            own: None,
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
                self.own = Some(self.own.map_or(kind, |known| known.widen(kind)));
                if let Value::Decimal(number) = other { Some(*number) } else { None }
            }
        };
        if let Some(number) = number {
            let digits = number.units().unsigned_abs().checked_ilog10().map_or(1, |power| power as u8 + 1);
            (self.scale, self.whole_digits) = (
                self.scale.max(number.scale()),
                self.whole_digits.max(digits.saturating_sub(number.scale())),
            );
        }
    }

    /// `guesses` is false for a table, whose text is meant as text.
    fn proposal(&self, declared: Option<Type>, guesses: bool) -> Type {
        let seen = match (self.own, self.has_text) {
            (own, false) => own,
            (None, true) => self.candidates.first().filter(|_| guesses).map(|candidate| candidate.to),
            (Some(_), true) => None,
        };
        match declared.filter(|kind| *kind != Type::String && !guesses).or(seen) {
            // A column of no fixed scale comes with the most digits, and the scale that its rows have so far.
            Some(Type::Decimal(size)) if !guesses => {
                Type::Decimal(size.filter(|(precision, _)| *precision < Decimal::MAX_DIGITS))
            }
            // With room for larger values than the sample had.
            Some(Type::Decimal(_)) => Type::Decimal(Some((
                (self.whole_digits + self.scale + 4).clamp(18, Decimal::MAX_DIGITS),
                self.scale,
            ))),
            other => other.unwrap_or(Type::String),
        }
    }
}

pub(super) fn proposed_fields(batches: &[Batch], guesses: bool) -> Map<String, Json> {
    let mut fields: Vec<(&str, Option<Type>, Evidence)> = Vec::new();
    for column in batches.iter().flat_map(|batch| &batch.columns) {
        let known = fields.iter().position(|(name, ..)| pipeline_data::same_name(name, &column.name));
        let (_, _, evidence) = match known {
            Some(index) => &mut fields[index],
            None => {
                fields.push_mut((&column.name, pipeline_data::column_type(&column.values), Evidence::new()))
            }
        };
        (0..column.values.len()).for_each(|row| evidence.add(column.cells().get(row)));
    }
    let entry = |(name, declared, evidence): (&str, _, Evidence)| {
        let is_plain = FieldPath::parse(name).is_ok_and(|path| !path.is_nested() && path.name() == name);
        let path = if is_plain {
            name.to_owned()
        } else {
            format!("/'{}'", name.replace('\\', "\\\\").replace('\'', "\\'"))
        };
        (path, json!({"to": evidence.proposal(declared, guesses).to_string()}))
    };
    fields.into_iter().map(entry).collect()
}
