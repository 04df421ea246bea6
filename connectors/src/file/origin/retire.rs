//! Retires source files, which is to archive or delete them, once all their records have been delivered.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use indexmap::IndexMap;
use pipeline_api::{
    Builder, ErrorKind, FileInfo, InputReleaser, KEPT_FOLDER, Location, Result, Source, StageState,
    StateEntry,
};
use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::{
    history::{Era, History, Load},
    state::{Bookmark, FileKey, FileState},
};
use crate::file::{input::InputFiles, members::containers_of};

/// Where a file that would have been deleted waits for the replay of its rejects. The name holds a hash of the version,
/// so that the files of a feed that always uses one name are kept apart.
pub(super) fn kept_location(location: &Location, version: &str) -> Location {
    let hash = XxHash3_64::oneshot(version.as_bytes());
    location.folder().join(&format!("{KEPT_FOLDER}/{hash:016x}-{}", location.name()))
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum After {
    Keep,
    Delete,
    Archive,
}

#[derive(Clone)]
pub(super) struct Retirement {
    input: Arc<InputFiles>,
    /// The folder to move files to. `None` deletes them.
    archive: Option<Location>,
}

/// What one call of `release` has done so far.
#[derive(Default)]
struct Released {
    entries: Vec<StateEntry>,
    /// The folders that have gained or lost a file.
    folders: BTreeSet<Location>,
}

impl Retirement {
    /// `None` if the files stay, or if the settings are at fault.
    pub(super) fn build(
        after: Option<After>,
        archive: Option<String>,
        input: &Arc<InputFiles>,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let after = after.unwrap_or(if archive.is_some() { After::Archive } else { After::Keep });
        if after == After::Keep && archive.is_none() {
            return None;
        }
        if input.is_stream() {
            return builder.error(&["after"], "standard input cannot be archived or deleted");
        }
        builder
            .check(&[if archive.is_some() { "archive" } else { "after" }], input.storage.check_writable())?;
        let archive = match (after, archive) {
            (After::Archive, folder) => Some(check_archive(folder, input, builder)?),
            (_, Some(_)) => return builder.error(&["archive"], "`archive` goes with \"after\": \"archive\""),
            (_, None) => None,
        };
        if archive.is_none() && builder.error_path().is_some_and(|path| !path.ends_with('/')) {
            builder.report_error(
                &["after"],
                "each run replaces the file of `errors`, which would lose the rejects of deleted files; \
                 name a folder there, ending in `/`",
            );
        }
        Some(Self { input: input.clone(), archive })
    }

    /// The files that `path` matches, but for those in the archive, which a pattern may reach too.
    pub(super) fn list_unarchived(&self) -> Result<Vec<FileInfo>> {
        let mut files = self.input.list()?;
        if let Some(archive) = &self.archive {
            let identity = self.input.storage.folder_identity(archive);
            files.retain(|file| {
                file.location.relative_to(archive).is_none() && file.identity.relative_to(&identity).is_none()
            });
        }
        Ok(files)
    }

    /// Where a file goes in the archive if its name is free there. `None` if files are deleted.
    pub(super) fn archive_location(&self, location: &Location) -> Option<Location> {
        Some(self.archive.as_ref()?.join(self.input.relative(location)))
    }

    /// `location`, or the same with a random prefix to its name, since an archived file is never overwritten.
    fn free_location(&self, location: Location) -> Result<Location> {
        if !self.input.storage.is_taken(&location)? {
            return Ok(location);
        }
        Ok(location.folder().join(&format!("{}-{}", uuid::Uuid::new_v4().simple(), location.name())))
    }

    /// The input that is still in its place, by identity.
    fn remaining_files(&self) -> Result<HashMap<Location, FileInfo>> {
        let InputFiles { glob, storage, .. } = &*self.input;
        // The one file of a plain path is gone if an earlier attempt has retired it.
        if !glob.has_wildcards() && storage.is_missing(glob)? {
            return Ok(HashMap::new());
        }
        Ok(self.list_unarchived()?.into_iter().map(|file| (file.identity.clone(), file)).collect())
    }

    /// Whether `loads` are all that is to be read of this version of a stored file.
    fn is_read(&self, file: &FileInfo, loads: &[&Load]) -> Result<bool> {
        let current = loads.iter().filter(|load| load.bookmark.version == file.version);
        let current: HashSet<&str> = current.map(|load| load.key.identity.as_str()).collect();
        Ok(!current.is_empty()
            && self.input.unpack(file)?.iter().all(|file| current.contains(file.identity.as_str())))
    }

    /// Retires a stored file whose `loads` are finished, unless it has changed. A container has a load for each member.
    /// `listed` is the file as it is at present, and `kept` is where it goes in the place of being deleted.
    fn retire_finished(
        &self,
        identity: &Location,
        loads: &[&Load],
        listed: Option<&FileInfo>,
        kept: Option<Location>,
        released: &mut Released,
    ) -> Result<()> {
        let is_left = match listed {
            Some(file) => !self.is_read(file, loads)? || !self.take_away(file, kept.as_ref(), released)?,
            // No earlier attempt has retired the file. It is still there, but `path` has stopped matching it.
            None if !matches!(self.input.storage.version(identity), Ok(None)) => return Ok(()),
            None => false,
        };
        if let Some(file) = listed.filter(|_| is_left && loads.iter().any(|load| !load.bookmark.is_left)) {
            tracing::warn!("{} has changed since it was read, and is left", file.location);
        }
        let entry = |load: &&Load| {
            load.key.bookmarked(Bookmark { is_retired: !is_left, is_left, ..load.bookmark.clone() })
        };
        released.entries.extend(loads.iter().map(entry));
        released
            .entries
            .extend(kept.filter(|_| !is_left).map(|kept| FileKey::first(&kept).entry(&FileState::Kept)));
        Ok(())
    }

    /// Archives, keeps or deletes a file. Returns false if the file has changed since it was listed.
    fn take_away(&self, file: &FileInfo, kept: Option<&Location>, released: &mut Released) -> Result<bool> {
        let archived =
            self.archive_location(&file.location).map(|location| self.free_location(location)).transpose()?;
        let new_location = archived.as_ref().or(kept);
        let is_gone = self.input.storage.retire(file, new_location).map_err(|error| match kept {
            Some(kept) if error.kind == ErrorKind::Permanent => error.advise(format!(
                "a replay needs {}, so it is moved instead of deleted; allow writing to {kept}, or use `archive`",
                file.location
            )),
            None if error.kind == ErrorKind::Permanent && error.advice.is_none() => {
                error.advise("its records have been delivered; allow moving or removing it, and run again")
            }
            _ => error,
        })?;
        if is_gone {
            if let Some(kept) = kept {
                tracing::info!("{} is kept as {kept} until its rejects are settled", file.location);
            }
            released.folders.extend(new_location.into_iter().chain([&file.identity]).map(Location::folder));
        }
        Ok(is_gone)
    }

    fn delete_kept(&self, location: &Location) -> Result<()> {
        self.input.storage.remove(location)?;
        if let Some(folders) = self.input.storage.folders() {
            folders.remove_if_empty(&location.folder());
        }
        Ok(())
    }
}

/// The setting `archive` as a folder, which must be in the input's storage and must not hold the input.
fn check_archive(folder: Option<String>, input: &InputFiles, builder: &mut Builder<'_>) -> Option<Location> {
    let storage = &input.storage;
    let archive = folder.map(|folder| Location::parse(format!("{}/", folder.trim_end_matches('/'))));
    let Some(archive) = archive.filter(|archive| storage.contains(archive)) else {
        let place = match input.path.folders().next().filter(|_| input.path.scheme().is_some()) {
            Some(root) => format!("such as {root}done/"),
            None => "on a local disk".into(),
        };
        return builder.error(
            &["archive"],
            format!("`archive` must name a folder in the same place as `path`, {place}"),
        );
    };
    if input.folder_identity().relative_to(&storage.folder_identity(&archive)).is_some() {
        builder.report_error(&["archive"], "`archive` holds the input itself; choose another folder");
    }
    Some(archive)
}

impl InputReleaser for Retirement {
    fn input(&self) -> String {
        self.input.storage.identity(&self.input.path).to_string()
    }

    /// Retires each finished file that is still as it was read. A `needed` file is moved aside in the place of being
    /// deleted, and is deleted by the first call that does not need it.
    fn release(&self, state: &StageState, needed: &[Source]) -> Result<Vec<StateEntry>> {
        let storage = &self.input.storage;
        let (history, listed) = (History::of_state(state, &self.input), self.remaining_files()?);
        // The stored file of a load: its container, if it is a member of one.
        let stored_identity = |identity: Location| {
            let mut containers: Vec<Location> =
                containers_of(&identity).map(|(container, _)| container).collect();
            containers.sort_by_key(|container| !listed.contains_key(container));
            containers.into_iter().next().filter(|_| !listed.contains_key(&identity)).unwrap_or(identity)
        };
        // Only the names are compared, since `path` may spell the folder in another way than it did.
        let kept_name = |path: &Location, version: &str| kept_location(path, version).name().to_owned();
        let (load_of, mut names) = (history.source_finder(), HashSet::new());
        for source in needed {
            let path = Location::parse(&source.name);
            names.insert(kept_name(&path, &source.version));
            // A container may have come again since, with this member unchanged.
            let latest = load_of(source).map(|index| history.loads[index].bookmark.container_version());
            for (container, _) in containers_of(&path) {
                names.extend(
                    latest
                        .into_iter()
                        .chain([&*source.version])
                        .map(|version| kept_name(&container, version)),
                );
            }
        }
        let needed = names;
        let latest: BTreeMap<&String, &String> = state.earlier.iter().chain(&state.this_run).collect();
        let mut released = Released::default();
        for (key, _) in latest.into_iter().filter(|(_, value)| FileState::is_kept(value)) {
            let location = Location::parse(key);
            if storage.contains(&location) && !needed.contains(location.name()) {
                self.delete_kept(&location)?;
                released.entries.push(FileKey::first(&location).entry(&FileState::Deleted));
            }
        }
        let mut due: IndexMap<Location, Vec<&Load>> = IndexMap::new();
        for (index, load @ Load { key, bookmark, era, .. }) in history.loads.iter().enumerate() {
            let is_due = bookmark.next.is_none() && !bookmark.is_retired && !bookmark.is_owed;
            let identity = Location::parse(&key.identity);
            if is_due && *era != Era::BeforeFull && history.is_latest(index) && storage.contains(&identity) {
                due.entry(stored_identity(identity)).or_default().push(load);
            }
        }
        for (identity, loads) in &due {
            let version_of = |Load { key, bookmark, .. }: &Load| {
                if key.identity == identity.as_str() {
                    bookmark.source_version()
                } else {
                    bookmark.container_version()
                }
                .to_owned()
            };
            let mut kept = loads.iter().rev().map(|load| kept_location(identity, &version_of(load)));
            let kept = kept.find(|kept| self.archive.is_none() && needed.contains(kept.name()));
            self.retire_finished(identity, loads, listed.get(identity), kept, &mut released)?;
        }
        // A file that came back after a power cut, although its entry says that it is gone, would be loaded again.
        if let Some(folders) = storage.folders() {
            released.folders.iter().try_for_each(|folder| folders.sync(folder))?;
        }
        Ok(released.entries)
    }
}
