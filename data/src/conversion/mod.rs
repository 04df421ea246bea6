//! Conversion between types. A result is exact, or it is a fault; nothing is rounded unless asked.

mod number_text;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use arrow_array::ArrayRef;
use jiff::{
    civil::{DateTime, Time},
    tz::{AmbiguousOffset, TimeZone},
};

pub use self::number_text::Locale;
use self::number_text::{normalize, not_a_number};
use crate::{
    Cells, ColumnBuilder, DatePattern, Decimal, Failure, Fault, Rounding, Type, Value, Zoned, column_type,
    time::{ParsedDateTime, epoch, parse_without_pattern},
    value::exact_double,
};

/// Which instant a wall-clock time means when daylight saving skips it or shows it twice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DaylightRule {
    #[default]
    Reject,
    Earlier,
    Later,
}

/// A target type, with the settings that say how text is read and written.
#[derive(Clone, Debug)]
pub struct Conversion {
    pub to: Type,
    /// Text is read with each format in turn until one matches, and is written with the first.
    pub formats: Vec<DatePattern>,
    pub locale: Option<Locale>,
    /// The time zone of values that have no offset. UTC when unset.
    pub zone: Option<TimeZone>,
    pub daylight: DaylightRule,
    pub rounding: Option<Rounding>,
}

/// A converted column. A row that failed is null in `values`.
pub struct Converted {
    pub values: ArrayRef,
    pub failures: Vec<Failure>,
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
        let has_fast_path = self.locale.is_none() && self.zone.is_none();
        let texts = if has_fast_path { cells.as_text() } else { None };
        for row in 0..array.len() {
            if let Some(texts) = texts
                && !cells.is_null(row)
                && self.push_fast(texts.value(row), &mut builder).is_some()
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

    /// Pushes text that is in its type's usual form. For any other text it returns `None`, and the caller uses
    /// [`Self::value`].
    #[inline]
    fn push_fast(&self, text: &str, builder: &mut ColumnBuilder) -> Option<()> {
        match (self.to, &self.formats[..]) {
            (Type::Long, _) => builder.push(&Value::Long(text.parse().ok()?)),
            (Type::Decimal(Some((precision, scale))), _) => {
                builder.push(&Value::Decimal(
                    Decimal::parse(text)?.rescale(scale, None).filter(|number| number.fits(precision))?,
                ));
            }
            (Type::DateTime, [format, ..]) => builder.push(&Value::DateTime(format.read_fixed_width(text)?)),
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
            (Value::String(whole), _) => match whole.trim() {
                "" => Ok(Value::Null),
                // A pattern may itself begin or end with a space.
                text if text.len() < whole.len() && !self.formats.is_empty() => {
                    let has_layout = self.formats[0].read_fixed_width(&whole).is_some();
                    self.read(if has_layout { &whole } else { text })
                }
                text => self.read(text),
            },
            (value, _) => self.cast(value),
        }
    }

    fn text<'a>(&self, value: Value<'a>) -> Result<Cow<'a, str>, Fault> {
        let print = |datetime: Zoned| self.formats.first().map(|format| format.print(datetime).into());
        let printed = match (&value, &self.zone) {
            (Value::Bytes(bytes), _) => {
                let text = std::str::from_utf8(bytes)
                    .map_err(|_| Fault::conversion("the bytes are not UTF-8 text"))?;
                Some(text.to_owned().into())
            }
            (Value::Date(date), _) => print(Zoned::from_utc((*date).into())),
            (Value::Time(time), _) => print(Zoned::from_utc(epoch::on_epoch_day(*time))),
            (Value::DateTime(datetime), None) => print(Zoned::from_utc(*datetime)),
            (Value::DateTime(datetime), Some(zone)) => {
                let in_zone = Zoned::from_utc(*datetime).in_zone(zone);
                print(in_zone).or_else(|| Some(Value::DateTime(in_zone.local()).into_text()))
            }
            (Value::Zoned(datetime), zone) => {
                let in_zone = zone.as_ref().map_or(*datetime, |zone| datetime.in_zone(zone));
                print(in_zone).or_else(|| Some(Value::Zoned(in_zone).into_text()))
            }
            (Value::Decimal(_) | Value::Double(_), _)
                if self.locale.is_some_and(|locale| locale.decimal_mark() == ',') =>
            {
                Some(value.clone().into_text().replace('.', ",").into())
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
            to if to.is_temporal() => self.fit_temporal(self.read_temporal(text)?),
            _ => {
                let number =
                    Decimal::parse(&normalize(text, self.locale)?).ok_or_else(|| self.out_of_range())?;
                self.fit_number(number)
            }
        }
    }

