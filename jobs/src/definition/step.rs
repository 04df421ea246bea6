//! Builds one step of a job from its settings.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use pipeline_api::{Batch, Builder, Result, digest};
use pipeline_config::{Diagnostics, Formula, Interval, document::fatal};
use pipeline_connectors::{SqlRequest, SqlSource, SqlStep};
use pipeline_data::{Value, did_you_mean};
use pipeline_engine::{Catalog, Definition, Inherited, Invocation, SettingsReader};
use pipeline_expression::{Scope, Template};
use serde_json::Value as Json;

use super::{
    outline::{RESULT_NAMES, StepKind, step_pointer},
    settings::{StepSettings, step_schema},
};

const DEFAULT_RETRY_PAUSE: Duration = Duration::from_secs(10);

pub(crate) enum BuiltStep {
    Ready(Box<Step>),
    /// The step's `when` doesn't hold.
    Skipped,
}

pub(crate) struct Step {
    pub work: Work,
    pub retries: u32,
    pub retry_pause: Duration,
    pub timeout: Option<Duration>,
    /// A digest of what the step does. It is empty for a pipeline, whose own fingerprint is used.
    pub fingerprint: String,
}

pub(crate) enum Work {
    Pipeline(Box<PipelineCall>),
    Sql(Box<SqlStep>),
    Command { arguments: Vec<String>, variables: Vec<(String, String)> },
}

/// What a step is built with, besides its own settings.
pub(super) struct StepContext {
    pub index: usize,
    pub kind: StepKind,
    /// False while the job is only being checked, when the earlier steps have no results yet.
    pub has_results: bool,
    /// The invocation of the step's pipeline, with the job's parameters.
    pub invocation: Invocation,
    /// The step's scope with the clock stopped, from which its pipeline's fingerprint is made.
    pub stopped_clock_scope: Arc<Scope>,
    /// The job's parameters that have no value. A step that follows a failure is built only if it needs none of them.
    pub unset: Vec<String>,
}

pub(crate) struct PipelineCall {
    path: PathBuf,
    invocation: Invocation,
    /// The parameters that the step names, which the pipeline must declare.
    parameter_names: Vec<String>,
    /// The job's parameters that have no value, and for which the step gives none.
    unset: Vec<String>,
    catalog: &'static Catalog,
}

impl Step {
    /// Whether both steps, built from the same settings, would do the same.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (&self.work, &other.work) {
            (Work::Pipeline(own), Work::Pipeline(other)) => {
                own.path == other.path && own.values().eq(other.values())
            }
            _ => self.fingerprint == other.fingerprint,
        }
    }
}

impl PipelineCall {
    fn values(&self) -> impl Iterator<Item = &Value<'static>> {
        self.invocation.inherited.values().map(|inherited| &inherited.value)
    }

    /// The pipeline is asked to stop after `timeout`, and waits no longer than that for any server.
    pub(crate) fn load(&self, timeout: Option<Duration>) -> Result<Definition, Diagnostics> {
        let stop =
            self.invocation.stop.until(timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
        // Each load reads the pipeline's files anew.
        let invocation = Invocation { stop, timeout, files: Default::default(), ..self.invocation.clone() };
        let definition = Definition::load(&self.path, invocation, self.catalog)?;
        let declared = || definition.parameter_names();
        if let Some(name) = declared().find(|name| self.unset.iter().any(|unset| unset == name)) {
            return Err(fatal(
                &self.path,
                None,
                format!("it takes the job's parameter `{name}`, which has no value"),
            ));
        }
        let Some(name) = self.parameter_names.iter().find(|name| declared().all(|known| known != *name))
        else {
            return Ok(definition);
        };
        let message = format!(
            "the job gives it `{name}`, which is not declared under `parameters`{}",
            did_you_mean(name, declared())
        );
        Err(fatal(&self.path, None, message))
    }
}

