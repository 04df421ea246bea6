//! Where progress and undelivered output are kept: `--state` and `--spool`.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{StateServer, StoragePrefix};

#[derive(Clone, Default)]
pub struct State {
    /// Has a subfolder for each store, with the store's spool and, unless there is a server, its SQLite file.
    pub folder: PathBuf,
    pub server: Option<Arc<Mutex<Box<dyn StateServer>>>>,
    /// Holds a copy of every checkpointed spool file, so that another host can deliver the file.
    pub mirror: Option<StoragePrefix>,
}

impl State {
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }
}
