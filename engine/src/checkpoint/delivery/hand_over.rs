//! Hands one commit's chunks to their targets, and saves each target's receipt.

use std::{io::Write, sync::Arc, time::Instant};

use pipeline_api::{
    Chunk, ChunkReader, Counts, CountsByStage, Delivery, EMPTY_FILES, ErrorKind, Outcome, PendingChunk,
    Reason, Refusal, Rejection, Result, RunError, Source,
};
use pipeline_data::Fault;
use pipeline_platform::crash_point;

use crate::{
    attempt::context::Attempt,
    checkpoint::{
        delivery::recipient::{DestinationInfo, Recipient},
        error_limit::ErrorLimit,
    },
    config::settings::OnError,
    execute::bad_records::BadRecordPolicy,
    progress::writer::ProgressWriter,
    state::records::{commit::Commit, run::RunRecord},
};

/// A chunk that its target has taken.
pub(super) struct DeliveredChunk {
    pub chunk: Chunk,
    pub outcome: Outcome,
    pub on_refusal: OnError,
    pub has_lane_readers: bool,
}

pub(super) struct HandOver<'a> {
    attempt: &'a Attempt<'a>,
    limit: &'a ErrorLimit,
    progress: Option<&'a ProgressWriter<'a>>,
    /// The chunks of this commit that have been taken so far.
    pub delivered: Vec<DeliveredChunk>,
}

impl<'a> HandOver<'a> {
    pub(super) fn new(
        attempt: &'a Attempt<'a>,
        limit: &'a ErrorLimit,
        progress: Option<&'a ProgressWriter<'a>>,
    ) -> Self {
        Self { attempt, limit, progress, delivered: Vec::new() }
    }

    /// Gives the recipient its chunks of the commit, unless a receipt shows that it has them already.
    pub(super) fn give(&mut self, commit: &Commit, recipient: &Recipient) -> Result<()> {
        let chunks: Vec<(&Chunk, &DestinationInfo)> = commit
            .chunks
            .iter()
            .filter_map(|chunk| Some((chunk, recipient.destination(&chunk.stage)?)))
            .collect();
        if chunks.is_empty() {
            return Ok(());
        }
        let start = Instant::now();
        let mut outcomes = self.receipts(commit, recipient).map_err(|error| recipient.blame(error))?;
        if outcomes.is_empty() {
            outcomes =
                self.call_target(commit, recipient, &chunks).map_err(|error| recipient.blame(error))?;
        }
        for &(chunk, destination) in &chunks {
            let mut outcome = match outcomes.iter().find(|outcome| outcome.stage == chunk.stage) {
                Some(outcome) => outcome.clone(),
                // An empty chunk leaves no receipt.
                None if chunk.rows == 0 => Outcome::default(),
                None => return Err(RunError::internal("a chunk has no outcome")),
            };
            if let Some(vanished) = &mut outcome.vanished {
                self.attempt.spool.relocate(&mut vanished.files);
            }
            self.attempt.monitor.add_busy(&chunk.stage, start.elapsed() / chunks.len() as u32);
            self.delivered.push(DeliveredChunk {
                chunk: chunk.clone(),
                outcome,
                on_refusal: destination.on_refusal,
                has_lane_readers: !destination.routed.is_empty(),
            });
        }
        Ok(())
    }

    /// The outcomes that an earlier attempt saved for this commit and recipient.
    fn receipts(&self, commit: &Commit, recipient: &Recipient) -> Result<Vec<Outcome>> {
        let is_wanted = |(sequence, outcome): &(u64, Outcome)| {
            *sequence == commit.sequence && recipient.is_fed_by(&outcome.stage)
        };
        Ok(self.attempt.store.receipts()?.into_iter().filter(is_wanted).map(|(_, outcome)| outcome).collect())
    }

