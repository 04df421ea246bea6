//! Writes CSV as a draft whose header may grow.

use std::io::{self, SeekFrom, Write};

use pipeline_api::{
    Batch, Reason, Rejects, Result, RunError,
    format::{Compression, Draft, Encoder, Header},
};
use pipeline_data::Fault;

use super::writer::CsvWriter;

pub(super) struct CsvEncoder {
    pub writer: CsvWriter,
    pub writes_header: bool,
}

impl Encoder for CsvEncoder {
    fn reject_unwritable(&self, batch: &Batch, rejects: &mut Rejects) {
        let cause = "every field is null or blank, and readers of CSV skip such a row; set `null` to a text that \
                     stands for null, or to \"\" to write the blank row";
        for row in self.writer.unwanted_blank_rows(batch) {
            rejects.add(row, Reason::new(Fault::new("blank_row", cause), None));
        }
    }

    fn append(&self, batch: &Batch, header: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        let columns = header.arrange(batch)?;
        if columns.is_empty() && !batch.is_empty() {
            return Err(RunError::new("records with no fields cannot be written as CSV"));
        }
        if header.written.is_none() {
            if self.writes_header {
                self.writer.write_header(&header.fields, out);
            }
            header.written = Some((header.fields.len(), out.len() as u64));
        }
        self.writer.write_rows(&columns, batch.len(), out);
        Ok(())
    }

    /// If fields were added part-way, replaces the header and pads the earlier rows.
    fn finish(
        &self,
        draft: Draft<'_>,
        _: Option<Compression>,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        let Draft { bytes, header, .. } = draft;
        match header.written {
            Some((_, header_bytes)) if header.has_widened() => {
                if self.writes_header {
                    let mut line = Vec::new();
                    self.writer.write_header(&header.fields, &mut line);
                    out.write_all(&line)?;
                }
                bytes.seek(SeekFrom::Start(header_bytes))?;
                self.writer.widen(bytes, header.fields.len(), out)
            }
            _ => io::copy(bytes, out).map(drop),
        }
    }
}
