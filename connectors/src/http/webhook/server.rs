//! The HTTP server. It lasts as long as the process, so a request that comes between two runs waits for the next.

use std::{
    collections::{BTreeMap, HashMap},
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    http::{Method, StatusCode},
};
use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use pipeline_api::{MAX_FIELDS, Result, RunError, digest};
use pipeline_data::Value;
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};

use super::proof::Proof;
use crate::http::json::{self, ResponsePath};

/// The bodies that are in memory at once take at most this much, or one body.
const MAX_HELD_BYTES: usize = 64 << 20;

pub(super) type Answer = (StatusCode, &'static str);
type Fields = Vec<(String, Value<'static>)>;

pub(super) struct Endpoint {
    pub address: SocketAddr,
    pub path: String,
    pub proof: Proof,
    pub id_headers: Vec<String>,
    pub records: ResponsePath,
    pub max_body_bytes: usize,
    /// How long a request may take, from its headers to its answer.
    pub timeout: Duration,
}

/// A request that has passed every check. Unless `answer` is used, its sender is told to try again.
pub(super) struct Posted {
    pub records: Vec<Fields>,
    pub bytes: usize,
    /// Digests of the request's id, and of its body. The second is too short to tell anything of the body.
    pub id: Option<(String, String)>,
    pub answer: oneshot::Sender<Answer>,
}

#[derive(Clone)]
struct Route {
    endpoint: Arc<Endpoint>,
    queue: (Sender<Posted>, Receiver<Posted>),
}

struct Server {
    address: SocketAddr,
    routes: Mutex<HashMap<String, Route>>,
    room: Semaphore,
}

static SERVERS: Mutex<BTreeMap<SocketAddr, Arc<Server>>> = Mutex::new(BTreeMap::new());

fn start(address: SocketAddr) -> std::io::Result<Arc<Server>> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let server = Arc::new(Server {
        address: listener.local_addr()?,
        routes: Mutex::default(),
        room: Semaphore::new(MAX_HELD_BYTES),
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let router = Router::new().fallback(answer).with_state(server.clone());
    let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await };
    std::thread::Builder::new().name("webhook".into()).spawn(move || runtime.block_on(serve))?;
    Ok(server)
}

/// Returns the requests for the endpoint, from a server that is started if this is its first.
pub(super) fn listen(endpoint: &Arc<Endpoint>) -> Result<Receiver<Posted>> {
    let (mut servers, address) = (SERVERS.lock(), endpoint.address);
    let server = servers.get(&address).cloned().map_or_else(|| start(address), Ok).map_err(|error| {
        RunError::new(format!("cannot listen on {address}: {error}"))
            .advise("set another `port` or `address`")
    })?;
    servers.insert(address, server.clone());
    let mut routes = server.routes.lock();
    let queue = routes.remove(&endpoint.path).map(|route| route.queue).unwrap_or_else(|| {
        tracing::info!("listening at http://{}{}", server.address, endpoint.path);
        unbounded()
    });
    routes.insert(endpoint.path.clone(), Route { endpoint: endpoint.clone(), queue: queue.clone() });
    Ok(queue.1)
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Answer {
    let Some(route) = server.routes.lock().get(request.uri().path()).cloned() else {
        return (StatusCode::NOT_FOUND, "no pipeline listens at this path\n");
    };
    let answered = timeout(route.endpoint.timeout, take(&server, &route, request)).await;
    let answer = answered.ok().flatten().unwrap_or((
        StatusCode::SERVICE_UNAVAILABLE,
        "the records may not have been loaded; send them again\n",
    ));
    if answer.0.is_client_error() {
        tracing::warn!("a request for {} was refused: {}", route.endpoint.path, answer.1.trim_end());
    }
    answer
}

/// `None` if the run has ended without an answer.
async fn take(server: &Server, Route { endpoint, queue }: &Route, request: Request) -> Option<Answer> {
    let (head, body) = request.into_parts();
    let refused = Some((StatusCode::UNAUTHORIZED, "the token or the signature is missing or wrong\n"));
    let too_large =
        Some((StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than `max_body_bytes`, or is cut off\n"));
    let length = head
        .headers
        .get("content-length")
        .and_then(|it| it.to_str().ok()?.parse().ok())
        .unwrap_or(endpoint.max_body_bytes);
    if !endpoint.proof.admits(&head.headers) {
        return refused;
    } else if head.method != Method::POST {
        return Some((StatusCode::METHOD_NOT_ALLOWED, "records are sent with POST\n"));
    } else if length > endpoint.max_body_bytes {
        return too_large;
    }
    let _room = server.room.acquire_many(length.max(4096) as u32).await.ok()?;
    let Ok(body) = to_bytes(body, length).await else { return too_large };
    if !endpoint.proof.covers(&head.headers, &body) {
        return refused;
    }
    let Some(records) = records_in(&body, &endpoint.records) else {
        return Some((
            StatusCode::BAD_REQUEST,
            "the body is not a JSON object or a list of them, has a key twice, or lacks `records`\n",
        ));
    };
    let id = endpoint.id_headers.iter().find_map(|name| head.headers.get(name).filter(|id| !id.is_empty()));
    let short = |bytes: &[u8], digits: usize| digest(&String::from_utf8_lossy(bytes))[..digits].to_owned();
    let id = id.map(|id| (short(id.as_bytes(), 24), short(&body, 3)));
    let (answer, answered) = oneshot::channel();
    queue.0.send(Posted { records, bytes: body.len(), id, answer }).ok()?;
    answered.await.ok()
}

fn records_in(body: &[u8], path: &ResponsePath) -> Option<Vec<Fields>> {
    let fields = |record: &Value<'static>| match record {
        Value::Map(fields) if fields.len() <= MAX_FIELDS => Some(fields.clone()),
        _ => None,
    };
    match path.find(&json::parse(body).ok()?) {
        Some(Value::List(records)) => records.iter().map(fields).collect(),
        Some(record) => fields(record).map(|only| vec![only]),
        None => path.is_optional().then(Vec::new),
    }
}
