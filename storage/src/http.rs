//! Requests over HTTP, with the pipeline's time-outs, for the storages that have no client of their own and for the stages
//! that call a service.

use std::sync::{Arc, OnceLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pipeline_api::{Network, Result, RunError};
use reqwest::{Client, Method, RequestBuilder, Response, Url, redirect::Policy};

use crate::{
    download::{Transfer, next_within},
    runtime::{self, root_cause},
};

pub const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Http {
    pub network: Network,
    follows_redirects: bool,
    /// Made on first use, since it loads the system's certificates.
    client: Arc<OnceLock<Result<Client>>>,
}

impl Http {
    pub fn new(network: &Network) -> Self {
        Self { network: network.clone(), follows_redirects: true, client: Arc::default() }
    }

    /// For a caller whose credentials are in headers of any name, which a redirect would take to another host.
    pub fn without_redirects(network: &Network) -> Self {
        Self { follows_redirects: false, ..Self::new(network) }
    }

    fn client(&self) -> Result<&Client> {
        let build = || {
            // The client itself keeps credentials from another host.
            let redirects = Policy::custom(|attempt| {
                let was_encrypted = attempt.previous().iter().any(|url| url.scheme() == "https");
                if was_encrypted && attempt.url().scheme() != "https"
                    || attempt.previous().len() > MAX_REDIRECTS
                {
                    attempt.stop()
                } else {
                    attempt.follow()
                }
            });
            let builder = Client::builder()
                .user_agent(concat!("pipeline/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(self.network.connect_timeout)
                .referer(false)
                .redirect(if self.follows_redirects { redirects } else { Policy::none() });
            builder
                .build()
                .map_err(|error| RunError::new(format!("cannot set up HTTPS: {}", root_cause(&error))))
        };
        self.client.get_or_init(build).as_ref().map_err(Clone::clone)
    }

    /// A user and a password in `url` are sent as basic authentication.
    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        Ok(self.client()?.request(method, url))
    }

    /// Makes one attempt, and returns the answer whatever its status. `what` completes the message "could not ...".
    /// No message has the request's address, which may hold a secret.
    pub fn send(&self, what: &str, request: RequestBuilder) -> Result<Response> {
        let request = request.build().map_err(|error| {
            RunError::new(format!("could not {what}: {}", root_cause(&error.without_url())))
        })?;
        let bytes = request.body().and_then(|body| body.as_bytes()).map_or(0, <[u8]>::len);
        let (client, limit) = (self.client()?, runtime::time_to_send(&self.network, bytes));
        let answer = runtime::within(limit, async { client.execute(request).await })?;
        let answer =
            answer.ok_or_else(|| RunError::transient(format!("could not {what}: no answer in {limit:?}")))?;
        answer.map_err(|error| {
            let message = format!("could not {what}: {}", root_cause(&error.without_url()));
            if message.contains("certificate") {
                return RunError::new(message).advise(crate::runtime::CERTIFICATE_ADVICE);
            }
            RunError::transient(message)
        })
    }

    /// The whole body. One that is cut off is a transient error.
    pub fn bytes_of(&self, what: &str, response: Response) -> Result<Vec<u8>> {
        let (mut body, mut bytes) = (self.body_of(response), Vec::new());
        while let Some(next) =
            body().map_err(|error| RunError::transient(format!("could not {what}: {error}")))?
        {
            if bytes.len() + next.len() > MAX_BODY_BYTES {
                let message = format!("could not {what}: the answer has over {} MiB", MAX_BODY_BYTES >> 20);
                return Err(RunError::new(message).advise("ask for less at a time"));
            }
            bytes.extend_from_slice(&next);
        }
        Ok(bytes)
    }

    pub(crate) fn body_of(&self, mut response: Response) -> Transfer {
        let limit = self.network.storage_timeout();
        Box::new(move || {
            next_within(limit, async { response.chunk().await.map_err(reqwest::Error::without_url) })
        })
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A date as HTTP writes it, in seconds since 1970.
pub fn seconds_of(date: &str) -> Option<i64> {
    Some(jiff::fmt::rfc2822::parse(date).ok()?.timestamp().as_second())
}

/// The error for an answer whose status says that it failed.
pub fn refusal(status: u16, message: String) -> RunError {
    if matches!(status, 408 | 429 | 500 | 502..) {
        RunError::transient(message)
    } else {
        RunError::new(message)
    }
}

/// Text as one part of an address.
pub fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
