//! Reads the selected files, one after another.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use pipeline_api::{
    Batch, Distribution, EMPTY_FILES, Flow, InputReleaser, Limits, Location, OpenContext, Origin,
    OriginProperties, Output, ReadProgress, Rereadable, Result, Resumable, RunError, Source, Split,
    Splittable, StageState, StateEntries, StateEntry, format::BatchReader,
};
use pipeline_table::scope::FileNotices;

use super::{
    content::{hash_rest, saved_digest},
    history::History,
    inspection::{FileContract, Inspection},
    layouts::Layouts,
    pipe::PipeProgress,
    plan::Step,
    revisit::{edited_version, rewind},
    selection::FileSelector,
    splits,
    state::{Bookmark, FileKey, FileState, RETIRING_KEY},
};
use crate::tagging::sensitive::Sensitive;

struct OpenFile {
    step: Step,
    reader: Box<dyn BatchReader>,
    inspection: Inspection,
    /// The reader's offset after the last read, or where this run started in the file.
    offset: u64,
    /// A batch of this file has had every field that `sensitive` names.
    has_shown_sensitive_fields: bool,
}

pub(super) struct FileOrigin {
    selector: FileSelector,
    sensitive: Sensitive,
    expected: FileContract,
    layouts: Layouts,
    notices: Arc<FileNotices>,
    limits: Limits,
    waiting: VecDeque<Step>,
    current: Option<OpenFile>,
    /// Set once standard input is open.
    pipe: Option<PipeProgress>,
    /// The offset in the current file at the last checkpoint.
    saved_offset: u64,
    /// The entries that have changed since the last checkpoint, but for the current file's.
    unsaved: Vec<StateEntry>,
    /// The entry of [`RETIRING_KEY`], which is saved at the end of the input.
    last_entry: Option<StateEntry>,
    /// How many files are skipped, until the first read counts them.
    skipped: usize,
    /// The sizes of the finished files, and of all the selected files.
    bytes_done: u64,
    bytes_total: u64,
}

impl FileOrigin {
    pub(super) fn new(
        selector: FileSelector,
        sensitive: Sensitive,
        expected: FileContract,
        layouts: Layouts,
        notices: Arc<FileNotices>,
    ) -> Self {
        Self {
            selector,
            sensitive,
            expected,
            layouts,
            notices,
            limits: Limits::default(),
            waiting: VecDeque::new(),
            current: None,
            pipe: None,
            saved_offset: 0,
            unsaved: Vec::new(),
            last_entry: None,
            skipped: 0,
            bytes_done: 0,
            bytes_total: 0,
        }
    }

    fn open_next(&mut self) -> Result<Option<OpenFile>> {
        let Some(step) = self.waiting.pop_front() else { return Ok(None) };
        let (input, bookmark) = (&self.selector.input, &step.bookmark);
        let mut reader = input.open_as(&step.file, bookmark.source())?;
        if let Some(position) = bookmark.next
            && !reader.resume(position)?
        {
            return Err(RunError::new(format!("{} no longer fits its saved position", step.file.location))
                .advise("read it again with --restart --full"));
        }
        let start = self.pipe.as_ref().map_or(Ok(bookmark.next), |pipe| pipe.resume(&mut *reader))?;
        // Each stream, and each file that a plain path names in turn, may be of a kind of its own.
        let precedent = self.layouts.precedent_for(bookmark);
        let precedent =
            precedent.filter(|it| !input.is_stream() && (input.glob.has_wildcards() || !it.is_distant));
        let is_whole = start.is_none();
        if !is_whole {
            self.notices.starts_midway(&bookmark.source());
        }
        let inspection =
            Inspection::new(bookmark.path.clone(), &self.expected, precedent, is_whole, step.is_repeat);
        let offset = start.map_or(0, |position| position.offset);
        Ok(Some(OpenFile { step, reader, inspection, offset, has_shown_sensitive_fields: false }))
    }

