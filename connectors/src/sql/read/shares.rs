//! Deals one pass over a table to shards, by ranges of its key, and puts their bookmarks together again.

use std::collections::BTreeMap;

use pipeline_api::{Result, RunError, Split, StateEntries, StateEntry};

use super::{
    bookmark::{Bookmark, Pass, Window},
    plan::Planned,
};
use crate::sql::database::{Database, SqlResult};

/// The table's name, and the bookmark from which the shard starts.
pub(super) fn terms_of(share: &Split) -> Result<(String, Bookmark)> {
    serde_json::from_str(&share.terms).map_err(RunError::internal)
}

/// All the shards get one window, so the position moves as it would for one process.
pub(super) fn deal(
    database: &mut dyn Database,
    table: &Planned,
    count: usize,
) -> SqlResult<Vec<Option<Split>>> {
    let Planned { scan, essence, last, pass } = table;
    if scan.key.is_empty() {
        let message = format!(
            "{} cannot be spread over shards: it has no key by which to divide it, or only a sensitive one",
            scan.shape.name()
        );
        return Err(RunError::new(message)
            .advise("the bounds of each range are stored, so they need a primary key, or else an `incremental.key`, that is not sensitive")
            .into());
    }
    // A pass that was given up goes on with the ranges that it had left.
    let ranges = match pass.ranges.is_empty() {
        true => scan.split(database, count)?,
        false => pass.ranges.iter().flatten().cloned().collect(),
    };
    let share = |(index, ranges): (usize, &[_])| {
        let window = Window { parts: if index == 0 { pass.window.parts } else { 0 }, ..pass.window.clone() };
        let pass = Pass {
            window,
            key: pass.key.clone(),
            ranges: ranges.iter().cloned().map(Some).collect(),
            rows: 0,
        };
        let start = Bookmark { essence: essence.clone(), window: last.clone(), pass: Some(pass) };
        Some(Split { terms: serde_json::json!([scan.shape.name(), start]).to_string(), ..Split::default() })
    };
    Ok(ranges.chunks(ranges.len().div_ceil(count).max(1)).enumerate().map(share).collect())
}

pub(super) fn unite(earlier: &StateEntries, shards: &[(Split, StateEntries)]) -> Result<Vec<StateEntry>> {
    let Some((first, _)) = shards.first() else { return Ok(Vec::new()) };
    let (table, Bookmark { essence, window: last, pass: Some(start) }) = terms_of(first)? else {
        return Err(RunError::internal("a share has no pass"));
    };
    let (mut pass, mut hashes) =
        (Pass { ranges: Vec::new(), window: Window { parts: 0, ..start.window }, ..start }, Vec::new());
    for (share, own) in shards {
        let marks: BTreeMap<&str, &str> =
            earlier.iter().chain(own).map(|(key, value)| (&**key, &**value)).collect();
        let saved = if own.contains_key(&table) { Bookmark::find(&marks, &table)? } else { None };
        let bookmark = saved.map_or_else(|| terms_of(share).map(|(_, start)| start), Ok)?;
        let window = bookmark.pass.as_ref().map_or(&bookmark.window, |left| &left.window);
        let counts = window.hashes(&marks, &table)?.into_iter();
        hashes.extend(counts.flat_map(|(hash, count)| std::iter::repeat_n(hash, count as usize)));
        if let Some(left) = bookmark.pass {
            pass.ranges.extend(left.ranges.into_iter().filter(Option::is_some));
            pass.rows += left.rows;
        }
    }
    let mut marks = Vec::from_iter((!hashes.is_empty()).then(|| pass.window.add_part(&table, &hashes)));
    let bookmark = if pass.ranges.is_empty() {
        marks.extend(last.emptied(&table));
        Bookmark { essence, window: pass.window, pass: None }
    } else {
        Bookmark { essence, window: last, pass: Some(pass) }
    };
    marks.push(bookmark.mark(&table));
    Ok(marks)
}
