//! An output file in the making: a format's draft, in a local spool file.

use std::{
    fs::{File, OpenOptions},
    io::{BufReader, Write},
    path::{Path, PathBuf},
};

use pipeline_api::{
    Result, RunError,
    format::{Draft, Header},
};
use pipeline_formats::OutputFormat;
use pipeline_storage::create_folder;
use serde::{Deserialize, Serialize};

/// For a single file, this is stored at each checkpoint. The spool file may be longer after a crash.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StagedFile {
    pub path: PathBuf,
    pub rows: u64,
    pub bytes: u64,
    #[serde(flatten)]
    pub header: Header,
}

impl StagedFile {
    /// The spool file is made by the first [`Self::append`].
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, rows: 0, bytes: 0, header: Header::default() }
    }

    /// The next piece of a stream, whose header has been sent already.
    pub(super) fn continued_in(&self, path: PathBuf) -> Self {
        let fields = self.header.fields.clone();
        Self { header: Header { written: Some((fields.len(), 0)), fields }, ..Self::new(path) }
    }

    /// Adds encoded records. The file is opened each time, since a run may have more partitions than it may have open files.
    pub(super) fn append(&mut self, bytes: &[u8], rows: usize) -> Result<()> {
        let failed = || RunError::io("write", &self.path);
        self.path.parent().map_or(Ok(()), create_folder).map_err(failed())?;
        let mut file = OpenOptions::new().append(true).create(true).open(&self.path).map_err(failed())?;
        let length = file.metadata().map_err(failed())?.len();
        if length < self.bytes {
            return Err(RunError::new(format!(
                "the staged file {} has been deleted or cut short",
                self.path.display()
            ))
            .advise("give the run up with --restart"));
        }
        // Whatever lies past the last commit is about to be written again.
        if length > self.bytes {
            file.set_len(self.bytes).map_err(failed())?;
        }
        file.write_all(bytes).map_err(failed())?;
        self.bytes += bytes.len() as u64;
        self.rows += rows as u64;
        Ok(())
    }

    /// Goes on in a copy at `path`. If the file has been deleted, the next [`Self::append`] reports that.
    pub(super) fn continue_in_copy(&mut self, path: PathBuf) -> Result<()> {
        if self.path.exists() {
            std::fs::copy(&self.path, &path).map_err(RunError::io("write", &path))?;
            self.path = path;
        }
        Ok(())
    }

    /// Writes the finished output to a new file at `path`.
    pub(super) fn finish_into(&self, format: &OutputFormat, path: &Path) -> Result<()> {
        let finish = || {
            let mut bytes = BufReader::new(File::open(&self.path)?);
            format.finish(
                Draft { bytes: &mut bytes, header: &self.header, rows: self.rows },
                File::create_new(path)?,
            )
        };
        finish().map_err(|error| error.downcast().unwrap_or_else(RunError::io("write", path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read_and_written_unchanged() {
        for stored in [
            r#"{"path":"/a.tmp","rows":2,"bytes":12,"header":["a","b"],"first_header":[1,2]}"#,
            r#"{"path":"/a.tmp","rows":2,"bytes":12,"header":[],"first_header":null}"#,
        ] {
            let staged: StagedFile = serde_json::from_str(stored).unwrap();
            assert_eq!(serde_json::json!(staged).to_string(), stored);
        }
    }
}
