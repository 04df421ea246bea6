//! A web service as a stage calls it: with its credentials, at its pace, and again after a failure that may pass.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use pipeline_api::{Builder, Location, Result, RunError, Verbatim, digest, selects_input};
use pipeline_storage::http::{Http, MAX_REDIRECTS, header, refusal, seconds_of};
use reqwest::{Method, Response, StatusCode, Url, header::HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{
    auth::{Auth, AuthSettings},
    identity::{steady_text, without_secrets},
    request::{Call, RequestTemplate},
};

/// A service that asks for a longer pause ends the run.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Verb {
    Get,
    Post,
    Put,
    Patch,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ServiceSettings {
    /// The address. A record's values in its `${...}` are percent-encoded, and can stand only after the host.
    #[schemars(transform = selects_input)]
    url: Verbatim,
    /// The default is `POST` if there is a body, and otherwise `GET`.
    #[schemars(transform = selects_input)]
    method: Option<Verb>,
    /// Header → its value, which is sent with each request.
    #[serde(default)]
    headers: IndexMap<String, Verbatim>,
    /// The credentials. They are sent only to the host of `url`.
    #[serde(default)]
    auth: AuthSettings,
    /// The most requests in a second, such as 0.5.
    #[schemars(range(min = 0.001))]
    rate_limit: Option<f64>,
}

pub(super) struct Service {
    pub template: RequestTemplate,
    /// The address as far as no record has a say in it, and without its secrets.
    pub name: String,
    /// A digest of what is asked for. It is the same in every run, and with other credentials.
    pub identity: String,
    origin: url::Origin,
    method: Option<Verb>,
    http: Http,
    auth: Auth,
    interval: Duration,
    /// No request starts before this.
    next_start: Mutex<Instant>,
}

/// An answer that trying again would not change, and that is not about the credentials.
pub(super) struct Reply {
    pub status: StatusCode,
    /// The address that has answered.
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl ServiceSettings {
    pub(super) fn build(self, body: Option<&Json>, builder: &mut Builder<'_>) -> Option<Service> {
        builder.may_change("rate_limit");
        let (built, auth) =
            (RequestTemplate::build(&self.url, &self.headers, body, builder), self.auth.build(builder));
        let ((template, mut start), mut auth) = built.zip(auth)?;
        auth.take_from(&mut start);
        let name = without_secrets(start.as_str());
        let steady = |source: &str| steady_text(source, builder.scope());
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (name, steady(&value.0))).collect();
        let body = body.map(|body| steady(&body.to_string()));
        let identity = digest(
            &serde_json::json!([Location::parse(steady(&self.url.0)).to_string(), headers, body]).to_string(),
        );
        builder.depends_on("url", &identity);
        Some(Service {
            template,
            name,
            identity,
            origin: start.origin(),
            method: self.method,
            http: Http::without_redirects(&builder.network()),
            auth,
            interval: self.rate_limit.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate)),
            next_start: Mutex::new(Instant::now()),
        })
    }
}

/// How long an answer asks the client to wait.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = header(response, "retry-after")?;
    let until =
        |date| Some(seconds_of(date)?.saturating_sub(Timestamp::now().as_second()).max(0).unsigned_abs());
    text.trim().parse().ok().or_else(|| until(text)).map(Duration::from_secs)
}

impl Service {
    /// The address without the credentials, which every request adds again.
    pub(super) fn public(&self, mut url: Url) -> Url {
        self.auth.remove_from(&mut url);
        url
    }

    /// Whether a request sets what its address names, so that a later one for that address overrides it.
    pub(super) fn overwrites(&self) -> bool {
        matches!(self.method, Some(Verb::Put | Verb::Patch))
    }

