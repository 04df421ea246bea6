//! Reads files, in order of name, and remembers each by name and version.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use pipeline_api::{
    Builder, Distribution, EMPTY_FILES, FileInfo, Flow, Glob, InputReleaser, Limits, OneOrMany, OpenContext,
    Origin, OriginProperties, Output, ReadProgress, Rereadable, Result, Resumable, Role, RunError, Source,
    Split, Splittable, Stage, StageSettings, StageState, StateEntry,
};
use pipeline_storage::{STANDARD, is_s3};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Files, FilesSettings, overlap,
    retire::{After, Retirement, kept_place, name_of},
    shares,
};
use crate::{
    formats::{Position, Reader},
    sensitive::Sensitive,
    simulators::FileSimulator,
};

/// Under `--follow`, how long a file must stay as it is before it is read.
const SETTLING: std::time::Duration = std::time::Duration::from_millis(500);

/// Reads files from a disk or from S3, in order of name. Each record has the attributes `file` and `filename`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct FileOriginSettings {
    #[serde(flatten)]
    files: FilesSettings,
    /// The fields that hold personal data. Outside PROD no destination takes them unmasked.
    /// A name may hold `*`, and one that ends in `?` may be missing.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// Reads only the files that earlier runs did not finish, or that have changed since.
    #[serde(default)]
    incremental: bool,
    /// What a run that is incremental, or archives or deletes, does with a file that has changed since it was loaded.
    /// The default is `reload` if every destination can take a record twice without harm, and else `stop`.
    on_change: Option<OnChange>,
    /// What becomes of the files when the run has delivered everything. The default is `keep`. Under `delete`, a file
    /// whose rejects can be replayed only from it waits in a `_pipeline_kept` folder until they are settled.
    after: Option<After>,
    /// The folder to move them to. Setting it implies `"after": "archive"`.
    archive: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OnChange {
    Reload,
    Skip,
    Stop,
}

impl StageSettings for FileOriginSettings {
    const TYPE: &'static str = "file_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        ["on_change", "after", "archive"].into_iter().for_each(|setting| builder.may_change(setting));
        let sensitive = Sensitive::build(&self.sensitive, builder);
        let files = Arc::new(self.files.build(!sensitive.is_empty(), builder)?);
        builder.simulate_with(FileSimulator { path: files.path.clone(), sensitive: sensitive.clone() });
        if self.incremental && files.path == STANDARD {
            builder.complain(&["incremental"], "standard input cannot be read incrementally");
        }
        overlap::add_input(&files, builder);
        Some(Stage::Origin(Box::new(FileOrigin {
            retirement: Retirement::build(self.after, self.archive, &files, builder),
            files,
            incremental: self.incremental,
            on_change: self.on_change,
            sensitive,
            proven_in: String::new(),
            limits: Limits::default(),
            waiting: VecDeque::new(),
            current: None,
            unsaved: Vec::new(),
            bytes_done: 0,
            bytes_total: 0,
            first_read_as: BTreeMap::new(),
        })))
    }
}

/// A file's mark.
#[derive(Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub version: String,
    /// `None` once the file is finished.
    pub next: Option<Position>,
    /// For a finished object on S3, what a copy of it shares with it. Its ETag may differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Content>,
    /// The file was to be archived or deleted, and was left because it had changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_left: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Content {
    size: u64,
    checksum: u32,
}

impl Bookmark {
    pub(super) fn find(marks: &BTreeMap<String, String>, entry: &FileInfo) -> Option<Self> {
        Self::parse(marks.get(&entry.identity)?)
    }

    /// `None` for a file that was archived or deleted: another of its name is new.
    pub(super) fn parse(mark: &str) -> Option<Self> {
        serde_json::from_str(mark).ok()
    }

    pub(super) fn into_left(self, identity: &str) -> StateEntry {
        StateEntry {
            key: identity.into(),
            value: serde_json::json!(Self { is_left: true, ..self }).to_string(),
        }
    }

    fn mark(entry: &FileInfo, next: Option<Position>, content: Option<Content>) -> StateEntry {
        let value = serde_json::json!(Self { version: entry.version.clone(), next, content, is_left: false })
            .to_string();
        StateEntry { key: entry.identity.clone(), value }
    }
}

