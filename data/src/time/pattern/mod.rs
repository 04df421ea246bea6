//! Java-style date patterns such as `MM/dd/yyyy HH:mm:ss`, read strictly.

mod fixed_width;
mod tokens;

use std::io::Write;

use jiff::civil::{Date, DateTime, Time};

use self::{
    fixed_width::FixedWidthLayout,
    tokens::{DatePart, PatternToken, corrected_pattern, tokenize},
};
use super::{
    Zoned,
    offset::{read_offset, write_offset},
    parsed::{MONTHS, ParsedDateTime, WEEKDAYS, hour_of_day, impossible_date},
};
use crate::Fault;

#[derive(Clone, Debug)]
pub struct DatePattern {
    source: String,
    tokens: Vec<PatternToken>,
    has_date: bool,
    has_time: bool,
    layout: Option<FixedWidthLayout>,
}

impl DatePattern {
    /// Compiles a pattern that is used only to print.
    pub fn for_printing(source: &str) -> Result<Self, String> {
        if ["%Y", "%y", "%H", "%F", "%T"].iter().any(|directive| source.contains(directive)) {
            return Err(
                "date patterns are Java's, not strftime's: %Y-%m-%d %H:%M:%S is yyyy-MM-dd HH:mm:ss".into()
            );
        }
        let mut tokens = tokenize(source)?;
        // Adjacent numbers, as in `yyyyMMdd`, can be told apart only by their widths.
        for index in 1..tokens.len() {
            if let [
                PatternToken::Number { width, min_digits, max_digits, part },
                PatternToken::Number { .. },
            ] = &mut tokens[index - 1..=index]
            {
                *min_digits = if *part == DatePart::Year { 4 } else { *width };
                *max_digits = *min_digits;
                if let PatternToken::Number { width, min_digits, max_digits, .. } = &mut tokens[index] {
                    *min_digits = (*width).clamp(*min_digits, *max_digits);
                }
            }
        }
        let mut pattern = Self {
            source: source.to_owned(),
            layout: FixedWidthLayout::of(&tokens),
            tokens,
            has_date: false,
            has_time: false,
        };
        pattern.has_date = pattern.has(&[
            DatePart::Year,
            DatePart::ShortYear,
            DatePart::Month,
            DatePart::Day,
            DatePart::DayOfYear,
        ]);
        pattern.has_time =
            pattern.has(&[DatePart::Hour, DatePart::Hour12, DatePart::Minute, DatePart::Second]);
        match corrected_pattern(source) {
            corrected if corrected != source => Err(format!(
                "the date pattern doesn't mean what it seems to (Y is the week's year, D the day of the year, \
                 M the month, m the minute and S a fraction of a second); did you mean `{corrected}`?"
            )),
            _ => Ok(pattern),
        }
    }

