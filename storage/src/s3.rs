//! Objects in S3, or in any server that speaks its protocol. The usual `AWS_*` settings apply.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_config::{
    BehaviorVersion, meta::region::RegionProviderChain, retry::RetryConfig, timeout::TimeoutConfig,
};
use aws_sdk_s3::{
    Client,
    config::{RequestChecksumCalculation, StalledStreamProtectionConfig},
    error::{ProvideErrorMetadata, SdkError},
    primitives::ByteStream,
    types::{CompletedMultipartUpload, CompletedPart},
};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pipeline_api::{FileInfo, Glob, Network, Result, RunError, Storage};
use tokio::runtime::Runtime;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
/// An upload is given the time-out, and on top of that the time that it takes at this speed.
const SLOWEST_BYTES_PER_SECOND: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct S3 {
    network: Network,
    /// Made on first use, since `validate` must not connect.
    session: Arc<OnceLock<Result<Session>>>,
}

struct Session {
    runtime: Runtime,
    client: Client,
    /// For messages.
    server: String,
}

fn split(location: &str) -> (&str, &str) {
    let path = location.trim_start_matches("s3://");
    path.split_once('/').unwrap_or((path, ""))
}

impl S3 {
    pub(super) fn new(network: Network) -> Self {
        Self { network, session: Arc::default() }
    }

