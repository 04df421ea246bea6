//! Publishes the finished files of each commit.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use percent_encoding::utf8_percent_encode;
use pipeline_api::{
    Chunk, Claim, Delivery, Location, Outcome, PendingChunk, ProgressKeeper, Result, RunError, Spool,
    Storage, Target,
};
use pipeline_platform::crash_point;
use serde::{Deserialize, Serialize};

use crate::file::partitions::ESCAPED_IN_NAMES;

/// A chunk's first file is a list of these. The list is kept out of the state store, since a subfolder's name holds a
/// field's value.
#[derive(Serialize, Deserialize)]
pub(super) struct FinishedFile {
    /// The local spool file.
    pub path: PathBuf,
    /// For a whole file, this has its name too.
    pub subfolder: String,
    /// The spool file's version, by which it is recognised after it has been renamed into place.
    pub version: String,
}

impl FinishedFile {
    pub(super) fn new(path: PathBuf, subfolder: String) -> Self {
        Self { version: pipeline_storage::version_of(&path).unwrap_or_default(), path, subfolder }
    }

    pub(super) fn chunk_of(files: &[Self], rows: u64, stage: &str, spool: &dyn Spool) -> Result<Chunk> {
        let list = spool.chunk_path(None);
        std::fs::write(&list, serde_json::to_vec(files).map_err(RunError::internal)?)
            .map_err(RunError::io("write", &list))?;
        let files = [list].into_iter().chain(files.iter().map(|file| file.path.clone())).collect();
        Ok(Chunk { stage: stage.into(), files, rows, ..Chunk::default() })
    }

    fn read_list(path: &Path) -> Result<Vec<Self>> {
        serde_json::from_slice(&std::fs::read(path).map_err(RunError::io("read", path))?)
            .map_err(RunError::internal)
    }
}

#[derive(Clone)]
pub(super) struct FileTarget {
    /// One file, or the folder of the part files.
    pub location: Location,
    pub storage: Arc<dyn Storage>,
    /// The end of a part file's name. `None` for whole files, which have names of their own.
    pub extension: Option<String>,
    pub keeps_progress: bool,
    /// See [`Claim::releases_input`].
    pub releases_input: bool,
}

impl FileTarget {
    /// Where a stage's file goes, given its number among the files of the commit with this label.
    pub(super) fn location_of(&self, subfolder: &str, label: &str, index: usize, stage: &str) -> Location {
        if !self.location.ends_in_slash() {
            return self.location.clone();
        }
        let Some(extension) = &self.extension else { return self.location.join(subfolder) };
        let stage = utf8_percent_encode(stage, ESCAPED_IN_NAMES);
        self.location.join(&format!("{subfolder}part-{label}-{index:05}-{stage}.{extension}"))
    }

    fn deliver_chunk(&self, pending: &PendingChunk<'_>, delivery: &Delivery<'_>) -> Result<Outcome> {
        let chunk = pending.chunk;
        let files = FinishedFile::read_list(&chunk.files.first().cloned().unwrap_or_default())?;
        let locate = |(index, file): (usize, &FinishedFile)| {
            self.location_of(&file.subfolder, delivery.label, index, &chunk.stage)
        };
        let locations: Vec<Location> = files.iter().enumerate().map(locate).collect();
        let publish = || self.publish(&files, &locations, delivery.spool);
        match pending.progress {
            Some(progress) => self.publish_with(progress, &locations, publish)?,
            None => publish()?,
        }
        Ok(Outcome { stage: chunk.stage.clone(), ..Outcome::default() })
    }

    fn publish(&self, files: &[FinishedFile], locations: &[Location], spool: &dyn Spool) -> Result<()> {
        for (index, (FinishedFile { path, version, .. }, location)) in files.iter().zip(locations).enumerate()
        {
            let staged = spool.locate(path);
            if staged.exists() {
                // Once the first file is out, an error must not pass for one that wrote nothing.
                let failed = |error: RunError| if index == 0 { error } else { error.in_doubt() };
                self.storage.publish(&staged, location).map_err(failed)?;
                crash_point("file_published");
            } else if !self
                .storage
                .staging()
                .map_or(Ok(false), |staging| staging.confirm_published(location, version))?
            {
                return Err(RunError::new(format!("the staged file for {} has been deleted", self.location))
                    .advise("give the interrupted run up with --restart"));
            }
        }
        Ok(())
    }
}

impl Target for FileTarget {
    fn claim(&mut self, claim: &Claim) -> Result<()> {
        self.releases_input = claim.releases_input;
        Ok(())
    }

    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        delivery.chunks.iter().map(|pending| self.deliver_chunk(pending, delivery)).collect()
    }

    fn as_progress_keeper(&mut self) -> Option<&mut dyn ProgressKeeper> {
        Some(self)
    }
}
