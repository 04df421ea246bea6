//! Divides files between shards.

use std::{cmp::Reverse, collections::HashSet};

use pipeline_api::{FileInfo, Location, Result, RunError, Split, StageState};

use super::state::Bookmark;

/// Deals the largest file first, each to the shard that has the fewest bytes so far. `files` come in the order of reading.
pub(super) fn deal<'a>(files: impl Iterator<Item = &'a FileInfo>, count: usize) -> Vec<Option<Split>> {
    let mut ranked: Vec<(&FileInfo, u32)> = files.zip(0..).collect();
    ranked.sort_by_key(|(file, _)| Reverse(file.size));
    let mut shards = vec![(0, Split::default()); count];
    for (file, rank) in ranked {
        if let Some((bytes, split)) =
            shards.iter_mut().min_by_key(|(bytes, split)| (*bytes, split.ranks.len()))
        {
            *bytes += file.size;
            split.ranks.insert(file.location.to_string(), rank);
        }
    }
    shards.into_iter().map(|(_, split)| (!split.ranks.is_empty()).then_some(split)).collect()
}

/// Keeps only the split's own files. Fails if one of them has gone before it was read.
pub(super) fn keep_only(split: &Split, files: &mut Vec<FileInfo>, state: &StageState) -> Result<()> {
    files.retain(|file| split.ranks.contains_key(file.location.as_str()));
    let listed: HashSet<&Location> = files.iter().map(|file| &file.identity).collect();
    let finished_and_gone = Bookmark::all_in(&state.this_run)
        .filter(|(identity, bookmark)| !listed.contains(identity) && bookmark.next.is_none());
    if files.len() + finished_and_gone.count() >= split.ranks.len() {
        return Ok(());
    }
    let found: HashSet<&str> = files.iter().map(|file| file.location.as_str()).collect();
    let missing =
        split.ranks.keys().rfind(|location| !found.contains(location.as_str())).cloned().unwrap_or_default();
    Err(RunError::new(format!("{missing} was dealt to this shard, and is not there")).advise(
        "every host must see the same files; if it is gone for good, give --restart and a new --run-id",
    ))
}
