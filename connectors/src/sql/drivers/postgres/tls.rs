//! TLS for PostgreSQL, with the levels of checking that `sslmode` has in libpq.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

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
        if let Some(roots) = &self.roots {
            let is_trusted = roots.own.contains(own);
            let own = ParsedCertificate::try_from(own)?;
            if !is_trusted {
                verify_server_cert_signed_by_trust_anchor(
                    &own,
                    &roots.store,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks_host {
                verify_server_name(&own, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.roots.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
            verify_tls12_signature(message, own, signed, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.roots.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
            verify_tls13_signature(message, own, signed, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
