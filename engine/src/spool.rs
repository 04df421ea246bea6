//! Files that hold output between the moment it is decided and the moment it is delivered.

use std::{
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use crate::{Result, RunError, Shelf, definition::digest};

/// Names a run's spool files, so that what a dead run left behind can be found and removed.
/// A name holds the lineage, the generation that made the file, and the run if the file outlives a commit.
pub struct Spool {
    folder: PathBuf,
    prefix: String,
    generation: u64,
    run: String,
    /// Has a copy of each file in `folder` that a seal refers to, under its name less the leading dot.
    mirror: Option<Shelf>,
    /// The length at which each was copied. A spool file only ever grows.
    copied: Mutex<HashMap<PathBuf, u64>>,
}

impl Spool {
    pub fn new(folder: PathBuf, lineage: &str, generation: u64, run: u128) -> Self {
        let prefix = format!(".pipeline-{}-", &digest(lineage)[..12]);
        Self {
            folder,
            prefix,
            generation,
            run: format!("run{run:032x}-"),
            mirror: None,
            copied: Mutex::default(),
        }
    }

    pub(crate) fn mirrored(self, mirror: Option<Shelf>) -> Self {
        Self { mirror, ..self }
    }

    fn copy_of(&self, path: &Path) -> Option<(&Shelf, String)> {
        let name = path.strip_prefix(&self.folder).ok()?.to_str()?.strip_prefix('.')?;
        self.mirror.as_ref().map(|mirror| (mirror, mirror.place_of(name)))
    }

    /// Makes a spool file outlast a power cut, and with a mirror, the host.
    pub fn keep(&self, path: &Path) -> Result<()> {
        Self::sync(path)?;
        let Some((mirror, location)) = self.copy_of(path) else { return Ok(()) };
        let length = path.metadata().map_err(RunError::io("read", path))?.len();
        let copied = || self.copied.lock().unwrap_or_else(PoisonError::into_inner);
        if copied().get(path) != Some(&length) {
            mirror.storage.publish(path, &location)?;
            copied().insert(path.into(), length);
        }
        Ok(())
    }

    /// Whatever cannot be removed now is swept up later. A file that was published by renaming is gone already.
    pub(crate) fn discard(&self, path: &Path) {
        _ = fs::remove_file(path);
        if self.copied.lock().unwrap_or_else(PoisonError::into_inner).remove(path).is_some() {
            self.copy_of(path)
                .into_iter()
                .for_each(|(mirror, location)| _ = mirror.storage.remove(&location));
        }
    }

    /// Brings the mirror's files here, for a run that another host may have begun.
    pub(crate) fn fetch(&self) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        for name in mirror.names(&self.prefix[1..])? {
            // An earlier run on this host may still have the file of that name open.
            let (draft, path) = (self.chunk_path(None), self.folder.join(format!(".{name}")));
            let mut copy = mirror.storage.open(&mirror.place_of(&name))?;
            let length = File::create_new(&draft).and_then(|mut file| std::io::copy(&mut copy, &mut file));
            let length = length
                .and_then(|length| fs::rename(&draft, &path).map(|()| length))
                .map_err(RunError::io("fetch", &path))?;
            self.copied.lock().unwrap_or_else(PoisonError::into_inner).insert(path, length);
        }
        Ok(())
    }

    /// Where a file is now. It may have been spooled under another path, by another host or before a move.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let here = self.folder.join(path.file_name().unwrap_or_default());
        if here.exists() { here } else { path.into() }
    }

    fn path(&self, folder: Option<&Path>, generation: u64, run: &str, name: &str) -> PathBuf {
        folder.unwrap_or(&self.folder).join(format!("{}{generation}-{run}{name}.tmp", self.prefix))
    }

    /// A new name for a file that lives for one commit, in `folder` or else the state folder.
    pub fn chunk_path(&self, folder: Option<&Path>) -> PathBuf {
        self.path(folder, self.generation, "", &uuid::Uuid::new_v4().simple().to_string())
    }

    /// A new name for a file that lives for the whole run.
    pub fn lasting_path(&self, folder: Option<&Path>) -> PathBuf {
        self.path(folder, self.generation, &self.run, &uuid::Uuid::new_v4().simple().to_string())
    }

    /// The name of a file that lives for the whole run, and is the same when the run resumes.
    pub(crate) fn run_path(&self, name: &str) -> PathBuf {
        self.path(None, 0, &self.run, &digest(name)[..12])
    }

    /// Removes this pipeline's spool files, but for those of a run that has taken over from this one.
    /// Call it only when no sealed chunk is waiting.
    pub(crate) fn sweep(&self, staging_folders: &[PathBuf], keep_run_files: bool) {
        let is_spent = |name: &str| {
            let (generation, rest) = name.strip_prefix(&self.prefix)?.split_once('-')?;
            let is_kept = keep_run_files && rest.starts_with(&self.run);
            Some(generation.parse::<u64>().ok()? <= self.generation && !is_kept)
        };
        let entries =
            staging_folders.iter().chain([&self.folder]).filter_map(|folder| fs::read_dir(folder).ok());
        for entry in entries.flatten().flatten() {
            if is_spent(&entry.file_name().to_string_lossy()) == Some(true)
                && let Err(error) = fs::remove_file(entry.path())
            {
                tracing::warn!("cannot remove {}: {error}", entry.path().display());
            }
        }
        let sweep = |mirror: &Shelf| {
            let names = mirror.names(&self.prefix[1..])?;
            let mut spent = names.iter().filter(|name| is_spent(&format!(".{name}")) == Some(true));
            spent.try_for_each(|name| mirror.storage.remove(&mirror.place_of(name)))
        };
        if let Err(error) = self.mirror.iter().try_for_each(sweep) {
            tracing::warn!("cannot tidy the spool: {}", error.message);
        }
    }

    /// Makes a file's content and its name survive a power cut.
    pub fn sync(path: &Path) -> Result<()> {
        let sync = |path: &Path| File::open(path)?.sync_all();
        sync(path).and_then(|()| path.parent().map_or(Ok(()), sync)).map_err(RunError::io("sync", path))
    }
}
