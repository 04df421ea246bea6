//! Reads an object.

use pipeline_api::{FileInfo, Result, RunError};

use super::client::S3Client;
use crate::download::{Transfer, next_within};

/// Asks for the listed version of an object, from a byte on.
pub(super) fn start(s3: &S3Client, file: &FileInfo, from: u64) -> Result<Transfer> {
    let location = &file.location;
    let (bucket, key) = location.authority_and_path();
    let mut answer = s3.attempt(bucket, &format!("read {location}"), 0, async |client| {
        let request = client.get_object().bucket(bucket).key(key).if_match(file.stored_version());
        request.set_range((from > 0).then(|| format!("bytes={from}-"))).send().await
    })?;
    if answer.content_length.is_some_and(|length| length.unsigned_abs() != file.size - from) {
        return Err(RunError::new(format!("the server sent {location} at another length than it listed")));
    }
    let limit = s3.network.storage_timeout();
    Ok(Box::new(move || next_within(limit, answer.body.try_next())))
}
