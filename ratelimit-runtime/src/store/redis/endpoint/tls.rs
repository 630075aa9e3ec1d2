//! The certificates that a `rediss` URL names.

use std::fmt::Display;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::model::config_error::ConfigError;

pub(crate) struct Tls(pub TlsConnector);

impl Tls {
    /// Takes the paths of the CA, the client's certificate and its key. It reads them at once, so
    /// that a wrong path is an error at start-up and not an outage.
    pub(super) fn load([ca, certificate, key]: [Option<&str>; 3]) -> Result<Self, ConfigError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match ca {
            Some(path) => certificates("tls_ca", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(ConfigError::new(
                "no root certificate to trust: name one with ?tls_ca=FILE",
            ));
        }

        // The application's choice of cryptography holds, and none is made for it.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds anywhere"
        )]
        let provider = CryptoProvider::get_default()
            .map_or_else(|| Arc::new(ring::default_provider()), Arc::clone);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(ConfigError::new)?
            .with_root_certificates(roots);
        let config = match (certificate, key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path)
                    .map_err(|e| unreadable("tls_key", path, e))?;
                builder
                    .with_client_auth_cert(certificates("tls_cert", certificate)?, key)
                    .map_err(|error| unusable("tls_key", path, error))?
            }
            _ => {
                return Err(ConfigError::new(
                    "`tls_cert` and `tls_key` must be given together",
                ));
            }
        };
        Ok(Self(Arc::new(config).into()))
    }
}

fn certificates(setting: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| unreadable(setting, path, error))? {
        none if none.is_empty() => Err(unusable(setting, path, "it holds no PEM certificate")),
        certificates => Ok(certificates),
    }
}

/// A PEM error may quote the file, and the file may be a private key.
fn unreadable(setting: &str, path: &str, error: pem::Error) -> ConfigError {
    match error {
        pem::Error::Io(error) => unusable(setting, path, error),
        _ => unusable(setting, path, "it is not a PEM file of that kind"),
    }
}

fn unusable(setting: &str, path: &str, reason: impl Display) -> ConfigError {
    ConfigError::new(format_args!("cannot use `{setting}` {path:?}: {reason}"))
}
