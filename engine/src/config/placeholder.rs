//! A stage that is still to be written. It holds a place in the graph, so that the rest can be checked.

use pipeline_api::{Builder, Role, Stage, StageSettings, Verbatim};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

/// Holds the place of a stage that [`pipeline import`](streamsets.md#placeholders) could not convert. A pipeline
/// that has one is not valid, but its other stages and their wiring are still checked.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(
    dead_code,
    reason = "`placeholder_wiring` reads the wiring from the file, and `source` is for people"
)]
pub struct PlaceholderSettings {
    /// What stood here.
    was: Verbatim,
    /// What to do about it.
    advice: Option<Verbatim>,
    /// Its place in the graph. The default is `processor`.
    role: Option<PlaceholderRole>,
    /// Its outputs, if it has several.
    #[serde(default)]
    lanes: Vec<Verbatim>,
    /// The original's settings and scripts. Nothing in them is evaluated.
    #[serde(default)]
    source: Json,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum PlaceholderRole {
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

/// A placeholder is never built, so its settings alone give its role and its lanes. The lanes are `None` if they are
/// unknown. Returns `None` for a stage of any other type.
pub(crate) fn placeholder_wiring(entry: &Json) -> Option<(Role, Option<Vec<String>>)> {
    if entry["type"] != PlaceholderSettings::TYPE {
        return None;
    }
    let lanes = Some(Vec::deserialize(&entry["lanes"]).unwrap_or_default());
    Some(match PlaceholderRole::deserialize(&entry["role"]).unwrap_or(PlaceholderRole::Processor) {
        PlaceholderRole::Origin => (Role::Origin, lanes),
        PlaceholderRole::Processor => (Role::Processor, lanes),
        PlaceholderRole::Destination => (Role::Destination, lanes),
        // An origin with unknown lanes needs neither an input nor a reader.
        PlaceholderRole::Standalone => (Role::Origin, None),
    })
}
