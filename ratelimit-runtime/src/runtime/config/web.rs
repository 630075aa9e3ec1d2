//! The settings that the web adapters read.

use std::env;
use std::net::IpAddr;

use http::HeaderName;
use ipnet::{IpNet, Ipv4Net};
use once_cell::sync::Lazy;

use super::{Config, ConfigError};

const PROXIES_VARIABLE: &str = "RATELIMIT_TRUSTED_PROXIES";

/// Loopback, the private and link-local ranges, and the range that carriers and clouds use inside.
static PRIVATE: Lazy<Vec<IpNet>> = Lazy::new(|| {
    let list = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 100.64.0.0/10 \
                ::1/128 fc00::/7 fe80::/10";
    list.split(' ').flat_map(str::parse).collect()
});

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Which headers tell a client how its limits stand. A refusal has `Retry-After` in every style.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// The IETF draft's `RateLimit` and `RateLimit-Policy`, with an item for each limit.
    #[default]
    Standard,
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset` (in seconds from now),
    /// for the limit with the least remaining.
    Legacy,
    /// Both of those.
    Both,
    /// Neither.
    Off,
}

/// A builder cannot fail, so a setting that does not parse keeps its error for [`Self::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WebSettings {
    pub header_style: HeaderStyle,
    pub ipv6_prefix: u8,
    /// `None` if nobody has said.
    trusted_proxies: Result<Option<Proxies>, ConfigError>,
    client_ip_header: Result<HeaderName, ConfigError>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Proxies {
    networks: Vec<IpNet>,
    /// Also a peer that has no address.
    unix: bool,
}

impl WebSettings {
    pub fn from_env() -> Self {
        let list = env::var_os(PROXIES_VARIABLE).unwrap_or_default();
        Self {
            header_style: HeaderStyle::default(),
            ipv6_prefix: 64,
            trusted_proxies: proxies(&list.to_string_lossy(), PROXIES_VARIABLE),
            client_ip_header: Ok(X_FORWARDED_FOR.clone()),
        }
    }

    /// `None` is a peer that has no address.
    pub fn trusts(&self, peer: Option<IpAddr>) -> bool {
        let Ok(Some(proxies)) = &self.trusted_proxies else {
            return false;
        };
        peer.map_or(proxies.unix, |peer| contains(&proxies.networks, peer))
    }

    /// Whether the peer may well be a proxy, and the settings do not say.
    pub fn is_undecided_on(&self, peer: IpAddr) -> bool {
        !matches!(self.trusted_proxies, Ok(Some(_))) && contains(&PRIVATE, peer)
    }

    pub fn client_ip_header(&self) -> &HeaderName {
        self.client_ip_header.as_ref().unwrap_or(&X_FORWARDED_FOR)
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.trusted_proxies.clone()?;
        self.client_ip_header.clone()?;
        if !(1..=128).contains(&self.ipv6_prefix) {
            return Err(ConfigError::new("`ipv6_prefix` must be from 1 to 128"));
        }
        Ok(())
    }
}

/// Settings of the `axum`, `actix`, `tonic` and `tower` features.
impl Config {
    /// Which rate-limit headers responses carry; [`HeaderStyle::Standard`] by default.
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        self.web.header_style = style;
        self
    }

    /// The proxies whose word on a [client's address](crate::ClientIp) is believed, separated by
    /// commas. By default those in `RATELIMIT_TRUSTED_PROXIES`.
    ///
    /// | entry | trusts |
    /// | --- | --- |
    /// | `10.0.0.0/8`, `::1` | That network or address. |
    /// | `private` | Loopback, the private and link-local ranges, and `100.64.0.0/10`. |
    /// | `unix` | A peer without an address: on a Unix socket, or under `lambda_http`. |
    /// | `none` | Nobody: the client is always the peer. |
    ///
    /// While it is unset or empty, a forwarded request from a private peer is an
    /// [error](crate::ClientIpError).
    pub fn trusted_proxies(mut self, list: impl AsRef<str>) -> Self {
        self.web.trusted_proxies = proxies(list.as_ref(), "`trusted_proxies`");
        self
    }

    /// The one header in which trusted proxies report the client; `X-Forwarded-For` by default.
    /// They must set it or append to it on every request, or a client can choose its own address.
    pub fn client_ip_header(mut self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        self.web.client_ip_header = name.trim().parse().map_err(|_| {
            ConfigError::new(format_args!(
                "`client_ip_header` is {name:?}, which is not a header name"
            ))
        });
        self
    }

    /// How many leading bits of an IPv6 address make one client; 64 by default.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.web.ipv6_prefix = bits;
        self
    }
}

fn contains(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&address))
}

fn proxies(list: &str, setting: &str) -> Result<Option<Proxies>, ConfigError> {
    let entries = list.split(',').map(str::trim);
    let entries: Vec<_> = entries.filter(|entry| !entry.is_empty()).collect();
    let mut proxies = Proxies::default();
    for entry in &entries {
        match &*entry.to_ascii_lowercase() {
            "none" if entries.len() == 1 => {}
            "none" => {
                let message = format!("{setting} holds \"none\" beside other entries");
                return Err(ConfigError::new(message));
            }
            "private" => proxies.networks.extend(&*PRIVATE),
            "unix" => proxies.unix = true,
            _ => proxies.networks.push(network(entry).ok_or_else(|| {
                ConfigError::new(format_args!(
                    "{setting} holds {entry:?}, which is not an IP address, a network, \"private\", \
                     \"unix\" or \"none\"; separate them with commas, as in \"10.0.0.0/8, ::1\""
                ))
            })?),
        }
    }
    Ok((!entries.is_empty()).then_some(proxies))
}

/// A peer is matched as IPv4 even where a dual-stack socket shows it as `::ffff:10.0.0.1`, so an
/// entry copied from such a log must become IPv4 too.
fn network(entry: &str) -> Option<IpNet> {
    let network = entry
        .parse()
        .or_else(|_| entry.parse::<IpAddr>().map(IpNet::from))
        .ok()?;
    match (network, network.network().to_canonical()) {
        (IpNet::V6(mapped), IpAddr::V4(address)) => {
            Ipv4Net::new(address, mapped.prefix_len().checked_sub(96)?)
                .ok()
                .map(IpNet::V4)
        }
        _ => Some(network),
    }
}
