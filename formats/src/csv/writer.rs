//! Writes batches as CSV: LF line ends, and quotes only where they are needed.

use std::{
    borrow::Cow,
    io::{self, BufRead, Write},
};

use arrow_array::Array;
use pipeline_api::Batch;
use pipeline_data::{Column, Decimal, Value};

use super::STRIDE;

pub(super) struct CsvWriter {
    delimiter: u8,
    /// For each byte, whether a cell that holds the byte needs quotes.
    specials: [bool; 256],
    defuses_formulas: bool,
    /// The setting `null`, which may be empty.
    null: Option<String>,
}

/// A column's cells as they will stand in the file.
struct Rendered<'a> {
    bytes: Cow<'a, [u8]>,
    offsets: Cow<'a, [i32]>,
}

impl CsvWriter {
    pub(super) fn new(delimiter: u8, defuses_formulas: bool, null: Option<String>) -> Self {
        Self {
            null,
            defuses_formulas,
            delimiter,
            specials: std::array::from_fn(|byte| [delimiter, b'"', b'\n', b'\r'].contains(&(byte as u8))),
        }
    }

    /// What stands for null, if that is not an empty cell.
    fn null_marker(&self) -> Option<&[u8]> {
        self.null.as_deref().map(str::as_bytes).filter(|marker| !marker.is_empty())
    }

    /// The records that would be written as blank rows, which readers skip. There are none if `null` is set.
    pub(super) fn unwanted_blank_rows(&self, batch: &Batch) -> Vec<usize> {
        let mut rows: Vec<usize> = if self.null.is_none() { (0..batch.len()).collect() } else { Vec::new() };
        // A line of spaces is a record in a file of one column.
        let skips_spaces = batch.columns.len() > 1 || batch.is_sparse;
        let is_spaces =
            |text: &str| skips_spaces && !text.is_empty() && text.bytes().all(|byte| byte == b' ');
        for cells in batch.columns.iter().map(Column::cells) {
            rows.retain(|&row| match cells.get(row) {
                Value::String(text) => is_spaces(&text),
                value => value.is_null(),
            });
        }
        rows
    }

    pub(super) fn write_header(&self, names: &[String], out: &mut Vec<u8>) {
        for (index, name) in names.iter().enumerate() {
            out.extend((index > 0).then_some(self.delimiter));
            let start = out.len();
            out.extend_from_slice(name.as_bytes());
            self.quote_if_needed(start, out);
        }
        out.push(b'\n');
    }

    /// Copies rows that this writer wrote, adding empty cells to each until the row has `width` cells.
    pub(super) fn widen(&self, rows: impl BufRead, width: usize, out: &mut dyn Write) -> io::Result<()> {
        let (mut is_quoted, mut cells) = (false, 1);
        for line in rows.split(b'\n') {
            let mut line = line?;
            for &byte in &line {
                is_quoted ^= byte == b'"';
                cells += usize::from(byte == self.delimiter && !is_quoted);
            }
            if !is_quoted {
                line.resize(
                    line.len() + width.saturating_sub(std::mem::replace(&mut cells, 1)),
                    self.delimiter,
                );
            }
            line.push(b'\n');
            out.write_all(&line)?;
        }
        Ok(())
    }

    pub(super) fn write_rows(&self, columns: &[Column], rows: usize, out: &mut Vec<u8>) {
        let rendered: Vec<Rendered<'_>> = columns.iter().map(|column| self.render(column, rows)).collect();
        let size: usize =
            rendered.iter().map(|column| (column.offsets[rows] - column.offsets[0]) as usize + rows).sum();
        let mut at = out.len();
        out.resize(at + size + STRIDE, 0);
        let rendered: Vec<(&[u8], &[i32])> =
            rendered.iter().map(|column| (&*column.bytes, &*column.offsets)).collect();
        for row in 0..if rendered.is_empty() { 0 } else { rows } {
            at = join_cells(&rendered, row, self.delimiter, out, at);
            out[at - 1] = b'\n';
        }
        out.truncate(at);
    }

