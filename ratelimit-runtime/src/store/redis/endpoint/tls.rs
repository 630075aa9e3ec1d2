//! The certificates that a `rediss` URL names, and the handshake that uses them.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, RootCertStore};

use super::keys::Setting;
use super::query::Query;
use super::verifier::{Trust, Verifier};
use super::{Address, Encryption};
use crate::model::config_error::ConfigError;
use crate::model::failure::{Cause, Fault};

pub(crate) const PLAIN_PORT: &str = "if this port does not use TLS, start the URL with redis://";

pub(crate) struct Tls(TlsConnector);

impl Tls {
    /// Reads the files at once, so that a wrong path is an error at start-up and not an outage.
    pub(super) fn load(
        query: &Query,
        addresses: &[Address],
        encryption: Encryption,
    ) -> Result<Self, ConfigError> {
        // The application's choice of cryptography holds, and none is made for it.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds anywhere"
        )]
        let provider = CryptoProvider::get_default()
            .map_or_else(|| Arc::new(ring::default_provider()), Arc::clone);
        let verifier = Verifier {
            trust: (encryption != Encryption::Unverified)
                .then(|| trust(query.get(Setting::Authority), addresses, &provider))
                .transpose()?,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(ConfigError::new)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (query.get(Setting::Certificate), query.get(Setting::Key)) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| unreadable(Setting::Key, error))?;
                builder
                    .with_client_auth_cert(certificates(Setting::Certificate, certificate)?, key)
                    .map_err(|error| unusable(Setting::Key, error))?
            }
            _ => {
                return Err(ConfigError::new(
                    "`tls_cert` and `tls_key` must be given together",
                ));
            }
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> Result<TlsStream<S>, Fault> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Cause::Certificate.because("no certificate can hold this host name"))?;
        self.0.connect(name, stream).await.map_err(explain)
    }
}

fn trust(
    file: Option<&str>,
    addresses: &[Address],
    provider: &Arc<CryptoProvider>,
) -> Result<Trust, ConfigError> {
    let named = (file.map(|path| certificates(Setting::Authority, path))).transpose()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        (named.clone()).unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .map_err(|_| {
            ConfigError::new("no root certificate to trust: name one with ?tls_ca=FILE")
        })?;
    let name = |address: &Address| match address {
        Address::Tcp { host, .. } => ServerName::try_from(host.clone()).ok(),
        #[cfg(unix)]
        Address::Unix(_) => None,
    };
    Ok(Trust {
        authorities,
        pinned: named.unwrap_or_default(),
        url_hosts: addresses.iter().filter_map(name).collect(),
    })
}

fn certificates(setting: Setting, path: &str) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| unreadable(setting, error))? {
        none if none.is_empty() => Err(unusable(setting, "it holds no PEM certificate")),
        certificates => Ok(certificates),
    }
}

/// A PEM error may quote the file, and the file may be a private key.
fn unreadable(setting: Setting, error: pem::Error) -> ConfigError {
    match error {
        pem::Error::Io(error) => unusable(setting, error),
        _ => unusable(setting, "it is not a PEM file of that kind"),
    }
}

fn unusable(setting: Setting, reason: impl Display) -> ConfigError {
    let name = setting.name();
    ConfigError::new(format_args!(
        "cannot use the file that `{name}` names: {reason}"
    ))
}

/// Says in plain words why a handshake failed.
fn explain(error: io::Error) -> Fault {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(problem)) => Cause::Certificate.because(describe(problem)),
        Some(Error::InvalidMessage(_)) | None => {
            Cause::Handshake.because(format_args!("{error}; {PLAIN_PORT}"))
        }
        Some(other) => Fault::refused_certificate(&other.to_string())
            .unwrap_or_else(|| Cause::Handshake.because(other)),
    }
}

fn describe(problem: &CertificateError) -> String {
    use CertificateError::*;
    const REMEDY: &str = "name its authority, or the certificate itself, with ?tls_ca=FILE";
    // rustls has no names of its own for these, and hands them on in a box.
    let is = |name| matches!(problem, Other(inner) if format!("{inner:?}").contains(name));
    let words = match problem {
        UnknownIssuer | BadSignature => format!("is from no trusted authority: {REMEDY}"),
        _ if is("CaUsedAsEndEntity") => format!("is self-signed and not trusted: {REMEDY}"),
        _ if is("UnsupportedCertVersion") => {
            "has the obsolete version 1: issue it again, with a subjectAltName".to_owned()
        }
        Expired | ExpiredContext { .. } => "has expired: renew it".to_owned(),
        NotValidYet | NotValidYetContext { .. } => {
            "is not valid yet: check this machine's clock".to_owned()
        }
        NotValidForNameContext { presented, .. } if !presented.is_empty() => {
            // Each is spelt like `DnsName("example.com")`.
            let names = presented.iter().map(|name| {
                let inner = name.split_once('(').map_or(&name[..], |(_, inner)| inner);
                inner.trim_matches(['"', ')'])
            });
            let names = names.collect::<Vec<_>>().join(", ");
            format!("is for another host: use one of its names in the URL ({names})")
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "does not list this host in its subjectAltName: issue it again, or name the \
             certificate itself with ?tls_ca=FILE"
                .to_owned()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => "was not issued for a server".to_owned(),
        BadEncoding => "is malformed".to_owned(),
        other => format!("cannot be verified: {other}"),
    };
    format!("the server's certificate {words}")
}
