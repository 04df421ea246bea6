//! Operations on local paths. They also serve for spool files and SQLite databases, which are always local.

use std::{
    fs::{self, File, Metadata},
    io,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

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

/// A local file's version is its size and modification time. It is stored, so its text never changes.
pub(super) fn version(metadata: &Metadata) -> String {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{} bytes at {}", metadata.len(), modified.unwrap_or_default().as_nanos())
}

/// The version of a local file, or `None` if there is no such file.
pub fn version_of(path: impl AsRef<Path>) -> Option<String> {
    fs::metadata(path).ok().as_ref().map(version)
}

/// Makes a folder's list of names survive a power cut.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        // A drop folder may allow writing in it but not opening it.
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
