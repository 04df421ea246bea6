//! Where a `file_destination` writes, as the recipient of commits: it moves finished files there.

use std::{path::PathBuf, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pipeline_api::{Chunk, Delivery, Outcome, Result, RunError, Storage, Target, sync_file};
use pipeline_platform::crash_point;
use pipeline_storage as storage;
use serde::{Deserialize, Serialize};

pub(super) const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A chunk's first file lists the others. It is kept out of the state store, since a subfolder's name is a value.
#[derive(Serialize, Deserialize)]
pub(super) struct Finished {
    pub path: PathBuf,
    pub subfolder: String,
    /// Its size and time, by which it is recognised after it has been moved into place.
    pub version: String,
}

#[derive(Clone)]
pub(super) struct Place {
    pub location: String,
    pub storage: Arc<dyn Storage>,
    pub extension: String,
}

impl Place {
    /// Where a stage's file goes, given its number among the files of the commit with this label.
    pub(super) fn location_of(&self, subfolder: &str, label: &str, index: usize, stage: &str) -> String {
        let Self { location, extension, .. } = self;
        if !location.ends_with('/') {
            return location.clone();
        }
        let stage = utf8_percent_encode(stage, ESCAPED_IN_NAMES);
        format!("{location}{subfolder}part-{label}-{index:05}-{stage}.{extension}")
    }

    fn publish(&self, chunk: &Chunk, Delivery { label, spool, .. }: &Delivery<'_>) -> Result<Outcome> {
        let list = chunk.files.first().cloned().unwrap_or_default();
        let files: Vec<Finished> =
            serde_json::from_slice(&std::fs::read(&list).map_err(RunError::io("read", &list))?)
                .map_err(RunError::internal)?;
        for (index, Finished { path, subfolder, version }) in files.iter().enumerate() {
            let path = &spool.locate(path);
            let location = &self.location_of(subfolder, label, index, &chunk.stage);
            if !path.exists() && storage::version_of(location).as_ref() != Some(version) {
                return Err(RunError::new(format!("the staged file for {} has been deleted", self.location))
                    .advise("give the interrupted run up with --restart"));
            }
            if path.exists() {
                // After the first, an error must not pass for one that wrote nothing.
                let failed = |error: RunError| if index == 0 { error } else { error.in_doubt() };
                self.storage.publish(path, location).map_err(failed)?;
                crash_point("file_published");
            } else {
                // The process that moved it into place may have died before it synced the folder.
                sync_file(&storage::absolute(location))?;
            }
        }
        Ok(Outcome { stage: chunk.stage.clone(), ..Outcome::default() })
    }
}

impl Target for Place {
    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        delivery.chunks.iter().map(|parcel| self.publish(parcel.chunk, delivery)).collect()
    }
}