    fn call_target(
        &self,
        commit: &Commit,
        recipient: &Recipient,
        chunks: &[(&Chunk, &DestinationInfo)],
    ) -> Result<Vec<Outcome>> {
        let Attempt { store, spool, .. } = self.attempt;
        let RunRecord { counts: mut total, delivery_started: had_started, .. } = store.current_run()?;
        total.merge(&commit.counts);
        let tolerate = |chunk: &Chunk, refusals: &[Refusal], refused: u64| match recipient
            .destination(&chunk.stage)
            .map_or(OnError::Stop, |destination| destination.on_refusal)
        {
            OnError::Discard => Ok(()),
            OnError::ToError | OnError::ToLane => self.check_limit(&total, refusals, refused, commit.last),
            OnError::Stop => self.stop_at_first(chunk, refusals),
        };
        let delivery = Delivery {
            sequence: commit.sequence,
            label: &self.attempt.label(commit.sequence),
            chunks: chunks
                .iter()
                .map(|(chunk, destination)| self.pending(chunk, destination, &total))
                .collect(),
            spool,
            tolerate: &tolerate,
        };

        // This is saved first, because a crash may hide whether the delivery took effect.
        if !had_started {
            store.set_delivery_started(true)?;
        }
        crash_point("delivering");
        let outcomes = recipient.target().deliver(&delivery);
        // A permanent error promises that nothing was written, so the run can still be undone.
        if !had_started && outcomes.as_ref().is_err_and(|error| error.kind == ErrorKind::Permanent) {
            store.set_delivery_started(false)?;
        }
        let outcomes = outcomes?;
        crash_point("delivered");
        let had_effect = |outcome: &&Outcome| {
            chunks.iter().any(|(chunk, _)| chunk.stage == outcome.stage && chunk.rows > 0)
                || !outcome.details.is_empty()
        };
        store.save_receipts(commit.sequence, &outcomes.iter().filter(had_effect).collect::<Vec<_>>())?;
        crash_point("receipted");
        Ok(outcomes)
    }

    /// `total` has the run's counts up to and including this commit.
    fn pending<'c>(
        &'c self,
        chunk: &'c Chunk,
        destination: &'c DestinationInfo,
        total: &CountsByStage,
    ) -> PendingChunk<'c> {
        let upstream = || destination.upstream.iter().filter_map(|stage| total.0.get(stage));
        let refused_upstream = self.refused(|other| destination.upstream.contains(&other.chunk.stage));
        PendingChunk {
            chunk,
            routed: &destination.routed,
            empty_files: upstream().filter_map(|counts| counts.details.get(EMPTY_FILES)).sum(),
            bad_records_upstream: upstream().map(Counts::bad_records).sum::<u64>() + refused_upstream,
            progress: self.progress.and_then(|progress| progress.offered_to(&chunk.stage)),
        }
    }

    /// The rows of this commit that other targets have refused, over the chunks that `is_counted` picks.
    fn refused(&self, is_counted: impl Fn(&DeliveredChunk) -> bool) -> u64 {
        self.delivered.iter().filter(|other| is_counted(other)).map(|other| other.outcome.refused()).sum()
    }

    fn check_limit(
        &self,
        total: &CountsByStage,
        refusals: &[Refusal],
        refused: u64,
        is_last: bool,
    ) -> Result<()> {
        let refused_elsewhere = self.refused(|other| other.on_refusal != OnError::Discard);
        self.limit.check(total, refused_elsewhere + refused, is_last).map_err(|error| {
            let example = refusals.first().map_or("", |refusal| &refusal.cause);
            let message =
                format!("{}; the target refused {refused}, such as for this: {example}", error.message);
            RunError { message, ..error }
        })
    }

    /// Fails with the place and the cause of the first refused row, if there is one.
    fn stop_at_first(&self, chunk: &Chunk, refusals: &[Refusal]) -> Result<()> {
        let outcome = Outcome { refusals: refusals.to_vec(), ..Outcome::default() };
        let policy = BadRecordPolicy::new(&chunk.stage, OnError::Stop, self.attempt.environment());
        count_outcome(chunk, &outcome, &policy, &mut std::io::sink()).map(drop)
    }
}

/// Counts what became of a chunk's rows. Applies `policy` to the refused rows, and writes their error records to `out`. Also returns the sources of the refused rows.
pub(super) fn count_outcome(
    chunk: &Chunk,
    outcome: &Outcome,
    policy: &BadRecordPolicy,
    out: &mut dyn Write,
) -> Result<(Counts, Vec<Arc<Source>>)> {
    let refused = outcome.refused();
    let mut counts = Counts {
        output: chunk.rows.saturating_sub(outcome.skipped + refused),
        filtered: outcome.skipped,
        details: outcome.details.clone(),
        ..Counts::default()
    };
    if refused == 0 {
        return Ok((counts, Vec::new()));
    }
    let (mut first, mut sources) = (0, Vec::new());
    for batch in ChunkReader::open(chunk) {
        let batch = Arc::new(batch?);
        let mut lines = Vec::new();
        for (row, refusal) in outcome.refused_within(first, batch.len()) {
            let reason = Reason::new(Fault::new(&refusal.code, &refusal.cause), refusal.field.as_deref());
            let rejection = Rejection::of(&batch, row, reason);
            policy.apply(&rejection, &mut counts, &mut lines)?;
            if sources.last() != Some(&rejection.source) {
                sources.push(rejection.source);
            }
        }
        out.write_all(&lines)
            .map_err(|error| RunError::new(format!("cannot spool the rejected records: {error}")))?;
        first += batch.len() as u64;
    }
    Ok((counts, sources))
}
