//! The form in which the ledger's column `outcomes` holds a value.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::DeserializeOwned};

const MAX_PLAIN_BYTES: usize = 1 << 16;

/// The value as JSON. Long JSON is compressed and put in Base64, since a list of scattered rows can outgrow a
/// statement.
pub(super) fn pack(value: &(impl Serialize + ?Sized)) -> std::io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(if json.len() <= MAX_PLAIN_BYTES {
        json
    } else {
        BASE64_STANDARD.encode(zstd::encode_all(json.as_bytes(), 0)?)
    })
}

pub(super) fn unpack<T: DeserializeOwned>(text: &str) -> std::io::Result<T> {
    if text.starts_with(['[', '{']) {
        return Ok(serde_json::from_str(text)?);
    }
    Ok(serde_json::from_slice(&zstd::decode_all(
        &BASE64_STANDARD.decode(text).map_err(std::io::Error::other)?[..],
    )?)?)
}
