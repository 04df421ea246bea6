//! Files on a local disk.

pub(crate) mod disk;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use pipeline_api::{
    FileInfo, Folders, Glob, Location, Result, RunError, Staging, Storage, StorageProperties, sync_file,
};
use twox_hash::XxHash3_64;
use walkdir::WalkDir;

use self::disk::{absolute, create_folder, sync_folder, version, version_of};
use crate::stdio;

pub(crate) struct Local;

fn path_of(location: &Location) -> &Path {
    Path::new(if location.as_str().is_empty() { "." } else { location.as_str() })
}

fn location_of(path: &Path) -> Location {
    Location::parse(path.to_string_lossy())
}

/// Copies a file to another disk. The copy gets its name only when it is whole and synced. It keeps the file's
/// modification time, and so its version.
fn copy_whole(info: &FileInfo, to: &Path) -> Result<()> {
    // The name is the same at each attempt, so the next attempt removes the draft of one that was killed.
    let draft = to.with_file_name(format!(
        ".pipeline-{:016x}.tmp",
        XxHash3_64::oneshot(info.identity.as_str().as_bytes())
    ));
    let copy = || {
        let mut source = VersionedFile { file: File::open(path_of(&info.location))?, info: info.clone() };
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
    fn properties(&self) -> StorageProperties {
        StorageProperties::default()
    }

    fn contains(&self, location: &Location) -> bool {
        location.scheme().is_none() && location.as_str() != stdio::PATH
    }

    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        let folder = path_of(&glob.folder);
        let base = absolute(folder);
        let describe = |relative: &str| -> Result<Option<FileInfo>> {
            let location = glob.folder.join(relative);
            let path = path_of(&location);
            let metadata = fs::metadata(path).map_err(RunError::io("read", path))?;
            let identity = location_of(&base.join(relative));
            let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let modified = modified.map(|age| age.as_secs().cast_signed());
            let file = FileInfo::new(location, version(&metadata), metadata.len(), modified);
            Ok(metadata.is_file().then_some(FileInfo { identity, ..file }))
        };
        if !glob.has_wildcards() {
            return Ok(Vec::from_iter(describe(&glob.literal_start)?));
        }
        let walk =
            WalkDir::new(folder).min_depth(1).max_depth(glob.depth).follow_links(glob.depth > 1).into_iter();
        let mut files = Vec::new();
        for found in walk.filter_entry(|found| !glob.hides(&found.file_name().to_string_lossy())) {
            let found = found.map_err(|error| {
                let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                RunError::new(format!("cannot list {}: {cause}", error.path().unwrap_or(folder).display()))
            })?;
            let relative = found.path().strip_prefix(folder).unwrap_or(found.path()).to_string_lossy();
            if glob.matches(&relative) {
                found.path().to_str().map_or_else(|| glob.check_name(&relative), |_| Ok(()))?;
                files.extend(describe(&relative)?);
            }
        }
        files.sort_by(|left, right| left.location.cmp(&right.location));
        Ok(files)
    }

    fn open(&self, info: &FileInfo) -> Result<Box<dyn Read + Send>> {
        let path = path_of(&info.location);
        let file = File::open(path).map_err(RunError::io("read", path))?;
        Ok(Box::new(VersionedFile { file, info: info.clone() }))
    }

    fn open_seekable(&self, info: &FileInfo) -> Result<File> {
        let path = path_of(&info.location);
        let file = File::open(path).map_err(RunError::io("read", path))?;
        let metadata = file.metadata().map_err(RunError::io("read", path))?;
        if version(&metadata) == info.version { Ok(file) } else { Err(info.changed_while_read()) }
    }

    fn version(&self, location: &Location) -> Result<Option<String>> {
        match fs::metadata(path_of(location)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(Some(version(&found.map_err(RunError::io("read", path_of(location)))?))),
        }
    }

    /// A disk has no conditional removal, so the version is checked just before each step that cannot be undone.
    fn retire(&self, info: &FileInfo, archive: Option<&Location>) -> Result<bool> {
        let has_changed =
            || self.version(&info.location).map(|found| found.is_some_and(|version| version != info.version));
        let path = path_of(&info.location);
        let archive = archive.map(path_of).map(absolute);
        if let Some(archive) = &archive {
            let folder = archive.parent().unwrap_or(archive);
            create_folder(folder).map_err(RunError::io("create", folder))?;
            if has_changed()? {
                return Ok(false);
            }
            match fs::rename(path, archive) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => copy_whole(info, archive)?,
                moved => {
                    return moved.map(|()| true).map_err(RunError::io("archive", path));
                }
            }
        }
        if has_changed()? {
            return Ok(false);
        }
        let removed = self.remove(&info.location);
        if let (Err(_), Some(copy)) = (&removed, &archive) {
            // The next attempt copies the file again, and must not find its name taken.
            _ = fs::remove_file(copy);
        }
        removed.map(|()| true)
    }

    fn remove(&self, location: &Location) -> Result<()> {
        match fs::remove_file(path_of(location)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(RunError::io("remove", path_of(location))),
        }
    }

    fn staging(&self) -> Option<&dyn Staging> {
        Some(self)
    }

    fn publish(&self, staged: &Path, location: &Location) -> Result<()> {
        let target = absolute(path_of(location));
        let folder = target.parent().unwrap_or(&target);
        create_folder(folder).map_err(RunError::io("create", folder))?;
        if let Ok(replaced) = fs::metadata(&target) {
            fs::set_permissions(staged, replaced.permissions())
                .map_err(RunError::io("write", path_of(location)))?;
        }
        fs::rename(staged, &target).map_err(RunError::io("write", path_of(location)))?;
        sync_file(&target)
    }

    fn put(&self, file: &Path, location: &Location) -> Result<()> {
        self.probe(location)?;
        let folder = self.folder_for(location);
        let staged = folder.join(file.file_name().unwrap_or_default());
        create_folder(&folder)
            .and_then(|()| fs::copy(file, &staged))
            .map_err(RunError::io("write in", &folder))?;
        sync_file(&staged)?;
        self.publish(&staged, location)
    }

    fn probe(&self, location: &Location) -> Result<()> {
        match fs::metadata(path_of(location)) {
            // Renaming over a device such as /dev/null would destroy it.
            Ok(found) if !found.is_file() && !location.ends_in_slash() => {
                Err(RunError::new(format!("{location} is not an ordinary file, so it cannot be replaced"))
                    .advise("name a file, or a folder ending in `/`; to drop records, use a `trash` stage"))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(RunError::io("write", path_of(location))(error))
            }
            _ => Ok(()),
        }
    }

    fn folders(&self) -> Option<&dyn Folders> {
        Some(self)
    }
}

