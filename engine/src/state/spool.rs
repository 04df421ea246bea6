//! Files that hold output between the moment it is decided and the moment it is delivered.

use std::{
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use pipeline_api::{Result, RunError, Spool, StoragePrefix, digest, sync_file};

/// Which spool files a sweep removes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sweep {
    Everything,
    /// The files that last for the whole run stay, since the run may resume.
    KeepRunFiles,
}

/// Names a run's spool files, so that the files of a dead run can be found and removed. A name holds a digest of the
/// state id, the generation that made the file, and the run's id if the file outlives a commit.
pub(crate) struct SpoolFolder {
    folder: PathBuf,
    prefix: String,
    generation: u64,
    run: String,
    /// Has a copy of each file in `folder` that a checkpoint refers to, under the file's name less the leading dot.
    mirror: Option<StoragePrefix>,
    /// The length of each file when it was copied. A spool file only grows, so an equal length means an equal file.
    copied: Mutex<HashMap<PathBuf, u64>>,
}

impl SpoolFolder {
    pub(super) fn new(
        folder: PathBuf,
        mirror: Option<StoragePrefix>,
        state_id: &str,
        generation: u64,
        run: u128,
    ) -> Self {
        let prefix = format!(".pipeline-{}-", &digest(state_id)[..12]);
        Self { folder, prefix, generation, run: format!("run{run:032x}-"), mirror, copied: Mutex::default() }
    }

    /// The mirror and the name of the copy, if this file is to have a copy.
    fn copy_of(&self, path: &Path) -> Option<(&StoragePrefix, String)> {
        let name = path.strip_prefix(&self.folder).ok()?.to_str()?.strip_prefix('.')?;
        self.mirror.as_ref().map(|mirror| (mirror, name.to_owned()))
    }

    /// Removes a file and its copy. Errors are ignored: the file may have been published by renaming, and a later sweep
    /// removes whatever stays.
    pub(crate) fn discard(&self, path: &Path) {
        _ = fs::remove_file(path);
        if self.copied.lock().remove(path).is_some()
            && let Some((mirror, name)) = self.copy_of(path)
        {
            _ = mirror.remove(&name);
        }
    }

    /// Corrects the paths of files that were spooled by another host, or before the folder was moved.
    pub(crate) fn relocate(&self, files: &mut [PathBuf]) {
        files.iter_mut().for_each(|file| *file = self.locate(file));
    }

    /// Brings the mirror's files here, for a run that another host may have begun.
    pub(crate) fn fetch(&self) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        for name in mirror.names(&self.prefix[1..])? {
            // An earlier run on this host may still have the file open, so the copy replaces it by renaming.
            let (draft, path) = (self.chunk_path(None), self.folder.join(format!(".{name}")));
            let mut copy = mirror.open(&name)?;
            let length = File::create_new(&draft).and_then(|mut file| std::io::copy(&mut copy, &mut file));
            let length = length
                .and_then(|length| fs::rename(&draft, &path).map(|()| length))
                .map_err(RunError::io("fetch", &path))?;
            self.copied.lock().insert(path, length);
        }
        Ok(())
    }

    fn path(&self, folder: Option<&Path>, generation: u64, run: &str, name: &str) -> PathBuf {
        folder.unwrap_or(&self.folder).join(format!("{}{generation}-{run}{name}.tmp", self.prefix))
    }

    /// The name of a file that lives for the whole run, and is the same when the run resumes.
    pub(crate) fn run_path(&self, name: &str) -> PathBuf {
        self.path(None, 0, &self.run, &digest(name)[..12])
    }

    /// Removes this pipeline's spool files, except those of a run that has taken over from this one.
    /// Call this only when no checkpointed chunk awaits delivery.
    pub(crate) fn sweep(&self, staging_folders: &[PathBuf], sweep: Sweep) {
        let is_spent = |name: &str| {
            let (generation, rest) = name.strip_prefix(&self.prefix)?.split_once('-')?;
            let is_kept = sweep == Sweep::KeepRunFiles && rest.starts_with(&self.run);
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
        let sweep_mirror = |mirror: &StoragePrefix| {
            let names = mirror.names(&self.prefix[1..])?;
            let mut spent = names.iter().filter(|name| is_spent(&format!(".{name}")) == Some(true));
            spent.try_for_each(|name| mirror.remove(name))
        };
        if let Some(mirror) = &self.mirror
            && let Err(error) = sweep_mirror(mirror)
        {
            tracing::warn!("cannot tidy the spool: {}", error.message);
        }
    }
}

impl Spool for SpoolFolder {
    fn chunk_path(&self, folder: Option<&Path>) -> PathBuf {
        self.path(folder, self.generation, "", &uuid::Uuid::new_v4().simple().to_string())
    }

    fn lasting_path(&self, folder: Option<&Path>) -> PathBuf {
        self.path(folder, self.generation, &self.run, &uuid::Uuid::new_v4().simple().to_string())
    }

    fn locate(&self, path: &Path) -> PathBuf {
        let here = self.folder.join(path.file_name().unwrap_or_default());
        if here.exists() { here } else { path.into() }
    }

    fn keep(&self, path: &Path) -> Result<()> {
        sync_file(path)?;
        let Some((mirror, name)) = self.copy_of(path) else { return Ok(()) };
        let length = path.metadata().map_err(RunError::io("read", path))?.len();
        let copied = || self.copied.lock();
        if copied().get(path) != Some(&length) {
            mirror.put(path, &name)?;
            copied().insert(path.into(), length);
        }
        Ok(())
    }
}
