//! Takes batches through a plan's processors on one thread, to see what they would become. Nothing is written or saved.

use pipeline_api::{Batch, Limits, Output, Repeats, Result, RunContext, Stage, StageState};

use crate::{
    execute::call,
    plan::{definition::Definition, graph::Edge, planned_stage::PlannedStage, streams::upstream},
    state::store::Store,
};

pub(super) struct Trial<'a> {
    definition: &'a Definition,
    pub stages: Vec<PlannedStage>,
    /// The stages that lead to the watched outputs, ascending.
    leading: Vec<usize>,
}

/// By stage and lane, what came of one batch.
pub(super) type Lanes = Vec<Vec<Batch>>;

impl<'a> Trial<'a> {
    /// An error says why no batch can be followed to these outputs.
    pub(super) fn new(
        definition: &'a Definition,
        stages: Vec<PlannedStage>,
        watched: &[Edge],
    ) -> Result<Self, String> {
        let leading = upstream(&stages, watched.iter().map(|edge| edge.stage));
        let is_opaque =
            |planned: &&PlannedStage| !matches!(planned.stage, Stage::Origin(_) | Stage::Processor(_));
        if let Some(planned) = leading.iter().map(|&index| &stages[index]).find(is_opaque) {
            return Err(format!("single records cannot be followed through `{}`", planned.name));
        }
        Ok(Self { definition, stages, leading })
    }

    /// Without a store, the processors remember nothing.
    pub(super) fn open(&mut self, store: Option<&Store>) -> Result<()> {
        let run = RunContext { is_dry_run: true, is_repeat: true, ..self.definition.run_context() };
        for &index in &self.leading {
            let planned = &mut self.stages[index];
            if !planned.is_origin() {
                let earlier = store.map(|store| store.entries(&self.definition.state_owner(&planned.name)));
                let state =
                    StageState { earlier: earlier.transpose()?.unwrap_or_default(), ..StageState::default() };
                planned.is_incremental &= store.is_some();
                planned.open(&run, &state, Limits::default(), Repeats::of([]))?;
            }
        }
        Ok(())
    }

    /// The names of the origins that lead to the watched outputs.
    pub(super) fn origins(&self) -> impl Iterator<Item = &str> {
        let leading = self.leading.iter().map(|&index| &self.stages[index]);
        leading.filter(|planned| planned.is_origin()).map(|planned| planned.name.as_str())
    }

    /// Follows a batch that the origin has read. Rejected records are dropped.
    pub(super) fn pass(&mut self, origin: &str, batch: &Batch) -> Result<Lanes> {
        let mut lanes: Lanes =
            self.stages.iter().map(|planned| vec![Batch::default(); planned.lane_count()]).collect();
        for &index in &self.leading {
            let PlannedStage { name, stage, inputs, preconditions, .. } = &mut self.stages[index];
            let mut output = Output::default();
            if let Stage::Processor(processor) = stage {
                let input = call::input_of(inputs, &lanes)?;
                output = call::process(&mut **processor, preconditions, input, self.definition.environment())
                    .map_err(|error| error.in_stage(name))?;
            } else if name == origin {
                let passed = preconditions.apply(batch.clone(), &mut output)?;
                output.emit(passed);
            }
            lanes[index] = call::by_lane(&mut output, lanes[index].len())?;
        }
        Ok(lanes)
    }

    /// The records that a destination would be given.
    pub(super) fn arrivals(&self, destination: usize, lanes: &Lanes) -> Result<Batch> {
        let PlannedStage { name, stage, inputs, preconditions, .. } = &self.stages[destination];
        let Stage::Destination(destination) = stage else { return Ok(Batch::default()) };
        let input = call::input_of(inputs, lanes)?.unranked();
        let accepted = call::accept(&**destination, preconditions, input, self.definition.environment());
        Ok(accepted
            .map_err(|error| error.in_stage(name))?
            .lanes
            .pop()
            .map(|(_, batch)| batch)
            .unwrap_or_default())
    }
}
