//! A thread for each stage, joined by bounded channels.
//!
//! A stream moves in lockstep: for each message that a stage takes from all its inputs, it sends exactly one
//! on every output, even if that is an empty batch. So a stage with several inputs merges pieces of the same
//! batch, the result never depends on timing, and a diamond cannot deadlock. Streams meet in an [`Inlet`].

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use pipeline_api::{
    Batch, BlockingOperator, Counts, Destination, Flow, Origin, Output, Prepared, Processor, Result,
    RunError, Stage, spawn,
};

use super::{Session, books::Books, inlet::Inlet, seal::StageReport, step};
use crate::{
    definition::{Edge, Plan, PlannedStage, Preconditions},
    port::{Conduit, RunWorkspace, StagePort},
};

const QUEUE_DEPTH: usize = 2;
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
pub(super) enum Message {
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

/// A stage with its channels.
pub(super) struct Wired<'a> {
    stage: Stage,
    workers: usize,
    seals_once: bool,
    inlet: Inlet<'a>,
    outlet: Outlet<'a>,
}

/// Also returns the channel on which each stage reports at a barrier.
pub(super) fn wire<'a>(
    plan: Plan,
    workspace: &RunWorkspace,
    session: &'a Session<'a>,
) -> (Vec<Wired<'a>>, Vec<Receiver<(Barrier, StageReport)>>) {
    let (mut wired, mut reports): (Vec<Wired<'a>>, _) = Default::default();
    let seals_once = plan.seals_once();
    for planned in plan.stages {
        let (books, lanes) = (Books::new(&planned, session), planned.lane_count());
        let PlannedStage { name, stage, feeds, workers, preconditions, .. } = planned;
        let mut connect = |edge: &Edge| {
            let (sender, receiver) = bounded(QUEUE_DEPTH);
            wired[edge.stage].outlet.lanes[edge.lane].push(sender);
            receiver
        };
        let mut inlet = Inlet::new(name, workspace.for_stage(), session);
        feeds.iter().for_each(|feed| inlet.connect(feed, feed.edges.iter().map(&mut connect).collect()));
        // No slack here: it is what keeps reading at most two commits ahead of delivery.
        let (report, receiver) = bounded(0);
        Vec::push(&mut reports, receiver);
        let outlet = Outlet {
            books,
            preconditions,
            lanes: vec![Vec::new(); lanes],
            report: Some(report),
            batches: 0,
            session,
        };
        wired.push(Wired { stage, workers, seals_once, inlet, outlet });
    }
    (wired, reports)
}

impl Wired<'_> {
    pub(super) fn name(&self) -> String {
        self.inlet.stage.clone()
    }

    pub(super) fn run(self) -> Ended {
        let Self { stage, workers, seals_once, mut inlet, mut outlet } = self;
        let ended = match stage {
            Stage::Origin(mut origin) => run_origin(&mut *origin, seals_once, &mut outlet),
            Stage::BlockingOperator(operator) => run_gatherer(&*operator, &mut inlet, &mut outlet),
            Stage::Processor(processor) if workers > 1 => run_workers(processor, workers, inlet, &mut outlet),
            Stage::Processor(mut processor) => run_processor(&mut *processor, &mut inlet, &mut outlet),
            Stage::Destination(mut destination) => {
                run_destination(&mut *destination, &mut inlet, &mut outlet)
            }
        };
        ended.inspect_err(|_| outlet.session.has_failed.request()).map_err(|halt| match halt {
            Halt::Failed(error) => (outlet.batches, error.in_stage(outlet.books.stage()).into()),
            Halt::Aborted => (outlet.batches, halt),
        })
    }
}

struct Outlet<'a> {
    books: Books<'a>,
    preconditions: Preconditions,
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

fn run_origin(origin: &mut dyn Origin, seals_once: bool, outlet: &mut Outlet<'_>) -> Going {
    let session = outlet.session;
    let (mut budget, mut since) = (FIRST_COMMIT_BYTES, Instant::now());
    loop {
        let (read, busy) = timed(|| step::read(origin, &outlet.preconditions));
        let (output, flow) = read?;
        let progress = output.progress;
        outlet.pass_on(output, busy)?;
        session.monitor.set_share_read(outlet.books.stage(), progress.fraction);
        progress.lag.into_iter().for_each(|lag| session.monitor.set_lag(outlet.books.stage(), lag));

        let Counts { input, bytes, .. } = outlet.books.counts;
        let barrier = match flow {
            _ if session.has_failed.is_requested() => return Err(Halt::Aborted),
            Flow::End => Barrier::End,
            _ if session.definition.stop().is_requested() => Barrier::Pause,
            _ if seals_once => continue,
            Flow::Idle => Barrier::Commit,
            Flow::More if bytes >= budget || input >= session.options.limits.commit_rows => Barrier::Commit,
            Flow::More if input > 0 && since.elapsed() >= COMMIT_INTERVAL => Barrier::Commit,
            Flow::More => continue,
        };
        let marks = match (origin.checkpoint(), barrier) {
            (_, Barrier::Pause) if seals_once => return Err(RunError::stopped().into()),
            (Some(marks), _) => marks,
            (None, Barrier::Commit) => continue,
            (None, Barrier::Pause) => return Err(RunError::stopped().into()),
            (None, Barrier::End) => {
                return Err(RunError::internal("no position at the end of the input").into());
            }
        };
        if !outlet.barrier(barrier, Prepared { state: marks, ..Prepared::default() })? {
            return Ok(());
        }
        (budget, since) = ((budget * 4).min(COMMIT_BYTES), Instant::now());
    }
}

