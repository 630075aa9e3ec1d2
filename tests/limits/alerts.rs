//! Alerts, while the store works.

use std::time::Duration;

use ratelimit_runtime::control::{Control, Level, Override};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Alert, Alerts, Algorithm, ErrorKind, Limiter, Quota, Runtime, alerts};
use test_servers::Server;

use crate::stores::{Backend, HOUR, SECOND, lasting, patient, process_on};

const TOKENS: Limiter = Limiter::new("tokens", Quota::per_day(100)).alert_at(&[80, 100]);

fn drain(queue: &Alerts) -> Vec<(u8, u64, u64)> {
    let take = |alert: Alert| {
        let facts = (alert.percent(), alert.used(), alert.limit());
        alert.ack_blocking().unwrap();
        facts
    };
    std::iter::from_fn(|| queue.try_next_blocking().unwrap())
        .map(take)
        .collect()
}

fn spend(limiter: &Limiter, cost: u64) -> ratelimit_runtime::Permit {
    limiter.claim("ann").cost(cost).acquire_blocking().unwrap()
}

/// With a limit of 100 on each kind of window that ends.
fn on_every_window(test: impl Fn(&Limiter, &dyn Fn() -> Vec<(u8, u64, u64)>)) {
    let backend = Backend::start();
    let quotas = [
        lasting(100),
        lasting(100).algorithm(Algorithm::FixedWindow),
        Quota::per_year(100),
    ];
    for url in [backend.url().as_str(), "memory://"] {
        for quota in quotas {
            println!("{quota} on {url}");
            let runtime = Runtime::new(patient(url)).unwrap();
            test(&TOKENS.with_quota(quota).with_runtime(&runtime), &|| {
                runtime.flush_blocking().unwrap();
                drain(&alerts().with_runtime(&runtime))
            });
        }
    }
}

#[test]
fn a_level_that_is_crossed_five_times_is_raised_once() {
    on_every_window(|limiter, raised| {
        spend(limiter, 79).refund();
        assert_eq!(raised(), []);
        (0..5).for_each(|_| spend(limiter, 85).refund());
        assert_eq!(raised(), [(80, 85, 100)]);
        spend(limiter, 100);
        assert_eq!(raised(), [(100, 100, 100)]);
    });
}

#[test]
fn a_debt_raises_every_level_that_it_passes() {
    on_every_window(|limiter, raised| {
        spend(limiter, 10).settle(150);
        assert_eq!(raised(), [(80, 150, 100), (100, 150, 100)]);
    });
}

#[test]
fn a_refusal_for_usage_counts_as_all_of_the_limit() {
    on_every_window(|limiter, raised| {
        (0..14).for_each(|_| drop(spend(limiter, 7)));
        assert_eq!(raised(), [(80, 84, 100)]);
        for _ in 0..3 {
            limiter.claim("ann").cost(7).acquire_blocking().unwrap_err();
        }
        assert_eq!(raised(), [(100, 98, 100)]);
    });
}

#[test]
fn a_pause_or_another_limit_that_refuses_raises_nothing() {
    on_every_window(|limiter, raised| {
        spend(limiter, 10);
        let other = limiter.with_quota(Quota::per_hour(1)).alert_at(&[]);
        other.pause_blocking("ann", HOUR).unwrap();
        ratelimit_runtime::acquire_all_blocking([limiter.claim("ann"), other.claim("ann")])
            .unwrap_err();
        limiter.pause_blocking("ann", HOUR).unwrap();
        limiter.acquire_blocking("ann").unwrap_err();
        assert_eq!(raised(), []);
    });
}

#[test]
fn a_new_period_and_a_new_limit_each_have_their_own_alerts() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    spend(&TOKENS, 80);
    let first = alerts().next_blocking().unwrap();
    assert_eq!(
        (first.name(), first.subject().parts(), first.resets_at()),
        ("tokens", vec!["ann".into()], sandbox.now() + 24 * HOUR)
    );
    let id = first.id().to_owned();
    first.ack_blocking().unwrap();

    Control::new()
        .set_blocking(Override::limit("tokens", 200), HOUR)
        .unwrap();
    spend(&TOKENS, 79);
    assert_eq!(drain(&alerts()), []);
    spend(&TOKENS, 1);
    assert_eq!(drain(&alerts()), [(80, 160, 200)]);
    spend(&TOKENS.with_quota(Quota::per_day(150)), 0);
    assert_eq!(drain(&alerts()), [], "the override is still in force");
    sandbox.advance(2 * HOUR);
    TOKENS
        .with_quota(Quota::per_day(150))
        .acquire_blocking("ann")
        .unwrap_err();
    assert_eq!(drain(&alerts()), [(80, 160, 150), (100, 160, 150)]);

    sandbox.advance(24 * HOUR);
    spend(&TOKENS, 80);
    assert_ne!(alerts().next_blocking().unwrap().id(), id);
}

