//! The arguments that name a pipeline file, its environment and its parameters.

use std::path::PathBuf;

use clap::Args;
use pipeline_api::{Environment, Stop};
use pipeline_engine::{Definition, Invocation};
use pipeline_jobs::Runnable;
use pipeline_report::logging;

use crate::{catalog::CATALOG, failure::Failure};

#[derive(Args)]
pub struct InvocationArgs {
    /// DEV, TEST, PROD, or one that the file declares. Only PROD may receive sensitive fields unmasked
    #[arg(long = "env", env = "PIPELINE_ENV", default_value = "DEV", value_name = "ENV")]
    pub environment: Environment,
    /// A value for a parameter that the file declares
    #[arg(short = 'p', long = "param", value_name = "NAME=VALUE")]
    parameters: Vec<String>,
}

impl InvocationArgs {
    pub fn invocation(&self, stop: Stop) -> Result<Invocation, Failure> {
        // The pairs are split here and not by clap, whose error message would repeat a password.
        let split =
            |text: &String| text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        let parameters = self.parameters.iter().map(split).collect::<Option<Vec<_>>>();
        let is_name = |(name, _): &(String, String)| {
            name.chars().all(|character| character.is_alphanumeric() || "_-".contains(character))
        };
        let parameters = parameters
            .filter(|all| all.iter().all(is_name))
            .ok_or_else(|| Failure::usage("-p takes NAME=VALUE"))?;
        // Some stages can do without a mask key, and must not take a vault that is down for the lack of one.
        pipeline_masking::MaskKey::text_from_command().map_err(pipeline_api::RunError::new)?;
        Ok(invocation(self.environment, parameters, stop))
    }
}

pub fn invocation(environment: Environment, parameters: Vec<(String, String)>, stop: Stop) -> Invocation {
    let user = whoami::username().unwrap_or_else(|_| "unknown".into());
    let host = whoami::hostname().unwrap_or_default();
    Invocation { environment, parameters, user, host, stop, ..Invocation::default() }
}

#[derive(Args)]
pub struct PipelineArgs {
    /// The pipeline file. For `run`, `validate`, `status` and `reset`, it may be a job file
    pub file: PathBuf,
    #[command(flatten)]
    pub context: InvocationArgs,
}

impl PipelineArgs {
    /// Prints the file's warnings, or fails with all its errors.
    pub fn load(&self, stop: Stop) -> Result<Definition, Failure> {
        let definition = Definition::load(&self.file, self.context.invocation(stop)?, &CATALOG)
            .map_err(Failure::Diagnostics)?;
        logging::say(&definition.warnings().to_string());
        Ok(definition)
    }

    /// Like [`Self::load`], but the file may be a job.
    pub fn load_any(&self, stop: Stop) -> Result<Runnable, Failure> {
        let runnable = self.load_to_run(stop)?;
        if let Runnable::Job(job) = &runnable {
            job.faults(false)?;
        }
        Ok(runnable)
    }

    /// Like [`Self::load_any`], but a job may have faults, since its failure steps are to report them.
    pub fn load_to_run(&self, stop: Stop) -> Result<Runnable, Failure> {
        let runnable = Runnable::load(&self.file, self.context.invocation(stop)?, &CATALOG)
            .map_err(Failure::Diagnostics)?;
        if let Runnable::Pipeline(definition) = &runnable {
            logging::say(&definition.warnings().to_string());
        }
        Ok(runnable)
    }
}
