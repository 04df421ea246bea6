//! Files on a local disk.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use pipeline_api::{FileInfo, Glob, Result, RunError, Storage, sync_file};
use twox_hash::XxHash3_64;
use walkdir::WalkDir;

pub(super) struct Local;

/// The path with links and `..` resolved as far as it exists, so that one file has one name.
pub fn absolute(path: impl AsRef<Path>) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(&path).unwrap_or_default().components() {
        if component == std::path::Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}

fn version(metadata: &Metadata) -> String {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{} bytes at {}", metadata.len(), modified.unwrap_or_default().as_nanos())
}

/// `None` if there is no such local file.
pub fn version_of(path: impl AsRef<Path>) -> Option<String> {
    fs::metadata(path).ok().as_ref().map(version)
}

/// Makes a folder's list of names survive a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        // A drop folder may let us write in it but not open it.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        opened => opened?.sync_all(),
    }
}

/// Creates a folder and its missing parents so that they survive a power cut. Syncing a file is not enough, since
/// the file is lost with a folder whose own name never reached the disk.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|ancestor| !ancestor.is_dir()).count();
    if missing > 0 {
        fs::create_dir_all(&folder)?;
    }
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

/// Copies a file to another disk. The copy gets its name only when it is whole and synced. It keeps the file's
/// modification time, and so its version.
fn copy_whole(entry: &FileInfo, to: &Path) -> Result<()> {
    // The name is the same at each attempt, so an attempt that is killed leaves nothing behind for good.
    let draft =
        to.with_file_name(format!(".pipeline-{:016x}.tmp", XxHash3_64::oneshot(entry.identity.as_bytes())));
    let copy = || {
        let mut source = Unchanged { file: File::open(&entry.location)?, entry: entry.clone() };
        let metadata = source.file.metadata()?;
        _ = fs::remove_file(&draft);
        let mut copy = File::create_new(&draft)?;
        copy.set_permissions(metadata.permissions())?;
        io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut source), &mut copy)?;
        copy.set_modified(metadata.modified()?)?;
        copy.sync_all()?;
        fs::rename(&draft, to)
    };
    copy().inspect_err(|_| _ = fs::remove_file(&draft)).map_err(RunError::io("write", to))?;
    sync_file(to)
}

