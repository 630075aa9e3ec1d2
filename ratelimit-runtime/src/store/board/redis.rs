//! The board in Redis, on the keys under `PREFIX:{control}:`.

use once_cell::sync::Lazy;

use super::{AlertsRequest, BoardRequest, OnReply, PlansRequest, Standing, spaced};
use crate::model::failure::{Cause, Failure};
use crate::model::plans::Head;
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
static PLANS: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::PLANS));
static ALERTS: Lazy<Script> = Lazy::new(|| Script::new(ratelimit_lua::ALERTS));

/// In the order of `keys.lua`.
pub(crate) const KEYS: [&str; 18] = [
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
    "plans",
    "plan-uses",
    "alerts",
];

pub(in crate::store) fn run_on_redis(store: &RedisStore, request: BoardRequest, reply: OnReply) {
    let mut more_keys = Vec::new();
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
                let lasting = spell_lasting(&statistics.lasting);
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
        BoardRequest::Plans(request) => (&PLANS, of_plans(request, &mut more_keys)),
        BoardRequest::Alerts(request) => (&ALERTS, of_alerts(request, &mut more_keys)),
    };
    let keys = KEYS.into_iter().chain(more_keys.iter().map(String::as_str));
    let keys = keys.map(|key| format!("{}:{{control}}:{key}", store.prefix()));
    let arguments = arguments.into_iter().map(String::into_bytes).collect();
    let read = move |replies: Vec<NodeReply>| {
        reply(match replies.into_iter().next().map(|reply| reply.value) {
            Some(Ok(redis::Value::BulkString(text))) => Ok(String::from_utf8_lossy(&text).into()),
            Some(Err(failure)) => Err(failure),
            _ => Err(Failure::Outage(Cause::Unexpected.into())),
        });
    };
    store.run_script(script, keys.collect(), arguments, Box::new(read));
}

/// Returns the script's arguments, and adds its keys.
fn of_plans(request: PlansRequest, keys: &mut Vec<String>) -> Vec<String> {
    let key = |head: Head, page| format!("plans:{}:{:016x}:{page}", head.version, head.digest);
    let spell = |head: Option<Head>| head.map(|head| head.to_string()).unwrap_or_default();
    match request {
        PlansRequest::Head => vec!["head".into()],
        PlansRequest::Use(uses) => vec!["use".into(), spell_lasting(&uses)],
        PlansRequest::Get(head, page) => {
            keys.push(key(head, page));
            vec!["get".into(), head.to_string()]
        }
        PlansRequest::Put {
            head,
            replaces,
            page,
            text,
        } => {
            keys.push(key(head, page));
            vec!["put".into(), spell(replaces), text]
        }
        PlansRequest::Commit {
            head,
            replaces,
            identity,
            details,
        } => {
            for head in [head].into_iter().chain(replaces) {
                keys.extend((0..head.pages).map(|page| key(head, page)));
            }
            let (new, pages) = (head.to_string(), head.pages.to_string());
            vec![
                "commit".into(),
                spell(replaces),
                new,
                pages,
                identity,
                details,
            ]
        }
    }
}

fn of_alerts(request: AlertsRequest, keys: &mut Vec<String>) -> Vec<String> {
    keys.push("alerts-dropped".into());
    match request {
        AlertsRequest::Raise(crossings) => {
            let mut lines = String::new();
            for one in crossings {
                keys.push(format!("alerted:{}", one.marker));
                lines += &format!("{} {} {} {}\n", one.at.0, one.ends.0, one.per.0, one.alert);
            }
            vec!["raise".into(), lines]
        }
        AlertsRequest::Take => vec!["take".into()],
        AlertsRequest::Hold(alerts) => vec!["hold".into(), alerts.join("\n")],
        AlertsRequest::Ack(alert) => vec!["ack".into(), alert],
        AlertsRequest::Status => vec!["status".into()],
    }
}

fn spell_lasting(records: &[(Micros, String)]) -> String {
    let line = |(span, record): &(Micros, String)| format!("{} {record}\n", span.0);
    records.iter().map(line).collect()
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
        standing.lacks_plans.into(),
    ]);
    format!("{seen} {registered_at} {uncharged} {rest}\n{limits}\n{witness}")
}
