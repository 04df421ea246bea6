//! Reads the selected files, one after another.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use pipeline_api::{
    Batch, Distribution, EMPTY_FILES, FileInfo, Flow, Glob, InputReleaser, Limits, Location, OpenContext,
    Origin, OriginProperties, Output, ReadProgress, Rereadable, Result, Resumable, RunError, Source, Split,
    Splittable, StageState, StateEntry, format::BatchReader,
};

use super::{
    retire::kept_location,
    selection::{FileSelector, Start},
    splits,
    state::{Bookmark, ContentDigest, FileState},
};
use crate::{file::input::source_of, tagging::sensitive::Sensitive};

struct WaitingFile {
    file: FileInfo,
    start: Start,
    /// In a replay, the name and the version that the file had when it was first read.
    first_read_as: Option<Source>,
}

struct OpenFile {
    file: FileInfo,
    reader: Box<dyn BatchReader>,
    /// The reader's offset after the last read, or where this run started in the file.
    offset: u64,
    /// A batch of this file has had every field that `sensitive` names.
    has_shown_sensitive_fields: bool,
}

pub(super) struct FileOrigin {
    selector: FileSelector,
    sensitive: Sensitive,
    limits: Limits,
    waiting: VecDeque<WaitingFile>,
    current: Option<OpenFile>,
    /// The entries of the files that were finished since the last checkpoint.
    unsaved: Vec<StateEntry>,
    /// The sizes of the finished files, and of all the selected files.
    bytes_done: u64,
    bytes_total: u64,
}

impl FileOrigin {
    pub(super) fn new(selector: FileSelector, sensitive: Sensitive) -> Self {
        Self {
            selector,
            sensitive,
            limits: Limits::default(),
            waiting: VecDeque::new(),
            current: None,
            unsaved: Vec::new(),
            bytes_done: 0,
            bytes_total: 0,
        }
    }

    fn open_next(&mut self) -> Result<Option<OpenFile>> {
        let Some(WaitingFile { file, start, first_read_as }) = self.waiting.pop_front() else {
            return Ok(None);
        };
        let source = first_read_as.unwrap_or_else(|| source_of(&file.location, &file.version));
        let mut reader = self.selector.input.open_as(&file, source)?;
        let mut offset = 0;
        if let Start::At(position) = start {
            if !reader.resume(position)? {
                return Err(RunError::new(format!("{} no longer fits its saved position", file.location))
                    .advise("read it again with --restart --full"));
            }
            offset = position.offset;
        }
        Ok(Some(OpenFile { file, reader, offset, has_shown_sensitive_fields: false }))
    }

    /// Emits the file's next batch, and then either finishes the file or keeps it as the current one.
    fn read_from(&mut self, mut open: OpenFile, output: &mut Output) -> Result<()> {
        let batch = open.reader.read(self.limits, output)?;
        let before = std::mem::replace(&mut open.offset, open.reader.position().offset);
        output.bytes((open.offset - before) as usize);
        if batch.is_none() && before == 0 {
            tracing::warn!("{} is empty", open.file.location);
        }
        let is_finished = batch.is_none() || open.reader.is_exhausted();
        let is_whole_file = before == 0 && is_finished;
        // An empty sparse batch does not even tell the file's fields.
        let batch = batch.filter(|batch| !(batch.is_sparse && batch.is_empty()));
        output.note(EMPTY_FILES, usize::from(is_whole_file && batch.is_none()));
        if let Some(mut batch) = batch {
            if is_whole_file && batch.is_empty() {
                Arc::make_mut(&mut batch.source).has_no_records = true;
            }
            self.tag(&mut batch, &mut open)?;
            output.emit(batch);
        }
        if is_finished {
            return self.finish(open, output);
        }
        self.current = Some(open);
        Ok(())
    }

    fn tag(&self, batch: &mut Batch, open: &mut OpenFile) -> Result<()> {
        let tagged = self.sensitive.tag_and_check(&mut batch.columns, &batch.source);
        // Sparse records show that a name is right by having it once in a file, not in every batch.
        if batch.is_sparse && open.has_shown_sensitive_fields {
            return Ok(());
        }
        tagged?;
        if self.selector.input.assumes_header(&open.file) {
            self.sensitive.check_assumed_header(&batch.columns, &batch.source)?;
        }
        open.has_shown_sensitive_fields = true;
        Ok(())
    }

    fn finish(&mut self, OpenFile { file, mut reader, .. }: OpenFile, output: &mut Output) -> Result<()> {
        output.note("files", 1);
        self.bytes_done += file.size;
        let needs_checksum = self.selector.input.storage.properties().copy_changes_version;
        let checksum = needs_checksum.then(|| reader.checksum()).transpose()?;
        let content = checksum.map(|checksum| ContentDigest { size: file.size, checksum });
        self.unsaved.push(Bookmark::entry(&file, None, content));
        Ok(())
    }

