//! Finds out what is behind one address.
//!
//! A sharding proxy sends a script to the shard of its first key, and says nothing of the others.
//! So one script writes many keys, and a plain read of each, which goes to its own shard, looks
//! for it. The names are random, which keeps processes apart and spreads the keys over the shards.

use redis::{Cmd, Value};

use super::connect::{Connection, Replied};
use super::rejection::Rejection;
use crate::model::failure::{Cause, Fault};
use crate::store::redis::endpoint::Topology;

/// Two equal shards pass for one server once in 2^32 connections.
const WITNESSES: usize = 32;

const WRITE: &str =
    "for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', '60000') end return 1";
const DELETE: &str = "return redis.call('DEL', unpack(KEYS))";

/// What became of keys that one script wrote.
enum Keys {
    Together,
    Apart,
    /// Some of the shards are down, so there are several, and no more can be learnt.
    PartlyDown,
}

/// Tells one server from a silent proxy, by the replies to the [`questions`] without a tag.
pub(super) async fn of_unslotted(
    connection: &mut Connection,
    prefix: &str,
    replies: Vec<Replied>,
) -> Result<Topology, Fault> {
    match read(replies)? {
        Keys::Together => return Ok(Topology::Single),
        Keys::PartlyDown => return Ok(Topology::Keys),
        Keys::Apart => {}
    }
    let one_tag = questions(prefix, Some(fastrand::u64(..)));
    Ok(match read(connection.ask(&one_tag).await?)? {
        Keys::Together => Topology::Tags,
        Keys::Apart | Keys::PartlyDown => Topology::Keys,
    })
}

/// Tells a Cluster from a single endpoint, for a server that has refused to mix slots.
pub(super) async fn of_slotted(
    connection: &mut Connection,
    prefix: &str,
) -> Result<Topology, Fault> {
    let keys = random_keys(prefix, None);
    let mut questions: Vec<_> = keys.iter().map(find).collect();
    questions.push(redis::cmd("CLUSTER").arg("SLOTS").clone());
    let replies = connection.ask(&questions).await?;
    let has_map = matches!(replies.last(), Some(Ok(Value::Array(ranges))) if !ranges.is_empty());
    // A node that redirects is of no use alone, even if this user may not ask for the map.
    let redirects = |reply: &Replied| matches!(reply, Err(Rejection::Redirected(_)));
    Ok(if has_map || replies.iter().any(redirects) {
        Topology::Cluster
    } else {
        Topology::Slots
    })
}

/// The commands that show whether keys live together: those of one hash tag, or else of many.
pub(super) fn questions(prefix: &str, tag: Option<u64>) -> Vec<Cmd> {
    let keys = random_keys(prefix, tag);
    let mut questions = vec![eval(WRITE, &keys)];
    questions.extend(keys.iter().map(find));
    // It has the same first key, so it goes where they were written.
    questions.push(eval(DELETE, &keys));
    questions
}

/// One key at a time: twemproxy hangs up after an `MGET` that spans a shard which is down.
fn find(key: &String) -> Cmd {
    redis::cmd("MGET").arg(key).clone()
}

fn random_keys(prefix: &str, tag: Option<u64>) -> Vec<String> {
    let key = |_| {
        let (tag, name) = (tag.unwrap_or_else(|| fastrand::u64(..)), fastrand::u64(..));
        format!("{prefix}:probe:{{{tag:016x}}}:{name:016x}")
    };
    (0..=WITNESSES).map(key).collect()
}

pub(super) fn eval(script: &str, keys: &[String]) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(script).arg(keys.len()).arg(keys);
    command
}

/// Anything short of finding every key counts as apart, which is exact on any server.
fn read(mut replies: Vec<Replied>) -> Result<Keys, Fault> {
    replies.pop();
    let mut replies = replies.into_iter();
    let written = replies.next().ok_or(Cause::Unexpected)?;
    let (mut found, mut missing, mut down) = (0, 0, None);
    for reply in replies {
        match reply.map_err(Rejection::into_fault) {
            Ok(Value::Array(values)) if matches!(values[..], [Value::BulkString(_)]) => found += 1,
            Ok(_) => missing += 1,
            // A proxy has words of its own for a shard that it cannot reach.
            Err(fault) if fault.cause == Cause::Unexpected => down = Some(fault),
            Err(fault) => return Err(fault),
        }
    }
    match (down, written) {
        (Some(fault), _) if found + missing == 0 => Err(fault),
        (Some(_), _) => Ok(Keys::PartlyDown),
        (None, Err(rejection)) => Err(rejection.into_fault()),
        (None, Ok(_)) if missing == 0 => Ok(Keys::Together),
        (None, Ok(_)) => Ok(Keys::Apart),
    }
}
