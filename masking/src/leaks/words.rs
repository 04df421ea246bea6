//! Reduces a value to its letters and digits, so that it is found however it is spelt: `Marit Vandersloot` in
//! `marit-vandersloot`, and `901-22-3333` in `901223333`.

use std::ops::Range;

use twox_hash::XxHash3_64;

use super::Sensitivity;
use crate::name_parts;

/// Shorter values are too common to prove anything.
pub(super) const MIN_LENGTH: usize = 6;
const MIN_DISTINCTIVE_LENGTH: usize = 8;
const MIN_DIGITS: usize = 9;
/// A bare number with fewer digits may equal a sensitive one by chance.
const MIN_CERTAIN_DIGITS: usize = 12;
/// A value of more words is found only where it stands alone.
const MAX_WORDS: usize = 6;
const WORDS_OF_PROSE: usize = 4;

/// How much it proves to find a sensitive value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// Nothing, unless most of a column's values are such.
    Word,
    /// A leak, if it is in prose.
    RareName,
    Distinctive,
}

/// Where a run of words was written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setting {
    BareNumber,
    Short,
    Prose,
}

#[derive(Default)]
pub(super) struct Words {
    /// The words in lower case, with nothing between them.
    text: Vec<u8>,
    ends: Vec<usize>,
    /// The value is a date or a UUID, whose parts mean nothing alone.
    is_indivisible: bool,
}

fn is_date(text: &[u8]) -> bool {
    matches!(text, [b'1' | b'2', _, _, _, b'-', b'0' | b'1', _, b'-', _, _, ..])
        && text.len() <= 35
        && text.iter().all(|byte| !byte.is_ascii_alphabetic() || b"TZ".contains(byte))
}

impl Words {
    pub(super) fn read(&mut self, value: &str) {
        self.text.clear();
        self.ends.clear();
        self.is_indivisible =
            matches!(value.as_bytes(), [_, _, _, _, _, _, _, _, b'-', _, _, _, _, b'-', ..])
                && value.len() == 36;
        if is_date(value.as_bytes()) {
            return;
        }
        for character in value.chars().chain([' ']) {
            if character.is_ascii_alphanumeric() {
                self.text.push(character.to_ascii_lowercase() as u8);
            } else if !character.is_ascii() && character.is_alphanumeric() {
                character
                    .to_lowercase()
                    .for_each(|lower| self.text.extend(lower.encode_utf8(&mut [0; 4]).bytes()));
            } else if self.text.len() > self.ends.last().copied().unwrap_or(0) {
                self.ends.push(self.text.len());
            }
        }
    }

    fn start(&self, word: usize) -> usize {
        word.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// `None` if the words are too short to be looked for.
    fn hash(&self, words: Range<usize>, seed: u64) -> Option<u64> {
        let text = &self.text[self.start(words.start)..self.start(words.end)];
        if text.len() < MIN_LENGTH {
            return None;
        }
        if text.len() >= MIN_DIGITS || !text.iter().all(u8::is_ascii_digit) {
            return Some(XxHash3_64::oneshot_with_seed(seed, text));
        }
        // An IP address may have few digits, so its dots count too.
        let lengths =
            words.clone().fold(0, |sum, word| sum * 4 + (self.ends[word] - self.start(word)) as u64);
        (words.len() == 4).then(|| XxHash3_64::oneshot_with_seed(seed ^ lengths, text))
    }

    /// The hash to look for, if the value that was just read says anything about a person.
    pub(super) fn as_sensitive(
        &self,
        value: &str,
        sensitivity: Sensitivity,
        seed: u64,
    ) -> Option<(u64, Strength)> {
        let (words, length) = (self.ends.len(), self.text.len());
        let digits = self.text.iter().filter(|byte| byte.is_ascii_digit()).count();
        let is_address = value.contains('@') && words > 2;
        let strength = match sensitivity {
            _ if digits == length && self.text.windows(2).filter(|pair| pair[0] != pair[1]).count() < 3 => {
                return None;
            }
            _ if is_address => Strength::Distinctive,
            Sensitivity::Possible
                if (digits == length && words > 2 && length >= MIN_DIGITS) || words > MAX_WORDS =>
            {
                Strength::Distinctive
            }
            Sensitivity::Possible => return None,
            _ if digits == length || (length >= MIN_DISTINCTIVE_LENGTH && (digits > 0 || words > 1)) => {
                Strength::Distinctive
            }
            Sensitivity::Name if length >= MIN_DISTINCTIVE_LENGTH && name_parts(value) == [false; 2] => {
                Strength::RareName
            }
            _ => Strength::Word,
        };
        Some((self.hash(0..words, seed)?, strength))
    }

    /// Visits the hash of each run of words in the value that was just read.
    pub(super) fn each_run(&self, seed: u64, mut visit: impl FnMut(u64, Setting)) {
        let count = self.ends.len();
        let setting = match count {
            1 if self.text.len() < MIN_CERTAIN_DIGITS && self.text.iter().all(u8::is_ascii_digit) => {
                Setting::BareNumber
            }
            WORDS_OF_PROSE.. => Setting::Prose,
            _ => Setting::Short,
        };
        let starts = if self.is_indivisible { 0..0 } else { 0..count };
        let runs =
            starts.flat_map(|start| (start + 1..=count.min(start + MAX_WORDS)).map(move |end| start..end));
        let whole = (count > MAX_WORDS || self.is_indivisible).then_some(0..count);
        runs.chain(whole).filter_map(|words| self.hash(words, seed)).for_each(|hash| visit(hash, setting));
    }
}
