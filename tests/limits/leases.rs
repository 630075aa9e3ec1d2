use ratelimit_runtime::{DecidedBy, ErrorKind, Limiter, Permit, acquire_all_blocking};
use test_servers::wait_until;

use crate::stores::{ALGORITHMS, Backend, HOUR, admitted, lasting, process_on, remaining};

const LIMIT: u64 = 1_000_000;

fn on_each_algorithm_with_leases(test: impl Fn(&Backend, Limiter, Limiter)) {
    let server = Backend::start();
    for &algorithm in &ALGORITHMS[..4] {
        let limiter = Limiter::new("leases", lasting(LIMIT).algorithm(algorithm));
        let here = limiter.with_runtime(&process_on(&server)).lease(true);
        test(&server, here, limiter.with_runtime(&process_on(&server)));
    }
}

/// Calls until one is served from a lease. Returns its permit, and the number of calls.
fn warm_up(limiter: &Limiter) -> (Permit, u64) {
    let permits = (1..10_000).map(|calls| (limiter.acquire_blocking("a").unwrap(), calls));
    permits
        .into_iter()
        .find(|(permit, _)| permit.decided_by() == DecidedBy::Lease)
        .expect("no call was leased")
}

#[test]
fn redis_is_charged_first_and_what_is_unspent_goes_back() {
    on_each_algorithm_with_leases(|_, here, there| {
        let (_, calls) = warm_up(&here);
        assert_eq!(admitted(&here, "a", 1_000), 1_000);
        assert!(remaining(&there, "a") <= LIMIT - calls - 1_000);
        wait_until("the lease is returned", || {
            remaining(&there, "a") == LIMIT - calls - 1_000
        });
    });
}

#[test]
fn one_process_can_use_the_whole_limit_and_no_more() {
    let server = Backend::start();
    for &algorithm in &ALGORITHMS[..4] {
        let limiter = Limiter::new("leases", lasting(2_000).algorithm(algorithm));
        let (limiter, mut total) = (limiter.lease(true).with_runtime(&process_on(&server)), 0);
        wait_until("the limit is used up", || {
            total += admitted(&limiter, "a", 3_000);
            total >= 2_000
        });
        assert_eq!(total + admitted(&limiter, "a", 100), 2_000, "{algorithm:?}");
    }
}

#[test]
fn a_leased_permit_can_be_settled() {
    on_each_algorithm_with_leases(|_, here, there| {
        let (permit, first) = warm_up(&here);
        permit.refund();
        let (permit, second) = warm_up(&here);
        permit.settle(11);
        wait_until("all is settled", || {
            remaining(&there, "a") == LIMIT - first - second + 1 - 10
        });
    });
}

#[test]
fn a_pause_stops_a_lease_here_at_once_and_elsewhere_within_its_life() {
    on_each_algorithm_with_leases(|_, here, there| {
        warm_up(&here);
        here.pause_blocking("a", HOUR).unwrap();
        assert_eq!(admitted(&here, "a", 10), 0);
        here.resume_blocking("a").unwrap();

        warm_up(&here);
        there.pause_blocking("a", HOUR).unwrap();
        std::thread::sleep(crate::stores::SECOND);
        assert_eq!(admitted(&here, "a", 10), 0);
    });
}

#[test]
fn a_lowered_limit_does_not_spend_an_old_lease() {
    let server = Backend::start();
    let limiter = Limiter::new("lowered", lasting(LIMIT))
        .lease(true)
        .with_runtime(&process_on(&server));
    warm_up(&limiter);
    assert_eq!(admitted(&limiter.with_quota(lasting(1)), "a", 10), 0);
}

#[test]
fn a_denial_by_another_limit_puts_leased_permits_back() {
    on_each_algorithm_with_leases(|server, _, there| {
        let runtime = process_on(server);
        let leased = there.with_runtime(&runtime).lease(true);
        let gate = Limiter::new("gate", lasting(1_000)).with_runtime(&runtime);
        gate.pause_blocking("a", HOUR).unwrap();
        let (_, calls) = warm_up(&leased);
        // Each cost makes a new call, which no remembered denial answers.
        for cost in 1..200 {
            let error =
                acquire_all_blocking([leased.claim("a"), gate.claim("a").cost(cost)]).unwrap_err();
            assert_eq!((error.kind(), error.name()), (ErrorKind::Exceeded, "gate"));
        }
        wait_until("the lease is returned", || {
            remaining(&there, "a") == LIMIT - calls
        });
    });
}

#[test]
fn a_debt_that_uses_the_budget_up_ends_the_lease() {
    on_each_algorithm_with_leases(|_, here, _| {
        warm_up(&here).0.settle(2 * LIMIT);
        assert_eq!(admitted(&here, "a", 10), 0);
    });
}

#[test]
fn a_flush_returns_the_lease() {
    on_each_algorithm_with_leases(|server, _, there| {
        let runtime = process_on(server);
        let (_, calls) = warm_up(&there.with_runtime(&runtime).lease(true));
        runtime.flush_blocking().unwrap();
        assert_eq!(remaining(&there, "a"), LIMIT - calls);
    });
}

#[test]
fn debts_made_while_a_lease_is_renewed_still_count() {
    on_each_algorithm_with_leases(|_, here, _| {
        let permits = (0..2_000).flat_map(|_| here.acquire_blocking("a"));
        assert_eq!(permits.map(|permit| permit.settle(1_000)).count(), 1_000);
    });
}

/// The call that asks for a lease reaches Redis behind it, so the lease's answer leaves it out.
#[test]
fn calls_made_while_a_lease_is_drawn_still_count() {
    on_each_algorithm_with_leases(|_, here, there| {
        let (permit, calls) = warm_up(&here);
        let leased = LIMIT - calls - remaining(&there, "a");
        let (estimate, room) = (permit.remaining(), leased.saturating_sub(1));
        permit.settle(1 + LIMIT - calls - room);
        assert_eq!(admitted(&here, "a", 2_000) as u64, room);
        assert!(estimate <= LIMIT - calls, "{estimate} after {calls} calls");
    });
}

#[test]
fn unleased_calls_of_the_same_process_count_against_its_lease() {
    on_each_algorithm_with_leases(|_, here, _| {
        let (permit, calls) = warm_up(&here);
        let unleased = here.clone().lease(false);
        let large = unleased.claim("a").cost(LIMIT / 2).acquire_blocking();
        assert_eq!(large.unwrap().decided_by(), DecidedBy::Redis);
        permit.settle(1 + LIMIT / 2 - calls);
        assert_eq!(admitted(&here, "a", 10), 0);
    });
}

#[test]
fn a_lease_too_small_for_a_call_does_not_get_it_refused() {
    on_each_algorithm_with_leases(|_, here, _| {
        for calls in [10, 20, 33] {
            let claim = || here.claim(calls).cost(LIMIT / calls);
            let permits = (0..=calls).map_while(|_| claim().acquire_blocking().ok());
            assert_eq!(permits.count() as u64, calls);
        }
    });
}
