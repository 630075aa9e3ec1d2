//! Finds the current primary through Sentinel. Every new connection asks again.

use redis::{FromRedisValue, RedisConnectionInfo, Value};

use super::connect::{Connection, first_success};
use super::fault;
use super::settings::Settings;
use crate::config::Address;
use crate::operation::{Cause, Fault};

pub(super) async fn connect(
    settings: &Settings,
    sentinels: &[Address],
    service: &str,
    login: &RedisConnectionInfo,
) -> Result<Connection, Fault> {
    let attempts: Vec<_> = sentinels
        .iter()
        .map(|sentinel| async move {
            let primary = ask(settings, sentinel, service, login).await?;
            follow_role(settings, primary).await
        })
        .collect();
    first_success(attempts).await
}

async fn ask(
    settings: &Settings,
    sentinel: &Address,
    service: &str,
    login: &RedisConnectionInfo,
) -> Result<Address, Fault> {
    let mut command = redis::cmd("SENTINEL");
    command.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    let reply = Connection::open(settings, sentinel, login)
        .await?
        .query(&command)
        .await;
    match FromRedisValue::from_redis_value(reply.map_err(|error| fault::describe(&error))?) {
        Ok(Some((host, port))) => Ok(Address::Tcp { host, port }),
        Ok(None) => {
            Err(Cause::NoPrimary.because(format_args!("Sentinel knows no service `{service}`")))
        }
        Err(error) => Err(Cause::Unexpected.because(error)),
    }
}

/// Sentinel is slow to notice `FAILOVER TO`, but the demoted server knows its successor at once.
async fn follow_role(settings: &Settings, address: Address) -> Result<Connection, Fault> {
    let login = &settings.servers.login;
    let mut connection = Connection::open(settings, &address, login).await?;
    let role = connection
        .query(&redis::cmd("ROLE"))
        .await
        .map_err(|error| fault::describe(&error))?;
    match primary_of(&role) {
        Some(primary) => Connection::open(settings, &primary, login).await,
        None => Ok(connection),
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
