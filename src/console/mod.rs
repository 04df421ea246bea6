//! The web console: a server on loopback, and the page in `page/`. `docs/console.md` says what it guards.

mod api;
mod assets;
mod draft;
mod folder;
mod guard;
mod history;
mod lineage;
mod opened;
mod passwords;
mod problem;
mod runs;
mod samples;
mod source;
mod sources;
mod tidy;
mod veil;

use std::{
    collections::{BTreeMap, HashMap},
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router, middleware,
    routing::{get, post},
};
use parking_lot::Mutex;
use pipeline_api::{Result, RunError};
use pipeline_engine::{Invocation, State};

use self::{guard::Guard, runs::Runs};

pub use self::folder::Folder;

/// A preview evaluates expressions and scripts on the request's thread, which needs a stage's stack.
const STACK_BYTES: usize = 32 << 20;

/// What all requests share.
struct Console {
    folder: Folder,
    /// As on the command line. The page cannot change the environment.
    invocation: Invocation,
    state: State,
    /// By file, the values that were entered for its required parameters.
    entered: Mutex<HashMap<String, BTreeMap<String, String>>>,
    runs: Runs,
    /// Held from reading a file's version to replacing the file.
    saving: Mutex<()>,
    /// Without it, a file's version would let its password be guessed.
    salt: uuid::Uuid,
}

pub struct Server {
    listener: TcpListener,
    guard: Arc<Guard>,
    console: Arc<Console>,
}

impl Server {
    pub fn bind(port: Option<u16>, folder: Folder, invocation: Invocation, state: State) -> Result<Self> {
        let listen = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0)))?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok((listener.local_addr()?.port(), listener))
        };
        let (port, listener) = listen().map_err(|error| {
            RunError::new(format!("cannot listen on 127.0.0.1: {error}"))
                .advise("give --port a free port, or leave it out")
        })?;
        let (entered, runs, saving) = Default::default();
        let console =
            Console { folder, invocation, state, entered, runs, saving, salt: uuid::Uuid::new_v4() };
        Ok(Self { listener, guard: Guard::new(port).into(), console: console.into() })
    }

    pub fn link(&self) -> String {
        self.guard.link()
    }

    /// Until the invocation is stopped. Any run then delivers what it has read.
    pub fn serve(self) -> Result<()> {
        let Self { listener, guard, console } = self;
        let failed = |error| RunError::new(format!("cannot serve the console: {error}"));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(failed)?;
        let routes = Router::new()
            .route("/api/{action}", post(api::answer))
            .route_layer(middleware::from_fn_with_state(guard.clone(), guard::require_token))
            .fallback(get(assets::find))
            .layer(middleware::from_fn_with_state(guard, guard::require_own_site))
            .with_state(console.clone());
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) });
        runtime.spawn(axum::serve(listener.map_err(failed)?, routes).into_future());
        while !console.invocation.stop.comes_within(Duration::from_secs(3600)) {}
        // Without waiting, since a preview may be stuck on a silent server.
        runtime.shutdown_background();
        console.runs.stop_all();
        Ok(())
    }
}
