//! File formats: bytes to batches, and batches to bytes.

pub(crate) mod csv;
mod decode;
pub(crate) mod excel;
pub(crate) mod json;
pub(crate) mod parquet;
mod window;

use pipeline_api::{Batch, Limits, Output, Result};
use pipeline_data::{Column, resolve};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    decode::{Decoded, decode},
    window::Window,
};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    /// Delimited text.
    Csv,
    /// CSV with tabs.
    Tsv,
    /// JSON Lines: an object on each line.
    Jsonl,
    /// An array of objects. Objects one after another are read too.
    Json,
    /// Apache Parquet.
    Parquet,
    /// A sheet of an `.xlsx` or `.xls` workbook. It is read, not written.
    Excel,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        [Self::Gzip, Self::Zstd].into_iter().find(|known| path.to_ascii_lowercase().ends_with(known.ending()))
    }

    pub(crate) fn ending(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }
}

impl Format {
    /// By the extension, looking past that of a compression. Standard input and output are CSV.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        let name = path[..path.len() - Compression::of_path(path).map_or(0, |known| known.ending().len())]
            .to_ascii_lowercase();
        match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
            _ if path == pipeline_storage::STANDARD => Some(Self::Csv),
            "csv" | "txt" | "psv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "json" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "xlsx" | "xlsm" | "xls" => Some(Self::Excel),
            _ => None,
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Jsonl => "jsonl",
            Self::Json => "json",
            Self::Parquet => "parquet",
            Self::Excel => "xlsx",
        }
    }
}

/// The start of a record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// In the text, after any decompression and transcoding.
    pub offset: u64,
    pub line: u64,
    /// A checksum of all the text before it, which shows whether a file that has changed is the same that far.
    pub checksum: u32,
}

pub(crate) trait Reader: Send {
    /// The next batch, with its bad rows in `output`. A file whose fields are known gives at least one, even if
    /// that is empty. `None` at the end.
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>>;

    /// True once `read` has nothing more to give.
    fn is_exhausted(&self) -> bool;

    fn position(&self) -> Position;

    /// Goes on from where an earlier reader had got to. False if the file is not the same up to there.
    fn resume(&mut self, position: Position) -> Result<bool>;

    /// A checksum by which a copy of the file is recognised. It may pass over whatever has not been read yet.
    fn checksum(&mut self) -> Result<u32>;
}

/// The batch's columns in the header's order. A field that has no place there is added to its end.
pub(crate) fn arrange(batch: &Batch, header: &mut Vec<String>) -> Vec<Column> {
    if batch.field_names().eq(header.iter().map(String::as_str)) {
        return batch.columns.clone();
    }
    let (known, mut arranged) = (header.len(), vec![None; header.len()]);
    for column in &batch.columns {
        let is_free = |place: &usize| {
            arranged[*place].is_none()
                && (header[*place] == *column.name || batch.field_names().all(|name| name != header[*place]))
        };
        match resolve(&column.name, header[..known].iter().map(String::as_str)).filter(is_free) {
            Some(place) => arranged[place] = Some(column.clone()),
            None => {
                header.push(column.name.to_string());
                arranged.push(Some(column.clone()));
            }
        }
    }
    arranged.into_iter().map(|column| column.unwrap_or_else(|| Column::lacking("", batch.len()))).collect()
}
