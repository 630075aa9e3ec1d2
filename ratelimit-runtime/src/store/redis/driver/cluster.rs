//! Which Cluster node owns which key.

use redis::{FromRedisValue, Value};

use super::connect::{Connection, Progress, first_success};
use super::fault;
use super::settings::{Settings, ping_charge};
use crate::model::failure::{Cause, Fault};
use crate::model::key::Budget;
use crate::model::quota::Algorithm;
use crate::store::redis::endpoint::Address;

const SLOTS: u16 = 16_384;

pub(super) const NO_OWNER: &str = "the slot has no owner, or its owner announces no address";

pub(super) fn slot_of(budget: &Budget, scratch: &mut String) -> u16 {
    scratch.clear();
    budget.write_hash_tag(scratch);
    slot_of_tag(scratch)
}

pub(super) fn slot_of_key(key: &str) -> u16 {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    slot_of_tag(
        tag.map(|(tag, _)| tag)
            .filter(|tag| !tag.is_empty())
            .unwrap_or(key),
    )
}

fn slot_of_tag(tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS
}

/// Whether a server that was asked for the slot map is no part of a Cluster.
pub(super) fn is_disabled(fault: &Fault) -> bool {
    (fault.detail.as_ref()).is_some_and(|detail| detail.contains("cluster support disabled"))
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
            address(&host, number(port)?, asked)
        };
        let mut map = Self::empty();
        for range in reply.as_sequence()? {
            let [first, last, primary, replicas @ ..] = range.as_sequence()? else {
                return None;
            };
            if let Some(primary) = node(primary) {
                map.assign(number(first)?..=number(last)?, primary);
            }
            for replica in replicas.iter().filter_map(node) {
                if !map.replicas.contains(&replica) {
                    map.replicas.push(replica);
                }
            }
        }
        Some(map)
    }
}

/// A node that gives no host means the one by which it was reached. `?` is an unknown node, which
/// need not be on that host.
fn address(host: &str, port: u16, asked: &Address) -> Option<Address> {
    let host = match (host, asked) {
        ("?", _) => return None,
        ("", Address::Tcp { host, .. }) => host,
        _ => host.trim_matches(['[', ']']),
    };
    Some(Address::Tcp {
        host: host.to_owned(),
        port,
    })
}

/// Reads the `host:port` of a redirection.
pub(super) fn redirection(target: &str, from: &Address) -> Option<Address> {
    let (host, port) = target.rsplit_once(':')?;
    address(host, port.parse().ok()?, from)
}

/// Takes the word of the first of these nodes to answer.
pub(super) async fn discover(
    settings: &Settings,
    candidates: &[Address],
    progress: &Progress,
) -> Result<SlotMap, Fault> {
    let attempts: Vec<_> = candidates
        .iter()
        .map(|node| ask(settings, node, progress))
        .collect();
    first_success(attempts).await
}

async fn ask(settings: &Settings, node: &Address, progress: &Progress) -> Result<SlotMap, Fault> {
    let mut connection = Connection::open(settings, node, progress).await?;
    let reply = connection.query(redis::cmd("CLUSTER").arg("SLOTS")).await;
    match SlotMap::parse(&reply.map_err(|error| fault::describe(&error))?, node) {
        Some(map) if map.primaries.is_empty() => {
            Err(Cause::NoPrimary
                .because("no slot is assigned to a node that announces its address"))
        }
        Some(map) => Ok(map),
        None => Err(Cause::Unexpected.because("to CLUSTER SLOTS")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str, port: u16) -> Address {
        let host = host.to_owned();
        Address::Tcp { host, port }
    }

    #[test]
    fn no_host_is_the_one_that_was_asked_and_a_question_mark_is_unknown() {
        let text = |host: &str| Value::BulkString(host.into());
        let hosts = [text("other"), text(""), Value::Nil, text("?")];
        let range = |(slot, host)| {
            let node = Value::Array(vec![host, Value::Int(7_000)]);
            Value::Array(vec![Value::Int(slot), Value::Int(slot), node])
        };
        let (reply, asked) = ((0..).zip(hosts).map(range).collect(), at("seed", 1));
        let map = SlotMap::parse(&Value::Array(reply), &asked).unwrap();
        let (other, seed) = (at("other", 7_000), at("seed", 7_000));
        let owners = [0, 1, 2, 3].map(|slot| map.owner(slot));
        assert_eq!(owners, [Some(&other), Some(&seed), Some(&seed), None]);
        assert_eq!(redirection("?:7000", &asked), None);
    }
}
