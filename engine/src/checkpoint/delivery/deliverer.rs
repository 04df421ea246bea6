//! Takes each checkpointed commit to its targets, publishes its rejects, and releases it.

use pipeline_api::{Chunk, Claim, Result, RunError};
use pipeline_platform::crash_point;

use crate::{
    attempt::context::Attempt,
    checkpoint::{
        delivery::{
            hand_over::{DeliveredChunk, HandOver},
            lane_readers::LaneReaders,
            recipient::{Recipient, claim_of_run},
            reject_publisher::RejectPublisher,
            release::Releaser,
        },
        error_limit::ErrorLimit,
        save::extend_checkpoint,
    },
    plan::pipeline::Plan,
    progress::writer::ProgressWriter,
    state::records::commit::Commit,
};

pub(crate) struct Deliverer<'a> {
    attempt: &'a Attempt<'a>,
    recipients: Vec<Recipient>,
    limit: ErrorLimit,
    lane_readers: LaneReaders<'a>,
    rejects: RejectPublisher<'a>,
    releaser: Releaser<'a>,
    progress: Option<ProgressWriter<'a>>,
}

impl<'a> Deliverer<'a> {
    /// Takes the lane readers and the error output out of the plan, and claims the targets.
    pub(crate) fn start(attempt: &'a Attempt<'a>, plan: &mut Plan) -> Result<Self> {
        let Attempt { definition, options, store, run, mode, .. } = attempt;
        let releaser = Releaser::new(attempt, plan)?;
        let claim = Claim {
            releases_input: releaser.input_will_be_released,
            can_hold_back: plan.is_bounded() && mode.properties().can_hold_back,
            ..claim_of_run(definition, options, store, run, releaser.is_incremental)?
        };
        let recipients = Recipient::all_of(plan);
        let mut limit = ErrorLimit::of(plan);
        if attempt.run_context.follow && !plan.is_bounded() {
            limit = limit.moving(&store.checkpointed_counts()?);
        }
        let rejects = RejectPublisher::new(attempt, plan.errors.take());
        let lane_readers = LaneReaders::take_from(plan, attempt)?;
        recipients.iter().try_for_each(|recipient| recipient.claim(&claim))?;
        let copies_progress = mode.properties().copies_progress;
        let progress =
            copies_progress.then(|| ProgressWriter::new(definition, store, Some((run, plan)))).transpose()?;
        Ok(Self { attempt, recipients, limit, lane_readers, rejects, releaser, progress })
    }

    pub(crate) fn error_limit(&self) -> &ErrorLimit {
        &self.limit
    }

    /// Commits must come in order. After a crash at any point, the same commit can be delivered again.
    pub(crate) fn deliver(&mut self, mut commit: Commit) -> Result<()> {
        let spool = &self.attempt.spool;
        self.check_destinations_exist(&commit)?;
        commit.chunks.iter_mut().for_each(|chunk| spool.relocate(&mut chunk.files));
        spool.relocate(&mut commit.rejects);
        if let Some(progress) = &mut self.progress {
            progress.prepare(&commit)?;
        }
        let mut published = Vec::new();
        if !commit.chunks.is_empty() {
            // Delivery is about to start, so the rejects that were held back can no longer be undone.
            published = self.rejects.publish_parts(commit.sequence - 1)?;
        }
        let delivered = self.hand_over(&mut commit)?;
        let counts = self.rejects.collect(&commit, &delivered)?;
        crash_point("rejects_collected");
        published.extend(self.rejects.publish(&commit)?);
        crash_point("rejects_published");
        let listed = self.rejects.list_update(&commit)?;
        self.releaser.release(&commit, counts, &listed, &self.recipients, self.progress.as_mut())?;

        let vanished = delivered.iter().filter_map(|delivered| delivered.outcome.vanished.as_ref());
        let chunk_files = commit.chunks.iter().chain(vanished).flat_map(|chunk| &chunk.files);
        for file in chunk_files.chain(&commit.rejects).chain(&published) {
            spool.discard(file);
        }
        Ok(())
    }

    fn check_destinations_exist(&self, commit: &Commit) -> Result<()> {
        let is_orphan =
            |chunk: &&Chunk| !self.recipients.iter().any(|recipient| recipient.is_fed_by(&chunk.stage));
        let Some(orphan) = commit.chunks.iter().find(is_orphan) else { return Ok(()) };
        Err(RunError::new(format!(
            "the interrupted run has records for the stage `{}`, which is gone",
            orphan.stage
        ))
        .advise("give the stage its name back, or give the interrupted run up with --restart"))
    }

    /// The targets whose lanes are read come first. The lane readers then add their chunks to the commit, and the other
    /// targets follow.
    fn hand_over(&mut self, commit: &mut Commit) -> Result<Vec<DeliveredChunk>> {
        let mut hand_over = HandOver::new(self.attempt, &self.limit, self.progress.as_ref());
        let (early, late): (Vec<_>, Vec<_>) =
            self.recipients.iter().partition(|recipient| recipient.has_lane_readers());
        early.into_iter().try_for_each(|recipient| hand_over.give(commit, recipient))?;
        if !commit.has_lane_output && !self.lane_readers.is_empty() {
            for delivered in hand_over.delivered.iter().filter(|delivered| delivered.has_lane_readers) {
                self.lane_readers.read(&delivered.chunk, &delivered.outcome)?;
            }
            let reports = self.lane_readers.take_reports(commit.last)?;
            extend_checkpoint(self.attempt, &self.limit, reports, commit)?;
            crash_point("followed");
        }
        late.into_iter().try_for_each(|recipient| hand_over.give(commit, recipient))?;
        Ok(hand_over.delivered)
    }
}
