//! Builds one step of a job from its settings.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use pipeline_api::{Batch, Builder, Result, digest};
use pipeline_config::{Diagnostics, Formula, Interval, Pointer, document::fatal, schema_of};
use pipeline_connectors::{SqlRequest, SqlSource, SqlStep};
use pipeline_data::{Value, did_you_mean, same_name};
use pipeline_engine::{Catalog, Definition, Inherited, Invocation, SettingsReader};
use pipeline_expression::{Scope, Template};
use serde_json::Value as Json;

use crate::{
    definition::{RESULT_NAMES, StepOutline},
    settings::{RunOn, StepSettings, step_schema},
};

const DEFAULT_RETRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum StepKind {
    Pipeline,
    Statements,
    Query,
    Command,
}

/// Each setting that says what a step does, and the others that belong with it.
const KINDS: [(&str, StepKind, &[&str]); 5] = [
    ("pipeline", StepKind::Pipeline, &["parameters"]),
    ("sql", StepKind::Statements, &["connection", "transaction"]),
    ("sql_file", StepKind::Statements, &["connection", "transaction"]),
    ("query", StepKind::Query, &["connection"]),
    ("command", StepKind::Command, &["variables"]),
];

impl StepKind {
    pub fn name(self) -> &'static str {
        ["pipeline", "sql", "query", "command"][self as usize]
    }

    /// What later steps can read of it.
    pub(super) fn results<'a>(self) -> impl Iterator<Item = &'a str> {
        let own: &[&str] = match self {
            Self::Pipeline => &["read", "delivered", "rejected", "inserted", "updated", "deleted", "skipped"],
            Self::Statements => &["rows"],
            Self::Query => &["value"],
            Self::Command => &[],
        };
        ["status", "error"].into_iter().chain(own.iter().copied())
    }
}

pub struct Step {
    pub work: Work,
    pub retries: u32,
    pub retry_pause: Duration,
    pub timeout: Option<Duration>,
    /// A digest of what it does, but for the content of a pipeline.
    pub essence: String,
}

pub enum Work {
    Pipeline(PipelineCall),
    Sql(Box<SqlStep>),
    Command { arguments: Vec<String>, variables: Vec<(String, String)> },
}

pub struct PipelineCall {
    path: PathBuf,
    invocation: Invocation,
    /// The parameters that the step names, which the pipeline must declare.
    own: Vec<String>,
    catalog: &'static Catalog,
}

