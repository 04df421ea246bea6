//! Builds the stages that a pipeline file describes, ready to run.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::{Action, Builder, Location, Role, Secret, Stage, StageType, digest};
use pipeline_config::{Findings, OneOrMany, Pointer, Policy, connection_settings};
use pipeline_data::did_you_mean;
use pipeline_expression::{Scope, Template};
use serde_json::Value as Json;

use crate::{
    config::{
        catalog::Catalog,
        groups::{expansion::expand, listing::StageEntry, settings::is_group},
        invocation::Invocation,
        placeholder::placeholder_wiring,
        reader::SettingsReader,
        schema::{common_schema, file_schema, stage_schema},
        settings::{CommonSettings, ErrorSettings, OnError},
    },
    plan::{
        case_origin::CaseOrigin,
        error_output::{ErrorOutput, Tolerance},
        graph::{Edge, Graph, Vertex},
        pipeline::Plan,
        planned_stage::PlannedStage,
        preconditions::Preconditions,
        safety,
        streams::divide_into_streams,
    },
};

/// The default limit on workers: one origin thread cannot feed more than four.
const MAX_DEFAULT_WORKERS: usize = 4;

pub(crate) struct Planner<'a> {
    reader: SettingsReader<'a>,
    fingerprint: BTreeMap<String, String>,
}

impl<'a> Planner<'a> {
    /// `None` means that `findings` holds at least one error.
    pub(crate) fn plan(
        file: &'a Json,
        invocation: &Invocation,
        scope: Scope,
        catalog: &'static Catalog,
        findings: &'a mut Findings,
    ) -> Option<Plan> {
        if is_group(file) {
            let message =
                r#"this is a group; use it from a pipeline, in a stage with "type": "group" and a `file`"#;
            findings.error(&Pointer::default(), message);
            return None;
        }
        let reader = SettingsReader::new(file, file_schema(), invocation, scope, catalog, findings);
        let mut planner = Self { reader, fingerprint: BTreeMap::new() };
        planner.read_policy();
        let (errors, notify) = (planner.error_output(), planner.reader.notify());
        planner.reader.context.error_path = errors.as_ref().map(|errors| errors.path.clone());
        let stages = planner.stages(errors.as_ref())?;
        (planner.reader.findings.error_count() == 0).then_some(Plan {
            stages,
            errors,
            notify,
            fingerprint: planner.fingerprint,
        })
    }

    /// Outside PROD, a connection that the pipeline writes to counts as not production, so that no lookup may send it a
    /// sensitive key. Two kinds are exempt: a connection that an origin reads too, and one that is marked as
    /// production.
    fn mark_targets_as_not_production(&mut self, entries: &[StageEntry]) {
        let SettingsReader { file, catalog, context, .. } = &mut self.reader;
        if context.environment.is_production() {
            return;
        }
        let (mut sources, mut targets) = (Vec::new(), Vec::new());
        for StageEntry { settings, bindings, .. } in entries {
            let Some(stage) = settings else { continue };
            let Some(kind) = catalog.type_of(stage).filter(|kind| kind.role != Role::Processor) else {
                continue;
            };
            for key in connection_settings(&(kind.schema)()) {
                let evaluated =
                    stage[key].as_str().and_then(|text| Template::evaluate_once(text, &bindings.scope).ok());
                let Some(given) = evaluated.map(|value| value.into_text().into_owned()) else { continue };
                let is_production = file["connections"][&given]["production"] == true;
                let url = context.connections.get(&given).cloned().unwrap_or(Some(Secret::from(given)));
                if kind.role == Role::Origin {
                    sources.extend(url);
                } else if !is_production {
                    targets.extend(url);
                }
            }
        }
        context.non_production.extend(targets.into_iter().filter(|url| !sources.contains(url)));
    }

    fn read_policy(&mut self) {
        let Some(path) = self.reader.section::<String>("policy") else { return };
        match Policy::load(
            &self.reader.context.scope.folder.join(path),
            &self.reader.context.scope,
            &self.reader.context.files,
        ) {
            Ok(policy) => self.reader.context.policy = Some(Arc::new(policy)),
            Err(faults) => self.reader.findings.include(&Pointer::default().join("policy"), &faults),
        }
    }

