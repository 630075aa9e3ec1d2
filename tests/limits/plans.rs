//! Limits whose quotas come from the plans, without the attribute.

use std::time::{Duration, SystemTime};

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Config, ErrorKind, Limiter, Plan, PlanClaim, Plans, Quota, Runtime};

use crate::stores::{Backend, HOUR, patient};

pub const REQUESTS: Limiter = Limiter::planned("requests");
const EXPORTS: Limiter = Limiter::planned("exports");
const DAY: Duration = Duration::from_secs(86_400);

pub fn plans(version: u64, free: u64) -> Plans {
    let text = format!(
        "version = {version}
         [free]
         requests = ['{free}/year', '100/300d']
         exports = '2 concurrent'
         [pro]
         requests = ['unlimited/year']
         exports = ['10/300d', '1 concurrent']"
    );
    text.parse().unwrap()
}

pub fn process(url: &str, plans: Plans) -> Runtime {
    Runtime::new(patient(url).plans(plans)).unwrap()
}

pub fn on_both_stores(test: impl Fn(&Runtime)) {
    let backend = Backend::start();
    for url in [backend.url().as_str(), "memory://"] {
        test(&process(url, plans(1, 5)));
    }
}

pub fn claim(runtime: &Runtime, limiter: &Limiter, plan: &str, key: &str) -> PlanClaim {
    limiter.with_runtime(runtime).claim(key).on_plan(plan)
}

pub fn admitted(runtime: &Runtime, plan: &str, key: &str, calls: usize) -> usize {
    (0..calls)
        .flat_map(|_| claim(runtime, &REQUESTS, plan, key).acquire_blocking())
        .count()
}

pub fn usage(runtime: &Runtime, plan: &str, key: &str) -> Vec<(String, u64, u64)> {
    let page = Plan::new(plan)
        .with_runtime(runtime)
        .usage_blocking(key)
        .unwrap();
    Vec::from_iter(
        page.iter()
            .map(|one| (one.name().to_owned(), one.used(), one.limit())),
    )
}

#[test]
fn a_list_is_one_stack_and_a_usage_page_shows_it_all() {
    on_both_stores(|runtime| {
        assert_eq!(admitted(runtime, "free", "ann", 9), 5);
        let _export = claim(runtime, &EXPORTS, "free", "ann")
            .acquire_blocking()
            .unwrap();
        let expected = [("exports", 1, 2), ("requests", 5, 100), ("requests", 5, 5)];
        assert_eq!(
            usage(runtime, "free", "ann"),
            expected.map(|(a, b, c)| (a.to_owned(), b, c))
        );
    });
}

#[test]
fn an_unlimited_period_is_counted_and_carries_over_a_downgrade() {
    on_both_stores(|runtime| {
        assert_eq!(admitted(runtime, "pro", "ann", 150), 150);
        let huge = REQUESTS
            .with_runtime(runtime)
            .claim("bob")
            .cost(9_000_000_000_000)
            .on_plan("pro");
        let status = huge.acquire_blocking().unwrap().status();
        assert_eq!(
            (status.used(), status.remaining(), status.limit()),
            (9_000_000_000_000, u64::MAX, u64::MAX)
        );

        assert_eq!(
            usage(runtime, "free", "ann")[2],
            ("requests".to_owned(), 150, 5)
        );
        assert_eq!(admitted(runtime, "free", "ann", 1), 0);
    });
}

#[test]
fn a_permit_settles_every_quota_and_holds_one_slot() {
    on_both_stores(|runtime| {
        let export = || {
            EXPORTS
                .with_runtime(runtime)
                .claim("ann")
                .cost(4)
                .on_plan("pro")
                .acquire_blocking()
        };
        let permit = export().unwrap();
        assert_eq!(
            (permit.remaining(), export().unwrap_err().kind()),
            (6, ErrorKind::Busy)
        );
        permit.settle(1);
        assert_eq!(export().unwrap().remaining(), 5);

        let permit = REQUESTS
            .with_runtime(runtime)
            .claim("ann")
            .cost(4)
            .on_plan("free")
            .acquire_blocking()
            .unwrap();
        assert_eq!((permit.limit(), permit.remaining()), (5, 1));
        assert_eq!(
            Vec::from_iter(permit.statuses().map(|one| one.remaining())),
            [96, 1]
        );
        permit.settle(2);
        assert_eq!(
            Vec::from_iter(usage(runtime, "free", "ann")[1..].iter().map(|one| one.1)),
            [2, 2]
        );
    });
}

#[test]
fn claims_on_plans_stack_with_others() {
    on_both_stores(|runtime| {
        let own = Limiter::new("own", Quota::per_year(2)).with_runtime(runtime);
        let both = || {
            PlanClaim::acquire_all_blocking([
                claim(runtime, &REQUESTS, "free", "ann"),
                own.claim("ann").into(),
            ])
        };
        assert_eq!(
            Vec::from_iter(both().unwrap().iter().map(|one| one.remaining())),
            [4, 1]
        );
        assert_eq!((both().is_ok(), both().unwrap_err().name()), (true, "own"));
        assert_eq!(admitted(runtime, "free", "ann", 9), 3);
    });
}

