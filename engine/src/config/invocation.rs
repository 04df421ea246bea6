//! What a settings file is loaded with: the command line's values, or those that a job hands down.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use pipeline_api::{Batch, Environment, Stop};
use pipeline_config::PipelineFiles;
use pipeline_data::Value;
use pipeline_expression::Scope;
use serde_json::Value as Json;

#[derive(Clone, Default)]
pub struct Invocation {
    pub environment: Environment,
    /// For a step's pipeline, the environments that its job may run in.
    pub job_environments: Vec<Environment>,
    /// A missing password variable or mask key is a fault of the file, and not only of its run.
    pub requires_secrets: bool,
    /// The values of `-p`. The last value of a name wins.
    pub parameters: Vec<(String, String)>,
    /// A job's values by name. The pipeline takes those that it declares as parameters.
    pub inherited: BTreeMap<String, Inherited>,
    /// The longest that a server may stay silent, unless the file says otherwise.
    pub timeout: Option<Duration>,
    /// For a test case: by stage, the records that stand in for those of an origin or a lookup.
    pub given: Option<Arc<BTreeMap<String, Batch>>>,
    pub files: PipelineFiles,
    pub user: String,
    pub host: String,
    pub stop: Stop,
}

/// A value that a job hands to one of its pipelines.
#[derive(Clone)]
pub struct Inherited {
    pub value: Value<'static>,
    /// The value as computed with the clock stopped, which is what names and fingerprints are made from.
    pub at_rest: Value<'static>,
    /// The value derives from data that a step has read, and not from the job's author.
    pub is_from_data: bool,
}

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
