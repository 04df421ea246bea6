//! Stages records in spool files, and hands the finished files over at each commit.

use std::{path::PathBuf, sync::Arc};

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_api::{
    Batch, Chunk, Destination, DestinationProperties, Distribution, Guarantee, OpenContext, Output, Prepared,
    Rejects, Result, RunError, SafeRepeats, Spool, StateEntry, Target, WriteMode,
};
use pipeline_data::Column;
use pipeline_formats::OutputFormat;

use super::{
    shared_file::SharedFile,
    staged::StagedFile,
    target::{FileTarget, FinishedFile},
};
use crate::file::partitions::Partitioner;

/// The state entry that holds a single file's [`StagedFile`].
const STAGED_KEY: &str = "staged";
/// The subfolder of output that has no partitions.
const NO_SUBFOLDER: &str = "";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileMode {
    /// One file, which is handed over at the end of the run.
    Single,
    /// New files at each commit.
    Parts,
    /// Each commit continues the one before, on a stream such as standard output.
    Stream,
}

/// What the settings have decided.
pub(super) struct FileOutput {
    pub stage: String,
    pub target: FileTarget,
    pub mode: FileMode,
    pub format: Arc<OutputFormat>,
    pub shared: Option<SharedFile>,
    pub partitioner: Partitioner,
    pub max_file_bytes: u64,
}

pub(super) struct FileDestination {
    output: FileOutput,
    shared_target: Arc<Mutex<FileTarget>>,
    /// Where files are staged, if not in the state folder.
    staging_folder: Option<PathBuf>,
    /// The file that takes the next records, for each subfolder.
    open: IndexMap<String, StagedFile>,
    /// The parts of this commit that have reached `max_file_bytes`, each with its subfolder.
    full: Vec<(String, StagedFile)>,
    /// A batch with no rows, which gives the fields of a single file that gets no records.
    empty: Option<Batch>,
    /// A stream's header has been handed over, and cannot grow.
    has_sent_header: bool,
    /// The open file was staged by another process, which may yet wake and write to it.
    is_inherited: bool,
    /// The encoded form of the latest batch.
    encoded: Vec<u8>,
}

impl FileDestination {
    pub(super) fn new(output: FileOutput) -> Self {
        Self {
            shared_target: Arc::new(Mutex::new(output.target.clone())),
            staging_folder: output
                .target
                .storage
                .staging()
                .map(|staging| staging.folder_for(&output.target.location)),
            output,
            open: IndexMap::new(),
            full: Vec::new(),
            empty: None,
            has_sent_header: false,
            is_inherited: false,
            encoded: Vec::new(),
        }
    }

    /// A copy of the subfolder's open file, or a new file. Changes to it count once it is put back into `open`.
    fn staged_for(&mut self, subfolder: &str, spool: &dyn Spool) -> Result<StagedFile> {
        let folder = self.staging_folder.as_deref();
        if let Some(staged) = self.open.get_mut(subfolder) {
            if std::mem::take(&mut self.is_inherited) {
                staged.path = spool.locate(&staged.path);
                staged.continue_in_copy(spool.lasting_path(folder))?;
            }
            return Ok(staged.clone());
        }
        let FileOutput { target, mode, .. } = &self.output;
        if folder.is_some() {
            // The staged file will lie beside the location, so a location that cannot be written is refused first.
            target.storage.probe(&target.location)?;
        }
        Ok(StagedFile::new(if *mode == FileMode::Single {
            spool.lasting_path(folder)
        } else {
            spool.chunk_path(folder)
        }))
    }

    /// Halves the batch until it fits the open part, and starts a new part when a single record doesn't fit.
    /// Returns the bytes written.
    fn append(&mut self, subfolder: &str, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        let mut staged = self.staged_for(subfolder, spool)?;
        self.encoded.clear();
        self.output.format.encoder.append(batch, &mut staged.header, &mut self.encoded)?;
        let overflows = staged.bytes + self.encoded.len() as u64 > self.output.max_file_bytes;
        if overflows && batch.len() > 1 {
            let half = batch.len() / 2;
            return Ok(self.append(subfolder, &batch.slice(0, half)?, spool)?
                + self.append(subfolder, &batch.slice(half, batch.len() - half)?, spool)?);
        }
        if overflows && staged.rows > 0 {
            self.full.extend(self.open.swap_remove_entry(subfolder));
            return self.append(subfolder, batch, spool);
        }
        if self.has_sent_header && staged.header.has_widened() {
            return Err(RunError::new(format!(
                "the records of {} have a field that the header already printed lacks",
                batch.source.name
            ))
            .advise("fix the fields with a field_mapper, or write to a file or as JSON Lines"));
        }
        staged.append(&self.encoded, batch.len())?;
        self.open.insert(subfolder.to_owned(), staged);
        Ok(self.encoded.len())
    }

    /// At the end of the run, makes the one file even if it has no records, and cuts it back to the last commit if no
    /// record has come since a crash.
    fn complete_only_file(&mut self, spool: &dyn Spool) -> Result<()> {
        let mut staged = self.staged_for(NO_SUBFOLDER, spool)?;
        self.encoded.clear();
        if staged.rows == 0
            && let Some(empty) = &self.empty
            && !empty.columns.is_empty()
        {
            self.output.format.encoder.append(empty, &mut staged.header, &mut self.encoded)?;
        }
        staged.append(&self.encoded, 0)?;
        self.open.insert(NO_SUBFOLDER.into(), staged);
        Ok(())
    }