impl Staging for Local {
    fn folder_for(&self, location: &Location) -> PathBuf {
        let path = absolute(path_of(location));
        if location.ends_in_slash() { path } else { path.parent().unwrap_or(&path).to_owned() }
    }

    fn confirm_published(&self, location: &Location, staged_version: &str) -> Result<bool> {
        if version_of(path_of(location)).as_deref() != Some(staged_version) {
            return Ok(false);
        }
        // The process that renamed the file may have died before it synced the folder.
        sync_file(&absolute(path_of(location))).map(|()| true)
    }
}

impl Folders for Local {
    fn resolve(&self, location: &Location) -> Location {
        location_of(&absolute(path_of(location)))
    }

    fn is_folder(&self, location: &Location) -> bool {
        path_of(location).is_dir()
    }

    fn exists(&self, location: &Location) -> Result<bool> {
        Ok(path_of(location).exists())
    }

    fn sync(&self, folder: &Location) -> Result<()> {
        let folder = path_of(folder).components().as_path();
        sync_folder(folder).map_err(RunError::io("sync", folder))
    }

    fn remove_if_empty(&self, folder: &Location) {
        _ = fs::remove_dir(path_of(folder));
    }
}

/// A reader that fails once the file differs from the version that was listed, as when it is still being written.
struct VersionedFile {
    file: File,
    info: FileInfo,
}

impl Read for VersionedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if version(&self.file.metadata()?) != self.info.version {
            return Err(io::Error::other(self.info.changed_while_read()));
        }
        Ok(count)
    }
}
