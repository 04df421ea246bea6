//! Records in the order in which they were written: in memory up to a limit, and then in a spill file.

use std::{ops::Range, rc::Rc};

use pipeline_api::{Result, SpillFile, Workspace};

use super::records::{HEADER, Record, lengths, records};

/// The most that is read or written at once, unless a record is larger.
pub(super) const BUFFER: usize = 256 << 10;

pub(super) struct Tape {
    file: Rc<SpillFile>,
    /// What is not yet in the file.
    tail: Vec<u8>,
    limit: usize,
}

impl Tape {
    pub(super) fn new(workspace: &Workspace, limit: usize) -> Self {
        Self { file: Rc::new(workspace.spill_file()), tail: Vec::new(), limit }
    }

    #[inline]
    pub(super) fn push(&mut self, record: Record<'_>) -> Result<()> {
        record.write(&mut self.tail);
        if self.tail.len() > self.limit { self.flush().map(drop) } else { Ok(()) }
    }

    /// Returns the length of the file.
    pub(super) fn flush(&mut self) -> Result<u64> {
        self.file.append(&self.tail)?;
        self.tail.clear();
        Ok(self.file.length())
    }

    pub(super) fn clear(&mut self) {
        self.file.clear();
        self.tail.clear();
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        if self.file.length() > 0 {
            let mut reader = self.read(0..self.file.length(), self.limit.min(BUFFER))?;
            while let Some(record) = reader.current() {
                visit(record)?;
                reader.advance()?;
            }
        }
        records(&self.tail).try_for_each(visit)
    }

    /// Reads a part of the file, `step` bytes at a time.
    pub(super) fn read(&self, unread: Range<u64>, step: usize) -> Result<Reader> {
        let mut reader = Reader { file: self.file.clone(), unread, step, buffer: Vec::new(), start: 0 };
        reader.fill().map(|()| reader)
    }
}

pub(super) struct Reader {
    file: Rc<SpillFile>,
    unread: Range<u64>,
    step: usize,
    buffer: Vec<u8>,
    start: usize,
}

impl Reader {
    #[inline]
    pub(super) fn current(&self) -> Option<Record<'_>> {
        Record::first_in(&self.buffer[self.start..])
    }

    #[inline]
    pub(super) fn advance(&mut self) -> Result<()> {
        self.start += self.current().map_or(0, Record::size);
        self.fill()
    }

    #[inline]
    fn fill(&mut self) -> Result<()> {
        while self.current().is_none() && !self.unread.is_empty() {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let (kept, needed) = (self.buffer.len(), lengths(&self.buffer).map_or(0, |[key, row]| key + row));
            let wanted = self.step.max(HEADER + needed) - kept;
            let length = (wanted as u64).min(self.unread.end - self.unread.start);
            self.buffer.reserve_exact(length as usize);
            self.file.read(self.unread.start, length, &mut self.buffer)?;
            self.unread.start += length;
        }
        Ok(())
    }
}
