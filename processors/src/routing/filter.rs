//! Drops the records that fail a condition.

use pipeline_api::{Batch, Builder, Formula, Output, Processor, Rejects, Result, Role, Stage, StageSettings};
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps the records for which a condition holds. The others are counted as filtered.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FilterSettings {
    /// The condition that a record must meet to go on.
    when: Formula,
}

impl StageSettings for FilterSettings {
    const TYPE: &'static str = "filter";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        Some(Stage::Processor(Box::new(Filter(builder.condition(&["when"], &self.when)?))))
    }
}

#[derive(Clone)]
struct Filter(Template);

impl Processor for Filter {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let mut rejects = Rejects::default();
        let allowed = rejects.allow(&self.0, &batch, output);
        let survivors = rejects.survivors(batch.len());
        let kept = batch.filter_and_retract(&allowed, &(&survivors & &!&allowed))?;
        output.filtered(survivors.count_set_bits() - kept.len());
        output.emit(kept);
        output.reject(&batch, rejects);
        Ok(())
    }
}
