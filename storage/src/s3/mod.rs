//! Objects in S3, or in any server that speaks its protocol. The usual `AWS_*` settings apply.

mod client;
mod download;
mod errors;
mod settings;
mod upload;

use std::{io::Read, path::Path, sync::Arc};

use aws_sdk_s3::error::ProvideErrorMetadata;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pipeline_api::{FileInfo, Glob, Location, Network, Result, RunError, Storage, StorageProperties};

use self::{client::S3Client, errors::status_of, settings::Settings};

struct S3(S3Client);

pub(crate) fn open(_: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    Ok(Arc::new(S3(S3Client::new(network.clone(), Settings::from_environment()?))))
}

impl Storage for S3 {
    fn properties(&self) -> StorageProperties {
        StorageProperties::default()
    }

    fn contains(&self, location: &Location) -> bool {
        location.scheme() == Some("s3")
    }

    /// The version is the ETag, which depends on how an object was uploaded and encrypted.
    fn list(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        let start = glob.start();
        let (bucket, prefix) = start.authority_and_path();
        // A directory bucket takes only a prefix that is a whole folder.
        let prefix =
            if bucket.ends_with("--x-s3") { prefix.trim_end_matches(|last| last != '/') } else { prefix };
        let what = format!("list {start}");
        let mut files = Vec::new();
        let mut token = None;
        loop {
            let page = self.0.request(bucket, &what, 0, async |client| {
                let request = client
                    .list_objects_v2()
                    .bucket(bucket)
                    .prefix(prefix)
                    .set_continuation_token(token.clone());
                request.set_delimiter((glob.depth == 1).then(|| "/".to_owned())).send().await
            })?;
            for object in page.contents() {
                let location = Location::parse(format!("s3://{bucket}/{}", object.key().unwrap_or_default()));
                if !location.ends_in_slash()
                    && location.relative_to(&glob.folder).is_some_and(|relative| glob.matches(relative))
                {
                    let version = object.e_tag().unwrap_or_default().to_owned();
                    let size = object.size().unwrap_or(0).unsigned_abs();
                    let modified = object.last_modified().map(|time| time.secs());
                    files.push(FileInfo::with_etag(location, version, size, modified));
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
        files.sort_by(|left, right| left.location.cmp(&right.location));
        Ok(files)
    }

    fn open(&self, file: &FileInfo) -> Result<Box<dyn Read + Send>> {
        let s3 = self.0.clone();
        Ok(crate::download::resuming(&self.0.network, file, move |file, from| {
            download::start(&s3, file, from)
        }))
    }

    fn version(&self, location: &Location) -> Result<Option<String>> {
        let (bucket, key) = location.authority_and_path();
        self.0.request(bucket, &format!("find {location}"), 0, async |client| {
            match client.head_object().bucket(bucket).key(key).send().await {
                Err(error) if status_of(&error) == Some(404) => Ok(None),
                answer => Ok(Some(answer?.e_tag.unwrap_or_default())),
            }
        })
    }

    fn retire(&self, file: &FileInfo, archive: Option<&Location>) -> Result<bool> {
        let (FileInfo { location, size, .. }, version) = (file, file.stored_version());
        let (bucket, key) = location.authority_and_path();
        if let Some(archive) = archive {
            let (to_bucket, to_key) = archive.authority_and_path();
            let source = format!("{bucket}/{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
            let is_copied = self.0.request(
                to_bucket,
                &format!("copy {location} to {archive}"),
                *size as usize,
                async |client| {
                    let request = client
                        .copy_object()
                        .copy_source(&source)
                        .copy_source_if_match(version)
                        .set_server_side_encryption(self.0.settings.encryption.clone())
                        .set_ssekms_key_id(self.0.settings.kms_key.clone());
                    match request.bucket(to_bucket).key(to_key).send().await {
                        Err(error) if status_of(&error) == Some(412) => Ok(false),
                        answer => answer.map(|_| true),
                    }
                },
            )?;
            if !is_copied {
                return Ok(false);
            }
        }
        // Some servers ignore or refuse a condition on a delete. With such a server, this check is the only guard.
        // A server may also quote an ETag in one answer and not in another.
        if self.version(location)?.is_some_and(|now| now.trim_matches('"') != version.trim_matches('"')) {
            return Ok(false);
        }
        self.0.request(bucket, &format!("remove {location}"), 0, async |client| {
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

    fn remove(&self, location: &Location) -> Result<()> {
        let (bucket, key) = location.authority_and_path();
        self.0
            .request(bucket, &format!("remove {location}"), 0, async |client| {
                client.delete_object().bucket(bucket).key(key).send().await
            })
            .map(drop)
    }

    fn publish(&self, staged: &Path, location: &Location) -> Result<()> {
        upload::upload(&self.0, staged, location)
    }

    fn probe(&self, location: &Location) -> Result<()> {
        let bucket = location.authority_and_path().0;
        self.0.request(bucket, &format!("reach the bucket {bucket}"), 0, async |client| {
            // Unlike a `HEAD`, a listing says why it is refused.
            match client.list_objects_v2().bucket(bucket).max_keys(1).send().await {
                // The right to write need not come with the right to list.
                Err(error) if error.code() == Some("AccessDenied") => Ok(()),
                other => other.map(drop),
            }
        })
    }

    fn try_writing(&self, location: &Location) -> Result<()> {
        upload::begin_and_abort(&self.0, location)
    }
}
