//! Ctrl-C and SIGTERM: the first asks the run to commit and stop, and the second ends the process at once.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use pipeline_api::{Result, RunError, Stop};
use pipeline_platform::on_interrupt;

/// Programs such as `timeout` signal a process, and then its group. That is one request.
const ECHO: Duration = Duration::from_millis(200);

/// Returns the exit status that the first signal calls for, once one has come.
pub fn watch(stop: Stop) -> Result<Arc<OnceLock<u8>>> {
    let status = Arc::new(OnceLock::new());
    let (first, mut since) = (status.clone(), Instant::now());
    let react = move |status: u8| {
        if first.set(status).is_ok() {
            since = Instant::now();
            stop.request();
            tracing::warn!("stopping in good order; signal again to stop at once");
        } else if since.elapsed() > ECHO {
            // As safe as a crash: the next run delivers whatever is sealed.
            std::process::exit(status.into());
        }
    };
    on_interrupt(react).map(|()| status).map_err(RunError::internal)
}
