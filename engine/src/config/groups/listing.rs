//! The list of a pipeline's stages while its groups are being expanded.

use std::path::PathBuf;

use pipeline_config::{OneOrMany, Pointer};
use serde::Deserialize;
use serde_json::Value as Json;

use super::{arguments::Bindings, wiring::Ports};
use crate::config::reader::SettingsReader;

/// A stage of the pipeline file, or of a group file.
pub(crate) struct StageEntry {
    /// The name in the pipeline, such as `clean/trim`.
    pub name: String,
    /// As its file spells them. `None` for a group whose fault has been reported.
    pub settings: Option<Json>,
    pub pointer: Pointer,
    pub bindings: Bindings,
    /// The outputs of stages that it reads. `None` leaves the default to the graph.
    pub inputs: Option<Vec<String>>,
}

/// A file whose stages are being listed.
pub(super) struct Level {
    /// Empty for the pipeline, and otherwise the group's name and a `/`.
    pub prefix: String,
    pub at: Pointer,
    pub bindings: Bindings,
    pub on_error: Json,
    /// The group files that lead here, each as its real path and as it is written.
    pub files: Vec<(PathBuf, String)>,
}

pub(super) struct Expansion<'a, 'b> {
    pub reader: &'a mut SettingsReader<'b>,
    pub entries: Vec<StageEntry>,
    pub ports: Ports,
    /// Each lane of a group, and where that group is used.
    pub lanes: Vec<(String, Pointer)>,
    /// What the files say, less connections and secrets.
    pub spelling: Vec<Json>,
    pub members: usize,
}

pub(super) fn name_of(stage: &Json) -> &str {
    stage["name"].as_str().unwrap_or_default()
}

pub(super) fn inputs_of(stage: &Json) -> Option<Vec<String>> {
    OneOrMany::<String>::deserialize(&stage["input"]).ok().map(|inputs| inputs.items().to_vec())
}

impl Level {
    pub(super) fn qualify(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}
