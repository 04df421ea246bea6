//! Counts what some values look like: those of a column, of a path within its documents, or of one key's rows.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
    sync::LazyLock,
};

use jiff::{Timestamp, civil::Date, tz::Offset};
use pipeline_data::{Conversion, DatePattern, Type, Value};
use pipeline_masking::{PersonalDataKind, is_password_hash, name_parts};
use regex::regex;

use super::category::Category;

/// No list of codes is longer than this.
pub(super) const MAX_CODES: usize = 300;
const ADULT_AGES: std::ops::Range<i16> = 18..110;
const WORDS_OF_PROSE: usize = 8;
const DATE_FORMATS: [&str; 8] = [
    "MM/dd/yyyy",
    "dd/MM/yyyy",
    "dd.MM.yyyy",
    "dd-MM-yyyy",
    "MM-dd-yyyy",
    "yyyy/MM/dd",
    "yyyyMMdd",
    "M/d/yyyy",
];
static DATE_READERS: LazyLock<[Conversion; DATE_FORMATS.len()]> = LazyLock::new(|| {
    DATE_FORMATS.map(|format| Conversion {
        formats: DatePattern::for_reading(format).into_iter().collect(),
        ..Conversion::to(Type::Date)
    })
});
static THIS_YEAR: LazyLock<i16> = LazyLock::new(|| Offset::UTC.to_datetime(Timestamp::now()).year());

/// Each figure is a number of values.
#[derive(Default)]
pub(super) struct Evidence {
    /// Those that are neither null nor empty.
    pub values: u64,
    /// Up to one more than [`MAX_CODES`] of them. They are never shown.
    pub distinct: HashSet<String>,
    /// For each category, those that are wholly of it.
    whole: BTreeMap<Category, u64>,
    /// Those that contain personal data among other text.
    containing: u64,
    pub texts: u64,
    pub flags: u64,
    pub uuids: u64,
    /// The texts that could be generated keys, such as ULIDs: long single words, all of one length.
    pub tokens: u64,
    token_length: Option<usize>,
    pub numbers: u64,
    pub whole_numbers: u64,
    /// The whole numbers of nine digits or more.
    pub long_numbers: u64,
    /// The least and the greatest number.
    pub extremes: Option<(f64, f64)>,
    /// Those that have a type of date or time, or are written like `2024-01-31`.
    pub dates: u64,
    /// For each of [`DATE_FORMATS`], how many values it has read before the first that it could not.
    formatted: [u64; DATE_FORMATS.len()],
    /// The single words in one case, such as `in_progress` and `EUR`, that are nobody's name.
    pub codes: u64,
    /// The texts of a few words, with no long number or serial.
    pub labels: u64,
    pub prose: u64,
}

fn name_in(text: &str) -> Option<Category> {
    let words: Vec<&str> = text.split([' ', ',']).filter(|word| !word.is_empty()).take(5).collect();
    let is_written_as_name =
        |word: &&str| word.starts_with(char::is_uppercase) && !word.contains(char::is_numeric);
    let parts: Vec<[bool; 2]> =
        words.iter().map_while(|word| is_written_as_name(word).then(|| name_parts(word))).collect();
    match parts[..] {
        _ if parts.len() < words.len() || words.len() > 4 || text.len() < 3 => None,
        [[true, _]] => Some(Category::FirstName),
        [[_, true]] => Some(Category::LastName),
        [[true, _], _, ..] | [_, [true, _]] => Some(Category::Name),
        _ => None,
    }
}

/// Whether the text starts as the keys of some well-known service do.
fn is_known_secret(text: &str) -> bool {
    regex!(
        r"(?-u)^(-----BEGIN |eyJ[\w-]+\.[\w-]+\.|(sk|pk|rk)_(live|test)_|gh[pousr]_\w{20}|glpat-|xox[abprs]-|AKIA[A-Z\d]{16}|ssh-(rsa|ed25519) )"
    )
    .is_match(text)
}

