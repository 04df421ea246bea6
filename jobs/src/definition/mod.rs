//! The job file: steps that run in turn. A step is built just before it runs, when the earlier results are known.

mod outline;
mod settings;
mod step;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use pipeline_api::{Environment, Result, RunError, Stop};
use pipeline_config::{Diagnostics, Findings, Pointer};
use pipeline_data::Value;
use pipeline_engine::{
    Catalog, Definition, Inherited, Invocation, SettingsReader, in_utc, scope_of, store_name,
};
use pipeline_expression::Scope;
use serde_json::{Value as Json, json};

pub(crate) use self::{
    outline::{JobResults, StepResults},
    settings::RunOn,
    step::{BuiltStep, Step, Work},
};
use self::{
    outline::{RESULT_NAMES, outline_steps},
    step::StepContext,
};
pub use self::{
    outline::{StepKind, StepOutline},
    settings::{job_editor_schema, job_schema, step_schema},
};

/// A time that differs from the stopped clock in every part, from the year to the second.
const A_LATER_TIME: i64 = 1_000_000_000;

/// A job file without errors, as far as they can be found before it runs.
pub struct Job {
    file: Json,
    findings: Findings,
    scope: Scope,
    /// The scope with the job's parameters, evaluated with the clock stopped at the start of 1970.
    stopped_clock_scope: Arc<Scope>,
    invocation: Invocation,
    catalog: &'static Catalog,
    directory: Option<PathBuf>,
    steps: Vec<StepOutline>,
}

/// The id and the start time that a job's expressions see. A resumed run keeps those of the run that it continues.
#[derive(Clone, Copy, Default)]
pub(crate) struct JobClock {
    pub run_id: u128,
    pub started: i64,
}

impl Job {
    pub(crate) fn check(
        path: &Path,
        file: Json,
        findings: Findings,
        invocation: Invocation,
        catalog: &'static Catalog,
    ) -> Result<Self, Diagnostics> {
        let scope = scope_of(path, &file, &invocation);
        let mut found = findings.clone();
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
        let steps = outline_steps(&file, &mut reader);
        let stopped_clock_scope = reader.context.scope.clone();
        let later = Scope { started: in_utc(A_LATER_TIME), ..scope.clone() };
        let mut ignored = findings.clone();
        let moved = SettingsReader::new(&file, job_schema(), &invocation, later, catalog, &mut ignored)
            .section::<String>("directory");
        if moved.map(|directory| scope.folder.join(directory)) != directory {
            let message = "`directory` holds the job's progress, so it cannot depend on the time; put the date in the steps' paths";
            found.error(&Pointer::default().join("directory"), message);
        }
        let job = Self { file, findings, scope, stopped_clock_scope, invocation, catalog, directory, steps };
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

    /// The working directory of the steps, if the file names one.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    pub(crate) fn store_name(&self) -> String {
        store_name(self.name(), self.environment(), &json!(["job", self.name()]))
    }

    /// Makes the job's directory the process's current directory. Call this before any step's pipeline is loaded.
    pub fn enter_directory(&self) -> Result<()> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let entered = std::fs::create_dir_all(directory).and_then(|()| std::env::set_current_dir(directory));
        entered.map_err(RunError::io("enter", directory))
    }

    /// Loads a step's pipeline ahead of the run, to check it. `None` for a step that is no pipeline, that is skipped,
    /// or that depends on an earlier step's results.
    pub fn preload_pipeline(&self, index: usize) -> Result<Option<Definition>, Diagnostics> {
        let clock = JobClock { run_id: 0, started: jiff::Timestamp::now().as_second() };
        let built = self.build(index, clock, None, self.invocation.stop.clone(), &mut self.findings.clone());
        if let Some(BuiltStep::Ready(step)) = built
            && let Work::Pipeline(call) = step.work
        {
            return call.load(None).map(Some);
        }
        Ok(None)
    }

    /// Builds a step that is about to run.
    pub(crate) fn step(&self, index: usize, clock: JobClock, results: &JobResults) -> Result<BuiltStep> {
        let mut found = self.findings.clone();
        match self.build(index, clock, Some(results), self.invocation.stop.clone(), &mut found) {
            Some(step) if found.error_count() == 0 => Ok(step),
            _ => Err(found.finish().into()),
        }
    }

    /// `None` if the step has a fault. Without `results` the step is only checked, and is also `None` if it needs them.
    fn build(
        &self,
        index: usize,
        clock: JobClock,
        results: Option<&JobResults>,
        stop: Stop,
        findings: &mut Findings,
    ) -> Option<BuiltStep> {
        let started = in_utc(clock.started);
        let scope = Scope { run_id: clock.run_id, started, ..self.scope.clone() };
        let invocation = Invocation { stop, ..self.invocation.clone() };
        let mut reader =
            SettingsReader::new(&self.file, job_schema(), &invocation, scope, self.catalog, findings);
        let values = self.results_before(index, results.unwrap_or(&JobResults::new()));
        let with_results = |scope: &Scope| {
            let mut scope = scope.clone();
            scope.closed = RESULT_NAMES.map(String::from).into();
            scope.from_data.clone_from(&scope.closed);
            scope.names.extend(scope.closed.iter().cloned().zip(values.clone()));
            Arc::new(scope)
        };
        let inherit = |(name, value): (&String, &Value<'static>)| {
            let with_stopped_clock = self.stopped_clock_scope.names.get(name).unwrap_or(value).clone();
            (
                name.clone(),
                Inherited { value: value.clone(), at_rest: with_stopped_clock, is_from_data: false },
            )
        };
        let inherited = reader.context.scope.names.iter().map(inherit).collect();
        reader.context.scope = with_results(&reader.context.scope);
        if results.is_none() {
            reader.unset.extend(RESULT_NAMES.map(String::from));
        }
        let context = StepContext {
            index,
            kind: self.steps[index].kind,
            has_results: results.is_some(),
            invocation: Invocation { parameters: Vec::new(), inherited, ..invocation },
            stopped_clock_scope: with_results(&self.stopped_clock_scope),
        };
        step::build(&self.file, context, &mut reader)
    }

    /// The values of [`RESULT_NAMES`] for the step at `index`. A result that is not known is null.
    fn results_before(&self, index: usize, results: &JobResults) -> [Value<'static>; 2] {
        let result = |step: &str, name: &str| results.get(step)?.get(name).cloned();
        let of_step = |step: &StepOutline| {
            let named = |name: &str| (name.to_owned(), result(&step.name, name).unwrap_or_default());
            (step.name.clone(), Value::Map(step.kind.result_names().map(named).collect()))
        };
        let earlier = || self.steps[..index].iter();
        let failed = earlier().find_map(|step| Some((step.name.clone(), result(&step.name, "error")?)));
        let (step, error) = failed.unzip();
        let failure = vec![("step".into(), step.into()), ("error".into(), error.unwrap_or_default())];
        [Value::Map(earlier().map(of_step).collect()), Value::Map(failure)]
    }
}
