//! What a URL says: which servers, and how to log in to them.
//!
//! No message here quotes the URL, since any part of a malformed one may be the password.

pub(crate) mod credentials;
pub(crate) mod fetcher;
mod keys;
mod parts;
mod query;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod topology;
#[cfg(feature = "tls")]
mod verifier;

use std::fmt;

use redis::{ProtocolVersion, RedisConnectionInfo};

use self::credentials::Callback;
use self::fetcher::Fetcher;
use self::keys::Setting;
use self::parts::{Kind, Parts};
use self::query::Query;
pub(crate) use self::topology::Topology;
use crate::model::config_error::ConfigError;

pub(crate) enum Endpoint {
    Memory,
    Redis(Box<Servers>),
}

pub(crate) struct Servers {
    pub layout: Layout,
    pub login: RedisConnectionInfo,
    /// Gives the user and password that replace those of `login`.
    pub credentials: Option<Fetcher>,
    /// What the URL says is behind it. `None` leaves it to be found out.
    pub topology: Option<Topology>,
    /// For the runtime to log once it has started, when a subscriber may safely call it.
    pub warnings: Vec<String>,
    #[cfg(feature = "tls")]
    pub tls: Option<tls::Tls>,
}

pub(crate) enum Layout {
    Single(Address),
    /// Some of its nodes, which name the others.
    Cluster(Vec<Address>),
    Sentinel(Sentinels),
}

/// The sentinels of one service.
#[derive(Clone)]
pub(crate) struct Sentinels {
    pub addresses: Vec<Address>,
    pub service: String,
    /// The credentials callback does not replace it.
    pub login: RedisConnectionInfo,
}

