//! Proves a load: takes the whole input through the stages, writes nothing, and has the targets compare.
//!
//! Every batch also goes through a twin of the pipeline, which runs at another time and finds nothing in the tables
//! that the pipeline writes. Where the two disagree, a field differs from run to run.

use std::collections::BTreeSet;

use pipeline_api::{
    Action, Batch, Comparison, Difference, Environment, Flow, Output, Result, RunError, Stage,
};
use pipeline_data::{Column, wildcard_match};

use super::{
    backlog::{Backlog, Replay},
    deliver::Recipient,
    inspect::{claim, open_to_rehearse, plan_for_now, temporary_workspace},
    step,
};
use crate::{
    Definition,
    definition::{OnError, PlannedStage},
    port::{RunWorkspace, StagePort},
};

#[derive(Default)]
pub struct Verification {
    pub comparisons: Vec<Comparison>,
    /// The destinations that keep records, but cannot be compared.
    pub unverified: BTreeSet<String>,
    /// Bad records, which no table is expected to have.
    pub rejected: u64,
    /// Bad records that would stop a run, since they cannot be set aside, and the first one's place and cause.
    pub unloadable: u64,
    pub first_unloadable: Option<String>,
}

/// `ignored` are further fields to leave out, by their names at the destinations.
pub fn verify(
    definition: &Definition,
    ignored: &[String],
    report: &mut dyn FnMut(Difference<'_>),
) -> Result<Verification> {
    let (mut plan, mut twin) = (plan_for_now(definition)?, definition.plan_twin()?);
    let (recipients, idempotent) = (Recipient::all_of(&plan), plan.is_idempotent());
    recipients.iter().try_for_each(|recipient| recipient.claim(&claim(definition)))?;
    let mut result = Verification::default();
    for planned in &mut plan.stages {
        if planned.destination_properties().is_some_and(|contract| contract.location.is_some()) {
            result.unverified.insert(planned.name.clone());
        }
    }
    // What follows a destination depends on what the table held at the time.
    plan.stages.retain(|planned| !planned.follows);
    let doubled = twin.stages.iter_mut().filter(|planned| matches!(planned.stage, Stage::Processor(_)));
    plan.stages
        .iter_mut()
        .chain(doubled)
        .try_for_each(|planned| open_to_rehearse(definition, planned, idempotent))?;
    let workspace = temporary_workspace(definition, &plan);
    let backlogs = |planned: &PlannedStage| {
        planned.feeds.iter().map(|_| [(); 2].map(|()| Backlog::new(&workspace))).collect()
    };
    let mut passage = Passage {
        definition,
        ignored,
        written: plan
            .stages
            .iter()
            .filter_map(|planned| planned.destination_properties()?.location)
            .collect(),
        streams: plan.stages.iter().map(|planned| planned.stream).collect(),
        backlogs: plan.stages.iter().map(backlogs).collect(),
        result: &mut result,
    };
    let mut stages: Vec<Twins<'_>> = plan.stages.iter_mut().zip(&mut twin.stages).collect();
    for head in 0..stages.len() {
        if let [first, later @ ..] = &mut stages[head..]
            && first.0.stream == head
        {
            passage.run_stream(first, later, &workspace).map_err(|error| error.in_stage(&first.0.name))?;
        }
    }
    for recipient in &recipients {
        let sender = plan.stages.iter_mut().find(|planned| recipient.is_fed_by(&planned.name));
        if let Some(PlannedStage { stage: Stage::Destination(destination), .. }) = sender
            && let Some(verifiable) = destination.as_verifiable()
        {
            result.comparisons.extend(verifiable.compare(report).map_err(|error| recipient.blame(error))?);
        }
    }
    Ok(result)
}

/// A stage of the pipeline, and the same of its twin.
type Twins<'a> = (&'a mut PlannedStage, &'a mut PlannedStage);

/// Takes the streams through the stages one after another.
struct Passage<'a> {
    definition: &'a Definition,
    ignored: &'a [String],
    written: Vec<String>,
    /// By stage.
    streams: Vec<usize>,
    /// By stage and feed, what waits for a later stream: the pipeline's records, and the twin's.
    backlogs: Vec<Vec<[Backlog; 2]>>,
    result: &'a mut Verification,
}

