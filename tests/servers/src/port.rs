//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// These and their cluster bus ports lie below the range that outgoing connections draw from.
const CANDIDATES: Range<u16> = 12_000..22_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A free TCP port, reserved against every other user of this crate in any process.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    /// The UDP port of the same number is the lock. Without it, another test could start its
    /// server where ours was just killed, and answer our clients.
    _lock: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        CANDIDATES
            .into_iter()
            .find_map(|_| Self::try_reserve(fastrand::u16(CANDIDATES)))
            .expect("no loopback port is free")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        (is_free(number) && is_free(number + CLUSTER_BUS_OFFSET)).then_some(Self {
            number,
            _lock: lock,
        })
    }
}