struct FileOrigin {
    files: Arc<Files>,
    retirement: Option<Retirement>,
    incremental: bool,
    on_change: Option<OnChange>,
    sensitive: Sensitive,
    /// The file whose records last had every sensitive field.
    proven_in: String,
    limits: Limits,
    waiting: VecDeque<(FileInfo, Option<Position>)>,
    current: Option<(FileInfo, Box<dyn Reader>)>,
    /// Files finished since the last checkpoint.
    unsaved: Vec<StateEntry>,
    bytes_done: u64,
    bytes_total: u64,
    /// For a replay, the name and the version under which each file was first read, by its identity.
    first_read_as: BTreeMap<String, (String, String)>,
}

impl FileOrigin {
    fn fraction_read(&self) -> Option<f64> {
        let current =
            self.current.as_ref().map_or(0, |(entry, reader)| reader.position().offset.min(entry.size));
        (self.bytes_total > 0).then(|| (self.bytes_done + current) as f64 / self.bytes_total as f64)
    }

    fn list(&self) -> Result<Vec<FileInfo>> {
        let mut entries = self.files.list()?;
        entries.retain(|entry| !self.retirement.as_ref().is_some_and(|retirement| retirement.holds(entry)));
        Ok(entries)
    }

    /// Whether all that was read of a file is as it was. So a bad record further on can be corrected.
    fn is_intact(&self, entry: &FileInfo, bookmark: &Bookmark) -> bool {
        let reaches =
            |position| self.files.open(entry).and_then(|mut reader| reader.resume(position)).unwrap_or(false);
        bookmark.version == entry.version || bookmark.next.is_some_and(reaches)
    }

    /// Where to start in a file: `None` to leave it out, `Some(None)` for its top.
    fn start_of(&self, entry: &FileInfo, context: &OpenContext<'_>) -> Result<Option<Option<Position>>> {
        let StageState { this_run, earlier } = context.state;
        // An origin that retires its files means to read each once, even if it is not incremental.
        let counts = |known: &Bookmark| {
            self.incremental || (self.retirement.is_some() && known.is_left && known.version != entry.version)
        };
        let Some(bookmark) =
            Bookmark::find(this_run, entry).or_else(|| Bookmark::find(earlier, entry).filter(counts))
        else {
            return Ok(Some(None));
        };
        match self.on_change.unwrap_or(if context.idempotent { OnChange::Reload } else { OnChange::Stop }) {
            _ if self.is_intact(entry, &bookmark) => Ok(bookmark.next.map(Some)),
            OnChange::Reload => Ok(Some(None)),
            OnChange::Skip if context.run.is_repeat => Ok(None),
            OnChange::Skip => {
                tracing::warn!("{} has changed since it was loaded, and is skipped", entry.location);
                Ok(None)
            }
            OnChange::Stop => Err(RunError::new(format!(
                "{} has changed since it was loaded, and loading it again could write its rows twice",
                entry.location
            ))
            .advise("set `on_change` to `reload` or `skip`, or write with \"strategy\": \"upsert\"")),
        }
    }

    /// Catches a folder that was moved: its files have new paths, but the names and the content of some already loaded.
    fn check_not_moved(&self, entries: &[FileInfo], context: &OpenContext<'_>) -> Result<()> {
        if context.idempotent
            || !self.incremental
            || self.on_change == Some(OnChange::Reload)
            || self.retirement.is_some()
        {
            return Ok(());
        }
        let listed: std::collections::HashSet<&str> =
            entries.iter().map(|entry| entry.identity.as_str()).collect();
        let gone = context.state.earlier.iter().filter(|(identity, _)| !listed.contains(identity.as_str()));
        let (mut by_version, mut by_size) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (old, Bookmark { version, content, .. }) in
            gone.filter_map(|(old, mark)| Some((old, Bookmark::parse(mark)?)))
        {
            by_version.insert((name_of(old), version), old);
            if let Some(Content { size, checksum }) = content {
                by_size.entry((name_of(old), size)).or_default().push((checksum, old));
            }
        }
        for entry in entries.iter().filter(|entry| !context.state.earlier.contains_key(&entry.identity)) {
            let name = name_of(&entry.identity);
            let mut old = by_version.get(&(name, entry.version.clone())).copied();
            if let Some(alike) = by_size.get(&(name, entry.size)).filter(|_| old.is_none()) {
                let own = self.files.open(entry)?.checksum()?;
                old = alike.iter().find(|(checksum, _)| *checksum == own).map(|(_, old)| *old);
            }
            if let Some(old) = old {
                return Err(RunError::new(format!(
                    "{} seems to be {old}, which was loaded before, so its rows could be written twice",
                    entry.location
                ))
                .advise(
                    "move it back or out of the way; or set \"on_change\": \"reload\" to load it again",
                ));
            }
        }
        Ok(())
    }
}

