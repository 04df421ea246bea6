//! The one tokio runtime, on which every remote storage does its I/O while the calling thread waits.

use std::{sync::LazyLock, time::Duration};

use pipeline_api::{Result, RunError};
use tokio::runtime::{Builder, Runtime};

/// The workers only move bytes: enough for a download and an upload at once.
const WORKERS: usize = 2;

pub(crate) fn shared() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build());
    RUNTIME.as_ref().map_err(RunError::internal)
}

/// Waits for `work`. `None` if it takes longer than `limit`.
pub(crate) fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
    Ok(shared()?.block_on(async { tokio::time::timeout(limit, work).await.ok() }))
}
