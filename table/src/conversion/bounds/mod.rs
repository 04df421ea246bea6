//! Finds the values that a column cannot hold, although they are of its type.

mod interval;
mod literal;

use arrow_array::ArrayRef;
use jiff::civil::DateTime;
use pipeline_data::{Cells, Decimal, Type, Value, column_type};

use crate::schema::{Bounds, Tick};

impl Bounds {
    /// Returns false if a quick test of the whole array shows that the column can hold every value.
    pub(super) fn may_refuse(&self, values: &ArrayRef) -> bool {
        match (Cells::new(values).as_text(), column_type(values)) {
            (Some(texts), _) => {
                let longest = || texts.offsets().lengths().max().unwrap_or(0);
                self.numbers_replace_text
                    || self.labels.is_some()
                    || self.is_uuid
                    || self.literal.as_ref().is_some_and(|literal| literal.may_change())
                    || (self.code_page.is_some() && !texts.value_data().is_ascii())
                    || self.characters.is_some_and(|max| longest() > max)
                    || (self.no_nul && memchr::memchr(0, texts.value_data()).is_some())
            }
            (_, Some(Type::Integer | Type::Long)) => self.range.is_some(),
            (_, Some(Type::Decimal(_))) => {
                self.range.is_some()
                    || self.through_double
                    || self.fraction_digits.is_some()
                    || self.closing_zeros > 0
                    || self.significant_digits.is_some()
                    || self.is_floating
            }
            (_, Some(Type::Time | Type::DateTime | Type::Zoned)) => {
                self.days.is_some() || self.fraction_digits.is_some_and(|digits| digits < 6)
            }
            _ => true,
        }
    }

    /// Why the column cannot hold the value, if it cannot.
    pub(super) fn excess(&self, value: &Value<'_>) -> Option<String> {
        let outside = |number: i128| {
            let (low, high) = self.range.filter(|(low, high)| !(low..=high).contains(&&number))?;
            Some(format!("out of the column's range, {low} to {high}"))
        };
        let too_fine = |nanos: i32| {
            let digits = self
                .fraction_digits
                .filter(|digits| nanos % 10i32.pow(9 - u32::from(*digits).min(9)) != 0)?;
            Some(format!("the column keeps {digits} digits of a second's fraction, and the value has more"))
        };
        match value {
            Value::String(text) if self.no_nul && text.contains('\0') => {
                Some("the column cannot hold a NUL character; remove it with a script".into())
            }
            Value::String(text) if self.is_uuid => {
                (text.len() != 36 || uuid::Uuid::try_parse(text).is_err()).then(|| "not a UUID".into())
            }
            Value::String(text)
                if let Some(page) =
                    self.code_page.filter(|page| !text.is_ascii() && self.lacks(page, text)) =>
            {
                let name = if page == encoding_rs::REPLACEMENT || self.is_iso_8859 {
                    "its code page"
                } else {
                    page.name()
                };
                Some(format!("has a character that the column cannot hold in {name}; declare it nvarchar"))
            }
            Value::String(text) if let Some(literal) = &self.literal => literal.excess(text),
            Value::String(text) if let Some(labels) = &self.labels => (text.trim().parse::<u64>().is_ok()
                && !labels.contains(&format!("'{text}'")))
            .then(|| "not one of the column's labels".into()),
            Value::String(text) if self.numbers_replace_text && text.trim().parse::<f64>().is_ok() => {
                (!text.parse::<i64>().is_ok_and(|number| number.to_string() == *text))
                    .then(|| "the column would store this text as a number; declare it TEXT".into())
            }
            Value::String(text) => (self.characters.filter(|max| text.chars().count() > *max))
                .map(|max| format!("longer than the column's {max} characters")),
            Value::Bytes(bytes) => (self.characters.filter(|max| bytes.len() > *max))
                .map(|max| format!("longer than the column's {max} bytes")),
            Value::Integer(number) => outside((*number).into()),
            Value::Long(number) => outside((*number).into()),
            Value::Decimal(number) => {
                outside(number.units()).or_else(|| self.excess_digits(number.trimmed()))
            }
            Value::Double(number)
                if (self.no_nan && number.is_nan()) || (self.no_infinity && number.is_infinite()) =>
            {
                Some("the column holds only finite numbers".into())
            }
            Value::Double(number) if self.single_precision && number.is_finite() => {
                let single = *number as f32;
                (f64::from(single) != *number && single.to_string().parse() != Ok(*number))
                    .then(|| "has more digits than a single-precision column keeps".into())
            }
            Value::Time(time) => too_fine(time.subsec_nanosecond()),
            Value::Date(date) => self.excess_of_time((*date).into()),
            Value::DateTime(moment) => {
                too_fine(moment.subsec_nanosecond()).or_else(|| self.excess_of_time(*moment))
            }
            Value::Zoned(moment) => {
                too_fine(moment.utc().subsec_nanosecond()).or_else(|| self.excess_of_time(moment.utc()))
            }
            _ => None,
        }
    }

