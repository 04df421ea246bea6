//! Azure's Blob Storage, through which the files of Data Lake Storage are reached too.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use md5::{Digest, Md5};
use object_store::{
    azure::{AzureAuthorizer, AzureConfigKey, AzureCredentialProvider, MicrosoftAzureBuilder},
    client::{HttpRequest, HttpRequestBody},
};
use percent_encoding::percent_decode_str;
use pipeline_api::{FileInfo, Location, Network, Result, RunError, Storage};
use reqwest::{Method, Response, Url};
use serde::Deserialize;

use super::{ObjectApi, Objects, Parts, credentials, escaped, succeeded, text_of, token_retries};
use crate::{
    UPLOAD_PAUSE,
    http::{Http, header, seconds_of},
    runtime::variable,
};

const CREDENTIALS_ADVICE: &str = "set AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_ACCOUNT_KEY or \
    AZURE_STORAGE_SAS_TOKEN; or AZURE_CLIENT_ID, AZURE_CLIENT_SECRET and AZURE_TENANT_ID; or AZURE_USE_AZURE_CLI=true";

struct Azure {
    http: Http,
    /// The host that the path names after an `@`.
    host: Option<String>,
    /// Made on first use, since `validate` needs no credentials.
    account: OnceLock<Result<Account>>,
}

struct Account {
    name: String,
    endpoint: String,
    /// `None` for a public container.
    credentials: Option<AzureCredentialProvider>,
}

pub(crate) fn open(path: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    let home = Location::parse(path);
    let host = home.authority_and_path().0.split_once('@').map(|(_, host)| host.to_owned());
    // Data Lake Storage shows a file while it is being written.
    let settling_time = if home.scheme() == Some("az") { Duration::ZERO } else { UPLOAD_PAUSE };
    let api = Arc::new(Azure { http: Http::new(network), host, account: OnceLock::new() });
    Ok(Arc::new(Objects { api, home, settling_time }))
}

impl Account {
    fn find(host: Option<&str>) -> Result<Self> {
        let mut builder =
            MicrosoftAzureBuilder::from_env().with_container_name("any").with_retry(token_retries());
        let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
        let part = |name: &str| {
            let mut parts = connection.split(';').filter_map(|part| part.trim().split_once('='));
            parts.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
        };
        for (key, value) in [
            (AzureConfigKey::AccountName, part("AccountName").or(variable("AZURE_STORAGE_ACCOUNT"))),
            (AzureConfigKey::AccessKey, part("AccountKey").or(variable("AZURE_STORAGE_KEY"))),
            (AzureConfigKey::SasKey, part("SharedAccessSignature")),
            (AzureConfigKey::Endpoint, part("BlobEndpoint")),
        ] {
            builder = value.into_iter().fold(builder, |builder, value| builder.with_config(key, value));
        }
        let setting = |key| builder.get_config_value(&key);
        let (own_name, own_endpoint) =
            (setting(AzureConfigKey::AccountName), setting(AzureConfigKey::Endpoint));
        let first_label = |host: &str| host.rsplit("//").next()?.split('.').next().map(str::to_owned);
        let name =
            host.and_then(first_label).or(own_name.clone()).or(own_endpoint.as_deref().and_then(first_label));
        let name = name.ok_or_else(|| {
            RunError::new("the path does not name its storage account")
                .advise("set AZURE_STORAGE_ACCOUNT_NAME, or write abfss://container@account.dfs.core.windows.net/path")
        })?;
        // An endpoint that is set for one account must not take the files of another.
        let is_own = host.is_none() || own_name.is_none_or(|own| own == name);
        let endpoint = own_endpoint.filter(|_| is_own).unwrap_or_else(|| match host {
            Some(host) if host.contains('.') => format!("https://{}", host.replacen(".dfs.", ".blob.", 1)),
            _ => format!(
                "https://{name}.blob.{}",
                part("EndpointSuffix").as_deref().unwrap_or("core.windows.net")
            ),
        });
        let is_public = setting(AzureConfigKey::SkipSignature).as_deref() == Some("true");
        let store = credentials(async { builder.with_account(&name).build() }, "Azure", CREDENTIALS_ADVICE)?;
        let credentials = (!is_public).then(|| store.credentials().clone());
        Ok(Self { name, endpoint: endpoint.trim_end_matches('/').into(), credentials })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    blobs: Blobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(default, rename = "Blob")]
    blobs: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: BlobName,
    properties: BlobProperties,
}

