//! Converts the stages in order, wires them, and puts the file together.

use std::collections::HashMap;

use indexmap::IndexSet;
use pipeline_config::JsonLayout;
use serde_json::{Map, Value as Json, json};

use crate::{
    Export, ImportReport, Obstacle,
    context::{PipelineContext, StageContext},
    credentials,
    export::{Stage, StageRole},
    expressions, fields, graph, names,
    parameters::Constants,
    pipeline_settings::{self, DISCARD_STAGE, ErrorOutput},
    placeholder,
    settings::Settings,
    stages::{self, one_or_many},
};

const LINE_WIDTH: usize = 110;

/// The stage types that reject a record only if it fails their `required_fields` or `preconditions`.
const INFALLIBLE: [&str; 6] =
    ["trash", "generator", "field_renamer", "field_hasher", "deduplicator", "cdc_origin"];

pub struct Imported {
    /// The text of the pipeline file.
    pub pipeline: String,
    /// The name and the text of each data file that the pipeline expects beside it.
    pub data: Vec<(String, String)>,
    pub report: ImportReport,
}

/// A stage's settings, with the lanes that it reads, or `None` if it reads the stage before it.
type ConvertedStage<'a> = (Map<String, Json>, Option<&'a [String]>);

struct Assembly<'a> {
    all: &'a [Stage],
    constants: &'a Constants,
    shared: PipelineContext,
    errors: ErrorOutput,
    stages: Vec<ConvertedStage<'a>>,
    /// For each lane of the export, the name by which an `input` refers to it.
    outputs: HashMap<&'a str, String>,
    report: ImportReport,
}

impl Export {
    /// `stem` is the name of the pipeline file that will be written, without its extension.
    pub fn convert(mut self, stem: &str) -> Imported {
        let parameters = credentials::extract(&mut self);
        let constants = parameters.constants();
        graph::add_event_origins(&mut self.stages);
        let finishers = graph::remove_finishers(&mut self.stages);
        self.stages = graph::ordered(self.stages);
        let resets_offset = finishers.iter().any(|stage| {
            Settings::new(&stage.configuration, &constants).flag("resetOffset", false) == Ok(true)
        });
        let mut assembly = Assembly {
            all: &self.stages,
            constants: &constants,
            shared: PipelineContext {
                parameters,
                connections: Default::default(),
                stem: stem.into(),
                data: Vec::new(),
                resets_offset,
            },
            errors: ErrorOutput::Unset,
            stages: Vec::new(),
            outputs: HashMap::new(),
            report: ImportReport::default(),
        };
        let has_counterpart = assembly.convert_error_stage();
        assembly
            .report
            .add("The pipeline", pipeline_settings::differences(&self, &assembly.errors, &constants));
        let needs_no_stage = |stage: &Stage| match stage.role {
            StageRole::Errors => has_counterpart,
            StageRole::Start | StageRole::Stop => stage.class() == DISCARD_STAGE,
            StageRole::Flow | StageRole::Events => false,
        };
        self.stages.iter().filter(|stage| !needs_no_stage(stage)).for_each(|stage| assembly.add(stage));
        for stage in finishers {
            let why = match stage.class() {
                graph::FINISHER => {
                    "left out: a run here always goes on to the end of its input, and then ends"
                }
                _ => "left out: it took only the origin's events, and led to no destination",
            };
            assembly.report.add(&stage.name, [why.to_owned()]);
        }
        assembly.finish(&self)
    }
}

impl<'a> Assembly<'a> {
    /// Returns false if the error stage has no counterpart, and so needs a placeholder.
    fn convert_error_stage(&mut self) -> bool {
        let Some(stage) = self.all.iter().find(|stage| stage.role == StageRole::Errors) else { return true };
        let settings = Settings::new(&stage.configuration, self.constants);
        let mut context = StageContext::new(stage, self.all, &mut self.shared);
        let Some(errors) = ErrorOutput::convert(&settings, &mut context) else {
            self.errors = ErrorOutput::Folder("rejected/".into());
            return false;
        };
        self.report.add(&stage.name, context.notes.into_iter().chain(settings.remarks()));
        self.errors = errors;
        true
    }

    fn add(&mut self, stage: &'a Stage) {
        let settings = Settings::new(&stage.configuration, self.constants);
        let before = (self.shared.connections.len(), self.shared.data.len());
        let mut context = StageContext::new(stage, self.all, &mut self.shared);
        let converter = if stage.role == StageRole::Flow { stages::converter(stage.class()) } else { None };
        let converted = converter.map(|convert| {
            let mut chain = stages::never_empty(convert(&settings, &mut context)?, &settings, &mut context)?;
            add_common_settings(&mut chain, &settings, &self.errors)?;
            let mut working = chain.iter_mut().filter(|link| link["type"] != "placeholder");
            working.try_for_each(|link| expressions::adapt(link, &mut context))?;
            Ok::<_, Obstacle>(chain)
        });
        let StageContext { notes, lanes, .. } = context;
        let (chain, lanes) = match converted {
            Some(Ok(chain)) => {
                self.report.converted += 1;
                self.report.add(&stage.name, notes.into_iter().chain(settings.remarks()));
                (chain, lanes)
            }
            failed => {
                self.shared.connections.truncate(before.0);
                self.shared.data.truncate(before.1);
                self.placeholder_for(stage, failed.and_then(Result::err).as_deref())
            }
        };
        self.place(stage, chain, &lanes);
    }

