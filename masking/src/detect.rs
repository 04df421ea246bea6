//! Recognises personal data in text, for the mask `scrub` and for `pipeline scan`.

use std::{
    borrow::Cow,
    collections::HashSet,
    net::IpAddr,
    ops::{Range, RangeInclusive},
    sync::LazyLock,
};

use fake::locales::{self, Data};
use pipeline_data::{Decimal, Value};
use regex::{Regex, regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Mask, Masked};

/// Whether the text contains personal data of any kind that can be recognised.
pub fn contains_personal_data(text: &str) -> bool {
    PersonalDataKind::ALL.iter().any(|kind| !kind.find(text).is_empty())
}

/// Whether a map's key looks like an identifier in a program: one word, with at most two digits.
pub fn is_plain_name(key: &str) -> bool {
    key.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && key.chars().all(|character| character.is_alphanumeric() || "_-".contains(character))
        && key.matches(char::is_numeric).count() < 3
}

/// Whether a map's key is itself recognisable personal data, such as an e-mail address.
pub fn is_personal_key(key: &str) -> bool {
    !is_plain_name(key) && contains_personal_data(key)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PersonalDataKind {
    Email,
    /// With a valid check number.
    Iban,
    /// 13 to 19 digits with a valid Luhn digit.
    Card,
    /// In groups of 3, 2 and 4 digits, or after the letters SSN.
    Ssn,
    Ip,
    /// With a `+`, or in the usual groups.
    Phone,
    /// A house number and a street, in English, German, Dutch or French.
    Street,
}

/// The Luhn checksum, which is zero for a valid number.
pub(crate) fn luhn_sum(digits: impl DoubleEndedIterator<Item = u32>) -> u32 {
    let weighted = digits
        .rev()
        .enumerate()
        .map(|(position, digit)| if position % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 });
    weighted.fold(0, |sum, digit| (sum + digit) % 10)
}

fn is_iban(groups: &str) -> bool {
    let values: Vec<u32> = groups.chars().filter_map(|character| character.to_digit(36)).collect();
    let rest = values[4..]
        .iter()
        .chain(&values[..4])
        .fold(0, |rest, value| (rest * if *value < 10 { 10 } else { 100 } + value) % 97);
    rest == 1 && values[0].min(values[1]) >= 10 && values[2].max(values[3]) < 10
}

/// Finds the runs of whole groups in `text[within]` that pass `is_valid`, and whose count of letters and digits is in
/// `lengths`. Every run is tried, since an unrelated number may stand next to a card number or an IBAN.
fn valid_runs(
    text: &str,
    within: Range<usize>,
    lengths: RangeInclusive<usize>,
    is_valid: fn(&str) -> bool,
) -> Vec<Range<usize>> {
    let mut start = within.start;
    let groups = text[within].split([' ', '.', '-']).map(|group| {
        start += group.len() + 1;
        start - group.len() - 1..start - 1
    });
    let groups = groups.filter(|group| !group.is_empty());
    let (groups, mut runs) = (groups.collect::<Vec<_>>(), Vec::new());
    for (index, first) in groups.iter().enumerate() {
        let run = |length: &mut usize, last: &Range<usize>| {
            *length += last.len();
            Some((*length, first.start..last.end))
        };
        let fitting = groups[index..].iter().scan(0, run).take_while(|(length, _)| length <= lengths.end());
        runs.extend(
            fitting
                .filter(|(length, run)| lengths.contains(length) && is_valid(&text[run.clone()]))
                .map(|(_, run)| run),
        );
    }
    runs
}

impl PersonalDataKind {
    /// The kinds that have a checksum come before the kinds that they could be mistaken for.
    pub const ALL: [Self; 7] =
        [Self::Email, Self::Iban, Self::Card, Self::Ssn, Self::Ip, Self::Phone, Self::Street];