    /// Emits the file's next batch, and then either finishes the file or keeps it as the current one.
    fn read_from(&mut self, mut open: OpenFile, output: &mut Output) -> Result<()> {
        let batch = open.reader.read(self.limits, output)?;
        let before = std::mem::replace(&mut open.offset, open.reader.position().offset);
        output.bytes((open.offset - before) as usize);
        if batch.is_none() && before == 0 {
            tracing::warn!("{} is empty", open.step.file.location);
        }
        let is_finished = batch.is_none() || open.reader.is_exhausted();
        let is_whole_file = before == 0 && is_finished;
        // An empty sparse batch does not even tell the file's fields.
        let mut batch = batch.filter(|batch| !(batch.is_sparse && batch.is_empty()));
        if is_whole_file && batch.is_none() {
            output.note(EMPTY_FILES, 1);
            self.notices.found_empty(&open.step.bookmark.source());
        }
        if let Some(batch) = &mut batch {
            if is_whole_file && batch.is_empty() {
                Arc::make_mut(&mut batch.source).has_no_records = true;
            }
            self.tag(batch, &mut open)?;
        }
        open.inspection.take(&self.expected, batch.as_ref(), output.rejections.len())?;
        if let Some(batch) = batch {
            output.emit(batch);
        }
        if is_finished {
            return self.finish(open, output);
        }
        self.current = Some(open);
        Ok(())
    }

    fn tag(&self, batch: &mut Batch, open: &mut OpenFile) -> Result<()> {
        // A whole file has the sensitive fields inside it, and passes only in PROD.
        if self.selector.input.is_whole() {
            return Ok(());
        }
        let tagged = self.sensitive.tag_and_check(&mut batch.columns, &batch.source);
        self.selector.input.untype_sensitive_cells(&open.step.file, batch);
        // Sparse records show that a name is right by having it once in a file, not in every batch.
        if batch.is_sparse && open.has_shown_sensitive_fields {
            return Ok(());
        }
        tagged?;
        if self.selector.input.assumes_header(&open.step.file) {
            self.sensitive.check_assumed_header(&batch.columns, &batch.source)?;
        }
        open.has_shown_sensitive_fields = true;
        Ok(())
    }

    fn finish(&mut self, open: OpenFile, output: &mut Output) -> Result<()> {
        let OpenFile { step: Step { file, key, bookmark, is_repeat }, mut reader, inspection, .. } = open;
        let digest = saved_digest(&file, hash_rest(&mut *reader)?, &self.selector.input.concealment);
        let mut bookmark = Bookmark { next: None, checksum: None, digest, ..bookmark };
        if let Some(columns) = inspection.finish(&self.expected, reader.trailer())? {
            self.unsaved.extend(self.layouts.record(&mut bookmark, columns));
        }
        output.note("files", 1);
        output.note("files read again to keep the order", usize::from(is_repeat));
        self.bytes_done += file.size;
        self.unsaved.push(key.bookmarked(bookmark));
        Ok(())
    }

    fn fraction_read(&self) -> Option<f64> {
        let current = self.current.as_ref().map_or(0, |open| open.offset.min(open.step.file.size));
        (self.bytes_total > 0).then(|| (self.bytes_done + current) as f64 / self.bytes_total as f64)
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
            is_incremental: self.selector.rules.is_incremental,
            input: if self.selector.input.is_stream() {
                String::new()
            } else {
                self.selector.input.path.to_string()
            },
            distribution,
            gives_whole_files: self.selector.input.is_whole(),
            listing: Some(self.selector.input.listing()),
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.limits = context.limits;
        if self.selector.input.is_stream() {
            self.pipe = Some(PipeProgress::restore(&context.state.this_run)?);
        }
        let history = History::of_state(context.state, &self.selector.input);
        let plan = self.selector.select(context, &history)?;
        if !plan.steps.is_empty() {
            self.layouts.restore(context.state, &history);
        }
        if self.selector.rules.retires && (history.retiring != Some(plan.highest_rank) || context.run.full) {
            self.last_entry =
                Some(StateEntry { key: RETIRING_KEY.into(), value: plan.highest_rank.to_string() });
        }
        self.bytes_total = plan.steps.iter().map(|step| step.file.size).sum();
        (self.waiting, self.unsaved, self.skipped) = (plan.steps.into(), plan.entries, plan.skipped);
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        output.note("files skipped as already loaded", std::mem::take(&mut self.skipped));
        if self.current.is_none() {
            self.current = self.open_next()?;
        }
        if let Some(open) = self.current.take() {
            self.read_from(open, output)?;
        }
        output.report_progress(ReadProgress { fraction: self.fraction_read(), lag: None });
        if self
            .current
            .as_ref()
            .is_some_and(|open| open.reader.is_waiting() && open.offset > self.saved_offset)
        {
            return Ok(Flow::Idle);
        } else if self.current.is_some() || !self.waiting.is_empty() {
            return Ok(Flow::More);
        }
        self.unsaved.extend(self.last_entry.take());
        Ok(Flow::End)
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        if let Some(OpenFile { step, reader, inspection, .. }) = &self.current {
            inspection.is_settled(&self.expected).then_some(())?;
            self.unsaved.push(match &mut self.pipe {
                Some(pipe) => pipe.checkpoint(&**reader)?,
                None => {
                    step.key.bookmarked(Bookmark { next: Some(reader.position()), ..step.bookmark.clone() })
                }
            });
            self.saved_offset = reader.position().offset;
        }
        Some(std::mem::take(&mut self.unsaved))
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
        // Whether standard input is the same shows only as it is read.
        if self.selector.input.is_stream() && !has_read_all {
            return Ok(None);
        }
        self.selector.changed_since(state, has_read_all)
    }

