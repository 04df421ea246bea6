//! The files that make up a pipeline: the pipeline file, its scripts and its policy.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

/// Reads a pipeline's files. The default value reads the disk each time, and keeps nothing.
#[derive(Clone, Default)]
pub struct PipelineFiles(Option<Arc<Mutex<BTreeMap<PathBuf, String>>>>);

impl PipelineFiles {
    /// Serves these files from memory. Any other file is read from disk once and kept, so that all of them can be
    /// shipped to other hosts.
    pub fn holding(files: BTreeMap<PathBuf, String>) -> Self {
        Self(Some(Arc::new(Mutex::new(files))))
    }

    pub fn files(&self) -> BTreeMap<PathBuf, String> {
        self.0.as_ref().map(|files| files.lock().clone()).unwrap_or_default()
    }

    pub fn read(&self, path: &Path) -> std::io::Result<String> {
        let Some(files) = &self.0 else { return std::fs::read_to_string(path) };
        let mut files = files.lock();
        if !files.contains_key(path) {
            files.insert(path.into(), std::fs::read_to_string(path)?);
        }
        Ok(files[path].clone())
    }
}
