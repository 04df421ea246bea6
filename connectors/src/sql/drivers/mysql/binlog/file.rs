//! Positions in the binary log, which is a series of numbered files.

use crate::sql::core::{LogPosition, SqlResult, garbled};

pub(super) struct LogFile {
    pub(super) name: String,
    pub(super) number: u32,
}

impl LogFile {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(Self { name: name.into(), number: name.rsplit_once('.')?.1.parse().ok()? })
    }

    pub(super) fn of(position: &LogPosition) -> SqlResult<Self> {
        position.label.rsplit_once(':').and_then(|(name, _)| Self::named(name)).ok_or_else(garbled)
    }

    pub(super) fn position(&self, byte: u32) -> LogPosition {
        LogPosition {
            offset: u64::from(self.number) << 32 | u64::from(byte),
            label: format!("{}:{byte}", self.name),
            ..LogPosition::default()
        }
    }
}

pub(super) fn position_in(file: &str, byte: &str) -> SqlResult<LogPosition> {
    // An offset holds only 32 bits of a position. Beyond 4 GiB a file is about to end, so the highest value stands for
    // its end.
    let byte = byte.parse::<u64>().map_err(|_| garbled())?.try_into().unwrap_or(u32::MAX);
    Ok(LogFile::named(file).ok_or_else(garbled)?.position(byte))
}
