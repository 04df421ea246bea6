//! Notes beside a chunk which of its records a service has answered for, so that the next attempt repeats at most the
//! request that was in flight. The file is not synced: what is lost of it is only sent again.

use std::{fs::File, io::Write, path::Path};

use pipeline_api::{Result, RunError};

/// An entry is a number of 8 bytes: the row at which a request ends, and in the low 16 bits its status or this.
const STARTED: u16 = 1;

pub(super) struct Journal {
    file: File,
    /// From earlier attempts, in order: where each settled request ends, and its status. A refused one has one record.
    pub settled: Vec<(u64, u16)>,
    /// Where the request ends that the last attempt had no answer to.
    pub in_flight: Option<u64>,
}

impl Journal {
    pub(super) fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        let bytes = std::fs::read(path)?;
        let numbers = bytes.as_chunks().0.iter().map(|entry| u64::from_be_bytes(*entry));
        let mut entries: Vec<_> =
            numbers.map(|entry| (entry >> 16, entry as u16)).take_while(|(end, _)| *end > 0).collect();
        file.set_len(8 * entries.len() as u64)?;
        let in_flight = entries.last().filter(|(_, status)| *status == STARTED).map(|(end, _)| *end);
        entries.retain(|(_, status)| *status != STARTED);
        Ok(Self { file, settled: entries, in_flight })
    }

    pub(super) fn start(&mut self, end: u64) -> Result<()> {
        self.settle(end, STARTED)
    }

    pub(super) fn settle(&mut self, end: u64, status: u16) -> Result<()> {
        let entry = (end << 16 | u64::from(status)).to_be_bytes();
        self.file.write_all(&entry).map_err(RunError::io("write in", "the state folder"))
    }
}
