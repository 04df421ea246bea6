//! The object stores of Azure and Google, as one storage over the few requests in which they differ.
//!
//! The crate `object_store` finds the credentials. The requests are our own, since it cannot make a delete conditional.

#[cfg(feature = "azure")]
pub(crate) mod azure;
#[cfg(feature = "gcs")]
pub(crate) mod gcs;

use std::{
    fs::File,
    io::{Read, Seek},
    path::Path,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use pipeline_api::{FileInfo, Glob, Location, Result, RunError, Storage, StorageProperties};
use regex::regex;
use reqwest::Response;

use crate::{
    download,
    http::{Http, escaped, refusal},
    runtime::{self, root_cause},
};

/// Each method makes one attempt, unless it says otherwise.
trait ObjectApi: Send + Sync + 'static {
    fn http(&self) -> &Http;

    /// One page of the objects whose locations begin with `start`, and the token of the next. Under `is_shallow`, none
    /// has a further `/`.
    fn list(
        &self,
        start: &Location,
        is_shallow: bool,
        token: Option<&str>,
    ) -> Result<(Vec<FileInfo>, Option<String>)>;

    fn version(&self, location: &Location) -> Result<Option<String>>;

    /// The answer is 404 or 412 unless the object has the listed version.
    fn get(&self, file: &FileInfo, from: u64) -> Result<Response>;

    /// The answer is 412 if the object has another version than the one that is given.
    fn delete(&self, location: &Location, version: Option<&str>) -> Result<Response>;

    /// Makes the object appear whole. It tries each request again after a transient error.
    fn upload(&self, parts: Parts<'_>, location: &Location) -> Result<()>;
}

/// A local file, in the pieces in which it is uploaded.
struct Parts<'a> {
    file: &'a File,
    size: u64,
}

impl Parts<'_> {
    /// A multiple of the 256 KiB that Google demands. Azure takes 50,000 parts.
    fn part_size(&self) -> u64 {
        self.size.div_ceil(50_000).next_multiple_of(8 << 20).max(8 << 20)
    }

    fn at(&self, offset: u64) -> Result<Bytes> {
        let (mut file, mut part) = (self.file, Vec::new());
        file.seek(std::io::SeekFrom::Start(offset))
            .and_then(|_| file.take(self.part_size()).read_to_end(&mut part))
            .map_err(RunError::io("read", "the staged file"))?;
        Ok(part.into())
    }
}

struct Objects<A> {
    api: Arc<A>,
    /// A location in this storage.
    home: Location,
    settling_time: Duration,
}

fn text_of(http: &Http, what: &str, response: Response) -> Result<String> {
    Ok(String::from_utf8_lossy(&http.bytes_of(what, response)?).into_owned())
}

/// Turns any answer but a success into an error, with the service's own words for it.
fn succeeded(http: &Http, what: &str, response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let text = text_of(http, what, response).unwrap_or_default();
    let words = regex!(r#"(?:<Message>|"message":\s*")([^<"\n]+)"#).captures(&text);
    let words = words.map(|found| format!(": {}", &found[1])).unwrap_or_default();
    let error = refusal(status.as_u16(), format!("could not {what}: HTTP status {status}{words}"));
    Err(match status.as_u16() {
        401 | 403 => error.advise("check the credentials, and their rights"),
        404 => error.advise("check the name of the bucket or the container; none is made"),
        _ => error,
    })
}

/// `advice` says how credentials are given.
fn credentials<T>(
    fetch: impl Future<Output = object_store::Result<T>>,
    service: &str,
    advice: &str,
) -> Result<T> {
    let limit = Duration::from_secs(120);
    let fetched = runtime::within(limit, fetch)?;
    let fetched = fetched
        .ok_or_else(|| RunError::transient(format!("no credentials for {service} came in {limit:?}")))?;
    fetched.map_err(|error| {
        RunError::new(format!("there are no usable credentials for {service}: {}", root_cause(&error)))
            .advise(advice)
    })
}

/// How `object_store` tries again for a token. Its default goes on for minutes on a machine that has no identity.
fn token_retries() -> object_store::RetryConfig {
    object_store::RetryConfig { max_retries: 3, ..Default::default() }
}

impl<A: ObjectApi> Objects<A> {
    fn retry<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.api.http().network.retry(attempt)
    }

    fn upload(&self, file: &File, location: &Location) -> Result<()> {
        let size = file.metadata().map_err(RunError::io("read", "the staged file"))?.len();
        self.api.upload(Parts { file, size }, location)
    }

    /// Returns false if the object has another version. One that is missing counts as deleted.
    fn delete(&self, location: &Location, version: Option<&str>) -> Result<bool> {
        self.retry(|| {
            let response = self.api.delete(location, version)?;
            match response.status().as_u16() {
                404 => Ok(true),
                412 => Ok(false),
                _ => succeeded(self.api.http(), &format!("remove {location}"), response).map(|_| true),
            }
        })
    }
}

