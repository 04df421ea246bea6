//! Finds the records in JSON text.

use pipeline_api::{
    DuplicateKeys, Output, Result, RunError,
    format::{BatchReader, Decoder, Input},
};
use pipeline_data::{Fault, Notation, json_string_length};

use super::record;
use crate::text::{Fields, RecordReader, RecordSyntax, SAMPLE_BYTES, TextBuffer};

/// What marks off the records at some point in the text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    /// A line break ends a record, so a broken record does not affect the next.
    Lines,
    /// Values follow one another, and each ends with its closing bracket.
    Sequence,
    /// Within the array that holds all the records.
    OpenArray,
    /// After that array.
    ClosedArray,
}

/// Each input gets a copy, whose framing follows the text.
#[derive(Clone, Copy)]
pub(super) struct JsonDecoder {
    pub framing: Framing,
    pub duplicate_keys: DuplicateKeys,
}

/// The length of the value at the start of `text`; `None` if the value may go on past the text.
fn value_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0usize, 0);
    loop {
        match *text.get(at)? {
            b'"' => at += json_string_length(&text[at..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' | b',' | b'\n' if depth == 0 => return Some(at.max(1)),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// Whether text that starts with `[` is one array of records, and not lines of which the first is bad.
fn is_one_array(text: &[u8]) -> bool {
    matches!(text[1..].trim_ascii_start().first(), None | Some(b'{' | b']'))
        && value_length(text).is_none_or(|length| text[length..].trim_ascii().is_empty())
}

fn broken(buffer: &TextBuffer, what: &str) -> RunError {
    buffer
        .error(format!("line {}: {what}", buffer.line))
        .advise("check that the file is whole; for an object on each line, set \"format\": \"jsonl\"")
}

/// Reads in the whole value that the buffer starts with, and returns its length.
fn measure_value(buffer: &mut TextBuffer) -> Result<usize> {
    loop {
        if let Some(length) = value_length(buffer.text()) {
            return Ok(length);
        }
        if buffer.is_last {
            return Err(broken(buffer, "the value that starts here never ends"));
        }
        if !buffer.grow(1 << 20)? {
            return Err(broken(buffer, "the value that starts here doesn't end within `max_record_bytes`"));
        }
    }
}

impl Decoder for JsonDecoder {
    /// Text that is one array is read as that, even as JSON Lines.
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        let mut buffer = TextBuffer::open(input)?;
        let mut syntax = *self;
        let starts_array = buffer.skip_while(|byte| byte.is_ascii_whitespace())? == Some(b'[');
        if starts_array {
            buffer.fill(SAMPLE_BYTES)?;
        }
        if starts_array && (self.framing != Framing::Lines || is_one_array(buffer.text())) {
            buffer.consume(1);
            syntax.framing = Framing::OpenArray;
        }
        Ok(RecordReader::boxed(buffer, syntax))
    }
}

impl RecordSyntax for JsonDecoder {
    const NOTATION: Notation = Notation::JsonValue;

    fn parse(&mut self, record: &str) -> Result<Fields, Fault> {
        record::parse(record.as_bytes(), self.duplicate_keys)
    }

    fn find_record(&mut self, buffer: &mut TextBuffer, output: &mut Output) -> Result<Option<usize>> {
        loop {
            let is_in_array = self.framing == Framing::OpenArray;
            let first =
                buffer.skip_while(|byte| byte.is_ascii_whitespace() || (byte == b',' && is_in_array))?;
            match (first, self.framing) {
                (None, Framing::OpenArray) => return Err(broken(buffer, "the array is never closed")),
                (None, _) => return Ok(None),
                (_, Framing::ClosedArray) => return Err(broken(buffer, "more follows the end of the array")),
                (Some(b']'), Framing::OpenArray) => {
                    buffer.consume(1);
                    self.framing = Framing::ClosedArray;
                }
                (_, Framing::OpenArray | Framing::Sequence) => return measure_value(buffer).map(Some),
                (_, Framing::Lines) => {
                    if let Some(length) = buffer.measure_line(output)? {
                        return Ok(Some(length));
                    }
                }
            }
        }
    }

    fn expects_more(&self) -> bool {
        self.framing == Framing::OpenArray
    }
}
