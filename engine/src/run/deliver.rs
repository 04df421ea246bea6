//! Hands each sealed commit to its targets, publishes its rejects, and releases it.

use std::{sync::Arc, time::Instant};

use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{
    Action, Chunk, Claim, CommitListener, Delivery, EMPTY_FILES, ErrorKind, InputReleaser, Outcome,
    PendingChunk, Refusal, Result, RunError, Spool, Stage, StateEntry, Tally, Target,
};
use pipeline_platform::crash_point;

use super::{
    Session,
    follow::Followers,
    plan_for_now,
    rejects::{RejectOutput, account},
    seal::check_tolerance,
    step::Triage,
};
use crate::{
    Definition, PastRun, RunOptions,
    definition::{OnError, Plan, Tolerance},
    shard::READ_ANEW,
    store::{Commit, Store},
};

/// A destination, as far as its delivery goes.
struct Sender {
    stage: String,
    on_error: OnError,
    routed: Vec<Action>,
    /// The stages that its records have passed, itself among them.
    upstream: Vec<String>,
}

/// A target, and the destinations that feed it.
pub(super) struct Recipient {
    target: Arc<Mutex<dyn Target>>,
    senders: Vec<Sender>,
    /// Its destinations read the lanes of others, so their chunks come late.
    follows: bool,
}

impl Recipient {
    pub(super) fn all_of(plan: &Plan) -> Vec<Self> {
        let mut recipients: Vec<Self> = Vec::new();
        // What cannot be added to, only replaced, goes last: if another target fails, the old one stays.
        let mut stages: Vec<_> = plan.stages.iter().enumerate().collect();
        stages.sort_by_key(|(_, planned)| {
            planned.destination_properties().is_some_and(|contract| contract.replaces())
        });
        for (index, planned) in stages {
            let Stage::Destination(destination) = &planned.stage else { continue };
            let Some(target) = destination.target() else { continue };
            let on_error = match planned.on_error {
                OnError::Stop if planned.routed.contains(&Action::Error) => OnError::ToLane,
                chosen => chosen,
            };
            let (stage, routed) = (planned.name.clone(), planned.routed.clone());
            let sender = Sender { stage, on_error, routed, upstream: plan.upstream_of(index) };
            let is_same =
                |known: &&mut Self| Arc::ptr_eq(&known.target, &target) && known.follows == planned.follows;
            match recipients.iter_mut().find(is_same) {
                Some(known) => known.senders.push(sender),
                None => recipients.push(Self { target, senders: vec![sender], follows: planned.follows }),
            }
        }
        recipients
    }

    pub(super) fn target(&self) -> MutexGuard<'_, dyn Target + 'static> {
        self.target.lock()
    }

    pub(super) fn claim(&self, claim: &Claim) -> Result<()> {
        self.target().claim(claim).map_err(|error| self.blame(error))
    }

    pub(super) fn blame(&self, error: RunError) -> RunError {
        error.in_stage(&self.senders[0].stage)
    }

    fn sender(&self, stage: &str) -> Option<&Sender> {
        self.senders.iter().find(|sender| sender.stage == stage)
    }

    pub(super) fn is_fed_by(&self, stage: &str) -> bool {
        self.sender(stage).is_some()
    }

    fn leads(&self) -> bool {
        self.senders.iter().any(|sender| !sender.routed.is_empty())
    }
}

fn claim_for(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
    run: &PastRun,
    incremental: bool,
) -> Result<Claim> {
    let receipts = store.receipts()?.into_iter();
    Ok(Claim {
        pipeline: definition.name().to_owned(),
        environment: definition.environment(),
        state_id: store.state_id.clone(),
        delivered: receipts
            .map(|(sequence, outcome)| (outcome.stage, (sequence, outcome.location)))
            .collect(),
        incremental: incremental && !run.full,
        reads_again: incremental && run.full,
        first_sequence: run.first_sequence,
        switch_environment: options.switch_environment,
        overwrite: options.overwrite,
        releases_input: false,
        can_hold_back: false,
    })
}

