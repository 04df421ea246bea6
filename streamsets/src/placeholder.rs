//! Builds the `placeholder` that replaces a stage which could not be converted.

use serde_json::{Map, Value as Json, json};

use crate::{
    export::{Stage, StageRole},
    formats,
    settings::Settings,
};

const SCRIPT_STAGES: [&str; 3] = ["Jython", "Groovy", "JavaScript"];

fn advice(stage: &Stage) -> &'static str {
    let is_script = SCRIPT_STAGES.iter().any(|language| stage.class().starts_with(language));
    match stage.role {
        StageRole::Events => "there are no events here, so make what they set off a later step of a job",
        StageRole::Errors => "bad records go to `errors.path` instead; if that will do, remove this stage",
        StageRole::Start => "make it a step of a job, before this pipeline, and remove this stage",
        StageRole::Stop => "make it a step of a job, after this pipeline, and remove this stage",
        StageRole::Flow if stage.is_origin => "replace it with an origin that reads the same data",
        StageRole::Flow if is_script => "rewrite the script under `source` in rhai, as a `script` stage",
        StageRole::Flow if stage.class() == "JdbcTeeDProcessor" => {
            "replace it with a sql_destination, and read its lanes"
        }
        StageRole::Flow if stage.class().ends_with("Executor") => {
            "make it a step of a job, and put `trash` here"
        }
        StageRole::Flow if stage.outputs.is_empty() => {
            "replace it with a file_destination or a sql_destination"
        }
        StageRole::Flow => "replace it with stages that do its work, such as a `script`",
    }
}

/// The original settings that are not at their defaults. Text of several lines becomes a list of lines, so that a
/// script stays readable.
fn source(stage: &Stage, settings: &Settings<'_>) -> Json {
    formats::ignore_other_formats(settings);
    let mut source = Map::from_iter([("stageName".into(), stage.id.clone().into())]);
    let mut unread = settings.unread();
    unread.dedup();
    for (name, value) in unread {
        let lines = value.as_str().filter(|text| text.contains('\n')).map(|text| text.lines().collect());
        let name = crate::names::unique(name, |name| source.contains_key(name));
        source.insert(name, lines.unwrap_or_else(|| value.clone()));
    }
    source.into()
}

/// The placeholder keeps only the unread `settings`, so the caller must have read none but those that the placeholder
/// carries as its own.
pub(crate) fn build(
    stage: &Stage,
    settings: &Settings<'_>,
    obstacle: Option<&str>,
    lanes: &[String],
) -> Json {
    let kind = stage.kind();
    let was = match (stage.role, obstacle) {
        (StageRole::Events, _) => stage.id.clone(),
        (StageRole::Errors, _) => format!("the {kind} of the error records"),
        (StageRole::Start, _) => format!("the {kind} of the start event"),
        (StageRole::Stop, _) => format!("the {kind} of the stop event"),
        (StageRole::Flow, None) => format!("the {kind}"),
        (StageRole::Flow, Some(obstacle)) => format!("the {kind}, in which {obstacle}"),
    };
    let mut placeholder = json!({"type": "placeholder", "was": was, "advice": advice(stage)});
    match stage.role {
        StageRole::Errors | StageRole::Start | StageRole::Stop => placeholder["role"] = "standalone".into(),
        _ if stage.is_origin => placeholder["role"] = "origin".into(),
        _ if stage.outputs.is_empty() => placeholder["role"] = "destination".into(),
        _ => {}
    }
    if !lanes.is_empty() {
        placeholder["lanes"] = lanes.into();
    }
    if stage.role != StageRole::Events {
        placeholder["source"] = source(stage, settings);
    }
    placeholder
}
