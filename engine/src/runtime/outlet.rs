//! A stage's outgoing channels: one to each reader of its lanes, and one to the thread that saves checkpoints.

use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use pipeline_api::{Output, Prepared};

use crate::{
    attempt::context::Attempt,
    checkpoint::stats::{StageReport, StageStats},
    execute::call,
    plan::planned_stage::PlannedStage,
    runtime::message::{Barrier, Halt, Message, ThreadResult},
};

pub(super) struct Outlet<'a> {
    pub attempt: &'a Attempt<'a>,
    pub stats: StageStats<'a>,
    /// How many batches have been passed on.
    pub batches: u64,
    /// For each lane, its readers.
    lanes: Vec<Vec<Sender<Message>>>,
    /// `None` once the outlet is closed.
    report: Option<Sender<(Barrier, StageReport)>>,
}

impl<'a> Outlet<'a> {
    pub(super) fn new(
        planned: &PlannedStage,
        report: Sender<(Barrier, StageReport)>,
        attempt: &'a Attempt<'a>,
    ) -> Self {
        Self {
            attempt,
            stats: StageStats::new(planned, attempt),
            batches: 0,
            lanes: vec![Vec::new(); planned.lane_count()],
            report: Some(report),
        }
    }

    pub(super) fn add_reader(&mut self, lane: usize, reader: Sender<Message>) {
        self.lanes[lane].push(reader);
    }

    /// Counts the output, and sends one batch on every lane.
    pub(super) fn pass_on(&mut self, mut output: Output, busy: Duration) -> ThreadResult {
        self.stats.record(&mut output, busy)?;
        self.batches += 1;
        let batches = call::by_lane(&mut output, self.lanes.len())?;
        self.send(|lane| Message::Batch(batches[lane].clone()))
    }

    /// Sends the barrier on every lane, and reports the stage's part of the checkpoint.
    pub(super) fn pass_barrier(&mut self, barrier: Barrier, prepared: Prepared) -> ThreadResult {
        self.send(|_| Message::Barrier(barrier))?;
        let report = (barrier, self.stats.take_report(prepared));
        self.count_as_blocked(|| self.report.as_ref().is_some_and(|sender| sender.send(report).is_ok()))
    }

    /// Closes every channel, so that any thread which waits for this stage aborts.
    pub(super) fn close(&mut self) {
        self.lanes.clear();
        self.report = None;
    }

    fn send(&self, message: impl Fn(usize) -> Message) -> ThreadResult {
        self.count_as_blocked(|| {
            let mut lanes = self.lanes.iter().enumerate();
            lanes.all(|(lane, readers)| readers.iter().all(|reader| reader.send(message(lane)).is_ok()))
        })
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
