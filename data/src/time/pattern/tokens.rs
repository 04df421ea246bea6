//! The syntax of a date pattern.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PatternToken {
    Literal(u8),
    /// `shortest` to `longest` digits are read; `width` are printed.
    Number {
        part: DatePart,
        width: usize,
        min_digits: usize,
        max_digits: usize,
    },
    MonthName {
        full: bool,
    },
    Weekday {
        full: bool,
    },
    Meridiem,
    Offset {
        letter: char,
        width: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DatePart {
    Year,
    ShortYear,
    Month,
    Day,
    DayOfYear,
    Hour,
    Hour12,
    Minute,
    Second,
    Fraction,
}

pub(super) fn tokenize(source: &str) -> Result<Vec<PatternToken>, String> {
    let (mut tokens, mut quoted) = (Vec::new(), false);
    let mut bytes = source.bytes().peekable();
    while let Some(byte) = bytes.next() {
        if byte == b'\'' && bytes.next_if_eq(&b'\'').is_none() {
            quoted = !quoted;
            continue;
        }
        if quoted || !byte.is_ascii_alphabetic() {
            tokens.push(PatternToken::Literal(byte));
            continue;
        }
        let width = 1 + std::iter::from_fn(|| bytes.next_if_eq(&byte)).count();
        let number =
            |part, min_digits, max_digits| PatternToken::Number { part, width, min_digits, max_digits };
        tokens.push(match char::from(byte) {
            'y' | 'u' | 'Y' if width == 2 => number(DatePart::ShortYear, 2, 2),
            'y' | 'u' | 'Y' => number(DatePart::Year, 4, 4),
            'M' if width >= 3 => PatternToken::MonthName { full: width > 3 },
            'M' => number(DatePart::Month, 1, 2),
            'd' => number(DatePart::Day, 1, 2),
            'D' => number(DatePart::DayOfYear, 1, 3),
            'H' => number(DatePart::Hour, 1, 2),
            'h' => number(DatePart::Hour12, 1, 2),
            'm' => number(DatePart::Minute, 1, 2),
            's' => number(DatePart::Second, 1, 2),
            'S' if width <= 9 => number(DatePart::Fraction, 1, 9),
            'E' => PatternToken::Weekday { full: width > 3 },
            'a' => PatternToken::Meridiem,
            letter @ ('Z' | 'X' | 'z') => PatternToken::Offset { letter, width },
            _ => {
                return Err("a date pattern is made of y, M, d, D, H, h, m, s, S, a, E, X, Z and z; \
                            other letters go in single quotes, as in yyyy-MM-dd'T'HH:mm"
                    .into());
            }
        });
        if matches!(tokens.last(), Some(PatternToken::Number { .. })) && width > 9 {
            return Err("a number in a date pattern has at most nine letters".into());
        }
    }
    if quoted { Err("a quote in the date pattern is never closed".into()) } else { Ok(tokens) }
}

/// The Java pattern that the author probably meant by a mistaken one such as `YYYY-MM-DD HH:MM:SS` or `dd/mm/yyyy`.
/// A correct pattern comes back unchanged.
pub(super) fn corrected_pattern(source: &str) -> String {
    let mut quoted = false;
    let mut runs: Vec<(Option<char>, String)> = Vec::new();
    for character in source.chars() {
        quoted ^= character == '\'';
        let letter = (!quoted && character.is_ascii_alphabetic()).then_some(character);
        match runs.last_mut() {
            Some((last, text)) if *last == letter => text.push(character),
            _ => runs.push((letter, character.into())),
        }
    }
    let letters: Vec<char> = runs.iter().filter_map(|(letter, _)| *letter).collect();
    let any = |among: &str| letters.iter().any(|letter| among.contains(*letter));
    let (mut index, mut corrected) = (0usize, String::new());
    for (letter, text) in &runs {
        let before = index.checked_sub(1).map(|index| letters[index]);
        let after_hour = matches!(before, Some('H' | 'h'));
        let beside_date =
            [before, letters.get(index + 1).copied()].iter().flatten().any(|c| "yYdD".contains(*c));
        let meant = match letter {
            Some('Y') => Some('y'),
            Some('D') if any("M") || (any("m") && !any("Hh")) => Some('d'),
            Some('M') if after_hour && text.len() <= 2 && !beside_date => Some('m'),
            Some('m') if !after_hour && beside_date && !any("M") => Some('M'),
            Some('S') if !any("s") && any("Hh") => Some('s'),
            _ => None,
        };
        index += usize::from(letter.is_some());
        corrected.extend(text.chars().map(|character| meant.unwrap_or(character)));
    }
    corrected
}
