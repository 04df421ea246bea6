//! Turns a stream of CSV into batches of text columns, and its bad rows into error records.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::{BooleanBufferBuilder, OffsetBuffer};
use pipeline_api::{
    Batch, Limits, Output, Result,
    format::{BatchReader, Decoder, Input, InputDigest, InputPosition},
};
use pipeline_data::{Column, Fault};

use super::{
    STRIDE,
    layout::{CsvLayout, SAMPLE_ROWS},
    options::CsvOptions,
    tokenizer::{CsvDialect, RowKind, TokenRow, Tokens},
};
use crate::text::{SAMPLE_BYTES, TextBuffer};

impl Decoder for CsvOptions {
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        Ok(Box::new(CsvReader::open(TextBuffer::open(input)?, self)?))
    }

    fn is_header_settled(&self) -> bool {
        self.header.is_some() || self.columns.is_some()
    }
}

struct CsvReader {
    buffer: TextBuffer,
    /// `None` for a file with no rows at all.
    layout: Option<CsvLayout>,
    names: Vec<Arc<str>>,
    tokens: Tokens,
    null: Option<String>,
    /// The lines above the header, until the first read counts them.
    skipped_lines: usize,
    has_emitted: bool,
}

impl BatchReader for CsvReader {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        output.note("lines skipped", std::mem::take(&mut self.skipped_lines));
        let Some(dialect) = self.layout.as_ref().map(|layout| layout.dialect) else { return Ok(None) };
        for attempt in 0.. {
            self.tokens.scan(self.buffer.text(), self.buffer.is_last, limits.batch_rows, dialect);
            if !self.tokens.rows.is_empty() || self.buffer.is_last || (attempt > 0 && self.buffer.is_paused) {
                break;
            }
            if !self.buffer.grow(limits.batch_bytes)? {
                self.skip_huge_record(dialect.quote, output)?;
                break;
            }
        }
        if std::mem::replace(&mut self.has_emitted, true)
            && self.tokens.rows.is_empty()
            && self.is_exhausted()
        {
            return Ok(None);
        }
        let batch = self.assemble(output)?;
        self.buffer.advance(self.tokens.length, self.tokens.lines);
        Ok(Some(batch))
    }

    fn is_exhausted(&self) -> bool {
        self.buffer.is_exhausted()
    }

    fn is_waiting(&self) -> bool {
        self.buffer.is_paused && (self.tokens.rows.is_empty() || !self.buffer.has_line())
    }

    fn position(&self) -> InputPosition {
        self.buffer.position()
    }

    fn resume(&mut self, position: InputPosition) -> Result<bool> {
        self.skipped_lines = 0;
        self.buffer.resume(position)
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

impl CsvReader {
    /// Reads up to the first record.
    fn open(buffer: TextBuffer, options: &CsvOptions) -> Result<Self> {
        let mut reader = Self {
            buffer,
            layout: None,
            names: Vec::new(),
            tokens: Tokens::default(),
            null: options.null.clone(),
            skipped_lines: 0,
            has_emitted: false,
        };
        let options = reader.skip_preamble(options.clone())?;
        reader.find_layout(&options)?;
        Ok(reader)
    }

    /// Passes over `skip_lines`, and the `sep=;` line in which Excel is told the delimiter.
    fn skip_preamble(&mut self, mut options: CsvOptions) -> Result<CsvOptions> {
        let buffer = &mut self.buffer;
        while buffer.awaits_line()? {}
        buffer.fill_until_pause(SAMPLE_BYTES)?;
        let mut lines = options.skip_lines.unwrap_or(0);
        let first = buffer.text().strip_prefix(b"\"").unwrap_or(buffer.text());
        if let Some((key, [delimiter, rest @ ..])) = first.split_at_checked(4)
            && key.eq_ignore_ascii_case(b"sep=")
            && rest
                .iter()
                .take_while(|byte| !b"\r\n".contains(byte))
                .all(|byte| [*delimiter, b'"'].contains(byte))
        {
            options.delimiter = options.delimiter.or(Some(*delimiter));
            lines = lines.max(1);
        }
        while buffer.line <= lines && !buffer.is_exhausted() {
            buffer.skip_line(None)?;
            self.skipped_lines += 1;
        }
        Ok(options)
    }

    /// Finds the layout from a sample, and passes over the rows before the first record. A sample with only blank rows
    /// and comments is passed over, and another taken.
    fn find_layout(&mut self, options: &CsvOptions) -> Result<()> {
        let buffer = &mut self.buffer;
        let mut bytes = SAMPLE_BYTES;
        loop {
            buffer.fill_until_pause(bytes)?;
            let line_ends = memchr::memchr2_iter(b'\n', b'\r', buffer.text()).take(SAMPLE_ROWS).count();
            let can_grow = !buffer.is_last && bytes < buffer.max_held();
            let is_small = line_ends < 8 && can_grow;
            // Wide rows need a larger sample to show a title, a header and a record.
            if is_small && !buffer.is_paused {
                bytes *= 2;
                continue;
            }
            let layout = CsvLayout::find(buffer.text(), buffer.is_last, buffer.line, options);
            // The first lines of a pipe will do if they show a record under a header of several fields.
            let lines = memchr::memchr_iter(b'\n', buffer.text()).count();
            let shows_table = |layout: &CsvLayout| layout.names.len() > 1 && lines > layout.leading_rows;
            if is_small && !layout.as_ref().is_ok_and(|layout| layout.as_ref().is_some_and(shows_table)) {
                continue;
            }
            let layout = layout.map_err(|cause| buffer.error(cause))?;
            let blank_dialect = options.dialect(b',');
            let (dialect, rows) = layout
                .as_ref()
                .map_or((blank_dialect, SAMPLE_ROWS), |layout| (layout.dialect, layout.leading_rows));
            self.tokens.scan(buffer.text(), buffer.is_last, rows, dialect);
            buffer.advance(self.tokens.length, self.tokens.lines);
            self.skipped_lines +=
                layout.as_ref().map_or(self.tokens.rows.len(), |layout| layout.skipped_rows);
            if layout.is_some() || buffer.is_exhausted() {
                self.names =
                    layout.iter().flat_map(|layout| &layout.names).map(|name| name.as_str().into()).collect();
                self.layout = layout;
                return Ok(());
            }
            if self.tokens.rows.is_empty() && !can_grow {
                return Err(buffer.error(
                    "its first row never ends; check that it is CSV, and that every quote is closed",
                ));
            }
            if self.tokens.rows.is_empty() && !buffer.is_paused {
                bytes *= 2;
            }
        }
    }

    /// Rejects and passes over a record that does not fit in the buffer.
    fn skip_huge_record(&mut self, quote: Option<u8>, output: &mut Output) -> Result<()> {
        let buffer = &mut self.buffer;
        let line = buffer.line;
        // Past an open quote there is no telling where the next record starts.
        if memchr::memchr2(b'\n', b'\r', &buffer.text()[..buffer.max_held()]).is_some()
            || buffer.skip_line(quote)? % 2 == 1
        {
            let error = buffer.error(format!(
                "the quote that opens on line {line} is not closed within {} bytes",
                buffer.max_held()
            ));
            return Err(error
                .advise("close the quote; or raise `max_record_bytes`, if the value really is that long"));
        }
        buffer.reject(line, buffer.too_large(), b"", output);
        Ok(())
    }

    /// Makes a batch of the rows that were just scanned, and rejects the flawed ones.
    fn assemble(&self, output: &mut Output) -> Result<Batch> {
        let Some(layout) = &self.layout else { return Ok(Batch::default()) };
        let (buffer, tokens) = (&self.buffer, &self.tokens);
        let all_text = buffer.as_text(&buffer.text()[..tokens.length]).is_some();
        let (mut records, mut lines) =
            (Vec::with_capacity(tokens.rows.len()), Vec::with_capacity(tokens.rows.len()));
        for row in &tokens.rows {
            let raw = &buffer.text()[tokens.span(row)];
            let is_blank = || {
                raw.iter()
                    .all(|&byte| byte == layout.dialect.delimiter || (byte == b' ' && self.names.len() > 1))
            };
            if row.kind == RowKind::Comment || is_blank() {
                output.note("lines skipped", 1);
            } else if let Some(fault) = self
                .flaw(row, layout)
                .or_else(|| (!all_text && buffer.as_text(raw).is_none()).then(TextBuffer::not_text))
            {
                buffer.reject(buffer.line + row.line, fault, raw, output);
            } else {
                records.push(tokens.bounds(row));
                lines.push(buffer.line + row.line);
            }
        }
        // The sums of the cells' starts give each column's size, in one pass that is vectorised.
        let mut sums = vec![0u32; self.names.len() + 1];
        for bounds in &records {
            sums.iter_mut().zip(*bounds).for_each(|(sum, start)| *sum = sum.wrapping_add(*start));
        }
        let columns = self.names.iter().enumerate().map(|(index, name)| {
            let size = sums[index + 1].wrapping_sub(sums[index]) as usize - records.len();
            Ok(Column::new(name.clone(), self.column(&records, index, size, layout.dialect)?))
        });
        Ok(Batch::new(columns.collect::<Result<_>>()?, buffer.source.clone(), lines))
    }

    #[inline]
    fn flaw(&self, row: &TokenRow, layout: &CsvLayout) -> Option<Fault> {
        let (named, width) = (self.names.len(), row.width());
        let is_filled = |index| {
            !layout.dialect.unquote(&self.buffer.text()[self.tokens.cell(row, index)]).trim_ascii().is_empty()
        };
        match row.kind {
            RowKind::UnclosedQuote => Some(Fault::new("quote", "a quote is never closed")),
            RowKind::TextAfterQuote => Some(Fault::new(
                "quote",
                "text follows a closing quote; a quote inside quotes is written twice",
            )),
            RowKind::Cells | RowKind::Comment => {
                if self.tokens.span(row).len() > self.buffer.max_record_bytes {
                    return Some(self.buffer.too_large());
                }
                (width < named || width > layout.width || (named..width).any(is_filled)).then(|| {
                    let plural = if width == 1 { "" } else { "s" };
                    Fault::new(
                        "field_count",
                        format!("the row has {width} field{plural}, and {named} are expected"),
                    )
                })
            }
        }
    }

    /// Builds the column at `index`. `records` has each record's cell bounds, and `size` is the bytes of the column's cells.
    fn column(&self, records: &[&[u32]], index: usize, size: usize, dialect: CsvDialect) -> Result<ArrayRef> {
        let text = self.buffer.text();
        let (mut values, mut offsets, mut nulls) =
            (vec![0; size + STRIDE], vec![0; records.len() + 1], Vec::new());
        // No cell starts with a line break, so a line break stands for having no quote character.
        let quote = dialect.quote.unwrap_or(b'\n');
        let is_plain = dialect.escape.is_none() && self.null.is_none() && !dialect.is_spaced;
        let (mut row, mut end) = (0, 0);
        while row < records.len() {
            if is_plain {
                let copied;
                (copied, end) = copy_plain_cells(
                    text,
                    &records[row..],
                    index,
                    quote,
                    &mut values,
                    end,
                    &mut offsets[row + 1..],
                );
                row += copied;
            }
            let Some(bounds) = records.get(row) else { break };
            let start = bounds[index] as usize + dialect.padding(text, bounds[index] as usize, index > 0);
            let cell = &text[start..bounds[index + 1] as usize - 1];
            if cell.is_empty() || self.null.as_ref().is_some_and(|null| null.as_bytes() == cell) {
                nulls.push(row);
            } else {
                let cell = dialect.unquote(cell);
                values[end..end + cell.len()].copy_from_slice(&cell);
                end += cell.len();
            }
            row += 1;
            offsets[row] = end as i32;
        }
        // What was copied past the end is a neighbouring field, and may be sensitive.
        values[end..].fill(0);
        values.truncate(end);
        let nulls = (!nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(records.len());
            valid.append_n(records.len(), true);
            nulls.iter().for_each(|&row| valid.set_bit(row, false));
            valid.finish().into()
        });
        Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), values.into(), nulls)?))
    }
}

/// Copies a column's cells up to the first that is empty, quoted or long. Returns how many it has copied, and the new
/// end of `values`. The function calls nothing, and so keeps all that it needs in registers.
#[inline(never)]
fn copy_plain_cells(
    text: &[u8],
    records: &[&[u32]],
    index: usize,
    quote: u8,
    values: &mut [u8],
    mut end: usize,
    offsets: &mut [i32],
) -> (usize, usize) {
    for (row, (bounds, offset)) in records.iter().zip(offsets).enumerate() {
        let Some(&[start, next]) = bounds.get(index..index + 2) else { return (row, end) };
        let (start, length) = (start as usize, (next - start - 1) as usize);
        match (text.get(start..start + STRIDE), values.get_mut(end..end + STRIDE)) {
            (Some(block), Some(room)) if (1..=STRIDE).contains(&length) && block[0] != quote => {
                room.copy_from_slice(block)
            }
            _ => return (row, end),
        }
        end += length;
        *offset = end as i32;
    }
    (records.len(), end)
}