#[derive(Deserialize)]
struct BlobName {
    #[serde(rename = "$text")]
    text: String,
    /// A name that XML cannot hold is percent-encoded.
    #[serde(default, rename = "@Encoded")]
    is_encoded: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BlobProperties {
    #[serde(rename = "Last-Modified")]
    modified: String,
    #[serde(rename = "Content-Length")]
    size: u64,
    etag: String,
    /// In Data Lake Storage a folder is listed as a blob.
    resource_type: Option<String>,
}

/// The container, and the blob's name or the start of it.
fn container_and_name(location: &Location) -> (&str, &str) {
    let (authority, name) = location.authority_and_path();
    (authority.split('@').next().unwrap_or(authority), name)
}

/// The part of a blob's address that follows the endpoint.
fn path_of(location: &Location) -> String {
    let (container, name) = container_and_name(location);
    format!("{}/{}", escaped(container), escaped(name).replace("%2F", "/"))
}

impl Azure {
    /// `target` follows the endpoint, and has the query.
    fn send(
        &self,
        what: &str,
        method: Method,
        target: &str,
        headers: &[(&'static str, &str)],
        body: Bytes,
    ) -> Result<Response> {
        let account = self
            .account
            .get_or_init(|| Account::find(self.host.as_deref()))
            .as_ref()
            .map_err(Clone::clone)?;
        let unusable = |cause: &dyn std::fmt::Display| RunError::new(format!("could not {what}: {cause}"));
        let mut signed = HttpRequest::new(HttpRequestBody::empty());
        *signed.method_mut() = method.clone();
        *signed.uri_mut() =
            format!("{}/{target}", account.endpoint).parse().map_err(|error| unusable(&error))?;
        let (length, checksum) = (body.len().to_string(), BASE64_STANDARD.encode(Md5::digest(&body)));
        let about_body = [("content-length", &*length), ("content-md5", &*checksum)];
        for (name, value) in headers.iter().chain(about_body.iter().filter(|_| method == Method::PUT)) {
            signed.headers_mut().insert(*name, value.parse().map_err(|error| unusable(&error))?);
        }
        if let Some(provider) = &account.credentials {
            let credential = credentials(provider.get_credential(), "Azure", CREDENTIALS_ADVICE)?;
            AzureAuthorizer::new(&credential, &account.name)
                .try_authorize(&mut signed)
                .map_err(|error| unusable(&error))?;
        }
        let url = Url::parse(&signed.uri().to_string()).map_err(|error| unusable(&error))?;
        self.http.send(what, self.http.request(method, url)?.headers(signed.headers().clone()).body(body))
    }
}

impl ObjectApi for Azure {
    fn http(&self) -> &Http {
        &self.http
    }

    fn list(
        &self,
        start: &Location,
        is_shallow: bool,
        token: Option<&str>,
    ) -> Result<(Vec<FileInfo>, Option<String>)> {
        let (what, (container, prefix)) = (format!("list {start}"), container_and_name(start));
        let mut target = format!("{}?restype=container&comp=list", escaped(container));
        for (name, value) in
            [("prefix", Some(prefix)), ("delimiter", is_shallow.then_some("/")), ("marker", token)]
        {
            target.extend(
                value.filter(|value| !value.is_empty()).map(|value| format!("&{name}={}", escaped(value))),
            );
        }
        let response =
            succeeded(&self.http, &what, self.send(&what, Method::GET, &target, &[], Bytes::new())?)?;
        let page: Page = quick_xml::de::from_str(&text_of(&self.http, &what, response)?)
            .map_err(|error| RunError::new(format!("could not {what}: the answer is no listing: {error}")))?;
        let root = start.folders().next().unwrap_or_else(|| start.as_folder());
        let describe = |Blob { name, properties }: Blob| {
            let name = if name.is_encoded {
                percent_decode_str(&name.text).decode_utf8_lossy().into()
            } else {
                name.text
            };
            let BlobProperties { modified, size, etag, resource_type } = properties;
            let file =
                FileInfo::new(root.join(&name), etag.trim_matches('"').into(), size, seconds_of(&modified));
            (resource_type.as_deref() != Some("directory")).then_some(file)
        };
        Ok((page.blobs.blobs.into_iter().filter_map(describe).collect(), page.next_marker))
    }

    fn version(&self, location: &Location) -> Result<Option<String>> {
        let what = format!("find {location}");
        let response = self.send(&what, Method::HEAD, &path_of(location), &[], Bytes::new())?;
        if response.status() == 404 {
            return Ok(None);
        }
        Ok(Some(
            header(&succeeded(&self.http, &what, response)?, "etag")
                .unwrap_or_default()
                .trim_matches('"')
                .into(),
        ))
    }

    fn get(&self, file: &FileInfo, from: u64) -> Result<Response> {
        let (etag, range) = (format!("\"{}\"", file.stored_version()), format!("bytes={from}-"));
        let headers = [("if-match", &*etag), ("x-ms-range", &*range)];
        self.send(
            &format!("read {}", file.location),
            Method::GET,
            &path_of(&file.location),
            &headers,
            Bytes::new(),
        )
    }

    fn delete(&self, location: &Location, version: Option<&str>) -> Result<Response> {
        let etag = version.map(|version| format!("\"{version}\""));
        let headers = Vec::from_iter(etag.as_deref().map(|etag| ("if-match", etag)));
        self.send(&format!("remove {location}"), Method::DELETE, &path_of(location), &headers, Bytes::new())
    }

    fn upload(&self, parts: Parts<'_>, location: &Location) -> Result<()> {
        let what = format!("write {location}");
        let put = |query: &str, headers: &[(&'static str, &str)], body: Bytes| {
            let target = format!("{}{query}", path_of(location));
            let attempt = || {
                succeeded(&self.http, &what, self.send(&what, Method::PUT, &target, headers, body.clone())?)
            };
            self.http.network.retry(attempt).map(drop)
        };
        if parts.size <= parts.part_size() {
            return put("", &[("x-ms-blob-type", "BlockBlob")], parts.at(0)?);
        }
        // The ids are this upload's own, so that another upload to the same name cannot change its blocks.
        let (upload, mut list) = (uuid::Uuid::new_v4().simple(), String::new());
        for offset in (0..parts.size).step_by(parts.part_size() as usize) {
            let id = BASE64_STANDARD.encode(format!("{upload}{offset:016x}"));
            put(&format!("?comp=block&blockid={}", escaped(&id)), &[], parts.at(offset)?)?;
            list += &format!("<Latest>{id}</Latest>");
        }
        let list = format!(r#"<?xml version="1.0" encoding="utf-8"?><BlockList>{list}</BlockList>"#);
        put("?comp=blocklist", &[], list.into())
    }
}
