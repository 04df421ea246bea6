//! Bytes to batches.

use std::{
    fs::File,
    io::{self, Cursor, Read},
};

use serde::{Deserialize, Serialize};

use crate::{Batch, Limits, Output, Result, Source};

/// The bytes of one file, message or response. Every decoder takes each kind.
pub enum Payload {
    Stream(Box<dyn Read + Send>),
    /// A stream whose writer may pause for any time, like a pipe.
    Pipe(Box<dyn Read + Send>),
    /// Lets a format that reads in any order do so without holding all the bytes in memory.
    File(File),
}

impl Payload {
    pub fn into_stream(self) -> Box<dyn Read + Send> {
        match self {
            Self::Stream(stream) | Self::Pipe(stream) => stream,
            Self::File(file) => Box::new(file),
        }
    }

    /// Reads all the bytes into memory.
    pub fn into_bytes(self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.into_stream().read_to_end(&mut bytes).map(|_| bytes)
    }
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Stream(Box::new(Cursor::new(bytes)))
    }
}

/// A payload, with what every format is told about it.
pub struct Input {
    pub payload: Payload,
    /// What the records say that they were read from. Errors give its name.
    pub source: Source,
    /// The standard name of the text encoding, if the pipeline sets one.
    pub encoding: Option<&'static str>,
    /// A larger record of text is a bad record.
    pub max_record_bytes: usize,
    /// The text of a bad record may hold a sensitive value.
    pub is_sensitive: bool,
    /// The last line of text that is not blank is no record: see [`BatchReader::trailer`].
    pub has_trailer: bool,
}

/// A format with its read settings. One decoder opens any number of inputs, on any thread.
pub trait Decoder: Send + Sync {
    /// Reads whatever comes before the first record, such as a header.
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>>;

    /// For a format that [may have a header](super::FormatProperties::may_have_header): whether a setting says if there
    /// is one, or names the fields.
    fn is_header_settled(&self) -> bool {
        false
    }
}

/// The start of a record. Origins store it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputPosition {
    /// The bytes before the record, after any decompression and transcoding. A binary format may estimate them.
    pub offset: u64,
    /// The record's line or row, from 1.
    pub line: u64,
    /// A checksum of all that lies before the record, which shows whether a changed input is the same that far.
    pub checksum: u32,
}

/// How many bytes [`BatchReader::opening`] covers.
pub const OPENING_BYTES: u64 = 16 << 10;

/// What an input has in common with every copy of it, however that is compressed. Origins store these values, so they
/// must be the same in every release.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InputDigest {
    /// A hash of the whole content.
    pub hash: u64,
    /// A weaker check, which is all that some stored states have.
    pub checksum: u32,
    /// The bytes of the content.
    pub length: u64,
    /// Where the next record would start, if records can be added at the end without changing the last one.
    pub end: Option<InputPosition>,
}

/// One input that is being decoded. The caller calls `resume` at most once, and then `read` until it gives `None` or
/// the reader is exhausted. It asks for the `position` between reads.
pub trait BatchReader: Send {
    /// Gives the next batch, with no sensitive tags, or `None` at the end. Bad records go to `output`. An input whose
    /// fields are known gives at least one batch, even if that is empty.
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>>;

    /// True once `read` has nothing more to give.
    fn is_exhausted(&self) -> bool;

    /// For a [`Payload::Pipe`]: `read` has given all the records that have come so far. It then gives an empty batch about
    /// once a second until more come. A reader that never says so just waits.
    fn is_waiting(&self) -> bool {
        false
    }

    /// The position just after all that `read` has given or rejected.
    fn position(&self) -> InputPosition;

    /// Called after a crash, before any `read`. Goes on from a position that an earlier reader gave, perhaps in an
    /// earlier release. Returns false if the input is not the same up to there.
    fn resume(&mut self, position: InputPosition) -> Result<bool>;

    /// A hash of little more than the input's start, which cheaply tells most inputs apart. `None` if the input is
    /// shorter than [`OPENING_BYTES`].
    fn opening(&mut self) -> Result<Option<u32>>;

    /// Called after the last `read`, if there is any. Uses up the rest of the input.
    fn digest(&mut self) -> Result<InputDigest>;

    /// Under [`Input::has_trailer`], the line that was held back, once the input is used up.
    fn trailer(&self) -> Option<&[u8]> {
        None
    }
}
