//! Opens a connection, and logs in.
//!
//! The `redis` crate's own managers are of no use here: they resend commands whose fate is unknown,
//! and make callers wait through their backoff.

mod attempt;
mod dial;
mod login;
mod sentinel;

use std::future::{pending, ready};
use std::pin::{Pin, pin};

use futures_util::future::{BoxFuture, Either, join, select};
use redis::aio::{AsyncStream, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Cmd, ErrorKind, RedisConnectionInfo, RedisError, Value};
use tokio::time::Instant;

pub(super) use self::attempt::{Attempt, Progress};
pub(super) use self::dial::first_success;
use super::rejection::Rejection;
use crate::model::failure::{Cause, Fault};
use crate::model::time::Micros;

/// Room for every flight of a full window, since flights that wait for room can pass each other.
const PIPELINE_BUFFER: usize = 4_096;

type Stream = Pin<Box<dyn AsyncStream + Send>>;

pub(super) type Replied = Result<Value, Rejection>;

/// A connection that has not been handed to the task yet. After an I/O error it must be dropped.
pub(super) struct Connection {
    pub commands: MultiplexedConnection,
    /// Moves the bytes, and renews a login that expires. It ends when the server hangs up, and
    /// dropping it closes the socket.
    pub io: BoxFuture<'static, ()>,
    /// Ends when another server has taken this one's place, which this one may not know.
    pub superseded: BoxFuture<'static, ()>,
    /// The shortest of its probe. `None` if it has had no probe.
    pub round_trip: Option<Micros>,
    /// It is plain TCP and nothing has come back yet, so the port may be one for TLS.
    may_need_tls: bool,
}

impl Connection {
    async fn log_in(
        stream: Stream,
        is_plain_tcp: bool,
        login: &RedisConnectionInfo,
    ) -> Result<Self, Fault> {
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(PIPELINE_BUFFER);
        let opened = MultiplexedConnection::new_with_config(login, stream, config).await;
        let (commands, io) = opened.map_err(|error| explain(error, is_plain_tcp))?;
        Ok(Self {
            commands,
            io: Box::pin(io),
            superseded: Box::pin(pending()),
            round_trip: None,
            may_need_tls: is_plain_tcp && login.password().is_none() && login.db() == 0,
        })
    }

    pub async fn query(&mut self, command: &Cmd) -> Result<Value, Fault> {
        let mut commands = self.commands.clone();
        let reply = self.drive(commands.send_packed_command(command)).await;
        let may_need_tls = std::mem::take(&mut self.may_need_tls);
        Ok(reply
            .map_err(|error| explain(error, may_need_tls))?
            .extract_error()?)
    }

    /// Runs two commands or more in one round trip. It fails only if the connection does.
    pub async fn ask(&mut self, commands: &[Cmd]) -> Result<Vec<Replied>, Fault> {
        let (first, others) = commands.split_first().ok_or(Cause::Unexpected)?;
        let mut pipeline = redis::pipe();
        for command in others {
            pipeline.add_command(command.clone());
        }
        // A server that wants a password hangs up on a long command, and a pipeline that fails
        // keeps none of its replies. So the first command has its own, to tell why.
        let (mut alone, mut together) = (self.commands.clone(), self.commands.clone());
        let first = alone.send_packed_command(first);
        let others = together.send_packed_commands(&pipeline, 0, pipeline.len());
        let sent = Instant::now();
        let (first, others) = self.drive(join(first, others)).await;
        self.round_trip = Some((self.round_trip.unwrap_or(Micros::MAX)).min(sent.elapsed().into()));

        let may_need_tls = std::mem::take(&mut self.may_need_tls);
        let read = |value: Value| Ok(value.extract_error()?);
        match (
            read(first.map_err(|error| explain(error, may_need_tls))?),
            others,
        ) {
            (first, Ok(others)) => Ok([first]
                .into_iter()
                .chain(others.into_iter().map(read))
                .collect()),
            (Err(Rejection::Failed(fault)), Err(_)) => Err(fault),
            (_, Err(error)) => Err(error.into()),
        }
    }

    /// Moves the bytes until `replies` has ended.
    async fn drive<T>(&mut self, replies: impl Future<Output = T>) -> T {
        match select(pin!(replies), &mut self.io).await {
            Either::Left((replies, _)) => replies,
            Either::Right(((), replies)) => {
                self.io = Box::pin(ready(()));
                replies.await
            }
        }
    }
}

/// A TLS port answers plain text by hanging up, perhaps after an alert that is not RESP.
fn explain(error: RedisError, may_need_tls: bool) -> Fault {
    if may_need_tls && (error.is_io_error() || error.kind() == ErrorKind::Parse) {
        return Cause::ConnectionLost.because(
            "it closed before the first reply, as at `maxclients`; if this port uses TLS, start the \
             URL with rediss://",
        );
    }
    error.into()
}
