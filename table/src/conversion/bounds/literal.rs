//! Finds the text that a database would round or cut while it parses it as a type of its own.
//!
//! These checks refuse only what is known to change. Text that they cannot read is left for the database to refuse.

use jiff::civil::Time;
use pipeline_data::{Conversion, Decimal, Type, Value, json_string_length};

use super::interval::excess_of_interval;
use crate::schema::{ColumnSchema, Literal};

/// A double keeps any number of this many digits.
const DOUBLE_DIGITS: usize = 15;

impl Literal {
    /// False if the database stores any text of this type exactly, or else refuses it.
    pub fn may_change(&self) -> bool {
        let may_change = |part: &ColumnSchema| match part.kind {
            Some(Type::String) => {
                part.bounds.characters.is_some()
                    || part.bounds.literal.as_ref().is_some_and(|literal| literal.may_change())
            }
            Some(kind) => kind.is_temporal() || matches!(kind, Type::Double | Type::Decimal(_)),
            None => false,
        };
        match self {
            Self::Array(part) | Self::Range(part) => may_change(part),
            Self::Record(parts) => parts.iter().any(may_change),
            _ => true,
        }
    }

    /// Why the column would not keep the text's value, if it would not.
    pub(crate) fn excess(&self, text: &str) -> Option<String> {
        match self {
            Self::Array(element) => {
                // Bounds such as `[0:1]=` may come first.
                let array = Value::parse_array(&text[text.find('{')?..])?;
                excess_of_elements(element, &array).map(|cause| format!("in an element: {cause}"))
            }
            Self::Range(bound) => {
                let bounds = split_fields(text);
                let bare = bounds.iter().map(|one| one.trim_matches(['{', '[', '(', ' ', ')', ']', '}']));
                let mut causes = bare.filter_map(|one| excess_of_part(bound, one));
                causes.next().map(|cause| format!("in a bound: {cause}"))
            }
            Self::Record(columns) => {
                let fields = split_fields(text.trim().strip_prefix('(')?.strip_suffix(')')?);
                columns.iter().zip(&fields).zip(1..).find_map(|((column, field), place)| {
                    excess_of_part(column, field).map(|cause| format!("in field {place}: {cause}"))
                })
            }
            Self::Money { places, point } => excess_of_money(text.trim(), *places, *point),
            Self::Interval(step) => excess_of_interval(text, *step),
            Self::ZonedTime { fraction_digits } => excess_of_seconds(text, *fraction_digits),
            // A `"char"` spells a byte beyond ASCII in octal.
            Self::Name { bytes: 1 } if text.len() == 4 && text.starts_with('\\') => None,
            Self::Name { bytes } => {
                (text.len() > *bytes).then(|| format!("longer than the column's {bytes} bytes"))
            }
            Self::JsonOfDoubles => has_inexact_number(text).then(|| {
                "has a number with more digits than MySQL's JSON keeps; declare the column longtext".into()
            }),
        }
    }
}

fn excess_of_elements(element: &ColumnSchema, value: &Value<'_>) -> Option<String> {
    match value {
        Value::List(items) => items.iter().find_map(|item| excess_of_elements(element, item)),
        other => excess_of_part(element, other.as_str()?),
    }
}

