//! Reads dates and times without a pattern. Every notation that can mean only one thing is accepted.

use jiff::civil::{Date, Time};

use super::{
    offset::read_offset,
    parsed::{MONTHS, ParsedDateTime, WEEKDAYS, hour_of_day, impossible_date},
};
use crate::Fault;

/// One of the parts that make up a date.
#[derive(Clone, Copy)]
enum DateWord {
    Number { value: i32, digits: usize },
    Month(i32),
}

#[derive(Default)]
struct Scanner<'a> {
    /// The text that has not been read yet.
    text: &'a [u8],
    words: Vec<DateWord>,
    /// Hour, minute, second and nanosecond.
    clock: Option<[i32; 4]>,
    is_afternoon: Option<bool>,
    weekday: Option<usize>,
    offset: Option<i32>,
}

fn unreadable() -> Fault {
    Fault::conversion("not a date or time in a known spelling; give a `format`")
}

pub(crate) fn parse_without_pattern(text: &str) -> Result<ParsedDateTime, Fault> {
    // Recent Windows and Java put a narrow no-break space before AM and PM.
    let text = if text.is_ascii() {
        text.into()
    } else {
        std::borrow::Cow::from(text.replace(char::is_whitespace, " "))
    };
    let mut scanner = Scanner { text: text.as_bytes(), ..Scanner::default() };
    scanner.scan().ok_or_else(unreadable)?;
    let date = match scanner.words.as_slice() {
        [] if scanner.clock.is_some() => None,
        words => Some(date(words)?),
    };
    let time = scanner.clock.map(|[hour, minute, second, nanos]| {
        let hour = scanner.is_afternoon.map_or(hour, |is_afternoon| hour_of_day(hour, is_afternoon));
        Time::new(hour as i8, minute as i8, second as i8, nanos).map_err(|_| impossible_date())
    });
    let weekday = date.map(|date| date.weekday().to_monday_zero_offset() as usize);
    if scanner.weekday.is_some_and(|named| Some(named) != weekday) {
        return Err(impossible_date());
    }
    Ok(ParsedDateTime { date, time: time.transpose()?, offset: scanner.offset })
}

fn date(words: &[DateWord]) -> Result<Date, Fault> {
    use DateWord::{Month, Number};
    let (year, month, day) = match *words {
        [Number { value, digits: 8 }] if (1900..2200).contains(&(value / 10_000)) => {
            (value / 10_000, value / 100 % 100, value % 100)
        }
        [
            Number { value: year, digits: 4 },
            Number { value: month, digits: ..=2 } | Month(month),
            Number { value: day, digits: ..=2 },
        ]
        | [Number { value: day, digits: ..=2 }, Month(month), Number { value: year, digits: 4 }]
        | [Month(month), Number { value: day, digits: ..=2 }, Number { value: year, digits: 4 }] => {
            (year, month, day)
        }
        [
            Number { value: a, digits: ..=2 },
            Number { value: b, digits: ..=2 },
            Number { value: year, digits: 4 },
        ] => {
            if a != b && (1..=12).contains(&a) && (1..=12).contains(&b) {
                return Err(Fault::conversion(
                    "the day and the month could be either way round; give a `format` such as dd/MM/yyyy or MM/dd/yyyy",
                ));
            }
            (year, a.min(b), a.max(b))
        }
        [_, _, Number { digits: 2, .. }] => {
            return Err(Fault::conversion("a year of two digits is ambiguous; give a `format` with `yy`"));
        }
        _ => return Err(unreadable()),
    };
    Date::new(year as i16, month as i8, day as i8).map_err(|_| impossible_date())
}

