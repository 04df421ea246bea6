//! What the formats of text share: decompression, transcoding, limits on a record, positions and checksums.
//!
//! A format with a record on each line implements [`RecordSyntax::parse`] and returns a [`RecordReader`].
//! A format that makes whole columns at once, as CSV does, reads from a [`TextBuffer`] itself.

mod buffer;
mod hasher;
mod pipe;
mod records;
mod utf8;

pub(crate) use self::{
    buffer::{SAMPLE_BYTES, TextBuffer},
    records::{Fields, RecordReader, RecordSyntax},
};
