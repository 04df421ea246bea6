//! `date_shift`, and `generalize` for dates.

use jiff::{SignedDuration, civil::DateTime};
use pipeline_data::{Conversion, DatePattern, Fault, Type, Value, Zoned};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Mask, MaskKey, Masked, wrong_type};

/// How dates are written in text: by a pattern, or else starting with `2024-01-31`.
pub struct DateText(pub Option<DatePattern>);

impl DateText {
    /// `change` is given the time on the value's own clock.
    fn change(
        &self,
        method: &str,
        value: &Value<'_>,
        change: &dyn Fn(DateTime) -> Option<DateTime>,
    ) -> Masked {
        let changed = match (value, &self.0) {
            (Value::Date(date), _) => change((*date).into()).map(|time| Value::Date(time.date())),
            (Value::DateTime(time), _) => change(*time).map(Value::DateTime),
            (Value::Zoned(time), _) => change(time.local())
                .and_then(|local| Zoned::from_local(local, time.offset()))
                .map(Value::Zoned),
            (Value::String(text), Some(pattern)) => {
                let by_pattern = |to| Conversion { formats: vec![pattern.clone()], ..Conversion::to(to) };
                let time =
                    self.change(method, &by_pattern(Type::Zoned).value(text.as_ref().into())?, change)?;
                return by_pattern(Type::String).value(time);
            }
            // PostgreSQL's open ends say nothing of anyone.
            (Value::String(text), None) if text.trim_start_matches('-') == "infinity" => {
                Some(value.clone().into_owned())
            }
            (Value::String(text), None) => {
                let unreadable =
                    || Fault::new("mask", "the text is no date such as 2024-01-31; set the rule's `format`");
                let (date, rest) = text
                    .trim()
                    .split_at_checked(10)
                    .filter(|(date, _)| date.as_bytes()[4] == b'-')
                    .ok_or_else(unreadable)?;
                let clock = rest.get(1..).unwrap_or_default();
                let (clock, offset) = clock.split_at(clock.find(['Z', '+', '-']).unwrap_or(clock.len()));
                let is_offset = offset.chars().all(|own| own.is_ascii_digit() || "Z+-:".contains(own))
                    && offset.len() <= 6;
                let time =
                    format!("{date}T{}", if rest.is_empty() { "00:00" } else { clock }).parse::<DateTime>();
                let time = time.ok().filter(|_| is_offset).ok_or_else(unreadable)?;
                change(time).map(|new| match new.time() == time.time() {
                    true => format!("{}{rest}", new.date()).into(),
                    false => {
                        format!("{}{}{}{offset}", new.date(), rest.get(..1).unwrap_or(" "), new.time()).into()
                    }
                })
            }
            (other, _) => return Err(wrong_type(method, "dates", other)),
        };
        changed.ok_or_else(|| Fault::new("mask", "the masked date would be out of range"))
    }
}

pub struct DateShift {
    pub key: MaskKey,
    /// The largest shift, either way.
    pub days: u32,
    pub text: DateText,
}

impl Mask for DateShift {
    fn mask(&self, value: &Value<'_>, subject: &Value<'_>) -> Masked {
        let drawn = self.key.number("date_shift", &[subject]);
        let days = (1 + (drawn >> 1) % u128::from(self.days)) as i64 * if drawn & 1 == 0 { 1 } else { -1 };
        self.text.change("date_shift", value, &|time| match time.year() {
            // These stand for "always" and "never", and could not be moved both ways.
            1 | 9999 => Some(time),
            _ => time.checked_add(SignedDuration::from_hours(24 * days)).ok(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Year,
    Month,
}

pub struct Truncation {
    pub period: Period,
    pub text: DateText,
}

impl Mask for Truncation {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        self.text.change("generalize", value, &|time| {
            Some(
                if self.period == Period::Year { time.first_of_year() } else { time.first_of_month() }
                    .start_of_day(),
            )
        })
    }
}
