//! Records in the order in which they were written: in memory up to a limit, and beyond that in a spill file.

use std::{ops::Range, rc::Rc};

use pipeline_api::{Result, SpillFile, Workspace};

use super::record::{HEADER_BYTES, PackedRecord, lengths, records};

/// The most bytes that are read or written at once, unless a single record is larger.
pub(crate) const MAX_IO_BYTES: usize = 256 << 10;

pub(crate) struct SpillBuffer {
    file: Rc<SpillFile>,
    /// The records that are not yet in the file.
    tail: Vec<u8>,
    /// The tail is written to the file when it has more bytes than this.
    limit: usize,
}

impl SpillBuffer {
    pub(crate) fn new(workspace: &Workspace, limit: usize) -> Self {
        Self { file: Rc::new(workspace.spill_file()), tail: Vec::new(), limit }
    }

    #[inline]
    pub(crate) fn push(&mut self, record: PackedRecord<'_>) -> Result<()> {
        record.write(&mut self.tail);
        if self.tail.len() > self.limit { self.flush().map(drop) } else { Ok(()) }
    }

    /// Writes the tail to the file, and returns the file's length.
    pub(crate) fn flush(&mut self) -> Result<u64> {
        self.file.append(&self.tail)?;
        self.tail.clear();
        Ok(self.file.length())
    }

    pub(crate) fn clear(&mut self) {
        self.file.clear();
        self.tail.clear();
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(PackedRecord<'_>) -> Result<()>) -> Result<()> {
        if self.file.length() > 0 {
            let mut reader = self.read(0..self.file.length(), self.limit.min(MAX_IO_BYTES))?;
            while let Some(record) = reader.current() {
                visit(record)?;
                reader.advance()?;
            }
        }
        records(&self.tail).try_for_each(visit)
    }

    /// Reads a byte range of the file, `step` bytes at a time.
    pub(crate) fn read(&self, unread: Range<u64>, step: usize) -> Result<SpillReader> {
        let mut reader = SpillReader { file: self.file.clone(), unread, step, buffer: Vec::new(), start: 0 };
        reader.fill().map(|()| reader)
    }
}

pub(crate) struct SpillReader {
    file: Rc<SpillFile>,
    unread: Range<u64>,
    step: usize,
    buffer: Vec<u8>,
    start: usize,
}

impl SpillReader {
    #[inline]
    pub(crate) fn current(&self) -> Option<PackedRecord<'_>> {
        PackedRecord::first_in(&self.buffer[self.start..])
    }

    #[inline]
    pub(crate) fn advance(&mut self) -> Result<()> {
        self.start += self.current().map_or(0, PackedRecord::size);
        self.fill()
    }

    /// Reads until the buffer holds a whole record, or the range has ended.
    #[inline]
    fn fill(&mut self) -> Result<()> {
        while self.current().is_none() && !self.unread.is_empty() {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let kept = self.buffer.len();
            let needed = lengths(&self.buffer).map_or(0, |[key, row]| key + row);
            let wanted = self.step.max(HEADER_BYTES + needed) - kept;
            let length = (wanted as u64).min(self.unread.end - self.unread.start);
            self.buffer.reserve_exact(length as usize);
            self.file.read(self.unread.start, length, &mut self.buffer)?;
            self.unread.start += length;
        }
        Ok(())
    }
}
