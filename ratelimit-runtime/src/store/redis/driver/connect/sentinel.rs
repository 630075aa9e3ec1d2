//! Finds the current primary through Sentinel, and notices when it is replaced.

use std::time::Duration;

use redis::{FromRedisValue, Value};
use tokio::time::{sleep, timeout};

use super::{Attempt, Connection, first_success};
use crate::model::failure::{Cause, Fault};
use crate::store::redis::driver::fault;
use crate::store::redis::endpoint::{Address, Sentinels};

/// A replaced primary accepts writes until Sentinel demotes it, some ten seconds later, and all
/// that it counts meanwhile is lost. So its clients cannot wait for it to tell them.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// A search for the primary, through the sentinels of one service.
#[derive(Clone)]
pub(super) struct Search {
    pub attempt: Attempt,
    pub sentinels: Sentinels,
}

impl Search {
    pub async fn connect(self) -> Result<Connection, Fault> {
        let addresses = &self.sentinels.addresses;
        first_success(
            addresses
                .iter()
                .map(|one| self.connect_through(one))
                .collect(),
        )
        .await
    }

    async fn connect_through(&self, sentinel: &Address) -> Result<Connection, Fault> {
        let (informant, named) = self.consult(sentinel).await?;
        let (mut connection, mut reached) = (self.attempt.open(&named).await?, named.clone());
        // Sentinel is slow to notice `FAILOVER TO`, but the demoted server knows its successor.
        if let Some(primary) = primary_of(&connection.query(&redis::cmd("ROLE")).await?) {
            (connection, reached) = (self.attempt.open(&primary).await?, primary);
        }
        connection.superseded = Box::pin(self.clone().watch(informant, named, reached));
        Ok(connection)
    }

    /// Ends once a sentinel changes its answer from `named` to anything but `reached`.
    async fn watch(self, informant: Connection, mut named: Address, reached: Address) {
        let patience = self.attempt.settings.options.connect_timeout.duration();
        let mut informant = Some(informant);
        loop {
            sleep(WATCH_INTERVAL).await;
            // While no sentinel answers, the primary in hand is the best that is known.
            if let Ok(Ok((answered, primary))) =
                timeout(patience, self.ask_again(informant.take())).await
            {
                if primary != named && primary != reached {
                    return;
                }
                (informant, named) = (Some(answered), primary);
            }
        }
    }

    async fn ask_again(
        &self,
        informant: Option<Connection>,
    ) -> Result<(Connection, Address), Fault> {
        let addresses = &self.sentinels.addresses;
        match informant {
            Some(informant) => self.ask(informant).await,
            None => first_success(addresses.iter().map(|one| self.consult(one)).collect()).await,
        }
    }

    async fn consult(&self, sentinel: &Address) -> Result<(Connection, Address), Fault> {
        let informant = self.attempt.open_as(sentinel, &self.sentinels.login, None);
        let asking = async { self.ask(informant.await?).await };
        asking.await.map_err(|fault| fault::at("Sentinel", fault))
    }

    /// Hands the connection back, unless it failed.
    async fn ask(&self, mut informant: Connection) -> Result<(Connection, Address), Fault> {
        let (mut command, service) = (redis::cmd("SENTINEL"), &self.sentinels.service);
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
        match FromRedisValue::from_redis_value(informant.query(&command).await?) {
            Ok(Some((host, port))) => Ok((informant, Address::Tcp { host, port })),
            Ok(None) => Err(Cause::NoPrimary.because(format_args!("no service `{service}`"))),
            Err(error) => Err(Cause::Unexpected.because(error)),
        }
    }
}

/// Whom the server replicates, if it is a replica.
fn primary_of(role: &Value) -> Option<Address> {
    let [name, host, port, ..] = role.as_sequence()? else {
        return None;
    };
    (String::from_redis_value_ref(name).ok()? == "slave").then_some(Address::Tcp {
        host: String::from_redis_value_ref(host).ok()?,
        port: u16::from_redis_value_ref(port).ok()?,
    })
}
