//! Looks for the values that were masked in one place among the values that were written as they are in another.
//!
//! Both kinds are gathered as they pass, in any order, and matched at the end. Of a sensitive value only a hash is kept,
//! under a seed that ends with the process. Both lists spill, so the memory does not grow with the input.

mod words;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    io,
    ops::Range,
};

use indexmap::IndexSet;
use parking_lot::Mutex;
use pipeline_data::{RecordLog, Value};

use self::words::{MIN_LENGTH, Setting, Strength, Words};
use crate::PersonalDataKind;

/// A column of words that prove nothing alone leaks if it has this many different ones, in half of its values.
const MIN_WEAK_MATCHES: usize = 5;
const MAX_FILTER_WORDS: u64 = 4 << 20;
const SENSITIVE_BYTES: usize = 13;

/// What is known of a masked column's values.
#[derive(Clone, Copy, PartialEq)]
pub enum Sensitivity {
    /// They are people's names.
    Name,
    Personal,
    /// They were masked for lack of evidence, or are of a kind that others may share, such as towns. Only those count that
    /// look like an address, a number in groups, or a sentence.
    Possible,
}

/// A place that has values which are masked in other places, or which are personal by their form.
pub struct Leak {
    pub place: String,
    /// Those other places, or else the forms.
    pub sources: BTreeSet<String>,
}

#[derive(Default)]
struct Gathered {
    /// The columns and the definitions. The logs have their indexes.
    places: IndexSet<String>,
    passed_over: HashSet<usize>,
    /// Each record holds the entries of one batch: a hash, a place and a strength.
    sensitive: RecordLog,
    /// Each record is a place and a text.
    written: RecordLog,
    /// The places that have values which are personal by their very form, each with that form.
    suspects: BTreeSet<(usize, &'static str)>,
    /// By place, how many texts `written` has.
    counts: HashMap<usize, u64>,
    error: Option<io::Error>,
}

/// Any thread may add to it.
pub struct LeakSearch {
    seed: u64,
    gathered: Mutex<Gathered>,
}

impl Default for LeakSearch {
    fn default() -> Self {
        Self { seed: RandomState::new().hash_one(0), gathered: Mutex::default() }
    }
}

/// A set of hashes that may also answer yes for others.
struct Filter(Vec<u64>);

impl Filter {
    fn for_count(count: u64) -> Self {
        Self(vec![0; (count / 4).next_power_of_two().min(MAX_FILTER_WORDS) as usize])
    }

    fn place(&self, hash: u64) -> (usize, u64) {
        let bits = [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << (hash >> (40 + shift) & 63));
        (hash as usize & (self.0.len() - 1), bits)
    }

    fn add(&mut self, hash: u64) {
        let (word, bits) = self.place(hash);
        self.0[word] |= bits;
    }

    fn may_have(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        self.0[word] & bits == bits
    }
}

fn hash_of(entry: &[u8]) -> u64 {
    entry.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

fn place_in(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
}

/// The text of a value, if it could be personal data. A short number could not.
fn text_of<'a>(value: &'a Value<'_>) -> Option<std::borrow::Cow<'a, str>> {
    match value {
        Value::String(text) if text.len() >= MIN_LENGTH => Some(text.as_ref().into()),
        Value::Integer(100_000_000..) | Value::Long(100_000_000..) => Some(value.borrowed().into_text()),
        Value::Decimal(number) if number.scale() == 0 && number.units() >= 100_000_000 => {
            Some(value.borrowed().into_text())
        }
        _ => None,
    }
}

/// The JSON or the array that a text spells.
fn parts_of(text: &str) -> Option<Value<'_>> {
    text.starts_with(['{', '['])
        .then(|| Value::parse_json(text.as_bytes()).ok().or_else(|| Value::parse_array(text)))?
}

/// Names the form of a text that is personal data wherever it stands.
fn personal_form(text: &str) -> Option<&'static str> {
    use PersonalDataKind::{Email, Iban, Ssn};
    let is_whole = |kind: PersonalDataKind| kind.find(text).iter().any(|found| found.len() == text.len());
    // `logo@2x.png` and `react@18.2.0` are no addresses.
    let is_address = |found: &Range<usize>| {
        !regex::regex!(r"(?i)\.(\d\w*|png|jpe?g|gif|svg|webp)$").is_match(&text[found.clone()])
    };
    match text.as_bytes() {
        [_, _, _, b'-', _, _, b'-', _, _, _, _] if is_whole(Ssn) => Some("the form of an SSN"),
        [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', ..] if is_whole(Iban) => {
            Some("the form of an IBAN")
        }
        _ => (text.contains('@') && Email.find(text).iter().any(is_address))
            .then_some("the form of an e-mail address"),
    }
}

/// Gathers one batch of one column, and hands it over when it is dropped.
pub struct ColumnValues<'a> {
    search: &'a LeakSearch,
    place: u32,
    words: Words,
    sensitive: Vec<u8>,
    written: HashSet<String>,
    personal_form: Option<&'static str>,
}

