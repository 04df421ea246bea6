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
    plan::{graph::Edge, pipeline::Plan, planned_stage::PlannedStage, preconditions::Preconditions},
    runtime::{
        feed::Branches,
        inlet::Inlet,
        message::{Barrier, Halt, ThreadResult},
        outlet::Outlet,
        stage_threads::{run_blocking_operator, run_destination, run_origin, run_processor},
        workers::run_workers,
    },
    state::records::commit::Commit,
};

const QUEUE_DEPTH: usize = 1;

type ReportReceiver = Receiver<(Barrier, StageReport)>;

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

/// Runs the plan's opened stages until the input ends, a signal comes or a thread fails.
pub(super) fn run_dataflow<'a>(
    attempt: &'a Attempt<'a>,
    plan: Plan,
    mut deliverer: Deliverer<'a>,
) -> Result<()> {
    let folder = attempt.options.spill.as_deref().unwrap_or(attempt.store.folder());
    std::fs::create_dir_all(folder).map_err(RunError::io("create", folder))?;
    let workspace =
        RunWorkspace::new(&plan, attempt.options.limits, folder.into(), attempt.definition.stop());
    let (stages, reports) = wire(plan, &workspace, attempt);
    let (to_deliverer, commits) = bounded(0);
    let limit = deliverer.error_limit().clone();
    let results: Vec<Result<(), Halted>> = std::thread::scope(|scope| {
        let delivering = spawn(scope, "deliver", move || {
            let delivered = commits.iter().try_for_each(|commit| deliverer.deliver(commit));
            delivered.inspect_err(|_| attempt.has_failed.request()).map_err(Halted::at_start)
        });
        let checkpointing = spawn(scope, "checkpoint", move || {
            save_checkpoints(attempt, &limit, &reports, &to_deliverer).map_err(Halted::at_start)
        });
        let stages =
            stages.into_iter().map(|stage| spawn(scope, &stage.inlet.stage.clone(), || run_stage(stage)));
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

/// Joins the stages by channels. Also returns the channel on which each stage reports at a barrier.
fn wire<'a>(
    plan: Plan,
    workspace: &RunWorkspace,
    attempt: &'a Attempt<'a>,
) -> (Vec<WiredStage<'a>>, Vec<ReportReceiver>) {
    let mut wired: Vec<WiredStage<'a>> = Vec::new();
    let mut reports = Vec::new();
    let checkpoints_once = plan.checkpoints_once();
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
        reports.push(receiver);
        let outlet = Outlet::new(index, &planned, report, attempt);
        let PlannedStage { stage, preconditions, workers, .. } = planned;
        wired.push(WiredStage { stage, preconditions, workers, checkpoints_once, inlet, outlet });
    }
    (wired, reports)
}

fn run_stage(wired: WiredStage<'_>) -> Result<(), Halted> {
    let WiredStage { stage, preconditions, workers, checkpoints_once, mut inlet, mut outlet } = wired;
    let result = match stage {
        Stage::Origin(mut origin) => run_origin(&mut *origin, &preconditions, checkpoints_once, &mut outlet),
        Stage::BlockingOperator(operator) => {
            run_blocking_operator(&*operator, &preconditions, &mut inlet, &mut outlet)
        }
        Stage::Processor(processor) if workers > 1 => {
            run_workers(processor, &preconditions, workers, inlet, &mut outlet)
        }
        Stage::Processor(mut processor) => {
            run_processor(&mut *processor, &preconditions, &mut inlet, &mut outlet)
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
    reports: &[ReportReceiver],
    to_deliverer: &Sender<Commit>,
) -> ThreadResult {
    loop {
        let received = reports.iter().map(|receiver| receiver.recv().map_err(|_| Halt::Aborted));
        let (barriers, reports): (Vec<Barrier>, Vec<StageReport>) = received.collect::<ThreadResult<_>>()?;
        // All stages report the same barrier: either they form one stream, or the only barrier is the end.
        let barrier = barriers[0];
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
    checkpoints_once: bool,
    inlet: Inlet<'a>,
    outlet: Outlet<'a>,
}
