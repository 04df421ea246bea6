//! Writes an object: a small one in one request, and a large one in parts.

use std::{fs::File, io::Read, path::Path};

use aws_sdk_s3::{
    Client,
    types::{CompletedMultipartUpload, CompletedPart},
};
use bytes::Bytes;
use pipeline_api::{Location, Result, RunError};

use super::client::S3Client;

const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;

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
            client.put_object().bucket(bucket).key(key).body(whole.clone().into()).send().await
        };
        return s3.request(&what, whole.len(), put).map(drop);
    }
    let created = s3.request(&what, 0, async |client| {
        client.create_multipart_upload().bucket(bucket).key(key).send().await
    })?;
    let upload = created.upload_id.unwrap_or_default();
    upload_parts(s3, next_part, location, &upload).inspect_err(|_| {
        // Aborting only frees the space of the parts. The next run uploads afresh either way.
        _ = s3.attempt(&what, 0, async |client| {
            client.abort_multipart_upload().bucket(bucket).key(key).upload_id(&upload).send().await
        });
    })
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
        let answer = s3.request(&what, part.len(), async |client| {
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
    let completed = s3.request(&what, PART_BYTES as usize, complete);
    completed.map(drop).map_err(RunError::in_doubt)
}
