//! The pipeline file: read, checked, and built into stages.

mod case_origin;
mod catalog;
mod graph;
mod parameters;
mod placeholder;
mod plan;
mod planner;
mod preconditions;
mod reader;
mod safety;
mod schema;
mod settings;
mod streams;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use pipeline_api::{
    Batch, DestinationProperties, Environment, Network, Result, RunContext, RunError, Stage, Stop,
    StoragePrefix, Tally, digest,
};
use pipeline_config::{Diagnostics, Findings, PipelineFiles, document};
use pipeline_data::Value;
use pipeline_expression::Scope;
use serde_json::Value as Json;

use self::planner::Planner;
use crate::{
    PastRun,
    replay::Node,
    shard::{Phases, is_inbox},
};

pub use self::{
    catalog::Catalog,
    placeholder::PlaceholderSettings,
    reader::SettingsReader,
    schema::{common_schema, editor_schema, file_schema},
    settings::{Connection, NetworkSettings},
};
pub(crate) use self::{
    graph::Edge,
    plan::{ErrorOutput, Plan, PlannedStage, Tolerance},
    preconditions::Preconditions,
    settings::OnError,
    streams::{Feed, divide as divide_into_streams, upstream},
};

/// Whether a settings file describes a job, and not a pipeline.
pub fn is_job(file: &Json) -> bool {
    file.get("steps").is_some() && file.get("stages").is_none()
}

/// What the expressions of the file at `path` can see before its parameters are bound.
pub fn scope_of(path: &Path, file: &Json, invocation: &Invocation) -> Scope {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    Scope {
        pipeline: file["name"].as_str().unwrap_or(&stem).to_owned(),
        folder: std::path::absolute(path)
            .ok()
            .and_then(|path| Some(path.parent()?.to_owned()))
            .unwrap_or_default(),
        user: invocation.user.clone(),
        host: invocation.host.clone(),
        ..Scope::default()
    }
}

/// The name under which the state of a pipeline or a job is stored.
pub fn store_name(name: &str, environment: Environment, identity: &Json) -> String {
    let readable: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
    format!("{readable}.{environment}.{}", &digest(&identity.to_string())[..16])
}

pub fn in_utc(second: i64) -> DateTime {
    Offset::UTC.to_datetime(Timestamp::from_second(second).unwrap_or_default())
}

/// What the command line says about a pipeline.
#[derive(Clone, Default)]
pub struct Invocation {
    pub environment: Environment,
    pub parameters: Vec<(String, String)>,
    /// A job's values, for those of the parameters that the pipeline declares.
    pub inherited: BTreeMap<String, Inherited>,
    /// The longest that a server may stay silent, unless the file says otherwise.
    pub patience: Option<Duration>,
    /// For a test case: by stage, the records that stand in for an origin's or a lookup's own.
    pub given: Option<Arc<BTreeMap<String, Batch>>>,
    pub files: PipelineFiles,
    pub user: String,
    pub host: String,
    pub stop: Stop,
}

impl Invocation {
    /// What the settings of a file at `path` would see, and the required parameters that have no value.
    pub fn bind(&self, path: &Path, file: &Json) -> (Scope, Vec<String>) {
        let mut scope = scope_of(path, file, self);
        let unset = parameters::bind(file, self, &mut scope, &mut Findings::default());
        (scope, unset)
    }
}

#[derive(Clone)]
pub struct Inherited {
    pub value: Value<'static>,
    /// What it is with the clock stopped.
    pub at_rest: Value<'static>,
    pub is_from_data: bool,
}

pub struct StageOutline {
    pub name: String,
    pub kind: &'static str,
    pub is_origin: bool,
    pub(crate) is_incremental: bool,
    /// For a destination.
    pub destination: Option<DestinationProperties>,
    /// For an incremental origin.
    pub guarantee: Option<String>,
}

/// A pipeline file without errors, for one environment and one set of parameters.
pub struct Definition {
    file: Json,
    findings: Findings,
    scope: Scope,
    invocation: Invocation,
    catalog: &'static Catalog,
    stages: Vec<StageOutline>,
    nodes: Vec<Node>,
    warnings: Diagnostics,
    error_path: Option<String>,
    repeater: Option<String>,
    fingerprint: BTreeMap<String, String>,
}

impl Definition {
    pub fn load(path: &Path, invocation: Invocation, catalog: &'static Catalog) -> Result<Self, Diagnostics> {
        Self::parse(path, &document::read("pipeline", path, &invocation.files)?, invocation, catalog)
    }

    /// As if the text were in a file at `path`.
    pub fn parse(
        path: &Path,
        text: &str,
        invocation: Invocation,
        catalog: &'static Catalog,
    ) -> Result<Self, Diagnostics> {
        let (file, mut findings) = document::parse(path, text)?;
        if is_job(&file) {
            findings.error(
                &Default::default(),
                "this is a job, and a pipeline is needed here; name one of its pipelines",
            );
            return Err(findings.finish());
        }
        let scope = scope_of(path, &file, &invocation);
        // Planned with the clock stopped, so that a date in a path changes neither whose progress this is
        // nor whether an interrupted run may resume.
        let (mut found, mut at_rest) = (findings.clone(), invocation.clone());
        at_rest.inherited.values_mut().for_each(|given| given.value.clone_from(&given.at_rest));
        let Some(plan) = Planner::plan(&file, &at_rest, scope.clone(), catalog, &mut found) else {
            return Err(found.finish());
        };
        let outline = |planned: &PlannedStage| StageOutline {
            name: planned.name.clone(),
            kind: planned.kind,
            is_origin: matches!(planned.stage, Stage::Origin(_)),
            is_incremental: planned.is_incremental,
            destination: planned.destination_properties(),
            guarantee: if let Stage::Origin(origin) = &planned.stage {
                origin.properties().guarantee
            } else {
                None
            },
        };
        let stages = plan.stages.iter().map(outline).collect();
        Ok(Self {
            file,
            findings,
            scope,
            invocation,
            catalog,
            stages,
            nodes: plan.stages.iter().map(Node::of).collect(),
            warnings: found.finish(),
            repeater: plan.repeater().map(str::to_owned),
            error_path: plan.errors.map(|errors| errors.path),
            fingerprint: plan.fingerprint,
        })
    }

