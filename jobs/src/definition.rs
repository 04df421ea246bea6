//! The job file: steps that run in turn. A step is built just before it runs, when the earlier results are known.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use pipeline_api::{Environment, Result, Stop};
use pipeline_config::{Diagnostics, Findings, Pointer, document};
use pipeline_data::Value;
use pipeline_engine::{
    Catalog, Definition, Inherited, Invocation, SettingsReader, in_utc, is_job, scope_of, store_name,
};
use pipeline_expression::Scope;
use serde_json::{Value as Json, json};

use crate::{
    settings::{RunOn, job_schema},
    step::{self, Step, StepKind, Work},
};

/// The names under which expressions find the results.
pub(super) const RESULT_NAMES: [&str; 2] = ["steps", "failure"];

/// It differs from the stopped clock in every part.
const A_LATER_TIME: i64 = 1_000_000_000;

/// What `pipeline run` takes.
pub enum Runnable {
    Pipeline(Box<Definition>),
    Job(Box<Job>),
}

impl Runnable {
    pub fn load(path: &Path, invocation: Invocation, catalog: &'static Catalog) -> Result<Self, Diagnostics> {
        let text = document::read("pipeline", path, &invocation.files)?;
        match document::parse(path, &text)? {
            (file, findings) if is_job(&file) => {
                Job::check(path, file, findings, invocation, catalog).map(|job| Self::Job(job.into()))
            }
            _ => Definition::parse(path, &text, invocation, catalog).map(|it| Self::Pipeline(it.into())),
        }
    }
}

pub struct StepOutline {
    pub name: String,
    pub kind: StepKind,
    pub run_on: RunOn,
}

/// What the steps so far have given: for each, its results by name.
pub type Results = BTreeMap<String, BTreeMap<String, Value<'static>>>;

/// A job file without errors, as far as they can be found before it runs.
pub struct Job {
    file: Json,
    findings: Findings,
    scope: Scope,
    /// With its parameters, as they are with the clock stopped.
    at_rest: Arc<Scope>,
    invocation: Invocation,
    catalog: &'static Catalog,
    directory: Option<PathBuf>,
    steps: Vec<StepOutline>,
}

/// One run of a job, which a resumed run shares with the one that it continues.
#[derive(Clone, Copy, Default)]
pub struct JobClock {
    pub(crate) run_id: u128,
    pub(crate) started: i64,
}

impl Job {
    fn check(
        path: &Path,
        file: Json,
        findings: Findings,
        invocation: Invocation,
        catalog: &'static Catalog,
    ) -> Result<Self, Diagnostics> {
        let (scope, mut found) = (scope_of(path, &file, &invocation), findings.clone());
        for name in RESULT_NAMES.iter().filter(|name| file["parameters"].get(name).is_some()) {
            let at = Pointer::default().join("parameters").join(name);
            found.error(
                &at,
                format!("`{name}` stands for the steps' results; give the parameter another name"),
            );
        }
        let mut reader =
            SettingsReader::new(&file, job_schema(), &invocation, scope.clone(), catalog, &mut found);
        let directory = reader.section::<String>("directory").map(|directory| scope.folder.join(directory));
        let steps = step::outline(&file, &mut reader);
        let at_rest = reader.context.scope.clone();
        let (later, mut ignored) =
            (Scope { started: in_utc(A_LATER_TIME), ..scope.clone() }, findings.clone());
        let moved = SettingsReader::new(&file, job_schema(), &invocation, later, catalog, &mut ignored)
            .section::<String>("directory");
        if moved.map(|directory| scope.folder.join(directory)) != directory {
            let message = "`directory` holds the job's progress, so it cannot depend on the time; put the date in the steps' paths";
            found.error(&Pointer::default().join("directory"), message);
        }
        let job = Self { file, findings, scope, at_rest, invocation, catalog, directory, steps };
        for index in 0..job.steps.len() {
            job.build(index, JobClock::default(), None, Stop::default(), &mut found);
        }
        if found.error_count() > 0 { Err(found.finish()) } else { Ok(job) }
    }

