//! Values that a database holds in a column of numbers or times, and that our own types lack, such as `infinity`. They
//! travel as text.

use pipeline_data::Type;

/// Whether the text is how a database spells such a value, for a column that is read in this type.
pub type IsSpecialValue = fn(&str, Type) -> bool;

pub fn of_postgres(text: &str, kind: Type) -> bool {
    match kind {
        Type::Date | Type::DateTime | Type::Zoned => matches!(text, "infinity" | "-infinity"),
        Type::Time => text == "24:00:00",
        Type::Decimal(_) => matches!(text, "NaN" | "Infinity" | "-Infinity") || is_wide(text, kind),
        _ => false,
    }
}

pub fn of_mysql(text: &str, kind: Type) -> bool {
    let whole =
        text.split_once('.').filter(|(_, fraction)| are_digits(fraction)).map_or(text, |(whole, _)| whole);
    let has_zero_part = || text.get(5..7) == Some("00") || text.get(8..10) == Some("00");
    match kind {
        Type::Date => has_form(text, "9999-99-99") && has_zero_part(),
        Type::DateTime | Type::Zoned => {
            (has_form(text, "9999-99-99") || has_form(whole, "9999-99-99 99:99:99")) && has_zero_part()
        }
        Type::Time => ["99:99:99", "999:99:99"]
            .iter()
            .any(|form| has_form(whole.strip_prefix('-').unwrap_or(whole), form)),
        _ => is_wide(text, kind),
    }
}

pub fn of_any(text: &str, kind: Type) -> bool {
    of_postgres(text, kind) || of_mysql(text, kind)
}

/// Whether the text is a plain number in a decimal column of no declared size. Only such a column holds more digits
/// than our decimals do.
fn is_wide(text: &str, kind: Type) -> bool {
    kind == Type::Decimal(None) && text.strip_prefix('-').unwrap_or(text).splitn(2, '.').all(are_digits)
}

fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A `9` in the form stands for any digit.
fn has_form(text: &str, form: &str) -> bool {
    text.bytes().map(|byte| if byte.is_ascii_digit() { b'9' } else { byte }).eq(form.bytes())
}
