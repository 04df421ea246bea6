//! What all requests share, from the console's start to its end.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use pipeline_engine::{Catalog, Invocation, State};

use crate::{folder::Folder, runs::LiveRuns, schemas::Schemas};

pub struct Session {
    pub(crate) folder: Folder,
    pub(crate) catalog: &'static Catalog,
    pub(crate) schemas: Schemas,
    /// As given on the command line. The page cannot change the environment.
    pub(crate) invocation: Invocation,
    pub(crate) state: State,
    /// For each file, the values that the user has entered for its required parameters.
    pub(crate) entered: Mutex<HashMap<String, BTreeMap<String, String>>>,
    pub(crate) runs: LiveRuns,
    /// Held from reading a file's version until the file is replaced.
    pub(crate) save_lock: Mutex<()>,
    /// Goes into each file's version, a hash against which a password in the file could otherwise be guessed.
    pub(crate) salt: uuid::Uuid,
}

impl Session {
    pub fn new(folder: Folder, catalog: &'static Catalog, invocation: Invocation, state: State) -> Self {
        Self {
            folder,
            catalog,
            schemas: Schemas::new(catalog.stages()),
            invocation,
            state,
            entered: Mutex::default(),
            runs: LiveRuns::default(),
            save_lock: Mutex::default(),
            salt: uuid::Uuid::new_v4(),
        }
    }
}
