//! The application's subscriber and recorder may block, panic or call a limited function. Both are
//! global, so these run in children.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use ratelimit_runtime::{DecidedBy, Limiter, OnOutage, acquire_blocking, configure, ping_blocking};
use test_servers::{Server, wait_until};

use crate::children::{output, role, spawn};
use crate::stores::{admitted, lasting, patient};

static CALLED: AtomicUsize = AtomicUsize::new(0);

fn misbehave(how: &str) {
    CALLED.fetch_add(1, Ordering::SeqCst);
    match how {
        "block" => loop {
            thread::park();
        },
        "panic" => panic!("on purpose"),
        _ => drop(acquire_blocking(lasting(1_000), "log")),
    }
}

fn subscribe(how: String) {
    let writer = move || {
        misbehave(&how);
        io::sink()
    };
    tracing_subscriber::fmt().with_writer(writer).init();
}

/// Redis fails and comes back, and every call is decided as it should be.
fn go_through_an_outage() {
    let mut server = Server::start();
    configure(patient(&server.url()).on_outage(OnOutage::Local)).unwrap();
    let limiter = Limiter::new("api", lasting(5));
    assert_eq!(admitted(&limiter, "a", 9), 5);
    server.kill();
    assert_eq!(admitted(&limiter, "b", 9), 5);
    wait_until("it has been called", || CALLED.load(Ordering::SeqCst) > 0);
    server.restart();
    wait_until("Redis is back", || ping_blocking().is_ok());
    assert_eq!(
        limiter.acquire_blocking("c").unwrap().decided_by(),
        DecidedBy::Redis
    );
}

fn in_children(test: impl FnOnce(String)) {
    match role() {
        Some(how) => test(how),
        None => drop(
            ["block", "panic", "call"]
                .map(|how| spawn(how, &[]))
                .map(output),
        ),
    }
}

#[test]
fn a_subscriber_cannot_harm_limits() {
    in_children(|how| {
        subscribe(how);
        go_through_an_outage();
    });
}

#[test]
fn a_subscriber_may_call_a_limited_function_while_the_runtime_starts() {
    if role().is_none() {
        let server = Server::start();
        for url in ["", "nonsense", &format!("{}?harmless=1", server.url())] {
            output(spawn("call", &[("REDIS_URL", url)]));
        }
        return;
    }
    subscribe("call".into());
    let _ = acquire_blocking(lasting(1), "a");
    assert!(CALLED.load(Ordering::SeqCst) > 0);
}

#[cfg(feature = "metrics")]
#[test]
fn a_recorder_cannot_harm_limits() {
    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

    struct Recorder(String);

    impl metrics::Recorder for Recorder {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

        fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
            misbehave(&self.0);
            Counter::noop()
        }

        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            misbehave(&self.0);
            Gauge::noop()
        }

        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            misbehave(&self.0);
            Histogram::noop()
        }
    }

    in_children(|how| {
        metrics::set_global_recorder(Recorder(how)).unwrap();
        go_through_an_outage();
    });
}
