//! Google Cloud Storage, by its JSON API. An object's version is its generation.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use pipeline_api::{FileInfo, Location, Network, Result, RunError, Storage};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::{Deserialize, de::DeserializeOwned};

use super::{ObjectApi, Objects, Parts, credentials, escaped, succeeded, text_of, token_retries};
use crate::{
    http::{Http, header},
    runtime::variable,
};

const CREDENTIALS_ADVICE: &str = "name a service account's key in GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`";
/// The status by which an upload asks for its next part.
const RESUME: u16 = 308;

struct Gcs {
    http: Http,
    endpoint: String,
    /// An emulator and a public bucket are sent no credentials.
    is_anonymous: bool,
    credentials: OnceLock<Result<GcpCredentialProvider>>,
}

pub(crate) fn open(path: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    let emulator = variable("STORAGE_EMULATOR_HOST")
        .map(|host| if host.contains("://") { host } else { format!("http://{host}") });
    let is_anonymous = emulator.is_some() || variable("GOOGLE_SKIP_SIGNATURE").as_deref() == Some("true");
    let endpoint =
        emulator.or(variable("GOOGLE_BASE_URL")).unwrap_or("https://storage.googleapis.com".into());
    let endpoint = endpoint.trim_end_matches('/').to_owned();
    let api =
        Arc::new(Gcs { http: Http::new(network), endpoint, is_anonymous, credentials: OnceLock::new() });
    Ok(Arc::new(Objects { api, home: Location::parse(path), settling_time: Duration::ZERO }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    #[serde(default)]
    items: Vec<Object>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    name: String,
    generation: String,
    /// A size of zero may be left out.
    size: Option<String>,
    /// Unlike `updated`, this stays when the metadata changes.
    time_created: Option<String>,
}

impl Gcs {
    fn request_to(&self, method: Method, address: &str) -> Result<RequestBuilder> {
        let url = Url::parse(address).map_err(|error| {
            RunError::new(format!("the endpoint of Google Cloud Storage cannot be used: {error}"))
        })?;
        let request = self.http.request(method, url)?;
        if self.is_anonymous {
            return Ok(request);
        }
        let find = || {
            let builder =
                GoogleCloudStorageBuilder::from_env().with_bucket_name("any").with_retry(token_retries());
            Ok(credentials(async { builder.build() }, "Google Cloud", CREDENTIALS_ADVICE)?
                .credentials()
                .clone())
        };
        let provider = self.credentials.get_or_init(find).as_ref().map_err(Clone::clone)?;
        Ok(request
            .bearer_auth(&credentials(provider.get_credential(), "Google Cloud", CREDENTIALS_ADVICE)?.bearer))
    }

    /// `service` is empty, `/download` or `/upload`. `rest` follows the address of the bucket's objects.
    fn request(
        &self,
        method: Method,
        service: &str,
        location: &Location,
        rest: &str,
    ) -> Result<RequestBuilder> {
        let bucket = escaped(location.authority_and_path().0);
        self.request_to(method, &format!("{}{service}/storage/v1/b/{bucket}/o{rest}", self.endpoint))
    }

    fn parse<T: DeserializeOwned>(&self, what: &str, response: Response) -> Result<T> {
        serde_json::from_str(&text_of(&self.http, what, succeeded(&self.http, what, response)?)?).map_err(
            |error| {
                RunError::new(format!("could not {what}: the answer is not Google Cloud Storage's: {error}"))
            },
        )
    }

    /// Begins an upload that fails unless the bytes have this checksum, and returns its address.
    fn begin_upload(&self, what: &str, location: &Location, checksum: &str, size: u64) -> Result<String> {
        let name = location.authority_and_path().1;
        let request = self.request(
            Method::POST,
            "/upload",
            location,
            &format!("?uploadType=resumable&name={}", escaped(name)),
        )?;
        let request =
            request.header("content-type", "application/json").header("x-upload-content-length", size);
        let request = request.body(serde_json::json!({"name": name, "md5Hash": checksum}).to_string());
        let response = succeeded(&self.http, what, self.http.send(what, request)?)?;
        let address = header(&response, "location").map(str::to_owned);
        address.ok_or_else(|| RunError::new(format!("could not {what}: the server began no upload")))
    }
}

fn name_of(location: &Location) -> String {
    escaped(location.authority_and_path().1)
}

impl ObjectApi for Gcs {
    fn http(&self) -> &Http {
        &self.http
    }

    fn list(
        &self,
        start: &Location,
        is_shallow: bool,
        token: Option<&str>,
    ) -> Result<(Vec<FileInfo>, Option<String>)> {
        let (what, mut query) = (format!("list {start}"), format!("?prefix={}", name_of(start)));
        query.extend(is_shallow.then_some("&delimiter=%2F"));
        query.extend(token.map(|token| format!("&pageToken={}", escaped(token))));
        let page: Page =
            self.parse(&what, self.http.send(&what, self.request(Method::GET, "", start, &query)?)?)?;
        let root = start.folders().next().unwrap_or_else(|| start.as_folder());
        let describe = |Object { name, generation, size, time_created }| {
            let size = size.map_or(Ok(0), |size| size.parse());
            let size = size.map_err(|_| RunError::new(format!("could not {what}: a size is no number")))?;
            let modified = time_created.and_then(|time| time.parse().ok()).map(jiff::Timestamp::as_second);
            Ok(FileInfo::new(root.join(&name), generation, size, modified))
        };
        Ok((page.items.into_iter().map(describe).collect::<Result<_>>()?, page.next_page_token))
    }

    fn version(&self, location: &Location) -> Result<Option<String>> {
        let what = format!("find {location}");
        let response = self
            .http
            .send(&what, self.request(Method::GET, "", location, &format!("/{}", name_of(location)))?)?;
        if response.status() == 404 {
            return Ok(None);
        }
        Ok(Some(self.parse::<Object>(&what, response)?.generation))
    }

    fn get(&self, file: &FileInfo, from: u64) -> Result<Response> {
        let rest = format!(
            "/{}?alt=media&ifGenerationMatch={}",
            name_of(&file.location),
            escaped(file.stored_version())
        );
        // An object that is stored compressed would otherwise come at another size than it was listed with.
        let mut request =
            self.request(Method::GET, "/download", &file.location, &rest)?.header("accept-encoding", "gzip");
        if from > 0 {
            request = request.header("range", format!("bytes={from}-"));
        }
        self.http.send(&format!("read {}", file.location), request)
    }

    fn delete(&self, location: &Location, version: Option<&str>) -> Result<Response> {
        let condition =
            version.map(|version| format!("?ifGenerationMatch={}", escaped(version))).unwrap_or_default();
        let request =
            self.request(Method::DELETE, "", location, &format!("/{}{condition}", name_of(location)))?;
        self.http.send(&format!("remove {location}"), request)
    }

    fn upload(&self, parts: Parts<'_>, location: &Location) -> Result<()> {
        let (what, size, mut hasher) = (format!("write {location}"), parts.size, Md5::new());
        for offset in (0..size).step_by(parts.part_size() as usize) {
            hasher.update(parts.at(offset)?);
        }
        let checksum = BASE64_STANDARD.encode(hasher.finalize());
        let address = self.http.network.retry(|| self.begin_upload(&what, location, &checksum, size))?;
        // Each attempt returns how many bytes the server has, or `None` once the object exists. The server passes over
        // bytes that it has already.
        let send_from = |offset: u64| {
            let part = parts.at(offset)?;
            let range = match part.len() as u64 {
                0 => format!("bytes */{size}"),
                length => format!("bytes {offset}-{}/{size}", offset + length - 1),
            };
            let request = self.request_to(Method::PUT, &address)?.header("content-range", range);
            let response = self.http.send(&what, request.header("content-length", part.len()).body(part))?;
            if response.status() != RESUME {
                return succeeded(&self.http, &what, response).map(|_| None);
            }
            let last =
                header(&response, "range").and_then(|range| range.rsplit('-').next()?.parse::<u64>().ok());
            match last.filter(|last| *last >= offset) {
                Some(last) => Ok(Some(last + 1)),
                None => Err(RunError::transient(format!("could not {what}: the server kept none of a part"))),
            }
        };
        let mut next = Some(0);
        while let Some(offset) = next {
            next = self.http.network.retry(|| send_from(offset))?;
        }
        Ok(())
    }
}
