//! The loop that each kind of stage runs on its thread.

use std::time::{Duration, Instant};

use pipeline_api::{
    Batch, BlockingOperator, Counts, Destination, Flow, Origin, Output, Prepared, Processor, Result, RunError,
};

use crate::{
    attempt::context::Attempt,
    execute::{
        call,
        port::{OperatorIo, StagePort},
    },
    plan::preconditions::Preconditions,
    runtime::{
        inlet::Inlet,
        message::{Barrier, Cut, Halt, Message, ThreadResult},
        outlet::{Outlet, timed},
    },
};

/// The first commit is small, so that delivery starts while reading goes on. Each later one may be four times as large.
const FIRST_COMMIT_BYTES: u64 = 4 << 20;
const MAX_COMMIT_BYTES: u64 = 32 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_secs(10);

/// Reads the origin, and decides where the barriers go.
pub(super) fn run_origin(
    origin: &mut dyn Origin,
    preconditions: &Preconditions,
    checkpoints_once: bool,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let Attempt { definition, options, monitor, has_failed, .. } = outlet.attempt;
    let mut commit_bytes = FIRST_COMMIT_BYTES;
    let mut last_barrier = Instant::now();
    loop {
        let (read, busy) = timed(|| call::read(origin, preconditions));
        let (output, flow) = read?;
        let progress = output.progress;
        outlet.pass_on(output, busy, Cut::Last)?;
        monitor.set_fraction_read(outlet.stats.stage(), progress.fraction);
        if let Some(lag) = progress.lag {
            monitor.set_lag(outlet.stats.stage(), lag);
        }
        if has_failed.is_requested() {
            return Err(Halt::Aborted);
        }

        let Counts { input, bytes, .. } = outlet.stats.counts;
        let is_commit_due = flow == Flow::Idle
            || bytes >= commit_bytes
            || input >= options.limits.commit_rows
            || (input > 0 && last_barrier.elapsed() >= COMMIT_INTERVAL);
        let barrier = if flow == Flow::End {
            Barrier::End
        } else if definition.stop().is_requested() {
            Barrier::Pause
        } else if is_commit_due && !checkpoints_once {
            Barrier::Checkpoint
        } else {
            continue;
        };
        let state = match (origin.checkpoint(), barrier) {
            (Some(_), Barrier::Pause) if checkpoints_once => return Err(RunError::stopped().into()),
            (Some(state), _) => state,
            (None, Barrier::Checkpoint) => continue,
            (None, Barrier::Pause) => return Err(RunError::stopped().into()),
            (None, Barrier::End) => {
                return Err(RunError::internal("no position at the end of the input").into());
            }
        };
        outlet.pass_barrier(barrier, Prepared { state, ..Prepared::default() })?;
        if barrier.is_final() {
            return Ok(());
        }
        commit_bytes = (commit_bytes * 4).min(MAX_COMMIT_BYTES);
        last_barrier = Instant::now();
    }
}

pub(super) fn run_processor(
    processor: &mut dyn Processor,
    preconditions: &Preconditions,
    inlet: &mut Inlet<'_>,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let environment = outlet.attempt.environment();
    loop {
        match inlet.receive(0)? {
            Message::Batch(batch, cut) => {
                let readers = outlet.readers.clone();
                let sink = Box::new(move |piece| readers.send_piece(piece));
                let (output, busy) = timed(|| {
                    call::process_in_pieces(processor, preconditions, batch, environment, Some(sink))
                });
                outlet.pass_on(output?, busy, cut)?;
            }
            Message::Barrier(barrier) => {
                if barrier == Barrier::End {
                    processor.finish()?;
                }
                outlet.pass_barrier(
                    barrier,
                    Prepared { state: processor.checkpoint(), ..Prepared::default() },
                )?;
                if barrier.is_final() {
                    return Ok(());
                }
            }
        }
    }
}

pub(super) fn run_destination(
    destination: &mut dyn Destination,
    preconditions: &Preconditions,
    inlet: &mut Inlet<'_>,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let environment = outlet.attempt.environment();
    let spool = &outlet.attempt.spool;
    loop {
        match inlet.receive(0)? {
            Message::Batch(batch, cut) => {
                let (output, busy) =
                    timed(|| call::write(destination, preconditions, batch, environment, spool));
                outlet.pass_on(output?, busy, cut)?;
            }
            Message::Barrier(barrier) => {
                outlet.pass_barrier(barrier, destination.prepare(barrier == Barrier::End, spool)?)?;
                if barrier.is_final() {
                    return Ok(());
                }
            }
        }
    }
}

pub(super) fn run_blocking_operator(
    operator: &dyn BlockingOperator,
    preconditions: &Preconditions,
    inlet: &mut Inlet<'_>,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let stage = inlet.stage.clone();
    let workspace = inlet.workspace.clone();
    StagePort::run(
        operator,
        &stage,
        preconditions,
        workspace,
        &mut ChannelIo { inlet, outlet, busy_since: Instant::now() },
    )?;
    outlet.pass_barrier(Barrier::End, Prepared::default())
}

/// A blocking operator's channels. The time between two uses of them is the operator's own.
struct ChannelIo<'s, 'a, 'b> {
    inlet: &'s mut Inlet<'a>,
    outlet: &'s mut Outlet<'b>,
    busy_since: Instant,
}

/// Another thread's failure reaches a blocking operator as a stop, which is reported only if there is no other error.
fn as_error(halt: Halt) -> RunError {
    match halt {
        Halt::Failed(error) => error,
        Halt::Aborted => RunError::stopped(),
    }
}

impl OperatorIo for ChannelIo<'_, '_, '_> {
    fn receive(&mut self, side: usize) -> Result<Option<Batch>> {
        loop {
            let message = self.inlet.receive(side).map_err(as_error)?;
            self.busy_since = Instant::now();
            match message {
                Message::Batch(batch, _) if batch.is_nothing() => {}
                Message::Batch(batch, _) => return Ok(Some(batch)),
                Message::Barrier(_) => return Ok(None),
            }
        }
    }

    fn send(&mut self, mut output: Output) -> Result<()> {
        if self.outlet.attempt.has_failed.is_requested() {
            return Err(RunError::stopped());
        }
        if output.lanes.is_empty() {
            self.outlet.stats.record(&mut output, self.busy_since.elapsed())?;
        } else {
            self.outlet.pass_on(output, self.busy_since.elapsed(), Cut::Last).map_err(as_error)?;
        }
        self.busy_since = Instant::now();
        Ok(())
    }
}
