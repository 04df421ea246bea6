//! Takes a few records through the stages in memory, one stage after another, and keeps what each made of them.

use std::collections::HashSet;

use pipeline_api::{Action, Batch, ErrorKind, Flow, Output, Reason, Result, RunError, Stage};

use super::{
    backlog::{Backlog, Replay},
    deliver::Recipient,
    follow::on_lane,
    inspect::{claim, open_to_rehearse, plan_for_now, temporary_workspace},
    step,
};
use crate::{
    Definition,
    definition::PlannedStage,
    port::{RunWorkspace, StagePort},
};

/// A join may multiply its sample, and is cut short after this many records.
const MOST_GATHERED: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    /// Reaches every target, and gives each lane of a destination all its records.
    Rehearsal,
    /// Reads about so many records from each origin.
    Preview(usize),
    /// Of a pipeline with stand-ins, at this second. No destination is opened.
    Case(i64),
}

pub struct BadRecord {
    /// Such as `a.csv, line 3`.
    pub place: String,
    pub position: u64,
    pub reason: Reason,
}

#[derive(Default)]
pub struct Traced {
    pub stage: String,
    /// False after a stage that failed, and after a destination, whose lanes flow only once it is written.
    pub is_reached: bool,
    pub input: Vec<Batch>,
    /// Each with its lane's name, if it has one. A destination's are its records as it would store them.
    pub outputs: Vec<(Option<String>, Vec<Batch>)>,
    pub rejects: Vec<BadRecord>,
    pub filtered: u64,
    /// What a masker's rules did, batch by batch.
    pub coverage: Vec<pipeline_api::Coverage>,
    pub warnings: Vec<String>,
    pub error: Option<RunError>,
    /// For each batch of its stream, what it put on each lane.
    turns: Vec<Vec<Batch>>,
}

impl Traced {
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
        self.turns.push(step::by_lane(&mut output, lanes)?);
        Ok(())
    }

    fn emitted(&self) -> usize {
        self.turns.iter().flatten().map(Batch::len).sum()
    }
}

