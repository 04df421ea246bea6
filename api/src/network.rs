//! How long to wait for a server, and how often to try it again.

use std::time::Duration;

use crate::{ErrorKind, Result, RunError, Stop};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub fn pause_after(earlier_failures: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(earlier_failures)).min(LONGEST_PAUSE)
}

#[derive(Clone, Debug)]
pub struct Network {
    pub retries: u32,
    pub connect_timeout: Duration,
    /// How long a server may stay silent. Unset, each connector has its own limit.
    pub timeout: Option<Duration>,
    pub stop: Stop,
}

impl Default for Network {
    fn default() -> Self {
        Self { retries: 6, connect_timeout: Duration::from_secs(10), timeout: None, stop: Stop::default() }
    }
}

impl Network {
    /// How long a storage may stay silent.
    pub fn storage_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(30))
    }

    /// Calls `attempt` until it ends in anything but a transient error, doubling the pause each time.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut failures = 0;
        loop {
            let error = match attempt() {
                Err(error) if error.kind == ErrorKind::Transient => error,
                settled => return settled,
            };
            if failures == self.retries {
                let message = format!("{} (gave up after {} attempts)", error.message, failures + 1);
                return Err(RunError { message, ..error }
                    .advise("nothing is lost: run the pipeline again when the server is back"));
            }
            let pause = pause_after(failures);
            tracing::warn!("{}; trying again in {pause:?}", error.message);
            if self.stop.comes_within(pause) {
                return Err(RunError::stopped());
            }
            failures += 1;
        }
    }
}