    fn error_output(&mut self) -> Option<ErrorOutput> {
        let ErrorSettings { mut path, max } = self.reader.section("errors")?;
        let at = Pointer::default().join("errors");
        let tolerance = Tolerance::parse(max);
        if tolerance.is_none() {
            self.reader
                .findings
                .error(&at.join("max"), "`max` is a number of records, or a share such as \"1%\"");
        }
        let storage = (self.reader.catalog.open_storage)(&path, &self.reader.context.network);
        if !path.ends_with('/') && storage.is_ok_and(|storage| storage.is_folder(&Location::parse(&path))) {
            path.push('/');
        }
        // The path is checked even if `max` is faulty, so that both faults are reported.
        let output = ErrorOutput::new(
            path,
            tolerance.unwrap_or(Tolerance::Unlimited),
            self.reader.context.network.clone(),
            self.reader.catalog.open_storage,
        );
        let output = output.map_err(|cause| self.reader.findings.error(&at.join("path"), cause)).ok();
        tolerance.and(output)
    }

    fn stages(&mut self, errors: Option<&ErrorOutput>) -> Option<Vec<PlannedStage>> {
        let entries = expand(&mut self.reader)?;
        self.mark_targets_as_not_production(&entries);
        let (vertices, mut stages): (Vec<Vertex>, Vec<Option<PlannedStage>>) =
            entries.into_iter().map(|entry| self.stage(entry)).unzip();
        let graph = Graph::connect(&vertices, self.reader.findings);
        let is_incremental_origin = |index: &usize| {
            stages[*index]
                .as_ref()
                .and_then(PlannedStage::origin_properties)
                .is_some_and(|origin| origin.is_incremental)
        };
        let origins: Vec<usize> = (0..stages.len()).filter(is_incremental_origin).collect();
        for (index, planned) in stages.iter_mut().enumerate() {
            if let Some(planned) = planned {
                planned.is_incremental =
                    origins.iter().any(|&origin| origin == index || graph.leads(origin, index));
            }
        }
        safety::check(&vertices, &stages, &graph, errors, self.reader.findings);

        let renumber = |edge: &Edge| {
            Some(Edge { stage: graph.order.iter().position(|&stage| stage == edge.stage)?, ..*edge })
        };
        let ordered = graph.order.iter().map(|&index| {
            let inputs = graph.inputs[index].iter().map(renumber).collect::<Option<Vec<Edge>>>()?;
            let wiring: Vec<String> = (graph.inputs[index].iter())
                .map(|edge| format!("{}.{}", vertices[edge.stage].name, edge.lane))
                .collect();
            self.fingerprint
                .insert(format!("`input` of stage `{}`", vertices[index].name), digest(&wiring.join(" ")));
            let is_read = |action: &Action| {
                vertices[index].role == Some(Role::Destination)
                    && graph
                        .inputs
                        .iter()
                        .flatten()
                        .any(|edge| *edge == Edge { stage: index, lane: *action as usize })
            };
            let routed = Action::ALL.into_iter().filter(is_read).collect();
            Some(PlannedStage {
                inputs,
                routed,
                is_lane_reader: graph.is_lane_reader[index],
                ..stages[index].take()?
            })
        });
        let mut stages: Vec<PlannedStage> = ordered.collect::<Option<_>>()?;
        divide_into_streams(&mut stages);
        Some(stages)
    }

