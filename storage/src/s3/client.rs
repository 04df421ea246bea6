//! The connection to S3: its credentials and regions, its time-outs and retries.

use std::{
    collections::HashMap,
    error::Error,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use aws_config::{
    BehaviorVersion, Region, SdkConfig, meta::region::RegionProviderChain, retry::RetryConfig,
    timeout::TimeoutConfig,
};
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sdk_s3::{
    Client,
    config::{
        ConfigBag, Intercept, RequestChecksumCalculation, RuntimeComponents, StalledStreamProtectionConfig,
        interceptors::BeforeTransmitInterceptorContextMut,
    },
    error::{BoxError, ProvideErrorMetadata, SdkError},
};
use parking_lot::Mutex;
use pipeline_api::{Network, Result, RunError};

use super::{
    errors::{explain, explain_credentials, status_of},
    settings::Settings,
};
use crate::runtime;

/// Credentials are renewed this long before they expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct S3Client {
    pub network: Network,
    pub settings: Settings,
    /// Made on first use, since `validate` must not connect.
    session: Arc<OnceLock<Result<Session>>>,
}

struct Session {
    shared: SdkConfig,
    config: aws_sdk_s3::config::Builder,
    /// The server as messages name it.
    server: String,
    clients: Mutex<Clients>,
}

/// The clients that have one set of credentials.
#[derive(Default)]
struct Clients {
    credentials: Option<Credentials>,
    by_bucket: HashMap<String, Client>,
    /// The buckets that have said that they are in another region.
    regions: HashMap<String, Region>,
}

#[derive(Debug)]
struct RequesterPays;

impl Intercept for RequesterPays {
    fn name(&self) -> &'static str {
        "RequesterPays"
    }

    fn modify_before_signing(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        context.request_mut().headers_mut().insert("x-amz-request-payer", "requester");
        Ok(())
    }
}

impl Session {
    fn start(network: &Network, settings: &Settings) -> Result<Self> {
        let loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
            .region(RegionProviderChain::default_provider().or_else("us-east-1"))
            .timeout_config(TimeoutConfig::builder().connect_timeout(network.connect_timeout).build())
            .retry_config(RetryConfig::standard().with_max_attempts(network.retries.saturating_add(1)));
        let shared = runtime::shared()?.block_on(loader.load());
        let endpoint = std::env::var("AWS_ENDPOINT_URL_S3").ok().or(shared.endpoint_url().map(str::to_owned));
        let mut config = aws_sdk_s3::config::Builder::from(&shared)
            // `S3Client` handles retries and stalls, in the same way as for databases.
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .force_path_style(settings.has_path_style.unwrap_or(endpoint.is_some()));
        // Many other servers lack AWS's newer checksums.
        if endpoint.is_some() && std::env::var_os("AWS_REQUEST_CHECKSUM_CALCULATION").is_none() {
            config = config.request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        }
        if settings.requester_pays {
            config = config.interceptor(RequesterPays);
        }
        let host = endpoint
            .as_deref()
            .and_then(|endpoint| endpoint.rsplit(['@', '/']).find(|part| !part.is_empty()));
        let server = host.map_or_else(|| "S3".to_owned(), |host| format!("S3 at {host}"));
        Ok(Self { shared, config, server, clients: Mutex::default() })
    }

    /// The credentials are fetched here, since a request that fetched them itself would hide why that had failed.
    fn client(&self, bucket: &str, failed: impl Fn(&str) -> String) -> Result<Client> {
        let Clients { credentials, by_bucket, regions } = &mut *self.clients.lock();
        let is_current =
            |own: &Credentials| own.expiry().is_none_or(|end| SystemTime::now() + RENEWAL_MARGIN < end);
        let credentials = match credentials.clone().filter(is_current) {
            Some(current) => current,
            None => {
                let provider = self
                    .shared
                    .credentials_provider()
                    .ok_or_else(|| RunError::internal("no provider of credentials"))?;
                let limit = Duration::from_secs(120);
                let fetched = runtime::within(limit, provider.provide_credentials())?.ok_or_else(|| {
                    RunError::transient(failed(&format!("no credentials came in {limit:?}")))
                })?;
                let fetched = fetched.map_err(|error| explain_credentials(&error, &failed))?;
                let parts = [
                    fetched.access_key_id(),
                    fetched.secret_access_key(),
                    fetched.session_token().unwrap_or_default(),
                ];
                if parts.iter().any(|part| part.contains(char::is_control)) {
                    return Err(RunError::new(failed(
                        "the AWS credentials hold a line end or another control character",
                    ))
                    .advise("remove it; a file that was saved on Windows leaves one on each line"));
                }
                by_bucket.clear();
                credentials.insert(fetched).clone()
            }
        };
        let connect = || {
            let region = regions.get(bucket).or(self.shared.region()).cloned();
            Client::from_conf(self.config.clone().region(region).credentials_provider(credentials).build())
        };
        Ok(by_bucket.entry(bucket.into()).or_insert_with(connect).clone())
    }

    /// Returns true if the error names another region as the bucket's, which its next client will be in.
    fn follow_redirect<E>(&self, bucket: &str, client: &Client, error: &SdkError<E>) -> bool {
        let named = error.raw_response().and_then(|response| response.headers().get("x-amz-bucket-region"));
        let region = named
            .map(|name| Region::new(name.to_owned()))
            .filter(|region| client.config().region() != Some(region));
        let Some(region) = region.filter(|_| matches!(status_of(error), Some(301 | 307 | 400))) else {
            return false;
        };
        let mut clients = self.clients.lock();
        clients.by_bucket.remove(bucket);
        clients.regions.insert(bucket.into(), region);
        true
    }
}

impl S3Client {
    pub(super) fn new(network: Network, settings: Settings) -> Self {
        Self { network, settings, session: Arc::default() }
    }

    fn session(&self) -> Result<&Session> {
        self.session
            .get_or_init(|| Session::start(&self.network, &self.settings))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Makes one attempt at a request that sends `bytes`, in the bucket's own region. `what` completes the message
    /// "S3 could not ...".
    pub(super) fn attempt<T, E>(
        &self,
        bucket: &str,
        what: &str,
        bytes: usize,
        request: impl AsyncFn(&Client) -> Result<T, SdkError<E>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let session = self.session()?;
        let limit = runtime::time_to_send(&self.network, bytes);
        let failed = |cause: &str| format!("{} could not {what}: {cause}", session.server);
        let mut may_redirect = true;
        loop {
            let client = session.client(bucket, failed)?;
            match runtime::within(limit, request(&client))? {
                Some(Err(error)) if may_redirect && session.follow_redirect(bucket, &client, &error) => {
                    may_redirect = false
                }
                Some(answer) => return answer.map_err(|error| explain(&error, failed)),
                None => return Err(RunError::transient(failed(&format!("no answer in {limit:?}")))),
            }
        }
    }

    /// Like [`Self::attempt`], and tries again after a transient error.
    pub(super) fn request<T, E>(
        &self,
        bucket: &str,
        what: &str,
        bytes: usize,
        request: impl AsyncFn(&Client) -> Result<T, SdkError<E>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        self.network.retry(|| self.attempt(bucket, what, bytes, &request))
    }
}
