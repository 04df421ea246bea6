//! Reads origins, and decides where the barriers go.
//!
//! A bounded origin has a thread to itself. The unbounded origins of a run share one, and take turns: while one sends a
//! batch, each of the others sends an empty one. That keeps them in lockstep, so a barrier cuts them all at one point.

use std::time::{Duration, Instant};

use jiff::{Timestamp, tz::Offset};
use pipeline_api::{Batch, Flow, Origin, Output, Prepared, RunError, StateEntry};
use pipeline_data::{Column, Value, repeat};

use crate::{
    attempt::context::Attempt,
    execute::call,
    plan::preconditions::Preconditions,
    runtime::{
        message::{Barrier, Cut, Halt, ThreadResult},
        outlet::{Outlet, timed},
        renewal::Renewal,
    },
};

/// The first commit is small, so that delivery starts while reading goes on. Each later one may be four times as large.
const FIRST_COMMIT_BYTES: u64 = 4 << 20;
const MAX_COMMIT_BYTES: u64 = 32 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_secs(10);
/// An origin that had nothing misses its turns for this long, since its waiting would hold up a busy one.
const REST: Duration = Duration::from_millis(200);

pub(super) enum Committing<'a> {
    /// Only the end of the input is a checkpoint.
    Once,
    AsItGoes,
    /// The input has no end, so the run is complete at whichever checkpoint it stops.
    StayingOpen(Renewal<'a>),
}

pub(super) struct OriginReader<'a> {
    origin: Box<dyn Origin>,
    preconditions: Preconditions,
    pub outlet: Outlet<'a>,
    /// The entries that the origin has given since the last barrier.
    unsaved: Vec<StateEntry>,
    has_ended: bool,
    /// When the origin is next to be read.
    turn: Instant,
}

impl<'a> OriginReader<'a> {
    pub(super) fn new(origin: Box<dyn Origin>, preconditions: Preconditions, outlet: Outlet<'a>) -> Self {
        Self { origin, preconditions, outlet, unsaved: Vec::new(), has_ended: false, turn: Instant::now() }
    }

    /// Returns what follows the read, and whether a batch was sent.
    fn read(&mut self, stays_open: bool) -> ThreadResult<(Flow, bool)> {
        let (read, busy) = timed(|| call::read(&mut *self.origin, &self.preconditions));
        let (mut output, flow) = read.map_err(|error| error.in_stage(self.outlet.stats.stage()))?;
        let (monitor, stage) = (self.outlet.attempt.monitor, self.outlet.stats.stage());
        monitor.set_fraction_read(stage, output.progress.fraction);
        output.progress.lag.into_iter().for_each(|lag| monitor.set_lag(stage, lag));
        self.has_ended = flow == Flow::End;
        let is_blank = output.is_blank();
        self.turn = Instant::now() + if is_blank { REST } else { Duration::ZERO };
        if stays_open && is_blank {
            return Ok((flow, false));
        } else if stays_open {
            stamp(&mut output);
        }
        match self.outlet.pass_on(output, busy, Cut::Last) {
            Err(Halt::Failed(error)) => Err(error.in_stage(self.outlet.stats.stage()).into()),
            sent => sent.map(|()| (flow, true)),
        }
    }

    /// Returns false if the origin cannot resume from here.
    fn checkpoint(&mut self) -> bool {
        self.origin.checkpoint().map(|entries| self.unsaved.extend(entries)).is_some()
    }
}

fn stamp(output: &mut Output) {
    let now = Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default();
    let now = Value::DateTime(Offset::UTC.to_datetime(now));
    for (_, batch) in &mut output.lanes {
        batch.attributes.push(Column::new(Batch::READ_AT, repeat(&now, batch.len())));
    }
}

/// Reads from the origin whose turn it is.
fn take_turn(readers: &mut [OriginReader<'_>], stays_open: bool) -> ThreadResult<Flow> {
    let open = (0..readers.len()).filter(|index| !readers[*index].has_ended);
    let Some(own) = open.min_by_key(|index| readers[*index].turn) else { return Ok(Flow::End) };
    let (flow, has_sent) = readers[own].read(stays_open)?;
    for (_, other) in readers.iter_mut().enumerate().filter(|(index, _)| has_sent && *index != own) {
        other.outlet.pass_turn()?;
    }
    Ok(if flow == Flow::End && readers.iter().any(|reader| !reader.has_ended) { Flow::More } else { flow })
}

/// The readers must be in the order of the plan, in which their reports are awaited.
pub(super) fn run_origins(
    attempt: &Attempt<'_>,
    readers: &mut [OriginReader<'_>],
    mut committing: Committing<'_>,
) -> ThreadResult {
    let (is_once, stays_open) =
        (matches!(committing, Committing::Once), matches!(committing, Committing::StayingOpen(_)));
    let (mut commit_bytes, mut last_barrier) = (FIRST_COMMIT_BYTES, Instant::now());
    loop {
        let flow = take_turn(readers, stays_open)?;
        if attempt.has_failed.is_requested() {
            return Err(Halt::Aborted);
        }
        let counts = || readers.iter().map(|reader| &reader.outlet.stats.counts);
        let input: u64 = counts().map(|counts| counts.input).sum();
        let mut is_commit_due = flow == Flow::Idle
            || counts().map(|counts| counts.bytes).sum::<u64>() >= commit_bytes
            || input >= attempt.options.limits.commit_rows
            || (input > 0 && last_barrier.elapsed() >= COMMIT_INTERVAL);
        let (is_stopped, mut is_over) = (attempt.definition.stop().is_requested(), flow == Flow::End);
        if let Committing::StayingOpen(renewal) = &mut committing {
            is_over |= is_stopped || renewal.is_due();
            is_commit_due |= renewal.awaits_table();
        }
        let barrier = match (is_over, is_stopped) {
            (true, _) => Barrier::End,
            (_, true) if is_once => return Err(RunError::stopped().into()),
            (_, true) => Barrier::Pause,
            _ if is_commit_due && !is_once => Barrier::Checkpoint,
            _ => continue,
        };
        if !readers.iter_mut().all(OriginReader::checkpoint) {
            match (flow, is_stopped) {
                (Flow::End, _) => {
                    return Err(RunError::internal("no position at the end of the input").into());
                }
                (_, true) => return Err(RunError::stopped().into()),
                _ => continue,
            }
        }
        for OriginReader { outlet, unsaved, .. } in readers.iter_mut() {
            outlet
                .pass_barrier(barrier, Prepared { state: std::mem::take(unsaved), ..Prepared::default() })?;
        }
        if barrier.is_final() {
            return Ok(());
        }
        if let Committing::StayingOpen(renewal) = &mut committing {
            renewal.note_barrier();
        }
        (commit_bytes, last_barrier) = ((commit_bytes * 4).min(MAX_COMMIT_BYTES), Instant::now());
    }
}
