//! `date_shift`, and `generalize` for dates.

use jiff::{SignedDuration, civil::DateTime};
use pipeline_data::{Conversion, DatePattern, Fault, Type, Value, Zoned};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Mask, MaskKey, Masked, wrong_type};

/// The pattern of dates that are held as text. Without a pattern, the text must start like `2024-01-31`.
pub struct DateText(pub Option<DatePattern>);

impl DateText {
    /// Applies `change` to the value's local date and time, and returns the result in the value's own type and
    /// notation.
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
            // PostgreSQL's `infinity` and `-infinity`, and MySQL's zero date, reveal nothing about anyone.
            (Value::String(text), None)
                if matches!(
                    text.trim_start_matches('-'),
                    "infinity" | "0000-00-00" | "0000-00-00 00:00:00"
                ) =>
            {
                Some(value.clone().into_owned())
            }
            (Value::String(text), None) => change_iso_text(text, change)?,
            (other, _) => return Err(wrong_type(method, "dates", other)),
        };
        changed.ok_or_else(|| Fault::new("mask", "the masked date would be out of range"))
    }
}

/// Changes text that starts like `2024-01-31`, and keeps its separator and its offset. `None` if `change` gives no
/// date.
fn change_iso_text(
    text: &str,
    change: &dyn Fn(DateTime) -> Option<DateTime>,
) -> Result<Option<Value<'static>>, Fault> {
    let unreadable = || Fault::new("mask", "the text is no date such as 2024-01-31; set the rule's `format`");
    let (date, rest) = text.trim().split_at_checked(10).ok_or_else(unreadable)?;
    let clock = rest.get(1..).unwrap_or_default();
    let (clock, offset) = clock.split_at(clock.find(['Z', '+', '-']).unwrap_or(clock.len()));
    let is_offset = offset.chars().all(|character| character.is_ascii_digit() || "Z+-:".contains(character))
        && offset.len() <= 6;
    if date.as_bytes()[4] != b'-' || !is_offset {
        return Err(unreadable());
    }
    let clock = if rest.is_empty() { "00:00" } else { clock };
    let old: DateTime = format!("{date}T{clock}").parse().map_err(|_| unreadable())?;
    let Some(new) = change(old) else { return Ok(None) };
    let changed = if new.time() == old.time() {
        format!("{}{rest}", new.date())
    } else {
        format!("{}{}{}{offset}", new.date(), rest.get(..1).unwrap_or(" "), new.time())
    };
    Ok(Some(changed.into()))
}

/// Moves a date by a number of days that depends only on the key and the subject.
pub struct DateShift {
    pub key: MaskKey,
    /// The largest shift, forwards or backwards.
    pub days: u32,
    pub text: DateText,
}

impl Mask for DateShift {
    fn mask(&self, value: &Value<'_>, subject: &Value<'_>) -> Masked {
        let drawn = self.key.number("date_shift", &[subject]);
        let days = (1 + (drawn >> 1) % u128::from(self.days)) as i64 * if drawn & 1 == 0 { 1 } else { -1 };
        self.text.change("date_shift", value, &|time| match time.year() {
            // Dates in these years stand for "always" and "never", and have no room to move in both directions.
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

/// Replaces a date with the start of its year or month.
pub struct DateTruncation {
    pub period: Period,
    pub text: DateText,
}

impl Mask for DateTruncation {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        self.text.change("generalize", value, &|time| {
            let first_day = match self.period {
                Period::Year => time.first_of_year(),
                Period::Month => time.first_of_month(),
            };
            Some(first_day.start_of_day())
        })
    }
}
