//! Tells a file that is complete from one that is still being uploaded, by watching whether it changes.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use pipeline_api::{FileInfo, Result, RunError, Stop};

/// A file that is older is not watched. The margin allows for a server whose clock or time zone is wrong.
const MAX_WATCHED_AGE_SECONDS: i64 = 24 * 3600;

pub(super) struct Settling {
    /// How long a new file must stay as it is.
    pub time: Duration,
    pub stop: Stop,
}

impl Settling {
    /// The index of the first of `files` that changes within the time. Nothing is waited for if all of them are old, or
    /// are known in their present version. `list` lists them again.
    pub(super) fn first_unsettled(
        &self,
        files: &[FileInfo],
        is_known: impl Fn(&FileInfo) -> bool,
        list: impl FnOnce() -> Result<Vec<FileInfo>>,
    ) -> Result<Option<usize>> {
        let oldest = Timestamp::now().as_second() - MAX_WATCHED_AGE_SECONDS;
        let is_recent = |file: &FileInfo| file.modified.is_none_or(|modified| modified > oldest);
        if self.time.is_zero() || !files.iter().any(|file| is_recent(file) && !is_known(file)) {
            return Ok(None);
        }
        if self.time > Duration::from_secs(1) {
            tracing::info!(
                "waiting {:?} to see that no new file is still being uploaded; `settle` sets this time",
                self.time
            );
        }
        if self.stop.comes_within(self.time) {
            return Err(RunError::stopped());
        }
        let later: HashMap<_, _> = list()?.into_iter().map(|file| (file.identity, file.version)).collect();
        Ok(files.iter().position(|file| later.get(&file.identity) != Some(&file.version)))
    }
}

/// The error for a run that needs the file.
pub(super) fn still_uploading(file: &FileInfo) -> RunError {
    RunError::new(format!("{} is still being written", file.location)).advise("run again when it is complete")
}
