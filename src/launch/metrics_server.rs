//! Serves a run's metrics over HTTP.

use std::{net::TcpListener, sync::Arc};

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
