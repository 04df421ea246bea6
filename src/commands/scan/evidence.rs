//! Counts what the values of each column, and of each part of nested ones, look like.

use std::{collections::BTreeMap, net::IpAddr, sync::LazyLock};

use indexmap::{IndexMap, IndexSet};
use jiff::{Timestamp, civil::Date, tz::Offset};
use pipeline_api::Batch;
use pipeline_connectors::{ColumnFacts, TableFacts};
use pipeline_data::{Conversion, DatePattern, Type, Value};
use pipeline_masking::{PersonalDataKind, is_personal_key, is_plain_name, name_parts};

use super::category::Category;

/// If one JSON column has more paths than this, its further keys are likely to be data rather than names.
const MAX_PATHS: usize = 200;
const ADULT_AGES: std::ops::Range<i16> = 18..110;
/// With fewer matching values than this, names, birth dates and identifiers are not guessed from content.
const MIN_VALUES_FOR_A_GUESS: u64 = 5;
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

#[derive(Default)]
pub(super) struct Evidence {
    /// How many values are neither null nor empty.
    pub values: u64,
    /// For each category, how many values are wholly of that category.
    whole: BTreeMap<Category, u64>,
    /// How many values contain personal data among other text.
    containing: u64,
    prose: u64,
    pub texts: u64,
    /// How many values have a date type, or are written like `2024-01-31`.
    pub dates: u64,
    /// For each of [`DATE_FORMATS`], how many values it has read before the first that it could not.
    formatted: [u64; DATE_FORMATS.len()],
    /// How many values are of a type that no mask for text or whole numbers accepts.
    others: u64,
}

#[derive(Default)]
pub(super) struct ColumnEvidence {
    pub facts: ColumnFacts,
    pub table: String,
    /// The table's primary key, if that is one column.
    pub subject: Option<String>,
    /// Some records may lack the column.
    pub is_optional: bool,
    /// How many keys of the column's nested values are personal data themselves.
    pub personal_keys: u64,
    /// The evidence for each nested path. The column itself has the empty path.
    pub parts: IndexMap<String, Evidence>,
    /// The paths at which an empty list or map was found.
    pub empty_parts: IndexSet<String>,
}

/// The evidence for each column, by `table.column`.
#[derive(Default)]
pub struct Survey(pub(super) IndexMap<String, ColumnEvidence>);

impl Survey {
    pub fn add(&mut self, table: &TableFacts, batch: &Batch) {
        let year = Offset::UTC.to_datetime(Timestamp::now()).year();
        for column in &batch.columns {
            let examined =
                self.0.entry(format!("{}.{}", table.name, column.name.trim())).or_insert_with(|| {
                    let facts = table.columns.iter().find(|facts| *facts.name == *column.name).cloned();
                    ColumnEvidence {
                        facts: facts.unwrap_or_else(|| ColumnFacts {
                            name: column.name.trim().into(),
                            ..ColumnFacts::default()
                        }),
                        table: table.name.clone(),
                        subject: <[String; 1]>::try_from(table.primary_key.clone()).ok().map(|[key]| key),
                        is_optional: batch.is_sparse,
                        personal_keys: 0,
                        parts: IndexMap::from([(String::new(), Evidence::default())]),
                        empty_parts: IndexSet::new(),
                    }
                });
            for value in (0..batch.len()).map(|row| column.cells().get(row)) {
                examined.add("", &value, year);
            }
        }
    }
}

impl ColumnEvidence {
    fn add(&mut self, path: &str, value: &Value<'_>, year: i16) {
        match value {
            Value::String(text)
                if text.trim_start().starts_with(['{', '['])
                    && !self.facts.is_array
                    && let Ok(json) = Value::parse_json(text.as_bytes()) =>
            {
                self.add(path, &json, year)
            }
            Value::List(items) if items.is_empty() => _ = self.empty_parts.insert(path.to_owned()),
            Value::Map(entries) if entries.is_empty() => _ = self.empty_parts.insert(path.to_owned()),
            Value::List(items) => items.iter().for_each(|item| self.add(&format!("{path}[*]"), item, year)),
            Value::Map(entries) => {
                for (key, inner) in entries {
                    self.personal_keys += u64::from(is_personal_key(key));
                    let named = format!("{path}/{key}");
                    let has_room = self.parts.len() + self.empty_parts.len() < MAX_PATHS
                        || self.parts.contains_key(&named);
                    self.add(
                        &if is_plain_name(key) && has_room { named } else { format!("{path}/*") },
                        inner,
                        year,
                    );
                }
            }
            scalar => self.parts.entry(path.to_owned()).or_default().add(scalar, year),
        }
    }
}

fn name_in(text: &str) -> Option<Category> {
    let words: Vec<&str> = text.split([' ', ',']).filter(|word| !word.is_empty()).take(5).collect();
    let is_written_as_name =
        |word: &&str| word.starts_with(char::is_uppercase) && !word.contains(char::is_numeric);
    let parts: Vec<[bool; 2]> =
        words.iter().map_while(|word| is_written_as_name(word).then(|| name_parts(word))).collect();
    match parts[..] {
        _ if parts.len() < words.len() || words.len() > 4 => None,
        [[true, _]] => Some(Category::FirstName),
        [[_, true]] => Some(Category::LastName),
        [[true, _], _, ..] | [_, [true, _]] => Some(Category::Name),
        _ => None,
    }
}