impl Passage<'_> {
    fn run_stream(
        &mut self,
        head: &mut Twins<'_>,
        later: &mut [Twins<'_>],
        workspace: &RunWorkspace,
    ) -> Result<()> {
        let stream = head.0.stream;
        let backlogs = std::mem::take(&mut self.backlogs[stream]);
        let stops = stops_at_a_bad_record(head.0);
        match (&mut head.0.stage, &head.1.stage) {
            (Stage::Origin(origin), _) => loop {
                let (output, flow) = step::read(&mut **origin, &head.0.preconditions)?;
                let own = self.lanes_of(output, 1, stops)?;
                self.pass(stream, [own.clone(), own], later)?;
                if flow == Flow::End {
                    return Ok(());
                }
            },
            (Stage::BlockingOperator(operator), Stage::BlockingOperator(twin)) => {
                let sided = head.0.feeds.iter().zip(backlogs);
                let (inputs, twin_inputs) =
                    sided.map(|(feed, [own, twin])| ((feed.side, own), (feed.side, twin))).unzip();
                let (stage, mut twins) =
                    ((head.0.name.as_str(), &head.0.preconditions), Backlog::new(workspace));
                let send = &mut |output: Output| {
                    output.lanes.into_iter().try_for_each(|(_, batch)| twins.push(batch))
                };
                // A twin that fails only leaves fields unexplained.
                _ = StagePort::run(
                    &**twin,
                    stage,
                    workspace.clone(),
                    &mut Replay { inputs: twin_inputs, send },
                );
                let mut spare = Batch::default();
                let send = &mut |output: Output| {
                    let own = self.lanes_of(output, 1, stops)?;
                    let twin =
                        next_rows(&mut twins, &mut spare, own[0].len())?.unwrap_or_else(|| own[0].clone());
                    self.pass(stream, [own, vec![twin]], later)
                };
                StagePort::run(&**operator, stage, workspace.clone(), &mut Replay { inputs, send })
            }
            _ => backlogs.into_iter().try_for_each(|[mut own, mut twin]| {
                while let Some(input) = own.pop()? {
                    let lanes = self.step(head, input, twin.pop()?.unwrap_or_default())?;
                    self.pass(stream, lanes, later)?;
                }
                Ok(())
            }),
        }
    }

    /// Takes the output of a stream's first stage through the others.
    fn pass(&mut self, stream: usize, first: [Vec<Batch>; 2], later: &mut [Twins<'_>]) -> Result<()> {
        if self.definition.stop().is_requested() {
            return Err(RunError::stopped());
        }
        let mut lanes = first.map(|first| [vec![Vec::new(); stream], vec![first]].concat());
        for (index, twins) in (stream + 1..).zip(later) {
            let mut outputs = Default::default();
            for (number, feed) in twins.0.feeds.clone().iter().enumerate() {
                if self.streams[feed.edges[0].stage] != stream {
                    continue;
                }
                let (input, twin_input) =
                    (step::input_of(&feed.edges, &lanes[0])?, step::input_of(&feed.edges, &lanes[1])?);
                if self.streams[index] == stream {
                    outputs =
                        self.step(twins, input, twin_input).map_err(|error| error.in_stage(&twins.0.name))?;
                } else {
                    let [own, twin] = &mut self.backlogs[index][number];
                    own.push(input).and_then(|()| twin.push(twin_input))?;
                }
            }
            lanes.iter_mut().zip(outputs).for_each(|(lanes, output)| lanes.push(output));
        }
        Ok(())
    }

    fn step(
        &mut self,
        (planned, other): &mut Twins<'_>,
        input: Batch,
        twin_input: Batch,
    ) -> Result<[Vec<Batch>; 2]> {
        let (preconditions, environment) = (&planned.preconditions, self.definition.environment());
        let output = match &mut planned.stage {
            Stage::Processor(processor) => {
                step::process(&mut **processor, preconditions, input, environment)?
            }
            Stage::Destination(destination) => {
                // The twin goes first, since `expect` follows the `conform` that it belongs to.
                let twins = step::conform(&mut **destination, preconditions, twin_input.clone(), environment)
                    .map(|twin| twin.lanes)
                    .unwrap_or_default();
                let mut output = step::conform(&mut **destination, preconditions, input, environment)?;
                for (index, (_, records)) in std::mem::take(&mut output.lanes).into_iter().enumerate() {
                    let twin = twins.get(index).map_or(&records, |(_, twin)| twin);
                    if let Some(verifiable) = destination.as_verifiable() {
                        verifiable.expect(&records, &volatile(&records, twin, self.ignored))?;
                        self.result.unverified.remove(&planned.name);
                    }
                }
                output
            }
            Stage::Origin(_) | Stage::BlockingOperator(_) => Output::default(),
        };
        let own = self.lanes_of(output, planned.lane_count(), stops_at_a_bad_record(planned))?;
        let twin = process_twin(other, twin_input, &self.written, environment).unwrap_or_else(|| own.clone());
        Ok([own, twin])
    }

    fn lanes_of(&mut self, mut output: Output, count: usize, stops: bool) -> Result<Vec<Batch>> {
        let Verification { rejected, unloadable, first_unloadable, .. } = &mut *self.result;
        *(if stops { unloadable } else { rejected }) += output.rejections.len() as u64;
        if let Some(first) = output.rejections.first().filter(|_| stops) {
            first_unloadable.get_or_insert_with(|| format!("{}: {}", first.place(), first.reason.summary()));
        }
        step::by_lane(&mut output, count)
    }
}

fn stops_at_a_bad_record(planned: &PlannedStage) -> bool {
    planned.on_error == OnError::Stop && !planned.routed.contains(&Action::Error)
}

/// Exactly so many records, however they were cut into batches. `spare` holds those that are left over.
fn next_rows(backlog: &mut Backlog, spare: &mut Batch, rows: usize) -> Result<Option<Batch>> {
    while spare.len() < rows {
        let Some(more) = backlog.pop()? else { return Ok(None) };
        *spare = Batch::merge(vec![std::mem::take(spare), more])?;
    }
    let wanted = spare.slice(0, rows)?;
    *spare = spare.slice(rows, spare.len() - rows)?;
    Ok((rows > 0).then_some(wanted))
}

fn volatile<'a>(records: &'a Batch, twin: &Batch, ignored: &[String]) -> Vec<&'a str> {
    let is_comparable = records.positions() == twin.positions();
    let differs = |column: &&Column| {
        (is_comparable
            && twin.columns.iter().any(|other| other.name == column.name && *other.values != *column.values))
            || ignored.iter().any(|name| wildcard_match(name, &column.name))
    };
    records.columns.iter().filter(differs).map(|column| &*column.name).collect()
}

/// `None` if the stage is no processor, or cannot work as a twin: its file may have the date in its name.
fn process_twin(
    planned: &mut PlannedStage,
    input: Batch,
    written: &[String],
    environment: Environment,
) -> Option<Vec<Batch>> {
    let count = planned.lane_count();
    let Stage::Processor(processor) = &mut planned.stage else { return None };
    let reads_a_target = processor
        .properties()
        .reads
        .is_some_and(|table| written.iter().any(|one| one.eq_ignore_ascii_case(&table)));
    let mut lanes = step::by_lane(
        &mut step::process(&mut **processor, &planned.preconditions, input.clone(), environment).ok()?,
        count,
    )
    .ok()?;
    for batch in lanes.iter_mut().filter(|_| reads_a_target) {
        let rows = batch.len();
        let fetched =
            batch.columns.iter_mut().filter(|column| input.field_names().all(|name| *name != *column.name));
        fetched.for_each(|column| {
            *column = Column { absent: None, ..Column::lacking(column.name.clone(), rows) }
        });
    }
    Some(lanes)
}
