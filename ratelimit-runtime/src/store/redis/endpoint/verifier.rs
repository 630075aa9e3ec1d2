//! Decides whether a server's certificate is good enough.

use std::sync::Arc;

use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any server, and does not read its certificate.
    pub trust: Option<Trust>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    pub authorities: Arc<WebPkiServerVerifier>,
    /// The certificates in `tls_ca`. A server that has the key of one needs no issuer and no name:
    /// `openssl req -x509` marks its certificate as an authority, and lists no host in it.
    pub pinned: Vec<CertificateDer<'static>>,
    /// A Cluster or a sentinel may announce an address that its certificates do not list. The
    /// server there can prove instead that it is a host of the URL.
    pub url_hosts: Vec<ServerName<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::*;
        let Some(trust) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let verify = |name: &ServerName<'_>| {
            (trust.authorities).verify_server_cert(certificate, intermediates, name, ocsp, now)
        };
        let verdict = verify(dialled);
        let Err(Error::InvalidCertificate(problem)) = &verdict else {
            return verdict;
        };
        match problem {
            // The dates are checked first, so every other problem is with a current certificate.
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => verdict,
            _ if trust.pinned.iter().any(|pin| pin[..] == certificate[..]) => {
                Ok(ServerCertVerified::assertion())
            }
            NotValidForName | NotValidForNameContext { .. } => {
                let mut others = trust.url_hosts.iter().map(verify);
                others.find(Result::is_ok).unwrap_or(verdict)
            }
            _ => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