    fn timeout(&self) -> Duration {
        self.network.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    fn session(&self) -> Result<&Session> {
        let start = || {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
                .map_err(RunError::internal)?;
            let loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
                .region(RegionProviderChain::default_provider().or_else("us-east-1"))
                .timeout_config(
                    TimeoutConfig::builder().connect_timeout(self.network.connect_timeout).build(),
                )
                // Retries and stalls are handled here, in the same way as for databases.
                .retry_config(RetryConfig::disabled())
                .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
            let shared = runtime.block_on(loader.load());
            let endpoint =
                std::env::var("AWS_ENDPOINT_URL_S3").ok().or(shared.endpoint_url().map(str::to_owned));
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
            Ok(Session { runtime, client: Client::from_conf(config.build()), server })
        };
        self.session.get_or_init(start).as_ref().map_err(Clone::clone)
    }

    /// One attempt at a request that sends `bytes`.
    fn attempt<T, E>(
        &self,
        what: &str,
        bytes: usize,
        request: impl AsyncFnOnce(&Client) -> Result<T, SdkError<E>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let Session { runtime, client, server } = self.session()?;
        let limit = self.timeout() + Duration::from_secs(bytes as u64 / SLOWEST_BYTES_PER_SECOND);
        let failed = |cause: &str| format!("{server} could not {what}: {cause}");
        let error = match runtime.block_on(async { tokio::time::timeout(limit, request(client)).await }) {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error,
            Err(_) => return Err(RunError::transient(failed(&format!("no answer in {limit:?}")))),
        };
        let status = status_of(&error);
        let cause = match (error.code(), status) {
            (Some(code), _) => format!("{code}: {}", error.message().unwrap_or_default()),
            (None, Some(status)) => format!("HTTP status {status}"),
            (None, None) => root_cause(&error),
        };
        let is_network =
            matches!(&error, SdkError::DispatchFailure(failure) if failure.is_io() || failure.is_timeout());
        Err(match status {
            Some(412) => RunError::new(failed("the object was replaced meanwhile"))
                .advise("run again to read the new one"),
            Some(301) => RunError::new(failed(&cause)).advise("set AWS_REGION to the bucket's region"),
            Some(401 | 403) => RunError::new(failed(&cause))
                .advise("check the AWS credentials, and their rights to the bucket"),
            Some(400..=499)
                if !matches!(status, Some(408 | 429)) && error.code() != Some("RequestTimeout") =>
            {
                RunError::new(failed(&cause))
            }
            None if !is_network && format!("{error:?}").contains("Credentials") => {
                RunError::new(failed("no AWS credentials were found"))
                    .advise("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
            }
            _ => RunError::transient(failed(&cause)),
        })
    }

    fn request<T, E>(
        &self,
        what: &str,
        bytes: usize,
        request: impl AsyncFn(&Client) -> Result<T, SdkError<E>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        self.network.retry(|| self.attempt(what, bytes, &request))
    }

    fn upload_parts(
        &self,
        mut next_part: impl FnMut() -> Result<Bytes>,
        location: &str,
        upload: &str,
    ) -> Result<()> {
        let ((bucket, key), what) = (split(location), format!("write {location}"));
        let mut parts = CompletedMultipartUpload::builder();
        for number in 1.. {
            let part = next_part()?;
            if part.is_empty() {
                break;
            }
            let answer = self.request(&what, part.len(), async |client| {
                let request = client.upload_part().bucket(bucket).key(key).upload_id(upload);
                request.part_number(number).body(part.clone().into()).send().await
            })?;
            let part = CompletedPart::builder().part_number(number).set_e_tag(answer.e_tag);
            parts = parts.parts(part.build());
        }
        let complete = async |client: &Client| {
            let request = client.complete_multipart_upload().bucket(bucket).key(key).upload_id(upload);
            request.multipart_upload(parts.clone().build()).send().await
        };
        // If the answer is lost the object may exist, so no failure here proves that nothing was written.
        let completed = self.request(&what, PART_BYTES as usize, complete);
        completed.map(drop).map_err(RunError::in_doubt)
    }
}

fn status_of<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

impl Storage for S3 {
    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        let start = format!("{}{}", glob.folder, glob.literal_start);
        let ((bucket, prefix), what) = (split(&start), format!("list {start}"));
        let (mut entries, mut token) = (Vec::new(), None);
        loop {
            let page = self.request(&what, 0, async |client| {
                let request = client
                    .list_objects_v2()
                    .bucket(bucket)
                    .prefix(prefix)
                    .set_continuation_token(token.clone());
                request.set_delimiter((glob.depth == 1).then(|| "/".to_owned())).send().await
            })?;
            for object in page.contents() {
                let location = format!("s3://{bucket}/{}", object.key().unwrap_or_default());
                if !location.ends_with('/')
                    && location.strip_prefix(&glob.folder).is_some_and(|relative| glob.matches(relative))
                {
                    let (version, size) = (
                        object.e_tag().unwrap_or_default().to_owned(),
                        object.size().unwrap_or(0).unsigned_abs(),
                    );
                    entries.push(FileInfo { identity: location.clone(), location, version, size });
                }
            }
            token = page.next_continuation_token;
            match (&token, page.is_truncated) {
                (None, Some(true)) => {
                    return Err(RunError::new(format!("the server cut the listing of {start} short")));
                }
                (None, _) => break,
                _ => {}
            }
        }
        entries.sort_by(|left, right| left.location.cmp(&right.location));
        Ok(entries)
    }

    fn open(&self, entry: &FileInfo) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Download {
            s3: self.clone(),
            entry: entry.clone(),
            received: 0,
            body: None,
            unread: Bytes::new(),
        }))
    }

    fn version(&self, location: &str) -> Result<Option<String>> {
        let (bucket, key) = split(location);
        self.request(&format!("find {location}"), 0, async |client| {
            match client.head_object().bucket(bucket).key(key).send().await {
                Err(error) if status_of(&error) == Some(404) => Ok(None),
                answer => Ok(Some(answer?.e_tag.unwrap_or_default())),
            }
        })
    }

    fn retire(&self, entry: &FileInfo, archive: Option<&str>) -> Result<bool> {
        let FileInfo { location, version, size, .. } = entry;
        let (bucket, key) = split(location);
        if let Some(archive) = archive {
            let (to_bucket, to_key) = split(archive);
            let source = format!("{bucket}/{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
            let is_copied =
                self.request(&format!("copy {location} to {archive}"), *size as usize, async |client| {
                    let request = client.copy_object().copy_source(&source).copy_source_if_match(version);
                    match request.bucket(to_bucket).key(to_key).send().await {
                        Err(error) if status_of(&error) == Some(412) => Ok(false),
                        answer => answer.map(|_| true),
                    }
                })?;
            if !is_copied {
                return Ok(false);
            }
        }
        // Some servers ignore or refuse a condition on a delete. With those, this check is the only guard.
        // They may also quote an ETag in one answer and not in another.
        if self.version(location)?.is_some_and(|now| now.trim_matches('"') != version.trim_matches('"')) {
            return Ok(false);
        }
        self.request(&format!("remove {location}"), 0, async |client| {
            let request = client.delete_object().bucket(bucket).key(key);
            match request.clone().if_match(version).send().await {
                Err(error) => match status_of(&error) {
                    Some(404) => Ok(true),
                    Some(409 | 412) => Ok(false),
                    Some(501) => request.send().await.map(|_| true),
                    _ => Err(error),
                },
                Ok(_) => Ok(true),
            }
        })
    }

    fn remove(&self, location: &str) -> Result<()> {
        let (bucket, key) = split(location);
        self.request(&format!("remove {location}"), 0, async |client| {
            client.delete_object().bucket(bucket).key(key).send().await
        })
        .map(drop)
    }

    fn staging_folder(&self, _: &str) -> Option<PathBuf> {
        None
    }

    fn publish(&self, staged: &Path, location: &str) -> Result<()> {
        let ((bucket, key), what) = (split(location), format!("write {location}"));
        let file = File::open(staged).map_err(RunError::io("read", staged))?;
        let size = file.metadata().map_err(RunError::io("read", staged))?.len();
        let next_part = || {
            let mut part = Vec::new();
            (&file)
                .take(PART_BYTES.max(size.div_ceil(MOST_PARTS)))
                .read_to_end(&mut part)
                .map_err(RunError::io("read", staged))?;
            Ok(Bytes::from(part))
        };
        if size <= PART_BYTES {
            let whole = next_part()?;
            let put = async |client: &Client| {
                client.put_object().bucket(bucket).key(key).body(whole.clone().into()).send().await
            };
            return self.request(&what, whole.len(), put).map(drop);
        }
        let created = self.request(&what, 0, async |client| {
            client.create_multipart_upload().bucket(bucket).key(key).send().await
        })?;
        let upload = created.upload_id.unwrap_or_default();
        self.upload_parts(next_part, location, &upload).inspect_err(|_| {
            // Only to save storage; the next run uploads afresh.
            _ = self.attempt(&what, 0, async |client| {
                client.abort_multipart_upload().bucket(bucket).key(key).upload_id(&upload).send().await
            });
        })
    }

    fn probe(&self, location: &str) -> Result<()> {
        let bucket = split(location).0;
        self.request(&format!("reach the bucket {bucket}"), 0, async |client| {
            match client.head_bucket().bucket(bucket).send().await {
                // The right to write need not come with the right to list.
                Err(error) if status_of(&error) == Some(403) => Ok(()),
                other => other.map(drop),
            }
        })
    }
}

