//! The board in Redis, on the keys under `PREFIX:{control}:`.

use once_cell::sync::Lazy;

use super::{AlertsRequest, BoardRequest, OnReply, PlansRequest, Standing, spaced};
use crate::model::failure::{Cause, Failure};
use crate::model::plans::Head;
use crate::model::time::Micros;
use crate::store::redis::RedisStore;
use crate::store::redis::command::Script;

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
pub(crate) const KEYS: [&str; 19] = [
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
    "pulse",
];

pub(in crate::store) fn run_on_redis(store: &RedisStore, request: BoardRequest, reply: OnReply) {
    let mut keys = Vec::from(KEYS.map(String::from));
    let (script, arguments): (&Script, _) = match request {
        BoardRequest::Sync {
            process,
            revision,
            cursor,
            standing,
            statistics,
        } => {
            let is_live = u8::from(standing.is_live).to_string();
            let mut arguments = vec![process, is_live, or_none(revision), cursor, spell(standing)];
            if let Some(statistics) = statistics {
                let line = |(name, calls): (_, Vec<_>)| format!("{name} {}\n", spaced(&calls));
                arguments.extend([
                    statistics.number.to_string(),
                    statistics.met,
                    statistics.subjects,
                    statistics.counts.into_iter().map(line).collect(),
                    spell_lasting(&statistics.lasting),
                ]);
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
        } => {
            let (revision, records) = (revision.to_string(), records.join("\n"));
            (&RESTORE, vec![process, revision, after, last, records])
        }
        BoardRequest::Change {
            identity,
            span,
            details,
            sweep_from,
        } => {
            let (span, rank) = (span.0.to_string(), sweep_from.to_string());
            (&CHANGE, vec![identity, span, details, rank])
        }
        BoardRequest::Read {
            cursor,
            history,
            identities,
        } => (
            &READ,
            [vec![cursor, history.0.to_string()], identities].concat(),
        ),
        BoardRequest::Plans(request) => (&PLANS, of_plans(request, &mut keys)),
        BoardRequest::Alerts(request) => (&ALERTS, of_alerts(request, &mut keys)),
    };
    let keys = keys
        .iter()
        .map(|key| format!("{}:{{control}}:{key}", store.prefix()));
    let arguments = arguments.into_iter().map(String::into_bytes).collect();
    let read = move |value: Result<redis::Value, Failure>| {
        reply(value.and_then(|value| match value {
            redis::Value::BulkString(text) => Ok(String::from_utf8_lossy(&text).into()),
            _ => Err(Failure::Outage(Cause::Unexpected.into())),
        }));
    };
    store.run_script(script, keys.collect(), arguments, Box::new(read));
}

/// Returns the script's arguments, and adds its keys.
fn of_plans(request: PlansRequest, keys: &mut Vec<String>) -> Vec<String> {
    let key = |head: Head, page| format!("plans:{}:{:016x}:{page}", head.version, head.digest);
    match request {
        PlansRequest::Head => vec!["head".into()],
        PlansRequest::Use(uses) => vec!["use".into(), spell_lasting(&uses)],
        PlansRequest::Get(head, page) => {
            keys.push(key(head, page));
            vec!["get".into(), head.to_string()]
        }
        PlansRequest::Publish(one) => {
            let head = one.plans.head();
            let old = one
                .replaces
                .map(|head| head.to_string())
                .unwrap_or_default();
            if let Some(text) = one.text() {
                keys.push(key(head, one.page));
                return vec!["put".into(), old, text.clone()];
            }
            for head in [head].into_iter().chain(one.replaces) {
                keys.extend((0..head.pages).map(|page| key(head, page)));
            }
            let (new, pages) = (head.to_string(), head.pages.to_string());
            vec!["commit".into(), old, new, pages, one.identity, one.details]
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

fn or_none(number: Option<u64>) -> String {
    number.map_or("-1".to_owned(), |number| number.to_string())
}

fn spell(standing: Standing) -> String {
    format!(
        "{} {} {} {} {} {} {} {}\n{}\n{}",
        standing.seen,
        standing.registered_at,
        or_none(standing.uncharged),
        standing.returned_at.0,
        standing.lost_at.0,
        u8::from(standing.restores),
        u8::from(standing.checks),
        u8::from(standing.lacks_plans),
        standing.limits.unwrap_or_default(),
        standing.witness.unwrap_or_default(),
    )
}
