//! The metrics of an outage and of a loss. They have no labels, so they need a process of their own.

#![cfg(feature = "metrics")]

use std::time::{Duration, SystemTime};

use metrics_exporter_prometheus::PrometheusBuilder;
use ratelimit_runtime::{Config, Limiter, Quota, Runtime};
use test_servers::{Server, wait_until};

#[test]
fn what_redis_leaves_unanswered_uncharged_or_lost_is_recorded() {
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let value = |metric: &str| -> Option<f64> {
        let page = exporter.render();
        let value = page.lines().find_map(|line| line.strip_prefix(metric))?;
        value.trim().parse().ok()
    };
    let wait_for = |metric, expected| wait_until(metric, || value(metric) == Some(expected));
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();

    let mut server = Server::start();
    let config = Config::new(server.url()).timeout(Duration::from_secs(30));

    // Without a sync, the call below is all that is sent, and no round trip ends beside it.
    let quiet = Runtime::new(config.clone().control(false)).unwrap();
    let limiter = Limiter::new("pings", Quota::per_second(10)).with_runtime(&quiet);
    limiter.acquire_blocking("a").unwrap();
    quiet.flush_blocking().unwrap();
    wait_for("ratelimit_batch_size_sum", 1.0);
    server.freeze();
    std::thread::scope(|scope| {
        scope.spawn(|| limiter.acquire_blocking("b").unwrap());
        wait_until("the unanswered batch is published", || {
            // A decision leads to a publication, and this one needs no store.
            limiter.claim("c").cost(11).acquire_blocking().unwrap_err();
            value("ratelimit_batch_size_sum") == Some(2.0)
        });
        server.thaw();
    });
    drop((limiter, quiet));

    let runtime = Runtime::new(config).unwrap();
    let limiter = Limiter::new("tokens", Quota::per_day(1_000)).with_runtime(&runtime);
    let spend = |cost| limiter.claim("acme").cost(cost).acquire_blocking().unwrap();
    spend(400);
    assert_eq!(value("ratelimit_last_loss_timestamp_seconds"), None);

    server.kill();
    // Afterwards no call is sent, so none is in doubt.
    (0..5).for_each(|_| drop(limiter.peek_blocking("acme").unwrap_err()));
    spend(30);
    wait_for("ratelimit_uncharged_permits", 30.0);

    let restarted = now();
    server.restart();
    wait_for("ratelimit_uncharged_permits", 0.0);
    wait_for("ratelimit_restored_permits_total", 400.0);
    wait_until("the loss is published", || {
        value("ratelimit_last_loss_timestamp_seconds")
            .is_some_and(|at| (restarted..now()).contains(&at))
    });
}
