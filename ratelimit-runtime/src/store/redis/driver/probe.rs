//! Proves that limits can be decided on a new connection, and learns how.

use std::sync::Arc;

use redis::{Cmd, Value};

use super::connect::Connection;
use super::rejection::Rejection;
use super::settings::{Settings, ping_charge};
use super::{eviction, topology};
use crate::model::failure::{Cause, Fault};
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::model::time::Micros;
use crate::store::redis::endpoint::Topology;
use crate::store::redis::script::{self, Request};

/// What is known of a server before it is probed.
pub(super) struct Probe {
    pub settings: Arc<Settings>,
    pub label: Arc<str>,
    /// `None` leaves it to be found out.
    pub topology: Option<Topology>,
    /// That of a ping key which the server owns.
    pub subject: u32,
}

impl Probe {
    /// Writes and deletes two keys with the real script, which also loads it. `PING` would pass on a
    /// replica, on a server out of memory, and for a user who may not run scripts.
    pub async fn run(&self, connection: &mut Connection) -> Result<Topology, Fault> {
        let found = self.examine(connection).await;
        match found.as_ref().map_err(|fault| fault.cause) {
            // Keeping each key apart is exact on any server.
            Err(Cause::OutOfMemory | Cause::NoReplicas | Cause::CannotSave)
                if self.settings.options.reads_when_full =>
            {
                Ok(self.topology.unwrap_or(Topology::Keys))
            }
            Err(Cause::Forbidden) if is_sentinel(connection).await => Err(Cause::NoPrimary.because(
                "this port is a sentinel's: write the URL as redis+sentinel://HOST:PORT/SERVICE",
            )),
            _ => found,
        }
    }

    /// One round trip is enough for a single server that has the script.
    async fn examine(&self, connection: &mut Connection) -> Result<Topology, Fault> {
        let (prefix, mut known) = (&self.settings.options.prefix, self.topology);
        let mut questions = self.checks(false, known).to_vec();
        if known.is_none() {
            questions.extend(topology::questions(prefix, None));
        }
        let mut replies = connection.ask(&questions).await?;
        let findings = replies.split_off(2.min(replies.len()));
        if known.is_none() && matches!(replies.first(), Some(Err(error)) if error.is_about_slots())
        {
            known = match topology::of_slotted(connection, prefix).await? {
                Topology::Cluster => return Ok(Topology::Cluster),
                found => Some(found),
            };
            replies = connection.ask(&self.checks(false, known)).await?;
        }
        if matches!(replies.first(), Some(Err(Rejection::NoScript))) {
            replies = connection.ask(&self.checks(true, known)).await?;
        }
        let eviction = &self.settings.eviction;
        let needs_info =
            matches!(replies.last(), Some(Ok(memory)) if !eviction.read(memory, &self.label));
        let mut failure = (replies.into_iter()).find_map(|reply| verdict(reply.err()?, known));
        if let Some(fault) = failure.take_if(|fault| fault.cause != Cause::Unexpected) {
            return Err(fault);
        }
        let found = match known {
            Some(known) => Ok(known),
            None => topology::of_unslotted(connection, prefix, findings).await,
        };
        match found {
            // The trial's shard may be the only one that is down.
            Ok(found) if found.is_proxy() => return Ok(found),
            Ok(_) if needs_info => eviction.ask_plainly(connection, &self.label).await,
            _ => {}
        }
        failure.map_or(found, Err)
    }

    /// Calls need both `EVALSHA` and `EVAL`, and the question about eviction tries the second.
    fn checks(&self, with_text: bool, known: Option<Topology>) -> [Cmd; 2] {
        // On one server a batch mixes slots, so a server that minds has to be found out now.
        let mixes_slots = matches!(known, None | Some(Topology::Single));
        let counter = ping_charge(self.subject, Algorithm::Counter);
        let log = ping_charge(self.subject + u32::from(mixes_slots), Algorithm::SlidingLog);
        let mut trial = Request::default();
        for charge in [counter, log] {
            // Creating, changing and deleting a key takes every command that the script has.
            for (action, cost) in [(Action::Take, 1), (Action::Take, 2), (Action::Reset, 0)] {
                trial.add(&Operation::single(action, charge.costing(cost)), 1);
            }
        }
        let (prefix, mut key) = (&self.settings.options.prefix, String::new());
        counter.budget.write_redis_key(prefix, &mut key);
        let trial = trial.command(with_text, prefix, script::random_seed(), Micros::ZERO);
        [trial, eviction::question(key)]
    }
}

async fn is_sentinel(connection: &mut Connection) -> bool {
    let role = connection.query(&redis::cmd("ROLE")).await;
    let sentinel = Value::BulkString("sentinel".into());
    matches!(role, Ok(Value::Array(role)) if role.first() == Some(&sentinel))
}

/// What is wrong with a server that so rejects the trial, if anything.
fn verdict(rejection: Rejection, known: Option<Topology>) -> Option<Fault> {
    match rejection {
        Rejection::NoScript | Rejection::TryAgain => None,
        // The node is alive, and real calls will follow its directions.
        Rejection::Redirected(_) if known == Some(Topology::Cluster) => None,
        rejection => Some(rejection.into_fault()),
    }
}
