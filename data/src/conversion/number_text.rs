//! Numbers as people write them: grouped, with a decimal comma, or with the sign elsewhere.

use std::borrow::Cow;

use crate::Fault;

/// Decides which of `.` and `,` is the decimal mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Locale {
    decimal_mark: char,
}

// From the Unicode CLDR's number symbols.
const COMMA_LANGUAGES: &str = "af az be bg bs ca cs da de el es et eu fi fr gl hr hu hy id is it ka kk lt lv \
                               mk nb nl nn no pl pt ro ru sk sl sq sr sv tr uk uz vi";
const POINT_LANGUAGES: &str = "ar bn cy en fil ga he hi ja ko ms mt sw ta te th ur zh";
const POINT_REGIONS: &str = "de-ch de-li it-ch es-mx es-us es-pr es-do es-gt es-hn es-ni es-pa es-pe es-sv";

impl Locale {
    /// Takes a tag such as `de`, `de-CH`, `pt_BR` or `en,US`.
    pub fn named(tag: &str) -> Result<Self, String> {
        let tag = tag.to_ascii_lowercase().replace(['_', ','], "-");
        let language = tag.split('-').next().unwrap_or_default();
        let lists = |list: &str, name: &str| list.split(' ').any(|listed| listed == name);
        if lists(POINT_REGIONS, &tag) || (lists(POINT_LANGUAGES, language) && tag != "en-za") {
            Ok(Self { decimal_mark: '.' })
        } else if lists(COMMA_LANGUAGES, language) || tag == "en-za" {
            Ok(Self { decimal_mark: ',' })
        } else {
            Err(format!("unknown locale `{tag}`; `en` reads 1,234.5 and `de` reads 1.234,5"))
        }
    }

    pub(crate) fn decimal_mark(self) -> char {
        self.decimal_mark
    }
}

pub(crate) fn not_a_number() -> Fault {
    Fault::conversion("not a number")
}

/// Rewrites a number in the form of `-1234.5e6`. The sign, the fraction and the exponent appear only if the text has
/// them.
pub(crate) fn normalize(text: &str, locale: Option<Locale>) -> Result<Cow<'_, str>, Fault> {
    let point_is_decimal = locale.is_none_or(|locale| locale.decimal_mark == '.');
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = match digits.split_once('.') {
        Some(parts) if point_is_decimal => parts,
        _ => (digits, ""),
    };
    if !whole.is_empty() && all_digits(whole) && all_digits(fraction) {
        return Ok(text.into());
    }
    let (sign, unsigned) = split_sign(text);
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = match decimal_mark(mantissa, locale)? {
        Some(separator) => mantissa.split_once(separator).unwrap_or((mantissa, "")),
        None => (mantissa, ""),
    };
    let whole = ungroup(whole).ok_or_else(not_a_number)?;
    let is_exponent_valid = exponent.is_empty() || exponent[1..].parse::<i16>().is_ok();
    if !all_digits(fraction) || whole.len() + fraction.len() == 0 || !is_exponent_valid {
        return Err(not_a_number());
    }
    let point = if fraction.is_empty() { "" } else { "." };
    Ok(format!("{sign}{}{point}{fraction}{exponent}", if whole.is_empty() { "0" } else { &whole }).into())
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn split_sign(text: &str) -> (&'static str, &str) {
    let negative = (text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')')))
        .or_else(|| text.strip_prefix(['-', '−']))
        .or_else(|| text.strip_suffix(['-', '−']));
    match negative {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    }
}

/// The decimal mark that the text uses, if it has one. Fails where a comma could just as well separate thousands.
fn decimal_mark(mantissa: &str, locale: Option<Locale>) -> Result<Option<char>, Fault> {
    if let Some(locale) = locale {
        return Ok(Some(locale.decimal_mark));
    }
    let Some(last) = mantissa.rfind(['.', ',']) else { return Ok(None) };
    let (before, after) = (&mantissa[..last], &mantissa[last + 1..]);
    let separator = char::from(mantissa.as_bytes()[last]);
    if before.contains(separator) {
        return Ok(None);
    }
    let could_group = (1..=3).contains(&before.len()) && !before.starts_with('0') && after.len() == 3;
    if separator == ',' && could_group && all_digits(before) && all_digits(after) {
        return Err(Fault::conversion(
            "the comma could be a decimal mark or a thousands mark; give a `locale` such as en or de",
        ));
    }
    Ok(Some(separator))
}

/// The digits of `1,234,567`, or of India's `12,34,567`. `None` if the separators are in any other places.
fn ungroup(whole: &str) -> Option<String> {
    let Some(separator) = whole.chars().find(|character| !character.is_ascii_digit()) else {
        return Some(whole.to_owned());
    };
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let evenly = |size| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    let is_valid = ",.'’ \u{a0}\u{202f}\u{2009}".contains(separator)
        && groups.iter().all(|group| all_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && (evenly(3) || (separator == ',' && evenly(2)));
    is_valid.then(|| groups.concat())
}
