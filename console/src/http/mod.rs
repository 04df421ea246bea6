//! The HTTP server: the page's files, and its actions under `/api/`.

mod assets;
mod guard;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    middleware,
    response::Response,
    routing::{get, post},
};
use pipeline_api::{Result, RunError};

use self::guard::Guard;
use crate::{
    actions,
    error::{ApiError, ApiResult, respond},
    runs::STACK_BYTES,
    session::Session,
};

pub struct Server {
    listener: TcpListener,
    guard: Arc<Guard>,
    session: Arc<Session>,
}

impl Server {
    pub fn bind(port: Option<u16>, session: Session) -> Result<Self> {
        let listen = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0)))?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok((listener.local_addr()?.port(), listener))
        };
        let (port, listener) = listen().map_err(|error| {
            RunError::new(format!("cannot listen on 127.0.0.1: {error}"))
                .advise("give --port a free port, or leave it out")
        })?;
        Ok(Self { listener, guard: Guard::new(port).into(), session: session.into() })
    }

    /// The page's address, with the token that every request for data needs.
    pub fn link(&self) -> String {
        self.guard.link()
    }

    /// Serves until the invocation is stopped. Any live run then delivers what it has read, and ends.
    pub fn serve(self) -> Result<()> {
        let Self { listener, guard, session } = self;
        let failed = |error| RunError::new(format!("cannot serve the console: {error}"));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            // A preview evaluates expressions and scripts on the request's thread.
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(failed)?;
        let routes = Router::new()
            .route("/api/{action}", post(answer))
            .route_layer(middleware::from_fn_with_state(guard.clone(), guard::require_token))
            .fallback(get(assets::find))
            .layer(middleware::from_fn_with_state(guard, guard::require_own_site))
            .with_state(session.clone());
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) });
        runtime.spawn(axum::serve(listener.map_err(failed)?, routes).into_future());
        while !session.invocation.stop.comes_within(Duration::from_secs(3600)) {}
        // Requests are not waited for, since a preview may be stuck on a silent server.
        runtime.shutdown_background();
        session.runs.stop_all();
        Ok(())
    }
}

async fn answer(
    State(session): State<Arc<Session>>,
    Path(action): Path<String>,
    body: Bytes,
) -> ApiResult<Response> {
    let request = serde_json::from_slice(&body)
        .map_err(|error| ApiError(StatusCode::BAD_REQUEST, format!("the request is malformed: {error}")))?;
    let answer = tokio::task::spawn_blocking(move || actions::perform(&session, &action, &request)).await;
    Ok(respond(StatusCode::OK, &answer.map_err(|_| RunError::internal("a request's thread failed"))??))
}
