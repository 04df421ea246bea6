//! Writes one file, or part files in a folder. Each is staged, and appears whole or not at all.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_api::{
    Batch, Builder, Chunk, Destination, DestinationProperties, Distribution, Guarantee, OneOrMany,
    OpenContext, Output, Prepared, Reason, Rejects, Result, Role, RunError, SafeRepeats, Spool, Stage,
    StageSettings, StateEntry, Target, WriteMode,
};
use pipeline_data::{Column, Fault, FieldPath};
use pipeline_storage::{self as storage, STANDARD};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    overlap, partitions,
    place::{Finished, Place},
    staging::{Encoding, Staged},
};
use crate::formats::{
    Compression, Format,
    csv::{CsvWriter, single_byte},
};

const LONGEST_NAME: usize = 255;
const MARK: &str = "staged";

/// Writes records to a disk, to S3, or to standard output.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileDestinationSettings {
    /// One file, which is replaced when the run succeeds; or a folder, ending in `/`, which gains part files
    /// as the run goes. Local, or `s3://bucket/...`; or `-` for standard output.
    path: String,
    /// The default goes by the file's extension, and is otherwise `csv`.
    format: Option<Format>,
    /// The default goes by a file's `.gz` or `.zst`; it is otherwise `none`, or Snappy for Parquet.
    compression: Option<Compression>,
    /// For a folder: starts a new part rather than pass this size, counted before compression.
    #[schemars(range(min = 1))]
    max_file_bytes: Option<u64>,
    /// For a folder: fields whose values name subfolders, as in `region=EU/`.
    #[serde(default)]
    partition_by: OneOrMany<String>,
    /// For CSV, the character between cells.
    delimiter: Option<String>,
    /// For CSV, whether to write a header. The default is true.
    header: Option<bool>,
    /// For CSV, the text that stands for null, such as `\N`. By default null is an empty cell, and a record with
    /// nothing but nulls is a bad record, since readers skip its blank row. `""` writes that row all the same.
    null: Option<String>,
    /// For CSV that people will open in a spreadsheet: puts `'` before text that would run as a formula.
    #[serde(default)]
    defuse_formulas: bool,
}

impl StageSettings for FileDestinationSettings {
    const TYPE: &'static str = "file_destination";
    const ROLE: Role = Role::Destination;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let storage = builder.check(&["path"], storage::for_location(&self.path, &builder.network()))?;
        let is_folder = self.path.ends_with('/');
        if !is_folder && Path::new(&self.path).is_dir() {
            return builder.error(&["path"], "`path` is a folder; end it with `/` to write part files there");
        }
        let format = match self
            .format
            .or_else(|| if is_folder { Some(Format::Csv) } else { Format::of_path(&self.path) })
        {
            None => return builder.error(
                &["path"],
                "the extension doesn't tell the format; set `format`, or end `path` with `/` for a folder",
            ),
            Some(Format::Excel) => {
                return builder.error(
                    &["path"],
                    "workbooks cannot be written; write CSV with \"defuse_formulas\": true",
                );
            }
            Some(format) => format,
        };
        let delimiter = single_byte("delimiter", self.delimiter.as_deref(), builder)
            .unwrap_or(if format == Format::Tsv { b'\t' } else { b',' });
        let encoding = Encoding {
            format,
            compression: self.compression.or(Compression::of_path(&self.path)),
            csv: CsvWriter::new(delimiter, self.defuse_formulas, self.null.clone()),
            writes_header: self.header.unwrap_or(true),
        };
        if delimiter == b'"'
            || (!encoding.is_csv()
                && (self.delimiter.is_some()
                    || self.header.is_some()
                    || self.null.is_some()
                    || self.defuse_formulas))
        {
            builder.complain(
                &["format"],
                "`delimiter`, `header`, `null` and `defuse_formulas` are for CSV, whose delimiter cannot be a quote",
            );
        }
        if self
            .null
            .is_some_and(|null| null.bytes().any(|byte| [delimiter, b'"', b'\n', b'\r'].contains(&byte)))
        {
            builder.complain(&["null"], "`null` cannot hold the delimiter, a quote or a line break");
        }
        if !is_folder && (self.max_file_bytes.is_some() || !self.partition_by.items().is_empty()) {
            builder.complain(
                &["path"],
                "`max_file_bytes` and `partition_by` need a folder; end `path` with `/`",
            );
        }
        let mode = match is_folder {
            true => Mode::Parts,
            false if self.path == STANDARD && encoding.is_plain() => Mode::Stream,
            false => Mode::Whole,
        };
        let place = Place { location: self.path, storage, extension: encoding.extension() };
        let stage = builder.stage_name().to_owned();
        let partition_by: Vec<FieldPath> = self
            .partition_by
            .items()
            .iter()
            .filter_map(|field| builder.field(&["partition_by"], field))
            .collect();
        let subfolder: String = partition_by
            .iter()
            .map(|field| partitions::folder_name(&field.to_string(), "x".into()) + "/")
            .collect();
        overlap::add_output(place.location_of(&subfolder, overlap::SOME_LABEL, 0, &stage), builder);
        Some(Stage::Destination(Box::new(FileDestination {
            stage,
            staging_folder: place.storage.staging_folder(&place.location),
            target: Arc::new(Mutex::new(place.clone())),
            partition_by,
            most_bytes: self.max_file_bytes.unwrap_or(u64::MAX),
            place,
            mode,
            encoding,
            open: IndexMap::new(),
            full: Vec::new(),
            empty: None,
            has_printed: false,
            is_inherited: false,
            buffer: Vec::new(),
        })))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// One file, handed over at the end.
    Whole,
    /// New files at each commit.
    Parts,
    /// Each commit continues the one before, on standard output.
    Stream,
}

