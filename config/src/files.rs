//! The files that make up a pipeline: the pipeline file, its groups, its scripts and its policy.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

/// Reads a pipeline's files. The default value keeps only those that are [read once](Self::read_once). Clones share
/// what is kept.
#[derive(Clone, Default)]
pub struct PipelineFiles {
    kept: Arc<Mutex<BTreeMap<PathBuf, String>>>,
    keeps_all: bool,
}

impl PipelineFiles {
    /// Serves these files from memory. Any other file is read from disk once and kept, so that all of them can be
    /// shipped to other hosts.
    pub fn holding(files: BTreeMap<PathBuf, String>) -> Self {
        Self { kept: Arc::new(Mutex::new(files)), keeps_all: true }
    }

    pub fn files(&self) -> BTreeMap<PathBuf, String> {
        self.kept.lock().clone()
    }

    pub fn read(&self, path: &Path) -> std::io::Result<String> {
        if self.keeps_all { self.read_once(path) } else { std::fs::read_to_string(path) }
    }

    /// For a file that decides which stages there are, and so must be the same each time that the pipeline is planned.
    pub fn read_once(&self, path: &Path) -> std::io::Result<String> {
        let mut files = self.kept.lock();
        if !files.contains_key(path) {
            files.insert(path.into(), std::fs::read_to_string(path)?);
        }
        Ok(files[path].clone())
    }
}
