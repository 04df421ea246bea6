//! Waits for a program that runs in a process group of its own, so that whatever it starts can be ended with it.

use std::{
    process::{Child, ExitStatus},
    time::{Duration, Instant},
};

use pipeline_engine::Stop;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

/// `None` if it had to be ended.
pub fn wait(child: &mut Child, stop: &Stop) -> std::io::Result<Option<ExitStatus>> {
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
