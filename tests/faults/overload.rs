//! More calls than Redis can be asked about are refused, and are no outage.

use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use ratelimit_runtime::{Config, DecidedBy, ErrorKind, OnOutage};
use test_servers::{Proxy, Server};

use crate::caller::*;
use crate::journal::Journal;

/// Sends 20,000 calls at once, on `keys` keys, to a Redis that answers slowly.
///
/// Returns how many were admitted and how many were refused as overload, naming `cause`.
fn flood(config: impl Fn(String) -> Config, keys: usize, limit: u64, cause: &str) -> (u64, u64) {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    // The policy under which mistaking overload for an outage would do most harm.
    let limiter = limiter(config(proxy.url()).on_outage(OnOutage::Allow), limit);
    left_once_reachable(&limiter, "ann");

    let journal = Journal::open();
    proxy.delay_replies(Duration::from_millis(100));
    let (mut admitted, mut overloaded) = (0, 0);
    for result in block_on(join_all((0..20_000).map(|n| limiter.acquire(n % keys)))) {
        match result {
            Ok(permit) => {
                assert_eq!(permit.decided_by(), DecidedBy::Redis);
                admitted += 1;
            }
            Err(error) if error.kind() == ErrorKind::Overloaded => {
                assert!(error.to_string().contains(cause), "{error}");
                overloaded += 1;
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Exceeded),
        }
    }

    proxy.heal();
    assert_eq!(left_once_reachable(&limiter, "ann"), limit);
    assert_eq!(proxy.connections_accepted(), 1);
    let lines = journal.up_to(&proxy.url(), "overloaded");
    assert!(
        matches!(&lines[..], [line] if line.contains("overloaded")),
        "{lines:#?}"
    );
    (admitted, overloaded)
}

#[test]
fn a_full_queue_refuses_and_is_no_way_round_the_limit() {
    let (admitted, overloaded) = flood(
        |url| patient(url).queue_capacity(100),
        1,
        50,
        "`queue_capacity`",
    );
    assert_eq!(admitted, 50);
    assert!(overloaded > 0);
}

#[test]
fn a_deadline_spent_queueing_while_redis_answers_refuses() {
    // The proxy relays 64 KiB every 100 ms, which is under 14,000 answers before the deadline.
    let (admitted, overloaded) = flood(hasty, usize::MAX, 5, "`timeout`");
    assert!(admitted > 0 && overloaded > 0);
    assert_eq!(admitted + overloaded, 20_000);
}
