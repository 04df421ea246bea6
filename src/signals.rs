//! Ctrl-C and SIGTERM: the first asks the run to commit and stop, and the second ends the process at once.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use pipeline_api::{Result, RunError, Stop};
use pipeline_platform::on_interrupt;

/// Signals this close together count as one, since programs such as `timeout` signal a process and then its group.
const REPEAT_WINDOW: Duration = Duration::from_millis(200);

/// Requests `stop` at the first signal. The returned cell then holds the exit status that the signal calls for.
pub fn watch(stop: Stop) -> Result<Arc<OnceLock<u8>>> {
    let status = Arc::new(OnceLock::new());
    let first = status.clone();
    let mut since = Instant::now();
    let react = move |status: u8| {
        if first.set(status).is_ok() {
            since = Instant::now();
            stop.request();
            tracing::warn!("stopping in good order; signal again to stop at once");
        } else if since.elapsed() > REPEAT_WINDOW {
            // This is as safe as a crash: the next run delivers whatever has been checkpointed.
            std::process::exit(status.into());
        }
    };
    on_interrupt(react).map(|()| status).map_err(RunError::internal)
}
