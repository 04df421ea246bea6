//! A pipeline file that has been checked, and from which each run gets fresh stages.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use pipeline_api::{
    Boundedness, DestinationProperties, Environment, Network, Result, RunContext, RunError, Stop,
    StoragePrefix, digest,
};
use pipeline_config::{Diagnostics, Findings, document};
use pipeline_expression::Scope;
use serde_json::Value as Json;

use crate::{
    config::{
        catalog::Catalog,
        invocation::{Invocation, is_job, scope_of},
        settings::NotifySettings,
    },
    plan::{pipeline::Plan, planned_stage::PlannedStage, planner::Planner, routes::RouteMap},
    state::{
        owner::StateOwner,
        records::run::{RunRecord, id_of},
        store::store_name,
    },
};

/// The date and time of a second since 1970.
pub fn in_utc(second: i64) -> DateTime {
    Offset::UTC.to_datetime(Timestamp::from_second(second).unwrap_or_default())
}

/// What is known of a stage without building it again.
pub struct StageOutline {
    pub name: String,
    pub kind: &'static str,
    pub is_origin: bool,
    pub(crate) is_incremental: bool,
    pub(crate) boundedness: Boundedness,
    /// For a destination.
    pub destination: Option<DestinationProperties>,
    /// What an incremental origin is sure to find.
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
    routes: RouteMap,
    warnings: Diagnostics,
    error_path: Option<String>,
    notify: Option<NotifySettings>,
    destination_with_repeats: Option<String>,
    fingerprint: BTreeMap<String, String>,
}

impl Definition {
    pub fn load(path: &Path, invocation: Invocation, catalog: &'static Catalog) -> Result<Self, Diagnostics> {
        Self::parse(path, &document::read("pipeline", path, &invocation.files)?, invocation, catalog)
    }

    /// Checks `text` as if it were the file at `path`.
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
        // Planned with the clock stopped, so that a date in a path changes neither the name of the store
        // nor whether an interrupted run may resume.
        let mut found = findings.clone();
        let mut at_rest = invocation.clone();
        at_rest.inherited.values_mut().for_each(|given| given.value.clone_from(&given.at_rest));
        let Some(plan) = Planner::plan(&file, &at_rest, scope.clone(), catalog, &mut found) else {
            return Err(found.finish());
        };
        let outline = |planned: &PlannedStage| StageOutline {
            name: planned.name.clone(),
            kind: planned.kind,
            is_origin: planned.is_origin(),
            is_incremental: planned.is_incremental,
            boundedness: planned.origin_properties().map(|origin| origin.boundedness).unwrap_or_default(),
            destination: planned.destination_properties(),
            guarantee: planned.origin_properties().and_then(|properties| properties.guarantee),
        };
        let stages = plan.stages.iter().map(outline).collect();
        Ok(Self {
            file,
            findings,
            scope,
            invocation,
            catalog,
            stages,
            routes: RouteMap::of(&plan.stages),
            warnings: found.finish(),
            destination_with_repeats: plan.destination_with_repeats().map(str::to_owned),
            error_path: plan.errors.map(|errors| errors.path),
            notify: plan.notify,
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

    /// Each stage comes after those that it reads.
    pub fn stages(&self) -> &[StageOutline] {
        &self.stages
    }

    pub(crate) fn routes(&self) -> &RouteMap {
        &self.routes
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

    pub fn notify(&self) -> Option<&NotifySettings> {
        self.notify.as_ref()
    }

    /// Why `--follow` cannot be used, if it cannot.
    pub fn obstacle_to_following(&self) -> Option<String> {
        if !self.stages.iter().any(|stage| stage.is_incremental) {
            return Some("--follow needs an origin that can tell what is new: set its `incremental`, or use one that never ends, such as a cdc_origin".into());
        }
        self.destination_with_repeats.as_ref().map(|stage| {
            format!("--follow would give `{stage}` the same records again and again: make its origin `incremental`")
        })
    }

    /// Whether every origin leaves out what earlier runs read.
    pub fn reads_only_what_is_new(&self) -> bool {
        self.stages.iter().all(|stage| stage.is_incremental)
    }

    /// The destinations that build on what they have had, and so suffer if a run goes on past records that they lack.
    pub(crate) fn updating_destinations(&self) -> Vec<&str> {
        let updates = |stage: &&StageOutline| stage.destination.as_ref().is_some_and(|it| !it.replaces());
        self.stages.iter().filter(updates).map(|stage| stage.name.as_str()).collect()
    }

    /// The owner of a stage's state entries. The stage may also be one that a mode has added to the plan.
    pub(crate) fn state_owner(&self, stage: &str) -> StateOwner {
        let is_origin = self.stages.iter().any(|known| known.is_origin && known.name == stage);
        if is_origin { StateOwner::Origin(stage.into()) } else { StateOwner::Stage(stage.into()) }
    }

    pub fn stop(&self) -> &Stop {
        &self.invocation.stop
    }

    /// A digest of the settings that decide what the pipeline does.
    pub fn fingerprint_digest(&self) -> String {
        digest(&format!("{:?}", self.fingerprint))
    }

    /// Whether the run had the settings that this definition has.
    pub fn has_settings_of(&self, run: &RunRecord) -> bool {
        run.fingerprint == self.fingerprint
    }

    pub(crate) fn fingerprint(&self) -> &BTreeMap<String, String> {
        &self.fingerprint
    }

    /// Progress belongs to one pipeline, environment and set of targets, which this name stands for.
    pub(crate) fn store_name(&self) -> String {
        let locations =
            self.stages.iter().filter_map(|stage| stage.destination.as_ref()?.location.as_deref());
        let targets: BTreeSet<&str> = locations.collect();
        store_name(self.name(), self.environment(), &serde_json::json!([self.name(), targets]))
    }

    pub(crate) fn run_context(&self) -> RunContext {
        RunContext {
            identity: digest(&self.store_name()),
            stop: self.stop().clone(),
            ..RunContext::default()
        }
    }

    /// The record of a run of this pipeline that starts now.
    pub(crate) fn new_run(&self, full: bool) -> RunRecord {
        RunRecord::new(full, self.fingerprint.clone())
    }

    /// Fresh stages for a run. Their expressions see the run's id and start time, even when the run is resumed.
    pub(crate) fn plan_for(&self, run: &RunRecord) -> Result<Plan> {
        self.plan_started_at(id_of(run), run.started)
    }

    /// Fresh stages for a command that starts no run.
    pub(crate) fn plan_for_now(&self) -> Result<Plan> {
        self.plan_started_at(0, Timestamp::now().as_second())
    }

    pub(crate) fn plan_started_at(&self, run_id: u128, second: i64) -> Result<Plan> {
        self.plan_in(Scope { run_id, started: in_utc(second), ..self.scope.clone() })
    }

    /// Fresh stages whose clock is set to this second, for a test case.
    pub(crate) fn plan_with_clock(&self, second: i64) -> Result<Plan> {
        let clock_shift = Timestamp::from_second(second).unwrap_or_default().duration_since(Timestamp::now());
        self.plan_in(Scope { started: in_utc(second), clock_shift, ..self.scope.clone() })
    }

    /// Fresh stages for another run id, user and host, at a time that differs from now in every part.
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
