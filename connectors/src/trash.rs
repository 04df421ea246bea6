//! Drops records on purpose.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{
    Batch, Builder, Destination, DestinationProperties, Output, Prepared, Result, Role, Spool, Stage,
    StageSettings, Target,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// Drops its records, which are counted as filtered. It takes sensitive fields, since it keeps nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrashSettings {}

impl StageSettings for TrashSettings {
    const TYPE: &'static str = "trash";
    const ROLE: Role = Role::Destination;

    fn build(self, _: &mut Builder<'_>) -> Option<Stage> {
        Some(Stage::Destination(Box::new(Trash)))
    }
}

struct Trash;

impl Destination for Trash {
    fn properties(&self) -> DestinationProperties {
        DestinationProperties::keeping_nothing()
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        None
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        output.filtered(batch.len());
        Ok(())
    }

    fn write(&mut self, _: &Batch, _: &dyn Spool) -> Result<usize> {
        Ok(0)
    }

    fn prepare(&mut self, _: bool, _: &dyn Spool) -> Result<Prepared> {
        Ok(Prepared::default())
    }
}