    fn read_double(&self, text: &str) -> Result<Value<'static>, Fault> {
        if !text.contains(|character: char| character.is_ascii_digit()) {
            // `NaN` and the infinities.
            return text.parse().map(Value::Double).map_err(|_| not_a_number());
        }
        let text = normalize(text, self.locale)?;
        let number = match exact_double(&text) {
            None if self.rounding.is_some() => text.parse().ok().filter(|number: &f64| number.is_finite()),
            exact => exact,
        };
        number.map(Value::Double).ok_or_else(|| self.loses_digits())
    }

    fn read_temporal(&self, text: &str) -> Result<ParsedDateTime, Fault> {
        if self.formats.is_empty() {
            return parse_without_pattern(text);
        }
        let mut impossible = None;
        for format in &self.formats {
            match format.read(text) {
                Ok(Some(parsed)) => return Ok(parsed),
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

    /// Makes a value of the target type from the date, time and offset that were found in a text.
    #[inline]
    fn fit_temporal(&self, parsed: ParsedDateTime) -> Result<Value<'static>, Fault> {
        let local = match (parsed.date, parsed.time, self.to) {
            (None, Some(time), Type::Time) if parsed.offset.is_none() => return Ok(Value::Time(time)),
            (None, ..) => return Err(Fault::conversion(format!("a time of day alone is not a {}", self.to))),
            (Some(date), time, _) => date.to_datetime(time.unwrap_or_default()),
        };
        let instant = match (parsed.offset, self.to) {
            (_, Type::Date | Type::Time) => return self.fit_local(local),
            (None, Type::DateTime) if self.zone.is_none() => return Ok(local.into()),
            (None, _) => self.instant_in_zone(local)?,
            (Some(offset), _) => Zoned::from_local(local, offset).ok_or_else(|| self.out_of_range())?,
        };
        if self.to == Type::Zoned { self.cast(Value::Zoned(instant)) } else { Ok(instant.utc().into()) }
    }

    /// The instant at which the zone's clocks show `local`.
    fn instant_in_zone(&self, local: DateTime) -> Result<Zoned, Fault> {
        let Some(zone) = &self.zone else { return Ok(Zoned::from_utc(local)) };
        let ambiguous = |how| {
            Fault::conversion(format!("daylight saving {how}; set `daylight_saving` to earlier or later"))
        };
        let offset = match (zone.to_ambiguous_timestamp(local).offset(), self.daylight) {
            (AmbiguousOffset::Unambiguous { offset }, _) => offset,
            (AmbiguousOffset::Gap { .. }, DaylightRule::Reject) => return Err(ambiguous("skips this time")),
            (AmbiguousOffset::Fold { .. }, DaylightRule::Reject) => {
                return Err(ambiguous("repeats this time"));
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

    /// Makes a value of the target type from a date and time that have no offset.
    fn fit_local(&self, local: DateTime) -> Result<Value<'static>, Fault> {
        let may_truncate = matches!(self.rounding, Some(Rounding::Down | Rounding::Floor));
        let would_drop =
            |part| Fault::conversion(format!("the {part} would be lost; set `rounding` to down to drop it"));
        match self.to {
            Type::Date if may_truncate || local.time() == Time::midnight() => Ok(Value::Date(local.date())),
            Type::Date => Err(would_drop("time of day")),
            Type::Time if may_truncate || local == epoch::on_epoch_day(local.time()) => {
                Ok(Value::Time(local.time()))
            }
            Type::Time => Err(would_drop("date")),
            Type::Zoned => self.instant_in_zone(local).map(Value::Zoned),
            _ => Ok(local.into()),
        }
    }

    /// Converts a value that is not text, to a type other than text.
    fn cast<'a>(&self, value: Value<'a>) -> Result<Value<'a>, Fault> {
        let (to, zone) = (self.to, self.zone.as_ref());
        match value {
            Value::Bytes(_) if to == Type::Bytes => Ok(value),
            Value::Time(_) if to == Type::Time => Ok(value),
            Value::Double(_) if to == Type::Double => Ok(value),
            Value::Boolean(_) if to == Type::Boolean => Ok(value),
            Value::Boolean(flag) if to.is_numeric() => self.fit_number(i64::from(flag).into()),
            Value::Integer(number) => self.cast(Value::Long(number.into())),
            Value::Long(number) if to.is_temporal() && !self.formats.is_empty() => {
                self.read(&number.to_string())
            }
            Value::Long(millis) if matches!(to, Type::DateTime | Type::Zoned) => {
                let utc = epoch::from_millis(millis).ok_or_else(|| self.out_of_range())?;
                if to == Type::Zoned { self.cast(Value::Zoned(Zoned::from_utc(utc))) } else { Ok(utc.into()) }
            }
            Value::Long(number) if to.is_numeric() || to == Type::Boolean => self.fit_number(number.into()),
            Value::Decimal(number) if to.is_numeric() || to == Type::Boolean => self.fit_number(number),
            Value::Double(number) if to.is_numeric() || to == Type::Boolean => {
                self.fit_number(Decimal::from_double(number).ok_or_else(|| self.out_of_range())?)
            }
            Value::Date(date) if to.is_temporal() && to != Type::Time => self.fit_local(date.into()),
            Value::DateTime(local) if to.is_temporal() => self.fit_local(local),
            Value::Zoned(datetime) if to == Type::Zoned => {
                Ok(Value::Zoned(zone.map_or(datetime, |zone| datetime.in_zone(zone))))
            }
            Value::Zoned(datetime) if to.is_temporal() => {
                self.fit_local(zone.map_or(datetime.utc(), |zone| datetime.in_zone(zone).local()))
            }
            Value::Date(date) if to == Type::Long => self.millis(date.into()),
            Value::DateTime(utc) if to == Type::Long => self.millis(utc),
            Value::Zoned(datetime) if to == Type::Long => self.millis(datetime.utc()),
            _ => Err(Fault::conversion(format!("a {} cannot become a {to}", value.kind()))),
        }
    }

    /// A date and time as milliseconds since 1970, in the target type.
    fn millis(&self, utc: DateTime) -> Result<Value<'static>, Fault> {
        let nanos =
            i128::from(epoch::to_millis(utc)) * 1_000_000 + i128::from(utc.subsec_nanosecond() % 1_000_000);
        self.fit_number(Decimal::new(nanos, 6).ok_or_else(|| self.out_of_range())?)
    }

    /// Makes a value of the target type, which is numeric or boolean, from an exact number.
    #[inline]
    fn fit_number(&self, number: Decimal) -> Result<Value<'static>, Fault> {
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
