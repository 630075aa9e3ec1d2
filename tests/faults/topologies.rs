//! Whatever is behind a plain URL, limits are exact.

use std::thread;

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{Algorithm, DecidedBy, ErrorKind, Limiter, Quota, acquire_all};
use test_servers::{Cluster, Nutcracker, Server, wait_until};

use crate::access::{documented_user, exercise};
use crate::caller::*;
use crate::journal::Journal;

const ONE_SERVER: &str = "one server";
const CLUSTER: &str = "a cluster";
const SLOTS: &str = "an endpoint that keeps a script to one slot";
const TAGS: &str = "a proxy that shards by hash tag";
const KEYS: &str = "a proxy that shards by the whole key";

/// Acts as Redis Enterprise does: it refuses to mix slots, and has no slot map to give.
fn slotted_endpoint() -> Server {
    let server = Server::with_args(&["--cluster-enabled", "yes"]);
    let slots: Vec<_> = (0..16_384).map(|slot| slot.to_string()).collect();
    let mut command = vec!["CLUSTER", "ADDSLOTS"];
    command.extend(slots.iter().map(String::as_str));
    server.run(&command);
    wait_until("the node serves", || {
        (server.query::<String>(&["CLUSTER", "INFO"])).contains("cluster_state:ok")
    });
    server.run(&["ACL", "SETUSER", "default", "-cluster"]);
    server
}

/// Three processes share batches, stacks, refunds and leases. Each starts with no connection.
fn assert_exact(url: &str) {
    let fleet = [(); 3].map(|()| runtime(patient(url).remember_denials(false)));
    let limit =
        |process: usize, name, quota| Limiter::new(name, quota).with_runtime(&fleet[process % 3]);

    // Two limits on one subject, which share a hash tag, under one that all subjects share.
    let log = Quota::per_hour(5).algorithm(Algorithm::SlidingLog);
    let stack = |n: usize| {
        let mut claims = vec![
            limit(n, "log", log).claim(n % 20),
            limit(n, "wide", Quota::per_hour(50)).claim(n % 20),
        ];
        if n % 20 < 10 {
            claims.push(limit(n, "all", Quota::per_hour(1_000)).claim(()));
        }
        acquire_all(claims)
    };
    let mut admitted = [0; 20];
    for (n, result) in block_on(join_all((0..400).map(stack)))
        .into_iter()
        .enumerate()
    {
        match result {
            Ok(permits) => {
                assert!(
                    permits
                        .iter()
                        .all(|one| one.decided_by() == DecidedBy::Redis)
                );
                admitted[n % 20] += 1;
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Exceeded),
        }
    }
    assert_eq!(admitted, [5; 20]);
    fleet.iter().for_each(|one| one.flush_blocking().unwrap());
    let wide = limit(0, "wide", Quota::per_hour(50));
    for subject in 0..20 {
        assert_eq!(left_once_reachable(&wide, &subject.to_string()), 45);
    }

    let plain = [0, 1, 2].map(|process| limit(process, "plain", Quota::per_hour(5)));
    let calls = (0..1_500).map(|n| plain[n % 3].acquire(n % 100));
    let permits: Vec<_> = block_on(join_all(calls)).into_iter().flatten().collect();
    assert_eq!(permits.len(), 500);
    permits.into_iter().for_each(|permit| permit.refund());
    fleet.iter().for_each(|one| one.flush_blocking().unwrap());
    for key in 0..100 {
        assert_eq!(left_once_reachable(&plain[0], &key.to_string()), 5);
    }

    let leased =
        [0, 1, 2].map(|process| limit(process, "leased", Quota::per_hour(10_000)).lease(true));
    for n in 0..1_500 {
        leased[n % 3].acquire_blocking(n % 5).unwrap();
    }
    fleet.iter().for_each(|one| one.flush_blocking().unwrap());
    for key in 0..5 {
        assert_eq!(left_once_reachable(&leased[0], &key.to_string()), 9_700);
    }
}

#[track_caller]
fn assert_found_and_exact(url: &str, found: &str) {
    let journal = Journal::open();
    assert_exact(url);
    assert_eq!(journal.findings(url, 3), [found; 3]);
}

