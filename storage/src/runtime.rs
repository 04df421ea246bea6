//! What the remote storages share. They do their I/O on one tokio runtime, while the calling thread waits.

use std::{error::Error, sync::LazyLock, time::Duration};

use pipeline_api::{Network, Result, RunError};
use tokio::runtime::{Builder, Runtime};

/// The workers only move bytes: enough for a download and an upload at once.
const WORKERS: usize = 2;
pub(crate) const CERTIFICATE_ADVICE: &str =
    "use the name that the certificate has; if a private authority has signed it, name that in SSL_CERT_FILE";
const MIN_BYTES_PER_SECOND: u64 = 64 << 10;

pub(crate) fn shared() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build());
    RUNTIME.as_ref().map_err(RunError::internal)
}

/// Waits for `work`. `None` if it takes longer than `limit`.
pub(crate) fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
    Ok(shared()?.block_on(async { tokio::time::timeout(limit, work).await.ok() }))
}

/// How long a request with this many bytes may take: the time-out, and the time that they take on a slow line.
pub(crate) fn time_to_send(network: &Network, bytes: usize) -> Duration {
    network.storage_timeout() + Duration::from_secs(bytes as u64 / MIN_BYTES_PER_SECOND)
}

/// The error, its source, and so on.
pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// An environment variable, unless it is empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
