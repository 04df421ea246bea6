//! Deals files to shards.

use std::{cmp::Reverse, collections::HashSet};

use pipeline_api::{FileInfo, Result, RunError, Split, StageState};

use super::origin::Bookmark;

/// The largest first, each to the shard that has least so far. `entries` come in the order of reading.
pub(super) fn deal<'a>(entries: impl Iterator<Item = &'a FileInfo>, count: usize) -> Vec<Option<Split>> {
    let mut ranked: Vec<(&FileInfo, u32)> = entries.zip(0..).collect();
    ranked.sort_by_key(|(entry, _)| Reverse(entry.size));
    let mut shards = vec![(0, Split::default()); count];
    for (entry, rank) in ranked {
        if let Some((bytes, share)) =
            shards.iter_mut().min_by_key(|(bytes, share)| (*bytes, share.ranks.len()))
        {
            *bytes += entry.size;
            share.ranks.insert(entry.location.clone(), rank);
        }
    }
    shards.into_iter().map(|(_, share)| (!share.ranks.is_empty()).then_some(share)).collect()
}

/// Leaves the shard's own files. One that has gone before it was read is an error.
pub(super) fn keep_only(share: &Split, entries: &mut Vec<FileInfo>, progress: &StageState) -> Result<()> {
    entries.retain(|entry| share.ranks.contains_key(&entry.location));
    let listed: HashSet<&String> = entries.iter().map(|entry| &entry.identity).collect();
    let finished_and_gone = (progress.this_run.iter()).filter(|(identity, mark)| {
        !listed.contains(identity) && Bookmark::parse(mark).is_some_and(|mark| mark.next.is_none())
    });
    if entries.len() + finished_and_gone.count() >= share.ranks.len() {
        return Ok(());
    }
    let found: HashSet<&String> = entries.iter().map(|entry| &entry.location).collect();
    let missing = share.ranks.keys().rfind(|location| !found.contains(location)).cloned().unwrap_or_default();
    Err(RunError::new(format!("{missing} was dealt to this shard, and is not there")).advise(
        "every host must see the same files; if it is gone for good, give --restart and a new --run-id",
    ))
}
