//! What a URL says: which servers, and how to log in to them.
//!
//! No message here quotes the URL, since any part of a malformed one may be the password.

#[cfg(feature = "tls")]
mod tls;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use url::Url;

use crate::model::config_error::ConfigError;

const SCHEMES: &str = "it must start with redis://, rediss://, redis+unix://, redis+cluster://, \
                       redis+sentinel:// or memory://";
const TLS_KEYS: [&str; 3] = ["tls_ca", "tls_cert", "tls_key"];

pub(crate) enum Endpoint {
    Memory,
    Redis(Box<Servers>),
}

pub(crate) struct Servers {
    pub layout: Layout,
    pub login: RedisConnectionInfo,
    /// What the URL says is behind its one address. `None` leaves it to be found out.
    pub topology: Option<Topology>,
    /// For the runtime to log once it has started, when a subscriber may safely call it.
    pub warnings: Vec<String>,
    #[cfg(feature = "tls")]
    pub tls: Option<tls::Tls>,
}

/// What can be behind one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    /// One server: a script may hold any keys.
    Single,
    /// A node of a Cluster, which names the others.
    Cluster,
    /// One endpoint that keeps a script to one slot.
    Slots,
    /// A proxy that shards by hash tag.
    Tags,
    /// A proxy that shards by the whole key.
    Keys,
}