    pub fn name(&self) -> &str {
        &self.scope.pipeline
    }

    pub fn environment(&self) -> Environment {
        self.invocation.environment
    }

    pub fn steps(&self) -> &[StepOutline] {
        &self.steps
    }

    /// Where the steps are to run. It must be the current directory before a pipeline is loaded.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    pub(crate) fn store_name(&self) -> String {
        store_name(self.name(), self.environment(), &json!(["job", self.name()]))
    }

    /// Loads the pipeline of a step, unless that depends on an earlier step's results.
    pub fn foresee(&self, index: usize) -> Result<Option<Definition>, Diagnostics> {
        let clock = JobClock { run_id: 0, started: jiff::Timestamp::now().as_second() };
        match self.build(index, clock, None, self.invocation.stop.clone(), &mut self.findings.clone()) {
            Some(Some(Step { work: Work::Pipeline(call), .. })) => call.load(None).map(Some),
            _ => Ok(None),
        }
    }

    /// `None` if its condition doesn't hold.
    pub fn step(&self, index: usize, clock: JobClock, results: &Results) -> Result<Option<Step>> {
        let mut found = self.findings.clone();
        let step = self.build(index, clock, Some(results), self.invocation.stop.clone(), &mut found);
        step.filter(|_| found.error_count() == 0).ok_or_else(|| found.finish().into())
    }

    /// Without `results` the step is only checked, and is `None` also if it needs them.
    fn build(
        &self,
        index: usize,
        clock: JobClock,
        results: Option<&Results>,
        stop: Stop,
        findings: &mut Findings,
    ) -> Option<Option<Step>> {
        let started = in_utc(clock.started);
        let scope = Scope { run_id: clock.run_id, started, ..self.scope.clone() };
        let invocation = Invocation { stop, ..self.invocation.clone() };
        let mut reader =
            SettingsReader::new(&self.file, job_schema(), &invocation, scope, self.catalog, findings);
        let values = self.results_before(index, results.unwrap_or(&Results::new()));
        let with_results = |scope: &Scope| {
            let mut scope = scope.clone();
            scope.closed = RESULT_NAMES.map(String::from).into();
            scope.from_data.clone_from(&scope.closed);
            scope.names.extend(scope.closed.iter().cloned().zip(values.clone()));
            Arc::new(scope)
        };
        let inherit = |(name, value): (&String, &Value<'static>)| {
            let at_rest = self.at_rest.names.get(name).unwrap_or(value).clone();
            (name.clone(), Inherited { value: value.clone(), at_rest, is_from_data: false })
        };
        let inherited = reader.context.scope.names.iter().map(inherit).collect();
        reader.context.scope = with_results(&reader.context.scope);
        if results.is_none() {
            reader.unset.extend(RESULT_NAMES.map(String::from));
        }
        let invocation = Invocation { parameters: Vec::new(), inherited, ..invocation };
        let handed = (invocation, &with_results(&self.at_rest));
        step::build(&self.file, index, self.steps[index].kind, results.is_some(), handed, &mut reader)
    }

    /// The values of [`RESULT_NAMES`]. Whatever is not known is null.
    fn results_before(&self, index: usize, results: &Results) -> [Value<'static>; 2] {
        let result = |step: &str, name: &str| results.get(step)?.get(name).cloned();
        let of_step = |step: &StepOutline| {
            let named = |name: &str| (name.to_owned(), result(&step.name, name).unwrap_or_default());
            (step.name.clone(), Value::Map(step.kind.results().map(named).collect()))
        };
        let earlier = || self.steps[..index].iter();
        let failed = earlier().find_map(|step| Some((step.name.clone(), result(&step.name, "error")?)));
        let (step, error) = failed.unzip();
        let failure = vec![("step".into(), step.into()), ("error".into(), error.unwrap_or_default())];
        [Value::Map(earlier().map(of_step).collect()), Value::Map(failure)]
    }
}
