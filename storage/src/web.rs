//! One file at a web address, which can only be read.

use std::{
    fs::File,
    hash::Hasher,
    io::{Read, Seek, Write},
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;
use pipeline_api::{
    FileInfo, Glob, Location, Network, Result, RunError, Storage, StorageProperties, temporary_copy,
};
use reqwest::{Method, Response, StatusCode, Url};
use twox_hash::XxHash3_64;

use crate::{
    download::{self, Transfer},
    http::{Http, header, refusal, seconds_of},
};

/// Begins the version of a file of which the server tells too little. The rest is a hash of the content.
const BY_CONTENT: &str = "content ";

#[derive(Clone)]
struct Web {
    http: Http,
    location: Location,
    /// The address with its secrets.
    url: Url,
    /// The last download of a file that is known by its content.
    copy: Arc<Mutex<Option<(FileInfo, File)>>>,
}

pub(crate) fn open(path: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    let url = Url::parse(path).map_err(|error| format!("the address cannot be used: {error}"))?;
    if url.path().contains('*') {
        return Err("a web server does not list its files, so an address cannot hold `*`".into());
    }
    Ok(Arc::new(Web { http: Http::new(network), location: Location::parse(path), url, copy: Arc::default() }))
}

/// The version that an answer declares. A weak ETag does not promise the same bytes.
fn declared_version(response: &Response) -> Option<&str> {
    header(response, "etag").filter(|etag| !etag.starts_with("W/")).or(header(response, "last-modified"))
}

impl Web {
    /// A signed address is good for one method, so even a look at the headers is a `GET`.
    fn get(&self, from: u64) -> Result<Response> {
        let what = format!("read {}", self.location);
        let mut request = self.http.request(Method::GET, self.url.clone())?;
        if from > 0 {
            request = request.header("range", format!("bytes={from}-"));
        }
        let response = self.http.send(&what, request)?;
        let status = response.status();
        let error = refusal(status.as_u16(), format!("could not {what}: HTTP status {status}"));
        match status.as_u16() {
            200 => Ok(response),
            206 if from > 0 => Ok(response),
            300..=399 => {
                Err(error.advise("it redirects without end, or away from HTTPS; give the final address"))
            }
            401 | 403 => {
                Err(error.advise("check the password, the token or the signature; a signature expires"))
            }
            404 => Err(error.advise("check the address, and that the file has been published")),
            _ => Err(error),
        }
    }

    /// Describes the file. It is downloaded if that is the only way to tell its version and its size.
    fn look(&self) -> Result<FileInfo> {
        let response = self.get(0)?;
        let modified = header(&response, "last-modified").and_then(seconds_of);
        if let Some((version, size)) = declared_version(&response).zip(response.content_length()) {
            return Ok(FileInfo::with_etag(self.location.clone(), version.into(), size, modified));
        }
        let failed = || RunError::io("write in", std::env::temp_dir());
        let (mut body, mut copy) = (self.http.body_of(response), tempfile::tempfile().map_err(failed())?);
        let (mut hasher, mut size) = (XxHash3_64::new(), 0);
        let broken = |error: RunError| RunError {
            message: format!("could not read {}: {error}", self.location),
            ..error
        };
        while let Some(bytes) = body().map_err(broken)? {
            copy.write_all(&bytes).map_err(failed())?;
            hasher.write(&bytes);
            size += bytes.len() as u64;
        }
        copy.rewind().map_err(failed())?;
        let version = format!("{BY_CONTENT}{:016x}", hasher.finish());
        let file = FileInfo::with_etag(self.location.clone(), version, size, modified);
        *self.copy.lock() = Some((file.clone(), copy));
        Ok(file)
    }

    fn start(&self, file: &FileInfo, from: u64) -> Result<Transfer> {
        let response = self.get(from)?;
        // A server that knows no ranges sends the whole file again.
        let mut unwanted = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { from };
        let has_size = response.content_length().is_none_or(|length| length == file.size - from + unwanted);
        if !has_size || declared_version(&response) != Some(file.stored_version()) {
            return Err(file.changed_while_read().advise("run again to read the new one"));
        }
        let mut body = self.http.body_of(response);
        Ok(Box::new(move || {
            Ok(body()?.map(|bytes| {
                let skipped = unwanted.min(bytes.len() as u64);
                unwanted -= skipped;
                bytes.slice(skipped as usize..)
            }))
        }))
    }

    fn read_only<T>(&self) -> Result<T> {
        Err(RunError::new(format!("{} can only be read", self.location)))
    }
}

impl Storage for Web {
    fn properties(&self) -> StorageProperties {
        StorageProperties { is_read_only: true, ..StorageProperties::default() }
    }

    fn contains(&self, location: &Location) -> bool {
        *location == self.location
    }

    /// A file that is missing is an error, since its name is all that tells of it.
    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        if !self.contains(&glob.start()) {
            return Ok(Vec::new());
        }
        Ok(vec![self.http.network.retry(|| self.look())?])
    }

    fn open(&self, file: &FileInfo) -> Result<Box<dyn Read + Send>> {
        if file.stored_version().starts_with(BY_CONTENT) {
            return Ok(Box::new(self.open_seekable(file)?));
        }
        let web = self.clone();
        Ok(download::resuming(&self.http.network, file, move |file, from| web.start(file, from)))
    }

    fn open_seekable(&self, file: &FileInfo) -> Result<File> {
        if !file.stored_version().starts_with(BY_CONTENT) {
            return temporary_copy(&mut self.open(file)?, &file.location);
        }
        match &mut *self.copy.lock() {
            Some((known, copy)) if known.version == file.stored_version() => {
                copy.rewind().map_err(RunError::io("read in", std::env::temp_dir()))?;
                temporary_copy(copy, &file.location)
            }
            _ => Err(file.changed_while_read().advise("run again to read the new one")),
        }
    }

    fn version(&self, location: &Location) -> Result<Option<String>> {
        Ok(self.list(&Glob::new(location)?)?.pop().map(|file| file.version))
    }

    fn retire(&self, _: &FileInfo, _: Option<&Location>) -> Result<bool> {
        self.read_only()
    }

    fn remove(&self, _: &Location) -> Result<()> {
        self.read_only()
    }

    fn probe(&self, _: &Location) -> Result<()> {
        self.read_only()
    }

    fn publish(&self, _: &Path, _: &Location) -> Result<()> {
        self.read_only()
    }
}