impl ColumnValues<'_> {
    /// A value that is masked.
    pub fn sensitive(&mut self, value: &Value<'_>, sensitivity: Sensitivity) {
        match value {
            Value::List(items) => items.iter().for_each(|item| self.sensitive(item, sensitivity)),
            Value::Map(entries) => entries.iter().for_each(|(_, inner)| self.sensitive(inner, sensitivity)),
            Value::String(text) if let Some(parts) = parts_of(text) => self.sensitive(&parts, sensitivity),
            _ => {
                let Some(text) = text_of(value) else { return };
                self.words.read(&text);
                if let Some((hash, strength)) = self.words.as_sensitive(&text, sensitivity, self.search.seed)
                {
                    self.sensitive.extend(hash.to_le_bytes());
                    self.sensitive.extend(self.place.to_le_bytes());
                    self.sensitive.push(strength as u8);
                }
            }
        }
    }

    /// A value that is written as it was read, since its place was taken for safe.
    pub fn written(&mut self, value: &Value<'_>) {
        match value {
            Value::List(items) => items.iter().for_each(|item| self.written(item)),
            Value::Map(entries) => entries.iter().for_each(|(_, inner)| self.written(inner)),
            _ => {
                self.personal_form = self.personal_form.or_else(|| personal_form(value.as_str()?));
                self.exempted(value);
            }
        }
    }

    /// A plain value that is meant to be written although it may look personal, as one that a rule exempts does.
    fn exempted(&mut self, value: &Value<'_>) {
        if let Some(text) = text_of(value).filter(|text| !self.written.contains(&**text)) {
            self.written.insert(text.into_owned());
        }
    }

    /// A value before and after its masks, which may have left some or all of it as it was. `is_scrubbed` says that they
    /// hide only parts of a text.
    pub fn masked(
        &mut self,
        real: &Value<'_>,
        masked: &Value<'_>,
        sensitivity: Sensitivity,
        is_scrubbed: bool,
    ) {
        match real {
            Value::String(text) if real == masked && parts_of(text).is_none() => self.exempted(real),
            _ => self.compare(real, masked, sensitivity, is_scrubbed),
        }
    }

    fn compare(&mut self, real: &Value<'_>, masked: &Value<'_>, sensitivity: Sensitivity, is_scrubbed: bool) {
        match (real, masked) {
            _ if real == masked => self.written(real),
            (Value::List(real), Value::List(masked)) if real.len() == masked.len() => {
                real.iter()
                    .zip(masked)
                    .for_each(|(real, masked)| self.compare(real, masked, sensitivity, is_scrubbed));
            }
            (Value::Map(real), Value::Map(masked)) if real.len() == masked.len() => {
                real.iter()
                    .zip(masked)
                    .for_each(|(real, masked)| self.compare(&real.1, &masked.1, sensitivity, is_scrubbed));
            }
            (Value::String(real), Value::String(masked))
                if let Some((real, masked)) = parts_of(real).zip(parts_of(masked)) =>
            {
                self.compare(&real, &masked, sensitivity, is_scrubbed);
            }
            (Value::String(text), _) if is_scrubbed => {
                let found = PersonalDataKind::ALL.into_iter().flat_map(|kind| kind.find(text));
                found.for_each(|range| self.sensitive(&text[range].into(), Sensitivity::Personal));
                self.exempted(masked);
            }
            _ => self.sensitive(real, sensitivity),
        }
    }
}

impl Drop for ColumnValues<'_> {
    fn drop(&mut self) {
        let Gathered { sensitive, written, counts, suspects, error, .. } = &mut *self.search.gathered.lock();
        suspects.extend(self.personal_form.map(|form| (self.place as usize, form)));
        *counts.entry(self.place as usize).or_default() += self.written.len() as u64;
        let mut texts = self.written.iter();
        let pushed = texts.try_for_each(|text| written.push(&[&self.place.to_le_bytes(), text.as_bytes()]));
        *error = error.take().or(pushed.and_then(|()| sensitive.push(&[&self.sensitive])).err());
    }
}

/// What has been found in one place.
#[derive(Default)]
struct Matches {
    certain: BTreeSet<usize>,
    weak: BTreeSet<usize>,
    weak_count: u64,
    weak_values: HashSet<u64>,
}