/// A key with a well-known prefix, a signed token, or a long run of random characters.
fn is_secret(text: &str) -> bool {
    let is_random = || {
        regex!(r"(?-u)^[\w+/=-]{24,}$").is_match(text)
            && text.matches(|own: char| own.is_ascii_digit()).count() > 3
            && text.matches(['-', '_', '/']).count() < 3
    };
    text.len() >= 16 && (is_known_secret(text) || is_random())
}

impl Evidence {
    pub(super) fn of<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut evidence = Self::default();
        values.into_iter().for_each(|value| evidence.add(&value));
        evidence
    }

    pub(super) fn add(&mut self, value: &Value<'_>) {
        if let Value::List(items) = value {
            return items.iter().for_each(|item| self.add(item));
        }
        let text = value.borrowed().into_text();
        let (text, is_text) = (text.trim(), value.as_str().is_some());
        if value.is_null() || text.is_empty() {
            return;
        }
        self.values += 1;
        self.texts += u64::from(is_text);
        if self.distinct.len() <= MAX_CODES && !self.distinct.contains(text) {
            self.distinct.insert(text.to_owned());
        }
        for (count, reader) in self.formatted.iter_mut().zip(&*DATE_READERS) {
            *count +=
                u64::from(*count + 1 == self.values && text.len() <= 10 && reader.value(text.into()).is_ok());
        }
        self.flags += u64::from(regex!(r"(?i-u)^(true|false|yes|no|on|off|[tfyn01])$").is_match(text));
        let whole = match value {
            Value::Bytes(bytes) if std::str::from_utf8(bytes).is_ok_and(is_password_hash) => Some(Category::Password),
            Value::Bytes(bytes) => {
                self.uuids += u64::from(bytes.len() == 16);
                Some(Category::Binary)
            }
            Value::Boolean(_) => None,
            _ if regex!(r"(?-u)^(\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+ ?(Z|UTC|[-+][\d:]+)?)?|-?\d+:\d\d:\d\d[\d.]*|-?infinity)$").is_match(text) => self.add_date(text),
            _ if let Some(number) = text.parse::<f64>().ok().filter(|_| !is_text || regex!(r"^-?(0|[1-9]\d*)(\.\d+)?$").is_match(text)) => self.add_number(text, number),
            _ if regex!(r"(?i-u)^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$").is_match(text) => {
                self.uuids += 1;
                None
            }
            _ => self.add_text(text),
        };
        if let Some(category) = whole {
            *self.whole.entry(category).or_default() += 1;
        }
    }

    fn add_date(&mut self, text: &str) -> Option<Category> {
        self.dates += 1;
        let (date, clock) = text.split_at_checked(10)?;
        let has_no_time = clock.chars().all(|own| !own.is_ascii_digit() || own == '0');
        (has_no_time && ADULT_AGES.contains(&(*THIS_YEAR - date.parse::<Date>().ok()?.year())))
            .then_some(Category::BirthDate)
    }

    fn add_number(&mut self, text: &str, number: f64) -> Option<Category> {
        self.numbers += 1;
        self.extremes = Some(
            self.extremes.map_or((number, number), |(least, most)| (least.min(number), most.max(number))),
        );
        let (digits, decimals) = text.trim_start_matches('-').split_once('.').unwrap_or((text, ""));
        self.whole_numbers += u64::from(decimals.is_empty());
        let decimals = decimals.trim_end_matches('0').len();
        if decimals > 0 || digits.len() < 9 {
            return (decimals >= 4 && (1.0..=180.0).contains(&number.abs())).then_some(Category::Coordinate);
        }
        self.long_numbers += 1;
        (!PersonalDataKind::Card.find(digits).is_empty()).then_some(Category::Card)
    }

    fn add_text(&mut self, text: &str) -> Option<Category> {
        // An IP network is an address followed by its prefix length.
        let text = text
            .split_once('/')
            .filter(|(address, _)| address.parse::<IpAddr>().is_ok())
            .map_or(text, |(address, _)| address);
        let found: Vec<(PersonalDataKind, usize)> = PersonalDataKind::ALL
            .into_iter()
            .filter_map(|shape| Some((shape, shape.find(text).into_iter().map(|place| place.len()).max()?)))
            .collect();
        let is_prose = text.split_whitespace().nth(WORDS_OF_PROSE - 1).is_some();
        // A street address counts as the whole value even if a flat and a town follow it.
        let whole = found.iter().find(|(shape, length)| {
            *length == text.len()
                || (*shape == PersonalDataKind::Street && !is_prose && 3 * length > text.len())
        });
        self.containing += u64::from(whole.is_none() && !found.is_empty());
        self.prose += u64::from(is_prose);
        let is_token = found.is_empty()
            && !is_known_secret(text)
            && regex!(r"(?-u)^[\w-]{20,32}$").is_match(text)
            && !regex!(r"^\d+$").is_match(text);
        self.tokens += u64::from(is_token && *self.token_length.get_or_insert(text.len()) == text.len());
        let has_number = regex!(r"\d{7}|@").is_match(text)
            || regex!(r"[A-Za-z\d]{11,}")
                .find_iter(text)
                .any(|word| word.as_str().contains(char::is_numeric));
        self.labels += u64::from(!is_prose && text.len() <= 80 && !has_number);
        let is_word = regex!(r"(?-u)^([a-z][a-z\d_.:/+-]*|[A-Z][A-Z\d_-]*|[a-z]{2}[-_][A-Z]{2})$")
            .is_match(text)
            && text.len() <= 40;
        self.codes += u64::from(
            is_word && !regex!(r"\d{3}").is_match(text) && (text.len() < 4 || name_parts(text) == [false; 2]),
        );
        match whole {
            Some((shape, _)) => Some(Category::of_shape(*shape)),
            None if is_password_hash(text) => Some(Category::Password),
            None if regex!(r"(?i-u)^([a-z]+://|www\.)[!-~]+$").is_match(text) => Some(Category::Url),
            None if is_secret(text) => Some(Category::Secret),
            None if regex!(r"^\(?-?\d{1,3}\.\d{3,}, ?-?\d{1,3}\.\d{3,}\)?$").is_match(text) => {
                Some(Category::Coordinate)
            }
            None if regex!(r"^\d{9,}$").is_match(text) => Some(Category::Identifier),
            None => name_in(text),
        }
    }

    /// Whether there are values, and the count is of them all.
    pub(super) fn all(&self, count: u64) -> bool {
        self.values > 0 && count == self.values
    }

    pub(super) fn fraction(&self, count: u64) -> String {
        format!("{count} of {} values", self.values)
    }

    /// A date format that reads every value.
    pub(super) fn date_format(&self) -> Option<&'static str> {
        self.formatted.iter().position(|count| self.all(*count)).map(|index| DATE_FORMATS[index])
    }

    /// The category of more than half the values, with their number. All kinds of name count together.
    pub(super) fn majority(&self) -> Option<(Category, u64)> {
        let (category, mut count) = self
            .whole
            .iter()
            .max_by_key(|(_, count)| **count)
            .map(|(category, count)| (*category, *count))?;
        let names = [Category::FirstName, Category::LastName, Category::Name];
        if names.contains(&category) {
            count = names.iter().filter_map(|name| self.whole.get(name)).sum();
        }
        (2 * count > self.values).then_some((category, count))
    }

    /// How many values are personal data by their form, or contain some. One long number in ten has a valid Luhn digit by chance.
    pub(super) fn scattered(&self) -> u64 {
        let is_sure = |category: Category| {
            !category.is_guessed() && (category != Category::Card || self.numbers < self.values)
        };
        self.containing
            + self
                .whole
                .iter()
                .filter(|(category, _)| is_sure(**category))
                .map(|(_, count)| count)
                .sum::<u64>()
    }
}
