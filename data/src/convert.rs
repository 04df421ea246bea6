//! Conversion between types. A result is exact, or it is a fault; nothing is rounded unless asked.

use std::borrow::Cow;

use arrow_array::ArrayRef;
use jiff::{
    civil::{DateTime, Time},
    tz::{AmbiguousOffset, TimeZone},
};

use crate::{
    Cells, ColumnBuilder, DatePattern, Decimal, Failure, Fault, Locale, Rounding, Type, Value, Zoned,
    column_type,
    date_pattern::Reading,
    date_spelling, moment,
    number_spelling::{normalize, not_a_number},
};

/// Which instant a wall-clock time means when daylight saving skips it or shows it twice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DaylightRule {
    #[default]
    Reject,
    Earlier,
    Later,
}

#[derive(Clone, Debug)]
pub struct Conversion {
    pub to: Type,
    /// Tried in order when reading; the first one prints.
    pub formats: Vec<DatePattern>,
    pub locale: Option<Locale>,
    /// Where the clock of a time without an offset hangs. UTC when unset.
    pub zone: Option<TimeZone>,
    pub daylight: DaylightRule,
    pub rounding: Option<Rounding>,
}

pub struct Converted {
    pub values: ArrayRef,
    pub failures: Vec<Failure>,
}

/// Reads a plain number, if a double keeps every digit of it.
pub(crate) fn exact_double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok().filter(|number: &f64| number.is_finite())?;
    let significant = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '+', '.'], "").trim_matches('0').to_owned()
    };
    if text.len() <= 15 && number.is_normal() {
        return Some(number);
    }
    let digits = significant(text);
    let printed = format!("{number:.*e}", digits.len().clamp(1, 800) - 1);
    (digits == significant(&printed) || digits == significant(&format!("{number:e}"))).then_some(number)
}

impl Conversion {
    pub fn to(to: Type) -> Self {
        Self {
            to,
            formats: Vec::new(),
            locale: None,
            zone: None,
            daylight: DaylightRule::Reject,
            rounding: None,
        }
    }

    pub fn column(&self, array: &ArrayRef) -> Converted {
        let mut failures = Vec::new();
        if column_type(array) == Some(self.to) && (self.zone.is_none() || self.to != Type::Zoned) {
            return Converted { values: array.clone(), failures };
        }
        let (cells, mut builder) = (Cells::new(array), ColumnBuilder::new(Some(self.to), array.len()));
        let texts = cells.as_text().filter(|_| self.locale.is_none() && self.zone.is_none());
        for row in 0..array.len() {
            if let Some(texts) = texts
                && !cells.is_null(row)
                && self.read_plainly(texts.value(row), &mut builder).is_some()
            {
                continue;
            }
            match self.value(cells.get(row)) {
                Ok(value) => builder.push(&value),
                Err(fault) => {
                    builder.push(&Value::Null);
                    failures.push(Failure { row, fault });
                }
            }
        }
        Converted { values: builder.finish(), failures }
    }

    /// A short cut for text in its plainest spelling. Any other is left to [`Self::value`].
    #[inline]
    fn read_plainly(&self, text: &str, builder: &mut ColumnBuilder) -> Option<()> {
        match (self.to, &self.formats[..]) {
            (Type::Long, _) => builder.push(&Value::Long(text.parse().ok()?)),
            (Type::Decimal(Some((precision, scale))), _) => {
                builder.push(&Value::Decimal(
                    Decimal::parse(text)?.rescale(scale, None).filter(|number| number.fits(precision))?,
                ));
            }
            (Type::DateTime, [format, ..]) => builder.push(&Value::DateTime(format.read_padded(text)?)),
            _ => return None,
        }
        Some(())
    }

