//! Starts a thread for each stage, joined by bounded channels, one that saves checkpoints, and one that delivers them.
//!
//! A stream moves in lockstep: for each message that a stage takes from all its inputs, it sends exactly one on every
//! output, even if that is an empty batch. So a stage with several inputs merges pieces of the same batch, the result
//! never depends on timing, and a diamond cannot deadlock. Different streams meet in an [`Inlet`].
//!
//! A stage whose output grows sends it in pieces, each but the last with its own [`Cut`](super::message::Cut).

use std::collections::BTreeSet;

use crossbeam_channel::{Receiver, Sender, bounded};
use pipeline_api::{ErrorKind, Result, RunError, Stage, spawn};

use crate::{
    attempt::context::Attempt,
    checkpoint::{
        delivery::deliverer::Deliverer, error_limit::ErrorLimit, save::save_checkpoint, stats::StageReport,
    },
    execute::workspace::RunWorkspace,
    plan::{
        graph::Edge,
        pipeline::Plan,
        planned_stage::PlannedStage,
        preconditions::Preconditions,
        unbounded::{flowing_stages, merge_flowing_feeds},
    },
    runtime::{
        feed::Branches,
        inlet::Inlet,
        message::{Barrier, Halt, ThreadResult},
        origins::{Committing, OriginReader, run_origins},
        outlet::Outlet,
        renewal::Renewal,
        stage_threads::{run_blocking_operator, run_destination, run_processor, run_stream_join},
        workers::run_workers,
    },
    state::records::commit::Commit,
};

const QUEUE_DEPTH: usize = 1;

/// The channel on which a stage reports at each barrier.
struct Reporter {
    channel: Receiver<(Barrier, StageReport)>,
    /// The stage makes the table that a stream is joined to. It reports only once, and saves no state, since each attempt
    /// needs the whole table.
    makes_table: bool,
}

/// Why a thread ended early, and how many batches it had passed on by then.
struct Halted {
    batches: u64,
    halt: Halt,
}

impl Halted {
    /// For a failure that belongs to no batch.
    fn at_start(halt: impl Into<Halt>) -> Self {
        Self { batches: 0, halt: halt.into() }
    }
}

/// What one thread does.
type Job<'a> = Box<dyn FnOnce() -> Result<(), Halted> + Send + 'a>;

