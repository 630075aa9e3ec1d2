//! Proves that limits can be decided on a new connection, and learns how.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::{Either, select};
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

/// When a server that is being connected to last replied.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn heard_at(&self) -> Micros {
        Micros(self.0.load(Ordering::Relaxed))
    }
}

pub(super) struct Probed {
    pub connection: Connection,
    pub topology: Topology,
    pub round_trip: Micros,
}

/// What is known of a server before it is probed.
pub(super) struct Target {
    pub label: Arc<str>,
    /// `None` leaves it to be found out.
    pub topology: Option<Topology>,
    /// That of a ping key which the server owns.
    pub subject: u32,
    pub progress: Progress,
}

/// A connection that has not been handed to the task yet.
pub(super) struct Session<'a> {
    pub settings: &'a Settings,
    connection: Connection,
    progress: &'a Progress,
    round_trip: Micros,
}

impl Session<'_> {
    /// Runs the commands in one round trip. It fails only if the connection does.
    pub async fn ask(&mut self, commands: Vec<Cmd>) -> Result<Vec<Replied>, Fault> {
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for command in commands {
            pipeline.add_command(command);
        }
        let Connection { commands, io, .. } = &mut self.connection;
        let sent = self.settings.clock.now();
        let replies = Box::pin(commands.send_packed_commands(&pipeline, 0, pipeline.len()));
        let replies = match select(replies, &mut *io).await {
            Either::Left((replies, _)) => replies,
            Either::Right(((), replies)) => {
                *io = Box::pin(std::future::ready(()));
                replies.await
            }
        };
        let replies = replies.map_err(|error| fault::describe(&error))?;
        self.hear(sent);
        let read = |value: Value| Ok(value.extract_error()?);
        Ok(replies.into_iter().map(read).collect())
    }

    async fn ask_first(&mut self, command: &Cmd) -> Result<Replied, Fault> {
        let sent = self.settings.clock.now();
        match self.connection.query(command).await {
            Err(error) if error.code().is_none() => Err(fault::describe(&error)),
            reply => {
                self.hear(sent);
                Ok(reply.map_err(Rejection::from))
            }
        }
    }

    fn hear(&mut self, sent: Micros) {
        let now = self.settings.clock.now();
        self.round_trip = self.round_trip.min(now - sent);
        self.progress.0.store(now.0, Ordering::Relaxed);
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
        progress: &target.progress,
        round_trip: Micros::MAX,
    };
    let topology = examine(&mut session, target).await?;
    Ok(Probed {
        connection: session.connection,
        topology,
        round_trip: session.round_trip,
    })
}

async fn examine(session: &mut Session<'_>, target: &Target) -> Result<Topology, Fault> {
    let (settings, mut known) = (session.settings, target.topology);
    let trial = |source, known| trial(source, &settings.prefix, target.subject, known);

    // Calls need both forms of the script. The short one goes first and alone, since a server that
    // wants a password hangs up on a long command.
    let mut failure = None;
    match session.ask_first(&trial(Source::Cached, known)).await? {
        Err(rejection) if rejection.is_about_slots() && known.is_none() => {
            match topology::of_slotted(session).await? {
                Topology::Cluster => return Ok(Topology::Cluster),
                found => known = Some(found),
            }
        }
        Err(rejection) => failure = verdict(rejection, known),
        Ok(_) => {}
    }
    if let Some(fault) = failure.take_if(|fault| fault.cause != Cause::Unexpected) {
        return Err(fault);
    }

    let mut key = String::new();
    let budget = ping_charge(target.subject, Algorithm::Counter).budget;
    budget.write_redis_key(&settings.prefix, &mut key);
    let mut questions = vec![trial(Source::FULL, known), eviction::question(key)];
    if known.is_none() {
        questions.extend(topology::first_questions(&settings.prefix));
    }
    let mut replies = match session.ask(questions).await {
        Ok(replies) => replies.into_iter(),
        Err(lost) => return Err(failure.unwrap_or(lost)),
    };
    if let Some(Err(rejection)) = replies.next() {
        failure = failure.or(verdict(rejection, known));
    }
    if let Some(Ok(policy)) = replies.next() {
        eviction::warn_if_evicting(policy, &target.label, &settings.eviction_warning);
    }
    let found = match known {
        Some(known) => Ok(known),
        None => topology::of_unslotted(session, replies.collect()).await,
    };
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
            request.add(&Operation::single(action, charge));
        }
    }
    request.command(source, prefix, script::random_seed(), Micros::ZERO)
}
