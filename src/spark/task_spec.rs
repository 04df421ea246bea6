//! All that an executor needs in order to run the pipeline as it was submitted. It holds secrets, so it travels only in a
//! private file, in Spark's task and on standard input.

use std::{collections::BTreeMap, env, path::PathBuf};

use pipeline_api::{RunError, Stop};
use pipeline_config::PipelineFiles;
use pipeline_engine::{Definition, Invocation, RunOptions};
use pipeline_report::logging;
use regex::regex;
use serde::{Deserialize, Serialize};

use crate::{
    args::{PipelineArgs, RunArgs, StateArgs, absolute},
    catalog::CATALOG,
    failure::Failure,
};

/// The variables that only the tasks need. Spark itself is started without them.
pub(super) const OWN_SECRETS: [&str; 5] =
    ["PIPELINE_MASK_KEY", KEY_FILE, KEY_COMMAND, "PGPASSWORD", "MYSQL_PWD"];
const KEY_FILE: &str = "PIPELINE_MASK_KEY_FILE";
const KEY_COMMAND: &str = "PIPELINE_MASK_KEY_COMMAND";
/// These are passed on only if they are set here. Otherwise an executor keeps its own, such as those of its role.
const STORAGE_SETTINGS: [&str; 27] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_EC2_METADATA_DISABLED",
    "AWS_REQUEST_CHECKSUM_CALCULATION",
    "AZURE_CLIENT_ID",
    "AZURE_CLIENT_SECRET",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_CONNECTION_STRING",
    "AZURE_STORAGE_ENDPOINT",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_TENANT_ID",
    "GOOGLE_BASE_URL",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_SKIP_SIGNATURE",
    "STORAGE_EMULATOR_HOST",
    "PIPELINE_FTP_PASSWORD",
    "PIPELINE_SFTP_PASSWORD",
    "PIPELINE_S3_ADDRESSING_STYLE",
    "PIPELINE_S3_ENCRYPTION",
    "PIPELINE_S3_KMS_KEY",
    "PIPELINE_S3_REQUESTER_PAYS",
];

#[derive(Serialize, Deserialize)]
pub struct TaskSpec {
    /// The run's id, once it has begun.
    pub run_id: String,
    file: PathBuf,
    /// The pipeline file, its groups, its scripts and its policy.
    files: BTreeMap<PathBuf, String>,
    environment: String,
    parameters: Vec<(String, String)>,
    /// The environment variables that the driver sets for each task. It unsets those that are null.
    variables: BTreeMap<String, Option<String>>,
    user: String,
    host: String,
    directory: PathBuf,
    state: StateArgs,
    run_args: RunArgs,
}

impl TaskSpec {
    /// Loads the pipeline, and notes every file and variable that it needs.
    pub fn prepare(
        pipeline: &PipelineArgs,
        state: &StateArgs,
        run_args: &RunArgs,
        stop: Stop,
    ) -> Result<(Definition, Self), Failure> {
        let files = PipelineFiles::holding(BTreeMap::new());
        let invocation = Invocation { files: files.clone(), ..pipeline.context.invocation(stop)? };
        let definition =
            Definition::load(&pipeline.file, invocation.clone(), &CATALOG).map_err(Failure::Diagnostics)?;
        logging::say(&definition.warnings().to_string());
        let mut spec = Self {
            run_id: String::new(),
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
            run_args: run_args.clone(),
        };
        spec.add_credentials()?;
        Ok((definition, spec))
    }

    fn add_credentials(&mut self) -> Result<(), RunError> {
        let given = self.parameters.iter().map(|(_, value)| value).chain(self.variables.values().flatten());
        let texts = self.files.values().chain(given).map(String::as_str).chain(self.state.database());
        let pattern = regex!(r"(?i)password_env=(\w+)");
        let named = texts.flat_map(|text| pattern.captures_iter(text)).map(|found| found[1].to_owned());
        let names: Vec<String> =
            named.chain(OWN_SECRETS.into_iter().chain(STORAGE_SETTINGS).map(String::from)).collect();
        self.variables.extend(
            names.into_iter().filter_map(|name| env::var(&name).ok().map(|value| (name, Some(value)))),
        );
        // An executor's own token would not go with the keys that it is sent.
        if self.variables.contains_key("AWS_ACCESS_KEY_ID") {
            self.variables.entry("AWS_SESSION_TOKEN".into()).or_default();
        }
        self.variables.insert(KEY_COMMAND.into(), None);
        if let Some(key) = pipeline_masking::MaskKey::text_from_command().map_err(RunError::new)? {
            self.variables.insert("PIPELINE_MASK_KEY".into(), Some(key));
        }
        if let Some(path) =
            self.variables.insert(KEY_FILE.into(), None).flatten().filter(|path| !path.is_empty())
        {
            let key =
                std::fs::read_to_string(path).map_err(RunError::io("read the file named by", KEY_FILE))?;
            self.variables.insert("PIPELINE_MASK_KEY".into(), Some(key));
        }
        Ok(())
    }

    /// Loads the pipeline on an executor, as it was loaded where it was submitted.
    pub fn load(&self) -> Result<(Definition, RunOptions), Failure> {
        let state = self.state.with_home(&absolute(".".as_ref())?)?;
        // A host that lacks the directory can still run a pipeline whose paths are absolute. Any other pipeline then
        // differs from the submitted one, and is refused.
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
        Ok((definition, self.run_args.options(state)?))
    }
}
