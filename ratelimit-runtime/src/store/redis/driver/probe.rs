//! Proves that limits can be decided on a new connection, and learns how.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join;
use redis::{Cmd, Pipeline, Value};

use super::connect::Connection;
use super::rejection::Rejection;
use super::settings::{Settings, ping_charge};
use super::{eviction, fault, topology};
use crate::model::failure::{Cause, Fault};
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::model::time::Micros;
use crate::store::redis::endpoint::Topology;
use crate::store::redis::script::{self, Request, Source};

pub(super) type Replied = Result<Value, Rejection>;

pub(super) struct Probed {
    pub connection: Connection,
    pub topology: Topology,
    pub round_trip: Micros,
    pub is_examined: bool,
}

impl Probed {
    /// For a connection to a proxy. Keeping each key apart is exact behind any.
    pub fn unexamined(connection: Connection, settings: &Settings) -> Self {
        Self {
            connection,
            topology: settings.topology().unwrap_or(Topology::Keys),
            round_trip: Micros::MILLISECOND,
            is_examined: false,
        }
    }
}

/// What is known of a server before it is probed.
pub(super) struct Target {
    pub label: Arc<str>,
    /// `None` leaves it to be found out.
    pub topology: Option<Topology>,
    /// That of a ping key which the server owns.
    pub subject: u32,
}

/// A connection that has not been handed to the task yet.
pub(super) struct Session<'a> {
    pub settings: &'a Settings,
    connection: Connection,
    round_trip: Micros,
}

impl Session<'_> {
    async fn is_sentinel(&mut self) -> bool {
        let role = self.connection.query(&redis::cmd("ROLE")).await;
        matches!(role, Ok(Value::Array(role)) if role.first() == Some(&Value::BulkString("sentinel".into())))
    }

    /// Runs two commands or more in one round trip. It fails only if the connection does.
    pub async fn ask(&mut self, commands: &[Cmd]) -> Result<Vec<Replied>, Fault> {
        let (first, others) = commands.split_first().ok_or(Cause::Unexpected)?;
        let mut pipeline = Pipeline::with_capacity(others.len());
        for command in others {
            pipeline.add_command(command.clone());
        }
        // A server that wants a password hangs up on a long command, and a pipeline that fails
        // keeps none of its replies. So the first command has its own, to tell why.
        let [mut alone, mut together] = [(); 2].map(|()| self.connection.commands.clone());
        let first = alone.send_packed_command(first);
        let others = together.send_packed_commands(&pipeline, 0, pipeline.len());
        let sent = self.settings.clock.now();
        let (first, others) = self.connection.drive(join(first, others)).await;
        self.round_trip = self.round_trip.min(self.settings.clock.now() - sent);

        let first = (self.connection.explain(first)).map_err(|error| fault::describe(&error))?;
        let read = |value: Value| Ok(value.extract_error()?);
        match (read(first), others) {
            (first, Ok(others)) => Ok([first]
                .into_iter()
                .chain(others.into_iter().map(read))
                .collect()),
            (Err(Rejection::Failed(fault)), Err(_)) => Err(fault),
            (_, Err(error)) => Err(fault::describe(&error)),
        }
    }
}

/// Writes and deletes two keys with the real script, which also loads it. `PING` would pass on a
/// replica, on a server out of memory, and for a user who may not run scripts.
pub(super) async fn probe(
    connection: Connection,
    settings: &Settings,
    target: &Target,
) -> Result<Probed, Fault> {
    let mut session = Session {
        settings,
        connection,
        round_trip: Micros::MAX,
    };
    let topology = match examine(&mut session, target).await {
        Ok(topology) => topology,
        Err(fault) => match fault.cause {
            // Keeping each key apart is exact on any server.
            Cause::OutOfMemory | Cause::NoReplicas | Cause::CannotSave
                if settings.reads_when_full =>
            {
                target.topology.unwrap_or(Topology::Keys)
            }
            Cause::Forbidden if session.is_sentinel().await => {
                return Err(Cause::NoPrimary.because(
                    "this port is a sentinel's: write the URL as redis+sentinel://HOST:PORT/SERVICE",
                ));
            }
            _ => return Err(fault),
        },
    };
    Ok(Probed {
        connection: session.connection,
        topology,
        round_trip: session.round_trip,
        is_examined: true,
    })
}