impl Scanner<'_> {
    fn scan(&mut self) -> Option<()> {
        while let Some(&byte) = self.text.first() {
            if self.clock.is_some() && self.offset.is_none() && self.read_zone().is_some() {
                continue;
            }
            match byte {
                b'0'..=b'9' => self.read_number()?,
                b'a'..=b'z' | b'A'..=b'Z' => self.read_word()?,
                // A leading dash is a sign, not a separator.
                b'-' if self.words.is_empty() => return None,
                b' ' | b',' | b'-' | b'/' | b'.' => self.text = &self.text[1..],
                _ => return None,
            }
        }
        Some(())
    }

    fn read_zone(&mut self) -> Option<()> {
        let (seconds, length) = read_offset(self.text)?;
        self.offset = Some(seconds);
        self.text = &self.text[length..];
        Some(())
    }

    /// Skips one of these separators if a digit follows it. Returns whether it did.
    fn skip_separator(&mut self, separators: &[u8]) -> bool {
        let found = matches!(self.text, [separator, b'0'..=b'9', ..] if separators.contains(separator));
        self.text = &self.text[usize::from(found)..];
        found
    }

    /// Reads up to `max_digits` digits. Returns their value and their count.
    fn digits(&mut self, max_digits: usize) -> (i32, usize) {
        let count = self.text.iter().take(max_digits).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.text.split_off(..count).unwrap_or_default();
        (digits.iter().fold(0, |sum, byte| sum * 10 + i32::from(byte - b'0')), count)
    }

    fn two_digits(&mut self) -> Option<i32> {
        let (value, digits) = self.digits(2);
        (digits == 2).then_some(value)
    }

    /// Reads a part of the date, or a whole time of day.
    fn read_number(&mut self) -> Option<()> {
        let digit_count = self.text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let after_compact_date = matches!(self.words[..], [DateWord::Number { digits: 8, .. }]);
        let mut clock = [0; 4];
        if after_compact_date && digit_count == 6 {
            clock = [self.two_digits()?, self.two_digits()?, self.two_digits()?, 0];
        } else if digit_count <= 2 && self.text.get(digit_count) == Some(&b':') {
            clock[0] = self.digits(2).0;
            if !self.skip_separator(b":") {
                return None;
            }
            clock[1] = self.two_digits()?;
            if !self.skip_separator(b":") {
                return self.set_clock(clock);
            }
            clock[2] = self.two_digits()?;
        } else {
            let (value, digits) = self.digits(8);
            self.words.push(DateWord::Number { value, digits });
            // Fourteen digits are `yyyyMMddHHmmss`, whose last six the next call reads.
            return matches!(digit_count, 0..=8 | 14).then_some(());
        }
        if self.skip_separator(b".,") {
            let (fraction, digits) = self.digits(9);
            clock[3] = fraction * 10i32.pow(9 - digits as u32);
        }
        self.set_clock(clock)
    }

    /// `None` if the text has a second time of day, or more digits follow this one.
    fn set_clock(&mut self, clock: [i32; 4]) -> Option<()> {
        let ends = !self.text.first().is_some_and(u8::is_ascii_digit);
        (self.clock.replace(clock).is_none() && ends).then_some(())
    }

    fn read_word(&mut self) -> Option<()> {
        let dotted = matches!(self.text, [b'a' | b'p' | b'A' | b'P', b'.', b'm' | b'M', ..]);
        let length =
            if dotted { 3 } else { self.text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count() };
        let word = self.text.split_off(..length)?;
        let is = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let is_abbreviation_of = |name: &&str| length >= 3 && name.get(..length).is_some_and(is);
        if let Some(month) = MONTHS.iter().position(is_abbreviation_of) {
            self.words.push(DateWord::Month(month as i32 + 1));
        } else if let Some(weekday) = WEEKDAYS.iter().position(is_abbreviation_of) {
            self.weekday = Some(weekday);
        } else if dotted || is("am") || is("pm") {
            if self.clock.is_none() {
                let DateWord::Number { value, digits: ..=2 } = self.words.pop()? else { return None };
                self.clock = Some([value, 0, 0, 0]);
            }
            self.is_afternoon = Some(word[0].eq_ignore_ascii_case(&b'p'));
        } else if !["t", "at", "of", "st", "nd", "rd", "th"].into_iter().any(is) {
            return None;
        }
        Some(())
    }
}
