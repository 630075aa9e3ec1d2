//! Logs in with the application's credentials, and again before they expire.
//!
//! The renewal is an `AUTH` among the calls on the open connection, so no call waits for it. Redis
//! keeps the earlier login if it refuses the new one.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;
use redis::aio::MultiplexedConnection;
use redis::{RedisConnectionInfo, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::sleep;

use super::{Connection, Progress};
use crate::model::failure::Fault;
use crate::store::redis::driver::fault;
use crate::store::redis::endpoint::Address;
use crate::store::redis::endpoint::credentials::Credentials;
use crate::store::redis::endpoint::fetcher::{Fetcher, LONGEST_RUN};
use crate::telemetry;

/// The least time between renewals. It doubles while the login in hand has expired.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) struct Login<'a> {
    pub login: &'a RedisConnectionInfo,
    pub fetcher: Option<&'a Fetcher>,
    pub progress: &'a Progress,
}

impl Login<'_> {
    /// Waits up to `patience` for the callback, if there is one.
    pub async fn on(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_plain_tcp: bool,
        address: &Address,
        patience: Duration,
    ) -> Result<Connection, Fault> {
        let Some(fetcher) = self.fetcher else {
            return Connection::log_in(stream, is_plain_tcp, self.login).await;
        };
        let credentials = fetcher.fetch(patience).await?;
        self.progress.step();
        let login = with(self.login, &credentials);
        let mut connection = Connection::log_in(stream, is_plain_tcp, &login).await?;
        let renewal = Renewal {
            commands: connection.commands.clone(),
            fetcher: fetcher.clone(),
            login: self.login.clone(),
            address: address.clone(),
        };
        let io = connection.io;
        connection.io = Box::pin(async move {
            select(io, pin!(renewal.keep_fresh(credentials))).await;
        });
        Ok(connection)
    }
}

fn with(login: &RedisConnectionInfo, credentials: &Credentials) -> RedisConnectionInfo {
    let login = login.clone().set_password(&credentials.secret);
    match &credentials.user[..] {
        "" => login,
        user => login.set_username(user),
    }
}

struct Renewal {
    commands: MultiplexedConnection,
    fetcher: Fetcher,
    login: RedisConnectionInfo,
    address: Address,
}

impl Renewal {
    /// Never ends. It asks whenever half of the time left has passed, which also suits a callback
    /// that fails for a while, or that gives the same token until shortly before its end.
    async fn keep_fresh(mut self, mut current: Credentials) {
        let (mut backoff, mut is_failing) = (SHORTEST_PAUSE, false);
        while let Some(left) = current.time_left() {
            backoff = match left {
                Duration::ZERO => LONGEST_BACKOFF.min(2 * backoff),
                _ => SHORTEST_PAUSE,
            };
            sleep(backoff.max(left / 2)).await;
            let patience = (left / 4).clamp(Duration::from_secs(1), LONGEST_RUN);
            match self.renew(patience).await {
                Ok(fresh) => (current, is_failing) = (fresh, false),
                Err(_) if is_failing => {}
                Err(cause) => {
                    is_failing = true;
                    let node = self.address.clone();
                    telemetry::defer(move || {
                        tracing::warn!(%node, %cause, "cannot renew the Redis login; trying again");
                    });
                }
            }
        }
        std::future::pending().await
    }

    async fn renew(&mut self, patience: Duration) -> Result<Credentials, Fault> {
        let credentials = self.fetcher.fetch(patience).await?;
        let login = with(&self.login, &credentials);
        let mut command = redis::cmd("AUTH");
        command.arg(login.username()).arg(login.password());
        let reply = self.commands.send_packed_command(&command).await;
        if let Err(error) = reply.and_then(Value::extract_error) {
            self.fetcher.forget();
            return Err(fault::describe(&error));
        }
        Ok(credentials)
    }
}
