//! The settings that the engine itself reads. Doc comments here are the manual.

use indexmap::IndexMap;
use pipeline_config::{Formula, Interval, OneOrMany, Secret, Verbatim};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

/// A pipeline.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(
    dead_code,
    reason = "the parts of a file are checked and read one at a time; this gives their schema"
)]
pub(crate) struct PipelineFile {
    /// The version of the file format: 1.
    #[schemars(range(min = 1, max = 1))]
    version: Option<u32>,
    /// Names the pipeline in its state, ledgers and metrics. The default is the file's name.
    name: Option<Verbatim>,
    /// Each parameter's default; `null` makes it required.
    #[serde(default)]
    parameters: IndexMap<String, Json>,
    /// By environment, values for some of the parameters. A name other than DEV, TEST and PROD declares a further
    /// environment, which masks like DEV.
    #[serde(default)]
    environments: IndexMap<String, IndexMap<String, Json>>,
    /// Names for database URLs.
    #[serde(default)]
    connections: IndexMap<String, Connection>,
    /// A policy file, relative to this one. It says which columns are sensitive, and how a policy_masker masks them.
    policy: Option<String>,
    /// Where bad records go. Without it, the first one stops the run.
    errors: Option<ErrorSettings>,
    /// How long to wait for servers, and how often to try again.
    network: Option<NetworkSettings>,
    /// An address to tell how each run has ended.
    notify: Option<NotifySettings>,
    /// The stages. Each reads the one before it, unless it has an `input`.
    stages: Vec<Json>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Connection {
    Url(Secret),
    Marked(MarkedConnection),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkedConnection {
    /// The database.
    pub url: Secret,
    /// With false, this database is sent no sensitive value, even under `--env PROD`. With true, a lookup may send
    /// it sensitive keys in any environment, although the pipeline also writes to it.
    pub production: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ErrorSettings {
    /// A folder (ending in `/`) that gains JSON Lines files, or one file that each successful run replaces.
    pub path: String,
    /// The most records that a run may reject: a number, or a share of those read such as `1%`. A run that
    /// [stays open](streams.md) may reject as many in any hour.
    pub max: Option<MaxRejects>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum MaxRejects {
    Count(u64),
    Text(String),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkSettings {
    /// How many more times to try a server that fails. The pause starts at 0.2 s and doubles up to 30 s.
    /// The default is 6.
    pub retries: Option<u32>,
    /// How long connecting may take. The default is 10 s.
    pub connect_timeout: Option<Interval>,
    /// How long a server may stay silent. The default is 30 s for a server of files or a web service, and 10 minutes for a database.
    pub timeout: Option<Interval>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NotifySettings {
    /// It is sent a POST of JSON, with the run's status and counts, and a line of `text` for a chat. It is never shown. Empty, it turns this off.
    pub url: Secret,
    /// Which endings to tell of. The default is `failure`.
    pub on: Option<OneOrMany<NotifyOn>>,
    /// A bearer token to send.
    pub token: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotifyOn {
    Failure,
    Success,
}

/// The settings that every stage has.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct CommonSettings {
    /// Unique in the pipeline, and without a `.`.
    #[expect(dead_code, reason = "it is read apart, and then qualified by the stage's groups")]
    name: Verbatim,
    /// The kind of stage.
    #[serde(rename = "type")]
    pub kind: Verbatim,
    /// A stage, a `stage.lane`, or a list of them. The default is the stage before. An origin has none.
    pub input: Option<OneOrMany<Verbatim>>,
    /// What becomes of a bad record. The default is `to_error` if the pipeline has `errors`, else `stop`.
    pub on_error: Option<OnError>,
    /// For a processor, how many threads share its work. The order of the records is kept. The default is 1,
    /// but a script with neither `when` nor `state` gets one for each core, up to 4.
    #[schemars(range(min = 1, max = 256))]
    pub workers: Option<usize>,
    /// Fields that a record must have, even if as null, or else be a bad record.
    #[serde(default)]
    pub required_fields: OneOrMany<String>,
    /// Conditions that a record must meet, or else be a bad record.
    #[serde(default)]
    pub preconditions: OneOrMany<Formula>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnError {
    ToError,
    Discard,
    Stop,
    // Set by the engine where there is no error output, but a stage reads the destination's `error` lane.
    #[serde(skip)]
    ToLane,
}
