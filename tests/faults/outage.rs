//! Who decides while Redis cannot.

use std::time::Duration;

use ratelimit_runtime::{
    Config, ErrorKind, Limiter, OnOutage, Permit, Quota, RateLimitError, rate_limit,
};
use test_servers::Server;

use crate::caller::*;

fn dead_server() -> Server {
    let mut server = Server::start();
    server.kill();
    server
}

fn local(server: &Server) -> Config {
    patient(server.url()).on_outage(OnOutage::Local)
}

fn admitted_of_twenty(config: Config, limit: u64) -> usize {
    let limiter = limiter(config, limit);
    (0..20)
        .flat_map(|_| limiter.acquire_blocking("ann"))
        .count()
}

#[test]
fn by_default_the_quota_is_enforced_in_process() {
    let server = dead_server();
    let limiter = limiter(patient(server.url()), 3);
    for _ in 0..3 {
        take_in_outage(&limiter, "ann");
    }
    let error = limiter.acquire_blocking("ann").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exceeded);
    assert!(error.retry_after().is_some());
    take_in_outage(&limiter, "bob");
}

#[test]
fn the_local_quota_is_divided_among_instances_rounding_up() {
    let server = dead_server();
    for (limit, instances, share) in [(12, 4, 3), (10, 4, 3), (2, 50, 1), (0, 4, 0)] {
        let config = local(&server).instances(instances);
        assert_eq!(admitted_of_twenty(config, limit), share);
    }
}

#[test]
fn a_cost_above_the_local_share_is_not_called_impossible() {
    let server = dead_server();
    let limiter = limiter(local(&server).instances(10), 10);
    let result = limiter.claim("ann").cost(5).acquire_blocking();
    assert_ne!(
        result.err().map(|error| error.kind()),
        Some(ErrorKind::Never)
    );
}

#[test]
fn allow_admits_everything_and_says_so() {
    let server = dead_server();
    let limiter = limiter(patient(server.url()).on_outage(OnOutage::Allow), 1);
    for _ in 0..20 {
        take_in_outage(&limiter, "ann");
    }
}

#[test]
fn deny_refuses_with_an_error_of_its_own() {
    let server = dead_server();
    let limiter = limiter(patient(server.url()).on_outage(OnOutage::Deny), 5);
    for _ in 0..20 {
        let error = limiter.acquire_blocking("ann").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert_eq!(error.retry_after(), None);
    }
}

#[test]
fn a_limiter_overrides_the_global_policy() {
    let server = dead_server();
    let lenient = limiter(patient(server.url()).on_outage(OnOutage::Allow), 5);
    let strict = lenient.clone().on_outage(OnOutage::Deny);
    take_in_outage(&lenient, "ann");
    assert_eq!(
        refusal(strict.acquire_blocking("ann")),
        ErrorKind::Unavailable
    );
}

#[test]
fn the_attribute_overrides_the_global_policy() {
    #[rate_limit(limiter = limiter, on_outage = "deny")]
    fn strict(limiter: &Limiter) -> Result<(), RateLimitError> {
        Ok(())
    }

    let server = dead_server();
    let lenient = limiter(patient(server.url()).on_outage(OnOutage::Allow), 5);
    assert_eq!(refusal(strict(&lenient)), ErrorKind::Unavailable);
}

#[test]
fn a_stack_refused_by_deny_costs_its_local_limit_nothing() {
    let server = dead_server();
    let runtime = runtime(patient(server.url()));
    let local = Limiter::new("local", Quota::per_hour(1)).with_runtime(&runtime);
    let strict = Limiter::new("strict", Quota::per_hour(1))
        .on_outage(OnOutage::Deny)
        .with_runtime(&runtime);
    let stack = [local.claim("ann"), strict.claim("ann")];
    let result = ratelimit_runtime::acquire_all_blocking(stack);
    assert_eq!(refusal(result), ErrorKind::Unavailable);
    take_in_outage(&local, "ann");
}

#[test]
fn operations_on_the_store_fail_whatever_the_policy() {
    let server = dead_server();
    let limiter = limiter(patient(server.url()).on_outage(OnOutage::Allow), 5);
    let minute = Duration::from_secs(60);
    for kind in [
        refusal(limiter.peek_blocking("ann")),
        refusal(limiter.reset_blocking("ann")),
        refusal(limiter.pause_blocking("ann", minute)),
        refusal(limiter.resume_blocking("ann")),
    ] {
        assert_eq!(kind, ErrorKind::Unavailable);
    }
}

#[test]
fn limits_become_shared_once_a_redis_that_was_down_at_start_up_is_up() {
    let mut server = dead_server();
    let [first, second] = [(); 2].map(|()| limiter(local(&server), 10));
    for _ in 0..5 {
        take_in_outage(&first, "ann");
        take_in_outage(&second, "ann");
    }

    server.restart();
    assert_eq!(left_once_reachable(&first, "ann"), 10);
    assert_eq!(left_once_reachable(&second, "ann"), 10);
    assert_eq!(take_shared(&first, "ann"), 9);
    assert_eq!(take_shared(&second, "ann"), 8);
}

#[test]
fn a_local_permit_refunds_nothing_in_redis() {
    let mut server = dead_server();
    let limiter = limiter(local(&server), 10);
    let local = limiter.acquire_blocking("ann").unwrap();

    server.restart();
    left_once_reachable(&limiter, "ann");
    assert_eq!(take_shared(&limiter, "ann"), 9);
    local.refund();
    assert_eq!(take_shared(&limiter, "ann"), 8);
}

#[test]
fn ever_new_keys_neither_outgrow_the_cap_nor_free_an_exhausted_key() {
    const CAP: usize = 1_000;
    let server = dead_server();
    let limiter = limiter(local(&server).max_local_keys(CAP), 10);
    limiter.claim("ann").cost(10).acquire_blocking().unwrap();

    let strangers = 0..20 * CAP;
    let take = |key: usize| limiter.acquire_blocking(key).unwrap();
    strangers.clone().map(take).for_each(drop);
    let is_known = |permit: &Permit| permit.remaining() < 9;
    let known = strangers.rev().map(take).filter(is_known).count();
    assert!((1..=CAP).contains(&known), "{known} keys were kept");
    assert_eq!(
        refusal(limiter.acquire_blocking("ann")),
        ErrorKind::Exceeded
    );
}
