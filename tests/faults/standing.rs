//! What was known to be refused stays refused while Redis cannot be asked.

use std::thread;
use std::time::Duration;

use ratelimit_runtime::{ErrorKind, Limiter, OnOutage, Quota, acquire_all_blocking};
use test_servers::{Server, wait_until};

use crate::caller::*;

const HOUR: Duration = Duration::from_secs(3_600);

fn lenient(server: &Server, limit: u64) -> Limiter {
    limiter(patient(server.url()).on_outage(OnOutage::Allow), limit)
}

#[track_caller]
fn assert_exceeded(limiter: &Limiter, key: &str) {
    assert_eq!(refusal(limiter.acquire_blocking(key)), ErrorKind::Exceeded);
}

#[test]
fn a_remembered_denial_stays_a_denial() {
    for policy in [OnOutage::Local, OnOutage::Allow, OnOutage::Deny] {
        let mut server = Server::start();
        let limiter = limiter(patient(server.url()).on_outage(policy), 1);
        take_shared(&limiter, "ann");
        assert_exceeded(&limiter, "ann");

        server.kill();
        for _ in 0..5 {
            // Long enough for the process to ask Redis again.
            thread::sleep(Duration::from_millis(110));
            assert_exceeded(&limiter, "ann");
        }
    }
}

#[test]
fn nothing_that_fails_to_reach_redis_ends_a_denial() {
    let mut server = Server::start();
    let limiter = lenient(&server, 2);
    let [first, second] = [(); 2].map(|()| limiter.acquire_blocking("ann").unwrap());
    assert_exceeded(&limiter, "ann");

    server.kill();
    first.settle(5);
    assert_exceeded(&limiter, "ann");
    second.refund();
    assert_exceeded(&limiter, "ann");
    limiter.reset_blocking("ann").unwrap_err();
    limiter.resume_blocking("ann").unwrap_err();
    assert_exceeded(&limiter, "ann");
}

#[test]
fn a_denial_covers_every_call_that_does_not_fit_what_was_left() {
    let mut server = Server::start();
    let limiter = lenient(&server, 10);
    let costing = |cost| limiter.claim("ann").cost(cost);
    costing(8).acquire_blocking().unwrap();
    costing(5).acquire_blocking().unwrap_err();

    server.kill();
    assert_eq!(refusal(costing(4).acquire_blocking()), ErrorKind::Exceeded);
    let stack = [limiter.claim("bob"), costing(3)];
    assert_eq!(refusal(acquire_all_blocking(stack)), ErrorKind::Exceeded);

    costing(2).acquire_blocking().unwrap();
    let raised = limiter.with_quota(Quota::per_hour(11));
    raised.claim("ann").cost(3).acquire_blocking().unwrap();
}

#[test]
fn a_thousand_denials_all_stand() {
    let mut server = Server::start();
    let limiter = lenient(&server, 1);
    let admitted = || {
        (0..1_000)
            .flat_map(|key| limiter.acquire_blocking(key))
            .count()
    };
    assert_eq!([admitted(), admitted()], [1_000, 0]);
    server.kill();
    assert_eq!(admitted(), 0);
}

#[test]
fn a_pause_made_here_holds_under_any_policy() {
    for policy in [OnOutage::Local, OnOutage::Allow] {
        let mut server = Server::start();
        let limiter = limiter(patient(server.url()).on_outage(policy), 10);
        limiter.pause_blocking("ann", HOUR).unwrap();
        limiter.reset_blocking("ann").unwrap();
        server.kill();
        assert_exceeded(&limiter, "ann");
    }
}

#[test]
fn what_was_lifted_before_the_outage_stays_lifted() {
    let mut server = Server::start();
    let config = patient(server.url()).on_outage(OnOutage::Local);
    let [here, there] = [(); 2].map(|()| limiter(config.clone(), 1));
    let keys = ["reset here", "reset there", "resumed here", "resumed there"];
    for key in &keys[..2] {
        take_shared(&here, key);
        assert_exceeded(&here, key);
    }
    for key in &keys[2..] {
        here.pause_blocking(key, HOUR).unwrap();
        assert_exceeded(&here, key);
    }
    here.reset_blocking(keys[0]).unwrap();
    there.reset_blocking(keys[1]).unwrap();
    here.resume_blocking(keys[2]).unwrap();
    there.resume_blocking(keys[3]).unwrap();
    for key in [keys[1], keys[3]] {
        wait_until("it is seen", || here.acquire_blocking(key).is_ok());
    }

    server.kill();
    keys.into_iter().for_each(|key| take_in_outage(&here, key));
}

#[test]
fn each_refusing_limit_of_a_stack_stands_even_with_remembered_denials_off() {
    let mut server = Server::start();
    let runtime = runtime(patient(server.url()).remember_denials(false));
    let address = Limiter::new("address", Quota::per_day(1)).with_runtime(&runtime);
    let user = Limiter::new("user", Quota::per_hour(1)).with_runtime(&runtime);
    let log_in = |from| acquire_all_blocking([address.claim(from), user.claim("ann")]);
    log_in("home").unwrap();
    log_in("home").unwrap_err();

    server.kill();
    assert_eq!(log_in("office").unwrap_err().name(), "user");
}

#[test]
fn a_refund_that_reached_redis_ends_a_denial() {
    let mut server = Server::start();
    let runtime = runtime(patient(server.url()));
    let limiter = Limiter::new("tokens", Quota::per_day(1_000)).with_runtime(&runtime);
    let costing = |cost| limiter.claim("ann").cost(cost).acquire_blocking();
    let reservation = costing(1_000).unwrap();
    costing(100).unwrap_err();
    reservation.settle(10);
    runtime.flush_blocking().unwrap();

    server.kill();
    costing(100).unwrap();
}