struct FileDestination {
    stage: String,
    place: Place,
    target: Arc<Mutex<Place>>,
    staging_folder: Option<PathBuf>,
    mode: Mode,
    encoding: Encoding,
    partition_by: Vec<FieldPath>,
    most_bytes: u64,
    /// By subfolder.
    open: IndexMap<String, Staged>,
    full: Vec<(String, Staged)>,
    /// The fields for a single file that gets no rows.
    empty: Option<Batch>,
    /// A stream's header has gone out, and cannot grow.
    has_printed: bool,
    /// The open file was staged by another process, which may yet wake and write to it.
    is_inherited: bool,
    buffer: Vec<u8>,
}

fn folder_name(column: &Column, row: usize) -> String {
    partitions::folder_name(&column.name, column.cells().get(row))
}

impl FileDestination {
    fn partition_columns(&self, batch: &Batch) -> Result<Vec<Column>> {
        self.partition_by
            .iter()
            .map(|path| Ok(Column { name: path.to_string().into(), ..batch.field(path)? }))
            .collect()
    }

    fn staged(&mut self, subfolder: &str, spool: &dyn Spool) -> Result<Staged> {
        let folder = self.staging_folder.as_deref();
        if let Some(staged) = self.open.get_mut(subfolder) {
            if std::mem::take(&mut self.is_inherited) {
                staged.path = spool.locate(&staged.path);
                staged.move_on(spool.lasting_path(folder))?;
            }
            return Ok(staged.clone());
        }
        if folder.is_some() {
            self.place.storage.probe(&self.place.location)?;
        }
        Ok(Staged::new(if self.mode == Mode::Whole {
            spool.lasting_path(folder)
        } else {
            spool.chunk_path(folder)
        }))
    }

    /// Halves the batch until it fits the open part, and starts a new one when a single record doesn't.
    fn append(&mut self, subfolder: &str, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        let mut staged = self.staged(subfolder, spool)?;
        staged.encode(batch, &self.encoding, &mut self.buffer)?;
        let overflows = staged.bytes + self.buffer.len() as u64 > self.most_bytes;
        if overflows && batch.len() > 1 {
            let half = batch.len() / 2;
            return Ok(self.append(subfolder, &batch.slice(0, half)?, spool)?
                + self.append(subfolder, &batch.slice(half, batch.len() - half)?, spool)?);
        }
        if overflows && staged.rows > 0 {
            self.full.extend(self.open.swap_remove_entry(subfolder));
            return self.append(subfolder, batch, spool);
        }
        if self.has_printed && staged.has_widened() {
            return Err(RunError::new(format!(
                "the records of {} have a field that the header already printed lacks",
                batch.source.name
            ))
            .advise("fix the fields with a field_mapper, or write to a file or as JSON Lines"));
        }
        staged.append(&self.buffer, batch.len())?;
        self.open.insert(subfolder.to_owned(), staged);
        Ok(self.buffer.len())
    }

    fn hand_over(&mut self, spool: &dyn Spool) -> Result<Option<Chunk>> {
        let staged: Vec<(String, Staged)> = self.full.drain(..).chain(self.open.drain(..)).collect();
        let (list, mut finished) = (spool.chunk_path(None), Vec::new());
        let mut chunk = Chunk { stage: self.stage.clone(), files: vec![list.clone()], ..Chunk::default() };
        for (subfolder, staged) in staged {
            if self.mode == Mode::Stream {
                let first_header = Some((staged.header.len(), 0));
                self.has_printed = true;
                self.open.insert(
                    String::new(),
                    Staged {
                        header: staged.header.clone(),
                        first_header,
                        ..Staged::new(spool.chunk_path(None))
                    },
                );
                if !staged.path.exists() {
                    continue;
                }
            }
            let path = staged.finish(&self.encoding, spool.chunk_path(self.staging_folder.as_deref()))?;
            // A single file's plain form must outlast a crash before the seal.
            if path != staged.path && self.mode != Mode::Whole {
                _ = std::fs::remove_file(&staged.path);
            }
            chunk.rows += staged.rows;
            chunk.files.push(path.clone());
            finished.push(Finished {
                version: storage::version_of(&path).unwrap_or_default(),
                path,
                subfolder,
            });
        }
        if finished.is_empty() {
            return Ok(None);
        }
        std::fs::write(&list, serde_json::to_vec(&finished).map_err(RunError::internal)?)
            .map_err(RunError::io("write", &list))?;
        Ok(Some(chunk))
    }
}

