//! Proposes a type for each field of a sample.

use pipeline_data::{Column, Conversion, Decimal, FieldPath, Type, Value};
use regex::regex;

#[derive(Clone, Copy, PartialEq)]
pub enum TextValues {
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
    /// The fewest decimal places that a number has had.
    least_scale: u8,
    /// Some number's fraction ends in a zero.
    has_closing_zero: bool,
    /// Some time has a finer fraction than a database keeps.
    is_too_fine: bool,
    /// Some text is a number only without its start, as `007` and `+353` are.
    has_code: bool,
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
            least_scale: u8::MAX,
            has_closing_zero: false,
            is_too_fine: false,
            has_code: false,
        }
    }

    fn add(&mut self, value: Value<'_>) {
        if let Some([b'0' | b'+', b'0'..=b'9', rest @ ..]) = value.as_str().map(str::as_bytes) {
            self.has_code |= rest.iter().all(u8::is_ascii_digit);
        }
        let number = match &value {
            Value::String(_) if self.candidates.is_empty() => None,
            Value::String(text) if text.trim().is_empty() => None,
            Value::String(text) => {
                let (text, number) = (text.trim(), Decimal::parse(text.trim()));
                // A code such as `007` or `+353` would lose part of itself as a number.
                let is_number = number.is_some_and(|number| number.to_string() == text);
                let has_zone =
                    text.ends_with('Z') || text.get(16..).is_some_and(|rest| rest.contains(['+', '-']));
                self.has_text = true;
                self.is_too_fine |= number.is_none() && regex!(r":\d\d[.,]\d{6}0*[1-9]").is_match(text);
                self.candidates.retain(|candidate| {
                    let may_be = match candidate.to {
                        Type::Long => is_number && !text.contains('.'),
                        Type::Decimal(_) => is_number,
                        // `NO` may be Norway.
                        Type::Boolean => ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text)),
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
            self.least_scale = self.least_scale.min(number.scale());
            self.has_closing_zero |= number.scale() > 0 && number.units() % 10 == 0;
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
            Some(Type::Decimal(_)) if self.whole_digits + self.scale > Decimal::MAX_DIGITS => Type::String,
            // The precision leaves room for larger values than the sample had.
            Some(Type::Decimal(_)) => Type::Decimal(Some((
                (self.whole_digits + self.scale + 4).clamp(18, Decimal::MAX_DIGITS),
                self.scale,
            ))),
            other => other.unwrap_or(Type::String),
        }
    }
}

/// What the columns that have been added show of each field's type.
pub struct FieldTypes {
    text: TextValues,
    /// Each field's name, the type of its first column, and the evidence of its values.
    fields: Vec<(String, Option<Type>, TypeEvidence)>,
}

impl FieldTypes {
    pub fn new(text: TextValues) -> Self {
        Self { text, fields: Vec::new() }
    }

    pub fn add(&mut self, column: &Column) {
        let known = self.fields.iter().position(|(name, ..)| pipeline_data::same_name(name, &column.name));
        let (_, _, evidence) = match known {
            Some(index) => &mut self.fields[index],
            None => self.fields.push_mut((
                column.name.to_string(),
                pipeline_data::column_type(&column.values),
                TypeEvidence::new(),
            )),
        };
        let cells = column.cells();
        (0..column.values.len()).for_each(|row| evidence.add(cells.get(row)));
    }

    pub fn proposals(&self) -> impl Iterator<Item = (&str, Type)> {
        self.fields
            .iter()
            .map(|(name, declared, evidence)| (name.as_str(), evidence.proposal(*declared, self.text)))
    }

    /// The proposals for the fields whose values are all text, and can all take another type with no two becoming one.
    pub fn conversions(&self) -> impl Iterator<Item = (&str, Type)> {
        self.fields.iter().filter_map(|(name, declared, evidence)| {
            let TypeEvidence {
                has_text,
                non_text_type,
                scale,
                least_scale,
                has_closing_zero,
                is_too_fine,
                ..
            } = *evidence;
            let kind = match evidence.proposal(*declared, self.text) {
                _ if !has_text || non_text_type.is_some() || is_too_fine => return None,
                Type::String => return None,
                // Each value keeps its own places.
                Type::Decimal(_) if !has_closing_zero => Type::Decimal(None),
                // `1.1` and `1.10` may be two versions.
                Type::Decimal(_) if least_scale != scale => return None,
                kind => kind,
            };
            Some((name.as_str(), kind))
        })
    }

    /// The fields in which some value would lose its first characters as a number.
    pub fn codes(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(|(.., evidence)| evidence.has_code).map(|(name, ..)| name.as_str())
    }
}

/// The path that names exactly this top-level field.
pub fn path_of(name: &str) -> String {
    let is_plain = FieldPath::parse(name).is_ok_and(|path| !path.is_nested() && path.name() == name);
    if is_plain { name.to_owned() } else { format!("/'{}'", name.replace('\\', "\\\\").replace('\'', "\\'")) }
}
