//! What a server's `INFO` says of the limits' safety. Each is `None` if it does not say.

use redis::InfoDict;

use super::Verdict;

pub(super) fn version(info: &InfoDict) -> Option<Verdict> {
    // These give an old `redis_version`, whatever they can do.
    for (product, field) in [("Valkey", "valkey_version"), ("Kvrocks", "kvrocks_version")] {
        if let Some(version) = info.get::<String>(field) {
            return Some(Verdict::ok(format!("{product} {version}")));
        }
    }
    let version: String = info.get("redis_version")?;
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    let detail = format!("Redis {version}");
    Some(if (numbers.next()??, numbers.next()??) < (6, 2) {
        Verdict::warning(detail, "upgrade to Redis 6.2 or later")
    } else {
        Verdict::ok(detail)
    })
}

pub(super) fn eviction(info: &InfoDict) -> Option<Verdict> {
    let policy: String = info.get("maxmemory_policy")?;
    Some(if policy == "noeviction" {
        Verdict::ok("the policy is noeviction")
    } else if info.get::<u64>("maxmemory") == Some(0) {
        Verdict::ok(format!("there is no maxmemory, so {policy} evicts nothing"))
    } else {
        Verdict::warning(
            format!("when memory is full, {policy} can evict usage and overrides"),
            "set maxmemory-policy to noeviction; on a hosted service, in its console or parameter group",
        )
    })
}

pub(super) fn persistence(info: &InfoDict) -> Option<Verdict> {
    let host: String = info.get("os").unwrap_or_default();
    Some(if host.contains("MemoryDB") {
        Verdict::ok("MemoryDB keeps a transaction log")
    } else if host.contains("ElastiCache") {
        match info.get::<u32>("connected_slaves")? {
            0 => Verdict::warning(
                "ElastiCache has no append-only file, and this node has no replica to take over",
                "add a replica and turn on Multi-AZ, if windows or blocks are long enough to matter",
            ),
            _ => Verdict::ok("a replica has the data"),
        }
    } else if info.get::<u8>("aof_enabled")? == 1 {
        Verdict::ok("the append-only file is on")
    } else {
        Verdict::warning(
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
            let Verdict(found, _, fix) = persistence(&info).unwrap();
            assert_eq!(found, level);
            assert!(fix.unwrap_or_default().starts_with(advice), "{fix:?}");
        }
    }
}
