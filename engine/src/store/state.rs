//! Where progress and undelivered output are kept: `--state` and `--spool`.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{StateServer, StoragePrefix};

#[derive(Clone, Default)]
pub struct State {
    /// It has a folder for each store, which holds its spool, and its SQLite file unless there is a server.
    pub folder: PathBuf,
    pub server: Option<Arc<Mutex<Box<dyn StateServer>>>>,
    /// Holds a copy of whatever is sealed, from which another host can deliver it.
    pub mirror: Option<StoragePrefix>,
}

impl State {
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }
}
