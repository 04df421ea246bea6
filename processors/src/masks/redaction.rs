//! The masks that replace characters with a symbol. They need no key.

use std::sync::Arc;

use arrow_array::{Array, StringArray};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use pipeline_api::Result;
use pipeline_data::{Converted, Failure, Fault, Value};
use pipeline_expression::Pattern;
use pipeline_masking::{Mask, Masked};

const FIXED_LENGTH: usize = 10;

/// For each byte, whether it is a separator, which `keep_last` leaves as it is.
const SEPARATORS: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b' ');
    while byte.is_ascii() {
        table[byte as usize] = byte == b' ' || byte.is_ascii_punctuation();
        byte += 1;
    }
    table
};

#[derive(Clone)]
pub(super) struct Redaction {
    pub style: RedactionStyle,
    pub symbol: char,
}

#[derive(Clone)]
pub(super) enum RedactionStyle {
    Fixed,
    Variable,
    Custom(String),
    Regex(Pattern, Vec<usize>),
    KeepLast(usize),
}

impl Mask for Redaction {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let Value::String(text) = value else {
            let cause = format!("this method masks text, not a {}; convert it to string first", value.kind());
            return Err(Fault::new("mask", cause));
        };
        let mut bytes = Vec::new();
        self.mask_text(text, false, &mut bytes).map(|()| String::from_utf8(bytes).ok().into())
    }
}

impl Redaction {
    /// Masks the selected rows. The result is a new array, so that no byte of a real value stays in a shared buffer.
    pub(super) fn mask_all(&self, texts: &StringArray, selected: &BooleanBuffer) -> Result<Converted> {
        let (mut bytes, mut failures) = (Vec::with_capacity(texts.value_data().len()), Vec::new());
        let mut offsets = Vec::with_capacity(texts.len() + 1);
        let is_ascii = texts.is_ascii();
        offsets.push(0);
        for row in 0..texts.len() {
            if !texts.is_null(row) {
                let text = texts.value(row);
                if !selected.value(row) {
                    bytes.extend_from_slice(text.as_bytes());
                } else if let Err(fault) = self.mask_text(text, is_ascii, &mut bytes) {
                    failures.push(Failure { row, fault });
                }
            }
            offsets.push(bytes.len() as i32);
        }
        let masked =
            StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), texts.nulls().cloned())?;
        Ok(Converted { values: Arc::new(masked), failures })
    }

    /// `is_ascii` says that the whole column is known to be ASCII, which saves checking each text.
    #[inline(always)]
    fn mask_text(&self, text: &str, is_ascii: bool, out: &mut Vec<u8>) -> Result<(), Fault> {
        let symbol = self.symbol;
        // Where every character is one byte, masking is a loop over bytes that the compiler vectorises.
        let bytewise =
            u8::try_from(symbol).ok().filter(|symbol| symbol.is_ascii() && (is_ascii || text.is_ascii()));
        match &self.style {
            RedactionStyle::Fixed if let Some(symbol) = bytewise => {
                out.extend_from_slice(&[symbol; FIXED_LENGTH])
            }
            RedactionStyle::Fixed => push_chars([symbol; FIXED_LENGTH], out),
            RedactionStyle::Variable => push_chars(text.chars().map(|_| symbol), out),
            RedactionStyle::Custom(pattern) if bytewise.is_some() && pattern.is_ascii() => {
                out.extend(
                    pattern
                        .as_bytes()
                        .iter()
                        .zip(text.as_bytes())
                        .map(|(&mask, &original)| if mask == b'#' { original } else { mask }),
                );
            }
            RedactionStyle::Custom(pattern) => push_chars(
                pattern
                    .chars()
                    .zip(text.chars())
                    .map(|(mask, original)| if mask == '#' { original } else { mask }),
                out,
            ),
            RedactionStyle::KeepLast(count) if let Some(symbol) = bytewise => {
                let start = out.len();
                out.extend_from_slice(text.as_bytes());
                let original = &mut out[start..];
                let last_hidden = (0..original.len())
                    .rev()
                    .filter(|&at| !SEPARATORS[usize::from(original[at])])
                    .nth(*count);
                for byte in original.iter_mut().take(last_hidden.map_or(usize::MAX, |at| at + 1)) {
                    *byte = if SEPARATORS[usize::from(*byte)] { *byte } else { symbol };
                }
            }
            RedactionStyle::KeepLast(count) => {
                let is_separator = |character: char| SEPARATORS.get(character as usize) == Some(&true);
                // A value with no more than `count` letters and digits has no such character, and is hidden whole.
                let last_hidden =
                    text.char_indices().rev().filter(|(_, original)| !is_separator(*original)).nth(*count);
                let (hidden, shown) =
                    text.split_at(last_hidden.map_or(text.len(), |(at, original)| at + original.len_utf8()));
                push_chars(
                    hidden.chars().map(|original| if is_separator(original) { original } else { symbol }),
                    out,
                );
                out.extend_from_slice(shown.as_bytes());
            }
            RedactionStyle::Regex(regex, groups) => {
                let found = regex.groups(text)?.unwrap_or_default();
                let shows = |at| {
                    groups
                        .iter()
                        .filter_map(|group| found.get(*group)?.as_ref())
                        .any(|span| span.contains(&at))
                };
                push_chars(
                    text.char_indices().map(|(at, original)| if shows(at) { original } else { symbol }),
                    out,
                );
            }
        }
        Ok(())
    }
}

fn push_chars(characters: impl IntoIterator<Item = char>, out: &mut Vec<u8>) {
    for character in characters {
        if character.is_ascii() {
            out.push(character as u8);
        } else {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}