    pub(super) fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.origin
    }

    fn await_turn(&self) -> Result<()> {
        let start = {
            let mut next = self.next_start.lock();
            let start = Instant::now().max(*next);
            *next = start + self.interval;
            start
        };
        let is_stopped = self.http.network.stop.comes_within(start.saturating_duration_since(Instant::now()));
        if is_stopped { Err(RunError::stopped()) } else { Ok(()) }
    }

    /// Sends one request, and follows its redirects.
    fn send(&self, what: &str, call: &Call) -> Result<Response> {
        let method = match self.method.unwrap_or(if call.body.is_some() { Verb::Post } else { Verb::Get }) {
            Verb::Get => Method::GET,
            Verb::Post => Method::POST,
            Verb::Put => Method::PUT,
            Verb::Patch => Method::PATCH,
        };
        let mut url = call.url.clone();
        for _ in 0..MAX_REDIRECTS {
            self.await_turn()?;
            let mut request = match self.is_own(&url) {
                true => self.auth.request(&self.http, method.clone(), self.public(url.clone()))?,
                false => self.http.request(method.clone(), self.without_keys(url.clone()))?,
            };
            request = request.header("accept", "application/json");
            if let Some(body) = &call.body {
                request = request.header("content-type", "application/json").body(body.clone());
            }
            let response = self.http.send(
                what,
                if self.is_own(&url) { request.headers(call.headers.clone()) } else { request },
            )?;
            let status = response.status();
            let Some(next) = header(&response, "location")
                .filter(|_| status.is_redirection())
                .and_then(|next| url.join(next).ok())
            else {
                return Ok(response);
            };
            // Any other redirect would turn the request into a `GET`, whose success says nothing of the records.
            let is_safe = match method {
                Method::GET => call.body.is_none() && (next.scheme() == "https" || url.scheme() == "http"),
                _ => self.is_own(&next) && matches!(status.as_u16(), 307 | 308),
            };
            if !is_safe {
                let message = format!(
                    "could not {what}: it redirects to {} with HTTP status {status}",
                    next.origin().ascii_serialization()
                );
                return Err(RunError::new(message).advise("set `url` to the final address"));
            }
            url = next;
        }
        Err(RunError::new(format!("could not {what}: it redirects without end")))
    }

    /// Another host's address may have options of its own with the names of ours, as a signed one does.
    fn without_keys(&self, mut url: Url) -> Url {
        for (name, key) in &self.auth.query {
            if url.query_pairs().any(|(own, value)| own == *name && value == key.expose()) {
                super::auth::remove_option(&mut url, name);
            }
        }
        url
    }

    /// `what` completes the message "could not ...". No message has a record's value, or any of the answer's body.
    pub(super) fn call(&self, what: &str, call: &Call) -> Result<Reply> {
        self.http.network.retry(|| {
            let mut response = self.send(what, call)?;
            if response.status() == StatusCode::UNAUTHORIZED && self.auth.renew() {
                response = self.send(what, call)?;
            }
            let status = response.status();
            let error = refusal(status.as_u16(), format!("could not {what}: HTTP status {status}"));
            // Some services tell of their rate limit with a 403.
            match (status.as_u16(), retry_after(&response).filter(|_| !status.is_success())) {
                (_, Some(pause)) if pause > MAX_RETRY_AFTER => {
                    let advice = format!(
                        "the service asks for a pause of {pause:?}; run again then, with a lower `rate_limit`"
                    );
                    Err(RunError::new(error.message).advise(advice))
                }
                (_, Some(pause)) => {
                    let mut next = self.next_start.lock();
                    *next = (*next).max(Instant::now() + pause);
                    Err(RunError::transient(format!("{}, and a pause of {pause:?}", error.message)))
                }
                (401 | 403 | 407, _) => Err(error.advise("check `auth`, and its rights")),
                (100..=199 | 300..=399 | 408 | 429 | 500.., _) => Err(error),
                _ => {
                    let (url, headers) = (response.url().clone(), response.headers().clone());
                    Ok(Reply { status, url, headers, body: self.http.bytes_of(what, response)? })
                }
            }
        })
    }
}
