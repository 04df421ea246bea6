//! The settings of a job file. Doc comments here are the manual.

use indexmap::IndexMap;
use pipeline_config::{ConnectionRef, Formula, Interval, OneOrMany, Verbatim, as_written, schema_of};
use pipeline_engine::{Connection, NetworkSettings, NotifySettings};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

/// A job.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(
    dead_code,
    reason = "the parts of a file are checked and read one at a time; this gives their schema"
)]
pub(super) struct JobFile {
    /// The version of the file format: 1.
    #[schemars(range(min = 1, max = 1))]
    version: Option<u32>,
    /// Names the job in its state and metrics. The default is the file's name.
    name: Option<Verbatim>,
    /// Each parameter's default; `null` makes it required. A step's pipeline is given those that it declares too.
    #[serde(default)]
    parameters: IndexMap<String, Json>,
    /// By environment, values for some of the parameters. A name other than DEV, TEST and PROD declares a further
    /// environment, which masks like DEV.
    #[serde(default)]
    environments: IndexMap<String, IndexMap<String, Json>>,
    /// Names for the database URLs of the SQL steps.
    #[serde(default)]
    connections: IndexMap<String, Connection>,
    /// How long the SQL steps wait for servers, and how often they try to connect.
    network: Option<NetworkSettings>,
    /// The working directory of every step, relative to this file. It is made if need be. The default is the current one.
    directory: Option<String>,
    /// For how long after a failed run began a start that finds no new input is a retry, and only finishes that run. A
    /// later start then does a run of its own. Keep it below the time between starts. The default is 20h.
    retry_window: Option<Interval>,
    /// An address to tell how each run has ended.
    notify: Option<NotifySettings>,
    /// The steps, in order. Each has one of `pipeline`, `sql`, `sql_file`, `query` and `command`.
    steps: Vec<Json>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StepSettings {
    /// Unique in the job. Later steps read its results as `${steps.NAME.RESULT}`.
    #[expect(dead_code, reason = "it is read apart, before any step can be evaluated")]
    name: Verbatim,
    /// A pipeline file to run, relative to this one.
    pub pipeline: Option<String>,
    /// For a pipeline, values for its parameters, which come before the job's own.
    #[serde(default)]
    pub parameters: IndexMap<String, Formula>,
    /// SQL statements to run, separated by `;`. The value of a `${...}` in them is bound.
    pub sql: Option<OneOrMany<Verbatim>>,
    /// A file of such statements, relative to this one.
    pub sql_file: Option<String>,
    /// A query of one column and at most one row, which becomes the step's `value`.
    pub query: Option<Verbatim>,
    /// For SQL, a name under `connections`, or a URL.
    pub connection: Option<ConnectionRef>,
    /// With false, each statement commits by itself, as `VACUUM` needs. By default they commit together.
    pub transaction: Option<bool>,
    /// A program and its arguments. No shell reads them.
    pub command: Option<Vec<String>>,
    /// For a command, further environment variables. Unlike arguments, other users cannot see them.
    #[serde(default)]
    pub variables: IndexMap<String, String>,
    /// Whether it runs after an earlier step has failed. The default is `success`.
    #[expect(dead_code, reason = "it is read apart, before any step can be evaluated")]
    run_on: Option<RunOn>,
    /// A condition, without which the step is skipped.
    #[expect(
        dead_code,
        reason = "it is read apart, since the other settings may make sense only if it holds"
    )]
    when: Option<Formula>,
    /// How many more times to try the step if it fails. The default is 0.
    pub retries: Option<u32>,
    /// The pause before each of those. The default is 10 s.
    pub retry_pause: Option<Interval>,
    /// How long one attempt may take before it is stopped, and fails.
    pub timeout: Option<Interval>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunOn {
    /// Only while no step has failed.
    #[default]
    Success,
    /// Only once one has, or if the job cannot start.
    Failure,
    /// In either case.
    Always,
}

/// The settings of a job's step.
pub fn step_schema() -> Json {
    schema_of::<StepSettings>()
}

/// The top level of a job file, in which a step is any JSON.
pub fn job_schema() -> Json {
    schema_of::<JobFile>()
}

/// A whole job file as it is written.
pub fn job_editor_schema() -> Json {
    let mut schema = as_written(job_schema());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["properties"]["steps"]["items"] = as_written(step_schema());
    schema
}
