//! What a server's `INFO` says of the limits' safety.

use std::collections::BTreeMap;

use redis::{FromRedisValue, InfoDict};

use super::Finding;
use crate::admission::Admission;
use crate::model::failure::{Cause, Failure};
use crate::store::redis::endpoint::Topology;

/// It gives `None` if `INFO` does not say.
type Judge = fn(&InfoDict) -> Option<Finding>;

const JUDGES: [(&str, Judge); 3] = [
    ("version", version),
    ("eviction", eviction),
    ("persistence", persistence),
];

/// Asks every primary. Where they differ, each finding names those that it is about.
pub(super) async fn read(admission: &Admission, found: &mut Vec<Finding>) {
    let is_proxy = admission.store.topology().is_some_and(Topology::is_proxy);
    let replies = admission.store.inspect(redis::cmd("INFO")).await;
    let nodes = BTreeMap::from_iter(replies.into_iter().map(|reply| (reply.node, reply.value)));
    let mut alike = Vec::<(Finding, Vec<&str>)>::new();
    for (node, reply) in &nodes {
        for (check, judge) in JUDGES {
            let unchecked = |why: &str| Finding::unchecked(check, why);
            let finding = match reply.as_ref().map(InfoDict::from_redis_value_ref) {
                Ok(Ok(info)) => judge(&info).unwrap_or(unchecked("INFO does not say")),
                Ok(Err(_)) => unchecked("the reply to INFO is not text"),
                Err(_) if is_proxy => unchecked("a sharding proxy does not relay INFO"),
                Err(Failure::Outage(fault)) if fault.cause == Cause::Permission => Finding {
                    fix: Some("run this as a user with +info; limits do not need it"),
                    ..unchecked("this user may not run INFO")
                },
                Err(Failure::Outage(fault)) => unchecked(&format!("INFO failed: {fault}")),
                Err(_) => unchecked("INFO took too long"),
            };
            match alike.iter_mut().find(|(known, _)| *known == finding) {
                Some((_, some)) => some.push(node),
                None => alike.push((finding, vec![node])),
            }
        }
    }
    for (mut finding, some) in alike {
        if some.len() < nodes.len() {
            finding.detail = format!("{}: {}", some.join(", "), finding.detail);
        }
        found.push(finding);
    }
}

fn version(info: &InfoDict) -> Option<Finding> {
    // These give an old `redis_version`, whatever they can do.
    for (product, field) in [("Valkey", "valkey_version"), ("Kvrocks", "kvrocks_version")] {
        if let Some(version) = info.get::<String>(field) {
            return Some(Finding::ok("version", format!("{product} {version}")));
        }
    }
    let version: String = info.get("redis_version")?;
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    let detail = format!("Redis {version}");
    Some(if (numbers.next()??, numbers.next()??) < (6, 2) {
        Finding::warning("version", detail, "upgrade to Redis 6.2 or later")
    } else {
        Finding::ok("version", detail)
    })
}

fn eviction(info: &InfoDict) -> Option<Finding> {
    let policy: String = info.get("maxmemory_policy")?;
    Some(if policy == "noeviction" {
        Finding::ok("eviction", "the policy is noeviction")
    } else if info.get::<u64>("maxmemory") == Some(0) {
        Finding::ok(
            "eviction",
            format!("there is no maxmemory, so {policy} evicts nothing"),
        )
    } else {
        Finding::warning(
            "eviction",
            format!("when memory is full, {policy} can evict usage and overrides"),
            "set maxmemory-policy to noeviction; on a hosted service, in its console or parameter group",
        )
    })
}

fn persistence(info: &InfoDict) -> Option<Finding> {
    let host: String = info.get("os").unwrap_or_default();
    Some(if host.contains("MemoryDB") {
        Finding::ok("persistence", "MemoryDB keeps a transaction log")
    } else if host.contains("ElastiCache") {
        match info.get::<u32>("connected_slaves")? {
            0 => Finding::warning(
                "persistence",
                "ElastiCache has no append-only file, and this node has no replica to take over",
                "add a replica and turn on Multi-AZ, if windows or blocks are long enough to matter",
            ),
            _ => Finding::ok("persistence", "a replica has the data"),
        }
    } else if info.get::<u8>("aof_enabled")? == 1 {
        Finding::ok("persistence", "the append-only file is on")
    } else {
        Finding::warning(
            "persistence",
            "a restart forgets usage and overrides since the last snapshot",
            "set appendonly to yes, or turn on your service's persistence, if windows or blocks are long enough to matter",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Level;

    #[test]
    fn a_service_without_an_append_only_file_is_not_told_to_turn_it_on() {
        for (info, level, advice) in [
            (
                "os:Amazon ElastiCache\nconnected_slaves:0",
                Level::Warning,
                "add a replica",
            ),
            ("os:Amazon ElastiCache\nconnected_slaves:1", Level::Ok, ""),
            ("os:Amazon MemoryDB", Level::Ok, ""),
            ("os:Linux 6.1", Level::Warning, "set appendonly"),
        ] {
            let info = InfoDict::new(&format!("aof_enabled:0\n{info}"));
            let Finding {
                level: found, fix, ..
            } = persistence(&info).unwrap();
            assert_eq!(found, level);
            assert!(fix.unwrap_or_default().starts_with(advice), "{fix:?}");
        }
    }
}
