//! Decides which files a run reads, and from where.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use pipeline_api::{
    FileInfo, Location, OpenContext, Result, RunError, StageState, StateEntries, format::InputPosition,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    retire::Retirement,
    splits,
    state::{Bookmark, ContentDigest, FileState},
};
use crate::file::input::InputFiles;

/// Under `--follow`, how long a file must stay as it is before it is read.
const SETTLING_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum OnChange {
    Reload,
    Skip,
    Stop,
}

/// Where a run starts in a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Top,
    At(InputPosition),
}

pub(super) struct FileSelector {
    pub input: Arc<InputFiles>,
    pub retirement: Option<Retirement>,
    pub is_incremental: bool,
    pub on_change: Option<OnChange>,
}

impl FileSelector {
    /// The files that this run has yet to read, in order.
    pub(super) fn select(&self, context: &OpenContext<'_>) -> Result<Vec<(FileInfo, Start)>> {
        let mut files = self.list()?;
        if let Some(split) = context.split() {
            splits::keep_only(split, &mut files, context.state)?;
        }
        if context.run.follow {
            self.drop_unsettled(&mut files, &context.state.earlier)?;
        }
        // The whole input of a sharded run was checked when it was split.
        if context.split().is_none() {
            if files.is_empty() && context.state.this_run.is_empty() {
                self.check_may_be_empty(context)?;
            }
            self.check_not_moved(&files, context)?;
        }
        let mut selected = Vec::new();
        for file in files {
            if let Some(start) = self.start_of(&file, context)? {
                selected.push((file, start));
            }
        }
        self.input.check_readable(selected.iter().map(|(file, _)| file))?;
        // A file that was begun is finished before one that has since arrived with an earlier name.
        selected.sort_by_key(|(_, start)| *start == Start::Top);
        Ok(selected)
    }

    /// See [`pipeline_api::Resumable::changed_since`].
    pub(super) fn changed_since(&self, state: &StageState, has_read_all: bool) -> Result<Option<String>> {
        // After a complete read, archiving may have taken away the one file that a plain path names.
        let may_be_retired = has_read_all && self.retirement.is_some();
        let files = if may_be_retired { self.list().unwrap_or_default() } else { self.list()? };
        let listed: HashMap<&str, &FileInfo> =
            files.iter().map(|file| (file.identity.as_str(), file)).collect();
        let change = state.this_run.iter().find_map(|(identity, value)| {
            let Some(file_state) = FileState::parse(value) else {
                return Some(format!("the saved position in {identity} cannot be read"));
            };
            let bookmark = file_state.into_bookmark()?;
            match listed.get(identity.as_str()) {
                None => bookmark.next.map(|_| format!("{identity} has gone")),
                Some(file) => {
                    (!self.is_intact(file, &bookmark)).then(|| format!("{} has changed", file.location))
                }
            }
        });
        if change.is_some() || !has_read_all || self.is_incremental {
            return Ok(change);
        }
        let new = files.iter().find(|file| !state.this_run.contains_key(file.identity.as_str()));
        Ok(new.map(|file| format!("{} has arrived", file.location)))
    }

    /// The files that `path` matches, outside the archive.
    fn list(&self) -> Result<Vec<FileInfo>> {
        self.retirement.as_ref().map_or_else(|| self.input.list(), Retirement::list_unarchived)
    }

    /// Drops the first file that is still being written, and all the files after it.
    fn drop_unsettled(&self, files: &mut Vec<FileInfo>, earlier: &StateEntries) -> Result<()> {
        let is_known = |file: &FileInfo| {
            Bookmark::find(earlier, file).ok().flatten().is_some_and(|known| known.version == file.version)
        };
        if files.iter().all(is_known) {
            return Ok(());
        }
        std::thread::sleep(SETTLING_TIME);
        let later: HashMap<_, _> =
            self.list()?.into_iter().map(|file| (file.identity, file.version)).collect();
        let settled =
            files.iter().take_while(|file| later.get(&file.identity) == Some(&file.version)).count();
        files.truncate(settled);
        Ok(())
    }

