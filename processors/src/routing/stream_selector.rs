//! Routes records to lanes by condition.

use arrow_buffer::BooleanBuffer;
use indexmap::IndexMap;
use pipeline_api::{
    Batch, Builder, Formula, Output, Processor, ProcessorProperties, Rejects, Result, Role, Stage,
    StageSettings,
};
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

/// Sends a record to every lane whose condition holds, or else to the lane `default`.
/// Later stages read `stage.lane`, and every lane must be read.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StreamSelectorSettings {
    /// Lane → condition.
    lanes: IndexMap<String, Formula>,
}

const DEFAULT_LANE: &str = "default";

impl StageSettings for StreamSelectorSettings {
    const TYPE: &'static str = "stream_selector";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let lanes = self.lanes.into_iter().map(|(lane, condition)| match lane.as_str() {
            DEFAULT_LANE => builder.error(
                &["lanes", &lane],
                "`default` takes no condition: it gets the records that match none",
            ),
            _ => builder.condition(&["lanes", &lane], &condition).map(|condition| (lane, condition)),
        });
        Some(Stage::Processor(Box::new(StreamSelector { lanes: crate::collect_all(lanes)? })))
    }
}

#[derive(Clone)]
struct StreamSelector {
    lanes: Vec<(String, Template)>,
}

impl Processor for StreamSelector {
    fn properties(&self) -> ProcessorProperties {
        let lanes =
            self.lanes.iter().map(|(name, _)| name.clone()).chain([DEFAULT_LANE.to_owned()]).collect();
        ProcessorProperties { lanes, ..ProcessorProperties::default() }
    }

    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let (mut selections, mut rejects) = (Vec::new(), Rejects::default());
        for (_, condition) in &self.lanes {
            selections.push(rejects.test(condition, &batch, output));
        }
        selections
            .push(selections.iter().fold(BooleanBuffer::new_set(batch.len()), |rest, taken| &rest & &!taken));
        // A change that lacks the fields of a condition could belong to that lane, so it is sent there too.
        for (selection, (_, condition)) in selections.iter_mut().zip(&self.lanes) {
            if let Some(undecided) = batch.undecided(condition) {
                *selection = &*selection | &undecided;
            }
        }

        // A record for which evaluating any condition fails is rejected, and goes to no lane.
        let survivors = rejects.survivors(batch.len());
        let mut emitted = 0;
        for (lane, (selection, name)) in selections.iter().zip(self.properties().lanes).enumerate() {
            let taken = selection & &survivors;
            let routed = batch.filter_and_retract(&taken, &(&survivors & &!selection))?;
            emitted += routed.len();
            output.note(&format!("to {name}"), taken.count_set_bits());
            output.emit_to(lane, routed);
        }
        output.created(emitted - survivors.count_set_bits());
        output.reject(&batch, rejects);
        Ok(())
    }
}
