//! A thread for each stage, joined by bounded channels.
//!
//! The graph moves in lockstep: for each message that a stage takes from all its inputs, it sends exactly one
//! on every output, even if that is an empty batch. So a stage with several inputs merges pieces of the same
//! origin batch, the result never depends on timing, and a diamond cannot deadlock.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Session, books::Books, seal::StageReport, step};
use crate::{
    Batch, Counts, Destination, Flow, Origin, Output, Prepared, Processor, Result, RunError, Stage,
    definition::{Edge, Gate, PlannedStage},
};

const QUEUE_DEPTH: usize = 2;
/// Room for the deepest expression and script that the limits allow.
const STACK_BYTES: usize = 32 << 20;
/// The first commit comes early, so that delivery starts while reading goes on.
const FIRST_COMMIT_BYTES: u64 = 4 << 20;
const COMMIT_BYTES: u64 = 32 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Barrier {
    /// More follows.
    Commit,
    /// A signal ends the run here.
    Pause,
    /// The input was read to its end.
    End,
}

/// A closed channel is never the end of input: it means that the run is being aborted.
#[derive(Clone)]
enum Message {
    Batch(Batch),
    Barrier(Barrier),
}

/// Why a thread ends early.
pub(super) enum Halt {
    Failed(RunError),
    /// Another thread has ended, and has said why.
    Aborted,
}

impl From<RunError> for Halt {
    fn from(error: RunError) -> Self {
        Self::Failed(error)
    }
}

pub(super) type Going<T = ()> = Result<T, Halt>;

/// A thread's failure, with the batch at which it came, so that the earliest in the input is the one reported.
pub(super) type Ended = Result<(), (u64, Halt)>;

pub(super) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope std::thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<std::thread::ScopedJoinHandle<'scope, T>> {
    let builder = std::thread::Builder::new().name(name.replace('\0', "")).stack_size(STACK_BYTES);
    builder
        .spawn_scoped(scope, work)
        .map_err(|error| RunError::new(format!("cannot start a thread: {error}")))
}

/// A stage with its channels.
pub(super) struct Wired<'a> {
    stage: Stage,
    workers: usize,
    inlet: Inlet<'a>,
    outlet: Outlet<'a>,
}

/// Also returns the channel on which each stage reports at a barrier.
pub(super) fn wire<'a>(
    stages: Vec<PlannedStage>,
    session: &'a Session<'a>,
) -> (Vec<Wired<'a>>, Vec<Receiver<(Barrier, StageReport)>>) {
    let (mut wired, mut reports): (Vec<Wired<'a>>, _) = Default::default();
    for planned in stages {
        let (books, lanes) = (Books::new(&planned, session), planned.lane_count());
        let PlannedStage { name, stage, inputs, workers, gate, .. } = planned;
        let connect = |edge: &Edge| {
            let (sender, receiver) = bounded(QUEUE_DEPTH);
            wired[edge.stage].outlet.lanes[edge.lane].push(sender);
            receiver
        };
        let inlet = Inlet { stage: name, inputs: inputs.iter().map(connect).collect(), session };
        // No slack here: it is what keeps reading at most two commits ahead of delivery.
        let (report, receiver) = bounded(0);
        Vec::push(&mut reports, receiver);
        let outlet =
            Outlet { books, gate, lanes: vec![Vec::new(); lanes], report: Some(report), batches: 0, session };
        wired.push(Wired { stage, workers, inlet, outlet });
    }
    (wired, reports)
}

impl Wired<'_> {
    pub(super) fn name(&self) -> String {
        self.inlet.stage.clone()
    }

    pub(super) fn run(self) -> Ended {
        let Self { stage, workers, inlet, mut outlet } = self;
        let ended = match stage {
            Stage::Origin(mut origin) => run_origin(&mut *origin, &mut outlet),
            Stage::Processor(processor) if workers > 1 => run_workers(processor, workers, inlet, &mut outlet),
            Stage::Processor(mut processor) => run_processor(&mut *processor, &inlet, &mut outlet),
            Stage::Destination(mut destination) => run_destination(&mut *destination, &inlet, &mut outlet),
        };
        ended.map_err(|halt| match halt {
            Halt::Failed(error) => (outlet.batches, error.in_stage(outlet.books.stage()).into()),
            Halt::Aborted => (outlet.batches, halt),
        })
    }
}