/// Runs the plan's opened stages until the input ends, a signal comes or a thread fails.
pub(super) fn run_dataflow<'a>(
    attempt: &'a Attempt<'a>,
    mut plan: Plan,
    mut deliverer: Deliverer<'a>,
) -> Result<()> {
    let folder = attempt.options.spill.as_deref().unwrap_or(attempt.store.folder());
    std::fs::create_dir_all(folder).map_err(RunError::io("create", folder))?;
    let workspace =
        RunWorkspace::new(&plan, attempt.options.limits, folder.into(), attempt.definition.stop());
    let checkpoints_once = plan.checkpoints_once();
    let flows = flowing_stages(&plan.stages).filter(|_| !checkpoints_once).unwrap_or_default();
    merge_flowing_feeds(&mut plan.stages, &flows);
    let committing = match attempt.run_context.follow && !flows.is_empty() {
        true => Committing::StayingOpen(Renewal::new(attempt, flows.contains(&false))?),
        false => Committing::AsItGoes,
    };
    let (stages, reports) = wire(plan, &flows, &workspace, attempt);
    let (mut takers_of_turns, mut jobs) = (Vec::new(), Vec::<(String, Job<'a>)>::new());
    for (index, wired) in stages.into_iter().enumerate() {
        let name = wired.inlet.stage.clone();
        match wired {
            WiredStage { stage: Stage::Origin(origin), preconditions, outlet, .. } => {
                let reader = OriginReader::new(origin, preconditions, outlet);
                match checkpoints_once || flows.get(index) == Some(&false) {
                    true => jobs.push((name, Box::new(|| read(attempt, vec![reader], Committing::Once)))),
                    false => takers_of_turns.push(reader),
                }
            }
            wired => jobs.push((name, Box::new(|| run_stage(wired)))),
        }
    }
    if let Some(name) = takers_of_turns.first().map(|first| first.outlet.stats.stage().to_owned()) {
        jobs.insert(0, (name, Box::new(|| read(attempt, takers_of_turns, committing))));
    }
    let (to_deliverer, commits) = bounded(0);
    let limit = deliverer.error_limit().clone();
    let results: Vec<Result<(), Halted>> = std::thread::scope(|scope| {
        let delivering = spawn(scope, "deliver", move || {
            let delivered = commits.iter().try_for_each(|commit| deliverer.deliver(commit));
            delivered.inspect_err(|_| attempt.has_failed.request()).map_err(Halted::at_start)
        });
        let checkpointing = spawn(scope, "checkpoint", move || {
            let saved = save_checkpoints(attempt, &limit, reports, &to_deliverer);
            saved.inspect_err(|_| attempt.has_failed.request()).map_err(Halted::at_start)
        });
        let stages = jobs.into_iter().map(|(name, job)| spawn(scope, &name, job));
        let threads: Vec<_> = [delivering, checkpointing].into_iter().chain(stages).collect();
        let panicked = |_| Err(Halted::at_start(RunError::internal("a thread panicked")));
        threads
            .into_iter()
            .map(|thread| thread.map_err(Halted::at_start)?.join().unwrap_or_else(panicked))
            .collect()
    });
    let failures = results.into_iter().filter_map(|result| match result {
        Err(Halted { batches, halt: Halt::Failed(error) }) => Some((batches, error)),
        _ => None,
    });
    // The failure that is earliest in the input is reported, so that timing plays no part. A stop may only be an
    // effect.
    match failures.min_by_key(|(batches, error)| (error.kind == ErrorKind::Stopped, *batches)) {
        Some((_, error)) => Err(error),
        None => Ok(()),
    }
}

/// Joins the stages by channels. `flows` is empty, or else [`flowing_stages`].
fn wire<'a>(
    plan: Plan,
    flows: &[bool],
    workspace: &RunWorkspace,
    attempt: &'a Attempt<'a>,
) -> (Vec<WiredStage<'a>>, Vec<Reporter>) {
    let mut wired: Vec<WiredStage<'a>> = Vec::new();
    let mut reports = Vec::new();
    // For each stage, those whose cuts come out of it.
    let mut cuts: Vec<BTreeSet<usize>> = Vec::new();
    for (index, planned) in plan.stages.into_iter().enumerate() {
        let mut connect = |edge: &Edge| {
            let (sender, receiver) = bounded(QUEUE_DEPTH);
            wired[edge.stage].outlet.add_reader(edge.lane, sender);
            receiver
        };
        let mut inlet = Inlet::new(planned.name.clone(), workspace.for_stage(), attempt.monitor);
        let mut own_cuts = BTreeSet::from([index]);
        for feed in &planned.feeds {
            let by_edge = feed.edges.iter().map(|edge| cuts[edge.stage].clone());
            let shared = by_edge.reduce(|some, others| &some & &others).unwrap_or_default();
            own_cuts.extend(&shared);
            inlet.connect(feed, Branches::new(feed.edges.iter().map(&mut connect).collect(), shared, index));
        }
        cuts.push(own_cuts);
        // This channel has no buffer, which keeps reading at most two commits ahead of delivery.
        let (report, receiver) = bounded(0);
        reports.push(Reporter { channel: receiver, makes_table: flows.get(index) == Some(&false) });
        let flowing = planned.feeds.iter().find(|feed| flows.get(feed.edges[0].stage) == Some(&true));
        let flowing_side = flowing.map(|feed| feed.side);
        let outlet = Outlet::new(index, &planned, report, attempt);
        let PlannedStage { stage, preconditions, workers, .. } = planned;
        wired.push(WiredStage { stage, preconditions, workers, flowing_side, inlet, outlet });
    }
    (wired, reports)
}

fn read(
    attempt: &Attempt<'_>,
    mut readers: Vec<OriginReader<'_>>,
    committing: Committing<'_>,
) -> Result<(), Halted> {
    let Err(halt) = run_origins(attempt, &mut readers, committing) else { return Ok(()) };
    attempt.has_failed.request();
    Err(Halted { batches: readers.first().map_or(0, |first| first.outlet.batches), halt })
}

fn run_stage(wired: WiredStage<'_>) -> Result<(), Halted> {
    let WiredStage { stage, preconditions, workers, flowing_side, mut inlet, mut outlet } = wired;
    let result = match stage {
        Stage::Origin(_) => Err(RunError::internal("an origin has no input").into()),
        Stage::BlockingOperator(operator) if let Some(side) = flowing_side => {
            run_stream_join(&*operator, &preconditions, &mut inlet, side, &mut outlet)
        }
        Stage::BlockingOperator(operator) => {
            run_blocking_operator(&*operator, &preconditions, &mut inlet, &mut outlet)
        }
        Stage::Processor(processor) if workers > 1 => {
            run_workers(processor, &preconditions, workers, inlet, &mut outlet)
        }
        Stage::Processor(mut processor) => {
            run_processor(&mut *processor, &preconditions, &mut inlet, 0, &mut outlet)
        }
        Stage::Destination(mut destination) => {
            run_destination(&mut *destination, &preconditions, &mut inlet, &mut outlet)
        }
    };
    let Err(halt) = result else { return Ok(()) };
    outlet.attempt.has_failed.request();
    let halt = match halt {
        Halt::Failed(error) => Halt::Failed(error.in_stage(outlet.stats.stage())),
        Halt::Aborted => Halt::Aborted,
    };
    Err(Halted { batches: outlet.batches, halt })
}

/// Saves a checkpoint each time that every stage has reported, and passes the commit to the deliverer.
fn save_checkpoints(
    attempt: &Attempt<'_>,
    limit: &ErrorLimit,
    mut reporters: Vec<Reporter>,
    to_deliverer: &Sender<Commit>,
) -> ThreadResult {
    loop {
        let (mut barrier, mut reports) = (Barrier::End, Vec::new());
        for Reporter { channel, makes_table } in &reporters {
            let (own, mut report) = channel.recv().map_err(|_| Halt::Aborted)?;
            // The other stages report the same barrier: either they form one stream, or the only barrier is the end.
            if *makes_table {
                report.prepared.state.clear()
            } else {
                barrier = own
            }
            reports.push(report);
        }
        reporters.retain(|reporter| !reporter.makes_table);
        let commit = save_checkpoint(attempt, limit, reports, barrier == Barrier::End)?;
        to_deliverer.send(commit).map_err(|_| Halt::Aborted)?;
        if barrier.is_final() {
            return Ok(());
        }
    }
}

struct WiredStage<'a> {
    stage: Stage,
    preconditions: Preconditions,
    workers: usize,
    /// The side by which the records of an unbounded origin come.
    flowing_side: Option<usize>,
    inlet: Inlet<'a>,
    outlet: Outlet<'a>,
}