    pub fn name(&self) -> &str {
        &self.scope.pipeline
    }

    pub fn environment(&self) -> Environment {
        self.invocation.environment
    }

    pub fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.file["parameters"].as_object().into_iter().flatten().map(|(name, _)| name.as_str())
    }

    /// Each after those that it reads.
    pub fn stages(&self) -> &[StageOutline] {
        &self.stages
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn storage_prefix(&self, prefix: &str) -> Result<StoragePrefix> {
        let network = Network { stop: self.stop().clone(), ..Network::default() };
        StoragePrefix::new(prefix, &network, self.catalog.open_storage).map_err(RunError::new)
    }

    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// Where rejected records go.
    pub fn error_path(&self) -> Option<&str> {
        self.error_path.as_deref()
    }

    /// Why `--follow` cannot be used, if it cannot.
    pub fn obstacle_to_following(&self) -> Option<String> {
        match &self.repeater {
            _ if !self.stages.iter().any(|stage| stage.is_incremental) => Some(
                "--follow needs an origin that can tell what is new: set its `incremental`, or use a cdc_origin".into(),
            ),
            repeater => repeater.as_ref().map(|stage| {
                format!("--follow would give `{stage}` the same records again and again: make its origin `incremental`")
            }),
        }
    }

    /// Why it cannot be run in shards, if it cannot. Only a driver can shuffle.
    pub fn obstacle_to_sharding(&self, can_shuffle: bool) -> Option<String> {
        self.plan(0, 0).map_err(|error| error.message).and_then(|plan| Phases::of(&plan, can_shuffle)).err()
    }

    /// Whether every origin leaves out what earlier runs read.
    pub fn reads_only_what_is_new(&self) -> bool {
        self.stages.iter().all(|stage| stage.is_incremental)
    }

    /// The records that its origins have read, or that have come through a shuffle.
    pub(crate) fn read_in(&self, tally: &Tally) -> u64 {
        let is_origin = |name: &str| {
            is_inbox(name) || self.stages.iter().any(|stage| stage.is_origin && stage.name == name)
        };
        tally.0.iter().filter(|(name, _)| is_origin(name)).map(|(_, counts)| counts.input).sum()
    }

    /// The name under which a stage's marks are saved. A `.`, which no stage's name holds, marks an origin's.
    pub(crate) fn mark_owner(&self, stage: &str) -> String {
        let is_origin = self.stages.iter().any(|known| known.is_origin && known.name == stage);
        format!("{}{stage}", if is_origin { "." } else { "" })
    }

    pub fn stop(&self) -> &Stop {
        &self.invocation.stop
    }

    /// A digest of the settings that decide what it does.
    pub fn fingerprint_digest(&self) -> String {
        digest(&format!("{:?}", self.fingerprint))
    }

    pub fn is_that_of(&self, run: &PastRun) -> bool {
        run.fingerprint == self.fingerprint
    }

    pub(crate) fn fingerprint(&self) -> &BTreeMap<String, String> {
        &self.fingerprint
    }

    /// Progress belongs to one pipeline, environment and set of targets, which this name stands for.
    pub(crate) fn store_name(&self) -> String {
        let locations =
            self.stages.iter().filter_map(|stage| stage.destination.as_ref()?.location.as_deref());
        let targets: std::collections::BTreeSet<&str> = locations.collect();
        store_name(self.name(), self.environment(), &serde_json::json!([self.name(), targets]))
    }

    pub(crate) fn run_context(&self) -> RunContext {
        RunContext { identity: digest(&self.store_name()), ..RunContext::default() }
    }

    /// Fresh stages for the run with this id, which started at this second.
    pub(crate) fn plan(&self, run_id: u128, started: i64) -> Result<Plan> {
        self.plan_in(Scope { run_id, started: in_utc(started), ..self.scope.clone() })
    }

    /// The stages of a run whose clock starts at this second.
    pub(crate) fn plan_at(&self, second: i64) -> Result<Plan> {
        let clock_shift = Timestamp::from_second(second).unwrap_or_default().duration_since(Timestamp::now());
        self.plan_in(Scope { started: in_utc(second), clock_shift, ..self.scope.clone() })
    }

    /// The stages of a run by someone else, elsewhere, and at a time that differs from now in every part.
    pub(crate) fn plan_twin(&self) -> Result<Plan> {
        let clock_shift = jiff::SignedDuration::from_millis(((403 * 24 + 13) * 3600 + 61) * 1000 + 1);
        let started = Offset::UTC.to_datetime(Timestamp::now() + clock_shift);
        let [user, host] = [&self.scope.user, &self.scope.host].map(|name| format!("not {name}"));
        self.plan_in(Scope { run_id: u128::MAX, started, clock_shift, user, host, ..self.scope.clone() })
    }

    fn plan_in(&self, scope: Scope) -> Result<Plan> {
        let mut findings = self.findings.clone();
        Planner::plan(&self.file, &self.invocation, scope, self.catalog, &mut findings)
            .ok_or_else(|| RunError::new(findings.finish().to_string()))
    }
}
