//! Reads a container file into typed columns, under its own schema or resolved to the pipeline's.

use std::sync::Arc;

use pipeline_api::{
    Batch, Limits, Output, Reason, Result,
    format::{BatchReader, Decoder, Input, InputDigest, InputPosition},
};
use pipeline_data::{Column, ColumnBuilder, Fault, Value};

use super::{
    container::{Container, unreadable},
    decode::{CUT_SHORT, Cursor},
    encode::{Fitter, place_of},
    schema::{ROOT, Schema},
};
use crate::text::TextBuffer;

/// It has the reader's schema, if the pipeline gives one.
pub(super) struct AvroDecoder(pub Option<Arc<Schema>>);

/// The reader's schema, and for each of its fields the place of the file's.
struct Resolution(Arc<Schema>, Vec<Option<usize>>);

impl Resolution {
    fn new(wanted: &Arc<Schema>, own: &Schema, buffer: &TextBuffer) -> Result<Self> {
        let names = own.fields().unwrap_or_default().iter().map(|field| field.name.as_str());
        let places =
            wanted.fields().unwrap_or_default().iter().map(|field| match place_of(field, names.clone()) {
                None if field.default.is_none() => Err(buffer
                    .error(format!("it lacks the field `{}` of `schema`", field.name))
                    .advise("give that field a default, or an alias with its former name")),
                place => Ok(place),
            });
        Ok(Self(wanted.clone(), places.collect::<Result<_>>()?))
    }

    /// Encodes the record under the reader's schema, and decodes that.
    fn apply<'a>(&'a self, row: &[Value<'_>], scratch: &'a mut Vec<u8>) -> Result<Vec<Value<'a>>, Fault> {
        let Self(schema, places) = self;
        scratch.clear();
        for (field, place) in schema.fields().unwrap_or_default().iter().zip(places) {
            Fitter::new(schema, true).field(field, place.map(|place| &row[place]), scratch)?;
        }
        let mut resolved = Vec::new();
        let fault =
            Cursor::new(schema, scratch).record(&mut resolved).map_err(|cause| Fault::new("avro", cause))?;
        fault.map_or(Ok(resolved), Err)
    }
}

impl Decoder for AvroDecoder {
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        let mut buffer = TextBuffer::open_binary(input)?;
        let (container, schema) = Container::read_header(&mut buffer)?;
        let resolution =
            self.0.as_ref().map(|wanted| Resolution::new(wanted, &schema, &buffer)).transpose()?;
        Ok(Box::new(AvroReader {
            buffer,
            container,
            schema,
            resolution,
            block: Block::default(),
            rows_read: 0,
            has_emitted: false,
        }))
    }
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    /// Where the next record starts, and how many are left.
    start: usize,
    count: usize,
}

struct AvroReader {
    /// It stands after the current block.
    buffer: TextBuffer,
    container: Container,
    schema: Schema,
    resolution: Option<Resolution>,
    block: Block,
    rows_read: u64,
    has_emitted: bool,
}

impl AvroReader {
    /// Returns false at the end of the file.
    fn next_block(&mut self) -> Result<bool> {
        let Some((count, bytes)) = self.container.read_block(&mut self.buffer)? else { return Ok(false) };
        self.block = Block { bytes, start: 0, count };
        Ok(true)
    }
}

impl BatchReader for AvroReader {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        let shown = self.resolution.as_ref().map_or(&self.schema, |own| &own.0);
        let builder = |name: &str, node| (Arc::<str>::from(name), ColumnBuilder::new(shown.kind(node), 0));
        let mut columns: Vec<_> = match shown.fields() {
            Some(fields) => fields.iter().map(|field| builder(&field.name, field.node)).collect(),
            None => vec![builder("value", ROOT)],
        };
        let (first, mut lines, mut size, mut scratch) = (self.rows_read, Vec::new(), 0, Vec::new());
        let has_room = |rows_read: u64, size: usize| {
            rows_read - first < limits.batch_rows as u64 && size < limits.batch_bytes
        };
        while has_room(self.rows_read, size) && (self.block.count > 0 || self.next_block()?) {
            let (mut cursor, mut row) =
                (Cursor::new(&self.schema, &self.block.bytes[self.block.start..]), Vec::new());
            while self.block.count > 0 && has_room(self.rows_read, size) {
                (self.rows_read, self.block.count) = (self.rows_read + 1, self.block.count - 1);
                let (line, before) = (self.rows_read, cursor.bytes.len());
                let fault = cursor
                    .record(&mut row)
                    .map_err(|cause| unreadable(&self.buffer, format!("record {line}: {cause}")))?;
                size += (before - cursor.bytes.len()).max(cursor.size / 4);
                let mut push = |row: &[Value<'_>]| {
                    columns.iter_mut().zip(row).for_each(|((_, builder), value)| builder.push(value));
                    lines.push(line);
                };
                let pushed = match (fault, &self.resolution) {
                    (Some(fault), _) => Err(fault),
                    (None, Some(resolution)) => resolution.apply(&row, &mut scratch).map(|row| push(&row)),
                    (None, None) => {
                        push(&row);
                        Ok(())
                    }
                };
                pushed.unwrap_or_else(|fault| {
                    output.reject_unparsed(&self.buffer.source, line, Reason::new(fault, None))
                });
            }
            if self.block.count == 0 && !cursor.bytes.is_empty() {
                return Err(unreadable(&self.buffer, CUT_SHORT));
            }
            self.block.start = self.block.bytes.len() - cursor.bytes.len();
        }
        if std::mem::replace(&mut self.has_emitted, true) && self.rows_read == first {
            return Ok(None);
        }
        let columns = columns.into_iter().map(|(name, builder)| Column::new(name, builder.finish()));
        Ok(Some(Batch::new(columns.collect(), self.buffer.source.clone(), lines)))
    }

    fn is_exhausted(&self) -> bool {
        self.has_emitted && self.block.count == 0 && self.buffer.is_exhausted()
    }

    fn position(&self) -> InputPosition {
        InputPosition { line: self.rows_read + 1, ..self.buffer.position() }
    }

    fn resume(&mut self, position: InputPosition) -> Result<bool> {
        while self.buffer.position().offset < position.offset {
            self.rows_read += std::mem::take(&mut self.block.count) as u64;
            if !self.next_block()? {
                return Ok(false);
            }
        }
        let (mut cursor, mut row) = (Cursor::new(&self.schema, &self.block.bytes), Vec::new());
        while self.rows_read + 1 < position.line && self.block.count > 0 && cursor.record(&mut row).is_ok() {
            (self.rows_read, self.block.count) = (self.rows_read + 1, self.block.count - 1);
        }
        self.block.start = self.block.bytes.len() - cursor.bytes.len();
        Ok(self.position() == position)
    }

    fn opening(&mut self) -> Result<Option<u32>> {
        self.buffer.opening()
    }

    fn digest(&mut self) -> Result<InputDigest> {
        self.buffer.digest()
    }
}