    /// Renders a column of text whose cells need quotes only if they hold a special byte. Most columns have no such
    /// byte, and are used without a copy.
    fn render_texts<'a>(&self, text: &'a [u8], bounds: &'a [i32]) -> Rendered<'a> {
        let end = bounds[bounds.len() - 1] as usize;
        let first = bounds[0] as usize;
        let mut delimiters =
            memchr::memchr_iter(self.delimiter, &text[first..end]).map(|at| first + at).peekable();
        let mut others =
            memchr::memchr3_iter(b'"', b'\n', b'\r', &text[first..end]).map(|at| first + at).peekable();
        let mut next_special = |from: usize| {
            while delimiters.next_if(|at| *at < from).or_else(|| others.next_if(|at| *at < from)).is_some() {}
            delimiters.peek().into_iter().chain(others.peek()).min().copied()
        };
        let (mut row, mut special) = (0, next_special(first));
        if special.is_none() {
            return Rendered { bytes: text.into(), offsets: bounds.into() };
        }
        let (mut bytes, mut offsets) = (Vec::with_capacity(end + end / 8), Vec::with_capacity(bounds.len()));
        offsets.push(0);
        loop {
            let plain =
                bounds[row + 1..].iter().take_while(|bound| special.is_none_or(|at| **bound as usize <= at));
            let (start, shift, known) =
                (bounds[row] as usize, bytes.len() as i32 - bounds[row], offsets.len());
            offsets.extend(plain.map(|bound| bound + shift));
            row += offsets.len() - known;
            bytes.extend_from_slice(&text[start..bounds[row] as usize]);
            if special.is_none() {
                return Rendered { bytes: bytes.into(), offsets: offsets.into() };
            }
            let start = bytes.len();
            bytes.extend_from_slice(&text[bounds[row] as usize..bounds[row + 1] as usize]);
            self.quote_if_needed(start, &mut bytes);
            offsets.push(bytes.len() as i32);
            row += 1;
            special = next_special(bounds[row] as usize);
        }
    }

    fn render<'a>(&self, column: &'a Column, rows: usize) -> Rendered<'a> {
        let cells = column.cells();
        let marker = self.null_marker();
        if !self.defuses_formulas
            && marker.is_none()
            && let Some(array) = cells.as_text()
        {
            let (bytes, offsets) = (array.value_data(), array.value_offsets());
            let empty = offsets.windows(2).filter(|pair| pair[0] == pair[1]).count();
            let nulls_are_empty = array.nulls().is_none_or(|nulls| {
                (!nulls.inner()).set_indices().all(|row| offsets[row] == offsets[row + 1])
            });
            if empty == array.null_count() && nulls_are_empty {
                return self.render_texts(bytes, offsets);
            }
        }
        let (mut bytes, mut offsets) = (Vec::with_capacity(rows * 24), Vec::with_capacity(rows + 1));
        // Numbers, dates and flags hold nothing that a usual delimiter would clash with.
        let is_safe = b",;\t|".contains(&self.delimiter)
            && pipeline_data::column_type(&column.values)
                .is_some_and(|kind| kind.is_numeric() || kind.is_temporal());
        offsets.push(0);
        for row in 0..rows {
            let start = bytes.len();
            cells.write_text(row, &mut bytes);
            if !is_safe && !cells.is_null(row) {
                self.quote_if_needed(start, &mut bytes);
            }
            match marker {
                Some(marker) if cells.is_null(row) => bytes.extend_from_slice(marker),
                // Text that spells the marker, or is all spaces, is quoted so that it is read as neither null nor blank.
                Some(marker)
                    if bytes[start..] == *marker || bytes[start..].iter().all(|byte| *byte == b' ') =>
                {
                    bytes.insert(start, b'"');
                    bytes.push(b'"');
                }
                _ => {}
            }
            offsets.push(bytes.len() as i32);
        }
        Rendered { bytes: bytes.into(), offsets: offsets.into() }
    }

    /// Defuses and quotes, where needed, the cell at the end of `out`, which starts at `start`.
    #[inline]
    fn quote_if_needed(&self, start: usize, out: &mut Vec<u8>) {
        // A plain negative number is no formula, even while it is still text.
        if self.defuses_formulas
            && out.get(start).is_some_and(|first| b"=+-@\t\r".contains(first))
            && !std::str::from_utf8(&out[start..])
                .is_ok_and(|text| text.starts_with('-') && Decimal::parse(text).is_some())
        {
            out.insert(start, b'\'');
        }
        if start < out.len() && !out[start..].iter().any(|&byte| self.specials[usize::from(byte)]) {
            return;
        }
        if memchr::memchr(b'"', &out[start..]).is_some() {
            let text = out.split_off(start);
            out.extend(
                text.iter().flat_map(|&byte| std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 })),
            );
        }
        out.insert(start, b'"');
        out.push(b'"');
    }
}

/// Puts a row's cells at `at`, each with a delimiter after it, and returns where they end.
#[inline(never)]
fn join_cells(
    columns: &[(&[u8], &[i32])],
    row: usize,
    delimiter: u8,
    out: &mut [u8],
    mut at: usize,
) -> usize {
    for (bytes, offsets) in columns {
        let bounds = &offsets[row..row + 2];
        let (start, length) = (bounds[0] as u32 as usize, (bounds[1] - bounds[0]) as u32 as usize);
        match (bytes.get(start..start + STRIDE), &mut out[at..][..STRIDE]) {
            (Some(block), room) if length < STRIDE => {
                room.copy_from_slice(block);
                room[length] = delimiter;
            }
            _ => put_long_cell(&bytes[start..start + length], delimiter, &mut out[at..]),
        }
        at += length + 1;
    }
    at
}

#[cold]
fn put_long_cell(cell: &[u8], delimiter: u8, out: &mut [u8]) {
    out[..cell.len()].copy_from_slice(cell);
    out[cell.len()] = delimiter;
}
