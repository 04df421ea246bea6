//! Where files live.

mod glob;
mod prefix;

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use self::{
    glob::{Glob, KEPT_FOLDER},
    prefix::StoragePrefix,
};
use crate::{Network, Result, RunError};

/// Finds the storage that a path names, without connecting to it. The error is for the user.
pub type OpenStorage = fn(&str, &Network) -> Result<Arc<dyn Storage>, String>;

/// A file as it was when it was listed.
#[derive(Clone, Debug)]
pub struct FileInfo {
    /// As the user would write it.
    pub location: String,
    /// The same however the file is reached.
    pub identity: String,
    /// Changes when the content does.
    pub version: String,
    pub size: u64,
}

pub trait Storage: Send + Sync {
    /// The matching files, by name.
    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>>;

    /// Yields exactly the listed version, or an error: never a part that passes for the whole.
    fn open(&self, entry: &FileInfo) -> Result<Box<dyn Read + Send>>;

    /// The same as a file that can be read in any order. It may be a copy, which has no name and goes with it.
    fn open_seekable(&self, entry: &FileInfo) -> Result<File> {
        let mut copy = tempfile::tempfile().map_err(RunError::io("write in", std::env::temp_dir()))?;
        io::copy(&mut self.open(entry)?, &mut copy)
            .and_then(|_| copy.rewind())
            .map_err(|error| read_error(&entry.location, error))?;
        Ok(copy)
    }

    /// The version that a file has now, or `None` if there is no such file.
    fn version(&self, location: &str) -> Result<Option<String>>;

    /// Removes the listed version of a file, having first put all of it at `archive` if that is given.
    /// Returns false, and leaves the file, if it has another version by now.
    fn retire(&self, entry: &FileInfo, archive: Option<&str>) -> Result<bool>;

    /// Removes a file of our own, whatever its version. One that is missing is no error.
    fn remove(&self, location: &str) -> Result<()>;

    /// The folder in which a file must be staged to be moved to `location` atomically; `None` if any will do.
    fn staging_folder(&self, location: &str) -> Option<PathBuf>;

    /// Puts a staged file at `location` atomically, which may move it away.
    fn publish(&self, staged: &Path, location: &str) -> Result<()>;

    /// Puts a copy of `file` at `location` atomically, replacing what is there.
    fn put(&self, file: &Path, location: &str) -> Result<()> {
        self.publish(file, location)
    }

    /// Fails if `location` plainly cannot be written. Changes nothing.
    fn probe(&self, location: &str) -> Result<()>;
}

/// An error met while reading a file, which may be one of ours in a wrapper.
pub fn read_error(location: &str, error: io::Error) -> RunError {
    error.downcast::<RunError>().unwrap_or_else(|error| {
        RunError::new(format!("cannot read {location}: {error}"))
            .advise("check that the file is whole, then run again")
    })
}
