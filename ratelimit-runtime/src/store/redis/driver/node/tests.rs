use futures_util::FutureExt;

use super::*;
use crate::model::failure::Failure;
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::store::redis::driver::ping_charge;
use crate::store::redis::driver::window::Window;
use crate::store::redis::group::Member;

const TIMEOUT: Micros = ms(500);

const fn ms(millis: u64) -> Micros {
    Micros::from_millis(millis)
}

fn job(action: Action, queued: Micros, deadline: Micros) -> (Job, Member) {
    let operation = Operation::single(action, ping_charge(0, Algorithm::Counter));
    Job::for_caller(operation, queued, deadline)
}

fn node() -> Node {
    Node::new(None, "test")
}

fn enqueue(node: &mut Node, action: Action, queued: Micros) -> Member {
    let (job, outcome) = job(action, queued, queued + TIMEOUT);
    node.enqueue(job, 1_000);
    outcome
}

/// Returns how many jobs were sent.
fn send(node: &mut Node, now: Micros) -> usize {
    let batches = node.gather(Topology::Single, now);
    let jobs = batches.iter().map(|batch| batch.jobs.len()).sum();
    node.flights.push_back(Flight {
        id: 1,
        batches,
        departure: Window::new(Micros::ZERO, TIMEOUT, now).depart(jobs, now),
    });
    node.silence.start(now);
    jobs
}

fn fly(node: &mut Node, round_trip: Micros) {
    send(node, Micros::ZERO);
    node.land(1, round_trip);
}

fn is_overloaded(outcome: Member) -> bool {
    matches!(
        outcome.now_or_never(),
        Some(Err(Failure::Overloaded(Overload::Deadline)))
    )
}

fn flood(node: &mut Node, queued: Micros) -> Vec<Member> {
    (0..200)
        .map(|_| enqueue(node, Action::Take, queued))
        .collect()
}

#[test]
fn in_a_flood_a_call_too_late_for_its_reply_makes_way_but_a_debt_is_still_sent() {
    let mut node = node();
    (0..50).for_each(|_| fly(&mut node, ms(20)));
    let late = enqueue(&mut node, Action::Take, ms(0));
    let _debt = enqueue(&mut node, Action::Owe, ms(0));
    let timely = flood(&mut node, ms(50));

    assert_eq!(send(&mut node, ms(490)), 1 + timely.len());
    assert!(is_overloaded(late));
}

#[test]
fn a_late_call_that_is_in_nobodys_way_is_sent() {
    let mut node = node();
    (0..50).for_each(|_| fly(&mut node, ms(20)));
    let _late = enqueue(&mut node, Action::Take, ms(0));
    assert_eq!(send(&mut node, ms(490)), 1);
}

#[test]
fn one_stall_sheds_none_of_the_calls_that_waited_through_it() {
    let mut node = node();
    fly(&mut node, ms(300));
    let waiting = flood(&mut node, ms(0));
    assert_eq!(send(&mut node, ms(300)), waiting.len());
}

