//! What a storage implements: a place where files live, such as a disk or a bucket.

mod folders;
mod glob;
mod location;
mod prefix;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use self::{
    folders::Folders,
    glob::{Glob, KEPT_FOLDER},
    location::Location,
    prefix::StoragePrefix,
};
use crate::{Network, Result, RunError};

/// Finds the storage that a path names, without connecting to it. The error is for the user.
pub type OpenStorage = fn(&str, &Network) -> Result<Arc<dyn Storage>, String>;

/// A file as it was when it was listed.
#[derive(Clone, Debug)]
pub struct FileInfo {
    /// The file's name as the user would write it.
    pub location: Location,
    /// The file's name however it is reached. Its state entry has this key.
    pub identity: Location,
    /// Changes when the content does.
    pub version: String,
    /// The version as the storage gave it, if that may be a hash of the content. The storage goes by this alone, so an
    /// origin may put something in `version` from which no value can be guessed.
    pub etag: Option<String>,
    pub size: u64,
    /// When the file was last written, in seconds since 1970, if the storage tells.
    pub modified: Option<i64>,
    /// The zip or tar file of which this one is a member. A storage never sets it, and is never given such a file.
    pub container: Option<Arc<FileInfo>>,
}

impl FileInfo {
    /// A file that is reached in only one way, and whose version tells nothing of its content.
    pub fn new(location: Location, version: String, size: u64, modified: Option<i64>) -> Self {
        Self { identity: location.clone(), location, version, etag: None, size, modified, container: None }
    }

    /// Like [`Self::new`], for a version that may be a hash of the content.
    pub fn with_etag(location: Location, etag: String, size: u64, modified: Option<i64>) -> Self {
        Self { etag: Some(etag.clone()), ..Self::new(location, etag, size, modified) }
    }

    /// The error of a reader that finds another version than this.
    pub fn changed_while_read(&self) -> RunError {
        RunError::new(format!("{} changed while it was being read", self.location))
            .advise("write input under another name, and rename it when it is complete")
    }

    pub fn has_version(&self, version: &str) -> bool {
        self.version == version || self.stored_version() == version
    }

    /// The version by which the storage knows the file.
    pub fn stored_version(&self) -> &str {
        self.etag.as_deref().unwrap_or(&self.version)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StorageProperties {
    /// The storage is one stream, like standard input and output. What is read from it cannot be read again, and what
    /// is published is added to what was published before.
    pub is_stream: bool,
    /// Files can be neither written nor removed.
    pub is_read_only: bool,
    /// Where others upload files under their final names, how long one must stay as it is to count as complete.
    pub settling_time: Duration,
}

/// Origins list, open and retire files; destinations probe and publish. Calls may come from several threads at once.
/// A storage is also made just to check a pipeline file, so it connects only in a method that returns a `Result`.
/// It retries transient errors itself.
pub trait Storage: Send + Sync {
    fn properties(&self) -> StorageProperties;

    /// Whether `location` is in this storage, so that the other methods take it and a file can be archived there.
    fn contains(&self, location: &Location) -> bool;

    /// The matching files, in order of name. A missing file or folder is an error only in a storage with [`Folders`].
    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>>;

    /// Yields exactly the listed version, or an error: never a part that passes for the whole.
    fn open(&self, file: &FileInfo) -> Result<Box<dyn Read + Send>>;

    /// Like `open`, for a format that reads in any order. The default makes a temporary copy.
    fn open_seekable(&self, file: &FileInfo) -> Result<File> {
        temporary_copy(&mut self.open(file)?, &file.location)
    }

    /// The version that a file has at present, or `None` if there is no such file.
    fn version(&self, location: &Location) -> Result<Option<String>>;

    /// Called once all of a file's records have been delivered. Removes the listed version, after putting all of it at
    /// `archive` if that is given. Returns false, and leaves the file, if its version has changed.
    /// A crash may leave the file in both places, but never in neither.
    fn retire(&self, file: &FileInfo, archive: Option<&Location>) -> Result<bool>;

    /// Removes a file that the pipeline has made, whatever its version. A missing file is no error.
    fn remove(&self, location: &Location) -> Result<()>;

    /// Fails if `location` plainly cannot be written. Changes nothing.
    fn probe(&self, location: &Location) -> Result<()>;

    /// A closer check than `probe`, for `validate --connect`. It may begin a write, but no reader ever sees one.
    fn try_writing(&self, location: &Location) -> Result<()> {
        self.probe(location)
    }

    /// Called in a delivery. Puts a staged local file at `location` atomically and durably, replacing what is there.
    /// After a crash it is called again, unless it has moved the staged file away.
    fn publish(&self, staged: &Path, location: &Location) -> Result<()>;

    /// Like `publish`, for a local file that may lie in any folder and must stay there.
    fn put(&self, file: &Path, location: &Location) -> Result<()> {
        self.publish(file, location)
    }

    /// `None` for a storage that publishes by copying, and so takes a staged file from any folder.
    fn staging(&self) -> Option<&dyn Staging> {
        None
    }

    /// `None` for a storage like S3, where a folder is only the common start of some names.
    fn folders(&self) -> Option<&dyn Folders> {
        None
    }
}

/// The capability of a storage that publishes by renaming, so that a file must be staged beside its final place.
pub trait Staging {
    /// The local folder in which a file for `location` must be staged. Called while planning.
    fn folder_for(&self, location: &Location) -> PathBuf;

    /// Called in the place of [`Storage::publish`] after a crash, when the staged file is gone. Returns whether that
    /// file, which had `staged_version`, is at `location`, and if so makes that durable.
    fn confirm_published(&self, location: &Location, staged_version: &str) -> Result<bool>;
}

/// Copies the bytes of `location` to a file that has no name, and so vanishes with the process.
pub fn temporary_copy(bytes: &mut dyn Read, location: &Location) -> Result<File> {
    let failed = || RunError::io("write in", std::env::temp_dir());
    let mut copy = tempfile::tempfile().map_err(failed())?;
    let mut bytes = BufReader::with_capacity(1 << 20, bytes);
    while let piece @ [_, ..] = bytes.fill_buf().map_err(|error| read_error(location.as_str(), error))? {
        copy.write_all(piece).map_err(|error| failed()(error).advise("make room there, or set TMPDIR"))?;
        let count = piece.len();
        bytes.consume(count);
    }
    copy.rewind().map_err(failed())?;
    Ok(copy)
}

/// Describes an error met while reading `name`. A [`RunError`] that was wrapped to pass through `Read` is unwrapped.
pub fn read_error(name: &str, error: io::Error) -> RunError {
    error.downcast::<RunError>().unwrap_or_else(|error| {
        RunError::new(format!("cannot read {name}: {error}"))
            .advise("check that the file is whole, then run again")
    })
}