/// For a run that shards will do: refuses it if the targets lack what earlier runs delivered.
pub(crate) fn claim_targets(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
    run: &PastRun,
    plan: &Plan,
) -> Result<()> {
    let claim = claim_for(definition, options, store, run, plan.is_incremental())?;
    Recipient::all_of(plan).iter().try_for_each(|recipient| recipient.claim(&claim))
}

/// A chunk that its target has taken.
struct Taken {
    chunk: Chunk,
    outcome: Outcome,
    on_error: OnError,
    is_routed: bool,
}

pub(super) struct Deliverer<'a> {
    session: &'a Session<'a>,
    recipients: Vec<Recipient>,
    rejects: RejectOutput<'a>,
    followers: Followers<'a>,
    incremental: bool,
    /// Each with its origin's name.
    releases: Vec<(String, Box<dyn InputReleaser>)>,
    /// The pipeline archives or deletes its input. For a shard or a replay, another process or a later run does that.
    releases_input: bool,
    acknowledge: Option<(String, Box<dyn CommitListener>)>,
    is_bounded: bool,
}

impl<'a> Deliverer<'a> {
    /// Takes from the plan all that runs during delivery.
    pub(super) fn new(session: &'a Session<'a>, plan: &mut Plan) -> Result<Self> {
        let acknowledge =
            plan.origins().find_map(|(name, origin)| Some((name.into(), origin.commit_listener()?)));
        // The plan of a shard or a replay may have lost the pipeline's own origins.
        let is_narrowed = session.run.is_replay() || session.options.task.is_some();
        let has_release =
            |plan: &mut Plan| plan.origins().any(|(_, origin)| origin.input_releaser().is_some());
        let releases_input =
            if is_narrowed { has_release(&mut plan_for_now(session.definition)?) } else { has_release(plan) };
        Ok(Self {
            session,
            releases_input,
            recipients: Recipient::all_of(plan),
            rejects: RejectOutput::new(session, plan.errors.take()),
            incremental: plan.is_incremental() || session.run.is_replay(),
            releases: plan
                .origins()
                .filter(|_| !is_narrowed)
                .filter_map(|(name, origin)| Some((name.into(), origin.input_releaser()?)))
                .collect(),
            acknowledge,
            is_bounded: plan.is_bounded(),
            followers: Followers::take(session, plan)?,
        })
    }

    pub(super) fn tolerance(&self) -> Tolerance {
        self.rejects.tolerance()
    }

    pub(super) fn claim_targets(&self) -> Result<()> {
        let Session { definition, store, run, options, .. } = self.session;
        let claim = claim_for(definition, options, store, run, self.incremental)?;
        let can_hold_back = self.is_bounded && options.task.is_none();
        let claim = Claim { releases_input: self.releases_input, can_hold_back, ..claim };
        self.recipients.iter().try_for_each(|recipient| recipient.claim(&claim))
    }

    pub(super) fn deliver(&mut self, mut commit: Commit) -> Result<()> {
        let is_orphan =
            |chunk: &&Chunk| self.recipients.iter().all(|known| known.sender(&chunk.stage).is_none());
        if let Some(orphan) = commit.chunks.iter().find(is_orphan) {
            return Err(RunError::new(format!(
                "the interrupted run has records for the stage `{}`, which is gone",
                orphan.stage
            ))
            .advise("give the stage its name back, or give the interrupted run up with --restart"));
        }
        let files = commit.chunks.iter_mut().flat_map(|chunk| &mut chunk.files).chain(&mut commit.rejects);
        files.for_each(|file| *file = self.session.spool.locate(file));
        let mut spent = Vec::new();
        if !commit.chunks.is_empty() {
            spent = self.rejects.publish_parts(commit.sequence - 1)?;
        }
        let mut taken = Vec::new();
        self.hand_over_all(&commit, true, &mut taken)?;
        if !commit.followed && !self.followers.is_empty() {
            for Taken { chunk, outcome, .. } in taken.iter().filter(|taken| taken.is_routed) {
                self.followers.route(chunk, outcome)?;
            }
            self.followers.seal(&mut commit, self.rejects.tolerance())?;
            crash_point("followed");
        }
        self.hand_over_all(&commit, false, &mut taken)?;

        let environment = self.session.definition.environment();
        let delivered = self.rejects.collect(&commit, |out| {
            let mut delivered = Tally::default();
            for Taken { chunk, outcome, on_error, .. } in &taken {
                // These are refused already, so the only way not to lose them is to keep them.
                let on_error = if *on_error == OnError::Stop { OnError::ToError } else { *on_error };
                let triage = Triage::new(&chunk.stage, on_error, environment);
                delivered.add(&chunk.stage, &account(chunk, outcome, &triage, out)?);
            }
            Ok(delivered)
        })?;
        crash_point("rejects_collected");
        spent.extend(self.rejects.publish(&commit)?);
        crash_point("rejects_published");
        self.release(&commit, delivered)?;

        let vanished = taken.iter().filter_map(|taken| taken.outcome.vanished.as_ref());
        let chunk_files = commit.chunks.iter().chain(vanished).flat_map(|chunk| &chunk.files);
        for file in chunk_files.chain(&commit.rejects).chain(&spent) {
            self.session.spool.discard(file);
        }
        Ok(())
    }

