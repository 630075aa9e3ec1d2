//! Reaches a host by whichever of its addresses answers.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};

use super::{Attempt, Stream};
use crate::model::failure::{Cause, Fault};
use crate::store::redis::endpoint::Address;

/// Shorter than the idle timeouts of common load balancers and NATs.
const KEEPALIVE: Duration = Duration::from_secs(30);

impl Attempt {
    /// Also returns whether the stream is plain TCP.
    pub(super) async fn dial(&self, address: &Address) -> Result<(Stream, bool), Fault> {
        match address {
            Address::Tcp { host, port } => {
                let addresses = lookup_host((&host[..], *port)).await.map_err(unreachable)?;
                self.step();
                let stream = self.watch(any_of(addresses.collect()).await?);
                self.step();
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.settings.servers.tls {
                    use crate::store::redis::endpoint::tls::PLAIN_PORT;
                    let suspicion = Cause::Handshake.because(format!("no answer; {PLAIN_PORT}"));
                    self.progress.lock().suspicion = Some(suspicion);
                    return Ok((Box::pin(tls.handshake(host, stream).await?), false));
                }
                Ok((stream, true))
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await;
                Ok((self.watch(stream.map_err(unreachable)?), false))
            }
        }
    }
}

async fn any_of(addresses: Vec<SocketAddr>) -> Result<TcpStream, Fault> {
    let stream =
        first_success(alternate_families(addresses).into_iter().map(one).collect()).await?;
    stream.set_nodelay(true).map_err(unreachable)?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    (SockRef::from(&stream).set_tcp_keepalive(&keepalive)).map_err(unreachable)?;
    Ok(stream)
}

async fn one(address: SocketAddr) -> Result<TcpStream, Fault> {
    TcpStream::connect(address).await.map_err(unreachable)
}

/// A network that drops IPv6, or IPv4, then costs one delay however many addresses there are.
fn alternate_families(mut addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    addresses.sort_by_cached_key(|address| {
        let rank = &mut seen[usize::from(address.is_ipv6())];
        *rank += 1;
        *rank
    });
    addresses
}

fn unreachable(error: io::Error) -> Fault {
    Cause::Unreachable.because(error)
}

/// The first success among attempts that start 50 ms apart, so that a server which hangs costs
/// little and a healthy first one is the only one asked.
pub async fn first_success<T>(
    attempts: Vec<impl Future<Output = Result<T, Fault>>>,
) -> Result<T, Fault> {
    let mut attempts = attempts.into_iter();
    let mut running = FuturesUnordered::new();
    let mut fault = Fault::from(Cause::Unreachable);
    loop {
        running.extend(attempts.next());
        match tokio::time::timeout(Duration::from_millis(50), running.next()).await {
            Ok(Some(Ok(success))) => return Ok(success),
            // A server that answered says more than one that is down.
            Ok(Some(Err(other))) if fault.cause == Cause::Unreachable => fault = other,
            Ok(Some(Err(_))) | Err(_) => {}
            Ok(None) => return Err(fault),
        }
    }
}

// Linux drops the packets for a listener whose backlog is full. Other systems may refuse them.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::timeout;

    use super::*;

    #[test]
    fn an_address_that_drops_packets_is_passed_over() {
        let test = async {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            let full = socket.listen(0).unwrap();
            let silent = full.local_addr().unwrap();
            let mut backlog = Vec::new();
            while let Ok(stream) = timeout(Duration::from_millis(300), one(silent)).await {
                backlog.push(stream.unwrap());
                assert!(backlog.len() < 16, "the backlog does not fill");
            }
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let good = listener.local_addr().unwrap();

            let stream = timeout(Duration::from_secs(30), any_of(vec![silent, silent, good]));
            assert_eq!(stream.await.unwrap().unwrap().peer_addr().unwrap(), good);
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(test);
    }

    #[test]
    fn the_families_take_turns_in_the_order_of_the_resolver() {
        let parse = |text: &str| text.split(' ').map(|one| one.parse().unwrap()).collect();
        let sorted = alternate_families(parse("[::1]:1 [::1]:2 [::1]:3 127.0.0.1:4 127.0.0.1:5"));
        let ports: Vec<_> = sorted.iter().map(SocketAddr::port).collect();
        assert_eq!(ports, [1, 4, 2, 5, 3]);
    }
}
