//! Folders, which are real in some storages and only a way to read names in others.
//! Callers use the methods of `dyn Storage` below, which give the right answer for both kinds.

use crate::{FileInfo, Glob, Location, Result, Storage};

/// The capability of a storage whose folders exist by themselves, as on a disk.
pub trait Folders {
    /// The one name of a file or folder that may be reached in several ways, as through links. It need not exist.
    fn resolve(&self, location: &Location) -> Location;

    /// Called while a pipeline is planned, so it must not connect. False if it cannot tell.
    fn is_folder(&self, location: &Location) -> bool;

    /// Whether a file or a folder has this name.
    fn exists(&self, location: &Location) -> Result<bool>;

    /// Called after files have been retired from or to `folder`, and before that is saved. Makes the folder's list of
    /// names survive a power cut.
    fn sync(&self, folder: &Location) -> Result<()>;

    /// Tidies away a folder that the pipeline has made. A failure is ignored.
    fn remove_if_empty(&self, folder: &Location);
}

impl dyn Storage + '_ {
    /// The error is for the user.
    pub fn check_writable(&self) -> Result<(), &'static str> {
        if self.properties().is_read_only { Err("a file on the web can only be read") } else { Ok(()) }
    }

    /// The name that is the same for every spelling of `location`.
    pub fn identity(&self, location: &Location) -> Location {
        self.folders().map_or_else(|| location.clone(), |folders| folders.resolve(location))
    }

    /// The start of the identity of everything in `folder`.
    pub fn folder_identity(&self, folder: &Location) -> Location {
        self.identity(folder).as_folder()
    }

    /// Whether `location` is known to be a folder, with or without its `/`. It does not connect.
    pub fn is_folder(&self, location: &Location) -> bool {
        let is_whole_bucket = location.scheme().is_some() && location.authority_and_path().1.is_empty();
        location.ends_in_slash()
            || is_whole_bucket
            || self.folders().is_some_and(|folders| folders.is_folder(location))
    }

    /// Whether a file that is put at `location` would replace something.
    pub fn is_taken(&self, location: &Location) -> Result<bool> {
        match self.folders() {
            Some(folders) => folders.exists(location),
            None => Ok(!self.list(&Glob::new(location)?)?.is_empty()),
        }
    }

    /// Lists the files that a user's path means. Where folders are not real, a plain path that names no file may be a
    /// folder without its `/`.
    pub fn list_file_or_folder(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        let files = self.list(glob)?;
        if files.is_empty() && !glob.has_wildcards() && self.folders().is_none() {
            return self.list(&Glob::new(&glob.start().as_folder())?);
        }
        Ok(files)
    }

    /// Whether `list` would fail because the glob's folder, or its one file, does not exist.
    pub fn is_missing(&self, glob: &Glob) -> Result<bool> {
        let Some(folders) = self.folders() else { return Ok(false) };
        let base = if glob.has_wildcards() { glob.folder.clone() } else { glob.start() };
        Ok(!folders.exists(&base)?)
    }

    /// Like `list`, but a missing file or folder gives no files.
    pub fn list_if_present(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        if self.is_missing(glob)? { Ok(Vec::new()) } else { self.list(glob) }
    }
}