    /// The placeholder that replaces the stage, and the names of its lanes.
    fn placeholder_for(&self, stage: &Stage, obstacle: Option<&str>) -> (Vec<Json>, Vec<String>) {
        let count = if stage.outputs.len() > 1 { stage.outputs.len() } else { 0 };
        let lanes: Vec<String> = (1..=count).map(|number| format!("lane_{number}")).collect();
        let (mut common, mut settings) = ([json!({})], Settings::new(&stage.configuration, self.constants));
        // If the common settings cannot be converted either, they stay under the placeholder's `source`.
        if stage.role == StageRole::Flow && add_common_settings(&mut common, &settings, &self.errors).is_err()
        {
            (common, settings) = ([json!({})], Settings::new(&stage.configuration, self.constants));
        }
        let [common] = common;
        (vec![stages::merged(common, placeholder::build(stage, &settings, obstacle, &lanes))], lanes)
    }

    /// Names the stages of a chain, and appends them. A link that comes with a `name` is a helper stage, whose full
    /// name is the original stage's name followed by that one.
    fn place(&mut self, stage: &'a Stage, chain: Vec<Json>, lanes: &[String]) {
        let mut name = String::new();
        let mut is_first_of_its_name = true;
        for (index, link) in chain.into_iter().enumerate() {
            let is_placed = |name: &str| self.stages.iter().any(|(placed, _)| placed["name"] == name);
            let is_taken = |name: &str| is_placed(name) || self.all.iter().any(|other| other.name == name);
            name = match link["name"].as_str() {
                Some(purpose) => names::unique(&format!("{}_{purpose}", stage.name), is_taken),
                None if std::mem::take(&mut is_first_of_its_name) => stage.name.clone(),
                None => names::unique(&stage.name, is_taken),
            };
            if let Some(was) = link["was"].as_str() {
                self.report.placeholders.push((name.clone(), was.into()));
            }
            let description = Some(&stage.description).filter(|text| name == stage.name && !text.is_empty());
            let head = json!({"name": name, "type": link["type"], "description": description, "input": null});
            let Json::Object(mut link) = stages::merged(head, link) else { continue };
            link.insert("name".into(), name.clone().into());
            let reads_lanes = stage.role == StageRole::Flow && !stage.is_origin && index == 0;
            self.stages.push((link, reads_lanes.then_some(&stage.inputs[..])));
        }
        for (index, lane) in stage.outputs.iter().enumerate() {
            self.outputs.insert(lane, lanes.get(index).map_or(name.clone(), |lane| format!("{name}.{lane}")));
        }
    }

    fn finish(mut self, export: &Export) -> Imported {
        let mut stages = Vec::<Json>::new();
        for (mut stage, lanes) in self.stages {
            // A lane that no stage writes keeps its name, for the loader to report.
            let inputs =
                lanes.map(|lanes| lanes.iter().map(|it| self.outputs.get(it.as_str()).unwrap_or(it)));
            let input = inputs.map(|inputs| one_or_many(IndexSet::<_>::from_iter(inputs.cloned())));
            let is_implied = |input: &Json| stages.last().is_some_and(|before| before["name"] == *input);
            stage.insert("input".into(), input.filter(|input| !is_implied(input)).into());
            stage.retain(|_, value| !value.is_null());
            stages.push(stage.into());
        }
        let connections: Map<String, Json> =
            self.shared.connections.into_iter().map(|(url, name)| (name, url.into())).collect();
        let rest = json!({"connections": connections, "errors": self.errors.setting(), "stages": stages});
        let mut working = rest.clone();
        for stage in working["stages"].as_array_mut().into_iter().flatten() {
            if stage["type"] == "placeholder" {
                stage["source"].take();
            }
        }
        let [all, working] = [rest.clone(), working].map(|mut part| {
            let mut texts = String::new();
            expressions::each_text(&mut part, &mut |text| texts += &format!("{text}\n"));
            texts
        });
        let (parameters, notes) = self.shared.parameters.declare(&all, &working);
        self.report.add("Parameters", notes);
        let head = json!({"version": 1, "description": export.description, "parameters": parameters});
        let mut file = stages::merged(head, rest);
        if let Some(file) = file.as_object_mut() {
            file.retain(|_, value| !value.is_null() && *value != "" && *value != json!({}));
        }
        // A script is kept as a list of lines, which must stay one below the other.
        let layout = JsonLayout::new(LINE_WIDTH).expanding(|key| key.to_lowercase().ends_with("script"));
        Imported { pipeline: layout.write(&file), data: self.shared.data, report: self.report }
    }
}

/// The conditions go on the first stage of a chain, and `on_error` on each that can reject a record.
fn add_common_settings(
    chain: &mut [Json],
    settings: &Settings<'_>,
    errors: &ErrorOutput,
) -> Result<(), Obstacle> {
    let on_error = errors.on_error(&settings.choice("stageOnRecordError", "TO_ERROR")?);
    let conditions = [
        ("required_fields", settings.fields("stageRequiredFields")?),
        ("preconditions", settings.list("stageRecordPreconditions")),
    ];
    for (index, link) in chain.iter_mut().enumerate() {
        for (key, common) in &conditions {
            let own = link[key].as_array().into_iter().flatten().filter_map(Json::as_str);
            let common = if index == 0 { &common[..] } else { &[] }.iter().map(String::as_str);
            // A pattern cannot be a required field, since no record has a field of that name.
            let all: IndexSet<&str> = common.chain(own.filter(|field| !fields::is_pattern(field))).collect();
            link[key] = if all.is_empty() { Json::Null } else { Vec::from_iter(all).into() };
        }
        let has_conditions = conditions.iter().any(|(key, _)| !link[key].is_null());
        if has_conditions || !INFALLIBLE.iter().any(|kind| link["type"] == *kind) {
            link["on_error"] = on_error.into();
        }
    }
    Ok(())
}