/// Splits a record or a range at the commas outside double quotes, and removes quotes and escapes.
fn split_fields(text: &str) -> Vec<String> {
    let (mut fields, mut field, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.extend(characters.next()),
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => field.push('"'),
            '"' => is_quoted = !is_quoted,
            ',' if !is_quoted => fields.push(std::mem::take(&mut field)),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

/// Why an array's element, a range's bound or a record's field would not be kept. The database parses the text as a
/// value of `column`.
fn excess_of_part(column: &ColumnSchema, text: &str) -> Option<String> {
    let (bounds, trimmed) = (&column.bounds, text.trim());
    let read = |kind| Conversion::to(kind).value(trimmed.into());
    match column.kind? {
        Type::String => bounds.excess(&text.into()),
        Type::Decimal(size) => {
            let plain = Decimal::parse(trimmed).map(|number| number.to_string());
            let plain = plain.as_deref().unwrap_or(trimmed);
            let is_too_fine = size.is_some_and(|(_, scale)| places_after(plain, '.') > scale.into());
            (is_too_fine || !bounds.keeps_digits(plain))
                .then(|| "has more digits than the column keeps".into())
        }
        Type::Double if trimmed.parse::<f64>().is_ok() => match read(Type::Double) {
            Ok(number) => bounds.excess(&number),
            Err(_) => Some("has more digits than a double keeps".into()),
        },
        Type::Date if trimmed.contains(':') => {
            matches!(read(Type::Zoned), Ok(Value::Zoned(moment)) if moment.local().time() != Time::midnight())
                .then(|| "the time of day would be lost".into())
        }
        kind @ (Type::Time | Type::DateTime | Type::Zoned) => {
            let offset = trimmed.split_once(':').and_then(|(_, rest)| rest.split_once(['+', '-']));
            let has_offset =
                offset.is_some_and(|(_, offset)| offset.contains(|digit| matches!(digit, '1'..='9')));
            if has_offset && kind != Type::Zoned {
                return Some("the column has no time zone, and would ignore the value's offset".into());
            }
            excess_of_seconds(trimmed, bounds.fraction_digits?)
        }
        _ => None,
    }
}

/// How many digits follow the last decimal point, not counting closing zeros.
fn places_after(text: &str, point: char) -> usize {
    let fraction = text.rsplit_once(point).map_or("", |(_, fraction)| fraction);
    let digits = fraction.split(|other: char| !other.is_ascii_digit()).next().unwrap_or_default();
    digits.trim_end_matches('0').len()
}

fn excess_of_seconds(text: &str, fraction_digits: u8) -> Option<String> {
    let (_, after_hour) = text.split_once(':')?;
    (places_after(after_hour, '.') > fraction_digits.into()).then(|| {
        format!("the column keeps {fraction_digits} digits of a second's fraction, and the value has more")
    })
}

/// The server skips its locale's thousands separator wherever it stands, so it may read `12,5` as 125.
fn excess_of_money(text: &str, places: u8, point: Option<char>) -> Option<String> {
    let is_other = |character: char| !character.is_ascii_digit();
    // A currency's symbol may end in a point too, as `Rs.` does.
    let digits = text.trim_matches(is_other);
    let starts_with_point = |point: &char| {
        !digits.contains(*point)
            && text
                .split(|digit: char| digit.is_ascii_digit())
                .next()
                .is_some_and(|symbol| symbol.ends_with(*point))
    };
    let (whole, fraction) = match point {
        Some(point) if starts_with_point(&point) => ("", digits),
        _ => point.and_then(|point| digits.split_once(point)).unwrap_or((digits, "")),
    };
    let is_misread = whole.rsplit_once(is_other).is_some_and(|(_, last_group)| last_group.len() < 3)
        || fraction.contains(is_other)
        || (point != Some('.') && text.contains('.') && Decimal::parse(text).is_some());
    if fraction.trim_end_matches('0').len() > places.into() && !is_misread {
        return Some(format!("the column keeps {places} decimal places, and the value has more"));
    }
    is_misread.then(|| {
        format!(
            "the database would misread or round this amount; give it as a decimal of at most {places} places"
        )
    })
}

/// Whether a JSON document has a number that neither an integer of 64 bits nor a double holds.
fn has_inexact_number(document: &str) -> bool {
    let (bytes, mut at) = (document.as_bytes(), 0);
    while let Some(&byte) = bytes.get(at) {
        let rest = &bytes[at..];
        at += match byte {
            b'"' => json_string_length(rest).unwrap_or(rest.len()),
            b'-' | b'0'..=b'9' => {
                let length =
                    rest.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
                let number = &document[at..at + length];
                let is_exact = (length <= DOUBLE_DIGITS && !number.contains(['e', 'E']))
                    || number.parse::<i64>().is_ok()
                    || number.parse::<u64>().is_ok()
                    || number.parse::<f64>().is_err()
                    || Conversion::to(Type::Double).value(number.into()).is_ok();
                if !is_exact {
                    return true;
                }
                length
            }
            _ => 1,
        };
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is a unit test because no test server has these locales.
    #[test]
    fn money_follows_the_locale_of_the_database() {
        let (german, japanese, indian) = ((2, Some(',')), (0, None), (2, Some('.')));
        for ((places, point), kept, refused) in [
            (german, &["-1.234,56 €", "12,5", "7"][..], &["12.5", "1.234", "$1,234.50", "1,234 €"][..]),
            (japanese, &["￥1,234", "1234"], &["12.5", "1.234", "￥12.50"]),
            (indian, &["Rs.12,34,567.50", ".5"], &["Rs.1.005", "$.505", "12,5"]),
        ] {
            for text in kept.iter().chain(refused) {
                assert_eq!(excess_of_money(text, places, point).is_some(), refused.contains(text), "{text}");
            }
        }
    }
}