    fn release(&self, commit: &Commit, mut delivered: Tally) -> Result<()> {
        let Session { store, monitor, definition, .. } = self.session;
        let (mut marks, register) = (Vec::new(), self.rejects.register(commit)?);
        for recipient in self.recipients.iter().filter(|_| commit.last && self.releases_input) {
            recipient.target().await_durable().map_err(|error| recipient.blame(error))?;
        }
        for (origin, release) in self.releases.iter().filter(|_| commit.last) {
            store.update_run(|run| run.touched = true)?;
            let released = release
                .release(&self.session.progress(origin)?, &register.needed_sources(store)?)
                .map_err(|error| error.in_stage(origin))?;
            marks.extend(released.into_iter().map(|mark| (definition.mark_owner(origin), mark)));
            crash_point("input_released");
        }
        // Once the log has been told, the run cannot be undone.
        if self.acknowledge.is_some() && !store.current_run()?.touched {
            store.update_run(|run| run.touched = true)?;
        }
        delivered.0.iter().for_each(|(stage, counts)| monitor.count(stage, counts));
        delivered.merge(&commit.counts);
        let read_anew = register.read_anew.iter().filter(|_| self.session.options.task.is_some());
        marks.extend(
            read_anew
                .map(|source| (READ_ANEW.into(), StateEntry { key: source.clone(), value: String::new() })),
        );
        store.release(commit, &delivered, &marks, &register, self.incremental)?;
        crash_point("released");
        monitor.undelivered.dec();
        if let Some((origin, acknowledge)) = &self.acknowledge {
            let progress = store.progress_until(&definition.mark_owner(origin), 0, commit.sequence)?;
            if let Err(error) = acknowledge.committed(&self.session.run_context, &progress, commit.last) {
                tracing::warn!(
                    "stage `{origin}`: the server keeps its log until the next run: {}",
                    error.message
                );
            }
        }
        tracing::debug!("delivered commit {}", commit.sequence);
        Ok(())
    }

    /// Delivers to the recipients whose lanes are read, or else to the others.
    fn hand_over_all(&self, commit: &Commit, leaders: bool, taken: &mut Vec<Taken>) -> Result<()> {
        for recipient in self.recipients.iter().filter(|recipient| recipient.leads() == leaders) {
            let chunks: Vec<(&Chunk, &Sender)> = commit
                .chunks
                .iter()
                .filter_map(|chunk| Some((chunk, recipient.sender(&chunk.stage)?)))
                .collect();
            if chunks.is_empty() {
                continue;
            }
            let start = Instant::now();
            let outcomes =
                self.hand_over(recipient, commit, &chunks, taken).map_err(|error| recipient.blame(error))?;
            for &(chunk, sender) in &chunks {
                let outcome = outcomes.iter().find(|outcome| outcome.stage == chunk.stage).cloned();
                let mut outcome = outcome
                    .or((chunk.rows == 0).then(Outcome::default))
                    .ok_or_else(|| RunError::internal("a chunk has no outcome"))?;
                let vanished = outcome.vanished.iter_mut().flat_map(|chunk| &mut chunk.files);
                vanished.for_each(|file| *file = self.session.spool.locate(file));
                self.session.monitor.add_busy(&chunk.stage, start.elapsed() / chunks.len() as u32);
                let is_routed = !sender.routed.is_empty();
                taken.push(Taken { chunk: chunk.clone(), outcome, on_error: sender.on_error, is_routed });
            }
        }
        Ok(())
    }

