//! Writes JSON. The draft of an array is JSON Lines too, since that can be appended to.

use std::io::{self, BufRead, Write};

use pipeline_api::{
    Batch, Result,
    format::{Compression, Draft, Encoder, Header},
};
use pipeline_data::write_json_text;

pub(super) struct LinesEncoder;

impl Encoder for LinesEncoder {
    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        write_lines(batch, out);
        Ok(())
    }
}

pub(super) struct ArrayEncoder;

impl Encoder for ArrayEncoder {
    fn append(&self, batch: &Batch, header: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        LinesEncoder.append(batch, header, out)
    }

    fn finish(
        &self,
        draft: Draft<'_>,
        _: Option<Compression>,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        out.write_all(b"[")?;
        for (index, line) in draft.bytes.split(b'\n').enumerate() {
            out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
            out.write_all(&line?)?;
        }
        out.write_all(b"\n]\n")
    }
}

/// A null is written as `null`; only an absent field is left out.
fn write_lines(batch: &Batch, out: &mut Vec<u8>) {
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