/// Streams an object, and after a break asks for the rest of the same version.
struct Download {
    s3: S3,
    entry: FileInfo,
    received: u64,
    body: Option<ByteStream>,
    unread: Bytes,
}

impl Download {
    fn receive(&mut self) -> Result<Bytes> {
        let (FileInfo { location, version, size, .. }, received) = (&self.entry, self.received);
        let ((bucket, key), what) = (split(location), format!("read {location}"));
        let mut body = match self.body.take() {
            Some(body) => body,
            None => {
                let answer = self.s3.attempt(&what, 0, async |client| {
                    let request = client.get_object().bucket(bucket).key(key).if_match(version);
                    request.set_range((received > 0).then(|| format!("bytes={received}-"))).send().await
                })?;
                if answer.content_length.is_some_and(|length| length.unsigned_abs() != size - received) {
                    return Err(RunError::new(format!(
                        "the server sent {location} at another length than it listed"
                    )));
                }
                answer.body
            }
        };
        let (Session { runtime, server, .. }, limit) = (self.s3.session()?, self.s3.timeout());
        let cause = match runtime.block_on(async { tokio::time::timeout(limit, body.try_next()).await }) {
            Ok(Ok(Some(bytes))) => {
                self.received += bytes.len() as u64;
                self.body = Some(body);
                return Ok(bytes);
            }
            Ok(Ok(None)) => "it ended early".to_owned(),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => format!("no data for {limit:?}"),
        };
        Err(RunError::transient(format!("{server} could not {what} past byte {received} of {size}: {cause}")))
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.received < self.entry.size {
            self.unread = self.s3.network.clone().retry(|| self.receive()).map_err(io::Error::other)?;
        }
        let bytes = self.unread.split_to(self.unread.len().min(buffer.len()));
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}
