//! The commit point: once every stage has passed a barrier, one transaction fixes all that came before the barrier.

use std::collections::HashSet;

use pipeline_api::{Result, Source, Spool};
use pipeline_platform::crash_point;

use crate::{
    attempt::context::Attempt,
    checkpoint::{error_limit::ErrorLimit, stats::StageReport},
    state::{
        owner::OwnedEntry,
        records::commit::{Commit, SourceRead},
    },
};

/// Makes the stages' output durable, and saves the checkpoint. After a crash, either all of the commit is there or
/// none.
pub(crate) fn save_checkpoint(
    attempt: &Attempt<'_>,
    limit: &ErrorLimit,
    reports: Vec<StageReport>,
    is_last: bool,
) -> Result<Commit> {
    let mut commit = Commit { last: is_last, settled: attempt.mode.settled_rejects(), ..Commit::default() };
    let entries = add_reports(attempt, limit, reports, &mut commit)?;
    attempt.store.save_checkpoint(&mut commit, &entries)?;
    crash_point("sealed");
    attempt.monitor.commits.inc();
    attempt.monitor.undelivered.inc();
    tracing::debug!("sealed commit {}", commit.sequence);
    Ok(commit)
}

/// Adds the lane readers' output to a commit that is checkpointed already, as durably.
pub(crate) fn extend_checkpoint(
    attempt: &Attempt<'_>,
    limit: &ErrorLimit,
    reports: Vec<StageReport>,
    commit: &mut Commit,
) -> Result<()> {
    let entries = add_reports(attempt, limit, reports, commit)?;
    commit.has_lane_output = true;
    attempt.store.extend_checkpoint(commit, &entries)
}

/// Adds the stages' output to the commit, and syncs its files. Returns the state entries to save with the commit.
fn add_reports(
    attempt: &Attempt<'_>,
    limit: &ErrorLimit,
    reports: Vec<StageReport>,
    commit: &mut Commit,
) -> Result<Vec<OwnedEntry>> {
    let mut total = attempt.store.checkpointed_counts()?;
    let mut entries = Vec::new();
    let mut files = Vec::new();
    for StageReport { stage, prepared, counts, rejects, sources } in reports {
        let mut seen = HashSet::new();
        let distinct = sources.iter().filter(|(source, _)| seen.insert((&source.name, &source.version)));
        commit.sources.extend(distinct.map(|(source, first_position)| SourceRead {
            origin: stage.clone(),
            source: Source::clone(source),
            first_position: *first_position,
        }));
        files.extend(prepared.also_sync.iter().map(|file| attempt.spool.locate(file)));
        if let Some(mut chunk) = prepared.chunk {
            attempt.spool.relocate(&mut chunk.files);
            files.extend(chunk.files.iter().cloned());
            commit.chunks.push(chunk);
        }
        files.extend(rejects.clone());
        commit.rejects.extend(rejects);
        entries.extend(attempt.definition.state_owner(&stage).own(prepared.state));
        total.add(&stage, &counts);
        commit.counts.add(&stage, &counts);
    }
    limit.check(&total, 0, commit.last)?;
    crash_point("spooled");
    files.iter().try_for_each(|file| attempt.spool.keep(file))?;
    crash_point("synced");
    Ok(entries)
}
