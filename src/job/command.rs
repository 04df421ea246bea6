//! Runs a step's program, in a process group of its own, so that whatever it starts can be ended with it.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use pipeline_engine::{Environment, Result, RunError, Stop};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

/// Messages name the program alone, since an argument may be a secret.
pub(super) fn run(
    arguments: &[String],
    variables: &[(String, String)],
    environment: Environment,
    stop: &Stop,
) -> Result<()> {
    let program = &arguments[0];
    let mut command = Command::new(program);
    command.args(&arguments[1..]).env("PIPELINE_ENV", environment.name()).envs(variables.iter().cloned());
    let mut child = command.stdin(Stdio::null()).process_group(0).spawn().map_err(|error| {
        let name = program.split_whitespace().next().unwrap_or_default();
        let advice = match name == program {
            true => "name a program on the PATH, or by its path from the job's directory",
            false => "give the program and each argument as an item of its own; no shell reads them",
        };
        RunError::io("start", name)(error).advise(advice)
    })?;
    match wait(&mut child, stop).map_err(RunError::io("wait for", program))? {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(RunError::new(format!("`{program}` ended with {status}"))),
        None => Err(RunError::stopped()),
    }
}

/// `None` if it had to be ended.
fn wait(child: &mut Child, stop: &Stop) -> std::io::Result<Option<ExitStatus>> {
    while !stop.is_requested() {
        match child.try_wait()? {
            Some(status) => return Ok(Some(status)),
            None => std::thread::sleep(POLL),
        }
    }
    let (group, since) = (Pid::from_child(child), Instant::now());
    _ = kill_process_group(group, Signal::TERM);
    while child.try_wait()?.is_none() || test_kill_process_group(group).is_ok() {
        if since.elapsed() > GRACE {
            _ = kill_process_group(group, Signal::KILL);
            break;
        }
        std::thread::sleep(POLL);
    }
    child.wait().map(|_| None)
}
