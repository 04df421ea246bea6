//! The stages that read a destination's lanes. What a target does with a record is known only once the target has taken
//! the commit, so these stages run during delivery, and their output joins the same commit.

use std::time::Instant;

use pipeline_api::{Action, Batch, Chunk, ChunkReader, Mappings, Outcome, Prepared, Refusal, Result, Stage};
use pipeline_data::{Column, ColumnBuilder, Value, repeat};

use crate::{
    attempt::context::Attempt,
    checkpoint::stats::{StageReport, StageStats},
    execute::call,
    plan::{pipeline::Plan, planned_stage::PlannedStage},
};

pub(super) struct LaneReaders<'a> {
    attempt: &'a Attempt<'a>,
    /// The plan's other stages in order: each one's name and, if it has a lane for each action, the lanes' fields.
    earlier: Vec<(String, Option<Mappings>)>,
    stages: Vec<(PlannedStage, StageStats<'a>)>,
}

impl<'a> LaneReaders<'a> {
    /// Takes the lane readers out of the plan, and opens them.
    pub(super) fn take_from(plan: &mut Plan, attempt: &'a Attempt<'a>) -> Result<Self> {
        let repeats = plan.repeats();
        let first = plan.stages.partition_point(|planned| !planned.is_lane_reader);
        let mut stages = Vec::new();
        for mut planned in plan.stages.drain(first..) {
            attempt.open(&mut planned, repeats)?;
            let stats = StageStats::new(&planned, attempt);
            stages.push((planned, stats));
        }
        let lanes_of = |planned: &PlannedStage| {
            (planned.name.clone(), planned.destination_properties().and_then(|properties| properties.actions))
        };
        Ok(Self { attempt, earlier: plan.stages.iter().map(lanes_of).collect(), stages })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    /// Takes a delivered chunk's records through the lane readers, each record by the lane of its action.
    pub(super) fn read(&mut self, chunk: &Chunk, outcome: &Outcome) -> Result<()> {
        let mut first = 0;
        for batch in ChunkReader::open(chunk) {
            let batch = batch?.ranked();
            self.pass(&chunk.stage, |action| match action {
                Action::Error => refused_records(&batch, first, outcome),
                _ => batch
                    .take(outcome.lanes.get(&action).iter().flat_map(|rows| rows.within(first, batch.len()))),
            })?;
            first += batch.len() as u64;
        }
        let Some(vanished) = &outcome.vanished else { return Ok(()) };
        ChunkReader::open(vanished).try_for_each(|keys| {
            // These records have only their keys. As the batch is sparse, a mapping may still name other fields.
            let keys = keys?.sparse();
            self.pass(&chunk.stage, |action| {
                Ok(if action == Action::Delete { keys.clone() } else { Batch::default() })
            })
        })
    }

    /// `records` gives the batch for each lane of `destination`. The lanes of all other stages are empty.
    fn pass(&mut self, destination: &str, records: impl Fn(Action) -> Result<Batch>) -> Result<()> {
        let lanes_of = |(name, mappings): &(String, Option<Mappings>)| {
            let lane = |action: Action| match mappings {
                Some(mappings) if name == destination => on_lane(records(action)?, action, mappings),
                _ => Ok(Batch::default()),
            };
            Action::ALL.into_iter().map(lane).collect()
        };
        let mut lanes: Vec<Vec<Batch>> = self.earlier.iter().map(lanes_of).collect::<Result<_>>()?;
        let environment = self.attempt.environment();
        for (planned, stats) in &mut self.stages {
            let input = call::input_of(&planned.inputs, &lanes)?;
            let start = Instant::now();
            let output = match &mut planned.stage {
                Stage::Processor(processor) => {
                    call::process(&mut **processor, &planned.preconditions, input, environment)
                }
                Stage::Destination(destination) => call::write(
                    &mut **destination,
                    &planned.preconditions,
                    input,
                    environment,
                    &self.attempt.spool,
                ),
                Stage::Origin(_) | Stage::BlockingOperator(_) => continue,
            };
            let mut output = output.map_err(|error| error.in_stage(&planned.name))?;
            stats.record(&mut output, start.elapsed())?;
            lanes.push(call::by_lane(&mut output, planned.lane_count())?);
        }
        Ok(())
    }

    /// Hands over all that the lane readers have made since the last call.
    pub(super) fn take_reports(&mut self, is_last: bool) -> Result<Vec<StageReport>> {
        let mut reports = Vec::new();
        for (planned, stats) in &mut self.stages {
            let prepared = match &mut planned.stage {
                Stage::Destination(destination) => destination
                    .prepare(is_last, &self.attempt.spool)
                    .map_err(|error| error.in_stage(&planned.name))?,
                Stage::Processor(processor) => {
                    Prepared { state: processor.checkpoint(), ..Prepared::default() }
                }
                Stage::Origin(_) | Stage::BlockingOperator(_) => Prepared::default(),
            };
            reports.push(stats.take_report(prepared));
        }
        Ok(reports)
    }
}

/// The records as they travel on an action's lane: with the fields that are mapped for it, and its name as an
/// attribute.
pub(crate) fn on_lane(records: Batch, action: Action, mappings: &Mappings) -> Result<Batch> {
    if records.is_nothing() {
        return Ok(records);
    }
    let mut batch = mappings.apply(action, &records)?;
    batch.set_attribute(Column::new("action", repeat(&action.name().into(), batch.len())));
    Ok(batch)
}

/// The refused records of a batch that begins at row `first` of its chunk, with the reasons as attributes.
fn refused_records(batch: &Batch, first: u64, outcome: &Outcome) -> Result<Batch> {
    let found = outcome.refused_within(first, batch.len());
    let mut records = batch.take(found.iter().map(|(row, _)| *row))?;
    let mut set = |name: &str, text: fn(&Refusal) -> Option<&str>| {
        let values = found.iter().map(|(_, refusal)| Value::from(text(refusal)));
        records.set_attribute(Column::new(name, ColumnBuilder::collect(None, values)));
    };
    set("error_code", |refusal| Some(&refusal.code));
    set("error_cause", |refusal| Some(&refusal.cause));
    set("error_field", |refusal| refusal.field.as_deref());
    Ok(records)
}