#[test]
fn a_proxy_that_shards_by_hash_tag() {
    assert_found_and_exact(&Nutcracker::start(3, true).url(), TAGS);
}

#[test]
fn a_proxy_that_shards_by_the_whole_key() {
    assert_found_and_exact(&Nutcracker::start(3, false).url(), KEYS);
}

#[test]
fn a_proxy_in_front_of_one_server() {
    assert_found_and_exact(&Nutcracker::start(1, false).url(), ONE_SERVER);
}

#[test]
fn an_endpoint_that_keeps_a_script_to_one_slot() {
    assert_found_and_exact(&slotted_endpoint().url(), SLOTS);
}

#[test]
fn a_node_of_a_cluster() {
    let cluster = Cluster::start();
    assert_found_and_exact(&cluster.nodes()[1].url(), CLUSTER);
    assert!(
        cluster
            .nodes()
            .iter()
            .all(|node| !node.budgets().is_empty())
    );
}

#[test]
fn a_pinned_topology_is_not_questioned() {
    let (cluster, proxy) = (Cluster::start(), Nutcracker::start(3, true));
    for (url, pin) in [(cluster.nodes()[0].url(), "cluster"), (proxy.url(), "keys")] {
        assert_exact(&format!("{url}?topology={pin}"));
    }

    let server = Server::start();
    take_shared(
        &limiter(patient(server.url() + "?topology=single").control(false), 5),
        "ann",
    );
    let scripts = server.info("cmdstat_eval").unwrap();
    assert!(scripts.starts_with("calls=3,"), "{scripts}");

    let mistaken = cluster.nodes()[0].url() + "?topology=single";
    assert_mentions(&complaint(patient(mistaken)), "`topology`");
}

#[test]
fn a_cluster_that_withholds_its_slot_map_is_named() {
    let cluster = Cluster::start();
    let node = &cluster.nodes()[0];
    node.run(&["ACL", "SETUSER", "default", "-cluster"]);
    let complaint = complaint(patient(node.url()));
    assert_mentions(&complaint, "permission");
    assert_mentions(&complaint, "cluster");
}

#[test]
fn the_documented_permissions_are_enough_to_find_out() {
    for (server, found) in [(Server::start(), ONE_SERVER), (slotted_endpoint(), SLOTS)] {
        server.run(&documented_user());
        let journal = Journal::open();
        exercise(&runtime(patient(
            server.url().replace("://", "://limiter:PASSWORD@"),
        )));
        assert_eq!(journal.findings(&server.url(), 1), [found]);
    }
}

#[test]
fn processes_that_connect_at_once_do_not_mislead_each_other_and_leave_no_key() {
    for (shards, hash_tags, found) in [(1, true, ONE_SERVER), (2, true, TAGS), (2, false, KEYS)] {
        let (proxy, journal) = (Nutcracker::start(shards, hash_tags), Journal::open());
        thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| runtime(patient(proxy.url())).ping_blocking().unwrap());
            }
        });
        assert_eq!(journal.findings(&proxy.url(), 16), [found; 16]);
        assert!(
            proxy
                .shards()
                .iter()
                .all(|shard| shard.budgets().is_empty())
        );
    }
}

#[test]
fn each_new_connection_looks_again_and_only_a_change_is_logged() {
    let (server, journal) = (slotted_endpoint(), Journal::open());
    let limiter = limiter(patient(server.url()), 10);
    for (left, rule) in [(9, "-cluster"), (8, "-cluster"), (7, "+cluster")] {
        server.run(&["ACL", "SETUSER", "default", rule]);
        server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
        thread::sleep(A_WHILE);
        assert_eq!(take_shared(&limiter, "ann"), left);
    }
    assert_eq!(journal.findings(&server.url(), 2), [SLOTS, CLUSTER]);
}

#[test]
fn ping_finds_any_dead_shard() {
    for hash_tags in [true, false] {
        let mut proxy = Nutcracker::start(3, hash_tags);
        let runtime = runtime(patient(proxy.url()));
        for shard in 0..3 {
            wait_until("the ping passes", || runtime.ping_blocking().is_ok());
            proxy.shard_mut(shard).kill();
            assert_eq!(refusal(runtime.ping_blocking()), ErrorKind::Unavailable);
            proxy.shard_mut(shard).restart();
        }
    }
}

