//! Who sent a request, as a key.

use std::error::Error;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::Extensions;
use http::request::Parts;

use super::forwarded::Syntax;
use super::headers::Fields;
use super::settings::with_settings;
use crate::Runtime;
use crate::runtime::config::WebSettings;

/// The address of the client behind a request: an extractor for axum and actix-web, and a key.
///
/// It is the peer's address, unless the peer is one of the
/// [trusted proxies](crate::Config::trusted_proxies). Then it is the nearest address in the
/// [client address header](crate::Config::client_ip_header) that is not a trusted proxy itself.
/// Until those proxies are set, a forwarded request from a private peer is a [`ClientIpError`].
///
/// One client is one key. An IPv6 client can pick any address in its network, so it displays,
/// compares and hashes as [that network](crate::Config::ipv6_prefix): `2001:db8:0:1::/64`.
///
/// Outside an extractor, use `ClientIp::try_from` on a reference to an [`http::request::Parts`], a
/// `tonic::Request` or an `actix_web::HttpRequest`; in a test, `ClientIp::from` on an [`IpAddr`].
/// A test that goes through a router can use axum's `MockConnectInfo` or actix's
/// `TestRequest::peer_addr`.
///
/// The header's entries may have ports, brackets, quotes and zones, and may be spread over several
/// lines. `Forwarded` and `CloudFront-Viewer-Address` are read by their own grammars. An IPv4
/// address inside IPv6 (`::ffff:203.0.113.7`, or NAT64's `64:ff9b::/96`) counts as IPv4.
///
/// The extractor follows the settings of the global runtime, or of a sandbox.
#[derive(Clone, Copy, Debug)]
pub struct ClientIp {
    address: IpAddr,
    ipv6_prefix: u8,
}

impl ClientIp {
    /// The client's whole address, before any grouping.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// The client behind a request, by the settings of the runtime that a limiter is `bound` to.
    pub(super) fn resolve(
        bound: Option<&Runtime>,
        peer: Option<SocketAddr>,
        headers: &impl Fields,
    ) -> Result<Self, ClientIpError> {
        with_settings(bound, |settings| {
            let name = settings.client_ip_header();
            let mut address = peer.map(|peer| canonical(peer.ip()));
            let signs = [name.as_str(), "x-forwarded-for", "forwarded", "x-real-ip"];
            if address.is_some_and(|peer| settings.is_undecided_on(peer))
                && signs.iter().any(|sign| headers.has(sign))
            {
                return Err(ClientIpError::UNDECIDED);
            }
            // An unreadable entry ends the walk at the proxy that wrote it. Stepping over it would
            // reach text that the client chose.
            let syntax = Syntax::of(name);
            let mut hops = (headers.lines(name.as_str()).rev()).flat_map(|line| syntax.hops(line));
            while settings.trusts(address)
                && let Some(Some(hop)) = hops.next()
            {
                address = Some(canonical(hop));
            }
            match address {
                Some(address) => Ok(Self::new(address, settings)),
                None if settings.trusts(None) => Err(ClientIpError::NOT_FORWARDED),
                None => Err(ClientIpError::NO_PEER),
            }
        })
    }

    fn new(address: IpAddr, settings: &WebSettings) -> Self {
        Self {
            address,
            ipv6_prefix: settings.ipv6_prefix,
        }
    }

    fn network(&self) -> IpAddr {
        match self.address {
            IpAddr::V4(_) => self.address,
            IpAddr::V6(address) => {
                let host_bits = u128::MAX.checked_shr(self.ipv6_prefix.into()).unwrap_or(0);
                Ipv6Addr::from_bits(address.to_bits() & !host_bits).into()
            }
        }
    }
}

/// Each server records the peer under a type of its own.
pub(super) fn peer(extensions: &Extensions) -> Option<SocketAddr> {
    #[cfg(feature = "axum")]
    {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        if let Some(&ConnectInfo(peer)) = extensions.get() {
            return Some(peer);
        }
        if let Some(&MockConnectInfo(peer)) = extensions.get() {
            return Some(peer);
        }
    }
    #[cfg(feature = "tonic")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr();
    }
    extensions.get().copied()
}

/// Dual-stack sockets and NAT64 gateways present IPv4 clients inside one IPv6 network, which
/// grouping would turn into one budget for all of them.
fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => match address.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] => {
                Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into()
            }
            _ => address.to_canonical(),
        },
        IpAddr::V4(_) => address,
    }
}

impl From<IpAddr> for ClientIp {
    fn from(address: IpAddr) -> Self {
        with_settings(None, |settings| Self::new(canonical(address), settings))
    }
}

impl TryFrom<&Parts> for ClientIp {
    type Error = ClientIpError;

    fn try_from(request: &Parts) -> Result<Self, ClientIpError> {
        Self::resolve(None, peer(&request.extensions), &request.headers)
    }
}

impl fmt::Display for ClientIp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.network() {
            IpAddr::V4(address) => address.fmt(f),
            IpAddr::V6(network) => write!(f, "{network}/{}", self.ipv6_prefix),
        }
    }
}

impl PartialEq for ClientIp {
    fn eq(&self, other: &Self) -> bool {
        self.network() == other.network()
    }
}

impl Eq for ClientIp {}

impl Hash for ClientIp {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.network().hash(state);
    }
}

/// Clients cannot be told apart: the server recorded no peer, or the request came through what looks
/// like a proxy while [`trusted_proxies`](crate::Config::trusted_proxies) is unset.
///
/// As a response it is a 500, or `INTERNAL` in gRPC, whose text says how to set the server up.
#[derive(Clone, Debug)]
pub struct ClientIpError(pub(super) &'static str);

/// Each text goes into JSON and `grpc-message` as it is: printable ASCII with no `"`, `\` or `%`.
impl ClientIpError {
    const NO_PEER: Self = Self(
        "the client's address is unknown because the server recorded no TCP peer; \
         on axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`; \
         under the tower layer, enable the `axum` or `tonic` feature of ratelimit-runtime, \
         or put the peer's `SocketAddr` in the request's extensions; \
         on a Unix socket or under lambda_http, add `unix` to `trusted_proxies`",
    );
    const UNDECIDED: Self = Self(
        "the client's address is unknown because a private peer forwarded this request and \
         `trusted_proxies` is unset or has a bad entry; set it, or RATELIMIT_TRUSTED_PROXIES, to \
         your proxies' addresses or `private` to read `client_ip_header`, or to `none` to key on the \
         peer",
    );
    const NOT_FORWARDED: Self = Self(
        "the client's address is unknown because the peer has none and forwarded none; \
         have the proxy set the header that `client_ip_header` names",
    );
}

impl fmt::Display for ClientIpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Error for ClientIpError {}
