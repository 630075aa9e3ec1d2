//! The global runtime is set once for each process, so these run in children.

use ratelimit_runtime::{Config, DecidedBy, ErrorKind, acquire_blocking, configure, ping_blocking};
use test_servers::{Server, wait_until};

use crate::children::{output, role, spawn};
use crate::stores::lasting;

const WARNING: &str = "no Redis URL is set";

#[test]
fn the_first_use_reads_the_environment() {
    if role().is_some() {
        // The default deadline may pass on a slow machine.
        wait_until("the store answers", || ping_blocking().is_ok());
        return (0..2).for_each(|_| {
            println!(
                "{:?}",
                acquire_blocking(lasting(9), "a").unwrap().decided_by()
            )
        });
    }
    let server = Server::start();
    let url = server.url();
    for (variables, store, warnings) in [
        (&[][..], "Memory", 1),
        (&[("REDIS_URL", " ")], "Memory", 1),
        (&[("REDIS_URL", url.as_str())], "Redis", 0),
        (
            &[("RATELIMIT_REDIS_URL", &url), ("REDIS_URL", "memory://")],
            "Redis",
            0,
        ),
        (
            &[("RATELIMIT_REDIS_URL", "memory://"), ("REDIS_URL", &url)],
            "Memory",
            0,
        ),
    ] {
        let text = output(spawn("call", variables));
        assert!(
            text.contains(&format!("{store}\n")),
            "{variables:?}: {text}"
        );
        assert_eq!(
            text.matches(WARNING).count(),
            warnings,
            "{variables:?}: {text}"
        );
    }
}

#[test]
fn a_bad_url_in_the_environment_refuses_every_call() {
    if role().is_none() {
        return drop(output(spawn(
            "call",
            &[("REDIS_URL", "reddis://127.0.0.1")],
        )));
    }
    let error = acquire_blocking(lasting(9), "a").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("invalid Redis URL"), "{error}");
}

#[test]
fn only_the_same_settings_may_be_repeated() {
    if role().is_none() {
        return drop(output(spawn("configure", &[("REDIS_URL", "ignored")])));
    }
    assert!(configure("nonsense").is_err());
    configure("memory://").unwrap();
    assert_eq!(
        acquire_blocking(lasting(9), "a").unwrap().decided_by(),
        DecidedBy::Memory
    );
    configure(Config::new("memory://")).unwrap();
    let error = configure(Config::new("memory://").prefix("other")).unwrap_err();
    assert!(error.to_string().contains("already configured"), "{error}");
}

#[test]
fn configuring_after_the_first_call_is_an_error() {
    if role().is_none() {
        return drop(output(spawn("late", &[])));
    }
    acquire_blocking(lasting(9), "a").unwrap();
    let error = configure("redis://127.0.0.1:1").unwrap_err();
    assert!(
        error.to_string().contains("before the first limited call"),
        "{error}"
    );
}

#[test]
fn an_outage_is_reported_once_without_a_subscriber() {
    if let Some(url) = role() {
        configure(url.as_str()).unwrap();
        for key in 0..10 {
            ratelimit_runtime::acquire_blocking(ratelimit_runtime::Quota::per_hour(1), key)
                .unwrap();
        }
        // This returns only after the driver has dealt with the first failure.
        ratelimit_runtime::ping_blocking().unwrap_err();
        return;
    }
    let mut server = Server::start();
    server.kill();
    let text = output(spawn(&server.url(), &[]));
    assert_eq!(text.matches("Redis is failing").count(), 1, "{text}");
}

#[test]
#[cfg(feature = "tls")]
fn tls_trusts_the_authorities_of_the_system() {
    if let Some(url) = role() {
        configure(crate::stores::patient(&url)).unwrap();
        let permit = acquire_blocking(lasting(9), "a").unwrap();
        return assert_eq!(permit.decided_by(), DecidedBy::Redis);
    }
    let certificates = test_servers::Certificates::for_host("127.0.0.1");
    let server = Server::with_args(&certificates.server_args());
    output(spawn(
        &server.url(),
        &[("SSL_CERT_FILE", certificates.authority())],
    ));
    assert_eq!(server.budgets().len(), 1);
}

/// A conversion from everything that is `AsRef<str>` would conflict with the application's own.
#[test]
fn an_application_can_convert_its_own_url_type_to_a_config() {
    struct Url(&'static str);

    impl AsRef<str> for Url {
        fn as_ref(&self) -> &str {
            self.0
        }
    }

    impl From<Url> for Config {
        fn from(url: Url) -> Self {
            Self::new(url).prefix("shop")
        }
    }

    let runtime = ratelimit_runtime::Runtime::new(Url("memory://")).unwrap();
    assert!(format!("{runtime:?}").contains("shop"));
}
