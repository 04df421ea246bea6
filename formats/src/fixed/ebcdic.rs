//! IBM's EBCDIC code pages, each of which has 256 different characters.

use std::{collections::HashMap, sync::LazyLock};

const CP037: [&str; 16] = [
    "\u{0}\u{1}\u{2}\u{3}\u{9c}\u{9}\u{86}\u{7f}\u{97}\u{8d}\u{8e}\u{b}\u{c}\u{d}\u{e}\u{f}",
    "\u{10}\u{11}\u{12}\u{13}\u{9d}\u{85}\u{8}\u{87}\u{18}\u{19}\u{92}\u{8f}\u{1c}\u{1d}\u{1e}\u{1f}",
    "\u{80}\u{81}\u{82}\u{83}\u{84}\u{a}\u{17}\u{1b}\u{88}\u{89}\u{8a}\u{8b}\u{8c}\u{5}\u{6}\u{7}",
    "\u{90}\u{91}\u{16}\u{93}\u{94}\u{95}\u{96}\u{4}\u{98}\u{99}\u{9a}\u{9b}\u{14}\u{15}\u{9e}\u{1a}",
    " \u{a0}âäàáãåçñ¢.<(+|",
    "&éêëèíîïìß!$*);¬",
    "-/ÂÄÀÁÃÅÇÑ¦,%_>?",
    "øÉÊËÈÍÎÏÌ`:#@'=\"",
    "Øabcdefghi«»ðýþ±",
    "°jklmnopqrªºæ¸Æ¤",
    "µ~stuvwxyz¡¿ÐÝÞ®",
    "^£¥·©§¶¼½¾[]¯¨´×",
    "{ABCDEFGHI\u{ad}ôöòóõ",
    "}JKLMNOPQR¹ûüùúÿ",
    "\\÷STUVWXYZ²ÔÖÒÓÕ",
    "0123456789³ÛÜÙÚ\u{9f}",
];

/// Each code page's name, the bytes at which it differs from [`CP037`], and its characters there.
const DIFFERENCES: [(&str, &[u8], &str); 7] = [
    ("cp037", b"", ""),
    ("cp273", b"\x43\x4a\x4f\x59\x5a\x5f\x63\x6a\x7c\xa1\xb0\xb5\xba\xbb\xc0\xcc\xd0\xdc\xe0\xec\xfc", "{Ä!~Ü^[ö§ß¢@¬|ä¦ü}Ö\\]"),
    ("cp285", b"\x4a\x5b\xa1\xb0\xb1\xba\xbc", "$£‾¢[^~"),
    ("cp297", b"\x44\x48\x4a\x4f\x51\x54\x5a\x5f\x6a\x79\x7b\x7c\x90\xa0\xa1\xb0\xb1\xb5\xba\xbb\xbd\xc0\xd0\xdd\xe0", "@\\°!{}§^ùµ£à[`¨¢#]¬|~éè¦ç"),
    ("cp500", b"\x4a\x4f\x5a\x5f\xb0\xba\xbb", "[!]^¢¬|"),
    ("cp1047", b"\x5f\xad\xb0\xba\xbb\xbd", "^[¬Ý¨]"),
    ("cp1140", b"\x9f", "€"),
];

static PAGES: LazyLock<[CodePage; 7]> = LazyLock::new(|| {
    DIFFERENCES.map(|(name, places, own)| {
        let mut characters: Vec<char> = CP037.concat().chars().collect();
        places
            .iter()
            .zip(own.chars())
            .for_each(|(place, character)| characters[usize::from(*place)] = character);
        CodePage { name, bytes: characters.iter().copied().zip(0..=u8::MAX).collect(), characters }
    })
});

pub(crate) struct CodePage {
    pub name: &'static str,
    characters: Vec<char>,
    bytes: HashMap<char, u8>,
}

impl CodePage {
    /// Takes names such as `cp037` and `IBM-1047`. `ebcdic` means the first.
    pub(crate) fn named(label: &str) -> Option<&'static Self> {
        if label.eq_ignore_ascii_case("ebcdic") {
            return Some(Self::usual());
        }
        let number = regex::regex!(r"(?i)^(?:cp|ibm)-?0*(\d+)$").captures(label)?;
        PAGES.iter().find(|page| page.name[2..].trim_start_matches('0') == &number[1])
    }

    /// The code page in which the last byte of a zoned decimal reads as it does in ASCII.
    pub(super) fn usual() -> &'static Self {
        &PAGES[0]
    }

    pub(crate) fn names() -> String {
        DIFFERENCES.map(|(name, ..)| name).join(", ")
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> String {
        bytes.iter().map(|byte| self.characters[usize::from(*byte)]).collect()
    }

    pub(super) fn encode(&self, text: &str) -> Option<Vec<u8>> {
        text.chars().map(|character| self.bytes.get(&character).copied()).collect()
    }
}
