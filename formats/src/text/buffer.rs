//! The unread part of a stream of text, with its position.

use std::{
    io::{ErrorKind, Read},
    sync::Arc,
};

use pipeline_api::{
    Output, Reason, Result, RunError, Source, Withheld,
    format::{Input, InputDigest, InputPosition, OPENING_BYTES, Payload},
    read_error,
};
use pipeline_data::Fault;

use super::{
    hasher::ContentHasher,
    pipe::Pipe,
    utf8::{Declaration, Utf8Stream, decompressed, to_utf8},
};
use crate::fixed::CodePage;

/// How much text is read at a time where only its start matters.
pub(crate) const SAMPLE_BYTES: usize = 64 << 10;
/// A record up to this size is read to its end even if it is over the limit, so that only that record is rejected.
const LOOK_AHEAD: usize = 16 << 20;
/// Of a bad record's text, this much goes into its error record.
const MAX_QUOTED_BYTES: usize = 64 << 10;
/// The longest trailer, with the blank lines after it.
const MAX_TRAILER_BYTES: usize = 4 << 10;

pub(crate) struct TextBuffer {
    input: Utf8Stream,
    pub source: Arc<Source>,
    pub max_record_bytes: usize,
    /// Whether the text of a bad record may hold a sensitive value.
    is_sensitive: bool,
    /// The bytes from `start` on are unread.
    held: Vec<u8>,
    start: usize,
    /// The offset and the line at which the unread text starts, and the checksum of all that is before it.
    offset: u64,
    pub line: u64,
    checksum: crc32fast::Hasher,
    /// The stream has ended, so the buffer holds all that is left.
    pub is_last: bool,
    is_pipe: bool,
    /// The last read ended because the writer of a pipe has paused.
    pub is_paused: bool,
    content: ContentHasher,
    /// Set if the input has a trailer. It holds the last bytes that were read, since they may turn out to be the
    /// trailer, and at the end of the stream the trailer alone.
    withheld: Option<Vec<u8>>,
    is_binary: bool,
}

impl TextBuffer {
    pub(crate) fn open(input: Input) -> Result<Self> {
        Self::open_declared(input, None)
    }

    /// For a format in which the text may name its own encoding.
    pub(crate) fn open_declared(input: Input, declaration: Option<Declaration>) -> Result<Self> {
        let encoding = input.encoding;
        if encoding.and_then(CodePage::named).is_some() {
            return Err(RunError::new(format!(
                "{}: EBCDIC is read only in the format `fixed`",
                input.source.name
            )));
        }
        Self::new(input, false, |bytes| to_utf8(bytes, encoding, declaration))
    }

    /// Holds the bytes as they are once they have been decompressed.
    pub(crate) fn open_binary(input: Input) -> Result<Self> {
        if input.has_trailer {
            return Err(RunError::new(format!(
                "{} has no lines, and so no `expect.trailer`",
                input.source.name
            )));
        }
        Self::new(input, true, |bytes| Ok(Utf8Stream { bytes: decompressed(bytes)?, is_transcoded: false }))
    }

    fn new(
        input: Input,
        is_binary: bool,
        convert: impl FnOnce(Box<dyn Read + Send>) -> std::io::Result<Utf8Stream>,
    ) -> Result<Self> {
        let Input { payload, source, max_record_bytes, is_sensitive, has_trailer, .. } = input;
        // A trailer is known only at the end, so no record could be committed before that.
        let is_pipe = matches!(payload, Payload::Pipe(_)) && !has_trailer;
        let failed = |error| read_error(&source.name, error);
        let mut input = convert(payload.into_stream()).map_err(failed)?;
        if is_pipe {
            input.bytes = Box::new(Pipe::open(input.bytes).map_err(failed)?);
        }
        Ok(Self {
            input,
            is_pipe,
            is_paused: false,
            is_binary,
            source: Arc::new(source),
            max_record_bytes,
            is_sensitive,
            held: Vec::new(),
            start: 0,
            offset: 0,
            line: 1,
            checksum: crc32fast::Hasher::new(),
            is_last: false,
            content: ContentHasher::default(),
            withheld: has_trailer.then(Vec::new),
        })
    }

    /// The unread text that the buffer holds. It has not been checked to be UTF-8.
    pub(crate) fn text(&self) -> &[u8] {
        &self.held[self.start..]
    }