/// One round trip is enough for a single server that has the script.
async fn examine(session: &mut Session<'_>, target: &Target) -> Result<Topology, Fault> {
    let (settings, mut known) = (session.settings, target.topology);
    let mut key = String::new();
    let budget = ping_charge(target.subject, Algorithm::Counter).budget;
    budget.write_redis_key(&settings.prefix, &mut key);
    // Calls need both `EVALSHA` and `EVAL`, and the question about eviction tries the second.
    let checks = |source, known| {
        let trial = trial(source, &settings.prefix, target.subject, known);
        vec![trial, eviction::question(key.clone())]
    };

    let mut questions = checks(Source::Cached, known);
    if known.is_none() {
        questions.extend(topology::first_questions(&settings.prefix));
    }
    let mut replies = session.ask(&questions).await?;
    let findings = replies.split_off(2.min(replies.len()));
    if known.is_none() && matches!(replies.first(), Some(Err(error)) if error.is_about_slots()) {
        known = match topology::of_slotted(session).await? {
            Topology::Cluster => return Ok(Topology::Cluster),
            found => Some(found),
        };
        replies = session.ask(&checks(Source::Cached, known)).await?;
    }
    if matches!(replies.first(), Some(Err(Rejection::NoScript))) {
        replies = session.ask(&checks(Source::FULL, known)).await?;
    }
    let warn =
        |info: &Value| eviction::warn_if_evicting(info, &target.label, &settings.eviction_warning);
    let memory = replies.last().and_then(|reply| reply.as_ref().ok());
    let needs_info = memory
        .inspect(|info| warn(info))
        .is_some_and(eviction::is_barred);
    let mut failure = (replies.into_iter()).find_map(|reply| verdict(reply.err()?, known));
    if let Some(fault) = failure.take_if(|fault| fault.cause != Cause::Unexpected) {
        return Err(fault);
    }
    let found = match known {
        Some(known) => Ok(known),
        None => topology::of_unslotted(session, findings).await,
    };
    let is_direct = matches!(
        found,
        Ok(Topology::Single | Topology::Slots | Topology::Cluster)
    );
    if needs_info && is_direct && !settings.has_sent_info.swap(true, Ordering::Relaxed) {
        let info = session
            .connection
            .query(redis::cmd("INFO").arg("memory"))
            .await;
        info.iter().for_each(warn);
    }
    match (failure, found) {
        // The trial's shard may be the only one that is down.
        (Some(fault), Ok(found))
            if fault.cause == Cause::Unexpected
                && matches!(found, Topology::Tags | Topology::Keys) =>
        {
            Ok(found)
        }
        (Some(fault), _) => Err(fault),
        (None, found) => found,
    }
}

/// What is wrong with a server that so rejects the trial, if anything.
fn verdict(rejection: Rejection, known: Option<Topology>) -> Option<Fault> {
    match rejection {
        Rejection::NoScript | Rejection::TryAgain => None,
        // The node is alive, and real calls will follow its directions.
        Rejection::Moved(_) | Rejection::Ask(_) if known == Some(Topology::Cluster) => None,
        rejection => Some(rejection.into_fault()),
    }
}

fn trial(source: Source<'_>, prefix: &str, subject: u32, known: Option<Topology>) -> Cmd {
    // On one server a batch mixes slots, so a server that minds has to be found out now.
    let mixes_slots = matches!(known, None | Some(Topology::Single));
    let subjects = [subject, subject + u32::from(mixes_slots)];
    let mut request = Request::default();
    for (subject, algorithm) in subjects
        .into_iter()
        .zip([Algorithm::Counter, Algorithm::SlidingLog])
    {
        // Creating, changing and deleting a key takes every command that the script has.
        for (action, cost) in [(Action::Take, 1), (Action::Take, 2), (Action::Reset, 0)] {
            let charge = ping_charge(subject, algorithm).costing(cost);
            request.add(&Operation::single(action, charge), 1);
        }
    }
    request.command(source, prefix, script::random_seed(), Micros::ZERO)
}
