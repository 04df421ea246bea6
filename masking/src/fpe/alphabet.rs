//! The alphabets within which `fpe` replaces a character, so that a digit stays a digit and a capital a capital.

/// One letter or digit, as a position in its alphabet.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    /// The alphabet's first code point.
    pub first: u32,
    /// The number of characters in the alphabet.
    pub size: u32,
    /// The character's position in the alphabet, from 0.
    pub rank: u32,
}

/// Ranges of code points. Each holds only letters of one script and case, or only digits.
const ALPHABETS: [(char, char); 33] = [
    ('0', '9'),
    ('a', 'z'),
    ('A', 'Z'),
    ('À', 'Ö'),
    ('Ø', 'Þ'),
    ('ß', 'ß'),
    ('à', 'ö'),
    ('ø', 'ÿ'),
    ('ª', 'ª'),
    ('º', 'º'),
    // Further Latin letters, whose cases alternate.
    ('Ā', 'ſ'),
    ('ƀ', 'ɏ'),
    ('Ḁ', 'ỹ'),
    ('Έ', 'Ί'),
    ('Α', 'Ρ'),
    ('Σ', 'Ω'),
    ('ά', 'ώ'),
    ('Ѐ', 'Џ'),
    ('А', 'Я'),
    ('а', 'я'),
    ('ѐ', 'џ'),
    // Hebrew, Arabic and its digits, Devanagari and Thai.
    ('\u{5d0}', '\u{5ea}'),
    ('\u{621}', '\u{63a}'),
    ('\u{641}', '\u{64a}'),
    ('\u{660}', '\u{669}'),
    ('\u{904}', '\u{939}'),
    ('\u{93e}', '\u{94c}'),
    ('\u{e01}', '\u{e3a}'),
    ('ぁ', 'ゖ'),
    ('ァ', 'ヺ'),
    ('ー', 'ー'),
    ('一', '\u{9fa5}'),
    ('가', '힣'),
];

impl Symbol {
    pub(super) fn of(character: char) -> Option<Self> {
        let (first, last) = ALPHABETS.iter().find(|(first, last)| (first..=last).contains(&&character))?;
        let [first, last, own] = [*first, *last, character].map(u32::from);
        Some(Self { first, size: last - first + 1, rank: own - first })
    }

    pub(super) fn is_digit(self) -> bool {
        self.first == u32::from('0')
    }

    pub(super) fn character(self) -> char {
        char::from_u32(self.first + self.rank).unwrap_or(char::REPLACEMENT_CHARACTER)
    }
}
