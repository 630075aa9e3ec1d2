//! Opens a connection, and logs in.
//!
//! The `redis` crate's own managers are of no use here: they resend commands whose fate is unknown,
//! and make callers wait through their backoff.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisResult, Value};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::fault;
use super::settings::Settings;
use crate::model::failure::Fault;
use crate::store::redis::endpoint::Address;

/// Shorter than the idle timeouts of common load balancers and NATs.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) struct Connection {
    pub commands: MultiplexedConnection,
    /// Moves the bytes. It ends when the server hangs up, and dropping it closes the socket.
    pub io: BoxFuture<'static, ()>,
    /// Ends when another server has taken this one's place, which this one may not know.
    pub superseded: Option<BoxFuture<'static, ()>>,
}

impl Connection {
    pub async fn open(
        settings: &Settings,
        address: &Address,
        login: &RedisConnectionInfo,
    ) -> Result<Self, Fault> {
        let opened = Self::dial(settings, address, login).await;
        opened.map_err(|fault| fault::at(address, fault))
    }

    async fn dial(
        settings: &Settings,
        address: &Address,
        login: &RedisConnectionInfo,
    ) -> Result<Self, Fault> {
        let unreachable = |error| fault::unreachable(&error);
        match address {
            Address::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port))
                    .await
                    .map_err(unreachable)?;
                stream.set_nodelay(true).map_err(unreachable)?;
                let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
                SockRef::from(&stream)
                    .set_tcp_keepalive(&keepalive)
                    .map_err(unreachable)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &settings.servers.tls {
                    let name = host
                        .clone()
                        .try_into()
                        .map_err(|e| crate::model::failure::Cause::Certificate.because(e))?;
                    let stream = tls.0.connect(name, stream).await.map_err(unreachable)?;
                    return Self::log_in(stream, login).await;
                }
                #[cfg(not(feature = "tls"))]
                let _ = settings;
                Self::log_in(stream, login).await
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path)
                    .await
                    .map_err(unreachable)?;
                Self::log_in(stream, login).await
            }
        }
    }

    async fn log_in(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        login: &RedisConnectionInfo,
    ) -> Result<Self, Fault> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        match MultiplexedConnection::new_with_config(login, stream, config).await {
            Ok((commands, io)) => Ok(Self {
                commands,
                io: Box::pin(io),
                superseded: None,
            }),
            Err(error) => Err(fault::describe(&error)),
        }
    }

    /// Runs a command before the connection is handed to the task. After an I/O error the
    /// connection must be dropped.
    pub async fn query(&mut self, command: &Cmd) -> RedisResult<Value> {
        let reply = pin!(self.commands.send_packed_command(command));
        match select(reply, &mut self.io).await {
            Either::Left((reply, _)) => reply?.extract_error(),
            Either::Right(((), reply)) => {
                self.io = Box::pin(std::future::ready(()));
                reply.await?.extract_error()
            }
        }
    }
}

/// The first success among attempts that start 50 ms apart, so that a server which hangs costs
/// little and a healthy first one is the only one asked.
#[cfg(any(feature = "cluster", feature = "sentinel"))]
pub(super) async fn first_success<T>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T, Fault>>>,
) -> Result<T, Fault> {
    use futures_util::stream::{FuturesUnordered, StreamExt};

    use crate::model::failure::Cause;

    let mut attempts = attempts.into_iter().collect::<Vec<_>>().into_iter();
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
