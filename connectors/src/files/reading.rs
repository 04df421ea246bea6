//! A set of files, and how to read each: what `file_origin` and a lookup's `file` share.

use std::{path::Path, sync::Arc};

use encoding_rs::Encoding;
use pipeline_api::{
    Builder, DuplicateKeys, FileInfo, Glob, Result, RunError, Source, Storage, read_error, selects_input,
};
use pipeline_storage as storage;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{lake, partitions};
use crate::formats::{
    Format, Reader, Window,
    csv::{CsvOptions, CsvReader, CsvSettings},
    decode, excel,
    json::JsonReader,
    parquet::ParquetReader,
};

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct FilesSettings {
    /// A file, a folder, or a pattern with `*`, `?` and `**`; local, or `s3://bucket/...`; or `-` for standard input.
    #[schemars(transform = selects_input)]
    path: String,
    /// The default goes by each file's extension, and is `csv` for standard input.
    format: Option<Format>,
    /// The text encoding, such as `windows-1252`. The default is UTF-8, or what a byte-order mark says.
    encoding: Option<String>,
    /// A larger record of CSV or JSON is an error. The default is 16 MiB.
    #[schemars(range(min = 1, max = 536_870_912))]
    max_record_bytes: Option<usize>,
    /// For Excel, the sheet's name. It is needed if several hold data.
    sheet: Option<String>,
    /// For JSON, what becomes of an object that has the same key twice. The default is `error`.
    duplicate_keys: Option<DuplicateKeys>,
    #[serde(flatten)]
    csv: CsvSettings,
}

impl FilesSettings {
    pub(crate) fn at(path: String) -> Self {
        Self { path, ..Self::default() }
    }

    /// `sensitive` says that the text of a bad record may hold a sensitive value.
    pub(crate) fn build(self, sensitive: bool, builder: &mut Builder<'_>) -> Option<Files> {
        builder.may_change("max_record_bytes");
        builder.may_change("duplicate_keys");
        let csv = self.csv.build(builder);
        let encoding = self.encoding.and_then(|label| {
            let found = Encoding::for_label_no_replacement(label.as_bytes());
            found.or_else(|| {
                builder.error(
                    &["encoding"],
                    format!(
                        "unknown encoding `{label}`; some are utf-8, utf-16le, windows-1252 and shift_jis"
                    ),
                )
            })
        });
        let is_folder = Path::new(&self.path).is_dir()
            || self.path.strip_prefix("s3://").is_some_and(|rest| !rest.contains('/'));
        let path = if is_folder && !self.path.ends_with('/') { format!("{}/", self.path) } else { self.path };
        // As from `${INPUT}/*.csv`, when INPUT ends in a slash too.
        let path = path.replace("//*", "/*");
        Some(Files {
            storage: builder.check(&["path"], storage::for_location(&path, &builder.network()))?,
            glob: builder.check(&["path"], Glob::new(&path))?,
            path,
            format: self.format,
            encoding,
            most_bytes: self.max_record_bytes.unwrap_or(16 << 20),
            sheet: self.sheet,
            duplicate_keys: self.duplicate_keys.unwrap_or(DuplicateKeys::Error),
            csv,
            sensitive,
        })
    }
}

pub(crate) struct Files {
    pub path: String,
    pub storage: Arc<dyn Storage>,
    pub glob: Glob,
    format: Option<Format>,
    encoding: Option<&'static Encoding>,
    most_bytes: usize,
    sheet: Option<String>,
    duplicate_keys: DuplicateKeys,
    csv: CsvOptions,
    sensitive: bool,
}

impl Files {
    pub(crate) fn list(&self) -> Result<Vec<FileInfo>> {
        let entries = self.storage.list(&self.glob)?;
        // S3 has no folders, so a prefix may be given without its `/`.
        if entries.is_empty() && !self.glob.has_wildcards() && self.path.starts_with("s3://") {
            return self.storage.list(&Glob::new(&format!("{}/", self.path)).map_err(RunError::new)?);
        }
        Ok(entries)
    }

    pub(crate) fn no_match(&self) -> RunError {
        RunError::new(format!("no file matches {}", self.path))
            .advise("check the path; a relative one starts at the working directory")
    }

    pub(crate) fn list_some(&self) -> Result<Vec<FileInfo>> {
        let entries =
            Some(self.list()?).filter(|entries| !entries.is_empty()).ok_or_else(|| self.no_match())?;
        self.check_readable(entries.iter()).map(|()| entries)
    }

    /// Fails for files that cannot be read rightly, as far as that shows without opening them.
    pub(super) fn check_readable<'a>(
        &self,
        mut entries: impl Iterator<Item = &'a FileInfo> + Clone,
    ) -> Result<()> {
        // One file that is named in full is read wherever it lies.
        let may_be_of_table = |entry: &&FileInfo| {
            entry.location != self.path && self.format_of(entry).is_ok_and(|format| format == Format::Parquet)
        };
        lake::refuse_tables(&*self.storage, entries.clone().filter(may_be_of_table))?;
        entries.try_for_each(|entry| self.format_of(entry).map(drop))
    }

    fn format_of(&self, entry: &FileInfo) -> Result<Format> {
        self.format.or_else(|| Format::of_path(&entry.location)).ok_or_else(|| {
            RunError::new(format!("the extension of {} doesn't tell its format", entry.location))
                .advise("set `format`, or narrow `path` with a pattern such as *.csv")
        })
    }

    pub(crate) fn open(&self, entry: &FileInfo) -> Result<Box<dyn Reader>> {
        self.open_as(entry, &entry.location, &entry.version)
    }

    /// `name` and `version` are what its records will say that they were read from.
    pub(super) fn open_as(&self, entry: &FileInfo, name: &str, version: &str) -> Result<Box<dyn Reader>> {
        let source = || Source { version: version.into(), ..Source::file(name) };
        tracing::debug!("reading {}", entry.location);
        let window = |bytes, encoding| -> Result<Window> {
            let input = decode(bytes, encoding).map_err(|error| read_error(&entry.location, error))?;
            Ok(Window::new(input, source(), self.most_bytes, self.sensitive))
        };
        let text = || window(self.storage.open(entry)?, self.encoding);
        let reader: Box<dyn Reader> = match self.format_of(entry)? {
            Format::Csv => Box::new(CsvReader::open(text()?, &self.csv)?),
            Format::Tsv => Box::new(CsvReader::open(
                text()?,
                &CsvOptions { delimiter: self.csv.delimiter.or(Some(b'\t')), ..self.csv.clone() },
            )?),
            Format::Jsonl => Box::new(JsonReader::open(text()?, true, self.duplicate_keys)?),
            Format::Json => Box::new(JsonReader::open(text()?, false, self.duplicate_keys)?),
            Format::Parquet => Box::new(ParquetReader::open(self.storage.open_seekable(entry)?, source())?),
            Format::Excel => {
                let copy = excel::sheet_as_csv(
                    self.storage.open_seekable(entry)?,
                    &entry.location,
                    self.sheet.as_deref(),
                )?;
                let options = CsvOptions {
                    delimiter: Some(b','),
                    quote: Some(b'"'),
                    escape: None,
                    numbers_rows: true,
                    ..self.csv.clone()
                };
                Box::new(CsvReader::open(window(Box::new(copy), None)?, &options)?)
            }
        };
        let folder = if self.glob.has_wildcards() { &self.glob.folder } else { &self.path };
        partitions::with_folder_fields(reader, name.strip_prefix(folder).unwrap_or_default())
    }
}
