//! Runs a step's program.

use std::process::{Command, Stdio};

use pipeline_api::{Environment, Result, RunError, Stop};
use pipeline_platform::ProcessGroup;

/// Messages name only the program, since an argument may be a secret.
pub(super) fn run(
    arguments: &[String],
    variables: &[(String, String)],
    environment: Environment,
    stop: &Stop,
) -> Result<()> {
    let program = &arguments[0];
    let mut command = Command::new(program);
    command.args(&arguments[1..]).env("PIPELINE_ENV", environment.name()).envs(variables.iter().cloned());
    let group = ProcessGroup::start(command.stdin(Stdio::null())).map_err(|error| {
        let name = program.split_whitespace().next().unwrap_or_default();
        let advice = if name == program {
            "name a program on the PATH, or by its path from the job's directory"
        } else {
            "give the program and each argument as an item of its own; no shell reads them"
        };
        RunError::io("start", name)(error).advise(advice)
    })?;
    match group.wait(|| stop.is_requested()).map_err(RunError::io("wait for", program))? {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(RunError::new(format!("`{program}` ended with {status}"))),
        None => Err(RunError::stopped()),
    }
}
