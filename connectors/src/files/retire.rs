//! Archives or deletes source files, once all that they held has been delivered.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use pipeline_api::{
    Builder, ErrorKind, FileInfo, Glob, InputReleaser, KEPT_FOLDER, Result, RunError, Source, StageState,
    StateEntry,
};
use pipeline_storage::{STANDARD, absolute, is_s3, sync_folder};
use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::XxHash3_64;

use super::{Files, origin::Bookmark};

/// The mark of a file in a [`KEPT_FOLDER`].
const KEPT: &str = "kept until its rejects are settled";

/// Where a file that would have been deleted waits for the replay of its rejects. The name holds its version, so
/// that the files of a feed that always uses one name are kept apart.
pub(super) fn kept_place(location: &str, version: &str) -> String {
    let folder = location.strip_suffix(name_of(location)).unwrap_or_default();
    format!("{folder}{KEPT_FOLDER}/{:016x}-{}", XxHash3_64::oneshot(version.as_bytes()), name_of(location))
}

pub(super) fn name_of(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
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
    files: Arc<Files>,
    /// Ends in `/`. `None` deletes.
    archive: Option<String>,
}

impl Retirement {
    pub(super) fn build(
        after: Option<After>,
        archive: Option<String>,
        files: &Arc<Files>,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let archive = match (after, archive) {
            (None | Some(After::Keep), None) => return None,
            _ if files.path == STANDARD => {
                return builder.error(&["after"], "standard input cannot be archived or deleted");
            }
            (Some(After::Delete), None) => None,
            (None | Some(After::Archive), Some(folder)) if is_s3(&folder) == is_s3(&files.path) => {
                Some(format!("{}/", folder.trim_end_matches('/')))
            }
            (None | Some(After::Archive), _) => {
                return builder.error(
                    &["archive"],
                    "`archive` must name a folder: on S3 if `path` is, and else on a local disk",
                );
            }
            (Some(_), Some(_)) => {
                return builder.error(&["archive"], "`archive` goes with \"after\": \"archive\"");
            }
        };
        if archive
            .as_ref()
            .is_some_and(|archive| absolute(format!("{}.", files.glob.folder)).starts_with(absolute(archive)))
        {
            builder.complain(&["archive"], "`archive` holds the input itself; choose another folder");
        }
        if archive.is_none() && builder.error_path().is_some_and(|path| !path.ends_with('/')) {
            builder.complain(
                &["after"],
                "each run replaces the file of `errors`, which would lose the rejects of deleted files; \
                 name a folder there, ending in `/`",
            );
        }
        Some(Self { files: files.clone(), archive })
    }

    /// Whether a file lies in the archive, where a pattern may reach too.
    pub(super) fn holds(&self, entry: &FileInfo) -> bool {
        self.archive.as_ref().is_some_and(|folder| {
            entry.location.starts_with(folder) || Path::new(&entry.identity).starts_with(absolute(folder))
        })
    }

    /// Retires each finished file that is still as it was read, and returns the new marks. A file that is left keeps its
    /// place. `needed` are the sources that a replay has to read: those are moved aside instead of deleted.
    ///
    /// The marks of kept and left files are returned each time, since a run that is not incremental forgets older marks.
    pub(super) fn retire(&self, progress: &StageState, needed: &[Source]) -> Result<Vec<StateEntry>> {
        let mut marks: BTreeMap<&String, &String> =
            progress.earlier.iter().chain(&progress.this_run).collect();
        marks.retain(|identity, _| is_s3(identity) == is_s3(&self.files.path));
        // Only the names are compared, since `path` may spell the folder in another way than it did.
        let needed: HashSet<String> = needed
            .iter()
            .map(|source| name_of(&kept_place(&source.name, &source.version)).to_owned())
            .collect();
        let is_needed = |place: &str| needed.contains(name_of(place));
        let (listed, mut new_marks, mut folders) = (self.list()?, Vec::new(), BTreeSet::new());
        let mark = |key: &str, value: &str| StateEntry { key: key.into(), value: value.into() };
        for (identity, value) in marks {
            if value == KEPT && is_needed(identity) {
                new_marks.push(mark(identity, KEPT));
            } else if value == KEPT {
                self.discard_kept(identity)?;
                new_marks.push(mark(identity, "deleted"));
            }
            let Some(bookmark) = Bookmark::parse(value).filter(|bookmark| bookmark.next.is_none()) else {
                continue;
            };
            let kept = Some(kept_place(identity, &bookmark.version))
                .filter(|place| self.archive.is_none() && is_needed(place));
            match listed.get(identity) {
                Some(entry)
                    if entry.version == bookmark.version
                        && self.retire_one(entry, kept.as_deref(), &mut folders)? => {}
                Some(entry) => {
                    if !bookmark.is_left {
                        tracing::warn!("{} has changed since it was read, and is left", entry.location);
                    }
                    new_marks.push(bookmark.into_left(identity));
                    continue;
                }
                // An earlier attempt has retired it.
                None if matches!(self.files.storage.version(identity), Ok(None)) => {}
                // It is still there, but `path` has stopped matching it.
                None => continue,
            }
            new_marks.push(mark(identity, if self.archive.is_some() { "archived" } else { "deleted" }));
            new_marks.extend(kept.map(|place| mark(&place, KEPT)));
        }
        // A file that came back after a power cut, although its mark says that it is gone, would be loaded again.
        folders.iter().try_for_each(|folder| sync_folder(folder).map_err(RunError::io("sync", folder)))?;
        Ok(new_marks)
    }

