//! SFTP and FTP, as one storage over a [`Session`] of either.
//!
//! Such a server has no atomic upload and no conditional request. So output is written under a hidden name and renamed,
//! and a file's version is checked before any of its bytes are passed on, and just before it is retired.

mod address;
#[cfg(feature = "ftp")]
pub(crate) mod ftp;
mod listing;
mod reader;
mod session;
#[cfg(feature = "sftp")]
pub(crate) mod sftp;

use std::{
    fs::File,
    io::{Read, Seek},
    path::Path,
    sync::Arc,
};

use pipeline_api::{
    ErrorKind, FileInfo, Folders, Glob, Location, Result, RunError, Storage, StorageProperties,
};
use twox_hash::XxHash3_64;

use self::{
    address::Address,
    session::{Connect, Entry, Session},
};
use crate::{UPLOAD_PAUSE, download};

#[derive(Clone)]
struct FileServer {
    address: Arc<Address>,
    connect: Connect,
}

/// A file's version is its size and its time. It is stored, so its text never changes.
fn version_of(entry: Option<Entry>) -> Option<String> {
    let Some(Entry::File { size, modified }) = entry else { return None };
    Some(format!("{size} bytes at {modified}"))
}

fn failed(what: &str) -> impl Fn(RunError) -> RunError {
    move |error| RunError { message: format!("could not {what}: {}", error.message), ..error }
}

