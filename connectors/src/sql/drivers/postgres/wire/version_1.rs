//! Certificates of X.509's version 1, which `rustls` refuses and libpq takes. `openssl x509 -req` makes them before
//! OpenSSL 3.2, and PostgreSQL's manual recommends that command.

use rustls::{
    CertificateError, DigitallySignedStruct, Error,
    client::danger::HandshakeSignatureValid,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime},
};
use x509_cert::{
    Certificate, Version,
    der::{Decode, Encode},
};

pub(super) struct Version1(Certificate);

/// Whether the key of `signer` made the signature, by one of the algorithms.
fn has_signed(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    let kind = key.algorithm.to_der().unwrap_or_default();
    algorithms.iter().any(|algorithm| {
        kind.ends_with(&algorithm.public_key_alg_id())
            && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
    })
}

impl Version1 {
    /// `None` for any other certificate.
    pub(super) fn parse(certificate: &CertificateDer<'_>) -> Option<Self> {
        Certificate::from_der(certificate)
            .ok()
            .filter(|parsed| parsed.tbs_certificate.version == Version::V1)
            .map(Self)
    }

    /// The certificate must be current, and signed directly by one of the authorities that the user has named.
    pub(super) fn verify(
        &self,
        authorities: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<(), CertificateError> {
        let Certificate { tbs_certificate: own, signature, .. } = &self.0;
        let [start, end] =
            [own.validity.not_before, own.validity.not_after].map(|time| time.to_unix_duration().as_secs());
        if !(start..=end).contains(&now.as_secs()) {
            return Err(CertificateError::Expired);
        }
        let signed = own.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let mut authorities =
            authorities.iter().filter_map(|authority| Certificate::from_der(authority).ok());
        let is_issuer = |authority: Certificate| {
            authority.tbs_certificate.subject == own.issuer
                && has_signed(&authority, algorithms.all, &signed, signature.raw_bytes())
        };
        if authorities.any(is_issuer) { Ok(()) } else { Err(CertificateError::UnknownIssuer) }
    }

    pub(super) fn verify_handshake(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        match algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme) {
            Some((_, algorithms)) if has_signed(&self.0, algorithms, message, signed.signature()) => {
                Ok(HandshakeSignatureValid::assertion())
            }
            _ => Err(CertificateError::BadSignature.into()),
        }
    }
}
