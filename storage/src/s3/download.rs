//! Reads an object.

use std::io::{self, Read};

use aws_sdk_s3::primitives::ByteStream;
use bytes::Bytes;
use pipeline_api::{FileInfo, Result, RunError};

use super::{client::S3Client, errors::root_cause};
use crate::runtime;

/// Streams an object, and after a break asks for the rest of the same version.
pub(super) struct Download {
    s3: S3Client,
    file: FileInfo,
    received: u64,
    body: Option<ByteStream>,
    unread: Bytes,
}

impl Download {
    pub(super) fn new(s3: S3Client, file: FileInfo) -> Self {
        Self { s3, file, received: 0, body: None, unread: Bytes::new() }
    }

    /// Makes one attempt at the next piece. After an error `body` is unset, so that the next attempt asks again.
    fn receive(&mut self) -> Result<Bytes> {
        let (FileInfo { location, size, .. }, version) = (&self.file, self.file.stored_version());
        let received = self.received;
        let (bucket, key) = location.authority_and_path();
        let what = format!("read {location}");
        let mut body = match self.body.take() {
            Some(body) => body,
            None => {
                let answer = self.s3.attempt(bucket, &what, 0, async |client| {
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
        let limit = self.s3.timeout();
        let cause = match runtime::within(limit, body.try_next())? {
            Some(Ok(Some(bytes))) => {
                self.received += bytes.len() as u64;
                self.body = Some(body);
                return Ok(bytes);
            }
            Some(Ok(None)) => "it ended early".to_owned(),
            Some(Err(error)) => root_cause(&error),
            None => format!("no data for {limit:?}"),
        };
        let server = self.s3.server()?;
        Err(RunError::transient(format!("{server} could not {what} past byte {received} of {size}: {cause}")))
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.received < self.file.size {
            self.unread = self.s3.network.clone().retry(|| self.receive()).map_err(io::Error::other)?;
        }
        let bytes = self.unread.split_to(self.unread.len().min(buffer.len()));
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}
