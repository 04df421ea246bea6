//! What a run has decided to read, and what it saves about the files that it does not read.

use pipeline_api::{FileInfo, StateEntry};

use super::state::{Bookmark, FileKey};

/// The reading of one file.
pub(super) struct Step {
    /// It may lie in the archive.
    pub file: FileInfo,
    pub key: FileKey,
    /// The file's bookmark as the reading starts. Its `next` says where, and `None` means at the top.
    pub bookmark: Bookmark,
    /// The content has been accepted once, and is read again only to restore the order.
    pub is_repeat: bool,
}

#[derive(Default)]
pub(super) struct ReadPlan {
    pub steps: Vec<Step>,
    /// To be saved with the first checkpoint. They include the files that are owed, so that any later run finishes the plan.
    pub entries: Vec<StateEntry>,
    /// How many files came again with content that has been loaded.
    pub skipped: usize,
    /// The highest rank that has been given out.
    pub highest_rank: u64,
}

impl ReadPlan {
    pub(super) fn next_rank(&mut self) -> u64 {
        self.highest_rank += 1;
        self.highest_rank
    }
}
