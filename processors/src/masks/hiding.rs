//! The masks that put a symbol in the place of characters, and need no key.

use std::sync::Arc;

use arrow_array::{Array, StringArray};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use pipeline_engine::Result;
use pipeline_expression::{Converted, Failure, Fault, Pattern, Value};
use pipeline_masking::{Mask, Masked};

const FIXED_LENGTH: usize = 10;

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
        self.mask_text(text, &mut bytes).map(|()| String::from_utf8(bytes).ok().into())
    }
}

impl Hiding {
    /// Builds a new array, so that no byte of a masked value lingers in a shared buffer.
    pub(super) fn mask_all(&self, texts: &StringArray, selected: &BooleanBuffer) -> Result<Converted> {
        let (mut bytes, mut offsets, mut failures) =
            (Vec::with_capacity(texts.value_data().len()), vec![0], Vec::new());
        for (row, (text, is_selected)) in texts.iter().zip(selected).enumerate() {
            match text {
                Some(text) if !is_selected => bytes.extend_from_slice(text.as_bytes()),
                Some(text) if let Err(fault) = self.mask_text(text, &mut bytes) => {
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

    #[inline]
    fn mask_text(&self, text: &str, out: &mut Vec<u8>) -> Result<(), Fault> {
        let symbol = self.symbol;
        // Where every character is one byte, masking is a loop over bytes that the compiler vectorises.
        let bytewise = u8::try_from(symbol).ok().filter(|symbol| symbol.is_ascii() && text.is_ascii());
        match &self.cover {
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
            Cover::KeepLast(count) => {
                let is_separator = |character: char| character == ' ' || character.is_ascii_punctuation();
                // The last hidden character, if there is one before those shown.
                let last_hidden =
                    text.char_indices().rev().filter(|(_, own)| !is_separator(*own)).nth(*count);
                let (hidden, shown) =
                    text.split_at(last_hidden.map_or(text.len(), |(at, own)| at + own.len_utf8()));
                match bytewise {
                    Some(symbol) => out.extend(
                        hidden
                            .as_bytes()
                            .iter()
                            .map(|&own| if is_separator(own.into()) { own } else { symbol }),
                    ),
                    None => put(hidden.chars().map(|own| if is_separator(own) { own } else { symbol }), out),
                }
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
