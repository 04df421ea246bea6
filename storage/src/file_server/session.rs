//! A login to a file server, and the pool of those that are idle.

use std::{
    fs::File,
    io::Read,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use pipeline_api::{Location, Result};

use super::address::Address;

/// Servers close a connection that has been idle for a minute or more.
const MAX_IDLE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entry {
    /// `modified` is in seconds since 1970.
    File {
        size: u64,
        modified: i64,
    },
    Folder,
    /// A socket, a device or the like.
    Other,
}

/// Each method makes one attempt. An error's message is only its cause, and is transient if the connection has failed.
/// Links are followed.
pub(crate) trait Session: Send {
    /// `None` if nothing has this name.
    fn stat(&mut self, location: &Location) -> Result<Option<Entry>>;

    /// The names in a folder, each with its entry if the listing has told that.
    fn list(&mut self, folder: &Location) -> Result<Vec<(String, Option<Entry>)>>;

    /// Until the transfer is finished, nothing else may be asked of this session.
    fn start_reading(&mut self, location: &Location, from: u64) -> Result<Box<dyn Reading>>;

    /// Makes or replaces a file.
    fn write(&mut self, location: &Location, content: &File) -> Result<()>;

    /// Some servers refuse to replace a file.
    fn rename(&mut self, from: &Location, to: &Location) -> Result<()>;

    fn remove_file(&mut self, location: &Location) -> Result<()>;

    fn make_folder(&mut self, folder: &Location) -> Result<()>;

    fn remove_folder(&mut self, folder: &Location) -> Result<()>;
}

pub(crate) trait Reading: Read + Send {
    /// Called when all of the file has been read.
    fn finish(self: Box<Self>) -> Result<()>;
}

pub(crate) type Connect = fn(&Address) -> Result<Box<dyn Session>>;

/// The server's root, since when the session has been idle, and the session.
type Idle = (Location, Instant, Box<dyn Session>);

/// The pool is the process's, since every stage and every run of a follower makes its own storage, and servers limit
/// both how many logins a user has and how fast they come.
static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

pub(super) fn take_idle(root: &Location) -> Option<Box<dyn Session>> {
    let mut idle = IDLE.lock();
    idle.retain(|(_, since, _)| since.elapsed() < MAX_IDLE);
    let index = idle.iter().rposition(|(server, ..)| server == root)?;
    Some(idle.remove(index).2)
}

pub(super) fn give_back(root: &Location, session: Box<dyn Session>) {
    IDLE.lock().push((root.clone(), Instant::now(), session));
}
