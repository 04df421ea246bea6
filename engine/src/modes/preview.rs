//! Takes a few records through the stages in memory, one stage after another, and keeps what each stage made of them.
//! This serves `validate --connect`, `preview`, `test` and the console.

use std::collections::HashSet;

use pipeline_api::{Action, Batch, ErrorKind, Flow, Output, Reason, Repeats, Result, RunError, Stage};

use crate::{
    checkpoint::delivery::lane_readers::on_lane,
    execute::{
        backlog::{Backlog, BufferedIo},
        call,
        port::StagePort,
        workspace::RunWorkspace,
    },
    modes::dry_run::{claim_for_dry_run, open_for_dry_run, temporary_workspace},
    plan::{definition::Definition, graph::Edge, pipeline::Plan, planned_stage::PlannedStage},
};

/// A join may multiply its sample, and is cut short after this many records.
const MAX_OPERATOR_OUTPUT: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum TraceMode {
    /// Reaches every target, and takes the first batch through every stage. The first error ends the trace.
    DryRun,
    /// Reads about this many records from each origin.
    Preview(usize),
    /// Runs a test case, whose origins and lookups are stand-ins, with the clock set to this second.
    Case(i64),
}

/// How far a trace goes with the destinations.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// No destination is opened, so only the checks that need no target are made.
    Checks,
    /// The destinations conform the records.
    Conforming,
    /// The targets are also claimed and probed, and the lane readers are reached.
    Targets,
}

impl TraceMode {
    fn plan(self, definition: &Definition) -> Result<Plan> {
        match self {
            Self::DryRun | Self::Preview(_) => definition.plan_for_now(),
            Self::Case(second) => definition.plan_with_clock(second),
        }
    }

    fn reach(self) -> Reach {
        match self {
            Self::DryRun => Reach::Targets,
            Self::Preview(_) => Reach::Conforming,
            Self::Case(_) => Reach::Checks,
        }
    }

    fn has_read_enough(self, origin: &StageTrace) -> bool {
        match self {
            Self::DryRun => origin.turns.iter().flatten().any(|batch| !batch.is_nothing()),
            Self::Preview(records) => origin.emitted() + origin.rejects.len() >= records,
            Self::Case(_) => false,
        }
    }

    fn has_emitted_enough(self, operator: &StageTrace) -> bool {
        !matches!(self, Self::Case(_)) && operator.emitted() >= MAX_OPERATOR_OUTPUT
    }

    /// Any other error is kept with its stage, and the trace goes on without the stages after that one.
    fn is_ended_by(self, error: &RunError) -> bool {
        self == Self::DryRun || error.kind == ErrorKind::Stopped
    }
}

pub struct BadRecord {
    /// Such as `a.csv, line 3`.
    pub place: String,
    pub position: u64,
    pub reason: Reason,
}

/// What one stage made of the sample.
#[derive(Default)]
pub struct StageTrace {
    pub stage: String,
    /// False after a stage that failed, and after a destination, whose lanes flow only once it is written.
    pub is_reached: bool,
    pub input: Vec<Batch>,
    /// Each lane's name, if it has one, and its batches. For a destination, these are the records as they would be
    /// stored.
    pub outputs: Vec<(Option<String>, Vec<Batch>)>,
    pub rejects: Vec<BadRecord>,
    pub filtered: u64,
    /// What a masker's rules did, batch by batch.
    pub coverage: Vec<pipeline_api::Coverage>,
    pub warnings: Vec<String>,
    pub error: Option<RunError>,
    /// For each batch of the stage's stream, what the stage put on each lane.
    turns: Vec<Vec<Batch>>,
}

impl StageTrace {
    fn keep(&mut self, mut output: Output, lanes: usize) -> Result<()> {
        self.filtered += output.counts.filtered;
        self.coverage.append(&mut output.counts.coverage);
        for (_, warning) in output.warnings.drain(..) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.rejects.extend(output.rejections.drain(..).map(|rejection| BadRecord {
            place: rejection.place(),
            position: rejection.position,
            reason: rejection.reason,
        }));
        self.turns.push(call::by_lane(&mut output, lanes)?);
        Ok(())
    }

    fn emitted(&self) -> usize {
        self.turns.iter().flatten().map(Batch::len).sum()
    }
}

/// Returns an entry for each of [`Definition::stages`]. Nothing is written, and no position moves.
pub fn trace(definition: &Definition, trial: TraceMode) -> Result<Vec<StageTrace>> {
    let mut plan = trial.plan(definition)?;
    let reaches_targets = trial.reach() == Reach::Targets;
    if reaches_targets {
        claim_for_dry_run(definition, &plan)?;
    }
    let tracer = Tracer {
        definition,
        trial,
        repeats: plan.repeats(),
        workspace: temporary_workspace(definition, &plan),
    };
    let mut all: Vec<StageTrace> = Vec::new();
    for planned in &mut plan.stages {
        let is_fed =
            planned.inputs.iter().all(|edge| all[edge.stage].is_reached && all[edge.stage].error.is_none());
        let is_reached = is_fed && (reaches_targets || !planned.is_lane_reader);
        let mut traced = StageTrace { stage: planned.name.clone(), is_reached, ..StageTrace::default() };
        if is_reached {
            traced.error =
                tracer.pass(planned, &all, &mut traced).err().map(|error| error.in_stage(&planned.name));
            let names = planned.lane_names();
            let batches_on = |lane: usize| {
                traced
                    .turns
                    .iter()
                    .map(|turn| turn[lane].clone())
                    .filter(|batch| !batch.is_nothing())
                    .collect()
            };
            traced.outputs =
                (0..planned.lane_count()).map(|lane| (names.get(lane).cloned(), batches_on(lane))).collect();
        }
        if let Some(error) = traced.error.take_if(|error| trial.is_ended_by(error)) {
            return Err(error);
        }
        if reaches_targets
            && let Some(mappings) = planned.destination_properties().and_then(|properties| properties.actions)
        {
            // Any record could take any action, so each lane gets all the records.
            let lanes = |input: &Batch| {
                Action::ALL.map(|action| on_lane(input.clone(), action, &mappings)).into_iter().collect()
            };
            traced.turns = traced.input.iter().map(lanes).collect::<Result<_>>()?;
        }
        all.push(traced);
    }
    Ok(all)
}