    fn fraction_read(&self) -> Option<f64> {
        let current = self.current.as_ref().map_or(0, |open| open.offset.min(open.file.size));
        (self.bytes_total > 0).then(|| (self.bytes_done + current) as f64 / self.bytes_total as f64)
    }

    /// Finds a version of a file that was read before: in its place, in the archive, or among the kept files.
    fn find_again(&self, location: &Location, version: &str) -> Result<Option<FileInfo>> {
        let find = |path: &Location, is_wanted: &dyn Fn(&FileInfo) -> bool| -> Result<_> {
            let files = self.selector.input.storage.list_if_present(&Glob::new(path)?)?;
            Ok(files.into_iter().find(is_wanted))
        };
        if let Some(file) = find(location, &|file| file.location == *location && file.version == version)? {
            return Ok(Some(file));
        }
        if let Some(archived) =
            self.selector.retirement.as_ref().and_then(|own| own.archive_location(location))
        {
            // The file has a prefix if its name was taken.
            let is_wanted =
                |file: &FileInfo| file.location.name().ends_with(archived.name()) && file.version == version;
            if let Some(file) = find(&archived.folder(), &is_wanted)? {
                return Ok(Some(file));
            }
        }
        // The name of a kept file vouches for its content. The file may be a copy, with another version.
        let kept = kept_location(location, version);
        find(&kept, &|file| file.location == kept)
    }
}

impl Origin for FileOrigin {
    fn properties(&self) -> OriginProperties {
        let distribution = if self.selector.input.is_stream() {
            Distribution::Never("standard input is one stream")
        } else {
            Distribution::Anywhere
        };
        OriginProperties {
            is_incremental: self.selector.is_incremental,
            input: if self.selector.input.is_stream() {
                String::new()
            } else {
                self.selector.input.path.to_string()
            },
            has_portable_state: true,
            distribution,
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.limits = context.limits;
        for (file, start) in self.selector.select(context)? {
            self.bytes_total += file.size;
            self.waiting.push_back(WaitingFile { file, start, first_read_as: None });
        }
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        if self.current.is_none() {
            self.current = self.open_next()?;
        }
        if let Some(open) = self.current.take() {
            self.read_from(open, output)?;
        }
        output.report_progress(ReadProgress { fraction: self.fraction_read(), lag: None });
        Ok(if self.current.is_none() && self.waiting.is_empty() { Flow::End } else { Flow::More })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        // A stream cannot be read again up to a position.
        if self.selector.input.is_stream() && self.current.is_some() {
            return None;
        }
        let current =
            self.current.as_ref().map(|open| Bookmark::entry(&open.file, Some(open.reader.position()), None));
        Some(self.unsaved.drain(..).chain(current).collect())
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }

    fn as_splittable(&mut self) -> Option<&mut dyn Splittable> {
        Some(self)
    }

    fn as_rereadable(&mut self) -> Option<&mut dyn Rereadable> {
        Some(self)
    }

    fn input_releaser(&self) -> Option<Box<dyn InputReleaser>> {
        Some(Box::new(self.selector.retirement.clone()?))
    }
}

impl Resumable for FileOrigin {
    fn changed_since(&mut self, state: &StageState, has_read_all: bool) -> Result<Option<String>> {
        self.selector.changed_since(state, has_read_all)
    }

    fn describe(&self, StateEntry { key, value }: &StateEntry) -> Option<String> {
        Some(match FileState::parse(value).and_then(FileState::into_bookmark) {
            Some(Bookmark { next: Some(position), .. }) => format!("{key}: next is line {}", position.line),
            Some(_) => format!("{key}: finished"),
            None => format!("{key}: {value}"),
        })
    }
}

impl Splittable for FileOrigin {
    fn split(&mut self, context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        Ok(splits::deal(self.selector.select(context)?.iter().map(|(file, _)| file), count))
    }
}

impl Rereadable for FileOrigin {
    fn reopen(&mut self, context: &OpenContext<'_>, sources: &[&Source]) -> Result<()> {
        self.limits = context.limits;
        if self.selector.input.is_stream() {
            return Ok(());
        }
        let versions: BTreeSet<_> =
            sources.iter().map(|source| (Location::parse(&source.name), &source.version)).collect();
        for (location, version) in versions {
            if self.selector.input.storage.contains(&location)
                && let Some(file) = self.find_again(&location, version)?
            {
                let first_read_as = Some(source_of(&location, version));
                self.waiting.push_back(WaitingFile { file, start: Start::Top, first_read_as });
            }
        }
        Ok(())
    }
}
