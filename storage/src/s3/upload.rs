//! Writes an object: a small one in one request, and a large one in parts.

use std::{fs::File, io::Read, path::Path};

use aws_sdk_s3::{
    Client,
    config::RequestChecksumCalculation,
    types::{CompletedMultipartUpload, CompletedPart},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use md5::{Digest, Md5};
use pipeline_api::{Location, Result, RunError};

use super::client::S3Client;

const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;

/// The checksum that every server knows, unless the client sends a newer one. A bucket with Object Lock demands one.
fn content_md5(client: &Client, bytes: &[u8]) -> Option<String> {
    let sends_none =
        client.config().request_checksum_calculation() == Some(&RequestChecksumCalculation::WhenRequired);
    sends_none.then(|| BASE64_STANDARD.encode(Md5::digest(bytes)))
}

/// Returns the id of a new upload in parts.
fn begin(s3: &S3Client, location: &Location) -> Result<String> {
    let (bucket, key) = location.authority_and_path();
    let created = s3.request(bucket, &format!("write {location}"), 0, async |client| {
        let request = client.create_multipart_upload().bucket(bucket).key(key);
        request
            .set_server_side_encryption(s3.settings.encryption.clone())
            .set_ssekms_key_id(s3.settings.kms_key.clone())
            .send()
            .await
    })?;
    Ok(created.upload_id.unwrap_or_default())
}

/// Aborting only frees the space of the parts, so a failure does no harm.
fn abort(s3: &S3Client, location: &Location, upload: &str) {
    let (bucket, key) = location.authority_and_path();
    _ = s3.attempt(bucket, "abort an upload", 0, async |client| {
        client.abort_multipart_upload().bucket(bucket).key(key).upload_id(upload).send().await
    });
}

/// Proves the right to write at a key or in a folder, and makes no object.
pub(super) fn begin_and_abort(s3: &S3Client, location: &Location) -> Result<()> {
    let is_folder = location.ends_in_slash() || location.authority_and_path().1.is_empty();
    let location = if is_folder { &location.join("part") } else { location };
    begin(s3, location).map(|upload| abort(s3, location, &upload))
}

pub(super) fn upload(s3: &S3Client, staged: &Path, location: &Location) -> Result<()> {
    let (bucket, key) = location.authority_and_path();
    let what = format!("write {location}");
    let file = File::open(staged).map_err(RunError::io("read", staged))?;
    let size = file.metadata().map_err(RunError::io("read", staged))?.len();
    let next_part = || {
        let mut part = Vec::new();
        (&file)
            .take(PART_BYTES.max(size.div_ceil(MAX_PARTS)))
            .read_to_end(&mut part)
            .map_err(RunError::io("read", staged))?;
        Ok(Bytes::from(part))
    };
    if size <= PART_BYTES {
        let whole = next_part()?;
        let put = async |client: &Client| {
            let request =
                client.put_object().bucket(bucket).key(key).set_content_md5(content_md5(client, &whole));
            let request = request
                .set_server_side_encryption(s3.settings.encryption.clone())
                .set_ssekms_key_id(s3.settings.kms_key.clone());
            request.body(whole.clone().into()).send().await
        };
        return s3.request(bucket, &what, whole.len(), put).map(drop);
    }
    let upload = begin(s3, location)?;
    upload_parts(s3, next_part, location, &upload).inspect_err(|_| abort(s3, location, &upload))
}

fn upload_parts(
    s3: &S3Client,
    mut next_part: impl FnMut() -> Result<Bytes>,
    location: &Location,
    upload: &str,
) -> Result<()> {
    let (bucket, key) = location.authority_and_path();
    let what = format!("write {location}");
    let mut parts = CompletedMultipartUpload::builder();
    for number in 1.. {
        let part = next_part()?;
        if part.is_empty() {
            break;
        }
        let answer = s3.request(bucket, &what, part.len(), async |client| {
            let request = client.upload_part().bucket(bucket).key(key).upload_id(upload);
            request
                .part_number(number)
                .set_content_md5(content_md5(client, &part))
                .body(part.clone().into())
                .send()
                .await
        })?;
        let part = CompletedPart::builder().part_number(number).set_e_tag(answer.e_tag);
        parts = parts.parts(part.build());
    }
    let complete = async |client: &Client| {
        let request = client.complete_multipart_upload().bucket(bucket).key(key).upload_id(upload);
        request.multipart_upload(parts.clone().build()).send().await
    };
    // If the answer is lost the object may exist, so no failure here proves that nothing was written.
    let completed = s3.request(bucket, &what, PART_BYTES as usize, complete);
    completed.map(drop).map_err(RunError::in_doubt)
}