/// What logs and metrics call the URL as a whole.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single(address) => address.fmt(f),
            Self::Cluster(_) => f.write_str("cluster"),
            Self::Sentinel(sentinels) => write!(f, "sentinel/{}", sentinels.service.escape_debug()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Tcp {
        host: String,
        port: u16,
    },
    #[cfg(unix)]
    Unix(std::path::PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            #[cfg(unix)]
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

fn invalid(reason: impl fmt::Display) -> ConfigError {
    ConfigError::new(format_args!("invalid Redis URL: {reason}"))
}

fn require_feature(enabled: bool, feature: &str) -> Result<(), ConfigError> {
    if enabled {
        return Ok(());
    }
    Err(ConfigError::new(format_args!(
        "this Redis URL needs the `{feature}` feature of `ratelimit-runtime`: enable it in Cargo.toml"
    )))
}

impl Endpoint {
    pub fn new(url: &str, callback: Option<&Callback>) -> Result<Self, ConfigError> {
        let Some(parts) = Parts::of(url)? else {
            return Ok(Self::Memory);
        };
        let query = Query::of(&parts)?;
        let mut warnings = Vec::from_iter(query.warning());
        let login = login(&parts, &query)?;
        if callback.is_none() && login.username().is_some() && login.password().is_none() {
            warnings.push(
                "the Redis URL has a user name and no password, so the rate limiter does not log \
                 in; a password goes after a colon, as in redis://:PASSWORD@host"
                    .to_owned(),
            );
        }
        let encryption = encryption(&parts, &query)?;
        require_feature(
            encryption == Encryption::Off || cfg!(feature = "tls"),
            "tls",
        )?;
        if encryption == Encryption::Unverified {
            warnings.push(
                "the Redis URL turns certificate verification off, so the connection is encrypted \
                 but the server could be anyone; to verify it, use ?tls_ca=FILE instead"
                    .to_owned(),
            );
        }
        Ok(Self::Redis(Box::new(Servers {
            layout: layout(&parts, &query)?,
            login,
            credentials: callback.cloned().map(Fetcher::new),
            topology: topology(&parts, &query)?,
            warnings,
            #[cfg(feature = "tls")]
            tls: (encryption != Encryption::Off)
                .then(|| tls::Tls::load(&query, &parts.addresses, encryption))
                .transpose()?,
        })))
    }
}

fn layout(parts: &Parts, query: &Query) -> Result<Layout, ConfigError> {
    match (parts.kind, &parts.addresses[..]) {
        (Kind::Cluster, seeds) => Ok(Layout::Cluster(seeds.to_vec())),
        (Kind::Sentinel, addresses) => Ok(Layout::Sentinel(Sentinels {
            addresses: addresses.to_vec(),
            service: parts.service.clone(),
            login: identity(
                query.get(Setting::SentinelUser),
                query.password(Setting::SentinelPassword, Setting::SentinelUser),
            ),
        })),
        (_, [address]) => Ok(Layout::Single(address.clone())),
        _ => Err(invalid(
            "several hosts need redis+cluster:// or redis+sentinel:// (rediss+ with TLS)",
        )),
    }
}

fn identity(user: Option<&str>, password: Option<&str>) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(user) = user {
        login = login.set_username(user);
    }
    if let Some(password) = password {
        login = login.set_password(password);
    }
    login
}

fn login(parts: &Parts, query: &Query) -> Result<RedisConnectionInfo, ConfigError> {
    let user = query.agreeing(Setting::User, parts.user.as_deref())?;
    let password = query
        .agreeing(Setting::Password, parts.password.as_deref())?
        .or(query.password(Setting::Password, Setting::User));
    let database = query.agreeing(Setting::Database, parts.database.as_deref())?;
    let database = (database.unwrap_or("0").parse::<u32>())
        .map_err(|_| invalid("the database must be a whole number, from 0 up"))?;
    let protocol = match query.word(Setting::Protocol).as_deref() {
        None | Some("2" | "resp2") => ProtocolVersion::RESP2,
        Some("3" | "resp3") => ProtocolVersion::RESP3,
        Some(_) => return Err(invalid("`protocol` must be resp2 or resp3")),
    };
    let login = identity(user, password);
    Ok(login.set_db(database.into()).set_protocol(protocol))
}

fn topology(parts: &Parts, query: &Query) -> Result<Option<Topology>, ConfigError> {
    let of_scheme = match parts.kind {
        Kind::Host | Kind::Socket => None,
        Kind::Cluster => Some(Topology::Cluster),
        Kind::Sentinel => Some(Topology::Single),
    };
    let topology = match query.word(Setting::Topology).as_deref() {
        None => return Ok(of_scheme),
        Some("single") => Topology::Single,
        Some("cluster") => Topology::Cluster,
        Some("slots") => Topology::Slots,
        Some("tags") => Topology::Tags,
        Some("keys") => Topology::Keys,
        Some(_) => {
            return Err(invalid(
                "`topology` must be single, cluster, slots, tags or keys",
            ));
        }
    };
    require_feature(
        topology != Topology::Cluster || cfg!(feature = "cluster"),
        "cluster",
    )?;
    if of_scheme.is_some_and(|other| other != topology) {
        return Err(invalid("`topology` contradicts its +cluster or +sentinel"));
    }
    Ok(Some(topology))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encryption {
    Off,
    Verified,
    Unverified,
}

fn encryption(parts: &Parts, query: &Query) -> Result<Encryption, ConfigError> {
    let (asked, verify) = (query.switch(Setting::Tls)?, query.verifies()?);
    let check_name = query.switch(Setting::CheckName)?;
    let has = |setting| query.get(setting).is_some();
    if parts.is_secure && asked == Some(false) {
        return Err(invalid(
            "it starts with rediss, but its query turns TLS off",
        ));
    }
    if !parts.is_secure && asked != Some(true) {
        let has_files = has(Setting::Authority) || has(Setting::Certificate) || has(Setting::Key);
        // Beside `ssl=false`, what is said of verification is moot.
        return if has_files || (asked.is_none() && verify.or(check_name).is_some()) {
            Err(invalid("it has TLS settings, so it must start with rediss"))
        } else {
            Ok(Encryption::Off)
        };
    }
    if parts.kind == Kind::Socket {
        return Err(invalid("a Unix socket cannot use TLS"));
    }
    match (verify, check_name) {
        (Some(false), _) if has(Setting::Authority) => Err(invalid(
            "it names a `tls_ca` and also turns verification off: remove one of the two",
        )),
        (Some(false), Some(true)) => Err(invalid(
            "`ssl_check_hostname` cannot be on while verification is off",
        )),
        (Some(false), _) => Ok(Encryption::Unverified),
        (_, Some(false)) => Err(invalid(
            "`ssl_check_hostname` cannot be turned off alone: remove it, and name the server's own \
             certificate with ?tls_ca=FILE, which is trusted under any host name",
        )),
        _ => Ok(Encryption::Verified),
    }
}