    /// The pattern for text that has been through [`normalize_separators`].
    fn pattern(self) -> &'static Regex {
        match self {
            Self::Email => regex!(r"[\w.%+'-]+(@|%40)[\w-]+(\.[\w-]+)+"),
            Self::Iban => regex!(r"(?-u)[A-Za-z]{2}\d{2}[A-Za-z\d]*([ -]{1,3}[A-Za-z\d]+)*"),
            Self::Card => regex!(r"(?-u)\d([ .-]{0,3}\d){12,}"),
            Self::Ssn => regex!(
                r"(?xi-u) \d{3}[-\ .]{1,3}\d{2}[-\ .]{1,3}\d{4} | (ssn|ss\#|social\ security)[a-z\ .:\#=_-]{0,12}(?<found>\d{9})"
            ),
            Self::Ip => regex!(
                r"(?-u)\d{1,3}(\.\d{1,3}){3}|\b[\dA-Fa-f]{3,4}(:[\dA-Fa-f]{0,4}){1,6}:[\dA-Fa-f]{1,4}\b"
            ),
            Self::Phone => regex!(
                r"(?x-u) \+\d([\ ().-]{0,3}\d){7,14} | (\b1[\ .-])?(\(\d{3}\)[\ -]{0,3}|\d{3}[\ .-]{1,3})\d{3}[\ .-]{1,3}\d{4}
                    | \b0\d{1,4}[\ /-]\d{3,4}[\ -]?\d{3,4} | \b0\d([\ .]\d\d){4}"
            ),
            Self::Street => regex!(
                r"(?x) [0-9]{1,5}[a-zA-Z]?,?\ +(\p{Lu}[\p{L}'.]*\ +|[0-9]+(st|nd|rd|th)\ ){1,4}
                        (?i-u:street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|square|terrace)(?-u:\b)
                    | [0-9]{1,5}\ ([a-z]+\ ){1,2}(street|road|avenue|boulevard)(?-u:\b)
                    | \p{Lu}[\p{L}-]+\ ?(?i:straße|strasse|str\.|weg|allee|gasse|platz|straat|laan)\ [0-9]{1,4}[a-z]?
                    | [0-9]{1,4},?\ (?i-u:rue|avenue|boulevard|chemin)(\ (des|de|du|la|([dl]')?\p{Lu}[\p{L}'-]*))+"
            ),
        }
    }

    /// The byte ranges of the text that hold data of this kind. The ranges may overlap.
    pub fn find(self, text: &str) -> Vec<Range<usize>> {
        let is_card = |groups: &str| {
            luhn_sum(groups.chars().filter_map(|digit| digit.to_digit(10))) == 0 && !groups.starts_with('0')
        };
        let normalized = normalize_separators(text);
        let (text, regex) = (&*normalized, self.pattern());
        let has_digit =
            |at: Option<usize>| at.and_then(|at| text.as_bytes().get(at)).is_some_and(u8::is_ascii_digit);
        let is_address = |found: &str| {
            found.parse::<IpAddr>().is_ok() || found.split('.').all(|part| part.parse::<u8>().is_ok())
        };
        let confirmed = |found: regex::Match<'_>| match self {
            Self::Iban => valid_runs(text, found.range(), 15..=34, is_iban),
            Self::Card => valid_runs(text, found.range(), 13..=19, is_card),
            // The match is only a part of a longer number.
            Self::Ssn | Self::Ip | Self::Phone
                if has_digit(found.start().checked_sub(1)) || has_digit(Some(found.end())) =>
            {
                Vec::new()
            }
            Self::Ip if !is_address(found.as_str()) => Vec::new(),
            Self::Ssn => Vec::from_iter(
                regex
                    .captures_at(text, found.start())
                    .map(|parts| parts.name("found").unwrap_or(found).range()),
            ),
            _ => vec![found.range()],
        };
        regex.find_iter(text).flat_map(confirmed).collect()
    }
}

/// Replaces each Unicode space or dash with as many ASCII ones as it has bytes, so that byte offsets stay the same.
fn normalize_separators(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let normalize = |character: char| {
        if matches!(character, '\u{2010}'..='\u{2015}' | '\u{2212}') {
            std::iter::repeat_n('-', character.len_utf8())
        } else if character.is_whitespace() && !character.is_ascii() {
            std::iter::repeat_n(' ', character.len_utf8())
        } else {
            std::iter::repeat_n(character, 1)
        }
    };
    text.chars().flat_map(normalize).collect()
}

/// Returns whether the word is a common first name, and whether it is a common last name.
pub fn name_parts(word: &str) -> [bool; 2] {
    fn of<L: Data>() -> [&'static [&'static str]; 2] {
        [L::NAME_FIRST_NAME, L::NAME_LAST_NAME]
    }
    static NAMES: LazyLock<[HashSet<String>; 2]> = LazyLock::new(|| {
        let lists = [
            of::<locales::EN>(),
            of::<locales::DE_DE>(),
            of::<locales::FR_FR>(),
            of::<locales::IT_IT>(),
            of::<locales::PT_BR>(),
        ];
        [0, 1].map(|part| lists.iter().flat_map(|list| list[part]).map(|name| name.to_lowercase()).collect())
    });
    let word = word.to_lowercase();
    NAMES.each_ref().map(|names| names.contains(&word))
}

/// Hides the letters and digits of the personal data that it recognises, and leaves the text around them.
pub struct Scrub {
    pub kinds: Vec<PersonalDataKind>,
    pub symbol: char,
}

impl Mask for Scrub {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let text = if let Value::Double(number) = value {
            number.to_string().into()
        } else {
            value.borrowed().into_text()
        };
        let ranges: Vec<Range<usize>> = self.kinds.iter().flat_map(|kind| kind.find(&text)).collect();
        let mut is_found = vec![false; text.len()];
        ranges.iter().for_each(|range| is_found[range.clone()].fill(true));
        let hide = |(at, character): (usize, char)| {
            if is_found[at] && character.is_alphanumeric() { self.symbol } else { character }
        };
        Ok(match value {
            Value::String(_) => text.char_indices().map(hide).collect::<String>().into(),
            // A card number may be stored as a number.
            Value::Long(_) if !ranges.is_empty() => Value::Long(0),
            Value::Double(number) if !ranges.is_empty() && number.fract() == 0.0 => Value::Double(0.0),
            Value::Decimal(number) if !ranges.is_empty() && number.trimmed().scale() == 0 => {
                Decimal::new(0, number.scale()).into()
            }
            Value::Bytes(_) => return Err(crate::wrong_type("scrub", "text", value)),
            other => other.clone().into_owned(),
        })
    }
}
