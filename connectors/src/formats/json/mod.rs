//! JSON: an object for each record, on lines of their own or in an array.

mod record;

use std::io::{self, BufRead, Write};

use pipeline_api::{Batch, DuplicateKeys, Limits, MOST_FIELDS, Output, Result, RowsBuilder};
use pipeline_data::{Fault, Notation, Value, write_json_text};

use super::{Position, Reader, Window, window::SAMPLE_BYTES};

/// Bounds the memory of a batch whose records share few fields.
const MOST_CELLS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    /// A line break ends a record, so a broken one costs only itself.
    Lines,
    /// Brackets end a record.
    Sequence,
    OpenArray,
    ClosedArray,
}

pub(crate) struct JsonReader {
    window: Window,
    framing: Framing,
    duplicate_keys: DuplicateKeys,
}

/// The length of the value at the start of `text`; `None` if it may go on.
fn value_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0usize, 0);
    loop {
        match *text.get(at)? {
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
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

impl JsonReader {
    pub(crate) fn open(window: Window, by_lines: bool, duplicate_keys: DuplicateKeys) -> Result<Self> {
        let framing = if by_lines { Framing::Lines } else { Framing::Sequence };
        let mut reader = Self { window, framing, duplicate_keys };
        let starts_array = reader.skip_gap()? == Some(b'[');
        reader.window.fill(SAMPLE_BYTES)?;
        if starts_array && (!by_lines || is_one_array(reader.window.text())) {
            reader.consume(1);
            reader.framing = Framing::OpenArray;
        }
        Ok(reader)
    }

    fn consume(&mut self, bytes: usize) {
        self.window.advance(bytes, memchr::memchr_iter(b'\n', &self.window.text()[..bytes]).count() as u64);
    }

    /// Passes over what lies between records, and returns the first byte after it.
    fn skip_gap(&mut self) -> Result<Option<u8>> {
        loop {
            let is_gap = |byte: &&u8| {
                byte.is_ascii_whitespace() || (**byte == b',' && self.framing == Framing::OpenArray)
            };
            self.consume(self.window.text().iter().take_while(is_gap).count());
            if !self.window.text().is_empty() || self.window.is_last {
                return Ok(self.window.text().first().copied());
            }
            self.window.fill(SAMPLE_BYTES)?;
        }
    }

    /// The length of the next record, which the window then starts with. `None` at the end.
    fn next(&mut self, output: &mut Output) -> Result<Option<usize>> {
        let broken = |window: &Window, what: &str| {
            window
                .error(format!("line {}: {what}", window.line))
                .advise("check that the file is whole; for an object on each line, set \"format\": \"jsonl\"")
        };
        loop {
            let length = match (self.skip_gap()?, self.framing) {
                (None, Framing::OpenArray) => return Err(broken(&self.window, "the array is never closed")),
                (None, _) => return Ok(None),
                (Some(_), Framing::ClosedArray) => {
                    return Err(broken(&self.window, "more follows the end of the array"));
                }
                (Some(b']'), Framing::OpenArray) => {
                    self.consume(1);
                    self.framing = Framing::ClosedArray;
                    continue;
                }
                (_, Framing::Lines) => memchr::memchr2(b'\n', b'\r', self.window.text())
                    .or(self.window.is_last.then_some(self.window.text().len())),
                _ => value_length(self.window.text()),
            };
            match length {
                Some(_) => return Ok(length),
                None if self.window.is_last => {
                    return Err(broken(&self.window, "the value that starts here never ends"));
                }
                None if self.window.grow(1 << 20)? => {}
                None if self.framing == Framing::Lines => {
                    self.window.reject(self.window.line, self.window.too_large(), b"", output);
                    self.window.skip_line(None)?;
                }
                None => {
                    return Err(broken(
                        &self.window,
                        "the value that starts here doesn't end within `max_record_bytes`",
                    ));
                }
            }
        }
    }

    fn parse(&self, text: &[u8]) -> Result<Vec<(String, Value<'static>)>, Fault> {
        if text.len() > self.window.most_bytes {
            return Err(self.window.too_large());
        }
        if !self.window.is_text(text) {
            return Err(Window::not_text());
        }
        record::parse(text, self.duplicate_keys)
    }
}

impl Reader for JsonReader {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        let (mut rows, mut lines, mut records, mut bytes) = (RowsBuilder::default(), Vec::new(), 0, 0);
        while records < limits.batch_rows
            && bytes < limits.batch_bytes
            && rows.width() * lines.len() < MOST_CELLS
            && let Some(length) = self.next(output)?
        {
            let text = &self.window.text()[..length];
            let entries = self.parse(text);
            if entries.as_ref().is_ok_and(|entries| {
                !lines.is_empty() && (!rows.suits(entries) || rows.width() + entries.len() > MOST_FIELDS)
            }) {
                break;
            }
            match entries.and_then(|entries| rows.push(&entries)) {
                Ok(()) => lines.push(self.window.line),
                Err(fault) => self.window.reject(self.window.line, fault, text, output),
            }
            self.consume(length);
            (records, bytes) = (records + 1, bytes + length);
        }
        let columns = rows.finish().into_iter().map(|column| column.with_notation(Notation::JsonValue));
        Ok((records > 0).then(|| Batch::new(columns.collect(), self.window.source.clone(), lines).sparse()))
    }

    fn is_exhausted(&self) -> bool {
        self.window.is_exhausted() && self.framing != Framing::OpenArray
    }

    fn position(&self) -> Position {
        self.window.position()
    }

    fn resume(&mut self, position: Position) -> Result<bool> {
        self.window.resume(position)
    }

    fn checksum(&mut self) -> Result<u32> {
        self.window.checksum_to_end()
    }
}

/// Makes an array of the lines that [`write_lines`] wrote.
pub(crate) fn lines_to_array(lines: impl BufRead, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, line) in lines.split(b'\n').enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        out.write_all(&line?)?;
    }
    out.write_all(b"\n]\n")
}

/// A null is written as `null`; only an absent field is left out.
pub(crate) fn write_lines(batch: &Batch, out: &mut Vec<u8>) {
    let fields = batch.columns.iter().map(|column| {
        let mut key = Vec::new();
        write_json_text(&column.name, &mut key);
        key.push(b':');
        (key, column, column.cells())
    });
    let fields: Vec<_> = fields.collect();
    for row in 0..batch.len() {
        out.push(b'{');
        for (index, (key, column, cells)) in
            fields.iter().filter(|(_, column, _)| !column.is_absent(row)).enumerate()
        {
            out.extend_from_slice(if index > 0 { b"," } else { b"" });
            out.extend_from_slice(key);
            column.notation.write_json(&cells.get(row), out);
        }
        out.extend_from_slice(b"}\n");
    }
}
