//! Turns a stream of CSV into batches of text columns, and its bad rows into error records.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::{BooleanBufferBuilder, OffsetBuffer};
use pipeline_api::{Batch, Limits, Output, Result};
use pipeline_data::{Column, Fault};

use super::{
    CsvOptions, STRIDE,
    layout::{Layout, SAMPLE_ROWS},
    tokenizer::{Dialect, Kind, Row, Tokens},
};
use crate::formats::{Position, Reader, Window, window::SAMPLE_BYTES};

pub(crate) struct CsvReader {
    window: Window,
    /// `None` for a file with no rows at all.
    layout: Option<Layout>,
    names: Vec<Arc<str>>,
    tokens: Tokens,
    null: Option<String>,
    skipped_lines: usize,
    has_emitted: bool,
}

impl Reader for CsvReader {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        output.note("lines skipped", std::mem::take(&mut self.skipped_lines));
        let Some(dialect) = self.layout.as_ref().map(|layout| layout.dialect) else { return Ok(None) };
        loop {
            self.tokens.scan(self.window.text(), self.window.is_last, limits.batch_rows, dialect);
            if !self.tokens.rows.is_empty() || self.window.is_last {
                break;
            }
            if !self.window.grow(limits.batch_bytes)? {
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
        self.window.advance(self.tokens.length, self.tokens.lines);
        Ok(Some(batch))
    }

    fn is_exhausted(&self) -> bool {
        self.window.is_exhausted()
    }

    fn position(&self) -> Position {
        self.window.position()
    }

    fn resume(&mut self, position: Position) -> Result<bool> {
        self.skipped_lines = 0;
        self.window.resume(position)
    }

    fn checksum(&mut self) -> Result<u32> {
        self.window.checksum_to_end()
    }
}

impl CsvReader {
    /// Reads up to the first record.
    pub(crate) fn open(window: Window, options: &CsvOptions) -> Result<Self> {
        let (tokens, null) = (Tokens::default(), options.null.clone());
        let mut reader = Self {
            window,
            layout: None,
            names: Vec::new(),
            tokens,
            null,
            skipped_lines: 0,
            has_emitted: false,
        };
        let options = reader.skip_preamble(options.clone())?;
        reader.find_layout(&options)?;
        Ok(reader)
    }

    /// Passes over `skip_lines`, and the `sep=;` line in which Excel is told the delimiter.
    fn skip_preamble(&mut self, mut options: CsvOptions) -> Result<CsvOptions> {
        let window = &mut self.window;
        window.fill(SAMPLE_BYTES)?;
        let mut lines = options.skip_lines.unwrap_or(0);
        let first = window.text().strip_prefix(b"\"").unwrap_or(window.text());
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
        while window.line <= lines && !window.is_exhausted() {
            window.skip_line(None)?;
            self.skipped_lines += 1;
        }
        Ok(options)
    }

    fn find_layout(&mut self, options: &CsvOptions) -> Result<()> {
        let (window, mut bytes) = (&mut self.window, SAMPLE_BYTES);
        loop {
            window.fill(bytes)?;
            let line_ends = memchr::memchr2_iter(b'\n', b'\r', window.text()).take(SAMPLE_ROWS).count();
            let can_grow = !window.is_last && bytes < window.reach();
            // Wide rows need a larger sample to show a title, a header and a record.
            if line_ends < 8 && can_grow {
                bytes *= 2;
                continue;
            }
            let layout = Layout::find(window.text(), window.is_last, window.line, options)
                .map_err(|cause| window.error(cause))?;
            let blank_dialect = options.dialect(b',');
            let (dialect, rows) = layout
                .as_ref()
                .map_or((blank_dialect, SAMPLE_ROWS), |layout| (layout.dialect, layout.leading_rows));
            self.tokens.scan(window.text(), window.is_last, rows, dialect);
            window.advance(self.tokens.length, self.tokens.lines);
            self.skipped_lines +=
                layout.as_ref().map_or(self.tokens.rows.len(), |layout| layout.skipped_rows);
            if layout.is_some() || window.is_exhausted() {
                self.names =
                    layout.iter().flat_map(|layout| &layout.names).map(|name| name.as_str().into()).collect();
                self.layout = layout;
                return Ok(());
            }
            if self.tokens.rows.is_empty() && !can_grow {
                return Err(window.error(
                    "its first row never ends; check that it is CSV, and that every quote is closed",
                ));
            }
            bytes *= if self.tokens.rows.is_empty() { 2 } else { 1 };
        }
    }

