//! Lets in only the console's own page, and only with the token.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use crate::error::ApiError;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub(super) struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    pub(super) fn new(port: u16) -> Self {
        Self { port, token: uuid::Uuid::new_v4().simple().to_string() }
    }

    /// The token is in the fragment, which a browser sends to no server, not even in `Referer`.
    pub(super) fn link(&self) -> String {
        format!("http://127.0.0.1:{}/#token={}", self.port, self.token)
    }

    /// Any other host name is refused, since another site can point its own name at loopback (DNS rebinding).
    fn is_own_host(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        matches!(name, "127.0.0.1" | "localhost") && port == self.port.to_string()
    }
}

pub(super) async fn require_own_site(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_own_origin = |origin: &HeaderValue| *origin == format!("http://{host}");
    let mut response = if !guard.is_own_host(host) {
        let message = format!("the console answers only at 127.0.0.1:{0} and localhost:{0}", guard.port);
        ApiError(StatusCode::FORBIDDEN, message).into_response()
    } else if !request.headers().get_all(header::ORIGIN).iter().all(is_own_origin) {
        ApiError(StatusCode::FORBIDDEN, "the console answers only its own page".into()).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(super) async fn require_token(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let credentials = request.headers().get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
    let given = credentials.and_then(|credentials| credentials.strip_prefix(b"Bearer ")).unwrap_or_default();
    if given.ct_eq(guard.token.as_bytes()).into() {
        return next.run(request).await;
    }
    let message = "the token is missing or wrong; use the link that `pipeline ui` printed";
    ApiError(StatusCode::UNAUTHORIZED, message.into()).into_response()
}