/// Makes a folder and its missing parents. Another process may be making them too.
fn make_folders(session: &mut dyn Session, folder: &Location) -> Result<()> {
    let mut missing = Vec::new();
    for folder in folder.folders().skip(1).collect::<Vec<_>>().into_iter().rev() {
        if session.stat(&folder)?.is_some() {
            break;
        }
        missing.push(folder);
    }
    for folder in missing.iter().rev() {
        if let Err(error) = session.make_folder(folder)
            && session.stat(folder)?.is_none()
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Renames `draft` to `location`. Where the server will not replace a file, the old one is first moved aside, which
/// unlike a delete can be undone.
fn put_in_place(session: &mut dyn Session, draft: &Location, location: &Location) -> Result<()> {
    match session.rename(draft, location) {
        Err(error) if error.kind == ErrorKind::Permanent && version_of(session.stat(location)?).is_some() => {
            let old = draft.join(".old");
            _ = session.remove_file(&old);
            session.rename(location, &old)?;
            session.rename(draft, location).inspect_err(|_| _ = session.rename(&old, location))?;
            _ = session.remove_file(&old);
            Ok(())
        }
        renamed => renamed,
    }
}

impl FileServer {
    fn session(&self) -> Result<Box<dyn Session>> {
        session::take_idle(&self.address.root).map_or_else(|| (self.connect)(&self.address), Ok)
    }

    fn attempt<T>(&self, work: impl FnOnce(&mut dyn Session) -> Result<T>) -> Result<T> {
        let mut session = self.session()?;
        let result = work(&mut *session);
        if !result.as_ref().is_err_and(|error| error.kind == ErrorKind::Transient) {
            session::give_back(&self.address.root, session);
        }
        result
    }

    /// `what` completes the message "could not ...". `work` starts anew after a transient error.
    fn request<T>(&self, what: &str, mut work: impl FnMut(&mut dyn Session) -> Result<T>) -> Result<T> {
        self.address.network.retry(|| self.attempt(&mut work).map_err(failed(what)))
    }

    fn stat(&self, location: &Location) -> Result<Option<Entry>> {
        self.request(&format!("find {location}"), |session| session.stat(location))
    }

    /// Uploads a file under a hidden name beside `location`, and calls `finish` with that name. The name is the same for
    /// the same `key`, so that the next attempt replaces the draft of one that was killed.
    fn upload(
        &self,
        mut file: &File,
        location: &Location,
        key: &str,
        finish: impl Fn(&mut dyn Session, &Location) -> Result<()>,
    ) -> Result<()> {
        let hash = XxHash3_64::oneshot(format!("{location}\n{key}").as_bytes());
        let draft = location.folder().join(&format!(".pipeline-{hash:016x}.tmp"));
        self.request(&format!("write {location}"), |session| {
            let unreadable = || RunError::io("read", "the staged file");
            let size = file.rewind().and_then(|()| file.metadata()).map_err(unreadable())?.len();
            make_folders(session, &location.folder())?;
            let written = session.write(&draft, file).and_then(|()| match session.stat(&draft)? {
                Some(Entry::File { size: stored, .. }) if stored != size => {
                    Err(RunError::transient(format!("the server has {stored} of its {size} bytes")))
                }
                _ => finish(session, &draft),
            });
            written.map_err(|error| match error.kind {
                ErrorKind::Permanent => {
                    _ = session.remove_file(&draft);
                    error.advise(
                        "output is written under a hidden name and then renamed, so allow both; or make room",
                    )
                }
                _ => error,
            })
        })
    }
}

impl Storage for FileServer {
    fn properties(&self) -> StorageProperties {
        StorageProperties { settling_time: UPLOAD_PAUSE, ..StorageProperties::default() }
    }

    fn contains(&self, location: &Location) -> bool {
        location.as_folder().relative_to(&self.address.root).is_some()
    }

    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        self.request(&format!("list {}", glob.start()), |session| listing::matching_files(session, glob))
    }

    fn open(&self, file: &FileInfo) -> Result<Box<dyn Read + Send>> {
        let server = self.clone();
        Ok(download::resuming(&self.address.network, file, move |file, from| {
            reader::start(&server, file, from)
        }))
    }

    fn version(&self, location: &Location) -> Result<Option<String>> {
        self.stat(location).map(version_of)
    }

    fn retire(&self, file: &FileInfo, archive: Option<&Location>) -> Result<bool> {
        let location = &file.location;
        let what = archive
            .map_or_else(|| format!("remove {location}"), |archive| format!("move {location} to {archive}"));
        self.request(&what, |session| {
            archive.map_or(Ok(()), |archive| make_folders(session, &archive.folder()))?;
            match (version_of(session.stat(location)?), archive) {
                (None, _) => Ok(true),
                (Some(version), _) if version != file.version => Ok(false),
                (_, Some(archive)) => session.rename(location, archive).map(|()| true),
                (_, None) => session.remove_file(location).map(|()| true),
            }
        })
    }

    fn remove(&self, location: &Location) -> Result<()> {
        self.request(&format!("remove {location}"), |session| match session.remove_file(location) {
            Err(error) if error.kind == ErrorKind::Permanent && session.stat(location)?.is_none() => Ok(()),
            removed => removed,
        })
    }

    fn probe(&self, location: &Location) -> Result<()> {
        match (self.stat(location)?, location.ends_in_slash()) {
            (Some(Entry::Folder | Entry::Other), false) => {
                Err(RunError::new(format!("{location} is not an ordinary file, so it cannot be replaced"))
                    .advise("name a file, or a folder ending in `/`"))
            }
            (Some(Entry::File { .. }), true) => {
                Err(RunError::new(format!("{location} is a file, and no folder")))
            }
            _ => Ok(()),
        }
    }

    /// Writes an empty, hidden file in the innermost folder that exists.
    fn try_writing(&self, location: &Location) -> Result<()> {
        self.probe(location)?;
        let mut folders: Vec<Location> = location.folders().collect();
        while let [_, .., last] = &folders[..]
            && !self.exists(last)?
        {
            folders.pop();
        }
        let empty = tempfile::tempfile().map_err(RunError::io("write in", std::env::temp_dir()))?;
        let folder = folders.last().unwrap_or(location);
        self.upload(&empty, folder, "", |session, draft| session.remove_file(draft))
    }

    fn publish(&self, staged: &Path, location: &Location) -> Result<()> {
        let file = File::open(staged).map_err(RunError::io("read", staged))?;
        self.probe(location)?;
        let key = staged.file_name().unwrap_or_default().to_string_lossy();
        self.upload(&file, location, &key, |session, draft| put_in_place(session, draft, location))
    }

    fn folders(&self) -> Option<&dyn Folders> {
        Some(self)
    }
}

/// The name without `.`, `..` and doubled slashes. Links are not resolved, since that would take a connection.
fn normalised(location: &Location) -> Location {
    let (authority, path) = location.authority_and_path();
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if names.last().is_some_and(|last| !matches!(*last, "~" | "..")) => _ = names.pop(),
            _ => names.push(name),
        }
    }
    Location::parse(format!("{}://{authority}/{}", location.scheme().unwrap_or_default(), names.join("/")))
}

impl Folders for FileServer {
    fn resolve(&self, location: &Location) -> Location {
        normalised(location)
    }

    fn is_folder(&self, _: &Location) -> bool {
        false
    }

    fn exists(&self, location: &Location) -> Result<bool> {
        Ok(self.stat(location)?.is_some())
    }

    /// Neither protocol can ask for this.
    fn sync(&self, _: &Location) -> Result<()> {
        Ok(())
    }

    fn remove_if_empty(&self, folder: &Location) {
        _ = self.attempt(|session| session.remove_folder(folder));
    }
}