    /// Blank text is null in every type but text and bytes.
    #[inline]
    pub fn value<'a>(&self, value: Value<'a>) -> Result<Value<'a>, Fault> {
        match (value, self.to) {
            (Value::Null, _) => Ok(Value::Null),
            (value, Type::String) => self.text(value).map(Value::String),
            (Value::String(Cow::Borrowed(text)), Type::Bytes) => Ok(Value::Bytes(text.as_bytes().into())),
            (Value::String(text), Type::Bytes) => Ok(Value::Bytes(text.into_owned().into_bytes().into())),
            (Value::String(text), _) => match text.trim() {
                "" => Ok(Value::Null),
                text => self.read(text),
            },
            (value, _) => self.cast(value),
        }
    }

    fn text<'a>(&self, value: Value<'a>) -> Result<Cow<'a, str>, Fault> {
        let print = |moment: Zoned| self.formats.first().map(|format| format.print(moment).into());
        let printed = match (&value, &self.zone) {
            (Value::Bytes(bytes), _) => {
                let text = std::str::from_utf8(bytes)
                    .map_err(|_| Fault::conversion("the bytes are not UTF-8 text"))?;
                Some(text.to_owned().into())
            }
            (Value::Date(date), _) => print(Zoned::from_utc((*date).into())),
            (Value::Time(time), _) => print(Zoned::from_utc(moment::on_epoch_day(*time))),
            (Value::DateTime(moment), None) => print(Zoned::from_utc(*moment)),
            (Value::DateTime(moment), Some(zone)) => {
                let there = Zoned::from_utc(*moment).in_zone(zone);
                print(there).or_else(|| Some(Value::DateTime(there.local()).into_text()))
            }
            (Value::Zoned(moment), zone) => {
                let there = zone.as_ref().map_or(*moment, |zone| moment.in_zone(zone));
                print(there).or_else(|| Some(Value::Zoned(there).into_text()))
            }
            (Value::Decimal(_) | Value::Double(_), _) => {
                (self.locale.filter(|locale| locale.decimal_mark() == ','))
                    .map(|_| value.clone().into_text().replace('.', ",").into())
            }
            _ => None,
        };
        Ok(printed.unwrap_or_else(|| value.into_text()))
    }

    #[inline]
    fn read(&self, text: &str) -> Result<Value<'static>, Fault> {
        match self.to {
            Type::Boolean => read_boolean(text),
            Type::Double => self.read_double(text),
            to if to.is_temporal() => self.place(self.read_moment(text)?),
            _ => self
                .number(Decimal::parse(&normalize(text, self.locale)?).ok_or_else(|| self.out_of_range())?),
        }
    }

    fn read_double(&self, text: &str) -> Result<Value<'static>, Fault> {
        if !text.contains(|character: char| character.is_ascii_digit()) {
            // `NaN` and the infinities.
            return text.parse().map(Value::Double).map_err(|_| not_a_number());
        }
        let text = normalize(text, self.locale)?;
        let rounded =
            || self.rounding.and_then(|_| text.parse().ok()).filter(|number: &f64| number.is_finite());
        exact_double(&text).or_else(rounded).map(Value::Double).ok_or_else(|| self.loses_digits())
    }

    fn read_moment(&self, text: &str) -> Result<Reading, Fault> {
        if self.formats.is_empty() {
            return date_spelling::read(text);
        }
        let mut impossible = None;
        for format in &self.formats {
            match format.read(text) {
                Ok(Some(reading)) => return Ok(reading),
                Ok(None) => {}
                Err(fault) => impossible = Some(fault),
            }
        }
        let formats: Vec<&str> = self.formats.iter().map(DatePattern::source).collect();
        let formats = formats.join("` or `");
        Err(Fault::conversion(match impossible {
            Some(fault) => format!("{fault}, read with the format `{formats}`"),
            None => format!("does not match the format `{formats}`"),
        }))
    }

    /// What a text said, as the wanted type.
    #[inline]
    fn place(&self, reading: Reading) -> Result<Value<'static>, Fault> {
        let local = match (reading.date, reading.time, self.to) {
            (None, Some(time), Type::Time) if reading.offset.is_none() => return Ok(Value::Time(time)),
            (None, ..) => return Err(Fault::conversion(format!("a time of day alone is not a {}", self.to))),
            (Some(date), time, _) => date.to_datetime(time.unwrap_or_default()),
        };
        let instant = match (reading.offset, self.to) {
            (_, Type::Date | Type::Time) => return self.wall_clock(local),
            (None, Type::DateTime) if self.zone.is_none() => return Ok(local.into()),
            (None, _) => self.instant(local)?,
            (Some(offset), _) => Zoned::from_local(local, offset).ok_or_else(|| self.out_of_range())?,
        };
        if self.to == Type::Zoned { self.cast(Value::Zoned(instant)) } else { Ok(instant.utc().into()) }
    }

    /// The instant at which the zone's clocks show `local`.
    fn instant(&self, local: DateTime) -> Result<Zoned, Fault> {
        let Some(zone) = &self.zone else { return Ok(Zoned::from_utc(local)) };
        let unsettled = |how| {
            Fault::conversion(format!("daylight saving {how}; set `daylight_saving` to earlier or later"))
        };
        let offset = match (zone.to_ambiguous_timestamp(local).offset(), self.daylight) {
            (AmbiguousOffset::Unambiguous { offset }, _) => offset,
            (AmbiguousOffset::Gap { .. }, DaylightRule::Reject) => return Err(unsettled("skips this time")),
            (AmbiguousOffset::Fold { .. }, DaylightRule::Reject) => {
                return Err(unsettled("repeats this time"));
            }
            (AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after }, rule) => {
                if rule == DaylightRule::Earlier {
                    before.max(after)
                } else {
                    before.min(after)
                }
            }
        };
        Ok(Zoned::from_local(local, offset.seconds()).ok_or_else(|| self.out_of_range())?.in_zone(zone))
    }

    fn wall_clock(&self, local: DateTime) -> Result<Value<'static>, Fault> {
        let cut = matches!(self.rounding, Some(Rounding::Down | Rounding::Floor));
        let would_drop =
            |part| Fault::conversion(format!("the {part} would be lost; set `rounding` to down to drop it"));
        match self.to {
            Type::Date if cut || local.time() == Time::midnight() => Ok(Value::Date(local.date())),
            Type::Date => Err(would_drop("time of day")),
            Type::Time if cut || local == moment::on_epoch_day(local.time()) => Ok(Value::Time(local.time())),
            Type::Time => Err(would_drop("date")),
            Type::Zoned => self.instant(local).map(Value::Zoned),
            _ => Ok(local.into()),
        }
    }

    fn cast<'a>(&self, value: Value<'a>) -> Result<Value<'a>, Fault> {
        let (to, zone) = (self.to, self.zone.as_ref());
        match value {
            Value::Bytes(_) if to == Type::Bytes => Ok(value),
            Value::Time(_) if to == Type::Time => Ok(value),
            Value::Double(_) if to == Type::Double => Ok(value),
            Value::Boolean(_) if to == Type::Boolean => Ok(value),
            Value::Boolean(flag) if to.is_numeric() => self.number(i64::from(flag).into()),
            Value::Integer(number) => self.cast(Value::Long(number.into())),
            Value::Long(number) if to.is_temporal() && !self.formats.is_empty() => {
                self.read(&number.to_string())
            }
            Value::Long(millis) if matches!(to, Type::DateTime | Type::Zoned) => {
                let utc = moment::from_millis(millis).ok_or_else(|| self.out_of_range())?;
                if to == Type::Zoned { self.cast(Value::Zoned(Zoned::from_utc(utc))) } else { Ok(utc.into()) }
            }
            Value::Long(number) if to.is_numeric() || to == Type::Boolean => self.number(number.into()),
            Value::Decimal(number) if to.is_numeric() || to == Type::Boolean => self.number(number),
            Value::Double(number) if to.is_numeric() || to == Type::Boolean => {
                self.number(Decimal::from_double(number).ok_or_else(|| self.out_of_range())?)
            }
            Value::Date(date) if to.is_temporal() && to != Type::Time => self.wall_clock(date.into()),
            Value::DateTime(local) if to.is_temporal() => self.wall_clock(local),
            Value::Zoned(moment) if to == Type::Zoned => {
                Ok(Value::Zoned(zone.map_or(moment, |z| moment.in_zone(z))))
            }
            Value::Zoned(moment) if to.is_temporal() => {
                self.wall_clock(zone.map_or(moment.utc(), |zone| moment.in_zone(zone).local()))
            }
            Value::Date(date) if to == Type::Long => self.millis(date.into()),
            Value::DateTime(utc) if to == Type::Long => self.millis(utc),
            Value::Zoned(moment) if to == Type::Long => self.millis(moment.utc()),
            _ => Err(Fault::conversion(format!("a {} cannot become a {to}", value.kind()))),
        }
    }

    fn millis(&self, utc: DateTime) -> Result<Value<'static>, Fault> {
        let nanos =
            i128::from(moment::to_millis(utc)) * 1_000_000 + i128::from(utc.subsec_nanosecond() % 1_000_000);
        self.number(Decimal::new(nanos, 6).ok_or_else(|| self.out_of_range())?)
    }

    #[inline]
    fn number(&self, number: Decimal) -> Result<Value<'static>, Fault> {
        let at_scale = |scale: u8| match number.rescale(scale, self.rounding) {
            Some(number) => Ok(number),
            None if scale < number.scale() => Err(self.loses_digits()),
            None => Err(self.out_of_range()),
        };
        let fitted = match self.to {
            Type::Decimal(None) => Some(number.into()),
            Type::Decimal(Some((precision, scale))) => {
                Some(at_scale(scale)?).filter(|number| number.fits(precision)).map(Value::Decimal)
            }
            Type::Integer => at_scale(0)?.units().try_into().ok().map(Value::Integer),
            Type::Long => at_scale(0)?.units().try_into().ok().map(Value::Long),
            Type::Double => return Self { locale: None, ..self.clone() }.read_double(&number.to_string()),
            _ => return read_boolean(&number.trimmed().to_string()),
        };
        fitted.ok_or_else(|| self.out_of_range())
    }

    fn out_of_range(&self) -> Fault {
        Fault::conversion(format!("out of range for {}", self.to))
    }

    fn loses_digits(&self) -> Fault {
        Fault::conversion(format!(
            "has more digits than {} keeps; set `rounding` in a type_converter to allow that",
            self.to
        ))
    }
}