/// `None` if the step has a fault, which is reported to `reader`, or if it needs results that are not known yet.
pub(super) fn build(file: &Json, context: StepContext, reader: &mut SettingsReader<'_>) -> Option<BuiltStep> {
    let StepContext { index, kind, has_results, mut invocation, stopped_clock_scope, unset } = context;
    let catalog = reader.catalog;
    let entry = &file["steps"][index];
    let name = entry["name"].as_str().unwrap_or_default();
    if let Some(when) = entry.get("when").filter(|when| !when.is_null()) {
        let mut builder = reader.builder("step", name, step_pointer(index));
        let condition = builder.condition(&["when"], &Formula(when.clone()));
        if needs_any(&unset, &builder) || (has_results && condition.is_none()) {
            return None;
        }
        // The step may be skipped, so the job can start without its secrets.
        if condition.as_ref().is_some_and(reads_results) {
            builder.context.requires_secrets = false;
            invocation.requires_secrets = false;
        }
        if let Some(condition) = condition.filter(|it| has_results || !reads_results(it))
            && !condition_holds(&condition, &mut builder)?
        {
            // A skipped step is not checked further, since its files may exist only in another environment.
            return Some(BuiltStep::Skipped);
        }
    }
    let settings = reader.check(entry, &step_schema(), &step_pointer(index))?;
    let builder = &mut reader.builder("step", name, step_pointer(index));
    let settings: StepSettings = builder.check(&[], serde_json::from_value(settings))?;
    let mut duration = |key, interval: &Option<Interval>| {
        builder.check(&[key], interval.as_ref().map(Interval::duration).transpose())
    };
    let retry_pause = duration("retry_pause", &settings.retry_pause);
    let timeout = duration("timeout", &settings.timeout);
    let work = match kind {
        StepKind::Pipeline => {
            let path = builder.beside_pipeline(settings.pipeline.as_deref()?);
            if !path.is_file() {
                return builder.error(&["pipeline"], format!("there is no file {}", path.display()));
            }
            let value = |(name, formula): (&String, _)| {
                Some((
                    name.clone(),
                    evaluate_parameter(name, formula, has_results, &stopped_clock_scope, builder)?,
                ))
            };
            let parameters: Vec<Option<_>> = settings.parameters.iter().map(value).collect();
            invocation.inherited.extend(parameters.into_iter().collect::<Option<Vec<_>>>()?);
            Work::Pipeline(
                PipelineCall {
                    path,
                    invocation,
                    parameter_names: settings.parameters.keys().cloned().collect(),
                    unset: unset
                        .iter()
                        .filter(|name| !settings.parameters.contains_key(*name))
                        .cloned()
                        .collect(),
                    catalog,
                }
                .into(),
            )
        }
        StepKind::Statements | StepKind::Query => {
            Work::Sql(SqlStep::build(sql_request(&settings, has_results, builder)?, builder)?.into())
        }
        StepKind::Command => command(&settings, builder)?,
    };
    if needs_any(&unset, builder) {
        return None;
    }
    // The earlier steps' results are left out of the fingerprint. Any that the step reads show in its own settings.
    for name in RESULT_NAMES {
        builder.fingerprint.remove(&format!("the parameter `{name}`"));
    }
    Some(BuiltStep::Ready(Box::new(Step {
        work,
        retries: settings.retries.unwrap_or(0),
        retry_pause: retry_pause?.unwrap_or(DEFAULT_RETRY_PAUSE),
        timeout: timeout?,
        fingerprint: match kind {
            StepKind::Pipeline => String::new(),
            _ => digest(&format!("{:?}", builder.fingerprint)),
        },
    })))
}

/// Whether an expression that `builder` has compiled reads one of these parameters.
fn needs_any(parameters: &[String], builder: &Builder<'_>) -> bool {
    parameters.iter().any(|name| builder.fingerprint.contains_key(&format!("the parameter `{name}`")))
}

fn reads_results(template: &Template) -> bool {
    template.names().iter().any(|name| RESULT_NAMES.contains(&name.as_str()))
}

fn condition_holds(condition: &Template, builder: &mut Builder<'_>) -> Option<bool> {
    if !condition.fields().is_empty() {
        return builder
            .error(&["when"], "a step has no record; its condition can read parameters and `steps`");
    }
    let verdicts = condition.test(&Batch::new(Vec::new(), Arc::default(), vec![0]));
    match verdicts.failures.first() {
        Some(failure) => builder.error(&["when"], &failure.fault),
        None => Some(verdicts.holds.value(0)),
    }
}

fn evaluate_parameter(
    name: &str,
    formula: &Formula,
    has_results: bool,
    stopped_clock_scope: &Arc<Scope>,
    builder: &mut Builder<'_>,
) -> Option<Inherited> {
    let at = ["parameters", name];
    let is_from_data = reads_results(&builder.formula(&at, formula)?);
    if is_from_data && !has_results {
        return None;
    }
    let value_in = |scope: &Arc<Scope>| match &formula.0 {
        Json::String(text) => Template::evaluate_once(text, scope),
        constant => Ok(Value::from_json(constant.clone())),
    };
    let value = builder.check(&at, value_in(&builder.scope().clone()))?;
    let with_stopped_clock = value_in(stopped_clock_scope).unwrap_or_else(|_| value.clone());
    Some(Inherited { at_rest: with_stopped_clock, value, is_from_data })
}

fn sql_request(settings: &StepSettings, has_results: bool, builder: &mut Builder<'_>) -> Option<SqlRequest> {
    let (setting, source) = match (&settings.query, &settings.sql, &settings.sql_file) {
        (Some(query), ..) => ("query", SqlSource::Query(query.0.clone())),
        (_, Some(scripts), _) => {
            ("sql", SqlSource::Scripts(scripts.items().iter().map(|it| it.0.clone()).collect()))
        }
        (.., file) => ("sql_file", SqlSource::File(builder.beside_pipeline(file.as_deref()?))),
    };
    let connection = settings.connection.clone().or_else(|| builder.error(&[], "`connection` is missing"))?;
    let in_transaction = settings.transaction.unwrap_or(true);
    Some(SqlRequest { connection, setting, source, in_transaction, is_tentative: !has_results })
}

fn command(settings: &StepSettings, builder: &mut Builder<'_>) -> Option<Work> {
    let arguments = settings.command.clone()?;
    if arguments.first().is_none_or(String::is_empty) {
        return builder.error(&["command"], "`command` needs a program, as in [\"gzip\", \"out.csv\"]");
    }
    builder.depends_on("command", &format!("{arguments:?} {:?}", settings.variables));
    Some(Work::Command { arguments, variables: settings.variables.clone().into_iter().collect() })
}
