//! Standard input and standard output, as the path `-`.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use pipeline_api::{FileInfo, Glob, Result, RunError, Storage};

use super::STANDARD;

pub(super) struct Standard;

impl Storage for Standard {
    /// Its version is new each time, since there is no telling whether it was read before.
    fn list(&self, _: &Glob) -> Result<Vec<FileInfo>> {
        Ok(vec![FileInfo {
            location: STANDARD.into(),
            identity: STANDARD.into(),
            version: uuid::Uuid::new_v4().to_string(),
            size: 0,
        }])
    }

    fn open(&self, _: &FileInfo) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(io::stdin()))
    }

    fn version(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn retire(&self, entry: &FileInfo, _: Option<&str>) -> Result<bool> {
        self.remove(&entry.location).map(|()| true)
    }

    fn remove(&self, _: &str) -> Result<()> {
        Err(RunError::new("standard input cannot be archived or deleted"))
    }

    fn staging_folder(&self, _: &str) -> Option<PathBuf> {
        None
    }

    fn publish(&self, staged: &Path, _: &str) -> Result<()> {
        let (mut file, mut out) =
            (File::open(staged).map_err(RunError::io("read", staged))?, io::stdout().lock());
        io::copy(&mut file, &mut out)
            .and_then(|_| out.flush())
            .map_err(RunError::io("write to", "standard output"))
    }

    fn probe(&self, _: &str) -> Result<()> {
        Ok(())
    }
}
