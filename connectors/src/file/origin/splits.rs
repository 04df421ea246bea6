//! Divides a run's plan between shards.

use std::{cmp::Reverse, collections::HashMap};

use pipeline_api::{FileInfo, Result, RunError, Split, StageState, StateEntry};
use serde::{Deserialize, Serialize};

use super::{
    content::Recogniser,
    history::History,
    plan::{ReadPlan, Step},
    state::{Bookmark, FileKey},
};

/// One shard's part of a [`ReadPlan`], as [`Split::terms`] holds it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Share {
    steps: Vec<DealtStep>,
    /// Only the first shard has these two.
    entries: Vec<(String, String)>,
    skipped: usize,
    highest_rank: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct DealtStep {
    key: FileKey,
    bookmark: Bookmark,
    is_repeat: bool,
}

/// Deals the largest file first, each to the shard that has the fewest bytes so far.
pub(super) fn deal(plan: ReadPlan, count: usize) -> Result<Vec<Option<Split>>> {
    let ReadPlan { steps, entries, skipped, highest_rank } = plan;
    let mut ranks = HashMap::new();
    for (rank, Step { bookmark, .. }) in (0u32..).zip(&steps) {
        // A shuffle restores the order of records by the names of their files.
        if ranks.insert(bookmark.path.clone(), rank).is_some() {
            let path = &bookmark.path;
            return Err(RunError::new(format!(
                "several deliveries of {path} must be loaded again, in order"
            ))
            .advise("run the pipeline once without shards"));
        }
    }
    let mut largest_first = steps;
    largest_first.sort_by_key(|step| Reverse(step.file.size));
    let mut shards = vec![(0, Share { highest_rank, ..Share::default() }); count];
    for Step { file, key, bookmark, is_repeat } in largest_first {
        if let Some((bytes, share)) =
            shards.iter_mut().min_by_key(|(bytes, share)| (*bytes, share.steps.len()))
        {
            *bytes += file.size;
            share.steps.push(DealtStep { key, bookmark, is_repeat });
        }
    }
    if let Some((_, first)) = shards.first_mut() {
        first.entries = entries.into_iter().map(|entry| (entry.key, entry.value)).collect();
        first.skipped = skipped;
    }
    let split = |(_, mut share): (u64, Share)| {
        share.steps.sort_by_key(|step| step.bookmark.rank);
        let own = share.steps.iter().filter_map(|step| ranks.get_key_value(&step.bookmark.path));
        let ranks = own.map(|(path, rank)| (path.clone(), *rank)).collect();
        let has_work = !share.steps.is_empty() || !share.entries.is_empty();
        has_work.then(|| Split { ranks, terms: serde_json::json!(share).to_string() })
    };
    Ok(shards.into_iter().map(split).collect())
}

/// What is left of a shard's part. `None` for a split that holds only the names of its files.
pub(super) fn plan_of(
    split: &Split,
    listed: &[FileInfo],
    state: &StageState,
    recogniser: &Recogniser<'_>,
) -> Result<Option<ReadPlan>> {
    if split.terms.is_empty() {
        return Ok(None);
    }
    let share: Share = serde_json::from_str(&split.terms).map_err(RunError::internal)?;
    let mut plan = ReadPlan { highest_rank: share.highest_rank, ..ReadPlan::default() };
    if state.this_run.is_empty() {
        plan.entries = share.entries.into_iter().map(|(key, value)| StateEntry { key, value }).collect();
        plan.skipped = share.skipped;
    }
    let loads =
        History::of_entries(&state.this_run, recogniser.input).loads.into_iter().map(|load| load.bookmark);
    let mut begun: HashMap<u64, Bookmark> =
        loads.filter(|bookmark| !bookmark.is_owed).map(|bookmark| (bookmark.rank, bookmark)).collect();
    let listed: HashMap<&str, &FileInfo> = listed.iter().map(|file| (file.location.as_str(), file)).collect();
    for DealtStep { key, bookmark, is_repeat } in share.steps {
        let mut bookmark = match begun.remove(&bookmark.rank) {
            Some(Bookmark { next: None, .. }) => continue,
            saved => saved.unwrap_or(bookmark),
        };
        let file = if is_repeat {
            recogniser.find(&bookmark)?
        } else {
            listed.get(&*bookmark.path).copied().cloned()
        };
        let Some(file) = file else {
            return Err(RunError::new(format!("{} was dealt to this shard, and is not there", bookmark.path)).advise(
                "every host must see the same files; if it is gone for good, give --restart and a new --run-id",
            ));
        };
        if !is_repeat {
            bookmark.version.clone_from(&file.version);
        }
        plan.steps.push(Step { file, key, bookmark, is_repeat });
    }
    Ok(Some(plan))
}
