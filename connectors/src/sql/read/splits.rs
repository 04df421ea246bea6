//! Divides one scan of a table among shards, by ranges of its key, and merges their states again.

use std::collections::BTreeMap;

use pipeline_api::{Result, RunError, Split, StateEntries, StateEntry};

use super::{
    plan::PlannedScan,
    state::{ScanProgress, TableState, Watermark},
};
use crate::sql::core::{Database, SqlResult};

/// All the shards get the same watermark, so the position moves as it would for one process.
pub(super) fn divide(
    database: &mut dyn Database,
    table: &PlannedScan,
    count: usize,
) -> SqlResult<Vec<Option<Split>>> {
    let PlannedScan { scanner, progress, .. } = table;
    let name = scanner.projection.name();
    if scanner.key.is_empty() {
        let message = format!(
            "{name} cannot be spread over shards: it has no key by which to divide it, or only a sensitive one"
        );
        return Err(RunError::new(message)
            .advise("the bounds of each range are stored, so they need a primary key, or else an `incremental.key`, that is not sensitive")
            .into());
    }
    // An interrupted scan goes on with the ranges that it had left.
    let ranges = if progress.ranges.is_empty() {
        scanner.ranges(database, count)?
    } else {
        progress.ranges.iter().flatten().cloned().collect()
    };
    let split = |(index, ranges): (usize, &[_])| {
        // Only the first shard carries the hashes that were saved already, so that the merge counts them once.
        let parts = if index == 0 { progress.watermark.parts } else { 0 };
        let start = table.unfinished_state(ScanProgress {
            watermark: Watermark { parts, ..progress.watermark.clone() },
            key: progress.key.clone(),
            ranges: ranges.iter().cloned().map(Some).collect(),
            rows: 0,
        });
        Some(start.to_split(&name))
    };
    Ok(ranges.chunks(ranges.len().div_ceil(count).max(1)).enumerate().map(split).collect())
}

/// The entries that one process would have saved, had it read what the shards have read.
pub(super) fn merge_states(
    earlier: &StateEntries,
    shards: &[(Split, StateEntries)],
) -> Result<Vec<StateEntry>> {
    let Some((first, _)) = shards.first() else { return Ok(Vec::new()) };
    let (table, TableState { fingerprint, watermark: last, progress: Some(start), replica }) =
        TableState::of_split(first)?
    else {
        return Err(RunError::internal("a split has no scan"));
    };
    let mut merged =
        ScanProgress { ranges: Vec::new(), watermark: Watermark { parts: 0, ..start.watermark }, ..start };
    let mut hashes = Vec::new();
    for (split, own) in shards {
        let entries: BTreeMap<&str, &str> =
            earlier.iter().chain(own).map(|(key, value)| (&**key, &**value)).collect();
        let saved = if own.contains_key(&table) { TableState::find(&entries, &table)? } else { None };
        let state = match saved {
            Some(saved) => saved,
            None => TableState::of_split(split)?.1,
        };
        let watermark = state.progress.as_ref().map_or(&state.watermark, |unfinished| &unfinished.watermark);
        let counts = watermark.hashes(&entries, &table)?.into_iter();
        hashes.extend(counts.flat_map(|(hash, count)| std::iter::repeat_n(hash, count as usize)));
        if let Some(unfinished) = state.progress {
            merged.ranges.extend(unfinished.ranges.into_iter().filter(Option::is_some));
            merged.rows += unfinished.rows;
        }
    }
    let mut entries = Vec::from_iter(merged.watermark.add_part(&table, &hashes));
    let state = if merged.is_finished() {
        entries.extend(last.emptied(&table));
        TableState { fingerprint, watermark: merged.watermark, progress: None, replica }
    } else {
        TableState { fingerprint, watermark: last, progress: Some(merged), replica }
    };
    entries.push(state.to_entry(&table));
    Ok(entries)
}
