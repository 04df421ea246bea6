//! A stage's outgoing channels: one to each reader of its lanes, and one to the thread that saves checkpoints.

use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use pipeline_api::{Batch, Output, Prepared, Result, RunError};

use crate::{
    attempt::context::Attempt,
    checkpoint::stats::{StageReport, StageStats},
    execute::call,
    plan::planned_stage::PlannedStage,
    runtime::message::{Barrier, Cut, Halt, Message, ThreadResult},
};

/// The channels to the readers of a stage's lanes.
#[derive(Clone)]
pub(super) struct Readers {
    stage: usize,
    by_lane: Vec<Vec<Sender<Message>>>,
}

impl Readers {
    /// Returns false if a reader has gone.
    fn send(&self, message: impl Fn(usize) -> Message) -> bool {
        let mut lanes = self.by_lane.iter().enumerate();
        lanes.all(|(lane, readers)| readers.iter().all(|reader| reader.send(message(lane)).is_ok()))
    }

    /// Sends a piece that is not the last of its batch. A reader that has gone has failed, and reports why.
    pub(super) fn send_piece(&self, piece: Vec<(usize, Batch)>) -> Result<()> {
        let batches = call::merge_lanes(piece, self.by_lane.len())?;
        let is_sent = self.send(|lane| Message::Batch(batches[lane].clone(), Cut::By(self.stage)));
        if is_sent { Ok(()) } else { Err(RunError::stopped()) }
    }
}

pub(super) struct Outlet<'a> {
    pub attempt: &'a Attempt<'a>,
    pub stats: StageStats<'a>,
    /// How many turns have been passed on.
    pub batches: u64,
    pub readers: Readers,
    /// `None` once the outlet is closed.
    report: Option<Sender<(Barrier, StageReport)>>,
}

impl<'a> Outlet<'a> {
    pub(super) fn new(
        stage: usize,
        planned: &PlannedStage,
        report: Sender<(Barrier, StageReport)>,
        attempt: &'a Attempt<'a>,
    ) -> Self {
        Self {
            attempt,
            stats: StageStats::new(planned, attempt),
            batches: 0,
            readers: Readers { stage, by_lane: vec![Vec::new(); planned.lane_count()] },
            report: Some(report),
        }
    }

    pub(super) fn add_reader(&mut self, lane: usize, reader: Sender<Message>) {
        self.readers.by_lane[lane].push(reader);
    }

    /// Counts the output, and sends one batch on every lane.
    pub(super) fn pass_on(&mut self, mut output: Output, busy: Duration, cut: Cut) -> ThreadResult {
        self.stats.record(&mut output, busy)?;
        self.batches += u64::from(cut == Cut::Last);
        let batches = call::by_lane(&mut output, self.readers.by_lane.len())?;
        self.send(|lane| Message::Batch(batches[lane].clone(), cut))
    }

    /// Keeps the lanes in step while another origin has its turn.
    pub(super) fn pass_turn(&mut self) -> ThreadResult {
        self.batches += 1;
        self.send(|_| Message::Batch(Batch::default(), Cut::Last))
    }

    /// Sends the barrier on every lane, and reports the stage's part of the checkpoint.
    pub(super) fn pass_barrier(&mut self, barrier: Barrier, prepared: Prepared) -> ThreadResult {
        self.send(|_| Message::Barrier(barrier))?;
        let report = (barrier, self.stats.take_report(prepared));
        self.count_as_blocked(|| self.report.as_ref().is_some_and(|sender| sender.send(report).is_ok()))
    }

    /// Closes every channel, so that any thread which waits for this stage aborts.
    pub(super) fn close(&mut self) {
        self.readers.by_lane.clear();
        self.report = None;
    }

    fn send(&self, message: impl Fn(usize) -> Message) -> ThreadResult {
        self.count_as_blocked(|| self.readers.send(message))
    }

    /// `send` returns false if a receiver has gone.
    fn count_as_blocked(&self, send: impl FnOnce() -> bool) -> ThreadResult {
        let (is_sent, waited) = timed(send);
        self.attempt.monitor.add_blocked(self.stats.stage(), waited);
        if is_sent { Ok(()) } else { Err(Halt::Aborted) }
    }
}

pub(super) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}
