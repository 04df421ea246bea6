//! The job file: steps that run in turn. A step is built just before it runs, when the earlier results are known.

mod outline;
mod readiness;
mod settings;
mod step;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use pipeline_api::{Environment, Result, RunError};
use pipeline_config::{Findings, Interval, Pointer};
use pipeline_data::Value;
use pipeline_engine::{Catalog, Inherited, Invocation, SettingsReader, in_utc, scope_of, store_name};
use pipeline_expression::Scope;
use serde_json::{Value as Json, json};

pub use self::{
    outline::{JobFailure, StepKind, StepOutline},
    readiness::Obstacle,
    settings::{job_editor_schema, job_schema, step_schema},
};
pub(crate) use self::{
    outline::{JobResults, StepResults},
    settings::RunOn,
    step::{BuiltStep, Step, Work},
};
use self::{
    outline::{RESULT_NAMES, outline_steps},
    step::StepContext,
};

/// A time that differs from the stopped clock in every part, from the year to the second.
const A_LATER_TIME: i64 = 1_000_000_000;

/// Less than a day, with room for a change of the clocks and for a late start.
const DEFAULT_RETRY_WINDOW: Duration = Duration::from_hours(20);

/// A job file that is valid JSON. It may have [faults](Self::faults), and then only the steps that follow a failure run.
pub struct Job {
    file: Json,
    findings: Findings,
    scope: Scope,
    /// The scope with the job's parameters, evaluated with the clock stopped at the start of 1970.
    stopped_clock_scope: Arc<Scope>,
    invocation: Invocation,
    catalog: &'static Catalog,
    directory: Option<PathBuf>,
    retry_window: Duration,
    notify: Option<pipeline_engine::NotifySettings>,
    steps: Vec<StepOutline>,
    /// What is wrong with the file, apart from its steps' settings.
    outer_findings: Findings,
}

/// The id and the start time that a job's expressions see. A resumed run keeps those of the run that it continues.
#[derive(Clone, Copy, Default)]
pub(crate) struct JobClock {
    pub run_id: u128,
    pub started: i64,
}

impl JobClock {
    /// The clock of a run that would start now.
    pub(crate) fn now() -> Self {
        Self { run_id: 0, started: jiff::Timestamp::now().as_second() }
    }
}

impl Job {
    pub(crate) fn read(
        path: &Path,
        file: Json,
        findings: Findings,
        invocation: Invocation,
        catalog: &'static Catalog,
    ) -> Self {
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
        let retry_window = reader.section::<Interval>("retry_window").and_then(|window| {
            window
                .duration()
                .map_err(|cause| reader.findings.error(&Pointer::default().join("retry_window"), cause))
                .ok()
        });
        let (steps, notify) = (outline_steps(&file, &mut reader), reader.notify());
        let stopped_clock_scope = reader.context.scope.clone();
        let later = Scope { started: in_utc(A_LATER_TIME), ..scope.clone() };
        let mut ignored = findings.clone();
        let moved = SettingsReader::new(&file, job_schema(), &invocation, later, catalog, &mut ignored)
            .section::<String>("directory");
        if moved.map(|directory| scope.folder.join(directory)) != directory {
            let message = "`directory` holds the job's progress, so it cannot depend on the time; put the date in the steps' paths";
            found.error(&Pointer::default().join("directory"), message);
        }
        let retry_window = retry_window.unwrap_or(DEFAULT_RETRY_WINDOW);
        Self {
            file,
            findings,
            scope,
            stopped_clock_scope,
            invocation,
            catalog,
            directory,
            retry_window,
            notify,
            steps,
            outer_findings: found,
        }
    }

    pub fn name(&self) -> &str {
        &self.scope.pipeline
    }

    pub(crate) fn notify(&self) -> Option<&pipeline_engine::NotifySettings> {
        self.notify.as_ref()
    }

    pub fn environment(&self) -> Environment {
        self.invocation.environment
    }

