//! Each documented metric, as an exporter shows it.
//!
//! The driver records on a thread of its own, so this needs the global recorder. Other tests in
//! this binary feed it too, which is why the labels here are unique.

use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use ratelimit_runtime::{Config, Limiter, OnOutage, Quota, Runtime};
use test_servers::{Server, wait_until};

#[test]
fn decisions_round_trips_and_the_breaker_are_recorded() {
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let value = |series: &str| -> Option<f64> {
        let page = exporter.render();
        let value = page.lines().find_map(|line| line.strip_prefix(series))?;
        value.trim().parse().ok()
    };
    let count = |outcome: &str, by: &str| {
        let labels = format!(r#"limit="metered",outcome="{outcome}",decided_by="{by}""#);
        value(&format!("ratelimit_decisions_total{{{labels}}}")).unwrap_or(0.0)
    };

    let mut server = Server::start();
    let config = Config::new(server.url()).timeout(Duration::from_secs(30));
    let runtime = Runtime::new(config.on_outage(OnOutage::Deny)).unwrap();
    let limiter = Limiter::new("metered", Quota::per_day(2)).with_runtime(&runtime);
    let shadow = limiter.clone().shadow(true);
    for _ in 0..102 {
        let _ = limiter.acquire_blocking("secret-subject");
    }
    for _ in 0..3 {
        shadow.acquire_blocking("secret-subject").unwrap();
    }
    limiter.claim("a").cost(3).acquire_blocking().unwrap_err();

    // A publication that ran beside the calls has only some of each series, and the next has the rest.
    wait_until("every call is published", || {
        let page = exporter.render();
        let series = page
            .lines()
            .filter(|line| line.contains(r#"{limit="metered","#));
        let calls = series.flat_map(|line| line.rsplit_once(' ')?.1.parse::<u64>().ok());
        calls.sum::<u64>() >= 106
    });
    assert_eq!(count("admitted", "redis"), 4.0);
    assert_eq!(count("would_refuse", "redis"), 1.0);
    assert_eq!(count("never", "process"), 1.0);
    let exceeded = ["redis", "remembered"].map(|by| count("exceeded", by));
    assert!(exceeded.iter().all(|&calls| calls > 0.0), "{exceeded:?}");
    assert_eq!(exceeded[0] + exceeded[1], 100.0);
    wait_until("their round trips are published", || {
        value("ratelimit_redis_latency_seconds_count") >= Some(6.0)
            && value("ratelimit_batch_size_sum") >= Some(6.0)
    });
    assert!(!exporter.render().contains("secret-subject"));
    for metric in [
        "decisions_total",
        "redis_latency_seconds",
        "batch_size",
        "breaker_open",
    ] {
        assert!(
            exporter
                .render()
                .contains(&format!("# HELP ratelimit_{metric} "))
        );
    }

    let breaker = format!(r#"ratelimit_breaker_open{{node="{}"}}"#, server.address());
    assert_eq!(value(&breaker), Some(0.0));
    let unsettled = limiter.acquire_blocking("b").unwrap();
    // A refund that was never sent would wait. This one is sent, and never answered.
    server.freeze();
    unsettled.refund();
    std::thread::sleep(Duration::from_secs(1));
    server.kill();
    runtime.flush_blocking().unwrap_err();
    wait_until("the loss is published", || {
        value("ratelimit_settlements_lost_total") >= Some(1.0)
    });
    for _ in 0..5 {
        limiter.acquire_blocking("a").unwrap_err();
    }
    wait_until("all five are published", || {
        count("unavailable", "outage") == 5.0
    });
    wait_until("the breaker opens", || value(&breaker) == Some(1.0));
    server.restart();
    wait_until("the breaker closes", || value(&breaker) == Some(0.0));
}
