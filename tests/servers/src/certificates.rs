//! A certificate authority that lives for one test.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// PEM files for a private authority, and for a server and a client that it vouches for.
#[derive(Debug)]
pub struct Certificates {
    authority: String,
    server: Identity,
    client: Identity,
    _directory: TempDir,
}

/// The paths of a certificate and of its key.
#[derive(Debug)]
struct Identity {
    certificate: String,
    key: String,
}

impl Certificates {
    /// Makes a new authority, whose server certificate is good for `host` alone.
    pub fn for_host(host: &str) -> Self {
        Self::new(params_for(host), false)
    }

    /// Makes a server certificate as plain `openssl req -x509` does: it is its own authority, and
    /// has no `subjectAltName`.
    pub fn self_signed() -> Self {
        let mut params = params_for("localhost");
        params.subject_alt_names.clear();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self::new(params, true)
    }

    /// Makes a self-signed server certificate for `host` that ran out long ago.
    pub fn expired(host: &str) -> Self {
        let mut params = params_for(host);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        Self::new(params, true)
    }

    fn new(server: CertificateParams, is_self_signed: bool) -> Self {
        let directory = TempDir::with_prefix("certificates-").expect("cannot create a directory");
        let save = |name: &str, pem: String| {
            let path = directory.path().join(name);
            fs::write(&path, pem).expect("cannot write a PEM file");
            path.display().to_string()
        };

        // OpenSSL cannot tell apart two authorities of one name in a file.
        let mut params = params_for(&format!("authority-{}.test", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, new_key()).expect("cannot sign");
        let issue = |role: &str, params: CertificateParams, is_self_signed| {
            let key = new_key();
            let certificate = if is_self_signed {
                params.self_signed(&key)
            } else {
                params.signed_by(&key, &authority)
            };
            Identity {
                certificate: save(
                    &format!("{role}.crt"),
                    certificate.expect("cannot sign").pem(),
                ),
                key: save(&format!("{role}.key"), key.serialize_pem()),
            }
        };
        Self {
            authority: save("authority.crt", authority.pem()),
            server: issue("server", server, is_self_signed),
            client: issue("client", params_for("client.test"), false),
            _directory: directory,
        }
    }

    /// Arguments that make a server, a cluster node or a sentinel speak only TLS.
    ///
    /// Add `--tls-auth-clients yes` to demand a client certificate.
    pub fn server_args(&self) -> Vec<&str> {
        [
            ["--tls-cert-file", &self.server.certificate],
            ["--tls-key-file", &self.server.key],
            ["--tls-ca-cert-file", &self.authority],
            ["--tls-auth-clients", "no"],
            ["--tls-replication", "yes"],
            ["--tls-cluster", "yes"],
        ]
        .concat()
    }

    /// The path of the authority's certificate.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// The path of the server's certificate.
    pub fn server_certificate(&self) -> &str {
        &self.server.certificate
    }

    /// The path of the client's certificate.
    pub fn client_certificate(&self) -> &str {
        &self.client.certificate
    }

    /// The path of the client's private key.
    pub fn client_key(&self) -> &str {
        &self.client.key
    }
}

fn params_for(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).expect("not a host name");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("cannot generate a key")
}
