//! What a converter can see of the pipeline, and where it puts the parameters, connections, files and notes that it
//! makes.

use indexmap::{IndexMap, IndexSet};

use crate::{export::Stage, names, parameters::Parameters};

/// What the conversions of all the stages share.
pub(crate) struct PipelineContext {
    pub parameters: Parameters,
    /// The name of each connection, by its URL.
    pub connections: IndexMap<String, String>,
    /// The name of the pipeline file, without its extension.
    pub stem: String,
    /// The name and the text of each file that goes beside the pipeline file.
    pub data: Vec<(String, String)>,
    /// Set if a Pipeline Finisher reset the origin, so that each run started from the beginning.
    pub resets_offset: bool,
}

pub(crate) struct StageContext<'a> {
    pub stage: &'a Stage,
    /// The stages that this stage's records have come through.
    pub upstream: Vec<&'a Stage>,
    pub all: &'a [Stage],
    pub shared: &'a mut PipelineContext,
    pub notes: IndexSet<String>,
    /// For a stage that has lanes, the name of each of its outputs.
    pub lanes: Vec<String>,
}

impl<'a> StageContext<'a> {
    pub(crate) fn new(stage: &'a Stage, all: &'a [Stage], shared: &'a mut PipelineContext) -> Self {
        let upstream = crate::graph::upstream(stage, all);
        Self { stage, upstream, all, shared, notes: IndexSet::new(), lanes: Vec::new() }
    }

    /// Adds a difference in behaviour to the report, worded as a clause.
    pub(crate) fn note(&mut self, difference: impl Into<String>) {
        self.notes.insert(difference.into());
    }

    pub(crate) fn origin_class(&self) -> &'a str {
        self.upstream.iter().find(|stage| stage.is_origin).map_or("", |origin| origin.class())
    }

    /// Declares a required parameter for this stage alone, and returns it as `${NAME}`.
    pub(crate) fn parameter(&mut self, subject: &str, purpose: &str) -> String {
        let words = format!("{} {subject}", self.stage.name);
        let purpose = format!("{purpose}, for `{}`", self.stage.name);
        format!("${{{}}}", self.shared.parameters.require(&words, &words, purpose))
    }

    /// Puts the text in a file beside the pipeline's, and returns its path as a setting.
    pub(crate) fn data_file(&mut self, extension: &str, text: String) -> String {
        let stem = names::from_label(&self.shared.stem).unwrap_or("pipeline".into());
        let stem = if self.shared.stem.contains(['$', '*', '?']) { &stem } else { &self.shared.stem };
        let name = format!("{stem}.{}.{extension}", self.stage.name);
        self.note(format!("its data is in {name}, beside the pipeline file"));
        self.shared.data.push((name.clone(), text));
        format!("${{pipeline:dir()}}/{name}")
    }
}