    /// Returns false if the file has changed. Otherwise it adds the local folders that it has altered to `folders`.
    fn retire_one(
        &self,
        entry: &FileInfo,
        kept: Option<&str>,
        folders: &mut BTreeSet<PathBuf>,
    ) -> Result<bool> {
        let archived = self.place_of(&entry.location).map(|place| self.free_place(place)).transpose()?;
        let place = archived.as_deref().or(kept);
        let is_gone = self.files.storage.retire(entry, place).map_err(|error| match kept {
            Some(kept) if error.kind == ErrorKind::Permanent => error.advise(format!(
                "a replay needs {}, so it is moved instead of deleted; allow writing to {kept}, or use `archive`",
                entry.location
            )),
            _ => error,
        })?;
        if is_gone {
            if let Some(kept) = kept {
                tracing::info!("{} is kept as {kept} until its rejects are settled", entry.location);
            }
            let local = place.into_iter().chain([&*entry.identity]).filter(|location| !is_s3(location));
            folders.extend(local.filter_map(|location| Some(Path::new(location).parent()?.to_owned())));
        }
        Ok(is_gone)
    }

    /// The input that is still in its place, by identity.
    fn list(&self) -> Result<HashMap<String, FileInfo>> {
        let Files { glob, path, .. } = &*self.files;
        // The only file of a plain path is gone if this is the second attempt.
        if !glob.has_wildcards() && !is_s3(path) && !Path::new(path).exists() {
            return Ok(HashMap::new());
        }
        let entries = self.files.list()?.into_iter().filter(|entry| !self.holds(entry));
        Ok(entries.map(|entry| (entry.identity.clone(), entry)).collect())
    }

    fn discard_kept(&self, location: &str) -> Result<()> {
        self.files.storage.remove(location)?;
        if let Some(folder) = Path::new(location).parent().filter(|_| !is_s3(location)) {
            // This fails, as it should, while the folder holds other files.
            _ = std::fs::remove_dir(folder);
        }
        Ok(())
    }

    /// Where a file goes in the archive, if there is one.
    pub(super) fn place_of(&self, location: &str) -> Option<String> {
        let relative = location.strip_prefix(&self.files.glob.folder).unwrap_or(location);
        Some(format!("{}{relative}", self.archive.as_ref()?))
    }

    /// An archived file of the same name is never overwritten.
    fn free_place(&self, place: String) -> Result<String> {
        let is_taken = match is_s3(&place) {
            true => !self.files.storage.list(&Glob::new(&place).map_err(RunError::new)?)?.is_empty(),
            false => Path::new(&place).exists(),
        };
        let (parent, name) = place.rsplit_once('/').unwrap_or_default();
        Ok(if is_taken { format!("{parent}/{}-{name}", uuid::Uuid::new_v4().simple()) } else { place })
    }
}

impl InputReleaser for Retirement {
    fn input(&self) -> String {
        let path = &self.files.path;
        if is_s3(path) { path.clone() } else { absolute(path).display().to_string() }
    }

    fn release(&self, state: &StageState, needed: &[Source]) -> Result<Vec<StateEntry>> {
        self.retire(state, needed)
    }
}
