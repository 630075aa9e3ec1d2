//! Cuts a URL into its parts.
//!
//! Hosts, socket paths and service names are logged. So wherever a slip of the hand could have put
//! a piece of the password in one of those, the URL is refused.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, IntoConnectionInfo};
use url::Url;

use super::query::{has_stray_at, hides_password, hides_setting};
use super::{Address, invalid, require_feature};
use crate::model::config_error::ConfigError;

const SCHEMES: &str = "it must start with redis://, rediss://, redis+unix://, redis+cluster://, \
                       redis+sentinel:// or memory://";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Host,
    Socket,
    Cluster,
    Sentinel,
}

pub(super) struct Parts<'a> {
    pub kind: Kind,
    /// The scheme asks for TLS.
    pub is_secure: bool,
    pub user: Option<String>,
    pub password: Option<String>,
    pub addresses: Vec<Address>,
    /// Empty without Sentinel.
    pub service: String,
    pub database: Option<String>,
    pub query: &'a str,
    pub fragment: &'a str,
}

impl<'a> Parts<'a> {
    /// `None` stands for `memory://`.
    pub fn of(url: &'a str) -> Result<Option<Self>, ConfigError> {
        let (scheme, rest) = url.split_once(':').ok_or_else(|| invalid(SCHEMES))?;
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, suffix) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let is_secure = matches!(protocol, "rediss" | "valkeys");
        let kind = match (protocol, suffix) {
            ("memory", "") if rest == "//" => return Ok(None),
            ("memory", "") => return Err(invalid("nothing may follow memory://")),
            ("unix", "") | ("redis" | "valkey", "unix") => Kind::Socket,
            ("redis" | "valkey" | "rediss" | "valkeys", "") => Kind::Host,
            ("redis" | "valkey" | "rediss" | "valkeys", "cluster") => Kind::Cluster,
            ("redis" | "valkey" | "rediss" | "valkeys", "sentinel") => Kind::Sentinel,
            _ => return Err(invalid(SCHEMES)),
        };
        require_feature(kind != Kind::Cluster || cfg!(feature = "cluster"), suffix)?;
        require_feature(kind != Kind::Sentinel || cfg!(feature = "sentinel"), suffix)?;

        let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None if kind == Kind::Socket => ("", rest),
            None => return Err(invalid(SCHEMES)),
        };
        // A socket's path may hold an `@`, unless it looks like the end of a login.
        let may_hold_at = kind == Kind::Socket && authority.is_empty() && !path.contains(':');
        if (path.contains('@') && !may_hold_at) || fragment.contains('@') || has_stray_at(query) {
            return Err(unencoded());
        }

        if hides_password(authority) {
            return Err(misplaced_query());
        }

        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (addresses, service, database) = match kind {
            Kind::Socket => (vec![socket(hosts, path)?], "", ""),
            Kind::Host | Kind::Cluster => (addresses(hosts, 6379)?, "", path),
            Kind::Sentinel => {
                let (service, database) = service_and_database(path)?;
                (addresses(hosts, 26379)?, service, database)
            }
        };
        Ok(Some(Self {
            kind,
            is_secure,
            user: decode(user)?,
            password: decode(password)?,
            addresses,
            service: decode(service)?.unwrap_or_default(),
            database: decode(database.trim_matches('/'))?,
            query,
            fragment,
        }))
    }
}

pub(super) fn unencoded() -> ConfigError {
    invalid(
        "a password, or a value in the query, must have its special characters percent-encoded: \
         / as %2F, ? as %3F, # as %23, @ as %40, & as %26 and % as %25",
    )
}

pub(super) fn misplaced_query() -> ConfigError {
    invalid("its settings must follow one ?, with & between them, as in ?db=2&ssl=true")
}

/// `None` if the text is empty. Tabs and line ends are no part of any URL.
pub(super) fn decode(text: &str) -> Result<Option<String>, ConfigError> {
    let text = text.replace(['\t', '\r', '\n'], "");
    let decoded = percent_decode_str(&text).decode_utf8();
    let decoded = decoded.map_err(|_| unencoded())?;
    Ok((!decoded.is_empty()).then(|| decoded.into_owned()))
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>, ConfigError> {
    let is_ordinary = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
    let address = |host: &str| {
        if !host.chars().all(is_ordinary) {
            return Err(invalid(
                "a host holds a character that no host name has; the form is \
                 redis://USER:PASSWORD@HOST:PORT/DATABASE?KEY=VALUE",
            ));
        }
        let mut url = Url::parse(&format!("redis://{host}")).map_err(|error| {
            invalid(format_args!(
                "{error}; the form is redis://USER:PASSWORD@HOST:PORT"
            ))
        })?;
        // This fails only without a host, which `address_of` reports.
        let _ = url.set_port(url.port().or(Some(default_port)));
        address_of(url)
    };
    hosts.split(',').map(str::trim).map(address).collect()
}

fn socket(host: &str, path: &str) -> Result<Address, ConfigError> {
    if hides_setting(path) {
        return Err(misplaced_query());
    }
    if !path.starts_with('/') {
        return Err(invalid(
            "name the socket, as in redis+unix:///run/redis.sock",
        ));
    }
    address_of(Url::parse(&format!("unix://{host}{path}")).map_err(invalid)?)
}

fn address_of(url: Url) -> Result<Address, ConfigError> {
    match url.into_connection_info().map_err(invalid)?.addr().clone() {
        ConnectionAddr::Tcp(host, port) => Ok(Address::Tcp { host, port }),
        #[cfg(unix)]
        ConnectionAddr::Unix(path) => Ok(Address::Unix(path)),
        _ => Err(invalid(
            "this platform does not support its kind of address",
        )),
    }
}

fn service_and_database(path: &str) -> Result<(&str, &str), ConfigError> {
    let path = path.trim_matches('/');
    match path.split_once('/').unwrap_or((path, "")) {
        ("", _) => Err(invalid(
            "name the service, as in redis+sentinel://host:26379/mymaster",
        )),
        (service, _) if service.contains('=') => Err(misplaced_query()),
        both => Ok(both),
    }
}
