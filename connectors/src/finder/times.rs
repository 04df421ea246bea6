//! Reads the times of records and of versions, whatever their types, so that they can be compared.

use jiff::{civil::DateTime, tz::TimeZone};
use pipeline_data::{Conversion, DatePattern, DaylightRule, Fault, Type, Value, Zoned};

/// A time with any of these starts is one that never comes.
const FAR_TEXTS: [&str; 3] = ["9999-", "99991231", "infinity"];
const FAR_YEAR: i16 = 9999;

/// The instant before every other, and the instant after.
pub(super) const EARLIEST: DateTime = DateTime::MIN;
pub(super) const LATEST: DateTime = DateTime::MAX;

/// Makes an instant of a date, a datetime, a zoned time, a text, or a number such as 20240131.
pub(super) struct TimeReader {
    /// Has the formats that the settings give.
    formatted: Conversion,
    /// For ISO 8601, which one side may use while the other needs the formats.
    free_form: Conversion,
}

impl TimeReader {
    pub(super) fn new(formats: Vec<DatePattern>, zone: Option<TimeZone>, daylight: DaylightRule) -> Self {
        let free_form = Conversion { zone, daylight, ..Conversion::to(Type::Zoned) };
        Self { formatted: Conversion { formats, ..free_form.clone() }, free_form }
    }

    /// `None` for a null or a blank. Any time in the year 9999 is [`LATEST`].
    #[inline]
    pub(super) fn read(&self, value: Value<'_>) -> Result<Option<Zoned>, Fault> {
        let converted = match value {
            Value::String(text) => return self.read_text(text.trim()),
            // A conversion would take the date 20240131 for milliseconds since 1970.
            Value::Integer(_) | Value::Long(_) | Value::Decimal(_) => {
                return self.read_text(&value.into_text());
            }
            Value::Date(date) => return self.read_local(date.into()),
            Value::DateTime(local) => return self.read_local(local),
            other => self.free_form.value(other)?,
        };
        Ok(instant_of(&converted))
    }

    #[inline]
    fn read_text(&self, text: &str) -> Result<Option<Zoned>, Fault> {
        let has_formats = !self.formatted.formats.is_empty();
        // These two lengths leave no room for an offset, which jiff would ignore.
        if !has_formats
            && let [_, _, _, _, b'-', _, _, b'-', _, _, clock @ ..] = text.as_bytes()
            && matches!(clock, [] | [_, _, _, b':', _, _, b':', b'0'..=b'5', _])
            && let Ok(local) = text.parse()
        {
            return self.read_local(local);
        }
        if FAR_TEXTS.iter().any(|far| text.starts_with(far)) {
            return Ok(Some(Zoned::from_utc(LATEST)));
        }
        if text == "-infinity" {
            return Ok(Some(Zoned::from_utc(EARLIEST)));
        }
        let converted = match self.formatted.value(text.into()) {
            Err(fault) if has_formats && text.as_bytes().get(4) == Some(&b'-') => {
                self.free_form.value(text.into()).map_err(|_| fault)
            }
            other => other,
        };
        Ok(instant_of(&converted?))
    }

    #[inline]
    fn read_local(&self, local: DateTime) -> Result<Option<Zoned>, Fault> {
        Ok(match self.free_form.zone {
            _ if local.year() == FAR_YEAR => Some(Zoned::from_utc(LATEST)),
            None => Some(Zoned::from_utc(local)),
            Some(_) => instant_of(&self.free_form.value(local.into())?),
        })
    }

    /// The instant at which the day after that of `time` begins.
    pub(super) fn next_midnight(&self, time: Zoned) -> Option<DateTime> {
        let midnight = DateTime::from(time.local().date().tomorrow().ok()?);
        let instant = match self.free_form.zone {
            Some(_) => self.read_local(midnight).ok()?,
            None => Zoned::from_local(midnight, time.offset()),
        };
        instant.map(Zoned::utc)
    }
}

fn instant_of(value: &Value<'_>) -> Option<Zoned> {
    match value {
        Value::Zoned(time) if time.utc().year() == FAR_YEAR => Some(Zoned::from_utc(LATEST)),
        Value::Zoned(time) => Some(*time),
        _ => None,
    }
}