fn read_boolean(text: &str) -> Result<Value<'static>, Fault> {
    let among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "t", "yes", "y", "on", "1"]) {
        Ok(true.into())
    } else if among(["false", "f", "no", "n", "off", "0"]) {
        Ok(false.into())
    } else {
        Err(Fault::conversion("not a boolean: true or false, yes or no, on or off, 1 or 0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::find_zone;

    fn with(conversion: &Conversion, text: &str) -> Result<String, String> {
        let value = conversion.value(text.into()).map_err(|fault| fault.to_string())?;
        Ok(value.into_text().into_owned())
    }

    fn convert(to: &str, text: &str) -> Result<String, String> {
        with(&Conversion::to(to.parse().unwrap()), text)
    }

    #[test]
    fn reads_every_unambiguous_spelling() {
        let cases: [(&str, &str, &[&str]); 9] = [
            ("long", "1234", &["1234", " +1234 ", "01234", "1234.00", "1.234e3", "1 234", "1'234"]),
            ("long", "1234567", &["1,234,567", "1.234.567", "12,34,567"]),
            ("decimal(8,2)", "-1234.50", &["-1234.5", "(1,234.50)", "1.234,5-", "−1\u{a0}234,50", "-1234,5"]),
            ("double", "0.1", &["0.1", ".1", "1e-1", "0,1", "0.10000000000000001"]),
            ("boolean", "true", &["TRUE", "yes", "Y", "1", "on"]),
            ("date", "2024-01-31", &["2024/1/31", "20240131", "31.01.2024", "1/31/2024", "31-JAN-2024"]),
            ("date", "2024-01-31", &["Wednesday, January 31st, 2024", "2024-01-31 00:00:00"]),
            ("time", "21:05:00", &["21:05", "9:05 PM", "9:05:00\u{202f}p.m."]),
            (
                "datetime",
                "2024-01-31 09:05:00",
                &[
                    "2024-01-31T09:05",
                    "2024-01-31T11:05:00+02:00",
                    "Wed Jan 31 09:05:00 UTC 2024",
                    "20240131T090500Z",
                ],
            ),
        ];
        for (to, expected, spellings) in cases {
            for text in spellings {
                assert_eq!(convert(to, text).as_deref(), Ok(expected), "{text}");
            }
        }
        assert_eq!(convert("date", "0007-03-02").unwrap(), "0007-03-02");
        assert_eq!(convert("long", "  ").unwrap(), "");
    }

    #[test]
    fn refuses_to_guess_or_to_change_a_value() {
        for (to, text, cause) in [
            ("long", "12abc", "not a number"),
            ("long", "1,23,4", "not a number"),
            ("long", "1,234", "`locale`"),
            ("long", "12.5", "more digits"),
            ("integer", "3000000000", "out of range"),
            ("decimal(4,2)", "1.005", "more digits"),
            ("decimal(4,2)", "100", "out of range"),
            ("double", "9007199254740993", "more digits"),
            ("double", "1e-400", "more digits"),
            ("boolean", "maybe", "not a boolean"),
            ("date", "03/04/2024", "`format`"),
            ("date", "31/01/24", "two digits"),
            ("date", "2023-02-30", "no such date"),
            ("date", "2024-01-31 09:05", "time of day"),
            ("datetime", "2024-01-31 09:05 EST", "known spelling"),
            ("datetime", "09:05", "time of day alone"),
        ] {
            let message = convert(to, text).unwrap_err();
            assert!(message.contains(cause) && !message.contains(text), "{text}: {message}");
        }
    }

    #[test]
    fn a_locale_settles_the_marks() {
        let german = Conversion {
            locale: Some(Locale::named("de,DE").unwrap()),
            ..Conversion::to(Type::Decimal(None))
        };
        assert_eq!([with(&german, "1.234"), with(&german, "1,234")], [Ok("1234".into()), Ok("1.234".into())]);
        assert!(with(&german, "1.5").is_err());
    }

    #[test]
    fn daylight_saving_needs_a_rule() {
        let paris = |daylight| Conversion {
            zone: find_zone("Europe/Paris").ok(),
            daylight,
            ..Conversion::to(Type::Zoned)
        };
        for (text, earlier, later) in [
            ("2024-03-31 02:30", "2024-03-31 01:30:00+01:00", "2024-03-31 03:30:00+02:00"),
            ("2024-10-27 02:30", "2024-10-27 02:30:00+02:00", "2024-10-27 02:30:00+01:00"),
        ] {
            assert!(with(&paris(DaylightRule::Reject), text).unwrap_err().contains("daylight saving"));
            assert_eq!(with(&paris(DaylightRule::Earlier), text).unwrap(), earlier);
            assert_eq!(with(&paris(DaylightRule::Later), text).unwrap(), later);
            assert_eq!(convert("datetime", text).unwrap(), format!("{text}:00"));
        }
    }
}