    pub(crate) fn position(&self) -> InputPosition {
        InputPosition { offset: self.offset, line: self.line, checksum: self.checksum.clone().finalize() }
    }

    /// The most bytes that the buffer will hold in search of one record's end.
    pub(crate) fn max_held(&self) -> usize {
        self.max_record_bytes.max(LOOK_AHEAD)
    }

    /// Reads until the buffer holds `bytes`, or all that is left.
    pub(crate) fn fill(&mut self, bytes: usize) -> Result<()> {
        self.fill_until_pause(bytes)?;
        while self.is_paused && self.text().len() < bytes {
            self.fill_until_pause(bytes)?;
        }
        Ok(())
    }

    /// Whether the text has a whole line that is not blank.
    pub(crate) fn has_line(&self) -> bool {
        memchr::memchr2(b'\n', b'\r', self.text().trim_ascii_start()).is_some()
    }

    /// Whether a pipe has paused before the end of the next line. It waits only for as long as it takes to find that out.
    pub(crate) fn awaits_line(&mut self) -> Result<bool> {
        Ok(self.is_pipe && !self.has_line() && self.grow(SAMPLE_BYTES)? && self.is_paused && !self.has_line())
    }

    /// Like [`Self::fill`], but it returns early if a pipe pauses.
    pub(crate) fn fill_until_pause(&mut self, bytes: usize) -> Result<()> {
        let missing = bytes.saturating_sub(self.text().len());
        if missing > 0 && !self.is_last {
            self.held.drain(..std::mem::take(&mut self.start));
            let wanted =
                missing + self.withheld.as_ref().map_or(0, |withheld| MAX_TRAILER_BYTES - withheld.len());
            if let Some(withheld) = &mut self.withheld {
                self.held.append(withheld);
            }
            let known = self.held.len();
            let read = self.input.bytes.by_ref().take(wanted as u64).read_to_end(&mut self.held);
            self.is_paused =
                self.is_pipe && read.as_ref().is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            self.is_last =
                !self.is_paused && read.map_err(|error| read_error(&self.source.name, error))? < wanted;
            self.content.add(&self.held[known..]);
            // DOS programs, and `copy` on Windows, end a text file with Ctrl-Z.
            self.held.pop_if(|last| self.is_last && !self.is_binary && *last == 0x1a);
            if let Some(withheld) = &mut self.withheld {
                let start = if self.is_last {
                    // A spreadsheet saves an empty row as delimiters.
                    let last = self.held.iter().rposition(|byte| !b" \t\r\n,;|".contains(byte));
                    memchr::memrchr2(b'\n', b'\r', &self.held[..last.unwrap_or(0)]).map_or(0, |end| end + 1)
                } else {
                    self.held.len() - MAX_TRAILER_BYTES
                };
                *withheld = self.held.split_off(start);
            }
        }
        Ok(())
    }

    /// For when no record ends in the buffer: reads more, at least `bytes` in all unless a pipe pauses. Returns false if the buffer is full.
    pub(crate) fn grow(&mut self, bytes: usize) -> Result<bool> {
        let held = self.text().len();
        if held > self.max_held() {
            return Ok(false);
        }
        self.fill_until_pause(bytes.max(held * 2).min(self.max_held() + 2)).map(|()| true)
    }

    /// Passes over `bytes` of the text, in which the caller has counted `lines` line breaks.
    pub(crate) fn advance(&mut self, bytes: usize, lines: u64) {
        self.checksum.update(&self.held[self.start..][..bytes]);
        self.start += bytes;
        self.offset += bytes as u64;
        self.line += lines;
    }

    /// Like [`Self::advance`], and counts the line feeds itself.
    pub(crate) fn consume(&mut self, bytes: usize) {
        self.advance(bytes, memchr::memchr_iter(b'\n', &self.text()[..bytes]).count() as u64);
    }

