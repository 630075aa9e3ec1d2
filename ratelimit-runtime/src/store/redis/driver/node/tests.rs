use futures_channel::oneshot::{self, Receiver};

use super::*;
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::store::redis::driver::{Outcome, Recipient, ping_charge};

const TIMEOUT: Micros = ms(500);

const fn ms(millis: u64) -> Micros {
    Micros::from_millis(millis)
}

fn job(action: Action, queued: Micros, deadline: Micros) -> (Job, Receiver<Outcome>) {
    let (caller, outcome) = oneshot::channel();
    let operation = Operation::single(action, ping_charge(0, Algorithm::Counter));
    (
        Job::new(operation, queued, deadline, Recipient::Caller(caller)),
        outcome,
    )
}

fn node() -> Node {
    Node::new(None, "test".to_owned())
}

fn enqueue(node: &mut Node, action: Action, queued: Micros) -> Receiver<Outcome> {
    let (job, outcome) = job(action, queued, queued + TIMEOUT);
    node.enqueue(job, 1_000);
    outcome
}

/// Returns how many jobs were sent.
fn send(node: &mut Node, now: Micros) -> usize {
    let batches = node.gather(false, now);
    let jobs = batches.iter().map(|batch| batch.jobs.len()).sum();
    node.flights.push_back(Flight {
        id: 1,
        batches,
        sent: now,
    });
    node.silent_since.get_or_insert(now);
    jobs
}

fn fly(node: &mut Node, round_trip: Micros) {
    send(node, Micros::ZERO);
    node.land(1, round_trip);
}

fn is_overloaded(mut outcome: Receiver<Outcome>) -> bool {
    matches!(outcome.try_recv(), Ok(Some(Err(Failure::Overloaded))))
}

fn flood(node: &mut Node, queued: Micros) -> Vec<Receiver<Outcome>> {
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

    assert_eq!(node.expire(ms(500), TIMEOUT), ms(900));
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
    node.expire(ms(900), TIMEOUT);
    assert!(node.breaker.failing().is_some());
}

#[test]
fn the_last_moments_of_a_deadline_are_too_short_to_convict_a_server() {
    let mut node = node();
    let (job, outcome) = job(Action::Take, ms(498), ms(500));
    node.enqueue(job, 1_000);
    send(&mut node, ms(498));
    node.expire(ms(500), TIMEOUT);
    assert!(is_overloaded(outcome) && node.breaker.failing().is_none());
}

#[test]
fn round_trips_that_were_turned_away_keep_their_order() {
    let mut node = node();
    let _outcome = enqueue(&mut node, Action::Take, ms(5));
    for flight in [[1, 2], [3, 4]] {
        let jobs = flight.map(|queued| {
            let (mut job, _) = job(Action::Take, ms(queued), TIMEOUT);
            job.route.resends = 1;
            job
        });
        node.requeue(jobs.into());
    }
    let order: Vec<_> = node.queue.iter().map(|job| job.queued.millis()).collect();
    assert_eq!(order, [1, 2, 3, 4, 5]);
}
