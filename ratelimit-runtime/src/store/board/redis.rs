//! The board in Redis, on the keys under `PREFIX:{control}:`.

use once_cell::sync::Lazy;

use super::{BoardRequest, OnReply, Standing, spaced};
use crate::model::failure::{Cause, Failure};
use crate::model::time::Micros;
use crate::store::redis::RedisStore;
use crate::store::redis::transport::{NodeReply, Script};

/// Calls may be waiting for its reply, and a new one would come later still.
static SYNC: Lazy<Script> = Lazy::new(|| Script {
    is_patient: true,
    ..Script::new(ratelimit_lua::SYNC)
});
static ANNOUNCE: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::ANNOUNCE));
static RESTORE: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::RESTORE));
static CHANGE: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::CHANGE));
static READ: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::READ));

/// In the order of `keys.lua`.
const KEYS: [&str; 15] = [
    "log",
    "overrides",
    "processes",
    "revisions",
    "news",
    "counts",
    "quotas",
    "met",
    "subjects",
    "reports",
    "callers",
    "resets",
    "owing",
    "restorer",
    "lasting",
];

pub(in crate::store) fn run_on_redis(store: &RedisStore, request: BoardRequest, reply: OnReply) {
    let (script, arguments): (&Script, _) = match request {
        BoardRequest::Sync {
            process,
            is_live,
            revision,
            cursor,
            standing,
            statistics,
        } => {
            let revision = revision.map_or("-1".to_owned(), |revision| revision.to_string());
            let mut arguments = vec![
                process,
                u8::from(is_live).to_string(),
                revision,
                cursor,
                spell(&standing),
            ];
            if let Some(statistics) = statistics {
                let line =
                    |(name, calls): &(String, Vec<u64>)| format!("{name} {}\n", spaced(calls));
                let counts = statistics.counts.iter().map(line).collect();
                arguments.push(statistics.number.to_string());
                let line = |(span, record): &(Micros, String)| format!("{} {record}\n", span.0);
                let lasting = statistics.lasting.iter().map(line).collect();
                arguments.extend([statistics.met, statistics.subjects, counts, lasting]);
                arguments.extend(statistics.quotas);
            }
            (&SYNC, arguments)
        }
        BoardRequest::Announce(lines) => (&ANNOUNCE, vec![lines.join("\n")]),
        BoardRequest::Restore {
            process,
            revision,
            after,
            last,
            records,
        } => (
            &RESTORE,
            vec![
                process,
                revision.to_string(),
                after,
                last,
                records.join("\n"),
            ],
        ),
        BoardRequest::Change {
            identity,
            span,
            details,
            sweep_from,
        } => (
            &CHANGE,
            vec![
                identity,
                span.0.to_string(),
                details,
                sweep_from.to_string(),
            ],
        ),
        BoardRequest::Read {
            cursor,
            history,
            identities,
        } => (
            &READ,
            [vec![cursor, history.0.to_string()], identities].concat(),
        ),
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

fn spell(standing: &Standing) -> String {
    let Standing {
        seen,
        registered_at,
        limits,
        witness,
        ..
    } = standing;
    let uncharged = (standing.uncharged).map_or("-1".to_owned(), |permits| permits.to_string());
    let rest = spaced(&[
        standing.returned_at.0,
        standing.lost_at.0,
        standing.restores.into(),
        standing.checks.into(),
    ]);
    format!("{seen} {registered_at} {uncharged} {rest}\n{limits}\n{witness}")
}
