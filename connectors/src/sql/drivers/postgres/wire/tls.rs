//! TLS for PostgreSQL, with the levels of checking that `sslmode` has in libpq.

use std::{path::Path, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::{
    Certificate,
    der::{Decode, oid::ObjectIdentifier},
    ext::pkix::{SubjectAltName, name::GeneralName},
};

use super::version_1::Version1;
use crate::sql::core::{Server, SqlError, SqlResult, Tls};

pub(super) fn configure(server: &Server) -> SqlResult<ClientConfig> {
    let roots =
        matches!(server.tls, Tls::VerifyAuthority | Tls::VerifyHost).then(|| roots(server)).transpose()?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| SqlError::Failed(error.to_string()))?;
    let verifier = Verifier { roots, checks_host: server.tls == Tls::VerifyHost, algorithms };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some([certificate, key]) = server.client_files() else { return Ok(builder.with_no_client_auth()) };
    let unusable = |cause: &dyn std::fmt::Display| {
        SqlError::Failed(format!(
            "cannot use the private key in {}: {cause}; it must be the certificate's, in PEM and not encrypted",
            key.display()
        ))
    };
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(&error))?;
    builder.with_client_auth_cert(certificates_in(certificate)?, key).map_err(|error| unusable(&error))
}

/// The digest of the kind `tls-server-end-point`. `None` if the certificate's signature names no hash.
pub(super) fn end_point_digest(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    // Each hash comes with RSA and with ECDSA. RFC 5929 puts SHA-256 in the place of SHA-1.
    match Certificate::from_der(certificate)
        .ok()?
        .signature_algorithm
        .oid
        .to_string()
        .strip_prefix("1.2.840.")?
    {
        "113549.1.1.5" | "113549.1.1.11" | "10045.4.1" | "10045.4.3.2" => {
            Some(Sha256::digest(certificate).to_vec())
        }
        "113549.1.1.12" | "10045.4.3.3" => Some(Sha384::digest(certificate).to_vec()),
        "113549.1.1.13" | "10045.4.3.4" => Some(Sha512::digest(certificate).to_vec()),
        _ => None,
    }
}

/// As in libpq, the common name stands for the host if the certificate lists no names.
fn has_common_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
    let Ok(Certificate { tbs_certificate: own, .. }) = Certificate::from_der(certificate) else {
        return false;
    };
    let is_host = |name: &GeneralName| matches!(name, GeneralName::DnsName(_) | GeneralName::IpAddress(_));
    let lists_none = own
        .get::<SubjectAltName>()
        .is_ok_and(|found| found.is_none_or(|(_, names)| !names.0.iter().any(is_host)));
    let common = own.subject.0.iter().flat_map(|part| part.0.iter()).find(|part| part.oid == COMMON_NAME);
    let host = host.to_str();
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let mut names = [&*host].into_iter().chain(wildcard.as_deref());
    lists_none
        && common.is_some_and(|common| {
            names.any(|name| name.as_bytes().eq_ignore_ascii_case(common.value.value()))
        })
}

fn certificates_in(path: &Path) -> SqlResult<Vec<CertificateDer<'static>>> {
    (CertificateDer::pem_file_iter(path).and_then(Iterator::collect)).map_err(|error| {
        SqlError::Failed(format!("cannot read the certificates in {}: {error}", path.display()))
    })
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    /// A server that has signed its own certificate shows one of these.
    own: Vec<CertificateDer<'static>>,
}

fn roots(server: &Server) -> SqlResult<Roots> {
    let own = server.authority.as_deref().map(certificates_in).transpose()?;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(
        own.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    Ok(Roots { store, own: own.unwrap_or_default() })
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<Roots>,
    checks_host: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        match Version1::parse(own) {
            _ if roots.own.contains(own) => {}
            Some(old) => old.verify(&roots.own, now, self.algorithms)?,
            None => {
                let own = ParsedCertificate::try_from(own)?;
                verify_server_cert_signed_by_trust_anchor(
                    &own,
                    &roots.store,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?
            }
        }
        // The public authorities have long vouched for listed names only.
        if self.checks_host && (roots.own.is_empty() || !has_common_name(own, host)) {
            let own = ParsedCertificate::try_from(own).map_err(|_| CertificateError::NotValidForName)?;
            verify_server_name(&own, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    /// The signature is checked even if the certificate is not, since channel binding rests on it.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match Version1::parse(own) {
            Some(old) => old.verify_handshake(message, signed, self.algorithms),
            None => verify_tls12_signature(message, own, signed, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match Version1::parse(own) {
            Some(old) => old.verify_handshake(message, signed, self.algorithms),
            None => verify_tls13_signature(message, own, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
