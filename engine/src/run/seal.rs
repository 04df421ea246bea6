//! The commit point: once every stage has passed a barrier, one transaction fixes all that came before it.

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use crossbeam_channel::{Receiver, Sender};
use pipeline_api::{Counts, Prepared, Result, RunError, Source, Spool, StateEntry, Tally};
use pipeline_platform::crash_point;

use super::{
    Session,
    threads::{Barrier, Going, Halt},
};
use crate::{definition::Tolerance, replay::Reading, store::Commit};

/// A share says little of the first few records, so until the end it is taken of at least this many.
const FEWEST_FOR_A_SHARE: u64 = 100_000;

pub(super) struct StageReport {
    pub stage: String,
    pub prepared: Prepared,
    pub counts: Counts,
    pub rejects: Option<PathBuf>,
    pub sources: Vec<Arc<Source>>,
}

pub(super) fn seal_all(
    session: &Session<'_>,
    tolerance: Tolerance,
    reports: &[Receiver<(Barrier, StageReport)>],
    sealed: &Sender<Commit>,
) -> Going {
    loop {
        let received = reports.iter().map(|receiver| receiver.recv().map_err(|_| Halt::Aborted));
        let (barriers, reports): (Vec<Barrier>, Vec<StageReport>) = received.collect::<Going<_>>()?;
        let barrier = barriers[0];
        let mut commit =
            Commit { last: barrier == Barrier::End, settled: session.settled.clone(), ..Commit::default() };
        let marks = gather(session, tolerance, reports, &mut commit)?;
        session.store.seal(&mut commit, &marks)?;
        crash_point("sealed");
        session.monitor.commits.inc();
        session.monitor.undelivered.inc();
        tracing::debug!("sealed commit {}", commit.sequence);
        sealed.send(commit).map_err(|_| Halt::Aborted)?;
        if barrier != Barrier::Commit {
            return Ok(());
        }
    }
}

/// Adds the stages' output to the commit, and syncs its files. Returns the marks, each with its owner.
pub(super) fn gather(
    session: &Session<'_>,
    tolerance: Tolerance,
    reports: Vec<StageReport>,
    commit: &mut Commit,
) -> Result<Vec<(String, StateEntry)>> {
    let (mut marks, mut files, mut total) = (Vec::new(), Vec::new(), session.store.sealed_counts()?);
    for StageReport { stage, mut prepared, counts, rejects, sources } in reports {
        let mut seen = HashSet::new();
        let distinct = sources.iter().filter(|source| seen.insert((&source.name, &source.version)));
        commit
            .readings
            .extend(distinct.map(|source| Reading { origin: stage.clone(), source: Source::clone(source) }));
        prepared
            .chunk
            .iter_mut()
            .flat_map(|chunk| &mut chunk.files)
            .for_each(|file| *file = session.spool.locate(file));
        files.extend(prepared.also_sync.iter().map(|file| session.spool.locate(file)));
        files.extend(prepared.chunk.iter().flat_map(|chunk| &chunk.files).chain(&rejects).cloned());
        let owner = session.definition.mark_owner(&stage);
        marks.extend(prepared.state.into_iter().map(|mark| (owner.clone(), mark)));
        total.add(&stage, &counts);
        commit.counts.add(&stage, &counts);
        commit.chunks.extend(prepared.chunk);
        commit.rejects.extend(rejects);
    }
    check_tolerance(session, tolerance, &total, 0, commit.last)?;
    crash_point("spooled");
    files.iter().try_for_each(|file| session.spool.keep(file))?;
    crash_point("synced");
    Ok(marks)
}

/// An error if the rejects in `total`, and `more` besides, are over `errors.max`.
pub(super) fn check_tolerance(
    session: &Session<'_>,
    tolerance: Tolerance,
    total: &Tally,
    more: u64,
    last: bool,
) -> Result<()> {
    let read = session.definition.read_in(total);
    let rejected = total.rejected() + more;
    let most = match tolerance {
        Tolerance::Records(most) if rejected > most => most.to_string(),
        Tolerance::Percent(most)
            if rejected as f64 * 100.0
                > most * read.max(if last { 0 } else { FEWEST_FOR_A_SHARE }) as f64 =>
        {
            format!("{most}%")
        }
        _ => return Ok(()),
    };
    Err(RunError::new(format!(
        "{rejected} of {read} records were rejected, which is more than `errors.max` ({most})"
    ))
    .advise("correct the input, or raise `errors.max` to load the good records and list the bad ones"))
}
