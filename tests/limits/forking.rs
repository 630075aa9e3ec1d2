//! A child that is forked after the first call.

use std::{process, thread};

use fork::Fork;
use ratelimit_runtime::{DecidedBy, Limiter, Quota, configure, flush_blocking};
use rustix::process::{WaitOptions, wait};
use test_servers::{Server, wait_until};

use crate::children::{output, role, spawn};
use crate::stores::{SECOND, lasting, patient, remaining};

const LIMIT: u64 = 1_000_000;

#[test]
fn a_forked_child_reaches_redis_and_spends_no_inherited_lease() {
    // Forking is safe only in a process that runs no other test.
    let Some(url) = role() else {
        let server = Server::start();
        return drop(output(spawn(&server.url(), &[])));
    };
    configure(patient(&url)).unwrap();
    let limiter = Limiter::new("fork", lasting(LIMIT)).lease(true);
    let mut calls = 0;
    let mut call = || {
        calls += 1;
        limiter.acquire_blocking("a").unwrap().decided_by()
    };
    wait_until("there is a lease", || {
        (0..50).any(|_| call() == DecidedBy::Lease)
    });

    if let Fork::Child = fork::fork().unwrap() {
        let is_right = call() == DecidedBy::Redis && flush_blocking().is_ok();
        process::exit(if is_right { 7 } else { 1 });
    }
    let (_, status) = wait(WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(7));
    flush_blocking().unwrap();
    assert_eq!(remaining(&limiter, "a"), LIMIT - calls - 1);
}

#[test]
fn a_forked_child_can_wait_though_its_parent_has_waited() {
    let Some(url) = role() else {
        let server = Server::start();
        return drop(output(spawn(&server.url(), &[])));
    };
    configure(patient(&url)).unwrap();
    let limiter = Limiter::new("fork", Quota::new(1, SECOND / 2));
    let call = |key| limiter.claim(key).wait(20 * SECOND).acquire_blocking();
    let waits = |key| call(key).is_ok() && call(key).is_ok();
    assert!(waits("parent"));

    if let Fork::Child = fork::fork().unwrap() {
        thread::spawn(|| {
            thread::sleep(20 * SECOND);
            process::exit(2);
        });
        process::exit(if waits("child") { 7 } else { 1 });
    }
    let (_, status) = wait(WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(7));
}