impl LeakSearch {
    pub fn column(&self, table: &str, column: &str) -> ColumnValues<'_> {
        self.values_of(format!("{table}.{column}"))
    }

    fn values_of(&self, place: String) -> ColumnValues<'_> {
        let place = self.gathered.lock().places.insert_full(place).0 as u32;
        ColumnValues {
            search: self,
            place,
            words: Words::default(),
            sensitive: Vec::new(),
            written: HashSet::new(),
            personal_form: None,
        }
    }

    /// Adds a statement that is copied, such as a function's. Only what looks like personal data is looked at there.
    pub fn add_definition(&self, label: &str, statement: &str) {
        use PersonalDataKind::{Card, Email, Iban, Phone, Ssn};
        let mut found =
            [Email, Iban, Card, Ssn, Phone].into_iter().flat_map(|kind| kind.find(statement)).peekable();
        if found.peek().is_some() {
            let mut values = self.values_of(label.to_owned());
            found.for_each(|range| values.exempted(&statement[range].into()));
        }
    }

    /// Says that a column's values are not written after all.
    pub fn pass_over(&self, table: &str, column: &str) {
        let Gathered { places, passed_over, .. } = &mut *self.gathered.lock();
        passed_over.insert(places.insert_full(format!("{table}.{column}")).0);
    }

    /// The runs of written words that may be sensitive, each with its place and its setting, and then the sensitive values
    /// that may be among them.
    fn candidates(
        &self,
        Gathered { sensitive, written, passed_over, .. }: &mut Gathered,
    ) -> io::Result<RecordLog> {
        let mut wanted = Filter::for_count(sensitive.bytes() / SENSITIVE_BYTES as u64);
        sensitive.for_each(|batch| {
            batch.chunks(SENSITIVE_BYTES).for_each(|entry| wanted.add(hash_of(entry)));
            Ok(())
        })?;
        let (mut candidates, mut words) = (RecordLog::default(), Words::default());
        written.for_each(|record| {
            let ((place, text), mut pushed) = (record.split_at(4), Ok(()));
            if passed_over.contains(&place_in(place)) {
                return Ok(());
            }
            words.read(&String::from_utf8_lossy(text));
            words.each_run(self.seed, |hash, setting| {
                if wanted.may_have(hash) && pushed.is_ok() {
                    pushed = candidates.push(&[&hash.to_le_bytes(), place, &[setting as u8, 0]]);
                }
            });
            pushed
        })?;
        let mut found = Filter::for_count(candidates.bytes() / 4);
        candidates.for_each(|entry| {
            found.add(hash_of(entry));
            Ok(())
        })?;
        sensitive.for_each(|batch| {
            let mut entries = batch.chunks(SENSITIVE_BYTES).filter(|entry| found.may_have(hash_of(entry)));
            entries.try_for_each(|entry| candidates.push(&[entry]))
        })?;
        Ok(candidates)
    }

    /// Matches all that has been gathered, and forgets it.
    pub fn finish(&self) -> io::Result<Vec<Leak>> {
        let mut gathered = std::mem::take(&mut *self.gathered.lock());
        gathered.error.take().map_or(Ok(()), Err)?;
        let mut by_place = BTreeMap::<usize, Matches>::new();
        self.candidates(&mut gathered)?.in_groups(
            &|entry| hash_of(entry).swap_bytes(),
            &mut |mut group| {
                let mut sources = HashMap::<u64, BTreeSet<(usize, u8)>>::new();
                group.for_each(|entry| {
                    if let [.., strength] = entry
                        && entry.len() == SENSITIVE_BYTES
                    {
                        sources.entry(hash_of(entry)).or_default().insert((place_in(&entry[8..]), *strength));
                    }
                    Ok(())
                })?;
                group.for_each(|entry| {
                    let Some(sources) =
                        sources.get(&hash_of(entry)).filter(|_| entry.len() > SENSITIVE_BYTES)
                    else {
                        return Ok(());
                    };
                    let needed = match entry[12] {
                        setting if setting == Setting::Prose as u8 => Strength::RareName as u8,
                        setting if setting == Setting::Short as u8 => Strength::Distinctive as u8,
                        _ => u8::MAX,
                    };
                    let matches = by_place.entry(place_in(&entry[8..])).or_default();
                    matches.certain.extend(
                        sources.iter().filter(|(_, strength)| *strength >= needed).map(|(source, _)| source),
                    );
                    // An ordinary word in prose is no sign that the column repeats another.
                    if needed > Strength::RareName as u8 {
                        matches.weak.extend(sources.iter().map(|(source, _)| source));
                        matches.weak_count += 1;
                        if matches.weak_values.len() < MIN_WEAK_MATCHES {
                            matches.weak_values.insert(hash_of(entry));
                        }
                    }
                    Ok(())
                })
            },
        )?;
        gathered.suspects.retain(|(place, _)| !gathered.passed_over.contains(place));
        gathered.suspects.iter().for_each(|(place, _)| _ = by_place.entry(*place).or_default());
        let leak = |(place, mut matches): (usize, Matches)| {
            if matches.weak_values.len() >= MIN_WEAK_MATCHES
                && 2 * matches.weak_count >= gathered.counts[&place]
            {
                matches.certain.append(&mut matches.weak);
            }
            let mut sources: BTreeSet<String> =
                matches.certain.iter().map(|source| gathered.places[*source].clone()).collect();
            if sources.is_empty() {
                sources.extend(
                    gathered
                        .suspects
                        .iter()
                        .filter(|(own, _)| *own == place)
                        .map(|(_, form)| (*form).to_owned()),
                );
            }
            (!sources.is_empty()).then(|| Leak { place: gathered.places[place].clone(), sources })
        };
        Ok(by_place.into_iter().filter_map(leak).collect())
    }
}
