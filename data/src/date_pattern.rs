//! Java-style date patterns such as `MM/dd/yyyy HH:mm:ss`, read strictly.

use std::io::Write;

use jiff::civil::{Date, DateTime, Time};

use crate::{Fault, Zoned, moment::read_offset, text::write_offset};

pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Debug)]
pub struct DatePattern {
    source: String,
    tokens: Vec<Token>,
    has_date: bool,
    has_time: bool,
    padded: Option<Padded>,
}

/// Where everything stands when each number of a numeric pattern has its leading zeros, as it nearly always has.
#[derive(Clone, Debug, Default)]
struct Padded {
    /// For each byte, the least that it may be, and how much more: nothing for a literal, and 9 for a digit.
    least: Vec<u8>,
    play: Vec<u8>,
    /// Where the pairs of digits start: century, year, month, day, hour, minute, second.
    pairs: [Option<usize>; 7],
}

impl Padded {
    fn of(tokens: &[Token]) -> Option<Self> {
        let mut padded = Self::default();
        for token in tokens {
            let pairs: &[usize] = match *token {
                Token::Literal(byte) => {
                    padded.least.push(byte);
                    padded.play.push(0);
                    continue;
                }
                Token::Number { part: Part::Year, .. } => &[0, 1],
                Token::Number { part, longest: 2, .. } => {
                    &[2 + [Part::Month, Part::Day, Part::Hour, Part::Minute, Part::Second]
                        .iter()
                        .position(|known| *known == part)?]
                }
                _ => return None,
            };
            for &pair in pairs {
                padded.pairs[pair] = Some(padded.least.len());
                padded.least.extend([b'0'; 2]);
                padded.play.extend([9; 2]);
            }
        }
        padded.pairs[..4].iter().all(Option::is_some).then_some(padded)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token {
    Literal(u8),
    /// `shortest` to `longest` digits are read; `width` are printed.
    Number {
        part: Part,
        width: usize,
        shortest: usize,
        longest: usize,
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
enum Part {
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

/// What a text said about a moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    pub date: Option<Date>,
    pub time: Option<Time>,
    pub offset: Option<i32>,
}

pub(crate) fn impossible_date() -> Fault {
    Fault::conversion("there is no such date or time")
}

/// The hour of the day from a 12-hour clock's, which is -1 when there is none such.
pub(crate) fn hour_of_day(hour: i32, afternoon: bool) -> i32 {
    if (1..=12).contains(&hour) { hour % 12 + 12 * i32::from(afternoon) } else { -1 }
}

impl DatePattern {
    /// A pattern that will only print.
    pub fn for_printing(source: &str) -> Result<Self, String> {
        if ["%Y", "%y", "%H", "%F", "%T"].iter().any(|directive| source.contains(directive)) {
            return Err(
                "date patterns are Java's, not strftime's: %Y-%m-%d %H:%M:%S is yyyy-MM-dd HH:mm:ss".into()
            );
        }
        let mut tokens = tokenize(source)?;
        // Numbers that touch can be told apart only by their widths.
        for index in 1..tokens.len() {
            if let [Token::Number { width, shortest, longest, part }, Token::Number { .. }] =
                &mut tokens[index - 1..=index]
            {
                *shortest = if *part == Part::Year { 4 } else { *width };
                *longest = *shortest;
                if let Token::Number { width, shortest, longest, .. } = &mut tokens[index] {
                    *shortest = (*width).clamp(*shortest, *longest);
                }
            }
        }
        let mut pattern = Self {
            source: source.to_owned(),
            padded: Padded::of(&tokens),
            tokens,
            has_date: false,
            has_time: false,
        };
        pattern.has_date =
            pattern.has(&[Part::Year, Part::ShortYear, Part::Month, Part::Day, Part::DayOfYear]);
        pattern.has_time = pattern.has(&[Part::Hour, Part::Hour12, Part::Minute, Part::Second]);
        match repair(source) {
            repaired if repaired != source => Err(format!(
                "the date pattern doesn't mean what it seems to (Y is the week's year, D the day of the year, \
                 M the month, m the minute and S a fraction of a second); did you mean `{repaired}`?"
            )),
            _ => Ok(pattern),
        }
    }

    /// A pattern that will read text, and so must leave nothing to guess.
    pub fn for_reading(source: &str) -> Result<Self, String> {
        let pattern = Self::for_printing(source)?;
        if pattern.has(&[Part::Hour12]) && !pattern.tokens.contains(&Token::Meridiem) {
            return Err("`hh` is a 12-hour clock: write `HH`, or add `a` for AM and PM".into());
        }
        if pattern.has_date && !pattern.has(&[Part::Year, Part::ShortYear]) {
            return Err("a pattern that reads a date needs a year, `yyyy`".into());
        }
        if !pattern.has_date && !pattern.has_time {
            return Err("the date pattern has no date or time in it; one looks like `yyyy-MM-dd`".into());
        }
        Ok(pattern)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    fn has(&self, parts: &[Part]) -> bool {
        self.tokens.iter().any(|token| match token {
            Token::Number { part, .. } => parts.contains(part),
            Token::MonthName { .. } => parts.contains(&Part::Month),
            _ => false,
        })
    }

    /// What [`Self::read`] gives for a fully padded text, found faster; `None` for any other.
    #[inline]
    pub(crate) fn read_padded(&self, text: &str) -> Option<DateTime> {
        let (Padded { least, play, pairs }, text) = (self.padded.as_ref()?, text.as_bytes());
        let fits =
            text.iter().zip(least).zip(play).map(|((byte, least), play)| byte.wrapping_sub(*least) <= *play);
        (text.len() == least.len() && fits.fold(true, |all, fits| all & fits)).then_some(())?;
        let pair = |index: usize| {
            pairs[index].map_or(0, |at| ((text[at] - b'0') * 10 + (text[at + 1] - b'0')) as i8)
        };
        DateTime::new(
            i16::from(pair(0)) * 100 + i16::from(pair(1)),
            pair(2),
            pair(3),
            pair(4),
            pair(5),
            pair(6),
            0,
        )
        .ok()
    }

    /// `Ok(None)` when the text doesn't have the pattern's shape.
    pub(crate) fn read(&self, text: &str) -> Result<Option<Reading>, Fault> {
        let Some(found) = self.scan(text.as_bytes()) else { return Ok(None) };
        let part = |part: Part| found.parts[part as usize];
        let date = self.has_date.then(|| {
            let date =
                Date::new(part(Part::Year) as i16, part(Part::Month) as i8, part(Part::Day) as i8).ok()?;
            let date = match part(Part::DayOfYear) {
                -1 => date,
                day => date.with().day_of_year(day as i16).build().ok()?,
            };
            let weekday = || date.weekday().to_monday_zero_offset() as usize;
            found.weekday.is_none_or(|said| said == weekday()).then_some(date)
        });
        let time = self.has_time.then(|| {
            let hour = match part(Part::Hour12) {
                -1 => part(Part::Hour),
                hour => hour_of_day(hour, found.afternoon),
            };
            Time::new(hour as i8, part(Part::Minute) as i8, part(Part::Second) as i8, part(Part::Fraction))
                .ok()
        });
        if date == Some(None) || time == Some(None) {
            return Err(impossible_date());
        }
        Ok(Some(Reading { date: date.flatten(), time: time.flatten(), offset: found.offset }))
    }

    #[inline]
    fn scan(&self, text: &[u8]) -> Option<Found> {
        let mut found =
            Found { parts: [0, 0, 1, 1, -1, 0, -1, 0, 0, 0], weekday: None, afternoon: false, offset: None };
        let mut at = 0;
        for token in &self.tokens {
            match *token {
                Token::Literal(byte) => at += (text.get(at) == Some(&byte)).then_some(1)?,
                Token::Number { part, shortest, longest, .. } => {
                    let (start, mut number) = (at, 0);
                    while at - start < longest
                        && let Some(digit @ b'0'..=b'9') = text.get(at)
                    {
                        number = number * 10 + i32::from(digit - b'0');
                        at += 1;
                    }
                    (at - start >= shortest).then_some(())?;
                    match part {
                        Part::ShortYear => {
                            found.parts[Part::Year as usize] = number + if number < 69 { 2000 } else { 1900 };
                        }
                        Part::Fraction => {
                            found.parts[part as usize] = number * 10i32.pow(9 - (at - start) as u32)
                        }
                        _ => found.parts[part as usize] = number,
                    }
                }
                Token::MonthName { .. } => {
                    found.parts[Part::Month as usize] = read_name(&MONTHS, text, &mut at)? as i32 + 1;
                }
                Token::Weekday { .. } => found.weekday = Some(read_name(&WEEKDAYS, text, &mut at)?),
                Token::Meridiem => found.afternoon = read_name(&["AM", "PM"], text, &mut at)? == 1,
                Token::Offset { .. } => {
                    let (seconds, length) = read_offset(&text[at..])?;
                    (found.offset, at) = (Some(seconds), at + length);
                }
            }
        }
        (at == text.len()).then_some(found)
    }

    /// Prints the moment's wall clock.
    pub fn print(&self, moment: Zoned) -> String {
        let (local, mut out) = (moment.local(), Vec::with_capacity(32));
        let name = |name: &'static str, full: bool| if full { name } else { &name[..3] }.as_bytes();
        for token in &self.tokens {
            match *token {
                Token::Literal(byte) => out.push(byte),
                Token::Number { part, width, .. } => {
                    let number: i32 = match part {
                        Part::Year => local.year().into(),
                        Part::ShortYear => local.year().rem_euclid(100).into(),
                        Part::Month => local.month().into(),
                        Part::Day => local.day().into(),
                        Part::DayOfYear => local.day_of_year().into(),
                        Part::Hour => local.hour().into(),
                        Part::Hour12 => ((local.hour() + 11) % 12 + 1).into(),
                        Part::Minute => local.minute().into(),
                        Part::Second => local.second().into(),
                        Part::Fraction => local.subsec_nanosecond() / 10i32.pow(9 - width as u32),
                    };
                    _ = write!(out, "{number:0width$}");
                }
                Token::MonthName { full } => out.extend(name(MONTHS[local.month() as usize - 1], full)),
                Token::Weekday { full } => {
                    out.extend(name(WEEKDAYS[local.weekday().to_monday_zero_offset() as usize], full));
                }
                Token::Meridiem => out.extend(if local.hour() < 12 { b"AM" } else { b"PM" }),
                Token::Offset { letter, width } => match (letter, moment.offset()) {
                    ('X', 0) => out.push(b'Z'),
                    ('z', 0) => out.extend(b"UTC"),
                    ('X', offset) if width == 1 && offset % 3600 == 0 => {
                        _ = write!(out, "{:+03}", offset / 3600)
                    }
                    ('z', offset) => {
                        out.extend(b"GMT");
                        write_offset(offset, b":", &mut out);
                    }
                    ('X', offset) if width >= 3 => write_offset(offset, b":", &mut out),
                    (_, offset) => write_offset(offset, b"", &mut out),
                },
            }
        }
        String::from_utf8(out).unwrap_or_default()
    }
}

struct Found {
    /// Indexed by [`Part`]; -1 for the two that replace another part, until they are read.
    parts: [i32; 10],
    weekday: Option<usize>,
    afternoon: bool,
    offset: Option<i32>,
}

/// Reads one of `names`, in full or by its first three letters.
fn read_name(names: &[&str], text: &[u8], at: &mut usize) -> Option<usize> {
    names.iter().position(|name| {
        let spelled = [name.len(), name.len().min(3)].into_iter().find(|&length| {
            text.get(*at..*at + length)
                .is_some_and(|word| word.eq_ignore_ascii_case(&name.as_bytes()[..length]))
        });
        *at += spelled.unwrap_or(0);
        spelled.is_some()
    })
}

fn tokenize(source: &str) -> Result<Vec<Token>, String> {
    let (mut tokens, mut quoted) = (Vec::new(), false);
    let mut bytes = source.bytes().peekable();
    while let Some(byte) = bytes.next() {
        if byte == b'\'' && bytes.next_if_eq(&b'\'').is_none() {
            quoted = !quoted;
            continue;
        }
        if quoted || !byte.is_ascii_alphabetic() {
            tokens.push(Token::Literal(byte));
            continue;
        }
        let width = 1 + std::iter::from_fn(|| bytes.next_if_eq(&byte)).count();
        let number = |part, shortest, longest| Token::Number { part, width, shortest, longest };
        tokens.push(match char::from(byte) {
            'y' | 'u' | 'Y' if width == 2 => number(Part::ShortYear, 2, 2),
            'y' | 'u' | 'Y' => number(Part::Year, 4, 4),
            'M' if width >= 3 => Token::MonthName { full: width > 3 },
            'M' => number(Part::Month, 1, 2),
            'd' => number(Part::Day, 1, 2),
            'D' => number(Part::DayOfYear, 1, 3),
            'H' => number(Part::Hour, 1, 2),
            'h' => number(Part::Hour12, 1, 2),
            'm' => number(Part::Minute, 1, 2),
            's' => number(Part::Second, 1, 2),
            'S' if width <= 9 => number(Part::Fraction, 1, 9),
            'E' => Token::Weekday { full: width > 3 },
            'a' => Token::Meridiem,
            letter @ ('Z' | 'X' | 'z') => Token::Offset { letter, width },
            _ => {
                return Err("a date pattern is made of y, M, d, D, H, h, m, s, S, a, E, X, Z and z; \
                            other letters go in single quotes, as in yyyy-MM-dd'T'HH:mm"
                    .into());
            }
        });
        if matches!(tokens.last(), Some(Token::Number { .. })) && width > 9 {
            return Err("a number in a date pattern has at most nine letters".into());
        }
    }
    if quoted { Err("a quote in the date pattern is never closed".into()) } else { Ok(tokens) }
}

/// The pattern that was meant by a colloquial one such as `YYYY-MM-DD HH:MM:SS` or `dd/mm/yyyy`.
fn repair(source: &str) -> String {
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
    let (mut index, mut repaired) = (0usize, String::new());
    for (letter, text) in &runs {
        let before = index.checked_sub(1).map(|index| letters[index]);
        let after_hour = matches!(before, Some('H' | 'h'));
        let beside_date =
            [before, letters.get(index + 1).copied()].iter().flatten().any(|c| "yYdD".contains(*c));
        let meant = match letter {
            Some('Y') => 'y',
            Some('D') if any("M") || (any("m") && !any("Hh")) => 'd',
            Some('M') if after_hour && text.len() <= 2 && !beside_date => 'm',
            Some('m') if !after_hour && beside_date && !any("M") => 'M',
            Some('S') if !any("s") && any("Hh") => 's',
            _ => '\0',
        };
        index += usize::from(letter.is_some());
        repaired.extend(text.chars().map(|character| if meant == '\0' { character } else { meant }));
    }
    repaired
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn read(pattern: &str, text: &str) -> Result<Option<String>, Fault> {
        let reading = DatePattern::for_reading(pattern).unwrap().read(text)?;
        Ok(reading.map(|r| r.date.unwrap().to_datetime(r.time.unwrap_or_default()).to_string()))
    }

    #[test]
    fn reads_strictly() {
        let full = "MM/dd/yyyy HH:mm:ss";
        assert_eq!(read(full, "1/31/2024 9:05:00").unwrap().unwrap(), "2024-01-31T09:05:00");
        assert_eq!(read(full, "01/31/2024 09:05:00 extra"), Ok(None));
        assert_eq!(read(full, "01/31/24 09:05:00"), Ok(None));
        assert_eq!(read("yyyy-MM-dd", "2023-02-30"), Err(impossible_date()));
        assert_eq!(read("EEE yyyy-MM-dd", "Mon 2024-01-31"), Err(impossible_date()));
        assert_eq!(read("yyyyMMdd", "2024131"), Ok(None));
        assert_eq!(read("yyyyDDD", "2024060").unwrap().unwrap(), "2024-02-29T00:00:00");
        assert_eq!(
            read("dd-MMM-yy h:mm:ss.SSS a", "01-feb-69 12:00:00.5 AM").unwrap().unwrap(),
            "1969-02-01T00:00:00.5"
        );
    }

    #[test]
    fn prints_every_part() {
        let moment = Zoned::from_local(date(2024, 1, 31).at(21, 5, 0, 120_000_000), 3600).unwrap();
        let pattern = DatePattern::for_printing("EEE d MMMM yy, h:mm:ss.SSS a 'o''clock' X Z XXX").unwrap();
        assert_eq!(pattern.print(moment), "Wed 31 January 24, 9:05:00.120 PM o'clock +01 +0100 +01:00");
    }

    #[test]
    fn a_colloquial_pattern_is_offered_its_repair() {
        for (wrong, right) in [
            ("YYYY-MM-DD HH:MM:SS", "yyyy-MM-dd HH:mm:ss"),
            ("dd/mm/yyyy", "dd/MM/yyyy"),
            ("yyyy-mm-dd HH:mm", "yyyy-MM-dd HH:mm"),
        ] {
            assert!(DatePattern::for_printing(wrong).unwrap_err().contains(&format!("`{right}`")), "{wrong}");
        }
        for fine in ["HH:mm dd/MM/yyyy", "mm:ss", "yyyy-DDD HH:mm", "'YD'yyyy"] {
            assert!(DatePattern::for_printing(fine).is_ok(), "{fine}");
        }
    }
}
