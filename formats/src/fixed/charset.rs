//! The encoding of the text within a record, which may have binary fields beside it.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use super::CodePage;

#[derive(Clone, Copy)]
pub(super) enum Charset {
    Ebcdic(&'static CodePage),
    Other(&'static Encoding),
}

impl Charset {
    /// `None` means UTF-8.
    pub(super) fn named(name: Option<&str>) -> Self {
        let other =
            || Self::Other(name.and_then(|name| Encoding::for_label(name.as_bytes())).unwrap_or(UTF_8));
        name.and_then(CodePage::named).map_or_else(other, Self::Ebcdic)
    }

    /// The charset of zoned decimals, whose bytes are the same in every code page.
    pub(super) fn of_numbers(self) -> Self {
        if matches!(self, Self::Ebcdic(_)) { Self::Ebcdic(CodePage::usual()) } else { self }
    }

    pub(super) fn space(self) -> u8 {
        if matches!(self, Self::Ebcdic(_)) { 0x40 } else { b' ' }
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Ebcdic(page) => Some(page.decode(bytes).into()),
            Self::Other(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
        }
    }

    pub(super) fn encode(self, text: &str) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Ebcdic(page) => page.encode(text).map(Cow::Owned),
            Self::Other(encoding) => {
                Some(encoding.encode(text)).filter(|(.., has_lost)| !has_lost).map(|(bytes, ..)| bytes)
            }
        }
    }
}