    /// A faulty stage is not built, but still has a vertex, so that the wiring around it can be checked.
    fn stage(&mut self, entry: StageEntry) -> (Vertex, Option<PlannedStage>) {
        let StageEntry { name, settings, pointer, bindings, inputs } = entry;
        let mut vertex = Vertex { name, pointer, role: None, inputs, lanes: None, has_sides: true };
        let Some(entry) = &settings else { return (vertex, None) };
        self.reader.context.scope = bindings.scope;
        self.reader.unset = bindings.unset;
        let names = || self.reader.catalog.stages().map(|known| known.name);
        let kind = self.reader.catalog.type_of(entry);
        if let (None, Some(name)) = (kind, entry["type"].as_str()) {
            self.reader.findings.error(
                &vertex.pointer.join("type"),
                format!("unknown stage type `{name}`{}", did_you_mean(name, names())),
            );
        }
        vertex.role = kind.map(|kind| kind.role);
        vertex.lanes = (vertex.role == Some(Role::Origin)).then(Vec::new);
        if let Some((role, lanes)) = placeholder_wiring(entry) {
            vertex.role = Some(role);
            vertex.lanes = lanes;
        }
        let common_schema = common_schema();
        let schema = kind.map_or_else(|| common_schema.clone(), stage_schema);
        let planned =
            self.reader.check(entry, &schema, &vertex.pointer).zip(kind).and_then(|(mut settings, kind)| {
                let common: CommonSettings = serde_json::from_value(settings.clone()).ok()?;
                settings.as_object_mut()?.retain(|key, _| common_schema["properties"].get(key).is_none());
                self.build(kind, &common, settings, &vertex)
            });
        let stage = planned.as_ref().map(|planned| &planned.stage);
        vertex.has_sides = stage
            .is_none_or(|stage| matches!(stage, Stage::BlockingOperator(operator) if operator.has_sides()));
        match stage {
            Some(Stage::BlockingOperator(_)) => vertex.lanes = Some(Vec::new()),
            Some(Stage::Processor(processor)) => vertex.lanes = Some(processor.properties().lanes),
            Some(Stage::Destination(destination)) => {
                let actions: &[Action] =
                    if destination.properties().actions.is_some() { &Action::ALL } else { &[] };
                vertex.lanes = Some(actions.iter().map(|action| action.name().to_owned()).collect());
            }
            _ => {}
        }
        (vertex, planned)
    }

    fn build(
        &mut self,
        kind: &StageType,
        common: &CommonSettings,
        settings: Json,
        vertex: &Vertex,
    ) -> Option<PlannedStage> {
        let name = vertex.name.as_str();
        let entries = settings.as_object().into_iter().flatten();
        let has_errors = !self.reader.file["errors"].is_null();
        let mut builder = Builder {
            inputs: common.input.iter().flat_map(OneOrMany::items).map(|input| input.0.clone()).collect(),
            fingerprint: entries.map(|(key, value)| (format!("`{key}`"), value.to_string())).collect(),
            ..self.reader.builder("stage", name, vertex.pointer.clone())
        };
        builder.depends_on("type", &common.kind.0);
        if common.on_error == Some(OnError::ToError) && !has_errors {
            builder.report_error(
                &["on_error"],
                "`to_error` needs an error output; add `errors` to the pipeline",
            );
        }
        let preconditions = Preconditions::build(common, &mut builder);
        let stage = match (kind.build)(settings, &mut builder)? {
            Stage::Origin(real) if builder.is_case() => {
                Stage::Origin(Box::new(CaseOrigin::replacing(&*real, &mut builder)))
            }
            stage => stage,
        };
        if matches!(&stage, Stage::BlockingOperator(operator) if operator.has_sides())
            && vertex.inputs.as_ref().is_some_and(|inputs| inputs.len() > builder.inputs.len())
        {
            let message = "each side must be one output, and a group gives several here; merge them in a stage before this one";
            builder.report_error(&["input"], message);
        }
        let workers = common.workers.unwrap_or_else(|| match &stage {
            Stage::Processor(processor) if processor.properties().is_costly => {
                std::thread::available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_WORKERS)
            }
            _ => 1,
        });
        if workers > 1 && !matches!(&stage, Stage::Processor(processor) if processor.fork().is_some()) {
            builder.report_error(
                &["workers"],
                "this stage must see every record itself, so it cannot have several workers",
            );
        }
        let settings = builder.fingerprint.into_iter();
        self.fingerprint.extend(
            settings.map(|(setting, value)| (format!("{setting} of stage `{name}`"), digest(&value))),
        );
        let on_error = common.on_error.unwrap_or(if has_errors { OnError::ToError } else { OnError::Stop });
        Some(PlannedStage { workers, ..PlannedStage::new(name, kind.name, stage, on_error, preconditions) })
    }
}
