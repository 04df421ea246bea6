//! The engine's own files: the error output, the spool's copies and the shuffle.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use crate::{FileInfo, Glob, Location, Network, OpenStorage, Result, RunError, Storage};

/// The start of some locations in a storage, usually a folder with its `/`. A file's location is the prefix followed
/// by the file's name, so a prefix that names a file has it under the empty name.
#[derive(Clone)]
pub struct StoragePrefix {
    prefix: Location,
    storage: Arc<dyn Storage>,
}

impl StoragePrefix {
    pub fn new(prefix: &str, network: &Network, open: OpenStorage) -> Result<Self, String> {
        let storage = open(prefix, network)?;
        storage.check_writable()?;
        Ok(Self { prefix: Location::parse(prefix), storage })
    }

    /// The subfolder of this name.
    pub fn below(&self, name: &str) -> Self {
        Self { prefix: self.prefix.join(&format!("{name}/")), storage: self.storage.clone() }
    }

    /// The folder in which the prefix lies.
    pub fn folder(&self) -> Self {
        let folder = Some(self.prefix.folder()).filter(|folder| !folder.as_str().is_empty());
        Self { prefix: folder.unwrap_or_else(|| Location::parse("./")), storage: self.storage.clone() }
    }

    pub fn location_of(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The names of the files that begin with `start`. A folder that doesn't exist has none.
    pub fn names(&self, start: &str) -> Result<Vec<String>> {
        let files = self.storage.list_if_present(&Glob::new(&self.prefix.join(&format!("{start}*")))?)?;
        Ok(files.iter().filter_map(|file| file.location.relative_to(&self.prefix)).map(Into::into).collect())
    }

    /// Copies `file` here atomically, replacing any file of that name.
    pub fn put(&self, file: &Path, name: &str) -> Result<()> {
        self.storage.put(file, &self.prefix.join(name))
    }

    pub fn open(&self, name: &str) -> Result<Box<dyn Read + Send>> {
        self.storage.open(&self.find(name)?)
    }

    /// Opens a file so that it can be read in any order.
    pub fn open_seekable(&self, name: &str) -> Result<File> {
        self.storage.open_seekable(&self.find(name)?)
    }

    /// A file that is missing is no error.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.storage.remove(&self.prefix.join(name))
    }

    fn find(&self, name: &str) -> Result<FileInfo> {
        let location = self.prefix.join(name);
        let mut files = self.storage.list(&Glob::new(&location)?)?.into_iter();
        files
            .find(|file| file.location == location)
            .ok_or_else(|| RunError::new(format!("{location} has gone")))
    }
}
