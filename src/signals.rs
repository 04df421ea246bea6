//! Ctrl-C and SIGTERM: the first asks the run to commit and stop, and the second ends the process at once.

use std::sync::{Arc, OnceLock};

use pipeline_engine::{Result, RunError, Stop, unix};

/// Returns the exit status that the first signal calls for, once one has come.
pub fn watch(stop: Stop) -> Result<Arc<OnceLock<u8>>> {
    let status = Arc::new(OnceLock::new());
    let first = status.clone();
    let react = move |status: u8| {
        if first.set(status).is_err() {
            // As safe as a crash: the next run delivers whatever is sealed.
            std::process::exit(status.into());
        }
        stop.request();
        tracing::warn!("stopping after delivering what has been read; signal again to stop at once");
    };
    unix::on_interrupt(react).map(|()| status).map_err(RunError::internal)
}