    /// Returns the spool file to publish: the draft itself, if the format needs nothing more.
    fn finish(&self, staged: StagedFile, spool: &dyn Spool) -> Result<PathBuf> {
        if !self.output.format.needs_finishing(&staged.header) {
            return Ok(staged.path);
        }
        let path = spool.chunk_path(self.staging_folder.as_deref());
        staged.finish_into(&self.output.format, &path)?;
        // A single file's draft holds earlier commits, so it must outlast a crash before this checkpoint is saved.
        if self.output.mode != FileMode::Single {
            _ = std::fs::remove_file(&staged.path);
        }
        Ok(path)
    }

    /// Finishes every staged file, and makes a chunk of them. `None` if there are none.
    fn hand_over(&mut self, spool: &dyn Spool) -> Result<Option<Chunk>> {
        let staged_files: Vec<(String, StagedFile)> =
            self.full.drain(..).chain(self.open.drain(..)).collect();
        let (mut finished, mut rows) = (Vec::new(), 0);
        for (subfolder, staged) in staged_files {
            if self.output.mode == FileMode::Stream {
                self.has_sent_header = true;
                self.open.insert(NO_SUBFOLDER.into(), staged.continued_in(spool.chunk_path(None)));
                // This commit has added nothing to the stream.
                if !staged.path.exists() {
                    continue;
                }
            }
            rows += staged.rows;
            if let Some(shared) = &self.output.shared {
                // The chunks of the other stages have no file, and only count their records.
                let path = spool.chunk_path(self.staging_folder.as_deref());
                finished.extend(shared.hand_in(staged, &path)?.then(|| FinishedFile::new(path, subfolder)));
                return FinishedFile::chunk_of(&finished, rows, &self.output.stage, spool).map(Some);
            }
            finished.push(FinishedFile::new(self.finish(staged, spool)?, subfolder));
        }
        (!finished.is_empty())
            .then(|| FinishedFile::chunk_of(&finished, rows, &self.output.stage, spool))
            .transpose()
    }
}

impl Destination for FileDestination {
    fn properties(&self) -> DestinationProperties {
        let FileOutput { target: FileTarget { storage, location, .. }, mode, .. } = &self.output;
        let guarantee = if storage.properties().is_stream {
            Guarantee::AtLeastOnce("a crash while printing repeats that commit")
        } else if *mode == FileMode::Single {
            Guarantee::ExactlyOnce("the file is replaced, whole, when the run succeeds")
        } else {
            Guarantee::ExactlyOnce("each commit adds whole part files")
        };
        let one_file = Distribution::Never(
            "it writes one file; name a folder, ending in `/`, for each shard's part files",
        );
        let replace = WriteMode::Replace { incremental_advice: "write to a folder, ending in `/`" };
        let (safe_repeats, write_mode, distribution) = match mode {
            FileMode::Single => (SafeRepeats::SameInput, replace, one_file),
            FileMode::Parts => (SafeRepeats::SameCommit, WriteMode::Update, Distribution::Anywhere),
            FileMode::Stream => (SafeRepeats::None, WriteMode::Update, one_file),
        };
        DestinationProperties {
            write_mode,
            shares_location: self.output.shared.is_some(),
            distribution,
            staging_folder: self.staging_folder.clone(),
            ..DestinationProperties::new(storage.identity(location).to_string(), guarantee, safe_repeats)
        }
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.shared_target.clone())
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        if let Some(staged) = context.state.this_run.get(STAGED_KEY) {
            self.open.insert(NO_SUBFOLDER.into(), serde_json::from_str(staged).map_err(RunError::internal)?);
            self.is_inherited = true;
        }
        Ok(())
    }

    fn probe(&mut self) -> Result<()> {
        self.output.target.storage.try_writing(&self.output.target.location)
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let mut rejects = Rejects::default();
        self.output.partitioner.reject_long_names(&batch, &mut rejects)?;
        self.output.format.encoder.reject_unwritable(&batch, &mut rejects);
        output.emit_survivors(&batch, &batch, rejects)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        if batch.is_empty() {
            // An empty slice would keep its array's buffers, and with them other records' values.
            let blank = |column: &Column| {
                Column::new(column.name.clone(), arrow_array::new_empty_array(column.values.data_type()))
            };
            self.empty.get_or_insert_with(|| {
                Batch::new(batch.columns.iter().map(blank).collect(), Arc::default(), Vec::new())
            });
            return Ok(0);
        }
        let partitioner = &self.output.partitioner;
        if partitioner.is_empty() {
            return self.append(NO_SUBFOLDER, batch, spool);
        }
        let partitions = partitioner.rows_by_subfolder(batch)?;
        let batch = if self.output.format.properties.omits_partition_fields {
            partitioner.without_own_fields(batch)
        } else {
            batch.clone()
        };
        partitions
            .into_iter()
            .map(|(subfolder, rows)| self.append(&subfolder, &batch.take(rows)?, spool))
            .sum()
    }

    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared> {
        match (self.output.mode, last) {
            (FileMode::Single, false) => {
                let entry = |staged| StateEntry {
                    key: STAGED_KEY.into(),
                    value: serde_json::json!(staged).to_string(),
                };
                let also_sync = self.open.values().map(|staged| staged.path.clone()).collect();
                return Ok(Prepared {
                    chunk: None,
                    state: self.open.values().map(entry).collect(),
                    also_sync,
                });
            }
            (FileMode::Single, true) => self.complete_only_file(spool)?,
            (FileMode::Stream, true) if self.open.is_empty() => self.complete_only_file(spool)?,
            _ => {}
        }
        Ok(Prepared { chunk: self.hand_over(spool)?, ..Prepared::default() })
    }
}
