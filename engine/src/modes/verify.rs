//! `pipeline verify`: takes the whole input through the stages, writes nothing, and has the targets compare.
//!
//! Every batch also goes through a twin of the pipeline, which runs at another time and finds nothing in the tables
//! that the pipeline writes. A field on which the two disagree differs from run to run, and is not compared.

use std::{collections::BTreeSet, sync::Arc};

use pipeline_api::{
    Batch, Comparison, Difference, Environment, Flow, Output, Result, RunError, Stage, Suspects,
};
use pipeline_data::{Column, wildcard_match};

use crate::{
    config::settings::OnError,
    execute::{
        backlog::{Backlog, BufferedIo},
        call,
        port::StagePort,
        workspace::RunWorkspace,
    },
    modes::dry_run::{claim_for_dry_run, open_after, temporary_workspace},
    plan::{definition::Definition, planned_stage::PlannedStage},
    state::store::Store,
};

#[derive(Default)]
pub struct Verification {
    pub comparisons: Vec<Comparison>,
    /// The destinations that keep records, but cannot be compared.
    pub unverified: BTreeSet<String>,
    /// Bad records, which no table is expected to have.
    pub rejected: u64,
    /// Bad records that would stop a run, since they cannot be set aside.
    pub unloadable: u64,
    /// The place and the cause of the first such record.
    pub first_unloadable: Option<String>,
    /// The rows that have been mended.
    pub repaired: u64,
}