    /// Whether a number or a time, given as text, would not be rounded.
    pub(super) fn keeps_digits(&self, text: &str) -> bool {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let max = if self.closing_zeros > 0 { Some(0) } else { self.fraction_digits };
        let mut last_digits = whole.bytes().rev().take(self.closing_zeros).filter(u8::is_ascii_digit);
        max.is_none_or(|max| fraction.trim_end_matches('0').len() <= max.into())
            && last_digits.all(|digit| digit == b'0')
    }

    /// Whether the code page lacks a character of the text. `REPLACEMENT` stands for a code page of which we know only
    /// that it has ASCII.
    fn lacks(&self, page: &'static encoding_rs::Encoding, text: &str) -> bool {
        let (bytes, _, is_unmappable) = page.encode(text);
        page == encoding_rs::REPLACEMENT
            || is_unmappable
            || (self.is_iso_8859 && bytes.iter().any(|byte| (0x80..=0x9f).contains(byte)))
    }

    fn excess_of_time(&self, moment: DateTime) -> Option<String> {
        match (self.days.filter(|(first, last)| !(*first..=*last).contains(&moment.date())), self.tick) {
            (Some((first, last)), _) => Some(format!("out of the column's range, {first} to {last}")),
            (_, Some(Tick::Minute)) if moment.second() != 0 => Some("the column keeps whole minutes".into()),
            (_, Some(Tick::ThreeHundredth)) if ![0, 3, 7].contains(&(moment.millisecond() % 10)) => {
                Some("the column keeps only milliseconds that end in 0, 3 or 7; declare it datetime2".into())
            }
            _ => None,
        }
    }

    /// Whether the stored floating-point number is exactly this decimal, or has it as its shortest spelling.
    fn survives_floating_point(&self, number: Decimal) -> bool {
        let (text, double) = (number.to_string(), number.to_double());
        let single = double as f32;
        double.to_string() == text
            && (!self.single_precision || f64::from(single) == double || single.to_string() == text)
    }

    fn excess_digits(&self, number: Decimal) -> Option<String> {
        let is_integer = number.scale() == 0 && i64::try_from(number.units()).is_ok();
        if self.through_double && !is_integer && !number.fits(15) {
            return Some("the column keeps 15 digits, and the value has more; declare it TEXT".into());
        }
        if let Some(max) = self.significant_digits
            && number.units().unsigned_abs().to_string().trim_end_matches('0').len() > max.into()
        {
            return Some(format!("the column keeps {max} digits, and the value has more"));
        }
        if self.is_floating && !self.survives_floating_point(number) {
            return Some("has more digits than a floating-point column keeps; declare it DECIMAL".into());
        }
        if self.closing_zeros > 0 && !self.keeps_digits(&number.to_string()) {
            return Some(format!("the column would round the value to end in {} zeros", self.closing_zeros));
        }
        self.fraction_digits
            .filter(|max| number.scale() > *max)
            .map(|max| format!("the column keeps {max} decimal places, and the value has more"))
    }
}
