//! Which Cluster node owns which key.

use std::ops::RangeInclusive;

use redis::{FromRedisValue, Value};

use super::connect::{Attempt, first_success};
use super::settings::ping_charge;
use crate::model::failure::{Cause, Fault};
use crate::model::key::Budget;
use crate::model::quota::Algorithm;
use crate::store::redis::command::Command;
use crate::store::redis::endpoint::Address;
use crate::store::redis::job::Job;

const SLOTS: u16 = 16_384;

pub(super) fn slot_of(job: &Job, scratch: &mut String) -> u16 {
    match job.command() {
        None => slot_of_budget(&job.charges()[0].budget, scratch),
        Some(Command::Script { keys, .. }) => keys.first().map_or(0, |key| slot_of_key(key)),
        Some(&Command::Plain { slot, .. }) => slot,
    }
}

fn slot_of_budget(budget: &Budget, scratch: &mut String) -> u16 {
    scratch.clear();
    budget.write_hash_tag(scratch);
    slot_of_tag(scratch)
}

/// Every key of ours has a hash tag, and no brace before it.
fn slot_of_key(key: &str) -> u16 {
    slot_of_tag(key.split(['{', '}']).nth(1).unwrap_or(key))
}

#[cfg(feature = "cluster")]
fn slot_of_tag(tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS
}

/// Without the feature, a URL that leads to a Cluster is refused before any job is routed.
#[cfg(not(feature = "cluster"))]
fn slot_of_tag(_: &str) -> u16 {
    0
}

#[derive(Clone, Default)]
pub(super) struct SlotMap {
    pub primaries: Vec<Address>,
    /// They can tell of a failover when no primary that we know is left.
    replicas: Vec<Address>,
    /// For each slot, an index into `primaries`. It is empty until one is assigned.
    owners: Vec<Option<u16>>,
}

impl SlotMap {
    pub fn owner(&self, slot: u16) -> Option<&Address> {
        (self.primaries).get(usize::from((*self.owners.get(usize::from(slot))?)?))
    }

    pub fn assign(&mut self, slots: RangeInclusive<u16>, owner: Address) {
        let index = u16::try_from(include(&mut self.primaries, owner)).ok();
        self.owners.resize(SLOTS.into(), None);
        for slot in slots.take_while(|&slot| slot < SLOTS) {
            self.owners[usize::from(slot)] = index;
        }
    }

    /// One of the node's slots.
    pub fn slot_of(&self, node: &Address) -> u16 {
        (0..SLOTS)
            .find(|&slot| self.owner(slot) == Some(node))
            .unwrap_or(0)
    }

    /// A subject whose ping key this node owns. The search is bounded, since it may own none.
    pub fn ping_subject(&self, node: &Address) -> u32 {
        let mut scratch = String::new();
        let is_owned = |&subject: &u32| {
            let budget = ping_charge(subject, Algorithm::Counter).budget;
            self.owner(slot_of_budget(&budget, &mut scratch)) == Some(node)
        };
        match self.primaries.contains(node) {
            true => (0..SLOTS.into()).find(is_owned).unwrap_or(0),
            false => 0,
        }
    }

    /// The nodes that could be asked for a new map, each once.
    pub fn candidates(&self, seeds: &[Address]) -> Vec<Address> {
        let mut candidates = self.primaries.clone();
        fastrand::shuffle(&mut candidates);
        for other in self.replicas.iter().chain(seeds) {
            include(&mut candidates, other.clone());
        }
        candidates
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
        let mut map = Self::default();
        for range in reply.as_sequence()? {
            let [first, last, primary, replicas @ ..] = range.as_sequence()? else {
                return None;
            };
            if let Some(primary) = node(primary) {
                map.assign(number(first)?..=number(last)?, primary);
            }
            for replica in replicas.iter().filter_map(node) {
                include(&mut map.replicas, replica);
            }
        }
        Some(map)
    }
}

/// Adds the node unless it is listed, and returns its index.
fn include(nodes: &mut Vec<Address>, node: Address) -> usize {
    (nodes.iter().position(|known| *known == node)).unwrap_or_else(|| {
        nodes.push(node);
        nodes.len() - 1
    })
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
pub(super) async fn discover(attempt: &Attempt, candidates: &[Address]) -> Result<SlotMap, Fault> {
    first_success(candidates.iter().map(|node| ask(attempt, node)).collect()).await
}

async fn ask(attempt: &Attempt, node: &Address) -> Result<SlotMap, Fault> {
    let mut connection = attempt.open(node).await?;
    let reply = connection.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
    match SlotMap::parse(&reply, node) {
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