#[test]
fn what_an_outage_admitted_is_raised_when_it_is_charged() {
    let sandbox = Sandbox::new();
    let (_entered, hourly) = (sandbox.enter(), TOKENS.with_quota(Quota::per_hour(100)));
    spend(&hourly, 79);
    sandbox.set_outage(true);
    spend(&hourly, 2);
    assert_eq!(
        alerts().try_next_blocking().unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    sandbox.set_outage(false);
    let id = alerts().next_blocking().unwrap().id().to_owned();

    sandbox.forget();
    let again = alerts()
        .try_next_blocking()
        .unwrap()
        .expect("a loss takes no alert with it");
    assert_eq!((again.id(), again.used()), (&*id, 81));
}

#[test]
fn one_consumer_has_an_alert_until_it_lets_go() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    spend(&TOKENS, 80);
    let alert = alerts().next_blocking().unwrap();
    for _ in 0..60 {
        sandbox.advance(SECOND);
        assert!(alerts().try_next_blocking().unwrap().is_none());
    }
    assert_eq!(Control::new().alerts_blocking().unwrap().len(), 1);
    let id = alert.id().to_owned();
    drop(alert);
    sandbox.advance(10 * SECOND);
    let again = alerts().try_next_blocking().unwrap().unwrap();
    assert_eq!(again.id(), id);
    again.ack_blocking().unwrap();
    sandbox.advance(HOUR);
    assert!(alerts().try_next_blocking().unwrap().is_none());
}

#[test]
fn a_leased_limit_and_a_lockout_raise_theirs_too() {
    const STEPS: [Duration; 1] = [Duration::from_secs(366 * 86_400)];
    let server = Server::start();
    let runtime = process_on(&server);
    let base = TOKENS.with_quota(lasting(100)).with_runtime(&runtime);
    for (key, limiter) in [
        ("leased", base.clone().lease(true)),
        ("locked", base.lockout(&STEPS)),
    ] {
        (0..20).for_each(|_| drop(limiter.claim(key).cost(7).acquire_blocking()));
        let percents = drain(&alerts().with_runtime(&runtime))
            .into_iter()
            .map(|one| one.0);
        assert_eq!(Vec::from_iter(percents), [80, 100], "{key}");
    }
}

#[test]
fn levels_need_a_window_that_ends() {
    let _entered = Sandbox::new().enter();
    for (limiter, cause) in [
        (TOKENS.with_quota(Quota::per_second(5)), "needs a counter"),
        (TOKENS.alert_at(&[0]), "from 1 to 100"),
        (TOKENS.alert_at(&[101]), "from 1 to 100"),
        (TOKENS.alert_at(&[1; 9]), "at most 8"),
    ] {
        let error = limiter.acquire_blocking("ann").unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(cause),
            "{error}"
        );
    }
    for quota in [Quota::unlimited(), Quota::per_month(0).uncapped()] {
        spend(&TOKENS.with_quota(quota), 1_000_000_000_000);
    }
    assert_eq!(drain(&alerts()), []);
}

#[test]
fn an_ordinary_call_costs_redis_nothing_more() {
    let server = Server::start();
    let runtime = Runtime::new(patient(&server.url()).control(false)).unwrap();
    let cost = |key, limiter: Limiter| {
        let limiter = limiter.with_quota(lasting(100)).with_runtime(&runtime);
        limiter.claim(key).cost(80).acquire_blocking().unwrap();
        runtime.flush_blocking().unwrap();
        server.run(&["CONFIG", "RESETSTAT"]);
        (0..15).for_each(|_| drop(limiter.acquire_blocking(key).unwrap()));
        let counts = [
            "cmdstat_evalsha",
            "cmdstat_set",
            "cmdstat_setrange",
            "cmdstat_mget",
            "cmdstat_zadd",
        ];
        counts.map(|name| {
            server
                .info(name)
                .map(|stats| stats.split(',').next().unwrap().to_owned())
        })
    };
    let plain = cost("plain", TOKENS.alert_at(&[]));
    assert_eq!(
        (plain[0].as_deref(), cost("watch", TOKENS)),
        (Some("calls=15"), plain.clone())
    );
}

#[test]
fn a_queue_that_nobody_consumes_stays_bounded_and_doctor_counts_the_loss() {
    let server = Server::start();
    let runtime = process_on(&server);
    let key = "ratelimit:{control}:alerts";
    let fill = "for i = 1, 99995 do redis.call('ZADD', KEYS[1], i, 'old' .. i) end";
    server.run(&["EVAL", fill, "1", key]);
    spend(
        &TOKENS
            .alert_at(&[1, 2, 3, 4, 5, 6, 7, 8])
            .with_runtime(&runtime),
        50,
    );
    runtime.flush_blocking().unwrap();

    assert_eq!(server.query::<u64>(&["ZCARD", key]), 100_000);
    assert_eq!(
        server.query::<Vec<String>>(&["ZRANGE", key, "0", "0"]),
        ["old4"]
    );
    let findings = Control::new()
        .with_runtime(&runtime)
        .diagnose_blocking()
        .unwrap();
    let finding = findings.iter().find(|one| one.check == "alerts").unwrap();
    assert!(
        finding.level == Level::Warning && finding.detail.contains("dropped 3 "),
        "{finding:?}"
    );
    for key in server.keys() {
        assert!(
            server.query::<i64>(&["PTTL", &key]) != -1,
            "{key} never expires"
        );
    }
}

#[test]
fn a_first_call_raises_nothing_under_a_number_that_is_overridden() {
    let server = Server::start();
    let first = process_on(&server);
    let control = Control::new().with_runtime(&first);
    spend(&TOKENS.with_runtime(&first), 1);
    test_servers::wait_until("the limit is known", || {
        (control.set_blocking(Override::limit("tokens", 1_000), HOUR)).is_ok()
    });
    spend(&TOKENS.with_runtime(&first), 150);
    let (caller, reader) = (process_on(&server), process_on(&server));
    spend(&TOKENS.with_runtime(&caller), 1);
    TOKENS.with_runtime(&reader).peek_blocking("ann").unwrap();
    for runtime in [caller, reader] {
        assert_eq!(drain(&alerts().with_runtime(&runtime)), []);
    }
}
