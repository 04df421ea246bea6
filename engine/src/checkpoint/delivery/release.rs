//! The last step of a delivery: records the commit as delivered, and lets the origins give up their input.

use pipeline_api::{CommitListener, CountsByStage, InputReleaser, Result};
use pipeline_platform::crash_point;

use crate::{
    attempt::context::Attempt,
    checkpoint::delivery::recipient::Recipient,
    plan::pipeline::Plan,
    progress::writer::ProgressWriter,
    state::{
        commits::Release,
        owner::OwnedEntry,
        records::{commit::Commit, reject::RejectListUpdate},
    },
};

pub(super) struct Releaser<'a> {
    attempt: &'a Attempt<'a>,
    /// The run builds on what earlier runs loaded.
    pub is_incremental: bool,
    /// The pipeline's input will be archived or deleted, whether by this run or by another.
    pub input_will_be_released: bool,
    /// Each with its origin's name. Empty if the mode leaves the input to another run.
    input_releasers: Vec<(String, Box<dyn InputReleaser>)>,
    /// Each with its origin's name.
    listeners: Vec<(String, Box<dyn CommitListener>)>,
}

impl<'a> Releaser<'a> {
    pub(super) fn new(attempt: &'a Attempt<'a>, plan: &mut Plan) -> Result<Self> {
        let mode = attempt.mode.properties();
        let mut input_releasers = Vec::new();
        let input_will_be_released = if mode.releases_input {
            input_releasers.extend(
                plan.origins().filter_map(|(name, origin)| Some((name.into(), origin.input_releaser()?))),
            );
            !input_releasers.is_empty()
        } else {
            // The mode's plan may lack the pipeline's own origins.
            attempt.definition.plan_for_now()?.releases_input()
        };
        Ok(Self {
            attempt,
            is_incremental: plan.is_incremental() || mode.is_incremental,
            input_will_be_released,
            input_releasers,
            listeners: plan
                .origins()
                .filter_map(|(name, origin)| Some((name.into(), origin.commit_listener()?)))
                .collect(),
        })
    }

    /// Call this once every target has the commit. `counts` are those of the delivery.
    pub(super) fn release(
        &self,
        commit: &Commit,
        mut counts: CountsByStage,
        rejects: &RejectListUpdate,
        recipients: &[Recipient],
        progress: Option<&mut ProgressWriter<'_>>,
    ) -> Result<()> {
        let Attempt { store, monitor, mode, .. } = self.attempt;
        let mut entries = Vec::new();
        if commit.last && self.input_will_be_released {
            for recipient in recipients {
                recipient.target().await_durable().map_err(|error| recipient.blame(error))?;
            }
            entries = self.release_input(rejects)?;
        }
        // A server that has been told of a commit may discard its log, so the run can no longer be undone.
        if !self.listeners.is_empty() && !store.current_run()?.delivery_started {
            store.set_delivery_started(true)?;
        }
        counts.0.iter().for_each(|(stage, counts)| monitor.count(stage, counts));
        counts.merge(&commit.counts);
        entries.extend(mode.release_entries(rejects));
        let release = Release {
            commit,
            counts: &counts,
            entries: &entries,
            rejects,
            is_incremental: self.is_incremental || self.input_will_be_released,
        };
        let copies =
            progress.map(|progress| progress.confirm(&release, self.is_idle_poll(commit))).transpose()?;
        store.release(&release, &copies.unwrap_or_default())?;
        crash_point("released");
        monitor.undelivered.dec();
        self.tell_listeners(commit)?;
        tracing::debug!("delivered commit {}", commit.sequence);
        Ok(())
    }

    /// Whether the commit is all of a later look for input under `--follow`, which found none.
    fn is_idle_poll(&self, commit: &Commit) -> bool {
        let Attempt { run, run_context, .. } = self.attempt;
        run_context.follow
            && run_context.is_repeat
            && self.listeners.is_empty()
            && commit.sequence == run.first_sequence
            && commit.chunks.is_empty()
            && commit.counts.0.values().all(|counts| counts.input == 0)
    }

    /// Returns the state entries that the origins want saved with the release.
    fn release_input(&self, rejects: &RejectListUpdate) -> Result<Vec<OwnedEntry>> {
        let Attempt { definition, store, .. } = self.attempt;
        let mut entries = Vec::new();
        for (origin, releaser) in &self.input_releasers {
            store.set_delivery_started(true)?;
            let released =
                releaser.release(&self.attempt.state_of(origin)?, &store.sources_needed_for_replay(rejects)?);
            entries.extend(
                definition.state_owner(origin).own(released.map_err(|error| error.in_stage(origin))?),
            );
            crash_point("input_released");
        }
        Ok(entries)
    }

    fn tell_listeners(&self, commit: &Commit) -> Result<()> {
        let Attempt { definition, store, run_context, .. } = self.attempt;
        for (origin, listener) in &self.listeners {
            // Later commits may be checkpointed already, and the server must keep their part of the log.
            let state = store.state_as_of(&definition.state_owner(origin), 0, commit.sequence)?;
            if let Err(error) = listener.committed(run_context, &state, commit.last) {
                tracing::warn!(
                    "stage `{origin}`: its server learns only later how far it has been read: {}",
                    error.message
                );
            }
        }
        Ok(())
    }
}