#[test]
fn a_dead_shard_affects_only_its_own_keys() {
    let mut proxy = Nutcracker::start(3, true);
    let subjects = (0..60).map(|number| format!("{:x}", number * 0x9E37_79B9_u64));
    let subjects: Vec<_> = subjects.collect();
    let early = limiter(patient(proxy.url()), 10);
    for subject in &subjects {
        take_shared(&early, subject);
    }
    let lost = proxy.shards()[0].budgets();
    assert!((1..subjects.len()).contains(&lost.len()));

    proxy.shard_mut(0).kill();
    let late = limiter(patient(proxy.url()), 10);
    for (limiter, left) in [(&early, 8), (&late, 7)] {
        for subject in &subjects {
            if lost
                .iter()
                .any(|key| key.contains(&format!("{{={subject}}}")))
            {
                (0..4).for_each(|_| take_in_outage(limiter, subject));
            } else {
                assert_eq!(take_shared(limiter, subject), left);
            }
        }
    }
}

#[test]
fn shards_that_have_lost_the_script_are_each_sent_it() {
    let proxy = Nutcracker::start(3, false);
    let limiter = limiter(patient(proxy.url()), 10);
    for left in [9, 8] {
        for permit in block_on(join_all((0..300).map(|key| limiter.acquire(key)))) {
            let permit = permit.unwrap();
            assert_eq!(
                (permit.decided_by(), permit.remaining()),
                (DecidedBy::Redis, left)
            );
        }
        (proxy.shards().iter()).for_each(|shard| shard.run(&["SCRIPT", "FLUSH"]));
    }
}

#[test]
fn a_policy_that_can_evict_our_keys_is_warned_of_once() {
    for (memory, policy, warnings) in [
        ("1gb", "volatile-lru", 1),
        ("1gb", "allkeys-lfu", 1),
        ("1gb", "noeviction", 0),
        ("0", "allkeys-lru", 0),
    ] {
        let server = Server::with_args(&["--maxmemory", memory, "--maxmemory-policy", policy]);
        let (limiter, journal) = (limiter(patient(server.url()), 10), Journal::open());
        for left in [9, 8] {
            assert_eq!(take_shared(&limiter, "ann"), left);
            server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
            thread::sleep(A_WHILE);
        }
        journal.findings(&server.url(), 1);
        let mut lines = journal.about(&server.url());
        // A sync may have been under way on a connection that was killed.
        lines.retain(|line| !line.contains("redis is failing") && !line.contains("redis is back"));
        assert_eq!(lines.len(), warnings, "{lines:#?}");
        assert!(
            lines
                .iter()
                .all(|line| line.starts_with("warn") && line.contains(policy))
        );
    }
}

#[test]
fn eviction_is_warned_of_where_scripts_may_not_run_info() {
    use std::io::{self, Read, Write};
    use std::net::{TcpListener, TcpStream};

    let server = Server::with_args(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
    // This relay has the script ask for a command that Redis bars from scripts, as some bar INFO.
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, address) = (
        format!("redis://{}", relay.local_addr().unwrap()),
        server.address(),
    );
    thread::spawn(move || -> io::Result<()> {
        let (mut client, mut redis) = (relay.accept()?.0, TcpStream::connect(address)?);
        let (mut to, mut from) = (client.try_clone()?, redis.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        let mut bytes = vec![0; 1 << 20];
        while let read @ 1.. = client.read(&mut bytes)? {
            for at in 0..read {
                if bytes[at..read].starts_with(b"redis.pcall('INFO', 'memory')") {
                    bytes[at..][..29].copy_from_slice(b"redis.pcall('SAVE'          )");
                }
            }
            redis.write_all(&bytes[..read])?;
        }
        Ok(())
    });
    let (limiter, journal) = (limiter(patient(url.clone()), 10), Journal::open());
    assert_eq!(take_shared(&limiter, "ann"), 9);
    journal.findings(&url, 1);
    let lines = journal.about(&url);
    assert!(
        matches!(&lines[..], [line] if line.contains("volatile-lru")),
        "{lines:#?}"
    );
    let refusals: String = server.query(&["INFO", "errorstats"]);
    assert!(refusals.contains("errorstat_ERR"), "{refusals}");
}
