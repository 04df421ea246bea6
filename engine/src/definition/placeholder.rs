//! A stage that is still to be written. It holds a place in the graph, so that the rest can be checked.

use pipeline_api::{Builder, Role, Stage, StageSettings, Verbatim};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::graph::Vertex;

/// Holds the place of a stage that [`pipeline import`](streamsets.md#placeholders) could not convert. A pipeline
/// that has one is not valid, but its other stages and their wiring are still checked.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "`shape` reads the wiring from the file, and `source` is for people")]
pub struct PlaceholderSettings {
    /// What stood here.
    was: Verbatim,
    /// What to do about it.
    advice: Option<Verbatim>,
    /// Its place in the graph. The default is `processor`.
    role: Option<Place>,
    /// Its outputs, if it has several.
    #[serde(default)]
    lanes: Vec<Verbatim>,
    /// The original's settings and scripts. Nothing in them is evaluated.
    #[serde(default)]
    source: Json,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Place {
    Origin,
    Processor,
    Destination,
    /// It has neither input nor output, like a task at the start of a run.
    Standalone,
}

impl StageSettings for PlaceholderSettings {
    const TYPE: &'static str = "placeholder";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let advice =
            self.advice.map_or("replace it with a stage that does its work".into(), |advice| advice.0);
        builder.error(&[], format!("this is a placeholder for {}; {advice}", self.was.0))
    }
}

/// A placeholder is never built, so its settings alone tell how it is wired. Any other stage is left as it is.
pub(super) fn shape(entry: &Json, vertex: &mut Vertex) {
    if entry["type"] != PlaceholderSettings::TYPE {
        return;
    }
    let lanes = Some(Vec::deserialize(&entry["lanes"]).unwrap_or_default());
    (vertex.role, vertex.lanes) = match Place::deserialize(&entry["role"]).unwrap_or(Place::Processor) {
        Place::Origin => (Some(Role::Origin), lanes),
        Place::Processor => (Some(Role::Processor), lanes),
        Place::Destination => (Some(Role::Destination), lanes),
        // Nothing has to read an origin whose outputs are unknown.
        Place::Standalone => (Some(Role::Origin), None),
    };
}