fn run_processor(processor: &mut dyn Processor, inlet: &mut Inlet<'_>, outlet: &mut Outlet<'_>) -> Going {
    loop {
        match inlet.receive(0)? {
            Message::Batch(batch) => {
                let (output, busy) = timed(|| {
                    step::process(
                        processor,
                        &outlet.preconditions,
                        batch,
                        outlet.session.definition.environment(),
                    )
                });
                outlet.pass_on(output?, busy)?;
            }
            Message::Barrier(barrier) => {
                if !outlet
                    .barrier(barrier, Prepared { state: processor.checkpoint(), ..Prepared::default() })?
                {
                    return Ok(());
                }
            }
        }
    }
}

/// A gatherer's channels, and the time that it spends between them.
struct Channels<'s, 'a, 'b> {
    inlet: &'s mut Inlet<'a>,
    outlet: &'s mut Outlet<'b>,
    since: Instant,
}

/// Another thread's failure reaches a gatherer as a stop, which is the last kind of error to be reported.
fn as_error(halt: Halt) -> RunError {
    match halt {
        Halt::Failed(error) => error,
        Halt::Aborted => RunError::stopped(),
    }
}

impl Conduit for Channels<'_, '_, '_> {
    fn receive(&mut self, side: usize) -> Result<Option<Batch>> {
        loop {
            let message = self.inlet.receive(side).map_err(as_error)?;
            self.since = Instant::now();
            match message {
                Message::Batch(batch) if batch.is_nothing() => {}
                Message::Batch(batch) => return Ok(Some(batch)),
                Message::Barrier(_) => return Ok(None),
            }
        }
    }

    fn send(&mut self, mut output: Output) -> Result<()> {
        match output.lanes.is_empty() {
            _ if self.outlet.session.has_failed.is_requested() => return Err(RunError::stopped()),
            true => self.outlet.books.account(&mut output, self.since.elapsed())?,
            false => self.outlet.pass_on(output, self.since.elapsed()).map_err(as_error)?,
        }
        self.since = Instant::now();
        Ok(())
    }
}

fn run_gatherer(operator: &dyn BlockingOperator, inlet: &mut Inlet<'_>, outlet: &mut Outlet<'_>) -> Going {
    let (stage, preconditions, workspace) =
        (inlet.stage.clone(), outlet.preconditions.clone(), inlet.workspace.clone());
    StagePort::run(
        operator,
        (&stage, &preconditions),
        workspace,
        &mut Channels { inlet, outlet, since: Instant::now() },
    )?;
    outlet.barrier(Barrier::End, Prepared::default()).map(drop)
}

/// Deals messages to the workers in turn and collects their results in the same turn, which keeps the order.
fn run_workers(
    mut first: Box<dyn Processor>,
    workers: usize,
    mut inlet: Inlet<'_>,
    outlet: &mut Outlet<'_>,
) -> Going {
    enum Done {
        Batch(Box<Result<Output>>, Duration),
        Barrier(Barrier),
    }
    let mut processors: Vec<Box<dyn Processor>> = (1..workers).filter_map(|_| first.fork()).collect();
    let mut marks = first.checkpoint();
    processors.push(first);
    let (preconditions, environment) =
        (&outlet.preconditions.clone(), outlet.session.definition.environment());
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
                        let (output, busy) =
                            timed(|| step::process(&mut *processor, preconditions, batch, environment));
                        Done::Batch(Box::new(output), busy)
                    }
                };
                _ = dealt.iter().try_for_each(|message| done.send(work(message)));
            })?;
        }
        let dealer = spawn(scope, &inlet.stage.clone(), move || -> Going {
            hands.iter().cycle().try_for_each(|hand| hand.send(inlet.receive(0)?).map_err(|_| Halt::Aborted))
        })?;
        let collected = results.iter().cycle().try_for_each(|result| match result.recv() {
            Ok(Done::Batch(output, busy)) => {
                (*output).map_err(Halt::from).and_then(|output| outlet.pass_on(output, busy)).map_err(Err)
            }
            Ok(Done::Barrier(barrier)) => match outlet
                .barrier(barrier, Prepared { state: std::mem::take(&mut marks), ..Prepared::default() })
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

fn run_destination(
    destination: &mut dyn Destination,
    inlet: &mut Inlet<'_>,
    outlet: &mut Outlet<'_>,
) -> Going {
    let session = outlet.session;
    loop {
        match inlet.receive(0)? {
            Message::Batch(batch) => {
                let (output, busy) =
                    timed(|| step::spool(destination, &outlet.preconditions, batch, session));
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