    /// Compiles a pattern that is used to read text, and so must leave nothing to guess.
    pub fn for_reading(source: &str) -> Result<Self, String> {
        let pattern = Self::for_printing(source)?;
        if pattern.has(&[DatePart::Hour12]) && !pattern.tokens.contains(&PatternToken::Meridiem) {
            return Err("`hh` is a 12-hour clock: write `HH`, or add `a` for AM and PM".into());
        }
        if pattern.has_date && !pattern.has(&[DatePart::Year, DatePart::ShortYear]) {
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

    fn has(&self, parts: &[DatePart]) -> bool {
        self.tokens.iter().any(|token| match token {
            PatternToken::Number { part, .. } => parts.contains(part),
            PatternToken::MonthName { .. } => parts.contains(&DatePart::Month),
            _ => false,
        })
    }

    /// A faster [`Self::read`] for text in which every number has its leading zeros. `None` for any other text.
    #[inline]
    pub(crate) fn read_fixed_width(&self, text: &str) -> Option<DateTime> {
        self.layout.as_ref()?.read(text.as_bytes())
    }

    /// `Ok(None)` if the text does not match the pattern. An error if it matches, but names a date or time that does
    /// not exist.
    pub(crate) fn read(&self, text: &str) -> Result<Option<ParsedDateTime>, Fault> {
        // Where numbers touch, as in `yMMd`, the scan alone would cut them elsewhere than the faster way does.
        if let Some(moment) = self.read_fixed_width(text) {
            return Ok(Some(ParsedDateTime {
                date: Some(moment.date()),
                time: self.has_time.then(|| moment.time()),
                offset: None,
            }));
        }
        let Some(found) = self.scan(text.as_bytes()) else { return Ok(None) };
        let mut parsed = ParsedDateTime { date: None, time: None, offset: found.offset };
        if self.has_date {
            parsed.date = Some(found.date().ok_or_else(impossible_date)?);
        }
        if self.has_time {
            parsed.time = Some(found.time().ok_or_else(impossible_date)?);
        }
        Ok(Some(parsed))
    }

    #[inline]
    fn scan(&self, text: &[u8]) -> Option<ScannedParts> {
        let mut found = ScannedParts::DEFAULTS;
        let mut at = 0;
        for token in &self.tokens {
            match *token {
                PatternToken::Literal(byte) => {
                    if text.get(at) != Some(&byte) {
                        return None;
                    }
                    at += 1;
                }
                PatternToken::Number { part, min_digits, max_digits, .. } => {
                    let (start, mut number) = (at, 0);
                    while at - start < max_digits
                        && let Some(digit @ b'0'..=b'9') = text.get(at)
                    {
                        number = number * 10 + i32::from(digit - b'0');
                        at += 1;
                    }
                    if at - start < min_digits {
                        return None;
                    }
                    match part {
                        DatePart::ShortYear => {
                            found.parts[DatePart::Year as usize] =
                                number + if number < 69 { 2000 } else { 1900 };
                        }
                        DatePart::Fraction => {
                            found.parts[part as usize] = number * 10i32.pow(9 - (at - start) as u32)
                        }
                        _ => found.parts[part as usize] = number,
                    }
                }
                PatternToken::MonthName { .. } => {
                    found.parts[DatePart::Month as usize] = read_name(&MONTHS, text, &mut at)? as i32 + 1;
                }
                PatternToken::Weekday { .. } => found.weekday = Some(read_name(&WEEKDAYS, text, &mut at)?),
                PatternToken::Meridiem => found.is_afternoon = read_name(&["AM", "PM"], text, &mut at)? == 1,
                PatternToken::Offset { .. } => {
                    let (seconds, length) = read_offset(&text[at..])?;
                    found.offset = Some(seconds);
                    at += length;
                }
            }
        }
        (at == text.len()).then_some(found)
    }

    /// Prints the local date and time, at the value's own offset.
    pub fn print(&self, datetime: Zoned) -> String {
        let (local, mut out) = (datetime.local(), Vec::with_capacity(32));
        let name = |name: &'static str, full: bool| if full { name } else { &name[..3] }.as_bytes();
        for token in &self.tokens {
            match *token {
                PatternToken::Literal(byte) => out.push(byte),
                PatternToken::Number { part, width, .. } => {
                    let number: i32 = match part {
                        DatePart::Year => local.year().into(),
                        DatePart::ShortYear => local.year().rem_euclid(100).into(),
                        DatePart::Month => local.month().into(),
                        DatePart::Day => local.day().into(),
                        DatePart::DayOfYear => local.day_of_year().into(),
                        DatePart::Hour => local.hour().into(),
                        DatePart::Hour12 => ((local.hour() + 11) % 12 + 1).into(),
                        DatePart::Minute => local.minute().into(),
                        DatePart::Second => local.second().into(),
                        DatePart::Fraction => local.subsec_nanosecond() / 10i32.pow(9 - width as u32),
                    };
                    _ = write!(out, "{number:0width$}");
                }
                PatternToken::MonthName { full } => {
                    out.extend(name(MONTHS[local.month() as usize - 1], full))
                }
                PatternToken::Weekday { full } => {
                    out.extend(name(WEEKDAYS[local.weekday().to_monday_zero_offset() as usize], full));
                }
                PatternToken::Meridiem => out.extend(if local.hour() < 12 { b"AM" } else { b"PM" }),
                PatternToken::Offset { letter, width } => match (letter, datetime.offset()) {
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

/// The numbers and names that a pattern found in a text, before they are checked against the calendar.
struct ScannedParts {
    /// Indexed by [`DatePart`].
    parts: [i32; 10],
    weekday: Option<usize>,
    is_afternoon: bool,
    offset: Option<i32>,
}

/// Stands for a day of the year or a 12-hour clock that the pattern lacks. If present, they override the month and day,
/// or the hour.
const UNSET: i32 = -1;

impl ScannedParts {
    /// Midnight on 1 January.
    const DEFAULTS: Self = Self {
        parts: [0, 0, 1, 1, UNSET, 0, UNSET, 0, 0, 0],
        weekday: None,
        is_afternoon: false,
        offset: None,
    };

    /// `None` if the date does not exist, or does not fall on the weekday that the text names.
    fn date(&self) -> Option<Date> {
        let part = |part: DatePart| self.parts[part as usize];
        let date =
            Date::new(part(DatePart::Year) as i16, part(DatePart::Month) as i8, part(DatePart::Day) as i8)
                .ok()?;
        let date = match part(DatePart::DayOfYear) {
            UNSET => date,
            day => date.with().day_of_year(day as i16).build().ok()?,
        };
        let weekday = || date.weekday().to_monday_zero_offset() as usize;
        self.weekday.is_none_or(|named| named == weekday()).then_some(date)
    }

    fn time(&self) -> Option<Time> {
        let part = |part: DatePart| self.parts[part as usize];
        let hour = match part(DatePart::Hour12) {
            UNSET => part(DatePart::Hour),
            hour => hour_of_day(hour, self.is_afternoon),
        };
        Time::new(
            hour as i8,
            part(DatePart::Minute) as i8,
            part(DatePart::Second) as i8,
            part(DatePart::Fraction),
        )
        .ok()
    }
}

/// Reads one of `names`, in full or by its first three letters, and moves `at` past it. Returns the name's index.
fn read_name(names: &[&str], text: &[u8], at: &mut usize) -> Option<usize> {
    names.iter().position(|name| {
        let matched_length = [name.len(), name.len().min(3)].into_iter().find(|&length| {
            text.get(*at..*at + length)
                .is_some_and(|word| word.eq_ignore_ascii_case(&name.as_bytes()[..length]))
        });
        *at += matched_length.unwrap_or(0);
        matched_length.is_some()
    })
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn read(pattern: &str, text: &str) -> Result<Option<String>, Fault> {
        let parsed = DatePattern::for_reading(pattern).unwrap().read(text)?;
        Ok(parsed.map(|r| r.date.unwrap().to_datetime(r.time.unwrap_or_default()).to_string()))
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
        let datetime = Zoned::from_local(date(2024, 1, 31).at(21, 5, 0, 120_000_000), 3600).unwrap();
        let pattern = DatePattern::for_printing("EEE d MMMM yy, h:mm:ss.SSS a 'o''clock' X Z XXX").unwrap();
        assert_eq!(pattern.print(datetime), "Wed 31 January 24, 9:05:00.120 PM o'clock +01 +0100 +01:00");
    }

    #[test]
    fn a_mistaken_pattern_is_offered_its_correction() {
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
