//! The connection to S3: its settings, its time-outs and retries, and what its errors mean.

use std::{
    error::Error,
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_config::{
    BehaviorVersion, meta::region::RegionProviderChain, retry::RetryConfig, timeout::TimeoutConfig,
};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::{
    Client,
    config::{RequestChecksumCalculation, StalledStreamProtectionConfig},
    error::{ProvideErrorMetadata, SdkError},
};
use pipeline_api::{Network, Result, RunError};

use crate::runtime;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// An upload is given the time-out, and on top of that the time that it takes at this speed.
const MIN_BYTES_PER_SECOND: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct S3Client {
    pub network: Network,
    /// Made on first use, since `validate` must not connect.
    session: Arc<OnceLock<Result<Session>>>,
}

struct Session {
    client: Client,
    /// The server as messages name it.
    server: String,
}

impl Session {
    fn start(network: &Network) -> Result<Self> {
        let loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
            .region(RegionProviderChain::default_provider().or_else("us-east-1"))
            .timeout_config(TimeoutConfig::builder().connect_timeout(network.connect_timeout).build())
            // `S3Client` handles retries and stalls, in the same way as for databases.
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        let shared = runtime::shared()?.block_on(loader.load());
        let endpoint = std::env::var("AWS_ENDPOINT_URL_S3").ok().or(shared.endpoint_url().map(str::to_owned));
        let mut config = aws_sdk_s3::config::Builder::from(&shared);
        if endpoint.is_some() {
            config = config
                .force_path_style(true)
                .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        }
        let host = endpoint
            .as_deref()
            .and_then(|endpoint| endpoint.rsplit(['@', '/']).find(|part| !part.is_empty()));
        let server = host.map_or_else(|| "S3".to_owned(), |host| format!("S3 at {host}"));
        Ok(Self { client: Client::from_conf(config.build()), server })
    }
}

impl S3Client {
    pub(super) fn new(network: Network) -> Self {
        Self { network, session: Arc::default() }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.network.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    fn session(&self) -> Result<&Session> {
        self.session.get_or_init(|| Session::start(&self.network)).as_ref().map_err(Clone::clone)
    }

    /// The server as messages name it.
    pub(super) fn server(&self) -> Result<&str> {
        Ok(&self.session()?.server)
    }

    /// Makes one attempt at a request that sends `bytes`. `what` completes the message "S3 could not ...".
    pub(super) fn attempt<T, E>(
        &self,
        what: &str,
        bytes: usize,
        request: impl AsyncFnOnce(&Client) -> Result<T, SdkError<E>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let Session { client, server } = self.session()?;
        let limit = self.timeout() + Duration::from_secs(bytes as u64 / MIN_BYTES_PER_SECOND);
        let failed = |cause: &str| format!("{server} could not {what}: {cause}");
        match runtime::within(limit, request(client))? {
            Some(answer) => answer.map_err(|error| explain(&error, failed)),
            None => Err(RunError::transient(failed(&format!("no answer in {limit:?}")))),
        }
    }

    /// Like [`Self::attempt`], and tries again after a transient error.
    pub(super) fn request<T, E>(
        &self,
        what: &str,
        bytes: usize,
        request: impl AsyncFn(&Client) -> Result<T, SdkError<E>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        self.network.retry(|| self.attempt(what, bytes, &request))
    }
}

/// Decides whether an error is transient, and what the user can do. `failed` makes the message from its cause.
fn explain<E>(error: &SdkError<E>, failed: impl Fn(&str) -> String) -> RunError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    let status = status_of(error);
    let cause = match (error.code(), status) {
        (Some(code), _) => format!("{code}: {}", error.message().unwrap_or_default()),
        (None, Some(status)) => format!("HTTP status {status}"),
        (None, None) => root_cause(error),
    };
    let lacks_credentials = causes(error).any(|cause| cause.is::<CredentialsError>());
    match status {
        Some(412) => {
            RunError::new(failed("the object was replaced meanwhile")).advise("run again to read the new one")
        }
        Some(301) => RunError::new(failed(&cause)).advise("set AWS_REGION to the bucket's region"),
        Some(401 | 403) => {
            RunError::new(failed(&cause)).advise("check the AWS credentials, and their rights to the bucket")
        }
        Some(400..=499) if !matches!(status, Some(408 | 429)) && error.code() != Some("RequestTimeout") => {
            RunError::new(failed(&cause))
        }
        None if lacks_credentials => RunError::new(failed("no AWS credentials were found"))
            .advise("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"),
        _ => RunError::transient(failed(&cause)),
    }
}

pub(super) fn status_of<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

/// The error, its source, and so on.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
