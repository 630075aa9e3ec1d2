//! The settings that the web adapters read.

use std::env;
use std::net::IpAddr;

use http::HeaderName;
use ipnet::{IpNet, Ipv4Net};

use super::{Config, ConfigError};

const PROXIES_VARIABLE: &str = "RATELIMIT_TRUSTED_PROXIES";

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
    trusted_proxies: Result<Vec<IpNet>, ConfigError>,
    client_ip_header: Result<HeaderName, ConfigError>,
}

impl WebSettings {
    pub fn from_env() -> Self {
        let proxies = env::var_os(PROXIES_VARIABLE).unwrap_or_default();
        Self {
            header_style: HeaderStyle::default(),
            ipv6_prefix: 64,
            trusted_proxies: networks(&proxies.to_string_lossy(), PROXIES_VARIABLE),
            client_ip_header: Ok(X_FORWARDED_FOR.clone()),
        }
    }

    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies
            .iter()
            .flatten()
            .any(|network| network.contains(&peer))
    }

    pub fn client_ip_header(&self) -> &HeaderName {
        self.client_ip_header.as_ref().unwrap_or(&X_FORWARDED_FOR)
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.trusted_proxies.as_ref().map_err(Clone::clone)?;
        self.client_ip_header.as_ref().map_err(Clone::clone)?;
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

    /// The proxies whose word on a [client's address](crate::ClientIp) is believed: addresses and
    /// networks, separated by commas, such as `"10.0.0.0/8, ::1"`. By default those in
    /// `RATELIMIT_TRUSTED_PROXIES`, or else none.
    pub fn trusted_proxies(mut self, list: impl AsRef<str>) -> Self {
        self.web.trusted_proxies = networks(list.as_ref(), "`trusted_proxies`");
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

fn networks(list: &str, setting: &str) -> Result<Vec<IpNet>, ConfigError> {
    let entries = list
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty());
    entries
        .map(|entry| {
            network(entry).ok_or_else(|| {
                ConfigError::new(format_args!(
                    "{setting} holds {entry:?}, which is neither an IP address nor a network; \
                     separate them with commas, as in \"10.0.0.0/8, ::1\""
                ))
            })
        })
        .collect()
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
