//! The stages that read a destination's lanes. What a table does with a record is known only once it has taken
//! the commit, so they run during delivery, and their output is sealed into the same commit.

use std::time::Instant;

use pipeline_api::{Action, Batch, Chunk, ChunkReader, Mappings, Outcome, Prepared, Result, Stage};
use pipeline_data::{Column, ColumnBuilder, Value, repeat};

use super::{
    Session,
    books::Books,
    open,
    seal::{StageReport, gather},
    step,
};
use crate::{
    definition::{Plan, PlannedStage, Tolerance},
    store::Commit,
};

pub(super) struct Followers<'a> {
    session: &'a Session<'a>,
    /// The stages before them, each with its name and, if it has lanes by action, their fields.
    leaders: Vec<(String, Option<Mappings>)>,
    stages: Vec<(PlannedStage, Books<'a>)>,
}

impl<'a> Followers<'a> {
    /// Takes them out of the plan, and opens them.
    pub(super) fn take(session: &'a Session<'a>, plan: &mut Plan) -> Result<Self> {
        let idempotent = plan.is_idempotent();
        let first = plan.stages.partition_point(|planned| !planned.follows);
        let with_books = |mut planned: PlannedStage| {
            let progress = session.progress(&planned.name)?;
            open(&mut planned, &progress, session.options.limits, &session.run_context, idempotent)?;
            let books = Books::new(&planned, session);
            Ok((planned, books))
        };
        let stages = plan.stages.drain(first..).map(with_books).collect::<Result<_>>()?;
        let leader = |planned: &PlannedStage| {
            (planned.name.clone(), planned.destination_properties().and_then(|contract| contract.actions))
        };
        Ok(Self { session, leaders: plan.stages.iter().map(leader).collect(), stages })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    /// Passes a delivered chunk's records to the lanes of their actions.
    pub(super) fn route(&mut self, chunk: &Chunk, outcome: &Outcome) -> Result<()> {
        let mut first = 0;
        for batch in ChunkReader::open(chunk) {
            let batch = batch?.ranked();
            self.pass(&chunk.stage, |action| match action {
                Action::Error => refused(&batch, first, outcome),
                _ => batch
                    .take(outcome.lanes.get(&action).iter().flat_map(|rows| rows.within(first, batch.len()))),
            })?;
            first += batch.len() as u64;
        }
        let Some(vanished) = &outcome.vanished else { return Ok(()) };
        ChunkReader::open(vanished).try_for_each(|keys| {
            // Any other field that a mapping names is absent.
            let keys = keys?.sparse();
            self.pass(&chunk.stage, |action| {
                Ok(if action == Action::Delete { keys.clone() } else { Batch::default() })
            })
        })
    }

    fn pass(&mut self, leader: &str, records: impl Fn(Action) -> Result<Batch>) -> Result<()> {
        let lanes_of = |(name, mappings): &(String, Option<Mappings>)| {
            let lane = |action: Action| match mappings.as_ref().filter(|_| name == leader) {
                Some(mappings) => on_lane(records(action)?, action, mappings),
                None => Ok(Batch::default()),
            };
            Action::ALL.into_iter().map(lane).collect()
        };
        let mut lanes: Vec<Vec<Batch>> = self.leaders.iter().map(lanes_of).collect::<Result<_>>()?;
        for (planned, books) in &mut self.stages {
            let input = step::input_of(&planned.inputs, &lanes)?;
            let (start, session) = (Instant::now(), self.session);
            let output = match &mut planned.stage {
                Stage::Processor(processor) => step::process(
                    &mut **processor,
                    &planned.preconditions,
                    input,
                    session.definition.environment(),
                ),
                Stage::Destination(destination) => {
                    step::spool(&mut **destination, &planned.preconditions, input, session)
                }
                Stage::Origin(_) | Stage::BlockingOperator(_) => continue,
            };
            let mut output = output.map_err(|error| error.in_stage(&planned.name))?;
            books.account(&mut output, start.elapsed())?;
            lanes.push(step::by_lane(&mut output, planned.lane_count())?);
        }
        Ok(())
    }

    /// Adds all that they have made to the commit, durably.
    pub(super) fn seal(&mut self, commit: &mut Commit, tolerance: Tolerance) -> Result<()> {
        let report = |(planned, books): &mut (PlannedStage, Books<'_>)| {
            Ok(books.report(match &mut planned.stage {
                Stage::Destination(destination) => (destination.prepare(commit.last, &self.session.spool))
                    .map_err(|error| error.in_stage(&planned.name))?,
                Stage::Processor(processor) => {
                    Prepared { state: processor.checkpoint(), ..Prepared::default() }
                }
                Stage::Origin(_) | Stage::BlockingOperator(_) => Prepared::default(),
            }))
        };
        let reports: Vec<StageReport> = self.stages.iter_mut().map(report).collect::<Result<_>>()?;
        let marks = gather(self.session, tolerance, reports, commit)?;
        commit.followed = true;
        self.session.store.reseal(commit, &marks)
    }
}

/// The records with their action's fields, and its name as an attribute.
pub(super) fn on_lane(records: Batch, action: Action, mappings: &Mappings) -> Result<Batch> {
    if records.is_nothing() {
        return Ok(records);
    }
    let mut batch = mappings.apply(action, &records)?;
    batch.set_attribute(Column::new("action", repeat(&action.name().into(), batch.len())));
    Ok(batch)
}

fn refused(batch: &Batch, first: u64, outcome: &Outcome) -> Result<Batch> {
    let found = outcome.refused_within(first, batch.len());
    let mut records = batch.take(found.iter().map(|(row, _)| *row))?;
    for (index, name) in ["error_code", "error_cause", "error_field"].into_iter().enumerate() {
        let values = found.iter().map(|(_, refusal)| {
            Value::from([Some(&*refusal.code), Some(&*refusal.cause), refusal.field.as_deref()][index])
        });
        records.set_attribute(Column::new(name, ColumnBuilder::collect(None, values)));
    }
    Ok(records)
}
