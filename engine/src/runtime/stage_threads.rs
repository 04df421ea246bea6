//! The loop that each kind of stage but an origin runs on its thread.

use std::time::Instant;

use pipeline_api::{Batch, BlockingOperator, Destination, Output, Prepared, Processor, Result, RunError};

use crate::{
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

pub(super) fn run_processor(
    processor: &mut dyn Processor,
    preconditions: &Preconditions,
    inlet: &mut Inlet<'_>,
    side: usize,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let environment = outlet.attempt.environment();
    loop {
        match inlet.receive(side)? {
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

/// Reads the table to its end, and then joins the batches of `side` as they come.
pub(super) fn run_stream_join(
    operator: &dyn BlockingOperator,
    preconditions: &Preconditions,
    inlet: &mut Inlet<'_>,
    side: usize,
    outlet: &mut Outlet<'_>,
) -> ThreadResult {
    let join = operator.as_stream_join().ok_or_else(|| RunError::internal("the stage cannot stream"))?;
    let (mut parts, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while let Message::Batch(batch, _) = inlet.receive(1 - side)? {
        let mut output = Output::default();
        output.counts.input = batch.len() as u64;
        let batch =
            if batch.is_nothing() { continue } else { preconditions.apply(batch.unranked(), &mut output)? };
        output.filtered(batch.len());
        output.take_error()?;
        outlet.stats.record(&mut output, Default::default())?;
        // The parts are in memory beside the table that is made of them.
        bytes += 2 * batch.byte_size();
        if bytes > inlet.workspace.space.memory {
            let error = RunError::new(
                "the table is larger than half of `--memory`, and cannot spill beside a stream",
            );
            return Err(error.advise("raise --memory, read fewer fields, or use a lookup").into());
        }
        rows += parts.push_mut(batch.renumbered(rows)).len() as u64;
    }
    let mut processor = join.with_table(side, Batch::merge(parts)?)?;
    run_processor(&mut *processor, preconditions, inlet, side, outlet)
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