    fn skip_huge_record(&mut self, quote: Option<u8>, output: &mut Output) -> Result<()> {
        let window = &mut self.window;
        let line = window.line;
        // Past an open quote there is no telling where the next record starts.
        if memchr::memchr2(b'\n', b'\r', &window.text()[..window.reach()]).is_some()
            || window.skip_line(quote)? % 2 == 1
        {
            let error = window.error(format!(
                "the quote that opens on line {line} is not closed within {} bytes",
                window.reach()
            ));
            return Err(error
                .advise("close the quote; or raise `max_record_bytes`, if the value really is that long"));
        }
        window.reject(line, window.too_large(), b"", output);
        Ok(())
    }

    fn assemble(&self, output: &mut Output) -> Result<Batch> {
        let Some(layout) = &self.layout else { return Ok(Batch::default()) };
        let (window, tokens) = (&self.window, &self.tokens);
        let all_text = window.is_text(&window.text()[..tokens.length]);
        let (mut records, mut lines) =
            (Vec::with_capacity(tokens.rows.len()), Vec::with_capacity(tokens.rows.len()));
        for row in &tokens.rows {
            let raw = &window.text()[tokens.span(row)];
            let is_blank = || {
                raw.iter()
                    .all(|&byte| byte == layout.dialect.delimiter || (byte == b' ' && self.names.len() > 1))
            };
            if row.kind == Kind::Comment || is_blank() {
                output.note("lines skipped", 1);
            } else if let Some(fault) =
                self.flaw(row, layout).or_else(|| (!all_text && !window.is_text(raw)).then(Window::not_text))
            {
                window.reject(window.line + row.line, fault, raw, output);
            } else {
                records.push(tokens.bounds(row));
                lines.push(window.line + row.line);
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
        Ok(Batch::new(columns.collect::<Result<_>>()?, window.source.clone(), lines))
    }

    #[inline]
    fn flaw(&self, row: &Row, layout: &Layout) -> Option<Fault> {
        let (named, width) = (self.names.len(), row.width());
        let is_filled = |index| {
            !layout.dialect.unquote(&self.window.text()[self.tokens.cell(row, index)]).trim_ascii().is_empty()
        };
        match row.kind {
            Kind::UnclosedQuote => Some(Fault::new("quote", "a quote is never closed")),
            Kind::TextAfterQuote => Some(Fault::new(
                "quote",
                "text follows a closing quote; a quote inside quotes is written twice",
            )),
            _ if self.tokens.span(row).len() > self.window.most_bytes => Some(self.window.too_large()),
            _ if width < named || width > layout.width || (named..width).any(is_filled) => {
                let plural = if width == 1 { "" } else { "s" };
                Some(Fault::new(
                    "field_count",
                    format!("the row has {width} field{plural}, and {named} are expected"),
                ))
            }
            _ => None,
        }
    }

    fn column(&self, records: &[&[u32]], index: usize, size: usize, dialect: Dialect) -> Result<ArrayRef> {
        let text = self.window.text();
        let (mut values, mut offsets, mut nulls) =
            (vec![0; size + STRIDE], vec![0; records.len() + 1], Vec::new());
        // No cell starts with a line break, so that stands for "none".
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

/// Copies a column's cells up to the first that is empty, quoted or long. Returns how many, and where the values now end.
/// It calls nothing, and so keeps all that it needs in registers.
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
