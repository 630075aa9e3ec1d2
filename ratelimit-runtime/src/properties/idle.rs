//! One simulated process with few calls: what it sends by itself, and what it puts back.

use std::time::Duration;

use futures_util::FutureExt;

use super::START;
use super::idler::{Idler, TICK};
use super::network::Process;
use super::redis::TimedRedis;
use crate::control::{Control, Override, Subject};
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::{Algorithm, Config, Limiter, Permit, Quota};

#[test]
fn an_idle_process_restores_a_block() {
    let mut redis = TimedRedis::start();
    let mut idler = Idler::start(&mut redis, false);
    let runtime = idler.process.runtime.clone();
    let limiter = Limiter::new("test", Quota::per_second(5)).with_runtime(&runtime);
    idler.finish(limiter.acquire("eve")).unwrap();
    idler.idle(3);
    let (control, block) = (
        Control::new().with_runtime(&runtime),
        Override::block(Subject::of("eve")),
    );
    idler
        .finish(control.set(block, Duration::from_secs(3_600)))
        .unwrap();
    idler.idle(90);
    idler.forget();
    idler.finish(limiter.acquire("ann")).unwrap();
    idler.finish(limiter.acquire("eve")).unwrap_err();
}

#[test]
#[cfg(feature = "plans")]
fn an_idle_process_restores_applied_plans() {
    let mut redis = TimedRedis::start();
    let mut idler = Idler::start(&mut redis, false);
    let runtime = idler.process.runtime.clone();
    let limiter = Limiter::new("test", Quota::per_second(5)).with_runtime(&runtime);
    idler.finish(limiter.acquire("eve")).unwrap();
    let control = Control::new().with_runtime(&runtime);
    let plans = "version = 2\nfree.test = '5/second'".parse().unwrap();
    let applying = control.apply_plans(crate::control::NewPlans::new(plans));
    idler.finish(applying).unwrap();
    idler.idle(90);
    idler.forget();
    assert!(idler.finish(control.plans()).unwrap().is_some());
}

#[test]
fn a_process_that_fell_idle_in_an_outage_restores_what_it_charged_after_it() {
    let (mut redis, quota) = (TimedRedis::start(), Quota::per_day(1_200));
    let mut idler = Idler::start(&mut redis, true);
    let limiter = Limiter::new("test", quota).with_runtime(&idler.process.runtime);
    idler
        .finish(limiter.claim("acme").cost(7).acquire())
        .unwrap();
    idler.idle(90);
    idler.is_cut_off = false;
    idler.idle(3);
    idler.forget();
    assert_eq!(idler.as_another(Action::Peek, quota, 1), 7);
}

#[test]
fn refunds_that_merge_are_not_taken_for_a_loss_and_hide_none() {
    let mut redis = TimedRedis::start();
    for algorithm in [Algorithm::Counter, Algorithm::SlidingLog] {
        for has_lost in [false, true] {
            let quota = Quota::per_hour(1_000).algorithm(algorithm);
            let mut idler = Idler::start(&mut redis, false);
            let limiter = Limiter::new("test", quota).with_runtime(&idler.process.runtime);
            idler.forget();
            let spend = |idler: &mut Idler, cost| {
                let call = limiter.claim("acme").cost(cost).acquire();
                idler.finish(call).unwrap()
            };
            spend(&mut idler, 100);
            let permits = [10, 20, 30].map(|cost| spend(&mut idler, cost));
            let snapshot = idler.network.redis.snapshot();
            spend(&mut idler, 40);
            if has_lost {
                idler.network.redis.roll_back(&snapshot);
            }
            permits.into_iter().for_each(Permit::refund);
            idler.tick();
            idler.process.advance(TICK);
            assert_eq!(idler.process.is_quiet(), !has_lost, "{algorithm:?}");
        }
    }
}

#[test]
fn usage_that_slides_out_after_a_refund_is_not_taken_for_a_loss() {
    let mut redis = TimedRedis::start();
    let quota = Quota::new(1_000, Duration::from_secs(120)).algorithm(Algorithm::SlidingLog);
    for is_reply_lost in [false, true] {
        let mut idler = Idler::start(&mut redis, false);
        let limiter = Limiter::new("test", quota).with_runtime(&idler.process.runtime);
        idler.forget();
        idler.as_another(Action::Take, quota, 300);
        idler.idle(60);
        let call = limiter.claim("acme").cost(500).acquire();
        let permit = idler.finish(call).unwrap();

        idler.network.loses_one_in = if is_reply_lost { 1 } else { u16::MAX };
        permit.settle(100);
        idler.tick();
        idler.network.loses_one_in = u16::MAX;
        idler.idle(70);
        assert_eq!(idler.network.lost_replies, u64::from(is_reply_lost));
        assert_eq!(
            idler.as_another(Action::Peek, quota, 1),
            100,
            "{is_reply_lost}"
        );
    }
}

#[test]
fn a_check_that_arrives_late_puts_back_nothing_that_has_slid_out() {
    let mut redis = TimedRedis::start();
    let quota = Quota::new(1_000, Duration::from_secs(120)).algorithm(Algorithm::SlidingLog);
    let mut idler = Idler::start(&mut redis, false);
    let limiter = Limiter::new("test", quota).with_runtime(&idler.process.runtime);
    for (cost, rest) in [(900, 100), (10, 2)] {
        let call = limiter.claim("acme").cost(cost).acquire();
        idler.finish(call).unwrap();
        idler.idle(rest);
    }
    idler.network.now = idler.network.now + Micros::from_millis(20_000);
    idler.idle(10);
    assert_eq!(idler.as_another(Action::Peek, quota, 1), 10);
}

#[test]
fn grants_that_another_process_has_reset_are_not_missed() {
    let mut redis = TimedRedis::start();
    let quota = Quota::new(1_000, Duration::from_secs(120)).algorithm(Algorithm::SlidingWindow);
    let mut idler = Idler::start(&mut redis, false);
    // Its grants would outlast those that the other process makes later.
    let coarse = Limiter::new("test", quota.slices(1)).with_runtime(&idler.process.runtime);
    let call = coarse.claim("acme").cost(500).acquire();
    idler.finish(call).unwrap();

    let mut other = Process::start(Config::new("memory://"), START);
    let limiter = Limiter::new("test", quota).with_runtime(&other.runtime);
    let mut tick = |idler: &mut Idler| {
        idler.tick();
        other.advance(TICK);
        idler.network.carry(&mut other);
    };
    tick(&mut idler);
    let mut reset = std::pin::pin!(limiter.reset("acme"));
    while reset.as_mut().now_or_never().is_none() {
        tick(&mut idler);
    }
    idler.as_another(Action::Take, quota, 400);
    idler.finish(coarse.acquire("acme")).unwrap();
    (0..200).for_each(|_| tick(&mut idler));
    idler.idle(125);
    assert_eq!(idler.as_another(Action::Peek, quota, 1), 1);
}
