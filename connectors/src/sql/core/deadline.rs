//! Time limits on calls to a driver.

use std::time::Duration;

use tokio::runtime::Runtime;

use super::error::{SqlError, SqlResult};

/// The error for a call that took longer than `limit`.
pub(crate) fn missed(limit: Duration) -> SqlError {
    SqlError::Transient(format!("no answer in {limit:?}"))
}

/// A runtime that drives an asynchronous driver from the calling thread.
pub(crate) fn runtime() -> SqlResult<Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| SqlError::Failed(error.to_string()))
}

pub(crate) async fn within<T, E: Into<SqlError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> SqlResult<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| missed(limit))?.map_err(Into::into)
}

/// Limits a blocking call that cannot be cancelled. If the call is late, its thread is left running.
pub(crate) fn on_thread<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> SqlResult<T> {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(work()).is_ok());
    receiver.recv_timeout(limit).map_err(|_| missed(limit))
}
