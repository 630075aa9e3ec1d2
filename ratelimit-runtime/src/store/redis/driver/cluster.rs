//! Which Cluster node owns which key.

use redis::{FromRedisValue, Value};

use super::connect::{Connection, first_success};
use super::fault;
use super::settings::{Settings, ping_charge};
use crate::model::failure::{Cause, Fault};
use crate::model::key::Budget;
use crate::model::quota::Algorithm;
use crate::store::redis::endpoint::Address;

const SLOTS: u16 = 16_384;

pub(super) fn slot_of(budget: &Budget, scratch: &mut String) -> u16 {
    scratch.clear();
    budget.write_hash_tag(scratch);
    crc16::State::<crc16::XMODEM>::calculate(scratch.as_bytes()) % SLOTS
}

pub(super) struct SlotMap {
    primaries: Vec<Address>,
    /// They can tell of a failover when no primary that we know is left.
    replicas: Vec<Address>,
    /// For each slot, an index into `primaries`.
    owners: Vec<Option<u16>>,
}

impl SlotMap {
    pub fn empty() -> Self {
        Self {
            primaries: Vec::new(),
            replicas: Vec::new(),
            owners: vec![None; SLOTS.into()],
        }
    }

    pub fn primaries(&self) -> &[Address] {
        &self.primaries
    }

    pub fn replicas(&self) -> &[Address] {
        &self.replicas
    }

    pub fn owner(&self, slot: u16) -> Option<&Address> {
        self.primaries
            .get(usize::from((*self.owners.get(usize::from(slot))?)?))
    }

    pub fn assign(&mut self, slots: std::ops::RangeInclusive<u16>, owner: Address) {
        let index = self
            .primaries
            .iter()
            .position(|known| *known == owner)
            .unwrap_or_else(|| {
                self.primaries.push(owner);
                self.primaries.len() - 1
            });
        let slots = usize::from(*slots.start())..=usize::from(*slots.end());
        if let Some(owners) = self.owners.get_mut(slots) {
            owners.fill(u16::try_from(index).ok());
        }
    }

    /// A subject whose ping key this node owns. The search is bounded, since it may own none.
    pub fn ping_subject(&self, node: &Address) -> u32 {
        let mut scratch = String::new();
        let is_owned = |&subject: &u32| {
            let budget = ping_charge(subject, Algorithm::Counter).budget;
            self.owner(slot_of(&budget, &mut scratch)) == Some(node)
        };
        let tries = if self.primaries.contains(node) {
            u32::from(SLOTS)
        } else {
            0
        };
        (0..tries).find(is_owned).unwrap_or(0)
    }

    /// Reads `CLUSTER SLOTS`, as `asked` gave it.
    fn parse(reply: &Value, asked: &Address) -> Option<Self> {
        let number = |value: &Value| u16::from_redis_value_ref(value).ok();
        let node = |value: &Value| {
            let [host, port, ..] = value.as_sequence()? else {
                return None;
            };
            let host = String::from_redis_value_ref(host).unwrap_or_default();
            Some(address(&host, number(port)?, asked))
        };
        let mut map = Self::empty();
        for range in reply.as_sequence()? {
            let [first, last, primary, replicas @ ..] = range.as_sequence()? else {
                return None;
            };
            map.assign(number(first)?..=number(last)?, node(primary)?);
            for replica in replicas.iter().filter_map(node) {
                if !map.replicas.contains(&replica) {
                    map.replicas.push(replica);
                }
            }
        }
        Some(map)
    }
}

/// A node that gives no host means the one by which it was reached.
fn address(host: &str, port: u16, asked: &Address) -> Address {
    let host = match (host, asked) {
        ("" | "?", Address::Tcp { host, .. }) => host,
        _ => host.trim_matches(['[', ']']),
    };
    Address::Tcp {
        host: host.to_owned(),
        port,
    }
}

/// Reads the `host:port` of a redirection.
pub(super) fn redirection(target: &str, from: &Address) -> Option<Address> {
    let (host, port) = target.rsplit_once(':')?;
    Some(address(host, port.parse().ok()?, from))
}

/// Takes the word of the first of these nodes to answer.
pub(super) async fn discover(
    settings: &Settings,
    candidates: &[Address],
) -> Result<SlotMap, Fault> {
    let attempts: Vec<_> = candidates.iter().map(|node| ask(settings, node)).collect();
    first_success(attempts).await
}

async fn ask(settings: &Settings, node: &Address) -> Result<SlotMap, Fault> {
    let mut connection = Connection::open(settings, node, &settings.servers.login).await?;
    let reply = connection.query(redis::cmd("CLUSTER").arg("SLOTS")).await;
    match SlotMap::parse(&reply.map_err(|error| fault::describe(&error))?, node) {
        Some(map) if map.primaries.is_empty() => {
            Err(Cause::NoPrimary.because("no slot is assigned"))
        }
        Some(map) => Ok(map),
        None => Err(Cause::Unexpected.because("to CLUSTER SLOTS")),
    }
}
