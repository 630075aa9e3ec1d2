//! `plan`, alone and with the other arguments.

use std::time::SystemTime;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Config, ErrorKind, Limiter, Plan, alerts, rate_limit};

use crate::{MINUTE, Outcome, SECOND, admitted, assert_send, refusal};

const PLANS: &str = "version = 1
    [free]
    requests = ['3/second', '5/month']
    exports = '1 concurrent'
    [pro]
    requests = '50/second'
    exports = ['20/day', '2 concurrent']";

fn sandbox() -> Sandbox {
    Sandbox::with_config(Config::new("memory://").plans(PLANS.parse().unwrap()))
}

struct Org {
    id: u64,
    plan: String,
    subscribed_at: SystemTime,
}

fn org(plan: &str) -> Org {
    Org {
        id: 7,
        plan: plan.to_owned(),
        subscribed_at: SystemTime::UNIX_EPOCH + 60 * MINUTE,
    }
}

fn used(plan: &str) -> Vec<u64> {
    Vec::from_iter(
        Plan::new(plan)
            .usage_blocking(7)
            .unwrap()
            .iter()
            .map(|one| one.used()),
    )
}

#[test]
fn a_plan_gives_the_stack_and_its_longest_window_raises_the_alerts() {
    #[rate_limit(name = "requests", plan = &org.plan, key = org.id, zone = "Etc/GMT-2",
                 anchor = org.subscribed_at, alert_at = [80, 100])]
    fn call(org: &Org) -> Outcome {
        Ok(())
    }

    let sandbox = sandbox();
    let _entered = sandbox.enter();
    assert_eq!(admitted(|| call(&org("free"))), 3);
    assert!(alerts().try_next_blocking().unwrap().is_none());
    sandbox.advance(2 * SECOND);
    assert_eq!(admitted(|| call(&org("free"))), 2);
    assert_eq!(
        refusal(|| call(&org("free"))).retry_after(),
        Some(60 * MINUTE - 2 * SECOND)
    );
    let raised = Vec::from_iter(std::iter::from_fn(|| alerts().try_next_blocking().unwrap()));
    assert_eq!(
        Vec::from_iter(raised.iter().map(|one| (one.percent(), one.limit()))),
        [(80, 5), (100, 5)]
    );

    assert_eq!(admitted(|| call(&org("pro"))), 48);
    assert_eq!(call(&org("gold")).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn its_slots_are_held_while_the_body_runs_even_once_the_permit_is_settled() {
    #[rate_limit(name = "exports", plan = plan, key = 7)]
    fn nest(plan: &str, depth: u64) -> Outcome<u64> {
        Ok(nest(plan, depth + 1).unwrap_or(depth))
    }

    #[rate_limit(name = "exports", plan = "pro", key = 7, cost = 5, permit = permit)]
    fn export() -> Outcome<Vec<u64>> {
        permit.settle(1);
        Ok(used("pro"))
    }

    let _entered = sandbox().enter();
    assert_eq!((nest("free", 1).unwrap(), nest("pro", 1).unwrap()), (1, 2));
    assert_eq!(export().unwrap(), [3, 1, 0]);
    assert_eq!(used("pro"), [3, 0, 0]);
}

#[tokio::test]
async fn it_stacks_with_other_limits_and_takes_their_arguments() {
    static REQUESTS: Limiter = Limiter::planned("requests");

    #[rate_limit(limiter = REQUESTS, plan = org.plan, key = org.id, refund_if = Result::is_err, wait = "1ms")]
    #[rate_limit(name = "exports", plan = org.plan.clone(), key = org.id, skip_if = !is_export)]
    #[rate_limit(name = "everyone", per = "hour", limit = 3)]
    #[rate_limit(name = "workers", concurrent = 4, permit = slot)]
    async fn run(org: Org, is_export: bool, fails: bool) -> anyhow::Result<(Vec<u64>, u64)> {
        anyhow::ensure!(!fails && !org.plan.is_empty());
        Ok((used("free"), slot.remaining()))
    }

    let sandbox = sandbox();
    let run = |is_export, fails| sandbox.scope(assert_send(run(org("free"), is_export, fails)));
    assert_eq!(run(true, false).await.unwrap(), (vec![1, 1, 1], 3));
    run(true, true).await.unwrap_err();
    assert_eq!(run(false, false).await.unwrap(), (vec![0, 2, 2], 3));
    assert!(
        run(true, false)
            .await
            .unwrap_err()
            .to_string()
            .contains("everyone")
    );
    let _entered = sandbox.enter();
    assert_eq!(used("free"), [0, 2, 2]);
}

#[test]
fn reset_if_clears_every_quota_and_a_shadow_limit_survives_an_unknown_plan() {
    #[rate_limit(name = "requests", plan = "free", key = 7, reset_if = |done: &Outcome<bool>| matches!(done, Ok(true)))]
    #[rate_limit(name = "exports", plan = "gold", key = 7, shadow)]
    fn attempt(succeeds: bool) -> Outcome<bool> {
        Ok(succeeds)
    }

    let _entered = sandbox().enter();
    attempt(false).unwrap();
    assert_eq!(used("free"), [0, 1, 1]);
    attempt(true).unwrap();
    assert_eq!(used("free"), [0, 0, 0]);
}