/// An entry for each of [`Definition::stages`]. Nothing is written, and no position moves.
pub fn trace(definition: &Definition, trial: Trial) -> Result<Vec<Traced>> {
    let mut plan =
        if let Trial::Case(now) = trial { definition.plan_at(now)? } else { plan_for_now(definition)? };
    for recipient in Recipient::all_of(&plan).iter().filter(|_| trial == Trial::Rehearsal) {
        recipient.claim(&claim(definition))?;
    }
    let tracer = Tracer {
        definition,
        trial,
        idempotent: plan.is_idempotent(),
        workspace: temporary_workspace(definition, &plan),
    };
    let mut all: Vec<Traced> = Vec::new();
    for planned in &mut plan.stages {
        let is_fed =
            planned.inputs.iter().all(|edge| all[edge.stage].is_reached && all[edge.stage].error.is_none());
        let is_reached = is_fed && (trial == Trial::Rehearsal || !planned.follows);
        let mut traced = Traced { stage: planned.name.clone(), is_reached, ..Traced::default() };
        if is_reached {
            traced.error =
                tracer.pass(planned, &all, &mut traced).err().map(|error| error.in_stage(&planned.name));
            let names = planned.lane_names();
            let on_lane = |lane: usize| {
                traced.turns.iter().map(|turn| turn[lane].clone()).filter(|it| !it.is_nothing()).collect()
            };
            traced.outputs =
                (0..planned.lane_count()).map(|lane| (names.get(lane).cloned(), on_lane(lane))).collect();
        }
        if let Some(error) =
            traced.error.take_if(|error| trial == Trial::Rehearsal || error.kind == ErrorKind::Stopped)
        {
            return Err(error);
        }
        if let Some(mappings) = planned
            .destination_properties()
            .and_then(|contract| contract.actions)
            .filter(|_| trial == Trial::Rehearsal)
        {
            // Any record could take any action.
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
    trial: Trial,
    idempotent: bool,
    workspace: RunWorkspace,
}

impl Tracer<'_> {
    fn pass(&self, planned: &mut PlannedStage, earlier: &[Traced], traced: &mut Traced) -> Result<()> {
        let (is_case, lanes, environment) =
            (matches!(self.trial, Trial::Case(_)), planned.lane_count(), self.definition.environment());
        if !(is_case && matches!(planned.stage, Stage::Destination(_))) {
            open_to_rehearse(self.definition, planned, self.idempotent)?;
        }
        let feeds = inputs(planned, earlier)?;
        let batches = || feeds.iter().flat_map(|(_, batches)| batches.iter().cloned());
        traced.input = batches().filter(|batch| !batch.is_nothing()).collect();
        let preconditions = &planned.preconditions;
        match &mut planned.stage {
            Stage::Origin(origin) => loop {
                let (output, flow) = step::read(&mut **origin, preconditions)?;
                traced.keep(output, lanes)?;
                let has_enough = match self.trial {
                    Trial::Rehearsal => traced.turns.iter().flatten().any(|batch| !batch.is_nothing()),
                    Trial::Preview(records) => traced.emitted() + traced.rejects.len() >= records,
                    Trial::Case(_) => false,
                };
                if has_enough || flow == Flow::End {
                    return Ok(());
                }
            },
            Stage::Processor(processor) => batches().try_for_each(|batch| {
                traced.keep(step::process(&mut **processor, preconditions, batch, environment)?, lanes)
            }),
            Stage::Destination(destination) if is_case => batches().try_for_each(|batch| {
                traced.keep(step::accept(&**destination, preconditions, batch, environment)?, lanes)
            }),
            Stage::Destination(destination) => {
                if self.trial == Trial::Rehearsal {
                    destination.probe()?;
                }
                batches().try_for_each(|batch| {
                    traced.keep(step::conform(&mut **destination, preconditions, batch, environment)?, lanes)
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
                    if is_case || traced.emitted() < MOST_GATHERED {
                        Ok(())
                    } else {
                        Err(RunError::stopped())
                    }
                };
                let mut replay = Replay { inputs: feeds.iter().map(backlog).collect::<Result<_>>()?, send };
                match StagePort::run(
                    &**operator,
                    (&planned.name, preconditions),
                    self.workspace.clone(),
                    &mut replay,
                ) {
                    Err(error) if error.kind == ErrorKind::Stopped => Ok(()),
                    result => result,
                }
            }
        }
    }
}

/// For each of the stage's feeds, its side and its batches. Each lane of a destination counts as a feed.
fn inputs(planned: &PlannedStage, earlier: &[Traced]) -> Result<Vec<(usize, Vec<Batch>)>> {
    let feeds = planned.feeds.iter().map(|feed| (feed.side, &feed.edges[..]));
    let lanes = planned.inputs.chunks(1).map(|edge| (0, edge)).filter(|_| planned.follows);
    let batches = |(side, edges): (usize, &[crate::definition::Edge])| {
        let turn = |number: usize| {
            let lanes: Vec<Vec<Batch>> =
                earlier.iter().map(|traced| traced.turns.get(number).cloned().unwrap_or_default()).collect();
            step::input_of(edges, &lanes)
        };
        Ok((side, (0..earlier[edges[0].stage].turns.len()).map(turn).collect::<Result<_>>()?))
    };
    feeds.chain(lanes).map(batches).collect()
}

/// Connects to everything, and takes the first batch through every stage, writing nothing.
/// Returns a line for each warning, and for each kind of bad record that it met.
pub fn rehearse(definition: &Definition) -> Result<Vec<String>> {
    let findings = trace(definition, Trial::Rehearsal)?.into_iter().flat_map(
        |Traced { stage, warnings, rejects, .. }| {
            let mut seen = HashSet::new();
            let rejects = rejects.into_iter().filter(move |reject| seen.insert(reject.reason.summary()));
            let rejects = rejects.map(|reject| format!("{}: {}", reject.place, reject.reason.summary()));
            warnings.into_iter().chain(rejects).map(move |line| format!("stage `{stage}`: {line}"))
        },
    );
    Ok(findings.collect())
}
