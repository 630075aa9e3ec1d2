//! A server that is up, and yet will not run the script.

use std::{fs, thread};

use ratelimit_runtime::{Algorithm, ErrorKind, Limiter, OnOutage, Quota};
use test_servers::{Server, wait_until};

use crate::caller::*;
use crate::journal::Journal;

/// The fault is an outage named by `cause`, is logged once, charges nothing under `local`, and ends by itself.
#[track_caller]
fn assert_outage(server: &Server, cause: &str, begin: impl FnOnce(), end: impl FnOnce()) {
    let limiter = limiter(patient(server.url()).on_outage(OnOutage::Local), 100);
    assert_eq!(take_shared(&limiter, "ann"), 99);

    let journal = Journal::open();
    begin();
    for _ in 0..30 {
        take_in_outage(&limiter, "ann");
        // This writes nothing, so its success would not show that the server is well.
        let _ = limiter.peek_blocking("ann");
        // Probes run meanwhile, and must not take the server for healthy.
        thread::sleep(DEADLINE / 50);
    }
    journal.assert_one_outage(&server.url(), cause);
    assert_mentions(&complaint(patient(server.url())), cause);

    end();
    assert_eq!(left_once_reachable(&limiter, "ann"), 99);
    assert_eq!(take_shared(&limiter, "ann"), 98);
}

#[test]
fn out_of_memory() {
    let server = Server::start();
    let set = |bytes| server.run(&["CONFIG", "SET", "maxmemory", bytes]);
    assert_outage(&server, "memory", || set("1"), || set("0"));
}

#[test]
fn a_full_server_gains_no_key_on_any_algorithm() {
    let server = Server::start();
    let mut limiters = Vec::new();
    for algorithm in [
        Algorithm::Counter,
        Algorithm::FixedWindow,
        Algorithm::SlidingLog,
        Algorithm::SlidingWindow,
        Algorithm::TokenBucket,
    ] {
        // Each has a breaker of its own that is still closed, so its call does reach Redis.
        let connected = || {
            let quota = Quota::per_hour(5).algorithm(algorithm);
            let limiter = limiter(patient(server.url()), 5).with_quota(quota);
            left_once_reachable(&limiter, "ann");
            limiter
        };
        limiters.push((connected(), connected()));
    }

    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    for (taker, pauser) in &limiters {
        take_in_outage(taker, "ann");
        let paused = pauser.pause_blocking("bob", DEADLINE);
        assert_eq!(refusal(paused), ErrorKind::Unavailable);
    }
    assert_eq!(server.budgets(), [""; 0]);
}

#[test]
fn unable_to_save() {
    let server = Server::start();
    // No snapshot can take the place of a directory.
    fs::create_dir(server.socket().with_file_name("dump.rdb")).unwrap();
    assert_outage(
        &server,
        "misconf",
        || {
            server.run(&["CONFIG", "SET", "save", "3600 1"]);
            server.run(&["BGSAVE"]);
            wait_until("the snapshot has failed", || {
                server.info("rdb_last_bgsave_status").as_deref() == Some("err")
            });
        },
        || server.run(&["CONFIG", "SET", "save", ""]),
    );
}

#[test]
fn loading_its_data() {
    let mut server = Server::start();
    let setting: Vec<String> = server.query(&["CONFIG", "GET", "enable-debug-command"]);
    if !setting.is_empty() {
        server = Server::with_args(&["--enable-debug-command", "local"]);
    }
    // Loading this file takes a minute, and the server answers after each thousand commands.
    server.run(&["DEBUG", "POPULATE", "300000"]);
    for (name, value) in [
        ("key-load-delay", "200"),
        ("aof-use-rdb-preamble", "no"),
        ("appendonly", "yes"),
    ] {
        server.run(&["CONFIG", "SET", name, value]);
    }
    wait_until("the file is written", || {
        ["aof_rewrite_scheduled", "aof_rewrite_in_progress"]
            .iter()
            .all(|field| server.info(field).as_deref() == Some("0"))
    });
    let limiter = limiter(patient(server.url()), 100);
    assert_eq!(take_shared(&limiter, "ann"), 99);

    let mut operator = server.connection();
    let reload = redis::cmd("DEBUG").arg("LOADAOF").get_packed_command();
    operator.send_packed_command(&reload).unwrap();
    wait_until("the server is loading", || {
        server.info("loading").as_deref() == Some("1")
    });
    take_in_outage(&limiter, "ann");
    assert_mentions(&complaint(patient(server.url())), "is loading its data");

    server.restart();
    assert_eq!(left_once_reachable(&limiter, "ann"), 98);
}

#[test]
fn demoted_to_a_replica() {
    let (server, mut primary) = (Server::start(), Server::start());
    // With its primary gone, the replica keeps the data it has.
    primary.kill();
    assert_outage(
        &server,
        "replica",
        || server.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]),
        || server.run(&["REPLICAOF", "NO", "ONE"]),
    );
}

#[test]
fn busy_with_another_script() {
    let server = Server::with_args(&["--lua-time-limit", "10"]);
    let (mut hog, mut operator) = (server.connection(), server.connection());
    let mut is_busy = {
        let mut connection = server.connection();
        move || redis::cmd("PING").exec(&mut connection).is_err()
    };
    assert_outage(
        &server,
        "busy",
        || {
            let mut forever = redis::cmd("EVAL");
            forever.arg("while true do end").arg(0);
            hog.send_packed_command(&forever.get_packed_command())
                .unwrap();
            wait_until("the script hogs the server", &mut is_busy);
        },
        || {
            redis::cmd("SCRIPT")
                .arg("KILL")
                .exec(&mut operator)
                .unwrap()
        },
    );
}

#[test]
fn permission_withdrawn() {
    let server = Server::start();
    let grant = |rule| server.run(&["ACL", "SETUSER", "default", rule]);
    assert_outage(&server, "permission", || grant("-time"), || grant("+time"));
}

#[test]
fn a_debt_that_is_refused_for_want_of_replicas_waits_for_them() {
    let server = Server::start();
    let runtime = runtime(patient(server.url()));
    let limiter = Limiter::new("api", Quota::per_hour(100)).with_runtime(&runtime);
    let permit = limiter.acquire_blocking("ann").unwrap();
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    permit.settle(30);
    let flushed = runtime.flush_blocking();
    match server.info("redis_version").unwrap().starts_with("6.") {
        // It lets scripts write all the same.
        true => flushed.unwrap(),
        false => assert_mentions(&flushed.unwrap_err().to_string(), "replicas"),
    }

    server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    wait_until("the debt is charged", || {
        left_once_reachable(&limiter, "ann") == 70
    });
    runtime.flush_blocking().unwrap();
}
