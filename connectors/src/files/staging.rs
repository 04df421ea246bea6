//! An output file in the making. Records are appended in a plain form that can be cut back to any commit;
//! whatever needs the whole file (compression, brackets, a wider header, Parquet) is done when it is finished.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufReader, BufWriter, Seek, SeekFrom, Write},
    path::PathBuf,
};

use pipeline_api::{Batch, ChunkReader, Result, RunError, encode_batch};
use pipeline_storage::create_folder;
use serde::{Deserialize, Serialize};

use crate::formats::{Compression, Format, arrange, csv::CsvWriter, json, parquet};

pub(super) struct Encoding {
    pub format: Format,
    /// `None` leaves it to the format.
    pub compression: Option<Compression>,
    pub csv: CsvWriter,
    pub writes_header: bool,
}

impl Encoding {
    pub(super) fn is_csv(&self) -> bool {
        matches!(self.format, Format::Csv | Format::Tsv)
    }

    /// Whether files, put end to end, read as one.
    pub(super) fn is_plain(&self) -> bool {
        (self.is_csv() || self.format == Format::Jsonl)
            && self.compression.is_none_or(|chosen| chosen == Compression::None)
    }

    pub(super) fn extension(&self) -> String {
        let compression = self.compression.filter(|_| self.format != Format::Parquet);
        format!("{}{}", self.format.extension(), compression.map_or("", Compression::ending))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Staged {
    pub path: PathBuf,
    pub rows: u64,
    pub bytes: u64,
    /// CSV's fields, which grow when a record brings a new one.
    pub header: Vec<String>,
    /// How many of them the file started with, and the bytes that their line took.
    pub first_header: Option<(usize, u64)>,
}

impl Staged {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, rows: 0, bytes: 0, header: Vec::new(), first_header: None }
    }

    /// What [`Self::append`] would add for the batch, into `buffer`. It notes any new field.
    pub(super) fn encode(&mut self, batch: &Batch, encoding: &Encoding, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.clear();
        match encoding.format {
            Format::Parquet => encode_batch(
                &Batch::new(batch.columns.clone(), Default::default(), batch.positions().clone()),
                buffer,
            )?,
            Format::Json | Format::Jsonl => json::write_lines(batch, buffer),
            _ => {
                let columns = arrange(batch, &mut self.header);
                if columns.is_empty() && !batch.is_empty() {
                    return Err(RunError::new("records with no fields cannot be written as CSV"));
                }
                if self.first_header.is_none() {
                    if encoding.writes_header {
                        encoding.csv.write_header(&self.header, buffer);
                    }
                    self.first_header = Some((self.header.len(), buffer.len() as u64));
                }
                encoding.csv.write_rows(&columns, batch.len(), buffer);
            }
        }
        Ok(())
    }

    /// The file is opened each time, since a run may have more partitions than it may have open files.
    pub(super) fn append(&mut self, bytes: &[u8], rows: usize) -> Result<()> {
        let failed = || RunError::io("write", &self.path);
        self.path.parent().map_or(Ok(()), create_folder).map_err(failed())?;
        let mut file = OpenOptions::new().append(true).create(true).open(&self.path).map_err(failed())?;
        let length = file.metadata().map_err(failed())?.len();
        if length < self.bytes {
            return Err(RunError::new(format!(
                "the staged file {} has been deleted or cut short",
                self.path.display()
            ))
            .advise("give the run up with --restart"));
        }
        // Whatever lies past the last commit is about to be written again.
        if length > self.bytes {
            file.set_len(self.bytes).map_err(failed())?;
        }
        file.write_all(bytes).map_err(failed())?;
        (self.bytes, self.rows) = (self.bytes + bytes.len() as u64, self.rows + rows as u64);
        Ok(())
    }

    /// Goes on in a copy. The next [`Self::append`] reports a file that has been deleted.
    pub(super) fn move_on(&mut self, path: PathBuf) -> Result<()> {
        if self.path.exists() {
            std::fs::copy(&self.path, &path).map_err(RunError::io("write", &path))?;
            self.path = path;
        }
        Ok(())
    }

    pub(super) fn has_widened(&self) -> bool {
        self.first_header.is_some_and(|(width, _)| width < self.header.len())
    }

    /// Returns the finished file: this one if it needs nothing more, and else a new one at `spare`.
    pub(super) fn finish(&self, encoding: &Encoding, spare: PathBuf) -> Result<PathBuf> {
        if encoding.is_plain() && !self.has_widened() {
            return Ok(self.path.clone());
        }
        let out = File::create_new(&spare).map_err(RunError::io("write", &spare))?;
        let compress = || match encoding.compression {
            Some(Compression::Gzip) => self
                .copy(encoding, flate2::write::GzEncoder::new(&out, Default::default()))?
                .finish()
                .map(drop),
            Some(Compression::Zstd) => self.copy(encoding, zstd::Encoder::new(&out, 0)?)?.finish().map(drop),
            _ => self.copy(encoding, &out).map(drop),
        };
        match encoding.format {
            Format::Parquet => parquet::write(
                || Ok(ChunkReader::open_files(vec![self.path.clone()], self.rows)),
                encoding.compression,
                out,
            )?,
            _ => compress().map_err(RunError::io("write", &spare))?,
        }
        Ok(spare)
    }

    fn copy<W: Write>(&self, encoding: &Encoding, out: W) -> io::Result<W> {
        let (mut plain, mut out) = (BufReader::new(File::open(&self.path)?), BufWriter::new(out));
        match self.first_header {
            Some((_, header_bytes)) if self.has_widened() => {
                let mut header = Vec::new();
                if encoding.writes_header {
                    encoding.csv.write_header(&self.header, &mut header);
                }
                out.write_all(&header)?;
                plain.seek(SeekFrom::Start(header_bytes))?;
                encoding.csv.widen(plain, self.header.len(), &mut out)?;
            }
            _ if encoding.format == Format::Json => json::lines_to_array(plain, &mut out)?,
            _ => _ = io::copy(&mut plain, &mut out)?,
        }
        out.into_inner().map_err(io::IntoInnerError::into_error)
    }
}
