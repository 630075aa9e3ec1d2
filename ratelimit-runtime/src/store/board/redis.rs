//! The board in Redis, on the keys under `PREFIX:{control}:`.

use once_cell::sync::Lazy;

use super::{BoardRequest, OnReply, spaced};
use crate::model::failure::{Cause, Failure};
use crate::store::redis::RedisStore;
use crate::store::redis::transport::{NodeReply, Script};

/// Calls may be waiting for its reply, and a new one would come later still.
static SYNC: Lazy<Script> = Lazy::new(|| Script {
    is_patient: true,
    ..Script::new(ratelimit_lua::SYNC)
});
static CHANGE: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::CHANGE));
static READ: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::READ));

/// In the order of `keys.lua`.
const KEYS: [&str; 10] = [
    "log",
    "overrides",
    "processes",
    "revisions",
    "census",
    "counts",
    "quotas",
    "met",
    "subjects",
    "reports",
];

pub(in crate::store) fn run_on_redis(store: &RedisStore, request: BoardRequest, reply: OnReply) {
    let (script, arguments): (&Script, _) = match request {
        BoardRequest::Sync {
            process,
            is_live,
            revision,
            cursor,
            statistics,
        } => {
            let revision = revision.map_or("-1".to_owned(), |revision| revision.to_string());
            let mut arguments = vec![process, u8::from(is_live).to_string(), revision, cursor];
            if let Some(statistics) = statistics {
                let line =
                    |(name, calls): &(String, Vec<u64>)| format!("{name} {}\n", spaced(calls));
                let counts = statistics.counts.iter().map(line).collect();
                arguments.push(statistics.number.to_string());
                arguments.extend([statistics.met, statistics.subjects, counts]);
                arguments.extend(statistics.quotas);
            }
            (&SYNC, arguments)
        }
        BoardRequest::Change {
            identity,
            span,
            details,
        } => (&CHANGE, vec![identity, span.0.to_string(), details]),
        BoardRequest::Read { parts, history } => {
            (&READ, vec![parts.to_owned(), history.0.to_string()])
        }
    };
    let keys = KEYS.map(|key| format!("{}:{{control}}:{key}", store.prefix()));
    let arguments = arguments.into_iter().map(String::into_bytes).collect();
    let read = move |replies: Vec<NodeReply>| {
        reply(match replies.into_iter().next().map(|reply| reply.value) {
            Some(Ok(redis::Value::BulkString(text))) => Ok(String::from_utf8_lossy(&text).into()),
            Some(Err(failure)) => Err(failure),
            _ => Err(Failure::Outage(Cause::Unexpected.into())),
        });
    };
    store.run_script(script, keys.into(), arguments, Box::new(read));
}