impl Storage for Local {
    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        let folder = Path::new(if glob.folder.is_empty() { "." } else { &glob.folder });
        let base = absolute(folder);
        let entry = |relative: &str| -> Result<Option<FileInfo>> {
            let location = format!("{}{relative}", glob.folder);
            let metadata = fs::metadata(&location).map_err(RunError::io("read", &location))?;
            let identity = base.join(relative).to_string_lossy().into_owned();
            Ok(metadata.is_file().then(|| FileInfo {
                location,
                identity,
                version: version(&metadata),
                size: metadata.len(),
            }))
        };
        if !glob.has_wildcards() {
            return Ok(Vec::from_iter(entry(&glob.literal_start)?));
        }
        let walk =
            WalkDir::new(folder).min_depth(1).max_depth(glob.depth).follow_links(glob.depth > 1).into_iter();
        let mut entries = Vec::new();
        for found in walk.filter_entry(|found| !glob.hides(&found.file_name().to_string_lossy())) {
            let found = found.map_err(|error| {
                let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                RunError::new(format!("cannot list {}: {cause}", error.path().unwrap_or(folder).display()))
            })?;
            let relative = found.path().strip_prefix(folder).unwrap_or(found.path()).to_string_lossy();
            if glob.matches(&relative) {
                entries.extend(entry(&relative)?);
            }
        }
        entries.sort_by(|left, right| left.location.cmp(&right.location));
        Ok(entries)
    }

    fn open(&self, entry: &FileInfo) -> Result<Box<dyn Read + Send>> {
        let file = File::open(&entry.location).map_err(RunError::io("read", &entry.location))?;
        Ok(Box::new(Unchanged { file, entry: entry.clone() }))
    }

    fn open_seekable(&self, entry: &FileInfo) -> Result<File> {
        let file = File::open(&entry.location).map_err(RunError::io("read", &entry.location))?;
        let metadata = file.metadata().map_err(RunError::io("read", &entry.location))?;
        if version(&metadata) == entry.version { Ok(file) } else { Err(changed_while_read(entry)) }
    }

    fn version(&self, location: &str) -> Result<Option<String>> {
        match fs::metadata(location) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(Some(version(&found.map_err(RunError::io("read", location))?))),
        }
    }

    /// A disk has no conditional removal, so the version is checked just before each step that cannot be undone.
    fn retire(&self, entry: &FileInfo, archive: Option<&str>) -> Result<bool> {
        let has_changed =
            || self.version(&entry.location).map(|now| now.is_some_and(|now| now != entry.version));
        let archive = archive.map(absolute);
        if let Some(archive) = &archive {
            let folder = archive.parent().unwrap_or(archive);
            create_folder(folder).map_err(RunError::io("create", folder))?;
            if has_changed()? {
                return Ok(false);
            }
            match fs::rename(&entry.location, archive) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => copy_whole(entry, archive)?,
                moved => return moved.map(|()| true).map_err(RunError::io("archive", &entry.location)),
            }
        }
        if has_changed()? {
            return Ok(false);
        }
        // If the source cannot be removed, the next attempt copies it again.
        let drop_copy = |_: &RunError| archive.iter().for_each(|copy| _ = fs::remove_file(copy));
        self.remove(&entry.location).inspect_err(drop_copy).map(|()| true)
    }

    fn remove(&self, location: &str) -> Result<()> {
        match fs::remove_file(location) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(RunError::io("remove", location)),
        }
    }

    fn staging_folder(&self, location: &str) -> Option<PathBuf> {
        let path = absolute(location);
        if location.ends_with('/') { Some(path) } else { path.parent().map(Path::to_owned) }
    }

    fn publish(&self, staged: &Path, location: &str) -> Result<()> {
        let target = absolute(location);
        let folder = target.parent().unwrap_or(&target);
        create_folder(folder).map_err(RunError::io("create", folder))?;
        if let Ok(replaced) = fs::metadata(&target) {
            fs::set_permissions(staged, replaced.permissions()).map_err(RunError::io("write", location))?;
        }
        fs::rename(staged, &target).map_err(RunError::io("write", location))?;
        sync_file(&target)
    }

    fn put(&self, file: &Path, location: &str) -> Result<()> {
        self.probe(location)?;
        let folder = self.staging_folder(location).unwrap_or_default();
        let staged = folder.join(file.file_name().unwrap_or_default());
        create_folder(&folder)
            .and_then(|()| fs::copy(file, &staged))
            .map_err(RunError::io("write in", &folder))?;
        sync_file(&staged)?;
        self.publish(&staged, location)
    }

    fn probe(&self, location: &str) -> Result<()> {
        match fs::metadata(location) {
            // Renaming over a device such as /dev/null would destroy it.
            Ok(found) if !found.is_file() && !location.ends_with('/') => {
                Err(RunError::new(format!("{location} is not an ordinary file, so it cannot be replaced"))
                    .advise("name a file, or a folder ending in `/`; to drop records, use a `trash` stage"))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(RunError::io("write", location)(error))
            }
            _ => Ok(()),
        }
    }
}

fn changed_while_read(entry: &FileInfo) -> RunError {
    RunError::new(format!("{} changed while it was being read", entry.location))
        .advise("write input under another name, and rename it when it is complete")
}

/// Fails if the file is no longer the version that was listed, as when it is still being written.
struct Unchanged {
    file: File,
    entry: FileInfo,
}

impl Read for Unchanged {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if version(&self.file.metadata()?) != self.entry.version {
            return Err(io::Error::other(changed_while_read(&self.entry)));
        }
        Ok(count)
    }
}
