//! Where progress and undelivered output are kept: `--state` and `--spool`.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use pipeline_expression::Value;

use crate::{Publisher, Result};

/// One session of the PostgreSQL server that holds the stores. It connects when it must.
pub trait StateServer: Send {
    /// Runs statements that may safely be repeated, on a new connection if the last has been lost.
    fn begin(&mut self, statements: &str) -> Result<()>;

    /// One with no parameters gives no rows. It is never repeated. After an error, the session and its transaction are gone.
    fn rows(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<Vec<Vec<Value<'static>>>>;
}

/// A folder on a disk or in a bucket.
#[derive(Clone)]
pub struct Shelf {
    /// Ends in `/`.
    pub folder: String,
    pub storage: Arc<dyn Publisher>,
}

impl Shelf {
    pub(crate) fn below(&self, name: &str) -> Self {
        Self { folder: format!("{}{name}/", self.folder), storage: self.storage.clone() }
    }

    /// The names of its files that start so.
    pub(crate) fn names(&self, start: &str) -> Result<Vec<String>> {
        let found = self.storage.list(&self.place_of(&format!("{start}*")))?;
        Ok(found.iter().filter_map(|location| location.strip_prefix(&self.folder)).map(Into::into).collect())
    }

    pub(crate) fn place_of(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }
}

#[derive(Clone, Default)]
pub struct State {
    /// It has a folder for each store, which holds its spool, and its SQLite file unless there is a server.
    pub folder: PathBuf,
    pub server: Option<Arc<Mutex<Box<dyn StateServer>>>>,
    /// Holds a copy of whatever is sealed, from which another host can deliver it.
    pub mirror: Option<Shelf>,
}

impl State {
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }
}