struct Tracer<'a> {
    definition: &'a Definition,
    trial: TraceMode,
    repeats: Repeats,
    workspace: RunWorkspace,
}

impl Tracer<'_> {
    fn pass(
        &self,
        planned: &mut PlannedStage,
        earlier: &[StageTrace],
        traced: &mut StageTrace,
    ) -> Result<()> {
        let reach = self.trial.reach();
        let lanes = planned.lane_count();
        let environment = self.definition.environment();
        if reach != Reach::Checks || !matches!(planned.stage, Stage::Destination(_)) {
            open_for_dry_run(self.definition, planned, self.repeats)?;
        }
        let feeds = inputs(planned, earlier)?;
        let batches = || feeds.iter().flat_map(|(_, batches)| batches.iter().cloned());
        traced.input = batches().filter(|batch| !batch.is_nothing()).collect();
        let preconditions = &planned.preconditions;
        match &mut planned.stage {
            Stage::Origin(origin) => loop {
                let (output, flow) = call::read(&mut **origin, preconditions)?;
                traced.keep(output, lanes)?;
                if self.trial.has_read_enough(traced) || flow == Flow::End {
                    return Ok(());
                }
            },
            Stage::Processor(processor) => batches().try_for_each(|batch| {
                traced.keep(call::process(&mut **processor, preconditions, batch, environment)?, lanes)
            }),
            Stage::Destination(destination) if reach == Reach::Checks => batches().try_for_each(|batch| {
                traced.keep(call::accept(&**destination, preconditions, batch, environment)?, lanes)
            }),
            Stage::Destination(destination) => {
                if reach == Reach::Targets {
                    destination.probe()?;
                }
                batches().try_for_each(|batch| {
                    traced.keep(call::conform(&mut **destination, preconditions, batch, environment)?, lanes)
                })
            }
            Stage::BlockingOperator(operator) => {
                let backlog = |(side, batches): &(usize, Vec<Batch>)| {
                    let mut backlog = Backlog::new(&self.workspace);
                    batches
                        .iter()
                        .try_for_each(|batch| backlog.push(batch.clone()))
                        .map(|()| (*side, backlog))
                };
                let send = &mut |output| {
                    traced.keep(output, lanes)?;
                    if self.trial.has_emitted_enough(traced) { Err(RunError::stopped()) } else { Ok(()) }
                };
                let mut io = BufferedIo { inputs: feeds.iter().map(backlog).collect::<Result<_>>()?, send };
                match StagePort::run(
                    &**operator,
                    &planned.name,
                    preconditions,
                    self.workspace.clone(),
                    &mut io,
                ) {
                    Err(error) if error.kind == ErrorKind::Stopped => Ok(()),
                    result => result,
                }
            }
        }
    }
}

/// For each of the stage's feeds, its side and its batches. Each input of a lane reader counts as a feed.
fn inputs(planned: &PlannedStage, earlier: &[StageTrace]) -> Result<Vec<(usize, Vec<Batch>)>> {
    let feeds: Vec<(usize, &[Edge])> = if planned.is_lane_reader {
        planned.inputs.chunks(1).map(|edge| (0, edge)).collect()
    } else {
        planned.feeds.iter().map(|feed| (feed.side, &feed.edges[..])).collect()
    };
    let batches = |(side, edges): (usize, &[Edge])| {
        let turn = |number: usize| {
            let lanes: Vec<Vec<Batch>> =
                earlier.iter().map(|traced| traced.turns.get(number).cloned().unwrap_or_default()).collect();
            call::input_of(edges, &lanes)
        };
        Ok((side, (0..earlier[edges[0].stage].turns.len()).map(turn).collect::<Result<_>>()?))
    };
    feeds.into_iter().map(batches).collect()
}

/// Connects to everything, and takes the first batch through every stage, writing nothing.
/// Returns a line for each warning, and for each kind of bad record that it met.
pub fn dry_run(definition: &Definition) -> Result<Vec<String>> {
    let findings = trace(definition, TraceMode::DryRun)?.into_iter().flat_map(
        |StageTrace { stage, warnings, rejects, .. }| {
            let mut seen = HashSet::new();
            let rejects = rejects.into_iter().filter(move |reject| seen.insert(reject.reason.summary()));
            let rejects = rejects.map(|reject| format!("{}: {}", reject.place, reject.reason.summary()));
            warnings.into_iter().chain(rejects).map(move |line| format!("stage `{stage}`: {line}"))
        },
    );
    Ok(findings.collect())
}

/// Calls `visit` with each batch of the first origin, until it returns false. Bad records are passed over.
pub fn sample(definition: &Definition, visit: &mut dyn FnMut(Batch) -> bool) -> Result<()> {
    let mut plan = definition.plan_for_now()?;
    let repeats = plan.repeats();
    let planned = &mut plan.stages[0];
    open_for_dry_run(definition, planned, repeats)?;
    while let Stage::Origin(origin) = &mut planned.stage {
        let (output, flow) = call::read(&mut **origin, &planned.preconditions)?;
        if !output.lanes.into_iter().all(|(_, batch)| visit(batch)) || flow == Flow::End {
            break;
        }
    }
    Ok(())
}