    /// `taken` are the chunks of this commit that other targets have had.
    fn hand_over(
        &self,
        recipient: &Recipient,
        commit: &Commit,
        chunks: &[(&Chunk, &Sender)],
        taken: &[Taken],
    ) -> Result<Vec<Outcome>> {
        let (session, store, tolerance) = (self.session, self.session.store, self.tolerance());
        let is_ours = |(sequence, outcome): &(u64, Outcome)| {
            *sequence == commit.sequence && recipient.sender(&outcome.stage).is_some()
        };
        let known: Vec<Outcome> =
            store.receipts()?.into_iter().filter(is_ours).map(|(_, outcome)| outcome).collect();
        if !known.is_empty() {
            return Ok(known);
        }
        let refused_by = |counts: &dyn Fn(&Taken) -> bool| -> u64 {
            taken.iter().filter(|taken| counts(taken)).map(|taken| taken.outcome.refused()).sum()
        };
        let refused_before = refused_by(&|taken| taken.on_error != OnError::Discard);
        let run = store.current_run()?;
        let mut before = run.counts;
        before.merge(&commit.counts);
        let tolerate = |chunk: &Chunk, refusals: &[Refusal], refused: u64| match recipient
            .sender(&chunk.stage)
            .map(|sender| sender.on_error)
        {
            Some(OnError::Discard) => Ok(()),
            Some(OnError::ToError | OnError::ToLane) => {
                check_tolerance(session, tolerance, &before, refused_before + refused, commit.last).map_err(
                    |error| {
                        let example = refusals.first().map_or("", |refusal| &refusal.cause);
                        let message = format!(
                            "{}; the database refused {refused}, such as for this: {example}",
                            error.message
                        );
                        RunError { message, ..error }
                    },
                )
            }
            _ => {
                let outcome = Outcome { refusals: refusals.to_vec(), ..Outcome::default() };
                let triage = Triage::new(&chunk.stage, OnError::Stop, session.definition.environment());
                account(chunk, &outcome, &triage, &mut std::io::sink()).map(drop)
            }
        };
        let parcels = chunks.iter().map(|&(chunk, sender)| PendingChunk {
            chunk,
            routed: &sender.routed,
            empty_files: sender
                .upstream
                .iter()
                .filter_map(|stage| before.of(stage).details.get(EMPTY_FILES).copied())
                .sum(),
            bad_records_upstream: sender
                .upstream
                .iter()
                .map(|stage| before.of(stage).bad_records())
                .sum::<u64>()
                + refused_by(&|taken| sender.upstream.contains(&taken.chunk.stage)),
        });
        let label = session.label(commit.sequence);
        let delivery = Delivery {
            sequence: commit.sequence,
            label: &label,
            chunks: parcels.collect(),
            spool: &session.spool,
            tolerate: &tolerate,
        };

        // Noted first, because a crash may hide whether the delivery took effect.
        if !run.touched {
            store.update_run(|run| run.touched = true)?;
        }
        crash_point("delivering");
        let outcomes = recipient.target().deliver(&delivery);
        if !run.touched && outcomes.as_ref().is_err_and(|error| error.kind == ErrorKind::Permanent) {
            store.update_run(|run| run.touched = false)?;
        }
        let outcomes = outcomes?;
        crash_point("delivered");
        let had_rows = |outcome: &&Outcome| {
            chunks.iter().any(|(chunk, _)| chunk.stage == outcome.stage && chunk.rows > 0)
                || !outcome.details.is_empty()
        };
        store.save_receipts(commit.sequence, &outcomes.iter().filter(had_rows).collect::<Vec<_>>())?;
        crash_point("receipted");
        Ok(outcomes)
    }
}
