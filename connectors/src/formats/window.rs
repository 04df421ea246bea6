//! A window on a stream of text, for the readers of CSV and JSON.

use std::{io::Read, sync::Arc};

use pipeline_api::{Output, Reason, Result, RunError, Source, Withheld, read_error};
use pipeline_data::Fault;

use super::{Decoded, Position};

pub(super) const SAMPLE_BYTES: usize = 64 << 10;
/// A record up to this size is read to its end even if it is over the limit, and so costs only itself.
const LOOK_AHEAD: usize = 16 << 20;
/// Of a bad record's text, this much goes into its error record.
const MOST_QUOTED: usize = 64 << 10;

pub(crate) struct Window {
    input: Decoded,
    pub(super) source: Arc<Source>,
    /// The limit on one record.
    pub(super) most_bytes: usize,
    /// Whether the text of a bad record may hold a sensitive value.
    sensitive: bool,
    buffer: Vec<u8>,
    start: usize,
    offset: u64,
    pub(super) line: u64,
    checksum: crc32fast::Hasher,
    pub(super) is_last: bool,
}

impl Window {
    pub(crate) fn new(input: Decoded, source: Source, most_bytes: usize, sensitive: bool) -> Self {
        let (source, checksum) = (Arc::new(source), crc32fast::Hasher::new());
        Self {
            input,
            source,
            most_bytes,
            sensitive,
            buffer: Vec::new(),
            start: 0,
            offset: 0,
            line: 1,
            checksum,
            is_last: false,
        }
    }

    pub(super) fn text(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub(super) fn position(&self) -> Position {
        Position { offset: self.offset, line: self.line, checksum: self.checksum.clone().finalize() }
    }

    /// The most that it will hold in search of one record's end.
    pub(super) fn reach(&self) -> usize {
        self.most_bytes.max(LOOK_AHEAD)
    }

    /// Reads until it holds `bytes`, or all that is left.
    pub(super) fn fill(&mut self, bytes: usize) -> Result<()> {
        let missing = bytes.saturating_sub(self.text().len());
        if missing > 0 && !self.is_last {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let read = self.input.bytes.by_ref().take(missing as u64).read_to_end(&mut self.buffer);
            self.is_last = read.map_err(|error| read_error(&self.source.name, error))? < missing;
            // DOS programs, and `copy` on Windows, end a text file with Ctrl-Z.
            self.buffer.pop_if(|last| self.is_last && *last == 0x1a);
        }
        Ok(())
    }

    /// Reads more, at least `bytes` in all, because no record ends in what it holds. False if it may not.
    pub(super) fn grow(&mut self, bytes: usize) -> Result<bool> {
        let held = self.text().len();
        if held > self.reach() {
            return Ok(false);
        }
        self.fill(bytes.max(held * 2).min(self.reach() + 2)).map(|()| true)
    }

    pub(super) fn advance(&mut self, bytes: usize, lines: u64) {
        self.checksum.update(&self.buffer[self.start..][..bytes]);
        self.start += bytes;
        self.offset += bytes as u64;
        self.line += lines;
    }

    /// Passes over the rest of a line of any length, and returns how many `quote`s it had.
    pub(super) fn skip_line(&mut self, quote: Option<u8>) -> Result<usize> {
        let mut quotes = 0;
        loop {
            self.fill(SAMPLE_BYTES)?;
            let end = memchr::memchr2(b'\n', b'\r', self.text());
            let length = end.unwrap_or(self.text().len());
            quotes += quote.map_or(0, |quote| memchr::memchr_iter(quote, &self.text()[..length]).count());
            self.advance(length, 0);
            if end.is_some() || self.is_last {
                self.fill(2)?;
                self.advance(if self.text().starts_with(b"\r\n") { 2 } else { self.text().len().min(1) }, 1);
                return Ok(quotes);
            }
        }
    }

    /// Stops early at the end of the text. It counts no lines.
    fn skip_to(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset && !self.is_exhausted() {
            self.fill(1 << 20)?;
            self.advance((offset - self.offset).min(self.text().len() as u64) as usize, 0);
        }
        Ok(())
    }

    /// Passes over the rest of the text, and returns the checksum of all of it.
    pub(super) fn checksum_to_end(&mut self) -> Result<u32> {
        self.skip_to(u64::MAX).map(|()| self.position().checksum)
    }

    pub(super) fn resume(&mut self, position: Position) -> Result<bool> {
        self.skip_to(position.offset)?;
        self.line = position.line;
        Ok(self.position() == position)
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.is_last && self.text().is_empty()
    }

    pub(super) fn error(&self, cause: impl std::fmt::Display) -> RunError {
        RunError::new(format!("{}: {cause}", self.source.name))
    }

    pub(super) fn is_text(&self, bytes: &[u8]) -> bool {
        simdutf8::basic::from_utf8(bytes)
            .is_ok_and(|text| !(self.input.transcoded && text.contains('\u{fffd}')))
    }

    pub(super) fn not_text() -> Fault {
        Fault::new(
            "encoding",
            "the line has bytes that its encoding lacks; set `encoding`, such as windows-1252",
        )
    }

    pub(super) fn too_large(&self) -> Fault {
        Fault::new("too_large", format!("the record is larger than `max_record_bytes` ({})", self.most_bytes))
    }

    pub(super) fn reject(&self, line: u64, fault: Fault, raw: &[u8], output: &mut Output) {
        let text = String::from_utf8_lossy(&raw[..raw.len().min(MOST_QUOTED)]).into_owned();
        let detail = (!text.is_empty()).then_some(Withheld { text, sensitive: self.sensitive });
        output.reject_unparsed(&self.source, line, Reason { fault, field: None, detail });
    }
}
