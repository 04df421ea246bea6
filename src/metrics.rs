//! Publishes a run's metrics: over HTTP while it lasts, and in a file when it ends.

use std::{net::TcpListener, path::Path, sync::Arc};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use pipeline_api::{Result, RunError};
use pipeline_engine::MetricsRegistry;

/// Serves `/metrics` and `/healthz` until the process ends.
pub fn serve(address: &str, registry: Arc<MetricsRegistry>) -> Result<()> {
    let failed = |error| {
        RunError::new(format!("cannot serve metrics on {address}: {error}"))
            .advise("give --metrics a free HOST:PORT, such as 127.0.0.1:9464")
    };
    let listener = TcpListener::bind(address)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(failed)?;
    tracing::info!("serving metrics at http://{}/metrics", listener.local_addr().map_err(failed)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let page = move || {
        std::future::ready(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], registry.render()))
    };
    let serving = async {
        axum::serve(
            tokio::net::TcpListener::from_std(listener)?,
            Router::new().route("/metrics", get(page)).route("/healthz", get("ok\n")),
        )
        .await
    };
    std::thread::spawn(move || {
        runtime.block_on(serving).inspect_err(|error| tracing::warn!("the metrics server stopped: {error}"))
    });
    Ok(())
}

/// By way of a rename, so that a collector never reads half a file.
pub fn write_file(path: &Path, content: &str) -> Result<()> {
    let write = || {
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return std::fs::write(path, content);
        }
        let staged = path.with_added_extension(format!("{}.tmp", std::process::id()));
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(&staged, content).and_then(|()| std::fs::rename(&staged, path))
    };
    write().map_err(RunError::io("write", path))
}