impl<A: ObjectApi> Storage for Objects<A> {
    fn properties(&self) -> StorageProperties {
        StorageProperties { settling_time: self.settling_time, ..StorageProperties::default() }
    }

    fn contains(&self, location: &Location) -> bool {
        // What follows an `@` names the account, for which the credentials are.
        let account =
            |location: &Location| location.authority_and_path().0.split('@').nth(1).map(str::to_owned);
        location.scheme() == self.home.scheme() && account(location) == account(&self.home)
    }

    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        let (mut files, mut token) = (Vec::new(), None::<String>);
        let is_match = |file: &FileInfo| {
            !file.location.ends_in_slash()
                && file.location.relative_to(&glob.folder).is_some_and(|relative| glob.matches(relative))
        };
        loop {
            let (page, next) =
                self.retry(|| self.api.list(&glob.start(), glob.depth == 1, token.as_deref()))?;
            files.extend(page.into_iter().filter(is_match));
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                files.sort_by(|left, right| left.location.cmp(&right.location));
                return Ok(files);
            }
        }
    }

    fn open(&self, file: &FileInfo) -> Result<Box<dyn Read + Send>> {
        let api = self.api.clone();
        Ok(download::resuming(&self.api.http().network, file, move |file, from| {
            let response = api.get(file, from)?;
            let replaced = || file.changed_while_read().advise("run again to read the new one");
            if matches!(response.status().as_u16(), 404 | 412) {
                return Err(replaced());
            }
            let response = succeeded(api.http(), &format!("read {}", file.location), response)?;
            if response.content_length().is_some_and(|length| length != file.size - from) {
                return Err(replaced());
            }
            Ok(api.http().body_of(response))
        }))
    }

    fn version(&self, location: &Location) -> Result<Option<String>> {
        self.retry(|| self.api.version(location))
    }

    /// The copy passes through this machine. The services' own copies end later, and need rights of their own.
    fn retire(&self, file: &FileInfo, archive: Option<&Location>) -> Result<bool> {
        let version = file.stored_version();
        if self.version(&file.location)?.is_some_and(|now| now != version) {
            return Ok(false);
        }
        if let Some(archive) = archive {
            self.upload(&self.open_seekable(file)?, archive)?;
        }
        self.delete(&file.location, Some(version))
    }

    fn remove(&self, location: &Location) -> Result<()> {
        self.delete(location, None).map(drop)
    }

    fn probe(&self, _: &Location) -> Result<()> {
        Ok(())
    }

    /// A listing shows that the bucket exists, and that the credentials are taken.
    fn try_writing(&self, location: &Location) -> Result<()> {
        self.retry(|| self.api.list(location, true, None)).map(drop)
    }

    fn publish(&self, staged: &Path, location: &Location) -> Result<()> {
        self.upload(&File::open(staged).map_err(RunError::io("read", staged))?, location)
    }
}
