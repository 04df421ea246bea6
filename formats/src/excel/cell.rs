//! The text of a cell of a workbook.

use calamine::{Data, DataRef, ExcelDateTime, ExcelDateTimeType, Style};
use pipeline_data::Value;

const DAYS_TO_YEAR_10000: f64 = 2_958_466.0;

/// What a number's format says of its meaning, where `calamine` does not go by it.
#[derive(Clone, Copy)]
pub(super) enum NumberMeaning {
    /// One of the built-in Thai formats for dates and times.
    ThaiDate(ExcelDateTimeType),
    /// A code that is shown with zeros before it, up to so many digits.
    Padded(usize),
}

impl NumberMeaning {
    pub(super) fn of(style: &Style) -> Option<Self> {
        let format = style.number_format.as_ref()?;
        // A workbook may define a format of its own under a built-in number. Such a format has a format code.
        match (format.format_code.as_str(), format.format_id) {
            ("General", Some(79)) => Some(Self::ThaiDate(ExcelDateTimeType::TimeDelta)),
            ("General", Some(71..=81)) => Some(Self::ThaiDate(ExcelDateTimeType::DateTime)),
            (code, _) => regex::regex!(r#"^00[0\\" -]{0,60}(;@)?$"#)
                .is_match(code)
                .then(|| Self::Padded(code.matches('0').count())),
        }
    }

    pub(super) fn apply(self, number: f64, is_1904: bool) -> Data {
        match self {
            Self::ThaiDate(kind) => Data::DateTime(ExcelDateTime::new(number, kind, is_1904)),
            Self::Padded(digits) if number >= 0.0 && number.fract() == 0.0 => {
                Data::String(format!("{number:0digits$}"))
            }
            Self::Padded(_) => Data::Float(number),
        }
    }
}

pub(super) fn is_zero(value: &DataRef<'_>) -> bool {
    match value {
        DataRef::Float(number) => *number == 0.0,
        DataRef::DateTime(moment) => moment.as_f64() == 0.0,
        _ => false,
    }
}

pub(super) fn has_date_and_time(value: &Data) -> bool {
    matches!(value, Data::DateTime(moment)
        if !moment.is_duration()
            && (1.0..DAYS_TO_YEAR_10000).contains(&moment.as_f64())
            && !matches!(moment.to_ymd_hms_milli(), (.., 0, 0, 0, 0)))
}

/// The cell's value as a cell of CSV, whatever its number format. Dates are written as everywhere else in a pipeline.
/// `shows_time` is true for a column in which some date has a time of day, so that midnight has the same form.
pub(super) fn text(value: &Data, shows_time: bool) -> String {
    let text = match value {
        Data::DateTime(moment) if moment.is_duration() => {
            let millis = (moment.as_f64().abs() * 86_400_000.0).round() as u64;
            let (sign, seconds) = (if moment.as_f64() < 0.0 { "-" } else { "" }, millis / 1000);
            let clock = format!(
                "{sign}{:02}:{:02}:{:02}.{:03}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60,
                millis % 1000
            );
            clock.trim_end_matches(".000").to_owned()
        }
        // A number outside the range of dates is no date, whatever the cell's format says.
        Data::DateTime(moment) if !(0.0..DAYS_TO_YEAR_10000).contains(&moment.as_f64()) => {
            moment.as_f64().to_string()
        }
        Data::DateTime(moment) => {
            let (year, month, day, hour, minute, second, millis) = moment.to_ymd_hms_milli();
            let time =
                jiff::civil::Time::new(hour as i8, minute as i8, second as i8, i32::from(millis) * 1_000_000);
            let date = format!("{year:04}-{month:02}-{day:02}");
            let clock = time.map_or_else(|_| value.to_string().into(), |time| Value::Time(time).into_text());
            if moment.as_f64() < 1.0 {
                clock.into_owned()
            } else if shows_time {
                format!("{date} {clock}")
            } else {
                date
            }
        }
        // Excel works to 15 digits, and what lies past them is the noise of binary arithmetic. A larger number may be an
        // id that a program wrote, so it keeps all its digits.
        Data::Float(number) if number.fract() != 0.0 && number.abs() < 1e15 => {
            format!("{number:.14e}").parse().unwrap_or(*number).to_string()
        }
        other => other.to_string(),
    };
    if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