impl Origin for FileOrigin {
    fn properties(&self) -> OriginProperties {
        let distribution = if self.files.path == STANDARD {
            Distribution::Never("standard input is one stream")
        } else {
            Distribution::Anywhere
        };
        OriginProperties { is_incremental: self.incremental, distribution, ..OriginProperties::default() }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.limits = context.limits;
        let mut entries = self.list()?;
        if let Some(share) = context.split() {
            shares::keep_only(share, &mut entries, context.state)?;
        }
        let is_new = |entry: &FileInfo| {
            Bookmark::find(&context.state.earlier, entry).is_none_or(|known| known.version != entry.version)
        };
        if context.run.follow && entries.iter().any(is_new) {
            // A file that is still being written waits, and so do those after it.
            std::thread::sleep(SETTLING);
            let later: BTreeMap<_, _> =
                self.list()?.into_iter().map(|entry| (entry.identity, entry.version)).collect();
            entries.truncate(
                entries.iter().take_while(|entry| later.get(&entry.identity) == Some(&entry.version)).count(),
            );
        }
        match (entries.is_empty() && context.state.this_run.is_empty(), self.incremental) {
            _ if context.split().is_some() => {}
            (true, false) if self.retirement.is_some() => {
                let advice = "check the path; or, if a run may find nothing new, set \"incremental\": true";
                return Err(self.files.no_match().advise(advice));
            }
            (true, false) => return Err(self.files.no_match()),
            (true, true) if context.state.earlier.is_empty() && !context.run.is_repeat => {
                tracing::warn!("{}", self.files.no_match().message)
            }
            _ => self.check_not_moved(&entries, context)?,
        }
        for entry in entries {
            if let Some(start) = self.start_of(&entry, context)? {
                self.bytes_total += entry.size;
                self.waiting.push_back((entry, start));
            }
        }
        self.files.check_readable(self.waiting.iter().map(|(entry, _)| entry))?;
        // A file that was begun is finished before one that has since arrived with an earlier name.
        self.waiting.make_contiguous().sort_by_key(|(_, start)| start.is_none());
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let (entry, mut reader, before) = match self.current.take() {
            Some((entry, reader)) => {
                let before = reader.position().offset;
                (entry, reader, before)
            }
            None => {
                let Some((entry, start)) = self.waiting.pop_front() else {
                    output.report_progress(ReadProgress { fraction: self.fraction_read(), lag: None });
                    return Ok(Flow::End);
                };
                let mut reader = match self.first_read_as.get(&entry.identity) {
                    Some((name, version)) => self.files.open_as(&entry, name, version)?,
                    None => self.files.open(&entry)?,
                };
                if !start.map_or(Ok(true), |position| reader.resume(position))? {
                    return Err(RunError::new(format!(
                        "{} no longer fits its saved position",
                        entry.location
                    ))
                    .advise("read it again with --restart --full"));
                }
                (entry, reader, start.map_or(0, |position| position.offset))
            }
        };
        let batch = reader.read(self.limits, output)?;
        output.bytes((reader.position().offset - before) as usize);
        if batch.is_none() && before == 0 {
            tracing::warn!("{} is empty", entry.location);
        }
        let is_finished = batch.is_none() || reader.is_exhausted();
        let is_whole_file = before == 0 && is_finished;
        let batch = batch.filter(|batch| !(batch.is_sparse && batch.is_empty()));
        output.note(EMPTY_FILES, usize::from(is_whole_file && batch.is_none()));
        if let Some(mut batch) = batch {
            if is_whole_file && batch.is_empty() {
                Arc::make_mut(&mut batch.source).has_no_records = true;
            }
            let tagged = self.sensitive.admit(&mut batch.columns, &batch.source);
            // Sparse records prove a name right by having it once in a file, not in every batch.
            if !(batch.is_sparse && self.proven_in == entry.identity) {
                tagged?;
                self.proven_in.clone_from(&entry.identity);
            }
            output.emit(batch);
        }
        if is_finished {
            output.note("files", 1);
            self.bytes_done += entry.size;
            let checksum = is_s3(&entry.location).then(|| reader.checksum()).transpose()?;
            let content = checksum.map(|checksum| Content { size: entry.size, checksum });
            self.unsaved.push(Bookmark::mark(&entry, None, content));
        } else {
            self.current = Some((entry, reader));
        }
        output.report_progress(ReadProgress { fraction: self.fraction_read(), lag: None });
        Ok(if self.current.is_none() && self.waiting.is_empty() { Flow::End } else { Flow::More })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        if self.files.path == STANDARD && self.current.is_some() {
            return None;
        }
        let current =
            self.current.iter().map(|(entry, reader)| Bookmark::mark(entry, Some(reader.position()), None));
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
        Some(Box::new(self.retirement.clone()?))
    }
}