#[test]
fn what_the_plans_lack_is_invalid_and_never_unlimited() {
    on_both_stores(|runtime| {
        let uploads = Limiter::new("uploads", Quota::unlimited());
        let without_plans = Runtime::new("memory://").unwrap();
        for (claim, message) in [
            (
                claim(runtime, &REQUESTS, "Free\n!", "a"),
                r#"plan "Free\n!": the plans in force have no plan"#,
            ),
            (
                claim(runtime, &uploads, "free", "a"),
                r#""uploads" is invalid for the plan "free": the plan lacks"#,
            ),
            (
                REQUESTS.with_runtime(runtime).claim("a").into(),
                "claim it with `on_plan`",
            ),
            (
                claim(&without_plans, &REQUESTS, "free", "a"),
                "there are no plans",
            ),
        ] {
            for error in [
                claim.clone().acquire_blocking().unwrap_err(),
                claim.peek_blocking().unwrap_err(),
            ] {
                assert!(
                    error.kind() == ErrorKind::Invalid && error.to_string().contains(message),
                    "{error}"
                );
            }
        }
        let error = Plan::new("gold")
            .with_runtime(runtime)
            .usage_blocking("a")
            .unwrap_err();
        assert!(error.to_string().contains(r#""gold""#), "{error}");
    });
}

/// It starts on 1 January 2030.
pub fn sandbox(free: &str) -> Sandbox {
    let plans = format!("version = 1\n[free]\nrequests = {free}")
        .parse()
        .unwrap();
    Sandbox::with_config(Config::new("memory://").plans(plans))
}

fn resets(plan: &Plan) -> Vec<Duration> {
    Vec::from_iter(
        plan.usage_blocking("ann")
            .unwrap()
            .iter()
            .map(|one| one.reset_after()),
    )
}

#[test]
fn a_zone_and_an_anchor_move_the_calendar_periods_whose_ends_show_untouched() {
    let sandbox = sandbox("['10/second', '100/day', '1000/month']");
    let _entered = sandbox.enter();
    let (free, never) = (Plan::new("free"), Duration::ZERO);
    assert_eq!(resets(&free), [never, never, 31 * DAY]);
    assert_eq!(
        resets(&free.clone().zone("Europe/Paris")),
        [never, 23 * HOUR, 31 * DAY - HOUR]
    );
    assert_eq!(
        resets(&free.clone().anchor(sandbox.now() - 21 * DAY)),
        [never, never, 10 * DAY]
    );
    let error = REQUESTS
        .claim("ann")
        .on_plan(free.zone("Paris"))
        .acquire_blocking()
        .unwrap_err();
    assert!(error.to_string().contains("IANA"), "{error}");
}

#[test]
fn an_upgrade_can_start_a_new_billing_period() {
    let sandbox = sandbox("'1000/month'");
    let _entered = sandbox.enter();
    let old = Plan::new("free").anchor(SystemTime::UNIX_EPOCH);
    REQUESTS
        .claim("ann")
        .cost(900)
        .on_plan(&old)
        .acquire_blocking()
        .unwrap();
    sandbox.advance(10 * DAY);

    let new = Plan::new("free").anchor(sandbox.now());
    REQUESTS
        .claim("ann")
        .on_plan(&new)
        .reset_blocking()
        .unwrap();
    let permit = REQUESTS
        .claim("ann")
        .on_plan(&new)
        .acquire_blocking()
        .unwrap();
    assert_eq!((permit.remaining(), permit.reset_after()), (999, 31 * DAY));
}

#[test]
fn every_kind_of_quota_admits_on_a_plan_what_it_admits_in_code() {
    let backend = Backend::start();
    for (text, expected) in [
        ("unlimited", 5),
        ("unlimited/day", 5),
        ("0/day", 0),
        ("3/day", 3),
        ("3/day, fixed_window", 3),
        ("3/day, sliding_log", 3),
        ("3/day, sliding_window", 3),
        ("3/day, token_bucket, burst 2", 2),
        ("3/year, zone Asia/Tokyo", 3),
        ("3 concurrent", 3),
        ("unlimited concurrent", 5),
    ] {
        let plans = format!("version = 1\nfree.requests = '{text}'");
        for url in [backend.url().as_str(), "memory://"] {
            let config = patient(url).control(false).plans(plans.parse().unwrap());
            let runtime = Runtime::new(config).unwrap();
            let limiter = REQUESTS.alert_at(&[80]).with_runtime(&runtime);
            let anchored = Plan::new("free")
                .zone("UTC")
                .anchor(SystemTime::now() - HOUR);
            for (key, plan) in [Plan::new("free"), anchored].iter().enumerate() {
                let call = |_| limiter.claim((text, key)).on_plan(plan).acquire_blocking();
                let held = Vec::from_iter((0..5).flat_map(call));
                assert_eq!(held.len(), expected, "{text} on {url}");
            }
        }
    }
}

/// A conversion from everything that is `AsRef<str>` would conflict with the application's own.
#[test]
fn an_application_can_convert_its_own_type_to_a_plan() {
    struct Tier;

    impl AsRef<str> for Tier {
        fn as_ref(&self) -> &str {
            "Free tier"
        }
    }

    impl From<&Tier> for Plan {
        fn from(_: &Tier) -> Self {
            Self::new("free")
        }
    }

    let runtime = process("memory://", plans(1, 5));
    let claim = REQUESTS.with_runtime(&runtime).claim("acme");
    assert!(claim.on_plan(&Tier).acquire_blocking().is_ok());
}
