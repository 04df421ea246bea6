//! Adds up the text of a PostgreSQL interval as the server does, to see whether its column would round it.

use pipeline_data::Decimal;

use crate::schema::IntervalStep;

/// Amounts are counted in steps of 10^-SCALE, so that their fractions are exact.
const SCALE: u8 = 15;
const ONE: i128 = 10i128.pow(SCALE as u32);
const SECOND: i128 = 1_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;

#[derive(Clone, Copy)]
enum Unit {
    Years(i128),
    Month,
    Days(i128),
    Micros(i128),
}

/// Each unit, by a prefix of its names. A prefix comes before any shorter prefix that it begins with.
const UNITS: [(&str, Unit); 14] = [
    ("us", Unit::Micros(1)),
    ("micro", Unit::Micros(1)),
    ("ms", Unit::Micros(1000)),
    ("millis", Unit::Micros(1000)),
    ("mil", Unit::Years(1000)),
    ("mon", Unit::Month),
    ("m", Unit::Micros(MINUTE)),
    ("s", Unit::Micros(SECOND)),
    ("h", Unit::Micros(HOUR)),
    ("dec", Unit::Years(10)),
    ("d", Unit::Days(1)),
    ("w", Unit::Days(7)),
    ("y", Unit::Years(1)),
    ("c", Unit::Years(100)),
];

/// The three parts that the server keeps apart, each in steps of [`ONE`].
#[derive(Default)]
struct Total {
    months: i128,
    days: i128,
    micros: i128,
    /// A number had more decimal places than [`SCALE`].
    is_too_fine: bool,
}

/// Why a column that keeps `step` would not keep the interval. `None` also for text that is not understood.
pub(super) fn excess_of_interval(text: &str, step: IntervalStep) -> Option<String> {
    let Total { months, days, micros, is_too_fine } = add_up(&text.trim().to_ascii_lowercase(), step)?;
    let (is_kept, finest) = match step {
        IntervalStep::Year => (months % (12 * ONE) == 0 && days == 0 && micros == 0, "whole years".into()),
        IntervalStep::Month => (days == 0 && micros == 0, "whole months".into()),
        IntervalStep::Day => (micros == 0, "whole days".into()),
        IntervalStep::Hour => (micros % (HOUR * ONE) == 0, "whole hours".into()),
        IntervalStep::Minute => (micros % (MINUTE * ONE) == 0, "whole minutes".into()),
        IntervalStep::Second { fraction_digits } => (
            micros % (SECOND * ONE / 10i128.pow(fraction_digits.min(6).into())) == 0,
            format!("{fraction_digits} digits of a second's fraction"),
        ),
    };
    if months % ONE != 0 {
        return Some("the database would round a fraction of a year to whole months".into());
    }
    (is_too_fine || !is_kept).then(|| format!("the column keeps {finest}, and the value has more"))
}

fn add_up(text: &str, step: IntervalStep) -> Option<Total> {
    // In ISO 8601, which starts with a `P`, an `M` is a month until a `T` has passed.
    let (mut total, mut is_iso_date) = (Total::default(), text.starts_with('p'));
    let mut rest = &text[usize::from(is_iso_date)..];
    let is_numeric = |character: char| character.is_ascii_digit() || ".:+-".contains(character);
    while let Some(start) = rest.find(is_numeric) {
        is_iso_date &= !rest[..start].contains('t');
        let (number, after) = split_while(&rest[start..], is_numeric);
        let (word, _) = split_while(after.trim_start(), char::is_alphabetic);
        rest = after;
        let sign = if number.starts_with('-') { -1 } else { 1 };
        let number = number.trim_start_matches(['+', '-']);
        let units: &[Unit] = match number.matches(':').count() {
            1 if number.contains('.') => &[Unit::Micros(MINUTE), Unit::Micros(SECOND)],
            1.. => &[Unit::Micros(HOUR), Unit::Micros(MINUTE), Unit::Micros(SECOND)],
            0 if number.is_empty() => &[],
            0 if number.contains('-') => &[Unit::Years(1), Unit::Month, Unit::Days(1)],
            0 if is_iso_date && word.starts_with('m') => &[Unit::Month],
            0 if !matches!(word, "" | "ago") => &[UNITS.iter().find(|(name, _)| word.starts_with(name))?.1],
            // A bare number counts days if a time follows it, and else the column's finest unit.
            0 if rest.contains(is_numeric) => &[Unit::Days(1)],
            0 => &[finest_unit(step)],
        };
        for (amount, unit) in number.split([':', '-']).zip(units) {
            let amount = Decimal::parse(amount)?.trimmed();
            if amount.scale() > SCALE {
                total.is_too_fine = true;
            } else {
                total.add(sign * amount.rescale(SCALE, None)?.units(), *unit)?;
            }
        }
    }
    Some(total)
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !belongs(character)).unwrap_or(text.len()))
}

fn finest_unit(step: IntervalStep) -> Unit {
    match step {
        IntervalStep::Year => Unit::Years(1),
        IntervalStep::Month => Unit::Month,
        IntervalStep::Day => Unit::Days(1),
        IntervalStep::Hour => Unit::Micros(HOUR),
        IntervalStep::Minute => Unit::Micros(MINUTE),
        IntervalStep::Second { .. } => Unit::Micros(SECOND),
    }
}

impl Total {
    /// A month's fraction spills into days, 30 to the month, and a day's into time. `None` on an overflow.
    fn add(&mut self, amount: i128, unit: Unit) -> Option<()> {
        match unit {
            Unit::Years(years) => self.months = self.months.checked_add(amount.checked_mul(12 * years)?)?,
            Unit::Month => {
                self.months = self.months.checked_add(amount - amount % ONE)?;
                self.add(amount % ONE, Unit::Days(30))?;
            }
            Unit::Days(days) => {
                let amount = amount.checked_mul(days)?;
                self.days = self.days.checked_add(amount - amount % ONE)?;
                self.add(amount % ONE, Unit::Micros(24 * HOUR))?;
            }
            Unit::Micros(micros) => self.micros = self.micros.checked_add(amount.checked_mul(micros)?)?,
        }
        Some(())
    }
}
