//! Instants with an offset, and time zones.

use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    tz::{Offset, TimeZone},
};

use super::offset::parse_offset;

/// An instant, with the offset at which it was written.
///
/// Not a `jiff::Timestamp`, which ends a day before the common "never" value 9999-12-31.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Zoned {
    utc: DateTime,
    offset: i32,
}

impl Zoned {
    pub fn from_utc(utc: DateTime) -> Self {
        Self { utc, offset: 0 }
    }

    /// `offset` is in seconds east of Greenwich.
    pub fn from_local(local: DateTime, offset: i32) -> Option<Self> {
        Some(Self { utc: local.checked_sub(SignedDuration::from_secs(offset.into())).ok()?, offset })
    }

    pub fn at_offset(self, offset: i32) -> Self {
        Self { utc: self.utc, offset }
    }

    pub fn in_zone(self, zone: &TimeZone) -> Self {
        let instant = Offset::UTC.to_timestamp(self.utc).unwrap_or(Timestamp::MAX);
        self.at_offset(zone.to_offset(instant).seconds())
    }

    pub fn utc(self) -> DateTime {
        self.utc
    }

    pub fn offset(self) -> i32 {
        self.offset
    }

    pub fn local(self) -> DateTime {
        self.utc.saturating_add(SignedDuration::from_secs(self.offset.into()))
    }
}

/// Finds a time zone by its IANA name, or by a fixed offset such as `+02:00`. An empty name means UTC.
pub fn find_zone(name: &str) -> Result<TimeZone, String> {
    if name.is_empty() {
        return Ok(TimeZone::UTC);
    }
    let fixed = parse_offset(name).and_then(|seconds| Offset::from_seconds(seconds).ok());
    fixed.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok()).ok_or_else(|| {
        "unknown time zone; use a name such as Europe/Paris, or an offset such as +02:00".into()
    })
}
