//! How a request shows that it comes from the right sender.

use axum::http::HeaderMap;
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use pipeline_api::{Builder, Secret};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignatureSettings {
    /// The key of the body's HMAC-SHA256.
    secret: Secret,
    /// The header that holds it, in hex or Base64, perhaps after `sha256=`. The default is `X-Hub-Signature-256`.
    header: Option<String>,
}

pub(super) struct Proof {
    /// Each with its header.
    token: Option<(Secret, Option<String>)>,
    signature: Option<SignatureSettings>,
}

impl Proof {
    pub(super) fn build(
        token: Option<Secret>,
        token_header: Option<String>,
        signature: Option<SignatureSettings>,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        if token.is_none() && (signature.is_none() || token_header.is_some()) {
            return builder.error(&[], "anyone could post records here; set `token` or `signature`");
        }
        Some(Self { token: token.map(|token| (token, token_header)), signature })
    }

    /// Whether a secret is empty, so that anyone could give the proof.
    pub(super) fn is_void(&self) -> bool {
        let mut secrets =
            self.token.iter().map(|(token, _)| token).chain(self.signature.iter().map(|it| &it.secret));
        secrets.any(|secret| secret.expose().trim().is_empty())
    }

    /// Whether the headers have the token, and something for a signature.
    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        let has_token = self.token.as_ref().is_none_or(|(token, name)| {
            let given =
                headers.get(name.as_deref().unwrap_or("authorization")).and_then(|value| value.to_str().ok());
            let bearer =
                |text| str::split_once(text, ' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            let given =
                given.and_then(|text| if name.is_some() { Some(text) } else { Some(bearer(text)?.1) });
            given.is_some_and(|given| {
                Sha256::digest(given.trim()).ct_eq(&Sha256::digest(token.expose().trim())).into()
            })
        });
        has_token && self.signature.as_ref().is_none_or(|signature| signature.given(headers).is_some())
    }

    pub(super) fn covers(&self, headers: &HeaderMap, body: &[u8]) -> bool {
        self.signature.as_ref().is_none_or(|signature| {
            let mac = Hmac::<Sha256>::new_from_slice(signature.secret.expose().as_bytes()).ok();
            mac.zip(signature.given(headers))
                .is_some_and(|(mac, given)| mac.chain_update(body).verify_slice(&given).is_ok())
        })
    }
}

impl SignatureSettings {
    fn given(&self, headers: &HeaderMap) -> Option<Vec<u8>> {
        let text =
            headers.get(self.header.as_deref().unwrap_or("x-hub-signature-256"))?.to_str().ok()?.trim();
        let text = text.strip_prefix("sha256=").unwrap_or(text);
        hex::decode(text).ok().or_else(|| BASE64_STANDARD.decode(text).ok())
    }
}
