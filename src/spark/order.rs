//! All that an executor needs in order to run the pipeline as it was submitted. It holds secrets, so it travels only in a
//! private file, in Spark's task and on standard input.

use std::{collections::BTreeMap, env, path::PathBuf, sync::LazyLock};

use pipeline_api::{RunError, Stop};
use pipeline_config::PipelineFiles;
use pipeline_engine::{Definition, Invocation, RunOptions};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{
    arguments::{PipelineFile, absolute},
    catalog::CATALOG,
    commands::Failure,
    logging,
    manner::Manner,
    state::StateFlags,
};

/// Spark has no use for these, so it is started without them.
pub(super) const OWN_SECRETS: [&str; 4] = ["PIPELINE_MASK_KEY", KEY_FILE, "PGPASSWORD", "MYSQL_PWD"];
const KEY_FILE: &str = "PIPELINE_MASK_KEY_FILE";
/// Where one is not set, an executor's own stays, such as its role.
const AWS_SETTINGS: [&str; 8] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_EC2_METADATA_DISABLED",
];

static PASSWORD_VARIABLE: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"(?i)password_env=(\w+)"));

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The run's id, once it has begun.
    pub run: String,
    file: PathBuf,
    /// The pipeline file, its scripts and its policy.
    files: BTreeMap<PathBuf, String>,
    environment: String,
    parameters: Vec<(String, String)>,
    /// The driver sets these for each task, and unsets those that are null.
    variables: BTreeMap<String, Option<String>>,
    user: String,
    host: String,
    directory: PathBuf,
    state: StateFlags,
    manner: Manner,
}

impl Order {
    pub fn draw_up(
        pipeline: &PipelineFile,
        state: &StateFlags,
        manner: &Manner,
        stop: Stop,
    ) -> Result<(Definition, Self), Failure> {
        let files = PipelineFiles::holding(BTreeMap::new());
        let invocation = Invocation { files: files.clone(), ..pipeline.context.invocation(stop)? };
        let definition =
            Definition::load(&pipeline.file, invocation.clone(), &CATALOG).map_err(Failure::Diagnostics)?;
        logging::say(&definition.warnings().to_string());
        let mut order = Self {
            run: String::new(),
            file: pipeline.file.clone(),
            files: files.files(),
            environment: invocation.environment.name().into(),
            parameters: invocation.parameters,
            variables: definition
                .parameter_names()
                .map(|name| (name.to_owned(), env::var(name).ok()))
                .collect(),
            user: invocation.user,
            host: invocation.host,
            directory: absolute(".".as_ref())?,
            state: state.anchored()?,
            manner: manner.clone(),
        };
        order.add_credentials()?;
        Ok((definition, order))
    }

    fn add_credentials(&mut self) -> Result<(), RunError> {
        let given = self.parameters.iter().map(|(_, value)| value).chain(self.variables.values().flatten());
        let texts = self.files.values().chain(given).map(String::as_str).chain(self.state.database());
        let pattern = PASSWORD_VARIABLE.as_ref().map_err(RunError::internal)?;
        let named = texts.flat_map(|text| pattern.captures_iter(text)).map(|found| found[1].to_owned());
        let names: Vec<String> =
            named.chain(OWN_SECRETS.into_iter().chain(AWS_SETTINGS).map(String::from)).collect();
        self.variables.extend(
            names.into_iter().filter_map(|name| env::var(&name).ok().map(|value| (name, Some(value)))),
        );
        if let Some(path) =
            self.variables.insert(KEY_FILE.into(), None).flatten().filter(|path| !path.is_empty())
        {
            let key =
                std::fs::read_to_string(path).map_err(RunError::io("read the file named by", KEY_FILE))?;
            self.variables.insert("PIPELINE_MASK_KEY".into(), Some(key));
        }
        Ok(())
    }

    /// On an executor.
    pub fn take_up(&self) -> Result<(Definition, RunOptions), Failure> {
        let state = self.state.with_home(&absolute(".".as_ref())?)?;
        // A host that lacks it can still run a pipeline whose paths are absolute; any other is refused as not the same.
        _ = env::set_current_dir(&self.directory);
        let invocation = Invocation {
            environment: self.environment.parse().map_err(Failure::usage)?,
            parameters: self.parameters.clone(),
            files: PipelineFiles::holding(self.files.clone()),
            user: self.user.clone(),
            host: self.host.clone(),
            ..Invocation::default()
        };
        let definition = Definition::load(&self.file, invocation, &CATALOG).map_err(Failure::Diagnostics)?;
        Ok((definition, self.manner.options(state)?))
    }
}