struct Inlet<'a> {
    stage: String,
    inputs: Vec<Receiver<Message>>,
    session: &'a Session<'a>,
}

impl Inlet<'_> {
    fn receive(&self) -> Going<Message> {
        let mut parts = Vec::new();
        let mut barrier = None;
        for input in &self.inputs {
            match input.recv().map_err(|_| Halt::Aborted)? {
                Message::Batch(batch) => parts.push(batch),
                Message::Barrier(kind) => barrier = Some(kind),
            }
        }
        self.session.monitor.set_queue_depth(&self.stage, self.inputs.iter().map(Receiver::len).sum());
        Ok(barrier.map_or(Message::Batch(Batch::merge(parts)?), Message::Barrier))
    }
}

struct Outlet<'a> {
    books: Books<'a>,
    gate: Gate,
    /// For each lane, its readers.
    lanes: Vec<Vec<Sender<Message>>>,
    report: Option<Sender<(Barrier, StageReport)>>,
    batches: u64,
    session: &'a Session<'a>,
}

impl Outlet<'_> {
    fn pass_on(&mut self, mut output: Output, busy: Duration) -> Going {
        self.books.account(&mut output, busy)?;
        self.batches += 1;
        let batches = step::by_lane(&mut output, self.lanes.len())?;
        self.send(|lane| Message::Batch(batches[lane].clone()))
    }

    fn send(&self, message: impl Fn(usize) -> Message) -> Going {
        self.while_blocked(|| {
            let mut lanes = self.lanes.iter().enumerate();
            lanes.all(|(lane, readers)| readers.iter().all(|reader| reader.send(message(lane)).is_ok()))
        })
    }

    fn while_blocked(&self, send: impl FnOnce() -> bool) -> Going {
        let (sent, waited) = timed(send);
        self.session.monitor.add_blocked(self.books.stage(), waited);
        if sent { Ok(()) } else { Err(Halt::Aborted) }
    }

    /// Passes the barrier on and reports to the sealer. Returns whether more follows.
    fn barrier(&mut self, barrier: Barrier, prepared: Prepared) -> Going<bool> {
        self.send(|_| Message::Barrier(barrier))?;
        let report = (barrier, self.books.report(prepared));
        self.while_blocked(|| self.report.as_ref().is_some_and(|sealer| sealer.send(report).is_ok()))?;
        Ok(barrier == Barrier::Commit)
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

fn run_origin(origin: &mut dyn Origin, outlet: &mut Outlet<'_>) -> Going {
    let session = outlet.session;
    let (mut budget, mut since) = (FIRST_COMMIT_BYTES, Instant::now());
    loop {
        let (read, busy) = timed(|| step::read(origin, &outlet.gate));
        let (output, flow) = read?;
        outlet.pass_on(output, busy)?;
        session.monitor.set_share_read(origin.share_read());
        origin.lag().into_iter().for_each(|lag| session.monitor.set_lag(outlet.books.stage(), lag));

        let Counts { input, bytes, .. } = outlet.books.counts;
        let barrier = match flow {
            _ if session.delivery_failed.is_requested() => return Err(Halt::Aborted),
            Flow::End => Barrier::End,
            _ if session.definition.stop().is_requested() => Barrier::Pause,
            Flow::Idle => Barrier::Commit,
            Flow::More if bytes >= budget || input >= session.options.limits.commit_rows => Barrier::Commit,
            Flow::More if input > 0 && since.elapsed() >= COMMIT_INTERVAL => Barrier::Commit,
            Flow::More => continue,
        };
        let marks = match (origin.checkpoint(), barrier) {
            (Some(marks), _) => marks,
            (None, Barrier::Commit) => continue,
            (None, Barrier::Pause) => return Err(RunError::stopped().into()),
            (None, Barrier::End) => {
                return Err(RunError::internal("no position at the end of the input").into());
            }
        };
        if !outlet.barrier(barrier, Prepared { marks, ..Prepared::default() })? {
            return Ok(());
        }
        (budget, since) = ((budget * 4).min(COMMIT_BYTES), Instant::now());
    }
}

fn run_processor(processor: &mut dyn Processor, inlet: &Inlet<'_>, outlet: &mut Outlet<'_>) -> Going {
    loop {
        match inlet.receive()? {
            Message::Batch(batch) => {
                let (output, busy) = timed(|| step::process(processor, &outlet.gate, batch));
                outlet.pass_on(output?, busy)?;
            }
            Message::Barrier(barrier) => {
                if !outlet
                    .barrier(barrier, Prepared { marks: processor.checkpoint(), ..Prepared::default() })?
                {
                    return Ok(());
                }
            }
        }
    }
}

/// Deals messages to the workers in turn and collects their results in the same turn, which keeps the order.
fn run_workers(
    mut first: Box<dyn Processor>,
    workers: usize,
    inlet: Inlet<'_>,
    outlet: &mut Outlet<'_>,
) -> Going {
    enum Done {
        Batch(Box<Result<Output>>, Duration),
        Barrier(Barrier),
    }
    let mut processors: Vec<Box<dyn Processor>> = (1..workers).filter_map(|_| first.fork()).collect();
    let mut marks = first.checkpoint();
    processors.push(first);
    let gate = &outlet.gate.clone();
    std::thread::scope(|scope| {
        let (mut hands, mut results) = (Vec::new(), Vec::new());
        for mut processor in processors {
            let ((hand, dealt), (done, result)) = (bounded(1), bounded(1));
            hands.push(hand);
            results.push(result);
            spawn(scope, &inlet.stage, move || {
                let mut work = |message| match message {
                    Message::Barrier(barrier) => Done::Barrier(barrier),
                    Message::Batch(batch) => {
                        let (output, busy) = timed(|| step::process(&mut *processor, gate, batch));
                        Done::Batch(Box::new(output), busy)
                    }
                };
                _ = dealt.iter().try_for_each(|message| done.send(work(message)));
            })?;
        }
        let dealer = spawn(scope, &inlet.stage.clone(), move || -> Going {
            hands.iter().cycle().try_for_each(|hand| hand.send(inlet.receive()?).map_err(|_| Halt::Aborted))
        })?;
        let collected = results.iter().cycle().try_for_each(|result| match result.recv() {
            Ok(Done::Batch(output, busy)) => {
                (*output).map_err(Halt::from).and_then(|output| outlet.pass_on(output, busy)).map_err(Err)
            }
            Ok(Done::Barrier(barrier)) => match outlet
                .barrier(barrier, Prepared { marks: std::mem::take(&mut marks), ..Prepared::default() })
            {
                Ok(true) => Ok(()),
                ended => Err(ended.map(drop)),
            },
            Err(_) => Err(Err(Halt::Aborted)),
        });
        // The dealer may be waiting for stages that are waiting for this one, so they must see it gone first.
        (outlet.lanes, outlet.report) = (Vec::new(), None);
        drop(results);
        match (collected, dealer.join()) {
            (Err(Err(Halt::Aborted)), Ok(dealt)) => dealt,
            (collected, _) => collected.err().unwrap_or(Ok(())),
        }
    })
}

fn run_destination(destination: &mut dyn Destination, inlet: &Inlet<'_>, outlet: &mut Outlet<'_>) -> Going {
    let session = outlet.session;
    loop {
        match inlet.receive()? {
            Message::Batch(batch) => {
                let (output, busy) = timed(|| step::spool(destination, &outlet.gate, batch, session));
                outlet.pass_on(output?, busy)?;
            }
            Message::Barrier(barrier) => {
                let prepared = destination.prepare(barrier == Barrier::End, &session.spool)?;
                if !outlet.barrier(barrier, prepared)? {
                    return Ok(());
                }
            }
        }
    }
}