/// `ignored` are further fields to leave out, by their names at the destinations.
pub fn verify(
    definition: &Definition,
    ignored: &[String],
    report: &mut dyn FnMut(Difference<'_>),
) -> Result<Verification> {
    compare(definition, ignored, None, None, report)
}

/// One comparison. With `suspects` it is a second one, which may also repair. With a `store`, the origins refuse
/// an input that a run would hold.
pub(super) fn compare(
    definition: &Definition,
    ignored: &[String],
    suspects: Option<Arc<Suspects>>,
    store: Option<&Store>,
    report: &mut dyn FnMut(Difference<'_>),
) -> Result<Verification> {
    let mut plan = definition.plan_for_now()?;
    let mut twin = definition.plan_twin()?;
    let repeats = plan.repeats();
    let recipients = claim_for_dry_run(definition, &plan)?;
    let keepers = plan.stages.iter().filter(|planned| planned.keeps_records());
    let mut result = Verification {
        unverified: keepers.map(|planned| planned.name.clone()).collect(),
        ..Verification::default()
    };
    // Lane readers are left out, since their records depend on what the target held at the time of the load.
    plan.stages.retain(|planned| !planned.is_lane_reader);
    let twin_processors =
        twin.stages.iter_mut().filter(|planned| matches!(planned.stage, Stage::Processor(_)));
    for planned in plan.stages.iter_mut().chain(twin_processors) {
        let saved = store
            .filter(|_| planned.is_origin())
            .map(|store| store.entries(&definition.state_owner(&planned.name)));
        open_after(definition, planned, repeats, saved.transpose()?.unwrap_or_default())?;
    }
    for planned in &mut plan.stages {
        if let (Stage::Destination(destination), Some(suspects)) = (&mut planned.stage, &suspects)
            && let Some(verifiable) = destination.as_verifiable()
        {
            verifiable.suspect(suspects.clone());
        }
    }
    let workspace = temporary_workspace(definition, &plan);
    let backlogs = |planned: &PlannedStage| {
        planned.feeds.iter().map(|_| [(); 2].map(|()| Backlog::new(&workspace))).collect()
    };
    let mut verifier = Verifier {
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
    let mut stages: Vec<StagePair<'_>> = plan.stages.iter_mut().zip(&mut twin.stages).collect();
    for head in 0..stages.len() {
        if let [first, later @ ..] = &mut stages[head..]
            && first.0.stream == head
        {
            verifier.run_stream(first, later, &workspace).map_err(|error| error.in_stage(&first.0.name))?;
        }
    }
    for recipient in &recipients {
        let destination = plan.stages.iter_mut().find(|planned| recipient.is_fed_by(&planned.name));
        if let Some(PlannedStage { stage: Stage::Destination(destination), .. }) = destination
            && let Some(verifiable) = destination.as_verifiable()
        {
            result.comparisons.extend(verifiable.compare(report).map_err(|error| recipient.blame(error))?);
            // The row of a record that cannot be loaded would be taken for an extra one.
            if suspects.as_ref().is_some_and(|suspects| suspects.will_be_repaired) && result.unloadable == 0 {
                result.repaired += verifiable.repair().map_err(|error| recipient.blame(error))?;
            }
        }
    }
    Ok(result)
}

/// A stage of the pipeline, and the same stage of the twin.
type StagePair<'a> = (&'a mut PlannedStage, &'a mut PlannedStage);

/// Takes the streams through the stages, one stream after another. In each pair, the pipeline's part comes before the
/// twin's.
struct Verifier<'a> {
    definition: &'a Definition,
    ignored: &'a [String],
    /// The locations that the pipeline writes.
    written: Vec<String>,
    /// The stream of each stage.
    streams: Vec<usize>,
    /// By stage and feed, the records that wait for a later stream.
    backlogs: Vec<Vec<[Backlog; 2]>>,
    result: &'a mut Verification,
}

impl Verifier<'_> {
    /// Runs the stream that starts at `head` to its end. `later` are all the stages after `head`, of any stream.
    fn run_stream(
        &mut self,
        head: &mut StagePair<'_>,
        later: &mut [StagePair<'_>],
        workspace: &RunWorkspace,
    ) -> Result<()> {
        let stream = head.0.stream;
        let backlogs = std::mem::take(&mut self.backlogs[stream]);
        let stops_run = stops_at_a_bad_record(head.0);
        match (&mut head.0.stage, &head.1.stage) {
            (Stage::Origin(origin), _) => loop {
                let (output, flow) = call::read(&mut **origin, &head.0.preconditions)?;
                let own = self.lanes_of(output, 1, stops_run)?;
                self.pass(stream, [own.clone(), own], later)?;
                if flow == Flow::End {
                    return Ok(());
                }
            },
            (Stage::BlockingOperator(operator), Stage::BlockingOperator(twin)) => {
                let sided = head.0.feeds.iter().zip(backlogs);
                let (inputs, twin_inputs) =
                    sided.map(|(feed, [own, twin])| ((feed.side, own), (feed.side, twin))).unzip();
                let name = &head.0.name;
                let preconditions = &head.0.preconditions;
                let mut twins = Backlog::new(workspace);
                let send = &mut |output: Output| {
                    output.lanes.into_iter().try_for_each(|(_, batch)| twins.push(batch))
                };
                // The failure of a twin is no error: some fields are then compared although they may differ from run
                // to run.
                _ = StagePort::run(
                    &**twin,
                    name,
                    preconditions,
                    workspace.clone(),
                    &mut BufferedIo { inputs: twin_inputs, send },
                );
                let mut leftover = Batch::default();
                let send = &mut |output: Output| {
                    let own = self.lanes_of(output, 1, stops_run)?;
                    let twin =
                        next_rows(&mut twins, &mut leftover, own[0].len())?.unwrap_or_else(|| own[0].clone());
                    self.pass(stream, [own, vec![twin]], later)
                };
                StagePort::run(
                    &**operator,
                    name,
                    preconditions,
                    workspace.clone(),
                    &mut BufferedIo { inputs, send },
                )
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

    /// Takes the output of a stream's first stage through its other stages, and keeps what goes to a later stream.
    fn pass(&mut self, stream: usize, first: [Vec<Batch>; 2], later: &mut [StagePair<'_>]) -> Result<()> {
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
                let input = call::input_of(&feed.edges, &lanes[0])?;
                let twin_input = call::input_of(&feed.edges, &lanes[1])?;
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

    /// Takes one batch through a stage and its twin, and returns the lanes of each.
    fn step(
        &mut self,
        (planned, other): &mut StagePair<'_>,
        input: Batch,
        twin_input: Batch,
    ) -> Result<[Vec<Batch>; 2]> {
        let preconditions = &planned.preconditions;
        let environment = self.definition.environment();
        let output = match &mut planned.stage {
            Stage::Processor(processor) => {
                call::process(&mut **processor, preconditions, input, environment)?
            }
            Stage::Destination(destination) => {
                // The twin goes first, since `expect` must directly follow the `conform` of the same records.
                let twins = call::conform(&mut **destination, preconditions, twin_input.clone(), environment)
                    .map(|twin| twin.lanes)
                    .unwrap_or_default();
                let mut output = call::conform(&mut **destination, preconditions, input, environment)?;
                for (index, (_, records)) in std::mem::take(&mut output.lanes).into_iter().enumerate() {
                    let twin = twins.get(index).map_or(&records, |(_, twin)| twin);
                    if let Some(verifiable) = destination.as_verifiable() {
                        verifiable.expect(&records, &volatile_fields(&records, twin, self.ignored))?;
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

    /// Counts the output's bad records, and returns its lanes.
    fn lanes_of(&mut self, mut output: Output, count: usize, stops_run: bool) -> Result<Vec<Batch>> {
        let bad_records = output.rejections.len() as u64;
        if !stops_run {
            self.result.rejected += bad_records;
        } else if let Some(first) = output.rejections.first() {
            self.result.unloadable += bad_records;
            self.result
                .first_unloadable
                .get_or_insert_with(|| format!("{}: {}", first.place(), first.reason.summary()));
        }
        call::by_lane(&mut output, count)
    }
}

fn stops_at_a_bad_record(planned: &PlannedStage) -> bool {
    planned.on_refusal() == OnError::Stop
}

/// Takes exactly `rows` records, however they were cut into batches. `leftover` keeps the rest of the last batch.
fn next_rows(backlog: &mut Backlog, leftover: &mut Batch, rows: usize) -> Result<Option<Batch>> {
    while leftover.len() < rows {
        let Some(more) = backlog.pop()? else { return Ok(None) };
        *leftover = Batch::merge(vec![std::mem::take(leftover), more])?;
    }
    let wanted = leftover.slice(0, rows)?;
    *leftover = leftover.slice(rows, leftover.len() - rows)?;
    Ok((rows > 0).then_some(wanted))
}

/// The fields to leave out of the comparison: those on which the twin disagrees, and those that the user has named.
fn volatile_fields<'a>(records: &'a Batch, twin: &Batch, ignored: &[String]) -> Vec<&'a str> {
    let is_comparable = records.positions() == twin.positions();
    let differs = |column: &&Column| {
        (is_comparable
            && twin.columns.iter().any(|other| other.name == column.name && *other.values != *column.values))
            || ignored.iter().any(|name| wildcard_match(name, &column.name))
    };
    records.columns.iter().filter(differs).map(|column| &*column.name).collect()
}

/// Returns the lanes of a twin's processor. `None` if the stage is no processor, or fails as a twin, as it may if it
/// reads a file with the date in its name.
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
    let mut lanes = call::by_lane(
        &mut call::process(&mut **processor, &planned.preconditions, input.clone(), environment).ok()?,
        count,
    )
    .ok()?;
    if !reads_a_target {
        return Some(lanes);
    }
    // The twin finds nothing in a table that the pipeline writes, so the fields that it has fetched become null.
    for batch in &mut lanes {
        let rows = batch.len();
        let fetched =
            batch.columns.iter_mut().filter(|column| input.field_names().all(|name| *name != *column.name));
        fetched.for_each(|column| {
            *column = Column { absent: None, ..Column::lacking(column.name.clone(), rows) }
        });
    }
    Some(lanes)
}
