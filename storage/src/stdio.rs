//! Standard input and standard output, as the path `-`.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use pipeline_api::{FileInfo, Glob, Location, Result, RunError, Storage, StorageProperties};

pub(crate) const PATH: &str = "-";

pub(crate) struct Stdio;

impl Storage for Stdio {
    fn properties(&self) -> StorageProperties {
        StorageProperties { is_stream: true, ..StorageProperties::default() }
    }

    fn contains(&self, location: &Location) -> bool {
        location.as_str() == PATH
    }

    /// The version is new each time, since nothing tells whether the same input was read before.
    fn list(&self, _: &Glob) -> Result<Vec<FileInfo>> {
        Ok(vec![FileInfo::new(Location::parse(PATH), uuid::Uuid::new_v4().to_string(), 0, None)])
    }

    fn open(&self, _: &FileInfo) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(io::stdin()))
    }

    fn version(&self, _: &Location) -> Result<Option<String>> {
        Ok(None)
    }

    fn retire(&self, file: &FileInfo, _: Option<&Location>) -> Result<bool> {
        self.remove(&file.location).map(|()| true)
    }

    fn remove(&self, _: &Location) -> Result<()> {
        Err(RunError::new("standard input cannot be archived or deleted"))
    }

    fn probe(&self, _: &Location) -> Result<()> {
        Ok(())
    }

    fn publish(&self, staged: &Path, _: &Location) -> Result<()> {
        let mut file = File::open(staged).map_err(RunError::io("read", staged))?;
        let mut out = io::stdout().lock();
        io::copy(&mut file, &mut out)
            .and_then(|_| out.flush())
            .map_err(RunError::io("write to", "standard output"))
    }
}