    /// Passes over what lies between records, and returns the first byte after that. `None` at the end.
    pub(crate) fn skip_while(&mut self, is_gap: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            self.consume(self.text().iter().take_while(|byte| is_gap(**byte)).count());
            if !self.text().is_empty() || self.is_last {
                return Ok(self.text().first().copied());
            }
            self.fill_until_pause(SAMPLE_BYTES)?;
        }
    }

    /// Reads in the whole line that the text starts with, and returns its length without the line break.
    /// A line that does not fit in the buffer is rejected and passed over, and gives `None`.
    pub(crate) fn measure_line(&mut self, output: &mut Output) -> Result<Option<usize>> {
        loop {
            let end = memchr::memchr2(b'\n', b'\r', self.text());
            if end.is_some() || self.is_last {
                return Ok(Some(end.unwrap_or(self.text().len())));
            }
            if !self.grow(1 << 20)? {
                self.reject(self.line, self.too_large(), b"", output);
                return self.skip_line(None).map(|_| None);
            }
        }
    }

    /// The length of the line that starts `start` bytes into the text, and its length with its line break. `None` if
    /// it does not fit in the buffer.
    pub(crate) fn line_at(&mut self, start: usize) -> Result<Option<(usize, usize)>> {
        loop {
            let rest = &self.text()[start..];
            match memchr::memchr2(b'\n', b'\r', rest) {
                Some(end) if rest[end..].starts_with(b"\r\n") => return Ok(Some((end, end + 2))),
                Some(end) if self.is_last || &rest[end..] != b"\r" => return Ok(Some((end, end + 1))),
                None if self.is_last => return Ok(Some((rest.len(), rest.len()))),
                _ if !self.grow(1 << 20)? => return Ok(None),
                _ => {}
            }
        }
    }

    /// Passes over the rest of a line of any length, and returns how many `quote`s it had.
    pub(crate) fn skip_line(&mut self, quote: Option<u8>) -> Result<usize> {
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

    /// Passes over the text up to `offset`, or to its end if that comes first, without counting lines.
    fn skip_to(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset && !self.is_exhausted() {
            self.fill_until_pause(1 << 20)?;
            self.advance((offset - self.offset).min(self.text().len() as u64) as usize, 0);
        }
        Ok(())
    }

    pub(crate) fn opening(&mut self) -> Result<Option<u32>> {
        self.fill(OPENING_BYTES as usize).map(|()| self.content.opening)
    }

    /// Passes over the rest of the text, and describes all of it.
    pub(crate) fn digest(&mut self) -> Result<InputDigest> {
        while !self.is_exhausted() {
            self.fill(1 << 20)?;
            self.consume(self.text().len());
        }
        let end = self.position();
        let can_grow = !self.content.ends_within_line && self.withheld.is_none() && !self.is_binary;
        Ok(InputDigest {
            hash: self.content.hash(),
            checksum: end.checksum,
            length: self.content.length,
            end: can_grow.then_some(end),
        })
    }

    pub(crate) fn trailer(&self) -> Option<&[u8]> {
        self.withheld.as_deref().filter(|_| self.is_last).map(<[u8]>::trim_ascii)
    }

    /// Moves to a saved position. Returns false if the text before that position has changed.
    pub(crate) fn resume(&mut self, position: InputPosition) -> Result<bool> {
        self.skip_to(position.offset)?;
        self.line = position.line;
        Ok(self.position() == position)
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_last && self.text().is_empty()
    }

    pub(crate) fn error(&self, cause: impl std::fmt::Display) -> RunError {
        RunError::new(format!("{}: {cause}", self.source.name))
    }

    /// `None` if some of the bytes were not valid in the input's encoding.
    pub(crate) fn as_text<'a>(&self, bytes: &'a [u8]) -> Option<&'a str> {
        simdutf8::basic::from_utf8(bytes)
            .ok()
            .filter(|text| !(self.input.is_transcoded && text.contains('\u{fffd}')))
    }

    pub(crate) fn is_transcoded(&self) -> bool {
        self.input.is_transcoded
    }

    pub(crate) fn not_text() -> Fault {
        Fault::new(
            "encoding",
            "the line has bytes that its encoding lacks; set `encoding`, such as windows-1252",
        )
    }

    pub(crate) fn too_large(&self) -> Fault {
        Fault::new(
            "too_large",
            format!("the record is larger than `max_record_bytes` ({})", self.max_record_bytes),
        )
    }

    pub(crate) fn reject(&self, line: u64, fault: Fault, raw: &[u8], output: &mut Output) {
        let text = String::from_utf8_lossy(&raw[..raw.len().min(MAX_QUOTED_BYTES)]).into_owned();
        let detail = (!text.is_empty()).then_some(Withheld { text, sensitive: self.is_sensitive });
        output.reject_unparsed(&self.source, line, Reason { fault, field: None, detail });
    }
}
