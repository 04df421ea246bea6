//! SQLite's types. A column's declared type says what we put in it, and how we read it back.

use pipeline_data::{Conversion, Notation, Type, Value};
use pipeline_table::{
    schema::{ColumnSchema, split_type},
    special_values::{self, IsSpecialValue},
};
use rusqlite::{Statement, types::ValueRef};

/// A declared type has the first of these kinds whose words it contains.
const KINDS: [(&[&str], Type); 10] = [
    (&["int"], Type::Long),
    (&["decimal", "numeric", "number"], Type::Decimal(None)),
    (TEXT_WORDS, Type::String),
    (&["blob"], Type::Bytes),
    (&["real", "floa", "doub"], Type::Double),
    (&["bool"], Type::Boolean),
    (&["timestamptz", "with time zone"], Type::Zoned),
    (&["datetime", "timestamp"], Type::DateTime),
    (&["date"], Type::Date),
    (&["time"], Type::Time),
];
const TEXT_WORDS: &[&str] = &["char", "clob", "text"];

/// Describes a column by SQLite's rules of affinity, and also recognises the type names of dates, booleans and
/// decimals.
pub(super) fn column(name: &str, declared: &str) -> ColumnSchema {
    let (base, numbers) = split_type(declared);
    let has = |parts: &[&str]| parts.iter().any(|part| base.contains(part));
    let is_text = has(TEXT_WORDS);
    let mut info =
        ColumnSchema { name: name.to_owned(), native: declared.to_owned(), ..ColumnSchema::default() };
    info.bounds.no_nan = true;
    info.kind = KINDS.iter().find(|(words, _)| has(words)).map(|(_, kind)| *kind);
    if let Some(Type::Decimal(_)) = info.kind {
        info.set_decimal(numbers.first().map(|precision| (*precision, numbers.get(1).copied().unwrap_or(0))));
        info.bounds.through_double = !is_text;
        // A word such as `NaN` stays text in either kind of column.
        let is_word: IsSpecialValue =
            |text, kind| special_values::of_any(text, kind) && text.ends_with(char::is_alphabetic);
        info.special_values = Some(if is_text { special_values::of_any } else { is_word });
        return info;
    }
    info.special_values = Some(special_values::of_any);
    info.respells = info.kind.is_none();
    info.notation = if base == "json" { Notation::JsonText } else { Notation::Unknown };
    info.bounds.is_flag = base == "tinyint" && numbers == [1];
    info.bounds.compares_as_text = info.kind.is_some_and(Type::is_temporal);
    // Any other declared type has numeric affinity, which would turn the text `007` into 7.
    info.bounds.numbers_replace_text = info.kind.is_none() && !matches!(base.as_str(), "" | "any");
    info
}

pub(super) fn bind(
    statement: &mut Statement<'_>,
    position: usize,
    value: &Value<'_>,
) -> rusqlite::Result<()> {
    let bound = match value {
        Value::Null => ValueRef::Null,
        Value::Boolean(flag) => ValueRef::Integer((*flag).into()),
        Value::Integer(number) => ValueRef::Integer((*number).into()),
        Value::Long(number) => ValueRef::Integer(*number),
        Value::Double(number) => ValueRef::Real(*number),
        Value::String(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
        other => return statement.raw_bind_parameter(position, other.borrowed().into_text()),
    };
    statement.raw_bind_parameter(position, bound)
}

/// Converts a stored value to its column's declared type if it plainly is of that type, and otherwise leaves it as it
/// is.
pub(super) fn read<'a>(stored: ValueRef<'a>, conversion: Option<&Conversion>) -> Value<'a> {
    let value = match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) if let Ok(text) = std::str::from_utf8(text) => text.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
    };
    let is_plain = |conversion: &&Conversion| match (&value, conversion.to) {
        (Value::String(text), Type::Decimal(_)) => pipeline_data::Decimal::parse(text).is_some(),
        (Value::String(text), to) => {
            to.is_temporal() && matches!(text.as_bytes(), [_, _, b':', ..] | [_, _, _, _, b'-', ..])
        }
        (Value::Long(_) | Value::Double(_), to) => matches!(to, Type::Decimal(_) | Type::Boolean),
        _ => false,
    };
    conversion.filter(is_plain).and_then(|conversion| conversion.value(value.clone()).ok()).unwrap_or(value)
}