    /// Only an incremental run may find no file. It warns if no run has found one yet.
    fn check_may_be_empty(&self, context: &OpenContext<'_>) -> Result<()> {
        let error = self.input.no_match();
        if !self.is_incremental {
            let advice = "check the path; or, if a run may find nothing new, set \"incremental\": true";
            return Err(if self.retirement.is_some() { error.advise(advice) } else { error });
        }
        if context.state.earlier.is_empty() && !context.run.is_repeat {
            tracing::warn!("{}", error.message);
        }
        Ok(())
    }

    /// Whether the part of a file that has been read is unchanged. A bad record further on may have been corrected.
    fn is_intact(&self, file: &FileInfo, bookmark: &Bookmark) -> bool {
        let can_resume =
            |position| self.input.open(file).and_then(|mut reader| reader.resume(position)).unwrap_or(false);
        bookmark.version == file.version || bookmark.next.is_some_and(can_resume)
    }

    /// The bookmark that decides where this run starts in a file, or `None` if the file counts as new.
    fn bookmark_of(&self, file: &FileInfo, state: &StageState) -> Result<Option<Bookmark>> {
        if let Some(bookmark) = Bookmark::find(&state.this_run, file)? {
            return Ok(Some(bookmark));
        }
        if self.is_incremental {
            return Bookmark::find(&state.earlier, file);
        }
        if self.retirement.is_none() {
            return Ok(None);
        }
        // An origin that retires its files means to read each once, even if it is not incremental.
        Ok(Bookmark::find(&state.earlier, file)?
            .filter(|known| known.is_left && known.version != file.version))
    }

    /// `None` leaves the file out.
    fn start_of(&self, file: &FileInfo, context: &OpenContext<'_>) -> Result<Option<Start>> {
        let Some(bookmark) = self.bookmark_of(file, context.state)? else { return Ok(Some(Start::Top)) };
        if self.is_intact(file, &bookmark) {
            return Ok(bookmark.next.map(Start::At));
        }
        match self.on_change.unwrap_or(if context.repeats.is_idempotent() {
            OnChange::Reload
        } else {
            OnChange::Stop
        }) {
            OnChange::Reload => Ok(Some(Start::Top)),
            OnChange::Skip => {
                if !context.run.is_repeat {
                    tracing::warn!("{} has changed since it was loaded, and is skipped", file.location);
                }
                Ok(None)
            }
            OnChange::Stop => Err(RunError::new(format!(
                "{} has changed since it was loaded, and loading it again could write its rows twice",
                file.location
            ))
            .advise("set `on_change` to `reload` or `skip`, or write with \"strategy\": \"upsert\"")),
        }
    }

    /// Catches a folder that was moved: its files have new paths, but the names and the content of loaded files that
    /// have gone.
    fn check_not_moved(&self, files: &[FileInfo], context: &OpenContext<'_>) -> Result<()> {
        if context.repeats.is_idempotent()
            || !self.is_incremental
            || self.on_change == Some(OnChange::Reload)
            || self.retirement.is_some()
        {
            return Ok(());
        }
        let earlier = &context.state.earlier;
        let listed: HashSet<&Location> = files.iter().map(|file| &file.identity).collect();
        let gone: Vec<_> =
            Bookmark::all_in(earlier).filter(|(identity, _)| !listed.contains(identity)).collect();
        let mut by_version = HashMap::new();
        let mut by_size = HashMap::<_, Vec<_>>::new();
        for (old, Bookmark { version, content, .. }) in &gone {
            by_version.insert((old.name(), version), old);
            if let Some(ContentDigest { size, checksum }) = *content {
                by_size.entry((old.name(), size)).or_default().push((checksum, old));
            }
        }
        for file in files.iter().filter(|file| !earlier.contains_key(file.identity.as_str())) {
            let name = file.identity.name();
            let mut old = by_version.get(&(name, &file.version)).copied();
            if old.is_none()
                && let Some(same_size) = by_size.get(&(name, file.size))
            {
                let own = self.input.open(file)?.checksum()?;
                old = same_size.iter().find(|(checksum, _)| *checksum == own).map(|(_, old)| *old);
            }
            if let Some(old) = old {
                return Err(RunError::new(format!(
                    "{} seems to be {old}, which was loaded before, so its rows could be written twice",
                    file.location
                ))
                .advise(
                    "move it back or out of the way; or set \"on_change\": \"reload\" to load it again",
                ));
            }
        }
        Ok(())
    }
}
