//! The settings of a group file, and of the stage that uses one. Doc comments here are the manual.

use indexmap::IndexMap;
use pipeline_api::{Builder, Role, Stage, StageSettings};
use pipeline_config::{OneOrMany, Verbatim};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

/// Stands for the stages of a [group file](pipelines.md#groups), which are then named `NAME/STAGE`. Its `on_error` is
/// their default. It takes no `workers`, `required_fields` or `preconditions`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupSettings {
    /// The group file, relative to this one.
    pub(super) file: Verbatim,
    /// Values for the parameters that the group file declares.
    #[serde(default)]
    pub(super) parameters: IndexMap<String, Json>,
}

impl StageSettings for GroupSettings {
    const TYPE: &'static str = "group";
    const ROLE: Role = Role::Processor;
    const READS_OUTSIDE: bool = true;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.error(&[], "internal error: the group was not replaced by its stages")
    }
}

/// Whether the JSON is a group file, or a stage that uses one.
pub fn is_group(settings: &Json) -> bool {
    settings["type"] == GroupSettings::TYPE
}

/// A group of stages.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GroupFile {
    /// The version of the file format: 1.
    #[schemars(range(min = 1, max = 1))]
    #[expect(dead_code, reason = "the schema checks it")]
    version: Option<u32>,
    /// Tells the file from a pipeline.
    #[serde(rename = "type")]
    #[expect(dead_code, reason = "the schema checks it")]
    kind: GroupMarker,
    /// Each parameter's default; `null` makes it required. The stages see only these, and `ENV`.
    #[serde(default)]
    pub(super) parameters: IndexMap<String, Json>,
    /// A name for each item of the group's `input`, by which the stages read it. By default, `input` names them all.
    #[serde(default)]
    pub(super) inputs: Vec<Verbatim>,
    /// What the group's readers get: a stage, a `stage.lane`, or a list of them. The default is the last stage.
    pub(super) output: Option<OneOrMany<Verbatim>>,
    /// In the place of `output`, several outputs by name, which are read as `NAME.LANE`.
    #[serde(default)]
    pub(super) lanes: IndexMap<String, OneOrMany<Verbatim>>,
    /// The stages. Each reads the one before it, and the first reads the group's input, unless it has an `input`.
    pub(super) stages: Vec<Json>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum GroupMarker {
    Group,
}
