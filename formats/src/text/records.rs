//! Reads text one record at a time, into sparse batches.

use pipeline_api::{
    Batch, Limits, MAX_CELLS, MAX_FIELDS, Output, Result, RowsBuilder,
    format::{BatchReader, InputDigest, InputPosition},
};
use pipeline_data::{Fault, Notation, Value};

use super::buffer::TextBuffer;

/// A record's values, under distinct names.
pub(crate) type Fields = Vec<(String, Value<'static>)>;

/// How a format marks off and spells its records. After a crash the buffer is moved to the end of some record, so a
/// syntax whose state depends on what came before must say so.
pub(crate) trait RecordSyntax: Send + 'static {
    /// The notation that the format declares for its sparse fields.
    const NOTATION: Notation = Notation::Unknown;

    /// The state depends on the text before a record, which is therefore read again after a crash.
    const HAS_CONTEXT: bool = false;

    /// A whole input may well be one line. So that a reject can be found again, a record then counts as being on the line
    /// after that of the record before it. This needs [`Self::HAS_CONTEXT`].
    const SHARES_LINES: bool = false;

    /// Parses one record. A fault makes it a bad record, and must quote no value.
    fn parse(&mut self, record: &str) -> Result<Fields, Fault>;

    /// Moves the buffer to the start of the next record, and returns that record's length, or `None` at the end.
    /// It may be called again for the same record. The default takes each line that is not empty.
    fn find_record(&mut self, buffer: &mut TextBuffer, output: &mut Output) -> Result<Option<usize>> {
        while buffer.skip_while(|byte| matches!(byte, b'\n' | b'\r'))?.is_some() {
            if let Some(length) = buffer.measure_line(output)? {
                return Ok(Some(length));
            }
        }
        Ok(None)
    }

    /// Called after a move to a saved position. False if the text there continues the record before it.
    fn is_at_record(&self, _buffer: &mut TextBuffer) -> Result<bool> {
        Ok(true)
    }

    /// Whether it would be an error for the text to end here. `find_record` is then called once more, to report that.
    fn expects_more(&self) -> bool {
        false
    }
}

pub(crate) struct RecordReader<S> {
    buffer: TextBuffer,
    syntax: S,
    /// The position of the last record.
    position: u64,
}

impl<S: RecordSyntax> RecordReader<S> {
    pub(crate) fn boxed(buffer: TextBuffer, syntax: S) -> Box<dyn BatchReader> {
        Box::new(Self { buffer, syntax, position: 0 })
    }

    /// The position of the record at which the buffer stands, which is about to be consumed.
    fn next_position(&mut self) -> u64 {
        self.position =
            if S::SHARES_LINES { self.buffer.line.max(self.position + 1) } else { self.buffer.line };
        self.position
    }

    fn parse(&mut self, length: usize) -> Result<Fields, Fault> {
        if length > self.buffer.max_record_bytes {
            return Err(self.buffer.too_large());
        }
        self.syntax
            .parse(self.buffer.as_text(&self.buffer.text()[..length]).ok_or_else(TextBuffer::not_text)?)
    }
}

impl<S: RecordSyntax> BatchReader for RecordReader<S> {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        let mut rows = RowsBuilder::default();
        let mut lines = Vec::new();
        // Both counts include bad records.
        let (mut records, mut bytes) = (0, 0);
        while records < limits.batch_rows
            && bytes < limits.batch_bytes
            && rows.width() * lines.len() < MAX_CELLS
            // After a pause, what has come is passed on before any more is waited for.
            && !(records > 0 && self.is_waiting())
            && !self.buffer.awaits_line()?
            && let Some(length) = self.syntax.find_record(&mut self.buffer, output)?
        {
            let fields = self.parse(length);
            let needs_new_batch =
                |fields: &Fields| !rows.suits(fields) || rows.width() + fields.len() > MAX_FIELDS;
            if !lines.is_empty() && fields.as_ref().is_ok_and(needs_new_batch) {
                break;
            }
            let position = self.next_position();
            match fields.and_then(|fields| rows.push(&fields)) {
                Ok(()) => lines.push(position),
                Err(fault) => self.buffer.reject(position, fault, &self.buffer.text()[..length], output),
            }
            self.buffer.consume(length);
            records += 1;
            bytes += length;
        }
        let columns = rows.finish().into_iter().map(|column| column.with_notation(S::NOTATION));
        Ok((records > 0 || self.is_waiting())
            .then(|| Batch::new(columns.collect(), self.buffer.source.clone(), lines).sparse()))
    }

    fn is_exhausted(&self) -> bool {
        self.buffer.is_exhausted() && !self.syntax.expects_more()
    }

    fn is_waiting(&self) -> bool {
        self.buffer.is_paused && !self.buffer.has_line()
    }

    fn position(&self) -> InputPosition {
        self.buffer.position()
    }

    fn resume(&mut self, position: InputPosition) -> Result<bool> {
        if !S::HAS_CONTEXT {
            return Ok(self.buffer.resume(position)? && self.syntax.is_at_record(&mut self.buffer)?);
        }
        while self.buffer.position().offset < position.offset
            && let Some(length) = self.syntax.find_record(&mut self.buffer, &mut Output::default())?
            // A batch that was full may have ended at the start of a record.
            && self.buffer.position().offset < position.offset
        {
            self.next_position();
            self.buffer.consume(length);
        }
        Ok(self.buffer.position() == position)
    }

    fn opening(&mut self) -> Result<Option<u32>> {
        self.buffer.opening()
    }

    fn digest(&mut self) -> Result<InputDigest> {
        self.buffer.digest()
    }

    fn trailer(&self) -> Option<&[u8]> {
        self.buffer.trailer()
    }
}
