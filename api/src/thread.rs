//! Threads for a stage's work.

use std::thread::{Scope, ScopedJoinHandle};

use crate::{Result, RunError};

/// Starts a named thread, with a stack that is deep enough for any expression or script.
pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    pipeline_platform::spawn_scoped(scope, name, work)
        .map_err(|error| RunError::new(format!("cannot start a thread: {error}")))
}
