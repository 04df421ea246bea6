//! Commits standard input while it flows.
//!
//! A pipe cannot be read again, but the same input can be piped in again. So an interrupted run passes over what it has
//! loaded, if the new input begins with just that.

use std::time::{Duration, Instant};

use pipeline_api::{
    Result, RunError, StateEntries, StateEntry,
    format::{BatchReader, InputPosition},
};

const KEY: &str = "\npipe";
/// Input that ends this soon, and without a pause, is one commit, which a failure undoes whole.
const ONE_COMMIT: Duration = Duration::from_secs(10);

pub(super) struct PipeProgress {
    opened: Instant,
    /// Where the first commit ended, by which other input is soon told, and where the last one did.
    ends: Vec<InputPosition>,
}

impl PipeProgress {
    /// `entries` are those of the interrupted run.
    pub(super) fn restore(entries: &StateEntries) -> Result<Self> {
        let ends = entries.get(KEY).map_or(Ok(Vec::new()), |saved| serde_json::from_str(saved));
        Ok(Self { opened: Instant::now(), ends: ends.map_err(|_| RunError::damaged_progress())? })
    }

    /// Returns where the reading goes on, unless that is at the start.
    pub(super) fn resume(&self, reader: &mut dyn BatchReader) -> Result<Option<InputPosition>> {
        for end in &self.ends {
            if !reader.resume(*end)? {
                return Err(RunError::new(
                    "an interrupted run has loaded part of standard input, and this input begins otherwise",
                )
                .advise("pipe the same input in to go on after that part; for new input, pass --restart"));
            }
        }
        Ok(self.ends.last().copied())
    }

    pub(super) fn checkpoint(&mut self, reader: &dyn BatchReader) -> Option<StateEntry> {
        (reader.is_waiting() || !self.ends.is_empty() || self.opened.elapsed() >= ONE_COMMIT).then(|| {
            self.ends.truncate(1);
            self.ends.push(reader.position());
            StateEntry { key: KEY.into(), value: serde_json::json!(self.ends).to_string() }
        })
    }
}