    fn repeated_input(&mut self, entries: &StateEntries) -> Result<Option<String>> {
        self.selector.repeated_input(entries)
    }

    fn rewound(
        &mut self,
        loaded: &StateEntries,
        had: &StateEntries,
        may_omit: bool,
    ) -> Result<Vec<StateEntry>> {
        rewind(&self.selector, loaded, had, may_omit)
    }

    fn describe(&self, StateEntry { key, value }: &StateEntry) -> Option<String> {
        let name = FileKey::parse(key)?.identity;
        let state = match FileState::parse(value) {
            Some(FileState::Moved) => return None,
            Some(FileState::Read(bookmark)) => match *bookmark {
                Bookmark { is_owed: true, .. } => "to be read again",
                Bookmark { next: Some(position), .. } => {
                    return Some(format!("{name}: next is line {}", position.line));
                }
                Bookmark { is_duplicate: true, .. } => "skipped as a duplicate",
                Bookmark { is_retired: true, .. } => "finished, and archived or deleted",
                _ => "finished",
            },
            _ => value,
        };
        Some(format!("{name}: {state}"))
    }
}

impl Splittable for FileOrigin {
    fn split(&mut self, context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        let history = History::of_state(context.state, &self.selector.input);
        splits::deal(self.selector.select(context, &history)?, count)
    }
}

impl Rereadable for FileOrigin {
    /// A file whose version has changed is found by its content if the context's state has its bookmark.
    fn reopen(&mut self, context: &OpenContext<'_>, sources: &[&Source]) -> Result<()> {
        self.limits = context.limits;
        if self.selector.input.is_stream() {
            return Ok(());
        }
        let history = History::of_state(context.state, &self.selector.input);
        let (load_of, recogniser) = (history.source_finder(), self.selector.recogniser());
        let mut seen = HashSet::new();
        for source in sources.iter().filter(|source| seen.insert((&source.name, &source.version))) {
            let as_read = Bookmark {
                path: source.name.clone(),
                version: source.version.clone(),
                slice: source.slice.clone(),
                ..Bookmark::default()
            };
            let known = load_of(source).map_or(&as_read, |index| &history.loads[index].bookmark);
            if let Some(file) = recogniser.find(known)? {
                let key = FileKey::first(&Location::parse(&source.name));
                self.waiting.push_back(Step { file, key, bookmark: as_read, is_repeat: true });
            }
        }
        Ok(())
    }

    fn loaded_after(&self, entries: &StateEntries, source: &Source) -> Option<Vec<Source>> {
        let history = History::of_entries(entries, &self.selector.input);
        let load_of = history.source_finder();
        // The entry of a retired file may have no version.
        let index = load_of(source).or_else(|| load_of(&Source::file(&source.name)))?;
        let later = history.loads[index + 1..].iter().map(|load| &load.bookmark);
        Some(later.filter(|bookmark| !bookmark.is_duplicate).map(Bookmark::source).collect())
    }

    fn changed_version(
        &self,
        entries: &StateEntries,
        source: &Source,
    ) -> Result<Option<(Source, Vec<StateEntry>)>> {
        edited_version(&self.selector, entries, source)
    }
}