pub(crate) enum Layout {
    Single(Address),
    #[cfg(feature = "cluster")]
    Cluster {
        seeds: Vec<Address>,
    },
    #[cfg(feature = "sentinel")]
    Sentinel {
        sentinels: Vec<Address>,
        service: String,
        login: RedisConnectionInfo,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Tcp {
        host: String,
        port: u16,
    },
    #[cfg(unix)]
    Unix(PathBuf),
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

impl FromStr for Endpoint {
    type Err = ConfigError;

    fn from_str(url: &str) -> Result<Self, ConfigError> {
        let (scheme, rest) = url.split_once(':').ok_or_else(|| invalid(SCHEMES))?;
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let secure = match (protocol, topology) {
            ("memory", "") if rest == "//" => return Ok(Self::Memory),
            ("memory", "") => return Err(invalid("nothing may follow memory://")),
            ("unix", "") | ("redis" | "valkey", "" | "unix" | "cluster" | "sentinel") => false,
            ("rediss" | "valkeys", "" | "cluster" | "sentinel") => true,
            _ => return Err(invalid(SCHEMES)),
        };
        require_feature(!secure || cfg!(feature = "tls"), "tls")?;
        require_feature(
            topology != "cluster" || cfg!(feature = "cluster"),
            "cluster",
        )?;
        require_feature(
            topology != "sentinel" || cfg!(feature = "sentinel"),
            "sentinel",
        )?;

        let mut urls = if protocol == "unix" || topology == "unix" {
            vec![Url::parse(url).map_err(invalid)?]
        } else {
            url_for_each_host(rest)?
        };
        let query = Query::of(&urls[0], secure)?;
        let (layout, login) = match (topology, &mut urls[..]) {
            #[cfg(feature = "cluster")]
            ("cluster", urls) => cluster(urls)?,
            #[cfg(feature = "sentinel")]
            ("sentinel", urls) => sentinel(urls, &query)?,
            (_, [url]) => server(url).map(|(address, login)| (Layout::Single(address), login))?,
            _ => {
                return Err(invalid(
                    "several hosts need redis+cluster:// or redis+sentinel://",
                ));
            }
        };
        Ok(Self::Redis(Box::new(Servers {
            layout,
            login,
            topology: query.topology()?,
            warnings: query.ignored(),
            #[cfg(feature = "tls")]
            tls: secure
                .then(|| tls::Tls::load(TLS_KEYS.map(|key| query.get(key))))
                .transpose()?,
        })))
    }
}

/// Turns `//login@h1,h2/rest` into a plain `redis://` URL for each host; there is at least one.
fn url_for_each_host(rest: &str) -> Result<Vec<Url>, ConfigError> {
    let rest = rest.strip_prefix("//").ok_or_else(|| invalid(SCHEMES))?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if tail
        .split('=')
        .next()
        .is_some_and(|tail| tail.contains('@'))
    {
        return Err(invalid(
            "a password must have its /, ? and # percent-encoded",
        ));
    }
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    hosts
        .split(',')
        .map(|host| Url::parse(&format!("redis://{login}{}{tail}", host.trim())).map_err(invalid))
        .collect()
}

fn server(url: &Url) -> Result<(Address, RedisConnectionInfo), ConfigError> {
    let info = url.clone().into_connection_info().map_err(invalid)?;
    let address = match info.addr().clone() {
        ConnectionAddr::Tcp(host, port) => Address::Tcp { host, port },
        #[cfg(unix)]
        ConnectionAddr::Unix(path) => Address::Unix(path),
        _ => {
            return Err(invalid(
                "this platform does not support its kind of address",
            ));
        }
    };
    if info.redis_settings().db() < 0 {
        return Err(invalid("the database number is negative"));
    }
    Ok((
        address,
        info.redis_settings().clone().set_skip_set_lib_name(),
    ))
}

#[cfg(feature = "cluster")]
fn cluster(urls: &[Url]) -> Result<(Layout, RedisConnectionInfo), ConfigError> {
    let (_, login) = server(&urls[0])?;
    let seeds = urls
        .iter()
        .map(|url| Ok(server(url)?.0))
        .collect::<Result<_, _>>()?;
    Ok((Layout::Cluster { seeds }, login))
}

#[cfg(feature = "sentinel")]
fn sentinel(urls: &mut [Url], query: &Query) -> Result<(Layout, RedisConnectionInfo), ConfigError> {
    let path = urls[0].path().trim_matches('/').to_owned();
    let (service, database) = path.split_once('/').unwrap_or((&path, ""));
    if service.is_empty() {
        return Err(invalid(
            "name the service, as in redis+sentinel://host:26379/mymaster",
        ));
    }
    for url in &mut *urls {
        url.set_path(database);
        // This fails only without a host, which `server` reports.
        let _ = url.set_port(url.port().or(Some(26379)));
    }
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(username) = query.get("sentinel_username") {
        login = login.set_username(username);
    }
    if let Some(password) = query.get("sentinel_password") {
        login = login.set_password(password);
    }
    let layout = Layout::Sentinel {
        sentinels: urls
            .iter()
            .map(|url| Ok(server(url)?.0))
            .collect::<Result<_, _>>()?,
        service: percent_decode_str(service).decode_utf8_lossy().into_owned(),
        login,
    };
    Ok((layout, server(&urls[0])?.1))
}

struct Query {
    pairs: Vec<(String, String)>,
    is_unix: bool,
}

impl Query {
    fn of(url: &Url, secure: bool) -> Result<Self, ConfigError> {
        // Unlike a form, a URL's password keeps its plus signs.
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let query = Self {
            pairs: (url.query().unwrap_or_default().split('&'))
                .filter_map(|pair| pair.split_once('='))
                .map(|(key, value)| (key.trim().to_ascii_lowercase(), decode(value)))
                .collect(),
            is_unix: url.scheme().ends_with("unix"),
        };
        if secure && url.fragment().is_some() {
            return Err(invalid(
                "#insecure is not supported: trust the server's CA with ?tls_ca=FILE",
            ));
        }
        if !secure && TLS_KEYS.iter().any(|key| query.get(key).is_some()) {
            return Err(invalid("it has TLS settings, so it must start with rediss"));
        }
        Ok(query)
    }

    fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.pairs.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    fn topology(&self) -> Result<Option<Topology>, ConfigError> {
        let Some(name) = self.get("topology") else {
            return Ok(None);
        };
        Ok(Some(match name.to_ascii_lowercase().as_str() {
            "single" => Topology::Single,
            "cluster" => Topology::Cluster,
            "slots" => Topology::Slots,
            "tags" => Topology::Tags,
            "keys" => Topology::Keys,
            _ => {
                return Err(invalid(
                    "`topology` must be single, cluster, slots, tags or keys",
                ));
            }
        }))
    }

    /// `REDIS_URL` is often shared with other clients, so their settings are no error.
    fn ignored(&self) -> Vec<String> {
        let is_known = |key: &str| match key {
            "protocol" | "topology" | "sentinel_username" | "sentinel_password" => true,
            "db" | "user" | "pass" => self.is_unix,
            key => TLS_KEYS.contains(&key),
        };
        (self.pairs.iter())
            .filter(|(key, _)| !is_known(key))
            .map(|(key, _)| format!("the rate limiter ignores {key:?} in its Redis URL"))
            .collect()
    }
}