impl Resumable for FileOrigin {
    fn changed_since(&mut self, progress: &StageState, finished: bool) -> Result<Option<String>> {
        // Archiving may have taken a plain path away.
        let entries = self.list().or_else(|error| {
            if finished && self.retirement.is_some() { Ok(Vec::new()) } else { Err(error) }
        })?;
        let listed: BTreeMap<&str, &FileInfo> =
            entries.iter().map(|entry| (entry.identity.as_str(), entry)).collect();
        let changed = progress.this_run.iter().find_map(|(identity, mark)| {
            let bookmark = Bookmark::parse(mark)?;
            match listed.get(identity.as_str()) {
                None => bookmark.next.map(|_| format!("{identity} has gone")),
                Some(entry) => {
                    (!self.is_intact(entry, &bookmark)).then(|| format!("{} has changed", entry.location))
                }
            }
        });
        let is_new = |entry: &&FileInfo| {
            finished && !self.incremental && !progress.this_run.contains_key(&entry.identity)
        };
        Ok(changed
            .or_else(|| entries.iter().find(is_new).map(|entry| format!("{} has arrived", entry.location))))
    }

    fn describe(&self, mark: &StateEntry) -> Option<String> {
        Some(match Bookmark::parse(&mark.value) {
            None => format!("{}: {}", mark.key, mark.value),
            Some(Bookmark { next: Some(position), .. }) => {
                format!("{}: next is line {}", mark.key, position.line)
            }
            _ => format!("{}: finished", mark.key),
        })
    }
}

impl Splittable for FileOrigin {
    fn split(&mut self, context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        self.open(context)?;
        Ok(shares::deal(self.waiting.iter().map(|(entry, _)| entry), count))
    }
}

impl Rereadable for FileOrigin {
    fn reopen(&mut self, context: &OpenContext<'_>, sources: &[&Source]) -> Result<()> {
        self.limits = context.limits;
        let list = |path: &str| match self.files.storage.list(&Glob::new(path).map_err(RunError::new)?) {
            Err(_) if !is_s3(path) && !std::path::Path::new(path).exists() => Ok(Vec::new()),
            listed => listed,
        };
        let versions: BTreeSet<_> = sources.iter().map(|source| (&source.name, &source.version)).collect();
        for (name, version) in versions.into_iter().filter(|(name, _)| *name != STANDARD) {
            let is_it = |entry: &FileInfo| entry.version == *version;
            let mut found = list(name)?.into_iter().find(|entry| entry.location == *name && is_it(entry));
            if let Some(place) =
                self.retirement.as_ref().and_then(|own| own.place_of(name)).filter(|_| found.is_none())
            {
                let (folder, file) = place.split_at(place.rfind('/').map_or(0, |end| end + 1));
                found =
                    list(folder)?.into_iter().find(|entry| entry.location.ends_with(file) && is_it(entry));
            }
            if found.is_none() {
                // The name of a kept file vouches for its version. On S3 it is a copy, whose ETag may differ.
                let kept = kept_place(name, version);
                found = list(&kept)?.into_iter().find(|entry| entry.location == kept);
            }
            self.first_read_as
                .extend(found.iter().map(|entry| (entry.identity.clone(), (name.clone(), version.clone()))));
            self.waiting.extend(found.map(|entry| (entry, None)));
        }
        Ok(())
    }
}