    pub(crate) fn has_declared_environment(&self) -> bool {
        self.invocation.environments_of(&self.file).contains(&self.environment())
    }

    /// The folder of the job file.
    pub(crate) fn folder(&self) -> &Path {
        &self.scope.folder
    }

    pub(crate) fn retry_window(&self) -> Duration {
        self.retry_window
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
    pub(crate) fn enter_directory(&self) -> Result<()> {
        let Some(directory) = &self.directory else {
            return if self.file["directory"].is_null() {
                Ok(())
            } else {
                Err(RunError::new("`directory` has a fault"))
            };
        };
        let entered = std::fs::create_dir_all(directory).and_then(|()| std::env::set_current_dir(directory));
        entered.map_err(RunError::io("enter", directory))
    }

    /// Whether any step would do something else by the one clock than by the other.
    pub(crate) fn differs_between(&self, clocks: [JobClock; 2], results: &JobResults) -> bool {
        let steps = self.steps.iter().enumerate().filter(|(_, step)| step.run_on != RunOn::Failure);
        steps
            .map(|(index, _)| clocks.map(|clock| self.step(index, JobClock { run_id: 0, ..clock }, results)))
            .any(|built| match built {
                [Ok(BuiltStep::Ready(first)), Ok(BuiltStep::Ready(second))] => !first.is_like(&second),
                built => !matches!(built, [Ok(BuiltStep::Skipped), Ok(BuiltStep::Skipped)]),
            })
    }

    /// Builds a step that is about to run.
    pub(crate) fn step(&self, index: usize, clock: JobClock, results: &JobResults) -> Result<BuiltStep> {
        let mut found = self.findings.clone();
        self.build(index, clock, Some(results), self.invocation.clone(), &mut found)
            .ok_or_else(|| found.finish().into())
    }

    /// `None` if the step has a fault, or needs a parameter that has no value. Without `results` the step is only
    /// checked, and is also `None` if it needs them.
    fn build(
        &self,
        index: usize,
        clock: JobClock,
        results: Option<&JobResults>,
        invocation: Invocation,
        findings: &mut Findings,
    ) -> Option<BuiltStep> {
        let started = in_utc(clock.started);
        let scope = Scope { run_id: clock.run_id, started, ..self.scope.clone() };
        let mut reader =
            SettingsReader::new(&self.file, job_schema(), &invocation, scope, self.catalog, findings);
        let values = self.results_before(index, results.unwrap_or(&JobResults::default()));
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
        let (unset, outer_faults) = (reader.unset.clone(), reader.findings.error_count());
        if results.is_none() {
            reader.unset.extend(RESULT_NAMES.map(String::from));
        }
        let context = StepContext {
            index,
            kind: self.steps[index].kind,
            has_results: results.is_some(),
            invocation: Invocation {
                parameters: Vec::new(),
                inherited,
                job_environments: invocation.environments_of(&self.file),
                ..invocation
            },
            unset,
            stopped_clock_scope: with_results(&self.stopped_clock_scope),
        };
        step::build(&self.file, context, &mut reader)
            .filter(|_| reader.findings.error_count() == outer_faults)
    }

    /// The values of [`RESULT_NAMES`] for the step at `index`. A result that is not known is null.
    fn results_before(&self, index: usize, results: &JobResults) -> [Value<'static>; 2] {
        let result = |step: &str, name: &str| results.steps.get(step)?.get(name).cloned();
        let of_step = |step: &StepOutline| {
            let named = |name: &str| (name.to_owned(), result(&step.name, name).unwrap_or_default());
            (step.name.clone(), Value::Map(step.kind.result_names().map(named).collect()))
        };
        let failure = results.failure.as_ref();
        let failure = vec![
            ("step".into(), failure.and_then(|failure| failure.step.clone()).into()),
            ("error".into(), failure.map(|failure| failure.error.to_string()).into()),
        ];
        [Value::Map(self.steps[..index].iter().map(of_step).collect()), Value::Map(failure)]
    }
}
