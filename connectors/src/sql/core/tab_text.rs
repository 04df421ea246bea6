//! The tab-separated text that PostgreSQL's `COPY` and MySQL's `LOAD DATA` both read.

use std::ops::Range;

use pipeline_api::Batch;
use pipeline_data::{Cells, Value};

/// Appends the rows to `out`. `render` spells each value that is neither text nor null, as the database expects it.
pub(crate) fn write(
    batch: &Batch,
    rows: Range<usize>,
    render: impl Fn(&Value<'_>, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    let columns: Vec<Cells<'_>> = batch.columns.iter().map(|column| column.cells()).collect();
    let mut scratch = Vec::new();
    for row in rows {
        for (index, cells) in columns.iter().enumerate() {
            match cells.get(row) {
                Value::Null => out.extend_from_slice(br"\N"),
                Value::String(text) => escape(text.as_bytes(), out),
                value => {
                    scratch.clear();
                    render(&value, &mut scratch);
                    escape(&scratch, out);
                }
            }
            out.push(if index + 1 < columns.len() { b'\t' } else { b'\n' });
        }
    }
}

fn escape(text: &[u8], out: &mut Vec<u8>) {
    if !text.iter().fold(false, |found, &byte| found | (byte <= b'\r') | (byte == b'\\')) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(br"\\"),
            b'\t' => out.extend_from_slice(br"\t"),
            b'\n' => out.extend_from_slice(br"\n"),
            b'\r' => out.extend_from_slice(br"\r"),
            _ => out.push(byte),
        }
    }
}
