//! The masks that put a symbol in the place of characters, and need no key.

use std::sync::Arc;

use arrow_array::{Array, StringArray};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use pipeline_api::Result;
use pipeline_data::{Converted, Failure, Fault, Value};
use pipeline_expression::Pattern;
use pipeline_masking::{Mask, Masked};

const FIXED_LENGTH: usize = 10;

/// By byte, whether `keep_last` leaves it as it is.
const SEPARATORS: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b' ');
    while byte.is_ascii() {
        table[byte as usize] = byte == b' ' || byte.is_ascii_punctuation();
        byte += 1;
    }
    table
};

#[derive(Clone)]
pub(super) struct Hiding {
    pub cover: Cover,
    pub symbol: char,
}

#[derive(Clone)]
pub(super) enum Cover {
    Fixed,
    Variable,
    Custom(String),
    Regex(Pattern, Vec<usize>),
    KeepLast(usize),
}

impl Mask for Hiding {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let Value::String(text) = value else {
            let cause = format!("this method masks text, not a {}; convert it to string first", value.kind());
            return Err(Fault::new("mask", cause));
        };
        let mut bytes = Vec::new();
        self.mask_text(text, false, &mut bytes).map(|()| String::from_utf8(bytes).ok().into())
    }
}

impl Hiding {
    /// Builds a new array, so that no byte of a masked value lingers in a shared buffer.
    pub(super) fn mask_all(&self, texts: &StringArray, selected: &BooleanBuffer) -> Result<Converted> {
        let (mut bytes, mut failures) = (Vec::with_capacity(texts.value_data().len()), Vec::new());
        let (mut offsets, is_ascii) = (Vec::with_capacity(texts.len() + 1), texts.is_ascii());
        offsets.push(0);
        for row in 0..texts.len() {
            match texts.value(row) {
                _ if texts.is_null(row) => {}
                text if !selected.value(row) => bytes.extend_from_slice(text.as_bytes()),
                text if let Err(fault) = self.mask_text(text, is_ascii, &mut bytes) => {
                    failures.push(Failure { row, fault })
                }
                _ => {}
            }
            offsets.push(bytes.len() as i32);
        }
        let masked =
            StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), texts.nulls().cloned())?;
        Ok(Converted { values: Arc::new(masked), failures })
    }

    #[inline(always)]
    fn mask_text(&self, text: &str, is_ascii: bool, out: &mut Vec<u8>) -> Result<(), Fault> {
        let symbol = self.symbol;
        // Where every character is one byte, masking is a loop over bytes that the compiler vectorises.
        let bytewise =
            u8::try_from(symbol).ok().filter(|symbol| symbol.is_ascii() && (is_ascii || text.is_ascii()));
        match &self.cover {
            Cover::Fixed if let Some(symbol) = bytewise => out.extend_from_slice(&[symbol; FIXED_LENGTH]),
            Cover::Fixed => put([symbol; FIXED_LENGTH], out),
            Cover::Variable => put(text.chars().map(|_| symbol), out),
            Cover::Custom(pattern) if bytewise.is_some() && pattern.is_ascii() => {
                out.extend(
                    pattern
                        .as_bytes()
                        .iter()
                        .zip(text.as_bytes())
                        .map(|(&mask, &own)| if mask == b'#' { own } else { mask }),
                );
            }
            Cover::Custom(pattern) => put(
                pattern.chars().zip(text.chars()).map(|(mask, own)| if mask == '#' { own } else { mask }),
                out,
            ),
            Cover::KeepLast(count) if let Some(symbol) = bytewise => {
                let start = out.len();
                out.extend_from_slice(text.as_bytes());
                let own = &mut out[start..];
                let last_hidden =
                    (0..own.len()).rev().filter(|&at| !SEPARATORS[usize::from(own[at])]).nth(*count);
                for byte in own.iter_mut().take(last_hidden.map_or(usize::MAX, |at| at + 1)) {
                    *byte = if SEPARATORS[usize::from(*byte)] { *byte } else { symbol };
                }
            }
            Cover::KeepLast(count) => {
                let is_separator = |character: char| SEPARATORS.get(character as usize) == Some(&true);
                // The last hidden character, if there is one before those shown.
                let last_hidden =
                    text.char_indices().rev().filter(|(_, own)| !is_separator(*own)).nth(*count);
                let (hidden, shown) =
                    text.split_at(last_hidden.map_or(text.len(), |(at, own)| at + own.len_utf8()));
                put(hidden.chars().map(|own| if is_separator(own) { own } else { symbol }), out);
                out.extend_from_slice(shown.as_bytes());
            }
            Cover::Regex(regex, groups) => {
                let found = regex.groups(text)?.unwrap_or_default();
                let shows = |at| {
                    groups
                        .iter()
                        .filter_map(|group| found.get(*group)?.as_ref())
                        .any(|span| span.contains(&at))
                };
                put(text.char_indices().map(|(at, own)| if shows(at) { own } else { symbol }), out);
            }
        }
        Ok(())
    }
}

fn put(characters: impl IntoIterator<Item = char>, out: &mut Vec<u8>) {
    for character in characters {
        match character.is_ascii() {
            true => out.push(character as u8),
            false => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}
