//! Finds the current primary through Sentinel, and notices when it is replaced.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, RedisConnectionInfo, Value};
use tokio::time::{sleep, timeout};

use super::connect::{Connection, Progress, first_success};
use super::fault;
use super::settings::Settings;
use crate::model::failure::{Cause, Fault};
use crate::store::redis::endpoint::Address;

/// A replaced primary accepts writes until Sentinel demotes it, some ten seconds later, and all
/// that it counts meanwhile is lost. So its clients cannot wait for it to tell them.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// The sentinels of one service.
#[derive(Clone)]
pub(super) struct Sentinels {
    pub settings: Arc<Settings>,
    pub addresses: Vec<Address>,
    pub service: String,
    pub login: RedisConnectionInfo,
    pub progress: Progress,
}

impl Sentinels {
    pub async fn connect(self) -> Result<Connection, Fault> {
        let attempts: Vec<_> = self
            .addresses
            .iter()
            .map(|one| self.connect_through(one))
            .collect();
        first_success(attempts).await
    }

    async fn connect_through(&self, sentinel: &Address) -> Result<Connection, Fault> {
        let (informant, named) = self.consult(sentinel).await?;
        let (mut connection, reached) = follow_role(&self.settings, &named, &self.progress).await?;
        connection.superseded = Some(Box::pin(self.clone().watch(informant, named, reached)));
        Ok(connection)
    }

    /// Ends once a sentinel changes its answer from `named` to anything but `reached`.
    async fn watch(self, informant: Connection, mut named: Address, reached: Address) {
        let patience = self.settings.connect_timeout.duration();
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
        if let Some(informant) = informant {
            return self.ask(informant).await;
        }
        let attempts: Vec<_> = self.addresses.iter().map(|one| self.consult(one)).collect();
        first_success(attempts).await
    }

    async fn consult(&self, sentinel: &Address) -> Result<(Connection, Address), Fault> {
        let asking = async {
            let informant =
                Connection::open_sentinel(&self.settings, sentinel, &self.login, &self.progress)
                    .await?;
            self.ask(informant).await
        };
        asking.await.map_err(|fault| fault::at("Sentinel", fault))
    }

    /// Hands the connection back, unless it failed.
    async fn ask(&self, mut informant: Connection) -> Result<(Connection, Address), Fault> {
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.service);
        let reply = informant.query(&command).await;
        match FromRedisValue::from_redis_value(reply.map_err(|error| fault::describe(&error))?) {
            Ok(Some((host, port))) => Ok((informant, Address::Tcp { host, port })),
            Ok(None) => {
                Err(Cause::NoPrimary.because(format_args!("no service `{}`", self.service)))
            }
            Err(error) => Err(Cause::Unexpected.because(error)),
        }
    }
}

/// Sentinel is slow to notice `FAILOVER TO`, but the demoted server knows its successor at once.
async fn follow_role(
    settings: &Settings,
    address: &Address,
    progress: &Progress,
) -> Result<(Connection, Address), Fault> {
    let mut connection = Connection::open(settings, address, progress).await?;
    let role = connection
        .query(&redis::cmd("ROLE"))
        .await
        .map_err(|error| fault::describe(&error))?;
    match primary_of(&role) {
        Some(primary) => Ok((
            Connection::open(settings, &primary, progress).await?,
            primary,
        )),
        None => Ok((connection, address.clone())),
    }
}

/// Whom the server replicates, if it is a replica.
fn primary_of(role: &Value) -> Option<Address> {
    let [name, host, port, ..] = role.as_sequence()? else {
        return None;
    };
    (String::from_redis_value_ref(name).ok()? == "slave").then_some(())?;
    Some(Address::Tcp {
        host: String::from_redis_value_ref(host).ok()?,
        port: u16::from_redis_value_ref(port).ok()?,
    })
}