#[test]
fn a_hung_round_trip_is_a_failure_even_after_its_callers_have_left() {
    let mut node = node();
    let outcome = enqueue(&mut node, Action::Take, ms(0));
    send(&mut node, ms(400));

    node.expire(ms(500), TIMEOUT, TIMEOUT);
    node.give_up_if_silent(ms(899), TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
    node.give_up_if_silent(ms(900), TIMEOUT);
    assert!(node.breaker.failing().is_some());
}

#[test]
fn the_last_moments_of_a_deadline_are_too_short_to_convict_a_server() {
    let mut node = node();
    let (job, outcome) = job(Action::Take, ms(498), ms(500));
    node.enqueue(job, 1_000);
    send(&mut node, ms(498));
    node.expire(ms(500), TIMEOUT, TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
}

fn fault_of(outcome: Member) -> Option<Fault> {
    match outcome.now_or_never() {
        Some(Err(Failure::Outage(fault))) => Some(fault),
        _ => None,
    }
}

#[test]
fn only_a_job_that_was_sent_may_have_run() {
    let mut node = node();
    let sent = enqueue(&mut node, Action::Take, ms(0));
    send(&mut node, ms(0));
    let queued = enqueue(&mut node, Action::Take, ms(0));
    node.expire(ms(500), TIMEOUT, TIMEOUT);
    let may_have_run = [sent, queued].map(|outcome| fault_of(outcome).unwrap().may_have_run);
    assert_eq!(may_have_run, [true, false]);
}

#[test]
fn a_silence_that_is_usual_for_the_server_is_no_outage() {
    let mut node = node();
    (0..20).for_each(|_| fly(&mut node, ms(300)));
    (0..20).for_each(|_| {
        send(&mut node, ms(300));
        node.land(1, ms(301));
    });
    let outcome = enqueue(&mut node, Action::Take, ms(100));
    send(&mut node, ms(300));
    node.expire(ms(600), TIMEOUT, TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
}

#[test]
fn a_round_trip_is_no_outage_though_overlapping_flights_made_silences_shorter() {
    let mut node = node();
    // Each takes 280 ms, and a reply arrives every 70 ms.
    for turn in 0..4 {
        send(&mut node, ms(70 * turn));
    }
    node.land(1, ms(280));
    for turn in 4..100 {
        send(&mut node, ms(70 * turn));
        node.land(1, ms(70 * turn + 70));
    }
    let outcome = enqueue(&mut node, Action::Take, ms(6_980));
    (101..104).for_each(|turn| drop(node.land(1, ms(70 * turn))));
    send(&mut node, ms(7_210));
    node.expire(ms(7_480), TIMEOUT, TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
}

#[test]
fn a_flight_that_spanned_our_own_pause_makes_no_silence_usual() {
    let mut node = node();
    send(&mut node, ms(0));
    node.silence.excuse(ms(2_990), ms(3_000));
    node.land(1, ms(3_001));
    let outcome = enqueue(&mut node, Action::Take, ms(3_001));
    send(&mut node, ms(3_200));
    node.expire(ms(3_501), TIMEOUT, TIMEOUT);
    assert!(fault_of(outcome).is_some());
}

#[test]
fn our_own_pause_is_no_outage() {
    let mut node = node();
    let outcome = enqueue(&mut node, Action::Take, ms(0));
    send(&mut node, ms(0));
    node.silence.excuse(ms(2_950), ms(3_000));
    node.give_up_if_silent(ms(3_000), TIMEOUT);
    node.expire(ms(3_000), TIMEOUT, TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
}

#[test]
fn a_call_that_is_no_outage_never_ends_in_an_outage() {
    let mut node = node();
    let (mut job, outcome) = job(Action::Take, ms(0), TIMEOUT);
    job.is_no_outage = true;
    node.enqueue(job, 1_000);
    send(&mut node, ms(0));
    node.expire(ms(500), TIMEOUT, TIMEOUT);
    assert!(is_overloaded(outcome));
}

#[test]
fn a_debt_outlasts_its_deadline_until_the_server_fails() {
    let mut node = node();
    let mut debt = enqueue(&mut node, Action::Owe, ms(0));
    node.expire(ms(5_000), TIMEOUT, TIMEOUT);
    assert!((&mut debt).now_or_never().is_none());

    node.record_failure(&crate::model::failure::Cause::Timeout.into(), ms(5_000));
    node.expire(ms(5_200), TIMEOUT, TIMEOUT);
    assert!(!fault_of(debt).unwrap().may_have_run);
}

#[test]
fn a_round_trip_of_nearly_the_whole_timeout_is_no_outage() {
    let mut node = node();
    fly(&mut node, ms(450));
    let outcome = enqueue(&mut node, Action::Take, ms(395));
    send(&mut node, ms(450));
    node.expire(ms(895), TIMEOUT, TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
}

#[test]
fn a_flight_that_spanned_our_own_pause_does_not_replace_the_known_round_trip() {
    let mut node = node();
    fly(&mut node, ms(280));
    send(&mut node, ms(3_000));
    node.silence.excuse(ms(200), ms(3_270));
    node.land(1, ms(3_280));
    let outcome = enqueue(&mut node, Action::Take, ms(3_050));
    send(&mut node, ms(3_280));
    node.expire(ms(3_550), TIMEOUT, TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
}

#[test]
fn a_call_that_has_waited_for_a_migration_names_that_though_its_last_try_is_late() {
    let (mut node, (mut job, outcome)) = (node(), job(Action::Take, Micros::ZERO, TIMEOUT));
    job.route.alone = true;
    node.enqueue(job, 1_000);
    assert_eq!(send(&mut node, TIMEOUT - ms(20)), 1);
    node.expire(TIMEOUT, TIMEOUT, TIMEOUT);
    assert!(matches!(
        outcome.now_or_never(),
        Some(Err(Failure::Overloaded(Overload::Migration)))
    ));
}
