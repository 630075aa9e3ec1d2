//! Callers that read their answers only after later ones have been heard.

use std::time::Duration;

use futures_util::FutureExt;

use super::idler::Idler;
use super::redis::{Snapshot, TimedRedis};
use crate::model::time::Micros;
use crate::{ErrorKind, Limiter, OnOutage, Quota};

const STEPS: [Duration; 1] = [Duration::from_secs(7_200)];

#[test]
fn a_lockout_voids_no_grant_from_before_its_strike() {
    let mut redis = TimedRedis::start();
    let mut idler = Idler::start(&mut redis, false);
    let login = Limiter::new("login", Quota::per_hour(5)).lockout(&STEPS);
    let login = login.with_runtime(&idler.process.runtime);
    idler.finish(login.acquire("bob")).unwrap();

    // For a second after a late charge, the process checks each grant against what it knows.
    idler.is_cut_off = true;
    idler.finish(login.acquire("bob")).unwrap();
    idler.is_cut_off = false;
    while idler.finish(login.peek("bob")).map(|one| one.used()).ok() != Some(2) {}

    let mut guesses = Vec::from_iter((0..6).map(|_| Box::pin(login.acquire("ann"))));
    for guess in &mut guesses {
        assert!(guess.now_or_never().is_none());
    }
    let outcomes = guesses.into_iter().rev().map(|guess| idler.finish(guess));
    let admitted = Vec::from_iter(outcomes.map(|outcome| outcome.is_ok()));
    assert_eq!(admitted, [false, true, true, true, true, true]);
    assert_eq!(idler.finish(login.peek("ann")).unwrap().used(), 5);
}

#[test]
fn a_lost_lockout_voids_a_grant_though_that_seems_earlier_by_another_servers_clock() {
    let mut redis = TimedRedis::start();
    let mut idler = Idler::start(&mut redis, false);
    let login = Limiter::new("login", Quota::per_hour(1)).lockout(&STEPS);
    let login = login.with_runtime(&idler.process.runtime);
    idler.idle(10);
    idler.finish(login.acquire("ann")).unwrap();
    idler.finish(login.acquire("ann")).unwrap_err();

    idler.is_cut_off = true;
    idler.finish(login.acquire("bob")).unwrap();
    idler.idle(1);
    idler.network.redis.roll_back(&Snapshot::default());
    idler.network.now = idler.network.now - Micros::from_millis(5_000);
    idler.is_cut_off = false;
    let error = idler.finish(login.acquire("ann")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exceeded);
}

#[test]
fn a_refusal_stands_in_an_outage_though_a_later_answer_was_heard_first() {
    let mut redis = TimedRedis::start();
    let mut idler = Idler::start(&mut redis, false);
    let api = Limiter::new("api", Quota::per_hour(1)).on_outage(OnOutage::Allow);
    let api = api.with_runtime(&idler.process.runtime);
    idler.finish(api.acquire("ann")).unwrap();

    let mut refused = Box::pin(api.acquire("ann"));
    assert!(refused.as_mut().now_or_never().is_none());
    // Meanwhile the process checks that Redis still has the budget.
    idler.idle(3);
    idler.finish(refused).unwrap_err();

    idler.is_cut_off = true;
    idler.idle(1);
    let error = idler.finish(api.acquire("ann")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exceeded);
}
