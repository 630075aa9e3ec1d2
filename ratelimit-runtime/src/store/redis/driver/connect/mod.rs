//! Opens a connection, and logs in.
//!
//! The `redis` crate's own managers are of no use here: they resend commands whose fate is unknown,
//! and make callers wait through their backoff.

mod dial;
mod login;
mod progress;

use std::io;
use std::pin::pin;

use futures_util::future::{BoxFuture, Either, select};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, RedisConnectionInfo, RedisError, RedisResult, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};

#[cfg(any(feature = "cluster", feature = "sentinel"))]
pub(super) use self::dial::first_success;
use self::login::Login;
pub(super) use self::progress::Progress;
use super::fault;
use super::settings::Settings;
use crate::model::failure::{Cause, Fault};
use crate::store::redis::endpoint::Address;

/// Room for every flight of a full window, since flights that wait for room can pass each other.
const PIPELINE_BUFFER: usize = 4_096;

pub(super) struct Connection {
    pub commands: MultiplexedConnection,
    /// Moves the bytes, and renews a login that expires. It ends when the server hangs up, and
    /// dropping it closes the socket.
    pub io: BoxFuture<'static, ()>,
    /// Ends when another server has taken this one's place, which this one may not know.
    pub superseded: Option<BoxFuture<'static, ()>>,
    /// It is plain TCP and nothing has come back yet, so the port may be one for TLS.
    may_need_tls: bool,
}

impl Connection {
    /// Connects to a server that holds data.
    pub async fn open(
        settings: &Settings,
        address: &Address,
        progress: &Progress,
    ) -> Result<Self, Fault> {
        let (login, fetcher) = (
            &settings.servers.login,
            settings.servers.credentials.as_ref(),
        );
        let login = Login {
            login,
            fetcher,
            progress,
        };
        let mut opened = Self::dial(settings, address, login).await;
        // An answer that was kept from a slow callback may have been revoked since.
        if matches!(&opened, Err(fault) if fault.cause == Cause::Password)
            && fetcher.is_some_and(|fetcher| fetcher.forget())
        {
            opened = Self::dial(settings, address, login).await;
        }
        opened.map_err(|fault| fault::at(address, fault))
    }

    /// Sentinels have a login of their own, which the credentials callback does not replace.
    #[cfg(feature = "sentinel")]
    pub async fn open_sentinel(
        settings: &Settings,
        address: &Address,
        login: &RedisConnectionInfo,
        progress: &Progress,
    ) -> Result<Self, Fault> {
        let fetcher = None;
        let opened = Self::dial(
            settings,
            address,
            Login {
                login,
                fetcher,
                progress,
            },
        )
        .await;
        opened.map_err(|fault| fault::at(address, fault))
    }

    async fn dial(settings: &Settings, address: &Address, login: Login<'_>) -> Result<Self, Fault> {
        // The wait for the callback ends before a call's deadline, so the call learns the cause.
        let patience = settings.timeout.duration() * 3 / 4;
        let progress = login.progress;
        match address {
            Address::Tcp { host, port } => {
                let stream = progress.watch(dial::tcp(host, *port, progress).await?);
                #[cfg(feature = "tls")]
                if let Some(tls) = &settings.servers.tls {
                    use crate::store::redis::endpoint::tls::PLAIN_PORT;
                    progress.suspect(Cause::Handshake.because(format!("no answer; {PLAIN_PORT}")));
                    let stream = tls.handshake(host, stream).await?;
                    return login.on(stream, false, address, patience).await;
                }
                login.on(stream, true, address, patience).await
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await;
                let stream = stream.map_err(|error| Cause::Unreachable.because(error))?;
                login
                    .on(progress.watch(stream), false, address, patience)
                    .await
            }
        }
    }

    async fn log_in(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_plain_tcp: bool,
        login: &RedisConnectionInfo,
    ) -> Result<Self, Fault> {
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(PIPELINE_BUFFER);
        match MultiplexedConnection::new_with_config(login, stream, config).await {
            Ok((commands, io)) => Ok(Self {
                commands,
                io: Box::pin(io),
                superseded: None,
                may_need_tls: is_plain_tcp && login.password().is_none() && login.db() == 0,
            }),
            Err(error) if is_plain_tcp => Err(fault::describe(&suggest_tls(error))),
            Err(error) => Err(fault::describe(&error)),
        }
    }

    /// Runs a command before the connection is handed to the task. After an I/O error the
    /// connection must be dropped.
    pub async fn query(&mut self, command: &Cmd) -> RedisResult<Value> {
        let mut commands = self.commands.clone();
        let reply = self.drive(commands.send_packed_command(command)).await;
        self.explain(reply)?.extract_error()
    }

    /// Moves the bytes until `replies` has ended.
    pub async fn drive<T>(&mut self, replies: impl Future<Output = T>) -> T {
        match select(pin!(replies), &mut self.io).await {
            Either::Left((replies, _)) => replies,
            Either::Right(((), replies)) => {
                self.io = Box::pin(std::future::ready(()));
                replies.await
            }
        }
    }

    /// Adds advice to the failure of the first command.
    pub fn explain(&mut self, reply: RedisResult<Value>) -> RedisResult<Value> {
        match std::mem::take(&mut self.may_need_tls) {
            true => reply.map_err(suggest_tls),
            false => reply,
        }
    }
}

/// A TLS port answers plain text by hanging up, perhaps after an alert that is not RESP.
fn suggest_tls(error: RedisError) -> RedisError {
    if !error.is_io_error() && error.kind() != ErrorKind::Parse {
        return error;
    }
    let advice = "it closed before the first reply, as at `maxclients`; if this port uses TLS, start the \
         URL with rediss://";
    io::Error::new(io::ErrorKind::ConnectionReset, advice).into()
}