impl PipelineCall {
    /// The pipeline is asked to stop after `timeout`, and waits no longer than that for any server.
    pub fn load(&self, timeout: Option<Duration>) -> Result<Definition, Diagnostics> {
        let stop =
            self.invocation.stop.until(timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
        let invocation = Invocation { stop, patience: timeout, ..self.invocation.clone() };
        let definition = Definition::load(&self.path, invocation, self.catalog)?;
        let declared = || definition.parameter_names();
        let Some(name) = self.own.iter().find(|name| declared().all(|known| known != *name)) else {
            return Ok(definition);
        };
        let message = format!(
            "the job gives it `{name}`, which is not declared under `parameters`{}",
            did_you_mean(name, declared())
        );
        Err(fatal(&self.path, None, message))
    }
}

fn pointer(index: usize) -> Pointer {
    Pointer::default().join("steps").join(index)
}

/// What can be said of the steps without evaluating them. Empty if any has no kind.
pub(super) fn outline(file: &Json, reader: &mut SettingsReader<'_>) -> Vec<StepOutline> {
    let entries = file["steps"].as_array().map_or(&[][..], Vec::as_slice);
    if entries.is_empty() {
        reader.findings.error(&Pointer::default().join("steps"), "a job needs a step");
    }
    let outline = |(index, entry): (usize, &Json)| {
        let (at, name) = (pointer(index), entry["name"].as_str().unwrap_or_default());
        let is_namesake =
            |earlier: &Json| earlier["name"].as_str().is_some_and(|known| same_name(known, name));
        if entries[..index].iter().any(is_namesake) {
            reader.findings.error(&at.join("name"), format!("two steps are named `{name}`"));
        }
        let kinds: Vec<_> = KINDS.iter().filter(|(key, ..)| !entry[key].is_null()).collect();
        let [(key, kind, own)] = kinds[..] else {
            let keys = KINDS.map(|(key, ..)| key).join("`, `");
            reader.findings.error(&at, format!("step `{name}` needs exactly one of `{keys}`"));
            return None;
        };
        let others = KINDS.iter().flat_map(|(.., theirs)| *theirs).filter(|other| !own.contains(other));
        for other in others.filter(|other| entry.get(other).is_some()) {
            reader
                .findings
                .error(&at.join(other), format!("step `{name}`: `{other}` doesn't go with `{key}`"));
        }
        let run_on = reader.check(&entry["run_on"], &schema_of::<Option<RunOn>>(), &at.join("run_on"));
        let run_on = run_on.and_then(|run_on| serde_json::from_value(run_on).ok()).unwrap_or_default();
        Some(StepOutline { name: name.into(), kind: *kind, run_on })
    };
    let outlines: Vec<Option<StepOutline>> = entries.iter().enumerate().map(outline).collect();
    outlines.into_iter().collect::<Option<_>>().unwrap_or_default()
}

/// The inner `None` is for a step whose condition doesn't hold. `invocation` is for its pipeline,
/// and `at_rest` is the step's scope with the clock stopped.
pub(super) fn build(
    file: &Json,
    index: usize,
    kind: StepKind,
    has_results: bool,
    (mut invocation, at_rest): (Invocation, &Arc<Scope>),
    reader: &mut SettingsReader<'_>,
) -> Option<Option<Step>> {
    let (entry, catalog) = (&file["steps"][index], reader.catalog);
    let name = entry["name"].as_str().unwrap_or_default();
    if let Some(when) = entry.get("when").filter(|when| !when.is_null()) {
        let mut builder = reader.builder("step", name, pointer(index));
        let condition = builder.condition(&["when"], &Formula(when.clone()));
        if let Some(condition) = condition.filter(|it| has_results || !reads_results(it))
            && !holds(&condition, &mut builder)?
        {
            // One that is skipped whatever happens need not be sound here: its files may be for another environment.
            return Some(None);
        }
    }
    let settings = reader.check(entry, &step_schema(), &pointer(index))?;
    let builder = &mut reader.builder("step", name, pointer(index));
    let settings: StepSettings = builder.check(&[], serde_json::from_value(settings))?;
    let mut duration = |key, interval: &Option<Interval>| {
        builder.check(&[key], interval.as_ref().map(Interval::duration).transpose())
    };
    let (retry_pause, timeout) =
        (duration("retry_pause", &settings.retry_pause), duration("timeout", &settings.timeout));
    let work = match kind {
        StepKind::Pipeline => {
            let path = builder.beside_pipeline(settings.pipeline.as_deref()?);
            if !path.is_file() {
                return builder.error(&["pipeline"], format!("there is no file {}", path.display()));
            }
            let value = |(name, formula): (&String, _)| {
                Some((name.clone(), evaluate(name, formula, has_results, at_rest, builder)?))
            };
            let own: Vec<Option<_>> = settings.parameters.iter().map(value).collect();
            invocation.inherited.extend(own.into_iter().collect::<Option<Vec<_>>>()?);
            Work::Pipeline(PipelineCall {
                path,
                invocation,
                own: settings.parameters.keys().cloned().collect(),
                catalog,
            })
        }
        StepKind::Statements | StepKind::Query => {
            Work::Sql(SqlStep::build(sql_request(&settings, has_results, builder)?, builder)?.into())
        }
        StepKind::Command => command(&settings, builder)?,
    };
    // Whatever results it has read show in its own settings.
    RESULT_NAMES.iter().for_each(|name| _ = builder.fingerprint.remove(&format!("the parameter `{name}`")));
    Some(Some(Step {
        work,
        retries: settings.retries.unwrap_or(0),
        retry_pause: retry_pause?.unwrap_or(DEFAULT_RETRY_PAUSE),
        timeout: timeout?,
        essence: match kind {
            StepKind::Pipeline => String::new(),
            _ => digest(&format!("{:?}", builder.fingerprint)),
        },
    }))
}

fn reads_results(template: &Template) -> bool {
    template.names().iter().any(|name| RESULT_NAMES.contains(&name.as_str()))
}

fn holds(condition: &Template, builder: &mut Builder<'_>) -> Option<bool> {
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

fn evaluate(
    name: &str,
    formula: &Formula,
    has_results: bool,
    at_rest: &Arc<Scope>,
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
    let (value, at_rest) = (value_in(&builder.scope().clone()), value_in(at_rest));
    let value = builder.check(&at, value)?;
    Some(Inherited { at_rest: at_rest.unwrap_or_else(|_| value.clone()), value, is_from_data })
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