impl Destination for FileDestination {
    fn properties(&self) -> DestinationProperties {
        let path = &self.place.location;
        let location = if self.staging_folder.is_some() {
            storage::absolute(path).display().to_string()
        } else {
            path.clone()
        };
        let guarantee = match self.mode {
            _ if path == STANDARD => Guarantee::AtLeastOnce("a crash while printing repeats that commit"),
            Mode::Whole => Guarantee::ExactlyOnce("the file is replaced, whole, when the run succeeds"),
            Mode::Parts | Mode::Stream => Guarantee::ExactlyOnce("each commit adds whole part files"),
        };
        let one_file = Distribution::Never(
            "it writes one file; name a folder, ending in `/`, for each shard's part files",
        );
        let replace = WriteMode::Replace { incremental_advice: "write to a folder, ending in `/`" };
        let (safe_repeats, write_mode, distribution) = match self.mode {
            Mode::Whole => (SafeRepeats::SameInput, replace, one_file),
            Mode::Parts => (SafeRepeats::SameCommit, WriteMode::Update, Distribution::Anywhere),
            Mode::Stream => (SafeRepeats::None, WriteMode::Update, one_file),
        };
        DestinationProperties {
            write_mode,
            distribution,
            staging_folder: self.staging_folder.clone(),
            ..DestinationProperties::new(location, guarantee, safe_repeats)
        }
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.target.clone())
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        if let Some(mark) = context.state.this_run.get(MARK) {
            self.open.insert(String::new(), serde_json::from_str(mark).map_err(RunError::internal)?);
            self.is_inherited = true;
        }
        Ok(())
    }

    fn probe(&mut self) -> Result<()> {
        self.place.storage.probe(&self.place.location)
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let mut rejects = Rejects::default();
        for column in self.partition_columns(&batch)? {
            for row in (0..batch.len()).filter(|&row| folder_name(&column, row).len() > LONGEST_NAME) {
                rejects.add(
                    row,
                    Reason::new(
                        Fault::new("too_large", "too long for the name of a folder"),
                        Some(&column.name),
                    ),
                );
            }
        }
        if self.encoding.is_csv() {
            let cause = "every field is null or blank, and readers of CSV skip such a row; set `null` to a text that \
                         stands for null, or to \"\" to write the blank row";
            for row in self.encoding.csv.unwanted_blank_rows(&batch) {
                rejects.add(row, Reason::new(Fault::new("blank_row", cause), None));
            }
        }
        output.emit_survivors(&batch, &batch, rejects)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        if batch.is_empty() {
            let blank = |column: &Column| {
                Column::new(column.name.clone(), arrow_array::new_empty_array(column.values.data_type()))
            };
            self.empty.get_or_insert_with(|| {
                Batch::new(batch.columns.iter().map(blank).collect(), Arc::default(), Vec::new())
            });
            return Ok(0);
        }
        let columns = self.partition_columns(batch)?;
        if columns.is_empty() {
            return self.append("", batch, spool);
        }
        let mut partitions: IndexMap<String, Vec<usize>> = IndexMap::new();
        for row in 0..batch.len() {
            partitions
                .entry(columns.iter().map(|column| folder_name(column, row) + "/").collect())
                .or_default()
                .push(row);
        }
        let mut batch = batch.clone();
        // Readers of Parquet take the field from the folder's name, and refuse to find it in the file too.
        if self.encoding.format == Format::Parquet && batch.columns.len() > columns.len() {
            let named: Vec<usize> = self
                .partition_by
                .iter()
                .filter(|path| !path.is_nested())
                .filter_map(|path| path.position(&batch.columns))
                .collect();
            batch.columns = batch
                .columns
                .into_iter()
                .enumerate()
                .filter(|(index, _)| !named.contains(index))
                .map(|(_, column)| column)
                .collect();
        }
        partitions
            .into_iter()
            .map(|(subfolder, rows)| self.append(&subfolder, &batch.take(rows)?, spool))
            .sum()
    }

    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared> {
        if self.mode == Mode::Whole && !last {
            let mark = |staged| StateEntry { key: MARK.into(), value: serde_json::json!(staged).to_string() };
            let also_sync = self.open.values().map(|staged| staged.path.clone()).collect();
            return Ok(Prepared { chunk: None, state: self.open.values().map(mark).collect(), also_sync });
        }
        if last && (self.mode == Mode::Whole || (self.mode == Mode::Stream && self.open.is_empty())) {
            let mut staged = self.staged("", spool)?;
            self.buffer.clear();
            if let Some(empty) =
                self.empty.as_ref().filter(|empty| staged.rows == 0 && !empty.columns.is_empty())
            {
                staged.encode(empty, &self.encoding, &mut self.buffer)?;
            }
            // Even with nothing to add, this makes the file, or cuts it back to the last commit.
            staged.append(&self.buffer, 0)?;
            self.open.insert(String::new(), staged);
        }
        Ok(Prepared { chunk: self.hand_over(spool)?, ..Prepared::default() })
    }
}
