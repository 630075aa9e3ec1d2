//! Logs in with the URL's login or the application's credentials, and again before those expire.
//!
//! The renewal is an `AUTH` among the calls on the open connection, so no call waits for it. Redis
//! keeps the earlier login if it refuses the new one.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;
use redis::aio::MultiplexedConnection;
use redis::{RedisConnectionInfo, Value};
use tokio::time::sleep;

use super::sentinel::Search;
use super::{Attempt, Connection};
use crate::model::failure::{Cause, Fault};
use crate::store::redis::driver::fault;
use crate::store::redis::endpoint::credentials::Credentials;
use crate::store::redis::endpoint::fetcher::{Fetcher, LONGEST_RUN};
use crate::store::redis::endpoint::{Address, Layout};
use crate::telemetry;

/// The least time between renewals. It doubles while the login in hand has expired.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

impl Attempt {
    /// Connects to the URL's one endpoint, or to Sentinel's current primary.
    pub async fn open_url(&self) -> Result<Connection, Fault> {
        match &self.settings.servers.layout {
            Layout::Single(address) => self.open(address).await,
            Layout::Sentinel(sentinels) if cfg!(feature = "sentinel") => {
                let (attempt, sentinels) = (self.clone(), sentinels.clone());
                Search { attempt, sentinels }.connect().await
            }
            _ => Err(Cause::NoPrimary.into()),
        }
    }

    /// Connects to a server that holds data.
    pub async fn open(&self, address: &Address) -> Result<Connection, Fault> {
        let servers = &self.settings.servers;
        let fetcher = servers.credentials.as_ref();
        let open = || self.open_as(address, &servers.login, fetcher);
        match open().await {
            // An answer that was kept from a slow callback may have been revoked since.
            Err(fault)
                if fault.cause == Cause::Password && fetcher.is_some_and(Fetcher::forget) =>
            {
                open().await
            }
            opened => opened,
        }
    }

    pub(super) async fn open_as(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
        fetcher: Option<&Fetcher>,
    ) -> Result<Connection, Fault> {
        let opening = async {
            let (stream, is_plain_tcp) = self.dial(address).await?;
            let Some(fetcher) = fetcher else {
                return Connection::log_in(stream, is_plain_tcp, login).await;
            };
            // The wait for the callback ends before a call's deadline, so the call learns the cause.
            let patience = self.settings.options.timeout.duration() * 3 / 4;
            let credentials = fetcher.fetch(patience).await?;
            self.step();
            let mut connection =
                Connection::log_in(stream, is_plain_tcp, &with(login, &credentials)).await?;
            let renewal = Renewal {
                commands: connection.commands.clone(),
                fetcher: fetcher.clone(),
                login: login.clone(),
                address: address.clone(),
            };
            let io = connection.io;
            connection.io = Box::pin(async move {
                select(io, pin!(renewal.keep_fresh(credentials))).await;
            });
            Ok(connection)
        };
        opening.await.map_err(|fault| fault::at(address, fault))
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
            return Err(error.into());
        }
        Ok(credentials)
    }
}
