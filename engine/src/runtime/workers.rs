//! Runs a processor on several threads. A dealer gives the workers one message each in turn, and the stage's own thread
//! collects their results in the same turn, which keeps the order.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use pipeline_api::{Batch, Output, Prepared, Processor, Result, RunError, StateEntry, spawn};

use crate::{
    execute::call,
    plan::preconditions::Preconditions,
    runtime::{
        inlet::Inlet,
        message::{Barrier, Cut, Halt, Message, ThreadResult},
        outlet::{Outlet, timed},
    },
};

enum WorkerResult {
    /// The output of a batch, and the time that it took.
    Batch(Box<Result<Output>>, Duration, Cut),
    /// A first part of that output.
    Piece(Vec<(usize, Batch)>),
    Barrier(Barrier),
}

pub(super) fn run_workers(
    mut first: Box<dyn Processor>,
    preconditions: &Preconditions,
    workers: usize,
    mut inlet: Inlet<'_>,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let mut processors: Vec<Box<dyn Processor>> = (1..workers).filter_map(|_| first.fork()).collect();
    let (state, finisher) = (first.checkpoint(), first.fork());
    processors.push(first);
    let environment = outlet.attempt.environment();
    let stage = inlet.stage.clone();
    std::thread::scope(|scope| {
        let mut to_workers = Vec::new();
        let mut from_workers = Vec::new();
        for mut processor in processors {
            let (to_worker, messages) = bounded(1);
            let (results, from_worker) = bounded(1);
            to_workers.push(to_worker);
            from_workers.push(from_worker);
            spawn(scope, &stage, move || {
                let mut work = |message| match message {
                    Message::Barrier(barrier) => WorkerResult::Barrier(barrier),
                    Message::Batch(batch, cut) => {
                        let results = results.clone();
                        let sink = move |piece| {
                            results.send(WorkerResult::Piece(piece)).map_err(|_| RunError::stopped())
                        };
                        let (output, busy) = timed(|| {
                            call::process_in_pieces(
                                &mut *processor,
                                preconditions,
                                batch,
                                environment,
                                Some(Box::new(sink)),
                            )
                        });
                        WorkerResult::Batch(Box::new(output), busy, cut)
                    }
                };
                // A worker ends when either of its channels closes.
                _ = messages.iter().try_for_each(|message| results.send(work(message)));
            })?;
        }
        let dealer = spawn(scope, &stage, move || deal(&mut inlet, &to_workers))?;
        let collected = collect(&from_workers, state, finisher, outlet);
        // The dealer may be waiting for stages that are waiting for this one, so those must see this one gone first.
        outlet.close();
        drop(from_workers);
        match (collected, dealer.join()) {
            // The workers may have ended because the dealer failed.
            (Err(Halt::Aborted), Ok(dealt)) => dealt,
            (collected, _) => collected,
        }
    })
}

/// Goes on until a channel closes or the inlet fails.
fn deal(inlet: &mut Inlet<'_>, workers: &[Sender<Message>]) -> ThreadResult {
    for worker in workers.iter().cycle() {
        worker.send(inlet.receive(0)?).map_err(|_| Halt::Aborted)?;
    }
    Ok(())
}

/// Passes the workers' results on, up to the final barrier. The first checkpoint saves `state`.
fn collect(
    workers: &[Receiver<WorkerResult>],
    mut state: Vec<StateEntry>,
    mut finisher: Option<Box<dyn Processor>>,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let mut turn = 0;
    loop {
        match workers[turn % workers.len()].recv().map_err(|_| Halt::Aborted)? {
            WorkerResult::Piece(piece) => {
                outlet.readers.send_piece(piece)?;
                continue;
            }
            WorkerResult::Batch(output, busy, cut) => outlet.pass_on((*output)?, busy, cut)?,
            WorkerResult::Barrier(barrier) => {
                if let Some(finisher) = finisher.as_mut().filter(|_| barrier == Barrier::End) {
                    finisher.finish()?;
                }
                outlet.pass_barrier(
                    barrier,
                    Prepared { state: std::mem::take(&mut state), ..Prepared::default() },
                )?;
                if barrier.is_final() {
                    return Ok(());
                }
            }
        }
        turn += 1;
    }
}