impl Evidence {
    fn add(&mut self, value: &Value<'_>, year: i16) {
        let text = value.borrowed().into_text();
        let (text, is_text) = (text.trim(), value.as_str().is_some());
        if value.is_null() || text.is_empty() {
            return;
        }
        self.values += 1;
        self.texts += u64::from(is_text);
        for (count, reader) in self.formatted.iter_mut().zip(&*DATE_READERS) {
            *count += u64::from(is_text && *count + 1 == self.values && reader.value(text.into()).is_ok());
        }
        let date = text
            .get(..10)
            .filter(|date| date.as_bytes()[4] == b'-')
            .and_then(|date| date.parse::<Date>().ok());
        let has_words_after = || text[10..].contains(|own: char| own.is_alphabetic() && !"TZ".contains(own));
        let date = if date.is_some() && has_words_after() { None } else { date };
        let whole = match (value, date) {
            (Value::Bytes(_), _) => Some(Category::Binary),
            (_, Some(date)) => {
                self.dates += 1;
                let has_no_time = text[10..].chars().all(|own| !own.is_ascii_digit() || own == '0');
                (has_no_time && ADULT_AGES.contains(&(year - date.year()))).then_some(Category::BirthDate)
            }
            (Value::String(_) | Value::Long(_) | Value::Integer(_), _) => self.classify_text(text),
            (Value::Decimal(number), _) if number.scale() == 0 => self.classify_text(text),
            _ => {
                self.others += 1;
                None
            }
        };
        if let Some(category) = whole {
            *self.whole.entry(category).or_default() += 1;
        }
    }

    /// A date format that reads every value.
    pub(super) fn date_format(&self) -> Option<&'static str> {
        self.formatted.iter().position(|count| *count == self.values).map(|index| DATE_FORMATS[index])
    }

    fn classify_text(&mut self, text: &str) -> Option<Category> {
        if self.texts > 0 && text.len() == 9 && text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(Category::Identifier);
        }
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
        whole.map(|(shape, _)| Category::of_shape(*shape)).or_else(|| name_in(text))
    }

    /// The values' category, and the reason in words. `named` is what the name suggests. `kind` is the column's
    /// declared type, which decides where the sample has no value.
    pub(super) fn judge(&self, named: Option<Category>, kind: Option<Type>) -> Option<(Category, String)> {
        let fraction = |count: u64| format!("{count} of {} values", self.values);
        let is_guess = |category| {
            matches!(
                category,
                Category::BirthDate
                    | Category::FirstName
                    | Category::LastName
                    | Category::Name
                    | Category::Identifier
            )
        };
        let commonest =
            self.whole.iter().max_by_key(|(_, count)| **count).map(|(category, count)| (*category, *count));
        let by_content = commonest.filter(|(category, count)| {
            2 * count > self.values && (!is_guess(*category) || *count >= MIN_VALUES_FOR_A_GUESS)
        });
        let is_dated = self.dates > 0
            || kind.is_some_and(|kind| matches!(kind, Type::Date | Type::DateTime | Type::Zoned));
        let is_other = self.others > 0 || matches!(kind, Some(Type::Boolean | Type::Double | Type::Time));
        let is_text = self.texts > 0 || (self.values == 0 && matches!(kind, None | Some(Type::String)));
        let by_name = named.filter(|category| match category {
            Category::BirthDate => !is_other,
            Category::Card
            | Category::Ssn
            | Category::Phone
            | Category::Postcode
            | Category::Identifier
            | Category::Secret
            | Category::Ip => !is_other && (!is_dated || self.dates < self.values),
            _ => is_text,
        });
        // One long number in ten has a valid Luhn digit by chance.
        let scattered = self
            .whole
            .iter()
            .filter(|(category, _)| !is_guess(**category) && (**category != Category::Card || is_text));
        let scattered = self.containing + scattered.map(|(_, count)| count).sum::<u64>();
        match (by_name, by_content) {
            (Some(named), Some((seen, count))) if named == seen => {
                Some((named, format!("its name; {}", fraction(count))))
            }
            (Some(named), Some((seen, count))) if !is_guess(seen) || named == Category::FreeText => {
                Some((seen, fraction(count)))
            }
            (None, Some((seen, count))) => Some((seen, fraction(count))),
            (None | Some(Category::FreeText), _) if scattered > 0 && is_text => {
                Some((Category::FreeText, format!("{} hold personal data", fraction(scattered))))
            }
            (Some(named), _) => Some((named, "its name".into())),
            (None, None) if kind == Some(Type::Bytes) => Some((Category::Binary, "its type".into())),
            (None, None) => {
                (2 * self.prose > self.values).then(|| (Category::FreeText, fraction(self.prose)))
            }
        }
    }
}
